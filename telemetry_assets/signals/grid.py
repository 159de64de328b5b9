"""Put signals on one regular time grid, keeping their gaps visible."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.errors import TelemetryError
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.settings import Settings
from telemetry_assets.signals.builder import Batch, split_traces
from telemetry_assets.signals.traces import SECOND, Times, Trace, Values
from telemetry_assets.storage.experiment import Experiment, in_batches

# A series scraped about once per step may run this share of a step early, and still count for the next cell.
_JITTER = 0.1


def _cell_of_each(trace: Trace, step: int) -> Times:
    # A rate belongs to the middle of its interval, or of the last step of a long one.
    moment = trace.time if trace.interval is None else trace.time - np.minimum(trace.interval, step) // 2
    cadence = trace.cadence or 0
    if cadence >= (1 - _JITTER) * step:
        snapped = (moment + round(_JITTER * step)) // step
        # Only where jitter really splits a series across a cell's edge.
        if np.count_nonzero(np.diff(snapped) == 0) < np.count_nonzero(np.diff(moment // step) == 0):
            return snapped
    return moment // step


def grid_trace(trace: Trace, step: int, staleness: int) -> tuple[Times, Values, Times]:
    """Each cell's start, value and number of readings.

    A gauge is carried forward until it is stale. A rate is carried back over the interval that it covers.
    Nothing is carried past a series' last reading.
    """
    cell = _cell_of_each(trace, step)
    first = np.flatnonzero(np.diff(cell, prepend=cell[0] - 1))
    samples = np.diff(first, append=len(cell))
    weight = np.ones(len(cell)) if trace.interval is None else trace.interval / SECOND
    mean = np.add.reduceat(trace.value * weight, first) / np.add.reduceat(weight, first)
    cell, last = cell[first], first + samples - 1
    empty = np.diff(cell) - 1
    if trace.interval is None:
        carried = np.append(
            np.minimum(empty, (trace.time[last][:-1] + staleness) // step - cell[:-1]), 0
        ).clip(0)
        lead = np.zeros_like(carried)
        filler = trace.value[last]
    else:
        covered = cell - (trace.begin[first] + step // 2) // step
        lead = carried = np.minimum(np.append(covered[0], empty), covered).clip(0)
        filler = trace.value[first]
    if not carried.any():
        return cell * step, mean, samples
    owner = np.repeat(np.arange(len(cell)), carried + 1)
    offset = np.arange(len(owner)) - (np.cumsum(carried + 1) - carried - 1 + lead)[owner]
    measured = offset == 0
    return (
        (cell[owner] + offset) * step,
        np.where(measured, mean[owner], filler[owner]),
        samples[owner] * measured,
    )


def too_many_cells(cells: int, settings: Settings) -> TelemetryError:
    return TelemetryError(
        f"A grid with a step of {words.duration(settings.grid.step)} would have about {cells:,} cells, and the "
        f"limit is {settings.limits.grid_cells:,}. Set a longer grid.step, or raise limits.grid_cells."
    )


def grid_batches(experiment: Experiment) -> Iterator[Batch]:
    settings = experiment.settings
    step = round(settings.grid.step * SECOND)
    seconds = (pl.col("stop") - pl.col("start")).dt.total_microseconds() / SECOND
    reach = seconds - pl.col("lost_seconds") + pl.col("gaps") * pl.col("staleness_seconds")
    series = experiment.series.with_columns(
        cells=(pl.min_horizontal(seconds, reach) / settings.grid.step + 1).cast(pl.Int64)
    )
    if (cells := int(series["cells"].sum())) > settings.limits.grid_cells:
        raise too_many_cells(cells, settings)
    sized = series.with_columns(samples=pl.max_horizontal("samples", "cells"))
    for batch in in_batches(sized, ["series"], streamed=True):
        traces = split_traces(experiment.readings(batch), "series")
        grids = [
            grid_trace(traces[number], step, round(staleness * SECOND))
            for number, staleness in batch.select("series", "staleness_seconds").iter_rows()
        ]
        time, value, samples = map(np.concatenate, zip(*grids, strict=True))
        numbers = np.repeat(batch["series"].to_numpy(), [len(grid[0]) for grid in grids])
        columns = {
            "series": numbers,
            "time": pl.Series(time).cast(UTC_TIME),
            "value": value,
            "samples": samples,
        }
        yield pl.DataFrame(columns).with_columns(filled=pl.col("samples") == 0), batch
