"""A table, or a piece of a large one, with its cells still as they were written."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.decisions import FileDecisions
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import REJECTS
from telemetry_assets.ingest.tabular.headers import Header, key_of, split_unit, words_of
from telemetry_assets.ingest.tabular.numbers import MISSING_LABELS, Numbers, marks_in, parse_numbers
from telemetry_assets.ingest.tabular.time_formats import TIME_OF_DAY, looks_like_time
from telemetry_assets.ingest.tabular.times import parse_times, spread
from telemetry_assets.settings import Settings

LINE = "line"
BROKEN = pl.Schema({LINE: pl.Int64(), "text": pl.String(), "reason": pl.String()})

# Below these, plain Python is done before Polars has planned its query.
_FEW_ROWS = 500
_FEW_SPELLINGS = 200
_AS_FLOAT = re.compile(r"-?(?:\d{1,15}\.0|\d(\.\d+)?[eE]\+[01]\d)")
_UNTIDY = r"^[\s=]|\s$|\.0$|\+\d\d$"
_TOTAL = r"(?i)^((grand |sub)?total|sum|summe|gesamt):?$"
_EVIDENCE_CELLS = 200_000
_TIME_SUFFIXES = {"s": "s", "sec": "s", "secs": "s", "seconds": "s", "ms": "ms", "us": "us", "ns": "ns"}


@dataclass
class Sheet:
    """`cells` has a column for each header, then `line`. `separator` is None where cells have types.

    `broken` holds the lines that did not split into the header's columns. They become rejects.
    """

    document: Document
    headers: list[Header]
    cells: pl.DataFrame
    broken: pl.DataFrame
    preamble: list[str] = field(default_factory=list)
    separator: str | None = None
    headed: bool = True
    rejected: list[pl.DataFrame] = field(default_factory=list)
    part: bool = False
    # The other tables of its folder that the same reader takes, opened one at a time.
    neighbours: Callable[[], Iterable["Sheet"]] = tuple

    @property
    def settings(self) -> Settings:
        return self.document.settings

    @property
    def decided(self) -> FileDecisions:
        return self.document.decided

    @property
    def height(self) -> int:
        return self.cells.height

    @property
    def lines(self) -> pl.Series:
        return self.cells[LINE]

    @cached_property
    def _by_name(self) -> dict[str, Header]:
        loose = {key_of(name): header for header in self.headers[::-1] for name in (header.text, header.name)}
        return loose | {f"={header.name}": header for header in self.headers}

    def find(self, *names: str | None) -> Header | None:
        """The first of these columns that exists, whatever its case, spacing, punctuation and unit."""
        for name in filter(None, names):
            spellings = (f"={name}", key_of(name), key_of(split_unit(name)[0]))
            if header := next(filter(None, map(self._by_name.get, spellings)), None):
                return header
        return None

    def has(self, *names: str) -> bool:
        return all(self.find(name) for name in names)

    def header(self, column: Header | str) -> Header:
        header = self.find(column) if isinstance(column, str) else column
        if header is None:
            raise UnreadableError(f'The table has no column "{column}".')
        return header

    def raw(self, column: Header | str) -> pl.Series:
        header = self.header(column)
        return self.cells.get_column(header.column).alias(header.name)

    def text(self, column: Header | str) -> pl.Series:
        """The cells trimmed, with null for an empty one."""
        return self._without(column, frozenset({""}))

    def label(self, column: Header | str) -> pl.Series:
        """As `text`, and null also for the usual spellings of missing."""
        return self._without(column, MISSING_LABELS | {"[N/A]"})

    def _without(self, column: Header | str, absent: frozenset[str]) -> pl.Series:
        cells = self.raw(column)
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        cells = cells.cast(pl.String)
        # A label has few spellings, and most often none of them needs fixing.
        spellings = cells.unique()
        if len(spellings) > _FEW_SPELLINGS:
            spellings = spellings.filter(spellings.str.contains(_UNTIDY) | spellings.is_in(absent))
        fixed = {
            old: new
            for old in spellings.to_list()
            if old is not None and (new := _tidied(old, absent)) != old
        }
        return cells.replace(fixed) if fixed else cells

    def numbers(self, column: Header | str) -> Numbers:
        header = self.header(column)
        unit = self.decided.column_units.get(header.name, header.unit)
        numbers = parse_numbers(self.raw(header), self.document, unit, self.marks)
        if numbers.unit and not self.part:
            self.decided.column_units[header.name] = numbers.unit
        return numbers

    @cached_property
    def marks(self) -> Callable[[], set[str]] | None:
        """Gives the decimal marks that the table's numbers show. None where a point is unambiguous."""
        if self.separator is None or (self.separator == "," and '"' not in self.document.head):
            return None
        if not self.decided.marks:
            top = self.cells.drop(LINE).head(max(20, _EVIDENCE_CELLS // self.cells.width))
            self.decided.marks = marks_in(pl.concat(top.get_columns()).str.strip_chars())
        if self.separator == "," and not self.decided.marks:
            return None
        # Semicolons separate cells where commas mark decimals and points thousands, so they leave both open.
        return lambda: self.decided.marks or ({".", ","} if self.separator == ";" else set())

    def times(self, column: Header | str, by: Sequence[Header] | None = None) -> pl.Series:
        """UTC times, null where unreadable. A time of day is joined to the column that has its date.

        `by` are the columns that tell series apart, which matters only in a repeated autumn hour.
        """
        header = self.header(column)
        cells = self.raw(header)
        if date := self.date_beside(header):
            days = self.text(date).str.replace(r"[ T]00:00:00(\.0+)?$", "")
            cells = (days + " " + self.text(header)).alias(header.name)
        unit = header.unit or _TIME_SUFFIXES.get((words_of(header.name) or [""])[-1])
        return parse_times(cells, self.document, unit, lambda: self._series_numbers(header, by))

    def examples(self, column: Header, most: int = 9) -> list[str]:
        """A few filled cells from all over a column."""
        return [cell.strip() for cell in spread(self.cells.get_column(column.column), most)]

    def date_beside(self, time: Header) -> Header | None:
        if not mostly(TIME_OF_DAY.fullmatch, self.examples(time)):
            return None
        dated = [
            header
            for header in self.headers
            if mostly(
                lambda cell: looks_like_time(cell) and not TIME_OF_DAY.fullmatch(cell), self.examples(header)
            )
        ]
        date = self.find("date", "day", "datum", "fecha") or (dated[0] if len(dated) == 1 else None)
        if date is None:
            raise UnreadableError(
                f'Column "{time.name}" has times of day but no date. Add a column with the date.'
            )
        return date

    def _series_numbers(self, time: Header, by: Sequence[Header] | None) -> np.ndarray:
        if by is None:
            others = [header for header in self.headers if header != time]
            by = [
                header for header in others if mostly(lambda cell: cell[:1].isalpha(), self.examples(header))
            ]
        return group_numbers([self.text(header) for header in by], self.height)[0]

    def filter(self, mask: pl.Series) -> "Sheet":
        """Some of the rows. What is rejected there is rejected here."""
        return replace(self, cells=self.cells.filter(mask), part=True)

    def without_totals(self, column: Header, *patterns: str) -> "Sheet":
        """Reject the rows whose name in a column is `Total` or fits a pattern, since they would count all twice."""
        names = self.label(column)
        spellings = names.unique().drop_nulls()
        totals = spellings.filter(spellings.str.contains("|".join([_TOTAL, *patterns])))
        if len(totals) in (0, len(spellings)):
            return self
        sums = names.is_in(totals.implode()).fill_null(False)
        self.reject(sums, "The row is a total of other rows.")
        return replace(self, cells=self.cells.filter(~sums))

    def reject(self, mask: pl.Series, reason: str | pl.Series) -> None:
        """List rows in `rejects`. The reader leaves them out itself."""
        if mask.any():
            why = pl.lit(reason) if isinstance(reason, str) else reason.filter(mask)
            self.rejected.append(self.lines.filter(mask).to_frame().with_columns(reason=why))

    def rejects(self) -> pl.DataFrame:
        if not self.rejected and self.broken.is_empty():
            return REJECTS.to_frame()
        return pl.concat([self.broken.select(LINE, "reason"), *self.rejected]).sort(LINE, maintain_order=True)


def _tidied(cell: str, absent: frozenset[str]) -> str | None:
    """Also undoes what tools do to an id: `="007"` to keep its zeros, and `7.0` once its column has a gap."""
    cell = cell.strip()
    if cell.startswith('="') and cell.endswith('"'):
        cell = cell[2:-1]
    if _AS_FLOAT.fullmatch(cell) and (number := float(cell)).is_integer():
        cell = str(int(number))
    return None if cell in absent else cell


def mostly(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    return sum(bool(test(cell)) for cell in cells) * 2 > len(cells)


def group_numbers(columns: Sequence[pl.Series], height: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of some columns as they first appear. Also gives each group's first row."""
    if not columns:
        return np.zeros(height, np.int64), np.zeros(min(height, 1), np.int64)
    if height <= _FEW_ROWS:
        seen: dict[tuple[Any, ...], int] = {}
        rows = zip(*(column.to_list() for column in columns), strict=True)
        first = np.array([seen.setdefault(row, index) for index, row in enumerate(rows)], np.int64)
    else:
        keys = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
        first = (
            keys.with_row_index("row").select(pl.col("row").first().over(keys.columns)).to_series().to_numpy()
        )
    starts = first == np.arange(height)
    return (np.cumsum(starts) - 1)[first], np.flatnonzero(starts)


def refuse_wide(columns: int, document: Document) -> None:
    if columns > (limit := document.settings.limits.columns):
        raise UnreadableError(f"It has more than {limit:,} columns. If that is right, raise limits.columns.")
