"""All of the product's Dagster definitions, for one home."""

from collections.abc import Callable

import dagster as dg

from telemetry_assets.defs import automation, pull
from telemetry_assets.defs.assets import overview_asset, step_assets
from telemetry_assets.defs.runs import RESOURCE, job_resource
from telemetry_assets.pipeline.steps import STEPS
from telemetry_assets.storage.home import Home

JOB = "run_experiment"


def asset_definitions(home: Home, progress: Callable[[str], None] = lambda _: None) -> dg.Definitions:
    assets = [*map(step_assets, STEPS), overview_asset(home)]
    job = dg.define_asset_job(
        JOB,
        dg.AssetSelection.assets(*assets),
        description="Reads one experiment, runs every analysis that applies, and writes its report.",
        # A process a step would cost far more than the steps do. Experiments run side by side instead.
        executor_def=dg.in_process_executor,
    )
    return dg.Definitions(assets, jobs=[job], resources={RESOURCE: job_resource(home, progress)})


def build_definitions(home: Home) -> dg.Definitions:
    core = asset_definitions(home)
    (job,) = core.jobs or ()
    assert not isinstance(job, dg.JobDefinition)
    automated = dg.Definitions(
        sensors=[automation.landing_sensor(home, job), automation.failure_sensor(home)],
        schedules=[automation.nightly_schedule(home, job)],
    )
    return dg.Definitions.merge(core, automated, pull.definitions(home))
