"""InfluxDB line protocol. A series is named `measurement_field`, as Telegraf names it for Prometheus."""

import re
from collections.abc import Iterator

import polars as pl

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import CUT_OFF, Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.profiled import by_profile
from telemetry_assets.ingest.readers.reader import TextReader
from telemetry_assets.ingest.tabular.delimited import lines_of
from telemetry_assets.ingest.tabular.headers import unit_in_name
from telemetry_assets.ingest.tabular.points import from_cells
from telemetry_assets.ingest.tabular.series import SeriesRow, refuse_many_series, series_frame
from telemetry_assets.schemas.table import encode_labels

_WORD = r"(?:[^\\ ,=]|\\.)+"
_VALUE = r'"(?:[^"\\]|\\.)*"|[^ ,"]+'
_FIELD = rf"{_WORD}=(?:{_VALUE})"
# `telegraf --test` puts a sign before each line.
_LINE = (
    rf"^(?:> )?(?P<key>(?:[^\\ ,={{]|\\.)+(?:,{_WORD}={_WORD})*) +"
    rf"(?P<fields>{_FIELD}(?:,{_FIELD})*)(?: +(?P<time>\d+))?\s*$"
)
_NO_POINT = r"^\s*(#|$|CREATE DATABASE)"
_FLAGS = dict.fromkeys(("t", "true"), "1") | dict.fromkeys(("f", "false"), "0")
_LINES_SEEN = 10


def _accepts(document: Document) -> bool:
    lines = [line for line in document.head.split("\n", 100)[:100] if not re.match(_NO_POINT, line)]
    seen = lines[:_LINES_SEEN]
    return sum("=" in line and bool(re.match(_LINE, line)) for line in seen) * 2 > len(seen)


def _unescaped(word: str) -> str:
    return re.sub(r"\\([ ,=])", r"\1", word)


def _series(key: str, field: str) -> SeriesRow:
    measurement, *tags = map(_unescaped, re.findall(_WORD, key))
    name = measurement if field == "value" else f"{measurement}_{_unescaped(field)}"
    return SeriesRow(name, encode_labels(dict(zip(tags[::2], tags[1::2], strict=True))), unit_in_name(name))


def _parsed(points: pl.DataFrame, document: Document) -> Parsed:
    value, pair = pl.col("value"), pl.col("fields")
    fields = (
        points.with_columns(pair.str.extract_all(_FIELD))
        .explode("fields")
        .with_columns(pair.str.extract_groups(rf"^(?P<field>{_WORD})=(?P<value>.*)").struct.unnest())
        .filter(~value.str.starts_with('"'))
    )
    distinct = fields.select("key", "field").unique(maintain_order=True).with_row_index("series")
    refuse_many_series(distinct.height, document)
    written = fields.join(distinct, on=["key", "field"], maintain_order="left").select(
        "series", "time", value.str.to_lowercase().replace(_FLAGS).str.strip_chars_end("iu"), "line"
    )
    series = series_frame(_series(key, field) for _, key, field in distinct.iter_rows())
    return from_cells(series, written, document)


def _read(document: Document) -> Iterator[Parsed]:
    first_line, text = 1, pl.col("text")
    for chunk in document.chunks():
        lines = lines_of(chunk, first_line)
        rows = lines.filter(~text.str.contains(_NO_POINT))
        rows = rows.select("line", text.str.extract_groups(_LINE).struct.unnest())
        if first_line == 1 and not rows["time"].count():
            raise UnreadableError(
                "It is InfluxDB line protocol without times. Write it with Telegraf's `outputs.file`, "
                "or export it with `influxd inspect export-lp`."
            )
        first_line += lines.height
        sound = pl.col("key").is_not_null()
        digits = rows["time"].str.len_bytes().fill_null(0).tail(2)
        if document.unterminated and len(digits) == 2 and digits[1] < digits[0]:
            document.note("complete_input", CUT_OFF)
            sound &= pl.col("line") < first_line - 1
        parsed = _parsed(rows.filter(sound), document)
        broken = rows.filter(~sound).select("line", reason=pl.lit("The line is not a whole point."))
        parsed.rejects = pl.concat([parsed.rejects, broken])
        yield by_profile("influx", parsed, document)


READERS = (TextReader("influx", _accepts, _read),)
