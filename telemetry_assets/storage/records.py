"""How far each experiment's last run got."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any, Literal

from upath import UPath

from telemetry_assets.errors import DamagedError, warn
from telemetry_assets.storage import files
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import RECORDS_FOLDER, checked_name, safe_name


@dataclass(frozen=True)
class Record:
    """`fingerprint` is that of the last run's input; `summary` is from the last complete run."""

    status: Literal["new", "started", "complete", "failed"] = "new"
    fingerprint: str | None = None
    error: str | None = None
    mixed: bool = False
    notified: str | None = None
    updated: str | None = None
    summary: dict[str, Any] = field(default_factory=dict)


def _path(home: Home, name: str) -> UPath:
    return home.tables / RECORDS_FOLDER / checked_name(name) / "state.json"


def read(home: Home, name: str) -> Record:
    try:
        stored = files.read_json(_path(home, name)) or {}
    except DamagedError as damage:
        return Record("failed", error=str(damage))
    return Record(**{each.name: stored[each.name] for each in fields(Record) if each.name in stored})


def update(home: Home, name: str, **changes: Any) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    files.write_json(_path(home, name), asdict(replace(read(home, name), updated=now, **changes)))


def delete(home: Home, name: str) -> None:
    _path(home, name).unlink(missing_ok=True)


def warn_of_unfinished(home: Home, names: Iterable[str]) -> None:
    """Tell someone who reads these experiments' tables which of them may not belong together."""
    for name in sorted(name for name in names if name == safe_name(name)):
        record = read(home, name)
        if record.status == "started" or record.mixed:
            warn(
                f"{name} is out of date: its last run has not finished, so its tables may mix old and new results."
            )
        elif record.status == "failed":
            warn(f"{name} is out of date: its last run failed. {record.error}")
