"""Settings of the energy analyses."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat

from telemetry_assets.settings.base import Names, Seconds, Section
from telemetry_assets.units import parse_unit


def _energy_unit(spelling: str) -> str:
    unit = parse_unit(spelling)
    if unit is None or unit.base != "J":
        raise ValueError(f'"{spelling}" is not a unit of energy; write it like "Wh", "kWh" or "J"')
    return spelling


class EnergySettings(Section):
    interval_unit: Annotated[str, AfterValidator(_energy_unit)] | None = Field(
        None,
        description="The unit of a transposed table of energy per interval. "
        "Unset: Wh, kWh or J, if only one gives a plausible machine.",
    )
    count: Names = Field(
        (),
        description="The meters that add up to the total, by column, metric or domain. `*` is a wildcard. "
        "Unset: the outermost meters of each machine.",
    )
    same_host: dict[str, str] = Field(
        {},
        description='Another name of a machine, such as its controller\'s: `same_host."10.0.0.5" = "node1"`.',
    )
    idle_watts: dict[str, PositiveFloat] = Field(
        {},
        description="The idle power of one meter, by domain: `idle_watts.platform = 110`. Unset: estimated.",
    )
    reported_joules: dict[str, PositiveFloat] = Field(
        {}, description="An application's own energy figure, by job or trial, to check against the meters."
    )
    carbon_grams_per_kwh: float | None = Field(
        None, ge=0, description="Grams of CO₂e per kWh, wherever no intensity series applies."
    )
    price_per_kwh: float | None = Field(
        None, ge=0, description="The price of a kWh, wherever no price series applies."
    )
    pue: float = Field(
        1.0,
        ge=1,
        description="The site's power usage effectiveness, by which `telemetry usage` multiplies energy.",
    )
    currency: str = Field("", description="The currency of prices, for the report.")
    shift_window: Seconds = Field(
        86_400.0, description="How much earlier or later a job could start, in the search for greener hours."
    )
