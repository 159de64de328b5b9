"""What the Dagster UI shows of an asset or a check. Data stays text in its Markdown."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl
import pyarrow.parquet as pq

from telemetry_assets.analyses.shared.base import Result
from telemetry_assets.report.headline import findings_and_figures
from telemetry_assets.schemas.table import EXPERIMENT, Column, Table
from telemetry_assets.storage.experiment import Experiment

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


def _preview(head: pl.DataFrame) -> str:
    lines = [map(as_text, head.columns), ["---"] * head.width, *(map(_cell, row) for row in head.rows())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table_metadata(table: Table, file: Path) -> dict[str, Any]:
    """The columns are the file's own, since a table of features has more than it declares."""
    rows = pq.read_metadata(file).num_rows
    stored = pl.scan_parquet(file, glob=False).drop(EXPERIMENT.name)
    head = stored.head(_PREVIEW_ROWS).collect() if rows else stored.collect_schema().to_frame()
    further = tuple(
        Column(name, dtype, "") for name, dtype in head.schema.items() if name not in table.schema
    )
    return {
        "dagster/row_count": rows,
        "dagster/column_schema": column_schema(replace(table, columns=table.columns + further)),
        "preview": dg.MetadataValue.md(_preview(head[:, :_PREVIEW_COLUMNS]) if rows else "No rows."),
    }


def headline_metadata(measures: pl.DataFrame) -> dict[str, Any]:
    """Numbers for the whole experiment, which the UI plots across partitions."""
    whole = measures.filter(subject="").select("name", "value", "verdict").iter_rows()
    return {
        name: verdict if value is None else value
        for name, value, verdict in whole
        if verdict or value is not None
    }


def result_metadata(result: Result) -> dict[str, Any]:
    return {"findings": sum(not finding.key_figure for finding in result.findings)} | (
        {"left out": result.reason} if result.reason else {}
    )


def report_metadata(experiment: Experiment, url: str) -> dict[str, Any]:
    findings, _ = findings_and_figures(experiment)
    return {
        "report": dg.MetadataValue.url(url),
        "findings": len(findings),
        "top finding": findings[0]["message"] if findings else "No findings.",
    }
