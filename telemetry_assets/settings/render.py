"""Settings of render timing."""

from pydantic import Field

from telemetry_assets.settings.base import Section


class RenderSettings(Section):
    slow_host_percent: float = Field(
        3.0, gt=0, description="The smallest difference in time between two groups of hosts that is reported."
    )
    gpu_idle_percent: float = Field(
        5.0, ge=0, lt=100, description="A GPU counts as idle inside a task at or below this utilization."
    )
