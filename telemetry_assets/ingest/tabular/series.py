"""Builds series and samples from a table's columns."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.errors import TelemetryError
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import SERIES, Parsed
from telemetry_assets.ingest.tabular.headers import key_of
from telemetry_assets.ingest.tabular.numbers import Numbers
from telemetry_assets.ingest.tabular.selectors import parse_label_set, parse_selector
from telemetry_assets.ingest.tabular.sheet import Sheet, group_numbers
from telemetry_assets.schemas.table import UTC_TIME, encode_labels

BAD_TIME = "The time is missing or cannot be read."
_LABEL_SETS = frozenset({"labels", "tags", "labelset", "attributes", "dimensions"})
_DATE_IN_NAME = re.compile(
    r"[ _.-]+(\d{4}-?\d\d-?\d\d([T_ -]\d\d([ _:.-]?\d\d){1,2}Z?)?|1\d{9}(\d{3})?)$| \(\d+\)$"
)


class Column(NamedTuple):
    """The readings of one column. In a long table `name`, and perhaps `units`, differ from row to row.

    A name may be a selector, whose labels then count as well. With `required`, an empty cell is a reject.
    """

    name: str | pl.Series
    numbers: Numbers
    type: str | None = None
    units: pl.Series | None = None
    required: bool = False


class SeriesRow(NamedTuple):
    name: str
    labels: str  # From `encode_labels`.
    unit: str | None = None
    type: str | None = None


def name_from_file(document: Document) -> str:
    """The metric that a file is named after, without the date or copy number that a download adds."""
    return _DATE_IN_NAME.sub("", document.stem) or document.stem


class TooManySeriesError(TelemetryError):
    """It stops the run. To skip the file would replace good tables with those of the other files."""


def refuse_many_series(count: int, document: Document) -> None:
    if count > (limit := document.settings.limits.series):
        raise TooManySeriesError(
            f"{document.name} has more than {limit:,} series. "
            "Drop the label that makes so many, split the experiment, or raise limits.series."
        )


def series_frame(rows: Iterable[tuple[str | None, ...]]) -> pl.DataFrame:
    """The series, numbered from 0. Each row has the fields of a `SeriesRow`."""
    columns = {}
    for name, texts in zip(SeriesRow._fields, zip(*rows, strict=True), strict=False):
        # Gathered texts share their memory, and a wide table repeats each label set once per column.
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        columns[name] = pl.Series(list(numbers), dtype=pl.String).gather([numbers[text] for text in texts])
    return pl.DataFrame(columns).with_row_index("series") if columns else SERIES.to_frame()


def samples_frame(
    series: np.ndarray, microseconds: np.ndarray, values: np.ndarray, lines: np.ndarray
) -> pl.DataFrame:
    return pl.DataFrame(
        [
            pl.Series("series", series.astype(np.uint32, copy=False)),
            pl.Series("time", microseconds.astype(np.int64, copy=False)).cast(UTC_TIME),
            pl.Series("value", values.astype(np.float64, copy=False)),
            pl.Series("line", lines.astype(np.int64, copy=False)),
        ]
    )


def readings(
    sheet: Sheet, times: pl.Series | None, labels: Mapping[str, pl.Series], columns: Sequence[Column]
) -> Parsed:
    """Rejects rows without a time and cells that hold no number, and passes over empty cells.

    `times` is None for a snapshot that states no time at all.
    """
    if times is None:
        parsed = readings(sheet, pl.Series(np.zeros(sheet.height, np.int64)), labels, columns)
        return Parsed(parsed.series, parsed.samples.with_columns(time=pl.lit(None, UTC_TIME)))
    sheet.reject(untimed := times.is_null(), BAD_TIME)
    timed = ~untimed.to_numpy()
    microseconds, lines = times.to_physical().fill_null(0).to_numpy(), sheet.lines.to_numpy()
    wide = _Groups(labels, [], sheet) if any(isinstance(column.name, str) for column in columns) else None
    rows: list[tuple[str | None, ...]] = []
    parts = []
    for column in columns:
        per_row = [cells for cells in (column.name, column.units) if isinstance(cells, pl.Series)]
        groups = wide if wide and not per_row else _Groups(labels, per_row, sheet)
        keep = _usable(sheet, column, timed)
        chosen = slice(None) if keep.all() else np.flatnonzero(keep)
        used = np.bincount(groups.numbers[chosen], minlength=len(groups.firsts)) > 0
        numbers = (np.cumsum(used) - 1 + len(rows)).astype(np.uint32)[groups.numbers[chosen]]
        refuse_many_series(len(rows) + int(used.sum()), sheet.document)
        rows += _series_rows(column, groups, used, sheet.document)
        parts.append((numbers, microseconds[chosen], column.numbers.values.to_numpy()[chosen], lines[chosen]))
    if not rows:
        return Parsed()
    return Parsed(series_frame(rows), samples_frame(*map(np.concatenate, zip(*parts, strict=True))))


class _Groups:
    """The rows of a table, grouped by their labels and any further columns."""

    def __init__(self, labels: Mapping[str, pl.Series], further: list[pl.Series], sheet: Sheet) -> None:
        self.numbers, self.firsts = group_numbers([*labels.values(), *further], sheet.height)
        refuse_many_series(len(self.firsts), sheet.document)
        self.labels: list[dict[str, str | None]] = [{} for _ in self.firsts]
        for label, cells in labels.items():
            holds_set = key_of(label) in _LABEL_SETS
            for own, value in zip(
                self.labels, cells.gather(self.firsts).cast(pl.String).to_list(), strict=True
            ):
                unpacked = parse_label_set(value) if holds_set and value else None
                own.update({label: value} if unpacked is None else unpacked)

        self.encoded = list(map(encode_labels, self.labels))

    def each(self, value: str | pl.Series | None) -> list[str | None]:
        return (
            value.gather(self.firsts).to_list()
            if isinstance(value, pl.Series)
            else [value] * len(self.firsts)
        )


def _usable(sheet: Sheet, column: Column, timed: np.ndarray) -> np.ndarray:
    values, _, bad = column.numbers
    keep = timed
    if isinstance(column.name, pl.Series) and column.name.has_nulls():
        keep = timed & column.name.is_not_null().to_numpy()
        sheet.reject(pl.Series(timed & ~keep), "The row names no metric.")
    if not values.has_nulls():
        return keep
    title = f'"{column.name[:80]}"' if isinstance(column.name, str) and not column.required else "The value"
    sheet.reject(bad & pl.Series(keep), f"{title} is not a number, or not in the unit of the others.")
    if column.required:
        sheet.reject(values.is_null() & ~bad & pl.Series(keep), "The value is missing.")
    return keep & values.is_not_null().to_numpy()


def _series_rows(
    column: Column, groups: _Groups, used: np.ndarray, document: Document
) -> Iterator[tuple[str | None, ...]]:
    names = groups.each(column.name)
    units = groups.each(column.numbers.unit if column.units is None else column.units)
    for index in np.flatnonzero(used).tolist():
        name, labels, encoded = names[index] or "", groups.labels[index], groups.encoded[index]
        if name.endswith("}") and (selector := parse_selector(name)):
            name, labels = selector[0], {**labels, **selector[1]}
        if "__name__" in labels:
            name, labels = labels["__name__"] or name, {**labels, "__name__": None}
        if labels is not groups.labels[index]:
            encoded = encode_labels(labels)
        yield name or name_from_file(document), encoded, units[index], column.type
