"""Finds the table in a text: its separator, its header, and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from telemetry_assets.ingest.tabular.headers import key_of, split_unit
from telemetry_assets.ingest.tabular.numbers import MISSING
from telemetry_assets.ingest.tabular.time_formats import TIME_NAMES, looks_like_time
from telemetry_assets.units import parse_unit

# On a tie the comma comes last, since it is also a decimal mark.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 200_000
_MAX_VALUE_LENGTH = 400
_BODY_ROWS = 12
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'’ ]*([eE][-+]?\d+)?\s*(?P<unit>\S*)")
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
# A spreadsheet's error cell starts with the same sign as a comment.
COMMENT = r"^\s*(?:#(?:$|[^NVRD#]|#+[^#,;\t|]|[NVRD](?:$|[^/AEIU]))|//|```)"
_NO_UNIT = frozenset({"unit", "units", "count", "#", "1", "unitless"})
_COMMENT = re.compile(COMMENT)


@dataclass(frozen=True)
class Layout:
    """`body` is the number of lines above the first row. `headed` is false if the header looks like data."""

    separator: str
    names: list[str]
    body: int
    units: list[str] = field(default_factory=list)
    preamble: list[str] = field(default_factory=list)
    headed: bool = True
    groups: list[str] = field(default_factory=list)


class _Fit(NamedTuple):
    """How well a separator explains a text, with the strongest sign first."""

    names_the_time: bool
    rows: int
    headed: bool


class _Row(NamedTuple):
    line: int  # Counted from 0.
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def split_line(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


def is_value(cell: str) -> bool:
    """Whether a cell holds a number or a time, as a header's cell does not."""
    if len(cell) <= _MAX_VALUE_LENGTH and (match := _NUMBER.fullmatch(cell)):
        return not match["unit"] or parse_unit(match["unit"]) is not None or looks_like_time(cell)
    return looks_like_time(cell)


def find_layout(lines: Sequence[str], given_names: Sequence[str] = ()) -> Layout | None:
    """The reading of the first lines under which most of them form one table, if there is any."""
    sample: list[tuple[int, str]] = []
    comments, size, separators = [], 0, _SEPARATORS
    for index, line in enumerate(lines):
        if not sample and (stated := _SEP_LINE.fullmatch(line)) and stated[1].isascii() and stated[1] != '"':
            separators = stated[1]
        elif _COMMENT.match(line):
            comments.append((index, line.lstrip("#/ ")))
        elif line.strip(' \t,;|"'):
            sample.append((index, line))
            size += len(line)
        if len(sample) >= _SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and len(sample) > 2 * _BODY_ROWS):
            break
    best: tuple[_Fit, Layout] | None = None
    for separator in separators:
        if sum(separator in line for _, line in sample) * 4 < len(sample):
            continue
        rows = [_Row(index, split_line(line, separator)) for index, line in sample]
        hidden = [_Row(index, split_line(line, separator)) for index, line in comments[-_SAMPLE_ROWS:]]
        found = _layout(lines, separator, rows, hidden, given_names)
        if found and (best is None or found[0] > best[0]):
            best = found
    return best[1] if best else None


def _layout(
    lines: Sequence[str], separator: str, rows: list[_Row], comments: list[_Row], given_names: Sequence[str]
) -> tuple[_Fit, Layout] | None:
    widths = Counter(len(row.cells) for row in reversed(rows) if len(row.cells) > 1)
    if not widths:
        return None
    width = _width(rows, widths)
    full = [row for row in rows if len(row.cells) == width]
    body = full[len(full) // 2 :][-_BODY_ROWS:]
    first = _first_record(rows, body)
    above = [row for row in rows if first is None or row.line < first.line]
    filled = max(row.filled for row in body)
    candidates = [row for row in above if _could_be_header(row, filled)]
    candidates = candidates or [
        row for row in comments if first and row.line < first.line and _names_time(row) and row.filled > 1
    ]
    if not candidates and given_names and first:
        return _Fit(len(given_names) == width, len(full), True), Layout(
            separator, list(given_names), first.line
        )
    if candidates:
        header = max(candidates, key=lambda row: (_names_time(row), len(set(row.cells) - {""}), -row.line))
    else:
        header = next((row for row in rows if row.filled * 5 >= filled * 3 and _fits(row, full[0])), full[0])
    below = next((row for row in above if row.line > header.line), None)
    units = below if below and candidates and _holds_units(below) else None
    over = next((row for row in rows if row.line == header.line - 1 and len(row.cells) > 1), None)
    layout = Layout(
        separator,
        header.cells,
        (units or header).line + 1,
        units=units.cells if units else [],
        preamble=[line for line in lines[: header.line] if line.strip()],
        headed=bool(candidates),
        groups=over.cells if over else [],
    )
    fitting = sum(row.line >= header.line and _fits(row, header) for row in rows)
    sound = layout.headed and (first is None or _fits(first, header))
    return _Fit(sound and _names_time(header), fitting, sound), layout


def _width(rows: list[_Row], widths: Counter[int]) -> int:
    """The usual number of cells. A short table may lie below a longer block of `key,value` lines."""
    width = widths.most_common(1)[0][0]
    header = next((row for row in rows if len(row.cells) > width and _names_time(row)), None)
    if header and widths[len(header.cells)] > 1:
        below = Counter(len(row.cells) for row in rows if row.line >= header.line and len(row.cells) > 1)
        return below.most_common(1)[0][0]
    return width


def _fits(row: _Row, header: _Row) -> bool:
    shorter, longer = sorted((row.cells, header.cells), key=len)
    return not any(longer[len(shorter) :])


def _first_record(rows: list[_Row], body: list[_Row]) -> _Row | None:
    """The first row that has its times, or else its numbers, where the rows further down have theirs."""
    places = range(min(len(body[0].cells), 50))
    for test in (looks_like_time, is_value):
        columns = [place for place in places if sum(test(row.cells[place]) for row in body) * 2 > len(body)]
        for row in rows if columns else ():
            cells = [row.cells[place] if place < len(row.cells) else "" for place in columns]
            if sum(map(test, cells)) * 2 > len(cells) and not _is_remark(row, body):
                return row
    return None


def _is_remark(row: _Row, body: list[_Row]) -> bool:
    """A line such as `Exported,2025-01-31` above a wider table."""
    return row.filled <= 2 < min(other.filled for other in body)


def _could_be_header(row: _Row, filled: int) -> bool:
    named = [cell for cell in row.cells if cell]
    if len(named) < 2 or (len(named) * 5 < filled * 3 and not _names_time(row)):
        return False
    # Columns may be numbered, as in `time,0,1,2`, but then one of them is plainly the time.
    values = [cell for cell in named[:50] if is_value(cell)]
    return not values or (_names_time(row) and not any(map(looks_like_time, values)))


def names_time(cell: str) -> bool:
    return key_of(split_unit(cell)[0]) in TIME_NAMES


def _names_time(row: _Row) -> bool:
    return any(map(names_time, row.cells[:50] + row.cells[-3:]))


def _holds_units(row: _Row) -> bool:
    cells = [cell.strip("[]() ") for cell in row.cells]
    if any(is_value(cell) and cell != "1" for cell in cells):
        return False
    stated = [cell for cell in cells if cell.casefold() not in MISSING]
    known = sum(parse_unit(cell) is not None or cell.casefold() in _NO_UNIT for cell in stated)
    return known * 3 >= len(stated)
