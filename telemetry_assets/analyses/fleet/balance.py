"""Sets a cluster's demand against its capacity, step by step. Each pending GPU is counted once."""

from collections.abc import Mapping

import polars as pl

from telemetry_assets.analyses.fleet.routes import Route
from telemetry_assets.analyses.shared.holding import known_sum, known_sums, weighted_mean
from telemetry_assets.catalogue.identity import UNKNOWN

_EVENTS = ("admissions", "waited", "evictions", "preemptions")
DIVIDED = ("pending", "pending_workloads", "used", "active", *_EVENTS)
_IN_CARDS = ("allocatable", "used", "admitted", "pending", "unplaced", "size", "largest_free")

# Cards that make up this much of a nodegroup are taken to represent all of it.
_SEEN_SHARE = 0.9
# Where a job's size is only estimated, the one at the head of the queue may want a whole node.
_LARGE_JOB_GPUS = 8.0
_SETTLED_STEPS = 5


def route_frame(routes: Mapping[str, Route]) -> pl.DataFrame:
    rows = [
        (flavor, group, bool(route.nodegroups))
        for flavor, route in routes.items()
        for group in route.nodegroups or (UNKNOWN,)
    ]
    return pl.DataFrame(rows, {"flavor": str, "nodegroup": str, "resolved": bool}, orient="row")


def _shares(weight: pl.Expr, *over: str) -> pl.Expr:
    """Parts of a whole in proportion to a weight, or equal parts where all weights are zero."""
    total = weight.sum().over(over)
    return pl.when(total > 0).then(weight / total).otherwise(1 / pl.len().over(over))


def flavor_shares(routes: pl.DataFrame, supply: pl.DataFrame, steps: pl.Series) -> pl.DataFrame:
    """For each flavor and step, each of its nodegroups' `share`, by their allocatable GPUs."""
    offered = supply.select("nodegroup", "step", "allocatable")
    pairs = routes.join(steps.to_frame("step"), how="cross").join(
        offered, on=["nodegroup", "step"], how="left"
    )
    size = pl.col("allocatable").fill_null(0)
    return pairs.sort("flavor", "nodegroup", "step").select(
        "flavor",
        "nodegroup",
        "step",
        "resolved",
        share=_shares(size, "flavor", "step"),
        alive=(size.sum().over("flavor", "step") > 0) | ~pl.col("resolved"),
    )


def by_flavor(steps: pl.DataFrame, flavors: pl.DataFrame, shares: pl.DataFrame) -> pl.DataFrame:
    """Divide what is known only of a whole queue among those of its flavors that have nodes at the time."""
    alive = shares.group_by("flavor", "step").agg(pl.col("alive").any())
    divided = (
        steps.with_row_index("row")
        .filter(pl.col("flavor") == "")
        .drop("flavor")
        .join(flavors, on="queue")
        .join(alive, on=["flavor", "step"])
        .sort("row", "flavor")
        .filter(pl.col("alive") | ~pl.col("alive").any().over("row"))
        .with_columns(share=_shares(pl.col("weight"), "row"))
        .with_columns(pl.col(DIVIDED) * pl.col("share"), wait=pl.when(pl.col("share") > 0).then("wait"))
    )
    both = pl.concat([steps.filter(pl.col("flavor") != ""), divided.select(steps.columns)])
    measured = pl.col("basis").is_null().all() & (pl.col("pending_workloads").sum() > 0)
    return both.group_by("queue", "flavor", "step", maintain_order=True).agg(
        *known_sums(*DIVIDED),
        pl.col("nominal", "borrowing_limit", "wait", "seconds", "basis").max(),
        size=pl.when(measured)
        .then(pl.col("pending").sum() / pl.col("pending_workloads").sum())
        .otherwise(pl.col("size").first()),
        measured=measured,
    )


def by_nodegroup(steps: pl.DataFrame, shares: pl.DataFrame) -> pl.DataFrame:
    """Divide each flavor's figures among its nodegroups."""
    parts = steps.join(shares, on=["flavor", "step"]).sort("queue", "flavor", "nodegroup", "step")
    return parts.with_columns(
        pl.col(*DIVIDED, "nominal", "borrowed") * pl.col("share"),
        wait=pl.when(pl.col("share") > 0).then("wait"),
    )


