"""Reduces batches of readings to frames that are small enough to keep."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.analyses.efficiency.limiter import to_collect
from telemetry_assets.analyses.efficiency.readings import Batch
from telemetry_assets.analyses.shared.charts import MAX_SCATTER_POINTS
from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.catalogue.gpu_models import EFFICIENT_FROM_PIF
from telemetry_assets.settings.fleet import FleetSettings
from telemetry_assets.storage.experiment import Experiment

MEANS = (
    *("utilization_percent", "power_watts", "pif", "gap_percent", "realized_tflops"),
    *("memory_used_bytes", "memory_pressure_percent", "tensor_activity_percent", "engine_activity_percent"),
    *("sm_activity_percent", "dram_activity_percent", "memory_activity_percent", "nvlink_bytes_per_second"),
)
_STATE = ("gpu", "class", "allocated", "parked", "workless", "throttled", "capped")
_LIMIT = ("limiter", "host_resource", "host_seen", "stalled")
# A GPU that is idle for less of its time than this is described by what limits its work.
_IDLE_SHARE = 0.9
# Amounts within this share of each other are tied.
TIE_SHARE = 0.01
_TIMELINE_POINTS = 300
# Readings that cover less than this per GPU are a snapshot: they say nothing about hours.
_SNAPSHOT_SECONDS = 10

IDLE = (pl.col("class") == "Idle").fill_null(False)
BOTTLENECKED = (pl.col("class") == "Bottlenecked").fill_null(False)
STARVED = (pl.col("limiter") == "host") & ~IDLE
WORKING = pl.col("limiter") != "idle"


class Price(NamedTuple):
    per_gpu_hour: float | None
    currency: str


class Totals(NamedTuple):
    """Sums of readings, which `mean`, `hours` and `kwh` turn into figures at any level.

    states: by GPU and what it was doing. holders: by GPU, holder and state. timeline: by trial and time.
    sample: some readings, for a chart. power: the GPUs' watts together, by trial and step. stalls: one row each.
    """

    states: pl.DataFrame
    holders: pl.DataFrame
    timeline: pl.DataFrame
    sample: pl.DataFrame
    power: pl.DataFrame
    stalls: pl.DataFrame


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
    price: Price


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


def _summed(readings: pl.DataFrame, by: Iterable[str], means: Iterable[str], *more: pl.Expr) -> pl.DataFrame:
    """A lone reading has no length, and weighs as much as a second. `more` are further aggregates."""
    present = [name for name in means if readings[name].count()]
    weight = pl.col("weight")
    terms = {"seconds": pl.col("seconds"), "joules": pl.col("seconds") * pl.col("power_watts")}
    terms |= {"lost_seconds": pl.col("seconds") * pl.col("lost")}
    products = {f"{name}_sum": pl.col(name) * weight for name in present}
    products |= {f"{name}_weight": pl.col(name).is_not_null() * weight for name in present}
    absent = [f"{name}_{part}" for name in means if name not in present for part in ("sum", "weight")]
    # The in-memory engine adds in the frame's order, so that the same input gives the same last digit.
    sums = (
        readings.lazy()
        .with_columns(**terms, **products)
        .group_by(by, maintain_order=True)
        .agg(
            pl.col("weight", *products).sum(),
            *(known_sum(name).alias(name) for name in terms),
            *more,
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


def _power(readings: pl.DataFrame, steps: pl.Series) -> pl.DataFrame:
    step = steps.gather(readings["gpu"])
    at = (pl.col("time").dt.epoch("us") // step * step).cast(readings.schema["time"])
    return (
        readings.select("trial", "gpu", "power_watts", time=at, seconds=step / 1e6)
        .drop_nulls("power_watts")
        .group_by(cell=pl.struct("gpu", "time").rle_id().set_sorted(), maintain_order=True)
        .agg(pl.mean("power_watts"), pl.first("trial", "time", "seconds"))
        .group_by("trial", "time", maintain_order=True)
        .agg(pl.sum("power_watts"), pl.first("seconds"))
    )


def _power_steps(series: pl.DataFrame, cards: pl.DataFrame) -> pl.Series:
    """For each GPU, the microseconds in which every GPU of its trial has a reading of power: a second at least."""
    cadence = pl.col("cadence_seconds").filter(pl.col("quantity") == "gpu_power_watts").max()
    step = (cadence.fill_null(60).round_sig_figs(2).clip(1) * 1e6).cast(pl.Int64)
    return cards.join(series.group_by("trial").agg(step=step), on="trial", maintain_order="left")["step"]


def add_up(batches: Iterable[Batch], series: pl.DataFrame, cards: pl.DataFrame) -> Totals:
    widths, trials = _bucket_widths(series, cards), cards["trial"].cast(pl.Categorical)
    utilization_samples = series.filter(pl.col("quantity") == "gpu_utilization_percent")["samples"].sum()
    sampled_share = min(1.0, MAX_SCATTER_POINTS / max(float(utilization_samples), 1))
    parts, steps = [], _power_steps(series, cards)
    for readings, holdings, stalls in batches:
        width = widths.gather(readings["gpu"])
        readings = readings.with_columns(
            trials.gather(readings["gpu"]),
            weight=pl.col("seconds").fill_null(1.0),
            allocated=pl.col("holders") > 0,
            bucket=(pl.col("time").dt.epoch("us") // width * width).cast(readings.schema["time"]),
        )
        held = readings.select(
            *_STATE,
            *_LIMIT,
            "time",
            "seconds",
            "weight",
            "holders",
            "lost",
            "power_watts",
            "utilization_percent",
            "pif",
        )[holdings["row"]].with_columns(
            holdings["namespace"],
            holdings["pod"],
            pl.col("seconds", "weight") / pl.col("holders"),
            stop=pl.col("time")
            + (pl.col("seconds").fill_null(0) * 1e6).cast(pl.Int64).cast(pl.Duration("us")),
        )
        size = round(readings.height * sampled_share)
        picked = np.sort(np.random.default_rng(0).choice(readings.height, size, replace=False))
        parts.append(
            Totals(
                _summed(readings, (*_STATE, *_LIMIT), MEANS),
                _summed(
                    held,
                    ("gpu", "namespace", "pod", "class", "workless", "limiter"),
                    ("utilization_percent", "pif"),
                    pl.min("time").alias("start"),
                    pl.max("stop"),
                ),
                _summed(readings, ("trial", "bucket"), ("utilization_percent", "pif", "gap_percent")),
                readings.select("utilization_percent", "pif", "class")[picked],
                _power(readings, steps),
                stalls,
            )
        )
    states, holders, timeline, sample, power, stalls = (
        pl.concat(each, how="diagonal") for each in zip(*parts, strict=True)
    )
    facts = cards.select("gpu", "trial", "entity", "host", "cluster", "model", "limit_source")
    return Totals(
        states.join(facts, on="gpu", maintain_order="left"),
        holders.cast({"namespace": pl.String, "pod": pl.String}).join(facts, on="gpu", maintain_order="left"),
        timeline.cast({"trial": pl.String}),
        sample,
        power.cast({"trial": pl.String})
        .group_by("trial", "time", maintain_order=True)
        .agg(pl.sum("power_watts"), pl.first("seconds"))
        .sort("trial", "time"),
        stalls.join(facts, on="gpu").sort("trial", "start", "gpu"),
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
        pl.when(has_utilization).then(hours(STARVED)).alias("starved_gpu_hours"),
        pl.when(has_utilization).then(known_sum("lost_seconds") / 3600).alias("stalled_gpu_hours"),
    ]


def _main_limiters(states: pl.DataFrame) -> pl.DataFrame:
    """Each GPU's limiter for most of its working time, and for `host` the resource that was saturated most."""
    weight = pl.col("weight")
    idle = (weight * ~WORKING).sum().over("gpu") >= _IDLE_SHARE * weight.sum().over("gpu")
    return (
        states.filter(idle != WORKING)
        .group_by("gpu", "limiter", "host_resource")
        .agg(weight.sum())
        .with_columns(whole=weight.sum().over("gpu", "limiter"))
        .sort(-pl.col("whole").round(6), "limiter", -weight.round(6), "host_resource")
        .unique("gpu", keep="first")
        .select("gpu", "limiter", "host_resource")
    )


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
        power_capped_gpu_hours=hours(pl.col("capped")),
        collect=to_collect(),
    )
    open_question = (pl.col("limiter") == "unknown") | (pl.col("limiter") == "host") & pl.col(
        "host_resource"
    ).is_null()
    summary = summary.join(_main_limiters(totals.states), on="gpu", maintain_order="left").with_columns(
        collect=pl.when(open_question).then("collect")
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
            start=pl.min("start"),
            stop=pl.max("stop"),
            gpus=pl.col("gpu").n_unique(),
            idle_gpus=pl.col("gpu").filter(IDLE).n_unique(),
            idle_weight=(pl.col("weight") * IDLE).sum(),
        )
        .sort("idle_weight", *keys, descending=[True, *[False] * len(keys)])
    )


def by_namespace(work: Efficiency, *keys: str) -> pl.DataFrame:
    """Idle and starved time with its cost, the most first. Namespaces within `TIE_SHARE` share a rank."""
    wasted = pl.col("wasted_gpu_hours")
    rows = (
        by_holder(work.totals, *keys, "cluster", "namespace")
        .with_columns(wasted_gpu_hours=pl.col("idle_gpu_hours") + pl.col("starved_gpu_hours"))
        .sort(*keys, -wasted.round(9), "cluster", "namespace", nulls_last=True)
        .with_columns(cost=wasted * pl.lit(work.price.per_gpu_hour, pl.Float64))
    )
    ranks: list[int | None] = []
    for part in rows.partition_by(keys) if keys else [rows]:
        rank, leader = 0, np.inf
        for place, value in enumerate(part["wasted_gpu_hours"], 1):
            if value and value < (1 - TIE_SHARE) * leader:
                rank, leader = place, value
            ranks.append(rank if value else None)
    return rows.with_columns(rank=pl.Series(ranks, dtype=pl.Int64))
