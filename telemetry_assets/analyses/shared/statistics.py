"""Uncertainty for readings that follow one another in time, and so are not independent.

Arrays hold one series per row, in equal steps, with NaN where a reading is missing. One series may be a
plain vector.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

Z_95 = 1.959964


class Estimate(NamedTuple):
    """`standard_error` is None with fewer than three readings."""

    mean: float | None
    standard_error: float | None
    n: int
    n_effective: float


def autocorrelation(rows: ArrayLike) -> Floats:
    """Each row's correlation with itself at lags 0, 1, 2 and on. A constant row gives zeros."""
    values = np.asarray(rows, dtype=float)
    present = np.isfinite(values)
    filled = np.where(present, values, 0)
    mean = filled.sum(-1, keepdims=True) / np.maximum(present.sum(-1, keepdims=True), 1)
    steps = values.shape[-1]
    size = 2 ** math.ceil(math.log2(max(2 * steps, 2)))
    spectrum = np.fft.rfft(np.where(present, filled - mean, 0), size)
    covariance = np.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[..., :steps]
    variance = covariance[..., :1]
    varies = variance > 1e-24 * steps * mean**2
    return np.divide(covariance, variance, out=np.zeros_like(covariance), where=varies)


def effective_n(rows: ArrayLike) -> Floats:
    """How many independent readings would determine each row's mean as well: from 1 to the number present.

    The autocorrelation is summed up to the lag at which it first stops being positive.
    """
    n = np.isfinite(np.asarray(rows, dtype=float)).sum(-1)
    later = autocorrelation(rows)[..., 1:]
    inflation = 1 + 2 * (later * np.logical_and.accumulate(later > 0, axis=-1)).sum(-1)
    return np.minimum(np.maximum(n / inflation, 1), n)


def mean_estimate(values: ArrayLike) -> Estimate:
    """The mean of one series, with a standard error that allows for its autocorrelation."""
    series = np.asarray(values, dtype=float)
    present = series[np.isfinite(series)]
    if present.size < 3:
        return Estimate(float(present.mean()) if present.size else None, None, present.size, present.size)
    independent = float(effective_n(series))
    # The readings' own spread understates the true one by the share that went into their mean.
    error = present.std() / math.sqrt(max(independent - 1, 1))
    return Estimate(float(present.mean()), float(error), present.size, independent)


def correlation_interval(r: ArrayLike, n_effective: ArrayLike) -> tuple[Floats, Floats]:
    """Fisher's 95% interval. With three independent readings or fewer it is all of -1 to 1."""
    centre = np.arctanh(np.clip(np.asarray(r, dtype=float), -1 + 1e-15, 1 - 1e-15))
    half = Z_95 / np.sqrt(np.maximum(np.asarray(n_effective, dtype=float) - 3, 1e-9))
    return np.tanh(centre - half), np.tanh(centre + half)


def correlation_p_value(r: ArrayLike, n_effective: ArrayLike) -> Floats:
    """The two-sided probability of so large a coefficient between unrelated series."""
    from scipy.special import betainc  # SciPy is slow to import.

    freedom = np.maximum(np.asarray(n_effective, dtype=float) - 2, 1e-9)
    return betainc(freedom / 2, 0.5, np.clip(1 - np.square(r), 0, 1))
