"""What each nodegroup offered in each step, and what its cards were seen to do."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from telemetry_assets.analyses.fleet.clusters import qualifier
from telemetry_assets.analyses.fleet.inventory import Node
from telemetry_assets.analyses.fleet.steps import STEP_SECONDS, step_totals, widened
from telemetry_assets.analyses.shared.holding import known_sum, known_sums, over_steps, weighted_mean
from telemetry_assets.catalogue.gpu_models import (
    BOTTLENECKED_BELOW_PIF,
    BUSY_FROM_PERCENT,
    HELD_FROM_BYTES,
    IDLE_BELOW_PERCENT,
    cards_per_unit,
)
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.storage.experiment import Experiment

NODE_QUANTITIES = {
    "node_allocatable_gpus": "offered",
    "node_capacity_gpus": "installed",
    "node_unschedulable": "cordoned",
    "node_ready": "ready",
}
GROUP_QUANTITIES = {"nodegroup_allocatable_gpus": "offered", "nodegroup_capacity_gpus": "installed"}

# A node that is silent for less than this has lost its exporter, not its GPUs.
_BRIDGED_SECONDS = 3600
# Where more of a node's busy time than this has no pod, its pod labels are missing and idle is not free.
_MAX_UNNAMED_SHARE = 0.2

# An idle card draws up to about a fifth of its limit.
_AWAKE_FROM_PIF = 0.3

_NODES: dict[str, Any] = {"node": int, "name": str, "nodegroup": str, "slices": float, "units": float}
_NODES |= {"entity": pl.List(pl.String), "shared": bool, "counted": bool}
_COUNTS = ("held", "named", "unnamed", "idle_held", "working", "starved", "host_bound", "explained")
_MEANS = ("utilization_percent", "rfu_percent", "gap_percent", "tensor_percent", "starved_rfu_percent")


def with_scale(series: pl.DataFrame) -> pl.DataFrame:
    """Add the part of a card that one of each signal's units is. A signal that counts no GPUs has 1."""
    resources = series.select(qualifier("resource")).to_series()
    scales = [cards_per_unit(name or "") or 1.0 for name in resources]
    return series.with_columns(scale=pl.Series(scales, dtype=pl.Float64))


def node_frame(nodes: Sequence[Node]) -> pl.DataFrame:
    rows = [
        vars(node) | {"node": n, "slices": node.slices, "entity": node.gpus, "shared": node.shared}
        for n, node in enumerate(nodes)
    ]
    return pl.DataFrame([[row[name] for name in _NODES] for row in rows], _NODES, orient="row")


def card_readings(
    experiment: Experiment, series: pl.DataFrame, nodes: pl.DataFrame
) -> Iterator[pl.LazyFrame]:
    """The cluster's rows of `gpu_efficiency` with their `card`, `node` and `nodegroup`, in batches of whole nodes."""
    cards = nodes.select("node", "nodegroup", "entity").explode("entity").drop_nulls().with_row_index("card")
    own = series.filter(pl.col("kind") == "gpu").join(cards, on="entity").sort("host", "card")
    if own.is_empty():
        yield experiment.scan("gpu_efficiency").clear().join(cards.lazy(), on="entity")
    for batch in experiment.batches(own, ["node"]):
        # The table is in the order of hosts, so this lets the scan skip the others'.
        near = pl.col("host").is_between(pl.lit(batch["host"].min()), pl.lit(batch["host"].max()))
        rows = experiment.scan("gpu_efficiency").filter(near, pl.col("trial") == batch["trial"][0])
        yield rows.join(cards.join(batch, on="card", how="semi").lazy(), on="entity", maintain_order="left")


