"""Which phase takes the time, and the longest and shortest tasks of each."""

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import (
    HOUR,
    MAX_CHARTS,
    both_ends,
    counts_chart,
    in_trial,
    task_columns,
    task_name,
)
from telemetry_assets.analyses.render.idle import Idle
from telemetry_assets.analyses.render.log import MICROSECONDS, Log, as_times
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, rows
from telemetry_assets.words import count, duration, figure, percent

_TIMELINE_STEPS = 400
_MAX_PHASES = 20
_EXTREMES = 3


def time_blocks(log: Log, idle: Idle, phases: pl.DataFrame) -> list[Block]:
    """`phases` are from `phase_statistics`, over all trials."""
    trials = log.tasks["trial"].unique(maintain_order=True).head(MAX_CHARTS)
    pieces = log.with_task(log.pieces, "trial")
    columns = {
        "phase": "Phase",
        **({"inside": "Runs inside"} if any(log.inside.values()) else {}),
        "tasks": "Tasks",
        "mean_seconds": "Mean (s)",
        "median_seconds": "Median (s)",
        "p99_seconds": "99th percentile (s)",
        "min_seconds": "Shortest (s)",
        "max_seconds": "Longest (s)",
        "percent": "Own part of task time (%)",
    }
    note = "A phase's own part leaves out the phases that run inside it, so no second is counted twice."
    timed = idle.total("busy_seconds") > 0
    return [
        Heading("Where the time went"),
        *([_budget(log, idle, phases)] if timed else []),
        rows("Phases", phases.with_columns(percent=(100 * pl.col("share")).round(3)), columns, note),
        *(_timeline(log, trial, pieces.filter(trial=trial), phases) for trial in trials if timed),
    ]


def _own_name(log: Log, phase: str) -> str:
    return f"{phase} (own part)" if phase in log.inside.values() else phase


def _budget(log: Log, idle: Idle, phases: pl.DataFrame) -> Chart:
    spans = log.with_task(log.phases, "host_share")
    own = spans.group_by("phase").agg(seconds=(pl.col("own_seconds") * pl.col("host_share")).sum())
    own = own.sort("seconds", "phase", descending=True)
    working = [(_own_name(log, phase), seconds) for phase, seconds in own.head(_MAX_PHASES).rows()]
    working.append(("Other phases", float(own["seconds"].slice(_MAX_PHASES).sum())))
    working.append(("Between phases", idle.total("busy_seconds") - float(own["seconds"].sum())))
    waiting = {
        "gap_seconds": "Between tasks",
        "tail_seconds": "After the last task",
        "wait_seconds": "Before the first task",
    }
    parts = [(name, seconds, "In a task") for name, seconds in working]
    parts += [(name, idle.total(column), "Without a task") for column, name in waiting.items()]
    budget = pl.DataFrame(parts, schema=["part", "seconds", "state"], orient="row")
    budget = budget.filter(pl.col("seconds") > 1e-6 * idle.host_seconds).with_columns(
        hours=pl.col("seconds") / HOUR
    )
    chart = charts.bars(budget, "part", "hours", "Host time (host-hours)", by="state")
    for trace, state in zip(chart["data"], budget.partition_by("state"), strict=True):
        labels = [percent(seconds / idle.host_seconds) for seconds in state["seconds"]]
        trace |= {"text": labels, "textposition": "auto", "cliponaxis": False}
    top = phases.row(0, named=True)
    without = 1 - idle.total("busy_seconds") / idle.host_seconds
    reading = (
        f"{top['phase']} takes {percent(top['share'])} of the time inside tasks, and hosts have no task for "
        f"{percent(round(without, 6))} of the {figure(idle.host_seconds / HOUR)} host-hours."
    )
    return Chart("time-budget", "Host time by phase and idle state", chart, reading)


