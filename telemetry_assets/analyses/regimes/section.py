"""The findings and the report's section on regimes."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import polars as pl

from telemetry_assets.analyses.regimes.gauges import Panel
from telemetry_assets.analyses.regimes.labels import IDLE, MIXED, UNLABELLED
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.analyses.shared.blocks import Block, Chart, Stats, Text, rows
from telemetry_assets.schemas.table import NOMINAL_START, UTC_TIME
from telemetry_assets.words import count, duration, figure, listing, percent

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
_ADVICE = {
    IDLE: "Fill the idle periods with queued work, or suspend the machines during them.",
    "I/O-bound": "Processors wait in these periods: batch or overlap the writes, or move the data to faster storage.",
    "network-bound": "Compress or overlap the transfers, or place the work nearer to its data.",
    "memory-heavy": "Check these periods for swapping, and shrink the working set or add memory.",
}
_NOTABLE_SHARE, _COMMON_CYCLE_SHARE = 0.1, 0.25
_MOST_CHARTED_PERIODS, _FIRST_SHOWN_PERIODS = 400, 24
# In a shorter trial, starting and stopping make up much of the time.
_SHORTEST_JUDGED_SECONDS = 300


def time_shares(regimes: pl.DataFrame) -> pl.DataFrame:
    """regime, seconds, periods and share, longest first."""
    return (
        regimes.group_by("regime")
        .agg(pl.sum("seconds"), periods=pl.len())
        .with_columns(share=pl.col("seconds") / pl.sum("seconds"))
        .sort("seconds", "regime", descending=True)
    )


def _usual_cycle(periods: pl.DataFrame) -> tuple[dict[str, Any], int]:
    """The median machine's cycle, and how many machines have one within a tenth of it."""
    strongest = periods.sort("strength", descending=True, maintain_order=True).unique(
        ("trial", "entity"), keep="first"
    )
    middle = strongest.sort("period_seconds", "trial", "entity").row(strongest.height // 2, named=True)
    alike = strongest.filter((pl.col("period_seconds") / middle["period_seconds"] - 1).abs() <= 0.1)
    return middle, alike["entity"].n_unique()


def _cycle_sentence(periods: pl.DataFrame, searched: int) -> str:
    cycle, alike = _usual_cycle(periods)
    where = cycle["entity"] if alike == 1 else f"{alike:,} of the {searched:,} machines searched"
    what = "power" if "power" in cycle["metric"].casefold() else "load"
    return f"The {what} of {where} repeats every {duration(cycle['period_seconds'])}."


def _is_common(periods: pl.DataFrame, searched: int) -> bool:
    return periods.height > 0 and _usual_cycle(periods)[1] >= _COMMON_CYCLE_SHARE * searched


def findings(regimes: pl.DataFrame, periods: pl.DataFrame, searched: int) -> Iterator[Finding]:
    if (
        regimes.group_by("trial", "entity").agg(pl.sum("seconds")).select(pl.median("seconds")).item()
        < _SHORTEST_JUDGED_SECONDS
    ):
        return
    shares, hosts = time_shares(regimes), regimes["entity"].unique()
    # Idle GPUs are the efficiency analysis' to judge, since it knows who holds them.
    judged = regimes.filter(
        pl.col("regime").is_in(_ADVICE), (pl.col("regime") != IDLE) | pl.col("gpu_percent").is_null()
    )
    for regime, seconds, number, _ in time_shares(judged).head(2).iter_rows():
        share = seconds / regimes["seconds"].sum()
        own = judged.filter(pl.col("regime") == regime)
        longest = own.sort("seconds", descending=True, maintain_order=True).row(0, named=True)
        if share >= _NOTABLE_SHARE:
            yield Finding(
                "idle_periods" if regime == IDLE else "bound_periods",
                "info",
                regime,
                f"{hosts[0] if len(hosts) == 1 else count(len(hosts), 'machine')} spent {percent(share)} of the time "
                f"{regime}, in {count(number, 'period')}. The longest lasted {duration(longest['seconds'])}"
                f"{' on ' + longest['entity'] if len(hosts) > 1 else ''}, from {_when(longest['start'])}.",
                _ADVICE[regime],
                f"In that period: {longest['evidence']}. Overall: {_in_words(shares)}.",
                cost=seconds / 3600,
                cost_unit="host-hours",
                share=share,
                chart="shares",
            )
    if _is_common(periods, searched):
        cycle, _ = _usual_cycle(periods)
        yield Finding(
            "periodic_load",
            "info",
            cycle["metric"],
            _cycle_sentence(periods, searched),
            "Match the cycle to a task, a checkpoint or a timer; other work could fill its quiet part.",
            f"On {cycle['entity']}, {cycle['metric']} has a correlation of {cycle['strength']:.2f} with itself one "
            f"period later, over {figure(cycle['cycles'], 2)} cycles.",
            chart="timeline",
        )


def _when(time: datetime) -> str:
    if time.year == NOMINAL_START.year:
        return f"{duration((time - NOMINAL_START).total_seconds())} in"
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def _in_words(shares: pl.DataFrame) -> str:
    return listing(
        [f"{percent(share)} {regime}" for regime, share in shares.select("regime", "share").rows()], 8
    )


def section(
    regimes: pl.DataFrame, periods: pl.DataFrame, searched: int, examples: list[Panel]
) -> Iterator[Block]:
    shares, machines = time_shares(regimes), regimes["entity"].n_unique()
    labelled = shares.filter(pl.col("regime") != UNLABELLED)
    figures = {"Machines": f"{machines:,}", "Periods": f"{regimes.height:,}"}
    figures |= {
        f"Time {regime}": percent(share)
        for regime, share in labelled.select("regime", "share").head(2).rows()
    }
    if _is_common(periods, searched):
        figures["Cycle"] = duration(_usual_cycle(periods)[0]["period_seconds"])
    yield Stats(figures)
    for number, panel in enumerate(examples):
        yield _timeline(f"timeline-{number}" if number else "timeline", panel, regimes)
    if labelled.height:
        chart = charts.bars(
            shares.with_columns(pl.col("share") * 100), "regime", "share", "Share of the recorded time (%)"
        )
        chart["data"][0]["marker"] = {"color": [_COLOURS[regime] for regime in shares["regime"]]}
        yield Chart("shares", "Time by regime", chart, f"The recorded time is {_in_words(shares)}.")
    if periods.height:
        yield Text(f"{_cycle_sentence(periods, searched)} `periodicity` lists each cycle found.")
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
    line = pl.DataFrame(
        {
            "time": pl.Series(panel.start + panel.step // 2).cast(UTC_TIME),
            "value": pl.Series(panel.row(panel.leading), nan_to_null=True),
        }
    )
    traces = []
    shaded = (
        own.filter(pl.col("regime") != UNLABELLED)
        .sort("seconds", descending=True, maintain_order=True)
        .head(_MOST_CHARTED_PERIODS)
    )
    for regime in filter(set(shaded["regime"]).__contains__, _COLOURS):
        corners = shaded.filter(pl.col("regime") == regime).select(
            pl.concat_list("start", "start", "stop", "stop").explode()
        )
        traces.append(
            {
                "type": "scatter",
                "mode": "none",
                "name": regime,
                "fill": "toself",
                "fillcolor": f"{_COLOURS[regime]}55",
            }
            | {"x": corners.to_series(), "y": [0, 1, 1, 0] * (corners.height // 4), "hoverinfo": "name"}
        )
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
        "line": {"color": charts.BLUE, "width": 2},
    }
    traces.append(mean | {"x": level["start"], "y": level["mean"], "yaxis": "y2"})
    values = {
        "title": {"text": signal.axis},
        "overlaying": "y",
        "tickmode": "auto",
        "rangemode": "tozero",
        "automargin": True,
    }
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
        + (f": {_in_words(time_shares(own))}." if shaded.height else ".")
        + zoom,
        "Periods",
    )
