"""Metrics of a GPU, whichever tool read them.

MIG instances repeat their card's power, and time-slicing repeats all of its values for each pod. Such
series are copies, so a card counts once. Only memory and engine activity are an instance's own.
"""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from telemetry_assets.catalogue.gpu_holders import as_allocation
from telemetry_assets.catalogue.identity import kind_of, role
from telemetry_assets.catalogue.metric import NAME, VARYING, Labels, Metric, RawSeries, Source, define, folded

MIB = 2**20
MEGAHERTZ = 1e6

# DCGM's codes for a missing value start here, by the field's type. Valid counters pass the lower ones.
BLANK_INT32, BLANK_FLOAT, BLANK_INT64 = 2_147_483_632, 140_737_488_355_328, 9_223_372_036_854_775_792

_MIG_INSTANCE = ("gpu_i_id",)
_MIG_PROFILE = re.compile(r"(\d+)g\.")
# Cards that MIG cuts into four slices. The others have seven.
_FOUR_SLICES = re.compile(r"\bA30\b|RTX PRO 6000", re.IGNORECASE)
# A MIG instance can read a little over 1.
_ACTIVITY_OVERSHOOT = 0.1
_NAMES_A_CARD = {"gpu", "gpu_id", "gpu_index", "gpu_uuid"}


def _dcgm(field: str, missing_from: float = BLANK_INT32, **how: Any) -> Source:
    return Source(f"DCGM_FI_{field}", missing_from=missing_from, **how)


def _dcgm_ratio(field: str, **how: Any) -> Source:
    """From 0 to 1 since dcgm-exporter 4.9. An older exporter may give a percentage under the same name."""
    return _dcgm(f"{field}_UTIL_RATIO", scale=100, maybe_percent=True, **how)


def _mig_share(raw: RawSeries) -> float | None:
    slices = _MIG_PROFILE.search(raw.labels.get("gpu_i_profile", ""))
    card = 4 if _FOUR_SLICES.search(role(raw.labels, "gpu_model") or "") else 7
    return int(slices[1]) / card if slices else None


def _kepler(name: str, **how: Any) -> Source:
    return Source(f"kepler_node_gpu_{name}", when=lambda raw: "gpu_uuid" in raw.labels, **how)


def _names(*names: str, scale: float = 1.0) -> tuple[Source, ...]:
    return tuple(Source(name, scale) for name in names)


def _is_gpu(raw: RawSeries) -> bool:
    """For column names that a table about something else could use too."""
    return raw.format == "nvidia_smi" or any(label.startswith("gpu") for label in raw.labels)


def _column(name: str, scale: float = 1.0, **how: Any) -> Source:
    return Source(name, scale, when=_is_gpu, **how)


def _numbered(raw: RawSeries) -> Labels:
    number = re.match(r"gpu_?(\d+)", folded(raw.name))
    return {**raw.labels, "gpu": number[1]} if number else raw.labels


def _header(measure: str, base_unit: str, spellings: str) -> Source:
    """A plain header that states its unit, such as `GPU Power [W]` or `gpu1_temp_c`.

    In a table with a row per GPU, `Power [W]` is enough.
    """

    def applies(raw: RawSeries) -> bool:
        name = folded(raw.name)
        stated = raw.base_unit == base_unit or re.search(f"_({spellings})$", name)
        of_a_gpu = name.startswith("gpu") or _NAMES_A_CARD & raw.labels.keys()
        return (
            bool(stated and of_a_gpu)
            and raw.format in ("table", "grafana")
            and kind_of(raw) in ("node", "gpu")
        )

    name = rf"(gpu(_?\d+)?_?)?({measure})(_({spellings}))?"
    return Source(name, pattern=True, when=applies, relabel=_numbered, keep=(VARYING,))


def _flag(bit: int, value: pl.Expr) -> pl.Expr:
    return ((value.cast(pl.Int64, strict=False) & bit) > 0).cast(pl.Float64)


_MASKS = (
    _dcgm("DEV_CLOCKS_EVENT_REASONS"),
    _dcgm("DEV_CLOCK_THROTTLE_REASONS"),
    *_names("clocks_event_reasons.active", "clocks_throttle_reasons.active"),
    *_names("nvidia_smi_clocks_event_reasons_active", "nvidia_smi_clocks_throttle_reasons_active"),
    _column("throttle_reasons"),
)


def _slowed(bits: int, reasons: str, cause: str) -> tuple[Source, ...]:
    """A mask's bits, else nvidia-smi's flags, else the time that DCGM counted."""
    return (
        *(replace(mask, convert=partial(_flag, bits)) for mask in _MASKS),
        Source(f"(nvidia_smi_)?clocks_(event|throttle)_reasons_({reasons})", pattern=True, parts=(NAME,)),
        _dcgm(f"DEV_{cause}_VIOLATION", BLANK_INT64, scale=1e-9, reading="counter"),
        _dcgm(f"DEV_GPU_{cause}_THROTTLE_SECONDS_TOTAL", reading="counter"),
    )


