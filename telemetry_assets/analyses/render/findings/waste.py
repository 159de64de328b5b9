"""Findings on stalls, scheduling gaps and the idle time at the ends of a job."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import (
    HOUR,
    MAX_CHARTS,
    clock,
    gap_summary,
    host_time,
    in_trial,
    phase_name,
)
from telemetry_assets.analyses.render.idle import Idle
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.render.stalls import by_phase
from telemetry_assets.analyses.render.totals import Render
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.words import count, duration, figure, listing, percent

# Idle time below the first part of all host time is no finding; from the second it is a warning.
_NOTABLE, _SERIOUS = 0.005, 0.05
# A stall that hits this part of the hosts is a warning however short: something that all depend on failed.
_WIDESPREAD = 0.25
# Any other stall is a finding from this part of all host time.
_SLIGHT = 0.001


def _costed(seconds: float, idle: Idle, serious: bool = False) -> dict[str, Any]:
    share = seconds / idle.host_seconds
    severity = "warning" if serious or share >= _SERIOUS else "info"
    return {"severity": severity, "cost": seconds / HOUR, "cost_unit": "host-hours", "share": share}


def _names(log: Log, rows: pl.DataFrame) -> tuple[str, ...]:
    """The hosts of some rows that have a `worker`."""
    return tuple(log.tasks.join(rows, on="worker", how="semi")["host"].drop_nulls().unique().sort())


def stalls(work: Render) -> Iterator[Finding]:
    """One finding for all the stalls of a phase."""
    for number, (episodes, spans) in enumerate(by_phase(work.stalls, work.spans)[:MAX_CHARTS]):
        found = _stall_finding(work.log, work.idle, f"stall-{number}", spans, episodes)
        if found.severity == "warning" or (found.share or 0) >= _SLIGHT:
            yield found


def _stall_finding(log: Log, idle: Idle, chart: str, spans: pl.DataFrame, episodes: pl.DataFrame) -> Finding:
    worst, lost = episodes.row(0, named=True), float(episodes["lost_seconds"].sum())
    hosts, phase = spans["worker"].n_unique(), worst["phase"]
    several = episodes.height > 1
    windows = [
        f"{stall['spans']:,} from {clock(stall['start'])} to {clock(stall['last_start'])}"
        for stall in episodes.filter(trial=worst["trial"]).iter_rows(named=True)
    ]
    suspect = (
        f"what {phase} depends on, such as storage or the network" if phase else "the scheduler and its queue"
    )
    return Finding(
        code="phase_stall" if phase else "scheduling_stall",
        subject=phase or "between tasks",
        message=(
            f"{phase_name(phase)} stalled {f'{episodes.height:,} times, at worst ' if several else ''}on "
            f"{worst['hosts']:,} of {hosts:,} hosts at once, from {clock(worst['start'])} UTC"
            f"{in_trial(log, worst['trial'])}: {duration(worst['mean_seconds'])} against the usual "
            f"{duration(worst['usual_seconds'])}. {'The stalls' if several else 'It'} cost {host_time(lost)}."
        ),
        advice=(
            f"Hosts that wait together share a cause. Read the logs of {suspect}, from "
            f"{worst['start']:%Y-%m-%d %H:%M:%S} to {clock(worst['stop'])} UTC. "
            "If it was overloaded, stagger the hosts."
        ),
        evidence=(
            f"{int(spans['long'].sum()):,} of {spans.height:,} took over "
            f"{figure(worst['threshold_seconds'])} s. Too many began together for chance: {listing(windows)}."
        ),
        chart=chart,
        members=_names(log, spans.filter("long")),
        trial=worst["trial"] if episodes["trial"].n_unique() == 1 else None,
        **_costed(lost, idle, serious=worst["hosts"] >= _WIDESPREAD * hosts),
    )


def idle_time(work: Render) -> Iterator[Finding]:
    idle, task = work.idle, work.tasks["span_seconds"].to_numpy().mean()
    tails = idle.hosts["tail_seconds"].to_numpy()

    def finding(
        code: str, subject: str, column: str, message: str, advice: str, evidence: str
    ) -> Iterator[Finding]:
        if (total := idle.total(column)) > 0 and total >= _NOTABLE * idle.host_seconds:
            message += f" That is {host_time(total)}, {percent(total / idle.host_seconds)} of all host time."
            costed = _costed(total, idle)
            # Every job loses a little here, and hosts cannot all finish their last task together.
            describes = costed["severity"] == "info" or (column == "tail_seconds" and tails.mean() <= task)
            if describes:
                costed["severity"] = "info"
            chart = "gaps" if column == "gap_seconds" else "idle-ends"
            yield Finding(
                code,
                subject=subject,
                message=message,
                advice=advice,
                evidence=evidence,
                chart=chart,
                members=_names(work.log, idle.hosts.filter(pl.col(column) > 0)),
                key_figure=describes,
                **costed,
            )

    if len(gaps := idle.gaps["seconds"].to_numpy()):
        steady = "Have each host fetch its next task while the last one runs, or hand out larger tasks."
        uneven = "A few long waits make most of it: find out why the queue had nothing for those hosts."
        message = f"Hosts wait {duration(gaps.mean())} on average between one task and the next."
        advice = steady if np.median(gaps) >= gaps.mean() / 2 else uneven
        evidence = f"{gap_summary(gaps)} The mean task takes {duration(task)}."
        yield from finding("scheduling_gaps", "scheduler", "gap_seconds", message, advice, evidence)

    last = work.tasks.sort("stop").row(-1, named=True)
    short_tail = "Release each host once the queue is empty, or put the shortest tasks last."
    long_tail = "Let hosts pull tasks from one queue, longest first, and release those that find it empty."
    message = f"Hosts stand idle for {duration(tails.mean())} on average while the last tasks finish."
    advice = short_tail if tails.mean() <= task else long_tail
    evidence = (
        f"The longest wait for the end is {duration(tails.max())}. The last task, {last['task']}, took "
        f"{duration(last['span_seconds'])} against a mean of {duration(task)}. "
        "The cost assumes that hosts are held to the end."
    )
    yield from finding("idle_tail", "end of the job", "tail_seconds", message, advice, evidence)

    waits = idle.hosts["wait_seconds"].to_numpy()
    message = f"Hosts get their first task {duration(waits.mean())} after the job begins, on average."
    advice = "Check how long hosts take to boot and fetch their input, and how fast first tasks go out."
    evidence = (
        f"The median wait of {count(len(waits), 'host')} is {duration(np.median(waits))} and the longest "
        f"{duration(waits.max())}. The cost assumes that hosts are held from the start."
    )
    yield from finding("late_start", "start of the job", "wait_seconds", message, advice, evidence)
