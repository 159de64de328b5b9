"""Whether power follows its inputs more closely than it follows time-shifted copies of them.

Two unrelated series that drift, or that switch on and off, often fit each other well, even on held-out time.
A shifted copy keeps an input's drift and rhythm and loses only its timing, so it shows what chance can do.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.analyses.drivers.regression import select
from telemetry_assets.analyses.shared.statistics import Floats

# The real inputs must beat every copy, which unrelated ones do once in this many times.
ALIGNMENTS = 50
# A periodic input that is shifted by whole periods is the same input, and is no test of chance.
_SAME_INPUT = 0.8
# Inputs this like a shifted copy have a cycle, such as the day's, that power may share for other reasons.
_CYCLIC = 0.5
_NEARLY_ALL = 0.9
_MAX_QUICK_STEPS = 3


class _Outcome(NamedTuple):
    """`inputs` is empty where a copy did as well. `likeness` is their highest correlation with a copy."""

    inputs: NDArray[np.int64]
    explained: float
    likeness: float


def related_inputs(rows: Floats) -> NDArray[np.int64]:
    """The inputs that explain the target's changes, or none if a shifted copy does as well.

    `rows` has one row per input and the target last, in time order. Changes are compared, and not levels,
    because a drifting series has a jump where a shift joins its ends. Slow changes suit a meter that lags.
    Where they may only be a shared cycle, the quick changes must agree.
    """
    span = max(1, rows.shape[1] // ALIGNMENTS)
    slow = _against_copies(_changes(rows, span))
    if slow.likeness < _CYCLIC or (len(slow.inputs) and slow.explained >= _NEARLY_ALL):
        return slow.inputs
    span = min(span, _MAX_QUICK_STEPS)
    return _against_copies(_changes(_changes(rows, span), span)).inputs


def _changes(rows: Floats, span: int) -> Floats:
    changes = rows[:, span:] - rows[:, :-span]
    changes -= changes.mean(1, keepdims=True)
    spread = changes.std(1, keepdims=True)
    return changes / np.where(spread > 0, spread, 1)


def _shifted_products(rows: Floats, other: Floats, shifts: NDArray[np.int64]) -> Floats:
    """For each shift, the rows' products with `other` rotated by it."""
    n, twice = len(other), np.concatenate([other, other])
    return np.array([rows.dot(twice[n - shift : 2 * n - shift]) for shift in shifts.tolist()])


def _against_copies(changes: Floats) -> _Outcome:
    """Each copy chooses its own inputs, as the real fit does."""
    inputs, target, n = changes[:-1], changes[-1], changes.shape[1]
    shifts = np.unique(np.arange(ALIGNMENTS) * n // ALIGNMENTS)
    links = _shifted_products(inputs, target, shifts) / n
    covariance = np.repeat((changes @ changes.T / n)[None], len(shifts), axis=0)
    covariance[:, -1, :-1] = covariance[:, :-1, -1] = links
    slopes = select(covariance, np.full(len(shifts), n))
    explained, fitted = (slopes * links).sum(1), slopes[0] @ inputs
    likeness = _shifted_products(fitted, fitted, shifts[1:]) / (fitted @ fitted or 1)
    wins = explained[0] > explained[1:][np.abs(likeness) < _SAME_INPUT].max(initial=0)
    # Changes over exactly one period cancel, and leave nothing to fit.
    highest = float(likeness.max()) if inputs.any() else 1.0
    return _Outcome(np.flatnonzero(slopes[0] * wins), float(explained[0]), highest)
