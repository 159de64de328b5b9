"""Checked tables and a report on where time and energy went.

The names in `__all__` are the whole Python interface. Every module below this one is private.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from telemetry_assets.errors import TelemetryError

if TYPE_CHECKING:
    import dagster
    import polars

__all__ = ["TelemetryError", "dagster_definitions", "run", "table"]

_Place = str | os.PathLike[str]


def run(
    path: _Place,
    *,
    name: str | None = None,
    settings: Mapping[str, Any] | None = None,
    home: _Place | None = None,
    replace: bool = False,
    force: bool = False,
) -> str:
    """Analyse a file or folder as `telemetry run` does, and return the experiment's name.

    `settings` is nested as `experiment.toml` is. A run that fails raises `TelemetryError`, as does a name
    that belongs to another source, unless `replace` is set. Only stale tables are computed, unless `force` is set.
    """
    from telemetry_assets.defs.execute import runner
    from telemetry_assets.ingest.registration import claimed
    from telemetry_assets.storage.home import Home

    place = Home(home)
    with claimed(place, path, name, settings or {}, replace) as experiment, runner(place) as materialize:
        materialize(experiment, force=force)
    return experiment


def table(name: str, experiment: str | None = None, *, home: _Place | None = None) -> "polars.DataFrame":
    """One experiment's table or, given none, that table of every experiment."""
    from telemetry_assets.storage.home import Home
    from telemetry_assets.storage.tables import read_table

    return read_table(Home(home), name, experiment)


def dagster_definitions(*, home: _Place | None = None) -> "dagster.Definitions":
    """The assets, checks, jobs, sensors and schedules, for `Definitions.merge` with your own."""
    from telemetry_assets.defs.project import build_definitions
    from telemetry_assets.storage.home import Home

    return build_definitions(Home(home))
