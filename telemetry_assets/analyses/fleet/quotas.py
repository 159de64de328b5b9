"""The flavors that each queue may use, and how much more of each its quota would let it have."""

import math
from collections.abc import Mapping

import polars as pl

from telemetry_assets.analyses.fleet.dumps import Dump
from telemetry_assets.analyses.fleet.routes import FLAVORLESS, PINNED
from telemetry_assets.catalogue.gpu_models import cards_per_unit

_SAVED = {"queue": str, "flavor": str, "saved_nominal": float, "saved_limit": float}


def saved_quotas(dump: Dump) -> pl.DataFrame:
    rows = []
    for name, queue in dump.queues.items():
        for quota in queue.quotas:
            if part := cards_per_unit(quota.resource):
                limit = math.inf if quota.borrowing_limit is None else quota.borrowing_limit
                rows.append((name, quota.flavor, part * quota.nominal, part * limit))
    return pl.DataFrame(rows, _SAVED, orient="row").group_by("queue", "flavor", maintain_order=True).sum()


def queue_flavors(steps: pl.DataFrame, series: pl.DataFrame, dump: Dump) -> pl.DataFrame:
    """queue, flavor and the `weight` by which a queue's demand is divided: its quota, or what it used.

    A queue that is known to have no GPU quota has no row, since its workloads wait for something else.
    """
    seen = (
        steps.filter(pl.col("flavor") != "").group_by("queue", "flavor").agg(pl.col("nominal", "used").mean())
    )
    known = seen.join(saved_quotas(dump), on=["queue", "flavor"], how="full", coalesce=True)
    # Series that name their nodegroup stand for the saved flavors, and must not be counted beside them.
    pinned = pl.col("flavor").str.starts_with(PINNED)
    known = known.filter(pinned | ~pinned.any().over("queue")).select(
        "queue", "flavor", weight=pl.max_horizontal("nominal", "saved_nominal", "used", 0)
    )
    # Kueue's resource series are on for all queues or for none.
    listed = series.filter(pl.col("source").str.starts_with("kueue_cluster_queue_"), pl.col("flavor") != "")
    described = set(steps["queue"]) if listed.height else set(dump.queues)
    asking = set(steps.filter(pl.col("pending") > 0, pl.col("basis").is_null())["queue"])
    rest = sorted(set(steps["queue"]) - set(known["queue"]) - (described - asking))
    flavorless = pl.DataFrame({"queue": rest}, {"queue": pl.String}).with_columns(
        flavor=FLAVORLESS + pl.col("queue"), weight=1.0
    )
    return pl.concat([known, flavorless]).sort("queue", "flavor")


def cohorts(series: pl.DataFrame, dump: Dump) -> dict[str, str]:
    saved = {name: queue.cohort for name, queue in dump.queues.items() if queue.cohort}
    return saved | dict(
        series.drop_nulls("cohort").sort("stop", "series").select("queue", "cohort").iter_rows()
    )


def with_headroom(steps: pl.DataFrame, dump: Dump, cohort_of: Mapping[str, str]) -> pl.DataFrame:
    """Add `borrowed` and the GPUs that quota would still allow, to a frame by queue, flavor and step.

    A borrowing limit of 0 in a series may mean none. `headroom` reads it so, and `least_headroom` reads
    it as 0 unless the queue is seen to borrow.
    """
    nominal, used, stated = pl.col("nominal"), pl.col("used"), pl.col("borrowing_limit")
    pool = ("cohort", "flavor", "step")
    spare = (nominal.sum() - used.sum()).over(pool)
    limit = pl.coalesce(pl.when(stated > 0).then(stated), "saved_limit")
    borrows = (used > nominal).any().over("queue", "flavor")

    def headroom(borrowing: pl.Expr) -> pl.Expr:
        own = nominal - used
        within = (
            pl.when(pl.col("cohort").is_null()).then(own).otherwise(pl.min_horizontal(own + borrowing, spare))
        )
        return pl.when(own.is_not_null()).then(within.clip(lower_bound=0))

    return (
        steps.join(saved_quotas(dump), on=["queue", "flavor"], how="left", maintain_order="left")
        .with_columns(
            nominal=pl.coalesce("nominal", "saved_nominal"),
            cohort=pl.col("queue").replace_strict(cohort_of, default=None, return_dtype=pl.String),
        )
        .with_columns(
            borrowed=(used - nominal).clip(lower_bound=0),
            headroom=headroom(limit.fill_null(math.inf)),
            least_headroom=headroom(limit.fill_null(pl.when(borrows).then(math.inf).otherwise(0))),
        )
    )
