"""Change points, and cycles."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from telemetry_assets.analyses.shared.statistics import Floats, autocorrelation

_MIN_PERIOD_WINDOWS = 3
# The spread of a shorter period says too little about its noise.
_MIN_SETTLED_WINDOWS = 20
# The median absolute difference of neighbouring normal readings, in standard deviations.
_MEDIAN_STEP = 0.954
# Neighbouring readings are alike, so their differences understate the noise.
_SMOOTHNESS = 1.3
# A change is more than noise if its jump, or its shift, is this many standard errors of such jumps or shifts.
_STANDS_OUT = 6
# Or if the two periods' means are this many of their own standard deviations apart.
_SEPARATED = 5
_MIN_CYCLES = 4
_MIN_CYCLE_STEPS = 3
_MIN_STRENGTH = 0.4
_NEARLY_AS_HIGH = 0.85


class Cycle(NamedTuple):
    steps: float
    strength: float


def _without_gaps(rows: Floats) -> Floats:
    """Hold each row's last value through a gap, so that a gap is never a change."""
    missing = np.isnan(rows)
    if not missing.any():
        return rows
    latest = np.maximum.accumulate(np.where(missing, 0, np.arange(rows.shape[1])), axis=1)
    return np.take_along_axis(rows, np.maximum(latest, (~missing).argmax(1)[:, None]), axis=1)


def change_points(rows: Floats, notable: Floats) -> list[int]:
    """The columns at which new periods begin. `notable` is the smallest shift that matters in each row."""
    rows = _without_gaps(rows)
    moves = np.ptp(rows, axis=1) >= notable
    if not moves.any():
        return []
    from ruptures import KernelCPD  # These are slow to import, and a steady machine does not need them.
    from scipy.ndimage import median_filter

    rows, notable = rows[moves], notable[moves]
    noise = _SMOOTHNESS * np.median(np.abs(rows[:, 1:] - rows[:, :-1]), axis=1) / _MEDIAN_STEP
    rows = median_filter(rows, (1, 3), mode="mirror")  # This keeps a step and removes a lone spike.
    scaled = (rows - rows.mean(1, keepdims=True)) / np.maximum(noise, notable / 4)[:, None]
    penalty = (len(rows) + 3) * np.log(rows.shape[1])
    search = KernelCPD("linear", min_size=_MIN_PERIOD_WINDOWS)
    ends = search.fit_predict(np.ascontiguousarray(scaled.T), pen=penalty)
    return _notable_only(rows / notable[:, None], [0, *map(int, ends)])


def _notable_only(rows: Floats, edges: list[int]) -> list[int]:
    """Join neighbouring periods, the most alike first, until each pair differs by 1 or more in some row."""
    totals = np.concatenate([np.zeros((len(rows), 1)), rows.cumsum(1)], axis=1)
    while len(edges) > 2:
        shifts = np.abs(np.diff(np.diff(totals[:, edges]) / np.diff(edges))).max(0)
        if shifts.min() >= 1:
            break
        del edges[shifts.argmin() + 1]
    return edges[1:-1]


def beyond_noise(rows: Floats, notable: Floats, edges: Sequence[int], fixed: set[int]) -> list[int]:
    """Join neighbouring periods that slow noise could have parted, the most alike first. `fixed` edges stay.

    Slow noise wanders far from its mean, but it neither jumps nor settles at a new level.
    """
    if fixed.issuperset(edges[1:-1]):
        return list(edges)
    rows, span = _without_gaps(rows) / notable[:, None], _MIN_PERIOD_WINDOWS
    usual_jump = np.median(np.abs(rows[:, span:] - rows[:, :-span]), axis=1) * 2**0.5 / _MEDIAN_STEP
    usual_step = np.median(np.abs(np.diff(rows)), axis=1) / _MEDIAN_STEP

    @cache
    def strength(start: int, edge: int, stop: int) -> float:
        """1 or more for a change that stands."""
        if edge in fixed:
            return np.inf
        before, after = rows[:, start:edge], rows[:, edge:stop]
        shift = np.abs(after.mean(1) - before.mean(1))
        jump = np.abs(np.median(after[:, :span], axis=1) - np.median(before[:, -span:], axis=1))
        variance = np.maximum(before.var(1), after.var(1)).clip(1e-12)
        # Readings that move by little of their spread from one to the next are worth few independent ones.
        memory = (1 - usual_step**2 / variance).clip(0, 1 - 1e-9)
        independent = min(edge - start, stop - edge) * (1 - memory) / (1 + memory)
        tests = [jump / usual_jump.clip(1e-6) / _STANDS_OUT]
        if min(edge - start, stop - edge) >= _MIN_SETTLED_WINDOWS:
            errors = np.sqrt(2 * variance / independent)
            tests += [shift / np.sqrt(variance) / _SEPARATED, shift / errors / _STANDS_OUT]
        return float(np.minimum(np.max(tests, axis=0), shift).max())

    kept = list(edges)
    while strengths := [strength(*kept[at : at + 3]) for at in range(len(kept) - 2)]:
        if min(strengths) >= 1:
            break
        del kept[int(np.argmin(strengths)) + 1]
    return kept


def find_cycle(values: Floats) -> Cycle | None:
    """The shortest lag at which the autocorrelation peaks after a trough, if it peaks again at twice that lag."""
    steps, present = np.arange(len(values)), ~np.isnan(values)
    reach = len(values) // _MIN_CYCLES
    if reach < _MIN_CYCLE_STEPS or np.nanmax(values) - np.nanmin(values) <= 1e-9 * np.abs(np.nanmax(values)):
        return None
    time = steps - steps[present].mean()
    trend = time * (time[present] @ values[present]) / (time[present] @ time[present])
    similarity = autocorrelation(values - trend) * len(values) / (len(values) - steps)
    lags = steps[_MIN_CYCLE_STEPS : reach + 1]
    height, trough = similarity[lags], np.minimum.accumulate(similarity)[lags]
    is_peak = (height >= similarity[lags - 1]) & (height > similarity[lags + 1]) & (trough < 0)
    if not is_peak.any():
        return None
    highest = height[is_peak].max()
    lag = int(lags[is_peak & (height >= min(highest, _NEARLY_AS_HIGH * highest))][0])
    # Smooth noise has chance peaks too: Bartlett's standard error, from the lags up to the first crossing of zero.
    chance = np.sqrt((1 + 2 * (similarity[1 : (similarity < 0).argmax()] ** 2).sum()) / present.sum())
    slack = max(1, lag // 10)
    again = 2 * lag - slack + int(similarity[2 * lag - slack : 2 * lag + slack + 1].argmax())
    strength = float(similarity[lag])
    if strength < max(_MIN_STRENGTH, 3.5 * chance) or similarity[again] < max(
        _MIN_STRENGTH / 2, 2.5 * chance
    ):
        return None
    return Cycle((_summit(similarity, lag) + _summit(similarity, again)) / 3, min(1.0, strength))


def _summit(curve: Floats, at: int) -> float:
    """Where the parabola through a peak and its neighbours is highest."""
    before, top, after = curve[at - 1 : at + 2]
    bend = before - 2 * top + after
    return at + (float(np.clip((before - after) / (2 * bend), -0.5, 0.5)) if bend < 0 else 0)