def _with_use(groups: pl.DataFrame) -> pl.DataFrame:
    """Add the GPUs in use. Pod labels on the cards are the best source, since they include work outside Kueue.

    Kueue admits by quota, so what it has admitted beyond that is waiting for a node: it is pending too.
    """
    allocatable, admitted = pl.col("allocatable"), pl.col("admitted")
    on_cards = pl.col("held") * pl.max_horizontal(1, allocatable / pl.col("seen"))
    certain = (pl.col("sure") >= _SEEN_SHARE * allocatable).fill_null(False)
    seen = pl.col("seen") >= _SEEN_SHARE * allocatable
    sources = {
        "pods": (certain, on_cards),
        "kueue": (admitted.is_not_null(), pl.max_horizontal(admitted, "held_whole")),
        "activity": (seen, on_cards),
    }
    used, use_from = pl.col("counted"), pl.lit("counts")
    for name, (applies, value) in reversed(sources.items()):
        used = pl.when(applies).then(value).otherwise(used)
        use_from = pl.when(applies).then(pl.lit(name)).otherwise(use_from)
    groups = groups.with_columns(
        used=pl.when(used > allocatable).then(allocatable).otherwise(used), use_from=use_from
    )
    # A flavor's usage is divided among its nodegroups by size, so only the cluster's surplus is real.
    unused = pl.min_horizontal(admitted.fill_null(0), allocatable) - pl.col("used")
    surplus = pl.when(certain).then(unused.clip(lower_bound=0)).otherwise(0)
    overall = (admitted.sum() - pl.col("used").filter(admitted.is_not_null()).sum()).over("step")
    real = (overall / surplus.sum().over("step")).fill_nan(0).clip(0, 1)
    # Kueue and the cards are scraped at different moments, and pods take a while to start. Only what stays counts.
    least = pl.col("unplaced").rolling_min(_SETTLED_STEPS, min_samples=1, center=True).over("nodegroup")
    groups = groups.with_columns(unplaced=surplus * real)
    return groups.with_columns(unplaced=least, pending=pl.col("pending") + least)


def _blocked(parts: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """For each nodegroup and step, the pending GPUs that each obstacle holds back, and the main queue's."""
    free = pl.col("free")
    size = pl.when("measured").then("size").otherwise(pl.max_horizontal("size", _LARGE_JOB_GPUS))

    def binds(headroom: str) -> pl.Expr:
        """Quota is the cause when the next job does not fit in it, and it leaves most free GPUs out of reach."""
        return (pl.col(headroom) < size) & (pl.col(headroom) < free / 2)

    scattered = pl.col("largest_free") < pl.min_horizontal(size, "largest_node") - 0.5
    # The first obstacle that applies is given.
    obstacles = (
        ("quota", binds("headroom")),
        ("scattered", scattered),
        ("quota", binds("least_headroom")),
        ("other_quota", pl.col("other").is_not_null()),
        ("not_quota", pl.col("headroom").is_not_null()),
    )
    room = groups.with_columns(free=pl.col("allocatable") - pl.col("used"))
    room = room.select("nodegroup", "step", "largest_free", "largest_node", "free")
    parts = parts.join(room, on=["nodegroup", "step"], how="left", maintain_order="left")
    return parts.with_columns(
        obstacle=pl.coalesce(pl.when(test).then(pl.lit(name)) for name, test in obstacles)
    )


def settle(
    parts: pl.DataFrame, supply: pl.DataFrame, clock: pl.DataFrame, slices: Mapping[str, float]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each nodegroup's steps, and the queues' `parts` with their `obstacle`, both in cards.

    `clock` has the seconds of each step that the data covers.
    """
    demand = parts.group_by("nodegroup", "step", maintain_order=True).agg(
        *known_sums("pending_workloads", "active", *_EVENTS),
        pending=known_sum(pl.col("pending").filter("resolved")),
        unresolved=known_sum(pl.col("pending").filter(~pl.col("resolved"))),
        admitted=known_sum(pl.col("used").filter("resolved")),
        counted=known_sum((pl.col("active") * pl.col("size")).filter("resolved")),
        quota=known_sum(pl.col("nominal").filter("resolved")),
        size=weighted_mean("size", "pending"),
        stated_wait=pl.coalesce(weighted_mean("wait", "pending_workloads"), pl.col("wait").max()),
    )
    groups = supply.join(demand, on=["nodegroup", "step"], how="full", coalesce=True).sort(
        "nodegroup", "step"
    )
    # Where other nodegroups report their nodes and this one has none, it has none: it is not unknown.
    reporting = (pl.col("allocatable").count() > 0).over("step") & pl.col("unresolved").is_null()
    absent = pl.when(reporting & pl.col("cards").is_null() & (pl.col("admitted").fill_null(0) == 0)).then(0.0)
    from_quota = pl.when(
        (pl.col("allocatable").count() == 0).over("nodegroup")
        & (pl.col("admitted").sum().over("nodegroup") > 0)
        | (pl.col("allocatable").count() == 0)
    ).then("quota")
    groups = groups.with_columns(
        allocatable=pl.coalesce("allocatable", from_quota, absent),
        by_quota=pl.col("allocatable").is_null() & from_quota.is_not_null(),
    )
    admitted = pl.coalesce("admitted", pl.when(pl.col("allocatable") == 0).then(0.0))
    groups = _with_use(groups.with_columns(admitted=admitted))
    parts = _blocked(parts, groups)
    quota_bound = parts.group_by("nodegroup", "step").agg(
        quota_bound=(pl.col("pending") * (pl.col("obstacle") == "quota")).sum() > pl.col("pending").sum() / 2
    )
    per_card = pl.col("nodegroup").replace_strict(slices, default=1.0, return_dtype=pl.Float64)
    groups = (
        groups.join(quota_bound, on=["nodegroup", "step"], how="left", maintain_order="left")
        .join(clock, on="step", maintain_order="left")
        .with_columns(pl.col(_IN_CARDS) / per_card)
        .with_columns(pending=pl.coalesce(pl.col("pending").fill_null(0) + pl.col("unresolved"), "pending"))
    )
    return groups, parts.with_columns(pl.col("pending", "used", "nominal", "borrowed") / per_card)
