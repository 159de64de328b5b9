"""A meter against the meters inside it, over the time that all of them cover."""

import polars as pl

from telemetry_assets.analyses.energy.nesting import Comparison
from telemetry_assets.analyses.energy.tables import RECONCILIATION, TOLERANCE
from telemetry_assets.analyses.shared.integrate import integrate_over
from telemetry_assets.signals.clocks import seconds_between
from telemetry_assets.signals.completeness import WHOLE_COVERAGE

# The comparison is made block by block, so that a gap in one meter costs only the blocks that it touches.
_BLOCKS = 100
_FULLY_COVERED = 0.99

Located = tuple[str, str, Comparison]


def reconcile(comparisons: list[Located], stretches: pl.DataFrame) -> pl.DataFrame:
    """Rows of `energy_reconciliation` for each (trial, host, comparison)."""
    if not comparisons:
        return RECONCILIATION.empty()
    members = pl.DataFrame(
        [
            (number, series, is_whole, is_whole or not comparison.parts_come_and_go)
            for number, (_, _, comparison) in enumerate(comparisons)
            for is_whole, side in ((True, comparison.whole_series), (False, comparison.part_series))
            for series in side
        ],
        schema={"comparison": pl.Int64, "series": pl.Int64, "is_whole": pl.Boolean, "needed": pl.Boolean},
        orient="row",
    )
    lives = stretches.group_by("series").agg(
        since=pl.min("start"), until=pl.max("stop"), step=pl.median("seconds")
    )
    members = members.join(lives, on="series", how="left")
    present = (pl.col("since") < pl.col("stop")) & (pl.col("until") > pl.col("start"))
    windows = members.join(_blocks(members, stretches), on="comparison").filter(pl.col("needed") | present)
    seconds, amount = seconds_between(pl.col("start"), pl.col("stop")), pl.col("amount")
    covered = ~pl.col("needed") | (pl.col("covered_seconds") >= _FULLY_COVERED * seconds)
    sums = (
        integrate_over(stretches, windows.sort("comparison", "start", "series"))
        .filter(covered.all().over("comparison", "start"))
        .group_by("comparison", "start", maintain_order=True)
        .agg(
            whole_joules=amount.filter("is_whole").sum(),
            parts_joules=amount.filter(~pl.col("is_whole")).sum(),
            seconds=seconds.first(),
        )
        .group_by("comparison", maintain_order=True)
        .agg(pl.col("whole_joules", "parts_joules", "seconds").sum())
    )
    listed = [(trial, host, pair.whole, pair.parts) for trial, host, pair in comparisons]
    names = pl.DataFrame(listed, ["trial", "subject", "whole", "parts"], orient="row")
    names = names.with_columns(comparison=pl.int_range(pl.len()))
    return _with_remainder(names.join(sums, on="comparison").filter(pl.col("whole_joules") > 0))


def _blocks(members: pl.DataFrame, stretches: pl.DataFrame) -> pl.DataFrame:
    """Runs of the coarsest meter's own intervals: nothing is known about how its energy divides within one."""
    clocks = (
        members.filter("needed")
        .sort("step", "series", descending=True, nulls_last=True)
        .unique("comparison", keep="first")
    )
    position = (pl.int_range(pl.len()) * _BLOCKS // pl.len()).over("series")
    run = (pl.col("start") != pl.col("stop").shift()).fill_null(True).cum_sum()
    blocks = (
        stretches.filter(pl.col("series").is_in(clocks["series"].implode()))
        .group_by("series", position=position, run=run)
        .agg(pl.min("start"), pl.max("stop"))
    )
    return clocks.join(blocks, on="series").select("comparison", "start", "stop")


def reconcile_reported(figures: pl.DataFrame) -> pl.DataFrame:
    """Rows for trial, subject, joules, reported_joules, coverage and seconds, where the meters saw it all."""
    comparable = figures.filter(
        pl.col("reported_joules") > 0, pl.col("joules") > 0, pl.col("coverage") >= WHOLE_COVERAGE
    )
    return _with_remainder(
        comparable.with_columns(
            whole=pl.lit("meters"),
            parts=pl.lit("own figure"),
            whole_joules="joules",
            # The meters missed a little of the time, and the application's figure did not.
            parts_joules=pl.col("reported_joules") * pl.col("coverage"),
        )
    )


def _with_remainder(rows: pl.DataFrame) -> pl.DataFrame:
    remainder = pl.col("whole_joules") - pl.col("parts_joules")
    percent = 100 * remainder / pl.col("whole_joules")
    return RECONCILIATION.conform(rows.with_columns(remainder_joules=remainder, remainder_percent=percent))


def exceeding(reconciliation: pl.DataFrame) -> pl.DataFrame:
    """The comparisons in which the parts exceed the whole by more than meters may differ, worst first."""
    remainder = pl.col("remainder_percent")
    return reconciliation.filter(remainder < -100 * TOLERANCE).sort(remainder, maintain_order=True)
