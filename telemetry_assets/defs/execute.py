"""Materialize experiments, in this process or on a cluster's workers, and remove them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import dagster as dg

from telemetry_assets.analyses.registry import ASSETS
from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.defs.deployment.processes import PROCESS_TAG, process_mark
from telemetry_assets.defs.deployment.submit import run_on_worker
from telemetry_assets.defs.experiment_run import READ_SOURCE_TAG
from telemetry_assets.defs.jobs import JOB, experiment_definitions, selection
from telemetry_assets.defs.partitions import PARTITIONS_NAME
from telemetry_assets.defs.resources import Progress
from telemetry_assets.defs.selection import assets_to_run
from telemetry_assets.errors import TelemetryError
from telemetry_assets.storage import records
from telemetry_assets.storage.home import Home

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Run(Protocol):
    def __call__(self, name: str, read_source: bool = True, force: bool = False) -> None: ...


@contextmanager
def runner(home: Home, progress: Progress = lambda _: None) -> Iterator[Run]:
    """Yield a function that computes one experiment's stale assets, or all with `force`. It raises if the run fails."""
    whole = experiment_definitions(home, progress).resolve_job_def(JOB)
    with open_instance(home) as instance:

        def run(name: str, read_source: bool = True, force: bool = False) -> None:
            known = instance.has_dynamic_partition(PARTITIONS_NAME, name)
            stale = assets_to_run(home, name, read_source) if known and not force else ASSETS
            if not stale:
                return
            job = whole if (keys := selection(stale)) is None else whole.get_subset(asset_selection=set(keys))
            instance.add_dynamic_partitions(PARTITIONS_NAME, [name])
            tags = {READ_SOURCE_TAG: "true"} if read_source else {}
            if home.config.cluster:
                ended = run_on_worker(instance, home, job, name, tags, progress)
            else:
                tags[PROCESS_TAG] = process_mark()
                result = job.execute_in_process(
                    QUIET, instance, partition_key=name, raise_on_error=False, tags=tags
                )
                errors = [event.step_failure_data.error for event in result.get_step_failure_events()]
                if errors and errors[0] and "Interrupted" in (errors[0].cls_name or ""):
                    raise KeyboardInterrupt
                if result.success:
                    return
                ended = result.dagster_run
            if not ended.is_success:
                raise TelemetryError(failure_of(instance, ended.run_id, home, name))

        yield run


def failure_of(instance: dg.DagsterInstance, run_id: str, home: Home, name: str) -> str:
    entries = instance.all_logs(run_id, {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE})
    for entry in entries:
        if error := getattr(entry.get_dagster_event().event_specific_data, "error", None):
            if error.cls_name == "DagsterAssetCheckFailedError":
                return f"{records.read(home, name).error} The other analyses are in the report: {home.report(name)}"
            told = error.cause if error.cause and error.cls_name != "Failure" else error
            return str(told.message).partition(": ")[2].strip()
    return entries[0].message if entries else f"The run of {name} was cancelled."


def forget_partition(home: Home, name: str) -> None:
    with open_instance(home) as instance:
        instance.delete_dynamic_partition(PARTITIONS_NAME, name)
        instance.report_runless_asset_event(dg.AssetMaterialization("overview"))
