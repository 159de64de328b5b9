"""Each step as Dagster assets and checks, on one partition an experiment."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg
import polars as pl

from telemetry_assets.analyses.registry import ANALYSES
from telemetry_assets.analyses.shared.base import Analysis
from telemetry_assets.defs import metadata
from telemetry_assets.defs.alerts import notify
from telemetry_assets.defs.runs import RESOURCE, flag_out_of_date
from telemetry_assets.errors import TelemetryError
from telemetry_assets.pipeline import lifecycle
from telemetry_assets.pipeline.step import BlockedError, Job, Outcome, Step
from telemetry_assets.pipeline.steps import REPORT, STEPS
from telemetry_assets.report.publish import publish_overview
from telemetry_assets.report.server import url_of
from telemetry_assets.schemas.checks import Check
from telemetry_assets.schemas.tables import ALIGNED_GRID, FINDINGS, RAW_SCRAPES
from telemetry_assets.storage import files, state
from telemetry_assets.storage.home import Home

EXPERIMENTS = dg.DynamicPartitionsDefinition(name="experiments")
_ONE_PROCESS = ("in_process", "execute_in_process_executor")


def _specs(step: Step) -> list[dg.AssetSpec]:
    shared: dict[str, Any] = {
        "deps": step.reads,
        "group_name": step.group,
        "partitions_def": EXPERIMENTS,
        "skippable": True,
    }
    tables = [
        dg.AssetSpec(
            table.name,
            description=" ".join(filter(None, (table.description, table.further_columns))),
            metadata={"dagster/column_schema": metadata.column_schema(table)},
            kinds={"polars", "parquet"},
            **shared,
        )
        for table in step.tables
    ]
    return [
        *tables,
        *(dg.AssetSpec(file.name, description=file.description, **shared) for file in step.artifacts),
    ]


def _check_spec(check: Check) -> dg.AssetCheckSpec:
    with warnings.catch_warnings():
        # Still a preview in Dagster. Without it, a later good experiment hides an earlier one's failure.
        warnings.simplefilter("ignore", dg.PreviewWarning)
        return dg.AssetCheckSpec(
            check.name,
            asset=check.asset,
            description=check.description,
            blocking=check.blocking,
            partitions_def=EXPERIMENTS,
        )


def _report_metadata(job: Job) -> dict[str, Any]:
    findings = job.home.warehouse.scan(FINDINGS.name, job.name).select("message").collect()["message"]
    return {
        "report": dg.MetadataValue.url(url_of(job.home, job.name)),
        "path": dg.MetadataValue.path(str(job.home.report(job.name))),
        "findings": len(findings),
        "top finding": findings[0] if len(findings) else "Nothing to act on.",
    }


def _materializations(
    step: Step, job: Job, outcome: Outcome, selected: set[str]
) -> Iterator[dg.MaterializeResult]:
    common: dict[str, Any] = {"simulated": True} if job.open().simulated else {}
    if outcome.reason:
        common["left out" if outcome.ran else "did not apply"] = outcome.reason
    described = {
        t.name: metadata.table_metadata(job, t, outcome.rows[t.name])
        for t in step.tables
        if t.name in selected
    }
    for artifact in step.artifacts:
        described[artifact.name] = _report_metadata(job) if artifact is REPORT else {"file": artifact.file}
    for name, own in described.items():
        if name in selected:
            yield dg.MaterializeResult(
                asset_key=name,
                metadata=own | common | metadata.headline_metadata(outcome.measures),
                data_version=dg.DataVersion(outcome.fingerprint),
            )


def _explained(error: BaseException, step: Step, home: Home) -> str:
    if isinstance(error, TelemetryError):
        return str(error)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
        return f"The disk that holds {home.root} is full. The last good tables are kept: free some space and run again."
    return f"The step {step.name} failed: {type(error).__name__}: {str(error).partition(chr(10))[0]}"


def _record_failure(context: dg.AssetExecutionContext, job: Job, error: BaseException, message: str) -> None:
    lifecycle.fail(job, error, message)
    with suppress(OSError):
        notify(job.home, job.name, "run_failed", {"run": message})
        publish_overview(job.home)
    if state.read(job.home, job.name).summary:
        flag_out_of_date(context.instance, context.run, f"The last run failed. {message}")


def _analyses_to_come(context: dg.AssetExecutionContext, home: Home) -> list[Analysis]:
    """Those that this process will run. None where tables are remote, since threads would each fetch them."""
    if context.job_def.executor_def.name not in _ONE_PROCESS or not files.is_local(home.storage):
        return []
    steps = context.run.step_keys_to_execute or context.job_def.graph.node_dict
    return [analysis for analysis in ANALYSES if f"{analysis.name}_step" in steps]


def step_assets(step: Step) -> dg.AssetsDefinition:
    checks = {check.name: check for check in step.checks}

    @dg.multi_asset(
        name=f"{step.name}_step",
        description=step.description,
        specs=_specs(step),
        check_specs=[_check_spec(check) for check in step.checks],
        required_resource_keys={RESOURCE},
        can_subset=True,
        op_tags={"dagster/priority": str(-STEPS.index(step))},  # Else Dagster runs ready steps by name.
    )
    def assets(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult | dg.AssetCheckResult]:
        job: Job = getattr(context.resources, RESOURCE)
        wanted = {key.name for key in context.selected_asset_check_keys}
        job.progress(step.name)
        try:
            outcome = step.run(job)
        except (Exception, pl.exceptions.PanicException) as error:
            message = _explained(error, step, job.home)
            _record_failure(context, job, error, message)
            if isinstance(error, BlockedError) and error.result.name in wanted:
                yield metadata.check_result(checks[error.result.name], error.result)
            raise dg.Failure(message, allow_retries=False) from (
                None if isinstance(error, TelemetryError) else error
            )
        if RAW_SCRAPES in step.tables:
            job.ahead.prepare(_analyses_to_come(context, job.home), outcome.rows[RAW_SCRAPES.name])
        if ALIGNED_GRID in step.tables:
            job.ahead.begin(_analyses_to_come(context, job.home), job.open)
        if outcome.trace:
            context.log.error(outcome.trace)
            yield from (
                metadata.check_result(c, c.failed(str(outcome.error)))
                for c in step.checks
                if c.name in wanted
            )
            yield from (dg.MaterializeResult(key) for key in context.selected_asset_keys)
            return
        yield from _materializations(
            step, job, outcome, {key.to_user_string() for key in context.selected_asset_keys}
        )
        yield from (metadata.check_result(checks[r.name], r) for r in outcome.checks if r.name in wanted)

    return assets


def overview_asset(home: Home) -> dg.AssetsDefinition:
    @dg.asset(deps=[REPORT.name], group_name="results")
    def overview() -> dg.MaterializeResult:
        """One page that lists every experiment with its state, checks and top finding, and shows trends."""
        listed = publish_overview(home)
        return dg.MaterializeResult(
            metadata={"overview": dg.MetadataValue.url(url_of(home)), "experiments": listed}
        )

    return overview
