"""The pods of one workload in one trial, on one time axis, and when each of them was alive."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.curves import Array

Mask = NDArray[np.bool_]

# Fewer silent steps than this are a missed scrape.
MIN_SILENCE_STEPS = 3
# A pod is idle by chance, and not dead, unless its peers finish this many requests each meanwhile.
_MIN_REQUESTS_MISSED = 10


class Silence(NamedTuple):
    """Steps `start` up to `stop` in which a pod did no work. `lingers`: it still used the CPU."""

    pod: int
    start: int
    stop: int
    lingers: bool


@dataclass(eq=False)
class Trace:
    """Missing values are NaN.

    replicas: the trial's label, or None where the pods alive at each step give the count.
    times: of the steps, in epoch microseconds. own: pods x steps. shared: one value per step.
    devices: the GPUs and nodes that the pods use. exclusive: no other serving workload uses them meanwhile.
    gpus: how many cards the shared GPU metrics are of, at each step.
    threads, rated_watts: the nodes' hardware threads and the GPU models' power limit, where they are known.
    widened: a step holds several readings, to save memory. simulated: the trial's own files say so.
    labels: the trial's labels in which the workload's trials differ. family: `workload` without them.
    combined: its one pod is a table that names no server, and so stands for all the replicas.
    """

    trial: str
    workload: str
    replicas: int | None
    pods: list[str]
    times: NDArray[np.int64]
    step_seconds: float
    own: dict[str, Array] = field(default_factory=dict)
    shared: dict[str, Array] = field(default_factory=dict)
    alive: Mask = field(default_factory=lambda: np.ones((0, 0), bool))
    silences: list[Silence] = field(default_factory=list)
    devices: frozenset[tuple[str, str]] = frozenset()
    exclusive: bool = True
    gpus: Array | None = None
    threads: int = 0
    rated_watts: float = np.nan
    widened: bool = False
    simulated: bool = False
    family: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    combined: bool = False

    @property
    def serves(self) -> bool:
        return any(metric in self.own or metric in self.shared for metric in names.REQUESTS)

    @property
    def counts(self) -> NDArray[np.int64]:
        """The pods alive at each step. With no pods to count, the label."""
        if self.pods and not self.combined:
            return self.alive.sum(axis=0)
        return np.full(len(self.times), self.replicas or 1)

    @property
    def usual_counts(self) -> list[int]:
        """For each pod, the label or else the count at which it spent the most steps."""
        counts = self.counts
        return [
            self.replicas or int(np.bincount(counts[a] if a.any() else counts).argmax()) for a in self.alive
        ]

    def series(self, metric: str) -> Array:
        """One value per step: a shared metric, or the mean over the living pods."""
        if metric in self.own:
            return mean(self.own[metric], axis=0)
        return self.shared.get(metric, np.full(len(self.times), np.nan))

    def per_pod(self, metric: str) -> Array:
        """Pods x steps. Each pod has a copy of a shared metric, for the steps in which it was alive."""
        return np.where(self.alive, self.own.get(metric, self.shared.get(metric, np.nan)), np.nan)

    def total(self, metric: str) -> Array:
        """A rate's sum over pods, at the steps that a reading of every living pod covers.

        A server under strain answers late, and its reading then covers the steps that it missed.
        """
        values, same_count = self.own[metric].copy(), np.diff(self.alive.sum(axis=0)) == 0
        for _ in range(MIN_SILENCE_STEPS - 1):
            missed = (np.isnan(values) & self.alive)[:, :-1] & same_count
            values[:, :-1][missed] = values[:, 1:][missed]
        whole = (np.isfinite(values) == self.alive).all(axis=0) & self.alive.any(axis=0)
        return np.where(whole, np.nansum(values, axis=0), np.nan)


def mean(values: Array, axis: int | None = None) -> Array:
    """The mean of what is present, and NaN where nothing is."""
    present = np.isfinite(values).sum(axis)
    return np.where(present > 0, np.nansum(values, axis) / np.maximum(present, 1), np.nan)


def stretches(mask: Mask) -> list[tuple[int, int]]:
    """The start and stop of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


def _working(trace: Trace, reporting: Mask) -> Mask:
    """Judge each pod by the best sign of work that it has: tokens, requests, a latency, or CPU use."""
    working = reporting
    for metric in (names.CPU, names.LATENCY, names.POD_THROUGHPUT, names.POD_TOKENS):
        if metric in trace.own:
            values = trace.own[metric]
            working = np.where(np.isfinite(values).any(axis=1, keepdims=True), values > 0, working)
    return working


def _missed_work(trace: Trace, peers_working: Mask, start: int, stop: int) -> bool:
    if not trace.serves or peers_working[start:stop].sum() < MIN_SILENCE_STEPS:
        return False
    if names.POD_THROUGHPUT in trace.own:
        rates = trace.own[names.POD_THROUGHPUT][:, start:stop]
    elif names.THROUGHPUT in trace.shared:
        rates = trace.shared[names.THROUGHPUT][None, start:stop] / len(trace.pods)
    else:
        return True
    served = np.nansum(mean(np.where(rates > 0, rates, np.nan), axis=0)) * trace.step_seconds
    return bool(served >= _MIN_REQUESTS_MISSED)


def mark_dead_pods(trace: Trace) -> None:
    """Find when each pod was alive, and blank the rest: the zeros of a dead pod are not data."""
    steps = len(trace.times)
    reporting = np.zeros((len(trace.pods), steps), bool)
    for values in trace.own.values():
        reporting |= np.isfinite(values)
    if names.MEMORY in trace.own and (trace.own[names.MEMORY] > 0).any():
        reporting &= trace.own[names.MEMORY] != 0
    working = _working(trace, reporting) & reporting
    someone_works, someone_reports = working.sum(axis=0) > 0, reporting.sum(axis=0) > 0

    trace.alive = np.logical_or.accumulate(reporting, axis=1)
    trace.alive &= np.logical_or.accumulate(reporting[:, ::-1], axis=1)[:, ::-1]
    for pod in range(len(trace.pods)):
        for start, stop in stretches(~working[pod]):
            if stop - start < MIN_SILENCE_STEPS:
                continue
            at_an_end = start == 0 or stop == steps
            gone = not reporting[pod, start:stop].any() and (at_an_end or someone_reports[start:stop].any())
            if gone or _missed_work(trace, someone_works, start, stop):
                trace.alive[pod, start:stop] = False
                lingers = names.CPU in trace.own and np.mean(trace.own[names.CPU][pod, start:stop] > 0) > 0.5
                trace.silences.append(Silence(pod, start, stop, bool(lingers)))
    for values in trace.own.values():
        values[~trace.alive] = np.nan
    for metric in trace.own.keys() & set(names.LATENCIES.values()):
        # Some exporters write 0 for the latency of a step without requests.
        trace.own[metric][trace.own[metric] == 0] = np.nan
