"""What to fetch from Prometheus, and when: the `[prometheus]` table of `telemetry.toml`."""

import re
from datetime import date
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from telemetry_assets.settings.base import Seconds, Section, TimeZone, seconds

Preset = Literal["nodes", "pods", "gpus", "kueue"]


def _server_address(url: str) -> str:
    """The address that `/api/v1/...` follows. No message repeats it: it may hold a secret."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if "@" in url or parts.query:
        raise ValueError(
            "the address must hold no user name, password or query string; set TELEMETRY_PROMETHEUS_TOKEN, "
            "or TELEMETRY_PROMETHEUS_USERNAME and TELEMETRY_PROMETHEUS_PASSWORD, in the environment"
        )
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"(\[.+\]|[\w.-]+)(:\d+)?", parts.netloc):
        raise ValueError('the address is not that of a web server; write it like "http://localhost:9090"')
    path = re.sub(r"/api/v1(/query(_range)?)?$", "", parts.path.rstrip("/"))
    return f"{parts.scheme}://{parts.netloc}{path}"


def _metric_name(name: str) -> str:
    if not re.fullmatch(r"[a-zA-Z_][\w:]*", name):
        raise ValueError('name a query with letters, digits and underscores, like "rack_power_watts"')
    return name


def _listed(value: Any) -> Any:
    parts = value.split(",") if isinstance(value, str) else value
    return [part for part in parts if str(part).strip()] if isinstance(parts, list | tuple) else parts


def _any_case(value: Any) -> Any:
    return value.strip().casefold() if isinstance(value, str) else value


class PullSettings(Section):
    model_config = ConfigDict(hide_input_in_errors=True)

    url: Annotated[str, AfterValidator(_server_address)] = Field(
        description="The server, with any path that comes before `/api/v1`."
    )
    presets: Annotated[
        tuple[Annotated[Preset, BeforeValidator(_any_case)], ...], BeforeValidator(_listed)
    ] = Field((), description="`nodes`, `pods`, `gpus` or `kueue`. With no preset and no query: all four.")
    queries: dict[Annotated[str, AfterValidator(_metric_name)], Annotated[str, Field(min_length=1)]] = Field(
        {}, description="Your own PromQL, by the name to give nameless results."
    )
    hosts: Annotated[tuple[str, ...], BeforeValidator(_listed)] = Field(
        (), description="Fetch only these hosts. `*` and `?` are wildcards."
    )
    step: Seconds = Field(60.0, ge=0.001, description="How often a query that computes is evaluated.")
    timeout: Seconds = Field(130.0, description="How long one whole reply may take.")
    retries: int = Field(5, ge=0, description="How often to ask again after a 429, a 5xx or a broken reply.")
    name: str = Field(
        "prometheus",
        pattern=r"^\w[\w.-]{0,60}$",
        description="What each window's experiment name starts with.",
    )
    window: Annotated[Literal["hourly", "daily", "weekly"], BeforeValidator(_any_case)] = Field(
        "daily", description="The length of a scheduled window: `hourly`, `daily` or `weekly` (from Monday)."
    )
    timezone: TimeZone = Field("UTC", description="The zone whose midnight starts a window.")
    first_day: date | None = Field(
        None, description="The day of the first window. Unset: the schedule starts with the newest window."
    )
    delay: Annotated[float, BeforeValidator(seconds)] = Field(
        600.0, ge=0, le=3540, description="How long after its end a window is fetched, for late samples."
    )
    catch_up: Seconds = Field(
        7 * 86_400.0, description="How far back the schedule fetches missed and incomplete windows by itself."
    )
