"""What was measured at each replica count of a workload."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.curves import Array
from telemetry_assets.analyses.pods.labels import settings_of
from telemetry_assets.analyses.pods.trace import Mask, Trace, mean, stretches
from telemetry_assets.analyses.shared.statistics import Estimate, mean_estimate
from telemetry_assets.words import count

Item = TypeVar("Item")

# A count that lasts fewer steps is a rollout passing through it.
MIN_STAY_STEPS = 5
# How far the load of a trial's intact part may be from the whole trial's, and still stand for it.
_LOAD_TOLERANCE = 0.05
# The relative difference between two runs of one trial that we allow for, as an SD.
_RERUN_SD = 0.015


class Stay(NamedTuple):
    """The steps of a trace that measure one count. Unless `sound`, the models do not learn from it."""

    trace: Trace
    steps: Mask
    replicas: int
    sound: bool

    def readings(self, metric: str) -> Array:
        """Pods x steps. A shared metric has one row, so it counts once per step and not once per pod."""
        values = self.trace.own[metric] if metric in self.trace.own else self.trace.series(metric)[None]
        return values[:, self.steps]


@dataclass(eq=False)
class Point:
    replicas: int
    stays: list[Stay]

    @property
    def sound(self) -> bool:
        return self.stays[0].sound

    @property
    def counted(self) -> str:
        return count(self.replicas, "replica")

    @property
    def pods(self) -> int:
        return sum(int(stay.trace.alive[:, stay.steps].any(axis=1).sum()) for stay in self.stays)

    @cached_property
    def gpus(self) -> float:
        """The usual number of cards in use; 0 without GPU metrics."""
        seen = [trace.gpus[steps] for trace, steps, *_ in self.stays if trace.gpus is not None]
        return float(np.median(np.concatenate(seen))) if seen else 0

    def readings(self, metric: str) -> Array:
        values = np.concatenate([stay.readings(metric).ravel() for stay in self.stays])
        return values[np.isfinite(values)]

    def estimate(self, metric: str) -> Estimate:
        """The error is that of a rerun, which differs by more than the steps of one trial show."""
        parts = [stay.trace.series(metric)[stay.steps] for stay in self.stays]
        found = mean_estimate(np.concatenate(parts))
        if found.mean is None or found.standard_error is None:
            return found
        rerun = _RERUN_SD * found.mean / np.sqrt(len(parts))
        return found._replace(standard_error=float(np.hypot(found.standard_error, rerun)))

    def _paired(self, metric: str, other: str) -> Array:
        pair = np.hstack(
            [np.array([t.series(metric), t.series(other)])[:, steps] for t, steps, *_ in self.stays]
        )
        return pair[:, np.isfinite(pair).all(axis=0)]

    def ratio(self, metric: str, other: str) -> float:
        """The ratio of two means, over the steps that have both."""
        above, below = self._paired(metric, other).sum(axis=1)
        return float(above / below) if below else np.nan

    def weighted(self, metric: str, weight: str) -> float:
        """The mean of a metric, each step counting by another."""
        values, weights = self._paired(metric, weight)
        return float(values @ weights / weights.sum()) if weights.any() else np.nan

    @property
    def exclusive(self) -> bool:
        return all(stay.trace.exclusive for stay in self.stays)

    def metered(self, power: str) -> bool:
        """Whether a meter read, and no other serving workload loaded it."""
        return self.exclusive and self.means[power] > 0

    @cached_property
    def metrics(self) -> set[str]:
        return {name for stay in self.stays for name in (*stay.trace.own, *stay.trace.shared)}

    @cached_property
    def means(self) -> dict[str, float]:
        """NaN for a metric that is absent. The pods' latency falls back on that of the service."""
        means: dict[str, float] = defaultdict(lambda: np.nan)
        for metric in self.metrics:
            means[metric] = float(mean(self.readings(metric)))
        if np.isnan(means[names.LATENCY]):
            means[names.LATENCY] = means[names.SERVICE_LATENCY]
        return means

    @cached_property
    def in_flight(self) -> float:
        """Timed requests under way in one pod, by Little's law. Step by step, since load may vary."""
        products = []
        for trace, steps, *_ in self.stays:
            latency = trace.series(names.LATENCY if names.LATENCY in trace.own else names.SERVICE_LATENCY)
            products.append((latency * trace.series(names.THROUGHPUT))[steps])
        return float(mean(np.concatenate(products))) / self.replicas


