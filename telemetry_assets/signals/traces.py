"""The arithmetic on one series: counters into rates, copies into one, parts into their sum."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.int64]
Values = NDArray[np.float64]

SECOND = 1_000_000
DEFAULT_STALENESS = 300 * SECOND
STALE_CADENCES = 2.5
GAP_CADENCES = 1.5
# Readings further apart than the longest month have no cadence worth bridging.
_MAX_CADENCE = 32 * 86_400 * SECOND
# Instant queries that were made together differ by less than this.
_TOGETHER = 2 * SECOND
# A drop is a wrap only if the rate that it implies is within this factor of the series' highest.
_PLAUSIBLE_WRAP = 2.0
# A restarted counter cannot have climbed at this many times the series' highest rate.
_IMPOSSIBLE_RESTART = 10.0
_SLIP_SHARE = 0.9
_CONFLICT_SHARE = 0.1
_NEARLY_AT_ONCE = 15 * SECOND


@dataclass(frozen=True)
class Trace:
    """Times are microseconds, rising. A rate has the length of each interval, which ends at its time."""

    time: Times
    value: Values
    interval: Times | None = None

    def __len__(self) -> int:
        return len(self.time)

    def where(self, keep: NDArray[np.bool_] | NDArray[np.intp] | slice) -> "Trace":
        return Trace(
            self.time[keep], self.value[keep], None if self.interval is None else self.interval[keep]
        )

    @property
    def begin(self) -> Times:
        return self.time if self.interval is None else self.time - self.interval

    @cached_property
    def cadence(self) -> int | None:
        """The lower median, which one outlier cannot move even in a short series."""
        steps = self.time[1:] - self.time[:-1] if self.interval is None else self.interval
        return median if len(steps) and (median := _lower_median(steps)) <= _MAX_CADENCE else None

    def staleness(self, setting: float | None) -> int:
        if setting:
            return round(setting * SECOND)
        return max(DEFAULT_STALENESS, round(STALE_CADENCES * (self.cadence or 0)))


def equal_runs(values: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each run of equal values begins, and its length. Rows are counted end to end, and each begins a run."""
    begins = np.ones(values.size + 1, bool)
    np.not_equal(values[..., 1:], values[..., :-1], out=begins[:-1].reshape(values.shape)[..., 1:])
    edges = begins.nonzero()[0]
    return edges[:-1], edges[1:] - edges[:-1]


def _lower_median(steps: Times) -> int:
    middle = (len(steps) - 1) // 2
    return int(np.partition(steps, middle)[middle])


def _usual_rate(counter: Trace) -> float | None:
    """The highest rate, per microsecond, away from any drop."""
    increase = np.diff(counter.value)
    clean = (increase >= 0) & np.append(True, increase[:-1] >= 0)
    return float((increase / np.diff(counter.time))[clean].max()) if clean.any() else None


def _without_glitches(counter: Trace, usual: float) -> Trace:
    """Leave out a lone low reading after which the counter is back where no restart could have brought it."""
    time, value = counter.time, counter.value
    back = (value[1:-1] < value[:-2]) & (value[2:] >= value[:-2])
    too_soon = value[2:] > _IMPOSSIBLE_RESTART * usual * (time[2:] - time[:-2])
    return counter.where(np.concatenate([[True], ~(back & too_soon), [True]]))


def counter_rate(
    counter: Trace, staleness: int, wraps_at: float | None, highest_rate: float
) -> tuple[Trace, int]:
    """Difference a counter, and count its resets. A long silence gives no rate: it may hide one."""
    readings, usual = len(counter), None
    if (counter.value[1:] < counter.value[:-1]).any() and (usual := _usual_rate(counter)):
        counter = _without_glitches(counter, usual)
    interval, before, after = np.diff(counter.time), counter.value[:-1], counter.value[1:]
    increase = after - before
    dropped, known = increase < 0, interval <= staleness
    if wraps_at:
        plausible = highest_rate / SECOND if usual is None else _PLAUSIBLE_WRAP * usual
        wrapped = dropped & (increase + wraps_at <= plausible * interval)
        increase, dropped = increase + wraps_at * wrapped, dropped & ~wrapped
    if usual:
        # A slip backwards is no restart: taking it for one would add the whole counter again.
        slipped = dropped & (after > _SLIP_SHARE * before) & (after > _IMPOSSIBLE_RESTART * usual * interval)
        known &= ~slipped
    rate = Trace(counter.time[1:], np.where(dropped, after, increase) / (interval / SECOND), interval)
    return rate.where(known), int(dropped.sum()) + readings - len(counter)


def interval_rate(amounts: Trace, step: int | None = None) -> Trace:
    """Spread each amount over its interval. The first, and one after a gap, are taken to cover one step.

    Where the source states no `step`, it is the amounts' own cadence.
    """
    if not (step := step or amounts.cadence):
        return Trace(amounts.time[:0], amounts.value[:0], amounts.time[:0])
    since = np.diff(amounts.time, prepend=amounts.time[0] - step)
    interval = np.where(since > GAP_CADENCES * step, step, since)
    return Trace(amounts.time, amounts.value / (interval / SECOND), interval)


