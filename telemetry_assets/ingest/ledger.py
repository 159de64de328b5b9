"""The account of every input record: stored, a duplicate, rejected or filtered."""

from collections import Counter, defaultdict
from typing import Literal

import numpy as np
import polars as pl

Fate = Literal["records", "stored", "duplicates", "rejected", "filtered"]
FATES: tuple[Fate, ...] = ("records", "stored", "duplicates", "rejected", "filtered")

_REJECTS = pl.Schema({"file": pl.UInt32(), "line": pl.Int64(), "reason": pl.String(), "cause": pl.String()})


class Ledger:
    """Frames passed in have `file`, the file's number, and `line`."""

    def __init__(self) -> None:
        self.counts: dict[Fate, Counter[int]] = defaultdict(Counter)
        self._rejects = [_REJECTS.to_frame()]

    def count(self, fate: Fate, frame: pl.DataFrame) -> None:
        if frame.height:
            counts = np.bincount(frame["file"].to_numpy())
            self.counts[fate].update({int(file): int(counts[file]) for file in np.flatnonzero(counts)})

    def drop(self, fate: Fate, frame: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
        """Count the rows where a condition holds, and return the others."""
        mask = frame.select(where.fill_null(False)).to_series()
        if not mask.any():
            return frame
        self.count(fate, frame.filter(mask))
        return frame.filter(~mask)

    def reject(
        self, frame: pl.DataFrame, where: pl.Expr, reason: pl.Expr | str, cause: str = "other"
    ) -> pl.DataFrame:
        """List the rows where a condition holds, and return the others. `cause` lets a check find its own."""
        kept = self.drop("rejected", frame, where)
        if kept.height < frame.height:
            said = pl.lit(reason) if isinstance(reason, str) else reason
            listed = frame.filter(where).select("file", "line", reason=said, cause=pl.lit(cause))
            self._rejects.append(listed.cast(_REJECTS))
        return kept

    @property
    def rejects(self) -> pl.DataFrame:
        return pl.concat(self._rejects).sort("file", "line", "reason")
