"""The hourly scores. Each term has a fixed scale and uses that hour alone."""

import polars as pl

from telemetry_assets.analyses.shared.holding import known_sum, known_sums, weighted_mean
from telemetry_assets.settings.fleet import SeveritySettings

HOUR_SECONDS = 3600
# A GPU that is always busy at half of its power limit, and a wait of an hour, each fill their scale.
_FULL_GAP_PERCENT, _FULL_WAIT_SECONDS = 50, 3600

_PRESSURE = {"backlog": 0.6, "wait": 0.4}
_IMBALANCE = {"excess_demand": 0.5, "efficiency_gap": 0.3, "queue_pressure": 0.2}

_allocatable, _pending = pl.col("allocatable_gpus"), pl.col("pending_gpus")


def gpu_means() -> list[pl.Expr]:
    """Time averages of a nodegroup's steps."""
    counts = [weighted_mean(name).alias(f"{name}_gpus") for name in ("allocatable", "used", "pending")]
    work = [
        weighted_mean(name, "card_seconds").alias(name)
        for name in ("utilization_percent", "rfu_percent", "gap_percent")
    ]
    return [*counts, *work]


def demand_ratio() -> pl.Expr:
    return pl.when(_allocatable > 0).then((pl.col("used_gpus") + _pending) / _allocatable)


def severity(settings: SeveritySettings) -> pl.Expr:
    bounds = {
        name: getattr(settings, name.lower(), 0) for name in ("Critical", "Warning", "Moderate", "Healthy")
    }
    return pl.coalesce(
        pl.when(pl.col("imbalance") >= bound).then(pl.lit(name)) for name, bound in bounds.items()
    )


def _blend(weights: dict[str, float]) -> pl.Expr:
    """A weighted sum. A missing term is not zero: the others' weights grow to take its place."""
    total = pl.sum_horizontal(weight * pl.col(name).is_not_null() for name, weight in weights.items())
    return pl.sum_horizontal(weight * pl.col(name) for name, weight in weights.items()) / total


def _wait_seconds() -> pl.Expr:
    """The wait that the data states; else the longer of the admitted workloads' and Little's law's.

    Kueue times only the workloads that it admits, so a stuck queue shows no wait. Little's law divides the
    time spent in the queue by the workloads that passed through it or are still there.
    """
    waiting, admissions = weighted_mean("pending_workloads"), known_sum("admissions")
    hourly = admissions * HOUR_SECONDS / pl.col("seconds").sum()
    little = waiting * HOUR_SECONDS / (hourly + waiting.clip(lower_bound=1))
    admitted = pl.when(admissions > 0).then(known_sum("waited") / admissions)
    stated = weighted_mean("stated_wait")
    none_waits = pl.when(weighted_mean("pending") == 0).then(0.0)
    return pl.coalesce(pl.when(stated > 0).then(stated), pl.max_horizontal(admitted, little), none_waits)


def hourly(groups: pl.DataFrame, settings: SeveritySettings) -> pl.DataFrame:
    """The rows of `fleet_imbalance`, from a cluster's steps."""

    def over_capacity(gpus: pl.Expr) -> pl.Expr:
        return pl.when(_allocatable == 0).then((gpus > 0) * 1.0).otherwise(gpus / _allocatable).clip(0, 1)

    terms = ("excess_demand", "efficiency_gap", "backlog", "wait")
    absent = [pl.when(pl.col(name).is_null()).then(pl.lit(name)) for name in terms]
    missing = pl.concat_str(absent, separator=", ", ignore_nulls=True)
    return (
        groups.group_by("nodegroup", time=pl.col("step").dt.truncate("1h"), maintain_order=True)
        .agg(
            *gpu_means(),
            *known_sums("admissions", "evictions", "preemptions"),
            wait_seconds=_wait_seconds(),
            seconds=pl.col("seconds").sum(),
        )
        .with_columns(
            demand_ratio=demand_ratio(),
            excess_demand=over_capacity(pl.col("used_gpus") + _pending - _allocatable),
            efficiency_gap=(pl.col("gap_percent") / _FULL_GAP_PERCENT).clip(0, 1),
            backlog=over_capacity(_pending),
            wait=(pl.col("wait_seconds") / _FULL_WAIT_SECONDS).clip(0, 1),
        )
        .with_columns(queue_pressure=pl.when(pl.col("backlog").is_not_null()).then(_blend(_PRESSURE)))
        .with_columns(imbalance=pl.when(pl.col("excess_demand").is_not_null()).then(_blend(_IMBALANCE)))
        .with_columns(severity=severity(settings), missing_terms=missing.replace("", None))
    )
