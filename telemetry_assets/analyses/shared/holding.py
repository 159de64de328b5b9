"""Time averages of gauges, in which a reading holds until the next one.

Weighting by time makes an average independent of how often, and how evenly, a gauge was scraped.
"""

from collections.abc import Sequence

import polars as pl

from telemetry_assets.schemas.table import UTC_TIME

_MICROSECONDS = 1_000_000
# A reading holds through a few lost scrapes, but not through a long gap.
_GAP_INTERVALS, _STEADY_INTERVALS = 5, 1.5
_MAX_CADENCE_SECONDS = 900


def held_seconds(key: str, cadence: pl.Expr, staleness: pl.Expr) -> pl.Expr:
    """How long each reading holds, in a frame sorted by `key` and time.

    The last reading, and one before a gap, hold for one cadence. A gap is told from a change of cadence by the
    intervals on either side of it. A reading that is alone has no cadence, and so no length.
    """
    step = (pl.col("time").shift(-1) - pl.col("time")).dt.total_microseconds() / _MICROSECONDS
    until_next = pl.when(pl.col(key).shift(-1) == pl.col(key)).then(step)
    beside = pl.max_horizontal(until_next.shift(1), until_next.shift(-1), cadence)
    short = until_next <= pl.min_horizontal(staleness, _GAP_INTERVALS * beside)
    steady = until_next <= (_STEADY_INTERVALS * beside).clip(upper_bound=_MAX_CADENCE_SECONDS)
    return pl.when(short | steady).then(until_next).otherwise(cadence)


def over_steps(readings: pl.LazyFrame, step_seconds: int, columns: Sequence[str]) -> pl.LazyFrame:
    """Cut readings that hold from `time` for `seconds` at the edges of steps.

    Gives `columns`, the start of each `step`, and the `seconds` that the reading spends in it.
    """
    step = step_seconds * _MICROSECONDS
    length = (pl.col("seconds").fill_null(0) * _MICROSECONDS).cast(pl.Int64).clip(lower_bound=1)
    start, stop, edge = pl.col("_start"), pl.col("_stop"), pl.col("_edge")
    return (
        readings.select(*columns, _start=pl.col("time").dt.epoch("us"), _length=length)
        .with_columns(_stop=start + pl.col("_length"))
        .with_columns(_edge=pl.int_ranges(start // step * step, stop, step))
        .explode("_edge")
        .select(
            *columns,
            step=edge.cast(UTC_TIME),
            seconds=(pl.min_horizontal(stop, edge + step) - pl.max_horizontal(start, edge)) / _MICROSECONDS,
        )
    )


def weighted_mean(value: pl.Expr | str, weight: str = "seconds") -> pl.Expr:
    """The mean of the values that are present; null where none is."""
    value = pl.col(value) if isinstance(value, str) else value
    total = (pl.col(weight) * value.is_not_null()).sum()
    return pl.when(total > 0).then((value * pl.col(weight)).sum() / total)


def known_sums(*columns: str) -> list[pl.Expr]:
    return [known_sum(name).alias(name) for name in columns]


def known_sum(value: pl.Expr | str) -> pl.Expr:
    """The sum of the values that are present; null, not zero, where none is."""
    value = pl.col(value) if isinstance(value, str) else value
    return pl.when(value.count() > 0).then(value.sum())
