"""What GPU time and energy are wasted on, and how sure we can be of it."""

import math
from collections.abc import Iterator
from typing import Literal

import polars as pl

from telemetry_assets.analyses.efficiency import limit_findings
from telemetry_assets.analyses.efficiency import totals as sums
from telemetry_assets.analyses.efficiency.cards import unknown_limits
from telemetry_assets.analyses.efficiency.parts import (
    BRIEF_SECONDS,
    FORGOTTEN_HOURS,
    FORGOTTEN_SHARE,
    GLIMPSE_SECONDS,
    NOTABLE_SHARE,
    WARNING_SHARE,
    WIDESPREAD_SHARE,
    Part,
    place,
)
from telemetry_assets.analyses.efficiency.tables import POWER_LIMITS
from telemetry_assets.analyses.efficiency.totals import IDLE, Totals, hours, mean
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.analyses.shared.statistics import mean_estimate
from telemetry_assets.catalogue import gpu_models
from telemetry_assets.signals.clocks import needs_zone
from telemetry_assets.words import amount, count, figure, listing, percent

_ALWAYS = 0.95
_WORKLESS, _PARKED = pl.col("workless"), pl.col("parked").fill_null(False)
# A measure's name, label and unit, its column and the factor on that, and its good direction.
_MEANS: tuple[tuple[str, str, str, str, int, Literal["lower", "higher"]], ...] = (
    ("gpu_utilization_percent", "GPU utilization", "%", "utilization_percent", 1, "higher"),
    ("gpu_rfu_percent", "GPU power over its limit (RFU)", "%", "pif", 100, "higher"),
    ("gpu_gap_percent", "GPU utilization minus RFU", "points", "gap_percent", 1, "lower"),
)


def _namespaces(rows: pl.DataFrame) -> list[str]:
    return [place(row, "cluster", "namespace") for row in rows.iter_rows(named=True)]


def _lead(leaders: pl.DataFrame) -> str:
    """The start of a sentence on who has the most of something."""
    names = listing(_namespaces(leaders))
    return f"The namespace {names} has" if leaders.height == 1 else f"The namespaces {names} tie for"


def _wasted(work: sums.Efficiency) -> Iterator[Finding]:
    """A key figure, since the idle time and the starved time each have a finding that bears their cost."""
    rows = sums.by_namespace(work).filter(pl.col("wasted_gpu_hours") > 0)
    idle, starved = (float(rows[f"{name}_gpu_hours"].sum()) for name in ("idle", "starved"))
    held = float(work.totals.holders["seconds"].sum()) / 3600
    if sums.is_snapshot(work.totals.states) or rows.is_empty() or idle + starved < NOTABLE_SHARE * held:
        return

    def priced(gpu_hours: float) -> str:
        rate, currency = work.price
        cost = "" if rate is None else f", which cost {f'{rate * gpu_hours:,.2f} {currency}'.strip()}"
        return amount(gpu_hours, "GPU-hours") + cost

    leaders = rows.filter(rank=1)
    yield Finding(
        "wasted_gpu_hours",
        "info",
        listing(_namespaces(leaders)),
        f"Pods held GPUs idle or starved for {priced(idle + starved)}. {_lead(leaders)} the most: "
        f"{priced(leaders['wasted_gpu_hours'][0])}{' each' * (leaders.height > 1)}.",
        "Start with the namespaces at the top of `gpu_namespaces`."
        + " Set billing.price_per_gpu_hour to price this time." * (work.price.per_gpu_hour is None),
        f"Of {amount(held, 'GPU-hours')} held, {figure(idle)} were under {gpu_models.IDLE_BELOW_PERCENT}% "
        f"utilization and {figure(starved)} were limited by the host.",
        chart="idle-holders",
        members=tuple(_namespaces(rows)),
        key_figure=True,
    )


def _allocated_idle(totals: Totals) -> Iterator[Finding]:
    part = Part(totals.states, _WORKLESS & pl.col("allocated"))
    idle = pl.col("idle")
    pods = (
        totals.holders.group_by("cluster", "namespace", "pod", maintain_order=True)
        .agg(idle=(pl.col("weight") * _WORKLESS).sum() / 3600, held=pl.sum("weight") / 3600)
        .filter(idle > 0)
        .sort(-idle.round(9), "cluster", "namespace", "pod")
    )
    forgotten = pods.filter(idle >= FORGOTTEN_HOURS, idle >= FORGOTTEN_SHARE * pl.col("held"))
    share = part.share_of(pl.col("allocated"))
    if share < NOTABLE_SHARE and forgotten.is_empty():
        return
    namespaces = pods.group_by("cluster", "namespace", maintain_order=True).agg(idle.sum())
    leaders = namespaces.filter(idle >= (1 - sums.TIE_SHARE) * idle.max()).sort("cluster", "namespace")
    names = [place(row, "cluster", "namespace", "pod") for row in pods.iter_rows(named=True)]
    most = "" if part.snapshot else f" ({amount(max(leaders['idle']), 'GPU-hours')})"
    yield part.finding(
        share >= WARNING_SHARE,
        code="allocated_idle_gpus",
        subject=listing(_namespaces(leaders)),
        message=f"{count(part.gpus, 'GPU')} stood allocated but idle {part.size()}: {percent(share)} of the "
        f"allocated GPU time. {_lead(leaders)} the most idle time{most}.",
        advice=f"Ask the owners whether they still need them, starting with {listing(names)}. An idle timeout "
        "for notebooks, and scaling idle services to zero, keep it from coming back.",
        chart="idle-holders",
        members=(*part.worst(), *names),
    )


