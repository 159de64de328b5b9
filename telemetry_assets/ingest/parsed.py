"""What a reader hands over: the content of one file, or of one piece of a large file."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import polars as pl

from telemetry_assets.schemas.jobs import JOB_RECORDS
from telemetry_assets.schemas.table import UTC_TIME

_TEXT, _INTEGER = pl.String(), pl.Int64()

# `labels` comes from `encode_labels`. `unit` is spelt as `units.parse_unit` knows it, or null. `type` is
# gauge, counter or interval (an amount since the reading before), or null where the file does not say.
SERIES = pl.Schema({"series": pl.UInt32(), "name": _TEXT, "labels": _TEXT, "unit": _TEXT, "type": _TEXT})
# A null time means that the file states none. NaN and infinity may be passed on: ingest rejects them.
SAMPLES = pl.Schema({"series": pl.UInt32(), "time": UTC_TIME, "value": pl.Float64(), "line": _INTEGER})
# `edge` is START or STOP. Ingest pairs them, across files.
EVENTS = pl.Schema(
    {"time": UTC_TIME, **dict.fromkeys(("host", "job", "task", "name", "edge"), _TEXT), "line": _INTEGER}
)
# `steps` counts the rows that were folded into this one. A `step` is one whose job was not above it.
JOBS = pl.Schema(
    {name: kind for name, kind in JOB_RECORDS.schema.items() if name not in ("trial", "clock")}
    | {"step": pl.Boolean(), "steps": pl.UInt32(), "line": _INTEGER}
)
RECORDS = pl.Schema({"kind": _TEXT, "name": _TEXT, "fields": _TEXT, "line": _INTEGER})
REJECTS = pl.Schema({"line": _INTEGER, "reason": _TEXT})

FRAMES = {
    "series": SERIES,
    "samples": SAMPLES,
    "events": EVENTS,
    "jobs": JOBS,
    "records": RECORDS,
    "rejects": REJECTS,
}


class Note(NamedTuple):
    """A warning about a file, which fails the check of that name. Ingest adds the file's name."""

    check: Literal["complete_input", "clocks", "assumptions"]
    detail: str


NO_ZONE = Note("clocks", "Its times state no zone and are read as UTC. Set timezone in experiment.toml.")


@dataclass
class Parsed:
    """Series numbers are local to one `Parsed`. The registry fills in `file` and `format`."""

    series: pl.DataFrame = field(default_factory=SERIES.to_frame)
    samples: pl.DataFrame = field(default_factory=SAMPLES.to_frame)
    events: pl.DataFrame = field(default_factory=EVENTS.to_frame)
    jobs: pl.DataFrame = field(default_factory=JOBS.to_frame)
    records: pl.DataFrame = field(default_factory=RECORDS.to_frame)
    rejects: pl.DataFrame = field(default_factory=REJECTS.to_frame)
    trial_labels: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    file: str = ""
    format: str | None = None
    status: Literal["read", "skipped", "ignored"] = "read"
    reason: str | None = None
