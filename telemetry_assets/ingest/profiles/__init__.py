"""What we know of each tool's output, as one TOML file per tool. The file's name is the format's."""

import re
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path

import polars as pl

from telemetry_assets.catalogue.metric import folded
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.errors import UsageError
from telemetry_assets.settings.loading import parse_toml, validated
from telemetry_assets.settings.profiles import Profile


@cache
def built_in() -> dict[str, Profile]:
    paths = sorted(Path(__file__).parent.glob("*.toml"))
    return {
        path.stem: validated(Profile, parse_toml(path.read_bytes(), path.name), path.name) for path in paths
    }


def check_profile(profile: Profile, where: str) -> None:
    """Refuse a profile that names a metric which does not exist, or has a pattern that Polars cannot run."""
    lines = profile.lines
    of_lines = (
        [lines.header, lines.time, lines.start, *(each.match for each in lines.readings)] if lines else []
    )
    for pattern in filter(None, [profile.skip, *of_lines]):
        try:
            pl.Series([""]).str.contains(pattern)
        except pl.exceptions.PolarsError:
            raise UsageError(
                f'{where}: "{pattern}" cannot be used on lines. Write it without look-around and back-references.'
            ) from None
    for rule in profile.series:
        if rule.metric and rule.metric not in CATALOGUE:
            nearest = get_close_matches(rule.metric, CATALOGUE, n=1, cutoff=0)[0]
            raise UsageError(f'{where}: there is no metric "{rule.metric}". Did you mean "{nearest}"?')


@lru_cache(maxsize=65_536)
def name_match(pattern: str, name: str) -> dict[str, str | None] | None:
    """A pattern's groups, if it is the name as written or matches it, as written or `folded`, in any case."""
    match = re.fullmatch(pattern, name, re.IGNORECASE) or re.fullmatch(pattern, folded(name), re.IGNORECASE)
    return match.groupdict() if match else {} if pattern == name else None


def is_named(name: str, *patterns: str) -> bool:
    return any(name_match(pattern, name) is not None for pattern in patterns)
