"""Order statistics of arrays with gaps. NumPy's `nan` functions loop over rows in Python, and warn of empty ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def quantile(values: Array, share: float, axis: int = -1) -> Array:
    """The nearest reading along an axis, or NaN where there is none."""
    ordered = np.sort(values if axis == -1 else np.moveaxis(values, axis, -1))
    if not ordered.shape[-1]:
        return np.full(ordered.shape[:-1], np.nan, ordered.dtype)
    if not np.isnan(ordered[..., -1]).any():
        return ordered[..., round(share * (ordered.shape[-1] - 1))]
    count = np.count_nonzero(ordered == ordered, axis=-1, keepdims=True)
    return np.take_along_axis(ordered, np.rint(share * (count - 1)).astype(np.intp).clip(0), -1)[..., 0]


def median(values: Array, axis: int = -1) -> Array:
    return quantile(values, 0.5, axis)


def level(values: Array) -> float:
    """The median of one stretch of one series."""
    known = np.sort(values[values == values])
    return (float(known[(len(known) - 1) // 2]) + float(known[len(known) // 2])) / 2 if len(known) else np.nan


def filled(values: Array) -> Array:
    """Carry each reading forward over a gap, and a row's first reading back to its start."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    source = np.where(missing, missing.argmin(axis=1)[:, None], np.arange(values.shape[1]))
    return np.take_along_axis(values, np.maximum.accumulate(source, axis=1), axis=1)


def runs(mask: Array) -> tuple[Array, Array]:
    """Where each stretch of True begins, and where it has ended."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def in_blocks(values: Array, size: int) -> Array:
    """Rows cut into blocks of a size, the last one padded with NaN."""
    padded = np.pad(values, ((0, 0), (0, -values.shape[1] % size)), constant_values=np.nan)
    return padded.reshape(len(values), -1, size)
