"""Power by domain, what Kepler counts beside it, and the carbon and price of electricity."""

from dataclasses import replace

from telemetry_assets.catalogue import meters
from telemetry_assets.catalogue.gpu import BLANK_INT32
from telemetry_assets.catalogue.metric import Labels, Metric, RawSeries, Source, define

# Far above any one machine or part, yet below the codes that controllers send for a missing value.
_MAX_MACHINE_WATTS, _MAX_PART_WATTS = 1e8, 20_000


def _power(domain: str, label: str, description: str, *sources: Source) -> Metric:
    high = _MAX_MACHINE_WATTS if domain in ("wall", "platform", "application") else _MAX_PART_WATTS
    return define(f"{domain}_power_watts", f"{label} power", description, *sources, high=high)


def _pod_power(domain: str, label: str, *sources: Source) -> Metric:
    return define(
        f"pod_{domain}_power_watts",
        f"Pod {label} power",
        f"The part of the machine's {label} power that an exporter assigns to a pod.",
        meters.kepler_container(domain),
        *meters.kepler_zone("kepler_pod_cpu", domain),
        *sources,
    )


def _idle(domain: str) -> tuple[Source, ...]:
    def with_domain(raw: RawSeries) -> Labels:
        return {**raw.labels, "domain": domain}

    sources = (
        replace(meters.kepler_node(domain), when=lambda raw: raw.labels.get("mode") == "idle"),
        *meters.kepler_zone("kepler_node_cpu_idle", domain),
    )
    return tuple(replace(source, relabel=with_domain, keep=("domain",)) for source in sources)


def _container_counter(name: str, scale: float = 1.0) -> Source:
    return Source(f"kepler_container_{name}_total", scale, "counter", parts=meters.KEPLER_CONTAINER)


def _container_level(name: str) -> Source:
    """Kepler calls these totals, but they are levels, which move from one `command` label to the next."""
    return Source(f"kepler_container_{name}_total", parts=("container_id", "container_name"))


METRICS: tuple[Metric, ...] = (
    _power(
        "wall", "Wall", "What a machine takes from the mains, losses in its supplies included.", *meters.WALL
    ),
    _power(
        "platform",
        "Platform",
        "The whole machine, as its management controller or a meter reports it.",
        *meters.PLATFORM,
    ),
    _power(
        "psys",
        "RAPL total",
        "All that RAPL sees: its psys zone, or packages and DRAM as Scaphandre adds them.",
        *meters.rapl("psys"),
        *meters.columns("psys"),
    ),
    _power(
        "package",
        "Package",
        "The processor sockets together, cores and uncore included.",
        *meters.rapl("package"),
        Source("DCGM_FI_DEV_CPU_POWER_UTIL_CURRENT", parts=("cpu",), missing_from=BLANK_INT32),
        *meters.columns("(rapl_|cpu_)?(package|pkg)|cpu|socket|processor|rapl", numbered=True),
    ),
    _power(
        "core",
        "Core",
        "The processor cores, a part of the package.",
        *meters.rapl("core"),
        *meters.columns("(rapl_|cpu_)?cores?|cor|pp0", numbered=True),
    ),
    _power(
        "uncore",
        "Uncore",
        "Caches and built-in graphics, a part of the package.",
        *meters.rapl("uncore"),
        *meters.columns("(rapl_)?uncore|pp1"),
    ),
    _power(
        "dram",
        "DRAM",
        "The main memory.",
        *meters.rapl("dram"),
        *meters.columns("(rapl_)?dram|ram|mem|memory", numbered=True),
    ),
    _power(
        "accelerator",
        "Accelerator",
        "A machine's accelerators as the machine meters them, which holds what the cards report.",
        meters.kepler_node("gpu"),
        *meters.columns("gpus|gpus?_total|(total|all)_gpus?"),
    ),
    _power("other", "Other", "Kepler's estimate for the rest of the machine.", meters.kepler_node("other")),
    _power(
        "application",
        "Application",
        "An application's own account of its power, which is checked against the meters and never counted.",
        *meters.columns("app|application"),
    ),
    define(
        "idle_power_watts",
        "Idle power",
        "The part of a domain's power that Kepler calls idle.",
        *(
            source
            for domain in ("platform", "psys", "package", "core", "uncore", "dram", "other")
            for source in _idle(domain)
        ),
        bookkeeping=True,
    ),
    define(
        "pod_power_watts",
        "Pod power",
        "All the power that an exporter assigns to a pod.",
        meters.kepler_container(""),
        meters.SCAPHANDRE_PODS,
        meters.REPEATS,
    ),
    *(_pod_power(domain, domain) for domain in ("platform", "psys", "package", "core", "uncore", "other")),
    _pod_power("dram", "DRAM"),
    _pod_power(
        "gpu",
        "GPU",
        Source("kepler_pod_gpu_joules_total", reading="counter", parts=("pod_id",)),
        Source("kepler_pod_gpu_watts", parts=("pod_id",)),
    ),
    define(
        "pod_instructions_per_second",
        "Instructions",
        "Instructions that a pod's containers retired.",
        _container_counter("cpu_instructions"),
    ),
    define(
        "pod_cpu_cycles_per_second",
        "CPU cycles",
        "Cycles that a pod's containers ran for.",
        _container_counter("cpu_cycles"),
    ),
    define(
        "pod_cache_misses_per_second",
        "Cache misses",
        "Misses in the last level of cache.",
        _container_counter("cache_miss"),
    ),
    define(
        "pod_cgroup_cpu_cores",
        "Cgroup CPU time",
        "CPU time as Kepler reads it from the containers' control groups.",
        _container_counter("cgroupfs_cpu_usage_us", meters.MICRO),
    ),
    define(
        "pod_bpf_cpu_cores",
        "Traced CPU time",
        "CPU time as Kepler traces it in the scheduler.",
        _container_counter("bpf_cpu_time_ms", 1e-3),
        _container_counter("bpf_cpu_time_us", meters.MICRO),
    ),
    define(
        "pod_cgroup_memory_bytes",
        "Cgroup memory",
        "Memory as Kepler reads it from the containers' control groups.",
        _container_level("cgroupfs_memory_usage_bytes"),
    ),
    define(
        "carbon_intensity_grams_per_kwh",
        "Carbon intensity",
        "Grams of CO₂e for a kWh of electricity, from this reading until the next.",
        Source(
            r"(.*_)?(carbon|co2e?|emissions?)_(intensity|factor)(_.*)?|.*g_?co2(e|eq)?_(per_)?kwh",
            pattern=True,
            when=lambda raw: (
                raw.base_unit == "g/kWh"
                or "gco2" in raw.name.casefold().replace("_", "")
                or raw.name.casefold().endswith("intensity")
            ),
        ),
        Source(r".*", pattern=True, when=lambda raw: raw.base_unit == "g/kWh"),
        kind="site",
        unit="g/kWh",
        high=2000,
        adds="mean",
        bookkeeping=True,
    ),
    define(
        "electricity_price_per_kwh",
        "Electricity price",
        "The price of a kWh, from this reading until the next.",
        Source(r"(.*_)?(price|tariff)(_.*)?_kwh", pattern=True),
        Source(r"(.*_)?(price|tariff)(_.*)?_mwh", scale=1e-3, pattern=True),
        kind="site",
        unit="per kWh",
        low=None,
        adds="mean",
        bookkeeping=True,
    ),
)

FEEDS: dict[str, tuple[Source, ...]] = {
    "pod_cpu_cores": (_container_counter("kubelet_cpu_usage"),),
    "pod_memory_bytes": (_container_level("kubelet_memory_bytes"),),
}
