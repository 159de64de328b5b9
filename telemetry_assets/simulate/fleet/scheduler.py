"""Jobs that arrive, queue for quota and a node, run, and are sometimes pushed out. Time is in minutes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.simulate.fleet.layout import NAMESPACES, Nodegroup, Queue

WARM_UP = 240
PRIORITIES = ("high", "normal", "low")

_SIZES, _MIX = (1, 2, 4, 8), (0.45, 0.3, 0.2, 0.05)
_MEAN_MINUTES = 75
# The offered load of a nodegroup's two queues, as shares of its size.
_LOADS = {
    "balanced": (0.24, 0.14),
    "io_bottleneck": (0.4, 0.25),
    "demand_exceeds_capacity": (1.2, 0.7),
    "quota": (0.9, 0.1),
    "placement": (0.8, 0.08),
}
_OPPORTUNISTIC_LOAD = 0.04
_FOREVER = 10**9


@dataclass(eq=False)
class Job:
    """Its owner withdraws it after `patience` minutes in the queue. An `idle` one holds GPUs and does nothing."""

    number: int
    queue: Queue
    namespace: str
    priority: str
    size: int
    created: int
    minutes: int
    patience: int
    node: int | None = None
    idle: bool = False
    queued: int = 0
    admitted: int | None = None
    group: Nodegroup | None = None
    slots: list[int] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{'notebook' if self.idle else 'server' if self.minutes == _FOREVER else 'job'}-{self.number:05d}"


class Event(NamedTuple):
    minute: int
    queue: str
    priority: str
    waited_minutes: int = 0
    by: str = ""


@dataclass
class History:
    """`owners` has a row per minute and a column per slot: a job's number, or -1. `levels` are by minute too."""

    jobs: list[Job]
    owners: dict[Nodegroup, NDArray[np.int32]]
    levels: dict[tuple[str, ...], NDArray[np.int32]] = field(default_factory=dict)
    admissions: list[Event] = field(default_factory=list)
    evictions: list[Event] = field(default_factory=list)
    waiting: list[Job] = field(default_factory=list)
    running: list[Job] = field(default_factory=list)


def _arrivals(queues: list[Queue], minutes: int, random: np.random.Generator) -> Iterator[Job]:
    for place, queue in enumerate(queues):
        group, opportunistic = next(iter(queue.quotas)), not any(queue.quotas.values())
        team = 0 if opportunistic else place % 2
        namespace = NAMESPACES[-1] if opportunistic else group.namespaces[team]
        load = _OPPORTUNISTIC_LOAD if opportunistic else _LOADS[group.cause or group.trouble][team]
        mix = (0.7, 0.3, 0, 0) if opportunistic else _MIX
        if group.cause == "placement" and not opportunistic:
            mix, load = ((0.6, 0.4, 0, 0), load / group.slices) if team else ((0, 0, 0, 1), load)
            # Servers that were spread over every node leave none with room for a job of eight.
            for node in range(group.nodes if team else 0):
                for _ in range(group.slots_a_node - int(random.integers(4 + group.slices, 8))):
                    yield Job(0, queue, namespace, "high", 1, 0, _FOREVER, _FOREVER, node)
        if place == 1:
            yield Job(
                0,
                queue,
                NAMESPACES[-1],
                "high",
                int(random.integers(1, 4)),
                0,
                _FOREVER,
                _FOREVER,
                0,
                idle=True,
            )
        rate = load * group.slots / (np.dot(_SIZES, mix) * _MEAN_MINUTES)
        for created in np.sort(random.integers(1, minutes, random.poisson(rate * minutes))).tolist():
            priority = "low" if opportunistic else PRIORITIES[int(random.random() > 0.2)]
            length = max(5, round(random.gamma(4, _MEAN_MINUTES / 4)))
            yield Job(
                0,
                queue,
                namespace,
                priority,
                int(random.choice(_SIZES, p=mix)),
                created,
                length,
                int(random.integers(90, 240)),
            )


