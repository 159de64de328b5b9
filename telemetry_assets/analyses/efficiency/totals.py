"""Reduces batches of readings to frames that are small enough to keep."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.analyses.efficiency.readings import Batch
from telemetry_assets.analyses.shared.charts import MAX_SCATTER_POINTS
from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.catalogue.gpu_models import EFFICIENT_FROM_PIF
from telemetry_assets.settings.fleet import FleetSettings
from telemetry_assets.storage.experiment import Experiment

MEANS = (
    *("utilization_percent", "power_watts", "pif", "gap_percent", "realized_tflops"),
    *("memory_used_bytes", "memory_pressure_percent", "tensor_activity_percent", "engine_activity_percent"),
)
_STATE = ("gpu", "class", "allocated", "parked", "workless", "throttled", "power_capped")
_TIMELINE_POINTS = 300
# Readings that cover less than this per GPU are a snapshot: they say nothing about hours.
_SNAPSHOT_SECONDS = 10

IDLE = (pl.col("class") == "Idle").fill_null(False)
BOTTLENECKED = (pl.col("class") == "Bottlenecked").fill_null(False)


class Totals(NamedTuple):
    """Sums of readings, which `mean`, `hours` and `kwh` turn into figures at any level.

    states: by GPU and what it was doing. holders: by GPU, holder and state. timeline: by trial and time.
    sample: some readings, for a chart.
    """

    states: pl.DataFrame
    holders: pl.DataFrame
    timeline: pl.DataFrame
    sample: pl.DataFrame


class Efficiency(NamedTuple):
    """readings: gives the rows of `gpu_efficiency`, whole or in batches.

    fractions: the sources of utilization that were left out, since they may be fractions.
    mixed_clocks: only some GPUs state their time zone, so they share no timeline.
    """

    cards: pl.DataFrame
    totals: Totals
    summary: pl.DataFrame
    xid_errors: pl.DataFrame
    readings: Callable[[], pl.DataFrame | Iterable[pl.DataFrame]]
    fractions: list[str]
    mixed_clocks: bool
    settings: FleetSettings


def mean(name: str) -> pl.Expr:
    weight = pl.col(f"{name}_weight").sum()
    return pl.when(weight > 0).then(pl.col(f"{name}_sum").sum() / weight).alias(name)


def hours(where: pl.Expr | bool = True) -> pl.Expr:
    return known_sum(pl.col("seconds") * where) / 3600


def kwh(where: pl.Expr | bool = True) -> pl.Expr:
    return known_sum(pl.col("joules") * where) / 3.6e6


def recoverable_hours() -> pl.Expr:
    """The time saved if the same energy were drawn at the Efficient class's intensity."""
    return hours() * (1 - mean("pif") / EFFICIENT_FROM_PIF)


def seconds_per_gpu(states: pl.DataFrame) -> float:
    return float(states["seconds"].sum()) / states["gpu"].n_unique()


def is_snapshot(states: pl.DataFrame) -> bool:
    return seconds_per_gpu(states) < _SNAPSHOT_SECONDS


def _summed(readings: pl.DataFrame, by: Iterable[str], means: Iterable[str]) -> pl.DataFrame:
    """A lone reading has no length, and weighs as much as a second."""
    present = [name for name in means if readings[name].count()]
    weight = pl.col("weight")
    terms = {"seconds": pl.col("seconds"), "joules": pl.col("seconds") * pl.col("power_watts")}
    products = {f"{name}_sum": pl.col(name) * weight for name in present}
    products |= {f"{name}_weight": pl.col(name).is_not_null() * weight for name in present}
    absent = [f"{name}_{part}" for name in means if name not in present for part in ("sum", "weight")]
    # The in-memory engine adds in the frame's order, so that the same input gives the same last digit.
    sums = (
        readings.lazy()
        .select(*by, "weight", **terms, **products)
        .group_by(by, maintain_order=True)
        .agg(
            pl.col("weight", *products).sum(),
            *(known_sum(name).alias(name) for name in terms),
            readings=pl.len(),
        )
        .collect(engine="in-memory")
    )
    return sums.with_columns(pl.lit(0.0).alias(name) for name in absent)


