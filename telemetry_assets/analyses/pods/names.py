"""The metrics that the pod analysis reads, and the workload that a pod belongs to."""

import re
from collections.abc import Mapping

CPU, MEMORY = "pod_cpu_cores", "pod_memory_bytes"
LATENCY, POD_THROUGHPUT = "pod_latency_seconds", "pod_throughput_per_second"
CPU_PRESSURE, MEMORY_PRESSURE, IO_PRESSURE = (f"pod_{of}_pressure_percent" for of in ("cpu", "memory", "io"))
OWN = (CPU, MEMORY, CPU_PRESSURE, MEMORY_PRESSURE, IO_PRESSURE, LATENCY, POD_THROUGHPUT)
BUCKET = "pod_requests_within_per_second"

THROUGHPUT, INFERENCES = "service_throughput_per_second", "service_inferences_per_second"
SERVICE_LATENCY = "service_latency_seconds"
PERCENTILES = {f"service_latency_p{rank}_seconds": rank / 100 for rank in (50, 95, 99)}
SERVICE = (SERVICE_LATENCY, *PERCENTILES, THROUGHPUT, INFERENCES)
REQUESTS = (LATENCY, POD_THROUGHPUT, *SERVICE)

GPU_BUSY, GPU_MEMORY, GPU_POWER = "gpu_utilization_percent", "gpu_memory_used_bytes", "gpu_power_watts"
GPU_TEMPERATURE, GPU_MEMORY_FREE = "gpu_temperature_celsius", "gpu_memory_free_bytes"
GPU_MEMORY_TOTAL, GPU_POWER_LIMIT = "gpu_memory_total_bytes", "gpu_power_limit_watts"
GPU = (GPU_BUSY, GPU_MEMORY, GPU_POWER, GPU_TEMPERATURE, GPU_MEMORY_FREE, GPU_MEMORY_TOTAL, GPU_POWER_LIMIT)
GPU_HELD = "gpu_allocated"

NODE_BUSY, NODE_POWER = "node_cpu_percent", "platform_power_watts"
NODE_MEMORY_USED, NODE_MEMORY_AVAILABLE = "node_memory_used_percent", "node_memory_available_bytes"
NODE_PRESSURE = {name: name.replace("pod", "node") for name in (CPU_PRESSURE, MEMORY_PRESSURE, IO_PRESSURE)}
NODE = (NODE_BUSY, NODE_MEMORY_USED, NODE_MEMORY_AVAILABLE, *NODE_PRESSURE.values(), NODE_POWER)

SHARED = (*SERVICE, *GPU, *NODE)
# These size the machine, and say nothing of the pods.
CAPACITIES = (GPU_MEMORY_FREE, GPU_MEMORY_TOTAL, GPU_POWER_LIMIT)
MEASURED = tuple(metric for metric in (*OWN, *SHARED) if metric not in CAPACITIES)

_WORKLOAD_LABELS = ("workload", "deployment", "application", "app", "app_kubernetes_io_name")
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
# A Deployment's two hashes, a DaemonSet's or Job's one, a StatefulSet's ordinal, or one letter.
_SUFFIX = re.compile(rf"-[0-9a-z]{{8,10}}-{_RANDOM}{{5}}$|-{_RANDOM}{{5}}$|[-_]\d+$|[-_][a-z]$")
_ANY_HASHES = re.compile(r"-(?=[a-z]*\d)[0-9a-z]{5,10}-[0-9a-z]{5}$")
_ADDRESS = re.compile(r".*:\d+")


def workload_of(pod: str, labels: Mapping[str, str]) -> str:
    """A label's word for it, else the pod's name without what Kubernetes appends."""
    if named := next((labels[name] for name in _WORKLOAD_LABELS if labels.get(name)), None):
        return named
    if _ADDRESS.fullmatch(pod):
        return "service"
    owner, hashed = _ANY_HASHES.subn("", pod)
    return (owner if hashed else _SUFFIX.sub("", pod)) or pod


def chart_id(family: str, *parts: object) -> str:
    """Workloads appear by their place in the report, since a name could be any text."""
    return "-".join(map(str, (family, *parts)))


def public_name(metric: str) -> str:
    """`latency_seconds` and `throughput_per_second` speak of the whole workload, so they have no prefix."""
    return metric.partition("_")[2] if metric in REQUESTS else metric
