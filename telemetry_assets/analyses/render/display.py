"""How the findings and the section show hosts, tasks, tiles, moments and extremes."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.render.speed import Speeds
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Figure, trial_header
from telemetry_assets.words import amount, count, duration, percent

HOUR = 3600
# Charts that exist once for each trial, phase or level stop at this many; the tables have them all.
MAX_CHARTS = 8
_MAX_NAME_LENGTH = 20
_MAX_LINEAR_BAR = 300


def short(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:8]}…{name[-6:]}"


def distinct_labels(names: pl.Series) -> pl.Series:
    """Short names for an axis, or the full ones where two would read the same."""
    labels = pl.Series(names.name, [short(name) for name in names], dtype=pl.String)
    return labels if labels.n_unique() == names.n_unique() else names


def task_name(task: Mapping[str, Any]) -> str:
    """`ef15022d… (level 8, x 3, y 7)`."""
    place = ", ".join(f"{axis} {task[axis]}" for axis in ("level", "x", "y") if task[axis] is not None)
    return short(task["task"]) + (f" ({place})" if place else "")


def clock(moment: datetime) -> str:
    return f"{moment:%H:%M:%S}"


def host_time(seconds: float) -> str:
    """`35 host-hours`, or plain time for less than a tenth of one."""
    return (
        amount(seconds / HOUR, "host-hours") if seconds >= HOUR / 10 else f"{duration(seconds)} of host time"
    )


def in_trial(log: Log, trial: str) -> str:
    return f" in {trial}" if log.several_trials else ""


def task_columns(log: Log) -> dict[str, str]:
    """The headers that identify a task in a table."""
    level = {"level": "Level"} if log.tasks["level"].is_not_null().any() else {}
    tile = {**level, "x": "x", "y": "y"} if log.tiled else {}
    return {**tile, "task": "Task", "host": "Host", **trial_header(log.tasks)}


def counts_chart(values: np.ndarray, x_title: str, counted: str) -> Figure:
    """A histogram, on a log scale where single cases would otherwise not show."""
    bars = charts.histogram_trace(values, 60)
    if bars["y"].max() < _MAX_LINEAR_BAR:
        return charts.figure([bars], x_title, counted)
    return charts.figure([bars], x_title, f"{counted} (log scale)", yaxis={"type": "log", "dtick": 1})


def both_ends(frame: pl.DataFrame, value: str, each: int, words: tuple[str, str]) -> pl.DataFrame:
    """The highest and lowest rows from the top down, none twice, with one of the `words` as `end`."""
    ranked = frame.drop_nulls(value).sort(value, descending=True, maintain_order=True)
    top = min(each, (ranked.height + 1) // 2)
    ends = (ranked.head(top), ranked.slice(top).tail(each))
    return pl.concat(end.with_columns(end=pl.lit(word)) for end, word in zip(ends, words, strict=True))


def inseparable(log: Log, speeds: Speeds) -> str:
    work = "parts of the image" if speeds.by_tile else "jobs, or at separate times"
    return (
        f"Hosts worked on separate {work}{in_trial(log, speeds.trial)}, so a slow host cannot be told from "
        "hard work. Hand out tasks in a shuffled order to compare hosts."
    )


def equal_work(speeds: Speeds) -> str:
    return "equally hard tiles" if speeds.by_tile else "tasks of the same job and time"


def partial_note(tasks: pl.DataFrame) -> str | None:
    """Says how few of the tasks the GPU figures describe, unless it is all."""
    covered = tasks.filter(pl.col("joules").is_not_null() | pl.col("gpu_idle_seconds").is_not_null())
    if covered.height == tasks.height:
        return None
    note = (
        f"GPU readings cover {covered.height:,} of {count(tasks.height, 'task')} "
        f"({percent(covered.height / tasks.height)}), on {covered['worker'].n_unique():,} of "
        f"{count(tasks['worker'].n_unique(), 'host')}. GPU figures describe those tasks alone"
    )
    theirs, everyone = (part["span_seconds"].to_numpy() for part in (covered, tasks))
    if covered.height and abs(theirs.mean() - everyone.mean()) > 0.05 * everyone.mean():
        note += f", which are not typical: they take {duration(theirs.mean())} "
        note += f"against {duration(everyone.mean())} for all"
    return note + "."


def phase_name(phase: str | None) -> str:
    return phase or "The wait between tasks"


def gap_summary(gaps: np.ndarray) -> str:
    return (
        f"The mean of {count(len(gaps), 'gap')} is {duration(gaps.mean())}, the median "
        f"{duration(np.median(gaps))} and the longest {duration(gaps.max())}."
    )
