"""Which assets a run has to compute. This imports no Dagster, so that a run with nothing to do is quick."""

from telemetry_assets.analyses.registry import ANALYSES, ASSETS
from telemetry_assets.errors import TelemetryError
from telemetry_assets.ingest.settings import checked_settings, settings_of
from telemetry_assets.storage import freshness, inputs, records
from telemetry_assets.storage.home import Home


def assets_to_run(home: Home, name: str, read_source: bool) -> list[str]:
    """The stale assets, upstream ones first. After a failure or a kill, and on new files, that is all of them."""
    record, source = records.read(home, name), inputs.find(home, name)
    listed = inputs.list_files(home, source) if source and (read_source or source.landed) else []
    if record.status != "complete" or not source or (read_source and not listed):
        return list(ASSETS)
    if listed and inputs.last_touched(listed) != record.touched:
        return list(ASSETS)
    try:
        settings = (
            settings_of(home, source)
            if listed
            else checked_settings(home, record.own_settings, source.settings, name)
        )
    except (TelemetryError, OSError):
        return list(ASSETS)
    for analysis in ANALYSES:
        # An experiment that it would borrow from may have been added since.
        wanted = analysis.borrows(name, settings, lambda: inputs.names(home))
        there = {f"{asset}@{other}" for asset, other in wanted if records.read(home, other).version(asset)}
        if (made := record.assets.get(analysis.result.name)) and there - made.inputs.keys():
            for asset in (*(table.name for table in analysis.tables), analysis.result.name):
                record.assets.pop(asset, None)
    record.expected = list(ASSETS)
    stale = list(
        freshness.stale_assets(home, record, settings, inputs.files_digest(listed) if listed else None)
    )
    # The report's step sends what the webhook has missed, and the overview follows it.
    if not stale and (
        not home.overview.exists()
        or (home.webhook and record.summary.get("warnings") and not record.notified)
        or (home.webhook and record.has_untold_incidents)
    ):
        return ["report"]
    return stale
