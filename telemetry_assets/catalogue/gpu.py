"""Metrics of a GPU, whichever tool read them.

MIG instances repeat their card's power, and time-slicing repeats all of its values for each pod. Such
series are copies, so a card counts once. Only memory and engine activity are an instance's own.
"""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from telemetry_assets.catalogue.identity import kind_of, role, workload_pod
from telemetry_assets.catalogue.metric import NAME, VARYING, Labels, Metric, RawSeries, Source, define, folded

MIB = 2**20
MEGAHERTZ = 1e6

# DCGM's codes for a missing value start here, by the field's type. Valid counters pass the lower ones.
BLANK_INT32, BLANK_FLOAT, BLANK_INT64 = 2_147_483_632, 140_737_488_355_328, 9_223_372_036_854_775_792

_MIG_INSTANCE = ("gpu_i_id",)
_NAMES_A_CARD = {"gpu", "gpu_id", "gpu_index", "gpu_uuid"}


def _dcgm(field: str, missing_from: float = BLANK_INT32, **how: Any) -> Source:
    return Source(f"DCGM_FI_{field}", missing_from=missing_from, **how)


def _names(*names: str, scale: float = 1.0) -> tuple[Source, ...]:
    return tuple(Source(name, scale) for name in names)


def _is_gpu(raw: RawSeries) -> bool:
    """For column names that a table about something else could use too."""
    return raw.format == "nvidia_smi" or any(label.startswith("gpu") for label in raw.labels)


def _column(name: str, scale: float = 1.0) -> Source:
    return Source(name, scale, when=_is_gpu)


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


def _holder(raw: RawSeries) -> tuple[str | None, str | None]:
    """The namespace and pod that hold a GPU. On a free one, Prometheus fills these with the exporter's."""
    labels, pod = raw.labels, workload_pod(raw.labels)
    scraped = raw.name.casefold().startswith("dcgm_") or "pod" in labels
    own_namespace = not scraped or (pod is not None and pod == labels.get("pod", pod))
    rest = labels if own_namespace else {key: value for key, value in labels.items() if key != "namespace"}
    return role(rest, "namespace"), pod


def _with_holder(raw: RawSeries) -> Labels:
    others = {key: value for key, value in raw.labels.items() if key not in ("namespace", "pod")}
    return others | {
        key: value for key, value in zip(("namespace", "pod"), _holder(raw), strict=True) if value
    }


def _as_allocation(source: Source) -> Source:
    return replace(
        source,
        when=lambda raw: any(_holder(raw)),
        relabel=_with_holder,
        keep=("namespace", "pod"),
        convert=lambda value: value * 0 + 1,
    )


def _flag(bit: int, value: pl.Expr) -> pl.Expr:
    return ((value.cast(pl.Int64, strict=False) & bit) > 0).cast(pl.Float64)


_MASKS = (
    _dcgm("DEV_CLOCKS_EVENT_REASONS"),
    _dcgm("DEV_CLOCK_THROTTLE_REASONS"),
    *_names("clocks_event_reasons.active", "clocks_throttle_reasons.active"),
)


def _slowed(bits: int, reasons: str, violation: str) -> tuple[Source, ...]:
    """A mask's bits, else nvidia-smi's flags, else the nanoseconds that DCGM counted."""
    return (
        *(replace(mask, convert=partial(_flag, bits)) for mask in _MASKS),
        Source(f"clocks_(event|throttle)_reasons_({reasons})", pattern=True, parts=(NAME,)),
        _dcgm(violation, BLANK_INT64, scale=1e-9, reading="counter"),
    )


def _activity(name: str, label: str, description: str, field: str, *others: Source) -> Metric:
    sources = (_dcgm(field, scale=100, parts=_MIG_INSTANCE), *others)
    return define(name, label, description, *sources, high=100, adds="mean")


