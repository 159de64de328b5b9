"""What a step of a run is, and what it leaves beside its tables."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from telemetry_assets.analyses.shared.base import Artifact, Finding, Measure
from telemetry_assets.analyses.shared.blocks import Block
from telemetry_assets.errors import TelemetryError
from telemetry_assets.pipeline.ahead import Ahead
from telemetry_assets.schemas.checks import Check, CheckResult
from telemetry_assets.schemas.table import Table
from telemetry_assets.settings import Settings
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.home import Home

INGEST = "ingest"
# The stamp of a table whose own inputs came from different runs.
MIXED = "mixed"


class Outcome(msgspec.Struct):
    """A step's results other than its tables. `rows` counts those; `reason` is what the data lacked."""

    fingerprint: str
    rows: dict[str, int] = {}
    checks: list[CheckResult] = []
    findings: list[Finding] = []
    measures: list[Measure] = []
    blocks: list[Block] = []
    notes: dict[str, list[str]] = {}
    settings: str | None = None
    ran: bool = True
    reason: str | None = None
    error: str | None = None
    trace: str | None = None


class BlockedError(TelemetryError):
    """A blocking check failed."""

    def __init__(self, result: CheckResult) -> None:
        super().__init__(result.detail)
        self.result = result


@dataclass(frozen=True)
class Job:
    """One experiment in one home. `strict` lets an analysis' error stop the run; `progress` is told of long work."""

    home: Home
    name: str
    strict: bool = False
    progress: Callable[[str], None] = lambda _: None
    ahead: Ahead = field(default_factory=Ahead)

    def outcome(self, step: str) -> Outcome | None:
        stored = self.home.warehouse.read_file(self.name, f"{step}.step.json")
        return None if stored is None else msgspec.json.decode(stored, type=Outcome)

    def save(self, step: str, outcome: Outcome) -> Outcome:
        self.home.warehouse.write_file(
            self.name, f"{step}.step.json", msgspec.json.encode(outcome, enc_hook=_plain)
        )
        return outcome

    def ingested(self) -> Outcome:
        if (outcome := self.outcome(INGEST)) is None:
            raise TelemetryError(
                f"The experiment {self.name!r} has no results in {self.home.root}. Run it first."
            )
        return outcome

    def open(self) -> Experiment:
        return Experiment(
            self.home.warehouse, self.name, Settings.model_validate_json(self.ingested().settings or "{}")
        )

    def stamp_of(self, tables: Sequence[str]) -> str:
        """The fingerprint that some tables share with the last whole ingest, else `MIXED`."""
        stamps = {
            self.ingested().fingerprint,
            *(self.home.warehouse.stamp(table, self.name) for table in tables),
        }
        return (stamps.pop() if len(stamps) == 1 else None) or MIXED

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the home's disk, since the system's temporary one is often small."""
        parent = self.home.cache(self.name) / "scratch"
        shutil.rmtree(parent, ignore_errors=True)
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder)


def _plain(value: object) -> object:
    """NumPy's scalars and arrays as Python's."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise NotImplementedError(f"A {type(value).__name__} cannot be stored with a result.")


@dataclass(frozen=True)
class Step:
    """One Dagster op. Its tables and artifacts are its assets, and `reads` names theirs."""

    name: str
    group: str
    description: str
    run: Callable[[Job], Outcome]
    reads: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    checks: tuple[Check, ...] = ()