def _activity(name: str, label: str, description: str, unit: str, *others: Source) -> Metric:
    """`unit` is the part of the card as DCGM's older names spell it."""
    how: dict[str, Any] = {"parts": _MIG_INSTANCE, "share": _mig_share, "overshoot": _ACTIVITY_OVERSHOOT}
    short = unit.removeprefix("PIPE_")
    sources = (
        _dcgm(f"PROF_{unit}_ACTIVE", scale=100, **how),
        _dcgm_ratio(f"PROF_{short}", **how),
        *others,
        _column(f"{short.lower()}_active", 100, maybe_percent=True),
    )
    return define(name, label, description, *sources, high=100, adds="mean")


def _traffic(link: str, direction: str, short: str, verb: str) -> Metric:
    field, column = f"PROF_{link.upper()}_{short.upper()}_BYTES", f"{link.lower()}_{short}_bytes"
    return define(
        f"gpu_{link.lower()}_{direction}_bytes_per_second",
        f"{link} bytes {verb}",
        f"Bytes that the card {verb} over {link} each second.",
        _dcgm(field, BLANK_FLOAT),
        _dcgm(f"{field}_TOTAL", BLANK_INT64, reading="counter"),
        *(_column(f"{column}_{per}") for per in ("s", "per_s", "per_second")),
    )


_POWER = (_dcgm("DEV_POWER_USAGE"), _dcgm("DEV_BOARD_POWER_WATTS"))
_UTILIZATION = (_dcgm("DEV_GPU_UTIL"), _dcgm_ratio("DEV_GPU"))
_TRITON_UTILIZATION = Source("nv_gpu_utilization", 100)

