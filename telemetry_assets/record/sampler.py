"""Run a command and write a step of readings every period until it ends.

The file has ZeroSum's columns. It differs in stating its period, its start and the time of each step, and in
that `step` is always the step: a thread's role has a row of its own.
"""

import csv
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from types import FrameType
from typing import TextIO

import psutil

from telemetry_assets.record.gpus import POWER, Gpus
from telemetry_assets.record.node import CpuShares, Rapl, memory_kilobytes
from telemetry_assets.record.threads import ProcessTree

FILE_NAME = "zs.data.0.csv"
COLUMNS = ("hostname", "rank", "shmrank", "step", "resource", "type", "index", "name", "value")
SIGNAL_STATUS = 128  # Shells report a death by signal N as 128 + N.


class Recording:
    """Writes steps, each flushed whole, so that a crash loses at most the current step."""

    def __init__(self, file: TextIO, pid: int, period_seconds: float, gpus: Gpus) -> None:
        self._file, self._gpus = file, gpus
        self._rows = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        self._host = socket.gethostname()
        self._tree, self._cpus, self._rapl = ProcessTree(pid), CpuShares(), Rapl()
        self._started = time.monotonic()
        self._step = 0
        self._known: set[int] = set()
        self._joules: dict[str, float] = {}
        self._rows.writerow(COLUMNS)
        start = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._write("Node", "Property", 0, {"period (s)": period_seconds, "start time": start})
        self._write_edge()
        for index, properties in gpus.properties().items():
            self._write("GPU", "Property", index, properties)
        file.flush()

    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started

    def write_step(self) -> None:
        """Sample the node, its CPUs and GPUs, and the command's threads."""
        threads = self._tree.sample()
        for thread in threads:
            if thread.number not in self._known:  # It began after the last step, when its counters were 0.
                self._known.add(thread.number)
                self._write("LWP", "Property", thread.number, {"role": thread.role})
                self._write("LWP", "Metric", thread.number, dict.fromkeys(thread.counters, 0))
        self._step += 1
        self._write_node()
        for cpu, shares in self._cpus.sample().items():
            self._write("HWT", "Metric", cpu, shares)
        for index, values in self._gpus.sample(self._tree.pids()):
            self._write("GPU", "Metric", index, values)
        for thread in threads:
            self._write("LWP", "Metric", thread.number, thread.counters | thread.gauges)
        self._file.flush()

    def write_end(self, status: int, wall_seconds: float, cpu_seconds: float) -> None:
        """Close the last, partial period. The threads are gone by now."""
        self._step += 1
        self._write_edge()
        times = {"wall time (s)": round(wall_seconds, 6), "cpu time (s)": round(cpu_seconds, 6)}
        self._write("Node", "Property", 0, times | {"exit status": status})
        self._file.flush()

    def _write_edge(self) -> None:
        """The meters are also read at the start and the end, so that the energy covers the whole command."""
        self._write_node()
        for index, values in self._gpus.sample(self._tree.pids()):
            self._write("GPU", "Metric", index, {POWER: values[POWER]} if POWER in values else {})

    def _write_node(self) -> None:
        joules = self._rapl.sample()
        self._joules = {domain: self._joules.get(domain, 0) + used for domain, used in joules.items()}
        energy = {f"rapl {domain} so far (J)": round(used, 6) for domain, used in self._joules.items()}
        clock = {"elapsed (s)": round(self.elapsed_seconds(), 4)}
        self._write("Node", "Property", 0, clock | memory_kilobytes() | energy)

    def _write(self, resource: str, kind: str, index: int, values: dict) -> None:
        place = (self._host, 0, 0, self._step, resource, kind, str(index))
        self._rows.writerows((*place, name, str(value)) for name, value in values.items())


def record(command: Sequence[str], folder: Path, period_seconds: float = 1.0) -> int:
    """Run `command` on this process's input and output, sample it into `folder`, and return its status.

    Raises OSError, and leaves no file, if the command cannot be started.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path, gpus = folder / FILE_NAME, Gpus()
    with path.open("w", encoding="utf-8", newline="") as file:
        started, used = time.monotonic(), _children_cpu_seconds()
        try:
            child = subprocess.Popen(command, close_fds=False)
        except OSError:
            path.unlink()
            raise
        # Leaving the pool waits for the command, which a full disk must not end.
        with _signals_passed_to(child), ThreadPoolExecutor(1) as pool:
            ended = pool.submit(_time_of_end, child)
            recording = Recording(file, child.pid, period_seconds, gpus)
            while _outlives_period(ended, recording.elapsed_seconds(), period_seconds):
                recording.write_step()
        status = child.returncode if child.returncode >= 0 else SIGNAL_STATUS - child.returncode
        recording.write_end(status, ended.result() - started, _children_cpu_seconds() - used)
    return status


def _time_of_end(child: subprocess.Popen[bytes]) -> float:
    child.wait()
    return time.monotonic()


def _children_cpu_seconds() -> float:
    """The user and system time of the descendants that have ended and been waited for, as `time` counts it."""
    times = os.times()
    return times.children_user + times.children_system


def _outlives_period(ended: Future[float], elapsed_seconds: float, period_seconds: float) -> bool:
    """Wait for the next multiple of the period, skipping one that is less than half a period away."""
    left = period_seconds - elapsed_seconds % period_seconds
    return not wait([ended], left if left >= period_seconds / 2 else left + period_seconds).done


@contextmanager
def _signals_passed_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Let the command decide what an interrupt means, and go on recording until it ends."""

    def forward(number: int, _frame: FrameType | None) -> None:
        if number != signal.SIGINT:
            child.send_signal(number)
        elif not _in_foreground():  # A terminal has sent it to all of them already.
            with suppress(psutil.Error):
                for process in [top := psutil.Process(child.pid), *top.children(recursive=True)]:
                    process.send_signal(number)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {n: signal.signal(n, forward) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
