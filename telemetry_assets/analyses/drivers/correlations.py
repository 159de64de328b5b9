"""Signals paired on a common clock and in wider windows, and correlated a chunk at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.analyses.drivers.coefficients import MOST_LAG_STEPS, correlate, pearson
from telemetry_assets.analyses.drivers.tables import SUMMARIES
from telemetry_assets.analyses.shared.align import (
    in_steps,
    in_windows,
    is_coarser,
    means_on,
    middles,
    quantiles_on,
)
from telemetry_assets.analyses.shared.machines import Signal
from telemetry_assets.signals.traces import SECOND, Trace, Values

WINDOWS = tuple(minutes * 60 * SECOND for minutes in (1, 5, 10, 60))
FEWEST_WINDOWS = 8
# A cadence this near to a standard window is that window.
_SAME_WINDOW = 0.05
# Small enough for the processor's cache, large enough that NumPy's overhead does not count.
_CHUNK_CELLS = 60_000


class Paired(NamedTuple):
    """`values` holds the metrics' rows and then the target's for each: (2, metrics, readings), NaN in step."""

    clock: Trace
    metrics: Sequence[Signal]
    values: Values


def pair_up(target: Signal, metrics: Sequence[Signal]) -> Iterator[Paired]:
    """The metrics that are no coarser than the target on its clock, then each coarser one on its own."""
    finer = [metric for metric in metrics if not is_coarser(metric.trace, target.trace)]
    coarser = [(metric.trace, [metric]) for metric in metrics if is_coarser(metric.trace, target.trace)]
    for clock, group in [(target.trace, finer), *coarser]:
        if group:
            values = np.empty((2, len(group), len(clock)))
            values[0], values[1] = (
                [means_on(clock, metric.trace) for metric in group],
                means_on(clock, target.trace),
            )
            if (missing := np.isnan(values)).any():
                values[:, missing.any(0)] = np.nan
            yield Paired(clock, group, values)


class Correlator:
    """Collects pairs, and works on those of similar length together."""

    def __init__(self) -> None:
        self._waiting: dict[int, list[tuple[list[tuple[str, str, str, str, float, bool]], Values]]] = (
            defaultdict(list)
        )
        self._cells: dict[int, int] = defaultdict(int)
        self._done: list[pl.DataFrame] = []
        self._summaries: list[tuple[str | float | bool, ...]] = []

    def add(self, trial: str, target: Signal, metrics: Sequence[Signal]) -> None:
        for clock, group, values in pair_up(target, metrics):
            cadence = clock.cadence or 1
            native = next(
                (width for width in WINDOWS if abs(cadence - width) <= _SAME_WINDOW * width), cadence
            )
            names = [(trial, target.entity, target.metric, metric.metric) for metric in group]
            self._queue(names, native, True, in_steps(clock.time, values, cadence, MOST_LAG_STEPS))
            for width in WINDOWS:
                if native < width <= len(clock) * cadence / (FEWEST_WINDOWS - 1):
                    start, means = in_windows(middles(clock), values, cadence, width)
                    self._queue(names, width, False, in_steps(start, means, width, MOST_LAG_STEPS))
            for name, metric in zip(names, group, strict=True):
                self._summarize(name, target.trace, metric.trace)

    def _summarize(self, name: tuple[str, ...], *traces: Trace) -> None:
        for coarse, fine in (traces, traces[::-1]):
            if is_coarser(coarse, fine):
                quantiles = quantiles_on(coarse, fine, tuple(SUMMARIES.values()))
                r = pearson(quantiles, np.broadcast_to(coarse.value, quantiles.shape), ~np.isnan(quantiles))
                self._summaries.append((*name, True, *r.tolist()))

    def _queue(
        self, names: list[tuple[str, str, str, str]], width: int, native: bool, values: Values
    ) -> None:
        size = values.shape[2].bit_length()
        rows = max(1, _CHUNK_CELLS // values.shape[2])
        for first in range(0, len(names), rows):
            part = values[:, first : first + rows]
            self._waiting[size].append(
                ([(*name, width / SECOND, native) for name in names[first : first + rows]], part)
            )
            self._cells[size] += part[0].size
            if self._cells[size] >= _CHUNK_CELLS:
                self._work(size)

    def _work(self, size: int) -> None:
        waiting, self._cells[size] = self._waiting.pop(size), 0
        keys = [key for own, _ in waiting for key in own]
        stacked = np.full((2, len(keys), max(values.shape[2] for _, values in waiting)), np.nan)
        row = 0
        for own, values in waiting:
            stacked[:, row : row + len(own), : values.shape[2]] = values
            row += len(own)
        enough = (~np.isnan(stacked[1])).sum(1) >= FEWEST_WINDOWS
        if enough.any():
            names = pl.DataFrame(
                keys, ["trial", "entity", "target", "metric", "window_seconds", "native"], orient="row"
            )
            statistics = correlate(*(stacked if enough.all() else stacked[:, enough]))
            self._done.append(names.filter(enough).hstack(pl.DataFrame(statistics, nan_to_null=True)))

    def finish(self) -> pl.DataFrame | None:
        """All rows, or None where no pair shares enough windows."""
        for size in list(self._waiting):
            self._work(size)
        if not self._done:
            return None
        key = {
            "trial": pl.String,
            "entity": pl.String,
            "target": pl.String,
            "metric": pl.String,
            "native": pl.Boolean,
        }
        summaries = pl.DataFrame(
            self._summaries, key | {f"pearson_{name}": pl.Float64 for name in SUMMARIES}, orient="row"
        )
        rows = pl.concat(self._done, rechunk=True).join(summaries, on=list(key), how="left")
        return rows.with_columns(lag_seconds=pl.col("lag_steps") * pl.col("window_seconds"))