def _nearest(time: Times, to: Times) -> tuple[NDArray[np.intp], Times]:
    """For each of `to`, the index of the nearest time and the distance."""
    right = np.minimum(time.searchsorted(to), len(time) - 1)
    left = np.maximum(right - 1, 0)
    index = np.where(np.abs(time[left] - to) <= np.abs(time[right] - to), left, right)
    return index, np.abs(time[index] - to)


def _joined(traces: Sequence[Trace]) -> Trace:
    time = np.concatenate([trace.time for trace in traces])
    intervals = [trace.interval for trace in traces if trace.interval is not None]
    value = np.concatenate([trace.value for trace in traces])
    return Trace(time, value, np.concatenate(intervals) if intervals else None).where(np.argsort(time))


def _filled(best: Trace, other: Trace, cadence: int | None) -> Trace:
    """`best`, and `other` wherever `best` is silent. A gauge's `cadence` says how long a silence is."""
    if np.array_equal(best.time, other.time):
        return best
    if best.interval is None:
        cadence = cadence or other.cadence
        reach = 0.75 * cadence if cadence else _TOGETHER
        return _joined([best, other.where(_nearest(best.time, other.time)[1] > reach)])
    limits = np.iinfo(np.int64)
    opens, closes = np.append(limits.min, best.time), np.append(best.begin, limits.max)
    other_begin, pieces = other.begin, [best]
    for start, stop in zip(opens[closes > opens], closes[closes > opens], strict=True):
        inside = slice(np.searchsorted(other.time, start, "right"), np.searchsorted(other_begin, stop))
        end = np.minimum(other.time[inside], stop)
        piece = Trace(end, other.value[inside], end - np.maximum(other_begin[inside], start))
        # A replica that scrapes a moment later would otherwise stretch the window by that moment.
        at_edge = start == limits.min or stop == limits.max
        if len(piece) and not (at_edge and piece.time[-1] - piece.begin[0] < 0.9 * (other.cadence or 0)):
            pieces.append(piece)
    return _joined(pieces)


class _Growing:
    """A trace of which a stretch is read or replaced without a pass over the rest."""

    def __init__(self, trace: Trace) -> None:
        self.time, self._value, self._interval = array("q"), array("d"), array("q")
        self._is_rate = trace.interval is not None
        # How many steps are below the median, and how many not above it, tells whether it still is the median.
        self._median, self._ranks = 0, np.zeros(2, np.int64)
        self.put(slice(0, 0), trace)

    def __getitem__(self, stretch: slice) -> Trace:
        interval = np.asarray(self._interval[stretch]) if self._is_rate else None
        return Trace(np.asarray(self.time[stretch]), np.asarray(self._value[stretch]), interval)

    def put(self, stretch: slice, trace: Trace) -> None:
        """The stretch must keep its first and last time, except at an end of the whole."""
        if trace.interval is None:
            self._ranks += self._ranked(trace.time) - self._ranked(np.asarray(self.time[stretch]))
        else:
            self._interval[stretch] = array("q", trace.interval.astype(np.int64).tobytes())
        self.time[stretch] = array("q", trace.time.astype(np.int64).tobytes())
        self._value[stretch] = array("d", trace.value.astype(np.float64).tobytes())

    def _ranked(self, time: Times) -> Times:
        steps = time[1:] - time[:-1]
        return np.array([np.count_nonzero(steps < self._median), np.count_nonzero(steps <= self._median)])

    def gauge_cadence(self) -> int | None:
        if self._is_rate or len(self.time) < 2:
            return None
        if not self._ranks[0] <= (len(self.time) - 2) // 2 < self._ranks[1]:
            time = np.array(self.time)
            self._median = _lower_median(np.diff(time))
            self._ranks = self._ranked(time)
        return self._median if self._median <= _MAX_CADENCE else None


def _filled_in_turn(traces: Sequence[Trace]) -> Trace:
    """The first trace, and each of the others wherever all before it are silent."""
    if len(traces) == 1:
        return traces[0]
    whole = _Growing(traces[0])
    for other in filter(len, traces[1:]):
        before = bisect_left(whole.time, int(other.begin[0])) - 1
        around = slice(max(before, 0), bisect_right(whole.time, int(other.time[-1])) + 1)
        best = whole[around]
        if len(filled := _filled(best, other, whole.gauge_cadence())) > len(best):
            whole.put(around, filled)
    return whole[:]


def interleave(pieces: Sequence[Trace]) -> Trace:
    """One scraper's copies, whose labels come and go: every reading is kept, once."""
    if len(pieces) == 1 or any(piece.interval is not None for piece in pieces):
        return choose(pieces)
    together = min([_TOGETHER, *(0.4 * piece.cadence for piece in pieces if piece.cadence)])
    return reduce(
        lambda best, other: _joined([best, other.where(_nearest(best.time, other.time)[1] > together)]),
        pieces,
    )


