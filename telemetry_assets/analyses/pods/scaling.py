"""Predictions for every replica count, held to what the machine and Little's law allow."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from telemetry_assets.analyses.pods import curves, names
from telemetry_assets.analyses.pods.curves import MIN_COUNTS, Array, Prediction
from telemetry_assets.analyses.pods.machine import (
    FULL_PERCENT,
    Ceiling,
    Machine,
    ceiling,
    cpu_percent,
    size_up,
)
from telemetry_assets.analyses.pods.points import Workload, evenly
from telemetry_assets.settings.pods import PodSettings

LARGE_COUNT = 50
# Fitting costs the cube of this. An autoscaler can pass through hundreds of counts.
_MAX_FITTED_COUNTS = 24
_MAX_KNOTS = 120
# A pod with more requests in flight than this serves several at once, and we cannot know how many it could.
ONE_AT_A_TIME = 1.15
# A pod's cycle must grow by this factor before latency's response to it can be told from noise.
_CLEAR_GROWTH = 1.5
# A latency that gains less than this part of the wait has little to do with throughput.
_MIN_TIMED_SHARE = 0.1

_LATENCIES = (names.LATENCY, *names.PERCENTILES)
_FAMILIES = {
    names.THROUGHPUT: curves.THROUGHPUT,
    **dict.fromkeys(_LATENCIES, curves.LATENCY),
    names.CPU: curves.CPU,
    names.MEMORY: curves.MEMORY,
    names.GPU_POWER: curves.POWER,
    names.NODE_POWER: curves.POWER,
}


@dataclass(frozen=True)
class Scaling:
    """`predictions` has an entry for each metric with enough counts, and each has a value for `counts`."""

    workload: Workload
    machine: Machine
    counts: Array
    predictions: dict[str, Prediction]

    def largest(self, metric: str) -> int:
        """The index in `counts` of the largest count at which a metric was measured."""
        return int(self.counts.searchsorted(self.workload.having(metric)[-1].replicas))

    def interval(self, metric: str, replicas: int) -> tuple[float, float]:
        found, index = self.predictions[metric], self.counts.searchsorted(replicas)
        return float(found.low[index]), float(found.high[index])

    def at(self, metric: str, replicas: int) -> float:
        return float(np.interp(replicas, self.counts, self.predictions[metric].value))


def fit(
    workload: Workload, metric: str, families: dict[str, curves.Family], wanted: Array
) -> Prediction | None:
    """None with too few counts."""
    points = evenly(workload.having(metric), _MAX_FITTED_COUNTS)
    if len(points) < MIN_COUNTS:
        return None
    counts = np.array([point.replicas for point in points], dtype=float)
    knots = wanted
    if len(wanted) > _MAX_KNOTS:
        knots = np.union1d(np.geomspace(wanted[0], wanted[-1], _MAX_KNOTS).round(), counts)
    found = curves.predict(families, counts, np.array([point.means[metric] for point in points]), knots)
    value, low, high = (np.interp(wanted, knots, part) for part in (found.value, found.low, found.high))
    return replace(found, value=value, low=low, high=high)


def _at_most(prediction: Prediction, limit: Array | float, margin: float = 0.0) -> Prediction:
    """Where the limit is itself uncertain, `margin` is by how much. A NaN limit is none."""
    value = np.fmin(prediction.value, limit)
    low = np.fmin(prediction.low * value / prediction.value, np.divide(limit, 1 + margin))
    high = np.fmin(prediction.high, np.multiply(limit, 1 + margin))
    return replace(prediction, value=value, low=low, high=high)


def _widening(prediction: Prediction, largest: int) -> Prediction:
    """A limit trims one side of an interval, but must not make a far count look surer than a near one."""
    width = prediction.high / prediction.low
    width[largest:] = np.maximum.accumulate(width[largest:])
    return replace(prediction, low=np.minimum(prediction.low, prediction.high / width))


def lowest_ceiling(workload: Workload, machine: Machine) -> tuple[str, Ceiling] | None:
    """The resource that is full, or that will fill first."""
    points = workload.having(names.THROUGHPUT)
    found = {"CPU": ceiling(points, [cpu_percent(point, machine) for point in points])}
    if not workload.adds_gpus:
        found["GPU"] = ceiling(points, [point.means[names.GPU_BUSY] for point in points])
    known = [(name, limit) for name, limit in found.items() if limit]
    return min(known, key=lambda pair: pair[1], default=None)


def _apply_ceiling(scaling: Scaling, limit: Ceiling) -> None:
    """No count serves more than its fullest resource allows."""
    throughput, largest = scaling.predictions[names.THROUGHPUT], scaling.largest(names.THROUGHPUT)
    margin = max(limit.margin, throughput.high[largest] / throughput.value[largest] - 1)
    limits = np.where(scaling.counts > scaling.counts[largest], limit.throughput, np.nan)
    scaling.predictions[names.THROUGHPUT] = _at_most(throughput, limits, margin)


def _cap_power(scaling: Scaling, metric: str, limit: Ceiling) -> None:
    """Power follows the work done, so it levels off where throughput does."""
    points = scaling.workload.having(metric, names.THROUGHPUT)
    rates, watts = ([point.means[name] for point in points] for name in (names.THROUGHPUT, metric))
    if limit.percent < FULL_PERCENT and len(set(rates)) > 1:
        most = max(*watts, float(np.polyval(np.polyfit(rates, watts, 1), limit.throughput)))
        limits = np.where(scaling.counts > points[-1].replicas, most, np.nan)
        scaling.predictions[metric] = _at_most(scaling.predictions[metric], limits, limit.margin)


def _timed_share_of_wait(workload: Workload, metric: str) -> float | None:
    """Seconds of latency gained for each second that a pod's cycle grew; None if it has hardly grown."""
    points = workload.having(metric, names.THROUGHPUT)
    cycles = [point.replicas / point.means[names.THROUGHPUT] for point in points]
    earlier = [index for index, cycle in enumerate(cycles) if _CLEAR_GROWTH * cycle <= cycles[-1]]
    if not earlier:
        return None
    gained = points[-1].means[metric] - points[earlier[-1]].means[metric]
    share = gained / (cycles[-1] - cycles[earlier[-1]])
    # A timer that sees the whole wait gives exactly 1, which noise would only blur.
    return 1.0 if metric == names.LATENCY and 0.85 < share < 1.15 else share


