"""Mark what any analysis gives as partial when the experiment lacks some of its input."""

from dataclasses import replace

from telemetry_assets.analyses.base import PARTIAL_PREFIX, Analysis, Finding, Measure, Result
from telemetry_assets.stages import completeness
from telemetry_assets.stages.experiment import Experiment


def _measure(measure: Measure, reason: str) -> Measure:
    if measure.total:
        measure = replace(measure, name=PARTIAL_PREFIX + measure.name, label=f"{measure.label} (partial)")
    return replace(measure, partial_reason=measure.partial_reason or reason)


def _finding(finding: Finding, reason: str) -> Finding:
    if finding.cost is None:
        return finding
    return replace(
        finding,
        message=f"{finding.message} These figures are partial.",
        evidence=f"{finding.evidence} {reason}",
    )


def marking_partial(analysis: Analysis) -> Analysis:
    def run(experiment: Experiment) -> Result:
        result = analysis.run(experiment)
        if not (reason := completeness.missing_input(experiment)):
            return result
        result.measures = [_measure(measure, reason) for measure in result.measures]
        result.findings = [_finding(finding, reason) for finding in result.findings]
        return result.limited(f"These results are partial. {reason}")

    return replace(analysis, run=run, reads=tuple(dict.fromkeys((*analysis.reads, *completeness.READS))))
