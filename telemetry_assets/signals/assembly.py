"""The tables of signals, from the input tables."""

from collections.abc import Iterator
from pathlib import Path

from telemetry_assets.schemas import tables
from telemetry_assets.schemas.checks import DataResult
from telemetry_assets.signals.builder import SignalBuilder
from telemetry_assets.signals.checks import signal_checks
from telemetry_assets.signals.entities import entity_table
from telemetry_assets.signals.plan import plan_signals
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.warehouse import ReadingBatches, Rows


def signal_tables(experiment: Experiment, scratch: Path, result: DataResult) -> Iterator[tuple[str, Rows]]:
    """Each table is known only once the one before has been consumed. The checks go into `result`."""
    plan = plan_signals(experiment.table("raw_series"), experiment.settings)
    builder = SignalBuilder(experiment, plan, scratch)
    yield "signals", ReadingBatches(builder, "series")
    made = {
        "signal_series": tables.SIGNAL_SERIES.conform(builder.series),
        "entities": tables.ENTITIES.conform(entity_table(builder.entities, experiment.scan("spans"))),
    }
    yield from made.items()
    notes = DataResult.decode(experiment.file(tables.INGEST_RESULT.name)).notes
    result.checks = signal_checks(experiment.with_tables(made), plan, notes)
