"""The part of each series that something else explains: its power, its jobs, its peers, or the time of day."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.analyses.incidents.arrays import filled, in_blocks, median
from telemetry_assets.analyses.incidents.panel import MIN_PEERS, Basis, Matrix, Panel
from telemetry_assets.signals.traces import SECOND

DAY = 86_400 * SECOND
MIN_DAYS = 3
# An explanation is used if it leaves less than this share of a series' variation. A median of a few days or
# peers includes the series itself, and so removes a part even of noise.
_MAX_LEFT = 0.6
# How much of a change in power reaches the temperature per cell, for coolers of several speeds.
_WARMING = (1.0, 0.3, 0.1, 0.03)
_CHANGE_CELLS = 10
_SMOOTHING_CELLS = 4
# The cells that a job takes to start or end, and that then show its level.
SETTLING_CELLS = 3


class Explained(NamedTuple):
    """`rest` and `course` add up to the series, with its gaps filled. `basis` says per row what `course` follows."""

    rest: Matrix
    course: Matrix
    basis: list[Basis]


def _variation(values: Matrix) -> Matrix:
    return np.abs(values - median(values)[:, None]).mean(axis=1)


def daily_cycle(values: Matrix, cells_per_day: int) -> Matrix:
    """The median over the days, for each time of day."""
    profile = filled(median(in_blocks(values, cells_per_day), axis=1))
    around = np.arange(-_SMOOTHING_CELLS, _SMOOTHING_CELLS + 1) if cells_per_day >= 288 else np.zeros(1, int)
    profile = median(profile[:, (np.arange(cells_per_day)[:, None] + around) % cells_per_day])
    return profile[:, np.arange(values.shape[1]) % cells_per_day]


def _warmth(heat: Matrix, power: Matrix) -> tuple[float, Matrix]:
    """The degrees per watt, and the power as the chip feels it. A fit to changes is little hurt by a lasting fault."""
    rises = heat[_CHANGE_CELLS:] - heat[:-_CHANGE_CELLS]
    fits = []
    for share in _WARMING:
        felt = pl.Series(power - power[0]).ewm_mean(alpha=share, adjust=False).to_numpy()
        changes = felt[_CHANGE_CELLS:] - felt[:-_CHANGE_CELLS]
        slope = max(0.0, float(changes @ rises) / (float(changes @ changes) or 1))
        fits.append((float(np.abs(rises - slope * changes).sum()), slope, felt))
    return min(fits, key=lambda fit: fit[0])[1:]


def _job_levels(values: Matrix, edges: list[int]) -> Matrix:
    """A step at each start and end of a job, as high as the series' own step there."""
    course = np.zeros_like(values)
    for edge, following in pairwise([*edges, values.shape[1]]):
        first, settled = max(edge - 1, 0), min(edge + SETTLING_CELLS, values.shape[1] - 1)
        earlier = slice(max(first - SETTLING_CELLS, 0), max(first, 1))
        rest = median(values[:, earlier] - course[:, earlier])[:, None]
        after = median(values[:, settled : settled + SETTLING_CELLS])[:, None]
        course[:, first:settled] = values[:, first:settled] - rest
        course[:, settled:following] = after - rest
    return course


def explain(panel: Panel) -> Explained:
    values = filled(panel.values)
    course = np.zeros_like(values)
    basis: list[Basis] = ["past"] * len(values)
    left = _MAX_LEFT * _variation(values)

    def offer(rows: np.ndarray, candidate: Matrix, name: Basis) -> None:
        remaining = _variation(values[rows] - candidate)
        better = remaining < left[rows]
        course[rows[better]] = np.broadcast_to(candidate, (len(rows), panel.cells))[better]
        left[rows[better]] = remaining[better]
        for row in rows[better]:
            basis[row] = name

    if DAY % panel.step == 0 and panel.cells * panel.step >= MIN_DAYS * DAY:
        offer(np.arange(len(values)), daily_cycle(panel.values, DAY // panel.step), "daily")
    for rows in panel.groups.values():
        if len(rows) >= MIN_PEERS:
            together = panel.values[rows] - median(panel.values[rows])[:, None]
            # With few members left, their median would follow the one that has the fault.
            common = np.where(panel.present[rows].sum(axis=0) >= MIN_PEERS, median(together, axis=0), np.nan)
            offer(rows, filled(common[None]), "peers")
    for host, own in panel.rows_by_host.items():
        if edges := panel.job_edges(host):
            course[own] = _job_levels(values[own], edges)
            for row in own:
                basis[row] = "jobs"
    for rows in panel.groups.values():
        fits = {
            row: _warmth(values[row], values[power])
            for row in (rows if panel.series[rows[0]].role.topic == "heat" else ())
            if (power := panel.related(row, "power")) is not None
            and np.isfinite(values[[row, power], 0]).all()
        }
        # A fault that comes with a rise in load would pass for a steeper slope than the peers have.
        slopes = [slope for slope, _ in fits.values() if slope]
        steepest = 1.1 * float(np.median(slopes)) if len(slopes) >= MIN_PEERS else np.inf
        for row, (slope, felt) in fits.items():
            course[row], basis[row] = min(slope, steepest) * felt, "power"
    return Explained(values - course, course, basis)
