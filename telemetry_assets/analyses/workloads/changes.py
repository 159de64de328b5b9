"""Cuts a trial into stretches in which its threads and GPUs behave alike."""

from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from telemetry_assets.analyses.workloads import behaviour
from telemetry_assets.analyses.workloads.units import MIN_STEPS, used_gpus
from telemetry_assets.storage.experiment import Experiment

# The search takes time with the square of the length, so the steps of a longer trial are averaged down to this many.
MAX_POINTS = 2000
# A cut must remove this much squared error from signs that run from 0 to 1, and more where they are noisy.
MIN_GAIN = 0.5
_SIGNS = ("busy", "second", "system", "disk", "waits", "faults", "moves", "gpu")


def cuts(signs: NDArray[np.float64]) -> list[int]:
    """The bounds of the stretches with the least squared error, by optimal partitioning. One row per step."""
    count = len(signs)
    if count < 2 * MIN_STEPS:
        return [0, count]
    noise = float(np.median(np.square(np.diff(signs, axis=0)).sum(axis=1))) / 2
    penalty = MIN_GAIN + 2 * noise * np.log(count)
    sums = np.vstack([np.zeros(signs.shape[1]), signs.cumsum(axis=0)])
    best, previous = np.full(count + 1, np.inf), np.zeros(count + 1, int)
    best[0] = 0
    for stop in range(MIN_STEPS, count + 1):
        starts = np.arange(stop - MIN_STEPS + 1)
        costs = best[starts] - np.square(sums[stop] - sums[starts]).sum(axis=1) / (stop - starts)
        previous[stop] = costs.argmin()
        best[stop] = costs.min() + penalty
    bounds = [count]
    while bounds[-1]:
        bounds.append(int(previous[bounds[-1]]))
    return bounds[::-1]


def _step() -> pl.Expr:
    return ((pl.col("time") - pl.col("start")).dt.total_seconds(fractional=True) / pl.col("period")).round()


def _thread_signs(steps: pl.DataFrame, windows: pl.DataFrame) -> pl.DataFrame:
    """By trial and step, what the threads of some hosts did."""
    cpu, ready = pl.col("cpu"), pl.col("ready")
    return (
        steps.join(windows, on="trial")
        .with_columns(cpu=behaviour.CPU, ready=behaviour.READY, step=_step())
        .group_by("trial", "step")
        .agg(
            pl.max("time", "waits"),
            cpu.sum(),
            pl.sum("system", "faults"),
            busy=ready.max(),
            second=pl.when(pl.len() > 1).then(ready.top_k(2).min()).otherwise(0),
            disk=pl.max("disk") / 100,
        )
    )


def _signs(experiment: Experiment, series: pl.DataFrame, windows: pl.DataFrame) -> pl.DataFrame:
    """By trial and step, the signs of behaviour, each from 0 to 1."""
    batches = experiment.batches(series)
    threads = pl.concat(
        _thread_signs(behaviour.thread_steps(experiment, batch), windows) for batch in batches
    )
    gpus = (
        experiment.readings(used_gpus(experiment), "trial")
        .join(windows, on="trial")
        .group_by("trial", step=_step())
        .agg(gpu=pl.mean("value") / 100)
    )
    cpu, waits = pl.col("cpu").clip(2 * behaviour.MIN_CPU_SHARE), pl.col("waits")
    return (
        threads.group_by("trial", "step")
        .agg(pl.max("time", "waits", "busy", "second", "disk"), pl.sum("cpu", "system", "faults"))
        .join(gpus, on=("trial", "step"), how="left")
        .sort("trial", "step")
        .with_columns(
            pl.col("gpu").forward_fill().backward_fill().over("trial"),
            # A thread's state is a single sample, and so the noisiest sign.
            pl.col("disk") / 2,
            system=pl.col("system") / 100 / cpu,
            waits=waits.log1p() / np.log1p(10_000),
            faults=pl.col("faults") / cpu / (10 * behaviour.MANY_FAULTS),
            moves=((waits > 0) | (pl.col("cpu") > 0)) / 2,
        )
        .with_columns(pl.col(_SIGNS).fill_null(0).clip(0, 1))
    )


def stretches(experiment: Experiment, series: pl.DataFrame, windows: pl.DataFrame) -> pl.DataFrame:
    """trial, start, stop, period, steps and gpu_percent of each stretch, in the order of time."""
    trials, found = windows.rows_by_key("trial", named=True, unique=True), []
    for (trial,), steps in _signs(experiment, series, windows).group_by("trial", maintain_order=True):
        points = steps.group_by(
            pl.int_range(pl.len()) // -(-steps.height // MAX_POINTS), maintain_order=True
        ).agg(pl.col(_SIGNS).mean(), pl.max("time"), steps=pl.len())
        for first, last in pairwise(cuts(points.select(_SIGNS).to_numpy())):
            own = points[first:last]
            start = points["time"][first - 1] if first else trials[trial]["start"]
            gpu = 100 * float(own["gpu"].to_numpy().mean())
            found.append((trial, start, own["time"][-1], trials[trial]["period"], own["steps"].sum(), gpu))
    return pl.DataFrame(found, ["trial", "start", "stop", "period", "steps", "gpu_percent"], orient="row")
