"""Turns each worksheet of an .xlsx file into delimited text, one line per row, so that it is read like CSV."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator

import fastexcel
import polars as pl

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import Document

_COLUMN, _ROW = re.compile(rb' r="([A-Z]{1,7})\d'), re.compile(rb' r="[A-Z]*(\d{1,12})"')
_DAMAGED = "The workbook is damaged. Save it again, as .xlsx or CSV."


def worksheets(document: Document, archive: zipfile.ZipFile) -> Iterator[Document]:
    """A workbook with one filled sheet keeps its name. Others give `book.xlsx#Sheet`."""
    try:
        _refuse_oversized(archive, document.settings.limits.workbook_cells)
        document.stream.seek(0)
        book = fastexcel.read_excel(document.stream.read())
        texts = {name: text for name in book.sheet_names if (text := _as_csv(book, name))}
    except (
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        OSError,
        RuntimeError,
        EOFError,
        ValueError,
    ) as error:
        raise UnreadableError(_DAMAGED) from error
    if not texts:
        raise UnreadableError("The workbook is empty.")
    for title, text in texts.items():
        name = document.name if len(texts) == 1 else f"{document.name}#{title}"
        yield Document(name, io.BytesIO(text), document.settings, worksheet=True, folder=document.folder)


def _refuse_oversized(archive: zipfile.ZipFile, limit: int) -> None:
    """A sheet is loaded as a full rectangle, so one far-off cell could take all memory.

    Reading each part to its end also proves the size that the archive states for it.
    """
    for info in archive.infolist():
        rows, letters = 0, {b"A"}
        with archive.open(info) as part:
            while block := part.read(2**22):
                if "worksheets/" in info.filename:
                    letters.update(_COLUMN.findall(block))
                    rows = max([rows, *map(int, set(_ROW.findall(block)))])
        columns = max(
            sum((code - 64) * 26**place for place, code in enumerate(name[::-1])) for name in letters
        )
        if rows * columns > limit:
            raise UnreadableError(
                f"A worksheet spans {rows:,} rows and {columns:,} columns, more than {limit:,} cells. "
                "Delete its stray cells, or raise limits.workbook_cells."
            )


def _as_csv(book: fastexcel.ExcelReader, name: str) -> bytes:
    texts = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
    if texts.is_empty():
        return b""
    # The library rounds a number that it gives as text, so the exact one is put back.
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        columns.append(number.cast(pl.String).zip_with(rounded, text).str.replace_all(r"[\r\n]+", " "))
    return pl.DataFrame(columns).write_csv(include_header=False).encode()
