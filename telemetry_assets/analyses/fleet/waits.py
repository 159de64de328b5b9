"""Waits by priority class, evictions by reason, and pending work by namespace."""

import math

import polars as pl

from telemetry_assets.analyses.fleet.clusters import qualifier
from telemetry_assets.analyses.fleet.dumps import Dump
from telemetry_assets.analyses.fleet.steps import step_totals
from telemetry_assets.analyses.fleet.workloads import IS_PENDING
from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.storage.experiment import Experiment

BUCKETS = "queue_admissions_within_per_second"

_ADMISSIONS, _WAITED = "queue_admissions_per_second", "queue_waited_seconds_per_second"
_EVICTIONS = "queue_evictions_per_second"
_KEY = ("queue", "priority_class")
_QUANTILE = 0.9


def counter_totals(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    """The `amount` that each counter of admissions, waits and evictions added up to, with its qualifiers."""
    own = series.filter(pl.col("quantity").is_in([_ADMISSIONS, _WAITED, BUCKETS, _EVICTIONS]))
    amount = (pl.col("value") * pl.col("interval_seconds")).sum().round(6)
    sums = [
        experiment.readings(batch).group_by("series").agg(amount=amount)
        for batch in experiment.batches(own, ["series"])
    ]
    amounts = pl.concat([own.clear().select("series", amount="mean"), *sums])
    labels = (qualifier(label).fill_null(UNKNOWN) for label in ("priority_class", "le", "reason"))
    return own.join(amounts, on="series", maintain_order="left").select(
        "queue", "quantity", "amount", *labels
    )


def _from_histogram(counters: pl.DataFrame) -> pl.DataFrame:
    def total(quantity: str) -> pl.Expr:
        return known_sum(pl.col("amount").filter(pl.col("quantity") == quantity))

    edge, within = pl.col("le").cast(pl.Float64, strict=False), pl.col("amount")
    return (
        counters.filter(pl.col("quantity") != _EVICTIONS)
        .group_by(_KEY, maintain_order=True)
        .agg(
            admissions=total(_ADMISSIONS),
            mean_wait_seconds=(total(_WAITED) / total(_ADMISSIONS)).fill_nan(None),
            p90_wait_seconds=edge.filter(within >= _QUANTILE * total(_ADMISSIONS), within > 0)
            .min()
            .replace(math.inf, None),
        )
    )


def by_priority(counters: pl.DataFrame, requests: pl.DataFrame, dump: Dump) -> pl.DataFrame:
    """The rows of `fleet_waits`. Saved Workloads add those still pending, and stand in for a histogram."""
    wait = (pl.col("admitted") - pl.col("queued")).dt.total_seconds().cast(pl.Float64).clip(lower_bound=0)
    admitted = pl.col("workloads") * wait.is_not_null()
    saved = requests.group_by(_KEY, maintain_order=True).agg(
        admissions=admitted.sum(),
        mean_wait_seconds=known_sum(wait * admitted) / admitted.sum(),
        p90_wait_seconds=wait.quantile(_QUANTILE, "higher"),
        pending_workloads=(pl.col("workloads") * IS_PENDING).sum(),
        longest_pending_seconds=(pl.lit(dump.taken, UTC_TIME) - pl.col("queued").filter(IS_PENDING).min())
        .dt.total_seconds()
        .cast(pl.Float64),
    )
    timed = _from_histogram(counters)
    if timed.is_empty():
        return saved
    pending = saved.select(*_KEY, "pending_workloads", "longest_pending_seconds")
    return timed.join(pending, on=_KEY, how="full", coalesce=True).select(saved.columns)


def evictions(counters: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    """queue, reason and evictions. A dump shows only the workloads that have not been admitted again."""
    counted = counters.filter(quantity=_EVICTIONS).group_by("queue", "reason").agg(pl.sum("amount"))
    saved = (
        requests.drop_nulls("eviction").group_by("queue", reason="eviction").agg(amount=pl.sum("workloads"))
    )
    return (counted if counted.height else saved).filter(pl.col("amount") > 0).rename({"amount": "evictions"})


def pending_by_namespace(
    experiment: Experiment, series: pl.DataFrame, requests: pl.DataFrame
) -> pl.DataFrame:
    """queue, namespace and its `share` of the queue's pending work, over time or else in the dump."""
    own = series.filter(pl.col("quantity").str.ends_with("queue_pending_workloads")).drop_nulls("namespace")
    if own["source"].str.starts_with("kueue_").all():
        rows, size = step_totals(experiment, own, ("queue", "namespace")), pl.col("value") * pl.col("seconds")
    else:
        # A flat table's rows share their times, and a namespace has none while it has no work.
        rows, size = own, pl.col("mean") * pl.col("samples")
    if rows.is_empty():
        rows, size = requests.filter(IS_PENDING), pl.col("units")
    sizes = rows.group_by("queue", "namespace", maintain_order=True).agg(size=size.sum())
    sizes = sizes.filter(pl.col("size") > 0)
    return sizes.select("queue", "namespace", share=pl.col("size") / pl.col("size").sum().over("queue"))
