"""What each queue asked for and held in each step, by flavor where that is known and else under `""`."""

from collections.abc import Collection

import polars as pl

from telemetry_assets.analyses.fleet.clusters import qualifier
from telemetry_assets.analyses.fleet.dumps import Dump
from telemetry_assets.analyses.fleet.routes import PINNED
from telemetry_assets.analyses.fleet.steps import step_totals, widened
from telemetry_assets.analyses.fleet.supply import with_scale
from telemetry_assets.analyses.fleet.workloads import IS_PENDING
from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.catalogue.gpu_models import cards_per_unit
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.storage.experiment import Experiment

QUANTITIES = {
    "queue_pending_workloads": "pending_workloads",
    "queue_pending_gpus": "pending",
    "queue_active_workloads": "active",
    "queue_used_gpus": "used",
    "queue_quota_gpus": "nominal",
    "queue_borrowing_limit_gpus": "borrowing_limit",
    "queue_wait_seconds": "wait",
    "queue_admissions_per_second": "admissions",
    "queue_waited_seconds_per_second": "waited",
    "queue_evictions_per_second": "evictions",
    "queue_preemptions_per_second": "preemptions",
}
LOCAL_QUANTITIES = ("local_queue_pending_workloads", "local_queue_active_workloads", "local_queue_used_gpus")
OTHER_QUANTITIES = ("queue_other_usage", "queue_other_quota")
SCHEMA = pl.Schema(
    {"queue": pl.String(), "flavor": pl.String(), "step": UTC_TIME}
    | dict.fromkeys((*QUANTITIES.values(), "seconds"), pl.Float64())
)

_KEY = ("queue", "flavor", "step")
_FULL_OTHER_QUOTA = 0.95


def queue_series(series: pl.DataFrame, dump: Dump, nodegroups: Collection[str]) -> pl.DataFrame:
    """A cluster's queue signals with their `queue`, `flavor`, `cohort` and `namespace`.

    A LocalQueue's signals are filed under its ClusterQueue. They repeat that queue's own, so they take
    its quantities' names only where it has none.
    """
    own = series.filter(pl.col("kind") == "queue")
    local = pl.col("quantity").is_in(LOCAL_QUANTITIES)
    parents = {name: queue.cluster_queue for name, queue in dump.local_queues.items()}
    parent = pl.coalesce(qualifier("cluster_queue"), pl.col("name").replace(parents))
    # The label can also be that of the node on which Kueue itself runs, which is no GPU nodegroup.
    nodegroup = qualifier("nodegroup")
    from_table = ~pl.col("source").str.starts_with("kueue_")
    pinned = pl.when(from_table | nodegroup.is_in(list(nodegroups)) | (not nodegroups))
    present = set(own["quantity"])
    has_demand = present & {"queue_pending_workloads", "queue_pending_gpus"}
    plain = {} if has_demand else {name: name.removeprefix("local_") for name in LOCAL_QUANTITIES}
    promoted = {name: quantity for name, quantity in plain.items() if quantity not in present}
    return with_scale(own).with_columns(
        qualifier("cohort"),
        pl.col("quantity").replace(promoted),
        queue=pl.when(local).then(parent).otherwise("name"),
        flavor=pl.coalesce(pinned.then(PINNED + nodegroup), qualifier("flavor"), pl.lit("")),
        namespace=pl.when(local)
        .then(pl.col("name").str.split("/").list.first())
        .otherwise(qualifier("namespace")),
    )


def series_steps(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    own = series.filter(pl.col("quantity").is_in(list(QUANTITIES)))
    totals = step_totals(experiment, own, ("queue", "flavor", "quantity"))
    heard = totals.group_by(_KEY).agg(pl.col("seconds").max())
    return widened(totals, _KEY, QUANTITIES).join(heard, on=_KEY, maintain_order="left")


def other_quota_full(
    experiment: Experiment, series: pl.DataFrame, dump: Dump, steps: pl.Series
) -> pl.DataFrame:
    """queue, step and `other`: a resource such as `cpu` whose quota the queue had used up."""
    own = series.filter(pl.col("quantity").is_in(OTHER_QUANTITIES)).with_columns(qualifier("resource"))
    totals = step_totals(experiment, own, ("queue", "resource", "quantity"))
    amounts = widened(
        totals, ("queue", "resource", "step"), dict(zip(OTHER_QUANTITIES, ("used", "nominal"), strict=True))
    )
    saved = [
        (name, quota.resource, steps.max(), quota.used, quota.nominal)
        for name, queue in dump.queues.items()
        for quota in queue.quotas
        if not cards_per_unit(quota.resource)
    ]
    if amounts.is_empty():
        by_flavor = pl.DataFrame(saved, amounts.schema, orient="row")
        amounts = by_flavor.group_by("queue", "resource", "step").agg(pl.col("used", "nominal").sum())
    full = amounts.filter((pl.col("used") / pl.col("nominal")).is_between(_FULL_OTHER_QUOTA, 1))
    return full.group_by("queue", "step").agg(other=pl.col("resource").min())


def with_sizes(
    steps: pl.DataFrame, requests: pl.DataFrame, configured: float | None, held_each: float | None
) -> pl.DataFrame:
    """Fill in pending GPUs where only workloads are counted. Adds the `size` taken, and its `basis`.

    `held_each` is the cluster's held GPUs over its active workloads.
    """

    per_workload = pl.sum("units") / pl.sum("workloads")

    def mean_size(rows: pl.DataFrame, name: str) -> pl.DataFrame:
        return rows.group_by("queue").agg(per_workload.alias(name))

    def together(units: str, workloads: str) -> pl.DataFrame:
        """GPUs and counts may be on different rows, so bring them together by step."""
        sums = steps.group_by("queue", "step", maintain_order=True).agg(
            units=known_sum(units), workloads=known_sum(workloads)
        )
        return sums.filter(pl.col("workloads") > 0, pl.col("units") > 0)

    running = together("used", "active")
    overall = running.select(per_workload).item() if running.height else held_each
    estimates = {
        "the setting fleet.gpus_per_workload": pl.lit(configured, pl.Float64),
        "the mean of its pending workloads at other times": pl.col("measured"),
        "the mean of its saved pending Workloads": pl.col("saved_pending"),
        "the mean of its running workloads": pl.col("running"),
        "the mean of its saved Workloads": pl.col("saved"),
        "the mean of the cluster's running workloads": pl.lit(overall, pl.Float64),
        "for lack of any size": pl.lit(1.0),
    }
    basis = pl.coalesce(pl.when(size.is_not_null()).then(pl.lit(text)) for text, size in estimates.items())
    # A series of pending GPUs covers its whole queue. A dump, whose rows have no length, may list only a part.
    queue_measured = (pl.col("pending").count() > 0).over("queue", "step") & (pl.col("seconds") > 0)
    counted = pl.col("pending").is_null() & pl.col("pending_workloads").is_not_null() & ~queue_measured
    for sizes in (
        mean_size(requests.filter(IS_PENDING), "saved_pending"),
        mean_size(together("pending", "pending_workloads"), "measured"),
        mean_size(running, "running"),
        mean_size(requests, "saved"),
    ):
        steps = steps.join(sizes, on="queue", how="left", maintain_order="left")
    pending = pl.when(counted).then(pl.col("pending_workloads") * pl.col("size")).otherwise("pending")
    steps = steps.with_columns(size=pl.coalesce(*estimates.values()), basis=pl.when(counted).then(basis))
    return steps.with_columns(pending=pending).select(*SCHEMA, "size", "basis")
