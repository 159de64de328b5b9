"""Settings of batch jobs and of `telemetry usage`."""

from typing import Annotated, Literal

from pydantic import Field

from telemetry_assets.settings.base import ANY_CASE, Seconds, Section

_Percent = Annotated[float, Field(ge=0, le=100)]
_Amount = Annotated[float, Field(ge=0)]


class JobSettings(Section):
    min_length: Seconds = Field(3600.0, description="A shorter job is not judged on its efficiency.")
    low_cpu_percent: _Percent = Field(60.0, description="A job under this CPU efficiency wastes CPUs.")
    low_gpu_percent: _Percent = Field(
        25.0, description="A job under this GPU utilization barely uses its GPUs."
    )
    low_memory_percent: _Percent = Field(
        35.0, description="A job that needs at most this share has too much memory."
    )
    low_time_percent: _Percent = Field(
        20.0, description="A job that completes within this share has too long a limit."
    )
    min_cpu_hours: _Amount = Field(50.0, description="The CPU-hours that a user must waste to be named.")
    min_gpu_hours: _Amount = Field(24.0, description="The same for GPU-hours.")
    min_memory_tib_hours: _Amount = Field(65.0, description="The same for unused memory, in TiB-hours.")
    min_share_percent: _Percent = Field(
        2.0, description="A user who wastes this share of all hours is named too, however few they are."
    )
    min_failing_users: int = Field(
        3, ge=2, description="The users whose jobs must fail on a node to make it suspect."
    )
    max_replay_error_percent: _Amount = Field(
        30.0, description="The what-if waits are withheld where the replay misses the real ones by more."
    )
    watts_per_cpu: _Amount = Field(
        10.0, description="The power of a held CPU, for jobs whose energy is estimated."
    )
    watts_per_gpu: _Amount = Field(250.0, description="The same for a held GPU.")
    peak_gflops: float | None = Field(
        None, gt=0, description="A node's peak GFLOP/s, for the roofline. Unset: from `cluster.json`."
    )
    peak_gb_per_second: float | None = Field(
        None, gt=0, description="A node's peak memory bandwidth in GB/s. Unset: from `cluster.json`."
    )


class BillingSettings(Section):
    price_per_cpu_hour: _Amount | None = Field(
        None, description="What a held CPU-hour costs, besides its energy."
    )
    price_per_gpu_hour: _Amount | None = Field(None, description="The same for a GPU-hour.")
    idle: Annotated[Literal["separate", "shared"], ANY_CASE] = Field(
        "separate",
        description="Metered energy that no job or pod used is a row of its own, or is shared out by energy used.",
    )
