"""Decides whether a nodegroup's GPUs are short, fragmented, wasted or in balance."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from telemetry_assets.analyses.fleet.scores import HOUR_SECONDS, demand_ratio, gpu_means, severity
from telemetry_assets.analyses.shared.holding import known_sum, weighted_mean
from telemetry_assets.catalogue.gpu_models import (
    BOTTLENECKED_BELOW_PIF,
    WORKING_TENSOR_PERCENT,
)
from telemetry_assets.settings.fleet import FleetSettings
from telemetry_assets.words import amount, duration, figure, listing, percent

Facts = dict[str, Any]
CONFIDENCES = ("low", "medium", "high")

# A backlog is a tenth of the nodegroup, or one whole node's worth in a large one.
_BACKLOG_PART, _BACKLOG_GPUS = 0.1, (0.5, 8.0)
_MIN_BACKLOG_SECONDS, _LONG_BACKLOG_SECONDS = 1800, 4 * HOUR_SECONDS
_RARE_SHARE, _DEEP_PART = 0.1, 0.25
# Jobs of several GPUs never pack perfectly. From here up, what is free may be too little to matter.
_NEARLY_FULL_SHARE, _DWARFS_FREE = 0.8, 3
_STARVED_OF_WORK, _STARVED_OF_CARDS = 0.5, 0.1
_OVERCOMMITTED = 1.25
# A nodegroup that is full for this share of its backlog, and has room for as much, has both problems.
_EACH_SHARE = 1 / 3


class Assumption(NamedTuple):
    """`ceiling` is the highest confidence that it leaves to the `affects` diagnoses, or to all."""

    text: str
    ceiling: str = "medium"
    affects: tuple[str, ...] = ()


class Verdict(NamedTuple):
    diagnosis: str
    evidence: str
    confidence: str | None = "high"
    cause: str | None = None


def with_backlog(groups: pl.DataFrame, hours: pl.DataFrame, settings: FleetSettings) -> pl.DataFrame:
    """Mark the steps with a `backlog`, and those in which the nodegroup was `full`."""
    allocatable, used, pending = pl.col("allocatable"), pl.col("used"), pl.col("pending")
    free = allocatable - used
    enough = pending >= 0.99 * (_BACKLOG_PART * allocatable.fill_null(0)).clip(*_BACKLOG_GPUS)
    # Workloads that Kueue has admitted and no node has taken are in no queue's wait.
    slow = (pl.col("wait_seconds") >= settings.tolerated_wait).fill_null(True) | (
        pl.col("unplaced") > pending / 2
    )
    free_is_negligible = ((free < pl.col("size")) | (pending > _DWARFS_FREE * free)) & ~pl.col("quota_bound")
    nearly_full = (used >= _NEARLY_FULL_SHARE * allocatable) & free_is_negligible.fill_null(False)
    waits = hours.select("nodegroup", "wait_seconds", hour="time")
    return (
        groups.with_columns(hour=pl.col("step").dt.truncate("1h"))
        .join(waits, on=["nodegroup", "hour"], maintain_order="left")
        .with_columns(
            free=free, backlog=enough & slow, full=(used >= settings.full_share * allocatable) | nearly_full
        )
    )


def group_facts(groups: pl.DataFrame, hours: pl.DataFrame, settings: FleetSettings) -> pl.DataFrame:
    """One row per nodegroup, with the figures that its diagnosis needs."""
    seconds, backlog = pl.col("seconds"), pl.col("backlog").fill_null(False)

    def in_backlog(value: str) -> pl.Expr:
        return weighted_mean(pl.when(backlog).then(value))

    def part(name: str, whole: str) -> pl.Expr:
        return (known_sum(pl.col(name) * seconds) / (pl.col(whole) * seconds).sum()).fill_nan(None)

    runs = groups.with_columns(run_seconds=(seconds * backlog).sum().over("nodegroup", backlog.rle_id()))
    shortfall = (pl.col("pending") - pl.col("free")).filter(backlog).clip(lower_bound=0)
    facts = runs.group_by("nodegroup", maintain_order=True).agg(
        *gpu_means(),
        observed_seconds=seconds.filter(pl.col("pending").is_not_null()).sum(),
        backlog_seconds=(seconds * backlog).sum(),
        longest_backlog_seconds=pl.col("run_seconds").max(),
        backlog_share=weighted_mean("backlog"),
        pending_gpu_hours=known_sum(pl.col("pending") * seconds) / HOUR_SECONDS,
        stranded_gpu_hours=(pl.min_horizontal("free", "pending") * seconds * backlog).sum() / HOUR_SECONDS,
        pending_in_backlog=in_backlog("pending"),
        used_in_backlog=in_backlog("used"),
        allocatable_in_backlog=in_backlog("allocatable"),
        free_gpus_in_backlog=in_backlog("free"),
        unplaced_in_backlog=in_backlog("unplaced"),
        largest_free=in_backlog("largest_free"),
        size=in_backlog("size"),
        wait_seconds=in_backlog("wait_seconds"),
        full_share=in_backlog("full"),
        gpus_to_clear=shortfall.median().round(6).ceil(),
        gpus_to_clear_at_peak=shortfall.quantile(0.95).round(6).ceil(),
        allocated_idle_gpus=weighted_mean("idle_held"),
        unresolved_gpus=weighted_mean("unresolved"),
        overcommitted_share=weighted_mean(pl.col("admitted") > _OVERCOMMITTED * pl.col("allocatable")),
        starved_of_work=part("starved", "working"),
        explained_of_work=part("explained", "working"),
        host_of_starved=part("host_bound", "starved"),
        starved_of_cards=part("starved", "cards"),
        starved_gpu_hours=(pl.col("starved") * seconds).sum() / HOUR_SECONDS,
        tensor_percent=weighted_mean("tensor_percent", "card_seconds"),
        starved_rfu_percent=weighted_mean("starved_rfu_percent", "card_seconds"),
        by_quota=pl.col("by_quota").any(),
        use_from=pl.col("use_from")
        .filter(pl.col("used").is_not_null(), backlog | ~backlog.any())
        .mode()
        .min(),
    )
    scores = hours.group_by("nodegroup").agg(imbalance=weighted_mean("imbalance"))
    return facts.join(scores, on="nodegroup", maintain_order="left").with_columns(
        demand_ratio=demand_ratio(), severity=severity(settings.severity)
    )


def is_brief(facts: Facts) -> bool:
    return bool(0 < facts["observed_seconds"] < _MIN_BACKLOG_SECONDS / 2)


def is_lasting(facts: Facts, settings: FleetSettings) -> bool:
    """A backlog lasts if it stands most of the time, or for hours on end, or is deep for hours in all."""
    if not facts["backlog_share"]:
        return False
    shortest = min(_MIN_BACKLOG_SECONDS, 0.8 * facts["observed_seconds"])
    often = facts["backlog_share"] >= settings.backlog_share and facts["backlog_seconds"] >= shortest
    long = facts["longest_backlog_seconds"] >= _LONG_BACKLOG_SECONDS and facts["backlog_share"] >= _RARE_SHARE
    deep = facts["pending_gpus"] >= _DEEP_PART * (facts["allocatable_gpus"] or math.inf)
    return bool(often or long or (deep and facts["backlog_seconds"] >= _LONG_BACKLOG_SECONDS / 2))


def _backlog(facts: Facts) -> str:
    when = (
        "at that moment"
        if is_brief(facts)
        else f"for {percent(facts['backlog_share'])} of {duration(facts['observed_seconds'])}"
    )
    return f"{figure(facts['pending_in_backlog'])} GPUs were pending {when}"


def waits_for_host(facts: Facts) -> bool:
    return bool((facts["host_of_starved"] or 0) >= 0.5)


def _starved(facts: Facts, lasting: bool) -> Verdict:
    tensor = facts["tensor_percent"]
    evidence = (
        f"In {percent(facts['starved_of_work'])} of their working time the GPUs were busy at under "
        f"{percent(BOTTLENECKED_BELOW_PIF)} of their power limit: utilization {amount(facts['utilization_percent'], '%')}, "
        f"RFU {amount(facts['rfu_percent'], '%')}. "
    )
    if waits_for_host(facts):
        confidence = "high"
        evidence += f"The host was their limiter in {percent(facts['host_of_starved'])} of that time."
    else:
        confidence = "low" if (tensor or 0) >= WORKING_TENSOR_PERCENT else "medium"
        evidence += "The data does not show their limiter."
    if tensor is not None:
        evidence += f" Tensor activity was {amount(tensor, '%')}."
    return Verdict(
        "io_bottleneck", evidence + (f" Meanwhile {_backlog(facts)}." if lasting else ""), confidence
    )


def _fragmented(facts: Facts, obstacles: pl.DataFrame) -> Verdict:
    """`obstacles` has the pending GPU time of the nodegroup's backlog, by queue and obstacle."""
    free = f"{figure(facts['free_gpus_in_backlog'])} of {figure(facts['allocatable_in_backlog'])}"
    evidence = f"{_backlog(facts)}, while {free} stood free. "
    totals = obstacles.group_by("obstacle").agg(pl.sum("weight")).sort("weight", "obstacle", descending=True)
    main = totals["obstacle"][0] if totals.height else None
    held_back = obstacles.filter(pl.col("obstacle").eq_missing(main)).sort("weight", "queue", descending=True)
    queues = listing(held_back["queue"].unique(maintain_order=True).to_list())
    cause: str | None = "placement"
    if facts["unplaced_in_backlog"] > facts["pending_in_backlog"] / 2:
        why = f"Kueue had admitted {figure(facts['unplaced_in_backlog'])} GPUs of work that no node took."
    elif main == "quota":
        cause = "quota"
        why = f"The cause is quota: {queues} had too little left, own or borrowed, for the next job."
    elif main == "other_quota":
        cause, why = "quota", f"The cause is quota: {queues} had used up that of {held_back['other'][0]}."
    elif main == "scattered":
        why = f"They were scattered: the emptiest node had {figure(facts['largest_free'], 2)} free, "
        why += f"and the waiting jobs ask for {figure(facts['size'], 2)} on average."
    elif main == "not_quota":
        why = (
            f"{queues} had quota to spare, so the jobs did not fit the free GPUs or were not allowed on them."
        )
    else:
        cause, why = None, "The data has no quotas, so it cannot say whether they are the cause."
    return Verdict("capacity_fragmentation", evidence + why, "high" if cause else "medium", cause)


