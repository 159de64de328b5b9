"""Cumulative counters of every thread in a process tree."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from telemetry_assets.record.jvm import monitor_counters

TICKS_PER_SECOND = 100  # ZeroSum's unit of CPU time.
NANOSECONDS_PER_TICK = 10_000_000
SHORT_LIVED = 0  # The thread number under which work that no sample saw alive is reported.
# Positions in /proc/<pid>/stat, counted from the field after the command's name.
OWN_FIELDS = {"minflt": 7, "majflt": 9, "utime": 11, "stime": 12}
REAPED_FIELDS = {"minflt": 8, "majflt": 10, "utime": 13, "stime": 14}
PROCESSOR_FIELD = 36
SWITCHES = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
GONE = (psutil.Error, OSError, IndexError, ValueError)  # A process can end between any two reads.


@dataclass
class Thread:
    """One reading of one thread."""

    number: int
    role: str
    counters: dict[str, int]
    gauges: dict[str, int | str] = field(default_factory=dict)


class ProcessTree:
    """Follows a process and its descendants, also those whose parent has ended."""

    def __init__(self, pid: int) -> None:
        self._parents: dict[psutil.Process, int] = {}
        with suppress(*GONE):
            self._parents[psutil.Process(pid)] = os.getpid()
        self._totals: dict[psutil.Process, dict[str, int]] = {}
        self._departed: Counter[str] = Counter()
        self._last: dict[int, dict[str, int]] = {}
        self._seen: Counter[str] = Counter()
        self._unseen: Counter[str] = Counter()

    def sample(self) -> list[Thread]:
        """Read the live threads, and one more that stands for those that came and went unseen."""
        threads: list[Thread] = []
        for process in self._members():
            with suppress(*GONE):
                self._parents[process] = process.ppid()
                self._totals[process], own = _read_process(process)
                threads += own
        for thread in threads:
            before = self._last.get(thread.number, {})
            self._seen.update({name: max(0, n - before.get(name, 0)) for name, n in thread.counters.items()})
        self._last = {thread.number: thread.counters for thread in threads}
        return threads + self._short_lived()

    def pids(self) -> set[int]:
        """The processes that the last sample found."""
        return {process.pid for process in self._parents}

    def _members(self) -> list[psutil.Process]:
        known = {process.pid for process in self._parents}
        for process in [process for process in self._parents if not process.is_running()]:
            totals = self._totals.pop(process, {})
            if self._parents.pop(process) not in known:  # Otherwise its parent's totals now include it.
                self._departed.update(totals)
        members = dict.fromkeys(self._parents)
        alive = {process.pid for process in members}
        for root in [process for process, parent in self._parents.items() if parent not in alive]:
            with suppress(*GONE):
                members |= dict.fromkeys(root.children(recursive=True))
        return list(members)

    def _short_lived(self) -> list[Thread]:
        total = self._departed.copy()
        for totals in self._totals.values():
            total.update(totals)
        self._unseen |= total - self._seen
        if not self._unseen["utime"] + self._unseen["stime"]:
            return []
        return [Thread(SHORT_LIVED, "short-lived", {name: self._unseen[name] for name in total})]


def _read_process(process: psutil.Process) -> tuple[dict[str, int], list[Thread]]:
    """Return the totals of a process with its ended threads and reaped children, and its live threads."""
    if not psutil.LINUX:
        return _read_portably(process)
    folder = Path("/proc", str(process.pid))
    stat = _stat_fields(folder)
    totals = {name: int(stat[at]) + int(stat[REAPED_FIELDS[name]]) for name, at in OWN_FIELDS.items()}
    threads = []
    for task in (folder / "task").iterdir():
        with suppress(*GONE):
            threads.append(_read_task(task, process.pid))
    return totals, threads


def _read_task(task: Path, pid: int) -> Thread:
    """Read one thread from /proc: psutil has no faults, switches or state for a thread."""
    stat = _stat_fields(task)
    counters = {name: int(stat[at]) for name, at in OWN_FIELDS.items()}
    status = (task / "status").read_bytes()
    for name in SWITCHES:
        with suppress(IndexError):  # Sandboxed kernels leave these lines out.
            counters[name] = int(status.split(f"\n{name}:".encode())[1].split()[0])
    with suppress(*GONE):
        counters["run delay"] = int((task / "schedstat").read_bytes().split()[1]) // NANOSECONDS_PER_TICK
    number = int(task.name)
    if number == pid:
        counters |= monitor_counters(pid)
    gauges: dict[str, int | str] = {"state": stat[0].decode(), "processor": int(stat[PROCESSOR_FIELD])}
    return Thread(number, "main" if number == pid else "other", counters, gauges)


def _stat_fields(folder: Path) -> list[bytes]:
    return (folder / "stat").read_bytes().rpartition(b")")[2].split()


def _read_portably(process: psutil.Process) -> tuple[dict[str, int], list[Thread]]:
    """Read a process as one thread, on systems without /proc."""
    times = process.cpu_times()
    own = {"utime": round(times.user * TICKS_PER_SECOND), "stime": round(times.system * TICKS_PER_SECOND)}
    totals = {
        "utime": own["utime"] + round(times.children_user * TICKS_PER_SECOND),
        "stime": own["stime"] + round(times.children_system * TICKS_PER_SECOND),
    }
    switches = dict(zip(SWITCHES, process.num_ctx_switches(), strict=True))
    state = {psutil.STATUS_RUNNING: "R", psutil.STATUS_DISK_SLEEP: "D"}.get(process.status(), "S")
    return totals, [Thread(process.pid, "main", own | switches, {"state": state})]
