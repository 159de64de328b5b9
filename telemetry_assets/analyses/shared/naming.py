"""How a finding names an entity or a moment that the files leave unnamed or undated."""

from datetime import datetime

from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.table import NOMINAL_START
from telemetry_assets.words import duration


def called(entity: str) -> str:
    """An entity's name for the middle of a sentence."""
    return "the machine" if entity == UNKNOWN else entity.removeprefix(f"{UNKNOWN}/")


def opening(entity: str) -> str:
    """An entity's name for the start of a sentence."""
    return "The machine" if entity == UNKNOWN else called(entity)


def when(time: datetime) -> str:
    if time.year == NOMINAL_START.year:
        return f"{duration((time - NOMINAL_START).total_seconds())} in"
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"
