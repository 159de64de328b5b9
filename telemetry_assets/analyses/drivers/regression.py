"""Least squares with forward selection, and a monotone curve through its predictions, validated on blocks of time."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.analyses.shared.statistics import Floats
from telemetry_assets.signals.traces import equal_runs

BLOCKS = 5
# The blocks that each model is fitted to. The last has them all, and is the one that is reported.
_TRAINING = 1 - np.eye(BLOCKS + 1, BLOCKS)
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


def _block_edges(n: int) -> NDArray[np.int64]:
    """Where each block of time begins, and the last one ends. The first ones are longer by the remainder."""
    return np.arange(BLOCKS + 1) * (n // BLOCKS) + np.minimum(np.arange(BLOCKS + 1), n % BLOCKS)


def fit_model(rows: Floats) -> Fit:
    """`rows` has one row per input and the target last, in time order."""
    target, edges = rows[-1], _block_edges(rows.shape[1])
    sizes = np.diff(edges)
    # Scaling only conditions the arithmetic: it changes neither the selection nor a prediction.
    centres, ranges = rows.mean(1), np.ptp(rows, axis=1)
    scales = np.where(ranges > 0, ranges, 1)
    scaled = (rows - centres[:, None]) / scales[:, None]
    blocks = [scaled[:, start:stop] for start, stop in pairwise(edges)]
    n = _TRAINING @ sizes
    means = _TRAINING @ np.add.reduceat(scaled, edges[:-1], axis=1).T / n[:, None]
    products = np.einsum("mb,bij->mij", _TRAINING / n[:, None], [block @ block.T for block in blocks])
    covariance = products - means[:, :, None] * means[:, None]
    means = centres + means * scales
    slopes = select(covariance, n) * scales[-1] / scales[:-1]
    intercepts = means[:, -1] - (slopes * means[:, :-1]).sum(1)
    predicted = intercepts[:-1].repeat(sizes) + np.einsum("ij,ji->i", slopes[:-1].repeat(sizes, 0), rows[:-1])
    errors, baseline = np.abs(target - predicted), np.abs(target - means[:-1, -1].repeat(sizes))
    shares, correlations = _relative_weights(covariance[-1], slopes[-1] != 0)
    by_block = np.add.reduceat(errors, edges[:-1]) / sizes, np.add.reduceat(baseline, edges[:-1]) / sizes
    overall = errors.mean(), baseline.mean(), 1 - np.mean(errors**2) / target.var()
    return Fit(
        slopes[-1], float(intercepts[-1]), shares, correlations, predicted, *by_block, *overall, slopes[:-1]
    )


def _rising_curve(load: Floats, power: Floats) -> tuple[Floats, Floats]:
    """The points of the isotonic regression. scikit-learn's checks of its input take ten times as long as this."""
    from scipy.optimize import isotonic_regression  # It is slow to import.

    order = load.argsort()
    load = load[order]
    firsts, sizes = equal_runs(load)
    return load[firsts], isotonic_regression(np.add.reduceat(power[order], firsts) / sizes, weights=sizes).x


def fit_curve(rows: Floats, line: Fit) -> Fit | None:
    """The line's weighted sum of the inputs through a rising curve, if that predicts held-out blocks better.

    Power rises steeply from idle and flattens near its cap, which a line cannot follow.
    """
    target, edges = rows[-1], _block_edges(rows.shape[1])
    predicted, losses = np.empty_like(target), 0
    for block, (start, stop) in enumerate(pairwise(edges)):
        load = line.block_coefficients[block] @ rows[:-1]
        training = (np.concatenate([values[:start], values[stop:]]) for values in (load, target))
        predicted[start:stop] = np.interp(load[start:stop], *_rising_curve(*training))
        losses += np.abs(predicted[start:stop] - target[start:stop]).mean() >= line.block_errors[block]
        if losses >= BLOCKS / 2:
            return None
    errors = np.abs(predicted - target)
    if errors.mean() > _CURVE_WINS * line.mae:
        return None
    by_block = np.add.reduceat(errors, edges[:-1]) / np.diff(edges)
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