def _holding_memory(totals: Totals) -> Iterator[Finding]:
    """The time that pods held is costed as `allocated_idle_gpus`, so it is only described here."""
    for allocated in (False, True):
        holds = _WORKLESS & _PARKED & (pl.col("allocated") == allocated)
        part = Part(totals.states, holds)
        long = (hours(holds) >= FORGOTTEN_HOURS) & (hours(holds) >= WIDESPREAD_SHARE * hours())
        forgotten = totals.states.group_by("gpu").agg(long=long)["long"].any()
        if not part.gpus or (part.share < NOTABLE_SHARE and not forgotten and not part.snapshot):
            continue
        yield part.finding(
            part.share >= WARNING_SHARE,
            describes=allocated,
            code="idle_gpus_holding_memory",
            subject=listing(part.worst()),
            message=f"{part.who()} held {figure(part.facts['memory_used_bytes'] / 2**30)} GiB of memory"
            f"{' each, on average,' if part.gpus > 1 else ''} and did no work {part.size()}.",
            advice="A loaded model without traffic, an open notebook and a stalled job all look like this. "
            "`nvidia-smi` names the process, and its log or its owner can tell whether it is still needed.",
            chart="classes",
        )
        return


def _unused(totals: Totals) -> Iterator[Finding]:
    """Cards that never work are a finding. Idle time between jobs only describes the fleet."""
    free = _WORKLESS & ~pl.col("allocated") & ~_PARKED
    weight = pl.col("weight")
    always = (weight * free).sum().over("entity") >= _ALWAYS * weight.sum().over("entity")
    part = Part(totals.states, free & always)
    if describes := not part.gpus or part.glimpse:
        part = Part(totals.states, free)
        if part.share < WIDESPREAD_SHARE:
            return
    state = "idle with no pod" if totals.holders.height else "idle"
    yield part.finding(
        False,
        describes=describes,
        code="idle_gpus",
        subject="all GPUs" if describes else listing(part.worst()),
        message=f"{part.who()} stood {state}{'' if describes else ' throughout,'} {part.size()}: "
        f"{percent(part.share)} of all GPU time.",
        advice="If no work waits for them, use fewer GPUs or power nodes down. If work does wait, find what "
        "keeps it from them.",
        chart="classes",
    )


def _lightly_used(totals: Totals) -> Iterator[Finding]:
    weight = pl.col("weight")
    light = (mean("utilization_percent") < gpu_models.IDLE_BELOW_PERCENT) & (weight.sum() >= BRIEF_SECONDS)
    working = (weight * _WORKLESS).sum() < WIDESPREAD_SHARE * weight.sum()
    part = Part(totals.states, (light & working).over("gpu") & ~_WORKLESS)
    if part.gpus:
        yield part.finding(
            False,
            describes=True,
            confidence="medium",
            code="lightly_used_gpus",
            subject=listing(part.worst()),
            message=f"{part.who()} had work, but at only {amount(part.facts['utilization_percent'], '%')} "
            f"utilization, {part.size()}.",
            advice="If its memory and latency allow, such work can share a card through MIG or time slicing.",
            chart="classes",
        )


def _throttled(totals: Totals) -> Iterator[Finding]:
    part = Part(totals.states, pl.col("throttled"))
    if not part.gpus:
        return
    share = (pl.col("weight") * pl.col("throttled")).sum() / pl.sum("weight")
    worst = totals.states.group_by("gpu").agg(share=share).select(pl.max("share")).item()
    yield part.finding(
        worst >= NOTABLE_SHARE,
        confidence="high",
        code="throttled_gpus",
        subject=listing(part.worst()),
        message=f"Heat or a hardware brake throttled {count(part.gpus, 'GPU')} {part.size()}; the worst in "
        f"{percent(worst)} of its readings.",
        advice=f"Check the cooling and power supply of {listing(part.worst('host'))}. One slow card holds back "
        "every card of its job.",
        chart="over-time",
    )


