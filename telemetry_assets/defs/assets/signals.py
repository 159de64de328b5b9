"""From raw readings to signals, and to the regular grid."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from telemetry_assets.defs import checks
from telemetry_assets.defs.assets.declaration import stored_assets
from telemetry_assets.defs.assets.step import running
from telemetry_assets.defs.resources import ExperimentResource
from telemetry_assets.schemas import quality, tables
from telemetry_assets.schemas.checks import DataResult
from telemetry_assets.settings.views import READING
from telemetry_assets.signals.assembly import signal_tables
from telemetry_assets.signals.grid import grid_batches
from telemetry_assets.storage.warehouse import ReadingBatches


@stored_assets(
    (*tables.SIGNAL_TABLES, tables.SIGNALS_RESULT),
    group="signals",
    code="telemetry_assets.signals.assembly",
    reads=("raw_scrapes", "raw_series", "spans", "trials", "records", "ingest_result"),
    settings=(*READING, "grid.staleness"),
    checks=quality.SIGNAL_CHECKS,
)
def signals_step(
    context: dg.AssetExecutionContext, telemetry_job: ExperimentResource, **inputs: Any
) -> Iterator[Any]:
    """Names metrics and entities, and turns counters into rates."""
    with running(context, telemetry_job.run, inputs) as step, step.run.scratch() as scratch:
        result = DataResult()
        step.draft(signal_tables(step.experiment, scratch, result))
        step.draft([(tables.SIGNALS_RESULT.name, result)])
        yield from step.outputs()
        yield from checks.results(context, result.checks)


@stored_assets(
    (tables.ALIGNED_GRID,),
    group="signals",
    code="telemetry_assets.signals.grid",
    reads=("signals", "signal_series"),
    settings=("grid", "limits.grid_cells"),
)
def grid_step(
    context: dg.AssetExecutionContext, telemetry_job: ExperimentResource, **inputs: Any
) -> Iterator[Any]:
    """Puts every signal on one regular time step, which is one minute unless `grid.step` is set."""
    with running(context, telemetry_job.run, inputs) as step:
        step.draft([("aligned_grid", ReadingBatches(grid_batches(step.experiment), "series"))])
        yield from step.outputs()
