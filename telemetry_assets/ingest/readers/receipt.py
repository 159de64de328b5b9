"""The receipt in a pulled archive's ZIP comment: what was asked for, and whether all of it came."""

import json
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec
import polars as pl
from upath import UPath

from telemetry_assets.ingest.parsed import RECORDS, Parsed


class Receipt(msgspec.Struct, frozen=True):
    """`request` has a digest per part of the request, since a query may hold a secret.

    Release 0.1 wrote one digest of the whole request.
    """

    url: str
    start: datetime
    end: datetime
    request: dict[str, str] | str
    samples: int
    complete: bool


def read_receipt(path: UPath) -> Receipt | None:
    try:
        with path.open("rb") as stored, zipfile.ZipFile(stored) as opened:
            return msgspec.json.decode(opened.comment, type=Receipt)
    except (FileNotFoundError, NotADirectoryError, zipfile.BadZipFile, msgspec.DecodeError):
        return None


def with_requested_period(path: UPath, pieces: Iterator[Parsed]) -> Iterator[Parsed]:
    """Add a `requested_period` record to the content of a pulled archive. Other files pass unchanged."""
    pending = path.suffix == ".zip"
    for parsed in pieces:
        if pending and parsed.status == "read":
            pending = False
            if found := read_receipt(path):
                period = {key: getattr(found, key).astimezone(UTC).isoformat() for key in ("start", "end")}
                row = {"kind": "requested_period", "name": path.name, "fields": json.dumps(period), "line": 1}
                parsed.records = pl.concat([parsed.records, pl.DataFrame([row], RECORDS)])
        yield parsed
