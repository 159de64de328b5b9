"""Whether an experiment's results are current. `telemetry list`, the reports and the schedule all ask here.

An asset is stale for the reasons that Dagster shows: its code version or an input's data version has changed.
Its settings, its source files and its own file are compared too.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Literal

from upath import UPath

from telemetry_assets import words
from telemetry_assets.errors import UsageError
from telemetry_assets.settings import Settings
from telemetry_assets.settings.views import digests
from telemetry_assets.storage import files, inputs, locks, records
from telemetry_assets.storage.code_versions import code_version
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.records import Provenance, Record

_NEW_CODE = "It was made by another release. `telemetry refresh` or the nightly schedule recomputes it."
_NEW_FILES = "Its files have changed since its last run."
_NEW_SETTINGS = "Its settings have changed since its last run."
_UNFINISHED = "Its last run did not finish, so its tables may be from different inputs."


@dataclass(frozen=True)
class Status:
    """An experiment as users see it. `stale` says why each stale asset is; `landed` is whether its files are in landing."""

    name: str
    state: Literal["complete", "failed", "out of date", "running"]
    why: str
    stale: dict[str, str]
    landed: bool
    record: Record

    @property
    def banner(self) -> str | None:
        """The warning at the top of its report."""
        if self.state == "failed":
            return f"Out of date: the last run failed. {self.why}"
        return f"Out of date. {self.why}" if self.state == "out of date" else None


def _file_fault(home: Home, made: Provenance) -> str | None:
    try:
        local = files.is_local(home.storage)
        path = f"{home.storage.path}/{made.file}" if local else home.storage / made.file
        size = os.stat(path).st_size if isinstance(path, str) else path.stat().st_size  # noqa: PTH116 - far quicker
    except OSError:
        return f"{path} is missing."
    return None if made.size in (None, size) else f"{path} is damaged."


def stale_assets(
    home: Home, record: Record, settings: Settings, source: str | None, check_files: bool = True
) -> dict[str, str]:
    """Why each stale asset is, upstream ones first. Without a `source` digest the input tables stand as stored."""
    digest_of = cache(lambda path: digests(settings, [path])[path])

    def input_changed(key: str, version: str) -> bool:
        asset, _, other = key.partition("@")
        # Results that used another experiment stand after that one is removed.
        return version != (
            records.read(home, other).version(asset) or version if other else record.version(asset)
        )

    @cache
    def why(asset: str) -> str | None:
        if (made := record.assets.get(asset)) is None:
            return f"`{asset}` has not been materialized."
        if upstream := next(filter(None, (why(key) for key in made.inputs if "@" not in key)), None):
            return upstream
        if made.code != code_version(made.module):
            return _NEW_CODE
        if made.source is not None and source not in (None, made.source):
            return _NEW_FILES
        if (made.source is None or source) and any(
            digest_of(path) != was for path, was in made.settings.items()
        ):
            return _NEW_SETTINGS
        if changed := [key for key, version in made.inputs.items() if input_changed(key, version)]:
            return f"`{asset}` is older than `{changed[0]}`."
        return _file_fault(home, made) if check_files else None

    return {asset: reason for asset in record.expected if (reason := why(asset))}


def status(
    home: Home,
    name: str,
    landing: dict[str, UPath] | None = None,
    *,
    check_files: bool | None = None,
    own_run: bool = False,
    ignoring: Collection[str] = (),
) -> Status:
    """`own_run` is for a caller that holds the lock. Files on S3 are looked at only with `check_files`."""
    record, source = records.read(home, name), inputs.find(home, name, landing)
    listed = inputs.list_files(home, source) if source else []
    digest, landed = inputs.files_digest(listed), bool(source and source.landed and listed)
    settings = Settings()
    with suppress(UsageError):
        own = (
            inputs.folder_settings(source)
            if source and landed and source.path.is_dir()
            else record.own_settings
        )
        settings = inputs.layered_settings(home, own, source.settings if source else {}, name)
    check_files = files.is_local(home.storage) if check_files is None else check_files
    stale = stale_assets(home, record, settings, digest if landed else None, check_files)
    stale = {asset: reason for asset, reason in stale.items() if asset not in ignoring}
    changed = bool(source and landed and inputs.fingerprint(home, source, listed) != record.fingerprint)
    facts = (stale, landed, record)
    if record.status in ("new", "started") and not own_run:
        if locks.is_held(home, name):
            return Status(name, "running", "", *facts)
        return Status(
            name, "out of date", "It has not been run." if record.status == "new" else _UNFINISHED, *facts
        )
    if record.errors and not (changed and record.fingerprint):
        kept = [asset for asset in stale if asset in record.assets]
        note = f" These are out of date: {words.listing(kept)}." if kept else ""
        return Status(name, "failed", record.error + note, *facts)
    if stale or record.errors or not record.expected:
        why = next(iter(stale.values()), _NEW_FILES if record.errors else _NEW_CODE)
        return Status(name, "out of date", why, *facts)
    read_from = record.assets["raw_scrapes"].source
    moved_on = source and listed and read_from and read_from != digest
    return Status(
        name,
        "complete",
        f"{source.path} has changed since it was read." if source and moved_on else "",
        *facts,
    )


def statuses(home: Home, own_run: str | None = None, check_files: bool | None = None) -> list[Status]:
    landing = inputs.in_landing(home)
    return [
        status(home, name, landing, check_files=check_files, own_run=name == own_run)
        for name in inputs.names(home)
    ]
