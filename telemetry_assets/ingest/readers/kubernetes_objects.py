"""Reduces Kueue's objects (v1beta1 and v1beta2) and Nodes to the facts that an analysis needs."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from telemetry_assets.catalogue import kubernetes
from telemetry_assets.catalogue.gpu_models import cards_per_unit

Fields = dict[str, Any]

_QUANTITY = re.compile(r"(\d+\.?\d*(?:[eE][+-]?\d{1,2})?|\.\d+)([numkMGTPE]|[KMGTPE]i)?")
_SUFFIXES = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "E": 1e18}
_SUFFIXES |= {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", start=1)}


def quantity(spelling: object) -> float:
    """A Kubernetes quantity such as `8`, `500m` or `1Ti`."""
    match = _QUANTITY.fullmatch(str(spelling).strip())
    if not match or not math.isfinite(float(match[1])):
        raise ValueError("a quantity is not a number from 0 up")
    return float(match[1]) * _SUFFIXES.get(match[2], 1)


def _at(fields: Fields, *path: str) -> Any:
    found: Any = fields
    for key in path:
        found = (found or {}).get(key)
    return found


def _time(value: object) -> datetime | None:
    if not value:
        return None
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError("a time is not in RFC 3339 form") from None


def _text(value: object) -> str | None:
    if isinstance(value, list | dict):
        raise TypeError
    return None if value in (None, "") else str(value).lower() if isinstance(value, bool) else str(value)


def _labels(labels: Fields | None) -> dict[str, str]:
    return {str(key): _text(value) or "" for key, value in (labels or {}).items()}


def _gpus(resources: Fields | None) -> dict[str, float]:
    return {name: quantity(size) for name, size in (resources or {}).items() if cards_per_unit(name)}


def _conditions(item: Fields) -> dict[str, Fields]:
    return {condition["type"]: condition for condition in _at(item, "status", "conditions") or ()}


def _holds(condition: Fields | None) -> bool:
    return condition is not None and str(condition.get("status")) == "True"


def _node(item: Fields) -> Fields:
    ready = _conditions(item).get("Ready")
    return {
        "labels": _labels(_at(item, "metadata", "labels")),
        "allocatable": _gpus(_at(item, "status", "allocatable") or _at(item, "status", "capacity")),
        "schedulable": not _at(item, "spec", "unschedulable") and (ready is None or _holds(ready)),
    }


def _cluster_queue(item: Fields) -> Fields:
    status = item.get("status") or {}
    usage = status.get("flavorsUsage") or status.get("flavorsReservation") or ()
    used = {
        (flavor["name"], resource["name"]): quantity(resource.get("total", 0))
        for flavor in usage
        for resource in flavor.get("resources") or ()
    }
    quotas = [
        kubernetes.Quota(
            str(flavor["name"]),
            str(resource["name"]),
            quantity(resource.get("nominalQuota", 0)),
            None if resource.get("borrowingLimit") is None else quantity(resource["borrowingLimit"]),
            used.get((flavor["name"], resource["name"])),
        )
        for group in _at(item, "spec", "resourceGroups") or ()
        for flavor in group.get("flavors") or ()
        for resource in flavor.get("resources") or ()
    ]
    # A status leaves out counts that are zero.
    counts = {
        name: int(quantity(status.get(key) or 0)) if status else None
        for name, key in (
            ("pending_workloads", "pendingWorkloads"),
            ("active_workloads", "admittedWorkloads"),
        )
    }
    cohort = _text(_at(item, "spec", "cohortName") or _at(item, "spec", "cohort"))
    return {"cohort": cohort, "quotas": quotas, **counts}


def _pod_gpus(spec: Fields) -> dict[str, float]:
    """Containers add up, and an init container counts where it asks for more. A limit implies a request."""

    def asked(container: Fields) -> dict[str, float]:
        return _gpus(_at(container, "resources", "limits")) | _gpus(_at(container, "resources", "requests"))

    total: dict[str, float] = {}
    for container in spec.get("containers") or ():
        total |= {name: total.get(name, 0) + units for name, units in asked(container).items()}
    for container in spec.get("initContainers") or ():
        total |= {name: max(total.get(name, 0), units) for name, units in asked(container).items()}
    return total


def _requests(item: Fields) -> list[kubernetes.Request]:
    assignments = _at(item, "status", "admission", "podSetAssignments") or ()
    assigned = {assignment.get("name", "main"): assignment for assignment in assignments}
    reclaimed = {
        pods.get("name"): pods.get("count", 0) for pods in _at(item, "status", "reclaimablePods") or ()
    }
    requests = []
    for pod_set in _at(item, "spec", "podSets") or ():
        name, spec = pod_set.get("name", "main"), _at(pod_set, "template", "spec") or {}
        assignment = assigned.get(name, {})
        # Partial admission lowers the count, and pods that have succeeded give their GPUs back.
        count = quantity(pod_set.get("count", 1))
        pods = min(quantity(assignment.get("count", count)), count - quantity(reclaimed.get(name, 0)))
        selector = _labels(spec.get("nodeSelector"))
        requests += [
            kubernetes.Request(resource, units * pods, _text(_at(assignment, "flavors", resource)), selector)
            for resource, units in _pod_gpus(spec).items()
            if units * pods > 0
        ]
    return requests


def _workload(item: Fields) -> Fields:
    spec, conditions = item.get("spec") or {}, _conditions(item)
    created = _time(_at(item, "metadata", "creationTimestamp"))
    if created is None:
        raise ValueError("it has no creationTimestamp, so it is a manifest and not a saved object")

    def since(kind: str) -> datetime | None:
        condition = conditions.get(kind, {})
        return _time(condition.get("lastTransitionTime")) or created if _holds(condition) else None

    admission = _at(item, "status", "admission")
    # Reserved quota is admission, unless admission checks still hold the workload back.
    unchecked = admission and "Admitted" not in conditions and not _at(item, "status", "admissionChecks")
    admitted = since("Admitted") or (since("QuotaReserved") or created if unchecked else None)
    requeued = since("Requeued") or (None if admitted else since("Evicted"))
    return {
        "local_queue": _text(spec.get("queueName")) or "",
        "cluster_queue": _text(_at(item, "status", "admission", "clusterQueue")),
        "priority_class": _text(_at(spec, "priorityClassRef", "name") or spec.get("priorityClassName")),
        "requests": _requests(item),
        "active": spec.get("active") is not False,
        "queued": requeued or created,
        "admitted": admitted,
        "finished": since("Finished"),
        "eviction": _text(conditions["Evicted"].get("reason")) if since("Evicted") else None,
    }


_READERS: dict[str, Callable[[Fields], Fields]] = {
    "Node": _node,
    "ResourceFlavor": lambda item: {"node_labels": _labels(_at(item, "spec", "nodeLabels"))},
    "LocalQueue": lambda item: {"cluster_queue": _text(_at(item, "spec", "clusterQueue")) or ""},
    "ClusterQueue": _cluster_queue,
    "Workload": _workload,
}


def reduce_object(item: Fields, kind: str, file: str) -> kubernetes.Object:
    """An object of a kind that we do not use keeps only its name. Raises ValueError for a malformed one."""
    try:
        metadata = item.get("metadata") or {}
        if not (name := _text(metadata.get("name"))):
            raise ValueError("it has no name")
        common: Fields = {"name": name, "namespace": _text(metadata.get("namespace")) or "", "file": file}
        if kind not in _READERS:
            return kubernetes.Object(**common)
        created = _time(metadata.get("creationTimestamp"))
        times = [
            _time(condition.get(key))
            for condition in _conditions(item).values()
            for key in ("lastTransitionTime", "lastHeartbeatTime")
        ]
        common |= {"created": created, "seen": max(filter(None, (created, *times)), default=None)}
        cluster = _text(_at(metadata, "labels", "cluster"))
        return kubernetes.KINDS[kind](**common, cluster=cluster, **_READERS[kind](item))
    except (AttributeError, KeyError, TypeError):
        raise ValueError("a field is missing or has the wrong shape") from None
