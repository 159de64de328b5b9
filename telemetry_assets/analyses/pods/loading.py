"""Put each workload's readings on the time axis of its pods."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.curves import Array
from telemetry_assets.analyses.pods.labels import settings_of
from telemetry_assets.analyses.pods.membership import Members, Row, find_members
from telemetry_assets.analyses.pods.trace import Mask, Trace, mark_dead_pods, mean
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.storage.experiment import Experiment

# Pods times steps, over all traces. With seven metrics that is under 250 MB; past it, steps are widened.
MAX_CELLS = 4_000_000
_MICRO = 1_000_000
_MAX_SILENT_STEPS = 10_000


def _micros(moment: datetime) -> int:
    return round(moment.timestamp() * _MICRO)


def _clock_rows(members: Members) -> list[Row]:
    return [row for row in (*members.own, *members.shared) if row["kind"] in ("pod", "service")]


def _native_step(members: Members) -> float:
    """The cadence of the slowest of the pods' metrics, so that no step lacks one by design."""
    cadences = defaultdict(list)
    for row in members.own or members.shared:
        if row["cadence_seconds"]:
            cadences[row["quantity"]].append(row["cadence_seconds"])
    return max((float(np.median(each)) for each in cadences.values()), default=1.0)


def _axis(members: Members, step_seconds: float) -> NDArray[np.int64]:
    """The steps that some series spans. An outlying time stamp adds only a bounded number of steps."""
    step = step_seconds * _MICRO
    spans: list[tuple[float, float]] = []
    for row in _clock_rows(members):
        start, stop = _micros(row["start"]), _micros(row["stop"])
        cadence = (row["cadence_seconds"] or step_seconds) * _MICRO
        start = min(start + cadence * row["rate"], stop)
        reach = _MAX_SILENT_STEPS * cadence + row["samples"] * cadence
        spans += [(start, min(start + reach, stop)), (max(stop - reach, start), stop)]
    origin = min(start for start, _ in spans)
    indexes = {(round((start - origin) / step), round((stop - origin) / step)) for start, stop in spans}
    steps = np.unique(np.concatenate([np.arange(first, last + 1) for first, last in indexes]))
    return round(origin) + np.round(steps * step).astype(np.int64)


def _on_axis(trace: Trace, times: NDArray[np.int64], values: Array) -> Array:
    """The mean of the readings nearest to each step."""
    step = trace.step_seconds * _MICRO
    # A series scraped half a step off the axis would, with jitter, fill some steps twice and others never.
    phase = np.angle(np.exp(2j * np.pi * ((times[:100] - trace.times[0]) / step % 1)).sum() + 0.5)
    shifted = times - round(phase / (2 * np.pi) * step)
    index = np.searchsorted(trace.times, shifted - step / 2).clip(max=len(trace.times) - 1)
    near = np.abs(trace.times[index] - shifted) <= step / 2
    readings = np.bincount(index[near], minlength=len(trace.times))
    sums = np.bincount(index[near], values[near], len(trace.times))
    return np.where(readings > 0, sums / np.maximum(readings, 1), np.nan)


def _readings(experiment: Experiment, numbers: list[int]) -> Iterator[tuple[int, NDArray[np.int64], Array]]:
    wanted = experiment.series.filter(experiment.series["series"].is_in(numbers))
    for batch in experiment.batches(wanted, by=("series",)):
        for (number,), own in experiment.readings(batch).partition_by("series", as_dict=True).items():
            yield number, own["time"].to_physical().to_numpy(), own["value"].to_numpy()


