"""Turns the amounts of whole runs into readings, by spreading each evenly over its run."""

import json

import numpy as np
import polars as pl

from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.profiles import is_named
from telemetry_assets.ingest.tabular.series import SeriesRow, samples_frame, series_frame
from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.settings.profiles import Runs

_STEPS_PER_RUN, _MAX_STEPS = 20, 100_000
_SECOND = 1_000_000
# The ends of runs are written in whole seconds, so two that follow each other may seem to overlap by this.
_CLOCK_SLACK = 2 * _SECOND
_OVERLAP = (
    "Some runs overlap in time, and their amounts are added. If they measured the same machine, that counts it "
    "twice: keep one of them."
)


def _spread(stretches: pl.DataFrame, step: int) -> pl.DataFrame:
    """Each stretch's amount, shared among the steps that it covers. Steps count from the first start."""
    start, stop, cell = pl.col("start"), pl.col("stop"), pl.col("cell")
    origin = stretches.select(start.min()).item()
    cells = stretches.with_columns(
        cell=pl.int_ranges((start - origin) // step, (stop - origin - 1) // step + 1)
    )
    begin = origin + cell * step
    share = (pl.min_horizontal(stop, begin + step) - pl.max_horizontal(start, begin)) / (stop - start)
    return (
        cells.explode("cell")
        .group_by("merged", time=begin + step)
        .agg(value=(pl.col("amount") * share).sum(), line=pl.min("line"))
        .sort("merged", "time")
    )


def spread_runs(parsed: Parsed, runs: Runs, seconds: pl.DataFrame, document: Document) -> Parsed:
    """`seconds` has the `duration` of each `line`. Time between runs gets no readings."""
    merged: dict[SeriesRow, int] = {}
    numbers = {}
    for number, name, encoded, unit, _ in parsed.series.iter_rows():
        labels = {key: value for key, value in json.loads(encoded).items() if not is_named(key, *runs.id)}
        numbers[number] = merged.setdefault(
            SeriesRow(name, encode_labels(labels), unit, "interval"), len(merged)
        )
    duration, value, stop = pl.col("duration"), pl.col("value"), pl.col("time").dt.epoch("us")
    rows = parsed.samples.join(seconds, on="line").filter(duration > 0).sort("series", "time", "duration")
    # Within a run both rise. Where either falls, or no column names the run, the row stands alone.
    continues = (duration >= duration.shift()) & (value >= value.shift())
    named = parsed.series.filter(pl.col("labels") != "{}")["series"].implode()
    continues = (continues.over("series") & pl.col("series").is_in(named)).fill_null(False)
    length = ((duration - duration.shift().fill_null(0) * continues) * _SECOND).cast(pl.Int64)
    stretches = rows.select(
        "line",
        merged=pl.col("series").replace_strict(numbers, return_dtype=pl.UInt32),
        amount=value - value.shift().fill_null(0) * continues,
        start=stop - length.clip(lower_bound=1),
        stop=stop,
    ).sort("merged", "start")
    if stretches.is_empty():
        return Parsed()
    shared = pl.min_horizontal(pl.col("stop").cum_max().shift().fill_null(0), "stop") - pl.col("start")
    if stretches.select((shared.over("merged") > _CLOCK_SLACK).any()).item():
        document.note("assumptions", _OVERLAP)
    lengths = (stretches["stop"] - stretches["start"]).to_numpy()
    step = int(
        max(np.median(lengths) / _STEPS_PER_RUN, lengths.sum() / len(merged) / _MAX_STEPS, _SECOND / 10)
    )
    cells = _spread(stretches, step)
    return Parsed(series_frame(merged), samples_frame(*(column.to_numpy() for column in cells)))
