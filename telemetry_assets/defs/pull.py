"""The schedule that fetches Prometheus windows. It only lands them: the landing sensor runs them."""

import math
from datetime import UTC, date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg

from telemetry_assets.defs.assets.prometheus import PROMETHEUS_WINDOWS
from telemetry_assets.errors import TelemetryError
from telemetry_assets.prometheus import landing
from telemetry_assets.prometheus.windows import midnight, window_at
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets.storage.home import CONFIG_FILE, Home

_CRON = {"hourly": "{minute} * * * *", "daily": "{minute} 0 * * *", "weekly": "{minute} 0 * * 1"}
_NOT_SET_UP = f"No server is set. Give `url` under [prometheus] in the home's {CONFIG_FILE}, then reload."


def _windows(settings: PullSettings) -> dg.TimeWindowPartitionsDefinition:
    # Without a first day, a year or two of windows are on offer for a backfill.
    first_day = settings.first_day or date(datetime.now(UTC).year - 1, 1, 1)
    zone = "UTC" if settings.window == "hourly" else settings.timezone
    return dg.TimeWindowPartitionsDefinition(
        cron_schedule=_CRON[settings.window].format(minute=0),
        start=midnight(first_day, settings).astimezone(ZoneInfo(zone)).replace(tzinfo=None),
        timezone=zone,
        fmt="%Y-%m-%d-%H:%M" if settings.window == "hourly" else "%Y-%m-%d",
    )


def definitions(home: Home) -> dg.Definitions:
    """The job and its schedule. Without a server they stay in the UI, switched off, and say what to set."""
    configured = home.config.prometheus
    settings = configured or PullSettings.model_validate({"url": "http://localhost:9090"})
    windows = _windows(settings)

    @dg.op(description="Fetches one window into the landing folder.")
    def fetch_window(context: dg.OpExecutionContext) -> None:
        if not configured:
            raise dg.Failure(_NOT_SET_UP, allow_retries=False)
        start, end = context.partition_time_window
        # The middle, since a zone that changes its clocks at midnight leaves the edges open to doubt.
        window = window_at(datetime.fromtimestamp((start.timestamp() + end.timestamp()) / 2, UTC), settings)
        warnings: list[str] = []

        def say(message: str) -> None:
            if message.startswith("warning: "):
                warnings.append(message.removeprefix("warning: "))
                context.log.warning(warnings[-1])
            else:
                context.log.info(message)

        try:
            landed = landing.pull(home, settings, window, say)
        except TelemetryError as error:
            raise dg.Failure(str(error)) from None
        facts: dict[str, Any] = {
            "experiment": window.name,
            "samples": landed.samples,
            "complete": landed.complete,
            "warnings": "\n".join(warnings) or "None.",
        }
        context.log_event(dg.AssetMaterialization(PROMETHEUS_WINDOWS, metadata=facts))

    @dg.job(
        partitions_def=windows,
        executor_def=dg.in_process_executor,
        resource_defs={"io_manager": dg.mem_io_manager},
        description="Fetches a Prometheus window, which then runs as an experiment. Backfill it for past windows.",
    )
    def pull_window() -> None:
        fetch_window()

    @dg.schedule(
        job=pull_window,
        cron_schedule=_CRON[settings.window].format(minute=math.ceil(settings.delay / 60)),
        execution_timezone=windows.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING if configured else dg.DefaultScheduleStatus.STOPPED,
        description="Fetches the newest window, and recent ones that were missed or incomplete."
        if configured
        else _NOT_SET_UP,
    )
    def prometheus_schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        if not configured:
            return dg.SkipReason(_NOT_SET_UP)
        recent = landing.scheduled_windows(home, settings, context.scheduled_execution_time)
        due, skipped = [], []
        for window in recent:
            conflict = landing.conflict(home, settings, window)
            # After a change of settings the older windows stay as they are. The newest fails, so that it is noticed.
            if conflict and window != recent[-1]:
                context.log.warning(conflict)
                skipped.append(conflict)
            elif conflict or not landing.is_complete(home, window):
                due.append(window)
        keys = [windows.get_partition_key_for_timestamp(window.start.timestamp()) for window in due]
        requests = [
            dg.RunRequest(run_key=key, partition_key=key) for key in keys if windows.has_partition_key(key)
        ]
        return requests or dg.SkipReason(skipped[-1] if skipped else "Every recent window is complete.")

    return dg.Definitions(jobs=[pull_window], schedules=[prometheus_schedule])
