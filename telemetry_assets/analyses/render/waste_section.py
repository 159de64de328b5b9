"""Stalls, scheduling gaps and the idle ends of a job: their findings and charts."""

from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import (
    HOUR,
    MAX_CHARTS,
    clock,
    counts_chart,
    host_time,
    in_trial,
    trial_column,
)
from telemetry_assets.analyses.render.idle import Idle
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Text, rows
from telemetry_assets.words import count, duration, figure, listing, percent

# Idle time below the first part of all host time is no finding; from the second it is a warning.
_NOTABLE, _SERIOUS = 0.005, 0.05
# A stall that hits this part of the hosts is a warning however short: something that all depend on failed.
_WIDESPREAD = 0.25
# Any other stall is a finding from this part of all host time.
_SLIGHT = 0.001
_BACKGROUND_SPANS = 1500


def _name(phase: str | None) -> str:
    return phase or "The wait between tasks"


def _costed(seconds: float, idle: Idle, serious: bool = False) -> dict[str, Any]:
    share = seconds / idle.host_seconds
    severity = "warning" if serious or share >= _SERIOUS else "info"
    return {"severity": severity, "cost": seconds / HOUR, "cost_unit": "host-hours", "share": share}


def stall_report(
    log: Log, idle: Idle, spans: pl.DataFrame, stalls: pl.DataFrame
) -> tuple[list[Finding], list[Block]]:
    """`spans` are from `timed_spans`. One finding for all the stalls of a phase."""
    if stalls.is_empty():
        return [], [Heading("Stalls"), Text("No phase ran long on many hosts at once.")]
    findings: list[Finding] = []
    blocks: list[Block] = [Heading("Stalls")]
    stalls = stalls.sort("lost_seconds", descending=True, maintain_order=True)
    for number, episodes in enumerate(stalls.partition_by("phase")[:MAX_CHARTS]):
        worst = episodes.row(0, named=True)
        own = spans.filter(pl.col("phase").eq_missing(worst["phase"]), trial=worst["trial"])
        blocks.append(_stall_chart(log, f"stall-{number}", own, episodes.filter(trial=worst["trial"])))
        findings.append(_stall_finding(log, idle, f"stall-{number}", own, episodes))
    findings = [found for found in findings if found.severity == "warning" or (found.share or 0) >= _SLIGHT]
    columns = {
        **trial_column(log),
        "phase": "Phase",
        "start": "First began (UTC)",
        "last_start": "Last began (UTC)",
        "hosts": "Hosts",
        "spans": "Long spans",
        "mean_seconds": "Mean (s)",
        "usual_seconds": "Usual (s)",
        "hours": "Lost (host-hours)",
    }
    table = stalls.with_columns(pl.col("phase").fill_null(_name(None)), hours=pl.col("lost_seconds") / HOUR)
    return findings, [*blocks, rows("Stalls", table, columns)]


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
            f"{_name(phase)} stalled {f'{episodes.height:,} times, at worst ' if several else ''}on "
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
        trial=worst["trial"] if episodes["trial"].n_unique() == 1 else None,
        **_costed(lost, idle, serious=worst["hosts"] >= _WIDESPREAD * hosts),
    )


def _stall_chart(log: Log, name: str, spans: pl.DataFrame, episodes: pl.DataFrame) -> Chart:
    worst = episodes.row(0, named=True)
    within = pl.any_horizontal(
        pl.col("start").is_between(*window)
        for window in episodes.select("start", "last_start").head(100).rows()
    )
    stalled, others = spans.filter(pl.col("long") & within), spans.filter(~(pl.col("long") & within))
    traces = []
    for part, label, colour in (
        (others, "Other times", charts.GREY),
        (stalled, "In a stall", charts.VERMILION),
    ):
        spread = np.linspace(0, part.height - 1, min(part.height, _BACKGROUND_SPANS)).astype(int)
        shown = part[
            np.union1d(spread, part["seconds"].arg_sort(descending=True).head(50).to_numpy().astype(int))
        ]
        points = {"x": shown["start"].dt.truncate("1s"), "y": shown["seconds"].round(2)}
        traces.append(
            {"type": "scatter", "mode": "markers", "name": label, "marker": {"size": 5, "color": colour}}
            | points
        )
    reading = (
        f"The worst stall caught {count(worst['hosts'], 'host')} between {clock(worst['start'])} and "
        f"{clock(worst['last_start'])} UTC, and had cleared by {clock(worst['stop'])}."
    )
    title = f"{_name(worst['phase'])}: length by starting time{in_trial(log, worst['trial'])}"
    return Chart(name, title, charts.figure(traces, "Start (UTC)", "Length (s)"), reading, "Stalls")


