"""Drive the product as its users and its daemon do."""

import json
import time
from datetime import UTC, datetime
from unittest import mock

import dagster as dg

import telemetry_assets
from telemetry_assets.defs.deployment.instance import open_instance


def watts(home, name):
    """The mean power that an experiment holds."""
    signals = telemetry_assets.table("signals", name, home=home.root)
    return round(signals.filter(metric="platform_power_watts")["value"].mean())


def listed(call):
    status, output, errors = call("list", "--format", "json")
    assert status == 0, errors
    return {row["experiment"]: row for row in json.loads(output)}


def materialize(home, name, tags=None, **options):
    """Press Materialize in the UI."""
    job = telemetry_assets.dagster_definitions(home=home.root).resolve_job_def("run_experiment")
    with open_instance(home) as instance:
        instance.add_dynamic_partitions("experiments", [name])
        return job.execute_in_process(
            instance=instance, partition_key=name, raise_on_error=False, tags=tags, **options
        )


def _launch(home, requests):
    for request in requests:
        materialize(home, request.partition_key, request.tags, asset_selection=request.asset_selection)
    return [request.partition_key for request in requests]


def night_passes(home):
    """Tick the nightly schedule, run what it asks for, and return those experiments."""
    defs = telemetry_assets.dagster_definitions(home=home.root)
    with (
        open_instance(home) as instance,
        dg.build_schedule_context(
            instance, datetime.now(UTC), repository_def=defs.get_repository_def()
        ) as context,
    ):
        requests = defs.resolve_schedule_def("nightly_schedule").evaluate_tick(context).run_requests
    return _launch(home, requests)


def files_settle(home):
    """Tick the landing sensor twice, a minute apart, run what it asks for, and return those experiments."""
    defs, cursor = telemetry_assets.dagster_definitions(home=home.root), None
    with open_instance(home) as instance:
        for now in (time.time(), time.time() + 60):
            context = dg.build_sensor_context(
                instance, cursor, repository_def=defs.get_repository_def(), instance_ref=instance.get_ref()
            )
            with context, mock.patch("time.time", return_value=now):
                tick = defs.resolve_sensor_def("landing_sensor").evaluate_tick(context)
            cursor = tick.cursor
    return _launch(home, tick.run_requests)
