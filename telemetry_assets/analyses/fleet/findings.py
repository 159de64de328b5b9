"""One finding per diagnosis over all the nodegroups that have it, and the measures and checks."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from telemetry_assets.analyses.fleet.diagnosis import (
    CONFIDENCES,
    Facts,
    has_both_problems,
    is_overcommitted,
    waits_for_host,
)
from telemetry_assets.analyses.fleet.tables import QUEUES_RESOLVE, USAGE_FITS_CAPACITY, Survey
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.analyses.shared.statistics import mean_estimate
from telemetry_assets.catalogue.gpu_models import EFFICIENT_FROM_PIF
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.checks import CheckResult
from telemetry_assets.words import amount, count, figure, listing

_BECAUSE = {
    "quota": ", because quota holds them back",
    "placement": ", because the jobs do not fit them",
    None: "",
}
_LOOSEN_QUOTA = (
    "Raise the waiting queues' nominal quota or borrowing limit, or put them in a cohort with the queues that leave "
    "theirs unused."
)
_PACK_JOBS = (
    "Pack small jobs onto the same nodes so that whole nodes come free, and check the waiting jobs' sizes, node "
    "selectors and tolerations."
)
_FEED_JOBS = (
    "Look at data loading, storage and network before you buy GPUs: jobs that are fed faster end sooner. "
    "`gpu_summary.host_resource` says which, where the hosts' metrics show it."
)
_FIND_LIMITER = (
    "Find out what limits them before you buy GPUs: memory-bound work draws little even when it is well fed. "
    "`gpu_summary.collect` names the fields that would tell."
)


def place(name: str) -> pl.Expr:
    """A name with its cluster before it, where that is known, and its trial where there are several."""
    trial = pl.when(pl.col("trial").n_unique() > 1).then("trial")
    cluster = pl.when(pl.col("cluster") != UNKNOWN).then("cluster")
    return pl.concat_str(trial, cluster, name, separator="/", ignore_nulls=True).alias("place")


def _most_pending_first(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.sort(-pl.col("pending_gpu_hours"), -pl.col("pending_gpus"), "place", nulls_last=True)


def pending_by(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    """Queues or namespaces that had pending GPUs, most first."""
    totals = frame.group_by(place(name), maintain_order=True).agg(pl.sum("pending_gpus", "pending_gpu_hours"))
    return _most_pending_first(totals.filter(pl.col("pending_gpus") > 0))


def _total(rows: list[Facts], name: str) -> float:
    return sum(row[name] or 0 for row in rows)


def _names(rows: list[Facts]) -> str:
    return listing([row["place"] for row in rows])


def _in_words(rows: list[Facts]) -> str:
    return listing(["the unnamed nodegroup" if row["place"] == UNKNOWN else row["place"] for row in rows])


def _finding(rows: list[Facts], survey: Survey, cost: float, chart: str, **text: Any) -> Finding:
    """Unused time is a share of the allocatable time, and waiting of all waiting.

    A snapshot has no hours, and so no cost.
    """
    whole = survey.steps.select((pl.col("allocatable") * pl.col("seconds")).sum() / 3600).item()
    share_of = "the allocatable GPU time"
    if text["code"] == "demand_exceeds_capacity":
        whole, share_of = survey.nodegroups["pending_gpu_hours"].sum(), "all that waited"
    confidence = min((row["confidence"] for row in rows), key=CONFIDENCES.index)
    timed = all(row["pending_gpu_hours"] is not None for row in rows) or cost > 1
    critical = any(row["severity"] == "Critical" for row in rows) and confidence != "low"
    first = rows[0]
    evidence = (f"{first['place']}:", first["evidence"], _waiting(rows, survey), first["assumptions"])
    return Finding(
        severity="critical" if critical else "warning",
        subject=_names(rows),
        evidence=" ".join(filter(None, evidence)),
        cost=cost if timed else None,
        cost_unit="GPU-hours" if timed else None,
        share=min(cost / whole, 1.0) if timed and whole else None,
        confidence=confidence,
        chart=(f"{chart}-{first['number']}", "imbalance"),
        members=tuple(row["place"] for row in rows),
        share_of=share_of,
        **text,
    )


def _waiting(rows: list[Facts], survey: Survey) -> str:
    """Who waits most among these nodegroups' queues."""
    places = {(row["trial"], row["cluster"], row["nodegroup"]) for row in rows}
    theirs = [
        any((trial, cluster, group) in places for group in groups.split(", "))
        for trial, cluster, groups in survey.queues.select("trial", "cluster", "nodegroups").iter_rows()
    ]
    queues = pending_by(survey.queues.filter(pl.Series(theirs, dtype=pl.Boolean)), "queue")
    return f"The queue {queues['place'][0]} waits most." if queues.height > 1 else ""


def _short(rows: list[Facts], survey: Survey) -> Finding:
    needed, peak = _total(rows, "gpus_to_clear"), _total(rows, "gpus_to_clear_at_peak")
    idle, waited = _total(rows, "allocated_idle_gpus"), _total(rows, "pending_gpu_hours")
    waits = f", and jobs waited for {figure(waited)} GPU-hours" if waited else ""
    peaks = f" ({figure(peak)} at the peaks)" if peak > needed else ""
    reclaim = (
        f"First reclaim the {figure(idle, 2)} GPUs that pods there hold idle on average. " if idle > 1 else ""
    )
    if roomy := list(filter(has_both_problems, rows)):
        reclaim += f"Check the quotas and job sizes in {_in_words(roomy)}, where jobs also waited while GPUs stood free. "
    each = [f"{figure(row['gpus_to_clear'])} in {row['place']}" for row in rows]
    return _finding(
        rows,
        survey,
        waited,
        code="demand_exceeds_capacity",
        message=f"{_in_words(rows)} {'has' if len(rows) == 1 else 'have'} too few GPUs for the backlog{waits}. "
        f"Clearing the usual backlog would take {count(round(needed), 'more GPU')}{peaks}.",
        advice=f"{reclaim}Add GPUs or move work elsewhere: up to {listing(each)}. Fewer may drain the queue too, slowly.",
        chart="demand",
    )


