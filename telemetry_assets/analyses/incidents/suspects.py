"""Which entities changed most in a period that someone asks about. There is no threshold: all are ranked."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from telemetry_assets.analyses.incidents.arrays import median, quantile, runs
from telemetry_assets.analyses.incidents.panel import MIN_PEERS, Panel, Series
from telemetry_assets.analyses.incidents.roles import SUSPICION

# The period is compared with this many cells before it. Where there are too few, those after it serve too.
PAST_CELLS, MIN_PAST_CELLS = 144, 10
# A change for the better, or one that the entity only suffers, is weak evidence.
_HARMLESS = 0.3
# A series' spread is taken to be at least this share of its level.
_MIN_SPREAD = 0.05
# The weight of each cell by which a change is late, and of one that is old, and the score of a gauge that stops.
_LATE, _OLD, _SILENT = 0.9, 0.6, 5.0


class Suspect(NamedTuple):
    """`score` is in doublings of the series' usual spread. `moved` is when it had made half of its change.

    `observed` is None for a series that stopped.
    """

    series: Series
    trial: str
    observed: float | None
    expected: float
    moved: int
    score: float


def _changes(panel: Panel, start: int, stop: int) -> Iterator[Suspect]:
    first = panel.cell(start)
    last = max(panel.cell(stop - 1), first) + 1
    if first >= panel.cells or stop <= panel.start:
        return
    during, past = panel.values[:, first:last], panel.values[:, max(0, first - PAST_CELLS) : first]
    later = panel.values[:, last : last + PAST_CELLS]
    short = np.isfinite(past).sum(axis=1, keepdims=True) < MIN_PAST_CELLS
    past = np.hstack([past, np.where(short, later, np.nan)])
    expected = median(past)
    low, high = quantile(during, 0.25), quantile(during, 0.75)
    bad = np.array([series.role.bad for series in panel.series])
    least = np.array([series.role.min_change for series in panel.series])
    spread = np.fmax((quantile(past, 0.95) - quantile(past, 0.05)) / 2, least / 2)
    # The fault may fill only a part of the period.
    observed = np.where(high - expected >= expected - low, high, low)
    change = observed - expected
    spread = np.fmax(spread, _MIN_SPREAD * np.where(expected == 0, np.abs(observed), np.abs(expected)))
    own = change.copy()
    for rows in panel.groups.values():
        if len(rows) >= MIN_PEERS:
            shared = np.nan_to_num(median(change[rows]))
            own[rows] -= (1 - _HARMLESS) * np.clip(shared, change[rows].clip(max=0), change[rows].clip(min=0))
    size = np.log2(1 + np.abs(own) / np.where(spread > 0, spread, 1)) * np.where(
        bad * change < 0, _HARMLESS, 1
    )
    earliest = max(0, first - PAST_CELLS)
    away = (
        np.sign(change)[:, None] * (panel.values[:, earliest:last] - expected[:, None])
        >= np.abs(change)[:, None] / 2
    )
    for row in np.flatnonzero(np.isfinite(size)):
        starts, stops = runs(away[row])
        moved = earliest + int(starts[stops > first - earliest][0]) if change[row] else first
        # A change from long before the period may be its background.
        timing = _OLD if moved < first - MIN_PAST_CELLS else _LATE ** min(max(moved - first, 0), 3)
        series = panel.series[row]
        score = float(size[row]) * SUSPICION[series.role.part] * timing
        yield Suspect(
            series, panel.trial, float(observed[row]), float(expected[row]), panel.time(moved), score
        )
    before = panel.present[:, max(0, first - MIN_PAST_CELLS) : first]
    if np.isfinite(during).any() and during.shape[1] > 2:
        silent = (before.sum(axis=1) > MIN_PAST_CELLS / 2) & ~np.isfinite(during[:, 1:]).any(axis=1)
        for row in np.flatnonzero(silent):
            if (series := panel.series[row]).role.part == "resource":
                gone = np.flatnonzero(panel.present[row, :last])[-1] + 1
                yield Suspect(series, panel.trial, None, float(expected[row]), panel.time(gone), _SILENT)


def suspects(panels: Iterable[Panel], start: int, stop: int) -> list[Suspect]:
    """Each entity's strongest change, with the score of all its changes, likeliest origin first."""
    by_entity = defaultdict(list)
    for panel in panels:
        for change in _changes(panel, start, stop):
            by_entity[panel.trial, change.series.entity].append(change)
    found = []
    for changes in by_entity.values():
        # Several percentiles of one latency are one piece of evidence.
        by_topic = {
            change.series.role.topic: change for change in sorted(changes, key=lambda each: each.score)
        }
        score = math.hypot(*(change.score for change in by_topic.values()))
        found.append(max(changes, key=lambda each: each.score)._replace(score=score))
    return sorted(found, key=lambda suspect: (-suspect.score, suspect.series.entity))
