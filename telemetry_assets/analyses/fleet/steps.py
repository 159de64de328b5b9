"""Puts signals with any cadence on common steps, fine enough to see a backlog and free GPUs coincide."""

import math
from collections.abc import Sequence

import polars as pl

from telemetry_assets.analyses.shared.cells import grid_step, suitable_step
from telemetry_assets.analyses.shared.holding import held_seconds, over_steps, weighted_mean
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.signals.traces import SECOND, STALE_CADENCES
from telemetry_assets.storage.experiment import Experiment

STEP_SECONDS = 300


def _timed(readings: pl.DataFrame, staleness: float | None) -> pl.DataFrame:
    """Give each reading the time from which it holds, and for how long. A rate's interval lies before it."""
    cadence = (pl.col("time").diff().dt.total_microseconds() / 1e6).median().over("line")
    bridged = pl.lit(staleness) if staleness else (STALE_CADENCES * pl.col("cadence")).clip(STEP_SECONDS)
    interval = pl.col("interval_seconds")
    return readings.with_columns(cadence=cadence).with_columns(
        seconds=pl.coalesce(interval, held_seconds("line", pl.col("cadence"), bridged)),
        time=pl.col("time") - pl.duration(microseconds=(interval.fill_null(0) * 1e6).cast(pl.Int64)),
    )


def _merged(readings: pl.DataFrame, averaged: pl.Series) -> pl.DataFrame:
    """Add up each line's readings of one time. Waits do not add, so their lines are `averaged`."""
    sums = readings.group_by("line", "time").agg(
        pl.col("value").sum(), pl.col("interval_seconds").first(), pl.len()
    )
    divisor = pl.when(pl.col("line").is_in(averaged.implode())).then("len").otherwise(1)
    return sums.with_columns(pl.col("value") / divisor).sort("line", "time")


def _load(experiment: Experiment, batch: pl.DataFrame) -> pl.DataFrame:
    """Gauges come from `aligned_grid` if its cells fit the steps and the data is long enough for it.

    Rates keep their own intervals, so that counts stay exact. So do signals that are added reading by reading.
    """
    cell, suitable = grid_step(experiment), batch.select(suitable_step(experiment, math.inf)).item()
    fits = STEP_SECONDS * SECOND % cell == 0 and suitable % cell == 0
    gridded = ~pl.col("rate") & pl.col("line").is_unique() & fits
    cells = experiment.cells(batch.filter(gridded), "line", "scale").filter(~pl.col("filled"))
    readings = experiment.readings(batch.filter(~gridded), "line", "scale")
    return pl.concat([readings, cells.drop("samples", "filled")], how="diagonal")


def step_totals(experiment: Experiment, series: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """`by`, step, value and seconds: the sum over signals of their means in each step, or of a rate's amounts.

    `series` has a `scale` for each signal. A flat table has a queue's rows under whichever namespaces had
    work at the time, so signals that differ only in their namespace are added up reading by reading.
    """
    apart = pl.col("qualifiers").str.replace(r',?"namespace":"(\\.|[^"\\])*"', "").str.replace(r"^\{,", "{")
    series = series.with_columns(line=pl.struct(*by, "entity", apart=apart).rank("dense")).sort(
        "line", "series"
    )
    empty = pl.DataFrame(
        schema={"line": series.schema["line"], "step": UTC_TIME, "value": pl.Float64, "seconds": pl.Float64}
    )
    means = [empty]
    for batch in experiment.batches(series, ["line"]):
        readings = _load(experiment, batch).with_columns(pl.col("value") * pl.col("scale"))
        if batch["line"].is_duplicated().any():
            readings = _merged(readings, batch.filter(pl.col("quantity") == "queue_wait_seconds")["line"])
        timed = _timed(readings, experiment.settings.grid.staleness).lazy()
        means.append(
            over_steps(timed, STEP_SECONDS, ("line", "value"))
            .group_by("line", "step")
            .agg(value=weighted_mean("value"), seconds=pl.col("seconds").sum())
            .collect(engine="in-memory")
        )
    lines = series.unique("line").select("line", "rate", *by)
    return (
        pl.concat(means)
        .join(lines, on="line")
        .sort("line", "step")
        .group_by(*by, "step", maintain_order=True)
        .agg(
            value=(pl.col("value") * pl.when("rate").then("seconds").otherwise(1)).sum(),
            seconds=pl.col("seconds").max(),
        )
    )


def within_data(steps: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    """The last readings hold for a cadence, which must not open an hour that has no reading of its own."""
    return steps.filter(pl.col("step").dt.truncate("1h") <= pl.lit(series["stop"].max(), UTC_TIME))


def widened(totals: pl.DataFrame, index: Sequence[str], columns: dict[str, str]) -> pl.DataFrame:
    """A column for each quantity, under the name that `columns` gives it, whether or not the data has it."""
    return totals.group_by(index, maintain_order=True).agg(
        pl.col("value").filter(pl.col("quantity") == quantity).first().alias(name)
        for quantity, name in columns.items()
    )
