"""Hand a run to a cluster's workers from the command line, and wait for it. No daemon is needed."""

import time
from collections.abc import Callable

import dagster as dg
from dagster._core.code_pointer import ModuleCodePointer
from dagster._core.launcher import LaunchRunContext
from dagster._core.origin import JobPythonOrigin, RepositoryPythonOrigin

from telemetry_assets.defs.deployment.processes import KILLED, end_dead_runs
from telemetry_assets.defs.deployment.workers import WORKER_TAG, has_lost_worker
from telemetry_assets.defs.partitions import PARTITION_TAG
from telemetry_assets.errors import TelemetryError
from telemetry_assets.storage.home import Home

_POLL_SECONDS = 0.5
# A run that is killed for its memory would be killed again.
_MAX_TRIES = 3
# A worker imports this module in its own Python, so the path of ours is left out.
_CODE = RepositoryPythonOrigin("python", ModuleCodePointer("telemetry_assets.definitions", "defs", None))


def run_on_worker(
    instance: dg.DagsterInstance,
    home: Home,
    job: dg.JobDefinition,
    name: str,
    tags: dict[str, str],
    progress: Callable[[str], None],
) -> dg.DagsterRun:
    """Return the finished run. One whose worker is lost is sent again."""
    for _ in range(_MAX_TRIES):
        origin = JobPythonOrigin(job.name, _CODE)
        run = instance.create_run_for_job(
            job,
            tags=tags | {PARTITION_TAG: name},
            job_code_origin=origin,
            asset_selection=job.asset_selection,
        )
        instance.report_dagster_event(
            dg.DagsterEvent(dg.DagsterEventType.RUN_STARTING.value, job.name), run.run_id
        )
        try:
            instance.run_launcher.launch_run(LaunchRunContext(run, None))
            run = _finished(instance, home, run.run_id, progress)
        except KeyboardInterrupt:
            instance.run_launcher.terminate(run.run_id)
            raise
        if not _was_lost(instance, run):
            return run
        progress(f"waiting for a new try, since the worker {run.tags[WORKER_TAG]} was lost")
    raise TelemetryError(
        f"{name} lost its worker {_MAX_TRIES} times. See whether the workers run out of memory."
    )


def _finished(
    instance: dg.DagsterInstance, home: Home, run_id: str, progress: Callable[[str], None]
) -> dg.DagsterRun:
    while (run := instance.get_run_by_id(run_id)) and not run.is_finished:
        if has_lost_worker(instance, home, run):
            end_dead_runs(instance, home)
        worker = run.tags.get(WORKER_TAG)
        progress(f"on the worker {worker}" if worker else "queued until a `telemetry worker` is free")
        time.sleep(_POLL_SECONDS)
    if run is None:
        raise TelemetryError("The run was deleted before it finished.")
    return run


def _was_lost(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Whoever noticed it, the sensor or another run, left this message."""
    failures = instance.all_logs(run.run_id, dg.DagsterEventType.RUN_FAILURE)
    return any(entry.message == KILLED for entry in failures)
