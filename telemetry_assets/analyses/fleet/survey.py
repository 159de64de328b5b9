"""Takes one cluster from its signals and saved objects to its diagnoses."""

from collections.abc import Iterator, Sequence
from functools import cache

import polars as pl

from telemetry_assets.analyses.fleet import (
    balance,
    diagnosis,
    queues,
    quotas,
    scores,
    supply,
    waits,
    workloads,
)
from telemetry_assets.analyses.fleet.diagnosis import Assumption
from telemetry_assets.analyses.fleet.dumps import Dump
from telemetry_assets.analyses.fleet.inventory import Node, list_nodes
from telemetry_assets.analyses.fleet.routes import FLAVORLESS, Route, Router
from telemetry_assets.analyses.fleet.steps import within_data
from telemetry_assets.analyses.fleet.tables import Survey
from telemetry_assets.analyses.shared.holding import known_sum, known_sums, weighted_mean
from telemetry_assets.catalogue.gpu_models import name_words
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.settings.fleet import FleetSettings
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import figure, listing

_BY_BACKLOG = ("demand_exceeds_capacity", "capacity_fragmentation", "unknown")
_CHARTED = ("allocatable", "used", "pending", "utilization_percent", "rfu_percent")
_EVENTS = ("admissions", "evictions", "preemptions")


def _demand(
    experiment: Experiment, series: pl.DataFrame, requests: pl.DataFrame, dump: Dump, seen: pl.DataFrame
) -> pl.DataFrame:
    """The queues' steps: from series where they count pending work, else from the dump."""
    steps = within_data(queues.series_steps(experiment, series), series)
    if not (steps["pending"].count() or steps["pending_workloads"].count()):
        has_cards = pl.col("cards") > 0 if seen["cards"].count() else pl.col("step") == pl.max("step")
        covered = seen.filter(has_cards)
        saved = workloads.dump_steps(requests, dump, covered["step"].unique().sort())
        steps = saved if saved.height else steps
    steps = pl.concat([queues.SCHEMA.to_frame(), steps], how="diagonal").sort("queue", "flavor", "step")
    # A queue has no histogram until it admits something. Beside others that have one, it admitted none.
    asks = pl.col("pending_workloads").is_not_null() | pl.col("pending").is_not_null()
    steps = steps.with_columns(
        pl.coalesce(name, pl.when(asks & (pl.col(name).count() > 0).over("step")).then(0.0))
        for name in _EVENTS
    )
    held = seen.group_by("step").agg(pl.col("held").sum())
    active = steps.drop_nulls("active").group_by("step").agg(pl.col("active").sum())
    both = held.join(active, on="step").filter(pl.col("held") > 0, pl.col("active") > 0).sort("step")
    held_each = both.select(pl.col("held").sum() / pl.col("active").sum()).item() if both.height else None
    return queues.with_sizes(steps, requests, experiment.settings.fleet.gpus_per_workload, held_each)


def _supply(
    seen: pl.DataFrame, listed: pl.DataFrame, nodes: Sequence[Node], timeline: pl.Series
) -> pl.DataFrame:
    """A table of node pools takes precedence over a count of the cards that were seen."""
    groups = supply.group_steps(seen, nodes, timeline).join(
        listed.drop("seconds"), on=["nodegroup", "step"], how="full", coalesce=True
    )
    return groups.with_columns(allocatable=pl.coalesce("listed", "allocatable"))


def _namespaces_of(queue: str, series: pl.DataFrame, dump: Dump) -> set[str]:
    saved = {local.namespace for local in dump.local_queues.values() if local.cluster_queue == queue}
    return saved | set(series.filter(pl.col("queue") == queue)["namespace"].drop_nulls())


def _assumptions(parts: pl.DataFrame, routes: dict[str, Route], slices: float) -> Iterator[Assumption]:
    """What was assumed about one nodegroup, whose queues' `parts` these are."""
    for flavor in parts["flavor"].unique().sort():
        if (route := routes[flavor]).guess and route.nodegroups:
            yield Assumption(route.guess, "medium" if len(set(route.nodegroups) - {UNKNOWN}) <= 1 else "low")
    counted = parts.filter(pl.col("pending") > 0).drop_nulls("basis")
    for basis, size in (
        counted.group_by("basis").agg(weighted_mean("size", "pending")).sort("basis").iter_rows()
    ):
        text = f"Only counts of pending workloads exist: the GPUs of each are taken as {figure(size / slices, 2)}, {basis}."
        yield Assumption(text, affects=_BY_BACKLOG)
    if slices > 1:
        yield Assumption(
            f"Kubernetes offers each card as {figure(slices)} GPUs; the figures are in cards.", "high"
        )


def _diagnoses(
    groups: pl.DataFrame,
    hours: pl.DataFrame,
    parts: pl.DataFrame,
    routes: dict[str, Route],
    nodes: Sequence[Node],
    settings: FleetSettings,
) -> pl.DataFrame:
    facts = diagnosis.group_facts(groups, hours, settings)
    stranded = groups.filter("backlog", ~pl.col("full")).select("nodegroup", "step", weight="seconds")
    obstacles = (
        parts.join(stranded, on=["nodegroup", "step"], maintain_order="left")
        .filter(pl.col("pending") > 0)
        .group_by("nodegroup", "queue", "obstacle", maintain_order=True)
        .agg(pl.col("other").min(), weight=(pl.col("pending") * pl.col("weight")).sum())
    )
    rows = facts.to_dicts()
    unresolved_gpus = sum(row["unresolved_gpus"] or 0 for row in rows if diagnosis.is_lasting(row, settings))
    slices, diagnosed = supply.slices_by_group(nodes), []
    for row in rows:
        own = pl.col("nodegroup") == row["nodegroup"]
        assumptions = list(_assumptions(parts.filter(own), routes, slices.get(row["nodegroup"], 1)))
        models = {
            name_words(node.model): node.model
            for node in nodes
            if node.nodegroup == row["nodegroup"] and node.model
        }
        row["model"] = listing(sorted(models.values())) or UNKNOWN
        diagnosed.append(
            diagnosis.diagnose(row, obstacles.filter(own), unresolved_gpus, assumptions, settings)
        )
    words = dict.fromkeys(("model", *diagnosis.Verdict._fields, "assumptions"), pl.String)
    return pl.DataFrame(diagnosed, {**facts.schema, **words, "lasting": pl.Boolean})


