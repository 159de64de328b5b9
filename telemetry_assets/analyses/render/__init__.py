"""Where did a farm's time go, and which hosts, phases and moments wasted it?

It takes any START/STOP log. Tiles and GPU readings add to the answers, and are not needed. It assumes that
the hosts' clocks agree, and that a host is held from the start of a job to its end.
"""

import polars as pl

from telemetry_assets.analyses.render import headlines
from telemetry_assets.analyses.render.fits import fit_distributions
from telemetry_assets.analyses.render.gpu import METRICS, GpuUse, gpu_use
from telemetry_assets.analyses.render.host_section import host_report, host_table, inseparable
from telemetry_assets.analyses.render.idle import idle_time
from telemetry_assets.analyses.render.log import Log, read_log
from telemetry_assets.analyses.render.metric_section import metric_blocks
from telemetry_assets.analyses.render.peers import find_peers
from telemetry_assets.analyses.render.phase_section import extreme_blocks, phase_statistics, time_blocks
from telemetry_assets.analyses.render.speed import Verdict, compare_hosts
from telemetry_assets.analyses.render.stalls import find_stalls, timed_spans
from telemetry_assets.analyses.render.tables import RENDER_GPU_FITS, TABLES
from telemetry_assets.analyses.render.task_gpu_section import partial_note, task_gpu_report
from telemetry_assets.analyses.render.tile_section import tile_blocks
from telemetry_assets.analyses.render.waste_section import idle_report, stall_report
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError, Whole
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.tables import UNPAIRED
from telemetry_assets.signals.clocks import clocks_differ, needs_zone
from telemetry_assets.storage.experiment import Experiment


def run(experiment: Experiment) -> Whole:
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
    stalls = find_stalls(log, timed, peers)
    tasks, hosts, phases = (
        log.tasks.hstack(gpus.tasks),
        host_table(log, idle, verdicts, gpus),
        phase_statistics(log),
    )
    fitted = {
        metric: fit_distributions(gpus.sample[metric].drop_nulls().to_numpy()) for metric in gpus.metrics
    }
    fits = {metric: fit for metric, fit in fitted.items() if fit}

    reports = [host_report(log, idle, hosts, verdicts, experiment.table("entities"))]
    # Without host names, nothing says who waited for whom.
    if (tasks["host"] != UNKNOWN).any():
        reports += [stall_report(log, idle, timed, stalls), idle_report(log, idle)]
    gpu_findings, gpu_blocks = task_gpu_report(log, idle, tasks, gpus, settings.gpu_idle_percent)
    return Whole(
        tables={
            "render_phases": phase_statistics(log, "trial"),
            "render_tasks": tasks,
            "render_hosts": hosts,
            "render_stalls": stalls,
            "render_gpu_fits": RENDER_GPU_FITS.from_rows(
                row for name in fits for row in fits[name].rows(name)
            ),
        },
        findings=[*(finding for findings, _ in reports for finding in findings), *gpu_findings],
        measures=headlines.measures(log, idle, tasks, phases),
        blocks=[
            headlines.stats(log, idle, tasks),
            *time_blocks(log, idle, phases),
            *(block for _, blocks in reports for block in blocks),
            *extreme_blocks(log, phases),
            *tile_blocks(log, tasks),
            *gpu_blocks,
            *metric_blocks(log, gpus, fits),
        ],
        limits=_limits(experiment, log, tasks, gpus, verdicts, other_clock),
    ).limited(needs_zone("the tasks' GPU use and energy") if other_clock else None)


def _limits(
    experiment: Experiment,
    log: Log,
    tasks: pl.DataFrame,
    gpus: GpuUse,
    verdicts: list[Verdict],
    other_clock: bool,
) -> str | None:
    limits = [inseparable(log, verdict.speeds) for verdict in verdicts if not verdict.speeds.comparable][:1]
    if not verdicts:
        limits.append("Comparing host speeds needs two named hosts with three tasks each.")
    if not log.tiled:
        limits.append("Maps need a table of each task's x, y and level.")
    if other_clock or tasks["gpu_readings"].sum():
        limits.append("" if other_clock else partial_note(tasks) or "")
    elif gpus.metrics:
        limits.append(
            "No GPU reading falls inside a task: check that both files use the same clock and time zone."
        )
    elif experiment.find(*METRICS, kind="gpu").height:
        limits.append(
            "The GPU readings are not from the log's hosts: host names and trials must match exactly."
        )
    else:
        limits.append("GPU use and energy per task need GPU readings from the log's hosts.")
    return " ".join(filter(None, limits)) or None


ANALYSIS = Analysis(
    name="render",
    title="Render timing",
    question="Where did the farm's time go, and which hosts, phases and moments wasted it?",
    group="render",
    reads=("spans", "records", "signals", "signal_series", "entities"),
    tables=TABLES,
    module=__name__,
    settings=("render",),
    compute=run,
    frames=lambda whole: whole.tables,
    conclude=Whole.conclusions,
    section=lambda whole: whole.blocks,
)
