"""Spans from START/STOP events."""

import polars as pl

from telemetry_assets.catalogue.identity import UNKNOWN, host_wanted, without_port
from telemetry_assets.ingest.ledger import Ledger
from telemetry_assets.ingest.selection import outside_window
from telemetry_assets.schemas.tables import EVENT_TIME, SPANS, UNPAIRED
from telemetry_assets.settings import Settings
from telemetry_assets.signals.clocks import CLOCK, MIXED

_OVERLAPPING = "the phase runs twice at once for one task; set table.task to the column that tells them apart"
# Between a lost STOP and a later lost START, spans look overlapped. This many of the usual length are not.
_MIN_TO_TRUST, _USUAL_WITHIN = 5, 0.2
_WORK = ("trial", "job", "task", "name", "host")


def _on_kept_hosts(frame: pl.DataFrame, ledger: Ledger, settings: Settings) -> pl.DataFrame:
    frame = frame.with_columns(pl.col("host").fill_null(UNKNOWN))
    hosts = {host: without_port(host) for host in frame["host"].unique()}
    if renamed := {given: plain for given, plain in hosts.items() if given != plain}:
        frame = frame.with_columns(pl.col("host").replace(renamed))
    left_out = [host for host in hosts.values() if not host_wanted(host, settings.filter.hosts)]
    return ledger.drop("filtered", frame, pl.col("host").is_in(left_out))


def _overlapped(events: pl.DataFrame) -> pl.Series:
    """Mark events while the same work runs more than once, when nothing says which STOP ends which START."""
    work, inner, starts = pl.col("work"), pl.col("inner"), pl.col("starts").cast(pl.Int64)
    others, length = pl.col("others"), pl.col("length")
    # An earlier START is still open if the count has been lower, and gets its STOP if it will be again.
    enclosed = (others > others.cum_min()) & (others > others.cum_min(reverse=True))
    events = events.with_columns(
        others=((2 * starts - 1).cum_sum() - starts).over("work"),
        length=pl.when("opens").then(pl.col("time").shift(-1) - pl.col("time")).dt.total_microseconds(),
    ).with_columns(inner=enclosed.over("work"))
    if not events["inner"].any():
        return events["inner"]
    usual = pl.when(~inner).then(length).median().over("trial", "name")
    uncertain = pl.when(inner).then(length)
    trusted = (uncertain.count().over("work") >= _MIN_TO_TRUST) & (
        (uncertain.median().over("work") / usual - 1).abs() <= _USUAL_WITHIN
    )
    beside = pl.any_horizontal(inner.shift(by) & (work == work.shift(by)) for by in (1, -1))
    marked = (inner | (beside & ~pl.col("paired"))) & ~trusted.fill_null(False)
    return events.select(marked.fill_null(False)).to_series()


def _paired(events: pl.DataFrame, ledger: Ledger, settings: Settings) -> pl.DataFrame:
    """Mark each START and the STOP that follows it directly for the same piece of work."""
    work, time, starts = pl.col("work"), pl.col("time"), pl.col("starts")
    events = _on_kept_hosts(events, ledger, settings)
    events = events.with_columns(work=pl.struct(_WORK).hash(), starts=pl.col("edge") == "START")
    events = events.sort("work", "time", ~starts, maintain_order=True)
    same_moment = (work == work.shift()) & (time == time.shift())
    events = ledger.drop("duplicates", events, same_moment & (starts == starts.shift()))
    # A STOP and a START at one moment end one span and begin the next, unless nothing was running.
    tied = same_moment.fill_null(False) | same_moment.shift(-1).fill_null(False)
    running = pl.when(~tied).then(pl.when(starts).then(work).otherwise(0)).forward_fill() == work
    if (swapped := events.select((tied & running).fill_null(False)).to_series()).any():
        events = events.sort("work", "time", starts == swapped, maintain_order=True)
    opens = (starts & ~starts.shift(-1) & (work == work.shift(-1))).fill_null(False)
    events = events.with_columns(opens=opens, paired=opens | opens.shift(fill_value=False))
    overlapped = pl.lit(False if events["paired"].all() else _overlapped(events))
    return events.with_columns(overlapped=overlapped, paired=pl.col("paired") & ~overlapped)


def _phases(events: pl.DataFrame, ledger: Ledger, settings: Settings) -> pl.DataFrame:
    time, starts = pl.col("time"), pl.col("starts")
    lacks = pl.when(starts).then(pl.lit("START with no STOP")).otherwise(pl.lit("STOP with no START"))
    reason = pl.format(
        "{}: {} of task {}", lacks, pl.col("name").fill_null(UNKNOWN), pl.col("task").fill_null(UNKNOWN)
    )
    reason = pl.when("overlapped").then(pl.lit(_OVERLAPPING)).otherwise(reason)
    events = ledger.reject(events, ~pl.col("paired"), reason, UNPAIRED).with_columns(
        start=pl.when("opens").then(time).otherwise(time.shift()),
        stop=pl.when("opens").then(time.shift(-1)).otherwise(time),
        clock=pl.when(CLOCK.eq(CLOCK.shift(-1))).then(CLOCK).otherwise(pl.lit(MIXED)),
    )
    events = ledger.drop("filtered", events, outside_window("start", "stop", settings))
    ledger.count("stored", events)
    return events.filter("opens").select(
        *_WORK, "start", "stop", "clock", kind=pl.lit("phase"), labels=pl.lit("{}")
    )


def _unpaired(events: pl.DataFrame) -> pl.DataFrame:
    fields = pl.struct("host", "task", "edge", time=pl.col("time").dt.to_string(EVENT_TIME))
    lone = events.filter(~pl.col("paired")).sort(*_WORK, "time", "edge")
    return lone.select("trial", kind=pl.lit(UNPAIRED), name="name", fields=fields.struct.json_encode())


def build_spans(
    events: pl.DataFrame, ledger: Ledger, settings: Settings
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The spans, and as records the events without a partner, which still show that a host was at work."""
    if events.is_empty():
        return SPANS.empty(), pl.DataFrame()
    events = _paired(events, ledger, settings)
    seconds = (pl.col("stop") - pl.col("start")).dt.total_microseconds() / 1e6
    spans = _phases(events, ledger, settings).with_columns(seconds=seconds)
    return spans.sort("start", "trial", "host", "job", "task", "name", "stop"), _unpaired(events)


def build_records(records: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    content = ("trial", "kind", "name", "fields")
    records = ledger.drop("duplicates", records, ~pl.struct(content).is_first_distinct())
    ledger.count("stored", records)
    return records.sort(content)
