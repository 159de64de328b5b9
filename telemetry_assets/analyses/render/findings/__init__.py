"""The findings and measures of render timing, and what the data could not support."""

from telemetry_assets.analyses.render.display import inseparable, partial_note
from telemetry_assets.analyses.render.findings import gpus, hosts, measures, waste
from telemetry_assets.analyses.render.totals import Render
from telemetry_assets.analyses.shared.base import Conclusions


def conclude(work: Render) -> Conclusions:
    waiting = [*waste.stalls(work), *waste.idle_time(work)] if work.hosts_named else []
    findings = [*hosts.slow_hosts(work), *waiting, *gpus.idle_gpus(work)]
    limits = [inseparable(work.log, v.speeds) for v in work.verdicts if not v.speeds.comparable][:1]
    if not work.verdicts:
        limits.append("Comparing host speeds needs two named hosts with three tasks each.")
    if not work.log.tiled:
        limits.append("Maps need a table of each task's x, y and level.")
    if note := work.unused_gpus or partial_note(work.tasks):
        limits.append(note)
    examined = ["slow hosts"] * any(verdict.speeds.comparable for verdict in work.verdicts)
    examined += ["stalls", "hosts waiting for tasks"] if work.hosts_named else []
    return Conclusions(findings, measures.measures(work), limits=" ".join(limits) or None, examined=examined)
