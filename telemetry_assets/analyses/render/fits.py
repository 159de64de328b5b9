"""Which distribution a metric's readings follow, if any.

Readings are many and not independent, so a p-value would reject every family. The test is practical: the
largest gap between the fitted and the observed cumulative share (the Kolmogorov-Smirnov distance).
"""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

MIN_READINGS = 50
_MIN_VALUES = 5
_GOOD_DISTANCE = 0.03
# Divided by the root of N: the distance that chance exceeds once in a hundred (Lilliefors).
_CHANCE_DISTANCE = 1.03
# Evenly spaced quantiles stand in for the readings where a fit has to iterate.
_QUANTILES = 2000
_MIXTURE = "two normals"


@dataclass(frozen=True)
class Fit:
    distribution: str
    parameters: dict[str, float]
    cumulative: Callable[[np.ndarray], Any]

    @property
    def text(self) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in self.parameters.items())


@dataclass(frozen=True)
class Fits:
    """`ranked` has each fit and its distance, best first. One family that fits goes before a mixture."""

    ranked: list[tuple[Fit, float]]
    limit: float
    n: int

    def rows(self, metric: str) -> Iterator[dict[str, Any]]:
        for rank, (fit, distance) in enumerate(self.ranked):
            parameters = {name: float(f"{value:.6g}") for name, value in fit.parameters.items()}
            yield {
                "metric": metric,
                "distribution": fit.distribution,
                "parameters": json.dumps(parameters),
                "ks_distance": distance,
                "ks_limit": self.limit,
                "fits": distance <= self.limit,
                "best": rank == 0,
                "n": self.n,
            }


def fit_distributions(readings: np.ndarray) -> Fits | None:
    """None where there are too few readings, or too few different ones."""
    readings = np.sort(readings)
    values, counts = np.unique(readings, return_counts=True)
    if len(readings) < MIN_READINGS or len(values) < _MIN_VALUES or readings.std() < 1e-6 * values[-1]:
        return None
    # A reading stands for all that rounds to it, so whole degrees are compared at the half degrees.
    rounding = np.diff(values).min() / 2
    through = np.cumsum(counts) / len(readings)
    places = np.concatenate([values - rounding, values + rounding])
    observed = np.concatenate([through - counts / len(readings), through])
    limit = max(_GOOD_DISTANCE, _CHANCE_DISTANCE / len(readings) ** 0.5)
    with warnings.catch_warnings(action="ignore"):  # A poor fit shows in its distance.
        fits = _candidates(readings, rounding)
        ranked = [(fit, float(np.abs(fit.cumulative(places) - observed).max())) for fit in fits]
    ranked.sort(key=lambda pair: (pair[1] > limit or pair[0].distribution == _MIXTURE, pair[1]))
    return Fits(ranked, limit, len(readings))


def _candidates(readings: np.ndarray, rounding: float) -> Iterator[Fit]:
    from scipy import stats

    mean, sd = stats.norm.fit(readings)
    yield Fit("normal", {"mean": mean, "sd": sd}, stats.norm(mean, sd).cdf)
    low, high = readings[0] - rounding, readings[-1] + rounding
    yield Fit("uniform", {"low": low, "high": high}, stats.uniform(low, high - low).cdf)
    quantiles = np.quantile(readings, (np.arange(_QUANTILES) + 0.5) / _QUANTILES, method="inverted_cdf")
    if quantiles[0] == quantiles[-1]:
        return
    yield _two_normals(quantiles, max(rounding / 2, sd / 1000))
    if readings[0] > 0:
        sigma, _, median = stats.lognorm.fit(readings, floc=0)
        yield Fit("lognormal", {"mu": np.log(median), "sigma": sigma}, stats.lognorm(sigma, 0, median).cdf)
        for name, family, sample in (
            ("gamma", stats.gamma, readings),
            ("Weibull", stats.weibull_min, quantiles),
        ):
            with suppress(ValueError, stats.FitError):  # The solvers can fail on readings that barely vary.
                shape, _, scale = family.fit(sample, floc=0)
                yield Fit(name, {"shape": shape, "scale": scale}, family(shape, 0, scale).cdf)


def _two_normals(readings: np.ndarray, min_sd: float) -> Fit:
    """An idle and a busy mode."""
    from scipy.stats import norm
    from sklearn.mixture import GaussianMixture

    fit = GaussianMixture(2, reg_covar=min_sd**2, tol=1e-5, random_state=0).fit(readings[:, None])
    modes = np.column_stack([fit.weights_, fit.means_.ravel(), np.sqrt(fit.covariances_.ravel())])
    low, high = modes[fit.means_.ravel().argsort()].round(12)
    names = ("low_share", "low_mean", "low_sd", "high_mean", "high_sd")
    parameters = dict(zip(names, (*low, *high[1:]), strict=True))
    return Fit(
        _MIXTURE, parameters, lambda x: sum(share * norm.cdf(x, mean, sd) for share, mean, sd in modes)
    )
