"""What is known of each experiment: how its last run ended, and what each stored asset was made from."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from upath import UPath

from telemetry_assets.errors import DamagedError, warn
from telemetry_assets.storage import files
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import RECORDS_FOLDER, checked_name, safe_name

INGEST_STEP = "ingest_step"


class Provenance(msgspec.Struct, frozen=True):
    """What a stored asset was made from. Its data `version`, which Dagster also has, is a digest of these.

    code: the version of `module`, the code that made it.
    inputs: the version of each asset that it read. One of another experiment is named `asset@experiment`.
    settings: a digest of each setting that it may read.
    source: for an input table, a digest of the files.
    lineage: the version of its own step and of each one upstream. Two assets fit together if these agree.
    file, size: its place under the storage folder, and its length.
    """

    version: str
    module: str
    code: str
    inputs: dict[str, str] = {}
    settings: dict[str, str] = {}
    source: str | None = None
    lineage: dict[str, str] = {}
    file: str = ""
    size: int | None = None


class ToldIncident(msgspec.Struct, frozen=True):
    """An entity of an incident that the webhook was told of."""

    entity: str
    metric: str
    start: datetime
    stop: datetime


class Record(msgspec.Struct):
    """An experiment's `state.json`.

    fingerprint: of the files and settings that were last read, or refused.
    touched: when a file that was read had last been changed in any way, even if its time was then set back.
    errors: by step, why it failed. An entry stays until that step succeeds.
    own_settings: the source's `experiment.toml` as last read, which outlives the source.
    summary: the last report's key facts, so that a list of experiments opens no table.
    expected: the assets of a whole run.
    """

    status: Literal["new", "started", "complete", "failed"] = "new"
    fingerprint: str | None = None
    touched: int | None = None
    errors: dict[str, str] = {}
    notified: str | None = None
    told_incidents: list[ToldIncident] = []
    has_untold_incidents: bool = False
    updated: str | None = None
    own_settings: dict[str, Any] = {}
    summary: dict[str, Any] = {}
    expected: list[str] = []
    assets: dict[str, Provenance] = {}

    def version(self, asset: str) -> str:
        return self.assets[asset].version if asset in self.assets else ""

    def conflict(self, assets: Iterable[str]) -> tuple[str, str] | None:
        """Two of these assets that were made from different data, if any were."""
        seen: dict[str, tuple[str, str]] = {}
        for asset in assets:
            for step, version in self.assets[asset].lineage.items() if asset in self.assets else ():
                other, its_version = seen.setdefault(step, (asset, version))
                if its_version != version:
                    return other, asset
        return None

    @property
    def error(self) -> str:
        return " ".join(dict.fromkeys(self.errors.values()))


def path(home: Home, name: str) -> UPath:
    return home.tables / RECORDS_FOLDER / checked_name(name) / "state.json"


def read(home: Home, name: str) -> Record:
    try:
        stored = files.read_bytes(path(home, name))
        return Record() if stored is None else msgspec.json.decode(stored, type=Record)
    except msgspec.DecodeError:
        return Record("failed", errors={INGEST_STEP: str(DamagedError(path(home, name)))})


@contextmanager
def editing(home: Home, name: str) -> Iterator[Record]:
    """Yield the record to change, and store it. The caller holds the experiment's lock."""
    yield (record := read(home, name))
    record.updated = datetime.now(UTC).isoformat(timespec="seconds")
    files.write_bytes(path(home, name), msgspec.json.encode(record))


def warn_of_unfinished(home: Home, names: Iterable[str]) -> None:
    """Tell someone who reads these experiments' tables which of them may not belong together."""
    for name in sorted(name for name in names if name == safe_name(name)):
        record = read(home, name)
        if record.status == "failed":
            warn(f"{name} is out of date: its last run failed. {record.error}".strip())
        elif record.status == "started" or record.conflict(record.assets):
            warn(
                f"{name} is out of date: its last run did not finish, so its tables may mix old and new results."
            )
