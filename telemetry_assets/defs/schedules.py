"""The schedule that recomputes what is out of date."""

from typing import Any

import dagster as dg

from telemetry_assets.defs.jobs import selection
from telemetry_assets.defs.partitions import PARTITIONS_NAME
from telemetry_assets.defs.selection import assets_to_run
from telemetry_assets.storage import freshness
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.records import INGEST_STEP


def is_due(home: Home, status: freshness.Status) -> bool:
    """Without files in landing, a run needs stored input tables that its last reading did not refuse."""
    stored = (
        home.warehouse.path("raw_scrapes", status.name).exists() and INGEST_STEP not in status.record.errors
    )
    return status.state in ("failed", "out of date") and (status.landed or stored)


def nightly_schedule(home: Home, job: Any) -> dg.ScheduleDefinition:
    @dg.schedule(
        job=job,
        cron_schedule=home.config.nightly,
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description="Runs every experiment whose results are missing, failed or out of date, as after an upgrade. "
        "Only files in the landing folder are read again. Other experiments are recomputed from their stored tables.",
    )
    def nightly_schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        due = [status.name for status in freshness.statuses(home, check_files=True) if is_due(home, status)]
        context.instance.add_dynamic_partitions(PARTITIONS_NAME, due)
        return [
            dg.RunRequest(
                name,
                partition_key=name,
                asset_selection=selection(assets_to_run(home, name, read_source=False)),
            )
            for name in due
        ] or dg.SkipReason("All are up to date.")

    return nightly_schedule
