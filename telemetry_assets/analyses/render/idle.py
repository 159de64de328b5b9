"""Where hosts had no task: before their first, between two, and after their last.

Idle time is counted only while the farm has work. The time between one job and the next is not counted.
A stretch with an unpaired START or STOP is not counted: the host was at work for an unknown part of it.
"""

from dataclasses import dataclass

import polars as pl

from telemetry_assets.analyses.render.log import Log
from telemetry_assets.schemas.tables import EVENT_TIME
from telemetry_assets.signals.clocks import seconds_between

# Where the log names no jobs, the whole farm standing still for this many tasks' time ends one.
_PAUSE_TASKS = 10


@dataclass(frozen=True)
class Idle:
    """gaps: row (the task that follows), start, stop, seconds.

    hosts: worker, busy_seconds, wait_seconds, gap_seconds, tail_seconds.
    """

    gaps: pl.DataFrame
    hosts: pl.DataFrame

    def total(self, column: str) -> float:
        return float(self.hosts[column].sum())

    @property
    def host_seconds(self) -> float:
        return sum(self.total(f"{part}_seconds") for part in ("busy", "wait", "gap", "tail"))


def idle_time(log: Log, unpaired: pl.DataFrame | None = None) -> Idle:
    """`unpaired` are the records of that kind."""
    start, stop = pl.col("start"), pl.col("stop")
    stay = ("worker", "shift")
    tasks = _with_shifts(log.tasks).with_columns(
        opens=start.min().over("shift"),
        closes=stop.max().over("shift"),
        free=stop.cum_max().shift().over(stay),
    )
    tasks = tasks.with_columns(idle_before=True, idle_after=True)
    if unpaired is not None and unpaired.height:
        tasks = _with_known_idle(tasks, unpaired)
    before = pl.col("idle_before")
    gaps = tasks.filter(before, start >= pl.col("free")).select("row", "worker", start="free", stop="start")
    gaps = gaps.with_columns(seconds=seconds_between(start, stop))
    hosts = (
        tasks.group_by(stay, maintain_order=True)
        .agg(
            busy_seconds=(pl.col("span_seconds") * pl.col("host_share")).sum(),
            wait_seconds=seconds_between(pl.col("opens").first(), start.min()) * before.first(),
            gap_seconds=seconds_between(pl.col("free"), start).clip(0).filter(before).sum(),
            tail_seconds=seconds_between(stop.max(), pl.col("closes").first()) * pl.col("idle_after").last(),
        )
        .drop("shift")
        .group_by("worker", maintain_order=True)
        .sum()
    )
    return Idle(gaps.drop("worker"), hosts)


def _with_known_idle(tasks: pl.DataFrame, unpaired: pl.DataFrame) -> pl.DataFrame:
    """Say whether the host is known to be idle before each task, and from it to the end of the shift."""
    fields = pl.Struct(dict.fromkeys(("host", "task", "edge", "time"), pl.String))
    events = unpaired.select("trial", pl.col("fields").str.json_decode(fields).struct.unnest())
    # A host is at work just after a START, and just before a STOP.
    time = pl.col("time").str.to_datetime(EVENT_TIME, time_unit="us", time_zone="UTC")
    working = time - pl.duration(microseconds=(pl.col("edge") == "STOP").cast(pl.Int64))
    moments = events.select("trial", "host", working=working).sort("working")

    def quiet(since: pl.Expr, until: str) -> pl.Series:
        stretches = tasks.select("row", "trial", "host", since=since, until=until).sort("since")
        found = stretches.join_asof(
            moments,
            left_on="since",
            right_on="working",
            by=["trial", "host"],
            strategy="forward",
            check_sortedness=False,
        ).sort("row")
        return (found["working"] >= found["until"]).fill_null(True)

    # A task that lost an event may have begun earlier, or ended later, than its spans show.
    key, stay = ("trial", "host", "task"), ("worker", "shift")
    whole = ~pl.col("row").is_in(tasks.join(events, on=key, how="semi")["row"].implode())
    return tasks.with_columns(whole=whole).with_columns(
        idle_before=pl.col("whole")
        & pl.col("whole").shift(fill_value=True).over(stay)
        & quiet(pl.coalesce("free", "opens"), "start"),
        idle_after=pl.col("whole") & quiet(pl.col("stop").max().over(stay), "closes"),
    )


def _with_shifts(tasks: pl.DataFrame) -> pl.DataFrame:
    """Number the stretches during which the farm has work: jobs that overlap in time make one."""
    start, stop, named = pl.col("start"), pl.col("stop"), pl.col("batch").is_not_null()
    max_pause = _PAUSE_TASKS * (stop - start).median().over("trial")
    claims = tasks.select(
        "row",
        "trial",
        "start",
        until=pl.when(named).then(stop.max().over("trial", "batch")).otherwise(stop + max_pause),
    ).sort("trial", "start", "row")
    fresh = (start > pl.col("until").cum_max().shift().over("trial")).fill_null(True)
    return tasks.with_columns(claims.select("row", shift=fresh.cum_sum()).sort("row")["shift"])
