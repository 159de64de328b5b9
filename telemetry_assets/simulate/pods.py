"""Inference pods that share one node and one GPU, each sending itself one request after another."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.curves import Array
from telemetry_assets.analyses.pods.trace import Trace, mean
from telemetry_assets.errors import UsageError
from telemetry_assets.simulate.traces import Naming, write_trace

CORES, STEP_SECONDS = 16, 5.0
IDLE_WATTS, BUSY_WATTS, GPU_BYTES = 27.0, 68.0, 16 * 2**30
STRAGGLER_SLOWDOWN, SPELL_SLOWDOWN = 1.6, 3.0
_GPU = {
    "gpu": "0",
    "UUID": "GPU-51a7ed00-0000-4000-8000-000000000001",
    "modelName": "Tesla T4",
    "Hostname": "node1",
}
_START = np.datetime64("2026-01-05T08:00:00", "us").astype(np.int64)
# Trials repeat to about this, relatively.
_TRIAL_SD = 0.01


class Model(NamedTuple):
    """A request pauses, runs on `threads` cores, then queues for the GPU. Times are a lone pod's."""

    counts: tuple[int, ...]
    pause_seconds: float
    cpu_seconds: float
    threads: float
    gpu_seconds: float
    memory_bytes: float
    limit: str


MODELS = {
    "vision": Model((1, 2, 3, 6, 10), 0.0, 0.0003, 1, 0.0058, 2.4e9, "GPU"),
    "text": Model((1, 2, 6, 10), 0.004, 0.003, 1, 0.0029, 0.75e9, "GPU"),
    "speech": Model((1, 2, 3, 5, 8), 0.01, 0.24, 4.5, 0.03, 1.2e9, "CPU"),
}


@dataclass
class Truth:
    """What was planted. `throughput` is by workload and count, without noise or faults."""

    limits: dict[str, str]
    throughput: dict[str, dict[int, float]]
    straggler: str | None = None
    dead_pod: str | None = None
    blind_timer: str | None = None
    slow_spell: str | None = None


class _Cycle(NamedTuple):
    seconds: Array
    on_cpu: Array
    on_gpu: Array


def _cycle(model: Model, replicas: int, pause: Array) -> _Cycle:
    """Mean value analysis, adding one pod at a time. The cores slow everyone once they are oversubscribed."""
    at_cpu = at_gpu = np.zeros_like(pause)
    for pods in range(1, replicas + 1):
        on_cpu = model.cpu_seconds * np.maximum(1, (1 + at_cpu) * model.threads / CORES)
        on_gpu = model.gpu_seconds * (1 + at_gpu)
        seconds = pause + on_cpu + on_gpu
        at_cpu, at_gpu = pods * on_cpu / seconds, pods * on_gpu / seconds
    return _Cycle(seconds, on_cpu, on_gpu)


def _pauses(model: Model, steps: int) -> Array:
    """The load follows the same slow wave in every trial."""
    return model.pause_seconds * (1 + 0.8 * np.cos(np.linspace(0, 4 * np.pi, steps)))


def _smooth(shocks: Array, memory: float) -> Array:
    """Each step keeps a part of the one before."""
    values = shocks.copy()
    for step in range(1, values.shape[-1]):
        values[..., step] = memory * values[..., step - 1] + (1 - memory) * shocks[..., step]
    return values


