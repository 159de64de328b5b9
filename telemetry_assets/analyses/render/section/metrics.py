"""The GPU metrics themselves: how they relate, how they are distributed, and their extremes."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import (
    short,
)
from telemetry_assets.analyses.render.fits import MIN_READINGS, Fits
from telemetry_assets.analyses.render.gpu import METRICS, GpuUse
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Text, rows, trial_header
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import amount, count, figure, listing

_SCATTER_POINTS = 1000
_MAX_HOSTS_DRAWN = 300


def metric_blocks(log: Log, gpus: GpuUse, fits: dict[str, Fits]) -> list[Block]:
    if not gpus.metrics:
        return []
    return [Heading("GPU readings"), *_relations(gpus), *_distributions(gpus, fits), *_extremes(log, gpus)]


def _relations(gpus: GpuUse) -> Iterator[Block]:
    pearson, pairs = gpus.correlations.pearson(), []
    for (a, first), (b, second) in combinations(enumerate(METRICS), 2):
        if np.isfinite(pearson[a, b]):
            both = gpus.sample.select(first, second).drop_nulls()
            spearman = both.select(pl.corr(first, second, method="spearman").fill_nan(None)).item()
            pairs.append((first, second, pearson[a, b], spearman, int(gpus.correlations.counts[a, b])))
    if not pairs:
        return
    pairs.sort(key=lambda pair: -abs(pair[2]))
    labels = {metric: CATALOGUE[metric].label for metric in METRICS}
    (first, second, most, *_), (third, fourth, least, *_) = pairs[0], pairs[-1]
    reading = f"{labels[first]} and {labels[second]} move together most (r = {most:.2f})" + (
        f", {labels[third]} and {labels[fourth]} least (r = {least:.2f})." if len(pairs) > 1 else "."
    )
    shown = [METRICS.index(metric) for metric in gpus.metrics]
    matrix = charts.correlation_matrix(pearson[np.ix_(shown, shown)], [labels[name] for name in gpus.metrics])
    yield Chart("gpu-correlations", "Correlation of the GPU metrics", matrix, reading, "GPU relations")
    for first, second, r, _, readings in pairs:
        points = gpus.sample.drop_nulls([first, second])
        points = points.gather_every(points.height // _SCATTER_POINTS + 1)
        chart = charts.scatter(points, second, first, CATALOGUE[second].axis, CATALOGUE[first].axis)
        reading = (
            f"Pearson's r is {r:.2f} over {count(readings, 'reading')}, of which {points.height:,} are drawn."
        )
        title = f"{labels[first]} against {labels[second]}"
        if points.height:
            yield Chart(f"{first}-{second}", title, chart, reading, "GPU relations")
    columns = {"a": "Metric", "b": "Against", "pearson": "Pearson", "spearman": "Spearman", "n": "Readings"}
    table = pl.DataFrame(pairs, list(columns), orient="row").with_columns(pl.col("a", "b").replace(labels))
    sampled = gpus.sample.height < max(pair[-1] for pair in pairs)
    note = "All GPUs are pooled, so differences between cards weaken a relation that holds within each."
    note += f" Spearman's is from a sample of {gpus.sample.height:,}." if sampled else ""
    yield rows("How the GPU metrics relate", table, columns, note)


def _distributions(gpus: GpuUse, fits: dict[str, Fits]) -> Iterator[Block]:
    yield from (_fit_chart(metric, gpus, fit) for metric, fit in fits.items())
    table = [
        (
            CATALOGUE[metric].axis,
            fit.distribution,
            fit.text,
            distance,
            "yes" if distance <= own.limit else "no",
        )
        for metric, own in fits.items()
        for fit, distance in own.ranked[:3]
    ]
    if table:
        columns = {name: name for name in ("Metric", "Distribution", "Parameters", "KS distance", "Fits")}
        note = (
            "The three best of each metric. The KS distance is the largest gap between the fitted and the "
            "observed cumulative share."
        )
        yield rows("Fitted distributions", pl.DataFrame(table, list(columns), orient="row"), columns, note)
    if unfitted := [CATALOGUE[metric].label for metric in gpus.metrics if metric not in fits]:
        yield Text(
            f"No distribution was fitted to {listing(unfitted, 4)}: it takes {MIN_READINGS} readings that vary."
        )


def _fit_chart(name: str, gpus: GpuUse, fits: Fits) -> Chart:
    metric, (fit, distance) = CATALOGUE[name], fits.ranked[0]
    bars = charts.histogram_trace(gpus.sample[name].drop_nulls(), 50, name="Readings")
    bars["y"] = 100 * bars["y"] / fits.n
    fitted = fit.cumulative(bars["x"] + bars["width"] / 2) - fit.cumulative(bars["x"] - bars["width"] / 2)
    line = {"type": "scatter", "mode": "lines", "name": f"Fit: {fit.distribution}", "x": bars["x"]}
    line |= {"y": 100 * fitted, "line": {"color": charts.VERMILION}}
    measure = f"KS distance {figure(distance, 2)}, limit {figure(fits.limit, 2)}, {count(fits.n, 'reading')}"
    if distance <= fits.limit:
        reading = f"{metric.label} fits the {fit.distribution} distribution with {fit.text} ({measure})."
    else:
        reading = f"No distribution fits {metric.label}; the nearest is {fit.distribution} ({measure})."
    chart = charts.figure([bars, line], metric.axis, "Readings (%)")
    return Chart(f"fit-{name}", f"Distribution of {metric.label}", chart, reading, "GPU distributions")


def _extremes(log: Log, gpus: GpuUse) -> Iterator[Block]:
    table = []
    for metric in (CATALOGUE[name] for name in gpus.metrics):
        series = gpus.series.filter(quantity=metric.name)
        hosts = gpus.by_host().filter(quantity=metric.name).sort("mean", maintain_order=True)
        for word, extreme, end in (("Highest", "max", -1), ("Lowest", "min", 0)):
            found = series.sort(extreme, maintain_order=True).row(end, named=True)
            ties = series.filter(pl.col(extreme) == found[extreme])["worker"].n_unique()
            found |= {"value": found[extreme], "time": found[f"{extreme}_time"], "ties": ties}
            table.append(found | {"metric": metric.axis, "what": f"{word} reading"})
        for word, end in (("Highest", -1), ("Lowest", 0)):
            found = hosts.row(end, named=True)
            found |= {"value": found["mean"], "time": None, "ties": hosts.filter(mean=found["mean"]).height}
            table.append(found | {"metric": metric.axis, "what": f"{word} host mean"})
        yield _hosts_chart(metric.name, hosts)
    columns = {
        "metric": "Metric",
        "what": "Extreme",
        "value": "Value",
        "host": "Host",
        **trial_header(log.tasks),
    }
    columns |= {"time": "Time (UTC)", "ties": "Hosts tied"}
    frame = pl.DataFrame([{name: row[name] for name in columns} for row in table])
    yield rows("Extremes of each GPU metric, by reading and by host", frame, columns)


def _hosts_chart(name: str, hosts: pl.DataFrame) -> Chart:
    """`hosts` are sorted by mean. A large farm is drawn in groups that keep the extremes."""
    metric, least, most = CATALOGUE[name], hosts.row(0, named=True), hosts.row(-1, named=True)
    drawn = (
        hosts.with_row_index("rank", 1)
        .group_by(group=(pl.col("rank") - 1) // (hosts.height // _MAX_HOSTS_DRAWN + 1), maintain_order=True)
        .agg(pl.col("rank").first(), pl.col("mean").mean(), pl.col("min").min(), pl.col("max").max())
    )
    styles = (
        ("max", "Highest reading", charts.VERMILION),
        ("mean", "Mean", charts.BLUE),
        ("min", "Lowest reading", charts.GREY),
    )
    traces = [
        {"type": "scatter", "mode": "markers", "name": label, "x": drawn["rank"], "y": drawn[column]}
        | {"marker": {"color": colour, "size": 4 if drawn.height > 100 else 7}}
        for column, label, colour in styles
    ]
    reading = (
        f"Host means run from {amount(least['mean'], metric.unit)} on {short(least['host'])} to "
        f"{amount(most['mean'], metric.unit)} on {short(most['host'])}, and single readings from "
        f"{amount(hosts['min'].to_numpy().min(), metric.unit)} to "
        f"{amount(hosts['max'].to_numpy().max(), metric.unit)}."
    )
    chart = charts.figure(traces, "Hosts, lowest mean first", metric.axis)
    return Chart(f"hosts-{name}", f"{metric.label} by host", chart, reading, "GPU metrics by host")
