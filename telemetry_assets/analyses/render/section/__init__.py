"""The report's section, in the order of its headings."""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.render import what_if
from telemetry_assets.analyses.render.display import (
    HOUR,
)
from telemetry_assets.analyses.render.section import hosts, metrics, phases, task_gpus, tiles, waste
from telemetry_assets.analyses.render.totals import Render
from telemetry_assets.analyses.shared.blocks import Block, Stats
from telemetry_assets.words import duration, energy, figure


def section(work: Render) -> Iterator[Block]:
    yield _stats(work)
    yield from phases.time_blocks(work.log, work.idle, work.phases)
    yield from hosts.blocks(work)
    if work.hosts_named:
        yield from waste.stall_blocks(work)
        yield from waste.idle_blocks(work.idle)
    yield from what_if.blocks(work.what_if)
    yield from phases.extreme_blocks(work.log, work.phases)
    yield from tiles.tile_blocks(work.log, work.tasks)
    yield from task_gpus.blocks(work)
    yield from metrics.metric_blocks(work.log, work.gpus, work.fits)


def _stats(work: Render) -> Stats:
    log, idle, tasks = work.log, work.idle, work.tasks
    figures = {
        "Mean makespan" if log.several_trials else "Makespan": duration(work.makespans.mean()),
        "Tasks": f"{tasks.select('trial', 'job', 'task').n_unique():,}",
        "Hosts": f"{tasks['host'].n_unique():,}",
        "Mean task": duration(tasks.select(pl.col("seconds").mean()).item()),
        "Host-hours": figure(idle.host_seconds / HOUR),
    }
    if measured := len(joules := tasks["joules"].drop_nulls()):
        scope = "in tasks" if measured == tasks.height else f"in {measured:,} tasks only"
        figures[f"GPU energy {scope}"] = energy(float(joules.sum()))
    return Stats(figures)
