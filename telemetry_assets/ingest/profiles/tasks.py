"""A workflow's trace, with one row per task. The tasks become jobs, and never machines."""

import polars as pl

from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.profiles import is_named
from telemetry_assets.ingest.profiles.lines import untimed
from telemetry_assets.ingest.readers.jobs.values import as_jobs
from telemetry_assets.ingest.tabular.headers import Header
from telemetry_assets.ingest.tabular.sheet import Sheet
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.settings.profiles import Profile, TaskFact

_SECONDS = {"": 1e-3, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86_400.0}
_BYTES = {"": 1.0, **{f"{prefix}B": 1024.0**power for power, prefix in enumerate(("", *"KMGTP"))}}
_STATES = {"CACHED": "COMPLETED", "ABORTED": "CANCELLED"}


def _amount(cells: pl.Series, units: dict[str, float]) -> pl.Series:
    """The sum of a cell's terms, as in `22m 19s` or `1.5 GB`. Null where one has an unknown unit."""
    term = pl.element()
    size = term.str.extract(r"([A-Za-z]*)$").replace_strict(units, default=float("nan"))
    number = term.str.extract(r"^([\d.,]+)").str.replace(",", ".").cast(pl.Float64, strict=False)
    terms = cells.str.extract_all(r"\d[\d.,]* ?[A-Za-z]*").list.eval(number * size)
    return terms.list.sum().fill_nan(None).set((terms.list.len() == 0).fill_null(True), None)


def read_tasks(profile: Profile, sheet: Sheet) -> Parsed:
    def column(fact: TaskFact) -> Header | None:
        names = profile.tasks[fact].split("|") if fact in profile.tasks else ()
        return next(
            (header for name in names for header in sheet.headers if is_named(header.name, name)), None
        )

    def text(fact: TaskFact) -> pl.Series:
        header = column(fact)
        return (
            sheet.label(header).replace("-", None)
            if header
            else pl.Series([None] * sheet.height, dtype=pl.String)
        )

    def times(fact: TaskFact) -> pl.Series:
        moments, stated = (
            pl.Series([None] * sheet.height, dtype=UTC_TIME),
            text(fact).replace("0", None).is_not_null(),
        )
        if (header := column(fact)) and stated.any():
            moments.scatter(stated.arg_true(), sheet.filter(stated).times(header, by=()))
        return moments

    if not (column("submit") or column("start") or column("stop")):
        raise untimed(profile)
    rows = pl.DataFrame(
        {
            "job": text("id"),
            "name": text("name").str.replace(r" \(.*\)$", ""),
            "state": text("state").replace(_STATES),
            "partition": text("queue"),
            "node_list": text("host").fill_null(UNKNOWN),
            "submit": times("submit"),
            "start": times("start"),
            "stop": times("stop"),
            "since_submit": _amount(text("since_submit"), _SECONDS),
            "seconds": _amount(text("length"), _SECONDS),
            "time_limit_seconds": _amount(text("limit"), _SECONDS),
            "cpus": _amount(text("cpus"), {"": 1.0}),
            "busy_cpus": _amount(text("cpu_percent"), {"": 0.01}),
            "memory_bytes": _amount(text("memory"), _BYTES),
            "used_memory_bytes": _amount(text("peak_memory"), _BYTES),
            "line": sheet.lines,
        }
    )
    length, waited = (pl.duration(milliseconds=pl.col(name) * 1000) for name in ("seconds", "since_submit"))
    stop = pl.coalesce("stop", pl.col("start") + length, pl.col("submit") + waited)
    used = pl.col("busy_cpus") * pl.col("seconds")
    rows = rows.with_columns(
        start=pl.coalesce(stop - length, "start"),
        stop=stop,
        used_cpu_seconds=used,
        needed_memory_bytes="used_memory_bytes",
        usage_source=pl.when(used.is_not_null()).then(pl.lit("accounting")),
        nodes=1,
    )
    sheet.reject(never := rows["start"].is_null() | rows["stop"].is_null(), "The task did not run to an end.")
    return Parsed(jobs=as_jobs(rows.filter(~never)))
