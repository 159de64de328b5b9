"""Settings of a whole home folder, from its optional `telemetry.toml`."""

from typing import Any

from pydantic import Field

from telemetry_assets.settings.base import Seconds, Section
from telemetry_assets.settings.cluster import ClusterServers
from telemetry_assets.settings.pull import PullSettings


class HomeSettings(Section):
    storage: str | None = Field(
        None,
        description="A shared folder or `s3://bucket/prefix` for landing, tables and reports. Unset: the home.",
    )
    settle: Seconds = Field(
        5.0, description="How long files must stay unchanged before the sensor runs them."
    )
    nightly: str = Field(
        "0 2 * * *", description="When out-of-date experiments are run, as a cron line in UTC."
    )
    reports_port: int | None = Field(
        None,
        gt=0,
        lt=65_536,
        description="The port of the report server. Unset: one that follows from the home's path.",
    )
    webhook: str | None = Field(
        None,
        description="Where failed runs and checks are posted. `TELEMETRY_WEBHOOK_URL` keeps it out of the file.",
    )
    dagster: dict[str, Any] = Field(
        {}, description="Entries for the `dagster.yaml` that is written in the home."
    )
    reports_url: str | None = Field(
        None, description="The address of the reports, where a proxy or another machine serves them."
    )
    ui_url: str | None = Field(
        None, description="The address of the UI behind a proxy. Requests under any other name are refused."
    )
    defaults: dict[str, Any] = Field(
        {}, description="Experiment settings that apply unless an experiment sets its own."
    )
    prometheus: PullSettings | None = None
    cluster: ClusterServers | None = None
