"""How far each experiment's last run got, and the lock that keeps two runs of one apart."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

from upath import UPath

from telemetry_assets.storage import inputs, locks
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.records import Record, read, update

__all__ = ["read", "update"]


@dataclass(frozen=True)
class Standing:
    """An experiment as `telemetry list` and the overview show it. `runnable` is whether its input is there."""

    name: str
    state: Literal["complete", "failed", "out of date", "running"]
    why: str
    runnable: bool
    changed: bool
    record: Record


def lock(home: Home, name: str) -> AbstractContextManager[None]:
    return locks.holding(home, name)


def is_running(home: Home, name: str) -> bool:
    return locks.is_held(home, name)


def standing(home: Home, name: str, landing: dict[str, UPath] | None = None) -> Standing:
    record = read(home, name)
    source = inputs.find(home, name, landing)
    listed = inputs.list_files(home, source) if source else []
    changed = bool(source and listed and inputs.fingerprint(home, source, listed) != record.fingerprint)
    landed = bool(source and source.landed)
    facts = (landed and bool(listed), changed, record)
    if record.status in ("new", "started") and is_running(home, name):
        return Standing(name, "running", "", *facts)
    if record.status == "new":
        return Standing(name, "out of date", "It has not been run.", *facts)
    if record.status == "started":
        return Standing(
            name,
            "out of date",
            "Its last run did not finish, so its tables may be from different inputs.",
            *facts,
        )
    if record.mixed:
        return Standing(
            name, "out of date", f"Its tables are from different inputs. {record.error or ''}".strip(), *facts
        )
    if changed and landed and record.fingerprint:
        return Standing(name, "out of date", "Its files or settings have changed since its last run.", *facts)
    if record.status == "failed":
        return Standing(name, "failed", record.error or "", *facts)
    note = f"{source.path} has changed since it was read." if source and changed else ""
    return Standing(name, "complete", note, *facts)


def standings(home: Home) -> list[Standing]:
    landing = inputs.in_landing(home)
    return [standing(home, name, landing) for name in inputs.names(home)]