def _fragmented(rows: list[Facts], survey: Survey) -> Finding:
    by_quota = rows[0]["cause"] == "quota"
    pending, free = _total(rows, "pending_in_backlog"), _total(rows, "free_gpus_in_backlog")
    stranded = _total(rows, "stranded_gpu_hours")
    lost = f" That left {amount(stranded, 'GPU-hours')} unused." if rows[0]["pending_gpu_hours"] else ""
    return _finding(
        rows,
        survey,
        stranded,
        code="capacity_fragmentation",
        message=f"In {_in_words(rows)}, jobs wait for {figure(pending)} GPUs while {figure(free)} stand free"
        f"{_BECAUSE[rows[0]['cause']]}.{lost}",
        advice=f"Buy nothing yet. {_LOOSEN_QUOTA if by_quota else _PACK_JOBS}",
        chart="demand",
    )


def _starved(rows: list[Facts], survey: Survey) -> Finding:
    hours = _total(rows, "starved_gpu_hours")
    spare = sum(
        row["starved_gpu_hours"] * (1 - row["starved_rfu_percent"] / (100 * EFFICIENT_FROM_PIF))
        for row in rows
    )
    waiting = _total([row for row in rows if row["lasting"]], "pending_in_backlog")
    length = f" for {figure(hours)} GPU-hours" if hours >= 1 else ""
    behind = f", while jobs waited for {figure(waiting)} more" if waiting else ""
    return _finding(
        rows,
        survey,
        spare,
        code="io_bottleneck",
        message=f"The GPUs of {_in_words(rows)} were busy but drew little power{length}{behind}.",
        advice=_FEED_JOBS if waits_for_host(rows[0]) else _FIND_LIMITER,
        chart="work",
    )


def _findings(survey: Survey, nodegroups: pl.DataFrame) -> Iterator[Finding]:
    def having(diagnosis: str) -> list[Facts]:
        return _most_pending_first(nodegroups.filter(diagnosis=diagnosis)).to_dicts()

    if short := having("demand_exceeds_capacity"):
        yield _short(short, survey)
    for cause in _BECAUSE:
        if fragmented := [row for row in having("capacity_fragmentation") if row["cause"] == cause]:
            yield _fragmented(fragmented, survey)
    for host in (True, False):
        if starved := [row for row in having("io_bottleneck") if waits_for_host(row) == host]:
            yield _starved(sorted(starved, key=lambda row: -row["starved_gpu_hours"]), survey)
    if unexplained := [row for row in having("unknown") if row["lasting"]]:
        yield Finding(
            "unexplained_backlog",
            "warning",
            _names(unexplained),
            f"{figure(_total(unexplained, 'pending_in_backlog'))} GPUs of work wait, and the data cannot say why.",
            "Add `kubectl get clusterqueues,resourceflavors,nodes -o json` to the folder, and turn on Kueue's "
            "metrics.enableClusterQueueResources.",
            " ".join(filter(None, (unexplained[0]["evidence"], unexplained[0]["assumptions"]))),
            chart=(f"demand-{unexplained[0]['number']}", "imbalance"),
            members=tuple(row["place"] for row in unexplained),
        )


def _measures(survey: Survey, rows: list[Facts]) -> Iterator[Measure]:
    hours = survey.hours.partition_by("trial", "cluster", "nodegroup", as_dict=True)
    for row in rows:
        yield Measure("fleet_diagnosis", "Diagnosis", subject=row["place"], verdict=row["diagnosis"])
        for name, label, unit in (("imbalance", "Imbalance", ""), ("pending_gpus", "Pending GPUs", "GPUs")):
            if row[name] is not None:
                _, error, _, n = mean_estimate(
                    hours[row["trial"], row["cluster"], row["nodegroup"]][name].to_numpy()
                )
                yield Measure(name, label, row[name], unit, error, round(n), "lower", row["place"])


def _checks(survey: Survey, rows: list[Facts]) -> Iterator[CheckResult]:
    if survey.queues.height:
        lost = survey.unresolved.select(place("queue"))["place"].unique(maintain_order=True).to_list()
        detail = f"The pending GPUs of {listing(lost)} are filed under the nodegroup `{UNKNOWN}`."
        yield QUEUES_RESOLVE.unless(lost, detail)
    if any(row["overcommitted_share"] is not None for row in rows):
        over = [row["place"] for row in rows if is_overcommitted(row)]
        detail = f"Most of the time, far more GPUs are admitted to {listing(over)} than exist there."
        yield USAGE_FITS_CAPACITY.unless(over, detail)


def conclude(survey: Survey) -> Conclusions:
    nodegroups = survey.nodegroups.with_columns(place("nodegroup"))
    rows = nodegroups.to_dicts()
    unknown = [row for row in rows if row["diagnosis"] == "unknown"]
    limits = f"No diagnosis for {_names(unknown)}. {unknown[0]['evidence']}" if unknown else None
    examined = ["a lasting backlog"] if len(unknown) < len(rows) else []
    return Conclusions(
        _findings(survey, nodegroups), _measures(survey, rows), _checks(survey, rows), limits, examined
    )
