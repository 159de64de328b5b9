"""What Jobstats, CEEMS, DCGM and ClusterCockpit record about batch jobs and their nodes."""

from dataclasses import replace
from typing import Any

from telemetry_assets.catalogue.metric import NAME, Labels, Metric, RawSeries, Source, define

# The qualifier that names the job. `job` is Prometheus' own label.
JOB = "jobid"

_MIB = 2**20


def _job(raw: RawSeries) -> str | None:
    """CEEMS calls the job `uuid`, and uses the same label for pods and virtual machines."""
    if raw.name.startswith("ceems_"):
        return raw.labels.get("uuid") if raw.labels.get("manager", "slurm") == "slurm" else None
    job = raw.labels.get("hpc_job") or raw.labels.get(JOB)
    return job if job != "0" else None


def _with_job(raw: RawSeries) -> Labels:
    labels = {key: value for key, value in raw.labels.items() if value != _job(raw) or key != "uuid"}
    return labels | {JOB: _job(raw) or ""}


def _of_a_job(name: str, **how: Any) -> Source:
    """A job's own series already holds those of its steps and tasks."""
    return Source(
        name,
        when=lambda raw: _job(raw) is not None,
        skip=lambda raw: bool(raw.labels.get("step") or raw.labels.get("task")),
        relabel=_with_job,
        keep=(JOB,),
        **how,
    )


def _per_job(name: str, label: str, description: str, *sources: Source) -> Metric:
    where = "on one node, for the job in its qualifiers"
    return define(name, label, f"{description} {where}.", *sources, bookkeeping=True)


def _archived(name: str, scale: float = 1.0, **how: Any) -> Source:
    return Source(name, scale, when=lambda raw: raw.format == "clustercockpit", **how)


def _ceems_rapl(zone: str) -> Source:
    return Source(f"ceems_rapl_{zone}_joules_total", reading="counter", parts=("index", "path"))


_PARTS = ("socket", "memorydomain", "core", "hwthread")
_NAME_THE_HOLDER = (
    *("DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_POWER_USAGE"),
    *("nvidia_gpu_duty_cycle", "nvidia_gpu_power_usage_milliwatts"),
)

METRICS: tuple[Metric, ...] = (
    _per_job(
        "job_cpu_cores",
        "Job CPU use",
        "The cores kept busy",
        _of_a_job("cgroup_cpu_total_seconds", reading="counter"),
        _of_a_job(
            "ceems_compute_unit_cpu_(user|system)_seconds_total",
            pattern=True,
            reading="counter",
            parts=(NAME,),
        ),
    ),
    _per_job(
        "job_allocated_cores",
        "Job CPUs",
        "The CPUs allocated",
        *map(_of_a_job, ("cgroup_cpus", "ceems_compute_unit_cpus")),
    ),
    _per_job(
        "job_memory_bytes",
        "Job memory",
        "The resident memory",
        *map(_of_a_job, ("cgroup_memory_rss_bytes", "ceems_compute_unit_memory_rss_bytes")),
    ),
    _per_job(
        "job_memory_limit_bytes",
        "Job memory limit",
        "The memory allocated",
        *map(_of_a_job, ("cgroup_memory_total_bytes", "ceems_compute_unit_memory_total_bytes")),
    ),
    define(
        "gpu_job",
        "GPU held by a job",
        "Above 0 while the batch job in its qualifiers holds the card.",
        _of_a_job("ceems_compute_unit_gpu_index_flag"),
        *(replace(_of_a_job(name), convert=lambda value: value * 0 + 1) for name in _NAME_THE_HOLDER),
        adds="max",
        bookkeeping=True,
    ),
    define(
        "gpu_job_id",
        "Job on the GPU",
        "The id of the batch job that holds the card, or 0.",
        Source("nvidia_gpu_jobId"),
        adds="max",
        bookkeeping=True,
    ),
    define(
        "node_flops_per_second",
        "FLOP rate",
        "Floating-point operations, with one in double precision counted as two.",
        _archived("flops_any", 1e9, parts=_PARTS),
        unit="FLOP/s",
    ),
    define(
        "node_memory_bandwidth_bytes_per_second",
        "Memory bandwidth",
        "The traffic between the processors and their memory.",
        _archived("mem_bw", 1e9, parts=_PARTS),
    ),
)

FEEDS: dict[str, tuple[Source, ...]] = {
    "gpu_utilization_percent": (Source("nvidia_gpu_duty_cycle"), _archived("acc_utilization")),
    "gpu_power_watts": (Source("nvidia_gpu_power_usage_milliwatts", 1e-3), _archived("acc_power")),
    "gpu_memory_used_bytes": (Source("nvidia_gpu_memory_used_bytes"), _archived("acc_mem_used", _MIB)),
    "gpu_memory_total_bytes": (Source("nvidia_gpu_memory_total_bytes"),),
    "gpu_temperature_celsius": (Source("nvidia_gpu_temperature_celsius"),),
    "platform_power_watts": (
        Source("ceems_ipmi_dcmi_current_watts"),
        Source("ceems_ipmi_dcmi_power_current_watts"),
    ),
    "psys_power_watts": (_archived("rapl_power", parts=_PARTS),),
    "package_power_watts": (_ceems_rapl("package"), _archived("cpu_power", parts=_PARTS)),
    "dram_power_watts": (_ceems_rapl("dram"), _archived("mem_power", parts=_PARTS)),
}