def _queue_rows(parts: pl.DataFrame, clock: pl.DataFrame) -> pl.DataFrame:
    means = {"quota_gpus": "nominal", "used_gpus": "used", "borrowed_gpus": "borrowed"}
    means |= {"pending_workloads": "pending_workloads", "pending_gpus": "pending"}
    steps = parts.group_by("queue", "step", maintain_order=True).agg(known_sums(*means.values(), *_EVENTS))
    timed = pl.col("seconds").sum() > 60
    totals = (
        steps.join(clock, on="step", maintain_order="left")
        .group_by("queue", maintain_order=True)
        .agg(
            *(weighted_mean(source).alias(name) for name, source in means.items()),
            *known_sums(*_EVENTS),
            pending_gpu_hours=pl.when(timed).then(
                known_sum(pl.col("pending") * pl.col("seconds")) / scores.HOUR_SECONDS
            ),
        )
    )
    size = pl.col("size").filter(pl.col("basis").is_not_null()).first().round_sig_figs(2)
    facts = parts.group_by("queue").agg(
        pl.col("cohort").first(),
        nodegroups=pl.col("nodegroup").unique().sort().str.join(", "),
        demand_basis=pl.format("{} each, {}", size, pl.col("basis").drop_nulls().first()).fill_null(
            "measured"
        ),
    )
    return totals.join(facts, on="queue", maintain_order="left")


def survey(experiment: Experiment, series: pl.DataFrame, dump: Dump) -> Survey | None:
    """None where the cluster's data has no time at all, as with bare manifests."""
    settings = experiment.settings.fleet
    nodes = list_nodes(series, dump, settings)
    node_frame = supply.node_frame(nodes)
    seen = within_data(supply.node_steps(experiment, series, node_frame), series)
    listed = within_data(supply.table_steps(experiment, series), series)

    @cache
    def ran_on() -> dict[str, set[str]]:
        batches = supply.card_readings(experiment, series, node_frame)
        pairs = pl.concat(
            rows.select("namespace", "nodegroup").drop_nulls().unique().collect() for rows in batches
        )
        return {name: set(groups) for name, groups in pairs.group_by("namespace").all().iter_rows()}

    router = Router(nodes, listed["nodegroup"].unique(), dump, settings, ran_on)
    queue_series, requests = queues.queue_series(series, dump, router.nodegroups), workloads.requests(dump)
    demand = _demand(experiment, queue_series, requests, dump, seen)
    # A lone reading has no length, and weighs as much as a second.
    covered = pl.concat(frame.select("step", "seconds") for frame in (seen, listed, demand))
    clock = covered.group_by("step").agg(pl.col("seconds").max().clip(lower_bound=1)).sort("step")
    if clock.is_empty():
        return None
    offered = _supply(seen, listed, nodes, clock["step"])
    flavors = quotas.queue_flavors(demand, queue_series, dump)
    names = sorted({*flavors["flavor"], *demand["flavor"]} - {""})
    routes = router.routes(
        {name: _namespaces_of(name.removeprefix(FLAVORLESS), queue_series, dump) for name in names}
    )
    shares = balance.flavor_shares(balance.route_frame(routes), offered, clock["step"])
    demand = quotas.with_headroom(
        balance.by_flavor(demand, flavors, shares), dump, quotas.cohorts(queue_series, dump)
    )
    demand = demand.join(
        queues.other_quota_full(experiment, queue_series, dump, clock["step"]),
        on=["queue", "step"],
        how="left",
    )
    groups, parts = balance.settle(
        balance.by_nodegroup(demand, shares), offered, clock, supply.slices_by_group(nodes)
    )
    groups = groups.with_columns(card_seconds=pl.col("cards") * pl.col("seconds"))
    # A nodegroup is there while it has nodes, or work that runs or waits.
    groups = groups.filter(pl.sum_horizontal("allocatable", "cards", "used", "pending") > 0)
    hours = scores.hourly(groups, settings.severity)
    groups = diagnosis.with_backlog(groups, hours, settings)
    queue_rows, counters = _queue_rows(parts, clock), waits.counter_totals(experiment, queue_series)
    asking = pl.col("queue").is_in(queue_rows["queue"].implode())
    namespaces = waits.pending_by_namespace(experiment, queue_series, requests).join(
        queue_rows, on="queue", maintain_order="left"
    )
    return Survey(
        hours,
        _diagnoses(groups, hours, parts, routes, nodes, settings),
        groups.select("nodegroup", "step", "seconds", *_CHARTED),
        queue_rows,
        waits.by_priority(counters, requests, dump).filter(asking),
        waits.evictions(counters, requests).filter(asking),
        namespaces.select("namespace", pl.col("pending_gpus", "pending_gpu_hours") * pl.col("share")),
        parts.filter(~pl.col("resolved"), pl.col("pending") > 0)
        .select("queue", "flavor")
        .unique(maintain_order=True),
    )
