"""The pod section of the report, and the measures that experiments are compared by."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
import polars as pl

from telemetry_assets.analyses.pods import figures, names
from telemetry_assets.analyses.pods.capacity import shortfalls
from telemetry_assets.analyses.pods.choice import joules_per_request
from telemetry_assets.analyses.pods.points import Point, Workload
from telemetry_assets.analyses.pods.scaling import LARGE_COUNT, Scaling, public_name
from telemetry_assets.analyses.pods.tables import statistics
from telemetry_assets.analyses.shared.base import Measure
from telemetry_assets.analyses.shared.blocks import Block, Heading, Stats, Text, rows
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import count, duration, listing

_BETTER: dict[str, Literal["lower", "higher"]] = {names.LATENCY: "lower", names.THROUGHPUT: "higher"}
_WEIGHTING = (
    "A pod's own metric counts once for each pod and step, so trials with more replicas weigh more. A shared "
    "metric counts once a step, however many pods share it. Steps with a dead replica are left out."
)


def _stats(workloads: list[Workload]) -> Stats:
    traces = [trace for workload in workloads for trace in workload.traces]
    counts = sorted({point.replicas for workload in workloads for point in workload.points})
    return Stats(
        {
            "Workloads": f"{len(workloads):,}",
            "Trials": f"{len({trace.trial for trace in traces}):,}",
            "Pods": f"{sum(len(trace.pods) for trace in traces):,}",
            "Replica counts": f"{counts[0]} to {counts[-1]}"
            if len(counts) > 3
            else listing([*map(str, counts)]) or "none",
            "Step": duration(float(np.median([trace.step_seconds for trace in traces]))),
        }
    )


def _traces(workloads: list[Workload]) -> Iterator[Block]:
    listed = [
        {
            "Workload": workload.name,
            "Replicas": point.replicas,
            "Trials": len(point.stays),
            "Pods": point.pods,
            "Steps": sum(int(stay.steps.sum()) for stay in point.stays),
            **{
                CATALOGUE[metric].axis: point.means[metric]
                for metric in (names.THROUGHPUT, names.LATENCY, names.CPU)
            },
        }
        for workload in workloads
        for point in workload.points
    ]
    yield from _table("Traces by workload and replica count", listed)


def _table(title: str, listed: list[dict[str, object]], note: str = "") -> Iterator[Block]:
    if listed:
        frame = pl.DataFrame(listed, infer_schema_length=None).fill_nan(None)
        yield rows(title, frame, {name: name for name in frame.columns if frame[name].count()}, note)


def _statistics(workloads: list[Workload]) -> Iterator[Block]:
    listed: list[dict[str, object]] = []
    for workload in workloads:
        for metric in names.MEASURED:
            values = np.concatenate(
                [[], *(p.readings(metric) for p in workload.points if metric in p.metrics)]
            )
            if values.size:
                unit = CATALOGUE[metric].unit
                found, unit = (statistics(values / 1e6), "MB") if unit == "B" else (statistics(values), unit)
                scope = "pod" if metric in names.OWN else f"shared: {CATALOGUE[metric].kind}"
                listed.append(
                    {
                        "Workload": workload.name,
                        "Metric": f"{figures.label_of(metric)} ({unit})",
                        "Scope": scope,
                        "N": values.size,
                    }
                    | {title: float(found[title.lower()]) for title in ("Min", "Max", "Mean", "SD")}
                )
    yield from _table("Statistics of each metric", listed, _WEIGHTING)


def _nearest_count_error(points: list[Point], metric: str) -> float:
    """The naive rival: a left-out count does what the nearest other count did."""
    misses = []
    for point in points[1:]:
        nearest = min((p for p in points if p is not point), key=lambda p: abs(p.replicas - point.replicas))
        misses.append(abs(nearest.means[metric] / point.means[metric] - 1))
    return float(np.median(misses))


def _models(scalings: list[Scaling]) -> Iterator[Block]:
    listed: list[dict[str, object]] = [
        {
            "Workload": scaling.workload.name,
            "Metric": CATALOGUE[metric].label,
            "Counts": len(scaling.workload.having(metric)),
            "Median error (%)": round(100 * float(np.median(found.errors)), 1),
            "Worst error (%)": round(100 * float(found.errors.max()), 1),
            "Naive median error (%)": round(
                100 * _nearest_count_error(scaling.workload.having(metric), metric), 1
            ),
            "Weights": ", ".join(
                f"{name} {weight:.0%}"
                for name, weight in sorted(found.weights.items(), key=lambda pair: -pair[1])
                if weight >= 0.05
            ),
        }
        for scaling in scalings
        for metric, found in scaling.predictions.items()
    ]
    yield from _table(
        "The models, with one count left out",
        listed,
        "The naive guess copies the nearest other count. The weights come from these same errors, so "
        "they flatter the blend a little.",
    )


def blocks(workloads: list[Workload], scalings: list[Scaling]) -> list[Block]:
    """`scalings` are those of the workloads to chart."""
    shown = [scaling.workload for scaling in scalings]
    predictions = [
        chart for i, scaling in enumerate(scalings) for chart in figures.prediction_charts(scaling, i)
    ]
    too_large = [
        Text(f"{LARGE_COUNT} replicas of {scaling.workload.name} do not fit this machine. {' '.join(short)}")
        for scaling in scalings
        if scaling.predictions and (short := shortfalls(scaling, LARGE_COUNT))
    ]
    left_out = len(workloads) - len(shown)
    return [
        _stats(workloads),
        *(
            [Text(f"The charts leave out {count(left_out, 'smaller workload')}; the tables hold all.")]
            if left_out
            else []
        ),
        *_traces(workloads),
        *figures.count_charts(shown),
        *(
            [Heading("What other counts would do"), *predictions, *too_large, *_models(scalings)]
            if predictions
            else []
        ),
        Heading("Inside the trials"),
        *(chart for place, workload in enumerate(shown) for chart in figures.time_charts(workload, place)),
        *(chart for place, workload in enumerate(shown) for chart in figures.spread_chart(workload, place)),
        *figures.distribution_charts(shown),
        *(
            chart
            for place, workload in enumerate(shown)
            for chart in figures.correlation_chart(workload, place)
        ),
        *_statistics(shown),
    ]


def measures(workload: Workload) -> Iterator[Measure]:
    metered, joules = joules_per_request(workload)
    for point in workload.points:
        subject = f"{workload.name} at {point.counted}"
        for metric, better in _BETTER.items():
            found = point.estimate(metric)
            if found.mean is not None and point.sound:
                label, unit = CATALOGUE[metric].label, CATALOGUE[metric].unit
                independent = round(found.n_effective)
                name, error = public_name(metric), found.standard_error
                yield Measure(name, label, found.mean, unit, error, independent, better, subject)
        if point.replicas in joules:
            parts = [
                point.estimate(names.GPU_POWER if metered == "GPU" else names.NODE_POWER),
                point.estimate(names.THROUGHPUT),
            ]
            shares = [
                part.standard_error / part.mean
                for part in parts
                if part.standard_error is not None and part.mean
            ]
            error = joules[point.replicas] * math.hypot(*shares) if len(shares) == len(parts) else None
            independent = round(min(part.n_effective for part in parts))
            name, label = f"{metered.lower()}_energy_per_request_joules", f"Energy per request ({metered})"
            yield Measure(name, label, joules[point.replicas], "J", error, independent, "lower", subject)
