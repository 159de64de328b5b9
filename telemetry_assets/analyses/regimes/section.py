"""The report's section on regimes."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from telemetry_assets.analyses.regimes.findings import (
    cycle_sentence,
    in_words,
    is_common,
    time_shares,
    usual_cycle,
)
from telemetry_assets.analyses.regimes.gauges import Panel
from telemetry_assets.analyses.regimes.labels import IDLE, MIXED, UNLABELLED
from telemetry_assets.analyses.regimes.tables import Regimes
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Stats, Text, rows
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.words import count, duration, percent

_COLOURS = {
    "CPU-bound": charts.VERMILION,
    "GPU-bound": charts.GREEN,
    "memory-heavy": charts.PURPLE,
    "I/O-bound": charts.ORANGE,
    "network-bound": charts.SKY,
    MIXED: charts.YELLOW,
    IDLE: charts.GREY,
    UNLABELLED: charts.BLACK,
}
_MAX_CHARTED_PERIODS, _FIRST_SHOWN_PERIODS = 400, 24


def section(work: Regimes) -> Iterator[Block]:
    regimes, periods, searched, examples, _ = work
    shares, machines = time_shares(regimes), regimes["entity"].n_unique()
    labelled = shares.filter(pl.col("regime") != UNLABELLED)
    figures = {"Machines": f"{machines:,}", "Periods": f"{regimes.height:,}"}
    figures |= {
        f"Time {regime}": percent(share)
        for regime, share in labelled.select("regime", "share").head(2).rows()
    }
    if is_common(periods, searched):
        figures["Cycle"] = duration(usual_cycle(periods)[0]["period_seconds"])
    yield Stats(figures)
    for number, panel in enumerate(examples):
        yield _timeline(f"timeline-{number}" if number else "timeline", panel, regimes)
    if labelled.height:
        chart = charts.bars(
            shares.with_columns(pl.col("share") * 100), "regime", "share", "Share of the recorded time (%)"
        )
        chart["data"][0]["marker"] = {"color": [_COLOURS[regime] for regime in shares["regime"]]}
        yield Chart("shares", "Time by regime", chart, f"The recorded time is {in_words(shares)}.")
    if periods.height:
        yield Text(f"{cycle_sentence(periods, searched)} `periodicity` lists each cycle found.")
    yield rows(
        "Periods" if machines == 1 else "Periods, the longest first",
        regimes if machines == 1 else regimes.sort("seconds", descending=True, maintain_order=True),
        {
            **({"trial": "Trial"} if regimes["trial"].n_unique() > 1 else {}),
            "entity": "Machine",
            "start": "Start (UTC)",
            "seconds": "Length (s)",
            "regime": "Regime",
            "evidence": "Evidence",
        },
    )


def _timeline(name: str, panel: Panel, regimes: pl.DataFrame) -> Chart:
    own = regimes.filter(pl.col("trial") == panel.trial, pl.col("entity") == panel.host)
    time = pl.Series(panel.start + panel.step // 2).cast(UTC_TIME)
    line = pl.DataFrame({"time": time, "value": panel.row(panel.leading)}, nan_to_null=True)
    traces: list[dict[str, Any]] = []
    shaded = (
        own.filter(pl.col("regime") != UNLABELLED)
        .sort("seconds", descending=True, maintain_order=True)
        .head(_MAX_CHARTED_PERIODS)
    )
    for regime in filter(set(shaded["regime"]).__contains__, _COLOURS):
        corners = shaded.filter(regime=regime).select(
            pl.concat_list("start", "start", "stop", "stop").explode()
        )
        shade = {"mode": "none", "fill": "toself", "fillcolor": f"{_COLOURS[regime]}55", "hoverinfo": "name"}
        outline = {"x": corners.to_series(), "y": [0, 1, 1, 0] * (corners.height // 4)}
        traces.append({"type": "scatter", "name": regime, **shade, **outline})
    signal = panel.signals[panel.leading]
    traces += charts.line_traces(
        line, "time", "value", name=signal.label, yaxis="y2", line={"color": charts.BLACK, "width": 1}
    )
    level = own.select(
        pl.concat_list("start", "stop").explode(), mean=pl.col(panel.leading).repeat_by(2).explode()
    )
    mean = {
        "type": "scatter",
        "mode": "lines",
        "name": "Period mean",
        "x": level["start"],
        "y": level["mean"],
    }
    traces.append(mean | {"line": {"color": charts.BLUE, "width": 2}, "yaxis": "y2"})
    values: dict[str, Any] = {"title": {"text": signal.axis}, "overlaying": "y"}
    values |= {"tickmode": "auto", "rangemode": "tozero", "automargin": True}
    trial = f", trial {panel.trial}" if regimes["trial"].n_unique() > 1 else ""
    crowded = own.height > 2 * _FIRST_SHOWN_PERIODS
    view = {"range": charts.values(own["start"].sort().gather([0, _FIRST_SHOWN_PERIODS]))} if crowded else {}
    zoom = f" The first {_FIRST_SHOWN_PERIODS} are in view; double-click for all." if crowded else ""
    return Chart(
        name,
        f"Regimes of {panel.host}{trial}",
        charts.figure(
            traces, "Time (UTC)", xaxis=view, yaxis={"visible": False, "range": [0, 1]}, yaxis2=values
        ),
        f"In windows of {duration(panel.step / 1e6)}, {panel.host} has {count(own.height, 'period')}"
        + (f": {in_words(time_shares(own))}." if shaded.height else ".")
        + zoom,
        "Periods",
    )
