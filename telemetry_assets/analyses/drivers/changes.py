"""A lasting change in the power that a machine draws for the same load."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.analyses.shared.statistics import Floats

MIN_READINGS, MIN_SECONDS = 120, 600
MIN_SHARE = 0.05
_BLOCKS, _MIN_BLOCKS = 40, 5
# On each side, the blocks' means scatter by at most this share of the change. Drift and slow noise scatter more.
_MAX_SCATTER = 0.1
# Each side's usual load lies between these quantiles of the other's, so that neither model is extrapolated.
_SHARED_LOAD = (0.05, 0.95)


class Change(NamedTuple):
    """`first` is the first reading after it. The powers are both for the load from then on."""

    first: int
    before_watts: float
    after_watts: float


def _best_split(design: Floats, power: Floats, edges: NDArray[np.int64]) -> int:
    """The block at whose start two separate models fit best."""
    both = np.column_stack([design, power])
    blocks = (both[start:stop] for start, stop in pairwise(edges.tolist()))
    sums = np.cumsum([block.T.dot(block) for block in blocks], axis=0)
    before = sums[_MIN_BLOCKS - 1 : -_MIN_BLOCKS]
    sides = np.stack([before, sums[-1] - before])
    links = sides[..., :-1, -1:]
    # The ridge keeps an input that is constant on one side from making the system singular.
    ridge = 1e-10 * len(power) * np.eye(design.shape[1])
    explained = links.swapaxes(-1, -2) @ np.linalg.solve(sides[..., :-1, :-1] + ridge, links)
    return _MIN_BLOCKS + int(explained.sum(0).argmax())


def find_change(inputs: Floats, power: Floats) -> Change | None:
    """The largest abrupt change in the line from `inputs`, which has one row each, to `power`."""
    scaled = (inputs - inputs.mean(1, keepdims=True)) / inputs.std(1, keepdims=True)
    design = np.column_stack([np.ones(len(power)), *scaled])
    edges = np.arange(_BLOCKS + 1, dtype=np.int64) * len(power) // _BLOCKS
    block = _best_split(design, power, edges)
    # The blocks beside the split may hold readings of both sides.
    early, late = slice(edges[block - 1]), slice(edges[block + 1], None)
    old, new = (design @ np.linalg.lstsq(design[side], power[side], rcond=None)[0] for side in (early, late))
    gap = new - old
    if abs(gap[late].mean()) < MIN_SHARE * abs(old[late].mean()) or not gap.any():
        return None
    for own, other in ((old[early], old[late]), (old[late], old[early])):
        low, high = np.quantile(own, _SHARED_LOAD)
        if not low <= other.mean() <= high:
            return None
    errors = np.where(np.arange(len(power)) < edges[block], power - old, power - new)
    means = np.add.reduceat(errors, edges[:-1]) / np.diff(edges)
    scatter = max(np.sqrt(np.mean(side**2)) for side in (means[: block - 1], means[block + 1 :]))
    if scatter > _MAX_SCATTER * abs(gap[late].mean()):
        return None
    index = 1 + int(np.cumsum((power - old) ** 2 - (power - new) ** 2)[: edges[-2]].argmin())
    return Change(index, float(old[index:].mean()), float(power[index:].mean()))