def choose(copies: Sequence[Trace]) -> Trace:
    """The first copy, with its gaps filled from the others. Copies are never added."""
    rates = [copy for copy in copies if copy.interval is not None]
    gauges = [copy for copy in copies if copy.interval is None]
    first, second = (rates, gauges) if copies[0].interval is not None else (gauges, rates)
    best = _filled_in_turn(first)
    if not second:
        return best
    other = _filled_in_turn(second)
    covered = [len(trace) * (trace.cadence or 0) for trace in (best, other)]
    return other if covered[0] < 0.5 * covered[1] else best


def disagree(best: Trace, other: Trace) -> bool:
    """Whether two copies differ, over the time that they share, by more than scrape timing explains."""
    index, distance = _nearest(best.time, other.time)
    shared = distance <= min((best.cadence or 0) / 2, _NEARLY_AT_ONCE)
    if shared.sum() < 3:
        return False
    ours, theirs = best.value[index[shared]], other.value[shared]
    noise = 3 * np.std(ours - theirs) / np.sqrt(shared.sum())
    return bool(abs(ours.mean() - theirs.mean()) > noise + _CONFLICT_SHARE * np.abs([ours, theirs]).mean())


def _on(timeline: Trace, part: Trace) -> tuple[slice, Values, NDArray[np.bool_]]:
    """The stretch of a timeline around a part's life, its values there or NaN, and where it is alive but silent."""
    if part.interval is None or timeline.interval is None:
        cadence = (
            min(filter(None, (part.cadence, timeline.cadence)), default=_TOGETHER)
            if len(part) < 3
            else (part.cadence or _TOGETHER)
        )
        around = slice(*timeline.time.searchsorted([part.time[0] - cadence, part.time[-1] + cadence]))
        time = timeline.time[around]
        index, distance = _nearest(part.time, time)
        inside = (time >= part.time[0]) & (time <= part.time[-1])
        heard = distance <= np.where(inside, GAP_CADENCES, 0.5) * cadence
        return around, np.where(heard, part.value[index], np.nan), inside & ~heard
    origin = part.time[0] - part.interval[0]
    first, last = timeline.time.searchsorted([origin, part.time[-1]])
    around = slice(first, last + 1)
    time, interval = timeline.time[around] - origin, timeline.interval[around]
    begin, knots = time - interval, (part.time - origin).repeat(2)
    knots[::2] -= part.interval

    def within(amount: Values) -> Values:
        running = np.zeros(len(knots))
        running[1:] = amount.cumsum().repeat(2)[:-1]
        return np.interp(time, knots, running) - np.interp(begin, knots, running)

    heard_for = within(part.interval.astype(float))
    alive_for = np.minimum(time, knots[-1]) - np.maximum(begin, 0)
    value = np.where(heard_for > 0.5, within(part.value * part.interval) / interval, np.nan)
    # At the window's ends a part that is scraped out of phase covers only some of the interval.
    for end in {-first, len(timeline) - 1 - first}:
        if 0 <= end < len(value):
            value[end] *= interval[end] / max(heard_for[end], 1)
    return around, value, heard_for < 0.5 * alive_for


def values_at(timeline: Trace, other: Trace) -> Values:
    """Another trace's values at a trace's times, and NaN where it has none."""
    values = np.full(len(timeline), np.nan)
    around, own, _ = _on(timeline, other)
    values[around] = own
    return values


def lives(trace: Trace) -> list[Trace]:
    """Cut a trace at its silences. A container or thread that reports nothing is gone, and no gap in a sum."""
    allowed = 0 if trace.interval is not None else STALE_CADENCES * (trace.cadence or 0)
    cuts = np.flatnonzero(trace.begin[1:] - trace.time[:-1] > allowed) + 1
    return [trace.where(piece) for piece in np.split(np.arange(len(trace)), cuts)] if len(cuts) else [trace]


def combine(parts: Sequence[Trace], adds: str) -> Trace:
    """Sum, average or take the highest of parts. Where a living part is silent the whole is missing."""
    if len(parts) == 1:
        return parts[0]
    longest = sorted(parts, key=len, reverse=True)
    alike = [part for part in longest if (part.interval is None) == (longest[0].interval is None)]
    aligned = all(np.array_equal(part.time, parts[0].time) for part in parts)
    timeline = parts[0] if aligned else _filled_in_turn(alike)
    rule, nothing = {"sum": (np.add, 0.0), "mean": (np.add, 0.0), "max": (np.maximum, -np.inf)}[adds]
    whole = np.full(len(timeline), nothing)
    heard, silent = np.zeros(len(timeline), np.int64), np.zeros(len(timeline), bool)
    for part in parts:
        around, value, quiet = (slice(None), part.value, False) if aligned else _on(timeline, part)
        present = ~np.isnan(value)
        rule(whole[around], value, out=whole[around], where=present)
        heard[around] += present
        silent[around] |= quiet
    if adds != "sum":
        whole = np.where(heard, whole / np.maximum(heard, 1) if adds == "mean" else whole, np.nan)
    combined = replace(timeline, value=whole)
    return combined if aligned else combined.where(~silent & (heard > 0))
