"""The fastest and slowest hosts, tasks per host, and groups of slow hosts."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import (
    MAX_CHARTS,
    both_ends,
    distinct_labels,
    equal_work,
    in_trial,
    inseparable,
    short,
)
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.render.speed import Speeds
from telemetry_assets.analyses.render.totals import Render
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Text, rows, trial_header
from telemetry_assets.words import count, figure, percent

_ENDS = 5
# On a shorter axis, Plotly would mark half hosts.
_FEW_HOSTS = 6


def blocks(work: Render) -> Iterator[Block]:
    log, hosts = work.log, work.hosts
    if hosts["mean_seconds"].count() < 2:
        return
    yield Heading("Hosts")
    for number, speeds in enumerate(verdict.speeds for verdict in work.verdicts[:MAX_CHARTS]):
        yield (
            _speed_chart(log, f"host-speed-{number}", speeds)
            if speeds.comparable
            else Text(inseparable(log, speeds))
        )
    columns = {"host": "Host", **trial_header(log.tasks), "tasks": "Tasks", "mean_seconds": "Mean task (s)"}
    columns |= {"slowdown_percent": "Slowdown on equal tasks (%)", "speed_group": "Group"}
    columns = {name: header for name, header in columns.items() if hosts[name].count()}
    yield _ends_chart(log, both_ends(hosts, "mean_seconds", _ENDS, ("Slowest", "Fastest")))
    yield _tasks_chart(hosts)
    slowest_first = hosts.sort("mean_seconds", descending=True, nulls_last=True, maintain_order=True)
    note = "The means depend on which tasks a host got, and the slowdown does not."
    yield rows("Every host", slowest_first, columns, note)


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
            f"On {equal_work(speeds)}, the hosts fall into {int((~slow).sum()):,} fast and "
            f"{int(slow.sum()):,} slow, {percent(np.expm1(speeds.difference(speeds.slow)[0]))} apart."
        )
    else:
        traces = [charts.histogram_trace(slowdown, edges)]
        reading = (
            f"On {equal_work(speeds)}, the {hosts.height:,} hosts show no separate groups: their times have a "
            f"standard deviation of {figure(slowdown.std(ddof=1), 2)}%, where chance alone would give "
            f"{percent(float(np.sqrt((hosts['error'].to_numpy() ** 2).mean())))}."
        )
    reference = "the median fast host" if slow.any() else "the median host"
    chart = charts.figure(traces, f"Time in {speeds.phase} against {reference} (%)", "Hosts", barmode="stack")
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
