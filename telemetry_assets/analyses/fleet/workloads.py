"""Demand as saved Workloads and ClusterQueues record it, for a cluster that has no Kueue series."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from telemetry_assets.analyses.fleet.dumps import Dump
from telemetry_assets.analyses.fleet.inventory import fold_keys
from telemetry_assets.analyses.fleet.steps import STEP_SECONDS
from telemetry_assets.analyses.shared.holding import over_steps, weighted_mean
from telemetry_assets.catalogue.gpu_models import cards_per_unit
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.catalogue.kubernetes import Request, Workload
from telemetry_assets.schemas.table import UTC_TIME

_STEP = timedelta(seconds=STEP_SECONDS)
# Pending workloads are taken to be pending still for this long after a dump.
_FRESH = timedelta(hours=1)
_MIN_STEPS = 3
_KEY = ("queue", "flavor", "step")

_REQUESTS = pl.Schema(
    {
        **dict.fromkeys(("queue", "flavor", "namespace", "priority_class", "eviction"), pl.String()),
        **dict.fromkeys(("units", "workloads"), pl.Float64()),
        **dict.fromkeys(("queued", "admitted", "finished"), UTC_TIME),
    }
)
IS_PENDING = pl.col("admitted").is_null() & pl.col("finished").is_null()


def _flavors(request: Request, queue: str, dump: Dump) -> list[str]:
    """Its flavor; else those of its queue that its resource and node selector allow; `""` for all of them."""
    if request.flavor:
        return [request.flavor]
    saved = dump.queues[queue].quotas if queue in dump.queues else ()
    quotas = [quota for quota in saved if cards_per_unit(quota.resource)]
    selector = fold_keys(request.node_selector)

    def allowed(flavor: str) -> bool:
        labels = fold_keys(dump.flavors[flavor].node_labels) if flavor in dump.flavors else {}
        return all(labels.get(key, value) == value for key, value in selector.items())

    fitting = {
        quota.flavor for quota in quotas if quota.resource == request.resource and allowed(quota.flavor)
    }
    return sorted(fitting) if fitting and fitting != {quota.flavor for quota in quotas} else [""]


def _rows(workload: Workload, dump: Dump) -> Iterator[dict[str, Any]]:
    queue = dump.queue_of(workload)
    common = {"queue": queue, "namespace": workload.namespace or UNKNOWN, "eviction": workload.eviction}
    common["priority_class"] = workload.priority_class or UNKNOWN
    times = {"queued": workload.queued, "admitted": workload.admitted, "finished": workload.finished}
    for request in workload.requests:
        flavors = _flavors(request, queue, dump)
        for flavor in flavors:
            units = request.units * (cards_per_unit(request.resource) or 1) / len(flavors)
            part = 1 / len(workload.requests) / len(flavors)
            yield common | times | {"flavor": flavor, "units": units, "workloads": part}


def requests(dump: Dump) -> pl.DataFrame:
    """The GPUs of each workload by flavor. `workloads` is the row's part of its workload."""
    live = (
        workload for _, workload in sorted(dump.workloads.items()) if workload.active or workload.finished
    )
    return pl.DataFrame([row for workload in live for row in _rows(workload, dump)], _REQUESTS)


def _step_of(moment: datetime) -> datetime:
    return moment - timedelta(seconds=moment.timestamp() % STEP_SECONDS)


def _age(until: pl.Expr) -> pl.Expr:
    return (until - pl.col("queued")).dt.total_seconds().cast(pl.Float64)


