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
    told: str


def _deaths(trace: Trace) -> Iterator[Fault]:
    """`size` is in seconds of a pod's work lost."""
    counts, steps = trace.counts, len(trace.times)
    observed = np.any([np.isfinite(trace.series(name)) for name in (*trace.own, *trace.shared)], axis=0)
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
                told = (
                    f"stopped {duration(into)} into {trace.trial}"
                    if start
                    else f"did no work in {trace.trial}"
                )
            elif start:
                told = f"was silent for {duration(seconds)}, from {duration(into)} into {trace.trial}"
            elif any(
                other.stop == steps and other.start <= stop + MIN_SILENCE_STEPS
                for other in trace.silences
                if other.start
            ):
                continue  # The replacement of a pod whose death is told already.
            else:
                told = f"began work {duration(stop * trace.step_seconds)} late in {trace.trial}"
            yield Fault(trace, trace.pods[pod], seconds, told)
    if trace.replicas and 0 < len(trace.pods) < trace.replicas:
        absent = trace.replicas - len(trace.pods)
        yield Fault(
            trace,
            f"{absent} of {trace.replicas} pods",
            absent * steps * trace.step_seconds,
            f"never reported in {trace.trial}",
        )


def dead_pod_finding(workload: Workload, chart: str | None) -> Finding | None:
    deaths = [
        death for trace in workload.traces if trace.serves or trace.replicas for death in _deaths(trace)
    ]
    if not deaths:
        return None
    deaths.sort(key=lambda death: -death.size)
    lost = sum(death.size for death in deaths)
    worked = sum(trace.alive.sum() * trace.step_seconds for trace in workload.traces)
    unused = [str(point.replicas) for point in workload.points if not point.sound]
    return Finding(
        "dead_pod",
        "warning",
        deaths[0].pod if len(deaths) == 1 and deaths[0].pod in deaths[0].trace.pods else workload.name,
        f"In {workload.name}, {listing([f'{death.pod} {death.told}' for death in deaths], 2)}. "
        f"That lost {duration(lost)} of a pod's work.",
        "Look in the pod's events and log for an out-of-memory kill, an eviction or a hang, then run "
        "that count again.",
        "The pod had no readings, or finished no requests while its peers did. Those steps count as missing."
        + (
            f" The models leave out {listing(unused)} replicas, where too little of the trial was whole."
            if unused
            else ""
        ),
        cost=lost / 3600,
        cost_unit="pod-hours",
        share=lost / (lost + worked),
        chart=chart,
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
    typical = np.take_along_axis(
        np.sort(slowness, axis=0), (np.isfinite(slowness).sum(axis=0)[None] - 1) // 2, 0
    )
    lags = slowness - typical
    usual = mean(lags, axis=1)
    for pod in np.flatnonzero(usual > _STRAGGLING):
        peers = np.delete(usual, pod)
        peers = peers[np.isfinite(peers)]
        deviation = 1.4826 * np.median(np.abs(peers - np.median(peers)))
        lag = mean_estimate(lags[pod])
        excess = usual[pod] - np.median(peers)
        sure = lag.n >= _MIN_STEPS and excess - 3 * (lag.standard_error or 0) > _SURELY_STRAGGLING
        if sure and excess > max(_STRAGGLING, _DEVIATIONS * deviation):
            ratio = float(np.exp(excess))
            yield Fault(
                trace,
                trace.pods[pod],
                ratio,
                f"takes {figure(ratio, 2)} times as long as its peers in {trace.trial}",
            )


def straggler_finding(workload: Workload, chart: str | None) -> Finding | None:
    found = sorted(
        (fault for trace in workload.traces for fault in _stragglers(trace)), key=lambda f: -f.size
    )
    if not found:
        return None
    return Finding(
        "straggler",
        "warning",
        found[0].pod if len(found) == 1 else workload.name,
        f"In {workload.name}, {listing([f'{fault.pod} {fault.told}' for fault in found], 2)}.",
        "Compare its node, CPU limit, pinning and share of the load with the others', and restart it.",
        "Each pod's time for a request was compared with the median pod's at the same step; "
        f"{count(len(found), 'pod')} "
        f"lagged by over {percent(np.expm1(_STRAGGLING))}, beyond noise and the spread of the rest.",
        chart=chart,
        trial=found[0].trace.trial if len(found) == 1 else None,
    )


def timer_finding(workload: Workload, saturated: bool, chart: str | None) -> Finding | None:
    """A pause between requests is the same at any count. Untimed time that grows with the count is waiting."""
    points = [point for point in workload.having(names.LATENCY, names.THROUGHPUT) if point.in_flight > 0]
    if len(points) < 2:
        return None
    first, last = points[0], points[-1]
    cycles = [point.replicas / point.means[names.THROUGHPUT] for point in (first, last)]
    untimed = [
        max(0.0, cycle * (1 - point.in_flight)) for cycle, point in zip(cycles, (first, last), strict=True)
    ]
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
        f"{first.counted} and "
        f"{percent(last.in_flight)} at {last.replicas}. The rest grows from {duration(untimed[0])} to "
        f"{duration(untimed[1])} a request, which a fixed pause would not. This assumes that each pod "
        "always has a next request.",
        confidence="high" if saturated else "medium",
        chart=chart,
    )
