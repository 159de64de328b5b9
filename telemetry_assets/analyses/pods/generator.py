"""Make a trace for a replica count that was not measured.

Its levels are the scaling model's. Its movement is resampled from the measured trial nearest in count: the
load's slow course is kept, and the fast remainder is shifted in time. All the metrics of a pod shift
together, which keeps their distribution, autocorrelation and cross-correlation.
"""

import numpy as np
from scipy.ndimage import median_filter

from telemetry_assets.analyses.pods import curves, names
from telemetry_assets.analyses.pods.capacity import gpu_memory_bytes
from telemetry_assets.analyses.pods.curves import Array
from telemetry_assets.analyses.pods.machine import FULL_PERCENT, PRESSURE_PERCENT, cpu_percent
from telemetry_assets.analyses.pods.points import Point, Workload
from telemetry_assets.analyses.pods.scaling import ONE_AT_A_TIME, Scaling, fit
from telemetry_assets.analyses.pods.trace import Trace, mean

# The slow course of a metric is its running median over this many steps.
_COURSE_STEPS = 25
# Levels and limits pull against each other; this many rounds settle them.
_ROUNDS = 4
# A pod within this part of its peers is never taken for a straggler.
_ORDINARY_OFFSET = 0.2


def _template(workload: Workload, replicas: int) -> Point:
    """The nearest count, but one with several pods if pods must differ."""
    return min(workload.sound, key=lambda p: (p.replicas == 1 < replicas, abs(np.log(p.replicas / replicas))))


def _between(workload: Workload, values: list[float], replicas: int) -> float:
    """Interpolate a value of each sound point, and hold it level past the ends."""
    counts, finite = np.array([point.replicas for point in workload.sound]), np.isfinite(values)
    return float(np.interp(replicas, counts[finite], np.array(values)[finite])) if finite.any() else np.nan


def _levels(scaling: Scaling, replicas: int) -> dict[str, float]:
    """The mean that each metric should have."""
    workload, machine, points = scaling.workload, scaling.machine, scaling.workload.sound
    held = {
        m: _between(workload, [p.means[m] for p in points], replicas) for m in (*names.OWN, *names.SHARED)
    }
    levels = held | {metric: scaling.at(metric, replicas) for metric in scaling.predictions}
    for metric in (names.GPU_BUSY, names.GPU_TEMPERATURE, names.NODE_BUSY):
        if found := fit(workload, metric, curves.POWER, np.array([float(replicas)])):
            levels[metric] = float(found.value[0])
    levels[names.GPU_MEMORY] = np.nan_to_num(gpu_memory_bytes(workload, replicas), nan=held[names.GPU_MEMORY])
    levels[names.POD_THROUGHPUT] = levels[names.THROUGHPUT] / replicas
    for metric in (names.SERVICE_LATENCY, *names.PERCENTILES) if levels[names.LATENCY] > 0 else ():
        ratios = [point.means[metric] / (point.means[names.LATENCY] or np.nan) for point in points]
        levels[metric] = levels[names.LATENCY] * _between(workload, ratios, replicas)
    short_of_cores = (
        cpu_percent(points[-1], machine) >= FULL_PERCENT or held[names.CPU_PRESSURE] >= PRESSURE_PERCENT
    )
    if short_of_cores and levels[names.CPU] < held[names.CPU] and replicas > points[-1].replicas:
        # The time that a pod no longer gets on a core, it spends waiting for one.
        for metric in (names.CPU_PRESSURE, names.NODE_PRESSURE[names.CPU_PRESSURE]):
            running = (100 - held[metric]) * levels[names.CPU] / held[names.CPU]
            levels[metric] = max(held[metric], 100 - running)
    return levels


def _bridged(values: Array) -> Array:
    present = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), present, values[present])


def _course(values: Array) -> Array:
    if len(values) < 2 * _COURSE_STEPS:
        return np.full_like(values, values.mean())
    return median_filter(values, _COURSE_STEPS, mode="mirror")


def _relative(values: Array, base: Array) -> Array:
    """Departures from a base, in parts of it. Where the base is zero, in parts of the values' mean."""
    return (values - base) / _size(base, values)


