"""Settings of the pod analysis."""

from typing import Literal

from pydantic import Field

from telemetry_assets.settings.base import Seconds, Section


class PodSettings(Section):
    latency_target: Seconds | None = Field(
        None,
        description='The latency to stay under, such as "200ms". Unset: twice that of the fewest replicas, '
        "and none in a sweep of another setting.",
    )
    latency_targets: dict[str, Seconds] = Field(
        {}, description='A target for one workload: `pods.latency_targets.whisper = "1s"`.'
    )
    latency_statistic: Literal["mean", "p50", "p95", "p99", "inter_token", "first_token"] = Field(
        "mean",
        description="The latency that the target is about. The first four are of whole requests.",
    )
    cores: float | None = Field(
        None, gt=0, description="The CPU cores that the pods share. Unset: worked out from node CPU use."
    )
    memory_bytes: float | None = Field(
        None, gt=0, description="The memory that the pods share. Unset: worked out from node memory."
    )
    gpu_memory_bytes: float | None = Field(
        None, gt=0, description="The GPU memory that the pods share, where the data does not state it."
    )
