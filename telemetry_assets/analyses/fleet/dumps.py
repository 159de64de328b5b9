"""Saved Kubernetes objects, sorted into the clusters that they came from. A dump does not name its own."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec
import polars as pl

from telemetry_assets.catalogue.identity import UNKNOWN, role
from telemetry_assets.catalogue.kubernetes import (
    KINDS,
    ClusterQueue,
    LocalQueue,
    Node,
    Object,
    ResourceFlavor,
    Workload,
)
from telemetry_assets.catalogue.metric import folded

_NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass
class Dump:
    """One cluster's objects by name, which is `namespace/name` where they have one."""

    nodes: dict[str, Node] = field(default_factory=dict)
    flavors: dict[str, ResourceFlavor] = field(default_factory=dict)
    local_queues: dict[str, LocalQueue] = field(default_factory=dict)
    queues: dict[str, ClusterQueue] = field(default_factory=dict)
    workloads: dict[str, Workload] = field(default_factory=dict)
    taken: datetime | None = None

    def add(self, name: str, item: Object) -> None:
        """Of two copies of an object, the one that mentions the later time is kept."""
        by_type: dict[type, dict[str, Any]] = {
            Node: self.nodes,
            ResourceFlavor: self.flavors,
            LocalQueue: self.local_queues,
            ClusterQueue: self.queues,
            Workload: self.workloads,
        }
        objects = by_type[type(item)]
        if name not in objects or (objects[name].seen or _NEVER) <= (item.seen or _NEVER):
            objects[name] = item
        self.taken = max(filter(None, (self.taken, item.seen)), default=None)

    @property
    def has_clock(self) -> bool:
        """Nodes report every few minutes, so with them `taken` is close. Without, it may be much too early."""
        return any(node.seen != node.created for node in self.nodes.values())

    def queue_of(self, workload: Workload) -> str:
        """Its ClusterQueue. Without LocalQueues, the one of the same name or the only one."""
        name = f"{workload.namespace}/{workload.local_queue}"
        if known := workload.cluster_queue or (
            name in self.local_queues and self.local_queues[name].cluster_queue
        ):
            return known
        if workload.local_queue in self.queues:
            return workload.local_queue
        return next(iter(self.queues)) if len(self.queues) == 1 and not self.local_queues else name


def _cluster_of_file(file: str, items: list[Object], series: pl.DataFrame, label: str | None) -> str | None:
    """The cluster that its path names, or else the only one that has its nodes or its queues."""
    if stated := next((item.cluster for item in items if item.cluster), label):
        return stated
    named = [
        name for name in series["cluster"].unique() if re.search(rf"(^|_){folded(name)}(_|$)", folded(file))
    ]
    # `prod` and `prod-east` both match `prod-east.json`, and the longer is meant.
    if named and all(name in max(named, key=len) for name in named):
        return max(named, key=len)
    for kinds, wanted in ((("node", "gpu"), Node), (("queue",), ClusterQueue)):
        names = [item.name for item in items if isinstance(item, wanted)]
        holders = series.filter(pl.col("kind").is_in(kinds), pl.col("name").is_in(names))["cluster"].unique()
        if len(holders) == 1:
            return str(holders[0])
    return None


def load_dumps(records: pl.DataFrame, series: pl.DataFrame, trials: pl.DataFrame) -> dict[str, Dump]:
    """A dump for each cluster. A file that fits none goes with its folder's others, or to the only cluster."""
    labelled = dict(trials.select("trial", "labels").rows())
    files: dict[tuple[str, str], list[tuple[str, Object]]] = defaultdict(list)
    for trial, kind, name, fields in records.select("trial", "kind", "name", "fields").iter_rows():
        item = msgspec.json.decode(fields, type=KINDS[kind])
        files[item.file, trial].append((name, item))
    clusters = {
        file: _cluster_of_file(
            file, [item for _, item in items], series, role(json.loads(labelled[trial]), "cluster")
        )
        for (file, trial), items in files.items()
    }
    everywhere = set(series["cluster"]) or set(filter(None, clusters.values()))
    dumps: dict[str, Dump] = defaultdict(Dump)
    for (file, _), items in sorted(files.items(), key=lambda entry: entry[0]):
        folder = file.rpartition("/")[0]
        beside = {
            name for other, name in clusters.items() if name and folder and other.rpartition("/")[0] == folder
        }
        fitting = next((names for names in (beside, everywhere) if len(names) == 1), {UNKNOWN})
        # Series without a cluster label and a dump with one still describe one cluster.
        cluster = UNKNOWN if set(series["cluster"]) == {UNKNOWN} else clusters[file] or min(fitting)
        for name, item in items:
            dumps[cluster].add(name, item)
    for dump in dumps.values():
        _infer_local_queues(dump)
    return dumps


def _infer_local_queues(dump: Dump) -> None:
    for workload in dump.workloads.values():
        if workload.cluster_queue:
            queue = LocalQueue(
                name=workload.local_queue, namespace=workload.namespace, cluster_queue=workload.cluster_queue
            )
            dump.local_queues.setdefault(f"{queue.namespace}/{queue.name}", queue)
