"""Which entity a series is about, read from its labels. Label names here are `folded`."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from ipaddress import ip_address
from typing import NamedTuple

from telemetry_assets.catalogue.metric import Kind, Labels, RawSeries

UNKNOWN = "unknown"
HOSTLESS_KINDS = ("queue", "nodegroup", "site")

# Each role's labels, best first. The `label_names` setting maps a site's own label onto a role.
ROLES: dict[str, tuple[str, ...]] = {
    "host": (
        *("host", "hostname", "host_name", "exported_node", "node", "nodename", "node_name"),
        *("kubernetes_node", "kubernetes_io_hostname", "machine", "server", "entity"),
        *("exported_instance", "instance"),
    ),
    "cluster": ("cluster", "cluster_name", "k8s_cluster_name", "k8s_cluster"),
    "namespace": ("exported_namespace", "container_namespace", "pod_namespace", "namespace"),
    "pod": ("exported_pod", "pod_name", "kubernetes_pod_name", "pod"),
    "gpu_uuid": ("gpu_uuid", "gpuuuid", "uuid"),
    "gpu": ("gpu", "gpu_index", "gpu_id", "index", "pci_bus_id", "bus_id", "gpuserial", "serial"),
    "gpu_model": ("gpu_model", "modelname", "model_name", "gpu_name", "card_model", "model", "name"),
    "cpu": ("cpu",),
    "thread": ("tid",),
    "device": ("device", "interface", "disk"),
    "service": ("workload", "application", "app", "deployment", "service"),
    "queue": ("queue", "cluster_queue", "queue_name"),
    "nodegroup": ("nodegroup", "node_group", "nodepool", "node_pool"),
    "site": ("site", "zone", "region"),
}

# These say who scraped a series, not what it measures.
SCRAPE_LABELS = frozenset(
    {"replica", "prometheus_replica", "prometheus", "replica_role", "receive_replica", "rule_replica"}
    | {"endpoint", "metrics_path"}
)

_EXPORTER = re.compile(r"exporter|kepler|scaphandre|kube-state-metrics|kueue-controller|dcgm")
NAMED_AS_SUM = r"(?i)^(all|(.*[ _:(-])?(total|sum|overall|aggregate)\)?|(total|sum|all)[ _]\D*)$"
MEAN_OF_THREADS = r"(.*/cpu)0-(\d{1,5})$"
_NAMES_A_NODE = (
    "exported_node",
    "node",
    "nodename",
    "node_name",
    "kubernetes_node",
    "kubernetes_io_hostname",
)
_WITH_PORT = re.compile(r"(?:\w+://)?(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:/]+))(?::\d+(?:/.*)?|/)?")


class Identity(NamedTuple):
    """`scope` is put before the name only where two entities of one kind would otherwise share it."""

    kind: Kind
    name: str
    scope: str | None


def role(labels: Labels, name: str) -> str | None:
    """The value of the best label that plays a role."""
    return next((labels[label] for label in ROLES[name] if labels.get(label)), None)


def without_port(address: str) -> str:
    match = _WITH_PORT.fullmatch(address.strip())
    return (match["v6"] or match["name"]) if match else address.strip()


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def names_a_sum(value: str | None) -> bool:
    """Whether a label's value stands for all the others, as in `socket="all"`."""
    return value in ("-", "-1", "*") or bool(value and re.match(NAMED_AS_SUM, value))


def is_further_partition(labels: Labels) -> bool:
    """Whether the labels are those of an AMD GPU's second or later partition."""
    partition = labels.get("gpu_partition_id", "")
    return partition.isdecimal() and int(partition) > 0


def host_label(labels: Labels) -> str | None:
    """The label that names the machine, and neither a NUMA node nor an exporter's pod."""
    names = [name for name in ROLES["host"] if labels.get(name)]
    if len(names) < 2:
        return names[0] if names else None
    names = [name for name in names if not (name == "node" and labels[name].isdecimal())]
    if _EXPORTER.search(labels[names[0]]) or labels[names[0]] == labels.get("pod"):
        return next((name for name in names if name in _NAMES_A_NODE), names[0])
    return names[0]


def host_of(labels: Labels) -> str:
    label = host_label(labels)
    return without_port(labels[label]) if label else UNKNOWN


def host_wanted(host: str, patterns: Sequence[str]) -> bool:
    """Whether a host filter keeps a host. A series that names no host is always kept."""
    return (
        not patterns or host == UNKNOWN or any(re.match(translate(without_port(p)), host) for p in patterns)
    )


def thread_count(entities: Iterable[str]) -> int:
    """How many hardware threads some `hwt` entities cover. A pull's `node1/cpu0-63` is the mean of 64."""
    threads = set()
    for entity in entities:
        mean = re.fullmatch(MEAN_OF_THREADS, entity)
        threads |= {f"{mean[1]}{cpu}" for cpu in range(int(mean[2]) + 1)} if mean else {entity}
    return len(threads)


def workload_pod(labels: Labels) -> str | None:
    """The pod that a series is about, which is not the exporter that reported it."""
    stated = any(labels.get(label) for label in ROLES["pod"] if label != "pod")
    pod = role(labels, "pod")
    return pod if pod and (stated or not _EXPORTER.search(pod)) else None


def kind_of(raw: RawSeries) -> Kind:
    """The kind of entity behind a metric that the catalogue does not know."""
    name, labels = raw.name.casefold(), raw.labels
    if name.startswith(("node_", "kepler_node_", "machine_", "kube_node_")):
        return "node"
    uuid = role(labels, "gpu_uuid") or ""
    if names_a_sum(role(labels, "gpu")) and not uuid:
        return "node"
    if uuid.startswith("GPU-") or "gpu" in labels or raw.format == "nvidia_smi":
        return "gpu"
    if name.startswith("dcgm_"):
        return "node" if {"cpu", "cpucore", "nvswitch"} & labels.keys() else "gpu"
    if name.startswith(("nvidia_smi_", "nv_gpu_", "gpu_", "amd_", "pcie_")) and (uuid or "gpu_id" in labels):
        return "gpu"
    if "tid" in labels:
        return "lwp"
    if role(labels, "queue"):
        return "queue"
    if workload_pod(labels):
        return "pod"
    if role(labels, "host"):
        return "node"
    return "service" if labels.get("service") else "nodegroup" if role(labels, "nodegroup") else "node"


def identify(kind: Kind, labels: Labels, host: str) -> Identity:
    """Name the entity of a kind that the labels point to."""
    cluster = role(labels, "cluster")
    match kind:
        case "node":
            return Identity(kind, host, cluster)
        case "gpu":
            uuid = role(labels, "gpu_uuid")
            # Anonymized exports give every card one UUID, so the host still tells them apart.
            if uuid:
                return Identity(kind, uuid, host if not uuid.strip("GPU-0") else None)
            return Identity(kind, f"{host}/gpu{role(labels, 'gpu') or 0}", cluster)
        case "hwt":
            return Identity(kind, f"{host}/cpu{role(labels, 'cpu') or UNKNOWN}", cluster)
        case "lwp":
            return Identity(kind, f"{host}/{role(labels, 'thread') or UNKNOWN}", cluster)
        case "device":
            return Identity(kind, f"{host}/{role(labels, 'device') or 'all'}", cluster)
        case "pod":
            scope = "/".join(filter(None, (cluster, role(labels, "namespace"))))
            return Identity(kind, role(labels, "pod") or UNKNOWN, scope or None)
        case "queue" | "nodegroup":
            return Identity(kind, role(labels, kind) or UNKNOWN, cluster)
        case "service" | "site":
            return Identity(kind, role(labels, kind) or kind, cluster)
