"""From an experiment's files to the input tables."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg
import polars as pl

from telemetry_assets.defs import checks
from telemetry_assets.defs.assets.declaration import stored_assets
from telemetry_assets.defs.assets.prometheus import LANDING
from telemetry_assets.defs.assets.step import Step, running
from telemetry_assets.defs.experiment_run import ExperimentRun
from telemetry_assets.defs.io_manager import load
from telemetry_assets.defs.resources import ExperimentResource
from telemetry_assets.errors import TelemetryError
from telemetry_assets.ingest.assembly import Earlier, input_tables
from telemetry_assets.ingest.cache import parse_files
from telemetry_assets.schemas import quality, tables
from telemetry_assets.schemas.checks import BlockedError, DataResult
from telemetry_assets.schemas.jobs import JOB_RECORDS
from telemetry_assets.schemas.table import SchemaError
from telemetry_assets.settings.views import READING
from telemetry_assets.storage import files, inputs, records
from telemetry_assets.storage.warehouse import write_table

OUTPUTS = (*tables.INPUT_TABLES, tables.INGEST_RESULT)


@stored_assets(
    OUTPUTS,
    group="ingest",
    code="telemetry_assets.ingest",
    settings=READING,
    checks=quality.INPUT_CHECKS,
    deps=[LANDING],
)
def ingest_step(context: dg.AssetExecutionContext, telemetry_job: ExperimentResource) -> Iterator[Any]:
    """Reads the files. Where they are gone, or may not be read unasked, the stored tables are carried over."""
    run = telemetry_job.run
    with running(context, run, {}) as step:
        try:
            if not step.selected:
                result, note = _stored_result(run), {}
            elif run.reads_source:
                result, note = _read(step), {"source": str(run.source.path if run.source else "")}
            else:
                result, note = _carry_over(step), {"source": "Not read again: these are the stored rows."}
        except BlockedError as blocked:
            yield from checks.results(context, [blocked.result])
            yield from _show_in_checks_table(run, blocked)
            raise
        yield from step.outputs(note)
        yield from checks.results(context, result.checks)


def _stored_result(run: ExperimentRun) -> DataResult:
    return DataResult.decode(load(run.home, tables.INGEST_RESULT.name, run.name))


def _read(step: Step) -> DataResult:
    run, source = step.run, step.run.source
    if source is None or not source.path.exists():
        place = source.path if source else run.home.landing / run.name
        raise BlockedError(quality.READABLE.failed(f"{place} does not exist, so there is nothing to read."))
    with records.editing(run.home, run.name) as record:
        record.fingerprint = inputs.fingerprint(run.home, source, run.listed)
    step.source, result, read_before = inputs.files_digest(run.listed), DataResult(), []
    with suppress(TelemetryError):
        read_before = (
            run.home.warehouse.scan("files", run.name)
            .filter(pl.col("stored") > 0)
            .collect()["file"]
            .to_list()
        )
    earlier = Earlier(_stored_result(run).scrape_times, read_before)
    try:
        pieces = parse_files(source, run.listed, run.settings, run.home.cache(run.name), run.progress)
        run.progress("checking")
        with run.scratch() as scratch:
            step.draft(input_tables(pieces, run.settings, earlier, str(source.path), scratch, result))
    except SchemaError as error:
        raise BlockedError(quality.SCHEMA.failed(str(error))) from error
    step.draft([(tables.INGEST_RESULT.name, result)])
    with records.editing(run.home, run.name) as record:
        record.own_settings, record.touched = run.own_settings, inputs.last_touched(run.listed)
    return result


def _carry_over(step: Step) -> DataResult:
    """Write the stored tables again in this release's schemas."""
    run, names = step.run, [table.name for table in tables.INPUT_TABLES]
    record = records.read(run.home, run.name)
    if len({run.home.warehouse.stamp(name, run.name) for name in names} - {None}) > 1:
        raise TelemetryError(
            f"The input tables of {run.name} are from different runs, and its files cannot be read unasked. "
            "Give them to `telemetry run`."
        )
    step.source = (record.assets["raw_scrapes"].source if "raw_scrapes" in record.assets else None) or ""
    # Earlier releases kept jobs only as spans.
    older = not run.home.warehouse.path(JOB_RECORDS.name, run.name).exists()
    stored = {
        name: JOB_RECORDS.empty() if older and name == JOB_RECORDS.name else load(run.home, name, run.name)
        for name in names
    }
    result = _stored_result(run)
    step.draft(
        [
            *((name, rows) for name, rows in stored.items() if rows is not None),
            (tables.INGEST_RESULT.name, result),
        ]
    )
    return result


def _show_in_checks_table(run: ExperimentRun, blocked: BlockedError) -> Iterator[dg.AssetMaterialization]:
    """The step that writes `checks` will not run, and SQL should still show what blocked this one."""
    blocking = {check.name: check for check in quality.INPUT_CHECKS if check.blocking}
    rows = [blocking[blocked.result.name].row(blocked.result)]
    with suppress(TelemetryError):
        rows += (
            run.home.warehouse.scan("checks", run.name)
            .filter(~pl.col("name").is_in(blocking))
            .collect()
            .to_dicts()
        )
    with records.editing(run.home, run.name) as record:
        record.assets.pop("checks", None)
    with files.replacing(run.home.warehouse.path("checks", run.name)) as file:
        write_table(file, tables.CHECKS, run.name, tables.CHECKS.from_rows(rows), "blocked")
    yield dg.AssetMaterialization("checks", partition=run.name, metadata={"blocked by": blocked.result.name})
