"""Tables as Parquet: one file a table and experiment, replaced whole and stamped with its input."""

from collections.abc import Iterable
from itertools import chain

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


class Warehouse:
    def __init__(self, root: UPath) -> None:
        self.root = root

    def path(self, table: str, experiment: str) -> UPath:
        return self.root / table / checked_name(experiment) / TABLE_FILE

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
        """The fingerprint of the input that a table was made from, or None if there is no table."""
        try:
            with self.path(table, experiment).open("rb") as stored:
                return pq.read_metadata(stored).metadata[_FINGERPRINT.encode()].decode()
        except (FileNotFoundError, pa.ArrowInvalid):
            return None

    def write(
        self, table: Table, experiment: str, content: pl.DataFrame | Iterable[pl.DataFrame], fingerprint: str
    ) -> int:
        """Replace a table with a frame, or with batches of it. Return the number of rows."""

        def stored(frame: pl.DataFrame) -> pl.DataFrame:
            frame = table.conform(frame)
            return frame.insert_column(
                0, pl.repeat(experiment, frame.height, dtype=pl.String, eager=True).alias(EXPERIMENT.name)
            )

        if isinstance(content, pl.DataFrame):
            with files.replacing(self.path(table.name, experiment)) as partial, partial.open("wb") as sink:
                stored(content).write_parquet(
                    sink, compression="lz4", row_group_size=ROW_GROUP, metadata=_stamps(fingerprint)
                )
            return content.height
        batches = iter(content)
        frames = chain([next(batches, table.empty())], batches)
        return self._stream(table, experiment, (stored(frame).to_arrow() for frame in frames), fingerprint)

    def write_readings(
        self,
        table: Table,
        experiment: str,
        batches: Iterable[tuple[pl.DataFrame, pl.DataFrame]],
        on: str,
        fingerprint: str,
    ) -> int:
        """Replace a table whose text depends on the series alone, without spelling it out for each reading.

        A batch is its readings and its series, both sorted by the number in the column `on`.
        """
        texts = [column.name for column in table.columns if column.dtype == pl.String]
        nothing = (table.empty().drop(texts), table.empty())
        spelt = (spread(table, experiment, *batch, on) for batch in chain([nothing], batches))
        return self._stream(table, experiment, spelt, fingerprint)

    def _stream(self, table: Table, experiment: str, batches: Iterable[pa.Table], fingerprint: str) -> int:
        with files.replacing(self.path(table.name, experiment)) as partial:
            return write_batches(partial, batches, _stamps(fingerprint))

    def _file(self, experiment: str, name: str) -> UPath:
        return self.root / RECORDS_FOLDER / checked_name(experiment) / "files" / checked_name(name)

    def write_file(self, experiment: str, name: str, content: bytes) -> None:
        files.write_bytes(self._file(experiment, name), content)

    def read_file(self, experiment: str, name: str) -> bytes | None:
        return files.read_bytes(self._file(experiment, name))

    def remove_file(self, experiment: str, name: str) -> None:
        self._file(experiment, name).unlink(missing_ok=True)

    def _folders(self, experiment: str) -> list[UPath]:
        return [
            folder / checked_name(experiment)
            for folder in (*table_folders(self.root), self.root / RECORDS_FOLDER)
        ]

    def remove_partials(self, experiment: str) -> None:
        for folder in (*self._folders(experiment), self._file(experiment, "any").parent):
            files.remove_partials(folder)

    def remove(self, experiment: str) -> None:
        for folder in self._folders(experiment):
            files.remove_tree(folder)


def _stamps(fingerprint: str) -> dict[str, str]:
    return {_FINGERPRINT: fingerprint, _VERSION: str(FORMAT_VERSION)}
