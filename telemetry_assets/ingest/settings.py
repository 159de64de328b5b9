"""The settings in force for an experiment."""

from collections.abc import Mapping
from typing import Any

from telemetry_assets.ingest.profiles import check_profile
from telemetry_assets.ingest.readers.registry import settings_inside
from telemetry_assets.settings import Settings
from telemetry_assets.settings.loading import parse_toml
from telemetry_assets.signals.mapping import check_settings
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.inputs import SETTINGS_FILE, Input, folder_settings, layered_settings


def own_settings(source: Input) -> dict[str, Any]:
    """What the `experiment.toml` of a folder or an archive holds."""
    if source.path.is_dir():
        return folder_settings(source)
    content = settings_inside(source.path, source.path.name)
    return {} if content is None else parse_toml(content, str(source.path / SETTINGS_FILE))


def checked_settings(home: Home, own: Mapping[str, Any], given: Mapping[str, Any], where: str) -> Settings:
    check_settings(settings := layered_settings(home, own, given, where))
    for name, profile in settings.profiles.items():
        check_profile(profile, str(home.root / "profiles" / f"{name}.toml"))
    return settings


def settings_of(home: Home, source: Input) -> Settings:
    own = own_settings(source)
    where = str(source.path / SETTINGS_FILE) if own and not source.settings else "Settings"
    return checked_settings(home, own, source.settings, where)
