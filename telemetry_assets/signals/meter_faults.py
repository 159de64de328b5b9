"""Readings that lie within their metric's range and still cannot be true."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.catalogue.metric import Metric
from telemetry_assets.signals.entities import Entity
from telemetry_assets.signals.plan import Signal
from telemetry_assets.signals.traces import GAP_CADENCES, SECOND, Trace, values_at
from telemetry_assets.units import parse_unit

Mask = NDArray[np.bool_]

# The qualifier of a rate from a counter that may have wrapped unseen.
LOWER_BOUND = {"bound": "lower"}
# A rack-sized GPU server draws no more than this.
MAX_MACHINE_WATTS = 20_000
_MAX_SOCKET_WATTS, _MAX_DRAM_WATTS = 500, 150

_SPIKE_FACTOR = 20
# A processor or a GPU can leap from a few watts to anything below this.
_MIN_SPIKE_WATTS = 1500
_MAX_SPIKE_READINGS = 5
_MAX_ZERO_READINGS = 2
_MAX_ZERO_SHARE = 0.25
_MAX_FAULT_TIME = 300 * SECOND
_MIN_RUNNING_WATTS = 5
_ALWAYS_DRAWING = tuple(f"{domain}_power_watts" for domain in ("wall", "platform", "psys", "package", "gpu"))
# Meters are read at different moments, so one may see a peak that another misses.
_POD_MARGIN = 1.5

_UTILIZATION = "gpu_utilization_percent"
# None of these is exactly zero while a kernel runs. Tensor activity may well be.
_NEVER_ZERO = tuple(f"gpu_{part}_activity_percent" for part in ("engine", "sm", "dram"))
WITNESSES = (_UTILIZATION, *_NEVER_ZERO)
_BUSY_PERCENT = 50
_MIN_STUCK_READINGS = 3


class _Peak(NamedTuple):
    quantity: str
    watts: float
    start: int
    stop: int


class Ceilings:
    """The most that each machine's meters read. Signals are built with machines and GPUs before pods."""

    def __init__(self) -> None:
        self._peaks: dict[tuple[str, str], list[_Peak]] = defaultdict(list)

    def add(self, signal: Signal, trace: Trace) -> None:
        entity, metric = signal.entity, signal.metric
        if entity.kind != "pod" and signal.known and metric.unit == "W" and not metric.bookkeeping:
            peak = _Peak(metric.name, trace.value.max(), trace.begin[0], trace.time[-1])
            self._peaks[entity.trial, entity.host].append(peak)

    def exceeded(self, pod: Signal, trace: Trace) -> Mask:
        """Where a pod draws more than all its machine's meters together, if one of those holds its domain."""
        peaks = self._peaks[pod.entity.trial, pod.entity.host]
        around = (pod.metric.name.removeprefix("pod_"), "platform_power_watts", "wall_power_watts")
        above = trace.value > _POD_MARGIN * sum(peak.watts for peak in peaks)
        wrong = trace.value > MAX_MACHINE_WATTS
        for peak in peaks:
            if peak.quantity in around and peak.watts > 0:
                wrong |= above & (trace.time >= peak.start) & (trace.time <= peak.stop)
        return wrong


def may_hide_wraps(rate: Trace, joules_per_wrap: float, metric: Metric) -> bool:
    """Whether a socket at full power would pass the counter's whole range between two readings."""
    highest = _MAX_DRAM_WATTS if "dram" in metric.name else _MAX_SOCKET_WATTS
    return highest * (rate.cadence or 0) / SECOND > joules_per_wrap


def without_long_gaps(rate: Trace, wraps_at: float) -> Trace:
    """Leave out the gaps in which a counter, at its highest rate, would have passed its whole range."""
    interval = rate.time - rate.begin
    is_gap = interval > GAP_CADENCES * (rate.cadence or 0)
    return rate.where(~is_gap | (rate.value.max() * interval / SECOND < wraps_at))


def _runs(mask: Mask) -> list[list[int]]:
    """The start and the end, which is not part of it, of each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


def _spikes(trace: Trace, watts: NDArray[np.float64]) -> Mask:
    wrong = np.zeros(len(trace), bool)
    if watts.max() > _MIN_SPIKE_WATTS:
        usual = float(np.quantile(watts[watts > 0], 0.9, method="lower"))
        for start, end in _runs(watts > max(_SPIKE_FACTOR * usual, _MIN_SPIKE_WATTS)):
            brief = trace.time[end - 1] - trace.time[start] <= _MAX_FAULT_TIME
            wrong[start:end] = brief and end - start <= _MAX_SPIKE_READINGS
    return wrong


def _lone_zeros(trace: Trace) -> Mask:
    """A counter that stands still makes up for it later, so only a gauge has these."""
    wrong, zero = np.zeros(len(trace), bool), trace.value == 0
    if trace.interval is None and 0 < zero.mean() <= _MAX_ZERO_SHARE:
        for start, end in _runs(zero):
            if start and end < len(trace) and end - start <= _MAX_ZERO_READINGS:
                running = min(trace.value[start - 1], trace.value[end]) >= _MIN_RUNNING_WATTS
                wrong[start:end] = running and trace.time[end] - trace.time[start] <= _MAX_FAULT_TIME
    return wrong


def may_be_stuck(signal: Signal, trace: Trace) -> bool:
    profiled = signal.metric.name in (*_NEVER_ZERO, "gpu_tensor_activity_percent")
    return profiled and (trace.value == 0).sum() >= _MIN_STUCK_READINGS


def _stuck(trace: Trace, utilization: Trace, activities: list[Trace]) -> Mask:
    """Runs in which all profiling fields read zero although the card is busy, as they can after an XID."""
    wrong = np.zeros(len(trace), bool)
    if not activities:
        return wrong
    zero = np.logical_and.reduce([trace.value == 0, *(values_at(trace, other) == 0 for other in activities)])
    busy = values_at(trace, utilization) >= _BUSY_PERCENT
    for start, end in _runs(zero):
        if busy[start:end].sum() >= _MIN_STUCK_READINGS:
            wrong[start + busy[start:end].argmax() : end] = True
    return wrong


def find_faults(
    signal: Signal, trace: Trace, ceilings: Ceilings, witnesses: Mapping[tuple[Entity, str], Trace]
) -> Iterator[tuple[str, Mask]]:
    """Each kind of fault that a signal can have, in words, with the readings that have it."""
    entity, metric = signal.entity, signal.metric
    unit = parse_unit(metric.unit)
    if unit and unit.base == "W" and not metric.bookkeeping:
        if entity.kind != "pod":
            yield "far above the meter's own range", _spikes(trace, trace.value * unit.factor)
        elif signal.known:
            yield "above the power of the pod's machine", ceilings.exceeded(signal, trace)
        if metric.name in _ALWAYS_DRAWING:
            yield "of 0 W while it was running", _lone_zeros(trace)
    elif (entity, _UTILIZATION) in witnesses and may_be_stuck(signal, trace):
        activities = [witnesses[entity, name] for name in _NEVER_ZERO if (entity, name) in witnesses]
        yield "stuck at 0 while the GPU was busy", _stuck(trace, witnesses[entity, _UTILIZATION], activities)
