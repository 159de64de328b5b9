"""The tables and the check of the GPU efficiency analysis."""

from telemetry_assets.analyses.efficiency.totals import Efficiency, by_holder, by_namespace
from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.checks import Check
from telemetry_assets.schemas.table import (
    ENTITY,
    HOST,
    TIME,
    TRIAL,
    Table,
    flag,
    integer,
    moment,
    number,
    text,
)

_CLUSTER = text("cluster", "The cluster, or `unknown`.")
_MODEL = text("model", "The GPU's model, or `unknown`.")
_HOURS = (
    number("gpu_hours", "The time that the readings cover; null for a single snapshot."),
    number("idle_gpu_hours", "The part of it in the class Idle."),
    number("idle_kwh", "The energy drawn in that part."),
    number("bottlenecked_gpu_hours", "The part of it in the class Bottlenecked."),
    number("starved_gpu_hours", "The part of it that was not idle, and limited by the host."),
    number("stalled_gpu_hours", "The part of it that was lost in the stalls of `gpu_stalls`."),
)
_LIMITERS = "compute, memory_bandwidth, power_cap, thermal, communication, host, idle or unknown"
_HOST_RESOURCE = text(
    "host_resource", "For the limiter `host`: cpu, disk or network, where the data shows which."
)
_MEANS = (
    number("utilization_percent", "The mean over time."),
    number("pif", "The mean power intensity."),
)

GPU_EFFICIENCY = Table(
    "gpu_efficiency",
    "One row per reading of a GPU: how busy it was, and how much of its power limit that drew.",
    (
        TRIAL,
        ENTITY,
        TIME,
        number("utilization_percent", "The share of time in which a kernel ran."),
        number("power_watts", "The card's power."),
        number("power_limit_watts", "The limit that the card reports, else the registry's."),
        number("pif", "Power intensity: power over its limit, from 0 to 1."),
        number("rfu_percent", "Realized FLOPS utilization, estimated as 100 times `pif`."),
        number("realized_tflops", "The model's achievable TFLOPS times `pif`."),
        number("gap_percent", "Utilization minus `rfu_percent`. It is large when a busy GPU draws little."),
        text("class", "Idle, Efficient, Bottlenecked, Moderate or Inefficient; null if an input is missing."),
        number("memory_used_bytes", "The memory that processes hold."),
        number("memory_pressure_percent", "That memory as a share of the card's."),
        number("tensor_activity_percent", "The share of cycles in which the tensor cores worked."),
        number("engine_activity_percent", "The share of time in which the compute engine worked."),
        flag("throttled", "Whether heat or a hardware brake slowed the card."),
        flag("power_capped", "Whether the power cap slowed it."),
        integer("holders", "The pods, or else namespaces, that the data names as holding it."),
        text("namespace", "The holder's namespace; of a shared card, the first by name."),
        text("pod", "The holder; of a shared card, the first by name."),
        number("seconds", "How long the reading holds, which is its weight in a mean; null for a lone one."),
        HOST,
        _CLUSTER,
        _MODEL,
        text("limiter", f"What limited it in that minute: {_LIMITERS}."),
        _HOST_RESOURCE,
    ),
)

GPU_SUMMARY = Table(
    "gpu_summary",
    "One row per GPU: its means over time, its idle time and its faults.",
    (
        TRIAL,
        ENTITY,
        HOST,
        _CLUSTER,
        _MODEL,
        text("limit_source", "`reported`, `registry`, or null where the power limit is unknown."),
        integer("readings", "Its rows in `gpu_efficiency`."),
        *_MEANS,
        number("power_watts", "The mean power."),
        number("gap_percent", "The mean of utilization minus RFU."),
        number("realized_tflops", "The mean of the realized TFLOPS."),
        number("memory_pressure_percent", "The mean share of its memory in use."),
        number("tensor_activity_percent", "The mean tensor activity."),
        number("engine_activity_percent", "The mean engine activity."),
        *_HOURS,
        number("idle_holding_memory_gpu_hours", "Time in which it held memory and did nothing."),
        number("throttled_gpu_hours", "The time of the readings that show it throttled."),
        integer("new_xid_errors", "Changes of its last XID code; null where that is not reported."),
        text("limiter", f"What limited it for most of its working time: {_LIMITERS}."),
        _HOST_RESOURCE,
        text(
            "collect", "Where the limiter or the host's resource is unknown, the fields that the data lacks."
        ),
        number(
            "power_capped_gpu_hours", "Its time at the power cap; null where neither cap nor limit is known."
        ),
        number("sm_activity_percent", "The mean multiprocessor activity."),
        number("memory_activity_percent", "The mean share of time in which its memory was read or written."),
        number("dram_activity_percent", "The mean share of its memory bandwidth in use."),
    ),
    key=("trial", "entity"),
)

GPU_ALLOCATIONS = Table(
    "gpu_allocations",
    "The GPU time of each namespace and pod. Pods that share a card share its time equally.",
    (
        TRIAL,
        _CLUSTER,
        text("namespace", "The namespace, or `unknown`."),
        text("pod", "The pod, or `unknown`."),
        integer("gpus", "The cards that it held at some time."),
        *_MEANS,
        *_HOURS,
        moment("start", "Its first reading."),
        moment("stop", "The end of the time for which its last reading holds."),
    ),
    key=("trial", "cluster", "namespace", "pod"),
)

GPU_NAMESPACES = Table(
    "gpu_namespaces",
    "The GPU time that each namespace held, and how much of it was idle or starved.",
    (
        TRIAL,
        _CLUSTER,
        text("namespace", "The namespace, or `unknown`."),
        integer("gpus", "The cards that it held at some time."),
        *_HOURS,
        number("wasted_gpu_hours", "Idle and starved time together."),
        number("cost", "That time at `billing.price_per_gpu_hour`; null where no price is set."),
        integer(
            "rank",
            "Its place in the trial by wasted time, from 1. Those within 1% are tied, and share one. Null without waste.",
        ),
    ),
    key=("trial", "cluster", "namespace"),
)

GPU_STALLS = Table(
    "gpu_stalls",
    "One row per stall of a multi-GPU job, in which its GPUs spun while they waited for one of them.",
    (
        TRIAL,
        text("entity", "The GPU that the others waited for."),
        HOST,
        moment("start", "When the stall began."),
        moment("stop", "When it ended."),
        number("seconds", "Its length."),
        text("cause", "checkpoint, straggler, input_starvation or unknown."),
        integer("gpus", "The job's GPUs, with the one that they waited for."),
        number("lost_gpu_hours", "Their time in the stall, less the work that they still did."),
        number("waiting_watts", "The median power of a GPU that waited."),
    ),
)

POWER_LIMITS = Check(
    "gpu_power_limits",
    "gpu_efficiency",
    "Every GPU that reports power has a power limit, from the card itself or from the registry.",
    "Set fleet.gpu_model where the data names no model, add a model that we lack under fleet.gpu_models, "
    "or export DCGM_FI_DEV_ENFORCED_POWER_LIMIT.",
)


def frames(work: Efficiency) -> Outputs:
    allocations = by_holder(work.totals, *GPU_ALLOCATIONS.key)
    return {
        GPU_EFFICIENCY.name: work.readings(),
        GPU_SUMMARY.name: work.summary,
        GPU_ALLOCATIONS.name: allocations,
        GPU_NAMESPACES.name: by_namespace(work, "trial"),
        GPU_STALLS.name: work.totals.stalls,
    }
