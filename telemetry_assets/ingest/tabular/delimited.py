"""Splits delimited text into cells, and keeps each row's line number.

Regular text goes to Polars whole. Otherwise the regular lines do, and only the rest is split one by one.
"""

import csv
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import CUT_OFF, Document
from telemetry_assets.ingest.files.text import occurrences
from telemetry_assets.ingest.tabular.headers import headers_of, key_of
from telemetry_assets.ingest.tabular.layout import (
    COMMENT,
    Layout,
    find_layout,
    is_value,
    names_time,
    split_line,
)
from telemetry_assets.ingest.tabular.sheet import BROKEN, LINE, Sheet, refuse_wide

_LAYOUT_BYTES = 2**20
_LAYOUT_LINES = 2000
_MAX_LINES_IN_A_CELL = 100
_COMMENT_OR_RULE = re.compile(r"\s*(#|//|[-=:+ ]*$)")
_COMMENT_AND_ROW = re.compile(rb"^#(.+)\n+([^#\n].*)", re.MULTILINE)
# Past this many broken lines a text has stray quotes, and searching for the end of each would take long.
_MAX_BROKEN_TO_JOIN = 1000
_CUT_REASON = "The file ends in the middle of this row."


def delimited_sheets(document: Document, multiline: bool = True) -> Iterator[Sheet]:
    """The table in a text, in pieces. A text that holds none gives nothing."""
    chunks = document.chunks()
    chunk = next(chunks, b"")
    layout = _layout_of(document, chunk)
    if layout is None:
        return
    refuse_wide(len(layout.names), document)
    headers = headers_of(_with_groups(layout), layout.units)
    line, chunk = layout.body + 1, chunk[_after_lines(chunk, layout.body) :]
    while True:
        count = occurrences(chunk, "\n")
        _refuse_commented_header(chunk, line, layout)
        cells, broken = _regular(chunk, count, line, layout), BROKEN.to_frame()
        if cells is None:
            cells, broken = _irregular(chunk, line, layout, multiline)
        line += count
        cells = _drop_non_data_rows(cells, layout)
        if document.unterminated and not (chunk.endswith(b'"\n') and broken.is_empty()):
            cells, broken = without_cut_row(document, cells, broken, line - 1)
        if headers[0].column == "0" and not headers[0].text and _numbers_the_rows(cells):
            headers = headers[1:]
        yield Sheet(document, headers, cells, broken, layout.preamble, layout.separator, layout.headed)
        if not (chunk := next(chunks, b"")):
            return


def _numbers_the_rows(cells: pl.DataFrame) -> bool:
    """Data frames are often saved with their row numbers first, under an empty name."""
    return cells.to_series(0).head(2).to_list() in (["0", "1"], ["1", "2"])


def lines_of(chunk: bytes, first_line: int) -> pl.DataFrame:
    """Whole lines as a frame of `text` and `line`."""
    texts = pl.read_lines(chunk, name="text") if chunk else pl.DataFrame(schema={"text": pl.String})
    return texts.with_columns(pl.Series(LINE, np.arange(first_line, first_line + texts.height)))


def _layout_of(document: Document, first: bytes) -> Layout | None:
    if document.decided.layout is None:
        end = max(first.rfind(b"\n", 0, _LAYOUT_BYTES) + 1, _after_lines(first, 30))
        lines = [line.decode() for line in first[:end].split(b"\n", _LAYOUT_LINES)[:-1]]
        refuse_wide(max((line.count(mark) for line in lines[:30] for mark in ",;\t|"), default=0), document)
        document.decided.layout = find_layout(lines, document.options.header)
    return document.decided.layout


def _after_lines(chunk: bytes, count: int) -> int:
    position = 0
    for _ in range(count):
        position = chunk.find(b"\n", position) + 1 or len(chunk)
    return position


def _with_groups(layout: Layout) -> list[str]:
    """Names that repeat are told apart by the row of group names above them, where there is one."""
    names, group = [], ""
    for index, name in enumerate(layout.names):
        group = (layout.groups[index] if index < len(layout.groups) else "") or group
        names.append(f"{group} {name}" if group and name and layout.names.count(name) > 1 else name)
    return names


def _well_quoted(separator: str) -> str:
    mark = f"\\x{ord(separator):02x}"
    cell = f'(?:"(?:[^"\\n]|"")*"|[^"\\n{mark}]*)'
    return f"{cell}(?:{mark}{cell})*"


def _read(data: bytes, layout: Layout) -> pl.DataFrame:
    width = len(layout.names)
    schema = {str(index): pl.String for index in range(width)}
    if not data:
        return pl.DataFrame(schema=schema)
    quote = '"' if b'"' in data else None
    return pl.read_csv(data, has_header=False, schema=schema, separator=layout.separator, quote_char=quote)


