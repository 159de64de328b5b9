"""One run of one experiment: whether it may read the source, its settings, and how its start and end are recorded."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg

from telemetry_assets.analyses.registry import ASSETS
from telemetry_assets.defs import alerts
from telemetry_assets.errors import UsageError
from telemetry_assets.ingest.settings import checked_settings, own_settings
from telemetry_assets.report.publish import mark_report, write_overview
from telemetry_assets.settings import Settings
from telemetry_assets.settings.loading import merged, normalize_keys
from telemetry_assets.settings.views import READING, digests
from telemetry_assets.storage import files, freshness, inputs, records
from telemetry_assets.storage.home import Home

# Marks a run for which the user named the source, as in `telemetry run PATH`.
READ_SOURCE_TAG = "telemetry/read_source"
_UNATTENDED_TAGS = {"dagster/schedule_name", "dagster/sensor_name"}


class ExperimentRun:
    def __init__(
        self,
        home: Home,
        name: str,
        instance: dg.DagsterInstance,
        run: dg.DagsterRun,
        launch_settings: Mapping[str, Any],
        progress: Callable[[str], None],
    ) -> None:
        self.home, self.name, self.progress = home, name, progress
        self.source = inputs.find(home, name)
        self.has_failed = self.has_replaced = self.has_reported = False
        self._instance, self._run, self._launch_settings = instance, run, launch_settings
        self._started = False

    @cached_property
    def listed(self) -> list[inputs.Listed]:
        return inputs.list_files(self.home, self.source) if self.source else []

    @cached_property
    def reads_source(self) -> bool:
        """Whether the files are read. If not, the stored input tables stand in for them.

        A folder outside `landing/` may hold another job's output by now. It is read when the user names it,
        or launches a run by hand while it is unchanged.
        """
        has_tables = self.home.warehouse.path("raw_scrapes", self.name).exists()
        if READ_SOURCE_TAG in self._run.tags and not self._run.parent_run_id:
            return True
        if self.source and self.source.landed:
            return bool(self.listed) or not has_tables
        if _UNATTENDED_TAGS & self._run.tags.keys():
            return False
        return not has_tables or self._is_unchanged(records.read(self.home, self.name))

    @cached_property
    def own_settings(self) -> dict[str, Any]:
        if self.source and self.reads_source:
            return own_settings(self.source)
        return records.read(self.home, self.name).own_settings

    @cached_property
    def settings(self) -> Settings:
        given = self.source.settings if self.source else {}
        where = str(self.source.path / inputs.SETTINGS_FILE) if self.source and not given else "Settings"
        return checked_settings(self.home, self.own_settings, given, where)

    def start(self) -> None:
        """Called before any step works, so that a kill at a later point leaves the experiment out of date."""
        if self._started:
            return
        if self.source:
            given = self._with_launch_settings(self.source.settings)
            if (self.source.landed and self.listed) or given != self.source.settings:
                inputs.register(self.home, self.name, self.source.path, given, replace=True)
            self.source = replace(self.source, settings=given)
        self._started = True
        self.home.warehouse.remove_partials(self.name)
        files.remove_partials(self.home.report(self.name).parent)
        with records.editing(self.home, self.name) as record:
            record.status, record.expected = "started", list(ASSETS)
            # While the files stay the same, ingest need not run, and new settings must still be recorded.
            if self.source and self.reads_source and self._is_unchanged(record):
                record.fingerprint = inputs.fingerprint(self.home, self.source, self.listed)
                with suppress(UsageError):
                    _ = self.settings
                    record.own_settings = self.own_settings

    def _is_unchanged(self, record: records.Record) -> bool:
        stored = record.assets.get("raw_scrapes")
        return stored is not None and stored.source == inputs.files_digest(self.listed)

    def _with_launch_settings(self, given: dict[str, Any]) -> dict[str, Any]:
        """The Launchpad's settings over those given earlier. They are checked before anything is stored."""
        if not self._launch_settings:
            return given
        launched = merged(given, normalize_keys(Settings, self._launch_settings))
        settings = checked_settings(self.home, self.own_settings, launched, "Launchpad settings")
        if not self.reads_source and (stored := records.read(self.home, self.name).assets.get("raw_scrapes")):
            before = (
                digests(checked_settings(self.home, self.own_settings, given, "Settings"), READING)
                | stored.settings
            )
            for path, digest in digests(settings, READING).items():
                if digest != before[path] and path.partition(".")[0] in normalize_keys(
                    Settings, self._launch_settings
                ):
                    raise UsageError(
                        f"Launchpad settings: `{path}` decides how files are read, and the files of {self.name} are "
                        "gone or have changed. Use `telemetry run PATH --set ...` on the right files."
                    )
        return launched

    def before_replacing(self) -> None:
        """A report that is opened from the disk must not pass for current after a kill."""
        if not self.has_replaced:
            self.has_replaced = True
            mark_report(self.home, self.name, "Out of date: a newer run has begun and not finished.")

    def finish(self) -> None:
        if not self._started:
            return
        with records.editing(self.home, self.name) as record:
            record.status = "failed" if record.errors else "complete"
        failed = self.has_failed or bool(record.errors and self.has_replaced)
        if self.has_reported and not failed:
            return
        status = freshness.status(self.home, self.name)
        if mark_report(self.home, self.name, status.banner) or failed:
            write_overview(self.home)
            self._instance.report_runless_asset_event(dg.AssetMaterialization("overview"))
            if record.summary:
                alerts.report_freshness(self._instance, self._run, status.banner)
        if failed:
            alerts.notify(self.home, self.name, "run_failed", {"run": record.error})

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the home's disk, since the system's temporary one is often small."""
        parent = self.home.cache(self.name) / "scratch"
        shutil.rmtree(parent, ignore_errors=True)
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
