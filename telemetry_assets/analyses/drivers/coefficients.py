"""Correlation statistics for many pairs of series at once.

`x` and `y` hold one pair per row, in equal steps of time. Both are NaN wherever either is missing.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from telemetry_assets.analyses.shared.statistics import Floats, correlation_interval, correlation_p_value
from telemetry_assets.signals.traces import equal_runs

MAX_LAG_STEPS = 60
# Lags whose coefficients are this close are ties, as whole periods are; the shortest wins.
_LAG_TIE = 0.02
# The best of some hundred lags must stand this many standard errors out to be more than luck.
_LAG_SIGNIFICANCE = 3.3
_MIN_LAG_PEARSON = 0.3
# The last 13 of a float's 53 bits, which leaves about 12 digits.
_ROUNDING = 2**13
HIGH = 0.6
_WEAK_WITHIN = 0.5
# The best split of an even spread explains 0.75 of its variance, and of a sine wave 0.81.
_SEPARATED = 0.85
_MIN_CLUSTER_SIZE = 5

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]


def _centred(values: Floats, present: Mask) -> Floats:
    """Deviations from the row's mean with unit length, and zero where absent. A constant row is NaN."""
    filled = np.where(present, values, 0)
    n = present.sum(1, keepdims=True).clip(1)
    mean = filled.sum(1, keepdims=True) / n
    filled -= mean
    filled *= present
    length = np.sqrt(np.einsum("ij,ij->i", filled, filled))[:, None]
    filled /= np.where(length > 1e-9 * np.abs(mean) * np.sqrt(n), length, np.nan)
    return filled


def pearson(x: Floats, y: Floats, present: Mask) -> Floats:
    return np.einsum("ij,ij->i", _centred(x, present), _centred(y, present)).clip(-1, 1)


