"""Where did a farm's time go, and which hosts, phases and moments wasted it?

It takes any START/STOP log. Tiles and GPU readings add to the answers, and are not needed. It assumes that
the hosts' clocks agree, and that a host is held from the start of a job to its end.
"""

from telemetry_assets.analyses.render import findings, section, tables
from telemetry_assets.analyses.render.fits import fit_distributions
from telemetry_assets.analyses.render.gpu import METRICS, GpuUse, gpu_use
from telemetry_assets.analyses.render.idle import idle_time
from telemetry_assets.analyses.render.log import read_log
from telemetry_assets.analyses.render.peers import find_peers
from telemetry_assets.analyses.render.speed import compare_hosts
from telemetry_assets.analyses.render.stalls import find_stalls, timed_spans
from telemetry_assets.analyses.render.totals import Render, host_table, phase_statistics
from telemetry_assets.analyses.render.what_if import what_if
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError
from telemetry_assets.schemas.tables import UNPAIRED
from telemetry_assets.signals.clocks import clocks_differ, needs_zone
from telemetry_assets.storage.experiment import Experiment


def compute(experiment: Experiment) -> Render:
    spans = experiment.scan("spans").filter(kind="phase").drop("labels").collect()
    if spans.is_empty():
        raise NotApplicableError(
            "It needs a log of START and STOP events, with a time, host, task and phase for each."
        )
    if clocks_differ(spans):
        raise NotApplicableError(needs_zone("the timing of the log's tasks"))
    settings = experiment.settings.render
    other_clock = clocks_differ(
        spans, experiment.find(*METRICS, kind="gpu").join(spans, on="trial", how="semi")
    )
    log = read_log(spans, experiment.scan("records").filter(kind="tile").collect())
    unpaired = experiment.scan("records").filter(kind=UNPAIRED).collect()
    idle, peers, gpus = idle_time(log, unpaired), find_peers(log.tasks), gpu_use(experiment, log, other_clock)
    verdicts = compare_hosts(log, peers, settings.slow_host_percent)
    timed = timed_spans(log, idle.gaps)
    readings = {metric: gpus.sample[metric].drop_nulls().to_numpy() for metric in gpus.metrics}
    return Render(
        log=log,
        idle=idle,
        verdicts=verdicts,
        spans=timed,
        stalls=find_stalls(log, timed, peers),
        gpus=gpus,
        fits={metric: fits for metric in readings if (fits := fit_distributions(readings[metric]))},
        tasks=log.tasks.hstack(gpus.tasks),
        hosts=host_table(log, idle, verdicts, gpus),
        phases=phase_statistics(log),
        entities=experiment.table("entities"),
        what_if=what_if(log),
        gpu_idle_percent=settings.gpu_idle_percent,
        unused_gpus=needs_zone("the tasks' GPU use and energy")
        if other_clock
        else _why_unused(experiment, gpus),
    )


def _why_unused(experiment: Experiment, gpus: GpuUse) -> str | None:
    if gpus.tasks["gpu_readings"].sum():
        return None
    if gpus.metrics:
        return "No GPU reading falls inside a task: check that both files use the same clock and time zone."
    if experiment.find(*METRICS, kind="gpu").height:
        return "The GPU readings are not from the log's hosts: host names and trials must match exactly."
    return "GPU use and energy per task need GPU readings from the log's hosts."


ANALYSIS = Analysis(
    name="render",
    title="Render timing",
    question="Where did the farm's time go, and which hosts, phases and moments wasted it?",
    group="render",
    reads=("spans", "records", "signals", "signal_series", "entities"),
    tables=tables.TABLES,
    module=__name__,
    settings=("render",),
    compute=compute,
    frames=tables.frames,
    conclude=findings.conclude,
    section=section.section,
)
