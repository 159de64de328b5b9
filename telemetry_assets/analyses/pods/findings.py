"""The findings and measures of the pod analysis. The rules are in `choice`, `contention` and `faults`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from telemetry_assets.analyses.pods import choice, contention, faults, names
from telemetry_assets.analyses.pods.names import chart_id
from telemetry_assets.analyses.pods.points import Workload
from telemetry_assets.analyses.pods.scaling import LATENCIES, Scaling, Scalings
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.settings.pods import PodSettings
from telemetry_assets.words import duration, listing

_BETTER: dict[str, Literal["lower", "higher"]] = {names.LATENCY: "lower", names.THROUGHPUT: "higher"}


def conclude(work: Scalings) -> Conclusions:
    places = {scaling.workload.name: place for place, scaling in enumerate(work.charted)}
    findings = [
        replace(
            finding,
            chart=charts if scaling.workload.name in places else None,
            members=finding.members or (scaling.workload.name,),
        )
        for scaling in work.all
        for finding, charts in _findings(scaling, work.settings, places.get(scaling.workload.name))
        if finding
    ]
    measures = [measure for workload in work.workloads for measure in _measures(workload)]
    serving = [workload for workload in work.workloads if workload.serves]
    examined = ["pods that stopped working"] if serving else []
    if any(len(trace.pods) > 1 for workload in serving for trace in workload.traces):
        examined.append("pods that lag their peers")
    return Conclusions(findings, measures, limits=_limits(work), examined=examined)


def _findings(
    scaling: Scaling, settings: PodSettings, place: int | None
) -> Iterator[tuple[Finding | None, str | tuple[str, ...]]]:
    """Each rule's finding, with the charts that would show it. `place` is the workload's among those charted."""
    workload = scaling.workload
    yield faults.dead_pod_finding(workload), chart_id("time", place, "alive")
    if not workload.serves and not any(trace.replicas for trace in workload.traces):
        return
    saturation = contention.find_saturation(workload, scaling.machine)
    throughput, latency = (
        (chart_id("predicted", place, metric), chart_id("count", metric), chart_id("time", place, metric))
        for metric in (names.THROUGHPUT, names.LATENCY)
    )
    yield contention.saturation_finding(scaling, saturation), throughput + latency
    yield choice.plateau_finding(workload, saturation), throughput
    timer = faults.timer_finding(workload, saturation is not None)
    yield timer, chart_id("count", "in_flight")
    yield faults.straggler_finding(workload), chart_id("spread", place)
    yield choice.target_finding(scaling, settings, timer is not None), latency
    yield contention.decline_finding(workload, saturation is not None), latency + throughput
    yield choice.energy_finding(workload), chart_id("count", "energy")


def _measures(workload: Workload) -> Iterator[Measure]:
    metered, joules = choice.joules_per_request(workload)
    for point in workload.points:
        subject = f"{workload.name} at {point.counted}"
        for metric, better in _BETTER.items():
            found = point.estimate(metric)
            if found.mean is not None and point.sound:
                label, unit = CATALOGUE[metric].label, CATALOGUE[metric].unit
                independent = round(found.n_effective)
                name, error = names.public_name(metric), found.standard_error
                yield Measure(name, label, found.mean, unit, error, independent, better, subject)
        if point.replicas in joules:
            power = names.GPU_POWER if metered == "GPU" else names.NODE_POWER
            parts = [point.estimate(power), point.estimate(names.THROUGHPUT)]
            shares = [p.standard_error / p.mean for p in parts if p.standard_error is not None and p.mean]
            error = joules[point.replicas] * math.hypot(*shares) if len(shares) == len(parts) else None
            independent = round(min(part.n_effective for part in parts))
            name, label = f"{metered.lower()}_energy_per_request_joules", f"Energy per request ({metered})"
            yield Measure(name, label, joules[point.replicas], "J", error, independent, "lower", subject)


def _limits(work: Scalings) -> str | None:
    scalings, settings = work.all, work.settings
    relevant = [s for s in scalings if s.workload.serves] or scalings
    traces = [trace for scaling in scalings for trace in scaling.workload.traces]
    notes = []
    if few := [scaling.workload.name for scaling in relevant if not scaling.predictions]:
        notes.append(
            f"Nothing is predicted for {listing(few)}: that takes whole trials at three replica counts or more."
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
    return " ".join(filter(None, (*notes, work.withheld))) or None
