"""Metrics of hardware and software threads, and ZeroSum's names for those of nodes and GPUs."""

import re
from typing import Any

from telemetry_assets.catalogue.metric import NAME, Labels, Metric, RawSeries, Source, define

CPU_MODES = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal")
# Sums and parts of the modes above.
_REPEATED_MODES = ("guest", "guest_nice", "idle_all", "system_all", "total_time", "virt_all_time")
_KIB, _GIB, _MHZ = 2**10, 2**30, 1e6
# ZeroSum's lock counters can start at an address; from here up a float cannot show an increase of one.
_INEXACT = 2.0**53


def _zerosum(name: str, resource: str, **options: Any) -> Source:
    return Source(
        name, when=lambda raw: raw.format == "zerosum" and raw.labels.get("resource") == resource, **options
    )


def _unused(name: str, resource: str) -> Source:
    return _zerosum(name, resource, skip=lambda _: True)


def _cpu_mode(mode: str) -> Metric:
    def in_mode(raw: RawSeries) -> bool:
        return raw.labels.get("mode") == mode and "cpu" in raw.labels

    return define(
        f"hwt_{mode}_percent",
        f"CPU {mode}",
        f"The share of a hardware thread's time spent in {mode} mode, whichever process used it.",
        Source("node_cpu_seconds_total", scale=100, reading="counter", when=in_mode, shares_time=True),
        _zerosum(mode, "HWT"),
        *(_unused(name, "HWT") for name in _REPEATED_MODES if mode == "user"),
        # The kernel books time late, so that one interval can hold some of the one before.
        high=200,
        adds="mean",
    )


def _thread_rate(name: str, label: str, description: str, row: str, *more: Source) -> Metric:
    """CPU time comes in ticks of 10 ms, so that ticks per second are percent of a CPU."""
    source = _zerosum(row, "LWP", reading="counter", missing_from=_INEXACT)
    return define(f"lwp_{name}", label, description, source, *more, high=1e9)


def _thread_state(name: str, label: str, description: str, letter: str) -> Metric:
    source = _zerosum("state", "LWP", convert=lambda code: (code == ord(letter)) * 100.0)
    return define(f"lwp_{name}_percent", label, description, source, high=100, adds="mean")


METRICS: tuple[Metric, ...] = (
    *(_cpu_mode(mode) for mode in CPU_MODES),
    _thread_rate("user_percent", "Thread user time", "A thread's time in its own code, of one CPU.", "utime"),
    _thread_rate("system_percent", "Thread system time", "Its time in the kernel, of one CPU.", "stime"),
    _thread_rate("run_delay_percent", "Run delay", "Its time ready to run but without a CPU.", "run delay"),
    _thread_rate(
        "minor_faults_per_second", "Minor faults", "Page faults that were served from memory.", "minflt"
    ),
    _thread_rate(
        "major_faults_per_second",
        "Major faults",
        "Page faults that had to read the disk.",
        "majflt",
        _unused("nswap", "LWP"),  # Linux does not maintain it.
    ),
    _thread_rate(
        "voluntary_switches_per_second",
        "Voluntary switches",
        "Times that a thread gave up its CPU to wait.",
        "voluntary_ctxt_switches",
    ),
    _thread_rate(
        "forced_switches_per_second",
        "Forced switches",
        "Times that the scheduler took a thread's CPU away.",
        "nonvoluntary_ctxt_switches",
    ),
    _thread_rate("locks_per_second", "Lock calls", "Calls of `pthread_mutex_lock`.", "pthread lock calls"),
    _thread_rate(
        "trylocks_per_second", "Try-lock calls", "Calls of `pthread_mutex_trylock`.", "pthread trylock calls"
    ),
    _thread_rate(
        "jvm_contended_locks_per_second",
        "Contended JVM locks",
        "Monitors that a JVM's threads won after a wait, on its main thread.",
        "jvm_contended_locks",
    ),
    _thread_rate(
        "jvm_futile_wakeups_per_second",
        "Futile JVM wake-ups",
        "Times that a JVM's thread woke to find its monitor still held.",
        "jvm_futile_wakeups",
    ),
    _thread_state("running", "Running", "100 where the thread was on a CPU or ready for one, else 0.", "R"),
    _thread_state("disk_wait", "Disk wait", "100 where it was in uninterruptible sleep, else 0.", "D"),
    define(
        "lwp_processor",
        "Last CPU",
        "The hardware thread on which a thread last ran.",
        _zerosum("processor", "LWP"),
        _unused("step", "LWP"),
        adds="max",
        bookkeeping=True,
    ),
)


