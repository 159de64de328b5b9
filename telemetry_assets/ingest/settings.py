"""The settings in force for an experiment."""

from typing import Any

from telemetry_assets.ingest.readers.registry import settings_inside
from telemetry_assets.settings import Settings
from telemetry_assets.settings.loading import merged, parse_toml, respelt, validated
from telemetry_assets.signals.mapping import check_settings
from telemetry_assets.storage import files
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.inputs import SETTINGS_FILE, Input


def settings_of(home: Home, source: Input) -> Settings:
    """The home's defaults, under the folder's `experiment.toml`, under what the command line gave."""
    path = source.path / SETTINGS_FILE
    content = (
        files.read_bytes(path) if source.path.is_dir() else settings_inside(source.path, source.path.name)
    )
    own: dict[str, Any] = {} if content is None else parse_toml(content, str(path))
    layers = (respelt(Settings, layer) for layer in (home.config.defaults, own, source.settings))
    settings = validated(Settings, merged(*layers), str(path) if own and not source.settings else "Settings")
    check_settings(settings)
    return settings
