"""One pass over the readings, batch by batch, for what the series' statistics cannot give."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import polars as pl

from telemetry_assets.analyses.shared.paired import Correlations, side_by_side
from telemetry_assets.signals.builder import split_traces
from telemetry_assets.signals.traces import Trace
from telemetry_assets.storage.experiment import Experiment

# Readings kept for quantiles and histograms, over all metrics: 64 MB. Up to there, quantiles are exact.
KEPT_READINGS = 8_000_000
_FEWEST_KEPT = 1000
_COURSE_STEPS = 240


class Course:
    """A metric's lowest, mean and highest value in each step of time, over all its series."""

    def __init__(self, seconds: float, cadence: float | None) -> None:
        cadence = cadence or 1.0
        self.step_seconds = cadence * max(1.0, np.ceil(seconds / cadence / _COURSE_STEPS))
        steps = round(seconds / self.step_seconds) + 2
        self._edges = ((np.arange(steps + 1) - 0.5) * self.step_seconds * 1e6).astype(np.int64)
        self._counts, self._sums = np.zeros((2, steps))
        self._lows, self._highs = np.full(steps, np.inf), np.full(steps, -np.inf)

    def add(self, signal: Trace, origin: int) -> None:
        cuts = signal.time.searchsorted(origin + self._edges)
        counts = cuts[1:] - cuts[:-1]
        steps = np.flatnonzero(counts)
        firsts = cuts[steps]
        self._counts += counts
        self._sums[steps] += np.add.reduceat(signal.value, firsts)
        self._lows[steps] = np.minimum(self._lows[steps], np.minimum.reduceat(signal.value, firsts))
        self._highs[steps] = np.maximum(self._highs[steps], np.maximum.reduceat(signal.value, firsts))

    def frame(self) -> pl.DataFrame:
        """seconds since the origin, low, mean and high, for the steps that have readings."""
        steps = np.flatnonzero(self._counts)
        mean = self._sums[steps] / self._counts[steps]
        seconds = steps * self.step_seconds
        return pl.DataFrame(
            {"seconds": seconds, "low": self._lows[steps], "mean": mean, "high": self._highs[steps]}
        )


@dataclass(frozen=True)
class Sweep:
    """`kept` (sorted readings, or a seeded sample) and `courses` are by metric number, the rest by kind."""

    kept: dict[int, np.ndarray]
    courses: dict[int, Course]
    correlations: dict[str, Correlations]


def sweep(experiment: Experiment, series: pl.DataFrame, metrics: pl.DataFrame) -> Sweep:
    """`series` have their metric's `number` and `position`, and the `origin` of their course."""
    reach = (pl.col("stop") - pl.col("origin")).max().dt.total_microseconds() / 1e6
    lengths = dict(series.group_by("number").agg(reach).rows())
    charted = metrics.filter("charted").select("number", "cadence_seconds").rows()
    courses = {number: Course(lengths[number], cadence) for number, cadence in charted}
    correlations = {
        kind["kind"][0]: Correlations(kind["mean"].to_numpy())
        for kind in metrics.drop_nulls("position").partition_by("kind")
        if kind.height > 1
    }
    rates = _keeping_rates(metrics["samples"].to_numpy())
    random, kept = np.random.default_rng(0), defaultdict(list)
    for batch in experiment.batches(series, by=("trial", "kind", "entity")):
        signals = split_traces(experiment.readings(batch).drop("interval_seconds"), "series")
        entities = batch.group_by("trial", "kind", "entity", maintain_order=True)
        own = entities.agg("series", "number", "position", pl.col("origin").to_physical()).drop(
            "trial", "entity"
        )
        for kind, *columns in own.iter_rows():
            placed = {}
            for name, number, position, origin in zip(*columns, strict=True):
                signal = signals[name]
                kept[number].append(_keep(signal.value, rates[number], random))
                if number in courses:
                    courses[number].add(signal, origin)
                if position is not None:
                    placed[position] = signal
            if len(placed) > 1:
                correlations[kind].add(side_by_side(placed, len(correlations[kind].counts)))
    return Sweep(
        {number: np.sort(np.concatenate(kept.pop(number))) for number in sorted(kept)}, courses, correlations
    )


def _keeping_rates(samples: np.ndarray) -> np.ndarray:
    """Small metrics are kept whole, and the large ones share the rest equally."""
    ordered = np.sort(samples)
    shares = (KEPT_READINGS - (np.cumsum(ordered) - ordered)) / np.arange(len(ordered), 0, -1)
    return np.minimum(1, max(shares.max(), _FEWEST_KEPT) / samples)


def _keep(values: np.ndarray, rate: float, random: np.random.Generator) -> np.ndarray:
    """A copy, so that the batch can be freed."""
    return values.copy() if rate >= 1 else values[random.random(len(values), dtype=np.float32) < rate]
