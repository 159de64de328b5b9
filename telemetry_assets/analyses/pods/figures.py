"""The charts of the pod section."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.capacity import shortfalls
from telemetry_assets.analyses.pods.curves import Array
from telemetry_assets.analyses.pods.points import Workload, evenly
from telemetry_assets.analyses.pods.scaling import LARGE_COUNT, Scaling
from telemetry_assets.analyses.pods.tables import statistics
from telemetry_assets.analyses.pods.trace import Trace, mean
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Chart
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import amount, count, duration, figure, percent

_LINE_POINTS = 160
_MAX_BOXES = 12
_MIN_PAIRS = 8
# Workloads whose levels differ by more than this share a chart only on a log scale.
_LOG_SCALE_RATIO = 30
_BAND = {"fill": "toself", "fillcolor": "rgba(0,114,178,0.15)", "line": {"width": 0}, "hoverinfo": "skip"}
_BOX = {"lowerfence": 0.05, "q1": 0.25, "median": 0.5, "q3": 0.75, "upperfence": 0.95}
_MEASURED = {"color": charts.VERMILION, "size": 9}


def label_of(metric: str) -> str:
    """The catalogue's label, which for a node's metric does not say whose it is."""
    label = CATALOGUE[metric].label
    if metric not in names.NODE:
        return label
    return f"Node {label if label.split()[0].isupper() else label.lower()}"


def spelled(value: float, metric: str) -> str:
    unit = CATALOGUE[metric].unit
    return duration(value) if unit == "s" else amount(value, unit)


def _listed(values: Iterable[float]) -> list[float]:
    """Round a few finite values. Hundreds of calls to `charts.values` would take longer than the fits."""
    return [float(f"{value:.5g}") for value in values]


def expected(scaling: Scaling, metric: str, replicas: int) -> str:
    low, high = (spelled(end, metric) for end in scaling.interval(metric, replicas))
    unit = high.partition(" ")[2]
    return f"{spelled(scaling.at(metric, replicas), metric)} (90% interval {low.removesuffix(f' {unit}')} to {high})"


def _count_axis(counts: Any) -> dict[str, Any]:
    return {"dtick": 1} if max(counts) <= 20 else {}


def _value_axis(values: list[float]) -> dict[str, Any]:
    wide = min(values) > 0 and max(values) > _LOG_SCALE_RATIO * min(values)
    return {"type": "log", "dtick": "D2", "minorloglabels": "complete"} if wide else charts.FROM_ZERO


def prediction_charts(scaling: Scaling, place: int) -> Iterator[Chart]:
    workload = scaling.workload
    shown = scaling.counts <= 2 * max((point.replicas for point in workload.points), default=0)
    for metric, found in scaling.predictions.items():
        counts, points = scaling.counts[shown], workload.having(metric)
        band = np.r_[counts, counts[::-1]], np.r_[found.high[shown], found.low[shown][::-1]]
        measured = [point.replicas for point in points], np.array([point.means[metric] for point in points])
        traces = [
            charts.trace(*band, "90% interval") | _BAND,
            charts.trace(counts, found.value[shown], "Predicted", line={"color": charts.BLUE}),
            charts.trace(*measured, "Measured", "markers", marker=_MEASURED),
        ]
        last = int(counts[-1])
        outlook = [
            f"{replicas} replicas would not fit in memory"
            if shortfalls(scaling, replicas)
            else f"at {replicas} replicas, if they fit, expect {expected(scaling, metric, replicas)}"
            for replicas in sorted({last, LARGE_COUNT})
        ]
        reading = "; ".join(outlook)
        label, axis = CATALOGUE[metric].label, CATALOGUE[metric].axis
        plot = charts.figure(traces, "Replicas", axis, xaxis=_count_axis(counts), yaxis=charts.FROM_ZERO)
        name, reading = names.chart_id("predicted", place, metric), f"{reading[0].upper()}{reading[1:]}."
        yield Chart(name, f"{workload.name}: {label}", plot, reading, "Predictions")


def _by_count(key: str, label: str, unit: str, lines: dict[str, dict[int, float]]) -> Iterator[Chart]:
    lines = {name: {n: v for n, v in line.items() if np.isfinite(v)} for name, line in lines.items()}
    lines = {name: line for name, line in lines.items() if line}
    if not any(len(line) > 1 for line in lines.values()):
        return
    traces = [charts.trace(list(v), _listed(v.values()), name, "lines+markers") for name, v in lines.items()]
    values = [value for line in lines.values() for value in line.values()]

    def change(name: str) -> tuple[float, int]:
        first, *_, last = [*lines[name].values()] * 2
        return abs(last - first) / max(abs(first), abs(last), 1e-300), len(lines[name])

    moved = lines[name := max(lines, key=change)]
    spell = duration if unit == "s" else lambda value: amount(value, unit)
    ends = [f"{spell(moved[n])} at {n}" for n in (min(moved), max(moved))]
    axes = {"xaxis": _count_axis([max(line) for line in lines.values()]), "yaxis": _value_axis(values)}
    yield Chart(
        names.chart_id("count", key),
        label,
        charts.figure(traces, "Replicas", f"{label} ({unit})", showlegend=True, **axes),
        f"In proportion it changes most for {name}: from {ends[0]} to {ends[1]} replicas."
        if change(name)[0]
        else "It is the same at the fewest replicas as at the most.",
        group="Each metric against replicas",
    )


def count_charts(workloads: list[Workload]) -> Iterator[Chart]:
    for metric in dict.fromkeys((names.THROUGHPUT, names.LATENCY, *names.MEASURED)):
        lines = {w.name: {point.replicas: point.means[metric] for point in w.points} for w in workloads}
        yield from _by_count(metric, label_of(metric), CATALOGUE[metric].unit, lines)
    in_flight = {w.name: {point.replicas: point.in_flight for point in w.sound} for w in workloads}
    yield from _by_count("in_flight", "Timed requests in flight", "per pod", in_flight)


def _line(trace: Trace, values: Array) -> dict[str, Any]:
    line = pl.DataFrame({"x": (trace.times - trace.times[0]) / 60e6, "y": values}, nan_to_null=True)
    line = charts.keep_peaks(line, "y", _LINE_POINTS).with_columns(pl.all().round_sig_figs(4))
    return charts.trace(line["x"], line["y"], trace.trial)


def time_charts(workload: Workload, place: int) -> Iterator[Chart]:
    ordered = sorted(workload.traces, key=lambda trace: (trace.replicas or 0, trace.trial))
    traces = evenly(ordered, charts.MAX_LINES)
    for metric in ("alive", names.THROUGHPUT, names.LATENCY, names.CPU, names.GPU_BUSY):
        series = [(t, t.counts.astype(float) if metric == "alive" else t.series(metric)) for t in traces]
        series = [(trace, values) for trace, values in series if np.isfinite(values).sum() > 1]
        if not series or (metric == "alive" and all(np.ptp(values) == 0 for _, values in series)):
            continue
        trace, values = max(series, key=lambda pair: np.nanmax(pair[1]) - np.nanmin(pair[1]))
        if metric == "alive":
            label = axis = "Pods alive"
            low, high = figure(values.min()), figure(values.max())
        else:
            label, axis = CATALOGUE[metric].label, CATALOGUE[metric].axis
            low, high = spelled(np.nanmin(values), metric), spelled(np.nanmax(values), metric)
        lines = [_line(trace, values) for trace, values in series]
        yield Chart(
            names.chart_id("time", place, metric),
            f"{workload.name}: {label}",
            charts.figure(lines, "Time into the trial (min)", axis, yaxis=charts.FROM_ZERO),
            f"It varies most in {trace.trial}, from {low} to {high}.",
            group="Each workload over time",
        )


def distribution_charts(workloads: list[Workload]) -> Iterator[Chart]:
    for metric in dict.fromkeys((names.LATENCY, *names.MEASURED)):
        boxes: list[dict[str, Any]] = []
        label, axis = label_of(metric), CATALOGUE[metric].axis
        widest, levels = (0.0, ""), []
        for workload in workloads:
            points = [p for p in workload.points if metric in p.metrics and p.readings(metric).size]
            if not (points := evenly(points, _MAX_BOXES)):
                continue
            cuts = np.array([np.quantile(p.readings(metric), list(_BOX.values())) for p in points])
            parts = dict(zip(_BOX, map(_listed, cuts.T), strict=True))
            boxes.append({"type": "box", "name": workload.name, "x": [p.replicas for p in points], **parts})
            levels += [cuts.min(), cuts.max()]
            for point, (low, *_, high) in zip(points, cuts, strict=True):
                ends = f"{spelled(low, metric)} to {spelled(high, metric)}"
                widest = max(widest, (high - low, f"{workload.name} at {point.counted}: {ends}"))
        if widest[0] > 0:
            counts = sorted({replicas for box in boxes for replicas in box["x"]})
            axes = {"xaxis": {"type": "category", "categoryarray": counts}, "yaxis": _value_axis(levels)}
            plot = charts.figure(boxes, "Replicas", axis, boxmode="group", showlegend=True, **axes)
            reading = f"Whiskers span the middle 90% of readings, which is widest for {widest[1]}."
            yield Chart(names.chart_id("distribution", metric), label, plot, reading, "Distributions")


def correlation_chart(workload: Workload, place: int) -> Iterator[Chart]:
    """Of the steps of all its trials, a pod's metric being the mean over the pods."""
    columns = {m: np.concatenate([trace.series(m) for trace in workload.traces]) for m in names.MEASURED}
    usable = {m: v for m, v in columns.items() if np.isfinite(v).sum() >= _MIN_PAIRS}
    usable = {m: v for m, v in usable.items() if np.nanmax(v) > np.nanmin(v)}
    if len(usable) < 2:
        return
    frame, metrics = pl.DataFrame(usable, nan_to_null=True), list(usable)
    pairs = [(a, b) for a in range(len(metrics)) for b in range(a)]
    found = frame.select(pl.corr(metrics[a], metrics[b]).alias(f"{a} {b}") for a, b in pairs).row(0)
    matrix = np.eye(len(metrics))
    for (a, b), r in zip(pairs, found, strict=True):
        matrix[a, b] = matrix[b, a] = np.nan if r is None else round(r, 3)
    labels = [label_of(metric) for metric in metrics]
    # Latency trivially follows its own percentiles and throughput, so look for a resource.
    anchor = metrics.index(names.LATENCY) if names.LATENCY in metrics else 0
    others = [i for i, m in enumerate(metrics) if i != anchor and m not in names.REQUESTS] or [anchor - 1]
    closest = max(others, key=lambda i: np.nan_to_num(abs(matrix[anchor, i])))
    yield Chart(
        names.chart_id("correlation", place),
        workload.name,
        charts.correlation_matrix(matrix, labels),
        f"Over {count(frame.height, 'step')} of all counts, {labels[anchor]} moves most closely with "
        f"{labels[closest]} (r = {figure(matrix[anchor, closest])}).",
        group="Correlations",
    )


