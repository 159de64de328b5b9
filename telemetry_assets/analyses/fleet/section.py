"""The report's section on demand and capacity."""

import math
from collections import Counter
from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.fleet.findings import pending_by, place
from telemetry_assets.analyses.fleet.tables import Survey
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Stats, Text, filled_rows
from telemetry_assets.analyses.shared.holding import known_sums, weighted_mean
from telemetry_assets.words import amount, figure, listing, percent

_WORDS = {
    "demand_exceeds_capacity": "Short of GPUs",
    "capacity_fragmentation": "Fragmented",
    "quota": "Held back by quota",
    "io_bottleneck": "Busy, drawing little",
    "balanced": "Balanced",
    "unknown": "Not known",
}
_QUEUE_HEADERS = {"cohort": "Cohort", "nodegroups": "Runs on", "quota_gpus": "Quota (GPUs)"}
_QUEUE_HEADERS |= {"used_gpus": "Admitted (GPUs)", "borrowed_gpus": "Borrowed (GPUs)"}
_QUEUE_HEADERS |= {"pending_gpus": "Pending (GPUs)"}
_QUEUE_HEADERS |= {name: name.capitalize() for name in ("admissions", "evictions", "preemptions")}
_WAIT_HEADERS = {
    "priority_class": "Priority class",
    "admissions": "Admitted",
    "mean_wait_seconds": "Mean wait (min)",
    "p90_wait_seconds": "90% within (min)",
    "pending_workloads": "Still pending",
    "longest_pending_seconds": "Oldest pending (min)",
}
_HEAT = [[0, "#EEF3F7"], [0.3, charts.ORANGE], [0.6, charts.VERMILION], [1, "#5C1F00"]]
_MAX_CHARTS, _MAX_BARS, _MAX_HEAT_ROWS, _MAX_HEAT_COLUMNS, _MAX_POINTS = 8, 12, 30, 750, 400


def _stats(nodegroups: pl.DataFrame, steps: pl.DataFrame) -> Stats:
    labels = {"allocatable": "Allocatable GPUs", "used": "GPUs in use", "pending": "GPUs pending"}
    # Nodegroups come and go, so average over their cluster's time and not their own.
    sums = steps.group_by("trial", "cluster", "step", maintain_order=True).agg(
        pl.max("seconds"), *known_sums(*labels)
    )
    means = sums.group_by("trial", "cluster").agg(weighted_mean(name).alias(name) for name in labels)
    totals = means.group_by("cluster").agg(pl.mean(*labels)).select(known_sums(*labels)).row(0, named=True)
    figures = {labels[name]: figure(total) for name, total in totals.items() if total is not None}
    counts, total = Counter(nodegroups["word"]), nodegroups.height
    return Stats(
        figures | {word: f"{counts[word]:,} of {total:,}" for word in _WORDS.values() if counts[word]}
    )


def _heat_map(hours: pl.DataFrame, order: list[str]) -> Iterator[Chart]:
    scored = hours.drop_nulls("imbalance").filter(pl.col("place").is_in(order[:_MAX_HEAT_ROWS]))
    if scored["time"].n_unique() < 2:
        return
    span = scored.select((pl.col("time").max() - pl.col("time").min()).dt.total_hours()).item()
    width = f"{span // _MAX_HEAT_COLUMNS + 1}h"
    cells = scored.group_by("place", pl.col("time").dt.truncate(width)).agg(pl.col("imbalance").max())
    times = cells.select(time=pl.datetime_range(pl.col("time").min(), pl.col("time").max(), width))
    names = [name for name in order if name in set(cells["place"])]
    scores = {(name, time): score for name, time, score in cells.rows()}
    z = [[scores.get((name, time), math.nan) for time in times["time"]] for name in names]
    style = {"zmin": 0, "zmax": 1, "colorscale": _HEAT, "ygap": 2}
    plot = charts.heatmap(z, times["time"], names, "Hour (UTC)", "", "Imbalance (0 to 1)", **style)
    plot["layout"]["yaxis"] |= {"type": "category", "autorange": "reversed"}
    plot["layout"]["height"] = max(260, 130 + 28 * len(names))
    worst = scored.sort("imbalance", descending=True, maintain_order=True).row(0, named=True)
    unhealthy = scored.filter(pl.col("severity") != "Healthy").height / scored.height
    reading = (
        f"{percent(unhealthy)} of the nodegroups' hours are worse than Healthy; the "
        f"highest score is {figure(worst['imbalance'], 2)}, in {worst['place']} from {worst['time']:%d %b %H:%M}."
    )
    yield Chart("imbalance", "Imbalance by nodegroup and hour", plot, reading)


def _lines(steps: pl.DataFrame, styles: dict[str, tuple[str, dict[str, str]]]) -> list[dict[str, object]]:
    return [
        trace | {"name": label}
        for name, (label, line) in styles.items()
        if steps[name].count() > 2
        for trace in charts.line_traces(steps, "step", name, line=line)
    ]