def _card_steps(readings: pl.LazyFrame) -> pl.DataFrame:
    """For each node and step, how many of its cards were seen, and how many of those were in each state."""
    # A card under MIG has no utilization. Its instances' engine activity is the nearest thing.
    busy = pl.coalesce("utilization_percent", "engine_activity_percent")
    named, at_work = pl.col("holders") > 0, busy >= IDLE_BELOW_PERCENT
    low_power = (busy >= BUSY_FROM_PERCENT) & (pl.col("pif") < BOTTLENECKED_BELOW_PIF)
    explained = ~pl.col("limiter").is_in(["host", "unknown"])
    # Missing utilization is not idleness. Power may still tell, and else nothing is known.
    in_use = (
        named
        | at_work.fill_null(pl.col("pif") >= _AWAKE_FROM_PIF)
        | (pl.col("memory_used_bytes") >= HELD_FROM_BYTES).fill_null(False)
    )
    states = readings.with_columns(
        held=in_use,
        named=named,
        unnamed=at_work & ~named,
        idle_held=named & ~at_work,
        working=pl.when(pl.col("pif").is_not_null()).then(at_work),
        starved=low_power & ~explained,
        host_bound=low_power & (pl.col("limiter") == "host"),
        explained=low_power & explained,
        utilization_percent=busy,
        gap_percent=busy - pl.col("rfu_percent"),
        starved_rfu_percent=pl.when(low_power & ~explained).then("rfu_percent"),
        tensor_percent=pl.when(low_power & ~explained).then("tensor_activity_percent"),
    )
    # Plain sums of products are several times faster than an expression for each group.
    seconds, names = pl.col("seconds"), (*_COUNTS, *_MEANS)
    sums = (
        over_steps(states, STEP_SECONDS, ("node", "card", *names))
        .with_columns(
            *(pl.col(name) * seconds for name in names),
            *((pl.col(name).is_not_null() * seconds).alias(f"{name}_seconds") for name in names),
        )
        .group_by("node", "step", maintain_order=True)
        .agg(pl.exclude("card").sum(), cards=pl.col("card").n_unique())
        .collect(engine="in-memory")
    )

    def known(name: str, value: pl.Expr) -> pl.Expr:
        return pl.when(pl.col(f"{name}_seconds") > 0).then(value.round(9)).alias(name)

    return sums.select(
        "node",
        "step",
        "cards",
        *(known(name, pl.col(name) / seconds * pl.col("cards")) for name in _COUNTS if name != "held"),
        known("held", pl.col("held") / pl.col("held_seconds") * pl.col("cards")),
        *(known(name, pl.col(name) / pl.col(f"{name}_seconds")) for name in _MEANS),
        seconds / pl.col("cards"),
    )


