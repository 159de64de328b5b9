"""The report's section on what drives power."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.drivers.correlations import pair_up
from telemetry_assets.analyses.drivers.summary import (
    Row,
    correlation_reading,
    drivers_of,
    leading_models,
    model_reading,
    named,
    typical,
)
from telemetry_assets.analyses.drivers.tables import Drivers
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Figure, Heading, Stats, Text, rows
from telemetry_assets.analyses.shared.machines import Machine, Signal, machines
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.words import amount, count, duration, listing, percent

_MAX_TARGETS, _PAIRS_PER_TARGET, _MAX_HEATMAP_METRICS = 3, 2, 12
_DENSITY_BINS, _MIN_FOR_DENSITY = 36, 100
# An axis is logarithmic where the bulk of the values spans this factor, and few are zero.
_LOG_RANGE, _MAX_ZEROS = 100, 0.05

_STATISTICS = {
    "window_seconds": "Window (s)",
    "pearson": "Pearson r",
    "low": "95% from",
    "high": "95% to",
    "spearman": "Spearman",
    "n": "N",
    "n_effective": "Effective N",
    "lag_seconds": "Best lag (s)",
}


def section(work: Drivers) -> Iterator[Block]:
    relations, baselines = typical(work.correlations), typical(work.baselines)
    yield _stats(relations, work.models, baselines)
    if work.models.height:
        yield from _model_blocks(work)
    if relations.height:
        yield from _correlation_blocks(work, relations)
    if baselines.height:
        yield from _baseline_blocks(work, baselines)


def _stats(relations: pl.DataFrame, models: pl.DataFrame, baselines: pl.DataFrame) -> Stats:
    figures = {}
    for model in leading_models(models).head(1).iter_rows(named=True):
        figures[f"Model error, {named(model['target'])}"] = amount(model["mae_watts"], "W")
        figures["Error of the mean"] = amount(model["baseline_mae_watts"], "W")
    for row in relations.filter(~pl.col("follows_power")).head(1).iter_rows(named=True):
        figures[f"Strongest link: {named(row['metric'])}"] = f"r = {row['pearson']:.2f}"
    for row in baselines.drop_nulls("pearson").head(1).iter_rows(named=True):
        figures[f"Closest pair: {row['pair']}"] = f"r = {row['pearson']:.2f}"
    return Stats(figures | {"Pairs of metrics": f"{relations.height + baselines.height:,}"})


def _model_blocks(work: Drivers) -> Iterator[Block]:
    yield Heading("Power model")
    models = work.models
    shown = leading_models(models).head(_MAX_TARGETS).to_dicts()
    for number, model in enumerate(shown):
        if model["explains"]:
            yield _shares(f"shares-{number}", model, drivers_of(model, work.terms))
    for number, model in enumerate(shown):
        suffix, name = f"-{number}" if number else "", named(model["target"])
        points = work.held_out[model["target"]]
        figure = charts.scatter(
            points, "measured", "predicted", "Measured power (W)", "Predicted power (W)", showlegend=False
        )
        ends = points.select(low=pl.min("measured"), high=pl.max("measured")).row(0)
        diagonal = {"x": ends, "y": ends, "line": {"color": charts.GREY, "dash": "dot"}}
        figure["data"].append({"type": "scatter", "mode": "lines", **diagonal})
        title = f"Predicted against measured {name}"
        yield Chart(f"model{suffix}", title, figure, model_reading(model), "Fit")
    yield rows(
        "Models",
        models.sort(pl.col("entity").is_not_null(), maintain_order=True).with_columns(
            pl.col("entity").fill_null("all, pooled")
        ),
        {
            **({"trial": "Trial"} if models["trial"].drop_nulls().n_unique() > 1 else {}),
            "entity": "Entity",
            "target": "Power signal",
            "form": "Form",
            "mae_watts": "Error (W)",
            "baseline_mae_watts": "Error of the mean (W)",
            "r2": "R²",
            "idle_watts": "Idle (W)",
            "idle_observed": "Idle observed",
            "n": "N",
        },
        "Each error is from five blocks of time, each predicted by a model chosen and fitted on the other four.",
    )


def _shares(name: str, model: Row, terms: pl.DataFrame) -> Chart:
    shares = pl.DataFrame({"driver": list(map(named, terms["metric"])), "share": 100 * terms["share"]})
    idle = "At rest the model" if model["idle_observed"] else "At the lightest load seen, the model"
    return Chart(
        name,
        f"Drivers of {named(model['target'])}",
        charts.bars(shares, "driver", "share", "Share of the explained variation (%)"),
        f"The largest share, {percent(terms['share'][0])}, falls to {named(terms['metric'][0])}. {idle} gives "
        f"{amount(model['idle_watts'], 'W')} of the mean {amount(model['mean_watts'], 'W')}.",
        "Shares",
    )


def _correlation_blocks(work: Drivers, relations: pl.DataFrame) -> Iterator[Block]:
    yield Heading("Correlations with power")
    causes = relations.filter(~pl.col("follows_power"))
    shown = causes if causes.height else relations
    targets = dict.fromkeys([*leading_models(work.models)["target"], *shown["target"]])
    tops = [shown.filter(target=target) for target in targets if target in shown["target"]][:_MAX_TARGETS]
    for number, top in enumerate(tops):
        name = f"correlations-{number}" if number else "correlations"
        yield _by_window(name, work.correlations, top.head(_MAX_HEATMAP_METRICS))
    yield from _pair_charts(work, pl.concat(top.head(_PAIRS_PER_TARGET) for top in tops), "Pairs")
    yield rows(
        "Correlations at native cadence",
        relations.sort("follows_power", maintain_order=True),
        {"target": "Power signal", "metric": "Metric", **_STATISTICS, "two_clusters": "Only two clusters"},
        "Each row is that of the median entity. `energy_correlations` has every entity and window.",
    )


def _baseline_blocks(work: Drivers, baselines: pl.DataFrame) -> Iterator[Block]:
    yield Heading("Baselines between system metrics")
    if still := baselines.filter(pl.col("pearson").is_null())["pair"].to_list():
        yield Text(f"There is no coefficient for {listing(still, 9)}, since one or both are constant.")
    if (moving := baselines.drop_nulls("pearson")).height:
        yield from _pair_charts(work, moving.head(3), "Baselines")
        yield rows(
            "Baselines at native cadence",
            moving,
            {"pair": "Pair", **_STATISTICS},
            "Each row is that of the median machine. `system_correlations` has every machine and window.",
        )


def _by_window(name: str, correlations: pl.DataFrame, top: pl.DataFrame) -> Chart:
    window = pl.when("native").then(0).otherwise("window_seconds")
    cells = (
        correlations.join(top, on=("target", "metric"), how="semi")
        .group_by("metric", window=window)
        .agg(pl.col("pearson").quantile(0.5, "higher"))  # The median entity's, as in the table.
    )
    windows, metrics = cells["window"].unique().sort().to_list(), top["metric"].to_list()
    r = {(metric, width): value for metric, width, value in cells.rows()}
    z = [[r.get((metric, width), np.nan) for width in windows] for metric in metrics]
    labels = [f"{width / 60:g} min" if width else "native" for width in windows]
    style = {"colorscale": charts.DIVERGING, "zmin": -1, "zmax": 1, "texttemplate": "%{z:.2f}"}
    figure = charts.heatmap(z, labels, list(map(named, metrics)), "Window", "", "Pearson r", **style)
    figure["layout"]["xaxis"] |= {"type": "category"}
    figure["layout"]["yaxis"] |= {"type": "category", "autorange": "reversed"}
    figure["layout"]["height"] = 170 + 28 * len(metrics)
    first = top.row(0, named=True)
    over = f", as the median of {count(first['entities'], 'signal')}" if first["entities"] > 1 else ""
    reading = f"It moves most closely with {named(first['metric'])} (r = {first['pearson']:.2f}{over})."
    return Chart(name, f"Correlation with {named(first['target'])}", figure, reading, "By window")


def _signals(machine: Machine, row: Row) -> tuple[Signal, Signal]:
    own = [signal for signal in machine.signals if signal.entity == row["entity"]]
    by_name = {signal.metric: signal for signal in (*machine.whole, *own)}
    return by_name[row["target"]], by_name[row["metric"]]


def _pair_charts(work: Drivers, pairs: pl.DataFrame, group: str) -> Iterator[Chart]:
    for number, row in enumerate(pairs.iter_rows(named=True)):
        in_trial, names = work.series.filter(trial=row["trial"]), (row["target"], row["metric"])
        hosts = in_trial.filter((pl.col("entity") == row["entity"]) | (pl.col("host") == row["entity"]))
        wanted = pl.col("metric").is_in(names) | pl.col("quantity").is_in(names)
        (machine,) = machines(work.experiment, in_trial.filter(wanted, host=hosts["host"][0]))
        target, metric = _signals(machine, row)
        clock, _, values = next(pair_up(target, [metric]))
        points = pl.DataFrame(
            {"time": pl.Series(clock.time).cast(UTC_TIME), "x": values[0, 0], "y": values[1, 0]}
        ).drop_nans()
        title, name = f"{target.label} and {named(metric.metric)}", f"{group.lower()}-{number}"
        reading = f"On {row['entity']}, {correlation_reading(row)}"
        axes: dict[str, Any] = {f"{axis}axis": {"type": "log"} for axis in "xy" if _wants_log(points[axis])}
        scatter = charts.scatter(points, "x", "y", metric.axis, target.axis, **axes)
        yield Chart(name, f"{title}: scatter", scatter, reading, group)
        if points.height >= _MIN_FOR_DENSITY:
            density = _density(points, metric.axis, target.axis)
            yield Chart(f"{name}-density", f"{title}: density", density, reading, group)
        overlay = _overlay(points, metric, target)
        yield Chart(f"{name}-time", f"{title}: over time", overlay, _lag_reading(row), group)


def _wants_log(values: pl.Series) -> bool:
    low, middle, high = np.quantile(values.to_numpy(), [_MAX_ZEROS, 0.5, 0.99])
    return bool(low > 0 and high >= _LOG_RANGE * low and middle < high / 10)


def _density(points: pl.DataFrame, x_title: str, y_title: str) -> Figure:
    def edges(values: pl.Series) -> np.ndarray:
        space, shown = (
            (np.geomspace, values.filter(values > 0)) if _wants_log(values) else (np.linspace, values)
        )
        return space(shown.to_numpy().min(), shown.to_numpy().max(), _DENSITY_BINS + 1)

    counts, x, y = np.histogram2d(points["x"], points["y"], [edges(points[axis]) for axis in "xy"])
    figure = charts.heatmap(np.where(counts > 0, counts, np.nan).T, x, y, x_title, y_title, "Windows")
    for axis in "xy":
        figure["layout"][f"{axis}axis"]["type"] = "log" if _wants_log(points[axis]) else "linear"
    return figure


def _overlay(points: pl.DataFrame, metric: Signal, target: Signal) -> Figure:
    traces = [
        *charts.line_traces(points, "time", "y", name=target.label),
        *charts.line_traces(points, "time", "x", name=metric.label, yaxis="y2"),
    ]
    second: dict[str, Any] = {"title": {"text": metric.axis}, "overlaying": "y", "side": "right"}
    second |= {"tickmode": "auto", "showgrid": False, "automargin": True}
    return charts.figure(traces, "Time (UTC)", target.axis, yaxis2=second)


def _lag_reading(row: Row) -> str:
    where, lag = f"On {row['entity']}", row["lag_seconds"]
    if lag is None:
        return f"{where}, no shift in time makes the two fit better than chance would."
    if not lag:
        return f"{where}, the two fit best with no shift in time."
    first, second = (row["metric"], row["target"]) if lag > 0 else (row["target"], row["metric"])
    delay = f"{named(second)} follows {named(first)} by {duration(abs(lag))}"
    return f"{where}, {delay}, which gives r = {row['lag_pearson']:.2f}."