def _over_time(steps: pl.DataFrame, nodegroups: pl.DataFrame) -> list[Chart]:
    demand: list[Chart] = []
    work: list[Chart] = []
    for row in nodegroups.head(_MAX_CHARTS).iter_rows(named=True):
        own = steps.filter(pl.col("place") == row["place"])
        every = f"{5 * (own.height // _MAX_POINTS + 1)}m"
        own = own.group_by(pl.col("step").dt.truncate(every), maintain_order=True).agg(
            pl.col(pl.Float64).mean()
        )
        own = own.with_columns(demand=pl.col("used") + pl.col("pending"))
        styles = {
            "demand": ("In use + pending", {"color": charts.VERMILION}),
            "used": ("In use", {"color": charts.BLUE}),
            "allocatable": ("Allocatable", {"color": charts.BLACK, "dash": "dash"}),
        }
        if not own["demand"].count():
            styles["pending"] = ("Pending", {"color": charts.VERMILION})
        if traces := _lines(own, styles):
            plot = charts.figure(traces, "Time (UTC)", "GPUs", yaxis={"rangemode": "tozero"}, showlegend=True)
            ratio = row["demand_ratio"]
            reading = (
                row["evidence"]
                if ratio is None
                else f"Demand averages {percent(ratio)} of the {figure(row['allocatable_gpus'])} allocatable GPUs."
            )
            group = "Demand and capacity over time"
            demand.append(Chart(f"demand-{row['number']}", row["place"], plot, reading, group))
        styles = {
            "utilization_percent": ("Utilization", {"color": charts.BLUE}),
            "rfu_percent": ("RFU", {"color": charts.ORANGE}),
        }
        if traces := _lines(own, styles):
            plot = charts.figure(
                traces, "Time (UTC)", "Mean over GPUs (%)", yaxis={"range": [0, 102]}, showlegend=True
            )
            utilization, rfu = amount(row["utilization_percent"], "%"), amount(row["rfu_percent"], "%")
            reading = f"Utilization averages {utilization} and RFU {rfu}."
            group = "Utilization and RFU over time"
            work.append(Chart(f"work-{row['number']}", row["place"], plot, reading, group))
    return [*demand, *work]


def _contributors(survey: Survey) -> Iterator[Chart]:
    frames = {"nodegroup": survey.nodegroups, "queue": survey.queues, "namespace": survey.namespaces}
    for name, frame in frames.items():
        ranked = pending_by(frame, name)
        timed = ranked["pending_gpu_hours"].sum()
        size, unit = ("pending_gpu_hours", "GPU-hours") if timed else ("pending_gpus", "GPUs")
        if ranked.height > 1:
            plot = charts.bars(ranked.head(_MAX_BARS), "place", size, f"Pending ({unit})")
            share = ranked[size][0] / ranked[size].sum()
            most = f"{amount(ranked[size][0], unit)}, or {percent(share)} of all that waited"
            reading = f"{ranked['place'][0]} has the most: {most}."
            yield Chart(f"top-{name}s", f"By {name}", plot, reading, "Who waits most")


def _tables(survey: Survey) -> Iterator[Block]:
    def by_queue(
        title: str, frame: pl.DataFrame, size: pl.Expr, headers: dict[str, str], note: str = ""
    ) -> Block:
        frame = frame.with_columns(place("queue"), pl.col("^(admissions|evictions|preemptions)$").round())
        frame = frame.sort(-size, "place", next(iter(headers)), nulls_last=True)
        return filled_rows(title, frame, {"place": "Queue", **headers}, note)

    yield by_queue(
        "Queues", survey.queues, pl.col("pending_gpus"), _QUEUE_HEADERS, "GPUs are means over time."
    )
    waits = survey.waits.with_columns(pl.col("^.*_seconds$") / 60)
    longest = pl.max_horizontal("mean_wait_seconds", "longest_pending_seconds")
    note = "Waits are those of admitted workloads: a queue that admits nothing shows none."
    yield by_queue("Waits", waits, longest, _WAIT_HEADERS, note)
    yield by_queue(
        "Evictions", survey.evictions, pl.col("evictions"), {"reason": "Reason", "evictions": "Workloads"}
    )


def _assumptions(nodegroups: pl.DataFrame) -> Iterator[Text]:
    alike = nodegroups.drop_nulls("assumptions").group_by("assumptions", maintain_order=True).agg("place")
    for text, places in alike.head(_MAX_CHARTS).iter_rows():
        yield Text(f"For {listing(places)}: {text}")
    if alike.height > _MAX_CHARTS:
        yield Text("The table `fleet_diagnosis` has the assumptions for the other nodegroups.")


def section(survey: Survey) -> list[Block]:
    rank = pl.col("diagnosis").replace_strict({name: rank for rank, name in enumerate(_WORDS)})
    by_quota = (pl.col("diagnosis") == "capacity_fragmentation") & (
        pl.col("cause").cast(pl.String) == "quota"
    )
    word = pl.when(by_quota).then(pl.lit("quota")).otherwise("diagnosis").replace(_WORDS)
    nodegroups = survey.nodegroups.with_columns(place("nodegroup"), word=word)
    nodegroups = nodegroups.sort(rank, "imbalance", "place", descending=[False, True, False], nulls_last=True)

    def placed(frame: pl.DataFrame) -> pl.DataFrame:
        key = ("trial", "cluster", "nodegroup")
        return frame.join(nodegroups.select(*key, "place"), on=key, maintain_order="left")

    headers = {"place": "Nodegroup", "word": "Diagnosis"}
    headers |= {name: name.capitalize() for name in ("confidence", "imbalance", "severity", "evidence")}
    return [
        _stats(nodegroups, survey.steps),
        filled_rows("Diagnosis", nodegroups, headers),
        *_assumptions(nodegroups),
        *_heat_map(placed(survey.hours), nodegroups["place"].to_list()),
        *_over_time(placed(survey.steps), nodegroups),
        *_contributors(survey),
        *_tables(survey),
    ]