def _size(base: Array, values: Array) -> Array:
    return np.where(base > 0, base, values.mean() or 1.0)


def _offsets(values: Array) -> Array:
    """How far each pod's mean is from the others', in parts of it. A straggler is that trial's own fault."""
    means = mean(values, axis=1)
    means = means[np.isfinite(means)]
    if not means.any():
        return np.zeros_like(means)
    offsets = (means - np.median(means)) / means.mean()
    reach = max(_ORDINARY_OFFSET, 6 * np.median(np.abs(offsets)))
    offsets = np.where(np.abs(offsets) > reach, 0, offsets)
    return offsets - offsets.mean()


def _spread(points: list[Point], metric: str, replicas: int) -> float:
    """The SD between pods. One trial has too few to show it, so pool all, nearer counts weighing more."""
    squares = freedom = 0.0
    for stay in (stay for point in points for stay in point.stays if metric in stay.trace.own):
        offsets = _offsets(stay.readings(metric))
        nearness = min(stay.replicas, replicas) / max(stay.replicas, replicas)
        squares += nearness * float(offsets @ offsets)
        freedom += nearness * max(len(offsets) - 1, 0)
    return np.sqrt(squares / freedom) if freedom else 0.0


class _Resampler:
    """The random choices of one trace. Every metric uses the same ones, so that they move together."""

    def __init__(self, donors: int, replicas: int, measured_steps: int, steps: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        self._steps = np.arange(steps) % measured_steps
        self._shifted = (self._steps + random.integers(measured_steps)) % measured_steps
        self._donors = random.permutation(np.arange(replicas) % max(donors, 1))[:, None]
        self._own_steps = (self._steps + random.integers(measured_steps, size=(replicas, 1))) % measured_steps
        self._mixture = random.standard_normal((replicas, donors))

    def common(self, values: Array) -> Array:
        course = _course(values)
        noise = _relative(values, course)[self._shifted]
        return course[self._steps] + _size(course, values)[self._steps] * noise

    def own(self, values: Array, spread: float) -> Array:
        """The pods' common movement, plus each one's lasting offset and its own noise."""
        common = values.mean(axis=0)
        departures = _relative(values, common)
        noise = (departures - departures.mean(axis=1, keepdims=True))[self._donors, self._own_steps]
        replicas = len(self._mixture)
        lasting = _centred(self._mixture @ _offsets(values), spread * np.sqrt(1 - 1 / replicas))
        made = self.common(common)
        return made + _size(made, values) * (lasting[:, None] + _centred(noise, noise.std()))


def _centred(values: Array, sd: float) -> Array:
    """Departures that add up to nothing over the pods, with a given spread."""
    centred = values - values.mean(axis=0)
    return centred * sd / centred.std() if centred.std() > 1e-12 else centred


def _variation(point: Point, metric: str) -> float:
    values = point.readings(metric) if metric in point.metrics else np.zeros(1)
    return values.std() / values.mean() if values.any() else np.nan


def _at_level(values: Array, level: float, limit: float = np.inf) -> Array:
    values = values.clip(min=0)
    for _ in range(_ROUNDS):
        values = np.fmin(values * level / values.mean(), limit) if values.any() else values
    return values


def _limit(scaling: Scaling, metric: str) -> float:
    """The most that a shared metric can read. For a GPU that was fully busy, that is its highest reading."""
    workload, machine = scaling.workload, scaling.machine
    if metric in (names.GPU_POWER, names.GPU_TEMPERATURE):
        stated = machine.gpu_power_watts if metric == names.GPU_POWER else np.nan
        flat_out = any(point.means[names.GPU_BUSY] >= FULL_PERCENT for point in workload.points)
        seen = max(point.readings(metric).max(initial=0) for point in workload.points)
        return np.fmin(stated, seen if flat_out else np.inf)
    if metric == names.GPU_MEMORY:
        return machine.gpu_memory_bytes
    return 100 if metric.endswith("_percent") else np.inf


def _make_consistent(trace: Trace, scaling: Scaling, template: Point) -> None:
    """Totals are those of the pods, and stay within the cores and Little's law at every step."""
    own, shared, machine = trace.own, trace.shared, scaling.machine
    if names.CPU in own:
        own[names.CPU] /= np.fmax(own[names.CPU].sum(axis=0) / machine.usable_cores, 1)
    if names.POD_THROUGHPUT in own:
        shared[names.THROUGHPUT] = own[names.POD_THROUGHPUT].sum(axis=0)
    if names.INFERENCES in shared and names.THROUGHPUT in shared:
        shared[names.INFERENCES] = shared[names.THROUGHPUT]
    if names.LATENCY in own and names.THROUGHPUT in shared and template.in_flight <= ONE_AT_A_TIME:
        rates = own.get(names.POD_THROUGHPUT, shared[names.THROUGHPUT] / len(trace.pods))
        own[names.LATENCY] /= np.fmax(mean(own[names.LATENCY] * rates, axis=0), 1)
    if names.GPU_MEMORY_FREE in shared and names.GPU_MEMORY in shared:
        shared[names.GPU_MEMORY_FREE] = machine.gpu_memory_bytes - shared[names.GPU_MEMORY]
    ranks = [metric for metric in names.PERCENTILES if metric in shared]
    if ranks:
        shared |= dict(zip(ranks, np.sort([shared[metric] for metric in ranks], axis=0), strict=True))
    if names.MEMORY in own and names.NODE_MEMORY_AVAILABLE in shared:
        available = (machine.memory_bytes - own[names.MEMORY].sum(axis=0)).clip(min=0)
        shared[names.NODE_MEMORY_AVAILABLE] = available
        used_share = min(template.means[names.NODE_MEMORY_USED], 99) / 100
        total = template.means[names.NODE_MEMORY_AVAILABLE] / (1 - used_share)
        if names.NODE_MEMORY_USED in shared and total > 0:
            shared[names.NODE_MEMORY_USED] = (100 - 100 * available / total).clip(0, 100)


def generate(scaling: Scaling, replicas: int, seed: int = 0, steps: int | None = None) -> Trace:
    """`scaling` must have predictions that reach `replicas`. `steps` defaults to the measured trial's."""
    workload, levels = scaling.workload, _levels(scaling, replicas)
    template = _template(workload, replicas)
    stay = max(template.stays, key=lambda stay: stay.steps.sum())
    measured, length = stay.trace, int(stay.steps.sum())
    alive = measured.alive[:, stay.steps].mean(axis=1)
    donors = alive >= min(0.5, alive.max(initial=0))
    resampler = _Resampler(int(donors.sum()), replicas, length, steps or length, seed)
    offsets = np.round(np.arange(steps or length) * measured.step_seconds * 1e6).astype(np.int64)
    trace = Trace(
        f"{workload.family}_r{replicas}",
        workload.family,
        replicas,
        [f"{workload.family}-simulated-{number}" for number in range(replicas)],
        measured.times[0] + offsets,
        measured.step_seconds,
        simulated=True,
    )
    points = workload.sound
    for metric in (*measured.own, *measured.shared):
        common = measured.series(metric)[stay.steps]
        on_unknown_cards = metric in names.GPU and workload.adds_gpus
        if on_unknown_cards or metric in names.NOT_IN_TRACES:
            continue
        if not (np.isfinite(common).any() and np.isfinite(levels[metric])):
            continue
        common = _bridged(common)
        if metric in measured.own:
            values = stay.readings(metric)[donors]
            values = np.where(np.isfinite(values), values, common)
            made = resampler.own(values, _spread(points, metric, replicas))
        else:
            made = resampler.common(common)
        # Between two measured counts, a metric varies about as much as it does at them.
        variations = [_variation(point, metric) for point in points]
        if (own_variation := _variation(template, metric)) > 0:
            factor = min(_between(workload, variations, replicas) / own_variation, 2)
            made = made.mean() + (made - made.mean()) * factor
        target = trace.own if metric in measured.own else trace.shared
        target[metric] = _at_level(made, levels[metric], _limit(scaling, metric))
    _make_consistent(trace, scaling, template)
    return trace
