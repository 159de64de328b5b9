"""Whether a replica count fits the machine."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.contention import find_saturation
from telemetry_assets.analyses.pods.points import Workload
from telemetry_assets.analyses.pods.scaling import Scaling
from telemetry_assets.words import amount, figure, listing


def gpu_memory_bytes(workload: Workload, replicas: int) -> float:
    """Each pod loads its own copy of the model, so GPU memory is a straight line in the count."""
    points = workload.having(names.GPU_MEMORY)
    if len(points) < 2:
        return np.nan
    used = [point.means[names.GPU_MEMORY] for point in points]
    slope, intercept = np.polyfit([point.replicas for point in points], used, 1)
    return float(max(intercept + slope * replicas, min(used)))


class _Need(NamedTuple):
    """NaN where the data does not tell."""

    kind: str
    setting: str
    wanted: float
    there: float


def _memory_needs(scaling: Scaling, replicas: int) -> list[_Need]:
    workload, machine = scaling.workload, scaling.machine
    memory = replicas * scaling.at(names.MEMORY, replicas) if names.MEMORY in scaling.predictions else np.nan
    needs = [_Need("memory", "pods.memory_bytes", memory, machine.memory_bytes)]
    if workload.having(names.GPU_MEMORY) and not workload.adds_gpus:
        wanted = gpu_memory_bytes(workload, replicas)
        needs.append(_Need("GPU memory", "pods.gpu_memory_bytes", wanted, machine.gpu_memory_bytes))
    return needs


def shortfalls(scaling: Scaling, replicas: int) -> list[str]:
    """A sentence for each kind of memory that a count would run out of."""
    return [
        f"They need {amount(need.wanted, 'B')} of {need.kind}, and there is {amount(need.there, 'B')}."
        for need in _memory_needs(scaling, replicas)
        if need.wanted > need.there
    ]


def _unchecked(scaling: Scaling, replicas: int) -> Iterator[str]:
    unknown = [need for need in _memory_needs(scaling, replicas) if np.isnan(need.there)]
    settings = ["pods.cores"] * bool(np.isnan(scaling.machine.cores)) + [need.setting for need in unknown]
    wanted = [f"{amount(need.wanted, 'B')} of {need.kind}" for need in unknown if need.wanted > 0]
    if settings:
        yield (
            f"{replicas} replicas may not fit: "
            + (f"they need {listing(wanted)}, and " if wanted else "")
            + f"the data does not give the machine's size. Set {listing(settings)} to check."
        )


def cautions(scaling: Scaling, replicas: int) -> list[str]:
    """Why a count may not run as its trace shows."""
    workload, machine = scaling.workload, scaling.machine
    points = workload.sound
    notes = []
    if short := shortfalls(scaling, replicas):
        notes.append(
            f"{replicas} replicas cannot fit the machine. {' '.join(short)} The trace shows them as if "
            "they did."
        )
    wanted = replicas * points[0].means[names.CPU]
    if wanted > machine.cores:
        notes.append(
            f"{replicas} replicas do not fit the {figure(machine.cores)} cores: unhindered they would use "
            f"{figure(wanted)}. In the trace they share the cores, and wait."
        )
    elif (full := find_saturation(workload, machine)) and replicas > full.point.replicas:
        notes.append(
            f"{replicas} replicas do not fit the {full.resource}, which is saturated at "
            f"{full.point.replicas}. In the trace they share it, and wait."
        )
    if replicas > points[-1].replicas:
        notes += _unchecked(scaling, replicas)
    if workload.adds_gpus:
        notes.append("The trace has no GPU metrics, since the number of GPUs changed with the count.")
    if replicas > 2 * points[-1].replicas:
        notes.append(f"The largest count measured is {points[-1].replicas}, so this is a long extrapolation.")
    return notes
