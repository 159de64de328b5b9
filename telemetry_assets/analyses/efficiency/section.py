"""The report's section on GPU efficiency."""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.efficiency.formulas import CLASSES
from telemetry_assets.analyses.efficiency.limiter import to_collect
from telemetry_assets.analyses.efficiency.parts import NOTABLE_SHARE, WARNING_SHARE
from telemetry_assets.analyses.efficiency.totals import (
    MEANS,
    TIE_SHARE,
    WORKING,
    Efficiency,
    by_holder,
    by_namespace,
    hours,
    is_snapshot,
    mean,
)
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Stats, Text, filled_rows, trial_header
from telemetry_assets.analyses.shared.limiters import LIMITERS
from telemetry_assets.analyses.shared.naming import called
from telemetry_assets.catalogue.gpu_models import BOTTLENECKED_BELOW_PIF, BUSY_FROM_PERCENT
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.words import amount, count, duration, figure, listing, percent

_UNCLASSIFIED = "Not classified"
_PALETTE = (charts.GREEN, charts.SKY, charts.ORANGE, charts.VERMILION, charts.GREY, "#DDE1E6")
_COLOURS = dict(zip((*CLASSES, _UNCLASSIFIED), _PALETTE, strict=True))
_MAX_BARS = 12
_MEAN_HEADERS = {
    "utilization_percent": "Utilization (%)",
    "pif": "Power intensity",
    "tensor_activity_percent": "Tensor activity (%)",
    "engine_activity_percent": "Engine activity (%)",
    "memory_activity_percent": "Memory activity (%)",
    "realized_tflops": "Realized TFLOPS",
    "memory_pressure_percent": "Memory pressure (%)",
}
_IDLE_HEADERS = {"gpu_hours": "GPU-hours", "idle_gpu_hours": "Idle (GPU-hours)", "idle_kwh": "Idle (kWh)"}
_IDLE_HEADERS |= {"starved_gpu_hours": "Starved (GPU-hours)"}


def _path(*columns: str) -> pl.Expr:
    known = (pl.when(pl.col(name) != UNKNOWN).then(name) for name in columns)
    return pl.concat_str(known, separator=" / ", ignore_nulls=True).replace("", UNKNOWN)


