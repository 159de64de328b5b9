"""A steady climb to a level that the series has not had before, such as a memory leak."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from telemetry_assets.analyses.incidents.arrays import Array, in_blocks, level, median
from telemetry_assets.analyses.incidents.expected import SETTLING_CELLS, Explained
from telemetry_assets.analyses.incidents.panel import MIN_CELLS, Alarm, Panel
from telemetry_assets.signals.traces import SECOND

# The run is cut into about this many blocks. A climb is this many rises in a row, between blocks at any one distance.
_BLOCKS, _RISES = 80, 6
# In a steady climb, no rise is this many times another.
_MAX_UNEVEN = 4
# A series that is not memory drifts only if it climbs this many times its earlier range.
_MIN_RANGES = 4
# A climb must be this many times the standard deviation of where a random walk ends.
_MIN_SPREADS = 4
# That standard deviation is on average this many times the walk's scatter about a line.
_SPREAD_PER_RESIDUAL = 15**0.5
_TOPICS = ("memory", "heat", "latency", "other")
_SCORE = 8.0


def _steepest(blocks: Array) -> tuple[Array, Array, Array]:
    """Per row, the largest steady climb: its height, its first block and its last. The height is 0 where none is."""
    height, first, last = np.zeros(len(blocks)), np.zeros(len(blocks), int), np.zeros(len(blocks), int)
    stride = 1
    while (reach := _RISES * stride) < blocks.shape[1]:
        rises = sliding_window_view(blocks[:, stride:] - blocks[:, :-stride], reach - stride + 1, axis=1)
        rises = rises[..., ::stride]
        steady = _MAX_UNEVEN * rises.min(axis=2) > rises.max(axis=2)
        climbs = np.where(steady, rises.sum(axis=2), 0)
        better = climbs.max(axis=1) > height
        height[better], first[better] = climbs.max(axis=1)[better], climbs.argmax(axis=1)[better]
        last[better] = first[better] + reach
        stride *= 2
    return height, first, last


def _along_line(blocks: Array, first: int, last: int) -> tuple[int, int, float]:
    """The blocks over which a climb keeps its slope, and that slope. Its ends may hold a flat part."""
    margin = (last - first) // _RISES
    inner = np.arange(first + margin, last - margin + 1)
    inner = inner[np.isfinite(blocks[inner])]
    slope, offset = np.polyfit(inner, blocks[inner], 1)
    miss = np.abs(blocks - (offset + slope * np.arange(len(blocks))))
    off = np.flatnonzero(~(miss <= max(slope, 3 * miss[inner].max())))
    return off[off < inner[0]].max(initial=-1) + 1, off[off > inner[-1]].min(initial=len(blocks)) - 1, slope


def _onset(blocks: Array, first: int, last: int) -> int:
    """The block near `first` at which a flat line best turns into a rising one."""
    at = np.arange(max(0, 2 * first - last), last + 1)
    at = at[np.isfinite(blocks[at])]
    ramps = (at - at[:-2, None]).clip(0).astype(float)
    ramps -= ramps.mean(axis=1, keepdims=True)
    return int(at[(ramps @ blocks[at] / np.linalg.norm(ramps, axis=1)).argmax()])


def _alarm(
    panel: Panel, explained: Explained, row: int, blocks: Array, size: int, climb: range
) -> Alarm | None:
    series, sign = panel.series[row], panel.series[row].role.bad or 1
    first, last, slope = _along_line(blocks, climb.start, climb.stop)
    first = _onset(blocks, first, last)
    rise, earlier = float(blocks[last] - blocks[first]), blocks[:first][np.isfinite(blocks[:first])]
    start, stop = first * size + size // 2, min((last + 1) * size, panel.cells)
    if explained.basis[row] == "jobs":
        # The growth around each start and end of a job was taken for the job's.
        hidden = (2 * SETTLING_CELLS + 1) * sum(start < edge < stop for edge in panel.job_edges(series.host))
        seen = max(0.5, 1 - hidden / (stop - start))
        rise, slope = rise / seen, slope / seen
    observed = level(panel.values[row, last * size : stop])
    expected = observed - sign * rise
    if not (slope > 0 and rise >= max(series.role.min_change, series.role.min_share * abs(expected))):
        return None
    if _may_be_a_walk(blocks[first : last + 1]):
        return None
    if len(earlier) and blocks[last] - earlier.max() < rise / 2:
        return None
    if series.role.topic != "memory" and (len(earlier) < _RISES or rise < _MIN_RANGES * np.ptp(earlier)):
        return None
    later = blocks[last + 1 :][np.isfinite(blocks[last + 1 :])]
    goes_on = len(later) <= 1 or later[-1] - blocks[last] > slope * len(later) / 2
    # Growth from the start that levels off is a warm-up, and growth that is slowly given back is a cycle.
    if not goes_on and (
        (len(earlier) < 2 and np.ptp(later) < rise / 2) or _given_back(later, blocks[last], rise)
    ):
        return None
    to_full = None
    if goes_on:
        stop = int(panel.lifetimes[1][row])
        observed = level(panel.values[row, max(start, stop - size) : stop])
        if series.limit is not None:
            to_full = max(0.0, sign * (series.limit - observed)) / slope * size * panel.step / SECOND
    basis = explained.basis[row]
    course = None if basis == "past" else explained.course[row]
    return Alarm(panel, row, start, stop, "drift", observed, expected, _SCORE, 0.0, basis, course, to_full)


def _may_be_a_walk(climb: Array) -> bool:
    """Whether a random walk could climb as far, with steps of the size that the climb shows.

    Noise on the readings inflates the size that neighbouring blocks show, and a curve inflates the size that the
    distance from a line shows, so the smaller one counts.
    """
    at = np.flatnonzero(np.isfinite(climb))
    slope, offset = np.polyfit(at, climb[at], 1)
    by_steps = np.diff(climb[at]).std() * np.sqrt(len(at) - 1)
    by_line = (climb[at] - offset - slope * at).std() * _SPREAD_PER_RESIDUAL
    return bool(slope * (at[-1] - at[0]) < _MIN_SPREADS * min(by_steps, by_line))


def _given_back(later: Array, top: float, rise: float) -> bool:
    """Whether a climb is undone in small steps, or is undone and made again, as by a garbage collector."""
    if top - later.min() < rise / 4:
        return False
    falls = -np.diff(later, prepend=top)
    return bool(
        falls.max() < rise / 4 or np.count_nonzero(np.diff(later < top - rise / 2, prepend=False)) > 4
    )


def drifts(panel: Panel, explained: Explained) -> Iterator[Alarm]:
    wanted = [series.role.topic in _TOPICS and series.role.part != "traffic" for series in panel.series]
    rows = np.flatnonzero((panel.present.sum(axis=1) >= MIN_CELLS) & wanted)
    if not len(rows):
        return
    signs = np.array([panel.series[row].role.bad or 1 for row in rows], np.float32)[:, None]
    # Replicas of one program leak together, so what the peers do is not taken out of memory.
    shared = [panel.series[row].role.topic == "memory" and explained.basis[row] == "peers" for row in rows]
    values = np.where(np.array(shared)[:, None], panel.values[rows], explained.rest[rows])
    size = max(1, panel.cells // _BLOCKS)
    blocks = median(in_blocks(np.where(panel.present[rows], signs * values, np.nan), size)).astype(float)
    height, first, last = _steepest(blocks)
    for index in np.flatnonzero(height > [panel.series[row].role.min_change / 2 for row in rows]):
        climb = range(first[index], last[index])
        if alarm := _alarm(panel, explained, int(rows[index]), blocks[index], size, climb):
            yield replace(alarm, basis="past", course=None) if shared[index] else alarm
