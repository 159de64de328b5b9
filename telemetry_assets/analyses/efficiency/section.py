"""The report's section on GPU efficiency."""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.efficiency.formulas import CLASSES
from telemetry_assets.analyses.efficiency.totals import (
    MEANS,
    Efficiency,
    Totals,
    by_holder,
    hours,
    is_snapshot,
    mean,
)
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Stats, Text, filled_rows, trial_header
from telemetry_assets.catalogue.gpu_models import BOTTLENECKED_BELOW_PIF, BUSY_FROM_PERCENT
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.words import amount, count, figure, percent

_UNCLASSIFIED = "Not classified"
_PALETTE = (charts.GREEN, charts.SKY, charts.ORANGE, charts.VERMILION, charts.GREY, "#DDE1E6")
_COLOURS = dict(zip((*CLASSES, _UNCLASSIFIED), _PALETTE, strict=True))
_MAX_BARS = 12
_MEAN_HEADERS = {
    "utilization_percent": "Utilization (%)",
    "pif": "Power intensity",
    "tensor_activity_percent": "Tensor activity (%)",
    "engine_activity_percent": "Engine activity (%)",
    "realized_tflops": "Realized TFLOPS",
    "memory_pressure_percent": "Memory pressure (%)",
}
_IDLE_HEADERS = {"gpu_hours": "GPU-hours", "idle_gpu_hours": "Idle (GPU-hours)", "idle_kwh": "Idle (kWh)"}


def _path(*columns: str) -> pl.Expr:
    known = (pl.when(pl.col(name) != UNKNOWN).then(name) for name in columns)
    return pl.concat_str(known, separator=" / ", ignore_nulls=True).replace("", UNKNOWN)


def _stats(states: pl.DataFrame) -> Stats:
    facts = states.select(*map(mean, MEANS), hours=hours()).row(0, named=True)
    figures = {
        "GPU-hours": (None if is_snapshot(states) else facts["hours"], ""),
        "Utilization": (facts["utilization_percent"], "%"),
        "RFU (power / limit)": (facts["pif"] and 100 * facts["pif"], "%"),
        "Gap": (facts["gap_percent"], "points"),
        "Tensor activity": (facts["tensor_activity_percent"], "%"),
        "Engine activity": (facts["engine_activity_percent"], "%"),
    }
    known = {label: amount(value, unit) for label, (value, unit) in figures.items() if value is not None}
    return Stats({"GPUs": figure(states["entity"].n_unique())} | known)


def _intensity(sample: pl.DataFrame) -> Iterator[Chart]:
    points = sample.drop_nulls().sort("class", maintain_order=True).cast({"class": pl.String})
    if points.is_empty():
        return
    titles = "Utilization (%)", "Power intensity (power / limit)"
    x, y = {"range": [-2, 102]}, {"range": [0, 1.03]}
    plot = charts.scatter(
        points, "utilization_percent", "pif", *titles, "class", xaxis=x, yaxis=y, showlegend=True
    )
    for trace in plot["data"]:
        trace["marker"] = trace["marker"] | {"color": _COLOURS[trace["name"]]}
    busy = points.filter(pl.col("utilization_percent") >= BUSY_FROM_PERCENT)["pif"].to_numpy()
    reading = f"None of the {count(points.height, 'reading')} shown is {BUSY_FROM_PERCENT}% busy or more."
    if busy.size:
        reading = (
            f"Of the busy readings shown, {percent((busy < BOTTLENECKED_BELOW_PIF).mean())} lie at the lower "
            f"right, under {percent(BOTTLENECKED_BELOW_PIF)} of the power limit."
        )
    yield Chart("intensity", "Utilization against power intensity", plot, reading)


def _classes(states: pl.DataFrame) -> Iterator[Chart]:
    if not states["class"].count():
        return
    weight = pl.col("weight")
    group = _path("cluster", "model").replace(UNKNOWN, "All GPUs").str.replace("NVIDIA ", "")
    shares = (
        states.group_by("class", group=group)
        .agg(weight.sum())
        .sort("class", "group", nulls_last=True)
        .with_columns(
            pl.col("class").cast(pl.String).fill_null(_UNCLASSIFIED),
            share=100 * weight / weight.sum().over("group"),
        )
    )
    largest = (
        shares.group_by("group").agg(weight.sum().round(3)).sort("weight", "group", descending=[True, False])
    )
    shown = shares.filter(pl.col("group").is_in(largest["group"].head(_MAX_BARS).implode()))
    plot = charts.bars(shown, "group", "share", "Share of GPU time (%)", "class", showlegend=True)
    for trace in plot["data"]:
        trace["marker"] = {"color": _COLOURS[trace["name"]]}
    overall = shares.group_by("class").agg(weight.sum()).sort("weight", "class", descending=[True, False])
    parts = [f"{percent(size / overall['weight'].sum())} {name.lower()}" for name, size in overall.rows()[:3]]
    yield Chart("classes", "Time in each class", plot, f"GPU time is {', '.join(parts)}.")


