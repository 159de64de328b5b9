"""Do some estimates, each with its own error, come from one population or from several apart?"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

_MAX_TIERS = 4
_ROUNDS = 40
# Beyond the Bayesian information criterion, so that a small farm needs more than a lucky gap.
_EXTRA_PENALTY = 4.0
# In standard deviations: tiers closer than the first blend, and those further than the second are apart.
_BLENDED, _APART = 3.0, 6.0
# A few hosts that outrun all others are no reference for the farm.
_MIN_FAST_SHARE = 0.05


class _Mixture(NamedTuple):
    centres: np.ndarray
    spread: float
    log_densities: np.ndarray

    @property
    def score(self) -> float:
        """Lower is better."""
        tiers, count = self.log_densities.shape
        penalty = (tiers - 1) * (2 * np.log(count) + _EXTRA_PENALTY)
        return float(penalty - 2 * np.logaddexp.reduce(self.log_densities, axis=0).sum())


def upper_tiers(values: np.ndarray, errors: np.ndarray, min_step: float) -> np.ndarray:
    """Mark the values above the lowest clear step. One population, however wide or skewed, marks none."""
    mixture = best = _fit(values, errors, np.array([np.median(values)]))
    for tiers in range(2, min(_MAX_TIERS, len(values)) + 1):
        worst = values[np.logaddexp.reduce(mixture.log_densities, axis=0).argmin()]
        starts = (np.append(mixture.centres, worst), np.quantile(values, (np.arange(tiers) + 0.5) / tiers))
        mixture = min((_fit(values, errors, start) for start in starts), key=lambda fit: fit.score)
        best = min(best, mixture, key=lambda fit: fit.score)
    centre = best.centres[best.log_densities.argmax(axis=0)]
    deviation = float(np.hypot(best.spread, np.median(errors)))
    for low, high in pairwise(np.unique(centre)):
        upper = centre > low
        if 1 - upper.mean() < _MIN_FAST_SHARE or high - low < max(min_step, _BLENDED * deviation):
            continue
        if high - low >= _APART * deviation or _has_valley(values, low, high):
            return upper
    return np.zeros(len(values), dtype=bool)


def _fit(values: np.ndarray, errors: np.ndarray, centres: np.ndarray) -> _Mixture:
    """Expectation-maximization for normal tiers that share one true spread, seen through known errors."""
    distance = np.abs(values - centres[:, None])
    membership = (distance.argmin(axis=0) == np.arange(len(centres))[:, None]) + 1e-12
    variance = errors**2
    for _ in range(_ROUNDS):
        centres = (membership * values / variance).sum(axis=1) / (membership / variance).sum(axis=1)
        squares = (values - centres[:, None]) ** 2
        spread = max(0.0, np.average((membership * squares).sum(axis=0) - errors**2, weights=variance**-2))
        variance = spread + errors**2
        log_densities = np.log(membership.mean(axis=1))[:, None] - (squares / variance + np.log(variance)) / 2
        membership = np.exp(log_densities - np.logaddexp.reduce(log_densities, axis=0)) + 1e-12
    return _Mixture(centres, float(np.sqrt(spread)), log_densities)


def _has_valley(values: np.ndarray, low: float, high: float) -> bool:
    """Whether somewhere between two centres the values are at most half as dense as at either."""
    places = np.linspace(low, high, 7)
    near = (np.abs(values - places[:, None]) <= (high - low) / 6).sum(axis=1)
    return bool(2 * near[2:-2].min() <= min(near[0], near[-1]))
