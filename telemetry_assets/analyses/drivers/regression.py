"""Least squares with forward selection, and a monotone curve through its predictions, validated on blocks of time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.analyses.shared.statistics import Floats

BLOCKS = 5
_MAX_DRIVERS = 6
_READINGS_PER_DRIVER = 8
# A driver must remove this share of the remaining variance. Neighbouring readings are alike, so a test of
# significance alone would let in anything on a long series.
_MIN_GAIN = 0.01
# Of inputs that leave within this share of the least variance, the first is taken.
_AS_GOOD = 0.02
_COLLINEAR = 1e-6
# The curve replaces the line only where its error is at most this share of the line's, and lower in most blocks.
_CURVE_WINS = 0.95


class Fit(NamedTuple):
    """`coefficients` are zero for the inputs left out. `predicted` is from the blocks' held-out models,
    whose coefficients are `block_coefficients`.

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
    block_coefficients: Floats


def select(covariance: Floats, n: Floats) -> Floats:
    """Coefficients for a stack of covariance matrices whose last variable is the target.

    Inputs join one at a time, by the sweep operator.
    """
    each, inputs = np.arange(len(covariance)), covariance.shape[1] - 1
    swept, variances = covariance.copy(), np.diagonal(covariance, axis1=1, axis2=2)
    chosen = np.zeros((len(covariance), inputs), dtype=bool)
    for size in range(1, min(_MAX_DRIVERS, inputs) + 1):
        left, link = np.diagonal(swept, axis1=1, axis2=2)[:, :inputs], swept[:, :inputs, inputs]
        free = ~chosen & (left > _COLLINEAR * variances[:, :inputs]) & (variances[:, :inputs] > 1e-12)
        gain = np.where(free, link**2 / np.where(free, left, 1), 0)
        residual, most = swept[:, inputs, inputs], gain.max(1)
        best = (
            (gain > 0) & (gain >= (most - _AS_GOOD * (residual - most).clip(0))[:, None] * (1 - 1e-9))
        ).argmax(1)
        needed = np.maximum(_MIN_GAIN, 2 * np.log(n) / n) * residual + 1e-10 * variances[:, inputs]
        joins = each[(gain[each, best] > needed) & (n >= _READINGS_PER_DRIVER * size)]
        if not len(joins):
            break
        best = best[joins]
        column, pivot = swept[joins, :, best], swept[joins, best, best][:, None]
        swept[joins] -= column[:, :, None] * column[:, None, :] / pivot[:, :, None]
        swept[joins, :, best] = swept[joins, best, :] = column / pivot
        swept[joins, best, best] = -1 / pivot[:, 0]
        chosen[joins, best] = True
    return np.where(chosen, swept[:, :inputs, inputs], 0)


def fit_model(rows: Floats) -> Fit:
    """`rows` has one row per input and the target last, in time order."""
    from sklearn.model_selection import KFold  # It is slow to import.

    target, folds = rows[-1], list(KFold(BLOCKS).split(rows.T))
    # Scaling only conditions the arithmetic: it changes neither the selection nor a prediction.
    scales = np.where(np.ptp(rows, axis=1) > 0, np.ptp(rows, axis=1), 1)
    scaled = (rows - rows[:, :1]) / scales[:, None]
    # The last model is fitted to all blocks, and is the one that is reported.
    training = [*(train for train, _ in folds), np.arange(len(target))]
    covariance = np.array([np.cov(scaled[:, train], bias=True) for train in training])
    means = np.array([rows[:, train].mean(1) for train in training])
    slopes = select(covariance, np.array([len(train) for train in training])) * scales[-1] / scales[:-1]
    intercepts = means[:, -1] - (slopes * means[:, :-1]).sum(1)
    block = np.repeat(np.arange(BLOCKS), sizes := [len(test) for _, test in folds])
    predicted = intercepts[block] + np.einsum("ij,ji->i", slopes[block], rows[:-1])
    errors, baseline = np.abs(target - predicted), np.abs(target - means[block, -1])
    shares, correlations = _relative_weights(covariance[-1], slopes[-1] != 0)
    by_block = np.bincount(block, errors) / sizes, np.bincount(block, baseline) / sizes
    overall = errors.mean(), baseline.mean(), 1 - np.mean(errors**2) / target.var()
    return Fit(
        slopes[-1], float(intercepts[-1]), shares, correlations, predicted, *by_block, *overall, slopes[:-1]
    )


def fit_curve(rows: Floats, line: Fit) -> Fit | None:
    """The line's weighted sum of the inputs through a rising curve, if that predicts held-out blocks better.

    Power rises steeply from idle and flattens near its cap, which a line cannot follow.
    """
    from sklearn.isotonic import IsotonicRegression
    from sklearn.model_selection import KFold

    target, blocks = rows[-1], []
    for slopes, (train, test) in zip(line.block_coefficients, KFold(BLOCKS).split(rows.T), strict=True):
        load = slopes @ rows[:-1]
        curve = IsotonicRegression(out_of_bounds="clip").fit(load[train], target[train])
        blocks.append((curve.predict(load[test]), target[test]))
    by_block = np.array([np.abs(predicted - measured).mean() for predicted, measured in blocks])
    predicted = np.concatenate([predicted for predicted, _ in blocks])
    errors = np.abs(predicted - target)
    if errors.mean() > _CURVE_WINS * line.mae or (by_block < line.block_errors).sum() <= BLOCKS / 2:
        return None
    r2 = 1 - np.mean(errors**2) / target.var()
    return line._replace(predicted=predicted, block_errors=by_block, mae=errors.mean(), r2=r2)


def _relative_weights(covariance: Floats, chosen: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Johnson's shares of the explained variance, which stay positive where inputs move together."""
    spread = np.sqrt(covariance.diagonal().clip(1e-300))
    correlation = covariance / spread[:, None] / spread
    links = np.where(chosen, correlation[:-1, -1], 0)
    sizes, axes = np.linalg.eigh(
        np.where(np.outer(chosen, chosen), correlation[:-1, :-1], np.eye(len(chosen)))
    )
    root = axes * np.sqrt(sizes.clip(1e-15)) @ axes.T
    weights = root**2 @ np.linalg.solve(root, links) ** 2
    return weights / max(weights.sum(), 1e-300), links
