"""What a period's means say about the work in it. Each resource is compared with the level that counts as full."""

from collections.abc import Mapping

from telemetry_assets.analyses.regimes.gauges import GAUGES, POWER
from telemetry_assets.words import amount

IDLE, MIXED, UNLABELLED = "idle", "mixed", "unlabelled"
# In these the processors have no work, or wait for it.
UNPRODUCTIVE = (IDLE, "I/O-bound", "network-bound")

_BOUND_FROM = {
    "cpu_percent": ("CPU-bound", 70.0),
    "gpu_percent": ("GPU-bound", 60.0),
    "disk_busy_percent": ("I/O-bound", 50.0),
    "iowait_percent": ("I/O-bound", 20.0),
    "io_pressure_percent": ("I/O-bound", 30.0),
    "memory_percent": ("memory-heavy", 70.0),
    "memory_pressure_percent": ("memory-heavy", 10.0),
}
# Half of what a slow disk carries, for machines that do not report busy time.
_DISK_BYTES, _FULL_LINK_SHARE = 100e6, 0.5
# Where the link's speed is unknown, only traffic that sits at the ceiling of a gigabit link suggests one.
_GIGABIT_CEILING = (100e6, 125e6)
_IDLE_BELOW = {
    "cpu_percent": 10.0,
    "gpu_percent": 5.0,
    "disk_busy_percent": 10.0,
    "iowait_percent": 5.0,
    **dict.fromkeys(("disk_read", "disk_written", "received", "sent"), 5e6),
    "memory_pressure_percent": 2.0,
    "io_pressure_percent": 10.0,
}
# Work with fewer threads than the machine has is still bound by the CPU, if nothing else is half full.
_ONLY_BUSY_FROM, _OTHERS_BELOW = 35.0, 0.5
_IDLE_LOAD = 0.3
_SHOWN = ("cpu_percent", "gpu_percent", "memory_percent", "disk_busy_percent", POWER)


def _limits(means: Mapping[str, float]) -> dict[str, tuple[str, float]]:
    limits, (low, high) = dict(_BOUND_FROM), _GIGABIT_CEILING
    if (link := means.get("link", 0)) > 0:
        limits |= dict.fromkeys(("received", "sent"), ("network-bound", _FULL_LINK_SHARE * link))
    elif low <= max(means.get("received", 0), means.get("sent", 0)) <= high:
        limits |= dict.fromkeys(("received", "sent"), ("network-bound", low))
    if "disk_busy_percent" not in means:
        limits |= dict.fromkeys(("disk_read", "disk_written"), ("I/O-bound", _DISK_BYTES))
    return {name: limit for name, limit in limits.items() if name in means}


def label(means: Mapping[str, float]) -> tuple[str, str | None]:
    """The regime, and the gauge that decides it. `means` has the gauges that were read in the period."""
    quiet = _IDLE_BELOW if "cpu_percent" in means else _IDLE_BELOW | {"load": _IDLE_LOAD}
    sees_work = means.keys() & {"cpu_percent", "gpu_percent", "load"}
    if sees_work and all(means[name] < level for name, level in quiet.items() if name in means):
        return IDLE, None
    limits = _limits(means)
    if full := {name: means[name] / level for name, (_, level) in limits.items() if means[name] >= level}:
        # A processor that feeds a busy GPU, or works through a full memory, is busy too.
        decider = max(full, key=lambda name: (name != "cpu_percent", name != "memory_percent", full[name]))
        return limits[decider][0], decider
    others = [
        means[name] / level
        for name, (_, level) in limits.items()
        if name not in ("cpu_percent", "memory_percent")
    ]
    if means.get("cpu_percent", 0) >= _ONLY_BUSY_FROM and max(others, default=0) < _OTHERS_BELOW:
        return limits["cpu_percent"][0], "cpu_percent"
    return (MIXED if means.keys() & {"cpu_percent", "gpu_percent"} else UNLABELLED), None


def evidence(means: Mapping[str, float], decider: str | None) -> str:
    stand_ins = () if "cpu_percent" in means else ("load",)
    names = [name for name in dict.fromkeys((decider, *stand_ins, *_SHOWN)) if name and name in means]
    figures = [f"{GAUGES[name].label} {amount(round(means[name], 1), GAUGES[name].unit)}" for name in names]
    if decider:
        level = _limits(means)[decider][1]
        bound = f"bound from {amount(level, GAUGES[decider].unit)}"
        if decider in ("received", "sent") and not means.get("link", 0) > 0:
            bound += ", if the link carries 1 Gbit/s"
        figures[0] += f" ({bound if means[decider] >= level else 'no other recorded resource is busy'})"
    return ", ".join(figures)
