"""The analyses, in the order that they run and appear in a report, and every asset and check by name."""

from importlib import import_module
from typing import Any

from telemetry_assets.analyses.shared.base import Analysis
from telemetry_assets.schemas import quality, tables
from telemetry_assets.schemas.table import Artifact, Table

# Each exports `ANALYSIS`, and may read the tables of those before it.
_MODULES = (
    "incidents",
    "render",
    "energy",
    "jobs",
    "drivers",
    "regimes",
    "efficiency",
    "fleet",
    "pods",
    "features",
    "workloads",
    "clusters",
    "profile",
)

ANALYSES: tuple[Analysis[Any], ...] = tuple(
    import_module(f"{__package__}.{name}").ANALYSIS for name in _MODULES
)

_OUTPUTS: tuple[Table | Artifact, ...] = (
    *(
        *tables.INPUT_TABLES,
        tables.INGEST_RESULT,
        *tables.SIGNAL_TABLES,
        tables.SIGNALS_RESULT,
        tables.ALIGNED_GRID,
    ),
    *(
        output
        for analysis in ANALYSES
        for output in (
            *(each for stage in analysis.stages for each in stage.outputs),
            *analysis.tables,
            analysis.result,
        )
    ),
    *(*tables.SUMMARY_TABLES, tables.REPORT),
)
# Every asset of an experiment, upstream ones first.
ASSETS = tuple(output.name for output in _OUTPUTS)
TABLES = {output.name: output for output in _OUTPUTS if isinstance(output, Table)}
ARTIFACTS = {output.name: output for output in _OUTPUTS if isinstance(output, Artifact)}
RESULTS = (
    tables.INGEST_RESULT.name,
    tables.SIGNALS_RESULT.name,
    *(analysis.result.name for analysis in ANALYSES),
)
CHECKS = {
    check.name: check
    for check in (
        *(*quality.INPUT_CHECKS, *quality.SIGNAL_CHECKS),
        *(check for analysis in ANALYSES for check in analysis.checks),
        *(quality.ANALYSES, quality.UP_TO_DATE),
    )
}
