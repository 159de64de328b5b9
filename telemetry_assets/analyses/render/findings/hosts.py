"""Findings on groups of slow hosts."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import (
    HOUR,
    equal_work,
    host_time,
    in_trial,
)
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.render.speed import Verdict
from telemetry_assets.analyses.render.totals import Render
from telemetry_assets.analyses.render.traits import host_labels, shared_traits
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.analyses.shared.statistics import Z_95
from telemetry_assets.words import count, figure, listing, percent

_MAX_FINDINGS = 3
_CROWDED = 1.1


def slow_hosts(work: Render) -> Iterator[Finding]:
    slow = [(number, verdict) for number, verdict in enumerate(work.verdicts) if len(verdict.speeds.slow)]
    return (_slow_hosts(work, verdict, f"host-speed-{number}") for number, verdict in slow[:_MAX_FINDINGS])


def _crowding(log: Log, hosts: pl.DataFrame) -> float:
    """Tasks running at once on a busy slow host, against a busy fast one."""
    tasks = log.tasks.join(hosts.select("worker", "slow"), on="worker", maintain_order="left")
    at_once = pl.col("span_seconds").sum() / (pl.col("span_seconds") * pl.col("host_share")).sum()
    return tasks.filter("slow").select(at_once).item() / tasks.filter(slow=False).select(at_once).item()


def _slow_hosts(work: Render, verdict: Verdict, chart: str) -> Finding:
    log, speeds, lost = work.log, verdict.speeds, verdict.lost_seconds
    hosts = work.hosts.filter(trial=speeds.trial).drop_nulls("speed_group")
    labels = host_labels(work.entities.filter(trial=speeds.trial))
    size, error = speeds.difference(speeds.slow)
    low, high = np.expm1([size - Z_95 * error, size + Z_95 * error])
    slow = dict(hosts.select("host", "slow").rows())
    names = hosts.filter("slow").sort("effect", "host", descending=True)["host"].to_list()
    traits = shared_traits(slow, labels)
    peers = "the eight tiles around it" if speeds.by_tile else "the tasks of its job that began around it"
    evidence = [
        f"Each task was compared with {peers}. The hosts then fall into two groups, {percent(low)} to "
        f"{percent(high)} apart (95% interval, {count(hosts.height, 'host')}).",
        *(trait.sentence for trait in traits[:2]),
    ]
    if verdict.also:
        evidence.append(f"The cost includes their slower {listing([other.phase for other in verdict.also])}.")
    crowding = _crowding(log, hosts)
    if crowded := crowding > _CROWDED:
        evidence.append(
            f"They run {figure(crowding, 2)} times as many tasks at once, which may be the cause."
        )
    serials = [slow[host] for host in labels.get("serial", {}) if host in slow]
    if len(set(serials)) == 1:
        evidence.append(
            f"GPU serials cannot be compared: the {count(len(serials), 'host')} with one on record "
            f"{'are all' if len(serials) > 1 else 'is'} {'slow' if serials[0] else 'fast'}."
        )
    start = f"hosts that have {traits[0].phrase(2)}" if traits else listing(names[:2])
    return Finding(
        code="slow_hosts",
        severity="warning",
        subject=names[0] if len(names) == 1 else count(len(names), "host"),
        message=(
            f"{len(names):,} of {hosts.height:,} hosts {'take' if len(names) > 1 else 'takes'} "
            f"{percent(np.expm1(size))} longer in {speeds.phase} on {equal_work(speeds)}"
            f"{in_trial(log, speeds.trial)}. Bringing {'them' if len(names) > 1 else 'it'} up to the others' "
            f"speed would save {host_time(lost)}."
        ),
        advice=f"Compare drivers, clocks, power limits and cooling with a fast host's. Begin with {start}.",
        evidence=" ".join(evidence),
        cost=lost / HOUR,
        cost_unit="host-hours",
        share=lost / work.idle.host_seconds,
        confidence="low" if crowded else "high" if speeds.by_tile else "medium",
        chart=chart,
        trial=speeds.trial,
        members=tuple(names),
    )
