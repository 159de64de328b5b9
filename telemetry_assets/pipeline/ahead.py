"""Compute a large experiment's analyses on spare threads, before their steps' turn.

Only the steps write tables, so what a run stores, and in which order, stays the same.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from importlib import import_module
from typing import Any

from telemetry_assets.analyses.shared.base import Analysis, Result
from telemetry_assets.schemas import tables
from telemetry_assets.storage.experiment import Experiment

# Each thread holds a batch in memory, and more than two would mostly wait for the interpreter.
_THREADS = 2
# A smaller experiment spends its time in Python, which threads cannot share.
FEWEST_SAMPLES = 1_000_000
_STORED = {table.name for table in (*tables.INPUT_TABLES, *tables.SIGNAL_TABLES, tables.ALIGNED_GRID)}


class Ahead:
    """One run's analyses that have been begun early."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "ahead")
        self._results: dict[str, Future[Result]] = {}
        self._imported: list[Future[Any]] = []
        self._closed = False

    def prepare(self, wanted: Iterable[Analysis], samples: int) -> None:
        """Call it after ingest, since the next steps leave the interpreter free for most of their time."""
        if samples >= FEWEST_SAMPLES:
            names = [name for analysis in wanted for name in analysis.late_imports]
            self._imported = [self._threads.submit(lambda: [*map(import_module, names)])]

    def begin(self, wanted: Iterable[Analysis], opened: Callable[[], Experiment]) -> None:
        """Call it once the grid is stored. An analysis that reads another's tables waits for its turn."""
        if opened().series["samples"].sum() < FEWEST_SAMPLES:
            return
        for analysis in wanted:
            if _STORED.issuperset(analysis.reads):
                (experiment := opened()).before_reading = self._stop_if_closed
                self._results[analysis.name] = self._threads.submit(analysis.run, experiment)

    def result(self, analysis: Analysis, opened: Callable[[], Experiment]) -> Result:
        if analysis.name in self._results:
            return self._results.pop(analysis.name).result()
        # It runs alone, since two threads that import SciPy's modules at once may find them half made.
        wait([*self._imported, *self._results.values()])
        return analysis.run(opened())

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)

    def _stop_if_closed(self) -> None:
        """A thread cannot be interrupted, so it gives up at its next read."""
        if self._closed:
            raise CancelledError
