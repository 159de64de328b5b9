"""The tables and checks of the fleet analysis. GPUs are counted in cards, however they are shared."""

from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.checks import Check
from telemetry_assets.schemas.table import TRIAL, Table, moment, number, text

_CLUSTER = text("cluster", "The cluster, or `unknown`.")
_NODEGROUP = text("nodegroup", "The nodegroup, or `unknown`.")
_QUEUE = text("queue", "The ClusterQueue.")
_GPUS = (
    number("allocatable_gpus", "The GPUs that its nodes offer, averaged over time."),
    number("used_gpus", "Those that jobs hold."),
    number("pending_gpus", "Its share of the GPUs that jobs wait for, admitted or not."),
    number("demand_ratio", "(used + pending) / allocatable; null with nothing allocatable."),
)
_EVENTS = (
    number("admissions", "Workloads admitted."),
    number("evictions", "Workloads evicted."),
    number("preemptions", "Workloads that its workloads preempted."),
)
_WORK = (
    number("utilization_percent", "Its GPUs' mean utilization; under MIG, their engine activity."),
    number("rfu_percent", "Their mean power as a percentage of the limit."),
)
_SEVERITY = text("severity", "Healthy, Moderate, Warning or Critical, by the `fleet.severity` settings.")

FLEET_IMBALANCE = Table(
    "fleet_imbalance",
    "Demand against capacity per nodegroup and hour, with a score from 0 to 1.",
    (
        TRIAL,
        _CLUSTER,
        _NODEGROUP,
        moment("time", "The start of the hour, in UTC."),
        number("seconds", "How much of the hour the data covers."),
        *_GPUS,
        number("wait_seconds", "The wait in its queues, counting workloads that are still there."),
        *_EVENTS,
        *_WORK,
        number("gap_percent", "Utilization minus RFU."),
        number("excess_demand", "`demand_ratio` - 1, within 0 to 1."),
        number("efficiency_gap", "`gap_percent` / 50, within 0 to 1."),
        number("backlog", "Pending over allocatable GPUs, within 0 to 1."),
        number("wait", "`wait_seconds` / 3,600, within 0 to 1."),
        number("queue_pressure", "0.6 `backlog` + 0.4 `wait`."),
        number("imbalance", "0.5 `excess_demand` + 0.3 `efficiency_gap` + 0.2 `queue_pressure`."),
        _SEVERITY,
        text("missing_terms", "Terms that the data lacks. The others' weights are scaled to add up to 1."),
    ),
    key=("trial", "cluster", "nodegroup", "time"),
)

FLEET_DIAGNOSIS = Table(
    "fleet_diagnosis",
    "Whether each nodegroup's GPUs are short, fragmented, wasted or in balance, and how we know.",
    (
        TRIAL,
        _CLUSTER,
        _NODEGROUP,
        text(
            "diagnosis",
            "balanced, demand_exceeds_capacity, capacity_fragmentation, io_bottleneck or unknown.",
        ),
        text("cause", "Of fragmentation, `quota` or `placement`, where the data shows which."),
        text("confidence", "`high`, `medium` or `low`; null for `unknown`."),
        text("evidence", "The figures behind the diagnosis."),
        text("assumptions", "What had to be assumed for lack of data."),
        text("model", "Its GPU models."),
        *_GPUS,
        *_WORK,
        number("backlog_share", "The share of the time with a backlog, from 0 to 1."),
        number("pending_gpu_hours", "The GPU time that jobs spent waiting."),
        number("free_gpus_in_backlog", "The mean of its free GPUs while there was a backlog."),
        number("gpus_to_clear", "The median of used + pending - allocatable in that time, rounded up."),
        number("allocated_idle_gpus", "The mean of the GPUs that pods held and left idle."),
        number("imbalance", "The mean of its hourly scores, weighted by the time that each covers."),
        _SEVERITY,
    ),
    key=("trial", "cluster", "nodegroup"),
)

FLEET_QUEUES = Table(
    "fleet_queues",
    "Each queue that can ask for GPUs: where it runs, its quota and its demand.",
    (
        TRIAL,
        _CLUSTER,
        _QUEUE,
        text("cohort", "The cohort that it borrows from."),
        text("nodegroups", "The nodegroups that it resolves to."),
        number("quota_gpus", "Its nominal quota, averaged over time."),
        number("used_gpus", "The GPUs of its admitted workloads."),
        number("borrowed_gpus", "Those above its nominal quota."),
        number("pending_workloads", "The workloads that wait."),
        number("pending_gpus", "The GPUs that they ask for."),
        number("pending_gpu_hours", "The GPU time that they spent waiting."),
        text("demand_basis", "How pending workloads were turned into GPUs."),
        *_EVENTS,
    ),
    key=("trial", "cluster", "queue"),
)

FLEET_WAITS = Table(
    "fleet_waits",
    "The waits in each queue, by priority class.",
    (
        TRIAL,
        _CLUSTER,
        _QUEUE,
        text("priority_class", "The priority class, or `unknown`."),
        number("admissions", "Workloads admitted."),
        number("mean_wait_seconds", "Their mean wait. A queue that admits nothing shows none."),
        number(
            "p90_wait_seconds", "Nine in ten waited no longer; from a histogram, the bucket's upper edge."
        ),
        number("pending_workloads", "Workloads that were waiting when the objects were saved."),
        number("longest_pending_seconds", "How long the oldest of those had waited, at least."),
    ),
    key=("trial", "cluster", "queue", "priority_class"),
)

TABLES = (FLEET_IMBALANCE, FLEET_DIAGNOSIS, FLEET_QUEUES, FLEET_WAITS)

QUEUES_RESOLVE = Check(
    "queues_resolve",
    "fleet_imbalance",
    "Every queue with pending GPUs leads to a nodegroup.",
    "Add `kubectl get clusterqueues,resourceflavors,nodes -o json` to the folder, or name the nodegroups "
    'of each flavor or queue: fleet.nodegroups.NAME = "group-a,group-b".',
)

USAGE_FITS_CAPACITY = Check(
    "usage_fits_capacity",
    "fleet_imbalance",
    "No nodegroup has many more GPUs admitted than it has.",
    "Check that the data covers all of its nodes, that a queue's usage is not repeated on several rows, and "
    "that its quota is no more than its nodes offer.",
)


class Survey(NamedTuple):
    """Each frame gets `trial` and `cluster`. `steps` is for charts; `unresolved` lists queues and flavors."""

    hours: pl.DataFrame
    nodegroups: pl.DataFrame
    steps: pl.DataFrame
    queues: pl.DataFrame
    waits: pl.DataFrame
    evictions: pl.DataFrame
    namespaces: pl.DataFrame
    unresolved: pl.DataFrame


def frames(work: Survey) -> Outputs:
    computed = (work.hours, work.nodegroups, work.queues, work.waits)
    return {table.name: frame for table, frame in zip(TABLES, computed, strict=True)}
