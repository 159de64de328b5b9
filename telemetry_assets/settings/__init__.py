"""An experiment's settings, as `experiment.toml` and `--set` give them."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from telemetry_assets.settings.base import ANY_CASE, Names, Seconds, Section
from telemetry_assets.settings.energy import EnergySettings
from telemetry_assets.settings.fleet import FleetSettings
from telemetry_assets.settings.input import InputSettings
from telemetry_assets.settings.jobs import BillingSettings, JobSettings
from telemetry_assets.settings.pods import PodSettings
from telemetry_assets.settings.profiles import Profile
from telemetry_assets.settings.render import RenderSettings
from telemetry_assets.settings.workloads import ClassifierSettings, ClusterSettings, ZeroSumSettings


class Grid(Section):
    step: Seconds = Field(60.0, ge=0.001, description="The width of a cell of `aligned_grid`.")
    staleness: Seconds | None = Field(
        None, description="The longest silence that is bridged. Unset: 5 minutes or 2.5 cadences, if longer."
    )


class Filter(Section):
    hosts: Names = Field(
        (), description="Keep only these hosts. `*` and `?` are wildcards. Series that name no host are kept."
    )
    start: datetime | None = Field(None, description="Keep readings from this time on.")
    end: datetime | None = Field(None, description="Keep readings up to this time.")


class MetricMapping(Section):
    metric: str | None = Field(None, description="The catalogue metric that the series holds.")
    unit: str | None = Field(None, description="Its unit, such as `W`, `kWh` or `MiB`.")
    type: Literal["gauge", "counter", "interval"] | None = Field(
        None, description="A level, a running total, or the amount since the reading before."
    )


class Settings(InputSettings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    trials: Annotated[Literal["folders", "one"], ANY_CASE] = Field(
        "folders", description="Whether each sub-folder is a trial, or all are parts of one."
    )
    simulated: bool = Field(False, description="Marks the data as simulated wherever it appears.")
    labels: dict[str, dict[str, str]] = Field(
        {}, description='Trial labels by trial name or wildcard: `labels."run*".workload = "solver"`.'
    )
    label_names: dict[str, str] = Field(
        {}, description='Your label for one of our roles: `label_names.host = "box"`.'
    )
    metrics: dict[str, MetricMapping] = Field({}, description="What a series or column holds, by its name.")
    profiles: dict[str, Profile] = Field(
        {}, description="Not set here: each is a file in the home's `profiles/`."
    )
    grid: Grid = Grid()
    filter: Filter = Filter()
    energy: EnergySettings = EnergySettings()
    jobs: JobSettings = JobSettings()
    billing: BillingSettings = BillingSettings()
    render: RenderSettings = RenderSettings()
    zerosum: ZeroSumSettings = ZeroSumSettings()
    classifier: ClassifierSettings = ClassifierSettings()
    clusters: ClusterSettings = ClusterSettings()
    pods: PodSettings = PodSettings()
    fleet: FleetSettings = FleetSettings()
