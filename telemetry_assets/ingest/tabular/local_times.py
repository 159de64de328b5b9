"""Turns local times into UTC. Row order tells the two passes of a repeated autumn hour apart."""

from collections.abc import Callable

import numpy as np
import polars as pl

from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import NO_ZONE

# Jitter between rows is shorter than this, and the step back of a clock is longer.
_STEP_BACK_MICROSECONDS = 60_000_000
_DAY_MICROSECONDS = 86_400_000_000

Groups = Callable[[], np.ndarray]


def to_utc(local: pl.Series, document: Document, groups: Groups | None) -> pl.Series:
    """Both ways in microseconds since 1970. `groups` numbers each row's series, and is rarely called."""
    zone = document.options.timezone
    if zone is None:
        document.note(*NO_ZONE)
    if zone in (None, "UTC"):
        return local
    naive = local.cast(pl.Datetime("us"))
    early = naive.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").to_physical()
    late = naive.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null").to_physical()
    if early.null_count() > local.null_count():
        document.note("clocks", f"Some times fall in the hour that {zone} skips in spring. Check timezone.")
    repeated = (early != late).fill_null(False).to_numpy()
    if not repeated.any():
        return early
    rows = np.flatnonzero(local.is_not_null().to_numpy())
    series = groups()[rows] if groups else np.zeros(len(rows), np.int64)
    second = np.zeros(len(local), bool)
    second[rows], settled = _second_pass(local.drop_nulls().to_numpy(), repeated[rows], series)
    if not settled:
        document.note(
            "clocks",
            f"The row order does not show which pass of the hour that {zone} repeats in autumn some rows "
            "belong to. They are read as the first. Export times in UTC or with an offset.",
        )
    return late.zip_with(pl.Series(second), early)


def _second_pass(times: np.ndarray, repeated: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, bool]:
    """Each series decides by its own rows, and where they are too few, by the order of the whole file."""
    second, settled = np.zeros(len(times), bool), True
    order = np.argsort(series, kind="stable")
    steps = np.diff(times[order])[np.diff(series[order]) == 0]
    steps = steps if steps.any() else np.diff(times)
    newest_first = (steps < 0).sum() > (steps > 0).sum()
    for day in np.unique(times[repeated] // _DAY_MICROSECONDS):
        inside = repeated & (times // _DAY_MICROSECONDS == day)
        rows = np.flatnonzero(inside)[:: -1 if newest_first else 1]
        overall = _split(times[rows])
        if overall is None:
            overall = _from_one_side(times[~inside], times[rows])
        if overall is not None:
            second[rows] = overall
        rows = rows[np.argsort(series[rows], kind="stable")]
        for own in np.split(rows, np.flatnonzero(np.diff(series[rows])) + 1):
            found = _split(times[own])
            found = _pairs(times[own]) if found is None else found
            if found is not None:
                second[own] = found
            settled &= found is not None or overall is not None
    return second, settled


def _split(times: np.ndarray) -> np.ndarray | None:
    """The rows after the one step back of the clock."""
    back = np.flatnonzero(np.diff(times) < -_STEP_BACK_MICROSECONDS)
    return np.arange(len(times)) > back[0] if len(back) == 1 else None


def _pairs(times: np.ndarray) -> np.ndarray | None:
    """Hourly rows, and rows sorted by local time, never step back: each time comes twice in a row."""
    paired = len(times) % 2 == 0 and (times[::2] == times[1::2]).all() and (np.diff(times[::2]) > 0).all()
    return np.arange(len(times)) % 2 == 1 if paired else None


def _from_one_side(others: np.ndarray, times: np.ndarray) -> np.ndarray | None:
    """A log that ends inside the hour saw its first pass, and one that starts there saw its second."""
    before, after = (others < times[0]).any(), (others > times[0]).any()
    return np.full(len(times), after) if before != after else None
