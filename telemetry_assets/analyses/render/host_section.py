"""The fastest and slowest hosts, tasks per host, and groups of slow hosts."""

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import (
    HOUR,
    MAX_CHARTS,
    both_ends,
    distinct_labels,
    host_time,
    in_trial,
    short,
    trial_column,
)
from telemetry_assets.analyses.render.gpu import MEANS, GpuUse
from telemetry_assets.analyses.render.idle import Idle
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.render.speed import Speeds, Verdict
from telemetry_assets.analyses.render.traits import host_labels, shared_traits
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Text, rows
from telemetry_assets.analyses.shared.statistics import Z_95
from telemetry_assets.words import count, figure, listing, percent

_ENDS = 5
_MAX_FINDINGS = 3
_CROWDED = 1.1
# On a shorter axis, Plotly would mark half hosts.
_FEW_HOSTS = 6


def host_table(log: Log, idle: Idle, verdicts: list[Verdict], gpus: GpuUse) -> pl.DataFrame:
    """`render_hosts`, with `worker`."""
    hosts = log.tasks.group_by("worker", maintain_order=True).agg(
        pl.col("trial", "host").first(), tasks=pl.len(), mean_seconds=pl.col("seconds").mean()
    )
    schema = {"worker": pl.Int64, "effect": pl.Float64, "error": pl.Float64, "slow": pl.Boolean}
    measured = (verdict.speeds.hosts.select(*schema) for verdict in verdicts if verdict.speeds.comparable)
    hosts = hosts.join(pl.concat([pl.DataFrame(schema=schema), *measured]), on="worker", how="left")
    means = gpus.by_host()
    for metric, name in MEANS.items():
        hosts = hosts.join(
            means.filter(quantity=metric).select("worker", pl.col("mean").alias(name)),
            on="worker",
            how="left",
        )
    group = pl.when("slow").then(pl.lit("slow")).when(~pl.col("slow")).then(pl.lit("fast"))
    return (
        hosts.join(idle.hosts, on="worker")
        .with_columns(
            speed_group=pl.when(pl.col("slow").any().over("trial")).then(group),
            slowdown_percent=100 * (pl.col("effect").exp() - 1),
            slowdown_error_percent=100 * pl.col("effect").exp() * pl.col("error"),
        )
        .sort("worker")
    )


def host_report(
    log: Log, idle: Idle, hosts: pl.DataFrame, verdicts: list[Verdict], entities: pl.DataFrame
) -> tuple[list[Finding], list[Block]]:
    timed = hosts.drop_nulls("mean_seconds")
    if timed.height < 2:
        return [], []
    findings: list[Finding] = []
    blocks: list[Block] = [Heading("Hosts")]
    for number, verdict in enumerate(
        sorted(verdicts, key=lambda verdict: -verdict.lost_seconds)[:MAX_CHARTS]
    ):
        speeds = verdict.speeds
        if not speeds.comparable:
            blocks.append(Text(inseparable(log, speeds)))
            continue
        blocks.append(_speed_chart(log, f"host-speed-{number}", speeds))
        if len(speeds.slow) and len(findings) < _MAX_FINDINGS:
            grouped = hosts.filter(trial=speeds.trial).drop_nulls("speed_group")
            labels = host_labels(entities.filter(trial=speeds.trial))
            findings.append(_slow_hosts(log, idle, verdict, grouped, labels, f"host-speed-{number}"))
    columns = {
        "host": "Host",
        **trial_column(log),
        "tasks": "Tasks",
        "mean_seconds": "Mean task (s)",
        "slowdown_percent": "Slowdown on equal tasks (%)",
        "speed_group": "Group",
    }
    columns = {name: header for name, header in columns.items() if hosts[name].is_not_null().any()}
    ends = both_ends(timed, "mean_seconds", _ENDS, ("Slowest", "Fastest"))
    by_tasks = both_ends(hosts, "tasks", 3, ("Most", "Fewest"))
    return findings, [
        *blocks,
        _ends_chart(log, ends),
        rows(
            "The slowest and fastest hosts",
            ends,
            {"end": "End", **columns},
            "The means include the luck of the draw, and the slowdown does not. Every host is in `render_hosts`.",
        ),
        _tasks_chart(hosts),
        rows("Hosts with the most and fewest tasks", by_tasks, {"end": "End", **columns}),
    ]


def inseparable(log: Log, speeds: Speeds) -> str:
    work = "parts of the image" if speeds.by_tile else "jobs, or at separate times"
    return (
        f"Hosts worked on separate {work}{in_trial(log, speeds.trial)}, so a slow host cannot be told from "
        "hard work. Hand out tasks in a shuffled order to compare hosts."
    )


def _like(speeds: Speeds) -> str:
    return "equally hard tiles" if speeds.by_tile else "tasks of the same job and time"


