"""How does contention grow with replicas, and what would a count that was not measured do?

It assumes that the trials of a workload differ in their replica count alone: the same machine, and the
same load on each pod.
"""

import polars as pl

from telemetry_assets.analyses.pods import findings, names, section, tables
from telemetry_assets.analyses.pods.curves import MIN_COUNTS
from telemetry_assets.analyses.pods.loading import load_traces
from telemetry_assets.analyses.pods.points import Workload, group_workloads
from telemetry_assets.analyses.pods.scaling import Scalings, scale
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError
from telemetry_assets.signals.clocks import clocks_differ, needs_zone
from telemetry_assets.storage.experiment import Experiment

# A whole cluster has hundreds of workloads. Those with requests, many counts and many pods are charted.
_MAX_CHARTED = 6


def _importance(workload: Workload) -> tuple[bool, int, int, str]:
    pods = sum(len(trace.pods) for trace in workload.traces)
    return not workload.serves, -min(len(workload.points), MIN_COUNTS), -pods, workload.name


def compute(experiment: Experiment) -> Scalings:
    traces = load_traces(experiment)
    used = experiment.find(*names.OWN, *names.SHARED)
    with_pods = used.filter(pl.col("kind").is_in(["pod", "service"]).any().over("trial"))
    withheld = needs_zone("any figure that joins both kinds") if clocks_differ(with_pods) else None
    if not traces:
        raise NotApplicableError(withheld or "It needs the CPU use, memory, latency or throughput of pods.")
    settings = experiment.settings.pods
    workloads = group_workloads(traces)
    scalings = [scale(workload, settings) for workload in workloads]
    foremost = sorted(workloads, key=_importance)[:_MAX_CHARTED]
    chosen = sorted(w.name for w in foremost if w.serves or not foremost[0].serves)
    charted = [scaling for scaling in scalings if scaling.workload.name in chosen]
    return Scalings(scalings, charted, settings, withheld)


ANALYSIS = Analysis(
    name="pods",
    title="Pods and replicas",
    question="How does contention grow with replicas, and what would another count do?",
    module=__name__,
    group="pods",
    reads=("signals", "signal_series", "entities", "trials"),
    settings=("pods", "fleet.gpu_model", "fleet.gpu_models"),
    tables=(tables.POD_FEATURES, tables.POD_SUMMARY, tables.POD_SCALING),
    compute=compute,
    frames=tables.frames,
    conclude=findings.conclude,
    section=section.section,
)
