"""Amounts from readings over time: joules from watts, for a whole series or between any two moments.

A rate is a mean over its own interval, so its amount is exact. A gauge is a straight line from each reading
to the next, unless the gap between them is longer than the series' staleness limit. Nothing is assumed
before the first reading or after the last, and time that no reading covers is reported, never taken as zero.

`readings` are what `Experiment.readings(series, "staleness_seconds")` gives.
"""

import polars as pl

from telemetry_assets.signals.clocks import seconds_between


def segments(readings: pl.DataFrame) -> pl.DataFrame:
    """The covered stretches: series, start, stop, seconds, the `first` and `last` value, and amount."""
    time, value, interval = pl.col("time"), pl.col("value"), pl.col("interval_seconds")
    follows = pl.col("series") == pl.col("series").shift()
    gap = pl.when(follows).then(seconds_between(time.shift(), time))
    # Where copies of a series were joined, an interval can reach back past the reading before it.
    seconds = (
        pl.when(interval.is_not_null())
        .then(pl.min_horizontal(interval, gap))
        .when(gap <= pl.col("staleness_seconds"))
        .then(gap)
    )
    return (
        readings.select(
            "series",
            stop=time,
            seconds=seconds,
            first=pl.when(interval.is_null()).then(value.shift()).otherwise(value),
            last=value,
        )
        .filter(pl.col("seconds") > 0)
        .with_columns(
            start=pl.col("stop") - (pl.col("seconds") * 1e6).round().cast(pl.Int64).cast(pl.Duration("us")),
            amount=pl.col("seconds") * (pl.col("first") + pl.col("last")) / 2,
        )
    )


def integrate(readings: pl.DataFrame) -> pl.DataFrame:
    """series, amount and covered_seconds. A series that covers no time, such as one reading, has no row."""
    return (
        segments(readings)
        .group_by("series", maintain_order=True)
        .agg(pl.sum("amount"), covered_seconds=pl.sum("seconds"))
    )


def integrate_over(stretches: pl.DataFrame, windows: pl.DataFrame) -> pl.DataFrame:
    """Add amount and covered_seconds to `windows`, which have series, start and stop, and may overlap.

    `stretches` come from `segments`. The amount is null where a window holds no covered time.
    """
    running = stretches.select(
        "series",
        "start",
        "seconds",
        "first",
        "last",
        amount_before=pl.col("amount").cum_sum().over("series") - pl.col("amount"),
        seconds_before=pl.col("seconds").cum_sum().over("series") - pl.col("seconds"),
    )
    totals = _running_totals(running, windows, "stop") - _running_totals(running, windows, "start")
    covered = totals["covered_seconds"].round(6)
    return windows.with_columns(amount=pl.when(covered > 0).then(totals["amount"]), covered_seconds=covered)


def _running_totals(running: pl.DataFrame, windows: pl.DataFrame, edge: str) -> pl.DataFrame:
    """The amount and the covered time from each series' beginning up to one edge of each window."""
    into = seconds_between(pl.col("start"), pl.col("moment")).clip(upper_bound=pl.col("seconds"))
    mean = pl.col("first") + (pl.col("last") - pl.col("first")) * into / pl.col("seconds") / 2
    return (
        windows.select(pl.col("series").cast(running.schema["series"]), moment=edge)
        .with_row_index()
        .sort("series", "moment")
        .join_asof(running, left_on="moment", right_on="start", by="series", check_sortedness=False)
        .sort("index")
        .select(amount=pl.col("amount_before") + into * mean, covered_seconds=pl.col("seconds_before") + into)
        .fill_null(0.0)
    )