def _crowding(log: Log, hosts: pl.DataFrame) -> float:
    """Tasks running at once on a busy slow host, against a busy fast one."""
    tasks = log.tasks.join(hosts.select("worker", "slow"), on="worker", maintain_order="left")
    at_once = pl.col("span_seconds").sum() / (pl.col("span_seconds") * pl.col("host_share")).sum()
    return tasks.filter("slow").select(at_once).item() / tasks.filter(slow=False).select(at_once).item()


def _slow_hosts(
    log: Log, idle: Idle, verdict: Verdict, hosts: pl.DataFrame, labels: dict[str, dict[str, str]], chart: str
) -> Finding:
    speeds, lost = verdict.speeds, verdict.lost_seconds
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
            f"{percent(np.expm1(size))} longer in {speeds.phase} on {_like(speeds)}"
            f"{in_trial(log, speeds.trial)}. Bringing {'them' if len(names) > 1 else 'it'} up to the others' "
            f"speed would save {host_time(lost)}."
        ),
        advice=f"Compare drivers, clocks, power limits and cooling with a fast host's. Begin with {start}.",
        evidence=" ".join(evidence),
        cost=lost / HOUR,
        cost_unit="host-hours",
        share=lost / idle.host_seconds,
        confidence="low" if crowded else "high" if speeds.by_tile else "medium",
        chart=chart,
        trial=speeds.trial,
    )


def _speed_chart(log: Log, name: str, speeds: Speeds) -> Chart:
    hosts = speeds.hosts.with_columns(slowdown=100 * (pl.col("effect").exp() - 1))
    slowdown, slow = hosts["slowdown"].to_numpy(), hosts["slow"].to_numpy()
    edges = np.linspace(min(slowdown.min(), -1), max(slowdown.max(), 1), 61 if hosts.height > 200 else 31)
    if slow.any():
        sides = ((~slow, "Fast", charts.BLUE), (slow, "Slow", charts.VERMILION))
        traces = [
            charts.histogram_trace(slowdown[side], edges, name=label, marker={"color": colour})
            for side, label, colour in sides
        ]
        reading = (
            f"On {_like(speeds)}, the hosts fall into {int((~slow).sum()):,} fast and "
            f"{int(slow.sum()):,} slow, {percent(np.expm1(speeds.difference(speeds.slow)[0]))} apart."
        )
    else:
        traces = [charts.histogram_trace(slowdown, edges)]
        reading = (
            f"On {_like(speeds)}, the {hosts.height:,} hosts show no separate groups: their times have a "
            f"standard deviation of {figure(slowdown.std(ddof=1), 2)}%, where chance alone would give "
            f"{percent(float(np.sqrt((hosts['error'].to_numpy() ** 2).mean())))}."
        )
    yardstick = "the median fast host" if slow.any() else "the median host"
    chart = charts.figure(traces, f"Time in {speeds.phase} against {yardstick} (%)", "Hosts", barmode="stack")
    chart["layout"]["yaxis"] |= _whole_ticks(np.histogram(slowdown, edges)[0].max())
    title = f"Host speed with task difficulty removed{in_trial(log, speeds.trial)}"
    return Chart(name, title, chart, reading, "Host speed" if log.several_trials else None)


def _whole_ticks(tallest: int) -> dict[str, int]:
    return {"dtick": 1} if tallest <= _FEW_HOSTS else {}


def _ends_chart(log: Log, ends: pl.DataFrame) -> Chart:
    labels = distinct_labels(ends["host"])
    ends = ends.with_columns(label=labels + ", " + ends["trial"] if log.several_trials else labels)
    slowest, fastest = ends.row(0, named=True), ends.row(-1, named=True)
    reading = (
        f"The slowest host, {short(slowest['host'])}, averages {figure(slowest['mean_seconds'], 4)} s over "
        f"{count(slowest['tasks'], 'task')}, and the fastest, {short(fastest['host'])}, "
        f"{figure(fastest['mean_seconds'], 4)} s over {fastest['tasks']:,}."
    )
    chart = charts.bars(ends, "label", "mean_seconds", "Mean task (s)", by="end")
    for trace, colour in zip(chart["data"], (charts.VERMILION, charts.BLUE), strict=True):
        trace["marker"] = {"color": colour}
    return Chart("host-ends", "The slowest and fastest hosts", chart, reading)


def _tasks_chart(hosts: pl.DataFrame) -> Chart:
    tasks = hosts["tasks"].to_numpy()
    spread = (
        f"Hosts ran from {tasks.min():,} to {tasks.max():,} tasks each, {figure(tasks.mean())} on average."
    )
    reading = spread if tasks.min() < tasks.max() else f"Every host ran {count(int(tasks[0]), 'task')}."
    bars = charts.histogram_trace(tasks)
    chart = charts.figure([bars], "Tasks", "Hosts", yaxis=_whole_ticks(bars["y"].max()))
    return Chart("host-tasks", "Tasks per host", chart, reading)