def _bucket_widths(series: pl.DataFrame, cards: pl.DataFrame) -> pl.Series:
    """For each GPU, the microseconds that a point of its trial's timeline covers: whole cadences."""
    cadence = (pl.col("cadence_seconds").median().fill_null(60) * 1e6).clip(lower_bound=1)
    span = (pl.col("stop").max() - pl.col("start").min()).dt.total_microseconds()
    points = max(10, _TIMELINE_POINTS // cards["trial"].n_unique())
    widths = (
        series.filter(pl.col("quantity").is_in(["gpu_utilization_percent", "gpu_power_watts"]))
        .group_by("trial")
        .agg(width=((span / points / cadence).ceil().clip(lower_bound=1) * cadence).cast(pl.Int64))
    )
    return cards.join(widths, on="trial", maintain_order="left")["width"]


def add_up(batches: Iterable[Batch], series: pl.DataFrame, cards: pl.DataFrame) -> Totals:
    widths, trials = _bucket_widths(series, cards), cards["trial"].cast(pl.Categorical)
    utilization_samples = series.filter(pl.col("quantity") == "gpu_utilization_percent")["samples"].sum()
    sampled_share = min(1.0, MAX_SCATTER_POINTS / max(float(utilization_samples), 1))
    parts = []
    for readings, holdings in batches:
        width = widths.gather(readings["gpu"])
        readings = readings.with_columns(
            trials.gather(readings["gpu"]),
            weight=pl.col("seconds").fill_null(1.0),
            allocated=pl.col("holders") > 0,
            bucket=(pl.col("time").dt.epoch("us") // width * width).cast(readings.schema["time"]),
        )
        held = readings.drop("namespace", "pod")[holdings["row"]].with_columns(
            holdings["namespace"], holdings["pod"], pl.col("seconds", "weight") / pl.col("holders")
        )
        size = round(readings.height * sampled_share)
        picked = np.sort(np.random.default_rng(0).choice(readings.height, size, replace=False))
        parts.append(
            Totals(
                _summed(readings, _STATE, MEANS),
                _summed(
                    held, ("gpu", "namespace", "pod", "class", "workless"), ("utilization_percent", "pif")
                ),
                _summed(readings, ("trial", "bucket"), ("utilization_percent", "pif", "gap_percent")),
                readings.select("utilization_percent", "pif", "class")[picked],
            )
        )
    states, holders, timeline, sample = (pl.concat(each, how="diagonal") for each in zip(*parts, strict=True))
    facts = cards.select("gpu", "trial", "entity", "host", "cluster", "model", "limit_source")
    return Totals(
        states.join(facts, on="gpu", maintain_order="left"),
        holders.cast({"namespace": pl.String, "pod": pl.String}).join(facts, on="gpu", maintain_order="left"),
        timeline.cast({"trial": pl.String}),
        sample,
    )


def new_xid_errors(experiment: Experiment, cards: pl.DataFrame) -> pl.DataFrame:
    """gpu, time and code of each XID that arose in the data's time.

    The code persists, so one that is there at a GPU's first reading is old. Some exporters have no
    series until the first error, so one that appears later is new.
    """
    gpu = ["trial", "entity"]
    first = (
        experiment.find("gpu_utilization_percent", "gpu_power_watts").group_by(gpu).agg(seen=pl.min("start"))
    )
    series = (
        experiment.find("gpu_last_xid")
        .filter(pl.col("max") > 0)
        .join(cards.select(*gpu, "gpu").join(first, on=gpu), on=gpu)
        .with_columns(
            late=(pl.col("start") - pl.col("seen")).dt.total_seconds() > pl.col("staleness_seconds")
        )
    )
    code = pl.col("value")
    is_new = (code > 0) & (code != code.shift().over("series")).fill_null(pl.col("late"))
    return pl.concat(
        experiment.readings(batch, "gpu", "late")
        .filter(is_new)
        .select("gpu", "time", code=code.cast(pl.Int64))
        for batch in [series.clear(), *experiment.batches(series)]
    ).sort("gpu", "time")


def _time_spent() -> list[pl.Expr]:
    has_utilization, has_pif = (pl.sum(f"{name}_weight") > 0 for name in ("utilization_percent", "pif"))
    return [
        hours().alias("gpu_hours"),
        pl.when(has_utilization).then(hours(IDLE)).alias("idle_gpu_hours"),
        pl.when(has_utilization).then(kwh(IDLE)).alias("idle_kwh"),
        pl.when(has_utilization & has_pif).then(hours(BOTTLENECKED)).alias("bottlenecked_gpu_hours"),
    ]


def by_gpu(totals: Totals, errors: pl.DataFrame, reporting: pl.DataFrame) -> pl.DataFrame:
    """The rows of `gpu_summary`. `reporting` lists the GPUs that have an XID series."""
    summary = totals.states.group_by("gpu", maintain_order=True).agg(
        pl.col("trial", "entity", "host", "cluster", "model", "limit_source").first(),
        pl.col("readings").sum(),
        *map(mean, MEANS),
        *_time_spent(),
        idle_holding_memory_gpu_hours=pl.when(pl.col("memory_used_bytes_weight").sum() > 0).then(
            hours(pl.col("parked"))
        ),
        throttled_gpu_hours=hours(pl.col("throttled")),
    )
    quiet = reporting.select("trial", "entity", quiet=pl.lit(0)).unique()
    return (
        summary.join(errors.group_by("gpu").len("errors"), on="gpu", how="left", maintain_order="left")
        .join(quiet, on=["trial", "entity"], how="left", maintain_order="left")
        .with_columns(new_xid_errors=pl.coalesce("errors", "quiet"))
    )


def by_holder(totals: Totals, *keys: str) -> pl.DataFrame:
    """Time and means for each value of `keys`, with the most idle time first."""
    return (
        totals.holders.group_by(keys, maintain_order=True)
        .agg(
            mean("utilization_percent"),
            mean("pif"),
            *_time_spent(),
            gpus=pl.col("gpu").n_unique(),
            idle_gpus=pl.col("gpu").filter(IDLE).n_unique(),
            idle_weight=(pl.col("weight") * IDLE).sum(),
        )
        .sort("idle_weight", *keys, descending=[True, *[False] * len(keys)])
    )