def _over_time(timeline: pl.DataFrame) -> Iterator[Chart]:
    means = timeline.group_by("bucket").agg(mean("utilization_percent"), pif=100 * mean("pif"))
    named = {"utilization_percent": "Utilization", "pif": "RFU"}
    drawn = [name for name in named if means[name].count() > 2]
    if not drawn:
        return
    traces = [charts.line_traces(means, "bucket", column, name=named[column])[0] for column in drawn]
    plot = charts.figure(
        traces, "Time (UTC)", "Mean over GPUs (%)", yaxis={"range": [0, 102]}, showlegend=True
    )
    low, high = means.select(low=pl.col(drawn[0]).min(), high=pl.col(drawn[0]).max()).row(0)
    reading = f"{named[drawn[0]]} ranges from {amount(low, '%')} to {amount(high, '%')}"
    if (gap := timeline.select(mean("gap_percent")).item()) is not None:
        side = "below" if gap > 0 else "above"
        reading += f", and RFU runs {figure(abs(gap), 2)} points {side} it on average"
    yield Chart("over-time", " and ".join(named[name] for name in drawn) + " over time", plot, f"{reading}.")


def _holders(totals: Totals) -> Iterator[Block]:
    if totals.holders.is_empty():
        return
    snapshot = is_snapshot(totals.states)
    size, unit = ("idle_gpus", "GPUs") if snapshot else ("idle_gpu_hours", "GPU-hours")
    idle = by_holder(totals, "cluster", "namespace").filter(pl.col(size) > 0)
    if idle.height:
        idle = idle.with_columns(name=_path("cluster", "namespace"))
        plot = charts.bars(idle.head(_MAX_BARS), "name", size, f"Allocated but idle ({unit})")
        share = idle[size][0] / idle[size].sum()
        reading = f"{idle['name'][0]} holds {percent(share)} of the allocated {unit} that stood idle."
        yield Chart("idle-holders", "Allocated but idle, by namespace", plot, reading)
    headers = {"cluster": "Cluster", "namespace": "Namespace", "pod": "Pod", "gpus": "GPUs"}
    headers |= {"utilization_percent": "Utilization (%)", "pif": "Power intensity"}
    headers |= {} if snapshot else _IDLE_HEADERS
    pods = by_holder(totals, "cluster", "namespace", "pod")
    yield filled_rows(
        "Who holds the GPUs, most idle first", pods, headers, "All rows are in gpu_allocations."
    )


def _gpus(summary: pl.DataFrame, snapshot: bool) -> Block:
    headers = {"entity": "GPU", "host": "Host"} | trial_header(summary)
    headers |= {"power_watts": "Power (W)", "gap_percent": "Gap (points)"}
    headers |= {name: header for name, header in _MEAN_HEADERS.items() if name.endswith("_percent")}
    headers |= {} if snapshot else {"idle_gpu_hours": "Idle (GPU-hours)"}
    order = "widest gap" if summary["gap_percent"].count() else "least busy"
    keys = pl.col("gap_percent"), -pl.col("utilization_percent")
    ranked = summary.sort(keys, descending=True, nulls_last=True, maintain_order=True)
    return filled_rows(f"GPUs, {order} first", ranked, headers, "All rows are in gpu_summary.")


def section(work: Efficiency) -> Iterator[Block]:
    states = work.totals.states
    yield _stats(states)
    yield Text(
        "Utilization says only that a kernel was running. Power intensity, the power over its limit, says "
        "how hard; RFU is the same in percent. Power is a proxy for work: a card draws some when idle, and "
        "sound code can draw little."
    )
    yield from _intensity(work.totals.sample)
    yield from _classes(states)
    if not work.mixed_clocks:
        yield from _over_time(work.totals.timeline)
    keys = ("cluster", "model", "limit_source")
    models = states.group_by(keys).agg(*map(mean, _MEAN_HEADERS), gpus=pl.n_unique("entity")).sort(keys)
    headers = {"cluster": "Cluster", "model": "Model", "gpus": "GPUs", "limit_source": "Power limit from"}
    yield filled_rows("Means by model", models, headers | _MEAN_HEADERS)
    yield from _holders(work.totals)
    if work.summary.height > 1:
        yield _gpus(work.summary, is_snapshot(states))