def node_steps(experiment: Experiment, series: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """What the cards and kube-state-metrics say of each node, in the steps in which either has readings."""
    own = series.filter(pl.col("quantity").is_in(list(NODE_QUANTITIES))).join(
        nodes.filter(pl.col("units").is_not_null()).select("name", "node"), on="name"
    )
    totals = step_totals(experiment, with_scale(own), ("node", "quantity"))
    reported = widened(totals, ("node", "step"), NODE_QUANTITIES)
    covered = totals.group_by("node", "step").agg(covered=pl.col("seconds").max())
    seen = pl.concat(map(_card_steps, card_readings(experiment, series, nodes)))
    both = seen.join(
        reported.join(covered, on=["node", "step"]), on=["node", "step"], how="full", coalesce=True
    )
    return both.with_columns(seconds=pl.max_horizontal("seconds", "covered")).drop("covered")


def _presence(steps: pl.DataFrame, nodes: Sequence[Node], timeline: pl.Series) -> pl.DataFrame:
    """The steps in which each node existed. One known only from a dump has since it was created."""
    step, following = pl.col("step"), pl.col("step").shift(-1).over("node")
    brief = (following - step).dt.total_seconds() <= _BRIDGED_SECONDS
    until = pl.when(brief).then(following).otherwise(step + pl.duration(seconds=1))
    covered = steps.sort("node", "step").select(
        "node", step=pl.datetime_ranges(step, until, f"{STEP_SECONDS}s", closed="left")
    )
    has_series = steps.select(pl.coalesce("offered", "installed").count()).item()
    saved = [
        (number, node.saved.created) for number, node in enumerate(nodes) if node.saved and not has_series
    ]
    since = pl.DataFrame(saved, {"node": pl.Int64, "created": UTC_TIME}, orient="row")
    # The last step always has them: a node made after the series' end still tells what the dump saw.
    exists = (pl.col("created") <= step).fill_null(True) | (step == timeline.max())
    dumped = since.join(timeline.to_frame("step"), how="cross").filter(exists).drop("created")
    return pl.concat([covered.explode("step"), dumped]).unique()


def group_steps(steps: pl.DataFrame, nodes: Sequence[Node], timeline: pl.Series) -> pl.DataFrame:
    """For each nodegroup and step: `allocatable`, and its cards' counts and means, in Kubernetes' units.

    `sure` counts the cards for which pod labels tell held from free.
    """
    unschedulable = [node.saved is not None and not node.saved.schedulable for node in nodes]
    facts = node_frame(nodes).with_columns(saved_closed=pl.Series(unschedulable, dtype=pl.Boolean))
    unnamed, named = pl.col("unnamed").sum(), pl.col("named").sum()
    mostly_named = (unnamed <= _MAX_UNNAMED_SHARE * (named + unnamed)).over("node")
    trusted = (named > 0).over("nodegroup") & mostly_named

    def nearest(value: pl.Expr) -> pl.Expr:
        return value.forward_fill().backward_fill().over("node")

    offered = pl.coalesce(
        nearest(pl.coalesce("offered", "installed")), "units", nearest(pl.col("cards")) * pl.col("slices")
    )
    # A dump says that a node was closed at its own moment. Over a longer time, that is taken for the last hour.
    age = (timeline.max() - pl.col("step")).dt.total_seconds()
    dump_closed = pl.col("saved_closed") & (age < _BRIDGED_SECONDS)
    closed = pl.max_horizontal("cordoned", 1 - pl.col("ready")).fill_null(dump_closed.cast(pl.Float64))
    held = pl.col("held") * pl.col("slices")
    rows = (
        _presence(steps, nodes, timeline)
        .join(steps, on=["node", "step"], how="left")
        .join(facts.drop("entity"), on="node")
        .sort("node", "step")
        .with_columns(
            offered=offered, sure=pl.when(trusted, ~pl.col("shared"), held.is_not_null()).then("cards")
        )
        # No new pod can have the free GPUs of a node that is cordoned or not ready.
        .with_columns(
            allocatable=pl.col("offered")
            - closed * (pl.col("offered") - held.fill_null(0)).clip(lower_bound=0)
        )
    )
    return rows.group_by("nodegroup", "step", maintain_order=True).agg(
        *known_sums("cards", "sure", "idle_held", "working", "starved", "host_bound", "explained"),
        *(weighted_mean(name, "cards").alias(name) for name in _MEANS),
        allocatable=known_sum(pl.col("allocatable").filter("counted")),
        seen=known_sum(pl.when(held.is_not_null()).then(pl.col("cards") * pl.col("slices"))),
        held=known_sum(held),
        held_whole=known_sum(pl.col("held").filter(~pl.col("shared"))),
        largest_free=(pl.min_horizontal("sure", "allocatable") - pl.col("held"))
        .filter(pl.col("sure") > 0)
        .max(),
        largest_node=pl.col("offered").max(),
    )


def table_steps(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    """nodegroup, step, `listed` and seconds, from a table of node pools."""
    own = series.filter(pl.col("quantity").is_in(list(GROUP_QUANTITIES)))
    totals = step_totals(experiment, own.with_columns(nodegroup="name", scale=1.0), ("nodegroup", "quantity"))
    first = totals.sort(pl.col("quantity") != "nodegroup_allocatable_gpus", maintain_order=True)
    return first.unique(["nodegroup", "step"], keep="first").drop("quantity").rename({"value": "listed"})


def slices_by_group(nodes: Sequence[Node]) -> dict[str, float]:
    """The units that make one card in each nodegroup. Nodes whose cards were not seen go with the rest."""
    frame = node_frame(nodes).filter(
        pl.col("units") > 0, (pl.col("entity").list.len() > 0) | (pl.col("slices") > 1)
    )
    ratio = pl.col("units").sum() / (pl.col("units") / pl.col("slices")).sum()
    return dict(frame.group_by("nodegroup").agg(ratio).iter_rows())
