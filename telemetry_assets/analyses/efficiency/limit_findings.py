"""Findings on what holds working GPUs back: their limiter, the stalls of their jobs, and their power."""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.efficiency import totals as sums
from telemetry_assets.analyses.efficiency.limiter import to_collect
from telemetry_assets.analyses.efficiency.parts import (
    FORGOTTEN_HOURS,
    NOTABLE_SHARE,
    WARNING_SHARE,
    WIDESPREAD_SHARE,
    Confidence,
    Part,
)
from telemetry_assets.analyses.efficiency.totals import (
    BOTTLENECKED,
    IDLE,
    STARVED,
    WORKING,
    Efficiency,
    hours,
)
from telemetry_assets.analyses.shared.base import Finding, Measure
from telemetry_assets.analyses.shared.limiters import LIMITERS, described
from telemetry_assets.analyses.shared.naming import called, when
from telemetry_assets.catalogue.gpu_models import EFFICIENT_FROM_PIF, WORKING_TENSOR_PERCENT
from telemetry_assets.words import amount, count, duration, listing, percent

_LIMITER, _STALLED = pl.col("limiter"), pl.col("stalled")
# For each cause of stalls, what points to it and what to do.
_CAUSES = {
    "checkpoint": (
        "The stops recur at regular intervals, as checkpoints written by one rank do.",
        "Save less often or asynchronously, or let every rank write its own shard. If the job does not save then, "
        "look for other work that one rank does alone, such as evaluation.",
    ),
    "straggler": (
        "It is always the same GPU, with no schedule: a straggler.",
        "Check that card's throttling and errors, its rank's CPU binding and its share of the work. "
        "If it stays behind on other jobs, take it out of service.",
    ),
    "input_starvation": (
        "The GPUs take turns to stop, as they do when their input arrives late.",
        "Profile the job's input path: add loader workers and prefetching, and even out the size of the batches.",
    ),
    "unknown": (
        "That is too seldom to tell a checkpoint from a straggler.",
        "Read that rank's log at those times, or record for longer.",
    ),
}
# Less of a job's time than this is not worth a finding.
_MIN_STALLED_SHARE = 0.01


def _leading(states: pl.DataFrame, column: str) -> str | None:
    weights = states.group_by(column).agg(pl.col("weight").sum().round(6))
    return weights.sort("weight", column, descending=[True, False])[column][0]


def _limited(part: Part, limiter: str) -> tuple[str, str]:
    """What limits a part, in words, and the advice, which names the fields that would say more."""
    resource = _leading(part.states, "host_resource")
    words, advice = described(limiter, resource)
    if limiter == "unknown" and (fields := part.states.select(to_collect()).item()):
        advice = f"Collect {fields} to see what limits them. Sound code can draw little too."
    if limiter == "host" and not resource and not part.states["host_seen"].any():
        advice += " Collect node_exporter's CPU, disk and network metrics to see which it is."
    return words, advice


def _bottlenecked(states: pl.DataFrame, limiter: str) -> Finding | None:
    """Only time that could be won back has a cost. Other limiters explain the low power."""
    where = BOTTLENECKED & ~_STALLED & (limiter == _LIMITER)
    part = Part(states, where)
    share = part.share_of(pl.col("class").is_not_null() & ~IDLE)
    groups = states.group_by("cluster", "model").agg(part=hours(where), whole=hours())
    whole_group = groups.filter(pl.col("part") >= pl.max_horizontal(FORGOTTEN_HOURS, pl.col("whole") / 2))
    if not part.gpus or (share < WIDESPREAD_SHARE and whole_group.is_empty()):
        return None
    words, advice = _limited(part, limiter)
    waits = limiter in ("host", "communication", "unknown")
    confidence: Confidence = "medium" if limiter == "unknown" else "high"
    if limiter == "unknown" and (part.facts["tensor_activity_percent"] or 0) >= WORKING_TENSOR_PERCENT:
        confidence = "low"
    evidence = part.evidence()
    if part.share_with(pl.col("limit_source") == "registry") and limiter in ("host", "unknown"):
        evidence += " The power limit is the registry's; a lower cap on the cards would look the same."
    saved, target = amount(part.facts["recoverable"], "GPU-hours"), percent(EFFICIENT_FROM_PIF)
    gain = f" If work follows power, it would take {saved} less at {target} of the limit."
    return part.finding(
        limiter != "unknown",
        part.facts["recoverable"],
        describes=not waits,
        confidence=confidence,
        code="bottlenecked_gpus",
        costed_by=("io_bottleneck",) if limiter in ("host", "unknown") else (),
        subject=listing(part.worst("model")),
        message=f"{count(part.gpus, 'GPU')} looked busy but drew only {percent(part.facts['pif'])} of the power "
        f"limit {part.size()}, limited by {words}.{gain * (waits and not part.snapshot)}",
        advice=advice,
        evidence=f"{evidence} That is {percent(share)} of the time at work.",
        chart="limiters" if limiter != "unknown" else "intensity",
    )


