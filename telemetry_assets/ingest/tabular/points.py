"""Builds series and samples from single readings, as nested JSON holds them."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import SAMPLES, Parsed
from telemetry_assets.ingest.tabular.series import BAD_TIME, SeriesRow, refuse_many_series, series_frame
from telemetry_assets.ingest.tabular.times import parse_times


class Point(NamedTuple):
    """`time` counts from 1970, in any usual unit. It and `value` are as the JSON has them."""

    series: SeriesRow
    time: object
    value: object
    line: int


def from_points(points: Iterable[Point], document: Document) -> Parsed:
    numbers: dict[SeriesRow, int] = {}
    rows = [
        (numbers.setdefault(series, len(numbers)), str(time), str(value), line)
        for series, time, value, line in points
    ]
    refuse_many_series(len(numbers), document)
    written = pl.DataFrame(rows, {**SAMPLES, "time": pl.String, "value": pl.String}, orient="row")
    return from_cells(series_frame(numbers), written, document)


def from_cells(series: pl.DataFrame, written: pl.DataFrame, document: Document) -> Parsed:
    """`written` is like `SAMPLES`, with times and values as text. Those that cannot be read are rejected."""
    time, value = pl.col("time"), pl.col("value")
    numeric = written.select(pl.when(time.cast(pl.Float64, strict=False) > 0).then(time)).to_series()
    samples = written.with_columns(
        time=parse_times(numeric, document), value=value.cast(pl.Float64, strict=False)
    )
    sound = time.is_not_null() & value.is_not_null()
    reason = pl.when(time.is_null()).then(pl.lit(BAD_TIME)).otherwise(pl.lit("The value is not a number."))
    return Parsed(series, samples.filter(sound), rejects=samples.filter(~sound).select("line", reason=reason))
