"""`sacct --json`, which is turned into the rows that `sacct --parsable2` would have printed."""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from telemetry_assets.ingest.files import json_text
from telemetry_assets.ingest.files.document import CUT_OFF, Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.jobs.sacct_text import read_sheet, sheet_of
from telemetry_assets.ingest.readers.reader import TextReader
from telemetry_assets.ingest.tabular.sheet import LINE

_JOBS = r'"jobs"\s*:\s*\['
_SIGNS = re.compile(r'"(submission|derived_exit_code|allocation_nodes)"\s*:')
_PATHS = {
    "JobIDRaw": "job_id",
    "JobName": "name",
    "Cluster": "cluster",
    "User": "user",
    "Account": "account",
    "Partition": "partition",
    "NodeList": "nodes",
    "Submit": "time.submission",
    "Eligible": "time.eligible",
    "Start": "time.start",
    "End": "time.end",
    "ElapsedRaw": "time.elapsed",
    "TimelimitRaw": "time.limit",
    "AdminComment": "comment.administrator",
}
_FIELDS = (
    *("JobID", *_PATHS, "State", "AllocTRES", "ReqTRES", "TotalCPU", "ConsumedEnergyRaw", "NNodes"),
    "TRESUsageInTot",
)


def _at(item: Any, path: str) -> Any:
    """Newer releases wrap a number as `{set, infinite, number}`."""
    for key in path.split("."):
        item = item.get(key) if isinstance(item, dict) else None
    if isinstance(item, dict) and "number" in item:
        return item["number"] if item.get("set", True) and not item.get("infinite") else None
    return item


def _counts(item: Any, path: str) -> dict[str, Any]:
    entries = _at(item, path) or ()
    return {"/".join(filter(None, (each["type"], each.get("name")))): each.get("count") for each in entries}


def _tres(item: Any, path: str, *left_out: str) -> str | None:
    return ",".join(f"{key}={n}" for key, n in _counts(item, path).items() if key not in left_out) or None


def _id(job: Any) -> str:
    if array := _at(job, "array.job_id"):
        task, waiting = _at(job, "array.task_id"), _at(job, "array.task")
        if task is not None or waiting:
            return f"{array}_{task}" if task is not None else f"{array}_[{waiting}]"
    if (leader := _at(job, "het.job_id")) and (offset := _at(job, "het.job_offset")) is not None:
        return f"{leader}+{offset}"
    return str(_at(job, "job_id"))


def _cpu_seconds(item: Any) -> float:
    return float((_at(item, "time.total.seconds") or 0) + (_at(item, "time.total.microseconds") or 0) / 1e6)


def _rows(job: Any) -> Iterator[dict[str, Any]]:
    state, steps = _at(job, "state.current"), _at(job, "steps") or ()
    yield {field: _at(job, path) for field, path in _PATHS.items()} | {
        "JobID": _id(job),
        "State": state[0] if state and isinstance(state, list) else state,
        "AllocTRES": _tres(job, "tres.allocated"),
        "ReqTRES": _tres(job, "tres.requested"),
        "TotalCPU": f"{_cpu_seconds(job) or sum(map(_cpu_seconds, steps)):.6f}",
        "ConsumedEnergyRaw": _counts(job, "tres.allocated").get("energy"),
    }
    for number, step in enumerate(steps):
        # What the text calls TRESUsageInTot is `requested` here, with memory in bytes.
        yield {
            "JobID": f"{_id(job)}.{number}",
            "JobName": _at(step, "step.name"),
            "NNodes": _at(step, "nodes.count"),
            "TRESUsageInTot": _tres(step, "tres.requested.total", "cpu"),
        }


def _read(document: Document) -> Iterator[Parsed]:
    limit = document.settings.limits.nesting
    dumps, unfinished = json_text.whole_values(document.data().decode(), limit)
    jobs = [job for dump in dumps for job in _at(dump, "jobs") or ()]
    if unfinished is not None:
        jobs += json_text.whole_items(unfinished, _JOBS, limit)
        document.note("complete_input", CUT_OFF)
    rows = [
        [*(None if (cell := row.get(field)) in (None, "") else str(cell) for field in _FIELDS), place]
        for place, job in enumerate(jobs, 1)
        for row in _rows(job)
    ]
    cells = pl.DataFrame(rows, dict.fromkeys(_FIELDS, pl.String) | {LINE: pl.Int64}, orient="row")
    yield read_sheet(sheet_of(document, _FIELDS, cells))


def _accepts(document: Document) -> bool:
    head = document.head
    return json_text.starts_like_json(head) and bool(re.search(_JOBS, head) and _SIGNS.search(head))


READERS = (TextReader("jobs", _accepts, _read),)
