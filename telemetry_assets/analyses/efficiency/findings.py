"""What GPU time and energy are wasted on, and how sure we can be of it."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import polars as pl

from telemetry_assets.analyses.efficiency import totals as sums
from telemetry_assets.analyses.efficiency.cards import unknown_limits
from telemetry_assets.analyses.efficiency.tables import POWER_LIMITS
from telemetry_assets.analyses.efficiency.totals import BOTTLENECKED, IDLE, Totals, hours, mean
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.analyses.shared.naming import called
from telemetry_assets.analyses.shared.statistics import mean_estimate
from telemetry_assets.catalogue import gpu_models
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.signals.clocks import needs_zone
from telemetry_assets.words import amount, count, duration, figure, listing, percent

Confidence = Literal["high", "medium", "low"]

# Jobs idle for a few percent of their time as they start and stop. Below this share, say nothing.
_NOTABLE_SHARE = 0.05
_WARNING_SHARE = 0.10
_WIDESPREAD_SHARE = 0.25
# In a large fleet, one forgotten pod is a small share and still worth naming.
_FORGOTTEN_SHARE, _FORGOTTEN_HOURS = 0.8, 2.0
_BRIEF_SECONDS, _GLIMPSE_SECONDS = 600, 60
_ALWAYS, _MAX_NAMED = 0.95, 3
_WORKLESS, _PARKED = pl.col("workless"), pl.col("parked").fill_null(False)
# A measure's name, label and unit, its column and the factor on that, and its good direction.
_MEANS: tuple[tuple[str, str, str, str, int, Literal["lower", "higher"]], ...] = (
    ("gpu_utilization_percent", "GPU utilization", "%", "utilization_percent", 1, "higher"),
    ("gpu_rfu_percent", "GPU power over its limit (RFU)", "%", "pif", 100, "higher"),
    ("gpu_gap_percent", "GPU utilization minus RFU", "points", "gap_percent", 1, "lower"),
)


class _Part:
    """The GPU time in which a condition holds, measured against all of it."""

    def __init__(self, states: pl.DataFrame, where: pl.Expr) -> None:
        self.all = states
        self.states = states.filter(where)
        self.gpus = self.states["entity"].n_unique()
        self.snapshot = sums.is_snapshot(states) or not self.states["seconds"].sum()
        self.glimpse = self.snapshot or sums.seconds_per_gpu(states) < _GLIMPSE_SECONDS
        self.share = self.share_of(pl.lit(True))
        self.facts: dict[str, Any] = self.states.select(
            *map(mean, sums.MEANS), hours=hours(), kwh=sums.kwh(), recoverable=sums.recoverable_hours()
        ).row(0, named=True)

    def share_of(self, whole: pl.Expr) -> float:
        return float(self.states["weight"].sum()) / (float(self.all.filter(whole)["weight"].sum()) or 1)

    def share_with(self, condition: pl.Expr) -> float:
        return float(self.states.filter(condition)["weight"].sum()) / float(self.states["weight"].sum())

    def size(self) -> str:
        if self.snapshot:
            watts = self.gpus * (self.facts["power_watts"] or 0)
            return "at the moment of the snapshot" + (f", at {amount(watts, 'W')}" if watts else "")
        energy = f" and {amount(self.facts['kwh'], 'kWh')}" if self.facts["kwh"] else ""
        return f"for {amount(self.facts['hours'], 'GPU-hours')}{energy}"

    def worst(self, key: str = "entity") -> list[str]:
        weights = self.states.group_by(key).agg(pl.col("weight").sum().round(6))
        return weights.sort("weight", key, descending=[True, False])[key].to_list()

    def evidence(self) -> str:
        labels = {"utilization_percent": "utilization", "tensor_activity_percent": "tensor activity"}
        labels |= {"engine_activity_percent": "engine activity"}
        known = (name for name in labels if self.facts[name] is not None)
        means = [f"{labels[name]} {amount(self.facts[name], '%')}" for name in known]
        means += [f"power intensity {figure(self.facts['pif'], 2)}"] if self.facts["pif"] is not None else []
        readings = count(int(self.states["readings"].sum()), "reading")
        return f"{readings} of {count(self.gpus, 'GPU')}, with mean {listing(means, 4)}."

    def _idle_confidence(self) -> Confidence:
        """Utilization is sampled and can miss work. Power and engine activity are second opinions."""
        pif, engine = self.facts["pif"], self.facts["engine_activity_percent"]
        if (pif or 0) >= gpu_models.MODERATE_FROM_PIF or (engine or 0) >= 2 * gpu_models.IDLE_BELOW_PERCENT:
            return "low"
        return "medium" if pif is None and engine is None else "high"

    def who(self) -> str:
        names = list(map(called, self.worst()))
        return listing(names) if len(names) <= _MAX_NAMED else f"{len(names):,} GPUs ({listing(names, 2)})"

    def finding(
        self, warn: bool, hours: float | None = None, describes: bool = False, **text: Any
    ) -> Finding:
        """`hours` is the cost where that is less than the whole part. A short look lowers the confidence.

        What only `describes` the cards, or rests on a glimpse of them, is a key figure and has no cost.
        """
        confidence: Confidence = text.pop("confidence", None) or self._idle_confidence()
        brief = sums.seconds_per_gpu(self.all) < _BRIEF_SECONDS
        if self.snapshot or (confidence == "high" and brief):
            confidence = "low" if self.snapshot else "medium"
        if self.glimpse:
            text["advice"] = f"Record for {duration(_BRIEF_SECONDS)} or more to see whether this lasts."
        defaults: dict[str, Any] = {"evidence": self.evidence(), "members": tuple(self.worst())}
        key_figure = describes or self.glimpse
        cost = None if key_figure else hours or self.facts["hours"]
        return Finding(
            severity="warning" if warn and not brief and not key_figure else "info",
            cost=cost,
            cost_unit="GPU-hours" if cost else None,
            share=self.share * (cost / self.facts["hours"] if cost else 1),
            share_of="all GPU time",
            confidence=confidence,
            key_figure=key_figure,
            **defaults | text,
        )


def _place(row: dict[str, Any], *keys: str) -> str:
    return "/".join(row[key] for key in keys if row[key] != UNKNOWN) or UNKNOWN


def _allocated_idle(totals: Totals) -> Iterator[Finding]:
    part = _Part(totals.states, _WORKLESS & pl.col("allocated"))
    idle = pl.col("idle")
    pods = (
        totals.holders.group_by("cluster", "namespace", "pod", maintain_order=True)
        .agg(idle=(pl.col("weight") * _WORKLESS).sum() / 3600, held=pl.sum("weight") / 3600)
        .filter(idle > 0)
        .sort(-idle.round(9), "cluster", "namespace", "pod")
    )
    forgotten = pods.filter(idle >= _FORGOTTEN_HOURS, idle >= _FORGOTTEN_SHARE * pl.col("held"))
    share = part.share_of(pl.col("allocated"))
    if share < _NOTABLE_SHARE and forgotten.is_empty():
        return
    namespaces = pods.group_by("cluster", "namespace", maintain_order=True).agg(idle.sum())
    namespace = namespaces.sort(idle, descending=True, maintain_order=True).row(0, named=True)
    names = [_place(row, "cluster", "namespace", "pod") for row in pods.iter_rows(named=True)]
    most = "" if part.snapshot else f" ({amount(namespace['idle'], 'GPU-hours')})"
    yield part.finding(
        share >= _WARNING_SHARE,
        code="allocated_idle_gpus",
        subject=_place(namespace, "cluster", "namespace"),
        message=f"{count(part.gpus, 'GPU')} stood allocated but idle {part.size()}: {percent(share)} of the "
        f"allocated GPU time. The namespace {_place(namespace, 'cluster', 'namespace')} holds the most{most}.",
        advice=f"Ask the owners whether they still need them, starting with {listing(names)}. An idle timeout "
        "for notebooks, and scaling idle services to zero, keep it from coming back.",
        chart="idle-holders",
        members=(*part.worst(), *names),
    )


def _holding_memory(totals: Totals) -> Iterator[Finding]:
    """The time that pods held is costed as `allocated_idle_gpus`, so it is only described here."""
    for allocated in (False, True):
        holds = _WORKLESS & _PARKED & (pl.col("allocated") == allocated)
        part = _Part(totals.states, holds)
        long = (hours(holds) >= _FORGOTTEN_HOURS) & (hours(holds) >= _WIDESPREAD_SHARE * hours())
        forgotten = totals.states.group_by("gpu").agg(long=long)["long"].any()
        if not part.gpus or (part.share < _NOTABLE_SHARE and not forgotten and not part.snapshot):
            continue
        yield part.finding(
            part.share >= _WARNING_SHARE,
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
    part = _Part(totals.states, free & always)
    if describes := not part.gpus or part.glimpse:
        part = _Part(totals.states, free)
        if part.share < _WIDESPREAD_SHARE:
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
    light = (mean("utilization_percent") < gpu_models.IDLE_BELOW_PERCENT) & (weight.sum() >= _BRIEF_SECONDS)
    working = (weight * _WORKLESS).sum() < _WIDESPREAD_SHARE * weight.sum()
    part = _Part(totals.states, (light & working).over("gpu") & ~_WORKLESS)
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


def _bottlenecked(totals: Totals) -> Iterator[Finding]:
    part = _Part(totals.states, BOTTLENECKED)
    share = part.share_of(pl.col("class").is_not_null() & ~IDLE)
    groups = totals.states.group_by("cluster", "model").agg(part=hours(BOTTLENECKED), whole=hours())
    whole_group = groups.filter(pl.col("part") >= pl.max_horizontal(_FORGOTTEN_HOURS, pl.col("whole") / 2))
    if not part.gpus or (share < _WIDESPREAD_SHARE and whole_group.is_empty()):
        return
    tensor = part.facts["tensor_activity_percent"]
    slowed = part.share_with(pl.col("throttled") | pl.col("power_capped"))
    confidence: Confidence = "medium"
    advice = "Profile a job's input path: data loading, storage, network and copies from the host."
    if slowed >= _WIDESPREAD_SHARE:
        confidence, caveat = "low", f"Throttling or a power cap explains {percent(slowed)} of that time."
        advice = "Check the cards' cooling and power caps before you look at the jobs."
    elif tensor is None:
        caveat = "Power is the only evidence: graphics and memory-bound code also draw little when well fed."
    elif tensor >= gpu_models.WORKING_TENSOR_PERCENT:
        confidence, caveat = "low", "The tensor cores are at work, which speaks against starvation."
    elif tensor < gpu_models.CONFIRMING_TENSOR_PERCENT:
        confidence, caveat = "high", "The tensor cores are nearly idle, which confirms this."
    else:
        caveat = "Tensor activity neither confirms this nor rules it out."
    if part.share_with(pl.col("limit_source") == "registry"):
        caveat += " The limit is the registry's; a lower cap on the cards would look the same."
    saved, target = amount(part.facts["recoverable"], "GPU-hours"), percent(gpu_models.EFFICIENT_FROM_PIF)
    gain = (
        ""
        if part.snapshot
        else f" If work follows power, it would take {saved} less at {target} of the limit."
    )
    yield part.finding(
        confidence != "low",
        part.facts["recoverable"],
        confidence=confidence,
        code="bottlenecked_gpus",
        costed_by=("io_bottleneck",),
        subject=listing(part.worst("model")),
        message=f"{count(part.gpus, 'GPU')} looked busy but drew only {percent(part.facts['pif'])} of the power "
        f"limit {part.size()}: {percent(share)} of the time at work.{gain}",
        advice=advice,
        evidence=f"{part.evidence()} {caveat}",
        chart="intensity",
    )


def _throttled(totals: Totals) -> Iterator[Finding]:
    part = _Part(totals.states, pl.col("throttled"))
    if not part.gpus:
        return
    share = (pl.col("weight") * pl.col("throttled")).sum() / pl.sum("weight")
    worst = totals.states.group_by("gpu").agg(share=share).select(pl.max("share")).item()
    yield part.finding(
        worst >= _NOTABLE_SHARE,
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
    if sums.seconds_per_gpu(states) >= _GLIMPSE_SECONDS:
        if states["utilization_percent_weight"].sum():
            yield "GPUs left idle"
        if states["throttled"].count():
            yield "throttled GPUs"


def conclude(work: sums.Efficiency) -> Conclusions:
    found = list(map(_unclear_scale, work.fractions))
    for finder in (_allocated_idle, _holding_memory, _bottlenecked, _unused, _lightly_used, _throttled):
        found += finder(work.totals)
    found += _xid_errors(work.xid_errors, work.cards)
    causes = list(unknown_limits(work.cards, work.settings))
    detail = f"Power intensity is left empty where the power limit is unknown: {'; '.join(causes[:3])}."
    checks = [POWER_LIMITS.unless(causes, detail)] if work.cards["has_power"].any() else []
    limits = (_limits(work.cards), needs_zone("the chart over time") if work.mixed_clocks else None)
    return Conclusions(
        found,
        _measures(work.totals),
        checks,
        " ".join(filter(None, limits)) or None,
        _examined(work.totals.states),
    )