def _running(start: np.ndarray, stop: np.ndarray, step: float) -> np.ndarray:
    """How many stretches run in each step, on average. Times count from the first step's start."""

    def elapsed(since: np.ndarray) -> np.ndarray:
        steps = since / step
        after = np.ceil(steps).astype(int).clip(0, _TIMELINE_STEPS)
        begun, offsets = (
            np.cumsum(np.bincount(after, weights, _TIMELINE_STEPS + 1)) for weights in (None, steps)
        )
        return begun * np.arange(_TIMELINE_STEPS + 1) - offsets

    return np.diff(elapsed(start) - elapsed(stop)).round(2).clip(0)


def _timeline(log: Log, trial: str, pieces: pl.DataFrame, phases: pl.DataFrame) -> Chart:
    tasks = log.tasks.filter(trial=trial)
    begins, ends = tasks.select(pl.col("start").min().to_physical(), pl.col("stop").max().to_physical()).row(
        0
    )
    step = max(ends - begins, 1) / _TIMELINE_STEPS
    named = phases.filter(pl.col("share") >= 0.001)["phase"].head(charts.MAX_LINES - 1).to_list()
    layers = [(phase, pieces.filter(phase=phase)) for phase in named]
    if len(named) == charts.MAX_LINES - 1:
        layers.append(("Other phases", pieces.filter(~pl.col("phase").is_in(named))))
    running = {
        name: _running(part["start"].to_numpy() - begins, part["stop"].to_numpy() - begins, step)
        for name, part in layers
    }
    first = charts.values(as_times(np.array([begins + step / 2])))[0]
    area = {"type": "scatter", "mode": "lines", "stackgroup": "phases", "line": {"width": 0.5}}
    traces = [
        area | {"name": name, "x0": first, "dx": step / 1000, "y": counts}
        for name, counts in running.items()
        if counts.any()
    ]
    chart = charts.figure(
        traces, "Time (UTC)", "Tasks running", xaxis={"type": "date"}, hovermode="x unified"
    )
    makespan = (ends - begins) / MICROSECONDS
    average = float(tasks["span_seconds"].sum()) * MICROSECONDS / (step * _TIMELINE_STEPS)
    reading = (
        f"The makespan is {figure(makespan, 7)} s, with on average {figure(average)} tasks running on "
        f"{count(tasks['worker'].n_unique(), 'host')}."
    )
    title = f"Tasks in each phase over time{in_trial(log, trial)}"
    return Chart(
        f"timeline-{tasks['worker'][0]}", title, chart, reading, "Timeline" if log.several_trials else None
    )


def extreme_blocks(log: Log, phases: pl.DataFrame) -> list[Block]:
    """The lengths of each phase, and the tasks at either end."""
    blocks: list[Block] = [Heading("The longest and shortest tasks")]
    ranked = phases.sort("mean_seconds", "phase", descending=True)["phase"].head(_MAX_PHASES)
    ends = []
    for number, phase in enumerate(ranked):
        lengths = log.phases.filter(phase=phase)
        extremes = both_ends(lengths, "seconds", _EXTREMES, ("longest", "shortest"))
        ends.append(log.with_task(extremes, "trial", "task", "host", "level", "x", "y"))
        if number < MAX_CHARTS:
            blocks.append(_lengths(number, phase, lengths["seconds"].to_numpy(), ends[-1]))
    columns = {"phase": "Phase", "end": "End", "seconds": "Length (s)", **task_columns(log)}
    return [*blocks, rows("The longest and shortest tasks of each phase", pl.concat(ends), columns)]


def _lengths(number: int, phase: str, seconds: np.ndarray, ends: pl.DataFrame) -> Chart:
    longest, shortest = ends.row(0, named=True), ends.row(-1, named=True)
    chart = counts_chart(seconds, f"{phase} (s)", "Tasks")
    reading = (
        f"{phase} took longest in {task_name(longest)}, at {figure(longest['seconds'], 5)} s, and least in "
        f"{task_name(shortest)}, at {figure(shortest['seconds'], 5)} s; the median is "
        f"{duration(np.median(seconds))}."
    )
    return Chart(f"lengths-{number}", f"Length of {phase}", chart, reading, "Phase lengths")
