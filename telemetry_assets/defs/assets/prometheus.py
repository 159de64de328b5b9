"""The two places that data comes from. Dagster observes them, and computes neither."""

import dagster as dg

from telemetry_assets.defs.partitions import EXPERIMENTS
from telemetry_assets.storage.home import Home

PROMETHEUS_WINDOWS, LANDING = "prometheus_windows", "landing"


def source_assets(home: Home) -> list[dg.AssetSpec]:
    """They are external, so that "Materialize all" covers assets with one kind of partition."""
    windows = dg.AssetSpec(
        PROMETHEUS_WINDOWS,
        description="Periods fetched from Prometheus into the landing folder. Launch or backfill the job "
        "`pull_window` to fetch some, or use `telemetry pull`.",
        group_name="sources",
        kinds={"prometheus"},
    )
    landing = dg.AssetSpec(
        LANDING,
        description=f"Each experiment's own files: a folder or file in `{home.landing}`, or one that was given to "
        "`telemetry run`. They are never changed.",
        deps=[windows],
        group_name="sources",
        partitions_def=EXPERIMENTS,
    )
    return [windows, landing]
