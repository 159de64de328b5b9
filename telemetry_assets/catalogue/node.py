"""Metrics of a whole machine and of its disks and network interfaces."""

import re

import polars as pl

from telemetry_assets.catalogue.identity import kind_of
from telemetry_assets.catalogue.metric import Derivation, Metric, RawSeries, Source, define

_AT_REST = ("hwt_idle_percent", "hwt_iowait_percent", "hwt_steal_percent")
_AT_WORK = tuple(f"hwt_{mode}_percent" for mode in ("user", "nice", "system", "irq", "softirq"))
_PROCESSOR_SENSOR = re.compile(r"coretemp|k10temp|zenpower|00:18_3|x86_pkg_temp|cpu", re.IGNORECASE)


def _busy_share(signals: pl.DataFrame) -> pl.DataFrame:
    """What idle, I/O wait and steal leave of each hardware thread, averaged over the machine."""
    value, quantity = pl.col("value"), pl.col("quantity")
    threads = (
        signals.with_columns(
            rest=value * quantity.is_in(_AT_REST),
            work=value * quantity.is_in(_AT_WORK),
            has_idle=quantity == "hwt_idle_percent",
            has_user=quantity == "hwt_user_percent",
        )
        .group_by("trial", "host", "entity", "time", maintain_order=True)
        .agg(pl.col("rest", "work").sum(), pl.col("has_idle", "has_user").any(), pl.max("interval_seconds"))
    )
    busy = pl.when("has_idle").then(100 - pl.col("rest")).when("has_user").then("work").clip(0, 100)
    return (
        threads.group_by("trial", pl.col("host").alias("entity"), "time", maintain_order=True)
        .agg(pl.max("interval_seconds"), value=busy.mean())
        .drop_nulls("value")
    )


def _used_share(signals: pl.DataFrame) -> pl.DataFrame:
    """Memory that is not available. The total hardly changes, so one reading of it serves."""
    is_total = pl.col("quantity") == "node_memory_total_bytes"
    totals = signals.filter(is_total).group_by("trial", "entity").agg(total=pl.max("value"))
    used = 100 * (1 - pl.col("value") / pl.col("total"))
    return (
        signals.filter(~is_total)
        .join(totals, on=("trial", "entity"), maintain_order="left")
        .select("trial", "entity", "time", "interval_seconds", value=used)
        .filter(pl.col("value").is_between(0, 100))
    )


def _percent_of_node(raw: RawSeries) -> bool:
    in_percent = raw.base_unit == "%" or bool(re.search(r"percent|pct|%", raw.name, re.IGNORECASE))
    return in_percent and kind_of(raw) == "node" and not {"cpu", "core", "mode", "pid"} & raw.labels.keys()


def _on_processor(raw: RawSeries) -> bool:
    return any(_PROCESSOR_SENSOR.search(raw.labels.get(label, "")) for label in ("chip", "type", "name"))


def _memory(part: str, field: str, description: str, *further: str) -> Metric:
    sources = (f"node_memory_{field}_bytes", f"node_memory_{field}", *further)
    return define(f"node_memory_{part}_bytes", f"Memory {part}", description, *map(Source, sources))


def _pressure(resource: str, label: str) -> Metric:
    return define(
        f"node_{resource}_pressure_percent",
        f"{label} pressure",
        f"The share of time in which some task waited for {label if label.isupper() else resource}.",
        Source(f"node_pressure_{resource}_waiting_seconds_total", scale=100, reading="counter"),
        # A scrape's time stamp is not quite the moment of reading, so a full stall can read above 100.
        high=200,
        adds="mean",
    )


def _device_rate(name: str, label: str, description: str, counter: str) -> Metric:
    sources = (Source(f"{counter}_total", reading="counter"), Source(counter, reading="counter"))
    return define(f"{name}_per_second", label, description, *sources)


def _network(direction: str, word: str) -> tuple[Metric, ...]:
    return tuple(
        _device_rate(
            f"network_{direction}_{name}",
            label,
            f"{label} on a network interface.",
            f"node_network_{direction}_{field}",
        )
        for name, field, label in (
            ("bytes", "bytes", f"Bytes {word}"),
            ("packets", "packets", f"Packets {word}"),
            ("errors", "errs", f"{direction.capitalize()} errors"),
            ("drops", "drop", f"{direction.capitalize()} drops"),
        )
    )