def _short(facts: Facts) -> Verdict:
    if facts["allocatable_in_backlog"] == 0:
        return Verdict(
            "demand_exceeds_capacity",
            f"{_backlog(facts)}, and it had no node that could take them.",
            "medium",
        )
    in_use = f"{figure(facts['used_in_backlog'])} of {figure(facts['allocatable_in_backlog'])}"
    evidence = f"{_backlog(facts)}, while {in_use} were in use"
    if facts["used_in_backlog"] < facts["allocatable_in_backlog"]:
        evidence += f" on average. For {percent(facts['full_share'])} of that time it was full or nearly so"
    return Verdict("demand_exceeds_capacity", f"{evidence}.")


def _balanced(facts: Facts) -> Verdict:
    evidence = f"{figure(facts['used_gpus'])} of {figure(facts['allocatable_gpus'])} GPUs were in use, "
    if (
        facts["pending_gpus"] >= _DEEP_PART * facts["allocatable_gpus"]
        and facts["backlog_share"] < _RARE_SHARE
    ):
        evidence += f"and {figure(facts['pending_gpus'])} pending, yet the waits in the data are short."
        return Verdict("balanced", evidence, "low")
    if facts["backlog_share"]:
        evidence += f"with a backlog for only {percent(facts['backlog_share'])} of the time."
    else:
        evidence += "and waits were short." if facts["pending_gpus"] >= 1 else "with no backlog."
    caveat = ""
    if facts["starved_of_work"] is None and facts["used_gpus"]:
        caveat = " Without power and utilization, waste cannot be ruled out."
    elif (facts["explained_of_work"] or 0) >= _STARVED_OF_WORK:
        caveat = " The GPUs drew little, but their limiter explains it: they were not waiting for the host."
    return Verdict("balanced", evidence + caveat, "medium" if caveat else "high")


