"""Record how a run begins and fails, so that old or mixed results never pass for current ones."""

from contextlib import suppress

from telemetry_assets.pipeline.step import BlockedError, Job
from telemetry_assets.report.banner import with_banner
from telemetry_assets.schemas import quality, tables
from telemetry_assets.storage import files, inputs, state


def _mark_report(job: Job, warning: str) -> None:
    path = job.home.report(job.name)
    if page := files.read_bytes(path):
        files.write_bytes(path, with_banner(page, warning))


def begin(job: Job, fingerprint: str) -> None:
    """Called before any table is replaced, so that a kill at any later point leaves the warning standing."""
    job.home.create()
    if (source := inputs.find(job.home, job.name)) and source.landed:
        inputs.register(job.home, job.name, source.path, source.settings, replace=True)
    job.home.warehouse.remove_partials(job.name)
    files.remove_partials(job.home.report(job.name).parent)
    state.update(job.home, job.name, status="started", fingerprint=fingerprint, error=None)
    _mark_report(
        job, "Out of date: a newer run has begun and not finished. The tables may differ from this report."
    )


def fail(job: Job, error: BaseException, message: str) -> None:
    """Record a failure as far as the disk allows. If it allows nothing, `begin` has already said enough."""
    with suppress(OSError):
        stamps = {
            job.home.warehouse.stamp(table.name, job.name) for table in (tables.RAW_SCRAPES, tables.FINDINGS)
        }
        mixed = len(stamps) > 1 and None not in stamps
        state.update(job.home, job.name, status="failed", error=message, mixed=mixed)
        _mark_report(job, f"Out of date: the last run failed. {message}")
        if isinstance(error, BlockedError):
            check = quality.SCHEMA if error.result.name == quality.SCHEMA.name else quality.READABLE
            job.home.warehouse.write(
                tables.CHECKS, job.name, tables.CHECKS.from_rows([check.row(error.result)]), "failed"
            )
