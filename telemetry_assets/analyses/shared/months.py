"""Calendar months in a site's time zone, which is where a bill is cut."""

import polars as pl

from telemetry_assets.schemas.table import UTC_TIME


def month_start(number: pl.Expr, zone: str | None) -> pl.Expr:
    """`number` counts months from January of the year 0."""
    first = pl.datetime(number // 12, number % 12 + 1, 1, time_unit="us")
    # Where the clocks skip midnight, the month begins an hour later.
    local = (
        (first + pl.duration(hours=hours)).dt.replace_time_zone(
            zone or "UTC", ambiguous="earliest", non_existent="null"
        )
        for hours in (0, 1)
    )
    return pl.coalesce(local).dt.convert_time_zone("UTC").cast(UTC_TIME)


def cut_at_months(rows: pl.DataFrame, zone: str | None) -> pl.DataFrame:
    """One row for each month between a row's `start` and `stop`, with these cut to it and `month` added."""
    first, last = (pl.col(edge).dt.convert_time_zone(zone or "UTC") for edge in ("start", "stop"))
    first, last = (12 * time.dt.year() + time.dt.month() - 1 for time in (first, last))
    month = pl.col("month")
    return (
        rows.with_columns(month=pl.int_ranges(first, last + 1))
        .explode("month")
        .with_columns(
            start=pl.max_horizontal("start", month_start(month, zone)),
            stop=pl.min_horizontal("stop", month_start(month + 1, zone)),
        )
        .filter(pl.col("stop") > pl.col("start"))
    )
