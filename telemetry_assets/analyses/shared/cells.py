"""The step at which an analysis lines series up, and their cells at that step.

A step that is a multiple of `grid.step` is read from `aligned_grid`. Any other is computed from the readings by the
function that builds that table. An analysis that uses this reads `signals`, `aligned_grid` and `grid.step`.
"""

import polars as pl

from telemetry_assets.signals.builder import split_traces
from telemetry_assets.signals.grid import cell_means
from telemetry_assets.signals.traces import SECOND, Trace
from telemetry_assets.storage.experiment import Experiment

# Series that fill fewer cells of `aligned_grid` than this are lined up at their own cadence.
MIN_GRID_CELLS = 120
# A cadence that exceeds a whole number of steps by less than this share of a step only has jitter.
_JITTER = 0.02


def grid_step(experiment: Experiment) -> int:
    return round(experiment.settings.grid.step * SECOND)


def suitable_step(experiment: Experiment, max_cells: float, where: pl.Expr | None = None) -> pl.Expr:
    """Aggregate rows of `signal_series`, or those `where` selects, to a step in microseconds.

    The step is no shorter than the fastest cadence, and gives the longest series about `max_cells` cells at most.
    """
    cadences = pl.col("cadence_seconds") if where is None else pl.when(where).then("cadence_seconds")
    grid = experiment.settings.grid.step
    cadence = cadences.min().round_sig_figs(3).fill_null(grid)
    covered = (cadences * pl.col("samples")).max()
    unit = pl.when(covered >= MIN_GRID_CELLS * grid).then(grid).otherwise(cadence)
    units = (pl.max_horizontal(cadence, covered / max_cells) / unit - _JITTER).ceil().clip(1)
    return (units * (unit * SECOND).round().clip(1)).cast(pl.Int64)


def cell_traces(experiment: Experiment, series: pl.DataFrame, step: int) -> dict[int, Trace]:
    """By series number, the start and the mean of each cell that holds a reading. Filled cells are left out."""
    stored = grid_step(experiment)
    if step % stored:
        traces = split_traces(experiment.readings(series), "series")
    else:
        traces = split_traces(experiment.cells(series).filter(~pl.col("filled")), "series")
        if step == stored:
            return traces
        traces = {number: Trace(cells.time + stored // 2, cells.value) for number, cells in traces.items()}
    means = {number: cell_means(trace, step) for number, trace in traces.items()}
    return {number: Trace(cell * step, value) for number, (cell, value, _) in means.items()}
