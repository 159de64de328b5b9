"""The pod section of the report."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from telemetry_assets.analyses.pods import figures, names, sweep_section
from telemetry_assets.analyses.pods.capacity import shortfalls
from telemetry_assets.analyses.pods.points import Point, Workload
from telemetry_assets.analyses.pods.scaling import LARGE_COUNT, Scaling
from telemetry_assets.analyses.pods.tables import statistics
from telemetry_assets.analyses.pods.work import Work
from telemetry_assets.analyses.shared.blocks import Block, Heading, Stats, Text, rows
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import duration, listing

_WEIGHTING = (
    "A pod's own metric counts once per pod and step, so trials with more replicas weigh more. A shared "
    "metric counts once per step, however many pods share it. Steps with a dead replica are left out."
)


def _stats(workloads: list[Workload]) -> Stats:
    traces = [trace for workload in workloads for trace in workload.traces]
    counts = sorted({point.replicas for workload in workloads for point in workload.points})
    span = f"{counts[0]} to {counts[-1]}" if len(counts) > 3 else listing([*map(str, counts)])
    return Stats(
        {
            "Workloads": f"{len({workload.family for workload in workloads}):,}",
            "Trials": f"{len({trace.trial for trace in traces}):,}",
            "Pods": f"{sum(len(trace.pods) for trace in traces):,}",
            "Replica counts": span or "none",
            "Step": duration(float(np.median([trace.step_seconds for trace in traces]))),
        }
    )


def _traces(workloads: list[Workload]) -> Iterator[Block]:
    metrics = (names.THROUGHPUT, names.TOKENS, names.LATENCY, names.CPU)
    header = ("Workload", "Replicas", "Trials", "Pods", "Steps", *(CATALOGUE[m].axis for m in metrics))
    listed: list[tuple[object, ...]] = []
    for workload in workloads:
        for point in workload.points:
            steps, means = sum(int(s.steps.sum()) for s in point.stays), [point.means[m] for m in metrics]
            listed.append((workload.name, point.replicas, len(point.stays), point.pods, steps, *means))
    yield from _table("Traces by workload and replica count", header, listed)


def _table(
    title: str, header: Sequence[str], listed: list[tuple[object, ...]], note: str = ""
) -> Iterator[Block]:
    if listed:
        frame = pl.DataFrame(listed, header, orient="row", infer_schema_length=None).fill_nan(None)
        yield rows(title, frame, {name: name for name in header if frame[name].count()}, note)


def _statistics(workloads: list[Workload]) -> Iterator[Block]:
    listed: list[tuple[object, ...]] = []
    for workload in workloads:
        for metric in names.MEASURED:
            parts = [point.readings(metric) for point in workload.points if metric in point.metrics]
            if (values := np.concatenate([[], *parts])).size:
                unit = CATALOGUE[metric].unit
                found, unit = (statistics(values / 1e6), "MB") if unit == "B" else (statistics(values), unit)
                scope = "pod" if metric in names.OWN else f"shared: {CATALOGUE[metric].kind}"
                numbers = (float(found[name]) for name in ("min", "max", "mean", "sd"))
                label = f"{figures.label_of(metric)} ({unit})"
                listed.append((workload.name, label, scope, values.size, *numbers))
    header = ("Workload", "Metric", "Scope", "N", "Min", "Max", "Mean", "SD")
    yield from _table("Statistics of each metric", header, listed, _WEIGHTING)


def _nearest_count_error(points: list[Point], metric: str) -> float:
    """The baseline: a left-out count does what the nearest other count did."""
    misses = []
    for point in points[1:]:
        nearest = min((p for p in points if p is not point), key=lambda p: abs(p.replicas - point.replicas))
        misses.append(abs(nearest.means[metric] / point.means[metric] - 1))
    return float(np.median(misses))


def _models(scalings: list[Scaling]) -> Iterator[Block]:
    listed: list[tuple[object, ...]] = []
    for scaling in scalings:
        for metric, found in scaling.predictions.items():
            points = scaling.workload.having(metric)
            errors = (np.median(found.errors), found.errors.max(), _nearest_count_error(points, metric))
            percents = (round(100 * float(error), 1) for error in errors)
            ranked = sorted(found.weights.items(), key=lambda pair: -pair[1])
            weights = ", ".join(f"{name} {weight:.0%}" for name, weight in ranked if weight >= 0.05)
            listed.append((scaling.workload.name, CATALOGUE[metric].label, len(points), *percents, weights))
    header = ("Workload", "Metric", "Counts", "Median error (%)", "Worst error (%)", "Naive median error (%)")
    note = (
        "The naive guess copies the nearest other count. The weights come from these same errors, so "
        "they flatter the blend a little."
    )
    yield from _table("The models, with one count left out", (*header, "Weights"), listed, note)


def section(work: Work) -> Iterator[Block]:
    shown = [scaling.workload for scaling in work.charted]
    yield _stats(work.workloads)
    yield from sweep_section.blocks(work.sweeps, work.charted_sweeps)
    yield Heading("By replica count")
    if left_out := len(work.all) - len(shown):
        yield Text(f"The charts below leave out {left_out:,} of these workloads; the tables hold all.")
    yield from _traces(work.workloads)
    yield from figures.count_charts(shown)
    if any(scaling.predictions for scaling in work.charted):
        yield Heading("What other counts would do")
        for place, scaling in enumerate(work.charted):
            yield from figures.prediction_charts(scaling, place)
        for scaling in work.charted:
            if scaling.predictions and (short := " ".join(shortfalls(scaling, LARGE_COUNT))):
                yield Text(
                    f"{LARGE_COUNT} replicas of {scaling.workload.name} do not fit this machine. {short}"
                )
        yield from _models(work.charted)
    yield Heading("Inside the trials")
    for draw in (figures.time_charts, figures.spread_chart):
        for place, workload in enumerate(shown):
            yield from draw(workload, place)
    yield from figures.distribution_charts(shown)
    for place, workload in enumerate(shown):
        yield from figures.correlation_chart(workload, place)
    yield from _statistics(work.workloads)
