"""What each known quantity means for an incident: its part in one, its bad direction, and the least change that counts."""

import re
from functools import cache
from typing import Literal, NamedTuple

from telemetry_assets.catalogue.metrics import CATALOGUE


class Role(NamedTuple):
    """A change counts if it is at least `min_change`, in the metric's unit, and `min_share` of the level.

    part: a `resource` can cause a `symptom`. `work` is how much a member of a group gets done, and `traffic`
        what it is asked to do. A `follower` only explains other series.
    bad: 1 if a rise is bad, -1 if a fall is, and 0 if either may be.
    """

    part: Literal["resource", "symptom", "work", "traffic", "follower", "unknown"]
    bad: int = 0
    min_change: float = 0.0
    min_share: float = 0.1
    topic: str = "other"


UNKNOWN_ROLE = Role("unknown")
# How likely each part is to be where an incident starts.
SUSPICION = {"resource": 1.5, "work": 1.2, "unknown": 1.0, "symptom": 1.0, "traffic": 0.8, "follower": 0.8}
# Threads come and go with their programs, queues have the fleet analysis, and a site has no faults of its own.
JUDGED_KINDS = ("node", "gpu", "pod", "service", "device")
# A series this near to its limit is saturated.
FULL = 0.95

# The first pattern that fits a whole name wins. A known quantity that none fits is not judged: it repeats
# another, as free memory repeats used memory, or it only follows the load.
_ROLES = {
    r"node_cpu_percent": Role("resource", 0, 10, topic="cpu"),
    r"pod_cpu_cores": Role("resource", 1, 0.01, 0.25, "cpu"),
    r"node_memory_used_percent": Role("resource", 1, 5, topic="memory"),
    r"node_memory_available_bytes": Role("resource", -1, 1e8, topic="memory"),
    r"pod_memory_bytes": Role("resource", 1, 2e7, 0.2, "memory"),
    r"gpu_memory_used_bytes": Role("follower", 1, 2e8, topic="memory"),
    r"gpu_temperature_celsius|node_cpu_temperature_celsius": Role("resource", 1, 5, 0, "heat"),
    r"disk_busy_percent": Role("resource", 1, 20, topic="disk"),
    r"(node|pod)_\w+_pressure_percent": Role("resource", 1, 10, topic="pressure"),
    r"\w+_(errors|drops|preemptions)_per_second": Role("symptom", 1, 0.01, topic="errors"),
    r"\w+_(latency(_p\d+)?|first_token|inter_token)_seconds": Role("symptom", 1, 0, 0.4, "latency"),
    r"(pod|service)_(throughput|tokens)_per_second": Role("symptom", -1, 0, 0.2, "throughput"),
    r"pod_requests_waiting": Role("symptom", 1, 5, 0.5, "latency"),
    r"node_flops_per_second": Role("work", -1, topic="work"),
    r"gpu_utilization_percent": Role("work", -1, 10, 0.2, "work"),
    r"gpu_sm_clock_hertz": Role("work", -1, 0, topic="clock"),
    r"(disk|network|infiniband)_\w+_bytes_per_second": Role("traffic", 0, 1e6, 0.5),
    r"node_load1": Role("traffic", 1, 2, 0.5, "cpu"),
    r"(wall|platform)_power_watts": Role("traffic", 0, 10, topic="power"),
    r"(gpu|package)_power_watts": Role("follower", topic="power"),
}

# The quantity that holds another's limit, on the same entity.
LIMITS = {
    "gpu_memory_used_bytes": "gpu_memory_total_bytes",
    "network_receive_bytes_per_second": "network_speed_bytes_per_second",
    "network_transmit_bytes_per_second": "network_speed_bytes_per_second",
}


@cache
def role_of(quantity: str) -> Role | None:
    """None for a quantity that is not judged."""
    if quantity not in CATALOGUE:
        return UNKNOWN_ROLE
    return next((role for pattern, role in _ROLES.items() if re.fullmatch(pattern, quantity)), None)


def fixed_limit(quantity: str) -> float | None:
    """The level at which a resource is used up, where that is the same for every entity."""
    role = role_of(quantity)
    if not role or role.part != "resource" or role.topic == "pressure":
        return None
    if role.bad < 0:
        return 0.0
    return 100.0 if CATALOGUE[quantity].unit == "%" else None
