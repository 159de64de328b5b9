"""Findings on pods that died or lag, and on a latency timer that misses part of the request."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.points import Workload
from telemetry_assets.analyses.pods.trace import MIN_SILENCE_STEPS, Trace, mean
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.analyses.shared.statistics import mean_estimate
from telemetry_assets.words import count, duration, figure, listing, percent

# Prometheus repeats the last reading of a pod that was removed for 5 minutes.
_ECHO_SECONDS = 330
# A straggler is 25% slower than its peers, and 10% slower even three standard errors down.
_STRAGGLING, _SURELY_STRAGGLING = np.log(1.25), np.log(1.1)
# Where peers differ among themselves, it is also this many of their deviations away.
_DEVIATIONS = 4
_MIN_STEPS = 8
# Untimed time must grow by this part of a request's cycle, and by half, to be more than a pause.
_UNTIMED_SHARE, _UNTIMED_GROWTH = 0.15, 1.5


class Fault(NamedTuple):
    trace: Trace
    pod: str
    size: float
    text: str

    def __str__(self) -> str:
        return f"{self.pod} {self.text} {self.trace.trial}"


def _deaths(trace: Trace) -> Iterator[Fault]:
    """`size` is in seconds of a pod's work lost."""
    counts, steps = trace.counts, len(trace.times)
    observed = np.any([np.isfinite(trace.series(name)) for name in (*trace.own, *trace.shared)], axis=0)
    deaths = [silence.start for silence in trace.silences if silence.stop == steps]
    for pod, start, stop, lingers in trace.silences:
        if trace.replicas:
            lost = int(((counts < trace.replicas) & observed)[start:stop].sum())
        else:
            # Without a label, a pod that is starting or gone is the count changing.
            outlasts = lingers and (stop == steps or (stop - start) * trace.step_seconds > _ECHO_SECONDS)
            lost = stop - start if start and (outlasts or trace.alive[pod, stop:].any()) else 0
        if lost >= MIN_SILENCE_STEPS:
            into, seconds = (trace.times[start] - trace.times[0]) / 1e6, lost * trace.step_seconds
            if stop == steps:
                text = f"stopped {duration(into)} into" if start else "did no work in"
            elif start:
                text = f"was silent for {duration(seconds)}, from {duration(into)} into"
            elif any(0 < death <= stop + MIN_SILENCE_STEPS for death in deaths):
                continue  # The replacement of a pod whose death is already reported.
            else:
                text = f"began work {duration(stop * trace.step_seconds)} late in"
            yield Fault(trace, trace.pods[pod], seconds, text)
    if trace.replicas and not trace.combined and 0 < len(trace.pods) < trace.replicas:
        absent = trace.replicas - len(trace.pods)
        seconds = absent * steps * trace.step_seconds
        yield Fault(trace, f"{absent} of {trace.replicas} pods", seconds, "never reported in")


def dead_pod_finding(workload: Workload) -> Finding | None:
    traces = (trace for trace in workload.traces if trace.serves or trace.replicas)
    deaths = sorted((death for trace in traces for death in _deaths(trace)), key=lambda death: -death.size)
    if not deaths:
        return None
    lost = sum(death.size for death in deaths)
    worked = sum(trace.alive.sum() * trace.step_seconds for trace in workload.traces)
    unused = [str(point.replicas) for point in workload.points if not point.sound]
    left_out = f" The models leave out {listing(unused)} replicas, where too little of the trial was whole."
    return Finding(
        "dead_pod",
        "warning",
        deaths[0].pod if len(deaths) == 1 and deaths[0].pod in deaths[0].trace.pods else workload.name,
        f"In {workload.name}, {listing(list(map(str, deaths)), 2)}. "
        f"That lost {duration(lost)} of a pod's work.",
        "Look in the pod's events and log for an out-of-memory kill, an eviction or a hang, then run "
        "that count again.",
        "The pod had no readings, or finished no requests while its peers did. Those steps count as missing."
        + (left_out if unused else ""),
        cost=lost / 3600,
        cost_unit="pod-hours",
        share=lost / (lost + worked),
        share_of=f"the pod time of {workload.name}",
        members=tuple(death.pod if death.pod in death.trace.pods else workload.name for death in deaths),
        trial=deaths[0].trace.trial if len({death.trace.trial for death in deaths}) == 1 else None,
    )


