"""All of the product's Dagster definitions, for one home."""

import dagster as dg

from telemetry_assets.defs import pull, schedules, sensors
from telemetry_assets.defs.jobs import experiment_definitions
from telemetry_assets.storage.home import Home


def build_definitions(home: Home) -> dg.Definitions:
    core = experiment_definitions(home)
    (job,) = core.jobs or ()
    automation = dg.Definitions(
        sensors=[sensors.landing_sensor(home, job), sensors.failure_sensor(home)],
        schedules=[schedules.nightly_schedule(home, job)],
    )
    return dg.Definitions.merge(core, automation, pull.definitions(home))