METRICS: tuple[Metric, ...] = (
    define(
        "node_cgroup_cpu_cores",
        "CPU time of the root cgroup",
        "All CPU time of a machine, in pods and outside them, as cAdvisor reads it.",
        Source(
            "container_cpu_usage_seconds_total",
            reading="counter",
            when=lambda raw: raw.labels.get("id") == "/",
            parts=("cpu",),
        ),
        bookkeeping=True,
    ),
    define(
        "node_cpu_percent",
        "CPU use",
        "The share of the hardware threads' time spent working: not idle, waiting for I/O or stolen.",
        Source("kepler_node_cpu_usage_ratio", scale=100),
        Source(
            r"(node_|host_)?cpu(_(util|utili[sz]ation|usage|used|busy))?(_(percent|pct))?",
            pattern=True,
            when=_percent_of_node,
        ),
        high=100,
        adds="mean",
        derivation=Derivation((*_AT_REST, *_AT_WORK), _busy_share),
    ),
    define(
        "node_cpu_frequency_hertz",
        "CPU clock",
        "The mean clock of the hardware threads.",
        Source("node_cpu_scaling_frequency_hertz", parts=("cpu",)),
        # Kepler passes on the kernel's kilohertz under this name.
        Source(
            "kepler_node_cpu_scaling_frequency_hertz",
            parts=("cpu",),
            convert=lambda clock: pl.when(clock < 1e7).then(clock * 1e3).otherwise(clock),
        ),
        Source("scaph_host_cpu_frequency", scale=1e6),
        adds="mean",
    ),
    define(
        "node_cpu_temperature_celsius",
        "CPU temperature",
        "The hottest processor sensor.",
        Source("node_hwmon_temp_celsius", when=_on_processor, parts=("chip", "sensor")),
        Source("node_thermal_zone_temp", when=_on_processor, parts=("zone",)),
        low=-50,
        high=150,
        adds="max",
    ),
    define(
        "node_load1",
        "Load",
        "Tasks running or waiting, averaged over a minute.",
        Source("scaph_host_load_avg_one"),
        unit="tasks",
    ),
    define(
        "node_load5",
        "5-minute load",
        "The load over 5 minutes.",
        Source("scaph_host_load_avg_five"),
        unit="tasks",
    ),
    define(
        "node_load15",
        "15-minute load",
        "The load over 15 minutes.",
        Source("scaph_host_load_avg_fifteen"),
        unit="tasks",
    ),
    define(
        "node_processes_running",
        "Running processes",
        "Tasks ready to run.",
        Source("node_procs_running"),
        unit="tasks",
    ),
    define(
        "node_processes_blocked",
        "Blocked processes",
        "Tasks waiting for I/O.",
        Source("node_procs_blocked"),
        unit="tasks",
    ),
    define(
        "node_context_switches_per_second",
        "Context switches",
        "Switches between tasks on all hardware threads.",
        Source("node_context_switches_total", reading="counter"),
    ),
    _memory("total", "MemTotal", "The memory that the kernel can use.", "scaph_host_memory_total_bytes"),
    _memory("free", "MemFree", "Memory that holds nothing, not even cache.", "scaph_host_memory_free_bytes"),
    _memory(
        "available",
        "MemAvailable",
        "Memory that programs could take without swapping.",
        "scaph_host_memory_available_bytes",
    ),
    _memory("active", "Active", "Memory that was used recently."),
    _memory("cached", "Cached", "Memory that holds the page cache."),
    define(
        "node_memory_used_percent",
        "Memory used",
        "The share of memory that is not available.",
        Source(r"(mem|memory|ram)(_(usage|used))?(_(percent|pct))?", pattern=True, when=_percent_of_node),
        high=100,
        adds="mean",
        derivation=Derivation(("node_memory_total_bytes", "node_memory_available_bytes"), _used_share),
    ),
    _pressure("cpu", "CPU"),
    _pressure("memory", "Memory"),
    _pressure("io", "I/O"),
    _device_rate("disk_read_bytes", "Disk reads", "Bytes read from a disk.", "node_disk_read_bytes"),
    _device_rate("disk_written_bytes", "Disk writes", "Bytes written to a disk.", "node_disk_written_bytes"),
    _device_rate(
        "disk_reads", "Read operations", "Reads that a disk completed.", "node_disk_reads_completed"
    ),
    _device_rate(
        "disk_writes", "Write operations", "Writes that a disk completed.", "node_disk_writes_completed"
    ),
    define(
        "disk_busy_percent",
        "Disk busy time",
        "The share of time in which a disk was serving a request. For a machine, that of its busiest disk.",
        Source("node_disk_io_time_seconds_total", scale=100, reading="counter"),
        high=200,
        adds="max",
    ),
    *_network("receive", "received"),
    *_network("transmit", "sent"),
    *(
        define(
            f"infiniband_{direction}_bytes_per_second",
            f"InfiniBand bytes {verb}",
            f"Bytes {verb} on all ports of an InfiniBand adapter.",
            Source(f"node_infiniband_port_data_{field}_bytes_total", reading="counter", parts=("port",)),
        )
        for direction, field, verb in (
            ("receive", "received", "received"),
            ("transmit", "transmitted", "sent"),
        )
    ),
    define(
        "network_speed_bytes_per_second",
        "Link speed",
        "What a network interface can carry in each direction. A virtual one reports less than zero.",
        Source("node_network_speed_bytes"),
        low=None,
        adds="max",
        bookkeeping=True,
    ),
)
