"""Gather the readings of all files into `raw_scrapes`: each valid reading once, by series and time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from telemetry_assets.catalogue.identity import host_of, host_wanted
from telemetry_assets.ingest.ledger import Ledger
from telemetry_assets.ingest.limits import grid_cells, refuse_series
from telemetry_assets.ingest.meter_codes import CODES, is_code, watts_per_unit
from telemetry_assets.ingest.regroup import by_batch, in_order
from telemetry_assets.ingest.selection import outside_window
from telemetry_assets.schemas.tables import RAW_SERIES
from telemetry_assets.settings import Settings
from telemetry_assets.signals.clocks import shared_clock
from telemetry_assets.signals.mapping import Resolved, resolve
from telemetry_assets.storage.experiment import in_batches

OUT_OF_RANGE, CONFLICT = "range", "conflict"

_IDENTITY = ("trial", "name", "labels", "unit")
_LIMITS = {
    "low": pl.Float64,
    "high": pl.Float64,
    "missing_from": pl.Float64,
    "unbounded": pl.Boolean,
    "kept": pl.Boolean,
    "host": pl.String,
    "ambient": pl.Boolean,
    "watts_per_unit": pl.Float64,
}


@dataclass(frozen=True)
class Readings:
    """One piece of a file. `series` has trial, format, clock and samples besides what a reader gives."""

    file: int
    series: pl.DataFrame
    load: Callable[[], pl.DataFrame]


def _limits(
    series: Resolved, settings: Settings
) -> tuple[float, float, float, bool, bool, str, bool, float | None]:
    """The range in which a series' raw values are possible, then the other columns of `_LIMITS`."""
    codes = [match.source.missing_from for match in series.matches if match.source.missing_from]
    low, high = -math.inf, math.inf
    match = next((match for match in series.matches if not match.source.convert), None)
    if match and match.reading == "gauge" and match.scale > 0:
        low = low if match.metric.low is None else match.metric.low / match.scale
        high = high if match.metric.high is None else match.metric.high / match.scale
        high *= (1 + match.source.overshoot) * (100 if match.source.maybe_percent else 1)
    elif match and match.reading == "counter":
        low = 0.0
    # Infinity in a limit or a quota says that there is none.
    unbounded = bool(series.matches) and all(match.metric.bookkeeping for match in series.matches)
    host = host_of(series.matches[0].raw.labels if series.matches else series.raw.labels)
    # A grid's carbon intensity or price reaches far beyond the trial that it comes with.
    ambient = any(match.metric.kind == "site" for match in series.matches)
    kept = host_wanted(host, settings.filter.hosts)
    return low, high, min(codes, default=math.inf), unbounded, kept, host, ambient, watts_per_unit(series)


def _one_spelling_per_bound(series: pl.DataFrame) -> pl.DataFrame:
    """Prometheus 3 rewrites `le="5"` as `le="5.0"`, which is the same bucket."""
    for label in ("le", "quantile"):
        pattern = f'"{label}":"([^"]*)"'
        spelling = pl.col("labels").str.extract(pattern)
        usual = spelling.max().over(
            "name", pl.coalesce(spelling.cast(pl.Float64, strict=False).cast(pl.String), spelling)
        )
        if series.select((spelling != usual).any()).item():
            fixed = pl.col("labels").str.replace(pattern, pl.format(f'"{label}":"{{}}"', usual))
            series = series.with_columns(labels=pl.coalesce(fixed, "labels"))
    return series