def _stats(work: Efficiency) -> Stats:
    states, power = work.totals.states, work.totals.power
    facts = states.select(*map(mean, MEANS), hours=hours(), capped=hours(pl.col("capped")) / hours()).row(
        0, named=True
    )
    figures = {
        "GPU-hours": (None if is_snapshot(states) else facts["hours"], ""),
        "Utilization": (facts["utilization_percent"], "%"),
        "RFU (power / limit)": (facts["pif"] and 100 * facts["pif"], "%"),
        "Gap": (facts["gap_percent"], "points"),
        "Tensor activity": (facts["tensor_activity_percent"], "%"),
        "Engine activity": (facts["engine_activity_percent"], "%"),
        "Time at the power cap": (facts["capped"] and 100 * facts["capped"], "%"),
        "Peak power": (None if work.mixed_clocks else max(power["power_watts"], default=None), "W"),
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


def _limiters(states: pl.DataFrame) -> Iterator[Block]:
    working = states.filter(WORKING)
    if working["weight"].sum() < NOTABLE_SHARE * float(states["weight"].sum()):
        return
    shares = (
        working.group_by(pl.col("limiter").cast(pl.String))
        .agg(share=100 * pl.sum("weight") / working["weight"].sum())
        .sort(-pl.col("share").round(6), "limiter")
    )
    limiter, share = shares.row(0)
    reading = (
        f"For {amount(share, '%')} of their working time the GPUs were limited by {LIMITERS[limiter].words}."
    )
    unknown = working.filter(limiter="unknown")
    if unknown["weight"].sum() >= WARNING_SHARE * float(working["weight"].sum()) and (
        fields := unknown.select(to_collect()).item()
    ):
        reading += f" To explain the time that is unknown, collect {fields}."
    plot = charts.bars(shares, "limiter", "share", "Share of the working time (%)")
    yield Chart("limiters", "What limited the GPUs", plot, reading)


def _stalls(stalls: pl.DataFrame) -> Iterator[Block]:
    if stalls.is_empty():
        return
    plot = charts.scatter(
        stalls,
        "start",
        "seconds",
        "Start (UTC)",
        "Length (s)",
        "cause",
        "entity",
        yaxis=charts.FROM_ZERO,
        showlegend=True,
    )
    longest = stalls.sort("seconds", maintain_order=True).row(-1, named=True)
    reading = (
        f"The longest of {count(stalls.height, 'stall')} lasted {duration(longest['seconds'])}, in which the job "
        f"waited for {called(longest['entity'])}."
    )
    yield Chart("stalls", "Stalls of multi-GPU jobs", plot, reading)
    headers = (
        {"entity": "Waited for"} | trial_header(stalls) | {"start": "Start (UTC)", "seconds": "Length (s)"}
    )
    yield filled_rows(
        "Stalls", stalls, headers | {"cause": "Cause", "gpus": "GPUs", "lost_gpu_hours": "Lost (GPU-hours)"}
    )


def _power(work: Efficiency) -> Iterator[Chart]:
    if work.totals.power.height < 3:
        return
    peak = work.totals.power.sort("power_watts", maintain_order=True).row(-1, named=True)
    line = work.totals.power.filter(trial=peak["trial"])
    traces = charts.line_traces(line, "time", "power_watts", name="All GPUs")
    reading = f"Together they peaked at {amount(peak['power_watts'], 'W')}"
    reading += f" in {peak['trial']}" if work.cards["trial"].n_unique() > 1 else ""
    if budget := work.settings.power_budget_watts:
        traces.append(
            charts.trace(line["time"].gather([0, -1]), [budget] * 2, "Budget", line={"dash": "dash"})
        )
        reading += f", against a budget of {amount(budget, 'W')}"
    plot = charts.figure(traces, "Time (UTC)", "Power (W)", yaxis=charts.FROM_ZERO)
    yield Chart("power", "The power of all GPUs", plot, f"{reading}.")


def _namespaces(work: Efficiency) -> Iterator[Block]:
    rows = by_namespace(work).with_columns(name=_path("cluster", "namespace"))
    snapshot = is_snapshot(work.totals.states)
    parts = {"idle_gpus": "Idle"} if snapshot else {"idle_gpu_hours": "Idle", "starved_gpu_hours": "Starved"}
    size, unit = pl.sum_horizontal(*parts), "GPUs" if snapshot else "GPU-hours"
    ranked = rows.with_columns(size=size).filter(size > 0).sort("size", descending=True, maintain_order=True)
    if ranked.height:
        stacked = ranked.head(_MAX_BARS).rename(parts).unpivot(list(parts.values()), index="name")
        plot = charts.bars(stacked, "name", "value", unit, "variable", showlegend=True)
        leaders = ranked.filter(size >= (1 - TIE_SHARE) * size.max())["name"].to_list()
        reading = (
            f"{listing(leaders)} {'holds' if len(leaders) == 1 else 'each hold'} "
            f"{percent(ranked['size'][0] / ranked['size'].sum())} of these {unit}."
        )
        yield Chart(
            "idle-holders",
            f"Allocated but {' or '.join(parts.values()).lower()}, by namespace",
            plot,
            reading,
        )
    if not snapshot:
        headers = {"namespace": "Namespace", "cluster": "Cluster", "rank": "Rank"} | _IDLE_HEADERS
        headers |= {
            "wasted_gpu_hours": "Idle or starved (GPU-hours)",
            "stalled_gpu_hours": "Lost in stalls (GPU-hours)",
        }
        headers |= {"cost": f"Cost ({work.price.currency})" if work.price.currency else "Cost"}
        yield filled_rows(
            "Idle and starved time by namespace", rows, headers, "Namespaces within 1% share a rank."
        )


def _holders(work: Efficiency) -> Iterator[Block]:
    totals = work.totals
    if totals.holders.is_empty():
        return
    snapshot = is_snapshot(totals.states)
    yield from _namespaces(work)
    headers = {"cluster": "Cluster", "namespace": "Namespace", "pod": "Pod", "gpus": "GPUs"}
    headers |= {"utilization_percent": "Utilization (%)", "pif": "Power intensity"}
    headers |= {} if snapshot else _IDLE_HEADERS
    pods = by_holder(totals, "cluster", "namespace", "pod")
    yield filled_rows("Who holds the GPUs, most idle first", pods, headers)


def _gpus(summary: pl.DataFrame, snapshot: bool) -> Block:
    headers = {"entity": "GPU", "host": "Host"} | trial_header(summary)
    headers |= {"limiter": "Limiter", "host_resource": "Host is short of"}
    headers |= {"power_watts": "Power (W)", "gap_percent": "Gap (points)"}
    headers |= {name: header for name, header in _MEAN_HEADERS.items() if name.endswith("_percent")}
    headers |= (
        {}
        if snapshot
        else {"idle_gpu_hours": "Idle (GPU-hours)", "power_capped_gpu_hours": "At the cap (GPU-hours)"}
    )
    summary = summary.cast({"limiter": pl.String})
    order = "widest gap" if summary["gap_percent"].count() else "least busy"
    keys = pl.col("gap_percent"), -pl.col("utilization_percent")
    ranked = summary.sort(keys, descending=True, nulls_last=True, maintain_order=True)
    return filled_rows(f"GPUs, {order} first", ranked, headers)


def section(work: Efficiency) -> Iterator[Block]:
    states = work.totals.states
    yield _stats(work)
    yield Text(
        "Utilization says only that a kernel was running. Power intensity, the power over its limit, says "
        "how hard; RFU is the same in percent. Power is a proxy for work: a card draws some when idle, and "
        "sound code can draw little."
    )
    yield from _limiters(states)
    yield from _stalls(work.totals.stalls)
    yield from _intensity(work.totals.sample)
    yield from _classes(states)
    if not work.mixed_clocks:
        yield from _over_time(work.totals.timeline)
        yield from _power(work)
    keys = ("cluster", "model", "limit_source")
    models = states.group_by(keys).agg(*map(mean, _MEAN_HEADERS), gpus=pl.n_unique("entity")).sort(keys)
    headers = {"cluster": "Cluster", "model": "Model", "gpus": "GPUs", "limit_source": "Power limit from"}
    yield filled_rows("Means by model", models, headers | _MEAN_HEADERS)
    yield from _holders(work)
    yield _gpus(work.summary, is_snapshot(states))
