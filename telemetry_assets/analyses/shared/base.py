"""What an analysis is: a question, the tables that answer it, and a function."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import polars as pl

from telemetry_assets.analyses.shared import completeness
from telemetry_assets.analyses.shared.blocks import Block, Text
from telemetry_assets.schemas.checks import Check, CheckResult
from telemetry_assets.schemas.table import Table
from telemetry_assets.storage.experiment import Experiment

# What a total's name begins with when it is only a part of the whole.
PARTIAL_PREFIX = "partial_"


class NotApplicableError(Exception):
    """The data cannot support the analysis. The message is one sentence on what would enable it."""


@dataclass(frozen=True)
class Finding:
    """A row of `findings`, which describes the fields. `chart` is the `id` of one of the result's charts."""

    code: str
    severity: Literal["critical", "warning", "info"]
    subject: str
    message: str
    advice: str
    evidence: str
    cost: float | None = None
    cost_unit: str | None = None
    share: float | None = None
    confidence: Literal["high", "medium", "low"] | None = None
    chart: str | None = None
    trial: str | None = None


@dataclass(frozen=True)
class Measure:
    """A row of `measures`, which describes the fields. Name and subject together are unique.

    A `total` grows with the input, so it gets another name when some of that is missing.
    """

    name: str
    label: str
    value: float | None = None
    unit: str = ""
    standard_error: float | None = None
    n: int | None = None
    better: Literal["lower", "higher"] | None = None
    subject: str = ""
    verdict: str | None = None
    partial_reason: str | None = None
    total: bool = False


@dataclass
class Result:
    """What an analysis gives.

    tables: by name. One that is left out is stored empty. A large one may be an iterator of batches,
        which is written as it comes; each batch is sorted and checked on its own.
    files: stored beside the tables, by file name, for `Experiment.file`.
    limits: what it could not do for lack of data, which becomes the reason in `coverage`.
    """

    tables: Mapping[str, pl.DataFrame | Iterable[pl.DataFrame]] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    measures: Sequence[Measure] = ()
    blocks: Sequence[Block] = ()
    checks: Sequence[CheckResult] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    limits: str | None = None

    def limited(self, limit: str | None) -> "Result":
        """The result with one more limit, which also opens its section of the report."""
        if not limit:
            return self
        blocks = [Text(limit), *self.blocks] if self.blocks else []
        return replace(self, blocks=blocks, limits=f"{limit} {self.limits or ''}".strip())


@dataclass(frozen=True)
class Artifact:
    """An asset that is a file and not a table, such as a trained model."""

    name: str
    description: str
    file: str


@dataclass(frozen=True)
class Analysis:
    """`reads` names the tables that `run` uses, which draws the asset graph; `group` is its box there.

    `late_imports` are slow libraries that `run` imports, which a large run loads early on a spare thread.
    """

    name: str
    title: str
    question: str
    group: str
    reads: tuple[str, ...]
    tables: tuple[Table, ...]
    run: Callable[[Experiment], Result]
    checks: tuple[Check, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    late_imports: tuple[str, ...] = ()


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


def marking_partial(analysis: Analysis) -> Analysis:
    """The analysis, with all that it gives marked as partial when the experiment lacks some of its input."""

    def run(experiment: Experiment) -> Result:
        result = analysis.run(experiment)
        if not (reason := completeness.missing_input(experiment)):
            return result
        result.measures = [_partial_measure(measure, reason) for measure in result.measures]
        result.findings = [_partial_finding(finding, reason) for finding in result.findings]
        return result.limited(f"These results are partial. {reason}")

    return replace(analysis, run=run, reads=tuple(dict.fromkeys((*analysis.reads, *completeness.READS))))
