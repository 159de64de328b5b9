"""A task's peers are the tasks most likely to be as hard as it is.

For a tile they are the eight tiles around it. For any other task they are the tasks of its job that began at
about the same time, which follows work that gets harder or easier as the job goes on.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

_AROUND = [(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1) if dx or dy]
_MIN_REACH = 16


@dataclass(frozen=True)
class Peers:
    """neighbours: eight rows of task positions, -1 where there is no tile. by_tile: which tasks use them.

    order, first, last: the other tasks by block and start, and the stretch of that order around each.
    """

    neighbours: np.ndarray
    by_tile: np.ndarray
    order: np.ndarray
    first: np.ndarray
    last: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of each task's peers, leaving out itself and NaN. NaN where none is left."""
        known = np.isfinite(values)
        total, count = self._sum(np.where(known, values, 0.0)), self._sum(known.astype(float))
        return np.divide(total, count, out=np.full(len(values), np.nan), where=count > 0.5)

    def region_starts(self, labels: np.ndarray) -> np.ndarray:
        """Mark the first tile of each patch of tiles that share a label, and every task that is no tile."""
        earlier = self.neighbours[: len(_AROUND) // 2]
        return ~((earlier >= 0) & (labels[earlier] == labels)).any(axis=0)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        total = np.append(values, 0.0)[self.neighbours].sum(axis=0)
        running = np.concatenate([[0.0], np.cumsum(values[self.order])])
        total[self.order] = running[self.last] - running[self.first] - values[self.order]
        return total


def find_peers(tasks: pl.DataFrame) -> Peers:
    neighbours = _neighbours(tasks)
    by_tile = neighbours.max(axis=0) >= 0
    # One task per host on either side, so that hosts which work in step still meet all the others.
    reach = pl.col("worker").n_unique().over("block").cast(pl.Int64).clip(_MIN_REACH)
    place = pl.col("place").cast(pl.Int64)
    others = (
        tasks.select("row", "block", "worker", "start")
        .filter(~by_tile)
        .sort("block", "start", "row")
        .with_row_index("place")
        .select(
            "row",
            first=pl.max_horizontal(place - reach, place.min().over("block")),
            last=pl.min_horizontal(place + reach, place.max().over("block")) + 1,
        )
    )
    return Peers(neighbours, by_tile, *(column.to_numpy() for column in others))


def _neighbours(tasks: pl.DataFrame) -> np.ndarray:
    """Coordinates are ranked, so that pixel offsets serve as well as tile numbers."""
    neighbours = np.full((len(_AROUND), tasks.height), -1)
    tiles = tasks.drop_nulls("x").select(
        "row", "block", pl.col("x", "y").rank("dense").over("block").cast(pl.Int64)
    )
    if tiles.is_empty():
        return neighbours
    side = max(tiles["x"].to_numpy().max(), tiles["y"].to_numpy().max()) + 2
    tiles = tiles.select("row", cell=(pl.col("block") * side + pl.col("x")) * side + pl.col("y")).sort(
        "cell", "row"
    )
    rows, cells = tiles["row"].to_numpy().astype(np.int64), tiles["cell"].to_numpy()
    for direction, (dx, dy) in enumerate(_AROUND):
        wanted = cells + dx * side + dy
        at = np.searchsorted(cells, wanted).clip(max=len(cells) - 1)
        neighbours[direction, rows] = np.where(cells[at] == wanted, rows[at], -1)
    return neighbours
