"""The sensors that run what lands, and that report failures."""

import json
import time
from collections.abc import Collection
from typing import Any

import dagster as dg

from telemetry_assets import words
from telemetry_assets.defs import alerts
from telemetry_assets.defs.assets.prometheus import LANDING
from telemetry_assets.defs.deployment.processes import end_dead_runs
from telemetry_assets.defs.jobs import selection
from telemetry_assets.defs.partitions import EXPERIMENTS, PARTITION_TAG, PARTITIONS_NAME
from telemetry_assets.defs.selection import assets_to_run
from telemetry_assets.storage import inputs, locks, records, watch
from telemetry_assets.storage.home import Home

_TICK_SECONDS = 5
# A run that is killed for its memory would be killed again, so it is not tried for ever.
_MAX_RETRIES = 2


def _needs_a_run(home: Home, name: str, fingerprint: str, partitions: Collection[str]) -> bool:
    """`telemetry run` may have got there first. A new Dagster instance has no partition, and so no results."""
    record = records.read(home, name)
    finished = record.status in ("complete", "failed") or locks.is_held(home, name)
    return not (finished and record.fingerprint == fingerprint and name in partitions)


def _observation(home: Home, name: str) -> dg.AssetObservation:
    """Gives `landing` a new data version, so that the UI shows the input tables as stale until they are read."""
    source = inputs.find(home, name)
    listed = inputs.list_files(home, source) if source else []
    tags = {"dagster/data_version": inputs.files_digest(listed)}
    return dg.AssetObservation(LANDING, partition=name, metadata={"files": len(listed)}, tags=tags)


def landing_sensor(home: Home, job: Any) -> dg.SensorDefinition:
    @dg.sensor(
        job=job,
        minimum_interval_seconds=_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Watches {home.landing}. Each folder or file there runs as an experiment once it has stopped "
        "changing, and again when it changes.",
    )
    def landing_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        seen = {name: watch.Seen(*entry) for name, entry in json.loads(context.cursor or "{}").items()}
        for name in end_dead_runs(context.instance, home):
            if name in seen and seen[name].retries < _MAX_RETRIES:
                seen[name] = seen[name]._replace(handled=False, retries=seen[name].retries + 1)
        ready, seen = watch.settled(watch.fingerprints(home), seen, time.time(), home.config.settle)
        partitions = set(context.instance.get_dynamic_partitions(PARTITIONS_NAME)) if ready else set()
        due = [name for name in ready if _needs_a_run(home, name, seen[name].fingerprint, partitions)]
        new = [name for name in due if name not in partitions]
        changing = sum(not each.handled for each in seen.values())
        idle = f"{words.count(len(seen), 'experiment')} in {home.landing}; {changing} still changing."
        idle = idle if seen else f"Put a folder or a file of telemetry into {home.landing}."
        return dg.SensorResult(
            run_requests=[
                dg.RunRequest(
                    f"{name} {seen[name].since} {seen[name].retries}",
                    partition_key=name,
                    asset_selection=selection(assets_to_run(home, name, read_source=False))
                    if name in partitions
                    else None,
                )
                for name in due
            ],
            dynamic_partitions_requests=[EXPERIMENTS.build_add_request(new)] if new else [],
            asset_events=[_observation(home, name) for name in due],
            skip_reason=None if due else " ".join([*inputs.refusals(home), idle]),
            cursor=json.dumps(seen),
        )

    return landing_sensor


def failure_sensor(home: Home) -> dg.SensorDefinition:
    @dg.run_failure_sensor(
        default_status=dg.DefaultSensorStatus.RUNNING if home.webhook else dg.DefaultSensorStatus.STOPPED,
        description="Watches for failures that a run cannot report itself, such as a lost worker or a failed pull, "
        "and posts them to the webhook. It is on when `webhook` or TELEMETRY_WEBHOOK_URL is set.",
    )
    def failure_sensor(context: dg.RunFailureSensorContext) -> None:
        run, cause = context.dagster_run, context.failure_event.message or "The run failed."
        partition = run.tags.get(PARTITION_TAG, "")
        if run.job_name == "pull_window":
            text = f"The Prometheus window {partition} could not be fetched. {cause}"
            alerts.post(home, {"event": "pull_failed", "window": partition, "text": text})
        elif partition in inputs.names(home) and not locks.is_held(home, partition):
            with locks.holding(home, partition):
                if records.read(home, partition).status != "complete":
                    alerts.notify(home, partition, "run_failed", {"run": cause})

    return failure_sensor
