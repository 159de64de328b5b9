"""Bring a store of format 1 to format 2. Tables stay as they are, and a step that is repeated changes nothing.

Format 1 kept each step's findings, checks and settings in `<step>.step.json`, and one fingerprint in each
table. Format 2 stores them as `<step>_result` assets, and has each asset's provenance in `state.json`.
"""

import json
from contextlib import suppress
from typing import Any

from upath import UPath

from telemetry_assets.errors import DamagedError
from telemetry_assets.storage import files, inputs, records
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import table_folders
from telemetry_assets.storage.records import INGEST_STEP, Provenance

_SUFFIX = ".step.json"
_WITHOUT_RESULT = ("grid", "summary")


def _read(path: UPath) -> dict[str, Any]:
    with suppress(DamagedError):
        return files.read_json(path) or {}
    return {}


def _provenance(home: Home, file: UPath, stamp: str) -> Provenance:
    """The code is unknown, so everything is out of date until it has been computed again."""
    place = file.path.removeprefix(home.storage.path).lstrip("/")
    return Provenance(
        stamp, "telemetry_assets.ingest", "", source="", lineage={INGEST_STEP: stamp}, file=place
    )


def _migrate_experiment(home: Home, name: str, landed: UPath | None) -> None:
    old, folder = _read(records.path(home, name)), home.warehouse.folder(name)
    steps = {
        path.name.removesuffix(_SUFFIX): path
        for path in files.children(folder)
        if path.name.endswith(_SUFFIX)
    }
    if old and "assets" not in old:
        if landed and not inputs.registration(home, name).entry:
            inputs.register(home, name, landed, inputs.registration(home, name).settings, replace=True)
        with records.editing(home, name) as record:
            record.errors = {INGEST_STEP: old["error"]} if old.get("error") else {}
            for table in (folder.name for folder in table_folders(home.tables)):
                if stamp := home.warehouse.stamp(table, name):
                    record.assets[table] = _provenance(home, home.warehouse.path(table, name), stamp)
            for step, path in steps.items():
                if step not in _WITHOUT_RESULT and (outcome := _read(path)):
                    files.write_json(result := folder / f"{step}_result.json", outcome)
                    record.assets[f"{step}_result"] = _provenance(home, result, outcome["fingerprint"])
                    record.own_settings |= json.loads(outcome.get("settings") or "{}")
            record.expected = list(record.assets)
    for path in steps.values():
        path.unlink()


def migrate(home: Home) -> None:
    landing = inputs.in_landing(home)
    for name in inputs.names(home):
        _migrate_experiment(home, name, landing.get(name))
    # An experiment of the overview's name left a folder in its place.
    if home.overview.is_dir():
        home.overview.rename(home.reports / "index_html")
