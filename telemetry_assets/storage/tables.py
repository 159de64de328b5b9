"""Read a stored table by name."""

import polars as pl

from telemetry_assets.errors import DamagedError, TelemetryError, warn
from telemetry_assets.storage import inputs, records
from telemetry_assets.storage.experiment import Experiment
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


def open_experiment(home: Home, name: str) -> Experiment:
    """An experiment's stored tables and settings, for a command that only reads."""

    class Stored(dict[str, pl.LazyFrame]):
        def __missing__(self, table: str) -> pl.LazyFrame:
            return home.warehouse.scan(table, name)

    if not home.warehouse.path("raw_scrapes", name).exists():
        raise TelemetryError(f"The experiment {name!r} has no results in {home.root}. Run it first.")
    home.create()
    own, given = records.read(home, name).own_settings, inputs.registration(home, name).settings
    return Experiment(name, inputs.layered_settings(home, own, given, "Settings"), Stored())