class _Gathered:
    """A trace while its series arrive. Buckets and devices are added up as they come, to save memory."""

    def __init__(self, members: Members, step_seconds: float, widened: bool) -> None:
        pods = sorted({row["entity"] for row in members.own})
        self._row_of = {pod: row for row, pod in enumerate(pods)}
        self._buckets: dict[float, Array] = {}
        self._devices: dict[str, list[tuple[str, Array]]] = defaultdict(list)
        self._held: dict[str, Mask] = {}
        self._trace = Trace(
            members.trial,
            members.workload,
            members.replicas,
            pods,
            _axis(members, step_seconds),
            step_seconds,
            devices=frozenset(
                (row["kind"], row["entity"]) for row in members.shared if row["kind"] != "service"
            ),
            threads=members.threads,
            rated_watts=members.rated_watts,
            widened=widened,
            simulated=members.simulated,
            family=members.family,
            labels=members.labels,
            combined=members.combined,
        )

    def add(self, row: Row, times: NDArray[np.int64], readings: Array) -> None:
        trace, quantity = self._trace, row["quantity"]
        values = _on_axis(trace, times, readings) * row.get("factor", 1)
        if not np.isfinite(values).any():
            return
        if quantity == names.BUCKET:
            if (bound := _bound(row)) is not None:
                self._buckets[bound] = self._buckets.get(bound, 0) + np.nan_to_num(values)
        elif quantity in names.OWN:
            if quantity not in trace.own:
                trace.own[quantity] = np.full((len(trace.pods), len(values)), np.nan)
            trace.own[quantity][self._row_of[row["entity"]]] = values
        elif quantity == names.GPU_HELD:
            self._held[row["entity"]] = self._held.get(row["entity"], False) | (values > 0)
        else:
            self._devices[quantity].append((row["entity"], values))

    def _combine(self, quantity: str) -> None:
        """Of several cards, each counts only while the pods hold it. A sum lacks no device that counts."""
        trace, devices = self._trace, self._devices[quantity]
        held = self._held if quantity in names.GPU and len(self._held) > 1 else {}
        counts = np.array([held.get(device, np.ones(len(trace.times), bool)) for device, _ in devices])
        values = np.where(counts, [values for _, values in devices], np.nan)
        if CATALOGUE[quantity].adds == "sum":
            trace.shared[quantity] = np.where(counts.any(axis=0), values.sum(axis=0, where=counts), np.nan)
        else:
            trace.shared[quantity] = mean(values, axis=0)
        if quantity in names.GPU:
            trace.gpus = np.maximum(counts.sum(axis=0), 0 if trace.gpus is None else trace.gpus)

    def finish(self) -> Trace:
        trace = self._trace
        for quantity in self._devices:
            self._combine(quantity)
        mark_dead_pods(trace)
        if self._buckets:
            for quantity, share in names.PERCENTILES.items():
                trace.shared.setdefault(quantity, percentile(self._buckets, share))
        if names.INFERENCES in trace.shared:
            trace.shared.setdefault(names.THROUGHPUT, trace.shared[names.INFERENCES])
        for own, total in ((names.POD_THROUGHPUT, names.THROUGHPUT), (names.POD_TOKENS, names.TOKENS)):
            if own in trace.own:
                trace.shared.setdefault(total, trace.total(own))
        trace.own = {name: trace.own[name] for name in names.OWN if name in trace.own}
        present = [name for name in names.SHARED if np.isfinite(trace.shared.get(name, np.nan)).any()]
        trace.shared = {name: trace.shared[name] for name in present}
        return trace


def percentile(buckets: Mapping[float, Array], share: float) -> Array:
    """Interpolate inside the bucket that holds the rank, as `histogram_quantile` does.

    `buckets` gives, for each upper bound, the requests at each step that took no longer. A rank past the
    last finite bound is unknown, where Prometheus would report that bound.
    """
    bounds = np.array([0.0, *sorted(buckets)])
    within = np.array([buckets[bound] for bound in bounds[1:]])
    within = np.maximum.accumulate(np.vstack([np.zeros(within.shape[1]), within]), axis=0)
    rank = share * within[-1]
    upper = np.maximum((within >= rank).argmax(axis=0), 1)
    steps = np.arange(len(rank))
    below, above = within[upper - 1, steps], within[upper, steps]
    with np.errstate(invalid="ignore", divide="ignore"):
        value = bounds[upper - 1] + (bounds[upper] - bounds[upper - 1]) * (rank - below) / (above - below)
    return np.where(np.isfinite(value) & np.isinf(bounds[-1]), value, np.nan)


def _bound(row: Row) -> float | None:
    try:
        bound = float(json.loads(row["qualifiers"]).get("le", ""))
    except ValueError:
        return None
    return bound if bound > 0 else None


def _mark_shared_devices(traces: list[Trace]) -> None:
    users = defaultdict(list)
    for trace in traces:
        for device in trace.devices if trace.serves else ():
            users[trace.trial, device].append(trace)
    for sharing in users.values():
        for trace in sharing:
            others = (other.times for other in sharing if other is not trace)
            trace.exclusive &= not any(o[0] < trace.times[-1] and trace.times[0] < o[-1] for o in others)


def _order(trace: Trace) -> tuple[str, list[tuple[str, float]], str, str]:
    return trace.family, list(settings_of(trace.labels).items()), trace.workload, trace.trial


def load_traces(experiment: Experiment, max_cells: int = MAX_CELLS) -> list[Trace]:
    """A trace for each workload of each trial, sorted by both. The values of a setting sort as numbers."""
    groups = find_members(experiment)
    steps = [_native_step(members) for members in groups]
    cells = sum(
        len({row["entity"] for row in members.own}) * len(_axis(members, step))
        for members, step in zip(groups, steps, strict=True)
    )
    widening = max(1, math.ceil(cells / max_cells))
    gathered = [_Gathered(m, step * widening, widening > 1) for m, step in zip(groups, steps, strict=True)]
    wanted = defaultdict(list)
    for members, target in zip(groups, gathered, strict=True):
        for row in (*members.own, *members.shared):
            wanted[row["series"]].append((target, row))
    for number, times, values in _readings(experiment, list(wanted)) if wanted else ():
        for target, row in wanted[number]:
            target.add(row, times, values)
    traces = sorted((target.finish() for target in gathered), key=_order)
    _mark_shared_devices(traces)
    return traces