def _follow_throughput(scaling: Scaling, metric: str, most: float) -> None:
    """Past the largest count, what a pod's cycle gains is waiting. So latency follows from throughput."""
    latency, throughput = scaling.predictions[metric], scaling.predictions[names.THROUGHPUT]
    share, last = _timed_share_of_wait(scaling.workload, metric), scaling.largest(metric)
    if share is not None and share < _MIN_TIMED_SHARE:
        return
    counts, before = scaling.counts, latency.value[last]
    # Latency does not fall as replicas are added, but for noise.
    value, low, high = (
        np.maximum(
            before + (share or 1) * (counts / rate - counts[last] / throughput.value[last]), latency.low[last]
        )
        for rate in (throughput.value, throughput.high, throughput.low)
    )
    if share is None:
        # No wait has been seen yet, so the latency's own course holds until a resource fills.
        full = counts * throughput.value[last] / counts[last] > most
        value = np.where(full, np.maximum(value, latency.value), latency.value)
        low, high = latency.low, np.where(full, np.maximum(high, latency.high), latency.high)
    low = np.minimum(low, value * latency.low[last] / before)
    high = np.maximum(high, value * latency.high[last] / before)
    beyond = counts > counts[last]
    value, low, high = np.where(beyond, [value, low, high], [latency.value, latency.low, latency.high])
    scaling.predictions[metric] = replace(latency, value=value, low=low, high=high)


def _apply_littles_law(scaling: Scaling) -> None:
    """The pods cannot hold more requests than they have places for."""
    latency, throughput = scaling.predictions[names.LATENCY], scaling.predictions[names.THROUGHPUT]
    points = scaling.workload.having(names.LATENCY, names.THROUGHPUT)
    # Where load varies, the product of the means exceeds the mean of the products.
    held = [p.means[names.LATENCY] * p.means[names.THROUGHPUT] / p.replicas for p in points]
    if not held or max(held) > ONE_AT_A_TIME:
        return
    value = np.minimum(latency.value, max(1, *held) * scaling.counts / throughput.value)
    low = latency.low * value / latency.value
    scaling.predictions[names.LATENCY] = replace(latency, value=value, low=low)


def _hold_to_limits(scaling: Scaling) -> None:
    predictions, machine, counts = scaling.predictions, scaling.machine, scaling.counts
    if names.THROUGHPUT in predictions:
        if lowest := lowest_ceiling(scaling.workload, machine):
            _apply_ceiling(scaling, lowest[1])
            for metric in predictions.keys() & {names.GPU_POWER, names.NODE_POWER}:
                _cap_power(scaling, metric, lowest[1])
        for metric in predictions.keys() & set(_LATENCIES):
            _follow_throughput(scaling, metric, lowest[1].throughput if lowest else np.inf)
    if names.THROUGHPUT in predictions and names.LATENCY in predictions:
        _apply_littles_law(scaling)
    limits: dict[str, Any] = {
        names.CPU: machine.usable_cores / counts,
        names.GPU_POWER: machine.gpu_power_watts,
    }
    for metric, prediction in predictions.items():
        if metric in limits:
            prediction = _at_most(prediction, limits[metric])
        predictions[metric] = _widening(prediction, scaling.largest(metric))


def scale(workload: Workload, settings: PodSettings, further: int = LARGE_COUNT) -> Scaling:
    """Predict each count up to twice the largest measured, and `further`."""
    largest = max((point.replicas for point in workload.points), default=0)
    counts = np.union1d(np.arange(1.0, 2 * largest + 1), [further])
    unasked = set(names.PERCENTILES) - {names.LATENCIES["p95"], names.LATENCIES[settings.latency_statistic]}
    fits = {m: fit(workload, m, families, counts) for m, families in _FAMILIES.items() if m not in unasked}
    predictions = {metric: found for metric, found in fits.items() if found}
    scaling = Scaling(workload, size_up(workload, settings), counts, predictions)
    _hold_to_limits(scaling)
    return scaling


def scaling_rows(scaling: Scaling) -> list[dict[str, Any]]:
    """Rows of `pod_scaling`. A metric with too few counts has its observations and no predictions."""
    rows: dict[tuple[str, int], dict[str, Any]] = {}
    for metric in _FAMILIES:
        for point in scaling.workload.points:
            if np.isfinite(point.means[metric]):
                rows[metric, point.replicas] = {"observed": point.means[metric]}
    for metric, found in scaling.predictions.items():
        fitted = scaling.workload.having(metric)
        for count, value, low, high in zip(scaling.counts, found.value, found.low, found.high, strict=True):
            outside = not fitted[0].replicas <= count <= fitted[-1].replicas
            row = rows.setdefault((metric, int(count)), {})
            row |= {"predicted": value, "low": low, "high": high, "extrapolated": bool(outside)}
    return [
        {"workload": scaling.workload.name, "replicas": count, "metric": names.public_name(metric), **row}
        for (metric, count), row in rows.items()
    ]
