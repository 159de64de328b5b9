"""A trial's series as one matrix, with what the detectors need to know about each row."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.analyses.incidents.roles import Role

Matrix = NDArray[np.float32]
Rows = NDArray[np.intp]
Pattern = Literal["level_shift", "spike", "drift", "saturation", "stopped", "outlier"]
Basis = Literal["past", "daily", "jobs", "peers", "power"]

# A series with fewer cells has no past to be judged against.
MIN_CELLS = 40
# With fewer members, a group cannot say which of them is the odd one.
MIN_PEERS = 3


class Series(NamedTuple):
    """`group` names its peers: the replicas of a workload, the GPUs of a node, or the hosts."""

    entity: str
    kind: str
    host: str
    metric: str
    quantity: str
    unit: str | None
    role: Role
    group: str
    limit: float | None = None


class Job(NamedTuple):
    """Times are microseconds."""

    name: str
    hosts: frozenset[str]
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Panel:
    """`values` has a row per series and a column per cell, with NaN where there is no reading.

    start, step: of the cells, in microseconds.
    own: the first cell of this experiment. Those before it are from the preceding windows.
    fixed_replicas: whether the trial states how many pods it has, so that none should leave.
    """

    trial: str
    series: list[Series]
    values: Matrix
    start: int
    step: int
    own: int = 0
    jobs: tuple[Job, ...] = ()
    fixed_replicas: bool = False

    @property
    def cells(self) -> int:
        return self.values.shape[1]

    def time(self, cell: int) -> int:
        return self.start + int(cell) * self.step

    def cell(self, time: int) -> int:
        return min(max(0, (time - self.start) // self.step), self.cells)

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values)

    @cached_property
    def groups(self) -> dict[tuple[str, str], Rows]:
        """The rows of each metric in each group of peers."""
        rows = defaultdict(list)
        for row, series in enumerate(self.series):
            rows[series.group, series.metric].append(row)
        return {key: np.array(found) for key, found in rows.items()}

    @cached_property
    def _topics(self) -> dict[tuple[str, str], list[int]]:
        rows = defaultdict(list)
        for row, series in enumerate(self.series):
            rows[series.entity, series.role.topic].append(row)
        return rows

    def related(self, row: int, topic: str) -> int | None:
        """The same entity's first series on a topic."""
        return next(iter(self._topics.get((self.series[row].entity, topic), ())), None)

    def peers(self, row: int, cell: int) -> Rows:
        """The other rows of its group. For a host that is in a job at the time, those of the job."""
        series, time = self.series[row], self.time(cell)
        rows = self.groups[series.group, series.metric]
        rows = rows[rows != row]
        for job in self.jobs_by_host.get(series.host, ()) if series.kind == "node" else ():
            if job.start <= time < job.stop:
                return rows[[self.series[other].host in job.hosts for other in rows]]
        return rows

    @cached_property
    def lifetimes(self) -> tuple[Rows, Rows]:
        """Per row, its first cell and the one after its last."""
        return self.present.argmax(axis=1), self.cells - self.present[:, ::-1].argmax(axis=1)

    @cached_property
    def rows_by_host(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, series in enumerate(self.series):
            rows[series.host].append(row)
        return dict(rows)

    def job_edges(self, host: str) -> list[int]:
        """The cells in which a job starts or ends on a host."""
        cells = {self.cell(time) for job in self.jobs_by_host.get(host, ()) for time in (job.start, job.stop)}
        return sorted(cells - {0, self.cells})

    @cached_property
    def jobs_by_host(self) -> dict[str, list[Job]]:
        jobs = defaultdict(list)
        for job in self.jobs:
            for host in job.hosts:
                jobs[host].append(job)
        return dict(jobs)


@dataclass(frozen=True, eq=False)
class Alarm:
    """One series' departure, from cell `first` up to `last`.

    score: the evidence, in doublings of what is usual for the series.
    usual: how far the series usually strays from what is expected.
    basis: what gave `expected`.
    course: what was expected in each cell of the panel, less a constant, where that varies.
    """

    panel: Panel
    row: int
    first: int
    last: int
    pattern: Pattern
    observed: float | None
    expected: float | None
    score: float
    usual: float = 0.0
    basis: Basis = "past"
    course: Matrix | None = None
    seconds_to_full: float | None = None

    @property
    def series(self) -> Series:
        return self.panel.series[self.row]

    @property
    def change(self) -> float:
        return 0.0 if self.observed is None or self.expected is None else self.observed - self.expected

    @property
    def start(self) -> int:
        return self.panel.time(self.first)

    @property
    def stop(self) -> int:
        return self.panel.time(self.last)
