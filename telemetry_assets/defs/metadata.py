"""What the Dagster UI shows of an asset or a check. Data stays text in its Markdown."""

import re
from collections.abc import Sequence
from typing import Any

import dagster as dg

from telemetry_assets.analyses.shared.base import Measure
from telemetry_assets.pipeline.step import Job
from telemetry_assets.schemas.checks import Check, CheckResult
from telemetry_assets.schemas.table import EXPERIMENT, Table

_PREVIEW_ROWS = 5
_PREVIEW_COLUMNS = 14
_PREVIEW_LETTERS = 120
_TYPE_NAMES = {"String": "text", "Float64": "number", "Int64": "integer", "Boolean": "boolean"}


def as_text(value: object) -> str:
    """Escape everything that Markdown could read as markup or a link."""
    return re.sub(r"([\\`*_{}\[\]()<>#+!|~&@:$]|(?<=www)\.)", r"\\\1", " ".join(str(value).split()))


def column_schema(table: Table) -> dg.TableSchema:
    return dg.TableSchema(
        [
            dg.TableColumn(
                column.name,
                _TYPE_NAMES.get(str(column.dtype), str(column.dtype.base_type()).lower()),
                column.description,
            )
            for column in (EXPERIMENT, *table.columns)
        ]
    )


def _cell(value: object) -> str:
    spelled = f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix("+00:00")
    return (
        "" if value is None else as_text(spelled[:_PREVIEW_LETTERS] + "…" * (len(spelled) > _PREVIEW_LETTERS))
    )


def preview(job: Job, table: str) -> str:
    head = job.home.warehouse.scan(table, job.name).drop(EXPERIMENT.name).head(_PREVIEW_ROWS).collect()
    head = head[:, :_PREVIEW_COLUMNS]
    lines = [map(as_text, head.columns), ["---"] * head.width, *(map(_cell, row) for row in head.rows())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table_metadata(job: Job, table: Table, rows: int) -> dict[str, Any]:
    return {
        "dagster/row_count": rows,
        "dagster/column_schema": column_schema(table),
        "preview": dg.MetadataValue.md(preview(job, table.name) if rows else "No rows."),
    }


def headline_metadata(measures: Sequence[Measure]) -> dict[str, Any]:
    """Numbers for the whole experiment, which the UI plots across partitions."""
    whole = [measure for measure in measures if not measure.subject]
    return {
        m.name: m.verdict if m.value is None else float(m.value)
        for m in whole
        if m.verdict or m.value is not None
    }


def check_result(check: Check, result: CheckResult) -> dg.AssetCheckResult:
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
