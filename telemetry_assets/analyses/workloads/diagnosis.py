"""Names a trial's behaviour with its evidence and advice, or says why it cannot."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared.limiters import described
from telemetry_assets.analyses.workloads import models
from telemetry_assets.analyses.workloads.models import Model
from telemetry_assets.analyses.workloads.traits import TRAITS, levels
from telemetry_assets.analyses.workloads.units import MIN_STEPS

Facts = Mapping[str, Any]

UNKNOWN, GPU_BOUND, IDLE = "unknown", "gpu_bound", "idle"
MIN_CONFIDENCE = 0.5
# On a trait's scale of 0 to 1, how far outside all the trials of its class a trial may lie. A new program
# differs a little in every trait, which a distance would add up; an alien one differs wholly in one.
MAX_EXCESS = 0.7
# Above this utilization the GPUs set the pace, and the threads that feed them say little.
BUSY_GPU_PERCENT = 50


class Behaviour(NamedTuple):
    """`words` follows "the program"; `traits` are those that tell it from the others."""

    words: str
    traits: tuple[str, ...]
    advice: str


BEHAVIOURS = {
    "cpu_bound": Behaviour(
        "is CPU-bound",
        ("late_busy_percent", "system_percent", "imbalance_percent"),
        "Profile its hot loops (`perf record`) before giving it more cores: time in a lock or barrier is "
        "spinning, and few instructions per cycle (`perf stat`) are waits for memory.",
    ),
    "mem_bound": Behaviour(
        "is memory-bound",
        ("paging_percent", "late_busy_percent", "disk_wait_percent"),
        "Reuse buffers instead of allocating fresh ones, work in place and in blocks, or try huge pages.",
    ),
    "io_bound": Behaviour(
        "is I/O-bound",
        ("disk_wait_percent", "switches_per_second", "system_percent"),
        "Move data in larger blocks, sync less often, or use faster storage. Where disk wait is near zero, "
        "look at pipes, sockets and contended locks instead.",
    ),
    "deadlock": Behaviour(
        "looks deadlocked",
        ("stalled_percent", "late_busy_percent"),
        "Take every thread's stack (`gdb -p PID`, `py-spy dump`, `jstack`) and see what each waits for. "
        "A long sleep, or a wait for input, looks the same.",
    ),
    "unbalanced": Behaviour(
        "is unbalanced",
        ("imbalance_percent", "late_busy_percent"),
        "Cut the work into smaller pieces and hand them out as threads come free, as `schedule(dynamic)` does.",
    ),
    "error": Behaviour(
        "looks stuck in a retry loop",
        ("late_busy_percent", "switches_per_second", "stalled_percent"),
        "Look in its log, or with `strace -f -p PID`, for a call that keeps failing, and limit the retries. "
        "Polling for work looks the same, and so does a deadlock whose waits time out.",
    ),
    GPU_BOUND: Behaviour("is GPU-bound", (), ""),
}


def verb(workload: str) -> str:
    return BEHAVIOURS[workload].words if workload in BEHAVIOURS else f"behaves like {workload}"


def _gpus_set_the_pace(facts: Facts) -> bool:
    return (facts["gpu_percent"] or 0) > BUSY_GPU_PERCENT


def advice(workload: str, facts: Facts) -> str:
    if not facts["long_enough"]:
        return "Record for longer, or at a shorter period (`--period`, or `ZS_PERIOD` for ZeroSum)."
    if workload == GPU_BOUND:
        return described(facts["limiter"] or UNKNOWN, facts["host_resource"]).advice
    if workload == UNKNOWN:
        return "Label some trials of programs like this one, and train a classifier on them."
    return BEHAVIOURS[workload].advice if workload in BEHAVIOURS else f"Treat it as you do {workload}."


def too_short(facts: Facts) -> str:
    return f"Too short to classify: it has {words.count(facts['steps'], 'step')} and needs {MIN_STEPS}."


def evidence(workload: str, facts: Facts) -> str:
    """What was seen, in real units."""
    if workload == GPU_BOUND and facts["gpu_percent"] is not None:
        limit = described(facts["limiter"] or UNKNOWN, facts["host_resource"]).words
        return f"Its GPUs are busy {words.amount(facts['gpu_percent'], '%')} of the time, limited by {limit}."
    names = BEHAVIOURS[workload].traits if workload in BEHAVIOURS else tuple(TRAITS)
    seen = [
        f"{TRAITS[name].label.lower()} {TRAITS[name].format_value(facts[name])}"
        for name in names
        if facts[name] is not None
    ]
    if not seen:
        return f"Its use of the CPUs is most like that of the {workload} trials."
    lead = ""
    if workload == "deadlock":
        moved, stalled = (
            words.duration(round(facts[name], 1)) for name in ("moved_seconds", "stalled_seconds")
        )
        ended_well = ", though it then ended normally and may only have waited" * (facts["exit_status"] == 0)
        lead = f"It stopped within {moved} and then stood still for {stalled}{ended_well}. "
        lead += "Its JVM has threads blocked on two or more monitors. " * facts["on_monitors"]
    elif workload == "cpu_bound":
        lead = "It keeps its CPUs busy, though this data cannot tell computing from spinning or waiting for memory. "
    elif workload == "error":
        since = (
            f"after {words.duration(round(worked, 1))}"
            if (worked := facts["worked_seconds"])
            else "from the start"
        )
        lead = f"It keeps waking but does little, {since}. "
    elif workload == "mem_bound" and facts["faults_per_cpu_second"] is not None:
        lead = f"It takes {words.figure(facts['faults_per_cpu_second'])} page faults per CPU second. "
    status = "" if facts["exit_status"] is None else f" It ended with status {facts['exit_status']}."
    return f"{lead}Measured: {', '.join(seen)}.{status}"


def diagnose(model: Model, units: pl.DataFrame, facts: Facts) -> tuple[str, float | None, str]:
    """A trial's class, the model's confidence in it, and the reason."""
    # The threads that feed a GPU say little, unless the model has learnt the user's own labels from such trials.
    if _gpus_set_the_pace(facts) and set(model.classes) <= set(BEHAVIOURS):
        return GPU_BOUND, round(facts["gpu_percent"] / 100, 6), evidence(GPU_BOUND, facts)
    if missing := sorted(set(model.features) - set(models.complete(units, model.features))):
        return UNKNOWN, None, f"The model needs {words.listing(missing)}, which the trial lacks."
    probabilities = model.probabilities(units).mean(axis=0)
    second, first = (model.classes[index] for index in np.argsort(probabilities)[-2:])
    confidence = round(float(probabilities.max()), 6)
    if reason := _outside_scope(model, facts) or _unlike(model, units, first):
        return UNKNOWN, None, reason
    if confidence < MIN_CONFIDENCE:
        return UNKNOWN, None, f"It lies between {first} and {second}. {evidence(UNKNOWN, facts)}"
    return first, confidence, evidence(first, facts)


def _outside_scope(model: Model, facts: Facts) -> str | None:
    if not set(model.classes) <= set(BEHAVIOURS):
        return None
    if facts.get("sampled_cpu_seconds") == 0 and facts["only_mains"] and facts["stalled_percent"] == 100:
        return "It never used the CPU and started no thread, so a sleep cannot be told from a hang."
    return None


def _unlike(model: Model, units: pl.DataFrame, workload: str) -> str | None:
    """Say so if a feature lies far outside what the class's own trials showed."""
    traits = tuple(name for name in model.features if name in TRAITS)
    # Without traits the CPUs' mean shares serve, which also run from 0 to 1 once divided.
    features = traits or tuple(name for name in model.features if name.endswith("_percent_mean"))
    if not features:
        return None
    divisor = 1 if traits else 100
    known = model.known.filter(workload=workload)
    seen, own = levels(known, features) / divisor, levels(units, features).mean(axis=0) / divisor
    excess = np.maximum(own - seen.max(axis=0), seen.min(axis=0) - own)
    if excess.max() <= MAX_EXCESS:
        return None
    name = features[int(excess.argmax())]
    format_value = TRAITS[name].format_value if traits else lambda value: words.amount(value, "%")
    low, high = (format_value(value) for value in np.quantile(known[name].to_numpy(), [0, 1]))
    return (
        f"It is unlike any trial that the model has seen. The nearest class is {workload}, but its "
        f"{models.label(name).lower()} is {format_value(float(units[name].to_numpy().mean()))} and theirs {low} to {high}."
    )
