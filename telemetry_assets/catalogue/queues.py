"""Metrics of Kueue's queues, and of the GPUs that nodes and nodegroups offer them.

A count of GPUs is in units of its `resource` qualifier, as Kubernetes counts them: a MIG instance or a
time slice is one. The fleet analysis turns these into cards.
"""

from typing import Any

from telemetry_assets.catalogue.gpu_models import cards_per_unit
from telemetry_assets.catalogue.identity import role
from telemetry_assets.catalogue.metric import Labels, Metric, RawSeries, Source, define

_QUOTA = ("cohort", "flavor", "resource")
# Kueue never sets `nodegroup`, but a site's relabelling may.
_PLACE = ("nodegroup",)
_CAUSES = ("priority_class", "underlying_cause", "detailed_reason")


def _for_gpus(raw: RawSeries) -> bool:
    return cards_per_unit(raw.labels.get("resource", "gpu")) is not None


def _for_others(raw: RawSeries) -> bool:
    return not _for_gpus(raw)


def _leader_first(raw: RawSeries) -> int:
    return int(raw.labels.get("replica_role") == "follower")


def _placed(raw: RawSeries) -> Labels:
    """Spell the queue and its nodegroup one way. Preemptions are filed under the queue that made them."""
    labels = raw.labels
    queue = role(labels, "queue") or labels.get("preempting_cluster_queue")
    named = {"queue": queue, "nodegroup": role(labels, "nodegroup")}
    return {**labels, **{label: value for label, value in named.items() if value}}


def _local(raw: RawSeries) -> Labels:
    name = raw.labels.get("name") or raw.labels.get("local_queue") or "unknown"
    return {**raw.labels, "queue": f"{role(raw.labels, 'namespace') or 'unknown'}/{name}"}


def _kueue(name: str, keep: tuple[str, ...] = (), **how: Any) -> Source:
    return Source(f"kueue_{name}", keep=(*keep, *_PLACE), relabel=_placed, prefer=_leader_first, **how)


def _local_queue(name: str, keep: tuple[str, ...] = (), **how: Any) -> Source:
    keep = ("cluster_queue", *keep)
    return Source(f"kueue_local_queue_{name}", keep=keep, relabel=_local, prefer=_leader_first, **how)


def _column(name: str) -> Source:
    """A column of a flat table, which may have a row for each namespace and nodegroup of a queue."""
    return Source(
        name, when=lambda raw: bool(role(raw.labels, "queue")), relabel=_placed, keep=("namespace", *_PLACE)
    )


def _node_labels(raw: RawSeries) -> Labels:
    pairs = (f"{key[6:]}={value}" for key, value in sorted(raw.labels.items()) if key.startswith("label_"))
    return {**raw.labels, "labels": ",".join(pairs)}


