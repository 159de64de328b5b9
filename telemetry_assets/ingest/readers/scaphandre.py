"""Scaphandre's JSON reports. They give the series that its Prometheus exporter would."""

import re
from collections.abc import Iterator
from typing import Any

from telemetry_assets.ingest.files import json_text
from telemetry_assets.ingest.files.document import CUT_OFF, Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.reader import TextReader
from telemetry_assets.ingest.tabular.points import Point, from_points
from telemetry_assets.ingest.tabular.series import SeriesRow
from telemetry_assets.schemas.table import encode_labels

# Tools such as `jq -S` reorder the keys.
_REPORT = re.compile(r'"(host"\s*:\s*\{|(consumers|sockets)"\s*:\s*\[)[^\]]{0,4000}?"consumption"\s*:')


def _accepts(document: Document) -> bool:
    has_lists = re.search(r'"(consumers|sockets|components)"\s*:', document.head)
    return json_text.starts_like_json(document.head) and bool(has_lists and _REPORT.search(document.head))


def _point(level: str, part: dict[str, Any], number: int, **labels: str) -> Point:
    series = SeriesRow(f"scaph_{level}_power_microwatts", encode_labels(labels), "uW", "gauge")
    return Point(series, part.get("timestamp"), part.get("consumption"), number)


def _points(report: dict[str, Any], number: int) -> Iterator[Point]:
    """Processes only divide up the host's power, and are left out."""
    yield _point("host", report.get("host") or {}, number)
    for socket in report.get("sockets") or ():
        yield _point("socket", socket, number, socket_id=str(socket["id"]))
        for domain in socket.get("domains") or ():
            yield _point("domain", domain, number, socket_id=str(socket["id"]), domain_name=domain["name"])


def _read(document: Document) -> Iterator[Parsed]:
    limit = document.settings.limits.nesting
    values, unfinished = json_text.whole_values(document.data().decode(), limit)
    if unfinished is not None:
        values.append(json_text.whole_items(unfinished, r"\A\[", limit))
        document.note("complete_input", CUT_OFF)
    reports = (report for value in values for report in (value if isinstance(value, list) else [value]))
    points = (point for number, report in enumerate(reports, 1) for point in _points(report, number))
    yield from_points(points, document)


READERS = (TextReader("scaphandre", _accepts, _read),)
