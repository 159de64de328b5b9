"""OpenTelemetry metrics as OTLP JSON: one request, or one per line as the collector's file exporter writes."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl

from telemetry_assets.ingest.files import json_text
from telemetry_assets.ingest.files.document import CUT_OFF, Document
from telemetry_assets.ingest.parsed import REJECTS, Parsed
from telemetry_assets.ingest.readers.profiled import by_profile
from telemetry_assets.ingest.readers.reader import TextReader
from telemetry_assets.ingest.tabular.points import Point, from_points
from telemetry_assets.ingest.tabular.series import SeriesRow
from telemetry_assets.ingest.tabular.typed_tables import line_records
from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.units import parse_unit

_REQUEST = re.compile(r'^\s*(\[\s*)?\{\s*"resourceMetrics"', re.MULTILINE)
_PIECE_REQUESTS = 2000
_DELTA = (1, "AGGREGATION_TEMPORALITY_DELTA")
_NO_RECORDED_VALUE = 1


def _attributes(holder: dict[str, Any]) -> dict[str, str]:
    values = {
        pair["key"]: next(iter(pair.get("value", {}).values()), None) for pair in holder.get("attributes", ())
    }
    return {key: str(value) for key, value in values.items() if isinstance(value, str | int | float)}


def _unit(ucum: str) -> str | None:
    spelling = ucum.replace("By", "B").replace("Cel", "°C").replace("W.h", "Wh")
    return spelling if parse_unit(spelling) else None


def _metric_points(metric: dict[str, Any], resource: dict[str, str], line: int) -> Iterator[Point]:
    """A histogram or summary gives its count and its sum."""
    name, unit = metric["name"], _unit(metric.get("unit", ""))
    for kind in ("gauge", "sum", "histogram", "exponentialHistogram", "summary"):
        data = metric.get(kind, {})
        is_level = kind == "gauge" or (kind == "sum" and not data.get("isMonotonic"))
        reading = (
            "interval" if data.get("aggregationTemporality") in _DELTA else "gauge" if is_level else "counter"
        )
        for point in data.get("dataPoints", ()):
            if point.get("flags", 0) & _NO_RECORDED_VALUE:
                continue
            labels, time = encode_labels(resource | _attributes(point)), point.get("timeUnixNano")
            if kind in ("gauge", "sum"):
                value = point.get("asDouble", point.get("asInt"))
                yield Point(SeriesRow(name, labels, unit, reading), time, value, line)
                continue
            yield Point(SeriesRow(f"{name}_count", labels, None, reading), time, point.get("count", 0), line)
            if "sum" in point:
                yield Point(SeriesRow(f"{name}_sum", labels, unit, reading), time, point["sum"], line)


def _points(request: dict[str, Any], line: int) -> Iterator[Point]:
    for group in request.get("resourceMetrics", ()):
        resource = _attributes(group.get("resource", {}))
        for scope in group.get("scopeMetrics") or group.get("instrumentationLibraryMetrics") or ():
            for metric in scope.get("metrics", ()):
                yield from _metric_points(metric, resource, line)


def _requests(document: Document) -> Iterator[tuple[int, Any]]:
    if re.search(r'^\{\s*"resource.*\}\n', document.head, re.MULTILINE):
        return line_records(document)
    limit = document.settings.limits.nesting
    values, unfinished = json_text.whole_values(document.data().decode(), limit)
    if unfinished is not None:
        values.append(json_text.whole_items(unfinished, r"\A\[", limit))
        document.note("complete_input", CUT_OFF)
    return enumerate(
        (each for value in values for each in (value if isinstance(value, list) else [value])), 1
    )


def _read(document: Document) -> Iterator[Parsed]:
    requests = _requests(document)
    while piece := list(islice(requests, _PIECE_REQUESTS)):
        whole = [(line, request) for line, request in piece if isinstance(request, dict)]
        parsed = from_points((point for line, request in whole for point in _points(request, line)), document)
        broken = [
            (line, "It is not a whole JSON object.") for line, each in piece if not isinstance(each, dict)
        ]
        parsed.rejects = pl.concat([parsed.rejects, pl.DataFrame(broken, REJECTS, orient="row")])
        yield by_profile("otlp", parsed, document)


READERS = (TextReader("otlp", lambda document: bool(_REQUEST.search(document.head)), _read),)