def _trial(
    workload: str, replicas: int, steps: int, truth: Truth, random: np.random.Generator
) -> tuple[dict[str, Array], dict[str, Array]]:
    model, pods = MODELS[workload], _pod_names(workload, replicas)

    def noise(sd: float, rows: int = replicas, memory: float = 0.8) -> Array:
        shocks = random.normal(0, sd * np.sqrt((1 + memory) / (1 - memory)), (rows, steps + 20))
        return np.exp(_smooth(shocks, memory)[:, 20:])

    alive = np.array([(np.arange(steps) < 0.6 * steps) | (pod != truth.dead_pod) for pod in pods])
    whole, reduced = (
        _cycle(model, max(count, 1), _pauses(model, steps)) for count in (replicas, replicas - 1)
    )
    cycle = _Cycle(*np.where(alive.all(axis=0), whole, reduced))
    # Pods split what the machine can do: one that is slow leaves more to the rest.
    speed = (
        noise(0.03)
        * random.lognormal(0, 0.015, (replicas, 1))
        / [[STRAGGLER_SLOWDOWN if pod == truth.straggler else 1] for pod in pods]
    )
    if truth.slow_spell in pods:
        speed[pods.index(truth.slow_spell), steps // 3 : 2 * steps // 3] /= SPELL_SLOWDOWN
    speed = np.where(alive, speed, np.nan)
    speed *= noise(0.015, 1) * random.lognormal(0, _TRIAL_SD) / mean(speed, axis=0)
    rates = speed / cycle.seconds
    total = np.nansum(rates, axis=0)
    timed = cycle.on_cpu + (model.gpu_seconds if workload == truth.blind_timer else cycle.on_gpu)
    cpu = rates * model.cpu_seconds * model.threads * noise(0.01)
    busy = np.minimum(100, 100 * total * model.gpu_seconds)
    watts = IDLE_WATTS + (BUSY_WATTS - IDLE_WATTS) * busy / 100 * noise(0.008, 1, 0.3)[0]
    own = {
        names.CPU: cpu / np.maximum(1, np.nansum(cpu, axis=0) / CORES),
        names.MEMORY: model.memory_bytes * (1 + 0.4 / replicas) * noise(0.002, memory=0.95),
        names.CPU_PRESSURE: (0.02 + 100 * (cycle.on_cpu - model.cpu_seconds) / cycle.seconds) * noise(0.05),
        names.MEMORY_PRESSURE: np.zeros((replicas, steps)),
        names.IO_PRESSURE: np.zeros((replicas, steps)),
        names.LATENCY: timed / speed,
        names.POD_THROUGHPUT: rates,
    }
    latency, tail = np.nansum(timed / speed * rates, axis=0) / total, noise(0.1, 1)[0]
    shared = {
        **{
            name: latency * factor
            for name, factor in zip(names.PERCENTILES, (0.96, 1 + 0.35 * tail, 1 + 0.6 * tail), strict=True)
        },
        names.THROUGHPUT: total,
        names.GPU_BUSY: busy.round(),
        names.GPU_MEMORY: (0.3e9 + 0.25 * model.memory_bytes * alive.sum(axis=0)).round(-6),
        names.GPU_POWER: watts,
        names.GPU_TEMPERATURE: _smooth(30 + 0.62 * watts, 0.9).round(),
    }
    return {metric: np.where(alive, values, np.nan) for metric, values in own.items()}, shared


def _pod_names(workload: str, replicas: int) -> list[str]:
    return [f"{workload}-r{replicas}-{number}" for number in range(replicas)]


def _as_named(trace: Trace, naming: Naming) -> None:
    """The older names have no throughput of one pod, and the newer ones add the node."""
    if naming == "older":
        del trace.own[names.POD_THROUGHPUT]
        trace.shared[names.INFERENCES] = trace.shared[names.THROUGHPUT]
    else:
        trace.shared[names.NODE_BUSY] = np.minimum(
            100, 1 + 100 * np.nansum(trace.own[names.CPU], axis=0) / CORES
        )
        trace.shared[names.NODE_MEMORY_AVAILABLE] = 62e9 - np.nansum(trace.own[names.MEMORY], axis=0)
        trace.shared[names.GPU_MEMORY_TOTAL] = np.full(len(trace.times), float(GPU_BYTES))


def write(
    folder: Path,
    *,
    seed: Annotated[int, "Seeds the noise."] = 0,
    steps: Annotated[int, "Readings of each metric in a trial, 5 s apart."] = 715,
    naming: Annotated[
        Naming, "The set of file names; the newer adds each pod's throughput and the node."
    ] = "older",
    faults: Annotated[bool, "Plant a straggling pod, and a timer that misses the wait for the GPU."] = True,
    dead_pod: Annotated[bool, "Let one pod die in mid-trial."] = False,
    slow_spell: Annotated[bool, "Make one pod three times slower for the middle third of its trial."] = False,
) -> Truth:
    """Three inference workloads at several replica counts: 60 pods on one node with one GPU.

    `vision` fills the GPU at once, `text` fills it gradually, and `speech` runs out of cores.
    """
    if steps < 2:
        raise UsageError("--steps must be at least 2.")
    truth = Truth(
        {workload: model.limit for workload, model in MODELS.items()},
        {
            workload: {
                n: float(np.mean(n / _cycle(model, n, _pauses(model, steps)).seconds)) for n in range(1, 21)
            }
            for workload, model in MODELS.items()
        },
        straggler="speech-r5-3" if faults else None,
        dead_pod="vision-r6-4" if dead_pod else None,
        blind_timer="text" if faults else None,
        slow_spell="text-r6-2" if slow_spell else None,
    )
    random = np.random.default_rng(seed)
    trials = [(workload, replicas) for workload, model in MODELS.items() for replicas in model.counts]
    for number, (workload, replicas) in enumerate(trials):
        # Ten minutes pass between trials.
        times = _START + round(STEP_SECONDS * 1e6) * (number * (steps + 120) + np.arange(steps))
        pods = _pod_names(workload, replicas)
        trace = Trace(f"{workload}_r{replicas}", workload, replicas, pods, times, STEP_SECONDS)
        trace.own, trace.shared = _trial(workload, replicas, steps, truth, random)
        _as_named(trace, naming)
        write_trace(folder, trace, naming, [_GPU])
    return truth