def _history(rows: pl.DataFrame, dump: Dump, steps: pl.Series) -> pl.DataFrame:
    """Replay the workloads over those `steps` for which they are complete.

    Finished workloads are often deleted, so the past is known only back to the oldest one that still
    waits or the first that is seen to finish.
    """
    since = rows.select(
        pl.min_horizontal(pl.col("queued").filter(IS_PENDING).min(), pl.col("finished").min())
    ).item()
    if dump.taken is None or len(steps) < _MIN_STEPS:
        return pl.DataFrame()
    steps = steps.filter(steps >= _step_of(since or dump.taken - _FRESH))
    steps = steps.filter(steps <= dump.taken + _FRESH) if dump.has_clock else steps
    if len(steps) < _MIN_STEPS:
        return pl.DataFrame()

    def during(start: str, *stops: str) -> pl.DataFrame:
        first = pl.max_horizontal(start, pl.lit(steps[0]))
        last = pl.min_horizontal(*stops, pl.lit(steps[-1] + _STEP))
        spans = rows.drop_nulls(start).with_columns(time=first, seconds=(last - first).dt.total_seconds())
        columns = ("queue", "flavor", "units", "workloads", "queued")
        cut = over_steps(spans.filter(pl.col("seconds") > 0).lazy(), STEP_SECONDS, columns)
        weighted = pl.col("units", "workloads") * pl.col("seconds") / STEP_SECONDS
        return cut.with_columns(weighted).collect(engine="in-memory")

    wait = weighted_mean(
        _age(pl.col("step") + pl.duration(seconds=pl.col("seconds").cast(pl.Int64))), "workloads"
    )
    queued = during("queued", "admitted", "finished").group_by(_KEY)
    waiting = queued.agg(pending=pl.sum("units"), pending_workloads=pl.sum("workloads"), wait=wait)
    running = during("admitted", "finished").group_by(_KEY).agg(used=pl.col("units").sum())
    queues = pl.DataFrame({"queue": list(dump.queues)}, {"queue": pl.String}).with_columns(flavor=pl.lit(""))
    every = (
        pl.concat([rows.select("queue", "flavor"), queues]).unique().join(steps.to_frame("step"), how="cross")
    )
    every = every.join(waiting, on=_KEY, how="left").join(running, on=_KEY, how="left")
    return every.with_columns(pl.exclude(_KEY).fill_null(0), seconds=float(STEP_SECONDS))


def _statuses(dump: Dump, listed: pl.DataFrame) -> list[dict[str, Any]]:
    """What ClusterQueues count beyond the Workloads in the dump, which may lack some namespaces or all."""
    waiting = [
        dump.queue_of(w) for w in dump.workloads.values() if w.active and not (w.admitted or w.finished)
    ]
    used = {(row["queue"], row["flavor"]): row["used"] for row in listed.iter_rows(named=True)}
    rows: list[dict[str, Any]] = []
    for name, queue in dump.queues.items():
        if queue.pending_workloads is None and not dump.workloads:
            continue
        unlisted = max((queue.pending_workloads or 0) - waiting.count(name), 0)
        rows.append(
            {"queue": name, "flavor": "", "pending_workloads": unlisted, "pending": None if unlisted else 0}
        )
        rows[-1] |= {"active": None if dump.workloads else queue.active_workloads}
        totals: dict[str, float] = {}
        for quota in queue.quotas:
            if (part := cards_per_unit(quota.resource)) and (quota.used is not None or dump.workloads):
                totals[quota.flavor] = totals.get(quota.flavor, 0) + part * (quota.used or 0)
        rows += [
            {"queue": name, "flavor": flavor, "used": max(total - used.get((name, flavor), 0), 0)}
            for flavor, total in totals.items()
        ]
    return rows


def _snapshot(rows: pl.DataFrame, dump: Dump, step: datetime) -> pl.DataFrame:
    running = pl.col("admitted").is_not_null() & pl.col("finished").is_null()
    age = weighted_mean(pl.when(IS_PENDING).then(_age(pl.lit(dump.taken, UTC_TIME))), "workloads")
    listed = rows.group_by("queue", "flavor", maintain_order=True).agg(
        pending=(pl.col("units") * IS_PENDING).sum(),
        pending_workloads=(pl.col("workloads") * IS_PENDING).sum(),
        used=(pl.col("units") * running).sum(),
        # Without a clock an age is only a lower bound, and a small one shows nothing.
        wait=pl.when(dump.has_clock | (age > STEP_SECONDS)).then(age),
    )
    counted = pl.DataFrame(_statuses(dump, listed), {**listed.schema, "active": pl.Float64})
    return pl.concat([listed, counted], how="diagonal").with_columns(step=pl.lit(step, UTC_TIME), seconds=0.0)


def dump_steps(rows: pl.DataFrame, dump: Dump, steps: pl.Series) -> pl.DataFrame:
    """Demand by queue, flavor and step: replayed beside the `steps` that the cards cover, or at one moment."""
    if dump.workloads and (replayed := _history(rows, dump, steps)).height:
        return replayed
    if not len(steps):
        return _snapshot(rows, dump, _step_of(dump.taken)) if dump.taken else pl.DataFrame()
    if dump.taken and (
        dump.taken > steps[-1] + _FRESH or (dump.has_clock and dump.taken < steps[0] - _FRESH)
    ):
        return _snapshot(rows, dump, _step_of(dump.taken))
    return _snapshot(rows, dump, steps[-1])