class ScrapeBuilder:
    """Iterate over it for batches of readings with their series. `series` is whole once they are spent."""

    def __init__(self, pieces: Sequence[Readings], ledger: Ledger, settings: Settings, scratch: Path) -> None:
        self._pieces = pieces
        self._ledger = ledger
        self._settings = settings
        self._scratch = scratch
        self._stored: list[pl.DataFrame] = []

    @property
    def series(self) -> pl.DataFrame:
        """`raw_series`, with each series' `start`, `stop` and grid `cells`, and whether it is `ambient`."""
        nothing = (
            RAW_SERIES.empty()
            .with_columns(pl.lit(None, pl.Datetime("us", "UTC")).alias(end) for end in ("start", "stop"))
            .with_columns(ambient=False, cells=0.0)
        )
        return pl.concat([nothing, *self._stored], how="diagonal_relaxed")

    def __iter__(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        if not self._pieces:
            return
        series, numbers = self._number_series()
        ends = np.cumsum([piece.series.height for piece in self._pieces])
        numbered = map(self._numbered, self._pieces, np.split(numbers, ends[:-1]))
        batches = list(in_batches(series, ["raw_series"], streamed=True))
        firsts = np.array([batch["raw_series"][0] for batch in batches])
        wanted = self._settings.filter
        for batch, given in zip(batches, by_batch(numbered, firsts, self._scratch), strict=True):
            readings, repeats = in_order(given)
            if wanted.hosts or wanted.start or wanted.end or not _all_possible(readings, batch):
                readings = self._valid(readings, batch)
            readings = self._once(readings) if repeats else readings
            if readings.height:
                self._ledger.count("stored", readings)
                described = batch.select(*_IDENTITY, "raw_series", "type", "format", "clock", "ambient")
                self._stored.append(described.join(_movement(readings, self._settings), on="raw_series"))
                yield readings, batch

    def _number_series(self) -> tuple[pl.DataFrame, np.ndarray]:
        """The distinct series, and the number of each piece's series in turn."""
        # Every piece may list every series, so this list is streamed and never copied.
        local = pl.concat(piece.series for piece in self._pieces).lazy()
        given = local.group_by(*_IDENTITY, "type", "format", "clock").agg(pl.sum("samples")).collect()
        normalized = _one_spelling_per_bound(given)
        series = self._distinct(normalized)
        found = normalized.join(series, on=_IDENTITY, nulls_equal=True, maintain_order="left")
        known = given.select(*_IDENTITY, found["raw_series"]).unique().lazy()
        numbered = local.join(known, on=_IDENTITY, how="left", nulls_equal=True, maintain_order="left")
        return series, numbered.select("raw_series").collect().to_series().to_numpy()

    def _distinct(self, local: pl.DataFrame) -> pl.DataFrame:
        series = local.group_by(_IDENTITY).agg(
            pl.col("type", "format").min(), pl.col("samples").sum(), clock=shared_clock()
        )
        refuse_series(series, self._settings)
        resolved = resolve(series.with_row_index("raw_series"), self._settings)
        limits = pl.DataFrame([_limits(each, self._settings) for each in resolved], _LIMITS, orient="row")
        # Signals are stored by host too, so a batch of them reads one stretch of this table.
        return (
            series.hstack(limits).sort("trial", "name", "host", "labels", "unit").with_row_index("raw_series")
        )

    @staticmethod
    def _numbered(piece: Readings, numbers: np.ndarray) -> pl.DataFrame:
        local = piece.series["series"].to_numpy()
        lookup = np.zeros(local.max() + 1, np.uint32)
        lookup[local] = numbers
        samples = piece.load()
        file = np.full(samples.height, piece.file, np.uint32)
        columns = [pl.Series("raw_series", lookup[samples["series"].to_numpy()]), pl.Series("file", file)]
        return samples.drop("series").hstack(columns)

    def _valid(self, readings: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
        def of_series(column: str) -> pl.Expr:
            return pl.lit(series[column]).gather(pl.col("raw_series") - series["raw_series"][0])

        ledger, value, name = self._ledger, pl.col("value"), of_series("name")
        if not series["kept"].all():
            readings = ledger.drop("filtered", readings, ~of_series("kept"))
        readings = ledger.drop("filtered", readings, outside_window("time", "time", self._settings))
        if series["unbounded"].any():
            readings = ledger.drop("filtered", readings, of_series("unbounded") & (value == math.inf))
        readings = ledger.reject(
            readings, ~value.is_finite().fill_null(False), pl.format("{} is not a finite number", name)
        )
        code = pl.format("{} holds a code for a missing value", name)
        readings = ledger.reject(readings, value >= of_series("missing_from"), code, OUT_OF_RANGE)
        impossible = pl.format("{} is {}, which is out of range", name, value.round_sig_figs(6))
        readings = ledger.reject(
            readings, ~value.is_between(of_series("low"), of_series("high")), impossible, OUT_OF_RANGE
        )
        if series["watts_per_unit"].count():
            coded = is_code(value, of_series("watts_per_unit"), "raw_series")
            readings = ledger.reject(readings, coded, code, OUT_OF_RANGE)
        return readings

    def _once(self, readings: pl.DataFrame) -> pl.DataFrame:
        """Keep one reading of a series at a time: the lowest, so that row order does not matter."""
        number, time, value = pl.col("raw_series"), pl.col("time"), pl.col("value")
        same_time = (number == number.shift()) & (time == time.shift())
        readings = self._ledger.drop("duplicates", readings, same_time & (value == value.shift()))
        reason = "the series has another value at this time; a column that tells the two apart may be missing"
        return self._ledger.reject(readings, same_time, reason, CONFLICT)


def _firsts(readings: pl.DataFrame) -> np.ndarray:
    """Where each series begins, in sorted readings."""
    number = readings["raw_series"].to_numpy()
    return np.append(0, np.flatnonzero(number[1:] != number[:-1]) + 1)


def _all_possible(readings: pl.DataFrame, series: pl.DataFrame) -> bool:
    """Judge each series by its extremes, which spares clean data a test of every reading."""
    value, firsts = readings["value"].to_numpy(), _firsts(readings)
    lowest, highest = np.minimum.reduceat(value, firsts), np.maximum.reduceat(value, firsts)
    low, high, code = (series[name].to_numpy() for name in ("low", "high", "missing_from"))
    suspect = series["watts_per_unit"].is_not_null().to_numpy() & np.isin(highest, CODES)
    return bool(
        (np.isfinite(lowest) & (lowest >= low) & (highest <= high) & (highest < code) & ~suspect).all()
    )


def _movement(readings: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    value, firsts = readings["value"].to_numpy(), _firsts(readings)
    before = np.roll(value, 1)
    before[firsts] = value[firsts]
    ends = np.append(firsts[1:], len(value))
    moves = {
        "rises": value > before,
        "falls": value < before,
        "small_falls": (value < before) & (value > before / 2),
    }
    return pl.DataFrame(
        {name: np.add.reduceat(moved, firsts, dtype=np.int32) for name, moved in moves.items()}
        | {"raw_series": readings["raw_series"].gather(firsts), "samples": ends - firsts}
        | {"start": readings["time"].gather(firsts), "stop": readings["time"].gather(ends - 1)}
        | {"cells": grid_cells(readings["time"].to_physical().to_numpy(), firsts, settings)}
    )
