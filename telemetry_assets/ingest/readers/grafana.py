"""Grafana's CSV exports: a panel's series joined by time, and the older `Series;Time;Value` form."""

import re

from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.reader import TableReader
from telemetry_assets.ingest.readers.tables import read_table
from telemetry_assets.ingest.tabular.sheet import Sheet

_EXPORT_NAME = re.compile(r"(?P<panel>.+?)-data-(?:as-\w+-)?\d.*")


def _accepts(sheet: Sheet) -> bool:
    return sheet.has("series", "time", "value") or (
        sheet.has("time") and bool(_EXPORT_NAME.match(sheet.document.stem))
    )


def _read(sheet: Sheet) -> Parsed:
    """Two panels may each have a series called `Total`, so the panel's title becomes a label."""
    export = _EXPORT_NAME.match(sheet.document.stem)
    if export is None:
        return read_table(sheet)
    return read_table(sheet, title=export["panel"], fixed_labels={"panel": export["panel"]})


READERS = (TableReader("grafana", _accepts, _read),)
