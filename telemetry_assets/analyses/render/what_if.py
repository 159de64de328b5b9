"""The makespan with more or fewer hosts, from a replay of the tasks in their real order."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.log import MICROSECONDS, Log
from telemetry_assets.analyses.shared.blocks import Block, Heading, rows, trial_header
from telemetry_assets.analyses.shared.replay import peak_use, replay
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.table import TRIAL, Table, integer, number

_FACTORS = (0.25, 0.5, 1, 2, 4)
_MAX_ERROR_PERCENT = 10
_MIN_TASKS_PER_HOST = 2

WHAT_IF = Table(
    "render_what_if",
    "The makespan in a replay with other numbers of hosts, each like the farm's average one.",
    (
        TRIAL,
        integer("hosts", "The hosts in the replay."),
        number(
            "makespan_seconds", "From the first start to the last stop; null where the error is over 10%."
        ),
        number("host_hours", "The hosts times the makespan."),
        number("real_makespan_seconds", "What the log shows."),
        number("error_percent", "How far the replay with the real hosts misses that."),
    ),
    key=("trial", "hosts"),
)


def _replays(tasks: pl.DataFrame) -> Iterator[dict[str, float | None]]:
    """A job's tasks are ready when its first one started. Each keeps its host for the usual gap after it."""
    start, stop = pl.col("start"), pl.col("stop")
    tasks = tasks.with_columns(pl.col("start", "stop").to_physical() / MICROSECONDS)
    gap = tasks.select((start - stop.shift()).filter(pl.col("worker").diff() == 0).median()).item()
    tasks = tasks.sort("start").with_columns(ready=start.min().over("batch").cum_min(reverse=True))
    starts, stops, ready = (tasks[name].to_numpy() for name in ("start", "stop", "ready"))
    hosts, ones = tasks["worker"].n_unique(), np.ones((tasks.height, 1))
    per_host = max(1, round(peak_use(starts, stops, ones)[0] / hosts))
    real, lengths = stops.max() - starts[0], stops - starts

    def makespan(size: int) -> float:
        begun = replay(ready, lengths + max(0, gap or 0), ones, np.array([size * per_host]))
        return float((begun + lengths).max() - starts[0])

    error = 100 * abs(makespan(hosts) / real - 1) if real > 0 else np.inf
    for size in sorted({max(1, round(hosts * factor)) for factor in _FACTORS}):
        seconds = makespan(size) if error <= _MAX_ERROR_PERCENT else None
        hours = seconds and size * seconds / 3600
        yield {
            "hosts": size,
            "makespan_seconds": seconds,
            "host_hours": hours,
            "real_makespan_seconds": real,
            "error_percent": error,
        }


def what_if(log: Log) -> pl.DataFrame:
    tasks = log.tasks.filter(pl.col("host") != UNKNOWN).select("trial", "worker", "batch", "start", "stop")
    return WHAT_IF.from_rows(
        row | {"trial": own["trial"][0]}
        for own in tasks.partition_by("trial")
        if own.height >= _MIN_TASKS_PER_HOST * own["worker"].n_unique()
        for row in _replays(own)
    )


def blocks(replays: pl.DataFrame) -> Iterator[Block]:
    if replays.is_empty():
        return
    columns = trial_header(replays) | {
        "hosts": "Hosts",
        "makespan_seconds": "Makespan (s)",
        "host_hours": "Host-hours",
    }
    columns |= {"real_makespan_seconds": "Real makespan (s)", "error_percent": "Replay's error (%)"}
    note = (
        "The tasks are replayed in their real order and with their real lengths, so this assumes that storage and "
        f"the network keep up. Where the replay misses the real makespan by over {_MAX_ERROR_PERCENT}%, it is withheld."
    )
    yield Heading("More or fewer hosts")
    yield rows("What if", replays, columns, note)