def _why_unknown(facts: Facts, lasting: bool, unresolved_gpus: float) -> str | None:
    if facts["pending_gpus"] is None:
        return "No queue in the data is known to use it, so its demand is not known."
    if lasting and facts["unresolved_gpus"]:
        return f"{_backlog(facts)}, in queues that lead to no known nodegroup."
    needed = {"it has": facts["allocatable_gpus"], "are in use": facts["used_gpus"]}
    needed |= {"were in use then": facts["full_share"]} if lasting else {}
    if lacking := [words for words, value in needed.items() if value is None]:
        so_far = f"{_backlog(facts)}, but the" if lasting else "The"
        return f"{so_far} data does not say how many GPUs {lacking[0]}."
    if unresolved_gpus and not lasting:
        return f"{figure(unresolved_gpus)} pending GPUs of its cluster lead to no known nodegroup, and may be its own."
    return None


def _verdict(
    facts: Facts, obstacles: pl.DataFrame, unresolved_gpus: float, settings: FleetSettings
) -> Verdict:
    lasting = is_lasting(facts, settings)
    if (facts["starved_of_work"] or 0) >= _STARVED_OF_WORK and facts["starved_of_cards"] >= _STARVED_OF_CARDS:
        return _starved(facts, lasting)
    if unknown := _why_unknown(facts, lasting, unresolved_gpus):
        return Verdict("unknown", unknown, None)
    if lasting:
        return _short(facts) if facts["full_share"] >= 0.5 else _fragmented(facts, obstacles)
    return _balanced(facts)


