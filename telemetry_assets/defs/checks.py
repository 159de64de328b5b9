"""Our checks as Dagster's asset checks. One that had nothing to check gives no result."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from telemetry_assets.analyses.registry import CHECKS
from telemetry_assets.defs.partitions import EXPERIMENTS
from telemetry_assets.defs.resources import ExperimentResource
from telemetry_assets.report.summary import analyses_check
from telemetry_assets.schemas import quality
from telemetry_assets.schemas.checks import Check, CheckResult
from telemetry_assets.storage import freshness, records

ANALYSES_STEP = "coverage_analyses"


@contextmanager
def _partitioned_checks() -> Iterator[None]:
    """They are a preview in Dagster. Without them, a later good experiment hides an earlier one's failure."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)
        yield


def _options(check: Check) -> dict[str, Any]:
    return {
        "name": check.name,
        "asset": check.asset,
        "description": check.description,
        "blocking": check.blocking,
        "partitions_def": EXPERIMENTS,
    }


def check_spec(check: Check) -> dg.AssetCheckSpec:
    with _partitioned_checks():
        return dg.AssetCheckSpec(**_options(check))


def _result(result: CheckResult) -> dg.AssetCheckResult:
    check = CHECKS[result.name]
    metadata: dict[str, Any] = {"found": result.detail}
    if not result.passed:
        metadata["what to do"] = check.advice.replace("`", "")
    if result.offenders:
        metadata["offenders"] = " | ".join(result.offenders)  # As text it shows without a click.
    return dg.AssetCheckResult(
        passed=bool(result.passed),
        asset_key=check.asset,
        check_name=check.name,
        severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
        description=metadata.get("what to do"),
        metadata=metadata,
    )


def results(context: dg.AssetExecutionContext, found: Iterable[CheckResult]) -> Iterator[dg.AssetCheckResult]:
    """The results of the checks that the run selected."""
    selected = {key.name for key in context.selected_asset_check_keys}
    return (_result(result) for result in found if result.name in selected)


with _partitioned_checks():

    @dg.asset_check(**_options(quality.ANALYSES))
    def analyses(telemetry_job: ExperimentResource) -> dg.AssetCheckResult:
        return _result(analyses_check(records.read(telemetry_job.home, telemetry_job.run.name).errors))

    @dg.asset_check(**_options(quality.UP_TO_DATE))
    def up_to_date(telemetry_job: ExperimentResource) -> dg.AssetCheckResult:
        banner = freshness.status(telemetry_job.home, telemetry_job.run.name, own_run=True).banner
        return _result(
            quality.UP_TO_DATE.failed(banner)
            if banner
            else quality.UP_TO_DATE.passed("Every asset is current.")
        )
