"""What an analysis is: a question, the tables that answer it, and a function."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, Literal, TypeVar

import msgspec
import polars as pl

from telemetry_assets.analyses.shared.blocks import Block, Chart
from telemetry_assets.schemas.checks import Check, CheckResult
from telemetry_assets.schemas.table import Artifact, Table
from telemetry_assets.settings import Settings
from telemetry_assets.storage.experiment import Experiment

# What a total's name begins with when it is only a part of the whole.
PARTIAL_PREFIX = "partial_"


class NotApplicableError(Exception):
    """The data cannot support the analysis. The message is one sentence on what would enable it."""


@dataclass(frozen=True)
class Finding:
    """A row of `findings`, which describes the fields.

    `chart` is the `id` of one of the section's charts, or several in order of preference. A chart that is
    not drawn is not linked. `members` names everyone whom it is about, however many the message names.
    A total or a description is a `key_figure`: it is shown apart from the findings.
    `share_of` completes "12% of ...", and defaults to the whole of `cost_unit`.
    `explained_by` has the codes of findings that name a cause for this symptom. It is left out where those
    cover all its members. `costed_by` has the codes of findings that cost the same loss, in the same unit.
    One that `leads` answers the question that the experiment was run for, so only critical ones rank above it.
    """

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
    chart: str | tuple[str, ...] | None = None
    trial: str | None = None
    members: tuple[str, ...] = ()
    key_figure: bool = False
    share_of: str | None = None
    explained_by: tuple[str, ...] = ()
    costed_by: tuple[str, ...] = ()
    leads: bool = False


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


@dataclass(frozen=True)
class Conclusions:
    """`limits` is what the analysis could not do for lack of data, which becomes the reason in `coverage`.

    A check that had nothing to check is left out of `checks`. `examined` lists the faults that the data let it
    look for, each completing "no sign of ...". A report without findings quotes them.
    """

    findings: Iterable[Finding] = ()
    measures: Iterable[Measure] = ()
    checks: Iterable[CheckResult] = ()
    limits: str | None = None
    examined: Iterable[str] = ()


class Result(msgspec.Struct):
    """The content of an `<analysis>_result` asset."""

    findings: list[Finding] = []
    measures: list[Measure] = []
    checks: list[CheckResult] = []
    blocks: list[Block] = []
    ran: bool = True
    reason: str | None = None
    examined: list[str] = []


# Tables and files by asset name. One that is left out is stored empty. A large table may be an iterator of
# batches, which is written as it comes; each batch is sorted and checked on its own.
Outputs = Mapping[str, pl.DataFrame | Iterable[pl.DataFrame] | bytes]
Work = TypeVar("Work")


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A step that only makes tables or files, which a later step of the same analysis reads."""

    name: str
    description: str
    group: str
    reads: tuple[str, ...]
    settings: tuple[str, ...] = ()
    outputs: tuple[Table | Artifact, ...]
    compute: Callable[[Experiment], Outputs]


@dataclass(frozen=True, kw_only=True)
class Analysis(Generic[Work]):
    """A question, and the steps that answer it, in order.

    `compute` does the work, `frames` gives the tables, `conclude` the findings, and `section` the report's blocks.

    module: its package, whose files and imports give its code version.
    group: its box in the asset graph.
    reads, settings: the assets and the paths of the settings that it may use. It can reach no others.
    stages: steps of its own that run before it.
    borrows: given the experiment's name, its settings and a function that lists all names, the inputs that it
        also needs from other experiments, as (asset, experiment).
    """

    name: str
    title: str
    question: str
    module: str
    group: str
    reads: tuple[str, ...]
    settings: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    checks: tuple[Check, ...] = ()
    stages: tuple[Stage, ...] = ()
    borrows: Callable[[str, Settings, Callable[[], list[str]]], Iterable[tuple[str, str]]] = lambda *_: ()
    compute: Callable[[Experiment], Work]
    frames: Callable[[Work], Outputs] = lambda _: {}
    conclude: Callable[[Work], Conclusions] = lambda _: Conclusions()
    section: Callable[[Work], Iterable[Block]]

    @property
    def result(self) -> Artifact:
        description = f"{self.title}: its findings, measures and report section."
        return Artifact(f"{self.name}_result", description, f"{self.name}_result.json")

    def result_of(self, work: Work) -> Result:
        found = self.conclude(work)
        findings, blocks = list(found.findings), list(self.section(work))
        drawn = {block.id for block in blocks if isinstance(block, Chart)}

        def linked(finding: Finding) -> Finding:
            wanted = (finding.chart,) if isinstance(finding.chart, str) else finding.chart or ()
            return replace(finding, chart=next((chart for chart in wanted if chart in drawn), None))

        return Result(
            list(map(linked, findings)),
            list(found.measures),
            list(found.checks),
            blocks,
            reason=found.limits,
            examined=list(found.examined),
        )
