"""What the ingest, signals and grid assets compute and store, without Dagster or any analysis. `HOME PATH`."""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
from upath import UPath

from telemetry_assets.ingest.assembly import Earlier, input_tables
from telemetry_assets.ingest.cache import parse_files
from telemetry_assets.schemas import tables
from telemetry_assets.schemas.checks import DataResult
from telemetry_assets.settings import Settings
from telemetry_assets.signals.assembly import signal_tables
from telemetry_assets.signals.grid import grid_batches
from telemetry_assets.storage import files, inputs
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.warehouse import ReadingBatches, Rows, write_table

_TABLES = {table.name: table for table in (*tables.INPUT_TABLES, *tables.SIGNAL_TABLES, tables.ALIGNED_GRID)}


def main(root: Path, path: Path, scratch: Path) -> None:
    home, name, settings, stored = Home(root), path.stem, Settings(), {}
    home.create()

    def store(outputs: Iterable[tuple[str, Rows]]) -> None:
        for table, rows in outputs:
            with files.replacing(home.warehouse.path(table, name)) as file:
                write_table(file, _TABLES[table], name, rows, "benchmark")
            stored[table] = home.warehouse.scan(table, name)

    source, checked = inputs.Input(name, UPath(path), {}), DataResult()
    pieces = parse_files(source, inputs.list_files(home, source), settings, home.cache(name), lambda _: None)
    store(input_tables(pieces, settings, Earlier({}, ()), str(path), scratch, checked))
    experiment = Experiment(name, settings, stored | {"ingest_result": msgspec.json.encode(checked)})
    store(signal_tables(experiment, scratch, DataResult()))
    store([("aligned_grid", ReadingBatches(grid_batches(Experiment(name, settings, stored)), "series"))])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
