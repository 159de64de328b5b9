"""Which distribution a metric's readings follow, if any.

Readings are many and not independent, so a p-value would reject every family. The test is practical: the
largest gap between the fitted and the observed cumulative share (the Kolmogorov-Smirnov distance).
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammainc, ndtr, polygamma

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
    cumulative: Callable[[np.ndarray], np.ndarray]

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
    ranked = [
        (fit, float(np.abs(fit.cumulative(places) - observed).max()))
        for fit in _candidates(readings, rounding)
    ]
    ranked.sort(key=lambda pair: (pair[1] > limit or pair[0].distribution == _MIXTURE, pair[1]))
    return Fits(ranked, limit, len(readings))


def _candidates(readings: np.ndarray, rounding: float) -> list[Fit]:
    mean, sd = float(readings.mean()), float(readings.std())
    low, high = float(readings[0] - rounding), float(readings[-1] + rounding)
    quantiles = readings[((np.arange(_QUANTILES) + 0.5) * len(readings) / _QUANTILES).astype(int)]
    fits = [
        Fit("normal", {"mean": mean, "sd": sd}, lambda x: ndtr((x - mean) / sd)),
        Fit("uniform", {"low": low, "high": high}, lambda x: ((x - low) / (high - low)).clip(0, 1)),
    ]
    if quantiles[0] < quantiles[-1]:
        fits.append(_two_normals(quantiles, max(rounding / 2, sd / 1000)))
        fits += [_lognormal(readings), _gamma(readings), _weibull(quantiles)] if readings[0] > 0 else []
    return fits


def _lognormal(readings: np.ndarray) -> Fit:
    mu, sigma = float(np.log(readings).mean()), float(np.log(readings).std())
    return Fit("lognormal", {"mu": mu, "sigma": sigma}, lambda x: ndtr((np.log(x.clip(1e-300)) - mu) / sigma))


def _gamma(readings: np.ndarray) -> Fit:
    skew = np.log(readings.mean()) - np.log(readings).mean()
    shape = (3 - skew + np.sqrt((skew - 3) ** 2 + 24 * skew)) / (12 * skew)
    shape -= (np.log(shape) - digamma(shape) - skew) / (1 / shape - polygamma(1, shape))
    scale = readings.mean() / shape
    return Fit("gamma", {"shape": shape, "scale": scale}, lambda x: gammainc(shape, x.clip(0) / scale))


def _weibull(readings: np.ndarray) -> Fit:
    """Bisect the likelihood equation of the shape, which rises steadily."""
    logs = np.log(readings / readings[-1])
    low, high = 0.01, 1000.0
    for _ in range(30):
        shape = (low * high) ** 0.5
        rising = np.average(logs, weights=np.exp(shape * logs)) - logs.mean() > 1 / shape
        low, high = (low, shape) if rising else (shape, high)
    scale = readings[-1] * np.exp(shape * logs).mean() ** (1 / shape)

    def cumulative(x: np.ndarray) -> np.ndarray:
        return -np.expm1(-np.exp((shape * np.log(x.clip(1e-300) / scale)).clip(max=10)))

    return Fit("Weibull", {"shape": shape, "scale": scale}, cumulative)


def _two_normals(readings: np.ndarray, narrowest: float) -> Fit:
    """An idle and a busy mode, by expectation-maximization from a split at the mean."""
    upper = readings > readings.mean()
    membership = np.stack([~upper, upper]) + 1e-12
    for _ in range(80):
        share = membership.mean(axis=1, keepdims=True)
        mean = (membership * readings).mean(axis=1, keepdims=True) / share
        variance = (membership * (readings - mean) ** 2).mean(axis=1, keepdims=True) / share
        sd = np.sqrt(variance).clip(narrowest)
        density = share / sd * np.exp(-(((readings - mean) / sd) ** 2) / 2) + 1e-300
        membership = density / density.sum(axis=0)
    names = ("low_share", "low_mean", "low_sd", "high_mean", "high_sd")
    parameters = np.concatenate([share[0], mean[0], sd[0], mean[1], sd[1]]).round(12).tolist()
    return Fit(
        _MIXTURE,
        dict(zip(names, parameters, strict=True)),
        lambda x: (share * ndtr((x - mean) / sd)).sum(axis=0),
    )
