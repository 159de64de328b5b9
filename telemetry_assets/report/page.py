"""One experiment's report."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import polars as pl

from telemetry_assets.analyses.shared.blocks import MAX_ROWS, Block, Chart, Heading, Rows, rows
from telemetry_assets.report import first_screen, lookup
from telemetry_assets.report.headline import TOP_FINDINGS, Row, findings_and_figures, headline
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
_REJECT_COLUMNS = {"file": "File", "line": "Line", "reason": "Reason"}


class Section(NamedTuple):
    name: str
    title: str
    question: str
    ran: bool
    reason: str | None
    blocks: Sequence[Block]


class Part(NamedTuple):
    """What stands under one heading of a section, or before the first."""

    heading: str | None
    is_open: bool
    layout: list[tuple[str, Any]]


def laid_out(blocks: Sequence[Block]) -> list[tuple[str, Any]]:
    """Blocks by kind, with neighbouring charts side by side and those of one group behind one menu."""
    layout: list[tuple[str, Any]] = []
    for block in blocks:
        if not isinstance(block, Chart):
            if not isinstance(block, Rows) or block.total:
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
    shown = rows("Rejected records", rejects.head(MAX_ROWS).collect(), _REJECT_COLUMNS)
    shown.total = int(files["rejected"].sum())
    return [rows("Files", files, _FILE_COLUMNS), shown]


def _parts(section: Section, linked: Collection[str]) -> list[Part]:
    """A part is open if it has the section's first chart or table, or a chart that a finding links to."""
    groups: list[tuple[str | None, list[Block]]] = [(None, [])]
    for block in section.blocks:
        if isinstance(block, Heading):
            groups.append((block.text, []))
        else:
            groups[-1][1].append(block)
    first = next((block for block in section.blocks if isinstance(block, Chart | Rows)), None)

    def opens(block: Block) -> bool:
        return block is first or (isinstance(block, Chart) and f"{section.name}-{block.id}" in linked)

    return [Part(heading, any(map(opens, blocks)), laid_out(blocks)) for heading, blocks in groups if blocks]


def _with_members(finding: Row) -> Row:
    names = list(dict.fromkeys(json.loads(finding.get("members") or "[]")))
    frame = pl.DataFrame({"name": names}, {"name": pl.String})
    title = re.sub(
        r"(?i)\b([cg]pu|io\b)", lambda word: word[0].upper(), finding["code"].replace("_", " ").capitalize()
    )
    return finding | {"members": names, "table": rows(title, frame, {"name": "Name"})}


def report_page(experiment: Experiment, sections: Sequence[Section], without_findings: str) -> str:
    checks = [
        row | {"offenders": json.loads(row["offenders"])} for row in experiment.table("checks").to_dicts()
    ]
    findings, figures = (list(map(_with_members, found)) for found in findings_and_figures(experiment))
    by_name = {section.name: section for section in sections}
    blocks = first_screen.in_order({s.name: s.blocks for s in sections if s.ran}, [*findings, *figures])
    shown, linked = [by_name[name] for name in blocks], {finding["chart"] for finding in findings}
    return render(
        "report.html",
        name=experiment.name,
        top=TOP_FINDINGS,
        headline=headline(experiment),
        tiles=first_screen.tiles(blocks),
        picture=first_screen.picture(blocks),
        findings=findings,
        figures=figures,
        without_findings=without_findings,
        lookup=lookup.page_data(experiment, [*findings, *figures]),
        literal=lookup.names_with_backticks(experiment),
        anchors={f"{s.name}-{block.id}" for s in shown for block in s.blocks if isinstance(block, Chart)},
        titles={section.name: section.title for section in sections},
        failed=[check for check in checks if not check["passed"]],
        passed=[check for check in checks if check["passed"]],
        input_tables=laid_out(_input_tables(experiment)),
        sections=[(section, _parts(section, linked)) for section in shown],
        opened={*list(blocks)[:1], *(row["analysis"] for row in findings if row["severity"] != "info")},
        absent=[section for section in sections if not section.ran],
    )
