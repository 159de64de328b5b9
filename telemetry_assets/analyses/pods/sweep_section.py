"""The part of the report that compares the settings of a sweep."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import polars as pl

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.recommendation import LATENCY_WORDS, UNITS, performance
from telemetry_assets.analyses.pods.sweeps import KNEE_SHARE, Line, Option, Sweep
from telemetry_assets.analyses.pods.tables import sweep_points
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, filled_rows
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import duration, figure, percent

Value = Callable[[Option], float]

# Values that span more than this ratio get a log scale.
_LOG_SCALE_RATIO = 30
_RECOMMENDED = {"symbol": "star", "size": 18, "color": charts.VERMILION}
_KNEE = {"symbol": "circle-open", "size": 24, "color": charts.GREEN, "line": {"width": 2}}


def _axis(values: list[float]) -> dict[str, Any]:
    known = [value for value in values if math.isfinite(value)]
    wide = min(known) > 0 and max(known) > _LOG_SCALE_RATIO * min(known)
    return {"type": "log"} if wide else charts.FROM_ZERO


def _traces(sweep: Sweep, lines: list[Line], x: Value, y: Value) -> list[dict[str, Any]]:
    def trace(options: list[Option], name: str, mode: str, **style: Any) -> dict[str, Any]:
        xs, ys = (charts.values([float(value(option)) for option in options]) for value in (x, y))
        return charts.trace(xs, ys, name, mode, hovertext=list(map(sweep.describe, options)), **style)

    nearest = sorted(lines, key=lambda line: sweep.recommended not in line.options)[: charts.MAX_LINES]
    traces = [trace(line.options, line.name, "lines+markers") for line in nearest]
    marks = (("Knee", sweep.knee_of(sweep.options), _KNEE), ("Recommended", sweep.recommended, _RECOMMENDED))
    for name, option, marker in marks:
        if option:
            traces.append(trace([option], f"{name}: {sweep.describe(option)}", "markers", marker=marker))
    return traces


def _rate_title(work: str) -> str:
    return f"Throughput ({UNITS[work]}s/s)"


def _latency_title(statistic: str) -> str:
    words = LATENCY_WORDS[statistic]
    return f"{words.replace('mean', 'Mean')} (s)"


def _trade_off(sweep: Sweep, place: int) -> Iterator[Chart]:
    if not (sweep.statistic and (top := max(map(sweep.rate, sweep.options)))):
        return
    lines = [line for line in sweep.lines if line.setting == sweep.lines[0].setting]
    traces, latencies = _traces(sweep, lines, sweep.rate, sweep.latency), [*map(sweep.latency, sweep.options)]
    if target := sweep.target:
        style = {"color": charts.GREY, "dash": "dash"}
        traces.append(charts.trace([0, 1.05 * top], [target] * 2, f"Target: {duration(target)}", line=style))
    reading = "No measured setting meets the target."
    if chosen := sweep.recommended:
        reading = f"The star marks {sweep.describe(chosen)}: {performance(sweep, chosen)}."
    axes = {"xaxis": charts.FROM_ZERO, "yaxis": _axis([*latencies, target or math.nan])}
    plot = charts.figure(
        traces, _rate_title(sweep.work), _latency_title(sweep.statistic), showlegend=True, **axes
    )
    yield Chart(names.chart_id("sweep", place), f"{sweep.name}: throughput against latency", plot, reading)


def _quantities(sweep: Sweep) -> Iterator[tuple[str, str, Value]]:
    """Each with a key and an axis title."""
    for work, unit in UNITS.items():
        yield unit, _rate_title(work), partial(Option.mean, metric=work)
    if sweep.statistic:
        yield "latency", _latency_title(sweep.statistic), sweep.latency
    for work, unit in UNITS.items():
        if sweep.meter:
            title = f"Energy per {unit}, {names.METERS[sweep.meter]} (J)"
            yield f"joules-{unit}", title, partial(sweep.joules, work=work)
        title = f"Cost per million {unit}s ({sweep.prices.currency})".removesuffix(" ()")
        yield f"cost-{unit}", title, lambda option, work=work: 1e6 * sweep.cost(option, work)  # type: ignore[misc]
    for metric in (names.FIRST_TOKEN, names.WAITING, names.KV_CACHE, names.PREEMPTIONS):
        yield metric, CATALOGUE[metric].axis, partial(Option.mean, metric=metric)


def _by_setting(sweep: Sweep, place: int, index: int, setting: str) -> Iterator[Chart]:
    def position(option: Option) -> float:
        return option.values.get(setting, math.nan)

    lines = [line for line in sweep.lines if line.setting == setting]
    options = [option for line in lines for option in line.options]
    for key, title, value in _quantities(sweep):
        known = sorted((option for option in options if math.isfinite(value(option))), key=value)
        if len(known) < 2 or not value(known[-1]):
            continue
        low, high = (f"{figure(value(o))} with {sweep.describe(o)}" for o in (known[0], known[-1]))
        axes = {"xaxis": _axis([*map(position, known)]), "yaxis": _axis([*map(value, known)])}
        yield Chart(
            names.chart_id("sweep", place, index, key),
            f"{sweep.name}: {title} by {setting}",
            charts.figure(_traces(sweep, lines, position, value), setting, title, showlegend=True, **axes),
            f"It runs from {low} to {high}.",
            group="Each quantity against the setting",
        )


def _table(sweeps: list[Sweep]) -> Block:
    currency = f" ({unit})" if (unit := sweeps[0].prices.currency) else ""
    frame = sweep_points(sweeps).with_columns(
        pl.col("cost_per_request", "cost_per_token") * 1e6,
        pl.col("latency_statistic").replace(LATENCY_WORDS),
        choice=pl.concat_str(
            *(pl.when(mark).then(pl.lit(mark)) for mark in ("knee", "recommended")),
            separator=", ",
            ignore_nulls=True,
        ),
    )
    columns = {
        "workload": "Workload",
        "setting": "Setting",
        "value": "Value",
        "choice": "Choice",
        "throughput_per_second": "Requests per second",
        "tokens_per_second": "Tokens per second",
        "latency_seconds": "Latency (s)",
        "latency_statistic": "Which latency",
        "joules_per_request": "Energy per request (J)",
        "joules_per_token": "Energy per token (J)",
        "cost_per_request": f"Cost per million requests{currency}",
        "cost_per_token": f"Cost per million tokens{currency}",
    }
    note = f"The knee is the smallest value within {percent(KNEE_SHARE)} of the best throughput."
    if sweeps[0].prices.per_kwh is None and sweeps[0].prices.per_gpu_hour is None:
        note += " Set energy.price_per_kwh or billing.price_per_gpu_hour to see costs."
    return filled_rows("Every measured setting", frame, columns, note)


def blocks(sweeps: list[Sweep], charted: list[Sweep]) -> Iterator[Block]:
    if not (swept := [sweep for sweep in sweeps if sweep.lines]):
        return
    yield Heading("Which setting to run with")
    for place, sweep in enumerate(charted):
        yield from _trade_off(sweep, place)
    for place, sweep in enumerate(charted):
        for index, setting in enumerate(dict.fromkeys(line.setting for line in sweep.lines)):
            yield from _by_setting(sweep, place, index, setting)
    yield _table(swept)
