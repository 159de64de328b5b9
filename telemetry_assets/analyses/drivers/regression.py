"""Least squares with forward selection, validated on blocks of time, for many data sets at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.analyses.shared.statistics import Floats

BLOCKS = 5
_MOST_DRIVERS = 6
_READINGS_A_DRIVER = 8
# A driver must remove this share of the remaining variance. Neighbouring readings are alike, so a test of
# significance alone would let in anything on a long series.
_LEAST_GAIN = 0.01
# Of inputs that leave within this share of the least variance, the first is taken.
_AS_GOOD = 0.02
_COLLINEAR = 1e-6


class Fit(NamedTuple):
    """`coefficients` are zero for the inputs left out. `predicted` is from the blocks' held-out models.

    `shares` divide the explained variance among the inputs; `correlations` are their own with the target."""

    coefficients: Floats
    intercept: float
    shares: Floats
    correlations: Floats
    predicted: Floats
    block_errors: Floats
    baseline_block_errors: Floats
    mae: float
    baseline_mae: float
    r2: float


def _select(covariance: Floats, n: Floats) -> Floats:
    """Coefficients for a stack of covariance matrices whose last variable is the target.

    Inputs join one at a time, by the sweep operator.
    """
    each, inputs = np.arange(len(covariance)), covariance.shape[1] - 1
    swept, variances = covariance.copy(), np.diagonal(covariance, axis1=1, axis2=2)
    chosen = np.zeros((len(covariance), inputs), dtype=bool)
    for size in range(1, min(_MOST_DRIVERS, inputs) + 1):
        left, link = np.diagonal(swept, axis1=1, axis2=2)[:, :inputs], swept[:, :inputs, inputs]
        free = ~chosen & (left > _COLLINEAR * variances[:, :inputs]) & (variances[:, :inputs] > 1e-12)
        gain = np.where(free, link**2 / np.where(free, left, 1), 0)
        residual, most = swept[:, inputs, inputs], gain.max(1)
        best = (
            (gain > 0) & (gain >= (most - _AS_GOOD * (residual - most).clip(0))[:, None] * (1 - 1e-9))
        ).argmax(1)
        needed = np.maximum(_LEAST_GAIN, 2 * np.log(n) / n) * residual + 1e-10 * variances[:, inputs]
        joins = each[(gain[each, best] > needed) & (n >= _READINGS_A_DRIVER * size)]
        if not len(joins):
            break
        best = best[joins]
        column, pivot = swept[joins, :, best], swept[joins, best, best][:, None]
        swept[joins] -= column[:, :, None] * column[:, None, :] / pivot[:, :, None]
        swept[joins, :, best] = swept[joins, best, :] = column / pivot
        swept[joins, best, best] = -1 / pivot[:, 0]
        chosen[joins, best] = True
    return np.where(chosen, swept[:, :inputs, inputs], 0)


def fit_all(data: Sequence[Floats]) -> list[Fit]:
    """Each data set has a row an input and the target last, in time order. All have equally many rows."""
    width = len(data[0])
    products, sums = np.empty((len(data), BLOCKS, width, width)), np.empty((len(data), BLOCKS, width))
    counts, centres, scales = (
        np.empty((len(data), BLOCKS)),
        np.empty((len(data), width)),
        np.empty((len(data), width)),
    )
    for number, rows in enumerate(data):
        # Scaling only conditions the arithmetic: it changes neither the selection nor a prediction.
        centres[number], scales[number] = rows.mean(1), np.ptp(rows, axis=1)
        scales[number, scales[number] == 0] = 1
        scaled = (rows - centres[number, :, None]) / scales[number, :, None]
        edges = _edges(rows)
        sums[number], counts[number] = np.add.reduceat(scaled, edges[:-1], axis=1).T, np.diff(edges)
        for block in range(BLOCKS):
            part = scaled[:, edges[block] : edges[block + 1]]
            products[number, block] = part @ part.T

    # A fold is all blocks but one, and a last "fold" of all the blocks gives the model that is reported.
    folds = np.vstack([1 - np.eye(BLOCKS), np.ones(BLOCKS)])
    n = counts @ folds.T
    means = np.einsum("fb,dbi->dfi", folds, sums) / n[..., None]
    covariance = (
        np.einsum("fb,dbij->dfij", folds, products) / n[..., None, None]
        - means[..., None] * means[..., None, :]
    )
    slopes = _select(covariance.reshape(-1, width, width), n.ravel()).reshape(
        len(data), BLOCKS + 1, width - 1
    )
    slopes *= scales[:, None, -1:] / scales[:, None, :-1]
    means = means * scales[:, None] + centres[:, None]
    intercepts = means[..., -1] - (slopes * means[..., :-1]).sum(-1)
    shares, correlations = _relative_weights(covariance[:, -1], slopes[:, -1] != 0)
    parts = zip(data, slopes, intercepts, means[:, :BLOCKS, -1], shares, correlations, strict=True)
    return [_validated(*own) for own in parts]


def _relative_weights(covariance: Floats, chosen: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Johnson's shares of the explained variance, which stay positive where inputs move together."""
    spread = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2).clip(1e-300))
    correlation = covariance / spread[:, :, None] / spread[:, None, :]
    links = np.where(chosen, correlation[:, :-1, -1], 0)
    among = np.where(
        chosen[:, :, None] & chosen[:, None, :], correlation[:, :-1, :-1], np.eye(chosen.shape[1])
    )
    sizes, axes = np.linalg.eigh(among)
    root = axes * np.sqrt(sizes.clip(1e-15))[:, None, :] @ axes.transpose(0, 2, 1)
    weights = (root**2 @ np.linalg.solve(root, links[..., None]) ** 2)[..., 0]
    return weights / weights.sum(1, keepdims=True).clip(1e-300), links


def _edges(rows: Floats) -> np.ndarray:
    return np.arange(BLOCKS + 1) * rows.shape[1] // BLOCKS


def _validated(
    rows: Floats,
    slopes: Floats,
    intercepts: Floats,
    training_means: Floats,
    shares: Floats,
    correlations: Floats,
) -> Fit:
    edges, target = _edges(rows), rows[-1]
    sizes = np.diff(edges)
    predicted = np.concatenate(
        [
            intercepts[block] + slopes[block] @ rows[:-1, edges[block] : edges[block + 1]]
            for block in range(BLOCKS)
        ]
    )
    errors, deviations = target - predicted, target - target.mean()
    sums = np.add.reduceat(np.abs([errors, target - np.repeat(training_means, sizes)]), edges[:-1], axis=1)
    mae, baseline_mae = sums.sum(1) / len(target)
    r2 = 1 - errors @ errors / (deviations @ deviations)
    return Fit(
        slopes[-1],
        float(intercepts[-1]),
        shares,
        correlations,
        predicted,
        sums[0] / sizes,
        sums[1] / sizes,
        mae,
        baseline_mae,
        r2,
    )
