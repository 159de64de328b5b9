"""Logs of `nvidia-smi --query-gpu=... --format=csv`, with or without units."""

import re
from collections.abc import Iterator

import polars as pl

from telemetry_assets.catalogue.metric import folded
from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.reader import TableReader, TextReader, read_sheet
from telemetry_assets.ingest.tabular.columns import find_time
from telemetry_assets.ingest.tabular.delimited import delimited_sheets
from telemetry_assets.ingest.tabular.headers import Header, key_of
from telemetry_assets.ingest.tabular.layout import is_value
from telemetry_assets.ingest.tabular.numbers import Numbers, is_missing
from telemetry_assets.ingest.tabular.series import Column, readings
from telemetry_assets.ingest.tabular.sheet import Sheet, group_numbers
from telemetry_assets.ingest.tabular.times import time_in_name
from telemetry_assets.schemas.table import UTC_TIME

_FIELDS = (
    *("utilization.gpu", "utilization.memory", "power.draw", "power.draw.average", "power.draw.instant"),
    *("power.limit", "enforced.power.limit", "temperature.gpu", "temperature.memory", "fan.speed"),
    *("memory.used", "memory.total", "memory.free"),
    *("clocks.current.sm", "clocks.current.memory", "clocks.sm"),
    *("clocks.current.graphics", "clocks.mem", "clocks.gr"),
)
_FIELD_NAMES = {key_of(field): field for field in _FIELDS}
_REASON = re.compile(r"clocks_(?:event|throttle)_reasons_(?!counters|supported)(\w+)")
_IDENTITY = {
    "index": ("index", "gpu", "gpu index", "gpu id"),
    "uuid": ("uuid", "gpu_uuid"),
    "name": ("name", "gpu_name"),
    "serial": ("serial", "gpu_serial"),
    "pci.bus_id": ("pci.bus_id", "gpu_bus_id"),
    "hostname": ("hostname", "host", "node", "node name", "machine", "server"),
    "cluster": ("cluster",),
    "nodegroup": ("nodegroup",),
    "driver_version": ("driver_version",),
    "mig.mode.current": ("mig.mode.current",),
}
# Fields that are spelt like numbers but are versions, addresses or the make of the card.
_NOT_READINGS = re.compile(
    r"count$|pci[. _]|inforom|vbios|.*version|compute.cap|platform|fabric|accounting", re.IGNORECASE
)
_TIMESTAMP = re.compile(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}")
_CELL_FORMS = {
    "timestamp": _TIMESTAMP,
    "uuid": re.compile(r"GPU-[\da-f-]+"),
    "name": re.compile(r"(NVIDIA|Tesla|Quadro|GeForce) .+"),
    "pci.bus_id": re.compile(r"[\dA-F]{8}:[\dA-F:.]+"),
    "power.draw": re.compile(r"[\d.]+ W"),
}
_ROWS_SEEN = 200
_HEADER_EXAMPLE = 'as in table.header = ["timestamp", "index", "power.draw"]'


def _accepts(sheet: Sheet) -> bool:
    """Other tools have a `memory_used` too, so the names need nvidia-smi's points, or its word order."""
    if not sheet.headed or sheet.document.options.values:
        return False
    fields = list(filter(None, map(sheet.find, _FIELDS)))
    return any("." in header.name for header in fields) or bool(
        sheet.find("utilization.gpu", "temperature.gpu")
    )


def _read(sheet: Sheet) -> Parsed:
    identity = {label: header for label, names in _IDENTITY.items() if (header := sheet.find(*names))}
    if entity := sheet.find(sheet.document.options.entity):
        identity["hostname"] = entity
    labels = {label: sheet.label(header) for label, header in identity.items()}
    time = find_time(sheet)
    times = sheet.times(time, by=list(identity.values())) if time else _snapshot_times(sheet, labels)
    if time and times is not None and not identity.keys() & {"index", "uuid", "serial", "pci.bus_id"}:
        labels |= _positions(sheet, times, labels)
    left_out = {time, *identity.values(), *map(sheet.find, sheet.document.options.ignore)}
    headers = [header for header in sheet.headers if header.text and header not in left_out]
    columns = [_column(sheet, header) for header in headers if not _NOT_READINGS.match(header.name)]
    return readings(sheet, times, labels, list(filter(None, columns)))


