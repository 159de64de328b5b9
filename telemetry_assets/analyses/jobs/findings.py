"""What a centre's manager should act on, and the key figures."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from telemetry_assets.analyses.jobs import roofline
from telemetry_assets.analyses.jobs.rules import (
    CPU_HOURS,
    FAILED,
    GPU_HOURS,
    HELD,
    RESERVED,
    TIB_HOURS,
    Rule,
    rules,
)
from telemetry_assets.analyses.jobs.totals import Batch, sums
from telemetry_assets.analyses.jobs.waits import PLACE, wait_figures
from telemetry_assets.analyses.jobs.what_if import REAL, REPLAYED
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.words import count, duration, figure, listing, percent

_LONG_WAIT_SECONDS = 3600
_FULL_PERCENT = 50
_NAMED_JOBS = 3
_SLOW_NODE_PERCENT = 90
# Failures that cost few hours still matter when they are this many.
_MANY_FAILURES, _MANY_FAILURES_SHARE = 20, 0.05
# These hold hardware that no one else may have wanted, so they rank below the hours that were surely lost.
_ONLY_HELD = ("excess_memory", RESERVED)


def place_name(row: Mapping[str, Any]) -> str:
    return "/".join(filter(None, (row[name] for name in PLACE))) or "the cluster"


def _worst(batch: Batch, among: pl.Expr, size: pl.Expr) -> list[str]:
    """The largest few of some jobs."""
    sized = batch.jobs.lazy().filter(among, pl.col("job").is_not_null()).select("job", size=size.fill_null(0))
    ids = sized.sort("size", "job", descending=[True, False]).head(_NAMED_JOBS).collect()
    return ids["job"].unique(maintain_order=True).to_list()


def _command(job: str) -> str:
    return f"`telemetry job {shlex.quote(job)}`"


def _waste(batch: Batch, rule: Rule) -> Finding | None:
    settings, users = batch.settings, batch.waste.filter(code=rule.code)
    held = batch.jobs.select(HELD[rule.unit].sum()).item()
    least = {
        CPU_HOURS: settings.min_cpu_hours,
        GPU_HOURS: settings.min_gpu_hours,
        TIB_HOURS: settings.min_memory_tib_hours,
    }
    hours = pl.col("hours")
    notable = (hours >= least[rule.unit]) | ((hours > 0) & (100 * hours >= settings.min_share_percent * held))
    if not rule.efficiency:
        notable |= pl.col("jobs") >= max(_MANY_FAILURES, _MANY_FAILURES_SHARE * batch.jobs.height)
    if (named := users.filter(notable)).is_empty():
        return None
    jobs, wasted, top = int(users["jobs"].sum()), float(users["hours"].sum()), named.row(0, named=True)
    reserved, size = rule.code == RESERVED, "."
    if reserved:
        size = f", and so asked for {figure(wasted)} {rule.unit} that {'they' if jobs > 1 else 'it'} did not need."
    elif wasted:
        verb = "wasted" if rule.efficiency else "cost"
        size = f". That {verb} {figure(wasted)} {rule.unit}, {percent(wasted / held)} of all."
    people = named.drop_nulls("user")
    shares = [
        f"{user} ({count(number, 'job')}" + (f", {figure(own)} {rule.unit})" if own else ")")
        for user, number, own in people.select("user", "jobs", "hours").iter_rows()
    ]
    who = f" Largest first: {listing(shares)}." if shares else ""
    if shares and users.height == 1:
        who = f" {'All are' if jobs > 1 else 'It is'} {top['user']}'s."
    worst = _worst(batch, rule.applies & rule.long_enough(settings), rule.hours)
    others = [job for job in worst if job != top["example"]]
    whose = f"{top['user']}'s" if top["user"] else "the"
    example = f" ({_command(top['example'])})" if top["example"] else ""
    length = f" of at least {duration(settings.min_length)}" if rule.efficiency else ""
    return Finding(
        rule.code,
        "info" if rule.code in _ONLY_HELD else "warning",
        listing(people["user"].to_list()) or "jobs",
        rule.says(jobs, length) + size + who,
        f"Start with {whose} worst job{example}. {top['advice']}"
        + (f" Then look at job{'s' * (len(others) > 1)} {listing(others)}." if others else ""),
        f"The records of {count(batch.jobs.height, 'job')}. `job_waste` has each user's hours, worst job and advice.",
        cost=None if reserved else wasted or None,
        cost_unit=None if reserved or not wasted else rule.unit,
        share=wasted / held if held and not reserved else None,
        chart=("waste", "users"),
        members=tuple(people["user"]),
    )


def _suspects(batch: Batch) -> Finding | None:
    if (nodes := batch.suspects).is_empty():
        return None
    top, hosts = nodes.row(0, named=True), nodes["host"].to_list()
    failed_there = pl.col("state").is_in(FAILED) & (pl.col("node_list") == top["host"])
    failed_there &= pl.col("cluster").eq_missing(top["cluster"])
    hours, held = float(nodes["cpu_hours"].sum()), float(batch.jobs["cpu_hours"].sum())
    return Finding(
        "suspect_nodes",
        "warning",
        listing(hosts),
        f"Jobs of several users fail on {listing(hosts)}. On {top['host']}, {top['failed']:,} of {top['jobs']:,} "
        f"failed, where the same users' rates elsewhere would give {figure(top['expected'], 2)}.",
        "Read the node's system log for those times, and drain it if it shows a fault."
        + "".join(
            f" {_command(job)} shows the largest."
            for job in _worst(batch, failed_there, pl.col("cpu_hours"))[:1]
        ),
        f"{count(top['users'], 'user')} fail there at over twice their own rate. Only jobs on one node count.",
        cost=hours or None,
        cost_unit=CPU_HOURS if hours else None,
        share=hours / held if held else None,
        confidence="medium",
        members=tuple(hosts),
    )


def _remedy(replays: pl.DataFrame) -> str:
    means = dict(replays.drop_nulls("mean_wait_seconds").select("scenario", "mean_wait_seconds").iter_rows())
    changes = [f"{duration(means[name])} with {name}" for name in means if name not in (REAL, REPLAYED)][:3]
    if not changes:
        return "Reduce the waste in it, or add nodes. A replay cannot say by how much that would help."
    return (
        f"In a replay, the mean wait goes from {duration(means[REPLAYED])} to {listing(changes)}. "
        f"The replay misses the real waits by {percent(replays['error_percent'][0] / 100)}."
    )


def _waits(batch: Batch) -> Iterator[Finding]:
    slow = batch.partitions.filter(
        pl.col("p90_wait_seconds") >= _LONG_WAIT_SECONDS, pl.col("full_percent").is_not_null()
    )
    for row in slow.head(3).iter_rows(named=True):
        full = row["full_percent"] >= _FULL_PERCENT
        replays = batch.what_if.filter(*(pl.col(name).eq_missing(row[name]) for name in PLACE))
        yield Finding(
            "long_waits",
            "info",
            place_name(row),
            f"In {place_name(row)}, the median wait is {duration(row['median_wait_seconds'])}, and one job in ten waits "
            f"over {duration(row['p90_wait_seconds'])}. "
            f"It was full for {percent(row['full_percent'] / 100)} of the waiting.",
            _remedy(replays)
            if full
            else "Before you add nodes, check limits per user, dependencies, reservations, and whether other "
            "partitions or jobs missing from this export held the nodes.",
            f"{count(row['jobs'], 'job')}. Full means at least 90% of the most CPUs, GPUs or memory that its jobs ever "
            "held at once, or too little free for a job of that size.",
            confidence="medium",
            chart="waits",
        )


def _performance(batch: Batch) -> Iterator[Finding]:
    judged = batch.jobs.select(roofline.MEASURED.sum()).item()
    for name, did, advice in (
        (
            "memory_bound",
            f"drew over {percent(roofline.MEMORY_BOUND_SHARE)} of the peak memory bandwidth",
            "More cores or a higher clock will not speed these up. Try a lower clock, or fewer ranks per node.",
        ),
        (
            "under_loaded",
            f"kept under {roofline.UNDER_LOADED_PERCENT}% of the CPUs busy",
            "Check the ranks and threads per node, unless cores are left free on purpose, for memory or bandwidth.",
        ),
    ):
        if (
            judged
            and (jobs := batch.jobs.filter(performance_class=name).sort("seconds", descending=True)).height
        ):
            ids = jobs["job"].drop_nulls().to_list()
            message = f"{jobs.height:,} of {count(judged, 'job')} with whole nodes {did}: {listing(ids)}."
            evidence = f"Means over jobs of more than {duration(roofline.MIN_SECONDS)}."
            yield Finding(
                f"{name}_jobs",
                "info",
                "jobs",
                message,
                advice,
                evidence,
                chart="roofline",
                members=tuple(ids),
            )
    slow = batch.jobs.select("job", "nodes", "slowest_node", "slowest_node_percent")
    slow = slow.filter(pl.col("slowest_node_percent") < _SLOW_NODE_PERCENT).sort("slowest_node_percent")
    if slow.height:
        top = slow.row(0, named=True)
        yield Finding(
            "uneven_nodes",
            "info",
            top["slowest_node"],
            f"In job {top['job']}, {top['slowest_node']} did {percent(1 - top['slowest_node_percent'] / 100)} fewer FLOPs "
            f"than the median of its {top['nodes']} nodes."
            + (f" {count(slow.height - 1, 'more job')} had such a node." if slow.height > 1 else ""),
            "If it lags in other jobs too, check the node. Otherwise the job divides its work unevenly.",
            "Each node's mean FLOP rate over the job.",
            confidence="medium",
            members=tuple(slow["slowest_node"].unique(maintain_order=True)),
        )


def _key_figure(batch: Batch, total: Mapping[str, Any]) -> Finding:
    held = [
        f"{figure(total[name])} {unit}"
        for name, unit in (("cpu_hours", CPU_HOURS), ("gpu_hours", GPU_HOURS))
        if total[name]
    ]
    users = batch.jobs["user"].drop_nulls().n_unique()
    message = count(total["jobs"], "job") + (f" of {count(users, 'user')}" if users else "")
    message += f" held {listing(held)}." if held else " are on record."
    if total["cpu_percent"] is not None:
        whole = total["judged_cpu_hours"] >= 0.99 * total["cpu_hours"]
        scope = "" if whole else f", in the {figure(total['judged_cpu_hours'])} CPU-hours whose use is known"
        message += f" CPU efficiency is {percent(total['cpu_percent'] / 100)}{scope}."
    if total["gpu_percent"] is not None:
        message += f" GPU utilization is {percent(total['gpu_percent'] / 100)} where it was recorded, "
        message += f"which leaves {figure(total['unused_gpu_hours'])} GPU-hours unused."
    if total["median_wait_seconds"] is not None:
        message += f" The median wait is {duration(total['median_wait_seconds'])}."
    return Finding(
        "job_totals",
        "info",
        "jobs",
        message,
        "`telemetry usage --by user` shows who used them.",
        "The sums of `jobs`.",
        chart="users",
        key_figure=True,
    )


def totals(jobs: pl.DataFrame) -> dict[str, Any]:
    return jobs.select(**wait_figures(pl.col("wait_seconds"))).row(0, named=True) | sums(jobs).row(
        0, named=True
    )


def _measures(total: Mapping[str, Any]) -> Iterator[Measure]:
    for measure in (
        Measure("cpu_hours", "CPU-hours held by jobs", unit="h", total=True),
        Measure("gpu_hours", "GPU-hours held by jobs", unit="h", total=True),
        Measure("cpu_percent", "CPU efficiency of jobs", unit="%", better="higher"),
        Measure("gpu_percent", "GPU utilization of jobs", unit="%", better="higher"),
        Measure("median_wait_seconds", "Median wait of jobs", unit="s", better="lower"),
        Measure("p90_wait_seconds", "90th percentile of the waits of jobs", unit="s", better="lower"),
    ):
        if (value := total[measure.name]) is not None:
            yield replace(measure, name=f"job_{measure.name}", value=value)


def conclude(batch: Batch) -> Conclusions:
    total, every = totals(batch.jobs), rules(batch.settings)
    judged = batch.jobs.select(
        (rule.judged & rule.long_enough(batch.settings)).any().alias(rule.code) for rule in every
    ).row(0, named=True)
    found = [
        *(_waste(batch, rule) for rule in every),
        _suspects(batch),
        *_waits(batch),
        *_performance(batch),
    ]
    unknown = [
        name
        for name, column in (
            ("CPU use", "cpu_percent"),
            (
                "memory requests" if batch.jobs["used_memory_bytes"].count() else "memory use",
                "memory_percent",
            ),
            ("waits", "wait_seconds"),
        )
        if not batch.jobs[column].count()
    ] + ["GPU use"] * bool(total["gpu_hours"] and total["gpu_percent"] is None)
    limits = f"The records do not give the jobs' {listing(unknown, 4)}. `telemetry inspect` says which fields would."
    return Conclusions(
        [*filter(None, found), _key_figure(batch, total)],
        _measures(total),
        limits=limits if unknown else None,
        examined=[rule.fault for rule in every if judged[rule.code]],
    )
