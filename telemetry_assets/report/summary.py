"""Gather what the steps found into `findings`, `coverage`, `measures` and `checks`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared.base import Analysis
from telemetry_assets.pipeline.step import INGEST, MIXED, Job, Outcome
from telemetry_assets.schemas import quality, tables

_SEVERITIES = ("critical", "warning", "info")
_NOT_RUN = Outcome(MIXED, ran=False, reason="It has not been run on this experiment.")


def outcomes(job: Job, analyses: Sequence[Analysis]) -> list[tuple[Analysis, Outcome]]:
    return [(analysis, job.outcome(analysis.name) or _NOT_RUN) for analysis in analyses]


def _ranked(findings: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """By severity, then by cost. Among equals each kind has its turn, so that one does not fill the first screen."""
    turns: Counter[str] = Counter()

    def place(finding: dict[str, Any]) -> tuple[int, float, int]:
        turns[finding["code"]] += 1
        return _SEVERITIES.index(finding["severity"]), -(finding["share"] or 0), turns[finding["code"]]

    return sorted(findings, key=place)


def summarise(analyses: Sequence[Analysis], job: Job) -> Outcome:
    results = outcomes(job, analyses)
    earlier = [
        *(job.outcome(step) or _NOT_RUN for step in (INGEST, "signals", "grid")),
        *(o for _, o in results),
    ]
    stamps = {outcome.fingerprint for outcome in earlier}
    stamp = stamps.pop() if len(stamps) == 1 else MIXED
    mark = "Simulated data. " if job.open().simulated else ""

    findings = [
        asdict(finding)
        | {"analysis": analysis.name, "evidence": mark + finding.evidence}
        | {"chart": finding.chart and f"{analysis.name}-{finding.chart}"}
        for analysis, outcome in results
        for finding in outcome.findings
    ]
    faults = [f"{analysis.name}: {outcome.error}" for analysis, outcome in results if outcome.error]
    own = quality.ANALYSES.unless(
        faults,
        f"{words.count(len(faults), 'analysis', 'analyses')} stopped on an error. {' '.join(faults[:1])}",
    )
    declared = (
        *quality.INPUT_CHECKS,
        *quality.SIGNAL_CHECKS,
        *(c for a in analyses for c in a.checks),
        quality.ANALYSES,
    )
    judged = {
        result.name: result for result in (*(result for outcome in earlier for result in outcome.checks), own)
    }
    content = (
        (tables.FINDINGS, [row | {"rank": rank} for rank, row in enumerate(_ranked(findings), 1)]),
        (tables.COVERAGE, [{"analysis": a.name, "ran": o.ran, "reason": o.reason} for a, o in results]),
        (
            tables.MEASURES,
            [asdict(measure) | {"analysis": a.name} for a, o in results for measure in o.measures],
        ),
        (tables.CHECKS, [check.row(judged[check.name]) for check in declared if check.name in judged]),
    )
    rows = {}
    for table, found in content:
        # Sums made in parallel differ in their last digits from run to run.
        rounded = table.from_rows(found).with_columns(pl.col(pl.Float64).round_sig_figs(11))
        rows[table.name] = job.home.warehouse.write(table, job.name, rounded, stamp)
    return job.save("summary", Outcome(stamp, rows, [own]))
