"""Refuse an experiment that is too large, while its stored tables are still untouched."""

from collections import Counter

import numpy as np
import polars as pl

from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.errors import TelemetryError
from telemetry_assets.settings import Settings
from telemetry_assets.signals.grid import too_many_cells
from telemetry_assets.signals.plan import plan_signals
from telemetry_assets.signals.traces import SECOND, Times, Trace, Values

# No raw series feeds this many signals, derived ones included.
_MAX_SIGNALS_PER_SERIES = 10


def refuse_series(series: pl.DataFrame, settings: Settings) -> None:
    """`series` has a row for each distinct series, with its `name`."""
    if series.height > (limit := settings.limits.series):
        name, count = series["name"].value_counts(sort=True).row(0)
        raise TelemetryError(
            f"The files hold at least {series.height:,} series, {count:,} of them named {name}, and the limit is "
            f"{limit:,}. Drop the label that makes so many, split the experiment, or raise limits.series."
        )


class SeriesTally:
    """Counts distinct series while files are parsed, so that a refusal need not wait for the last file."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seen: list[pl.DataFrame] = []
        self._room = settings.limits.series

    def add(self, series: pl.DataFrame) -> None:
        self._seen.append(series.select("name", number=pl.struct("name", "labels", "unit").hash()))
        self._room -= series.height
        if self._room < 0:
            self._seen = [distinct := pl.concat(self._seen).unique("number")]
            refuse_series(distinct, self._settings)
            limit = self._settings.limits.series
            # Just under the limit, a count after every small file would take quadratic time.
            self._room = max(limit - distinct.height, limit // 10)


def grid_cells(time: Times, firsts: np.ndarray, settings: Settings) -> Values:
    """About how many cells each series fills. Its times are sorted, and begin at its place in `firsts`."""
    step, staleness = settings.grid.step * SECOND, settings.grid.staleness
    ends = np.append(firsts[1:], len(time))
    cells = (time[ends - 1] - time[firsts]) / step + 1
    silences = np.diff(time, prepend=time[0])
    silences[firsts] = 0
    always_bridged = Trace(time[:1], np.zeros(1)).staleness(staleness)
    for index in np.flatnonzero(np.maximum.reduceat(silences, firsts) > always_bridged):
        own = slice(firsts[index], ends[index])
        bridged = Trace(time[own], np.empty(0)).staleness(staleness)
        cells[index] = np.minimum(silences[own], max(bridged, step)).sum() / step + 1
    return cells


def refuse_large_grid(raw_series: pl.DataFrame, settings: Settings) -> None:
    """`raw_series` also has each series' `cells`, `start` and `stop`."""
    limit, step = settings.limits.grid_cells, settings.grid.step
    if raw_series["cells"].sum() * _MAX_SIGNALS_PER_SERIES <= limit:
        return
    extents = raw_series.select("raw_series", "cells", pl.col("start", "stop").to_physical())
    extent_of = {number: extent for number, *extent in extents.iter_rows()}
    cells: Counter[str] = Counter()
    for signal in plan_signals(raw_series, settings).signals:
        own, starts, stops = zip(*(extent_of[link.raw_series] for link in signal.links), strict=True)
        # Parts and copies share their cells.
        cells[signal.metric.name] += round(min(sum(own), (max(stops) - min(starts)) / SECOND / step + 1))
    derived = sum(
        min(cells[quantity] for quantity in metric.derivation.needs)
        for metric in CATALOGUE.values()
        if metric.derivation and not cells[metric.name]
    )
    if (total := cells.total() + derived) > limit:
        raise too_many_cells(total, settings)