METRICS: tuple[Metric, ...] = (
    define(
        "gpu_power_watts",
        "GPU power",
        "The power that the whole card draws.",
        *_POWER,
        *_names("power.draw", "power.draw.average", "power.draw.instant", "powerDrawWatt"),
        *_names("nvidia_smi_power_draw_watts", "dcgm_power_usage"),
        _column("power_usage_watts"),
        _dcgm("DEV_POWER_USAGE_INSTANT"),
        _dcgm("DEV_TOTAL_ENERGY_CONSUMPTION", BLANK_FLOAT, scale=1e-3, reading="counter"),
        _dcgm("DEV_GPU_ENERGY_JOULES_TOTAL", BLANK_FLOAT, reading="counter"),
        *_names("nvidia_smi_power_draw_average_watts", "nvidia_smi_power_draw_instant_watts"),
        _kepler("joules_total", reading="counter"),
        _kepler("watts"),
        Source("nv_gpu_power_usage"),
        Source("nv_energy_consumption", reading="counter"),
        _header("(power|pwr)(_(draw|usage|consumption))?", "W", "w|watts?"),
        high=3000,
    ),
    define(
        "gpu_utilization_percent",
        "GPU utilization",
        "The share of time in which a kernel ran.",
        *_UTILIZATION,
        *_names("utilization.gpu", "gpuUtilPerc", "gpu_utilization_pct", "dcgm_gpu_utilization"),
        Source("nvidia_smi_utilization_gpu_ratio", 100),
        _TRITON_UTILIZATION,
        _header("util|utili[sz]ation|usage|load|busy", "%", "pct|percent"),
        high=100,
        adds="mean",
    ),
    define(
        "gpu_memory_activity_percent",
        "GPU memory activity",
        "The share of time in which memory was read or written.",
        _dcgm("DEV_MEM_COPY_UTIL"),
        _dcgm_ratio("DEV_MEMORY"),
        *_names("utilization.memory", "gpuMemUtilPerc"),
        Source("nvidia_smi_utilization_memory_ratio", 100),
        high=100,
        adds="mean",
    ),
    _activity(
        "gpu_engine_activity_percent",
        "GPU engine activity",
        "The share of time in which the compute engine was at work; under MIG, each instance weighs by its slices.",
        "GR_ENGINE",
        _column("gr_engine_active_pct"),
    ),
    _activity(
        "gpu_sm_activity_percent",
        "GPU multiprocessor activity",
        "The share of cycles in which a multiprocessor had a warp, averaged over all of them.",
        "SM",
    ),
    _activity(
        "gpu_tensor_activity_percent",
        "GPU tensor activity",
        "The share of cycles in which the tensor cores were at work.",
        "PIPE_TENSOR",
        _column("tensor_active_pct"),
    ),
    _activity(
        "gpu_dram_activity_percent",
        "GPU memory bandwidth in use",
        "The share of cycles in which the memory interface moved data.",
        "DRAM",
    ),
    *(
        _traffic(link, *way)
        for link in ("NVLink", "PCIe")
        for way in (("transmit", "tx", "sent"), ("receive", "rx", "received"))
    ),
    define(
        "gpu_nvlink_bytes_per_second",
        "NVLink traffic",
        "Bytes that the card sent and received over all its NVLinks each second.",
        _dcgm("DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", BLANK_FLOAT),
    ),
    define(
        "gpu_temperature_celsius",
        "GPU temperature",
        "The temperature of the die.",
        _dcgm("DEV_GPU_TEMP"),
        _dcgm("DEV_GPU_TEMP_CELSIUS"),
        *_names("temperature.gpu", "gpuTempC", "gpu_temp_celsius", "nvidia_smi_temperature_gpu"),
        _header("temp|temperature", "°C", "c|celsius"),
        high=150,
        adds="mean",
    ),
    define(
        "gpu_memory_temperature_celsius",
        "GPU memory temperature",
        "The temperature of the card's memory.",
        _dcgm("DEV_MEMORY_TEMP"),
        _dcgm("DEV_MEMORY_TEMP_CELSIUS"),
        *_names("temperature.memory", "nvidia_smi_temperature_memory"),
        _column("memory_temp_celsius"),
        high=150,
        adds="mean",
    ),
    *(
        define(
            f"gpu_memory_{part}_bytes",
            f"GPU memory {part}",
            description,
            _dcgm(f"DEV_FB_{part.upper()}", scale=MIB, parts=_MIG_INSTANCE),
            _dcgm(f"DEV_FB_{field}_BYTES", BLANK_FLOAT, parts=_MIG_INSTANCE),
            _column(f"memory.{part}", MIB),
            _column(f"memory_{part}_mb", MIB),
            *_names(f"nvidia_smi_memory_{part}_bytes", f"nv_gpu_memory_{part}_bytes"),
            bookkeeping=part == "total",
        )
        for part, field, description in (
            ("used", "USED", "The card's memory that processes hold."),
            ("free", "FREE", "The card's memory that is free."),
            ("total", "CAPACITY", "All of the card's memory."),
        )
    ),
    define("gpu_gtt_used_bytes", "GPU-mapped host memory used", "Host memory that the GPU maps."),
    define(
        "gpu_gtt_total_bytes",
        "GPU-mappable host memory",
        "The most host memory that the GPU may map.",
        bookkeeping=True,
    ),
    define(
        "gpu_power_limit_watts",
        "GPU power limit",
        "The power limit in force, as the card reports it.",
        _dcgm("DEV_ENFORCED_POWER_LIMIT"),
        _dcgm("DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS"),
        _dcgm("DEV_POWER_MGMT_LIMIT"),
        _dcgm("DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS"),
        Source("enforced.power.limit"),
        _column("power.limit"),
        *_names(
            "nvidia_smi_enforced_power_limit_watts", "nvidia_smi_power_limit_watts", "nv_gpu_power_limit"
        ),
        _column("power_limit_watts"),
        low=1,
        high=3000,
        bookkeeping=True,
    ),
    define(
        "gpu_sm_clock_hertz",
        "GPU core clock",
        "The clock of the multiprocessors.",
        _dcgm("DEV_SM_CLOCK", scale=MEGAHERTZ),
        _dcgm("DEV_SM_CLOCK_HERTZ", BLANK_FLOAT),
        Source("nvidia_smi_clocks_current_sm_clock_hz"),
        *_names("clocks.current.sm", "clocks.sm", "sm_clock_mhz", scale=MEGAHERTZ),
        adds="mean",
    ),
    define(
        "gpu_memory_clock_hertz",
        "GPU memory clock",
        "The clock of the card's memory.",
        _dcgm("DEV_MEM_CLOCK", scale=MEGAHERTZ),
        _dcgm("DEV_MEMORY_CLOCK_HERTZ", BLANK_FLOAT),
        Source("nvidia_smi_clocks_current_memory_clock_hz"),
        *_names("clocks.current.memory", "clocks.mem", scale=MEGAHERTZ),
        _column("memory_clock_mhz", MEGAHERTZ),
        adds="mean",
    ),
    define("gpu_soc_clock_hertz", "GPU SoC clock", "The clock of the SoC domain.", adds="mean"),
    # Bit 0x1 of the mask only says that the card is idle.
    define(
        "gpu_throttled_ratio",
        "GPU throttled",
        "1 while heat or a hardware brake slows the card; from a counter, that share of the interval.",
        *_slowed(
            0x8 | 0x20 | 0x40 | 0x80,
            "hw_slowdown|[sh]w_thermal_slowdown|hw_power_brake_slowdown",
            "THERMAL",
        ),
        adds="max",
        bookkeeping=True,
    ),
    define(
        "gpu_power_capped_ratio",
        "GPU at its power cap",
        "1 while the power cap slows the card; from a counter, that share of the interval.",
        *_slowed(0x4, "sw_power_cap", "POWER"),
        adds="max",
        bookkeeping=True,
    ),
    define(
        "gpu_last_xid",
        "Last XID error",
        "The code of the driver's last error, which stays until the next one; 0 for none.",
        _dcgm("DEV_XID_ERRORS"),
        _dcgm("DEV_XID_ERROR"),
        adds="max",
        bookkeeping=True,
    ),
    define(
        "gpu_allocated",
        "GPU allocated",
        "1 while the namespace and pod in its qualifiers hold the card, or a share of it.",
        *map(as_allocation, (*_UTILIZATION, *_POWER, Source("gpu_utilization_pct"), _TRITON_UTILIZATION)),
        adds="max",
        bookkeeping=True,
    ),
)