@dataclass
class Workload:
    """`points` rise by count."""

    name: str
    traces: list[Trace]
    points: list[Point]

    @property
    def serves(self) -> bool:
        return any(trace.serves for trace in self.traces)

    @property
    def family(self) -> str:
        return self.traces[0].family or self.name

    @property
    def labels(self) -> dict[str, str]:
        return self.traces[0].labels

    @property
    def kind(self) -> dict[str, str]:
        """The labels that are not amounts, such as a model's name, and so cannot be swept."""
        amounts = settings_of(self.labels)
        return {name: value for name, value in self.labels.items() if name not in amounts}

    @property
    def sound(self) -> list[Point]:
        return [point for point in self.points if point.sound]

    @property
    def adds_gpus(self) -> bool:
        """Whether the largest count came with more cards, as when each pod has its own."""
        gpus = [point.gpus for point in self.sound]
        return len(gpus) > 1 and gpus[-1] > gpus[-2] > 0

    def having(self, *metrics: str) -> list[Point]:
        """The sound points at which some metrics are all above zero."""
        return [p for p in self.sound if all(p.means[metric] > 0 for metric in metrics)]


def evenly(items: Sequence[Item], limit: int) -> list[Item]:
    """At most `limit` items, with the first and the last among them."""
    picks = np.linspace(0, len(items) - 1, min(limit, len(items)))
    return [items[round(pick)] for pick in picks]


def _same_load(trace: Trace, intact: Mask, replicas: int) -> bool:
    """Whether the steps before a death can stand for a trial whose load may follow a schedule."""
    throughput = trace.series(names.THROUGHPUT)
    part, whole = mean(throughput[intact]), mean(throughput)
    if not (part > 0 and whole > 0):
        return True
    alive_share = np.minimum(1.0, mean(np.where(np.isfinite(throughput), trace.counts, np.nan)) / replicas)
    return bool(1 - _LOAD_TOLERANCE <= part / whole <= (1 + _LOAD_TOLERANCE) / alive_share)


def _stays(trace: Trace) -> Iterator[Stay]:
    counts = trace.counts
    if trace.replicas:
        intact = counts >= trace.replicas
        if intact.sum() >= min(MIN_STAY_STEPS, len(counts) / 2):
            yield Stay(trace, intact, trace.replicas, _same_load(trace, intact, trace.replicas))
        else:
            yield Stay(trace, np.ones(len(counts), bool), trace.replicas, False)
        return
    lasting = 0
    for replicas in np.unique(counts[counts > 0]).tolist():
        steps = np.zeros(len(counts), bool)
        for start, stop in stretches(counts == replicas):
            if stop - start >= MIN_STAY_STEPS:
                # The readings next to a change mix two counts.
                steps[start + (start > 0) : stop - (stop < len(counts))] = True
        if steps.any():
            lasting += 1
            yield Stay(trace, steps, replicas, True)
    if not lasting and counts.any():
        # A short trial of a sweep still measures its setting.
        steady = bool(trace.labels) and counts.min() == counts.max()
        yield Stay(trace, counts == counts.max(), int(counts.max()), bool(steady))


def group_workloads(traces: list[Trace]) -> list[Workload]:
    """Pool the trials that ran the same count. One that lost a pod counts only where there is no other."""
    by_name = defaultdict(list)
    for trace in traces:
        by_name[trace.workload].append(trace)
    workloads = []
    for name, own in by_name.items():
        by_count = defaultdict(list)
        for stay in (stay for trace in own for stay in _stays(trace)):
            # The models must not learn from their own output.
            echo = stay.trace.simulated and not all(trace.simulated for trace in own)
            by_count[stay.replicas].append(stay._replace(sound=False) if echo else stay)
        points = [Point(n, [s for s in stays if s.sound] or stays) for n, stays in sorted(by_count.items())]
        workloads.append(Workload(name, own, points))
    return workloads
