"""What the analysis computes, and which of it the report has room for."""

from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.curves import MIN_COUNTS
from telemetry_assets.analyses.pods.loading import load_traces
from telemetry_assets.analyses.pods.points import Workload, group_workloads
from telemetry_assets.analyses.pods.scaling import Scaling, scale
from telemetry_assets.analyses.pods.sweeps import Prices, Sweep, find_sweeps
from telemetry_assets.analyses.shared.base import NotApplicableError
from telemetry_assets.settings.pods import PodSettings
from telemetry_assets.signals.clocks import clocks_differ, needs_zone
from telemetry_assets.storage.experiment import Experiment

# A whole cluster has hundreds of workloads. Those with requests, many counts and many pods are charted.
_MAX_CHARTED = 6


class Work(NamedTuple):
    """`charted` are those of `all` that the report has room for. `withheld` says what a missing time zone costs."""

    all: list[Scaling]
    charted: list[Scaling]
    sweeps: list[Sweep]
    settings: PodSettings
    withheld: str | None

    @property
    def workloads(self) -> list[Workload]:
        return [scaling.workload for scaling in self.all]

    @property
    def charted_sweeps(self) -> list[Sweep]:
        swept = (sweep for sweep in self.sweeps if sweep.lines)
        return sorted(swept, key=lambda sweep: not sweep.planned)[:_MAX_CHARTED]


def _importance(workload: Workload) -> tuple[bool, int, int]:
    pods = sum(len(trace.pods) for trace in workload.traces)
    return not workload.serves, -min(len(workload.points), MIN_COUNTS), -pods


def compute(experiment: Experiment) -> Work:
    traces = load_traces(experiment)
    used = experiment.find(*names.OWN, *names.SHARED)
    with_pods = used.filter(pl.col("kind").is_in(["pod", "service"]).any().over("trial"))
    withheld = needs_zone("any figure that joins both kinds") if clocks_differ(with_pods) else None
    if not traces:
        needs = "It needs the CPU use, memory, latency or throughput of pods or servers."
        raise NotApplicableError(withheld or needs)
    settings, energy = experiment.settings.pods, experiment.settings.energy
    scalings = [scale(workload, settings) for workload in group_workloads(traces)]
    prices = Prices(energy.price_per_kwh, experiment.settings.billing.price_per_gpu_hour, energy.currency)
    sweeps = find_sweeps(scalings, settings, prices)
    chosen = [sweep.recommended.scaling.workload for sweep in sweeps if sweep.recommended]
    # Of a sweep's many settings, the recommended one is the one to look inside.
    ranked = sorted(
        scalings, key=lambda s: (_importance(s.workload), not any(s.workload is w for w in chosen))
    )
    foremost = [s.workload for s in ranked[:_MAX_CHARTED]]
    shown = {workload.name for workload in foremost if workload.serves or not foremost[0].serves}
    return Work(scalings, [s for s in scalings if s.workload.name in shown], sweeps, settings, withheld)
