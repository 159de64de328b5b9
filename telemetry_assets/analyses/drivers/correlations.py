"""Correlations of pairs of signals: at native cadence from their readings, and in wider windows from the grid."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.analyses.drivers.coefficients import MAX_LAG_STEPS, correlate, pearson
from telemetry_assets.analyses.drivers.tables import SUMMARIES
from telemetry_assets.analyses.shared.align import MIN_SHARE, in_steps, is_coarser, means_on, quantiles_on
from telemetry_assets.analyses.shared.machines import Signal
from telemetry_assets.signals.traces import SECOND, Trace, Values, equal_runs

WINDOWS = tuple(minutes * 60 * SECOND for minutes in (1, 5, 10, 60))
MIN_WINDOWS = 8
# A cadence this near to a standard window is that window.
_SAME_WINDOW = 0.05
# Small enough for the processor's cache, large enough that NumPy's overhead does not count.
_CHUNK_CELLS = 60_000
_PAIR = ("trial", "entity", "target", "metric")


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
            values[0] = [means_on(clock, metric.trace) for metric in group]
            values[1] = means_on(clock, target.trace)
            values[:, np.isnan(values).any(0)] = np.nan
            yield Paired(clock, group, values)


def _in_windows(clock: Trace, values: Values, width: int) -> Values:
    """The means of paired cells in each window that has at least half of its cells, and NaN in the others."""
    firsts, _ = equal_runs(windows := clock.time // width * width)
    present = ~np.isnan(values)
    cells = np.add.reduceat(present[0], firsts, axis=-1, dtype=np.int64)
    enough = cells >= max(1, MIN_SHARE * (width // (clock.cadence or 1)))
    means = np.add.reduceat(np.where(present, values, 0), firsts, axis=-1) / np.where(enough, cells, np.nan)
    return in_steps(windows[firsts], means, width, MAX_LAG_STEPS)


class Correlator:
    """Collects pairs, and correlates those of similar length together."""

    def __init__(self) -> None:
        self._waiting: dict[int, dict[tuple[str | float, ...], Values]] = defaultdict(dict)
        self._native: dict[tuple[str, ...], int] = {}
        self._done: list[pl.DataFrame] = []
        self._summaries: list[tuple[str | float, ...]] = []

    def add_readings(self, trial: str, target: Signal, metrics: Sequence[Signal]) -> None:
        for clock, group, values in pair_up(target, metrics):
            cadence = clock.cadence or 1
            native = next((w for w in WINDOWS if abs(cadence - w) <= _SAME_WINDOW * w), cadence)
            spread = in_steps(clock.time, values, cadence, MAX_LAG_STEPS)
            for row, metric in enumerate(group):
                pair = trial, target.entity, target.metric, metric.metric
                self._native[pair] = native
                self._queue((*pair, native / SECOND, True), spread[:, row])
                self._summarize(pair, target.trace, metric.trace)

    def add_cells(self, trial: str, target: Signal, metrics: Sequence[Signal]) -> None:
        """Add the windows that are wider than the native ones, for pairs whose readings were added."""
        for clock, group, values in pair_up(target, metrics):
            pairs = [(trial, target.entity, target.metric, metric.metric) for metric in group]
            for width in WINDOWS:
                wider = [row for row, pair in enumerate(pairs) if self._native.get(pair, width) < width]
                if wider and clock.time[-1] // width - clock.time[0] // width + 1 >= MIN_WINDOWS:
                    windows = _in_windows(clock, values, width)
                    for row in wider:
                        self._queue((*pairs[row], width / SECOND, False), windows[:, row])

    def _summarize(self, pair: tuple[str, ...], *traces: Trace) -> None:
        for coarse, fine in (traces, traces[::-1]):
            if is_coarser(coarse, fine):
                quantiles = quantiles_on(coarse, fine, tuple(SUMMARIES.values()))
                r = pearson(quantiles, np.broadcast_to(coarse.value, quantiles.shape), ~np.isnan(quantiles))
                self._summaries.append((*pair, True, *r.tolist()))

    def _queue(self, key: tuple[str | float, ...], values: Values) -> None:
        if np.count_nonzero(~np.isnan(values[1])) >= MIN_WINDOWS:
            size = 2 ** values.shape[1].bit_length()
            self._waiting[size][key] = values
            if len(self._waiting[size]) * size >= _CHUNK_CELLS:
                self._correlate(self._waiting.pop(size))

    def _correlate(self, pairs: dict[tuple[str | float, ...], Values]) -> None:
        stacked = np.full((2, len(pairs), max(values.shape[1] for values in pairs.values())), np.nan)
        for row, values in enumerate(pairs.values()):
            stacked[:, row, : values.shape[1]] = values
        names = pl.DataFrame(list(pairs), [*_PAIR, "window_seconds", "native"], orient="row")
        self._done.append(names.hstack(pl.DataFrame(correlate(*stacked), nan_to_null=True)))

    def finish(self) -> pl.DataFrame | None:
        """All rows, or None where no pair shares enough windows."""
        for pairs in self._waiting.values():
            self._correlate(pairs)
        if not self._done:
            return None
        rows = pl.concat(self._done, rechunk=True)
        key = rows.select(*_PAIR, "native").schema
        schema = {**key, **{f"pearson_{name}": pl.Float64() for name in SUMMARIES}}
        rows = rows.join(pl.DataFrame(self._summaries, schema, orient="row"), on=list(key), how="left")
        return rows.with_columns(lag_seconds=pl.col("lag_steps") * pl.col("window_seconds"))
