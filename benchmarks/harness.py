"""Time whole processes, and check that they agree."""

import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl
from polars.testing import assert_frame_equal

from telemetry_assets.words import amount, figure

HERE = Path(__file__).parent
Command = Sequence[str | Path | int]


class BenchmarkError(Exception):
    """A process failed, or two results differ: the times would mean nothing."""


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str

    def __str__(self) -> str:
        return f"{figure(self.seconds)} s, {amount(self.peak_bytes, 'B')}"


def telemetry(home: Path, *arguments: str | Path) -> Command:
    return [sys.executable, "-m", "telemetry_assets", "--home", home, *arguments]


def script(module: str, *arguments: str | Path | int) -> Command:
    return [sys.executable, "-m", f"benchmarks.{module}", *arguments]


def timed(command: Command) -> Run:
    words = [str(word) for word in command]
    with tempfile.NamedTemporaryFile("r") as result:
        stopwatch = [sys.executable, "-IS", str(HERE / "stopwatch.py"), result.name]
        done = subprocess.run(
            [*stopwatch, *words], capture_output=True, text=True, cwd=HERE.parent, check=False
        )
        if done.returncode:
            raise BenchmarkError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr[-2000:]}")
        seconds, peak_bytes = result.read().split()
    return Run(float(seconds), int(peak_bytes), done.stdout)


def in_turn(commands: Sequence[Command], rounds: int, emptied: Sequence[Path] = ()) -> list[Run]:
    """Each command's median time and highest peak. They take turns, so that a busy spell hits all alike.

    The `emptied` folders are deleted before each round.
    """
    runs: list[list[Run]] = [[] for _ in commands]
    for _ in range(rounds):
        for folder in emptied:
            shutil.rmtree(folder, ignore_errors=True)
        for own, command in zip(runs, commands, strict=True):
            own.append(timed(command))
    return [
        Run(statistics.median(run.seconds for run in own), max(run.peak_bytes for run in own), own[-1].output)
        for own in runs
    ]


def times(ratio: float) -> str:
    return f"{figure(ratio, 2)} times"


def at_most(work: str, ours: Run, name: str, peer: Run, limit: float) -> Row:
    """The row of a process that may take `limit` times as long as its peer."""
    ratio = ours.seconds / peer.seconds
    result = f"{times(ratio)} its time"
    return Row(work, str(ours), f"{name}: {peer}", result, f"at most {limit:g}", ratio <= limit)


def require_agreement(what: str, ours: pl.DataFrame, theirs: pl.DataFrame, *key: str) -> None:
    """Our table must hold the peer's rows and columns, to one part in a million."""
    if theirs.is_empty():
        raise BenchmarkError(f"The peer gave no {what}.")
    try:
        ours = ours.select(theirs.columns).sort(key)
        assert_frame_equal(ours, theirs.sort(key), check_dtypes=False, rel_tol=1e-6, abs_tol=1e-6)
    except AssertionError as error:
        raise BenchmarkError(f"The peer's {what} differ from ours: {error}") from error


def require_whole_run(checks: pl.DataFrame) -> None:
    """An analysis that raises only fails a check, and would make the run look fast."""
    if (failed := checks.filter(name="analyses", passed=False)).height:
        raise BenchmarkError(failed["detail"][0])
