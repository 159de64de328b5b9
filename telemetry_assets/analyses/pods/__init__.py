"""How does contention grow with replicas, and what would a count that was not measured do?

It assumes that the trials of a workload differ in their replica count alone: the same machine, and the
same load on each pod.
"""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.pods import choice, contention, faults, names, section
from telemetry_assets.analyses.pods.curves import MIN_COUNTS
from telemetry_assets.analyses.pods.figures import chart_id
from telemetry_assets.analyses.pods.loading import load_traces
from telemetry_assets.analyses.pods.points import Workload, group_workloads
from telemetry_assets.analyses.pods.scaling import LATENCIES, Scaling, scale, scaling_rows
from telemetry_assets.analyses.pods.tables import (
    POD_FEATURES,
    POD_SCALING,
    POD_SUMMARY,
    pod_features,
    pod_summary,
)
from telemetry_assets.analyses.shared.base import Analysis, Finding, NotApplicableError, Whole
from telemetry_assets.analyses.shared.blocks import Chart
from telemetry_assets.settings.pods import PodSettings
from telemetry_assets.signals.clocks import clocks_differ, needs_zone
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import duration, listing

# A whole cluster has hundreds of workloads. Those with requests, many counts and many pods are charted.
MAX_CHARTED = 6


def _importance(workload: Workload) -> tuple[bool, int, int, str]:
    pods = sum(len(trace.pods) for trace in workload.traces)
    return not workload.serves, -min(len(workload.points), MIN_COUNTS), -pods, workload.name


def _findings(
    scaling: Scaling, settings: PodSettings, place: int | None, drawn: set[str]
) -> Iterator[Finding | None]:
    """`place` is the workload's among those charted."""

    def chart(*ids: str) -> str | None:
        return next((each for each in ids if each in drawn and place is not None), None)

    workload = scaling.workload
    yield faults.dead_pod_finding(workload, chart(chart_id("time", place, "alive")))
    if not workload.serves and not any(trace.replicas for trace in workload.traces):
        return
    saturation = contention.find_saturation(workload, scaling.machine)
    throughput, latency = (
        (chart_id("predicted", place, metric), chart_id("count", metric), chart_id("time", place, metric))
        for metric in (names.THROUGHPUT, names.LATENCY)
    )
    yield contention.saturation_finding(scaling, saturation, chart(*throughput, *latency))
    yield choice.plateau_finding(workload, saturation, chart(*throughput))
    timer = faults.timer_finding(workload, saturation is not None, chart(chart_id("count", "in_flight")))
    yield timer
    yield faults.straggler_finding(workload, chart(chart_id("spread", place)))
    yield choice.target_finding(scaling, settings, timer is not None, chart(*latency))
    yield contention.decline_finding(workload, saturation is not None, chart(*latency, *throughput))
    yield choice.energy_finding(workload, chart(chart_id("count", "energy")))


def _limits(scalings: list[Scaling], settings: PodSettings) -> str | None:
    relevant = [s for s in scalings if s.workload.serves] or scalings
    traces = [trace for scaling in scalings for trace in scaling.workload.traces]
    notes = []
    if few := [scaling.workload.name for scaling in relevant if not scaling.predictions]:
        notes.append(
            f"Nothing is predicted for {listing(few)}: that takes whole trials at three replica counts "
            "or more."
        )
    if not relevant[0].workload.serves:
        notes.append("Latency or throughput would show what the replicas achieve.")
    if growing := [s.workload.name for s in relevant if s.predictions and s.workload.adds_gpus]:
        notes.append(
            f"No GPU limit is applied to {listing(growing)}: larger counts had more GPUs, and the predictions "
            "assume that they would go on getting more."
        )
    if unknown := sorted(settings.latency_targets.keys() - {scaling.workload.name for scaling in scalings}):
        notes.append(f"pods.latency_targets names {listing(unknown)}, which is no workload here.")
    statistic = LATENCIES[settings.latency_statistic]
    if statistic != names.LATENCY and not any(statistic in trace.shared for trace in traces):
        notes.append(f"There is no {settings.latency_statistic} latency to hold to the target.")
    if widened := [trace.step_seconds for trace in traces if trace.widened]:
        notes.append(
            f"There are so many readings that they were averaged over steps of {duration(max(widened))}."
        )
    return " ".join(notes) or None


def run(experiment: Experiment) -> Whole:
    traces = load_traces(experiment)
    used = experiment.find(*names.OWN, *names.SHARED)
    with_pods = used.filter(pl.col("kind").is_in(["pod", "service"]).any().over("trial"))
    withheld = needs_zone("any figure that joins both kinds") if clocks_differ(with_pods) else None
    if not traces:
        raise NotApplicableError(withheld or "It needs the CPU use, memory, latency or throughput of pods.")
    settings = experiment.settings.pods
    workloads = group_workloads(traces)
    scalings = [scale(workload, settings) for workload in workloads]
    foremost = sorted(workloads, key=_importance)[:MAX_CHARTED]
    chosen = sorted(w.name for w in foremost if w.serves or not foremost[0].serves)
    charted = [scaling for scaling in scalings if scaling.workload.name in chosen]
    places = {scaling.workload.name: place for place, scaling in enumerate(charted)}
    blocks = section.blocks(workloads, charted)
    drawn = {block.id for block in blocks if isinstance(block, Chart)}
    return Whole(
        tables={
            POD_FEATURES.name: pod_features(traces),
            POD_SUMMARY.name: pod_summary(workloads),
            POD_SCALING.name: POD_SCALING.from_rows(
                row for scaling in scalings for row in scaling_rows(scaling)
            ),
        },
        findings=[
            finding
            for scaling in scalings
            for finding in _findings(scaling, settings, places.get(scaling.workload.name), drawn)
            if finding
        ],
        measures=[measure for workload in workloads for measure in section.measures(workload)],
        blocks=blocks,
        limits=_limits(scalings, settings),
    ).limited(withheld)


ANALYSIS = Analysis(
    name="pods",
    title="Pods and replicas",
    question="How does contention grow with replicas, and what would another count do?",
    group="pods",
    reads=("signals", "signal_series", "entities", "trials"),
    tables=(POD_FEATURES, POD_SUMMARY, POD_SCALING),
    module=__name__,
    settings=("pods", "fleet"),
    compute=run,
    frames=lambda whole: whole.tables,
    conclude=Whole.conclusions,
    section=lambda whole: whole.blocks,
)
