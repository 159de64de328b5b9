"""The profile's part of the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.profile.relations import Matrix
from telemetry_assets.analyses.profile.sweep import Course
from telemetry_assets.analyses.profile.tables import Profile
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Rows, Stats, Text, rows
from telemetry_assets.analyses.shared.features import BORN_IN_TRIAL, entity_counts
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import amount, count, duration, percent

_KINDS = {"gpu": "GPU", "hwt": "hardware thread", "lwp": "software thread", "nodegroup": "node group"}
_SCALED_UNITS, _MULTIPLES = ["B", "B/s", "Hz", "FLOP/s"], ["", "k", "M", "G", "T", "P"]
_MAX_NAMED_ENTITIES = 16
_MAX_LABEL_LENGTH = 44
# A line is broken where a silence is this many times its usual step.
_BREAK_STEPS = 2.5

Metric = Mapping[str, Any]


def _noun(kind: str) -> str:
    return _KINDS.get(kind, kind)


def _label(metric: Metric) -> str:
    """The catalogue's words with any qualifiers, or the source's own name."""
    if metric["quantity"] not in CATALOGUE:
        return metric["metric"]
    qualifiers = metric["metric"].removeprefix(metric["quantity"]).replace('"', "")
    return f"{CATALOGUE[metric['quantity']].label} {qualifiers}".strip()


def _clipped(label: str) -> str:
    half = _MAX_LABEL_LENGTH // 2
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: half - 1]}…{label[-half:]}"


def _distinct(labels: list[str]) -> list[str]:
    """Labels for a category axis, on which equal ones would merge."""
    return [f"{label} #{at + 1}" if labels.count(label) > 1 else label for at, label in enumerate(labels)]


def _unit(metric: Metric) -> str:
    """As it follows a number in a sentence."""
    return "per second" if metric["unit"] == "1/s" else metric["unit"]


def _axis(metric: Metric) -> str:
    return _clipped(_label(metric)) + (f" ({metric['unit']})" if metric["unit"] else "")


def _overview(trials: pl.DataFrame, series: pl.DataFrame, metrics: int) -> Stats:
    kinds = entity_counts(series)
    figures = {f"{_noun(kind)[0].upper()}{_noun(kind)[1:]}s": f"{number:,}" for kind, number in kinds.items()}
    figures |= {"Metrics": f"{metrics:,}", "Readings": f"{int(series['samples'].sum()):,}"}
    length = f"Length of {trials.height:,} trials" if trials.height > 1 else "Duration"
    figures[length] = duration(float(trials["seconds"].sum()))
    cadence = series.select(pl.col("cadence_seconds").median()).item()
    return Stats(figures | ({"Median cadence": duration(cadence)} if cadence else {}))


def section(work: Profile) -> list[Block]:
    trials, series, metrics, swept, matrices, *_ = work
    if work.spans:
        (spans, hosts), length = work.spans, duration(float(trials["seconds"].sum()))
        return [Stats({"Hosts": f"{hosts:,}", "Spans": f"{spans:,}", "Duration": length})]
    charted = metrics.filter("charted").rows(named=True)
    relative = series["trial"].n_unique() > 1
    by_metric = series.partition_by("number", as_dict=True)
    blocks: list[Block] = [_overview(trials, series, metrics.height), _statistics(metrics)]
    if left_out := int(metrics["varies"].sum()) - len(charted):
        blocks.append(
            Text(f"The charts leave out {count(left_out, 'more metric')}; `profile_metrics` has them all.")
        )
    courses = ((metric, swept.courses[metric["number"]], by_metric[metric["number"],]) for metric in charted)
    blocks += filter(None, (_course(*course, relative) for course in courses))
    blocks += [_histogram(metric, swept.kept[metric["number"]]) for metric in charted]
    blocks += [_spread(metric, by_metric[metric["number"],]) for metric in charted if metric["entities"] > 1]
    return [*blocks, *(_matrix(matrix) for matrix in matrices)]


def _statistics(metrics: pl.DataFrame) -> Rows:
    """Bytes, hertz and the like are shown in the multiple that suits each row."""
    statistics = {"mean": "Mean", "sd": "SD", "min": "Min"}
    statistics |= {"p05": "5%", "median": "Median", "p95": "95%", "max": "Max"}
    thousands = (pl.col("max").abs().clip(1).log10() // 3).clip(0, len(_MULTIPLES) - 1).cast(pl.Int64)
    thousands = pl.when(pl.col("unit").is_in(_SCALED_UNITS)).then(thousands).otherwise(0)
    shown = metrics.with_columns(
        pl.col(*statistics) / 1000.0**thousands,
        unit=thousands.replace_strict(range(len(_MULTIPLES)), _MULTIPLES) + pl.col("unit"),
    )
    columns = {"metric": "Metric", "unit": "Unit", **statistics}
    columns |= {"entities": "Series", "samples": "Readings", "cadence_seconds": "Cadence (s)"}
    sampled = metrics.filter(pl.col("quantile_samples") < pl.col("samples"))["quantile_samples"].sort()
    note = f"Large metrics' quantiles use a sample of {sampled[0]:,} or more." if len(sampled) else ""
    return rows("Metrics", shown, columns, note)


def _members(metric: Metric, series: pl.DataFrame) -> str:
    """What one series of a metric stands for."""
    if series["entity"].n_unique() == series.height or metric["kind"] in BORN_IN_TRIAL:
        return _noun(metric["kind"])
    return "trial" if series["trial"].n_unique() == series.height else f"{_noun(metric['kind'])} trial"


def _course(metric: Metric, course: Course, series: pl.DataFrame, relative: bool) -> Chart | None:
    steps = course.frame().with_columns(pl.col("low", "mean", "high").round_sig_figs(5))
    if steps.height < 2:
        return None
    since = pl.col("seconds")
    moment = pl.lit(series["origin"][0]) + pl.duration(microseconds=(since * 1e6).cast(pl.Int64))
    steps = steps.with_columns(
        x=since if relative else moment.dt.round("1s" if course.step_seconds >= 5 else "1ms"),
        stretch=(since.diff() > _BREAK_STEPS * since.diff().median()).fill_null(False).cum_sum(),
    )
    line: dict[str, list[Any]] = {"x": [], "y": []}
    band: dict[str, list[Any]] = {"x": [], "y": []}
    stretches = steps.partition_by("stretch")
    for stretch in stretches:
        x, low, mean, high = (charts.values(stretch[name]) for name in ("x", "low", "mean", "high"))
        line = {"x": [*line["x"], *x, None], "y": [*line["y"], *mean, None]}
        band = {"x": [*band["x"], *x, *x[::-1], None], "y": [*band["y"], *high, *low[::-1], None]}
    dotted = steps.height <= 30 or any(stretch.height == 1 for stretch in stretches)
    traces: list[dict[str, Any]] = [
        {"type": "scatter", "mode": "lines+markers" if dotted else "lines", "name": "Mean", **line}
    ]
    traces[0] |= {"line": {"color": charts.BLUE}, "marker": {"size": 4}}
    if (steps["low"] < steps["high"]).any():
        shade = {"fill": "toself", "fillcolor": "#0072B229", "line": {"width": 0}, "hoverinfo": "skip"}
        traces.insert(0, {"type": "scatter", "mode": "lines", "name": "Lowest to highest", **band, **shade})
    peak, unit = steps.row(steps["mean"].arg_max() or 0, named=True), _unit(metric)
    when = (
        f"{duration(peak['seconds'])} into the trial" if relative else f"at {peak['x']:%Y-%m-%d %H:%M:%S} UTC"
    )
    over = f" over {count(series.height, _members(metric, series))}" if metric["entities"] > 1 else ""
    reading = (
        f"In steps of {duration(course.step_seconds)}, the mean{over} is {amount(steps['mean'].to_numpy().min(), unit)} "
        f"at its lowest, and peaks at {amount(peak['mean'], unit)}, {when}."
    )
    chart = charts.figure(
        traces, "Time since the trial began (s)" if relative else "Time (UTC)", _axis(metric)
    )
    return Chart(f"course-{metric['number']}", f"{_label(metric)} over time", chart, reading, "Over time")


def _histogram(metric: Metric, kept: np.ndarray) -> Chart:
    bars = charts.histogram_trace(kept)
    bars["y"] = 100 * bars["y"] / len(kept)
    low, median, high = (amount(metric[name], _unit(metric)) for name in ("p05", "median", "p95"))
    reading = (
        f"The median of {count(metric['samples'], 'reading')} is {median}; 90% lie from {low} to {high}."
    )
    chart = charts.figure([bars], _axis(metric), "Readings (%)")
    return Chart(
        f"histogram-{metric['number']}", f"{_label(metric)}: histogram", chart, reading, "Histograms"
    )


def _spread(metric: Metric, series: pl.DataFrame) -> Chart:
    noun, unit = _members(metric, series), _unit(metric)
    unique = (pl.col(name) for name in ("entity", "trial") if series[name].is_unique().all())
    name = next(unique, pl.format("{} in {}", "entity", "trial"))
    means = series.select("mean", name=name).sort("mean", "name", descending=[True, False])
    if means.height <= _MAX_NAMED_ENTITIES:
        named = means.with_columns(name=pl.Series(_distinct(means["name"].to_list())))
        chart = charts.bars(named, "name", "mean", f"Mean of {_axis(metric)}")
    else:
        chart = charts.histogram(
            means["mean"], f"Mean of {_axis(metric)}", f"Number of {noun}s", min(40, means.height // 2)
        )
    (most, highest), (least, lowest) = means.row(0), means.row(-1)
    low, high = amount(least, unit), amount(most, unit)
    reading = f"Means run from {low} ({_clipped(lowest)}) to {high} ({_clipped(highest)})"
    if share := round(metric["between_share"] or 0, 4):
        reading += f"; differences between {noun}s make {percent(share)} of the variance"
    reading = f"Every {noun} has a mean of {low}." if low == high else f"{reading}."
    return Chart(
        f"spread-{metric['number']}", f"{_label(metric)} by {noun}", chart, reading, "Spread between entities"
    )


def _matrix(matrix: Matrix) -> Chart:
    noun, labels = _noun(matrix.kind), [_label(metric) for metric in matrix.metrics.iter_rows(named=True)]
    shown = sorted({index for pair in matrix.pairs() for index in pair})
    chart = charts.correlation_matrix(
        matrix.pearson[np.ix_(shown, shown)].round(3), _distinct([labels[at] for at in shown])
    )
    first, second = pair = max(matrix.pairs(), key=lambda pair: abs(matrix.pearson[pair]))
    unit, basis = ("reading", "reading") if matrix.basis == "reading" else ("mean", f"{noun} mean")
    reading = (
        f"The closest pair is {labels[first]} and {labels[second]}, with r = {matrix.pearson[pair]:.2f} over "
        f"{count(int(matrix.counts[pair]), unit)}."
    )
    title = f"Correlation of {noun} metrics, per {basis}"
    return Chart(f"correlation-{matrix.kind}-{matrix.basis}", title, chart, reading, "Correlations")
