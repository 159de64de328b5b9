"""Read a stored table by name."""

import polars as pl

from telemetry_assets.errors import DamagedError, TelemetryError, warn
from telemetry_assets.storage import inputs, records
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import table_folders


def read_table(home: Home, table: str, experiment: str | None) -> pl.DataFrame:
    known = [folder.name for folder in table_folders(home.tables)]
    names = [
        name for name in inputs.names(home) if table in known and home.warehouse.path(table, name).exists()
    ]
    if not names:
        cure = f"The tables are: {', '.join(known)}." if known else "Run an experiment first."
        raise TelemetryError(f"{home.root} has no table {table!r}. {cure}")
    if experiment is not None:
        names = [experiment]
    records.warn_of_unfinished(home, names)
    scans = []
    for name in names:
        try:
            scans.append(home.warehouse.scan(table, name))
        except DamagedError as damage:
            if name == names[-1] and not scans:
                raise
            warn(f"{damage} Its rows are left out.")
    return pl.concat(scans, how="diagonal_relaxed").collect()