def _xid_errors(errors: pl.DataFrame, cards: pl.DataFrame) -> Iterator[Finding]:
    if errors.is_empty():
        return
    errors = errors.join(cards, on="gpu").sort("time", "gpu")
    codes = errors["code"].unique().sort().to_list()
    meanings = gpu_models.XID_MEANINGS
    spelled = [f"{code} ({meanings[code]})" if code in meanings else str(code) for code in codes]
    by_application = pl.col("code").is_in(gpu_models.APPLICATION_XIDS)
    suspect = errors.filter(~by_application)["host"].unique(maintain_order=True)
    first = errors.row(0, named=True)
    yield Finding(
        "new_xid_errors",
        "warning" if len(suspect) else "info",
        listing(errors["entity"].unique(maintain_order=True).to_list()),
        f"{count(errors['gpu'].n_unique(), 'GPU')} logged {count(errors.height, 'new XID error')}: {listing(spelled)}.",
        f"Drain {listing(suspect.to_list())} and run `dcgmi diag` there."
        if len(suspect)
        else "These codes usually come from the application: read the logs of the jobs that ran then.",
        f"The first was on {first['entity']} at {first['time']:%Y-%m-%d %H:%M} UTC. A code that stood from the "
        "start is not counted, and the same code twice in a row cannot be seen.",
        confidence="high",
        members=tuple(errors["entity"]),
    )


def _unclear_scale(source: str) -> Finding:
    return Finding(
        "gpu_utilization_unclear",
        "warning",
        source,
        f"{source} never passes 1 while its GPUs draw the power of work. It may be a fraction and not a "
        "percentage, so it is left out and those GPUs get no class.",
        f'If 1 means fully busy, set `metrics."{source}".unit = "ratio"`, and drop any % from the header.',
        f"A card with a utilization of at most 1% reached {percent(gpu_models.MODERATE_FROM_PIF)} of its power limit.",
    )


def _measures(totals: Totals) -> Iterator[Measure]:
    for name, label, unit, source, scale, better in _MEANS:
        if (value := totals.states.select(mean(source)).item()) is None:
            continue
        line = totals.timeline.group_by("trial", "bucket").agg(mean(source)).sort("trial", "bucket")
        estimate = mean_estimate(scale * line[source].to_numpy())
        error, n = estimate.standard_error, round(estimate.n_effective)
        yield Measure(name, label, scale * value, unit, error, n, better)
    if totals.holders.height and totals.states["class"].count() and not sums.is_snapshot(totals.states):
        yield _idle_hours(totals.states)


def _idle_hours(states: pl.DataFrame) -> Measure:
    """The error comes from the spread between cards, since a forgotten card is idle throughout."""
    cards = states.group_by("gpu", maintain_order=True).agg(hours=hours(IDLE & pl.col("allocated")))
    each = cards["hours"].drop_nulls().to_numpy()
    error = float(each.std(ddof=1)) * math.sqrt(len(each)) if len(each) > 1 else None
    name, label = "allocated_idle_gpu_hours", "GPUs allocated but idle"
    return Measure(name, label, float(each.sum()), "GPU-hours", error, len(each), "lower", total=True)


def _limits(cards: pl.DataFrame) -> str | None:
    lacks = {
        "utilization": ~cards["has_utilization"],
        "power": ~cards["has_power"],
        "a power limit or known model": cards["has_power"] & cards["limit_source"].is_null(),
    }
    sizes = {what: mask.sum() for what, mask in lacks.items() if mask.any()}
    named = [f"{size:,} of {cards.height:,} GPUs lack {what}" for what, size in sizes.items()]
    return f"{'; '.join(named)}." if named else None


def _examined(states: pl.DataFrame) -> Iterator[str]:
    if sums.seconds_per_gpu(states) >= GLIMPSE_SECONDS:
        if states["utilization_percent_weight"].sum():
            yield "GPUs left idle"
        if states["throttled"].count():
            yield "throttled GPUs"


def conclude(work: sums.Efficiency) -> Conclusions:
    found = list(map(_unclear_scale, work.fractions))
    for finder in (_allocated_idle, _holding_memory, _unused, _lightly_used, _throttled):
        found += finder(work.totals)
    found += limit_findings.findings(work)
    found += _wasted(work)
    found += _xid_errors(work.xid_errors, work.cards)
    causes = list(unknown_limits(work.cards, work.settings))
    detail = f"Power intensity is left empty where the power limit is unknown: {'; '.join(causes[:3])}."
    checks = [POWER_LIMITS.unless(causes, detail)] if work.cards["has_power"].any() else []
    limits = (_limits(work.cards), needs_zone("the chart over time") if work.mixed_clocks else None)
    return Conclusions(
        found,
        [*_measures(work.totals), *limit_findings.measures(work)],
        checks,
        " ".join(filter(None, limits)) or None,
        _examined(work.totals.states),
    )
