"""Turn readings by file into readings by series and time."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

# More readings than this wait on disk for their batch's turn.
_MAX_HELD = 8_000_000


def by_batch(pieces: Iterable[pl.DataFrame], firsts: np.ndarray, scratch: Path) -> Iterator[pl.DataFrame]:
    """The readings of each batch in turn, in the order of their files. `firsts` has each batch's first series."""
    waiting: list[list[pl.DataFrame | int]] = [[] for _ in firsts]
    held = 0
    for piece in pieces:
        if len(firsts) > 1 and not piece["raw_series"].is_sorted():
            batch_of = np.searchsorted(
                firsts, np.arange(int(piece["raw_series"].to_numpy().max()) + 1), "right"
            )
            narrow = batch_of.astype(np.min_scalar_type(len(firsts)))  # NumPy sorts small integers by radix.
            piece = piece[np.argsort(narrow[piece["raw_series"].to_numpy()], kind="stable")]
        cuts = np.searchsorted(piece["raw_series"].to_numpy(), firsts[1:].astype(np.uint32)).tolist()
        held += piece.height
        for batch, (start, stop) in enumerate(pairwise([0, *cuts, piece.height])):
            if stop > start and held <= _MAX_HELD:
                waiting[batch].append(piece[start:stop])
            elif stop > start:
                with (scratch / f"batch-{batch}").open("ab") as spill:
                    waiting[batch].append(
                        spill.write(piece[start:stop].write_ipc(None, compression="lz4").getbuffer())
                    )
    for batch, parts in enumerate(waiting):
        (path := scratch / f"batch-{batch}").touch()
        with path.open("rb") as spilt:
            frames = [pl.read_ipc(spilt.read(part)) if isinstance(part, int) else part for part in parts]
        path.unlink()
        parts.clear()
        yield pl.concat(frames, rechunk=True)


def in_order(readings: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
    """Sort by series, time and value, and say whether any series has two readings at one time."""
    number, time, value = (
        readings[name].to_physical().to_numpy() for name in ("raw_series", "time", "value")
    )
    earliest, lowest = int(time.min()), int(number.min())
    span = int(time.max()) - earliest + 1
    if span * (int(number.max()) - lowest + 1) >= 2**63:
        return readings.sort("raw_series", "time", "value", maintain_order=True), True
    # One integer that orders by series and time sorts several times faster than the two columns do.
    key = (number - lowest).astype(np.int64) * span + (time - earliest)
    if (key[1:] > key[:-1]).all():
        return readings, False
    order = np.argsort(key)
    repeats = np.flatnonzero(np.diff(key[order]) == 0)
    tied = np.union1d(repeats, repeats + 1)
    rows = order[tied]
    order[tied] = rows[np.lexsort((rows, value[rows], key[rows]))]
    return readings[order], len(tied) > 0
