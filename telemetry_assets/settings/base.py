"""What every group of settings shares."""

import re
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86_400, "day": 86_400, "w": 604_800, "week": 604_800}
_TERM = re.compile(r"(\d+(?:[.,]\d+)?)\s*([a-z]*)\s*")


class Section(BaseModel):
    """A table of `experiment.toml`. Give each field a `description`: the settings page is made from them."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, allow_inf_nan=False)


def seconds(value: Any) -> Any:
    """Read `90`, `"30s"`, `"1h30m"` or `"5 minutes"` as seconds."""
    if not isinstance(value, str):
        return value
    spelling = value.strip().casefold()
    terms = [
        (size, unit if unit in _SECONDS else unit.removesuffix("s")) for size, unit in _TERM.findall(spelling)
    ]
    if not terms or _TERM.sub("", spelling) or any(unit and unit not in _SECONDS for _, unit in terms):
        raise ValueError(f'"{value}" is not a length of time; write it like "30s", "5m" or "1h"')
    return sum(float(size.replace(",", ".")) * _SECONDS.get(unit, 1) for size, unit in terms)


def _known_zone(name: str) -> str:
    zones = {zone.casefold(): zone for zone in available_timezones()}
    if (key := name.replace(" ", "_").casefold()) not in zones:
        raise ValueError(f'"{name}" is not a time zone; write it like "Europe/Berlin" or "UTC"')
    return zones[key]


def _split_at_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


ANY_CASE = BeforeValidator(lambda value: value.strip().casefold() if isinstance(value, str) else value)
Names = Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)]
Seconds = Annotated[float, BeforeValidator(seconds), Field(gt=0)]
TimeZone = Annotated[str, AfterValidator(_known_zone)]