_POWER = (_dcgm("DEV_POWER_USAGE"), _dcgm("DEV_BOARD_POWER_WATTS"))
# Despite its name, the second is a percentage too.
_UTILIZATION = (_dcgm("DEV_GPU_UTIL"), _dcgm("DEV_GPU_UTIL_RATIO"))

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
        _header("util|utili[sz]ation|usage|load|busy", "%", "pct|percent"),
        high=100,
        adds="mean",
    ),
    define(
        "gpu_memory_activity_percent",
        "GPU memory activity",
        "The share of time in which memory was read or written.",
        _dcgm("DEV_MEM_COPY_UTIL"),
        *_names("utilization.memory", "gpuMemUtilPerc"),
        Source("nvidia_smi_utilization_memory_ratio", 100),
        high=100,
        adds="mean",
    ),
    _activity(
        "gpu_engine_activity_percent",
        "GPU engine activity",
        "The share of time in which the compute engine was at work; under MIG, the mean of the instances.",
        "PROF_GR_ENGINE_ACTIVE",
        _column("gr_engine_active_pct"),
    ),
    _activity(
        "gpu_sm_activity_percent",
        "GPU multiprocessor activity",
        "The share of cycles in which a multiprocessor had a warp, averaged over all of them.",
        "PROF_SM_ACTIVE",
    ),
    _activity(
        "gpu_tensor_activity_percent",
        "GPU tensor activity",
        "The share of cycles in which the tensor cores were at work.",
        "PROF_PIPE_TENSOR_ACTIVE",
        _column("tensor_active_pct"),
    ),
    _activity(
        "gpu_dram_activity_percent",
        "GPU memory bandwidth in use",
        "The share of cycles in which the memory interface moved data.",
        "PROF_DRAM_ACTIVE",
    ),
    define(
        "gpu_temperature_celsius",
        "GPU temperature",
        "The temperature of the die.",
        _dcgm("DEV_GPU_TEMP"),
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
        Source("temperature.memory"),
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
            _column(f"memory.{part}", MIB),
            _column(f"memory_{part}_mb", MIB),
            Source(f"nvidia_smi_memory_{part}_bytes"),
            bookkeeping=part == "total",
        )
        for part, description in (
            ("used", "The card's memory that processes hold."),
            ("free", "The card's memory that is free."),
            ("total", "All of the card's memory."),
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
        _dcgm("DEV_POWER_MGMT_LIMIT"),
        Source("enforced.power.limit"),
        _column("power.limit"),
        *_names("nvidia_smi_enforced_power_limit_watts", "nvidia_smi_power_limit_watts"),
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
        *_names("clocks.current.sm", "clocks.sm", "sm_clock_mhz", scale=MEGAHERTZ),
        adds="mean",
    ),
    define(
        "gpu_memory_clock_hertz",
        "GPU memory clock",
        "The clock of the card's memory.",
        _dcgm("DEV_MEM_CLOCK", scale=MEGAHERTZ),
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
            "DEV_THERMAL_VIOLATION",
        ),
        adds="max",
        bookkeeping=True,
    ),
    define(
        "gpu_power_capped_ratio",
        "GPU at its power cap",
        "1 while the power cap slows the card; from a counter, that share of the interval.",
        *_slowed(0x4, "sw_power_cap", "DEV_POWER_VIOLATION"),
        adds="max",
        bookkeeping=True,
    ),
    define(
        "gpu_last_xid",
        "Last XID error",
        "The code of the driver's last error, which stays until the next one; 0 for none.",
        _dcgm("DEV_XID_ERRORS"),
        adds="max",
        bookkeeping=True,
    ),
    define(
        "gpu_allocated",
        "GPU allocated",
        "1 while the namespace and pod in its qualifiers hold the card, or a share of it.",
        *(_as_allocation(source) for source in (*_UTILIZATION, *_POWER, Source("gpu_utilization_pct"))),
        adds="max",
        bookkeeping=True,
    ),
)
