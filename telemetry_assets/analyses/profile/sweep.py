"""One pass over the readings, batch by batch, for what the series' statistics cannot give."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import polars as pl

from telemetry_assets.analyses.shared.align import middles
from telemetry_assets.analyses.shared.cells import cell_traces
from telemetry_assets.analyses.shared.paired import Correlations, side_by_side
from telemetry_assets.signals.builder import split_traces
from telemetry_assets.signals.traces import SECOND, Trace
from telemetry_assets.storage.experiment import Experiment

# Readings kept for quantiles and histograms, over all metrics: 64 MB. Up to there, quantiles are exact.
KEPT_READINGS = 8_000_000
_MIN_KEPT = 1000
_COURSE_STEPS = 240


class Course:
    """A metric in each step of time, over all its series: the mean cell, and the lowest and highest reading."""

    def __init__(self, seconds: float, cadence: float | None, cell: int) -> None:
        wanted = max(seconds / _COURSE_STEPS, cadence or 0) * SECOND
        self._step = cell * max(1, math.ceil(round(wanted / cell, 1)))
        self.step_seconds = self._step / SECOND
        steps = round(seconds / self.step_seconds) + 3
        self._counts, self._sums = np.zeros((2, steps))
        self._lows, self._highs = np.full(steps, np.inf), np.full(steps, -np.inf)

    def add(self, readings: Trace, cells: Trace, origin: int) -> None:
        of_cells, of_readings = (
            ((time - origin) // self._step).clip(0) for time in (cells.time, middles(readings))
        )
        np.add.at(self._counts, of_cells, 1.0)
        np.add.at(self._sums, of_cells, cells.value)
        np.minimum.at(self._lows, of_readings, readings.value)
        np.maximum.at(self._highs, of_readings, readings.value)

    def frame(self) -> pl.DataFrame:
        """The seconds since the origin, low, mean and high, for the steps that have readings."""
        steps = np.flatnonzero(self._counts)
        mean = self._sums[steps] / self._counts[steps]
        low, high = np.minimum(self._lows[steps], mean), np.maximum(self._highs[steps], mean)
        return pl.DataFrame({"seconds": steps * self.step_seconds, "low": low, "mean": mean, "high": high})


@dataclass(frozen=True)
class Sweep:
    """`kept` (the readings, or a seeded sample) and `courses` are by metric number, the rest by kind."""

    kept: dict[int, np.ndarray]
    courses: dict[int, Course]
    correlations: dict[str, Correlations]


def sweep(experiment: Experiment, series: pl.DataFrame, metrics: pl.DataFrame, cell: int) -> Sweep:
    """`series` have their metric's `number` and `position`, and the `origin` of their course, which starts a cell."""
    reach = (pl.col("stop") - pl.col("origin")).max().dt.total_microseconds() / 1e6
    lengths = dict(series.group_by("number").agg(reach).rows())
    charted = metrics.filter("charted").select("number", "cadence_seconds").rows()
    courses = {number: Course(lengths[number], cadence, cell) for number, cadence in charted}
    correlations = {
        kind["kind"][0]: Correlations(kind["mean"].to_numpy())
        for kind in metrics.drop_nulls("position").partition_by("kind")
        if kind.height > 1
    }
    rates = _keeping_rates(metrics["samples"].to_numpy())
    random, kept = np.random.default_rng(0), defaultdict(list)
    for batch in experiment.batches(series, by=("trial", "kind", "entity")):
        signals = split_traces(experiment.readings(batch), "series")
        cells = cell_traces(experiment, batch.filter(pl.col("number").is_in(list(courses))), cell)
        entities = batch.group_by("trial", "kind", "entity", maintain_order=True)
        own = entities.agg("series", "number", "position", pl.col("origin").to_physical())
        for kind, *columns in own.drop("trial", "entity").iter_rows():
            placed = {}
            for name, number, position, origin in zip(*columns, strict=True):
                signal = signals[name]
                kept[number].append(_keep(signal.value, rates[number], random))
                if number in courses:
                    courses[number].add(signal, cells[name], origin)
                if position is not None:
                    placed[position] = signal
            if len(placed) > 1:
                correlations[kind].add(side_by_side(placed, len(correlations[kind].counts)))
    return Sweep({number: np.concatenate(kept.pop(number)) for number in sorted(kept)}, courses, correlations)


def _keeping_rates(samples: np.ndarray) -> np.ndarray:
    """Small metrics are kept whole, and the large ones share the rest equally."""
    ordered = np.sort(samples)
    shares = (KEPT_READINGS - (np.cumsum(ordered) - ordered)) / np.arange(len(ordered), 0, -1)
    return np.minimum(1, max(shares.max(), _MIN_KEPT) / samples)


def _keep(values: np.ndarray, rate: float, random: np.random.Generator) -> np.ndarray:
    """A copy, so that the batch can be freed."""
    return values.copy() if rate >= 1 else values[random.random(len(values), dtype=np.float32) < rate]