def spread_chart(workload: Workload, place: int) -> Iterator[Chart]:
    """Each pod's mean against the mean of its trial at the same steps."""
    candidates = (names.LATENCY, names.POD_THROUGHPUT, names.CPU)
    metric = next((m for m in candidates if any(m in trace.own for trace in workload.traces)), "")
    parts = []
    for trace in sorted(workload.traces, key=lambda trace: (trace.replicas or 0, trace.trial)):
        if metric in trace.own and len(trace.pods) > 1:
            peers = mean(np.where(np.isfinite(trace.own[metric]), trace.series(metric), np.nan), axis=1)
            excess = 100 * (statistics(trace.own[metric])["mean"] / np.where(peers > 0, peers, np.nan) - 1)
            parts.append(pl.DataFrame({"trial": trace.trial, "pod": trace.pods, "excess": excess}))
    if not parts or (pods := pl.concat(parts).drop_nans()).is_empty():
        return
    trial, pod, excess = pods.row(int(np.abs(pods["excess"].to_numpy()).argmax()))
    if abs(excess) < 1:  # Within a percent, the pods do not differ.
        return
    axis = f"{CATALOGUE[metric].label} against the trial's mean (%)"
    yield Chart(
        names.chart_id("spread", place),
        workload.name,
        charts.scatter(pods, "trial", "excess", "Trial", axis, hover="pod"),
        f"The pod furthest from its peers is {pod} in {trial}, {percent(abs(excess) / 100)} "
        f"{'above' if excess > 0 else 'below'} their mean.",
        group="Spread between the pods of a trial",
    )
