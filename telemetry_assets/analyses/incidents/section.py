"""The report's timeline of incidents, and a chart of each."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.incidents import wording
from telemetry_assets.analyses.incidents.arrays import Array, level
from telemetry_assets.analyses.incidents.findings import important
from telemetry_assets.analyses.incidents.merging import Incident
from telemetry_assets.analyses.incidents.panel import Alarm
from telemetry_assets.analyses.incidents.tables import Incidents, incident_rows
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Text, filled_rows, trial_header
from telemetry_assets.catalogue.metrics import axis_title
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.signals.traces import SECOND

_MAX_CHARTS, _MAX_ENTITIES, _MAX_PEERS, _MIN_MARGIN_CELLS, _MAX_POINTS = 24, 30, 4, 60, 300
_PATTERNS = ("level_shift", "spike", "drift", "saturation", "stopped", "outlier")


def _timeline(rows: pl.DataFrame) -> Chart:
    entities = rows.sort("rank", pl.col("score").neg())["entity"].unique(maintain_order=True)
    shown = rows.filter(pl.col("entity").is_in(entities.head(_MAX_ENTITIES).implode())).top_k(500, by="score")
    traces = []
    for pattern, colour in zip(_PATTERNS, charts.COLOURS, strict=False):
        if (own := shown.filter(pattern=pattern)).height:
            # A null after each pair of ends breaks the line.
            ends = own.select(time=pl.concat_list("start", "stop", None), entity="entity").explode("time")
            style: dict[str, Any] = {
                "line": {"color": colour, "width": 8},
                "marker": {"size": 8, "symbol": "square"},
            }
            traces.append(
                charts.trace(
                    ends["time"], ends["entity"], pattern.replace("_", " "), "lines+markers", **style
                )
            )
    order = entities.head(_MAX_ENTITIES)
    axis = {"type": "category", "autorange": "reversed", "categoryarray": order}
    figure = charts.figure(traces, "Time (UTC)", yaxis=axis, height=170 + 26 * len(order), showlegend=True)
    cut = f" The {_MAX_ENTITIES} likeliest origins are shown." if len(entities) > _MAX_ENTITIES else ""
    counted = words.count(rows["incident"].n_unique(), "incident")
    return Chart(
        "timeline",
        "Incidents by entity",
        figure,
        f"{counted} affected {words.count(len(entities), 'entity', 'entities')}.{cut}",
    )


def _expected(alarm: Alarm) -> Array:
    """The expected value in each cell: it follows what explains the series, and is `expected` in the incident."""
    cells = alarm.panel.cells
    if alarm.course is None or alarm.pattern == "drift":
        return np.full(cells, alarm.expected or 0.0)
    last = alarm.last
    if alarm.basis == "jobs":
        last = min([last, *(edge for edge in alarm.panel.job_edges(alarm.series.host) if edge > alarm.first)])
    return alarm.course + (alarm.expected or 0) - level(alarm.course[alarm.first : last])


def _chart(number: int, incident: Incident) -> Chart:
    alarm = incident.lead
    panel, series = alarm.panel, alarm.series
    margin = max(_MIN_MARGIN_CELLS, alarm.last - alarm.first)
    cells = np.arange(max(0, alarm.first - margin), min(panel.cells, alarm.last + margin))
    times = pl.Series(panel.start + cells * panel.step).cast(UTC_TIME)

    def line(values: Array, name: str, **style: Any) -> dict[str, Any]:
        frame = pl.DataFrame(
            {"time": times, "value": pl.Series(values[cells], dtype=pl.Float64, nan_to_null=True)}
        )
        thinned = charts.keep_peaks(
            charts.with_breaks(frame.drop_nulls(), "time", "value"), "value", _MAX_POINTS
        )
        return charts.trace(thinned["time"], thinned["value"], name, **style)

    expected, every = _expected(alarm)[cells], -(-len(cells) // _MAX_POINTS)
    band: dict[str, Any] = {"line": {"width": 0}, "hoverinfo": "skip"}
    fill: dict[str, Any] = {"fill": "tonexty", "fillcolor": "rgba(0,114,178,0.15)"}
    low = expected - alarm.usual
    low = low.clip(0) if not (panel.values[alarm.row] < 0).any() else low
    at = times.gather_every(every)
    traces = [
        charts.trace(at, low[::every], "", showlegend=False, **band),
        charts.trace(
            at, (expected + alarm.usual)[::every], "Usual range", showlegend=alarm.usual > 0, **band, **fill
        ),
        charts.trace(
            at, expected[::every], "Expected", line={"color": charts.BLUE, "width": 1, "dash": "dot"}
        ),
    ]
    peers = panel.peers(alarm.row, alarm.first)
    peers = peers[panel.present[peers, alarm.first : alarm.last].any(axis=1)][:_MAX_PEERS]
    grey = {"color": charts.GREY, "width": 1}
    traces += [
        line(panel.values[peer], "Peers", line=grey, legendgroup="peers", showlegend=not index)
        for index, peer in enumerate(peers)
    ]
    traces.append(line(panel.values[alarm.row], series.entity, line={"color": charts.VERMILION}))
    start, stop = charts.values(pl.Series([alarm.start, alarm.stop]).cast(UTC_TIME))
    shade = {"type": "rect", "x0": start, "x1": stop, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    shade |= {"fillcolor": charts.ORANGE, "opacity": 0.12, "line": {"width": 0}}
    figure = charts.figure(traces, "Time (UTC)", axis_title(series.quantity, series.unit), shapes=[shade])
    title = f"Incident {number}: {wording.who(alarm)}"
    return Chart(f"incident-{number}", title, figure, wording.what_happened(alarm), group="Incidents")


def section(work: Incidents) -> Iterator[Block]:
    past = (
        f" The {words.count(work.windows, 'window')} before this one served as the past."
        if work.windows
        else ""
    )
    yield Text(
        f"{words.count(work.judged, 'series', 'series')} were judged against their own past and their peers, at a "
        f"step of up to {words.duration(work.longest_step / SECOND)}.{past} "
        f"{'' if work.found else 'No incident was found. '}"
        "`telemetry explain` ranks the entities for a time that you give."
    )
    if not work.found:
        return
    rows = incident_rows(work)
    yield _timeline(rows)
    yield Text(
        "Each chart shows an incident's likeliest origin against what was expected of it, and up to four peers."
    )
    groups = important(work)
    for number, incident in [
        *(group[0] for group in groups),
        *(each for group in groups for each in group[1:]),
    ][:_MAX_CHARTS]:
        yield _chart(number, incident)
    columns = {
        "incident": "Incident",
        "rank": "Rank",
        **trial_header(rows),
        "entity": "Entity",
        "metric": "Metric",
    }
    columns |= {"pattern": "Pattern", "start": "Start (UTC)", "stop": "Stop (UTC)", "observed": "Observed"}
    columns |= {"expected": "Expected", "unit": "Unit", "other_metrics": "Also changed"}
    yield filled_rows("All incidents", rows, columns, "Rank 1 is the likeliest origin of its incident.")
