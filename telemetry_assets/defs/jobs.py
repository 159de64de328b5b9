"""The job that runs an experiment, with its assets and resources."""

from collections.abc import Sequence

import dagster as dg

from telemetry_assets.analyses import registry
from telemetry_assets.analyses.registry import ANALYSES
from telemetry_assets.defs import checks
from telemetry_assets.defs.assets import analyses, ingest, prometheus, results, signals
from telemetry_assets.defs.io_manager import WAREHOUSE, WarehouseIOManager
from telemetry_assets.defs.resources import RESOURCE, ExperimentResource, Progress
from telemetry_assets.storage.home import Home

JOB = "run_experiment"

ASSETS = (
    ingest.ingest_step,
    signals.signals_step,
    signals.grid_step,
    *(analyses.stage_assets(stage, analysis.module) for analysis in ANALYSES for stage in analysis.stages),
    *map(analyses.analysis_assets, ANALYSES),
    *results.summary_assets,
    results.report,
    results.overview,
)


def selection(assets: Sequence[str]) -> list[dg.AssetKey] | None:
    """What a run of these stale assets selects. None is the whole job."""
    whole = not assets or set(assets) >= set(registry.ASSETS)
    return None if whole else [dg.AssetKey(name) for name in (*assets, "overview")]


def resources(home: Home, progress: Progress = lambda _: None) -> dict[str, object]:
    return {RESOURCE: ExperimentResource.of(home, progress), WAREHOUSE: WarehouseIOManager(home)}


def experiment_definitions(home: Home, progress: Progress = lambda _: None) -> dg.Definitions:
    job = dg.define_asset_job(
        JOB,
        dg.AssetSelection.assets(*ASSETS),
        description="Reads one experiment, runs every analysis that applies, and writes its report. "
        f"To add an experiment, put its folder or file into `{home.landing}`: it runs by itself within seconds.",
        # Starting one process per step takes longer than the steps. Experiments run side by side instead.
        executor_def=dg.in_process_executor,
    )
    return dg.Definitions(
        [*prometheus.source_assets(home), *ASSETS],
        asset_checks=[checks.analyses, checks.up_to_date],
        jobs=[job],
        resources=resources(home, progress),
    )
