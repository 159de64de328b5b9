"""Tables as Parquet, with one file per table and experiment, and the other files of each experiment."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from telemetry_assets.errors import DamagedError, TelemetryError
from telemetry_assets.schemas.table import EXPERIMENT, Table
from telemetry_assets.storage import files, snapshot
from telemetry_assets.storage.layout import (
    FORMAT_VERSION,
    RECORDS_FOLDER,
    TABLE_FILE,
    checked_name,
    table_folders,
)
from telemetry_assets.storage.streaming import ROW_GROUP, spread, write_batches

_FINGERPRINT = "telemetry_assets.fingerprint"
_VERSION = "telemetry_assets.format_version"


class ReadingBatches(NamedTuple):
    """A table whose text depends on the series alone, so that it need not be spelled out for each reading.

    A batch is its readings and its series, both sorted by the number in the column `on`.
    """

    batches: Iterable[tuple[pl.DataFrame, pl.DataFrame]]
    on: str


# A frame, or batches of it that are each sorted and checked on their own. A lazy frame is a stored table.
Rows = pl.DataFrame | Iterable[pl.DataFrame] | ReadingBatches | pl.LazyFrame


def write_table(file: Path, table: Table, experiment: str, content: Rows, version: str) -> None:
    """Give rows the table's schema, and write them to a new local file."""
    stamps = {_FINGERPRINT: version, _VERSION: str(FORMAT_VERSION)}

    def stored(frame: pl.DataFrame) -> pl.DataFrame:
        frame = table.conform(frame)
        return frame.insert_column(
            0, pl.repeat(experiment, frame.height, dtype=pl.String, eager=True).alias(EXPERIMENT.name)
        )

    if isinstance(content, pl.LazyFrame):
        content.sink_parquet(file, compression="lz4", row_group_size=ROW_GROUP, metadata=stamps)
    elif isinstance(content, pl.DataFrame):
        with file.open("wb") as sink:
            stored(content).write_parquet(sink, compression="lz4", row_group_size=ROW_GROUP, metadata=stamps)
    elif isinstance(content, ReadingBatches):
        texts = [column.name for column in table.columns if column.dtype == pl.String]
        batches = chain([(table.empty().drop(texts), table.empty())], content.batches)
        write_batches(file, (spread(table, experiment, *batch, content.on) for batch in batches), stamps)
    else:
        frames: Iterator[pl.DataFrame] = iter(content)
        first = next(frames, table.empty())
        write_batches(file, (stored(frame).to_arrow() for frame in chain([first], frames)), stamps)


class Warehouse:
    def __init__(self, root: UPath) -> None:
        self.root = root

    def path(self, table: str, experiment: str) -> UPath:
        return self.root / table / checked_name(experiment) / TABLE_FILE

    def folder(self, experiment: str) -> UPath:
        """Where the assets that are not tables lie."""
        return self.root / RECORDS_FOLDER / checked_name(experiment) / "files"

    def scan(self, table: str, experiment: str) -> pl.LazyFrame:
        """The table as it is now, even if it is replaced before the frame is collected."""
        try:
            with snapshot.opened(self.path(table, experiment)) as stored:
                scan = pl.scan_parquet(stored)
                scan.collect_schema()
                return scan
        except pl.exceptions.PolarsError:
            raise DamagedError(self.path(table, experiment)) from None
        except FileNotFoundError:
            raise TelemetryError(
                f"The experiment {experiment!r} has no table {table!r}. Run it first."
            ) from None

    def stamp(self, table: str, experiment: str) -> str | None:
        """The data version in a table's footer, or None if there is no whole table."""
        try:
            with self.path(table, experiment).open("rb") as stored:
                return pq.read_metadata(stored).metadata[_FINGERPRINT.encode()].decode()
        except (FileNotFoundError, pa.ArrowInvalid):
            return None

    def _folders(self, experiment: str) -> list[UPath]:
        return [
            folder / checked_name(experiment)
            for folder in (*table_folders(self.root), self.root / RECORDS_FOLDER)
        ]

    def remove_partials(self, experiment: str) -> None:
        for folder in (*self._folders(experiment), self.folder(experiment)):
            files.remove_partials(folder)

    def remove(self, experiment: str) -> None:
        for folder in self._folders(experiment):
            files.remove_tree(folder)
