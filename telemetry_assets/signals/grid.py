"""Put signals on one regular time grid, keeping their gaps visible."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.errors import TelemetryError
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.settings import Settings
from telemetry_assets.signals.builder import Batch, split_traces
from telemetry_assets.signals.traces import SECOND, Times, Trace, Values, equal_runs
from telemetry_assets.storage.experiment import Experiment, in_batches

# A series scraped about once per step may run this share of a step early, and still count for the next cell.
_JITTER = 0.1


def _cell_of_each(trace: Trace, step: int) -> Times:
    # A rate belongs to the middle of its interval, or of the last step of a long one.
    moment = trace.time if trace.interval is None else trace.time - np.minimum(trace.interval, step) // 2
    cell = moment // step
    # Only where jitter really splits a series across a cell's edge.
    if (shared := np.count_nonzero(cell[1:] == cell[:-1])) and (trace.cadence or 0) >= (1 - _JITTER) * step:
        snapped = (moment + round(_JITTER * step)) // step
        if np.count_nonzero(snapped[1:] == snapped[:-1]) < shared:
            return snapped
    return cell


def cell_means(trace: Trace, step: int) -> tuple[Times, Values, Times]:
    """The number of each cell that holds a reading, its mean and its number of readings."""
    cell = _cell_of_each(trace, step)
    first, samples = equal_runs(cell)
    if len(first) == len(cell):
        return cell, trace.value, samples
    if trace.interval is None:
        return cell[first], np.add.reduceat(trace.value, first) / samples, samples
    weight = trace.interval / SECOND
    return cell[first], np.add.reduceat(trace.value * weight, first) / np.add.reduceat(weight, first), samples


def grid_trace(trace: Trace, step: int, staleness: int) -> tuple[Times, Values, Times]:
    """Each cell's start, value and number of readings.

    A gauge is carried forward until it is stale. A rate is carried back over the interval that it covers.
    Nothing is carried past a series' last reading.
    """
    cell, mean, samples = cell_means(trace, step)
    if trace.interval is None and cell[-1] - cell[0] < len(cell):
        return cell * step, mean, samples
    last = samples.cumsum() - 1
    first = last + 1 - samples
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