def _regular(chunk: bytes, count: int, first_line: int, layout: Layout) -> pl.DataFrame | None:
    """The cells, if every line is one row of the right width."""
    if count * len(layout.names) > len(chunk):
        return None  # Most lines are short, and padding them could take any amount of memory.
    quoted = b'"' in chunk
    if (
        quoted
        and not pl.Series([chunk.decode()]).str.contains(f"\\A(?:{_well_quoted(layout.separator)}\n)*\\z")[0]
    ):
        return None
    try:
        cells = _read(chunk, layout)
    except pl.exceptions.PolarsError:
        return None
    if cells.height != count:
        return None
    # Polars refuses a long row but pads a short one, which then ends in a null.
    if cells.to_series(-1).has_nulls() and (
        quoted or occurrences(chunk, layout.separator) != count * (cells.width - 1)
    ):
        return None
    return cells.hstack([pl.Series(LINE, np.arange(first_line, first_line + count))])


def _irregular(
    chunk: bytes, first_line: int, layout: Layout, multiline: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    text, width = pl.col("text"), len(layout.names)
    lines = lines_of(chunk, first_line)
    separators = text.str.count_matches(layout.separator, literal=True)
    regular = separators == width - 1
    if b'"' in chunk:
        separators = text.str.replace_all('"[^"]*"', "").str.count_matches(layout.separator, literal=True)
        regular = text.str.contains(f"^{_well_quoted(layout.separator)}$") & (separators == width - 1)
    # Most rows that are one cell too long or too short differ only in a separator at the end.
    lines = lines.with_columns(
        pl.when((separators == width) & text.str.ends_with(layout.separator))
        .then(text.str.head(-1))
        .when((separators == width - 2) & pl.lit(not layout.names[-1]))
        .then(text + layout.separator)
        .otherwise(text)
        .alias("fixed")
    )
    lines = lines.select(LINE, text=pl.col("fixed"), written=text).with_columns(regular=regular)
    good = lines.filter("regular")
    cells = _read((good["text"].str.join("\n")[0] + "\n").encode() if good.height else b"", layout)
    cells = cells.hstack([good[LINE]])
    odd = lines.filter(~pl.col("regular") & (text.str.strip_chars() != ""))
    if odd.is_empty():
        return cells, BROKEN.to_frame()
    rows, broken = _one_by_one(lines, odd, layout, multiline)
    fixed = pl.DataFrame(rows, schema=cells.schema, orient="row")
    return pl.concat([cells, fixed]).sort(LINE), pl.DataFrame(broken, schema=BROKEN, orient="row")


def _one_by_one(
    lines: pl.DataFrame, odd: pl.DataFrame, layout: Layout, multiline: bool
) -> tuple[list[list[str | int | None]], list[tuple[int, str, str]]]:
    width, first_line, comment = len(layout.names), lines[LINE][0], re.compile(COMMENT)
    named = max(index + 1 for index, name in enumerate(layout.names) if name or not index)
    rows: list[list[str | int | None]] = []
    broken: list[tuple[int, str, str]] = []
    done = 0
    for line, text in odd.select(LINE, "written").iter_rows():
        if line <= done or comment.match(text) or text in layout.preamble:
            continue
        cells = _split(text, layout.separator)
        if cells is None and multiline and len(broken) < _MAX_BROKEN_TO_JOIN:
            cells, taken = _continued(lines, line - first_line, layout)
            done = line + taken
        if cells is None:
            broken.append((line, text, "A quote is not closed, or stands in the middle of a cell."))
        elif not any(cells):
            continue
        elif len(cells) < named or any(cells[width:]):
            broken.append(
                (line, text, f"The row has {words.count(len(cells), 'cell')} where the header has {named}.")
            )
        else:
            rows.append([*(cell or None for cell in cells[:width]), *[None] * (width - len(cells)), line])
    return rows, broken


def _split(text: str, separator: str) -> list[str] | None:
    padded = f'"[ ]+(?={re.escape(separator)}|$)'
    try:
        reader = csv.reader(
            [re.sub(padded, '"', text)], delimiter=separator, skipinitialspace=True, strict=True
        )
        return [cell.strip() for cell in next(reader)]
    except csv.Error:
        return None


def _continued(lines: pl.DataFrame, index: int, layout: Layout) -> tuple[list[str] | None, int]:
    """A row whose quoted cell runs over further lines, and their number. It never swallows a regular row."""
    text = lines["written"][index]
    for taken in range(1, min(_MAX_LINES_IN_A_CELL, lines.height - index)):
        if lines["regular"][index + taken]:
            break
        text += "\n" + (following := lines["written"][index + taken])
        if '"' in following and (cells := _split(text, layout.separator)) is not None:
            return (cells, taken) if len(cells) == len(layout.names) else (None, 0)
    return None, 0


def _drop_non_data_rows(cells: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Drop blank rows, comments, rules and repeats of the lines above the first row."""
    place = next((index for index, name in enumerate(layout.names) if name), 0)
    titles = [line.split(layout.separator)[0].strip('" ') for line in layout.preamble[:20]]
    known = {name.casefold() for name in (*layout.names[:200], *layout.units[:200], *titles)}
    first = cells.to_series(place)
    # Rows of readings mostly start with a digit, which spares a closer look at nearly all of them.
    spellings = (
        (first.filter((first < "0") | (first > ":")) if layout.headed else first).unique().drop_nulls()
    )
    suspect = [
        spelling
        for spelling in spellings.to_list()
        if spelling.strip().casefold() in known or _COMMENT_OR_RULE.match(spelling)
    ]
    if not suspect and not first.has_nulls():
        return cells
    rows = cells.filter(first.is_in(suspect).fill_null(True))
    content = pl.exclude(LINE)
    blank = pl.all_horizontal(content.str.contains(r"^\s*([-=:+ ]{3,})?$").fill_null(True))
    blank |= pl.first().str.contains(COMMENT).fill_null(False)
    drop = rows.filter(blank)[LINE].to_list()
    worded = rows.filter(~blank, pl.nth(place).str.strip_chars().str.to_lowercase().is_in(known))
    drop += [row[-1] for row in worded.iter_rows() if _repeats_the_top(row[:-1], row[-1], layout)]
    return cells.filter(~pl.col(LINE).is_in(drop))


def _repeats_the_top(row: tuple[str | None, ...], line: int, layout: Layout) -> bool:
    cells = [(cell or "").strip() for cell in row]
    if layout.separator.join(cells) in layout.preamble or cells == layout.units:
        return True
    if list(map(key_of, cells)) == list(map(key_of, layout.names)):
        return True
    if (
        layout.headed
        and sum(map(bool, cells)) > 1
        and not any(map(is_value, cells))
        and _is_header(cells, layout)
    ):
        raise _second_table(line)
    return False


def _second_table(line: int) -> UnreadableError:
    return UnreadableError(
        f"Line {line:,} starts a second table with other columns. Save each table as a file of its own."
    )


def _refuse_commented_header(chunk: bytes, first_line: int, layout: Layout) -> None:
    """A comment that names the time and has a cell for each of the next row's is the header of that row."""
    own = [key_of(name) for name in layout.names if name]
    for match in _COMMENT_AND_ROW.finditer(chunk) if b"#" in chunk else ():
        names, row = (split_line(line.decode(), layout.separator) for line in match.groups())
        keys = [key_of(name) for name in names if name]
        is_header = len(names) == len(row) > 1 and any(names_time(name) for name in names)
        if is_header and keys != own and not any(map(is_value, names)):
            raise _second_table(first_line + chunk.count(b"\n", 0, match.start()))


def _is_header(cells: list[str], layout: Layout) -> bool:
    names = {key_of(name) for name in layout.names if name}
    return sum(key_of(cell) in names for cell in cells) * 2 >= len(names)


def without_cut_row(
    document: Document, cells: pl.DataFrame, broken: pl.DataFrame, last_line: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A last line without a line end is whole, unless it lacks cells or its last cell is oddly short."""
    if cells.height and cells[LINE][-1] == last_line and _ends_short(cells.to_series(-2)):
        cells = cells.head(-1)
    elif last_line not in broken[LINE]:
        return cells, broken
    document.note("complete_input", CUT_OFF)
    cut = pl.DataFrame([(last_line, "", _CUT_REASON)], schema=BROKEN, orient="row")
    return cells, pl.concat([broken.filter(pl.col(LINE) != last_line), cut])


def _ends_short(column: pl.Series) -> bool:
    """Whether the last cell is shorter than any other, and short of something that all the others have."""
    *others, last = [(cell or "").strip() for cell in column.tail(1000)]
    filled = [cell for cell in others if cell]
    if len(filled) < 2 or last in others or len(last) >= min(map(len, filled)):
        return False
    if not any(cell.startswith(last[:1]) for cell in filled):
        return False
    if not re.fullmatch(r"[-+]?[\d.,]*", last):
        return any(cell.startswith(last) for cell in filled) or len(set(map(len, filled))) == 1
    # What follows the whole number: decimals, a unit, or the rest of a time.
    endings = [cell.lstrip("+-0123456789") for cell in filled]
    fewest_digits = min(len(cell) - len(ending) for cell, ending in zip(filled, endings, strict=True))
    always_there = all(endings) and (
        len(set(map(len, endings))) == 1 or not any(end[-1].isdigit() for end in endings)
    )
    return always_there or len(last) < fewest_digits or not last[-1:].isdigit()
