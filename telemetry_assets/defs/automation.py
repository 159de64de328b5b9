"""The sensors and the schedule that keep experiments up to date."""

import json
import time
from collections.abc import Collection

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition as AssetJob

from telemetry_assets.defs.alerts import notify, post, webhook_of
from telemetry_assets.defs.assets import EXPERIMENTS
from telemetry_assets.defs.runs import PARTITION_TAG, end_dead_runs
from telemetry_assets.pipeline import watch
from telemetry_assets.pipeline.steps import TABLES
from telemetry_assets.storage import inputs, state
from telemetry_assets.storage.home import Home

_TICK_SECONDS = 5
# A run that is killed for its memory would be killed again, so it is not tried for ever.
_MOST_RETRIES = 2


def _needs_a_run(home: Home, name: str, fingerprint: str, partitions: Collection[str]) -> bool:
    """`telemetry run` may have got there first. A new Dagster instance has no partition, and so no results."""
    record = state.read(home, name)
    finished = record.status in ("complete", "failed") or state.is_running(home, name)
    return not (finished and record.fingerprint == fingerprint and name in partitions)


def landing_sensor(home: Home, job: AssetJob) -> dg.SensorDefinition:
    @dg.sensor(job=job, minimum_interval_seconds=_TICK_SECONDS, default_status=dg.DefaultSensorStatus.RUNNING)
    def landing_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Runs each folder or file in `landing/` once it has stopped changing, and again when it changes."""
        seen = {name: watch.Seen(*entry) for name, entry in json.loads(context.cursor or "{}").items()}
        for name in end_dead_runs(context.instance, home):
            if name in seen and seen[name].retries < _MOST_RETRIES:
                seen[name] = seen[name]._replace(handled=False, retries=seen[name].retries + 1)
        ready, seen = watch.settled(watch.fingerprints(home), seen, time.time(), home.config.settle)
        partitions = set(context.instance.get_dynamic_partitions(str(EXPERIMENTS.name))) if ready else set()
        due = [name for name in ready if _needs_a_run(home, name, seen[name].fingerprint, partitions)]
        new = [name for name in due if name not in partitions]
        waiting = sum(not each.handled for each in seen.values())
        return dg.SensorResult(
            run_requests=[
                dg.RunRequest(f"{name} {seen[name].since} {seen[name].retries}", partition_key=name)
                for name in due
            ],
            dynamic_partitions_requests=[EXPERIMENTS.build_add_request(new)] if new else [],
            skip_reason=None if due else f"{len(seen)} in {home.landing}; {waiting} still changing.",
            cursor=json.dumps(seen),
        )

    return landing_sensor


def nightly_schedule(home: Home, job: AssetJob) -> dg.ScheduleDefinition:
    def is_due(standing: state.Standing) -> bool:
        whole = standing.state == "complete" and home.report(standing.name).exists()
        whole = whole and all(home.warehouse.path(table, standing.name).exists() for table in TABLES)
        return standing.runnable and standing.state != "running" and not whole

    @dg.schedule(job=job, cron_schedule=home.config.nightly, default_status=dg.DefaultScheduleStatus.RUNNING)
    def nightly_schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """Runs every experiment whose results are missing, failed or out of date."""
        due = [standing.name for standing in state.standings(home) if is_due(standing)]
        context.instance.add_dynamic_partitions(str(EXPERIMENTS.name), due)
        return [dg.RunRequest(name, partition_key=name) for name in due] or dg.SkipReason(
            "All are up to date."
        )

    return nightly_schedule


def failure_sensor(home: Home) -> dg.SensorDefinition:
    status = dg.DefaultSensorStatus.RUNNING if webhook_of(home) else dg.DefaultSensorStatus.STOPPED

    @dg.run_failure_sensor(default_status=status)
    def failure_sensor(context: dg.RunFailureSensorContext) -> None:
        """Tells the webhook of failures that a run could not tell itself, such as a lost worker or a failed pull."""
        run, cause = context.dagster_run, context.failure_event.message or "The run failed."
        partition = run.tags.get(PARTITION_TAG, "")
        if run.job_name == "pull_window":
            text = f"The Prometheus window {partition} could not be fetched. {cause}"
            post(home, {"event": "pull_failed", "window": partition, "text": text})
        elif partition in inputs.names(home) and state.read(home, partition).status != "complete":
            notify(home, partition, "run_failed", {"run": cause})

    return failure_sensor
