"""What a reader is. It is chosen by a file's content, and raises `UnreadableError` to refuse the file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import polars as pl

from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.tabular.sheet import Sheet


@dataclass(frozen=True)
class TextReader:
    """Reads a format that is not a table. `accepts` should look no further than `Document.head`."""

    name: str
    accepts: Callable[[Document], bool]
    read: Callable[[Document], Iterable[Parsed]]


@dataclass(frozen=True)
class TableReader:
    """Reads a table, whether it was saved as delimited text, Parquet, a workbook or JSON Lines.

    `accepts` sees the first piece of the table and `read` each piece in turn.

    whole: hand over the table in one piece, however large it is.
    multiline: a quoted cell may hold line breaks. Turn it off for a format with unreliable quoting.
    """

    name: str
    accepts: Callable[[Sheet], bool]
    read: Callable[[Sheet], Parsed]
    whole: bool = False
    multiline: bool = True


Reader = TextReader | TableReader


def read_sheet(sheet: Sheet, read: Callable[[Sheet], Parsed]) -> Parsed:
    """What `read` makes of a sheet, with the rows that were rejected on the way."""
    parsed = read(sheet) if sheet.height else Parsed()
    if not (rejects := sheet.rejects()).is_empty():
        parsed.rejects = pl.concat([parsed.rejects, rejects]).sort("line", maintain_order=True)
    return parsed