def _limiters(states: pl.DataFrame) -> Iterator[Finding]:
    for limiter in LIMITERS:
        where = (limiter == _LIMITER) & ~_STALLED
        if limiter == "idle" or states.filter(where).is_empty():
            continue
        if bottleneck := _bottlenecked(states, limiter):
            yield bottleneck
            # Starvation also shows as low utilization. Another limiter is described only once.
            if limiter == "host":
                where &= ~BOTTLENECKED
            elif Part(states, where).share_with(BOTTLENECKED) >= 0.5:
                continue
        if limiter not in ("host", "memory_bandwidth", "communication"):
            continue
        part = Part(states, where & STARVED if limiter == "host" else where)
        share = part.share_of(WORKING)
        if share < (WARNING_SHARE if limiter == "host" else WIDESPREAD_SHARE):
            continue
        words, advice = _limited(part, limiter)
        busy = part.facts["utilization_percent"] or part.facts["engine_activity_percent"] or 0
        yield part.finding(
            True,
            part.facts["hours"] and part.facts["hours"] * (1 - busy / 100),
            describes=limiter != "host",
            confidence="medium",
            code="starved_gpus" if limiter == "host" else "gpu_limiter",
            subject=listing(part.worst()),
            message=f"{part.who()} {'was' if part.gpus == 1 else 'were'} limited by {words} {part.size()}, at "
            f"{amount(busy, '%')} utilization: {percent(share)} of the time at work.",
            advice=advice,
            chart="limiters",
        )


def _stalls(work: Efficiency) -> Iterator[Finding]:
    states = work.totals.states
    for (cause,), stalls in work.totals.stalls.group_by("cause", maintain_order=True):
        gpus = stalls["members"].explode().unique().sort()
        lost = float(stalls["lost_gpu_hours"].sum())
        share = lost / states.filter(pl.col("gpu").is_in(gpus.implode())).select(hours()).item()
        if share < _MIN_STALLED_SHARE and lost < FORGOTTEN_HOURS:
            continue
        behind = stalls.group_by("entity").agg(pl.sum("seconds")).sort(-pl.col("seconds"), "entity")["entity"]
        who, (sign, advice) = listing(list(map(called, behind))), _CAUSES[str(cause)]
        verb = "stopped" if stalls["stopped"].sum() > stalls.height / 2 else "fell behind"
        times = "once" if stalls.height == 1 else f"{stalls.height:,} times"
        typical = stalls.select(pl.col("seconds", "waiting_percent", "waiting_watts").median()).row(0)
        yield Finding(
            "gpu_stalls",
            "warning" if share >= NOTABLE_SHARE else "info",
            listing(behind.to_list()),
            f"{who} {verb} {times} while the job's other GPUs waited: "
            f"{duration(float(stalls['seconds'].sum()))} in all. {sign}",
            advice,
            f"The first stall began at {when(stalls['start'][0])}, and the median one lasted {duration(typical[0])}. The "
            f"GPUs that waited read {amount(typical[1], '%')} utilization at {amount(typical[2], 'W')} each.",
            cost=lost,
            cost_unit="GPU-hours",
            share=min(share, 1.0),
            share_of="the job's GPU time",
            confidence="medium",
            chart="stalls",
            members=tuple(dict.fromkeys([*behind, *work.cards["entity"].gather(gpus)])),
        )


def _capped(states: pl.DataFrame) -> Iterator[Finding]:
    part = Part(states, pl.col("capped"))
    if (share := part.share_of(WORKING | pl.col("capped"))) >= NOTABLE_SHARE:
        yield part.finding(
            False,
            describes=True,
            confidence="high",
            code="power_capped_gpus",
            subject=listing(part.worst()),
            message=f"{part.who()} ran at the power cap {part.size()}: {percent(share)} of the time at work.",
            advice=LIMITERS["power_cap"].advice,
            chart=("power", "limiters"),
        )


def _budget(work: Efficiency) -> Iterator[Finding]:
    budget, power = work.settings.power_budget_watts, work.totals.power
    if not budget or power.is_empty() or work.mixed_clocks:
        return
    peak = power.sort("power_watts", maintain_order=True).row(-1, named=True)
    watts, gpus = peak["power_watts"], work.cards.filter("has_power", trial=peak["trial"])["entity"]
    over = float(power.filter(pl.col("power_watts") > budget)["seconds"].sum())
    lasted = (
        f" They were above it for {duration(over)}."
        if over and not sums.is_snapshot(work.totals.states)
        else ""
    )
    yield Finding(
        "gpu_power_budget",
        "warning" if over else "info",
        "all GPUs",
        f"The GPUs peaked at {amount(watts, 'W')}, {amount(abs(watts - budget), 'W')} {'over' if over else 'under'} "
        f"the budget of {amount(budget, 'W')}.{lasted}",
        f"A cap of {amount(budget / len(gpus), 'W')} per GPU (`nvidia-smi -pl`) would keep them within it."
        if over
        else "Allow for spikes that are shorter than the time between readings.",
        f"The sum over {count(len(gpus), 'GPU')} in steps of {duration(peak['seconds'])}. "
        f"The peak was at {when(peak['time'])}.",
        confidence="high",
        chart="power",
        members=tuple(gpus),
        key_figure=not over,
    )


def findings(work: Efficiency) -> Iterator[Finding]:
    yield from _stalls(work)
    yield from _limiters(work.totals.states)
    yield from _capped(work.totals.states)
    yield from _budget(work)


def measures(work: Efficiency) -> Iterator[Measure]:
    states, power = work.totals.states, work.totals.power
    yield Measure(
        "gpu_limiter", "GPU limiter", verdict=work.summary["limiter"].cast(pl.String).mode().sort()[0]
    )
    if power.height and not work.mixed_clocks:
        yield Measure("gpu_peak_power_watts", "Peak power of all GPUs", max(power["power_watts"]), "W")
    if (known := states.drop_nulls("capped")).height:
        share = Part(known, pl.col("capped")).share
        yield Measure("gpu_power_capped_percent", "GPU time at the power cap", 100 * share, "%")
