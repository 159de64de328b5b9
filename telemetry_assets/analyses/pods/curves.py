"""Small physical models of a quantity against the replica count, and their blend.

A family is a set of candidate curves, spread evenly over its parameters' plausible range. In logarithms,

    measurement = curve + level + drift + noise

where drift is a random walk along the count: what the family gets wrong grows with the distance from a
measurement. Candidates are weighed by their likelihood, so a knee that the data cannot place stays
uncertain. Families are weighed by their errors when each count is left out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
# Takes counts (n) and the largest measured count; gives one row per candidate (candidates x n), up to a factor.
Family = Callable[[Array, float], Array]

MIN_COUNTS = 3
COVERAGE = 0.9
_CANDIDATES = 768
_DRAWS = 3000
# Relative sizes to average over: the scatter between trials, and the drift over a factor of e in replicas.
_NOISE, _DRIFT = (
    axis.ravel() for axis in np.meshgrid([0.003, 0.007, 0.015, 0.03, 0.06, 0.12], [0.005, 0.02, 0.06, 0.2])
)
# Before any data: trials repeat to within a few percent, and a family is wrong by about as much.
_PRIOR = -0.5 * (np.log(_NOISE / 0.015) / 1.2) ** 2 - 0.5 * (np.log(_DRIFT / 0.03) / 1.5) ** 2
# Errors below this are luck, and must not hand one family all the weight.
_ERROR_FLOOR = 0.003
# Weights fall with this power of a family's error. At 2, poor families blur the blend.
_ERROR_POWER = 4
# Far past the measurements every family may be wrong. This times the squared log distance is a further SD.
_REMOTENESS = 0.04


def _spread(dimension: int, low: float, high: float) -> Array:
    """A column of parameter values, even on a log scale and even jointly with other dimensions."""
    stride = np.sqrt((2, 3, 5, 7)[dimension])
    return low * (high / low) ** (np.arange(1, _CANDIDATES + 1)[:, None] * stride % 1)


def _or_zero(values: Array, every: int) -> Array:
    """Switch a term off in some candidates, since a system may lack it altogether."""
    return np.where(np.arange(_CANDIDATES)[:, None] % every == 0, 0.0, values)


def scalability_law(replicas: Array, largest: float) -> Array:
    """A request's cycle time under contention and crosstalk: Gunther's Universal Scalability Law."""
    contention = _or_zero(_spread(0, 0.02 / largest, 1.3), 7)
    crosstalk = _or_zero(_spread(1, 0.01 / largest**2, 0.15), 3)
    return 1 + contention * (replicas - 1) + crosstalk * replicas * (replicas - 1)


def bottleneck(replicas: Array, largest: float) -> Array:
    """Cycle time is flat until a resource fills, then grows with the count, and faster if sharing costs."""
    knee, sharpness = _spread(0, 0.7, 6 * largest), _spread(1, 2, 100)
    overhead = _or_zero(_spread(2, 0.02, 0.35), 2)
    load = replicas / knee
    return (1 + load**sharpness) ** (1 / sharpness) * np.maximum(load, 1) ** overhead


def closed_queue(replicas: Array, largest: float) -> Array:
    """Cycle time of clients that take turns at one server, by exact mean value analysis."""
    demand = _spread(0, 1 / (6 * largest), 1).ravel()
    queue, cycles = np.zeros(_CANDIDATES), {}
    wanted = set(replicas)
    for clients in range(1, int(replicas.max()) + 1):
        waited = demand * (1 + queue)
        cycle = waited + 1 - demand
        queue = clients * waited / cycle
        if clients in wanted:
            cycles[clients] = cycle
    return np.column_stack([cycles[int(count)] for count in replicas])


def sharing(replicas: Array, largest: float) -> Array:
    """A pod's own part plus its share of a fixed whole, such as mapped libraries or a fixed load."""
    return 1 + _spread(0, 0.005, 200) / replicas


def interpolation(replicas: Array, largest: float) -> Array:
    """A power law, which the drift bends through the measurements."""
    return replicas ** np.linspace(-1.5, 1.5, 121)[:, None]


def _as_latency(cycle: Family) -> Family:
    """The cycle less a fixed pause. A negative pause stands for a timer that sees part of the wait."""

    def latency(replicas: Array, largest: float) -> Array:
        pause = _or_zero(1 - _spread(3, 0.03, 8), 5)
        return cycle(replicas, largest) - pause * cycle(np.ones(1), largest)

    return latency


def _as_rate(cycle: Family) -> Family:
    return lambda replicas, largest: replicas / cycle(replicas, largest)


def _as_pace(cycle: Family) -> Family:
    return lambda replicas, largest: 1 / cycle(replicas, largest)


def _above_idle(cycle: Family) -> Family:
    """An idle level plus a part that follows throughput."""
    return lambda replicas, largest: _spread(3, 0.05, 100) + _as_rate(cycle)(replicas, largest)


