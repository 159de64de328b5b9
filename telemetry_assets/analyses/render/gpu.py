"""GPU readings joined to the tasks that they fall inside."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.log import MICROSECONDS, Log, as_times, microseconds
from telemetry_assets.analyses.shared.paired import Correlations, side_by_side
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.signals.builder import split_traces
from telemetry_assets.signals.traces import Trace
from telemetry_assets.storage.experiment import Experiment

POWER, TEMPERATURE, UTILIZATION, MEMORY = METRICS = (
    "gpu_power_watts",
    "gpu_temperature_celsius",
    "gpu_utilization_percent",
    "gpu_memory_activity_percent",
)
MEANS = {metric: metric.replace("gpu_", "mean_") for metric in METRICS}
# A reading covers this many of its signal's usual steps, and readings must span this part of a task.
_REACH, _COVERED = 1.5, 0.8
_SAMPLE_SIZE = 50_000


@dataclass(frozen=True)
class GpuUse:
    """What the GPUs of the log's hosts did.

    tasks: a row for each of the log's: gpu_readings, the `MEANS`, joules, gpu_idle_seconds, and of that time
        leading_seconds (before the GPU's first busy reading), trailing_seconds (after its last), idle_joules.
    series: the signals used, with `worker`, and min_time and max_time of their extremes.
    sample: a seeded sample of moments: the `METRICS`, and `age_seconds` of the task then running.
    """

    tasks: pl.DataFrame
    series: pl.DataFrame
    sample: pl.DataFrame
    correlations: Correlations

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in METRICS if metric in self.series["quantity"]]

    def by_host(self) -> pl.DataFrame:
        """worker, trial, host, quantity, samples, mean, min and max."""
        return self.series.group_by("worker", "trial", "host", "quantity", maintain_order=True).agg(
            pl.col("samples").sum(),
            (pl.col("mean") * pl.col("samples")).sum() / pl.col("samples").sum(),
            pl.col("min").min(),
            pl.col("max").max(),
        )


class _Inside(NamedTuple):
    """For each task of a host, the stretch of one signal that lies inside it, and whether that covers it."""

    rows: slice
    first: np.ndarray
    last: np.ndarray
    covered: np.ndarray

    def sums(self, values: np.ndarray) -> np.ndarray:
        running = np.zeros(len(values) + 1)
        np.cumsum(values, out=running[1:])
        return running[self.last] - running[self.first]


class _TaskMeans:
    """One quantity's mean inside each task, added over the GPUs of the task's host."""

    def __init__(self, tasks: int) -> None:
        self.sums, self.readings, self.present, self.covering, self.gpus = np.zeros((5, tasks))

    def add(self, inside: _Inside, sums: np.ndarray) -> None:
        rows, readings = inside.rows, inside.last - inside.first
        self.sums[rows] += sums / np.maximum(readings, 1)
        self.readings[rows] += readings
        self.present[rows] += readings > 0
        self.covering[rows] += inside.covered
        self.gpus[rows] += 1

    def mean(self, covered: bool = False) -> np.ndarray:
        """Over the GPUs that have readings or, if `covered`, NaN unless all of them cover the task."""
        usable = (self.present > 0) & ((self.covering == self.gpus) | (not covered))
        return np.where(usable, self.sums / np.maximum(self.present, 1), np.nan)

    def total(self, covered: bool = False) -> np.ndarray:
        return np.where(self.present == self.gpus, self.mean(covered) * self.gpus, np.nan)


def gpu_use(experiment: Experiment, log: Log, other_clock: bool) -> GpuUse:
    """No reading is used if the readings are on another clock than the log."""
    series = _series(experiment, log)
    series = series.clear() if other_clock else series
    start, stop = microseconds(log.tasks["start"]), microseconds(log.tasks["stop"])
    worker = log.tasks["worker"].to_numpy()
    firsts = np.searchsorted(worker, np.arange(worker[-1] + 2))
    means = {name: _TaskMeans(len(start)) for name in (*METRICS, "idle", "leading", "trailing", "idle_watts")}
    centres = dict(series.group_by("quantity").agg(pl.col("mean").median()).rows())
    correlations = Correlations(np.array([centres.get(metric, 0.0) for metric in METRICS]))
    moments = int(series.group_by("worker", "entity").agg(pl.col("samples").max())["samples"].sum())
    random, samples, extremes = np.random.default_rng(0), [np.empty((len(METRICS) + 1, 0))], []
    for host, gpu in _gpus(experiment, series):
        rows = slice(firsts[host], firsts[host + 1])
        times = max((signal.time for signal in gpu.values()), key=len)
        usual = _inside(times, rows, start[rows], stop[rows])
        for quantity, signal in gpu.items():
            own, values = signal.time, signal.value
            inside = usual if np.array_equal(own, times) else _inside(own, rows, start[rows], stop[rows])
            means[quantity].add(inside, inside.sums(values))
            extremes.append((own[values.argmin()], own[values.argmax()]))
            if quantity == UTILIZATION:
                _add_idle(means, gpu, inside, values <= experiment.settings.render.gpu_idle_percent)
        matrix = side_by_side({METRICS.index(name): signal for name, signal in gpu.items()}, len(METRICS))
        correlations.add(matrix)
        picked = np.flatnonzero(random.random(len(times)) < _SAMPLE_SIZE / moments)
        samples.append(np.vstack([matrix[:, picked], _ages(times[picked], start[rows], stop[rows])]))
    lowest, highest = np.array(extremes, dtype=np.int64).reshape(-1, 2).T
    series = series.with_columns(min_time=as_times(lowest), max_time=as_times(highest))
    sample = pl.DataFrame(dict(zip((*METRICS, "age_seconds"), np.hstack(samples), strict=True)))
    return GpuUse(_per_task(log, means), series, sample.fill_nan(None), correlations)


def _series(experiment: Experiment, log: Log) -> pl.DataFrame:
    """One signal for each GPU and metric. A GPU that names no host belongs to a trial's only host."""
    hosts = log.tasks.select("trial", "host", "worker").unique("worker", maintain_order=True)
    only = hosts.filter(pl.len().over("trial") == 1).select("trial", only="host")
    return (
        experiment.find(*METRICS, kind="gpu")
        .filter(pl.col("samples") > 0)
        .join(only, on="trial", how="left")
        .with_columns(
            host=pl.when(pl.col("host") != UNKNOWN).then("host").otherwise(pl.coalesce("only", "host"))
        )
        .join(hosts, on=("trial", "host"))
        .sort("worker", "entity", "quantity", "samples", "series")
        .unique(["worker", "entity", "quantity"], keep="last", maintain_order=True)
    )


def _centred(trace: Trace) -> Trace:
    """A rate is the mean of the interval before its time, so it moves to that interval's middle."""
    return trace if trace.interval is None else Trace(trace.time - trace.interval // 2, trace.value)


def _gpus(experiment: Experiment, series: pl.DataFrame) -> Iterator[tuple[int, dict[str, Trace]]]:
    """Each GPU's worker and its signals by metric, in the order of `series`."""
    for batch in experiment.batches(series):
        signals = split_traces(experiment.readings(batch), "series")
        gpus = batch.group_by("worker", "entity", maintain_order=True).agg("quantity", "series")
        for worker, _, quantities, numbers in gpus.iter_rows():
            yield worker, {name: _centred(signals[at]) for name, at in zip(quantities, numbers, strict=True)}


def _inside(times: np.ndarray, rows: slice, start: np.ndarray, stop: np.ndarray) -> _Inside:
    """The usual step is the upper quartile, as two loggers on one GPU make every other step tiny."""
    first, last = times.searchsorted(start), times.searchsorted(stop, "right")
    steps = np.diff(times)
    reach = _REACH * np.sort(steps)[len(steps) * 3 // 4] if len(steps) else 0
    bridged = np.concatenate([[0], np.cumsum(np.minimum(steps, reach))])
    opening, closing = first.clip(max=len(steps)), (last - 1).clip(0)
    ends = np.minimum(times[opening] - start, reach) + np.minimum(stop - times[closing], reach)
    covered = (last > first) & (bridged[closing] - bridged[opening] + ends >= _COVERED * (stop - start))
    return _Inside(rows, first, last, covered)


def _add_idle(means: dict[str, _TaskMeans], gpu: dict[str, Trace], inside: _Inside, idle: np.ndarray) -> None:
    busy = np.concatenate([[-1], np.flatnonzero(~idle), [len(idle)]])
    begins = np.minimum(busy[busy.searchsorted(inside.first)], inside.last)
    ends = np.maximum(busy[busy.searchsorted(inside.last) - 1] + 1, begins)
    means["idle"].add(inside, inside.sums(idle))
    means["leading"].add(inside, begins - inside.first)
    means["trailing"].add(inside, inside.last - ends)
    if POWER in gpu:
        watts = np.interp(gpu[UTILIZATION].time, gpu[POWER].time, gpu[POWER].value)
        means["idle_watts"].add(inside, inside.sums(watts * idle))


def _ages(times: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    task = start.searchsorted(times, "right") - 1
    return np.where((task >= 0) & (times <= stop[task]), (times - start[task]) / MICROSECONDS, np.nan)


def _per_task(log: Log, means: dict[str, _TaskMeans]) -> pl.DataFrame:
    seconds, share = log.tasks["seconds"].to_numpy(), log.tasks["host_share"].to_numpy()
    joules = means[POWER].total(covered=True) * seconds * share
    idle_joules = means["idle_watts"].total(covered=True) * seconds * share
    return pl.DataFrame(
        {
            "gpu_readings": np.max([means[metric].readings for metric in METRICS], axis=0).astype(int),
            **{MEANS[name]: means[name].total() if name == POWER else means[name].mean() for name in METRICS},
            "joules": joules,
            "gpu_idle_seconds": means["idle"].mean(covered=True) * seconds,
            "leading_seconds": means["leading"].mean(covered=True) * seconds,
            "trailing_seconds": means["trailing"].mean(covered=True) * seconds,
            "idle_joules": np.where(np.isnan(joules), np.nan, idle_joules),
        }
    ).fill_nan(None)
