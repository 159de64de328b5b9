"""Replies of the Prometheus HTTP API, whole or in the parts that people keep of them.

Samples stay undecoded text until a batch of them is handed to Polars as CSV, which is many times
faster than building a Python object for each.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import polars as pl
from pydantic_core import from_json

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files import json_text
from telemetry_assets.ingest.files.document import CUT_OFF, Document
from telemetry_assets.ingest.parsed import REJECTS, Parsed
from telemetry_assets.ingest.readers.reader import TextReader
from telemetry_assets.ingest.tabular.selectors import parse_selector
from telemetry_assets.ingest.tabular.series import (
    SeriesRow,
    name_from_file,
    refuse_many_series,
    samples_frame,
    series_frame,
)
from telemetry_assets.ingest.tabular.times import epoch_microseconds
from telemetry_assets.schemas.table import encode_labels

_BATCH_BYTES = 8 * 2**20
_SIGNS = re.compile(
    r'"resultType"\s*:|"errorType"\s*:|"values"\s*:\s*\[\s*\[|"value"\s*:\s*\[\s*[\d"]|"metric"\s*:\s*\{[^{]*"(values|histograms?)"\s*:\s*\['
    r'|\A\s*\{\s*"status"\s*:\s*"(error"|success"\s*,\s*"data"\s*:\s*\{)|\A\s*(\[\s*\]|\{(\s*"[^"]+"\s*:\s*\[\s*\]\s*,?)+\s*\})\s*\Z'
)
_ONE_A_LINE = bytes.maketrans(b"]", b"\n")
_PAIRS = {"before": pl.String, "time": pl.Float64, "value": pl.Float64}
_ABSENT = msgspec.Raw(b"null")
_LATEST_SECONDS = 5e9
_REPLY_DEPTH, _SERIES_DEPTH = 6, 2

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])


class _Result(msgspec.Struct):
    result: list[dict[str, msgspec.Raw]]


class _CleanReply(msgspec.Struct, forbid_unknown_fields=True):
    """The usual file, which takes one pass where any other takes a pass for each level of wrapping."""

    status: Literal["success"]
    data: _Result


class _Series(NamedTuple):
    row: SeriesRow
    pairs: memoryview | bytes  # `[t, "v"], [t, "v"]`, without brackets around them all.


def _accepts(document: Document) -> bool:
    return json_text.starts_like_json(document.head) and _SIGNS.search(document.head) is not None


def _read(document: Document) -> Iterator[Parsed]:
    try:
        found = _all_series(document)
    except RecursionError:
        raise json_text.too_deep(document.settings.limits.nesting) from None
    refuse_many_series(len(found), document)
    if not any(len(series.pairs) for series in found):
        document.note(
            "complete_input", "The query returned no samples. Check its selector and its time range."
        )
    batch, size, position = [], 0, 1
    for index, series in enumerate(found, 1):
        batch.append(series)
        size += len(series.pairs)
        if size >= _BATCH_BYTES or index == len(found):
            parsed = _parsed(batch, position)
            position += parsed.samples.height + parsed.rejects.height
            batch, size = [], 0
            yield parsed


def _all_series(document: Document) -> list[_Series]:
    data, limit = document.data(), document.settings.limits.nesting
    title = name_from_file(document)
    with suppress(msgspec.DecodeError, RecursionError):
        reply = msgspec.json.decode(data, type=_CleanReply | list[dict[str, msgspec.Raw]])
        result = reply if isinstance(reply, list) else reply.data.result
        if limit >= _REPLY_DEPTH and all(map(_is_series, result)):
            return [_series(fields, title, document) for fields in result]
    try:
        whole = msgspec.json.Decoder(msgspec.Raw).decode_lines(data)
    except msgspec.DecodeError:
        whole = [msgspec.Raw(msgspec.json.encode(value)) for value in _lenient_values(data, document)]
    found: list[_Series] = []
    errors: list[str] = []
    for node in whole:
        found += _walk(node, title, document, errors, 1)
    if errors and not found:
        raise UnreadableError(
            f"It holds an error from Prometheus, not data: {errors[0]}. Run the query again."
        )
    for error in errors:
        document.note("complete_input", f"One of its queries failed: {error}.")
    return found


def _lenient_values(data: bytes, document: Document) -> list[Any]:
    """Slower, but it takes comments, NaN and a file that is cut off."""
    values, unfinished = json_text.whole_values(data.decode(), document.settings.limits.nesting)
    if unfinished:
        with suppress(ValueError):
            values.append(from_json(unfinished, allow_partial=True))
    if unfinished is not None:
        if not values:
            raise UnreadableError("The file is cut off before its first sample. Copy it again.")
        document.note("complete_input", CUT_OFF)
    return values


def _value(node: msgspec.Raw) -> Any:
    return json.loads(bytes(node))


def _walk(
    node: msgspec.Raw, name: str, document: Document, errors: list[str], depth: int
) -> Iterator[_Series]:
    """Find the series under any wrapping. A key on the way names those that have no name of their own."""
    if depth > (limit := document.settings.limits.nesting):
        raise json_text.too_deep(limit)
    opening = bytes(memoryview(node)[:1])
    if opening == b"[":
        for item in _ARRAY.decode(node):
            yield from _walk(item, name, document, errors, depth + 1)
    if opening != b"{":
        return
    fields = _OBJECT.decode(node)
    if _is_series(fields):
        if depth + _SERIES_DEPTH > limit:
            raise json_text.too_deep(limit)
        yield _series(fields, name, document)
        return
    if "status" in fields and _value(fields["status"]) == "error":
        parts = (_value(fields.get(key, _ABSENT)) for key in ("errorType", "error"))
        errors.append(": ".join(str(part)[:200] for part in parts if part) or "no reason is given")
        return
    if warnings := _value(fields.pop("warnings", _ABSENT)):
        first = warnings[0] if isinstance(warnings, list) else warnings
        document.note(
            "complete_input", f"Prometheus warned that the reply may be incomplete: {str(first)[:200]}"
        )
    if _value(fields.get("isPartial", _ABSENT)) is True:
        document.note("complete_input", "The server marked the reply as partial.")
    if "result" in fields and _value(fields.get("resultType", _ABSENT)) == "scalar":
        yield _Series(SeriesRow(name, encode_labels({})), bytes(fields["result"]))
        return
    for key, inner in fields.items():
        own = name if key in ("data", "result", "results", "response", "body") else key
        yield from _walk(inner, own, document, errors, depth + 1)


def _is_series(fields: dict[str, msgspec.Raw]) -> bool:
    if "metric" in fields and bytes(memoryview(fields["metric"])[:1]) == b"{":
        return True
    return any(
        re.match(rb'\[\s*\[?\s*[\d"]', memoryview(fields.get(key, _ABSENT))) for key in ("values", "value")
    )


def _series(fields: dict[str, msgspec.Raw], name: str, document: Document) -> _Series:
    stated = _value(fields.get("metric") or fields.get("labels", _ABSENT))
    labels = (
        {key: str(value) for key, value in stated.items() if value is not None}
        if isinstance(stated, dict)
        else {}
    )
    if isinstance(stated, str):
        name = stated
    # Prometheus drops the name from the result of a function such as `rate`.
    kind = None if "__name__" in labels or isinstance(stated, str) else "computed"
    name = labels.pop("__name__", "") or (parse_selector(name) or (name,))[0] or name
    if "histograms" in fields or "histogram" in fields:
        document.note(
            "complete_input", "Native histograms are left out. Query their count, sum or a quantile."
        )
    pairs: memoryview | bytes = b""
    if "timestamps" in fields and "values" in fields:
        pairs = _zipped(_value(fields["timestamps"]), _value(fields["values"]))
    elif (values := memoryview(fields.get("values", _ABSENT)))[:1] == b"[":
        pairs = values[1:-1]
    elif (value := memoryview(fields.get("value", _ABSENT)))[:1] == b"[":
        pairs = value
    return _Series(SeriesRow(name, encode_labels(labels), None, kind), pairs)


def _zipped(times: Any, values: Any) -> bytes:
    """VictoriaMetrics exports a list of times beside a list of values."""
    if not (isinstance(times, list) and isinstance(values, list) and len(times) == len(values)):
        raise UnreadableError("A series has not as many timestamps as values. Export it again.")
    return msgspec.json.encode(list(zip(times, values, strict=True)))[1:-1]


def _regular(batch: list[_Series]) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Each series' number of samples, and all times and values, if every sample is a pair of numbers."""
    texts = [bytes(series.pairs).translate(_ONE_A_LINE, b'[" \t\r\n') for series in batch]
    counts = np.array([np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")) for text in texts])
    try:
        pairs = pl.read_csv(
            b",".join([b"", *filter(None, texts)]), has_header=False, schema=_PAIRS, quote_char=None
        )
    except pl.exceptions.PolarsError:
        return None
    if pairs.height != counts.sum() or pairs.null_count().row(0) != (pairs.height, 0, 0):
        return None
    return counts, pairs["time"].to_numpy(), pairs["value"].to_numpy()


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _parsed(batch: list[_Series], position: int) -> Parsed:
    """A sample's `line` is its position among the file's samples."""
    if regular := _regular(batch):
        counts, seconds, values = regular
        unread = np.zeros(len(values), bool)
    else:
        decoded = [json.loads(b"[" + bytes(series.pairs) + b"]") for series in batch]
        counts = np.array([len(pairs) for pairs in decoded])
        pairs = [
            pair if isinstance(pair, list) and len(pair) == 2 else (None, None)
            for own in decoded
            for pair in own
        ]
        numbers = [_number(value) for _, value in pairs]
        seconds, values = np.array([_number(time) for time, _ in pairs], float), np.array(numbers, float)
        unread = np.array([number is None for number in numbers], bool)
    untimed = ~((seconds >= 0) & (seconds < _LATEST_SECONDS))
    microseconds = np.round(np.where(untimed, 0, seconds) * 1e6)
    if untimed.any():
        microseconds[untimed] = epoch_microseconds(seconds[untimed])
        untimed = np.isnan(microseconds)
    lines = np.arange(position, position + len(values))
    rejects, keep = REJECTS.to_frame(), slice(None)
    if (bad := untimed | unread).any():
        reasons = np.where(
            untimed[bad], "The sample has no time that can be read.", "The value is not a number."
        )
        rejects, keep = pl.DataFrame([lines[bad], reasons], schema=REJECTS), np.flatnonzero(~bad)  # type: ignore[assignment]
    owners = np.repeat(np.arange(len(batch), dtype=np.uint32), counts)[keep]
    used = np.bincount(owners, minlength=len(batch)) > 0
    series = series_frame(series.row for series in batch).filter(used)
    return Parsed(
        series, samples_frame(owners, microseconds[keep], values[keep], lines[keep]), rejects=rejects
    )


READERS = (TextReader("prometheus_json", _accepts, _read),)
