"""Tables whose cells have types of their own: Parquet, JSON Lines and a JSON array of objects."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
from pydantic_core import from_json

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files import json_text
from telemetry_assets.ingest.files.document import CUT_OFF, Document
from telemetry_assets.ingest.tabular.headers import headers_of
from telemetry_assets.ingest.tabular.layout import names_time
from telemetry_assets.ingest.tabular.sheet import BROKEN, LINE, Sheet, refuse_wide
from telemetry_assets.ingest.tabular.time_formats import looks_like_time

_PIECE_CELLS = 4_000_000
_PIECE_RECORDS = 100_000
# The keys inside these objects are columns under their own names.
_WRAPPERS = frozenset({"labels", "tags", "fields", "metric", "metrics", "values", "attributes", "dimensions"})


def _sheet(document: Document, frame: pl.DataFrame, lines: Iterable[int], broken: pl.DataFrame) -> Sheet:
    refuse_wide(frame.width, document)
    headers = headers_of(frame.columns)
    frame.columns = [header.column for header in headers]
    return Sheet(document, headers, frame.hstack([pl.Series(LINE, lines, pl.Int64)]), broken)


def parquet_sheets(document: Document) -> Iterator[Sheet]:
    import pyarrow
    import pyarrow.parquet

    row = 1
    try:
        file = pyarrow.parquet.ParquetFile(document.stream, pre_buffer=False)
        rows, columns = file.metadata.num_rows, file.metadata.num_columns
        refuse_wide(columns, document)
        if 8 * rows * columns > (limit := document.settings.limits.unpacked_bytes):
            raise UnreadableError(
                f"It unpacks to more than {limit:,} bytes. If that is right, raise limits.unpacked_bytes."
            )
        if not rows or not columns:
            raise UnreadableError("The table has no rows.")
        for batch in file.iter_batches(max(1, _PIECE_CELLS // columns)):
            batch.validate(full=True)
            frame = _flat(pl.DataFrame(batch))
            yield _sheet(document, frame, range(row, row + frame.height), BROKEN.to_frame())
            row += frame.height
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UnreadableError("The Parquet file is cut off or damaged. Copy it again.") from error


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Give a structure's fields columns of their own, and spell a map or a list as JSON."""
    columns: list[pl.Series] = []
    for column in frame:
        if column.dtype == pl.Struct:
            prefix = "" if column.name.casefold() in _WRAPPERS else f"{column.name}."
            columns += [field.alias(prefix + field.name) for field in _flat(column.struct.unnest())]
        elif column.dtype.is_nested():
            columns.append(pl.Series(column.name, map(_spelled, column.to_list()), pl.String))
        elif column.dtype == pl.Float32:
            # Through text, 0.1 stays 0.1 and does not become 0.10000000149.
            columns.append(column.cast(pl.String).cast(pl.Float64))
        elif column.dtype == pl.Duration:
            columns.append((column.dt.total_microseconds() / 1e6).alias(f"{column.name} [s]"))
        elif column.dtype.is_numeric() or column.dtype == pl.Datetime:
            columns.append(column)
        else:
            columns.append(column.cast(pl.String, strict=False))
    return pl.DataFrame({column.name: column for column in columns})


def _spelled(value: Any) -> str | None:
    if isinstance(value, list) and all(
        isinstance(item, dict) and set(item) == {"key", "value"} for item in value
    ):
        value = {str(item["key"]): item["value"] for item in value}
    return json.dumps(value, default=str, ensure_ascii=False) if value else None


def json_sheets(document: Document) -> Iterator[Sheet]:
    """A record's line is its line in JSON Lines, and its position in an array."""
    lines = [line for line in map(str.strip, document.head.split("\n", 20)) if line.startswith(tuple('{["'))]
    one_a_line = len(lines) > 1 and any(line.startswith("{") and line.endswith("}") for line in lines[:2])
    records = line_records(document) if one_a_line and lines[0][0] != "[" else _array_records(document)
    names: dict[str, None] = {}
    while piece := [record for _, record in zip(range(_PIECE_RECORDS), records, strict=False)]:
        rows = {line: dict(_leaves(record)) for line, record in piece if isinstance(record, dict)}
        for row in rows.values():
            names |= dict.fromkeys(row)
        refuse_wide(len(names), document)
        frame = pl.DataFrame([_column(name, [row.get(name) for row in rows.values()]) for name in names])
        broken = [(line, "", "It is not a whole JSON object.") for line, _ in piece if line not in rows]
        if names:
            yield _sheet(document, frame, list(rows), pl.DataFrame(broken, schema=BROKEN, orient="row"))


def line_records(document: Document) -> Iterator[tuple[int, Any]]:
    line, record = 0, None
    for chunk in document.chunks():
        for text in chunk.split(b"\n")[:-1]:
            line += 1
            if text.strip() and not text.startswith((b"#", b"//", b"```")):
                record = _record(text, document.settings.limits.nesting)
                yield line, record
    if document.unterminated and record is None:
        document.note("complete_input", CUT_OFF)


def _record(line: bytes, limit: int) -> Any:
    try:
        record = from_json(line.rstrip(b", "))
    except ValueError:
        return None
    if line.count(b"[") + line.count(b"{") > limit:
        json_text.refuse_deep(record, limit)
    return record


def _array_records(document: Document) -> Iterator[tuple[int, Any]]:
    limit = document.settings.limits.nesting
    values, unfinished = json_text.whole_values(document.data().decode(), limit)
    records = [record for content in values for record in _records_in(content)]
    if unfinished is not None:
        # In a stream of records, the lists inside the unfinished one hold its parts, and no further records.
        if not (values and records[-1:] == values[-1:]):
            records += json_text.whole_items(unfinished, r"\[(?=\s*\{)", limit)
        document.note("complete_input", CUT_OFF)
    return enumerate(records, 1)


def _records_in(content: Any) -> list[Any]:
    """An object around one list of objects is a wrapper, unless it has the time and they do not."""
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    lists = [item for item in content.values() if isinstance(item, list) and item]
    if len(lists) != 1 or not isinstance(first := lists[0][0], dict):
        return [content]
    outer, inner = (
        any(
            names_time(key.rpartition(".")[2]) or looks_like_time(str(value))
            for key, value in _leaves(record)
        )
        for record in ({key: value for key, value in content.items() if value is not lists[0]}, first)
    )
    return [content] if outer and not inner else lists[0]


def _leaves(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            bare = key.casefold() in _WRAPPERS and not value.keys() & record.keys()
            yield from _leaves(value, prefix if bare else f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _column(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {float}:
        return pl.Series(name, values, pl.Float64)
    if kinds - {str}:
        values = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    return pl.Series(name, values, pl.String)
