"""The metrics that the pod analysis reads, and the workload that a pod belongs to."""

import re
from collections.abc import Mapping

CPU, MEMORY = "pod_cpu_cores", "pod_memory_bytes"
LATENCY, POD_THROUGHPUT = "pod_latency_seconds", "pod_throughput_per_second"
CPU_PRESSURE, MEMORY_PRESSURE, IO_PRESSURE = (f"pod_{of}_pressure_percent" for of in ("cpu", "memory", "io"))
POD_TOKENS, FIRST_TOKEN = "pod_tokens_per_second", "pod_time_to_first_token_seconds"
INTER_TOKEN, WAITING, RUNNING = "pod_inter_token_seconds", "pod_requests_waiting", "pod_requests_running"
KV_CACHE, PREEMPTIONS = "pod_kv_cache_percent", "pod_preemptions_per_second"
MODEL_SERVER = (POD_TOKENS, FIRST_TOKEN, INTER_TOKEN, WAITING, RUNNING, KV_CACHE, PREEMPTIONS)
OWN = (CPU, MEMORY, CPU_PRESSURE, MEMORY_PRESSURE, IO_PRESSURE, LATENCY, POD_THROUGHPUT, *MODEL_SERVER)
BUCKET = "pod_requests_within_per_second"

THROUGHPUT, INFERENCES = "service_throughput_per_second", "service_inferences_per_second"
SERVICE_LATENCY, TOKENS = "service_latency_seconds", "service_tokens_per_second"
PERCENTILES = {f"service_latency_p{rank}_seconds": rank / 100 for rank in (50, 95, 99)}
SERVICE = (SERVICE_LATENCY, *PERCENTILES, THROUGHPUT, INFERENCES, TOKENS)
REQUESTS = (LATENCY, POD_THROUGHPUT, POD_TOKENS, *SERVICE)
# By the values of `pods.latency_statistic`, in the order in which they stand in for a missing mean.
LATENCIES = {
    "mean": LATENCY,
    **{f"p{rank}": f"service_latency_p{rank}_seconds" for rank in (95, 99, 50)},
    "inter_token": INTER_TOKEN,
    "first_token": FIRST_TOKEN,
}

GPU_BUSY, GPU_MEMORY, GPU_POWER = "gpu_utilization_percent", "gpu_memory_used_bytes", "gpu_power_watts"
GPU_TEMPERATURE, GPU_MEMORY_FREE = "gpu_temperature_celsius", "gpu_memory_free_bytes"
GPU_MEMORY_TOTAL, GPU_POWER_LIMIT = "gpu_memory_total_bytes", "gpu_power_limit_watts"
GPU = (GPU_BUSY, GPU_MEMORY, GPU_POWER, GPU_TEMPERATURE, GPU_MEMORY_FREE, GPU_MEMORY_TOTAL, GPU_POWER_LIMIT)
GPU_HELD = "gpu_allocated"

NODE_BUSY, NODE_POWER, PACKAGE_POWER = "node_cpu_percent", "platform_power_watts", "package_power_watts"
NODE_MEMORY_USED, NODE_MEMORY_AVAILABLE = "node_memory_used_percent", "node_memory_available_bytes"
NODE_PRESSURE = {name: name.replace("pod", "node") for name in (CPU_PRESSURE, MEMORY_PRESSURE, IO_PRESSURE)}
NODE = (
    NODE_BUSY,
    NODE_MEMORY_USED,
    NODE_MEMORY_AVAILABLE,
    *NODE_PRESSURE.values(),
    NODE_POWER,
    PACKAGE_POWER,
)
METERS = {NODE_POWER: "node", GPU_POWER: "GPU", PACKAGE_POWER: "CPU"}

SHARED = (*SERVICE, *GPU, *NODE)
# These size the machine, and say nothing of the pods.
CAPACITIES = (GPU_MEMORY_FREE, GPU_MEMORY_TOTAL, GPU_POWER_LIMIT)
MEASURED = tuple(metric for metric in (*OWN, *SHARED) if metric not in CAPACITIES)
# The pod-trace layout has no files for these.
NOT_IN_TRACES = (*MODEL_SERVER, TOKENS, PACKAGE_POWER)

# What a server is called whose data names none, and the workload of servers that are not pods.
SERVER, UNNAMED = "server", "service"

_WORKLOAD_LABELS = ("workload", "deployment", "application", "app", "app_kubernetes_io_name")
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
# A Deployment's two hashes, a DaemonSet's or Job's one, a StatefulSet's ordinal, or one letter.
_SUFFIX = re.compile(rf"-[0-9a-z]{{8,10}}-{_RANDOM}{{5}}$|-{_RANDOM}{{5}}$|[-_]\d+$|[-_][a-z]$")
_ANY_HASHES = re.compile(r"-(?=[a-z]*\d)[0-9a-z]{5,10}-[0-9a-z]{5}$")
_ADDRESS = re.compile(r".*:\d+")


def workload_of(pod: str, labels: Mapping[str, str], host: str = "") -> str:
    """A label's word for it, else the pod's name without what Kubernetes appends.

    A server that goes by its address or its host may be on another in the next trial, so that names nothing.
    """
    if named := next((labels[name] for name in _WORKLOAD_LABELS if labels.get(name)), None):
        return named
    if _ADDRESS.fullmatch(pod) or pod in (SERVER, host):
        return labels.get("model_name") or UNNAMED
    owner, hashed = _ANY_HASHES.subn("", pod)
    return (owner if hashed else _SUFFIX.sub("", pod)) or pod


def chart_id(family: str, *parts: object) -> str:
    """Workloads appear by their place in the report, since a name could be any text."""
    return "-".join(map(str, (family, *parts)))


def public_name(metric: str) -> str:
    """`latency_seconds` and `throughput_per_second` speak of the whole workload, so they have no prefix."""
    return metric.partition("_")[2] if metric in REQUESTS else metric