def _ranks(values: Floats, present: Mask) -> Floats:
    """Values that differ only by rounding error tie. Absent values rank last."""
    bits = np.where(present, values, np.inf).view(np.int64)
    rounded = ((bits + _ROUNDING // 2) & -_ROUNDING).view(float)
    # SciPy's `rankdata` sorts stably, which takes eight times as long, and ties need no order.
    order = (rounded.argsort(1) + np.arange(len(values))[:, None] * values.shape[1]).ravel()
    firsts, sizes = equal_runs(rounded.ravel()[order].reshape(values.shape))
    ranks = np.empty(values.size)
    ranks[order] = (firsts % values.shape[1] + (sizes + 1) / 2).repeat(sizes)
    return ranks.reshape(values.shape)


def _over_lags(x: Floats, y: Floats, present: Mask, of_pair: Rows) -> tuple[Floats, Floats]:
    """The effective N, and r with `y` delayed by -L to L steps, from rows that are `_centred`.

    `y` and `present` have only their distinct rows, and `of_pair` says which goes with each row of `x`.
    """
    n = present.sum(1, keepdims=True)[of_pair]
    reach = max(1, int(n.max()) // 4)
    size = fft.next_fast_len(x.shape[1] + reach, real=True)
    x32, y32 = x.astype(np.float32), y.astype(np.float32)
    of_x, of_y, of_present, of_x2, of_y2 = (
        fft.rfft(rows, size) for rows in (x32, y32, present.astype(np.float32), x32**2, y32**2)
    )

    def shifted_sums(first: Floats, second: Floats, lags: NDArray[np.int64] | slice) -> Floats:
        return fft.irfft(first.conj() * second, size)[:, lags]

    # Bartlett's formula, over the lags at which both series stand out from noise.
    later = slice(1, reach + 1)
    shared = shifted_sums(of_x, of_x, later) * shifted_sums(of_y, of_y, later)[of_pair]
    counts = (np.abs(shared) > 4 / n) & (np.arange(1, reach + 1) <= n // 4)
    counts[:, 0] = True
    n_effective = n[:, 0] / (1 + 2 * (shared * counts).sum(1, dtype=float)).clip(1)

    lags = np.arange(-min(reach, MAX_LAG_STEPS), min(reach, MAX_LAG_STEPS) + 1)
    overlap = shifted_sums(of_x2, of_present[of_pair], lags) * shifted_sums(of_present, of_y2, lags)[of_pair]
    usable = (overlap > 0.1) & (np.abs(lags) <= n // 4)
    by_lag = shifted_sums(of_x, of_y[of_pair], lags) / np.sqrt(overlap.clip(0.1))
    return n_effective, np.where(usable, by_lag, 0).clip(-1, 1)


def _best_lag(by_lag: Floats, n_effective: Floats) -> tuple[Floats, Floats]:
    lags = np.arange(by_lag.shape[1]) - by_lag.shape[1] // 2
    size = np.abs(by_lag)
    around = np.pad(size, ((0, 0), (1, 1)))
    peaks = (size >= around[:, :-2]) & (size >= around[:, 2:])
    peaks &= size >= size.max(1, keepdims=True) - _LAG_TIE
    best = np.where(peaks, np.abs(lags), np.inf).argmin(1)
    r = by_lag[np.arange(len(best)), best].astype(float)
    z = np.arctanh(np.abs(r).clip(max=1 - 1e-9)) * np.sqrt((n_effective - 3).clip(1))
    stands_out = (z > _LAG_SIGNIFICANCE) & (np.abs(r) >= _MIN_LAG_PEARSON)
    return np.where(stands_out, lags[best], np.nan), np.where(stands_out, r.round(4), np.nan)


def cluster_split(y: Floats) -> Floats:
    """The highest value of each row's lower cluster, or NaN where it does not fall into two."""
    ordered = np.sort(y, axis=1)
    n = (~np.isnan(y)).sum(1, keepdims=True)
    below = np.arange(1, y.shape[1] + 1)
    sums = _centred(ordered, below <= n).cumsum(1)
    large_enough = (below >= _MIN_CLUSTER_SIZE) & (n - below >= _MIN_CLUSTER_SIZE)
    explained = np.where(large_enough, sums**2 * n / (below * (n - below)).clip(1), 0)
    best = np.arange(len(y)), explained.argmax(1)
    return np.where(explained[best] >= _SEPARATED, ordered[best], np.nan)


def _within_clusters(x: Floats, y: Floats, r: Floats, split: Floats) -> dict[str, Floats | Mask]:
    low, high = np.full((2, len(r)), np.nan)
    if (two := (np.abs(r) >= HIGH) & ~np.isnan(split)).any():
        x, y, border = x[two], y[two], split[two, None]
        low[two], high[two] = pearson(x, y, y <= border), pearson(x, y, y > border)
    # A cluster in which one signal is constant shows no relation either.
    within = np.fmax(np.sign(r) * low, np.sign(r) * high)
    return {
        "two_clusters": two & ~(within >= _WEAK_WITHIN),
        "pearson_low_cluster": low,
        "pearson_high_cluster": high,
    }


def correlate(x: Floats, y: Floats) -> dict[str, Floats | Mask]:
    """The statistics of `energy_correlations` by column, with the lag in steps."""
    # A power signal is paired with each of its machine's metrics in turn, and is worked on once.
    bits = y.view(np.int64)
    is_new = np.append(True, (bits[1:] != bits[:-1]).any(1))
    targets, of_pair = y[is_new], is_new.cumsum() - 1
    known = ~np.isnan(targets)
    present = known[of_pair]
    centred = _centred(x, present), _centred(targets, known)
    r = np.einsum("ij,ij->i", centred[0], centred[1][of_pair]).clip(-1, 1)
    for rows in centred:
        rows[np.isnan(rows[:, 0])] = 0
    n_effective, by_lag = _over_lags(*centred, known, of_pair)
    n_effective = np.where(np.isnan(r), np.nan, n_effective.clip(2).round(2))
    low, high = correlation_interval(r, n_effective)
    lag, lag_pearson = _best_lag(by_lag, n_effective)
    ranks = _centred(_ranks(x, present), present), _centred(_ranks(targets, known), known)
    return {
        "pearson": r,
        "spearman": np.einsum("ij,ij->i", ranks[0], ranks[1][of_pair]).clip(-1, 1),
        "p_value": correlation_p_value(r, n_effective),
        "n": present.sum(1),
        "n_effective": n_effective,
        "low": low,
        "high": high,
        "lag_steps": lag,
        "lag_pearson": lag_pearson,
        **_within_clusters(x, y, r, cluster_split(targets)[of_pair]),
    }
