"""Make a file or folder an experiment, and undo it."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from upath import UPath

from telemetry_assets.errors import TelemetryError, UsageError, warn
from telemetry_assets.ingest.settings import settings_of
from telemetry_assets.storage import files, inputs, locks, records
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import checked_name
from telemetry_assets.words import listing


@contextmanager
def claimed(
    home: Home,
    path: str | os.PathLike[str],
    name: str | None,
    settings: Mapping[str, Any],
    replace: bool = False,
) -> Iterator[str]:
    """Register a source and yield its name, which no other command can take until the block ends.

    Settings are checked first, so that a mistyped one is never stored.
    """
    given = str(path)
    place = UPath(given) if "://" in given else UPath(Path(os.path.abspath(Path(given).expanduser())))  # noqa: PTH100 - a link keeps its name
    if not place.exists():
        raise UsageError(f"{given} does not exist. Give a file or a folder of telemetry.")
    name = inputs.name_for(home, place) if name is None else checked_name(name)
    # As they will read when stored, so that the fingerprint is the same then.
    source = inputs.Input(name, place, json.loads(json.dumps(dict(settings), default=str)))
    settings_of(home, source)
    home.create()
    with locks.holding(home, f"command/{name}"):
        with locks.holding(home, name):
            before = inputs.registration(home, name).settings
            inputs.register(home, name, place, source.settings, replace)
        if before and not source.settings:
            warn(
                f"the settings for {listing(sorted(before))} that the last run of {name} was given no longer apply."
            )
        yield name


def remove_results(home: Home, name: str) -> None:
    """Delete what was made from an experiment, without writing anything. Its own files stay."""
    if checked_name(name) not in inputs.names(home):
        raise TelemetryError(f"There is no experiment {name!r} in {home.root}. `telemetry list` shows them.")
    if locks.is_held(home, name):
        raise TelemetryError(f"{name} is running. Remove it when the run has ended.")
    shutil.rmtree(home.cache(name), ignore_errors=True)
    with locks.holding(home, name):
        records.path(home, name).unlink(missing_ok=True)
        files.remove_tree(home.report(name).parent)
        home.warehouse.remove(name)
