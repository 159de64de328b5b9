"""Run one analysis and store what it gives."""

import errno
import traceback

import polars as pl

from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError, Result
from telemetry_assets.errors import TelemetryError
from telemetry_assets.pipeline.step import Job, Outcome
from telemetry_assets.schemas.table import SchemaError


def _store(job: Job, analysis: Analysis, result: Result, stamp: str) -> Outcome:
    warehouse = job.home.warehouse
    if undeclared := set(result.tables) - {table.name for table in analysis.tables}:
        raise SchemaError(
            f"The analysis {analysis.name} gave tables that it does not declare: {sorted(undeclared)}."
        )
    rows = {
        table.name: warehouse.write(table, job.name, result.tables.get(table.name, table.empty()), stamp)
        for table in analysis.tables
    }
    for name, content in result.files.items():
        warehouse.write_file(job.name, name, content)
    for artifact in analysis.artifacts:
        if artifact.file not in result.files:
            warehouse.remove_file(job.name, artifact.file)
    given = {check.name: check for check in result.checks}
    checks = [
        given.get(check.name) or check.passed("Nothing in this experiment to check.")
        for check in analysis.checks
    ]
    return Outcome(
        stamp,
        rows,
        checks,
        list(result.findings),
        list(result.measures),
        list(result.blocks),
        reason=result.limits,
    )


def _is_the_machines(error: BaseException) -> bool:
    return isinstance(error, OSError | MemoryError) or f"os error {errno.ENOSPC}" in str(error)


def analyse(analysis: Analysis, job: Job) -> Outcome:
    """After a fault the analysis keeps its last good tables. The user still gets the others."""
    stamp = job.stamp_of(analysis.reads)
    try:
        return job.save(analysis.name, _store(job, analysis, job.ahead.result(analysis, job.open), stamp))
    except NotApplicableError as missing:
        outcome = _store(job, analysis, Result(limits=str(missing)), stamp)
        outcome.ran = False
    except (Exception, pl.exceptions.PanicException) as error:
        users_own = isinstance(error, TelemetryError) and not isinstance(error, SchemaError)
        if job.strict or users_own or _is_the_machines(error):
            raise
        fault = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
        outcome = Outcome(
            stamp, ran=False, reason=f"It failed ({fault}).", error=fault, trace=traceback.format_exc()
        )
    return job.save(analysis.name, outcome)
