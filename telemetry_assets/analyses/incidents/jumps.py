"""Sudden departures from a series' own recent level that are much larger than its usual ones."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from telemetry_assets.analyses.incidents.arrays import Array, in_blocks, level, median, quantile, runs
from telemetry_assets.analyses.incidents.expected import Explained
from telemetry_assets.analyses.incidents.panel import (
    MIN_CELLS,
    MIN_PEERS,
    Alarm,
    Matrix,
    Panel,
    Pattern,
    Rows,
)
from telemetry_assets.analyses.incidents.roles import FULL
from telemetry_assets.signals.traces import SECOND

# The recent level is the median of this many cells. A stretch is as long, or a twelfth of a short run.
RECENT_CELLS = 24
# A departure is compared with others that were held for as many cells, so a plateau stands out among spikes.
HELD_CELLS = (1, 3, 9)
# What happens in this many stretches of the run, and in this share of them, is usual for the series.
USUAL_STRETCHES, USUAL_SHARE = 5, 0.05
# An alarm needs this many times the usual departure. Beyond the maximum, size is no further evidence.
MIN_RATIO, MAX_RATIO = 1.5, 32
# A lasting change must begin with a step of this many times the series' usual one.
_MIN_STEP_RATIO = 2
SPIKE_CELLS = 3
# A shorter blip is the rhythm of a program, such as the pause between two batches.
MIN_SECONDS = 10
_HOP = 4
# A GPU's memory changes by more than this share when a program starts or ends.
_NEW_PROGRAM = 0.05
# The usual departure is at least this share of the highest reading, or any flicker of a still series would count.
_MIN_USUAL = 0.02


def _recent_level(values: Matrix) -> Matrix:
    """The median of the cells before each. The first ones, which have too few, share the first median."""
    medians = median(sliding_window_view(values, RECENT_CELLS, axis=1)[:, ::_HOP])
    return medians[:, ((np.arange(values.shape[1]) - RECENT_CELLS) // _HOP).clip(0)]


def _held(departure: Matrix, cells: int) -> Matrix:
    """The least of each cell and the next ones."""
    held = departure.copy()
    for ahead in range(1, cells):
        np.minimum(held[:, :-ahead], departure[:, ahead:], out=held[:, :-ahead])
    held[:, held.shape[1] - cells + 1 :] = 0
    return held


def _usual(peaks: Matrix) -> Array:
    """Per row, the peak that enough of its stretches reach. Counting stretches keeps a long fault out of it."""
    stretches = np.count_nonzero(peaks == peaks, axis=1)
    rank = np.minimum(np.maximum(USUAL_STRETCHES, USUAL_SHARE * stretches), (stretches + 1) // 2).astype(int)
    return np.take_along_axis(np.sort(peaks), (stretches - rank).clip(0)[:, None], 1)[:, 0].clip(0)


def _peaks(values: Matrix) -> Matrix:
    """Each row's highest value in each stretch."""
    return np.fmax.reduce(in_blocks(values, min(RECENT_CELLS, values.shape[1] // 12)), axis=2)


def _usual_step(values: Array, present: Array) -> float:
    """The usual rise from the median of three cells to that of three others, with two between them."""
    levels = median(sliding_window_view(values, 3))
    steps = np.pad(levels[5:] - levels[:-5], (4, 3))
    return float(_usual(_peaks(np.where(present, steps, np.nan)[None]))[0])


def _like_peers(panel: Panel, rows: Rows, usual: Array) -> Array:
    """What most hosts do is usual for all. One of them may by chance start few jobs, and no table may list them."""
    by_row = np.full(len(panel.series), np.nan, usual.dtype)
    by_row[rows] = usual
    for group in panel.groups.values():
        series, known = panel.series[group[0]], group[np.isfinite(by_row[group])]
        if series.kind == "node" and series.role.part != "unknown" and len(known) >= MIN_PEERS:
            by_row[known] = np.maximum(by_row[known], np.median(by_row[known]))
    return by_row[rows]


def _extent(away: Array, at: int) -> tuple[int, int]:
    """Around a cell, how long a series stays nearer to its new level than to its old one, but for brief returns."""
    starts, stops = runs(away)
    index = int(np.searchsorted(starts, at, "right")) - 1
    first, last = int(starts[index]), int(stops[index])
    for start, stop in zip(starts[index + 1 :].tolist(), stops[index + 1 :].tolist(), strict=True):
        if start - last > min(RECENT_CELLS // 4, last - first):
            break
        last = stop
    return first, last


def _pattern(panel: Panel, row: int, first: int, last: int, observed: float, expected: float) -> Pattern:
    if last - first <= SPIKE_CELLS and last < panel.cells:
        return "spike"
    limit = panel.series[row].limit
    full = limit and observed >= FULL * limit > expected
    return "saturation" if full else "level_shift"


def _alarms(
    panel: Panel, explained: Explained, row: int, sign: int, ratio: Array, recent: Array, usual: float
) -> Iterator[Alarm]:
    rest, values, role = explained.rest[row], panel.values[row], panel.series[row].role
    host, basis = panel.series[row].host, explained.basis[row]
    taken = np.zeros(panel.cells, bool)
    born = int(panel.lifetimes[0][row])
    candidates = zip(*runs(ratio >= MIN_RATIO), strict=True)
    for start, stop in sorted(candidates, key=lambda run: -ratio[run[0] : run[1]].max()):
        if taken[start:stop].any():
            continue
        peak = int(start + ratio[start:stop].argmax())
        before = float(recent[start])
        departure = sign * (rest - before)
        height = min(level(departure[start : max(stop, start + 1)]), float(departure[peak]))
        if not (height > 0 and departure[peak] > 0):
            continue
        away = (departure > height / 2) & ~taken
        if basis == "jobs":
            # A job can hide the moment of return, as by filling the CPU, but the series is back once the job ends.
            away &= ~(sign * (values - values[peak]) < -departure[peak] / 2)
        first, last = _extent(away, peak)
        last = max(last, int(stop))
        next_job = next((edge - 1 for edge in panel.job_edges(host) if edge - 1 > first), last)
        observed = level(values[first : min(last, next_job)])
        change = level(departure[first:last])
        expected = observed - sign * change
        # A series that starts at another level is warming up.
        if first <= born + 1 or not panel.present[row, first - 2 : first].any():
            continue
        # A slow wave, a ramp or wandering noise also leaves the recent level behind, but makes no clear step.
        step = level(departure[first + 1 : first + 4]) - level(departure[max(0, first - 4) : first - 1])
        if last - first >= HELD_CELLS[-1] and (
            step < max(height / 2, change / 3)
            or step < _MIN_STEP_RATIO * _usual_step(sign * rest, panel.present[row])
        ):
            continue
        # One that comes back to a level that it had for much of its past has recovered.
        familiar = quantile(departure[born:first], 0.7 if last - first >= HELD_CELLS[-1] else 0.5)
        if first - born > RECENT_CELLS and familiar > change / 2:
            continue
        if not change > max(role.min_change, role.min_share * abs(expected)):
            continue
        if (last - first) * panel.step < MIN_SECONDS * SECOND:
            continue
        taken[first:last] = True
        yield Alarm(
            panel,
            row,
            first,
            last,
            _pattern(panel, row, first, last, observed, expected),
            observed,
            expected,
            float(np.log2(min(ratio[peak], MAX_RATIO))),
            usual,
            basis,
            None if basis == "past" else explained.course[row],
        )


def _after_new_programs(panel: Panel, row: int) -> Array:
    """The cells whose recent level is from another program, as a GPU's memory shows. A busy fleet has very many."""
    memory = panel.related(row, "memory")
    used = np.zeros(0) if memory is None else panel.values[memory]
    changes = np.flatnonzero(np.abs(np.diff(used)) > _NEW_PROGRAM * np.fmax(used[1:], used[:-1]))
    return (changes[:, None] + np.arange(-1, RECENT_CELLS)).clip(0, panel.cells - 1)


def _departures(panel: Panel, explained: Explained) -> Iterator[Alarm]:
    enough = panel.present.sum(axis=1) >= MIN_CELLS
    for sign in (1, -1):
        wanted = [series.role.part != "follower" and series.role.bad != -sign for series in panel.series]
        rows = np.flatnonzero(enough & wanted)
        if not len(rows):
            continue
        rest = explained.rest[rows]
        recent = _recent_level(rest)
        departure = sign * (rest - recent)
        absent = np.where(panel.present[rows], np.float32(0), np.float32(np.nan))
        held = [_held(departure, cells) + absent for cells in HELD_CELLS]
        peaks = list(map(_peaks, held))
        noise = median(peaks[0]) / 2
        least = np.array([panel.series[row].role.min_change for row in rows], np.float32) / 4
        floor = np.fmax(
            np.fmax(noise, least),
            _MIN_USUAL * np.abs(panel.values[rows]).max(axis=1, initial=1e-30, where=panel.present[rows]),
        )
        usual = [_like_peers(panel, rows, np.fmax(_usual(each), floor)) for each in peaks]
        ratio = np.fmax.reduce([each / its[:, None] for each, its in zip(held, usual, strict=True)])
        for index in np.flatnonzero((ratio >= MIN_RATIO).any(axis=1)):
            if panel.series[rows[index]].role.part == "work":
                ratio[index, _after_new_programs(panel, int(rows[index]))] = 0
            yield from _alarms(
                panel, explained, int(rows[index]), sign, ratio[index], recent[index], float(usual[0][index])
            )


def jumps(panel: Panel, explained: Explained) -> Iterator[Alarm]:
    latest: dict[int, Alarm] = {}
    for alarm in sorted(_departures(panel, explained), key=lambda each: each.first):
        before = latest.get(alarm.row)
        # The end of one departure looks like the start of an opposite one.
        if not (
            before
            and before.change * alarm.change < 0
            and abs(alarm.first - before.last) <= RECENT_CELLS // 4
            and before.pattern != "spike"
        ):
            latest[alarm.row] = alarm
            yield alarm
