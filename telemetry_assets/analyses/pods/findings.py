"""The findings and measures of the pod analysis. The rules are in `recommendation`, `contention` and `faults`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from telemetry_assets.analyses.pods import contention, faults, names, recommendation
from telemetry_assets.analyses.pods.labels import settings_of
from telemetry_assets.analyses.pods.names import chart_id
from telemetry_assets.analyses.pods.points import Workload
from telemetry_assets.analyses.pods.scaling import Scaling
from telemetry_assets.analyses.pods.sweeps import REPLICAS, unlike_repeats
from telemetry_assets.analyses.pods.work import Work
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import duration, listing

_BETTER: dict[str, Literal["lower", "higher"]] = {
    names.LATENCY: "lower",
    names.SERVICE_LATENCY: "lower",
    **dict.fromkeys(names.PERCENTILES, "lower"),
    names.THROUGHPUT: "higher",
    names.TOKENS: "higher",
}
# Trials with the same labels are unlikely to be repeats if one serves this many times another.
_MAX_REPEAT_RATIO = 1.5
# The first screen keeps a place for the worst fault.
_MAX_LEADING = 3


def _of_sweeps(work: Work) -> Iterator[Finding]:
    places = {sweep: place for place, sweep in enumerate(work.charted_sweeps)}
    for sweep in work.sweeps:
        place, unit = places.get(sweep), recommendation.UNITS[sweep.work]
        charts = (chart_id("sweep", place), chart_id("sweep", place, 0, unit))
        if finding := recommendation.recommendation(sweep):
            leads = sweep.planned and place is not None and place < _MAX_LEADING
            yield replace(finding, chart=charts, members=(sweep.name,), leads=leads)
        if not unlike_repeats(sweep, _MAX_REPEAT_RATIO) and (finding := recommendation.energy_figure(sweep)):
            yield replace(finding, members=(sweep.name,))


def conclude(work: Work) -> Conclusions:
    places = {scaling.workload.name: place for place, scaling in enumerate(work.charted)}
    # A recommendation speaks for its workload, and a mean over unlike trials shows no limit.
    settled = {
        option.scaling.workload.name
        for sweep in work.sweeps
        if (sweep.lines and any(map(sweep.rate, sweep.options))) or unlike_repeats(sweep, _MAX_REPEAT_RATIO)
        for option in sweep.options
    }
    findings = list(_of_sweeps(work))
    for scaling in work.all:
        name = scaling.workload.name
        findings += [
            replace(finding, chart=charts if name in places else None, members=finding.members or (name,))
            for finding, charts in _findings(scaling, places.get(name), name in settled)
            if finding
        ]
    measures = [measure for workload in work.workloads for measure in _measures(workload)]
    serving = [workload for workload in work.workloads if workload.serves]
    examined = ["pods that stopped working"] if serving else []
    if any(len(trace.pods) > 1 for workload in serving for trace in workload.traces):
        examined.append("pods that lag their peers")
    return Conclusions(findings, measures, limits=_limits(work), examined=examined)


def _findings(
    scaling: Scaling, place: int | None, settled: bool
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
    # Tokens without requests may be those of a training job, whose GPUs are meant to be full.
    only_tokens = workload.having(names.TOKENS) and not workload.having(names.THROUGHPUT)
    if not settled and not only_tokens:
        yield contention.saturation_finding(workload, saturation), throughput + latency
    yield faults.timer_finding(workload, saturation is not None), chart_id("count", "in_flight")
    yield faults.straggler_finding(workload), chart_id("spread", place)
    # A server that generates tokens works on many requests at once, so its cycle is no request's time.
    if not settings_of(workload.labels) and not workload.having(names.TOKENS):
        yield contention.decline_finding(workload, saturation is not None), latency + throughput


def _measures(workload: Workload) -> Iterator[Measure]:
    power = next((m for m in names.METERS if any(point.metered(m) for point in workload.sound)), None)
    for point in workload.sound:
        subject = f"{workload.name} at {point.counted}"
        for metric, better in _BETTER.items():
            found = point.estimate(metric)
            if found.mean is not None and (
                metric != names.SERVICE_LATENCY or names.LATENCY not in point.metrics
            ):
                label, unit = CATALOGUE[metric].label, CATALOGUE[metric].unit
                independent = round(found.n_effective)
                name, error = names.public_name(metric), found.standard_error
                yield Measure(name, label, found.mean, unit, error, independent, better, subject)
        for work, each in recommendation.UNITS.items():
            if power and point.metered(power) and (joules := point.ratio(power, work)) > 0:
                parts, metered = [point.estimate(power), point.estimate(work)], names.METERS[power]
                shares = [p.standard_error / p.mean for p in parts if p.standard_error is not None and p.mean]
                error = joules * math.hypot(*shares) if len(shares) == len(parts) else None
                independent = round(min(part.n_effective for part in parts))
                name, label = f"{metered.lower()}_energy_per_{each}_joules", f"Energy per {each} ({metered})"
                yield Measure(name, label, joules, "J", error, independent, "lower", subject)


def _limits(work: Work) -> str | None:
    scalings, settings = work.all, work.settings
    relevant = [s for s in scalings if s.workload.serves] or scalings
    traces = [trace for scaling in scalings for trace in scaling.workload.traces]
    notes = [
        f"The trials {listing(unlike)} have the same labels and were pooled, but their throughputs differ widely. "
        "If they ran different settings, name their folders like `batch=32`."
        for sweep in work.sweeps
        if (unlike := unlike_repeats(sweep, _MAX_REPEAT_RATIO))
    ][:1]
    # A sweep of another setting does not ask what other counts would do.
    others = {o.scaling.workload.name for s in work.sweeps if set(s.settings) - {REPLICAS} for o in s.options}
    if few := [s.workload.name for s in relevant if not s.predictions and s.workload.name not in others]:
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
    present = {workload.family for workload in work.workloads} | {sweep.name for sweep in work.sweeps}
    if unknown := sorted(settings.latency_targets.keys() - present):
        notes.append(f"pods.latency_targets names {listing(unknown)}, which is no workload here.")
    statistic = names.LATENCIES[settings.latency_statistic]
    if statistic != names.LATENCY and not any(statistic in (*trace.own, *trace.shared) for trace in traces):
        notes.append(f"There is no {settings.latency_statistic} latency to hold to the target.")
    if widened := [trace.step_seconds for trace in traces if trace.widened]:
        notes.append(
            f"There are so many readings that they were averaged over steps of {duration(max(widened))}."
        )
    return " ".join(filter(None, (*notes, work.withheld))) or None