def _families(form: Callable[[Family], Family], **others: Family) -> dict[str, Family]:
    cycles = {"scalability law": scalability_law, "bottleneck": bottleneck, "closed queue": closed_queue}
    return {name: form(cycle) for name, cycle in cycles.items()} | others | {"interpolation": interpolation}


THROUGHPUT = _families(_as_rate)
LATENCY = _families(_as_latency, sharing=sharing)
CPU = _families(_as_pace, sharing=sharing)
POWER = _families(_above_idle)
MEMORY: dict[str, Family] = {"sharing": sharing, "interpolation": interpolation}


@dataclass(frozen=True)
class Prediction:
    """`low` to `high` should hold a new trial's mean 9 times in 10.

    weights: of the families.
    errors: the blend's relative error at each count but the lowest, left out in turn.
    """

    value: Array
    low: Array
    high: Array
    weights: dict[str, float]
    errors: Array


def predict(families: Mapping[str, Family], counts: Array, values: Array, wanted: Array) -> Prediction:
    """Blend the families' fits to positive `values` at distinct, rising `counts`."""
    fits = {name: _Fit(family, counts, np.log(values), wanted) for name, family in families.items()}
    misses = np.array([fit.misses for fit in fits.values()])
    merit = (np.mean(misses**2, axis=1) + _ERROR_FLOOR**2) ** (-_ERROR_POWER / 2)
    weights = merit / merit.sum()
    draws = np.concatenate(
        [fit.draws(round(_DRAWS * weight)) for fit, weight in zip(fits.values(), weights, strict=True)]
    )
    centre = weights @ np.array([fit.centre() for fit in fits.values()])
    low, high = np.quantile(draws, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2], axis=0)
    return Prediction(
        np.exp(centre),
        np.exp(np.minimum(low, centre)),
        np.exp(np.maximum(high, centre)),
        dict(zip(fits, weights.tolist(), strict=True)),
        np.abs(np.expm1(-weights @ misses)),
    )


class _Fit:
    """One family's candidates, kriged through the measurements for every size of noise and drift.

    Array axes run: noise and drift, candidate, count.
    """

    def __init__(self, family: Family, counts: Array, measured: Array, wanted: Array) -> None:
        from scipy.special import softmax  # SciPy is slow to import, and most runs fit no curve.

        size = len(counts)
        curves = np.log(family(np.concatenate([counts, wanted]), counts[-1]))
        self._residuals, self._curves = measured - curves[:, :size], curves[:, size:]
        noise, drift = _NOISE[:, None, None] ** 2, _DRIFT[:, None, None] ** 2

        def walk(others: Array) -> Array:
            return -0.5 * drift * np.abs(np.log(counts)[:, None] - np.log(others))

        # The border of ones leaves the level free.
        system = np.ones((len(_NOISE), size + 1, size + 1))
        system[:, :size, :size], system[:, size, size] = walk(counts) + noise * np.eye(size), 0
        inverse = np.linalg.inv(system)
        targets = np.concatenate([walk(wanted), np.ones((len(_NOISE), 1, len(wanted)))], axis=1)
        solved = inverse @ targets
        self._kriging = solved[:, :size]
        remote = _REMOTENESS * np.log(np.maximum(wanted / counts[-1], 1)) ** 2
        self._sd = np.sqrt(noise[:, 0] - (solved * targets).sum(axis=1) + remote**2)

        precision = inverse[:, :size, :size]
        scores = self._residuals @ precision
        misfit = (scores * self._residuals).sum(axis=2)
        log_weights = (_PRIOR - 0.5 * np.linalg.slogdet(system)[1])[:, None] - 0.5 * misfit
        self._weights = softmax(log_weights, (0, 1))

        # Leaving a count out has a closed form. The lowest stays in: nobody asks about fewer replicas.
        own = np.diagonal(precision, axis1=1, axis2=2)[:, None, 1:]
        misses = scores[:, :, 1:] / own
        without = softmax(log_weights[:, :, None] + 0.5 * (misses**2 * own - np.log(own)), (0, 1))
        self.misses = (without * misses).sum(axis=(0, 1))

    def centre(self) -> Array:
        corrections = np.einsum("hk,hkn->n", self._weights @ self._residuals, self._kriging)
        return self._weights.sum(axis=0) @ self._curves + corrections

    def draws(self, number: int) -> Array:
        """Curves that a new series of trials might give. One shock per curve keeps the bands smooth."""
        picks = np.searchsorted(self._weights.cumsum(), (np.arange(number) + 0.5) / max(number, 1))
        size, candidate = np.unravel_index(picks, self._weights.shape)
        corrections = np.einsum("dk,dkn->dn", self._residuals[candidate], self._kriging[size])
        shocks = np.random.default_rng(0).standard_normal((number, 1))
        return self._curves[candidate] + corrections + shocks * self._sd[size]
