"""Times that state no zone are read as UTC, so they can be matched with each other and with nothing else."""

from collections.abc import Sequence
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl

from telemetry_assets.settings import Settings

ZONED, UNZONED, MIXED = "zoned", "unzoned", "mixed"
CLOCK = pl.col("clock").fill_null(ZONED)
SET_TIMEZONE = "Set `timezone` in experiment.toml to the zone of the files that state none."


def shared_clock(clock: pl.Expr = CLOCK) -> pl.Expr:
    """The clock of something that is made from several rows."""
    return pl.when(clock.n_unique() == 1).then(clock.first()).otherwise(pl.lit(MIXED))


def clocks_differ(*frames: pl.DataFrame, by: Sequence[str] = ("trial",)) -> bool:
    """Whether any group of these series or spans holds both times with a zone and times without."""
    rows = pl.concat(frame.select(*by, CLOCK) for frame in frames)
    return bool((rows.group_by(by).agg(clock=shared_clock())["clock"] == MIXED).any())


def on_one_clock(series: pl.DataFrame, by: Sequence[str], anchor: pl.Expr | None = None) -> pl.DataFrame:
    """The series of each group that can be matched in time.

    They are those on the clock of the group's `anchor` rows, and none if these disagree. A group without
    such rows keeps the clock that most of its series have.
    """
    if not clocks_differ(series, by=by):
        return series
    mostly_unzoned = CLOCK.eq(UNZONED).sum() > CLOCK.eq(ZONED).sum()
    clock = pl.when(mostly_unzoned).then(pl.lit(UNZONED)).otherwise(pl.lit(ZONED))
    if anchor is not None:
        clock = pl.when(anchor.any()).then(shared_clock(CLOCK.filter(anchor))).otherwise(clock)
    kept = series.group_by(by).agg(_kept=clock)
    series = series.join(kept, on=by, nulls_equal=True, maintain_order="left")
    return series.filter(CLOCK.eq(pl.col("_kept")), CLOCK.ne(MIXED)).drop("_kept")


def needs_zone(result: str) -> str:
    """The sentence that stands in for a result that depends on the zone."""
    return f"Only some of the times state their zone, so {result} is withheld. {SET_TIMEZONE}"


def in_utc(moment: datetime, settings: Settings) -> datetime:
    zone = moment.tzinfo or ZoneInfo(settings.timezone or "UTC")
    return moment.replace(tzinfo=zone).astimezone(UTC)


def seconds_between(start: pl.Expr, stop: pl.Expr) -> pl.Expr:
    return (stop - start).dt.total_microseconds() / 1e6