def _with_accelerator(raw: RawSeries) -> Labels:
    return {**raw.labels, "accelerator": re.sub(r"\D", "", raw.name) or "0"}


def _cray(counter: str, **options: Any) -> tuple[Source, ...]:
    """Joules cover the whole interval, where watts are one instant of it."""
    return (
        _zerosum(f"cray_pm_{counter}energy_j", "Node", reading="interval", **options),
        _zerosum(f"cray_pm_{counter}power_w", "Node", **options),
    )


def _rapl(domain: str) -> tuple[Source, ...]:
    """A recording has a running total. One of release 0.1 has each step's joules."""
    return (
        _zerosum(f"rapl {domain} so far (J)", "Node", reading="counter"),
        _zerosum(f"rapl {domain}_energy (J)", "Node", reading="interval"),
    )


def _intel_memory(amount: str) -> tuple[Source, ...]:
    return (
        _zerosum(f"SYCL {amount}Mem (bytes)", "GPU"),
        _zerosum(f"{amount}Mem (bytes)", "GPU"),
        _zerosum(rf"l0_(m\d+_)?{amount.lower()}mem_bytes", "GPU", pattern=True, parts=(NAME,)),
    )


FEEDS: dict[str, tuple[Source, ...]] = {
    "node_memory_total_bytes": (_zerosum("MemTotal kB", "Node", scale=_KIB),),
    "node_memory_free_bytes": (_zerosum("MemFree kB", "Node", scale=_KIB),),
    "node_memory_available_bytes": (_zerosum("MemAvailable kB", "Node", scale=_KIB),),
    "node_memory_active_bytes": (_zerosum("Active kB", "Node", scale=_KIB),),
    "node_cpu_temperature_celsius": (
        _zerosum(r"cray_pm_cpu\d*_temp_c", "Node", pattern=True, parts=(NAME,)),
    ),
    "platform_power_watts": (
        *_cray(""),
        *_rapl("platform"),
        _unused("cray_pm valid", "Node"),
        _unused("cray_pm power cap changed", "Node"),
    ),
    "package_power_watts": (*_cray("cpu_"), *_rapl("package")),
    "dram_power_watts": (*_cray("memory_"), *_rapl("dram")),
    "core_power_watts": _rapl("core"),
    "uncore_power_watts": _rapl("uncore"),
    "accelerator_power_watts": _cray(
        r"accel\d*_", pattern=True, relabel=_with_accelerator, keep=("accelerator",)
    ),
    "gpu_power_watts": (
        _zerosum("Power (W)", "GPU"),
        _zerosum("Power Average (W)", "GPU"),
        _zerosum("Energy Average (J)", "GPU", reading="counter"),
    ),
    "gpu_utilization_percent": (
        _zerosum("Utilization %", "GPU"),
        _zerosum("Device Busy %", "GPU"),
        _zerosum(r"l0_all_engines_.*active_time", "GPU", scale=100, pattern=True, parts=(NAME,)),
    ),
    "gpu_memory_activity_percent": (
        _zerosum("Memory Utilization %", "GPU"),
        _zerosum("Memory Busy %", "GPU"),
    ),
    "gpu_temperature_celsius": (_zerosum("Temperature (C)", "GPU"),),
    "gpu_memory_used_bytes": (
        _zerosum("Memory Used (GB)", "GPU", scale=_GIB),
        _zerosum("Used VRAM Bytes", "GPU"),
    ),
    "gpu_memory_total_bytes": (
        _zerosum("Memory Total (GB)", "GPU", scale=_GIB),
        _zerosum("Total VRAM Bytes", "GPU"),
        *_intel_memory("Total"),
    ),
    "gpu_memory_free_bytes": (_zerosum("Memory Free (GB)", "GPU", scale=_GIB), *_intel_memory("Free")),
    "gpu_gtt_used_bytes": (_zerosum("Used GTT Bytes", "GPU"),),
    "gpu_gtt_total_bytes": (_zerosum("Total GTT Bytes", "GPU"),),
    "gpu_sm_clock_hertz": (
        _zerosum("Clock SM (MHz)", "GPU", scale=_MHZ),
        _zerosum("Clock Frequency, GLX (MHz)", "GPU", scale=_MHZ),
    ),
    "gpu_memory_clock_hertz": (_zerosum("Clock Memory (MHz)", "GPU", scale=_MHZ),),
    "gpu_soc_clock_hertz": (_zerosum("Clock Frequency, SOC (MHz)", "GPU", scale=_MHZ),),
}