def _own_assumptions(facts: Facts) -> Iterator[Assumption]:
    by_use = ("demand_exceeds_capacity", "capacity_fragmentation")
    if facts["by_quota"]:
        yield Assumption("With no data on its nodes, its queues' nominal quota is taken as its size.")
    if facts["use_from"] == "activity":
        yield Assumption("A GPU is taken as in use when it is busy or holds memory.", affects=by_use)
    if facts["use_from"] == "counts":
        yield Assumption("GPUs in use are estimated from the count of active workloads.", "low")
    if facts["use_from"] == "kueue" and facts["utilization_percent"] is None:
        yield Assumption(
            "Pods outside Kueue cannot be seen, and may hold GPUs that look free.", affects=by_use[1:]
        )
    if has_both_problems(facts):
        yield Assumption(
            "Jobs waited both while it was full and while GPUs stood free, so it is short and fragmented. "
            "The diagnosis names the more frequent of the two.",
            affects=by_use,
        )
    if is_overcommitted(facts):
        yield Assumption("Kueue reports far more GPUs admitted than it has.", "low")
    if is_brief(facts):
        yield Assumption("The data covers only a moment.", "medium" if facts["wait_seconds"] else "low")


def has_both_problems(facts: Facts) -> bool:
    return bool(_EACH_SHARE < (facts["full_share"] or 0) < 1 - _EACH_SHARE)


def is_overcommitted(facts: Facts) -> bool:
    return bool((facts["overcommitted_share"] or 0) >= 0.5)


def diagnose(
    facts: Facts,
    obstacles: pl.DataFrame,
    unresolved_gpus: float,
    assumptions: Sequence[Assumption],
    settings: FleetSettings,
) -> Facts:
    """A nodegroup's facts with its verdict. `unresolved_gpus` is its cluster's lasting backlog that has no nodegroup."""
    verdict = _verdict(facts, obstacles, unresolved_gpus, settings)
    made = [*assumptions, *_own_assumptions(facts)]
    relevant = [one for one in made if not one.affects or verdict.diagnosis in one.affects]
    ceilings = [verdict.confidence, *(one.ceiling for one in relevant)]
    row = facts | verdict._asdict() | {"lasting": is_lasting(facts, settings)}
    row["confidence"] = verdict.confidence and min(ceilings, key=CONFIDENCES.index)
    row["assumptions"] = " ".join(one.text for one in relevant) or None
    if facts["observed_seconds"] <= 60:
        row["pending_gpu_hours"] = None
    return row if row["lasting"] else row | {"gpus_to_clear": None}
