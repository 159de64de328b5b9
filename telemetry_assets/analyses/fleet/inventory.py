"""A cluster's GPU nodes, from whichever sources know them, and the nodegroup of each."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl

from telemetry_assets.analyses.fleet.dumps import Dump
from telemetry_assets.catalogue import kubernetes
from telemetry_assets.catalogue.gpu_models import cards_per_unit, name_words
from telemetry_assets.catalogue.identity import ROLES, UNKNOWN, role, without_port
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.settings.fleet import FleetSettings

# As in eks.amazonaws.com/nodegroup, cloud.google.com/gke-nodepool, kubernetes.azure.com/agentpool,
# karpenter.sh/nodepool and kops.k8s.io/instancegroup. The first pattern that fits wins.
_GROUP_LABELS = (
    re.compile(r"(.*_)?(node_?group|node_?pool|agent_?pool|instance_?group)"),
    re.compile(r"(.*_)?(node_?group|node_?pool|worker_pool|provisioner)_(name|id)|(.*_)?pool"),
)
_MODEL_LABELS = (
    "nvidia_com_gpu_product",
    "cloud_google_com_gke_accelerator",
    "k8s_amazonaws_com_accelerator",
)


@dataclass
class Node:
    """`units` is the most that Kubernetes offered on it. `gpus` are the entities of its cards."""

    name: str
    labels: dict[str, str] = field(default_factory=dict)
    nodegroup: str = ""
    model: str = ""
    units: float | None = None
    mig: bool = False
    gpus: list[str] = field(default_factory=list)
    saved: kubernetes.Node | None = None
    # False for cards that belong to one of the other nodes, though we cannot tell which.
    counted: bool = True

    @property
    def shared(self) -> bool:
        return self.mig or self.slices > 1

    @property
    def slices(self) -> float:
        """The units that one card is offered as, under time-slicing or MIG's single strategy."""
        stated = self.labels.get("nvidia_com_gpu_replicas", "")
        if stated.isdecimal() and int(stated) > 1:
            return int(stated)
        ratio = (self.units or 0) / len(self.gpus) if self.gpus else 1.0
        return ratio if ratio > 1 and ratio.is_integer() else 1.0


