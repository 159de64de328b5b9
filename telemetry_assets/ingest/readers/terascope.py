"""The GPU and tile tables of a TeraScope render. Its checkpoints are an ordinary START/STOP log."""

import polars as pl

from telemetry_assets.catalogue.identity import ROLES
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.reader import TableReader
from telemetry_assets.ingest.tabular.columns import find_time
from telemetry_assets.ingest.tabular.series import Column, readings
from telemetry_assets.ingest.tabular.sheet import Sheet

_READINGS = ("powerDrawWatt", "gpuTempC", "gpuUtilPerc", "gpuMemUtilPerc")
_LABELS = {"hostname": ROLES["host"], "gpu_uuid": ("gpuUUID",), "serial": ("gpuSerial",)}
_SERIAL_DIGITS = 13


def _accepts_gpus(sheet: Sheet) -> bool:
    known = sum(map(sheet.has, (*_READINGS, "gpuSerial")))
    return known >= 2 and sheet.has("timestamp") and bool(sheet.find("powerDrawWatt", "gpuUtilPerc"))


def _read_gpus(sheet: Sheet) -> Parsed:
    headers = {label: header for label, names in _LABELS.items() if (header := sheet.find(*names))}
    labels = {label: sheet.label(header) for label, header in headers.items()}
    # A spreadsheet, or any tool that takes a serial for a number, drops its leading zero.
    if "serial" in labels and labels["serial"].str.len_bytes().min() == _SERIAL_DIGITS - 1:
        labels["serial"] = labels["serial"].str.replace(rf"^\d{{{_SERIAL_DIGITS - 1}}}$", "0$0")
    times = sheet.times(find_time(sheet) or "timestamp", by=list(headers.values()))
    columns = [Column(name, sheet.numbers(name), "gauge") for name in _READINGS if sheet.has(name)]
    return readings(sheet, times, labels, columns)


def _accepts_tiles(sheet: Sheet) -> bool:
    return sheet.has("x", "y") and bool(sheet.find("taskId", "task")) and not sheet.find("timestamp", "time")


def _read_tiles(sheet: Sheet) -> Parsed:
    job, task = sheet.find("jobId", "job"), sheet.header(sheet.find("taskId", "task") or "taskId")
    sheet = sheet.without_totals(task)
    tiles = pl.DataFrame({"name": sheet.label(task), "line": sheet.lines})
    tiles = tiles.with_columns(job=pl.lit(sheet.label(job) if job else None, pl.String), level=0)
    usable = tiles["name"].is_not_null()
    sheet.reject(~usable, "The tile names no task.")
    for place in filter(sheet.has, ("x", "y", "level")):
        numbers = sheet.numbers(place).values
        whole = numbers.cast(pl.Int64, strict=False)
        bad = (whole != numbers).fill_null(True)
        sheet.reject(usable & bad, f'"{place}" is not a whole number.')
        usable &= ~bad
        tiles = tiles.with_columns(whole.alias(place))
    fields = pl.struct("job", "x", "y", "level").struct.json_encode()
    return Parsed(
        records=tiles.filter(usable).select(kind=pl.lit("tile"), name="name", fields=fields, line="line")
    )


READERS = (
    TableReader("terascope_gpu", _accepts_gpus, _read_gpus),
    TableReader("tiles", _accepts_tiles, _read_tiles),
)
