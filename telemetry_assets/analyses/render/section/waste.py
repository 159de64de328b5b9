"""Charts of stalls, scheduling gaps and the idle time at the ends of a job."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import (
    HOUR,
    MAX_CHARTS,
    clock,
    counts_chart,
    gap_summary,
    in_trial,
    phase_name,
)
from telemetry_assets.analyses.render.idle import Idle
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.render.stalls import by_phase
from telemetry_assets.analyses.render.totals import Render
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Text, rows, trial_header
from telemetry_assets.words import count, duration

_BACKGROUND_SPANS = 1500


def stall_blocks(work: Render) -> Iterator[Block]:
    yield Heading("Stalls")
    if work.stalls.is_empty():
        yield Text("No phase ran long on many hosts at once.")
        return
    for number, (episodes, spans) in enumerate(by_phase(work.stalls, work.spans)[:MAX_CHARTS]):
        yield _stall_chart(work.log, f"stall-{number}", spans, episodes.filter(trial=episodes["trial"][0]))
    columns = {**trial_header(work.log.tasks), "phase": "Phase", "start": "First began (UTC)"}
    columns |= {"last_start": "Last began (UTC)", "hosts": "Hosts", "spans": "Long spans"}
    columns |= {"mean_seconds": "Mean (s)", "usual_seconds": "Usual (s)", "hours": "Lost (host-hours)"}
    table = work.stalls.with_columns(
        pl.col("phase").fill_null(phase_name(None)), hours=pl.col("lost_seconds") / HOUR
    )
    yield rows("Stalls", table.sort("hours", descending=True, maintain_order=True), columns)


def idle_blocks(idle: Idle) -> Iterator[Block]:
    between, at_ends = idle.total("gap_seconds"), idle.total("tail_seconds") + idle.total("wait_seconds")
    if between or at_ends:
        yield Heading("Hosts without a task")
    if between:
        gaps = idle.gaps["seconds"].to_numpy()
        yield Chart(
            "gaps", "Gaps between a host's tasks", counts_chart(gaps, "Gap (s)", "Gaps"), gap_summary(gaps)
        )
    if at_ends:
        yield _ends_chart(idle)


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
    title = f"{phase_name(worst['phase'])}: length by starting time{in_trial(log, worst['trial'])}"
    return Chart(name, title, charts.figure(traces, "Start (UTC)", "Length (s)"), reading, "Stalls")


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