def _stragglers(trace: Trace) -> Iterator[Fault]:
    """Compare pods step by step, so that the load that they share drops out. `size` is a ratio of times."""
    metric = names.LATENCY if names.LATENCY in trace.own else names.POD_THROUGHPUT
    if metric not in trace.own or len(trace.pods) < 2:
        return
    values = trace.own[metric][:, (trace.own[metric] > 0).sum(axis=0) > 1]
    if values.shape[1] < _MIN_STEPS:
        return
    slowness = np.log(np.where(values > 0, values, np.nan)) * (1 if metric == names.LATENCY else -1)
    # The lower median, so that one of two pods is compared with the other.
    middle = (np.isfinite(slowness).sum(axis=0, keepdims=True) - 1) // 2
    lags = slowness - np.take_along_axis(np.sort(slowness, axis=0), middle, 0)
    usual = mean(lags, axis=1)
    for pod in np.flatnonzero(usual > _STRAGGLING):
        from scipy.stats import median_abs_deviation  # Slow to import, and most trials have no straggler.

        peers = np.delete(usual, pod)
        peers = peers[np.isfinite(peers)]
        deviation = median_abs_deviation(peers, scale="normal")
        lag = mean_estimate(lags[pod])
        excess = usual[pod] - np.median(peers)
        sure = lag.n >= _MIN_STEPS and excess - 3 * (lag.standard_error or 0) > _SURELY_STRAGGLING
        if sure and excess > max(_STRAGGLING, _DEVIATIONS * deviation):
            ratio = float(np.exp(excess))
            text = f"takes {figure(ratio, 2)} times as long as its peers in"
            yield Fault(trace, trace.pods[pod], ratio, text)


def straggler_finding(workload: Workload) -> Finding | None:
    found = sorted(
        (fault for trace in workload.traces for fault in _stragglers(trace)), key=lambda f: -f.size
    )
    if not found:
        return None
    return Finding(
        "straggler",
        "warning",
        found[0].pod if len(found) == 1 else workload.name,
        f"In {workload.name}, {listing(list(map(str, found)), 2)}.",
        "Compare its node, CPU limit, pinning and share of the load with the others'.",
        "Each pod's time for a request was compared with the median pod's at the same step; "
        f"{count(len(found), 'pod')} "
        f"lagged by over {percent(np.expm1(_STRAGGLING))}, beyond noise and the spread of the rest.",
        trial=found[0].trace.trial if len(found) == 1 else None,
        members=tuple(fault.pod for fault in found),
    )


def timer_finding(workload: Workload, saturated: bool) -> Finding | None:
    """A pause between requests is the same at any count. Untimed time that grows with the count is waiting."""
    points = [point for point in workload.having(names.LATENCY, names.THROUGHPUT) if point.in_flight > 0]
    if len(points) < 2:
        return None
    first, last = points[0], points[-1]
    cycles = [point.replicas / point.means[names.THROUGHPUT] for point in (first, last)]
    untimed = [max(0.0, cycles[0] * (1 - first.in_flight)), max(0.0, cycles[1] * (1 - last.in_flight))]
    slowdown = last.means[names.LATENCY] / first.means[names.LATENCY]
    # Pods that share a fixed load also idle more as they multiply, but then their latency falls.
    contended = slowdown > 1.2 or (saturated and slowdown > 0.9)
    grows = untimed[1] - untimed[0] > _UNTIMED_SHARE * cycles[1] and untimed[1] > _UNTIMED_GROWTH * untimed[0]
    if not (contended and grows):
        return None
    return Finding(
        "latency_timer",
        "warning",
        workload.name,
        f"The latency timer of {workload.name} misses part of the request. At {last.counted} it reports "
        f"{duration(last.means[names.LATENCY])}, but a pod finishes a request only every "
        f"{duration(cycles[1])}.",
        "Time the whole request, with queueing, preprocessing and the wait for the GPU to finish. "
        "Until then, read this workload's latencies as too low.",
        f"By Little's law the timer covers {percent(min(first.in_flight, 1))} of a pod's time at "
        f"{first.counted} and {percent(last.in_flight)} at {last.replicas}. The rest grows from {duration(untimed[0])} to "
        f"{duration(untimed[1])} per request, which a fixed pause would not. This assumes that each pod "
        "always has a next request.",
        confidence="high" if saturated else "medium",
    )
