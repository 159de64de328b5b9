"""Two signals paired on the intervals of the coarser one."""

import numpy as np

from telemetry_assets.signals.traces import GAP_CADENCES, Times, Trace, Values

# The mean of an interval that has less than this share of its readings would be a guess.
MIN_SHARE = 0.5


def is_coarser(trace: Trace, other: Trace) -> bool:
    return (trace.cadence or 0) > GAP_CADENCES * (other.cadence or 0)


def middles(trace: Trace) -> Times:
    """The moment that each reading stands for."""
    return trace.time if trace.interval is None else trace.time - trace.interval // 2


def _bounds(clock: Trace, fine: Trace) -> tuple[Times, Times]:
    """The range of `fine`'s readings in each interval of `clock`. Between equal cadences that is the nearest."""
    length = (clock.cadence or 0) if clock.interval is None else clock.interval
    close = clock.time + min(fine.cadence or 0, clock.cadence or 0) // 2
    return np.searchsorted(fine.time, close - length, "right"), np.searchsorted(fine.time, close, "right")


def means_on(clock: Trace, fine: Trace) -> Values:
    """The mean of `fine` over the interval that ends at each of `clock`'s times. NaN where too little is known."""
    if clock is fine or (len(clock) == len(fine) and (clock.time == fine.time).all()):
        return fine.value
    first, last = _bounds(clock, fine)
    readings = last - first
    sums = np.add.reduceat(np.append(fine.value, 0), np.column_stack([first, last]).ravel())[::2]
    expected = (clock.cadence or 0) / (fine.cadence or np.inf)
    return np.where(readings >= max(1, MIN_SHARE * expected), sums / readings.clip(1), np.nan)


def quantiles_on(clock: Trace, fine: Trace, shares: tuple[float, ...]) -> Values:
    """Like `means_on`, with one row per quantile."""
    first, last = _bounds(clock, fine)
    readings = last - first
    starts = np.cumsum(readings) - readings
    values = fine.value[np.repeat(first - starts, readings) + np.arange(readings.sum())]
    ordered = values[np.lexsort((values, np.repeat(np.arange(len(clock)), readings)))]
    if not len(ordered):
        return np.full((len(shares), len(clock)), np.nan)
    places = starts + np.array(shares)[:, None] * (readings - 1)
    return np.where(
        np.isnan(means_on(clock, fine)), np.nan, np.interp(places, np.arange(len(ordered)), ordered)
    )


def in_steps(time: Times, values: Values, step: int, longest_gap: int) -> Values:
    """Spread columns out to equal steps, with NaN in the gaps. A gap is cut to `longest_gap` steps."""
    gaps = time[1:] - time[:-1]
    if gaps.max(initial=0) < GAP_CADENCES * step:
        return values
    places = np.concatenate([[0], ((gaps + step // 2) // step).clip(1, longest_gap).cumsum()])
    spread = np.full((*values.shape[:-1], places[-1] + 1), np.nan)
    spread[..., places] = values
    return spread
