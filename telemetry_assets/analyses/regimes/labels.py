"""What a period's means say about the work in it. Each resource is compared with the level that counts as full."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from telemetry_assets.analyses.regimes.gauges import GAUGES, POWER
from telemetry_assets.signals.traces import Values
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
    "requests": 1.0,
}
# Work with fewer threads than the machine has is still bound by the CPU, if nothing else is half full.
_ONLY_BUSY_FROM, _OTHERS_BELOW = 35.0, 0.5
_IDLE_LOAD = 0.3
_SHOWN = ("cpu_percent", "gpu_percent", "memory_percent", "disk_busy_percent", POWER)


class Labels(NamedTuple):
    """For each period, its regime, the gauge that decides it or "", and the level from which that gauge is full."""

    regime: NDArray[np.object_]
    decider: NDArray[np.object_]
    full_from: Values


def _limits(means: Mapping[str, Values]) -> dict[str, tuple[str, Values | float]]:
    """Each gauge's regime, and the level from which it holds. That is NaN where the gauge cannot tell."""
    low, high = _GIGABIT_CEILING
    traffic, link = np.fmax(means["received"], means["sent"]), means["link"]
    at_ceiling = np.where((low <= traffic) & (traffic <= high), low, np.nan)
    network = "network-bound", np.where(link > 0, _FULL_LINK_SHARE * link, at_ceiling)
    disk = "I/O-bound", np.where(np.isnan(means["disk_busy_percent"]), _DISK_BYTES, np.nan)
    return {**_BOUND_FROM, "received": network, "sent": network, "disk_read": disk, "disk_written": disk}


def label(means: Mapping[str, Values]) -> Labels:
    """`means` has each gauge's mean in each period, or NaN where it was not read."""
    unread = np.full_like(next(iter(means.values())), np.nan, float)
    means = defaultdict(lambda: unread, means)
    cpu, limits = means["cpu_percent"], _limits(means)
    sees_use = ~np.isnan(np.fmax(cpu, means["gpu_percent"]))
    works = np.any([means[name] >= level for name, level in _IDLE_BELOW.items()], axis=0)
    works |= np.isnan(cpu) & (means["load"] >= _IDLE_LOAD)
    idle = (sees_use | ~np.isnan(means["load"])) & ~works

    levels = np.array([np.zeros(len(unread)) + level for _, level in limits.values()])
    fullness = np.fmax(np.array([means[name] for name in limits]) / levels, 0)
    memory_row, cpu_row = map(list(limits).index, ("memory_percent", "cpu_percent"))
    memory_full, cpu_full = fullness[[memory_row, cpu_row]] >= 1
    # A processor that feeds a busy GPU, or works through a full memory, is busy too.
    fullness[[memory_row, cpu_row]] = 0
    fullest = fullness.max(0)
    cpu_full |= (cpu >= _ONLY_BUSY_FROM) & (fullest < _OTHERS_BELOW)
    row = np.where(fullest >= 1, fullness.argmax(0), np.where(memory_full, memory_row, cpu_row))
    bound = ~idle & ((fullest >= 1) | memory_full | cpu_full)
    regimes = np.array([IDLE, MIXED, UNLABELLED, *(regime for regime, _ in limits.values())], object)
    outcome = np.where(bound, 3 + row, np.where(idle, 0, 2 - sees_use))
    return Labels(
        regimes[outcome], np.array(["", "", "", *limits], object)[outcome], levels[row, np.arange(len(row))]
    )


def _amounts(values: pl.Series, unit: str) -> pl.Series:
    distinct = values.drop_nulls().unique()
    spelled = [amount(value, unit) for value in distinct]
    return values.replace_strict(distinct, spelled, default=None, return_dtype=pl.String)


def with_evidence(periods: pl.DataFrame) -> pl.DataFrame:
    """Put the figures behind each label into words. `periods` has all gauges, and the columns of `Labels`."""

    def figure(name: str) -> pl.Expr:
        gauge = GAUGES[name]
        return f"{gauge.label} " + pl.lit(_amounts(periods[name].round(1), gauge.unit))

    def deciding(name: str) -> pl.Expr:
        bound = "bound from " + pl.lit(_amounts(periods["full_from"], GAUGES[name].unit))
        if name in ("received", "sent"):
            assumed = bound + ", if the link carries 1 Gbit/s"
            bound = pl.when(pl.col("link") > 0).then(bound).otherwise(assumed)
        alone = pl.lit("no other recorded resource is busy")
        reason = pl.when(pl.col(name) >= pl.col("full_from")).then(bound).otherwise(alone)
        return pl.when(decider=name).then(pl.format("{} ({})", figure(name), reason))

    figures = [deciding(name) for name in periods["decider"].unique() if name]
    figures.append(pl.when(pl.col("cpu_percent").is_null()).then(figure("load")))
    figures += [pl.when(pl.col("decider") != name).then(figure(name)) for name in _SHOWN]
    return periods.with_columns(evidence=pl.concat_str(figures, separator=", ", ignore_nulls=True))
