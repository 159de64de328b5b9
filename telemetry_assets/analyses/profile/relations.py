"""Correlation matrices of each kind's metrics, per reading and per entity mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np
import polars as pl

from telemetry_assets.analyses.shared.paired import Correlations
from telemetry_assets.analyses.shared.statistics import correlation_interval

# With fewer entities, any two metrics look related.
_MIN_ENTITIES = 5


@dataclass(frozen=True)
class Matrix:
    """`metrics` are the rows of the summary, in the matrix's order."""

    kind: str
    basis: Literal["reading", "entity_mean"]
    metrics: pl.DataFrame
    pearson: np.ndarray
    counts: np.ndarray

    def pairs(self) -> Iterator[tuple[int, int]]:
        return (
            pair for pair in combinations(range(self.metrics.height), 2) if np.isfinite(self.pearson[pair])
        )

    def rows(self) -> Iterator[dict[str, Any]]:
        names = self.metrics["metric"].to_list()
        for first, second in self.pairs():
            r, n = float(self.pearson[first, second]), int(self.counts[first, second])
            metric, other = sorted((names[first], names[second]))
            row: dict[str, Any] = {"kind": self.kind, "basis": self.basis, "metric": metric, "other": other}
            if self.basis == "entity_mean":
                row |= zip(("low", "high"), map(float, correlation_interval(r, n)), strict=True)
            yield row | {"pearson": r, "n": n}


def matrices(
    series: pl.DataFrame, metrics: pl.DataFrame, by_reading: dict[str, Correlations]
) -> list[Matrix]:
    found = []
    for kind, readings in by_reading.items():
        own = metrics.filter(kind=kind).drop_nulls("position")
        placed = series.filter(kind=kind).drop_nulls("position").sort("trial", "entity")
        entity = placed.select(pl.struct("trial", "entity").rle_id()).to_series().to_numpy()
        means = np.full((own.height, entity[-1] + 1), np.nan)
        # Rounding in a mean must not pass for a difference between entities.
        means[placed["position"].to_numpy(), entity] = placed["mean"].round_sig_figs(14).to_numpy()
        entities = Correlations(np.nanmedian(means, axis=1))
        entities.add(means)
        between = np.where(entities.counts >= _MIN_ENTITIES, entities.pearson(), np.nan)
        found.append(Matrix(kind, "reading", own, readings.pearson(), readings.counts))
        found.append(Matrix(kind, "entity_mean", own, between, entities.counts))
    return [matrix for matrix in found if any(matrix.pairs())]