class _Cluster:
    def __init__(self, groups: list[Nodegroup], history: History) -> None:
        self.history = history
        self.slots = {group: np.full((group.nodes, group.slots_a_node), -1, np.int32) for group in groups}
        self.free = {group: np.full(group.nodes, group.slots_a_node) for group in groups}
        self.used: Counter[tuple[str, Nodegroup]] = Counter()

    def release(self, job: Job) -> None:
        assert job.group is not None and job.node is not None
        self.slots[job.group][job.node, job.slots] = -1
        self.free[job.group][job.node] += job.size
        self.used[job.queue.name, job.group] -= job.size
        self.history.running.remove(job)

    def _make_room(self, job: Job, group: Nodegroup, minute: int) -> None:
        """Within its nominal quota, a queue takes back what the opportunistic one has borrowed."""
        guests = [other for other in self.history.running if other.priority == "low" and other.group is group]
        for node in sorted({other.node for other in guests if other.node is not None}):
            there = [other for other in guests if other.node == node]
            if self.free[group][node] + sum(other.size for other in there) >= job.size:
                while self.free[group][node] < job.size:
                    self.release(guest := there.pop())
                    guest.queued, guest.admitted, guest.node, guest.group = minute, None, None, None
                    self.history.waiting.append(guest)
                    self.history.evictions.append(
                        Event(minute, guest.queue.name, guest.priority, by=job.queue.name)
                    )
                return

    def admit(self, job: Job, minute: int) -> bool:
        """Put a job on the fullest node that has room, in the first flavor that quota allows."""
        for group, nominal in job.queue.quotas.items():
            within = self.used[job.queue.name, group] + job.size <= nominal
            if not (within or job.queue.borrows):
                continue
            free = self.free[group]
            if within and free.max() < job.size:
                self._make_room(job, group, minute)
            if free.max() < job.size:
                continue
            if job.node is None or free[job.node] < job.size:
                job.node = int(np.where(free >= job.size, free, _FOREVER).argmin())
            job.slots = np.flatnonzero(self.slots[group][job.node] < 0)[: job.size].tolist()
            job.group, job.admitted = group, minute
            self.slots[group][job.node, job.slots] = job.number
            free[job.node] -= job.size
            self.used[job.queue.name, group] += job.size
            self.history.running.append(job)
            self.history.admissions.append(Event(minute, job.queue.name, job.priority, minute - job.queued))
            return True
        return False

    def levels(self) -> Counter[tuple[str, ...]]:
        now: Counter[tuple[str, ...]] = Counter(
            {("used", queue, group.name): size for (queue, group), size in self.used.items()}
        )
        now.update(("active", job.queue.name) for job in self.history.running)
        for job in self.history.waiting:
            now["pending", job.queue.name, job.namespace] += 1
            now["pending_gpus", job.queue.name] += job.size
        return now


def play(groups: list[Nodegroup], queues: list[Queue], minutes: int, random: np.random.Generator) -> History:
    """Run one cluster from empty, through the warm-up and `minutes` more."""
    total = WARM_UP + minutes
    jobs = sorted(_arrivals(queues, total, random), key=lambda job: job.created)
    history = History(jobs, {group: np.empty((total, group.slots), np.int32) for group in groups})
    cluster, arrived = _Cluster(groups, history), 0
    for minute in range(total):
        for job in [job for job in history.running if minute >= (job.admitted or 0) + job.minutes]:
            cluster.release(job)
        while arrived < len(jobs) and jobs[arrived].created <= minute:
            jobs[arrived].number, jobs[arrived].queued = arrived, minute
            history.waiting.append(jobs[arrived])
            arrived += 1
        patient = [job for job in history.waiting if minute < job.queued + job.patience]
        history.waiting = []
        # Like Kueue's BestEffortFIFO: a job that does not fit lets later ones pass.
        blocked: dict[str, int] = {}
        for job in sorted(patient, key=lambda job: (PRIORITIES.index(job.priority), job.queued, job.number)):
            if job.size >= blocked.get(job.queue.name, _FOREVER) or not cluster.admit(job, minute):
                blocked[job.queue.name] = min(job.size, blocked.get(job.queue.name, _FOREVER))
                history.waiting.append(job)
        for group in groups:
            history.owners[group][minute] = cluster.slots[group].ravel()
        for key, level in cluster.levels().items():
            if key not in history.levels:
                history.levels[key] = np.zeros(total, np.int32)
            history.levels[key][minute] = level
    return history
