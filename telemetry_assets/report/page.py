"""One experiment's report."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from telemetry_assets.analyses.shared.blocks import Block, Chart, Rows, rows
from telemetry_assets.report.headline import TOP_FINDINGS, findings_and_figures, headline
from telemetry_assets.report.html import render
from telemetry_assets.storage.experiment import Experiment

_FILE_COLUMNS = {
    "file": "File",
    "format": "Read as",
    "status": "Status",
    "records": "Records",
    "stored": "Stored",
    "duplicates": "Duplicates",
    "rejected": "Rejected",
    "filtered": "Filtered",
    "reason": "Note",
}
_MAX_FINDINGS = 40
_REJECT_COLUMNS = {"file": "File", "line": "Line", "reason": "Reason"}


class Section(NamedTuple):
    name: str
    title: str
    question: str
    ran: bool
    reason: str | None
    blocks: Sequence[Block]


def laid_out(blocks: Sequence[Block]) -> list[tuple[str, Any]]:
    """Blocks by kind, with neighbouring charts side by side and those of one group behind one menu."""
    layout: list[tuple[str, Any]] = []
    for block in blocks:
        if not isinstance(block, Chart):
            if not isinstance(block, Rows) or block.cells:
                layout.append((type(block).__name__, block))
            continue
        if not layout or layout[-1][0] != "Charts":
            layout.append(("Charts", []))
        panels = layout[-1][1]
        if panels and block.group and panels[-1][0].group == block.group:
            panels[-1].append(block)
        else:
            panels.append([block])
    return layout


def _input_tables(experiment: Experiment) -> list[Rows]:
    files = experiment.table("files").sort(
        pl.col("status") != "skipped", -pl.col("rejected"), maintain_order=True
    )
    rejects = experiment.scan("rejects")
    shown = rows(
        "Rejected records", rejects.head(50).collect(), _REJECT_COLUMNS, "All are in the table `rejects`."
    )
    shown.total = int(files["rejected"].sum())
    return [rows("Files", files, _FILE_COLUMNS), shown]


def report_page(experiment: Experiment, sections: Sequence[Section], without_findings: str) -> str:
    checks = [
        row | {"offenders": json.loads(row["offenders"])} for row in experiment.table("checks").to_dicts()
    ]
    findings, figures = findings_and_figures(experiment)
    # What an experiment is about comes before the analyses that any data gets.
    foremost = next((row["analysis"] for row in (*findings, *figures)), None)
    shown = sorted((s for s in sections if s.ran and s.blocks), key=lambda section: section.name != foremost)
    return render(
        "report.html",
        name=experiment.name,
        top=TOP_FINDINGS,
        most=_MAX_FINDINGS,
        headline=headline(experiment),
        findings=findings,
        figures=figures,
        without_findings=without_findings,
        anchors={f"{s.name}-{block.id}" for s in shown for block in s.blocks if isinstance(block, Chart)},
        titles={section.name: section.title for section in sections},
        failed=[check for check in checks if not check["passed"]],
        passed=[check for check in checks if check["passed"]],
        input_tables=laid_out(_input_tables(experiment)),
        sections=[(section, laid_out(section.blocks)) for section in shown],
        absent=[section for section in sections if not section.ran],
    )
