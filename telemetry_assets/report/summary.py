"""Gather what the steps found into `findings`, `coverage`, `measures` and `checks`."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import msgspec
import polars as pl

from telemetry_assets.analyses.registry import ANALYSES, CHECKS, TABLES
from telemetry_assets.analyses.shared.base import PARTIAL_PREFIX, Analysis, Finding, Measure, Result
from telemetry_assets.schemas import quality, tables
from telemetry_assets.schemas.checks import CheckResult, DataResult
from telemetry_assets.signals import completeness
from telemetry_assets.storage.experiment import Experiment

Results = list[tuple[Analysis[Any], Result]]
Row = dict[str, Any]

_SEVERITIES = ("critical", "warning", "info")
# A finding that leads ranks between the critical ones and the warnings.
_LEADING = 0.5
_MIN_UNCOSTED_SHARE = 0.05
_WHOLES = {
    "kWh": "the metered energy",
    "host-hours": "all host time",
    "GPU-hours": "all GPU time",
    "pod-hours": "all pod time",
    "seconds": "the recorded time",
}
READS = completeness.READS
SETTINGS = ("filter", "timezone")


def _partial_measure(measure: Measure, reason: str) -> Measure:
    if measure.total:
        measure = replace(measure, name=PARTIAL_PREFIX + measure.name, label=f"{measure.label} (partial)")
    return replace(measure, partial_reason=measure.partial_reason or reason)


def _partial_finding(finding: Finding, reason: str) -> Finding:
    if finding.cost is None:
        return finding
    return replace(
        finding,
        message=f"{finding.message} These figures are partial.",
        evidence=f"{finding.evidence} {reason}",
    )


def _steps(analysis: Analysis[Any]) -> list[str]:
    return [f"{name}_step" for name in (*(stage.name for stage in analysis.stages), analysis.name)]


def _absent(analysis: Analysis[Any], errors: Mapping[str, str]) -> Result:
    """What stands in for the result of an analysis that failed, or was never run."""
    if own := [errors[step] for step in _steps(analysis) if step in errors]:
        return Result(ran=False, reason=own[0])
    return Result(
        ran=False,
        reason="It reads the tables of an analysis that failed." if errors else "It has not been run.",
    )


def analysis_results(experiment: Experiment, errors: Mapping[str, str]) -> Results:
    """Each analysis' result, marked as partial where the experiment lacks some of its input."""
    missing, results = completeness.missing_input(experiment), []
    for analysis in ANALYSES:
        result = _absent(analysis, errors)
        # A result that another release stored may not decode. It is stale, and the report says so.
        with suppress(msgspec.DecodeError):
            if errors.keys().isdisjoint(_steps(analysis)):
                result = msgspec.json.decode(experiment.file(analysis.result.name) or b"", type=Result)
        if missing and result.ran:
            result.measures = [_partial_measure(measure, missing) for measure in result.measures]
            result.findings = [_partial_finding(finding, missing) for finding in result.findings]
            result.reason = f"{result.reason or ''} These results are partial. {missing}".strip()
        results.append((analysis, result))
    return results


def analyses_check(errors: Mapping[str, str]) -> CheckResult:
    faults = [errors[step] for analysis in ANALYSES for step in _steps(analysis) if step in errors]
    return quality.ANALYSES.unless(faults, " ".join(faults))


def _ranked(findings: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """By severity, then by cost. Among equals each kind has its turn, so that one does not fill the first screen."""
    turns: Counter[str] = Counter()

    def place(finding: dict[str, Any]) -> tuple[bool, float, float, int]:
        turns[finding["code"]] += 1
        severity = min(
            _SEVERITIES.index(finding["severity"]), _LEADING if finding["leads"] else len(_SEVERITIES)
        )
        return finding["key_figure"], severity, -(finding["share"] or 0), turns[finding["code"]]

    return sorted(findings, key=place)


def _is_explained(finding: Finding, others: Sequence[Finding]) -> bool:
    causes = (other for other in others if other.code in finding.explained_by and not other.key_figure)
    covered = {member for cause in causes for member in cause.members}
    return bool(covered and finding.members) and covered.issuperset(finding.members)


def costed_once(finding: Finding, others: Sequence[Finding]) -> Finding:
    """Take off what other findings have costed. With next to nothing left, this one only describes their loss."""
    taken = sum(other.cost or 0 for other in others if other.code in finding.costed_by)
    if not taken or not finding.cost:
        return finding
    if (left := 1 - taken / finding.cost) < _MIN_UNCOSTED_SHARE:
        return replace(finding, severity="info", cost=None, cost_unit=None, share=None, key_figure=True)
    evidence = f"{finding.evidence} The cost leaves out the part that another finding counts."
    share = finding.share and left * finding.share
    return replace(finding, cost=left * finding.cost, share=share, evidence=evidence)


def _share_of(finding: Finding) -> str | None:
    if finding.share is None:
        return None
    unit = finding.cost_unit
    return finding.share_of or _WHOLES.get(unit or "", f"all {unit}" if unit else "the total")


def _findings(experiment: Experiment, results: Results) -> list[Row]:
    mark = "Simulated data. " if experiment.simulated else ""
    found = [finding for _, result in results for finding in result.findings]
    findings = [
        asdict(finding)
        | {"analysis": analysis.name, "evidence": mark + finding.evidence}
        | {"chart": finding.chart and f"{analysis.name}-{finding.chart}"}
        | {"members": json.dumps(list(dict.fromkeys(finding.members)), ensure_ascii=False)}
        | {"share_of": _share_of(finding)}
        for analysis, result in results
        for finding in (costed_once(each, found) for each in result.findings)
        if not _is_explained(finding, found)
    ]
    return [row | {"rank": rank} for rank, row in enumerate(_ranked(findings), 1)]


def _checks(experiment: Experiment, results: Results, errors: Mapping[str, str]) -> list[Row]:
    data = (
        DataResult.decode(experiment.file(each.name))
        for each in (tables.INGEST_RESULT, tables.SIGNALS_RESULT)
    )
    checks = [
        *(check for result in data for check in result.checks),
        *(check for _, result in results for check in result.checks),
        analyses_check(errors),
    ]
    judged = {check.name: check for check in checks}
    return [check.row(judged[name]) for name, check in CHECKS.items() if name in judged]


def summary_table(table: str, experiment: Experiment, errors: Mapping[str, str]) -> pl.DataFrame:
    results = analysis_results(experiment, errors)
    rows: dict[str, Callable[[], list[Row]]] = {
        "findings": lambda: _findings(experiment, results),
        "coverage": lambda: [{"analysis": a.name, "ran": r.ran, "reason": r.reason} for a, r in results],
        "measures": lambda: [asdict(each) | {"analysis": a.name} for a, r in results for each in r.measures],
        "checks": lambda: _checks(experiment, results, errors),
    }
    # Sums made in parallel differ in their last digits from run to run.
    return TABLES[table].from_rows(rows[table]()).with_columns(pl.col(pl.Float64).round_sig_figs(11))
