"""The last steps: an experiment's report, and the overview of all experiments."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from telemetry_assets.analyses.shared.base import Analysis
from telemetry_assets.defs.alerts import notify
from telemetry_assets.errors import TelemetryError
from telemetry_assets.pipeline.step import MIXED, Job, Outcome
from telemetry_assets.report.banner import with_banner
from telemetry_assets.report.overview import overview_page
from telemetry_assets.report.page import Section, report_page
from telemetry_assets.report.summary import outcomes
from telemetry_assets.schemas import quality
from telemetry_assets.storage import files, state
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.home import Home

_MIXED = "This experiment's tables are from different inputs."


def _summary(experiment: Experiment) -> dict[str, Any]:
    """What `telemetry list` and the overview need, so that they open no table."""
    checks, coverage, trials = (experiment.table(name) for name in ("checks", "coverage", "trials"))
    headline = experiment.table("measures").filter((pl.col("subject") == "") & pl.col("value").is_not_null())
    return {
        "checks": checks.height,
        "warnings": checks.filter(~pl.col("passed"))["name"].to_list(),
        "ran": coverage.filter("ran")["analysis"].to_list(),
        "top_finding": next(
            iter(experiment.table("findings").select("severity", "message").to_dicts()), None
        ),
        "start": trials["start"].min(),
        "stop": trials["stop"].max(),
        "simulated": experiment.simulated,
        "measures": headline.select("name", "label", "value", "unit").to_dicts(),
    }


def publish_report(analyses: Sequence[Analysis], job: Job) -> Outcome:
    experiment = job.open()
    results = outcomes(job, analyses)
    stamp = job.stamp_of(["raw_scrapes", "signals", "aligned_grid", "findings"])
    if any(outcome.fingerprint != stamp for _, outcome in results):
        stamp = MIXED
    sections = [Section(a.name, a.title, a.question, o.ran, o.reason, o.blocks) for a, o in results]
    page = report_page(experiment, sections).encode(errors="replace")
    files.write_bytes(
        job.home.report(job.name), with_banner(page, f"Out of date. {_MIXED}") if stamp == MIXED else page
    )
    if faults := [f"The analysis {a.name} failed: {o.error}." for a, o in results if o.error]:
        raise TelemetryError(
            f"{' '.join(faults)} Its last good tables are kept, and the report has the others."
        )
    if stamp == MIXED:
        state.update(job.home, job.name, mixed=True)
        return Outcome(stamp, checks=[quality.UP_TO_DATE.failed(_MIXED)])
    state.update(
        job.home,
        job.name,
        status="complete",
        fingerprint=stamp,
        error=None,
        mixed=False,
        summary=_summary(experiment),
    )
    failed = experiment.table("checks").filter(~pl.col("passed"))
    notify(job.home, job.name, "checks_failed", dict(failed.select("name", "detail").iter_rows()))
    return Outcome(stamp, checks=[quality.UP_TO_DATE.passed("Every table is from the same input.")])


def publish_overview(home: Home) -> int:
    """Write the overview page, and return how many experiments it lists."""
    standings = state.standings(home)
    files.write_bytes(home.overview, overview_page(standings).encode(errors="replace"))
    return len(standings)