def fold_keys(labels: Mapping[str, str]) -> dict[str, str]:
    """kube-state-metrics puts `_` for punctuation and between words in camelCase, so compare that way."""
    return {folded(re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", key)): value for key, value in labels.items()}


def nodegroup_in(labels: Mapping[str, str], settings: FleetSettings) -> str | None:
    if settings.nodegroup_label:
        (wanted,) = fold_keys({settings.nodegroup_label: ""})
        return labels.get(wanted) or labels.get(wanted.removeprefix("label_"))
    fitting = (labels[key] for pattern in _GROUP_LABELS for key in sorted(labels) if pattern.fullmatch(key))
    return next(filter(None, fitting), None)


def _series_nodegroup(labels: Mapping[str, str], settings: FleetSettings) -> str:
    """A site may put the nodegroup on the series themselves, under our name for it or the node label's."""
    bare = {key.removeprefix("label_"): value for key, value in labels.items()}
    return role(labels, "nodegroup") or nodegroup_in(bare, settings) or ""


def _units(resources: Iterable[tuple[str, float]]) -> tuple[float, bool]:
    sizes = [(cards_per_unit(resource) or 1.0, units) for resource, units in resources if units]
    return round(sum(part * units for part, units in sizes), 6), any(part != 1 for part, _ in sizes)


def _kubernetes_nodes(series: pl.DataFrame, dump: Dump, settings: FleetSettings) -> dict[str, Node]:
    nodes = {}
    for name, saved in dump.nodes.items():
        nodes[name] = Node(name, fold_keys(saved.labels), saved=saved)
        nodes[name].units, nodes[name].mig = _units(saved.allocatable.items())
    described = series.filter(kind="node").sort("stop", "series")
    for (name,), own in described.partition_by("name", as_dict=True).items():
        node = nodes.setdefault(name, Node(name))
        offers: dict[str, list[tuple[str, float]]] = {}
        for quantity, qualifiers, most in own.select("quantity", "qualifiers", "max").iter_rows():
            qualified = json.loads(qualifiers)
            if quantity == "node_labelled":
                node.labels |= dict(
                    pair.partition("=")[::2] for pair in qualified.get("labels", "").split(",")
                )
            offers.setdefault(quantity, []).append((qualified.get("resource", "gpu"), most))
        if offered := offers.get("node_capacity_gpus") or offers.get("node_allocatable_gpus"):
            node.units, node.mig = _units(offered)
        node.nodegroup = role(json.loads(own["labels"][0]), "nodegroup") or ""
    for node in nodes.values():
        node.nodegroup = nodegroup_in(node.labels, settings) or node.nodegroup
        node.model = next(filter(None, map(node.labels.get, _MODEL_LABELS)), "")
    return nodes


def _add_gpus(nodes: dict[str, Node], gpus: pl.DataFrame, settings: FleetSettings) -> list[Node]:
    """Put each card on its node, and return the nodes that are known only from the cards' labels."""
    by_short_name: dict[str, list[Node]] = {}
    for name, node in nodes.items():
        by_short_name.setdefault(name.partition(".")[0].casefold(), []).append(node)
    others: dict[tuple[str, str], Node] = {}
    for entity, host, encoded in gpus.select("entity", "name", "labels").iter_rows():
        labels = json.loads(encoded)
        # DCGM's own Hostname is its pod's name unless the node's is passed in, so try every host label.
        hosts = [host, *(without_port(labels[key]) for key in ROLES["host"] if key in labels)]
        exact = [nodes[name] for name in hosts if name in nodes]
        short = [] if host[0].isdigit() else by_short_name.get(host.partition(".")[0].casefold(), [])
        group = _series_nodegroup(labels, settings)
        known = exact[0] if exact else short[0] if len(short) == 1 else None
        node = known or others.setdefault((host, group), Node(host))
        node.gpus.append(entity)
        node.nodegroup = node.nodegroup or group
        node.model = role(labels, "gpu_model") or node.model or settings.gpu_model or ""
    return list(others.values())


def selects(wanted: Mapping[str, str], node: Node) -> bool:
    return all(node.labels.get(key) == value for key, value in wanted.items())


def _name_the_rest(nodes: list[Node], dump: Dump) -> None:
    """In a cluster without nodegroup labels, flavors divide the nodes, or else their models do."""
    if not any(node.nodegroup for node in nodes):
        flavors = sorted(dump.flavors.values(), key=lambda flavor: (-len(flavor.node_labels), flavor.name))
        wanted = {flavor.name: fold_keys(flavor.node_labels) for flavor in flavors if flavor.node_labels}
        several_models = len({name_words(node.model) for node in nodes if node.model}) > 1
        for node in nodes:
            node.nodegroup = next((name for name, labels in wanted.items() if selects(labels, node)), "")
        if several_models and not any(node.nodegroup for node in nodes):
            spelling = {name_words(node.model): node.model for node in nodes}
            for node in nodes:
                node.nodegroup = spelling[name_words(node.model)]
    for node in nodes:
        node.nodegroup = node.nodegroup or UNKNOWN


def list_nodes(series: pl.DataFrame, dump: Dump, settings: FleetSettings) -> list[Node]:
    """The nodes that have GPUs. A node's place in the list is its number."""
    known = _kubernetes_nodes(series, dump, settings)
    gpus = series.filter(pl.col("kind") == "gpu").unique("entity", keep="first").sort("entity")
    others = _add_gpus(known, gpus, settings)
    nodes = [node for _, node in sorted(known.items()) if node.units or node.gpus]
    if nodes and not any(node.gpus for node in nodes):
        # The cards' host names fit no node, so these are the same machines under other names.
        _name_the_rest(nodes, dump)
        for other in others:
            model = name_words(other.model)
            alike = {node.nodegroup for node in nodes if not node.model or name_words(node.model) == model}
            other.nodegroup = other.nodegroup or (alike.pop() if len(alike) == 1 else UNKNOWN)
            other.counted = False
    _name_the_rest([*nodes, *others], dump)
    return [*nodes, *others]
