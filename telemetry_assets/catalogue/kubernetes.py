"""What `records` keeps of Kubernetes objects. Nothing else is stored: a pod template can hold secrets."""

from datetime import datetime

from msgspec import Struct


class Object(Struct, kw_only=True):
    """`seen` is the latest time that the object mentions, so the dump was taken no earlier."""

    name: str
    namespace: str = ""
    cluster: str | None = None
    file: str = ""
    created: datetime | None = None
    seen: datetime | None = None


class Node(Object, kw_only=True):
    labels: dict[str, str]
    allocatable: dict[str, float]
    schedulable: bool


class ResourceFlavor(Object, kw_only=True):
    node_labels: dict[str, str]


class LocalQueue(Object, kw_only=True):
    cluster_queue: str


class Quota(Struct):
    flavor: str
    resource: str
    nominal: float
    borrowing_limit: float | None
    used: float | None


class ClusterQueue(Object, kw_only=True):
    cohort: str | None
    quotas: list[Quota]
    pending_workloads: int | None
    active_workloads: int | None


class Request(Struct):
    """The GPUs of one pod set. Kueue chooses the flavor when it reserves quota."""

    resource: str
    units: float
    flavor: str | None
    node_selector: dict[str, str]


class Workload(Object, kw_only=True):
    """`queued` is when it last joined its queue. One that is not `active` waits for its owner, not for GPUs."""

    local_queue: str
    cluster_queue: str | None
    priority_class: str | None
    requests: list[Request]
    active: bool
    queued: datetime | None
    admitted: datetime | None
    finished: datetime | None
    eviction: str | None


KINDS = {kind.__name__: kind for kind in (Node, ResourceFlavor, LocalQueue, ClusterQueue, Workload)}
