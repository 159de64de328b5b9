"""Ways in which people and their tools save a file again, none of which changes what it says."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import tarfile
import unicodedata
import zipfile
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import polars as pl
import xlsxwriter
import zstandard

NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
TIME = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?")


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def tarred(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def workbook(sheets):
    packed = io.BytesIO()
    options = {"default_date_format": "yyyy-mm-dd hh:mm:ss", "remove_timezone": True}
    with xlsxwriter.Workbook(packed, options) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return packed.getvalue()


def parquet(frame, **options):
    packed = io.BytesIO()
    frame.write_parquet(packed, **options)
    return packed.getvalue()


def rows_of(text):
    return list(csv.reader(text.splitlines(), skipinitialspace=True))


def written(rows, delimiter=",", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _cells(rows, pattern, change):
    return [
        rows[0],
        *([change(cell) if pattern.fullmatch(cell) else cell for cell in row] for row in rows[1:]),
    ]


def _moment(cell):
    return datetime.fromisoformat(cell.replace("/", "-")).replace(tzinfo=UTC)


def _times(change):
    return lambda rows: written(_cells(rows, TIME, lambda cell: change(_moment(cell))))


def _decimals(group, mark):
    def change(cell):
        whole, _, fraction = cell.partition(".")
        return f"{int(whole):,}".replace(",", group) + mark + fraction if fraction else cell

    return lambda rows: _cells(rows, NUMBER, change)


def _typed(cell):
    if TIME.fullmatch(cell):
        return _moment(cell)
    return json.loads(cell) if NUMBER.fullmatch(cell) else cell or None


def _records(rows):
    return [
        {
            name: cell if TIME.fullmatch(cell) else _typed(cell)
            for name, cell in zip(rows[0], row, strict=True)
        }
        for row in rows[1:]
    ]


def _frame(rows):
    columns = {}
    for name, *cells in zip(*rows, strict=True):
        typed = [_typed(cell) for cell in cells]
        mixed = any(isinstance(value, str) for value in typed)
        columns[name] = pl.Series(cells if mixed else typed, strict=False)
    return pl.DataFrame(columns)


def _in_words(name):
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z]{2})|_", " ", name)


def _upper(name):
    return re.sub(r"^[^\[]*", lambda match: match[0].upper(), name)


_BERLIN, _INDIA = ZoneInfo("Europe/Berlin"), timezone(timedelta(hours=5, minutes=30))

# Each takes a table's rows.
TABLE_FORMS = {
    "semicolons": lambda rows: written(rows, ";"),
    "tabs": lambda rows: written(rows, "\t"),
    "pipes": lambda rows: written(rows, "|"),
    "all quoted": lambda rows: written(rows, quoting=csv.QUOTE_ALL),
    "padded": lambda rows: "".join(" , ".join(row) + " \n" for row in rows),
    "decimal commas": lambda rows: written(_decimals("", ",")(rows), ";"),
    "decimal commas in quotes": lambda rows: written(_decimals("", ",")(rows)),
    "thousands commas": lambda rows: written(_decimals(",", ".")(rows)),
    "thousands points": lambda rows: written(_decimals(".", ",")(rows), ";"),
    "thousands spaces": lambda rows: written(_decimals("\u202f", ",")(rows), "\t"),
    "sep line": lambda rows: "sep=;\n" + written(rows, ";"),
    "comments": lambda rows: f"# From the lab, 2 racks\n{written(rows[:2])}# restarted\n{written(rows[2:])}",
    "title": lambda rows: "Power, March\n\n" + written(rows),
    "padded title and facts": lambda rows: written(
        [[*top, *[""] * (len(rows[0]) - len(top))] for top in (["Report"], ["Exported", "2025-02-01"], [])]
        + rows
    ),
    "blank rows": lambda rows: written([[], *rows[:2], [], [""] * len(rows[0]), [" "], *rows[2:], []]),
    "trailing separators": lambda rows: written([*row, ""] for row in rows),
    "trailing separators below the header": lambda rows: written(
        [rows[0], *([*row, ""] for row in rows[1:])]
    ),
    "repeated header": lambda rows: written([*rows[:2], rows[0], *rows[2:]]),
    "header in capitals": lambda rows: written([list(map(_upper, rows[0])), *rows[1:]]),
    "header in words": lambda rows: written([[f" {_in_words(name)} " for name in rows[0]], *rows[1:]]),
    "columns reversed": lambda rows: written(row[::-1] for row in rows),
    "row numbers": lambda rows: written([index - 1 if index else "", *row] for index, row in enumerate(rows)),
    "NA for missing": lambda rows: written([cell or "NA" for cell in row] for row in rows),
    "Markdown": lambda rows: "".join(
        f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    ),
    "offset": _times(lambda time: time.astimezone(_INDIA).isoformat()),
    "zone abbreviation": _times(lambda time: f"{time.astimezone(_BERLIN):%Y-%m-%d %H:%M:%S.%f %Z}"),
    "epoch seconds": _times(lambda time: f"{time.timestamp():.3f}"),
    "epoch milliseconds": _times(lambda time: round(time.timestamp() * 1e3)),
    "epoch nanoseconds": _times(lambda time: round(time.timestamp() * 1e3) * 10**6),
    "day first": _times(lambda time: f"{time:%d.%m.%Y %H:%M:%S,%f}"),
    "month first": _times(lambda time: f"{time:%m/%d/%Y %I:%M:%S.%f %p}"),
    "month name": _times(lambda time: f"{time:%d %b %Y %H:%M:%S.%f}"),
    "workbook": lambda rows: workbook({"Sheet1": [rows[0], *([*map(_typed, row)] for row in rows[1:])]}),
    "workbook of text, with a title": lambda rows: workbook({"Empty": [], "Data": [["Report"], [], *rows]}),
    "JSON Lines": lambda rows: "".join(json.dumps(record) + "\n" for record in _records(rows)),
    "JSON array": lambda rows: json.dumps(_records(rows), indent=2),
    "Parquet": lambda rows: parquet(_frame(rows)),
}

# Each takes any text.
TEXT_FORMS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "CR CRLF": lambda text: text.replace("\n", "\r\r\n"),
    "no last line end": lambda text: text.rstrip("\n"),
    "blank lines around": lambda text: f"\n{text}\n\n",
    "gzip": lambda text: gzip.compress(text.encode(), mtime=0),
    "gzip in two parts": lambda text: gzip.compress(text[:50].encode()) + gzip.compress(text[50:].encode()),
    "zstd": lambda text: zstandard.compress(text.encode()),
    "zstd in two frames": lambda text: b"".join(
        zstandard.compress(part.encode()) for part in (text[:50], text[50:])
    ),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}

# Each takes a file's name and its bytes.
ARCHIVES = {
    "all.zip": lambda name, content: zipped({f"測定 1/{name}": content}),
    "all.tar.gz": lambda name, content: gzip.compress(tarred({f"./{name}": content}), mtime=0),
    "all.tar.zst": lambda name, content: zstandard.compress(
        tarred({f"{name}.gz": gzip.compress(content, mtime=0)})
    ),
}
