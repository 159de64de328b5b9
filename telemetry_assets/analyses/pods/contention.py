"""Findings on what limits a workload, and on how its speed falls as replicas are added."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.machine import (
    DISPROOF,
    FULL_PERCENT,
    PRESSURE_PERCENT,
    Machine,
    cpu_percent,
)
from telemetry_assets.analyses.pods.points import Point, Workload
from telemetry_assets.analyses.pods.scaling import Scaling, lowest_ceiling
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.words import duration, figure, percent

# A pod this much slower than with the fewest replicas has begun to suffer.
_SLOWED = 1.15
# The decline is immediate if the first replicas added bring less than this share of a linear gain.
_IMMEDIATE_GAIN = 0.5

_PRESSURES = {"memory": names.MEMORY_PRESSURE, "storage": names.IO_PRESSURE, "CPU": names.CPU_PRESSURE}
FIXES = {
    "CPU": "add cores or nodes, or cut the CPU time of a request",
    "GPU": "add a GPU, or cut the GPU time of a request",
    "KV cache": "give the cache more GPU memory, or shorten the sequences",
    "memory": "add memory or shrink each pod's working set",
    "storage": "use faster storage or cache what the pods read",
}


class Saturation(NamedTuple):
    point: Point
    resource: str
    sign: str


def signs(point: Point, machine: Machine) -> Iterator[tuple[str, str]]:
    """The resources that look full, the surest sign first."""
    means = point.means
    busy = {"CPU": cpu_percent(point, machine), "GPU": means[names.GPU_BUSY]}
    full = {resource: level for resource, level in busy.items() if level >= FULL_PERCENT}
    for resource in sorted(full, key=full.__getitem__, reverse=True):
        yield resource, f"is {percent(full[resource] / 100)} busy"
    if means[names.PREEMPTIONS] > 0 and means[names.KV_CACHE] >= FULL_PERCENT:
        yield "KV cache", f"is {percent(means[names.KV_CACHE] / 100)} full and requests are preempted"
    for resource, metric in _PRESSURES.items():
        for level in (means[metric], means[names.NODE_PRESSURE[metric]]):
            # A node always has some task waiting for a core well before its cores are all busy.
            spare_cores = resource == "CPU" and busy["CPU"] < FULL_PERCENT and level != means[metric]
            if level >= PRESSURE_PERCENT and not spare_cores:
                yield resource, f"keeps tasks waiting {percent(min(level / 100, 1))} of the time"
                break


def _outgrown(points: list[Point], machine: Machine) -> set[str]:
    """The resources that looked full and did not stop throughput, like a GPU that is busy with small kernels."""
    if len(points) < 2 or not _gain(points[-2], last := points[-1]) > _IMMEDIATE_GAIN:
        return set()
    return {
        resource
        for point in points[:-1]
        if _growth(point, last, names.THROUGHPUT) > DISPROOF and _gain(point, last) > _IMMEDIATE_GAIN
        for resource, _ in signs(point, machine)
    }


def find_saturation(workload: Workload, machine: Machine) -> Saturation | None:
    """The first count at which a resource is full, and past which throughput stops growing."""
    points = workload.sound or workload.points
    no_limit = _outgrown(points, machine) | ({"GPU"} if workload.adds_gpus else set())
    for index, point in enumerate(points):
        full = [sign for sign in signs(point, machine) if sign[0] not in no_limit]
        later = (other.means[names.THROUGHPUT] for other in points[index + 1 :])
        if full and not any(rate > DISPROOF * point.means[names.THROUGHPUT] for rate in later):
            return Saturation(point, *full[0])
    return None


def _growth(first: Point, point: Point, metric: str) -> float:
    """NaN where either count lacks the metric."""
    before, after = first.means[metric], point.means[metric]
    return after / before if before > 0 and after > 0 else math.nan


def _slowdown(first: Point, point: Point, saturated: bool) -> float:
    """How many times longer a pod takes over a request: by its timer, or by its throughput if more."""
    timed = _growth(first, point, names.LATENCY)
    cycle = point.replicas / first.replicas / _growth(first, point, names.THROUGHPUT)
    # A fixed load spread over more pods lengthens their cycle too, but not their latency.
    return timed if timed < _SLOWED and not saturated else float(np.fmax(timed, cycle))


def _gain(first: Point, point: Point) -> float:
    """The throughput that added replicas brought, as a part of what separate machines would bring."""
    added, growth = point.replicas / first.replicas, _growth(first, point, names.THROUGHPUT)
    return ((growth if growth > 0 else added / _growth(first, point, names.LATENCY)) - 1) / (added - 1)


def saturation_finding(workload: Workload, saturation: Saturation | None) -> Finding | None:
    """For a workload that was run one way. A recommendation names the limit itself."""
    if not saturation:
        return None
    point, resource, sign = saturation
    rate = point.means[names.THROUGHPUT]
    return Finding(
        "saturation",
        "warning",
        workload.name,
        f"The {resource} limits {workload.name}: it is full at {point.counted}"
        + (f", serving {figure(rate)} requests per second." if rate > 0 else "."),
        f"To serve more, {FIXES[resource]}.",
        f"At {point.counted} the {resource} {sign}.",
        confidence="medium",
    )


def headroom(scaling: Scaling) -> str:
    """Where a resource that is not yet full would fill, or nothing."""
    predicted = names.THROUGHPUT in scaling.predictions
    lowest = lowest_ceiling(scaling.workload, scaling.machine) if predicted else None
    if not lowest or lowest[1].percent >= FULL_PERCENT:
        return ""
    resource, limit = lowest
    return (
        f"The {resource} is {percent(limit.percent / 100)} busy at the largest count, and would fill first, "
        f"near {figure(limit.throughput, 2)} requests per second."
    )


def decline_finding(workload: Workload, saturated: bool) -> Finding | None:
    points = max(workload.having(names.LATENCY), workload.having(names.THROUGHPUT), key=len)
    if len(points) < 2 or (worst := _slowdown(points[0], points[-1], saturated)) < _SLOWED:
        return None
    first, second, last = points[0], points[1], points[-1]
    onset = next(point for point in points[1:] if _slowdown(first, point, saturated) >= _SLOWED)
    gain = _gain(first, second)
    if onset is second and gain < _IMMEDIATE_GAIN:
        # Over a long first step a late knee looks the same, unless throughput hardly grew at all.
        step = second.replicas / first.replicas
        if step > 2 and gain * (step - 1) > _IMMEDIATE_GAIN:
            return None
        pace = "immediate"
    elif len(points) > 2:
        pace = "gradual"
    else:
        return None
    before, after = first.means[names.LATENCY], last.means[names.LATENCY]
    timed = f" Timed latency goes from {duration(before)} to {duration(after)}." if before + after > 0 else ""
    return Finding(
        f"{pace}_decline",
        "info",
        workload.name,
        f"The decline of {workload.name} is {pace}: a pod takes "
        f"{figure(_slowdown(first, onset, saturated), 2)} times as long over a request at "
        f"{onset.counted} as at {first.replicas}"
        + (f", and {figure(worst, 2)} times at {last.replicas}." if last is not onset else "."),
        "Set `pods.latency_target` to weigh this against the throughput gained.",
        f"Going from {first.replicas} to {second.counted} brought {percent(min(max(gain, 0), 1))} of "
        f"the throughput that separate machines would add.{timed}",
        key_figure=True,
    )
