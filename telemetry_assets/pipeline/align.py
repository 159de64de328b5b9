"""The steps from raw readings to signals and the grid."""

from telemetry_assets.pipeline.step import Job, Outcome
from telemetry_assets.schemas import tables
from telemetry_assets.signals.builder import SignalBuilder
from telemetry_assets.signals.checks import signal_checks
from telemetry_assets.signals.entities import entity_table
from telemetry_assets.signals.grid import grid_batches
from telemetry_assets.signals.plan import plan_signals

SIGNALS_READ = ("raw_scrapes", "raw_series", "spans", "trials", "records")
GRID_READS = ("signals", "signal_series")


def build_signals(job: Job) -> Outcome:
    experiment, warehouse, stamp = job.open(), job.home.warehouse, job.stamp_of(SIGNALS_READ)
    plan = plan_signals(experiment.table("raw_series"), experiment.settings)
    with job.scratch() as scratch:
        builder = SignalBuilder(experiment, plan, scratch)
        rows = {"signals": warehouse.write_readings(tables.SIGNALS, job.name, builder, "series", stamp)}
    entities = entity_table(builder.entities, experiment.scan("spans"))
    for table, frame in ((tables.SIGNAL_SERIES, builder.series), (tables.ENTITIES, entities)):
        rows[table.name] = warehouse.write(table, job.name, frame, stamp)
    return job.save(
        "signals", Outcome(stamp, rows, signal_checks(experiment, plan.doubts, job.ingested().notes))
    )


def build_grid(job: Job) -> Outcome:
    stamp = job.stamp_of(GRID_READS)
    rows = job.home.warehouse.write_readings(
        tables.ALIGNED_GRID, job.name, grid_batches(job.open()), "series", stamp
    )
    return job.save("grid", Outcome(stamp, {"aligned_grid": rows}))