def idle_report(log: Log, idle: Idle) -> tuple[list[Finding], list[Block]]:
    findings: list[Finding] = []
    blocks: list[Block] = []
    if idle.total("gap_seconds") > 0:
        finding, chart = _gaps(log, idle)
        findings += [finding] if idle.total("gap_seconds") >= _NOTABLE * idle.host_seconds else []
        blocks.append(chart)
    if idle.total("tail_seconds") + idle.total("wait_seconds") > 0:
        blocks.append(_ends_chart(idle))
        for column, make in (("tail_seconds", _tail), ("wait_seconds", _late_start)):
            findings += [make(log, idle)] if idle.total(column) >= _NOTABLE * idle.host_seconds else []
    return findings, [Heading("Hosts without a task"), *blocks] if blocks else []


def _gaps(log: Log, idle: Idle) -> tuple[Finding, Chart]:
    gaps, total = idle.gaps["seconds"].to_numpy(), idle.total("gap_seconds")
    median = float(np.median(gaps))
    reading = (
        f"The mean of {count(len(gaps), 'gap')} is {duration(gaps.mean())}, the median {duration(median)} "
        f"and the longest {duration(gaps.max())}."
    )
    steady = "Have each host fetch its next task while the last one runs, or hand out larger tasks."
    uneven = "A few long waits make most of it: find out why the queue had nothing for those hosts."
    finding = Finding(
        code="scheduling_gaps",
        subject="scheduler",
        message=(
            f"Hosts wait {duration(gaps.mean())} on average between one task and the next. That is "
            f"{host_time(total)}, {percent(total / idle.host_seconds)} of all host time."
        ),
        advice=steady if median >= gaps.mean() / 2 else uneven,
        evidence=f"{reading} The mean task takes {duration(log.tasks['span_seconds'].to_numpy().mean())}.",
        chart="gaps",
        **_costed(total, idle),
    )
    chart = counts_chart(gaps, "Gap (s)", "Gaps")
    return finding, Chart("gaps", "Gaps between a host's tasks", chart, reading)


def _tail(log: Log, idle: Idle) -> Finding:
    tails, total = idle.hosts["tail_seconds"].to_numpy(), idle.total("tail_seconds")
    task = log.tasks["span_seconds"].to_numpy().mean()
    last = log.tasks.sort("stop").row(-1, named=True)
    short_tail = "Release each host once the queue is empty, or put the shortest tasks last."
    long_tail = "Let hosts pull tasks from one queue, longest first, and release those that find it empty."
    return Finding(
        code="idle_tail",
        subject="end of the job",
        message=(
            f"Hosts stand idle for {duration(tails.mean())} on average while the last tasks finish. That is "
            f"{host_time(total)}, {percent(total / idle.host_seconds)} of all host time."
        ),
        advice=short_tail if tails.mean() <= task else long_tail,
        evidence=(
            f"The longest wait for the end is {duration(tails.max())}. The last task, {last['task']}, took "
            f"{duration(last['span_seconds'])} against a mean of {duration(task)}. "
            "The cost assumes that hosts are held to the end."
        ),
        chart="idle-ends",
        **_costed(total, idle),
    )


def _late_start(log: Log, idle: Idle) -> Finding:
    waits, total = idle.hosts["wait_seconds"].to_numpy(), idle.total("wait_seconds")
    return Finding(
        code="late_start",
        subject="start of the job",
        message=(
            f"Hosts get their first task {duration(waits.mean())} after the job begins, on average. That is "
            f"{host_time(total)}, {percent(total / idle.host_seconds)} of all host time."
        ),
        advice="Check how long hosts take to boot and fetch their input, and how fast first tasks go out.",
        evidence=(
            f"The median wait of {count(len(waits), 'host')} is {duration(np.median(waits))} and the longest "
            f"{duration(waits.max())}. The cost assumes that hosts are held from the start."
        ),
        chart="idle-ends",
        **_costed(total, idle),
    )


def _ends_chart(idle: Idle) -> Chart:
    traces = []
    for column, name in (("tail_seconds", "After the last task"), ("wait_seconds", "Before the first task")):
        ranked = idle.hosts.select(pl.col(column).sort(descending=True)).with_row_index("rank", 1)
        traces += charts.line_traces(ranked, "rank", column, name=name)
    means = idle.hosts.mean().row(0, named=True)
    reading = (
        f"On average a host waits {duration(means['wait_seconds'])} for its first task, and "
        f"{duration(means['tail_seconds'])} for the others after its last."
    )
    chart = charts.figure(traces, "Hosts, longest wait first", "Idle time (s)")
    return Chart("idle-ends", "Idle time at the start and the end", chart, reading)
