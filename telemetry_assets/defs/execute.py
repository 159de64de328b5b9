"""Materialize experiments, in this process or on a cluster's workers, and remove them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import dagster as dg

from telemetry_assets.defs.assets import EXPERIMENTS
from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.defs.deployment.submit import run_on_worker
from telemetry_assets.defs.project import JOB, asset_definitions
from telemetry_assets.defs.runs import PROCESS_TAG, process_mark
from telemetry_assets.errors import TelemetryError
from telemetry_assets.storage.home import Home

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextmanager
def runner(home: Home, progress: Callable[[str], None] = lambda _: None) -> Iterator[Callable[[str], None]]:
    """Yield a function that runs one registered or landed experiment, and raises if the run fails."""
    job = asset_definitions(home, progress).resolve_job_def(JOB)
    with open_instance(home) as instance:

        def run(name: str) -> None:
            instance.add_dynamic_partitions(str(EXPERIMENTS.name), [name])
            if home.config.cluster:
                ended = run_on_worker(instance, home, job, name, progress)
            else:
                tags = {PROCESS_TAG: process_mark()}
                result = job.execute_in_process(
                    _QUIET, instance, partition_key=name, raise_on_error=False, tags=tags
                )
                errors = [event.step_failure_data.error for event in result.get_step_failure_events()]
                if errors and errors[0] and "Interrupted" in (errors[0].cls_name or ""):
                    raise KeyboardInterrupt
                if result.success:
                    return
                ended = result.dagster_run
            if not ended.is_success:
                raise TelemetryError(_cause(instance, ended.run_id, name))

        yield run


def _cause(instance: dg.DagsterInstance, run_id: str, name: str) -> str:
    failures = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
    entries = instance.all_logs(run_id, failures)
    for entry in entries:
        if error := getattr(entry.get_dagster_event().event_specific_data, "error", None):
            told = error.cause if error.cause and error.cls_name != "Failure" else error
            return str(told.message).partition(": ")[2].strip()
    return entries[0].message if entries else f"The run of {name} was cancelled."


def forget_partition(home: Home, name: str) -> None:
    with open_instance(home) as instance:
        instance.delete_dynamic_partition(str(EXPERIMENTS.name), name)
