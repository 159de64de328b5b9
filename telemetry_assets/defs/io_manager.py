"""The IO manager: the only way in which an asset's data is stored, or reaches another asset."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg
import msgspec
import polars as pl
from upath import UPath

from telemetry_assets.analyses.registry import ARTIFACTS, TABLES
from telemetry_assets.defs import metadata
from telemetry_assets.defs.failures import explained
from telemetry_assets.errors import TelemetryError
from telemetry_assets.storage import files, records
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.records import Provenance

WAREHOUSE = "telemetry_warehouse"
REPORT = "report"


@dataclass(frozen=True)
class Draft:
    """An asset's new content, in a file that is not yet in its place.

    A step drafts all of its outputs before it yields one, so a failure replaces none of them. A large
    table is drafted batch by batch, and is never in memory whole.
    """

    file: Path
    step: str
    provenance: Provenance


def path_of(home: Home, asset: str, experiment: str) -> UPath:
    if asset in TABLES:
        return home.warehouse.path(asset, experiment)
    return (
        home.report(experiment)
        if asset == REPORT
        else home.warehouse.folder(experiment) / ARTIFACTS[asset].file
    )


def load(home: Home, asset: str, experiment: str) -> pl.LazyFrame | bytes | None:
    """A table, with null in any column that is newer than its file. Else a file's content, or None without one."""
    if asset not in TABLES:
        return files.read_bytes(path_of(home, asset, experiment))
    scan = home.warehouse.scan(asset, experiment)
    stored = scan.collect_schema()
    added = (
        pl.lit(None, column.dtype).alias(column.name)
        for column in TABLES[asset].columns
        if column.name not in stored
    )
    return scan.with_columns(added)


class WarehouseIOManager(dg.IOManager):
    """Stores each asset's partition as one file, which it replaces in one step, and records its provenance."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def handle_output(self, context: dg.OutputContext, obj: Draft) -> None:
        asset, experiment = context.asset_key.to_user_string(), context.asset_partition_key
        target, size = path_of(self._home, asset, experiment), obj.file.stat().st_size
        context.add_output_metadata(self._describe(asset, obj.file, target))
        # A report's length changes when it is marked as out of date.
        place = {
            "file": target.path.removeprefix(self._home.storage.path).lstrip("/"),
            "size": None if asset == REPORT else size,
        }
        try:
            files.commit(obj.file, target)
            with records.editing(self._home, experiment) as record:
                record.assets[asset] = msgspec.structs.replace(obj.provenance, **place)
        except OSError as error:
            message = explained(error, obj.step, self._home)
            with suppress(OSError), records.editing(self._home, experiment) as record:
                record.errors[obj.step] = message
            raise dg.Failure(message) from error

    def load_input(self, context: dg.InputContext) -> pl.LazyFrame | bytes | None:
        try:
            return load(self._home, context.asset_key.to_user_string(), context.asset_partition_key)
        except TelemetryError as error:
            raise dg.Failure(str(error), allow_retries=False) from None

    def _describe(self, asset: str, draft: Path, target: UPath) -> dict[str, Any]:
        if asset in TABLES:
            return metadata.table_metadata(TABLES[asset], draft)
        return {"path": dg.MetadataValue.path(str(target))} if draft.stat().st_size else {}