METRICS: tuple[Metric, ...] = (
    define(
        "queue_pending_workloads",
        "Pending workloads",
        "Workloads that wait for admission, active and inadmissible together.",
        _kueue("pending_workloads", parts=("status",)),
        _column("pending_workloads"),
    ),
    define(
        "queue_active_workloads",
        "Active workloads",
        "Workloads that are admitted and not finished.",
        _kueue("admitted_active_workloads"),
        _column("admitted_active_workloads"),
    ),
    define(
        "queue_pending_gpus",
        "Pending GPUs",
        "The GPUs that pending workloads ask for.",
        _kueue("cluster_queue_resource_pending", ("resource",), when=_for_gpus),
    ),
    define(
        "queue_used_gpus",
        "Admitted GPUs",
        "The GPUs of admitted workloads; else of those that have reserved quota.",
        _kueue("cluster_queue_resource_usage", _QUOTA, when=_for_gpus),
        _kueue("cluster_queue_resource_reservation", _QUOTA, when=_for_gpus),
        _column("resource_usage"),
    ),
    define(
        "queue_quota_gpus",
        "GPU quota",
        "The queue's nominal quota.",
        _kueue("cluster_queue_nominal_quota", _QUOTA, when=_for_gpus),
        bookkeeping=True,
    ),
    define(
        "queue_borrowing_limit_gpus",
        "GPU borrowing limit",
        "The most that the queue may borrow from its cohort. Some versions of Kueue write 0 for no limit.",
        _kueue("cluster_queue_borrowing_limit", _QUOTA, when=_for_gpus),
        bookkeeping=True,
    ),
    define(
        "queue_other_usage",
        "Other resources admitted",
        "The admitted amount of a resource other than GPUs, in that resource's unit.",
        _kueue("cluster_queue_resource_usage", _QUOTA, when=_for_others),
        bookkeeping=True,
    ),
    define(
        "queue_other_quota",
        "Other quota",
        "The nominal quota of a resource other than GPUs, in that resource's unit.",
        _kueue("cluster_queue_nominal_quota", _QUOTA, when=_for_others),
        bookkeeping=True,
    ),
    define(
        "queue_wait_seconds",
        "Admission wait",
        "The wait for admission, where a table gives it as a level.",
        _column("admission_wait_time_seconds"),
        adds="mean",
    ),
    define(
        "queue_admissions_per_second",
        "Admissions",
        "Workloads admitted.",
        _kueue("admission_wait_time_seconds_count", ("priority_class",), reading="counter"),
        _kueue("admitted_workloads_total", ("priority_class",), reading="counter"),
    ),
    define(
        "queue_waited_seconds_per_second",
        "Wait of admitted workloads",
        "The waits of the workloads admitted, added up. Divide by admissions for the mean wait.",
        _kueue("admission_wait_time_seconds_sum", ("priority_class",), reading="counter"),
        unit="s/s",
        bookkeeping=True,
    ),
    define(
        "queue_admissions_within_per_second",
        "Admissions by wait",
        "Workloads admitted after a wait of at most `le` seconds.",
        _kueue("admission_wait_time_seconds_bucket", ("priority_class", "le"), reading="counter"),
        bookkeeping=True,
    ),
    define(
        "queue_evictions_per_second",
        "Evictions",
        "Workloads evicted from the queue, by reason.",
        _kueue("evicted_workloads_total", ("reason",), reading="counter", parts=_CAUSES),
    ),
    define(
        "queue_preemptions_per_second",
        "Preemptions",
        "Workloads, of any queue, that this queue's workloads pushed out.",
        _kueue("preempted_workloads_total", reading="counter", parts=("reason",)),
    ),
    define(
        "local_queue_pending_workloads",
        "Pending workloads of a LocalQueue",
        "A namespace's part of its ClusterQueue's pending workloads.",
        _local_queue("pending_workloads", parts=("status",)),
    ),
    define(
        "local_queue_active_workloads",
        "Active workloads of a LocalQueue",
        "A namespace's part of its ClusterQueue's active workloads.",
        _local_queue("admitted_active_workloads"),
    ),
    define(
        "local_queue_used_gpus",
        "Admitted GPUs of a LocalQueue",
        "A namespace's part of its ClusterQueue's admitted GPUs.",
        _local_queue("resource_usage", ("flavor", "resource"), when=_for_gpus),
    ),
    define(
        "node_allocatable_gpus",
        "Allocatable GPUs",
        "The GPUs that the node offers to pods.",
        Source("kube_node_status_allocatable", when=_for_gpus, keep=("resource",)),
        bookkeeping=True,
    ),
    define(
        "node_capacity_gpus",
        "Installed GPUs",
        "The GPUs that the node has, healthy or not.",
        Source("kube_node_status_capacity", when=_for_gpus, keep=("resource",)),
        bookkeeping=True,
    ),
    define(
        "node_unschedulable",
        "Node cordoned",
        "1 while the node takes no new pods.",
        Source("kube_node_spec_unschedulable"),
        bookkeeping=True,
    ),
    define(
        "node_ready",
        "Node ready",
        "1 while the node's Ready condition is true.",
        Source(
            "kube_node_status_condition",
            when=lambda raw: (raw.labels.get("condition"), raw.labels.get("status")) == ("Ready", "true"),
        ),
        bookkeeping=True,
    ),
    define(
        "node_labelled",
        "Node labels",
        "1 while the node has the Kubernetes labels in its qualifier.",
        Source("kube_node_labels", relabel=_node_labels, keep=("labels",)),
        bookkeeping=True,
    ),
    define(
        "nodegroup_allocatable_gpus",
        "Allocatable GPUs",
        "The GPUs that the nodegroup offers to pods.",
        Source("allocatable_gpu_count"),
        bookkeeping=True,
    ),
    define(
        "nodegroup_capacity_gpus",
        "Installed GPUs",
        "The GPUs that the nodegroup has, healthy or not.",
        Source("capacity_gpu_count"),
        bookkeeping=True,
    ),
)
