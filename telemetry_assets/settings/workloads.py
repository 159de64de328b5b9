"""Settings of the ZeroSum reader, the workload classifier and the clusters."""

from pydantic import Field

from telemetry_assets.settings.base import Seconds, Section


class ZeroSumSettings(Section):
    period: Seconds | None = Field(
        None, ge=0.001, le=86_400, description="The `ZS_PERIOD` that ZeroSum ran with. Unset: inferred."
    )


class ClassifierSettings(Section):
    from_experiment: str | None = Field(
        None, min_length=1, description="Classify every trial with the model that this experiment trained."
    )


class ClusterSettings(Section):
    k: int | None = Field(
        None, ge=2, le=50, description="The number of clusters. Unset: the best by silhouette, from 2 to 8."
    )
