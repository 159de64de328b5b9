"""Write an experiment's report, its warning, and the overview of all experiments."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from telemetry_assets.analyses.shared.base import Analysis, Result
from telemetry_assets.report import first_screen, lookup
from telemetry_assets.report.banner import with_banner
from telemetry_assets.report.headline import findings_and_figures, without_findings
from telemetry_assets.report.overview import overview_page
from telemetry_assets.report.page import Section, report_page
from telemetry_assets.storage import files, freshness
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.home import Home

READS = (
    "findings",
    "measures",
    "checks",
    "trials",
    "entities",
    "files",
    "rejects",
    "records",
    "signal_series",
    "signals",
)

Results = Sequence[tuple[Analysis[Any], Result]]


def _without_findings(experiment: Experiment, results: Results) -> str:
    return without_findings(experiment, [fault for _, result in results for fault in result.examined])


def report_html(experiment: Experiment, results: Results, banner: str | None) -> bytes:
    sections = [Section(a.name, a.title, a.question, r.ran, r.reason, r.blocks) for a, r in results]
    page = report_page(experiment, sections, _without_findings(experiment, results))
    return with_banner(page.encode(errors="replace"), banner)


def key_facts(experiment: Experiment, results: Results) -> dict[str, Any]:
    """What `telemetry list` and the overview need, so that they open no table."""
    checks, trials = experiment.table("checks"), experiment.table("trials")
    headline = experiment.table("measures").filter((pl.col("subject") == "") & pl.col("value").is_not_null())
    findings, figures = findings_and_figures(experiment)
    blocks = first_screen.in_order({a.name: r.blocks for a, r in results if r.ran}, [*findings, *figures])
    return {
        "checks": checks.height,
        "warnings": checks.filter(~pl.col("passed"))["name"].to_list(),
        "ran": [analysis.name for analysis, result in results if result.ran],
        "top_finding": {key: findings[0][key] for key in ("severity", "message")} if findings else None,
        "key_figure": figures[0]["message"] if figures else None,
        "figures": first_screen.tiles(blocks),
        "names_with_backticks": lookup.names_with_backticks(experiment),
        "without_findings": _without_findings(experiment, results),
        "start": trials["start"].min(),
        "stop": trials["stop"].max(),
        "simulated": experiment.simulated,
        "measures": headline.select("name", "label", "value", "unit").to_dicts(),
    }


def mark_report(home: Home, name: str, banner: str | None) -> bool:
    """Set or clear the warning at the top of a stored report. Return whether that changed it."""
    page = files.read_bytes(home.report(name))
    if page is None or (marked := with_banner(page, banner)) == page:
        return False
    files.write_bytes(home.report(name), marked)
    return True


def write_overview(home: Home, own_run: str | None = None) -> int:
    """Return how many experiments the page lists."""
    statuses = freshness.statuses(home, own_run)
    files.write_bytes(home.overview, overview_page(statuses).encode(errors="replace"))
    return len(statuses)
