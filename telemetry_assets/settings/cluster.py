"""Where the parts of a cluster meet: the `[cluster]` table of `telemetry.toml`."""

import os
from urllib.parse import quote, urlsplit

from pydantic import ConfigDict, Field, field_validator

from telemetry_assets.settings.base import Seconds, Section

MISSING_EXTRA = "A cluster needs more packages: install telemetry-assets[cluster]."


def with_redis_password(url: str) -> str:
    parts, password = urlsplit(url), os.environ.get("TELEMETRY_REDIS_PASSWORD")
    if not password:
        return url
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=f"{parts.username or ''}:{quote(password, safe='')}@{host}").geturl()


def _address(url: str, schemes: tuple[str, ...], example: str, password_variable: str) -> str:
    """Dagster shows these addresses in its UI and sends them with each task, so they hold no password."""
    parts = urlsplit(url)
    if parts.scheme not in schemes:
        raise ValueError(f'write the address like "{example}"')
    if parts.password or "password=" in parts.query:
        raise ValueError(f"take the password out of the address, and set {password_variable} instead")
    return url


class ClusterServers(Section):
    model_config = ConfigDict(hide_input_in_errors=True)

    redis: str = Field(description="The broker that hands runs to workers: `redis://host:6379/0`.")
    postgres: str = Field(description="Dagster's database: `postgresql://user@host:5432/name`.")
    max_runs: int = Field(16, gt=0, description="The most runs that are handed to workers at once.")
    worker_timeout: Seconds = Field(
        60.0, ge=1, description="A run whose worker is silent for this long has failed, and is tried again."
    )

    @field_validator("redis")
    @classmethod
    def _redis(cls, url: str) -> str:
        return _address(url, ("redis", "rediss"), "redis://host:6379/0", "TELEMETRY_REDIS_PASSWORD")

    @field_validator("postgres")
    @classmethod
    def _postgres(cls, url: str) -> str:
        schemes = ("postgresql", "postgres", "postgresql+psycopg2")
        checked = _address(url, schemes, "postgresql://user@host:5432/name", "PGPASSWORD")
        return f"postgresql://{checked.partition('://')[2]}"
