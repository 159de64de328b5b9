"""The home folder, which holds or points to everything that the product keeps."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs
from upath import UPath

from telemetry_assets.errors import UsageError
from telemetry_assets.storage import files, layout

if TYPE_CHECKING:
    from telemetry_assets.settings.home import HomeSettings
    from telemetry_assets.storage.warehouse import Warehouse

CONFIG_FILE = "telemetry.toml"


class Home:
    """Polars and pydantic are imported on first use, which keeps `telemetry sql` quick to start."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        chosen = root or os.environ.get("TELEMETRY_HOME")
        if not chosen:
            chosen = (
                "data" if Path("data/landing").is_dir() else platformdirs.user_data_dir("telemetry-assets")
            )
        self.root = Path(chosen).expanduser().resolve()
        if self.root.is_file():
            raise UsageError(f"The home {self.root} is a file. Give a folder.")

    @cached_property
    def config(self) -> "HomeSettings":
        from telemetry_assets.settings.home import HomeSettings
        from telemetry_assets.settings.loading import parse_toml, validated

        path = self.root / CONFIG_FILE
        return validated(
            HomeSettings, parse_toml(path.read_bytes(), str(path)) if path.exists() else {}, str(path)
        )

    @property
    def profiles(self) -> dict[str, bytes]:
        """The content of the user's own profiles, by path. A long-lived process sees them change."""
        return {str(path): path.read_bytes() for path in sorted((self.root / "profiles").glob("[!.]*.toml"))}

    @cached_property
    def storage(self) -> UPath:
        place = self.config.storage if (self.root / CONFIG_FILE).exists() else None
        if place and "://" in place:
            # Another machine may write at any time, so a remembered listing would be wrong.
            return UPath(place, use_listings_cache=False)
        return UPath(self.root / Path(place or "").expanduser())

    @property
    def landing(self) -> UPath:
        return self.storage / "landing"

    @property
    def reports(self) -> UPath:
        return self.storage / "reports"

    @cached_property
    def tables(self) -> UPath:
        """The warehouse's folder."""
        layout.require_known_format(self.storage / "warehouse")
        return self.storage / "warehouse"

    @cached_property
    def warehouse(self) -> "Warehouse":
        from telemetry_assets.storage.warehouse import Warehouse

        return Warehouse(self.tables)

    @property
    def webhook(self) -> str | None:
        return os.environ.get("TELEMETRY_WEBHOOK_URL") or self.config.webhook

    @property
    def dagster(self) -> Path:
        return self.root / "dagster"

    def cache(self, experiment: str) -> Path:
        """Parsed files and scratch space. Deleting it loses nothing."""
        return self.root / "cache" / layout.checked_name(experiment)

    def report(self, experiment: str) -> UPath:
        return self.reports / layout.checked_name(experiment) / "report.html"

    @property
    def overview(self) -> UPath:
        return self.reports / layout.OVERVIEW_FILE

    def create(self) -> None:
        """Make the folders, and bring an older store up to this format. Whatever writes calls this first."""
        self.dagster.mkdir(parents=True, exist_ok=True)
        if layout.require_known_format(self.tables) < layout.FORMAT_VERSION:
            from telemetry_assets.storage import locks, migration

            with locks.holding(self, "store/migration"):
                migration.migrate(self)
                layout.mark_format(self.tables)
        if files.is_local(self.storage):
            self.landing.mkdir(parents=True, exist_ok=True)
            self.reports.mkdir(parents=True, exist_ok=True)
