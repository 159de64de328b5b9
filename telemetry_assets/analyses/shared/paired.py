"""An entity's signals side by side at their native cadence, and their correlation, gathered batch by batch."""

from collections.abc import Mapping

import numpy as np

from telemetry_assets.signals.traces import Trace


def _values_at(signal: Trace, times: np.ndarray) -> np.ndarray:
    """Put each reading at the nearest of `times`, if within half their cadence. Other places are NaN."""
    if np.array_equal(signal.time, times):
        return signal.value
    nearest = np.searchsorted(times[:-1] + np.diff(times) // 2, signal.time)
    close = np.abs(signal.time - times[nearest]) <= (np.median(np.diff(times)) / 2 if len(times) > 1 else 0)
    values = np.full(len(times), np.nan)
    values[nearest[close]] = signal.value[close]
    return values


def side_by_side(signals: Mapping[int, Trace], width: int) -> np.ndarray:
    """One row per metric, by position, and one column per time of the signal with the most readings."""
    times = max((signal.time for signal in signals.values()), key=len)
    matrix = np.full((width, len(times)), np.nan)
    for position, signal in signals.items():
        matrix[position] = _values_at(signal, times)
    return matrix


class Correlations:
    """Pearson's r between metrics, each pair over the moments at which both have a value.

    `centres` are approximate means of the metrics. Sums of squares about zero would lose every digit of a large,
    nearly constant value.
    """

    def __init__(self, centres: np.ndarray) -> None:
        self._centres = centres[:, None]
        self.counts, self._sums, self._squares, self._products = np.zeros((4, len(centres), len(centres)))

    def add(self, matrix: np.ndarray) -> None:
        """`matrix` has one row per metric, with NaN for a missing value."""
        values = matrix - self._centres
        present = (~np.isnan(values)).astype(float)
        values[present == 0] = 0
        self.counts += present @ present.T
        self._sums += values @ present.T
        self._squares += values**2 @ present.T
        self._products += values @ values.T

    def pearson(self) -> np.ndarray:
        """NaN for a pair with fewer than three values, or where one of the two is constant."""
        with np.errstate(all="ignore"):
            spread = self._squares - self._sums**2 / self.counts
            spread = np.where((spread > 1e-10 * self._squares) & (self.counts >= 3), spread, np.nan)
            covariance = self._products - self._sums * self._sums.T / self.counts
            return (covariance / np.sqrt(spread * spread.T)).clip(-1, 1)
