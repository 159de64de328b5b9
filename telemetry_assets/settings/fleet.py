"""Settings of the GPU analyses."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from telemetry_assets.catalogue.gpu_models import REGISTRY, GpuModel
from telemetry_assets.settings.base import Seconds, Section

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)
]


class GpuModelSettings(Section):
    power_limit_watts: float = Field(gt=0, description="The model's power limit.")
    achievable_tflops: float | None = Field(None, gt=0, description="What a well-fed job reaches on it.")


class SeveritySettings(Section):
    moderate: float = Field(default=0.15, ge=0, le=1, description="An imbalance from here up is Moderate.")
    warning: float = Field(default=0.3, ge=0, le=1, description="An imbalance from here up is a Warning.")
    critical: float = Field(default=0.5, ge=0, le=1, description="An imbalance from here up is Critical.")

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if not self.moderate <= self.warning <= self.critical:
            raise ValueError("the thresholds must rise from moderate through warning to critical")
        return self


class FleetSettings(Section):
    gpu_model: str | None = Field(
        None, description="The model of GPUs whose data names none, such as `A100-SXM4-40GB`."
    )
    gpu_models: dict[str, GpuModelSettings] = Field(
        {}, description='Adds to the registry, or corrects it: `fleet.gpu_models."L20".power_limit_watts`.'
    )
    power_budget_watts: float | None = Field(
        None,
        gt=0,
        description="What all the GPUs of a trial may draw together. Their peak is checked against it.",
    )
    nodegroup_label: str | None = Field(
        None, description="The node label that names a nodegroup. Unset: those of the common providers."
    )
    nodegroups: dict[str, Names] = Field(
        {},
        description='Where a flavor or queue runs, if the data cannot say: `fleet.nodegroups.spot = "a,b"`.',
    )
    gpus_per_workload: float | None = Field(
        None, gt=0, description="The size of a pending workload where only counts exist. Unset: estimated."
    )
    full_share: float = Field(0.9, gt=0, le=1, description="A nodegroup with this share in use is full.")
    backlog_share: float = Field(
        0.5, gt=0, le=1, description="A backlog is lasting if it stands for this share of the time."
    )
    tolerated_wait: Seconds = Field(180.0, description="A queue whose waits are shorter has no backlog.")
    severity: SeveritySettings = SeveritySettings()

    @property
    def registry(self) -> dict[str, GpuModel]:
        """Our GPU models, then the user's."""
        added = {name: GpuModel(**model.model_dump()) for name, model in self.gpu_models.items()}
        return {name: model for name, model in REGISTRY.items() if name not in added} | added
