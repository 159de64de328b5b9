"""What surrounds the steps of a run: its lock, and the clean-up after runs that were killed."""

import socket
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import dagster as dg
import psutil

from telemetry_assets.defs.alerts import notify
from telemetry_assets.defs.deployment.workers import has_lost_worker
from telemetry_assets.pipeline.step import Job
from telemetry_assets.schemas import quality
from telemetry_assets.storage import state
from telemetry_assets.storage.home import Home

RESOURCE = "telemetry_job"
PARTITION_TAG = "dagster/partition"
PROCESS_TAG = ".dagster/telemetry_process"  # The prefix hides it in the UI.

_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
KILLED = "The run's process was killed before it finished."


def process_mark(pid: int | None = None) -> str:
    """Names a living process, so that a later one with the same id is not taken for it."""
    process = psutil.Process(pid)
    if process.status() == psutil.STATUS_ZOMBIE:
        raise psutil.ZombieProcess(process.pid)
    return f"{socket.gethostname()} {process.pid} {process.create_time() - psutil.boot_time():.0f}"


def _has_died(mark: str) -> bool:
    host, pid, _ = mark.rsplit(" ", 2)
    try:
        return host == socket.gethostname() and process_mark(int(pid)) != mark
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


def flag_out_of_date(instance: dg.DagsterInstance, run: dg.DagsterRun, why: str) -> None:
    """Fail the report's check for a run that will not reach it, so that the UI shows no old result as current."""
    check, severity = quality.UP_TO_DATE, dg.AssetCheckSeverity.WARN
    metadata = {"found": why, "what to do": check.advice}
    evaluation = dg.AssetCheckEvaluation(
        dg.AssetKey(check.asset),
        check.name,
        False,
        metadata,
        severity=severity,
        partition=run.tags[PARTITION_TAG],
    )
    kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
    instance.report_dagster_event(
        dg.DagsterEvent(kind, run.job_name, event_specific_data=evaluation), run.run_id
    )


def end_dead_runs(instance: dg.DagsterInstance, home: Home) -> list[str]:
    """Fail the runs whose process is gone, and return their experiments."""
    names = []
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        mark = run.tags.get(PROCESS_TAG)
        if has_lost_worker(instance, home, run) if home.config.cluster else mark and _has_died(mark):
            instance.report_run_failed(run, KILLED)
            names.append(name := run.tags.get(PARTITION_TAG, ""))
            if name and state.read(home, name).status == "started":
                flag_out_of_date(instance, run, KILLED)
                notify(home, name, "run_failed", {"run": KILLED})
    return names


def job_resource(home: Home, progress: Callable[[str], None] = lambda _: None) -> dg.ResourceDefinition:
    @dg.resource(description="The run's experiment, locked against other runs for as long as this one lasts.")
    def locked_experiment(context: dg.InitResourceContext) -> Iterator[Job]:
        instance, run = context.instance, context.run
        assert instance and run
        name = run.tags[PARTITION_TAG]
        instance.add_run_tags(run.run_id, {PROCESS_TAG: process_mark()})
        if state.is_running(home, name):
            progress("waiting for another run of this experiment")
        with state.lock(home, name):
            end_dead_runs(instance, home)
            try:
                job = Job(home, name, progress=progress)
                with closing(job.ahead):
                    yield job
            finally:
                # Under an executor with a process a step, this one ends while the run goes on.
                with suppress(Exception):
                    instance.add_run_tags(run.run_id, {PROCESS_TAG: ""})

    return locked_experiment
