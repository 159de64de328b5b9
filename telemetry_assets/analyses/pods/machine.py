"""How much the machine has, and how much throughput its CPU and GPU allow."""

import math
from typing import NamedTuple

import numpy as np

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.points import Point, Workload
from telemetry_assets.settings.pods import PodSettings

# A resource this busy on average has requests queueing for it.
FULL_PERCENT = 90.0
# Tasks that wait for a resource this share of the time are held up by it.
PRESSURE_PERCENT = 10.0
# Throughput that grows by more than this past a resource's limit shows that the resource was no limit.
DISPROOF = 1.25
# Throughput that grew by less than this at the last count, and half as fast as the count, is at its plateau.
_SETTLED = 1.1
# Below this, the node's own background hides how many cores the pods' use amounts to.
_MIN_BUSY_RANGE = 10.0


class Machine(NamedTuple):
    """NaN where the data does not tell. `memory_bytes` and `gpu_memory_bytes` are what the pods can get.

    `usable_cores` is `cores` or, where those are unknown, the level at which the pods' CPU use stalled.
    """

    cores: float
    usable_cores: float
    memory_bytes: float
    gpu_memory_bytes: float
    gpu_power_watts: float


class Ceiling(NamedTuple):
    """The throughput at which a resource would be busy all the time, and how busy it was seen to get."""

    throughput: float
    percent: float

    @property
    def margin(self) -> float:
        """Its relative uncertainty: the further the line is drawn past what was seen, the more."""
        return 0.05 + 0.3 * (1 - self.percent / 100)


def _highest(values: list[float]) -> float:
    return max((value for value in values if math.isfinite(value)), default=math.nan)


def _cores(workload: Workload) -> float:
    """Count the hardware threads, or see how much of the node each core that the pods use takes up."""
    if threads := max(trace.threads for trace in workload.traces):
        return threads
    points = workload.having(names.CPU, names.NODE_BUSY)
    used = np.array([point.replicas * point.means[names.CPU] for point in points])
    busy = np.array([point.means[names.NODE_BUSY] for point in points])
    if len(points) > 1 and np.ptp(busy) >= _MIN_BUSY_RANGE:
        cores = 100 * np.polyfit(busy, used, 1)[0]
    elif len(points) and busy.max() >= FULL_PERCENT:
        cores = 100 * used[busy.argmax()] / busy.max()
    else:
        return math.nan
    return max(round(cores), math.ceil(0.98 * used.max())) if cores >= 0.9 * used.max() else math.nan


def _stalled_cores(workload: Workload) -> float:
    """Pods that wait for the CPU, and get no more of it as they multiply, have all that there is."""
    points = workload.having(names.CPU)
    used = [point.replicas * point.means[names.CPU] for point in points]
    waiting = len(points) > 1 and points[-1].means[names.CPU_PRESSURE] >= PRESSURE_PERCENT
    return _SETTLED * max(used) if waiting and used[-1] <= _SETTLED * used[-2] else math.nan


def size_up(workload: Workload, settings: PodSettings) -> Machine:
    means = [(point.replicas, point.means) for point in workload.points]
    memory = [m[names.NODE_MEMORY_AVAILABLE] + count * m[names.MEMORY] for count, m in means]
    gpu_memory = [m[names.GPU_MEMORY_TOTAL] for _, m in means]
    gpu_memory += [m[names.GPU_MEMORY] + m[names.GPU_MEMORY_FREE] for _, m in means]
    watts = _highest([m[names.GPU_POWER_LIMIT] for _, m in means])
    if math.isnan(watts):
        watts = _highest([trace.rated_watts for trace in workload.traces])
    if workload.adds_gpus:  # The cards that were seen are no limit to another count.
        gpu_memory, watts = [], math.nan
    cores = settings.cores or _cores(workload)
    return Machine(
        cores,
        _stalled_cores(workload) if math.isnan(cores) else cores,
        settings.memory_bytes or _highest(memory),
        settings.gpu_memory_bytes or _highest(gpu_memory),
        # A limit that the measurements exceed is not the card's.
        math.nan if any(m[names.GPU_POWER] > watts for _, m in means) else watts,
    )


def cpu_percent(point: Point, machine: Machine) -> float:
    """How busy the cores were: by the node's own account, or by the pods' use of them."""
    by_pods = 100 * point.replicas * point.means[names.CPU] / machine.cores
    by_node = point.means[names.NODE_BUSY]
    return min(100.0, _highest([by_node, by_pods])) if by_pods >= 0 else by_node


def ceiling(points: list[Point], busy_percent: list[float]) -> Ceiling | None:
    """The utilization law: a resource's busy share grows in line with throughput, and ends at 100%.

    None where the two did not move together, or where throughput still grew with the resource full.
    """
    used = [(point, busy) for point, busy in zip(points, busy_percent, strict=True) if busy > 0]
    pairs = [(point.means[names.THROUGHPUT], busy) for point, busy in used]
    if len(pairs) < 2:
        return None
    if pairs[-2][1] >= FULL_PERCENT:
        (earlier, _), (rate, busy) = pairs[-2:]
        halfway = (1 + used[-1][0].replicas / used[-2][0].replicas) / 2
        settled = busy >= FULL_PERCENT and rate <= min(_SETTLED, halfway) * earlier
        return Ceiling(max(rate for rate, _ in pairs) * 100 / busy, busy) if settled else None
    (first_rate, first_busy), (rate, busy) = pairs[0], pairs[-1]
    if rate < DISPROOF * first_rate or busy < DISPROOF * first_busy:
        return None
    return Ceiling(rate + (100 - busy) * (rate - first_rate) / (busy - first_busy), busy)
