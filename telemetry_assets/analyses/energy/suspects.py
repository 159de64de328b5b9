"""Readings, machines and settings that would make a total wrong if they were taken at their word."""

import re
from collections.abc import Sequence

import polars as pl

from telemetry_assets.analyses.energy.coverage import is_sum
from telemetry_assets.analyses.energy.doubts import MAX_MACHINE_WATTS, Doubt
from telemetry_assets.analyses.energy.idle import idle_setting, idle_setting_fits
from telemetry_assets.analyses.energy.nesting import Layout
from telemetry_assets.settings.energy import EnergySettings
from telemetry_assets.words import amount, listing

_SPIKE_FACTOR = 20
_SAME_SUM = 0.02


def with_levels(meters: pl.DataFrame, readings: pl.DataFrame) -> pl.DataFrame:
    """Add each meter's mean `level`, and any `spike`."""
    value = pl.col("value")
    stands_out = (value.max() > MAX_MACHINE_WATTS) & (
        value.max() > _SPIKE_FACTOR * value.filter(value > 0).median()
    )
    levels = readings.group_by("series").agg(level=value.mean(), spike=pl.when(stands_out).then(value.max()))
    return meters.join(levels, on="series", how="left", maintain_order="left")


def _hosts(meters: pl.DataFrame) -> str:
    return listing(meters["host"].unique().sort().to_list())


def spike_doubts(meters: pl.DataFrame) -> list[Doubt]:
    spiked = meters.filter("counted").drop_nulls("spike")
    if spiked.is_empty():
        return []
    highest = amount(spiked.select(pl.max("spike")).item(), "W")
    problem = f"The power of {_hosts(spiked)} leaps to {highest}, over {_SPIKE_FACTOR} times its median."
    return [Doubt(problem, "That is counted. If it is a fault of the meter, remove those readings.")]


def sum_doubts(meters: pl.DataFrame) -> list[Doubt]:
    """A host that is named like a sum and is none, or that equals the others' sum under a name unlike theirs."""
    doubts = []
    joules = pl.col("joules")
    for trial in meters.filter(joules > 0).partition_by("trial"):
        hosts = trial.filter("counted").group_by("host").agg(joules.sum()).sort("joules", "host").rows()
        total = sum(own for _, own in hosts)
        sums = trial.filter(is_sum(pl.col("host")) & ~pl.col("counted").any().over("host"))
        for host, own in sums.group_by("host").agg(joules.max()).sort("host").rows():
            if total and abs(own - total) > _SAME_SUM * total:
                problem = f"{host} is left out as a sum of the other machines, but differs from their sum."
                cure = f'If it is a meter of its own, rename it with `energy.same_host."{host}"`.'
                doubts.append(Doubt(problem, cure))
        if len(hosts) > 2 and abs(2 * hosts[-1][1] - total) <= _SAME_SUM * hosts[-1][1]:
            *stems, largest = (re.sub(r"\d+", "", host) for host, _ in hosts)
            if largest not in stems:
                problem = f"{hosts[-1][0]} used as much as all other machines together, and may be their sum."
                cure = f'If so, set `energy.same_host."{hosts[-1][0]}" = "total"` to leave it out.'
                doubts.append(Doubt(problem, cure))
    return list(dict.fromkeys(doubts))


def setting_doubts(settings: EnergySettings, meters: pl.DataFrame, layouts: Sequence[Layout]) -> list[Doubt]:
    """Entries of `energy.count` and `energy.idle_watts` that do not fit the meters."""
    doubts = []
    matched = {name for layout in layouts for name in layout.matched}
    if strangers := [name for name in settings.count if name not in matched]:
        names = listing(meters["source"].unique().sort().to_list(), 8)
        problem = f"No meter matches {listing(strangers)} in `energy.count`."
        doubts.append(Doubt(problem, f"Choose among {names}.", withholds=True))
    if nested := sorted({pair for layout in layouts for pair in layout.nested}):
        problem = f"`energy.count` adds meters that lie inside one another: {listing(nested)}."
        # Who names both may know better, as where a machine's meter does not feed its GPUs.
        by_wildcard = any("*" in name for name in settings.count)
        doubts.append(Doubt(problem, "List only the outer ones, or leave it unset.", withholds=by_wildcard))
    domains = sorted(set(meters["domain"].drop_nulls()))
    if strangers := sorted(set(settings.idle_watts) - set(domains)):
        problem = f"`energy.idle_watts` names {listing(strangers)}, which is no domain here."
        doubts.append(Doubt(problem, f"Choose among {listing(domains, 8)}."))
    told = idle_setting(settings)
    if (below := meters.filter(pl.col("kind") != "pod", ~idle_setting_fits(told))).height:
        problem = f"`energy.idle_watts` is above the mean power of {_hosts(below)}, and is not used there."
        doubts.append(Doubt(problem, "Give the idle power of one meter, in watts."))
    return doubts