def _column(sheet: Sheet, header: Header) -> Column | None:
    """Most fields are states such as `Enabled`, which are not readings. Throttle reasons are."""
    if reason := _REASON.fullmatch(folded(header.name)):
        cells = sheet.label(header).str.to_lowercase()
        flags = cells.replace_strict(
            {"active": 1.0, "not active": 0.0}, default=None, return_dtype=pl.Float64
        )
        if reason[1] == "active":
            flags = cells.str.strip_prefix("0x").str.to_integer(base=16, strict=False).cast(pl.Float64)
        return Column(header.name, Numbers(flags, None, flags.is_null() & False), "gauge")
    name = _FIELD_NAMES.get(header.key)
    if name is None and not any(map(is_value, sheet.examples(header))):
        return None
    counts = "counters" in header.key or header.key.startswith(("eccerrors", "totalenergy"))
    return Column(name or header.name, sheet.numbers(header), "counter" if counts else "gauge")


def _snapshot_times(sheet: Sheet, labels: dict[str, pl.Series]) -> pl.Series | None:
    """One query needs no time of its own. A loop does, or its rows could be any time apart."""
    cards = len(group_numbers(list(labels.values()), sheet.height)[1])
    if cards < sheet.height:
        raise UnreadableError(
            "The log has several rows for a GPU but no times. Add timestamp and index to nvidia-smi's --query-gpu."
        )
    time = time_in_name(sheet.document)
    return None if time is None else pl.Series([time] * sheet.height, dtype=UTC_TIME)


def _positions(sheet: Sheet, times: pl.Series, labels: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """Without an index, the cards of one query show as a burst of rows, in the same order each time."""
    host = labels.get("hostname", pl.Series([""] * sheet.height))
    rows = pl.DataFrame({"host": host, "time": times.to_physical()})
    step = pl.col("time").diff().over("host")
    steps = rows.select(step).to_series().drop_nulls()
    # A query takes milliseconds per card, so a step inside it is far shorter than the one to the next query.
    inside = min(250_000.0, (steps.quantile(0.95, "higher") or 0) / 4)
    rows = rows.with_columns(query=(step.abs() > inside).fill_null(True).cum_sum().over("host"))
    sizes = rows.group_by("host", "query").len()["len"]
    if sizes.is_empty() or sizes.quantile(0.5) == 1:
        return {}
    sheet.document.note(
        "assumptions",
        "The log names no GPU, so the rows of each query are numbered as GPUs 0, 1 and so on. "
        "Add index or uuid to nvidia-smi's --query-gpu.",
    )
    return {"index": rows.select(pl.int_range(pl.len()).over("host", "query").cast(pl.String)).to_series()}


def _lacks_header(document: Document) -> bool:
    first = document.head.lstrip().partition("\n")[0]
    return not document.options.header and ", " in first and any(map(_TIMESTAMP.fullmatch, first.split(", ")))


def _names_from_cells(document: Document) -> list[str]:
    """Under `noheader` only some cells show their field. Power does, unless a limit could be mistaken for it."""
    first, *others = (line.split(", ") for line in document.head.strip().split("\n")[:_ROWS_SEEN])
    rows = [first, *(row for row in others[:-1] if len(row) == len(first))]
    columns = [{cell for cell in column if not is_missing(cell or "-")} for column in zip(*rows, strict=True)]
    names = [
        next((name for name, form in _CELL_FORMS.items() if cells and all(map(form.fullmatch, cells))), "")
        for cells in columns
    ]
    drawn = [place for place, name in enumerate(names) if name == "power.draw"]
    if len(drawn) > 1:
        # A limit is set in whole watts.
        drawn = [place for place in drawn if not all(cell.endswith(".00 W") for cell in columns[place])]
    if len(drawn) != 1:
        raise UnreadableError(
            "It is a log of nvidia-smi without a header, and its cells do not show which field is which. "
            f"List the fields of its --query-gpu in experiment.toml, {_HEADER_EXAMPLE}, or leave out noheader."
        )
    for place in (place for place, name in enumerate(names) if name == "power.draw" and place not in drawn):
        names[place] = f"limit in column {place + 1}"
    document.note(
        "assumptions",
        f"It has no header. Column {drawn[0] + 1} is read as power.draw, and the other readings keep their "
        f"numbers. To use them, list the fields of its --query-gpu in experiment.toml, {_HEADER_EXAMPLE}.",
    )
    return [name or f"column {number}" for number, name in enumerate(names, 1)]


def _read_without_header(document: Document) -> Iterator[Parsed]:
    document.options = document.options.model_copy(update={"header": tuple(_names_from_cells(document))})
    return (read_sheet(sheet, _read) for sheet in delimited_sheets(document))


READERS = (
    TextReader("nvidia_smi", _lacks_header, _read_without_header),
    TableReader("nvidia_smi", _accepts, _read),
)
