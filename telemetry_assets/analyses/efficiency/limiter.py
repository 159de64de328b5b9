"""What limited a GPU at each reading, judged from the means of the minute around it."""

import polars as pl

from telemetry_assets.analyses.efficiency.hosts import WINDOW_SECONDS
from telemetry_assets.analyses.shared.limiters import LIMITERS
from telemetry_assets.catalogue import gpu_models

LIMITER = pl.Enum(tuple(LIMITERS))

# A card that does not report its cap is at it from this power intensity.
_CAPPED_FROM_PIF = 0.95
# Shares of the busy time from which memory sets the pace. On H100s DRAM activity is 0.78 of memory activity.
_DRAM_SHARE, _MEMORY_ACTIVITY_SHARE = 0.5, 0.64
_FULL_SM_PERCENT, _EMPTY_SM_PERCENT = 70, 30
# Bytes per second, each way, that mark an exchange between GPUs. InfiniBand's are the whole host's.
_EXCHANGE = {
    "nvlink_bytes_per_second": 10e9,
    "pcie_bytes_per_second": 4e9,
    "infiniband_bytes_per_second": 2e9,
}
# Code that never uses the tensor cores reads under this however well it is fed.
_UNUSED_TENSOR_PERCENT = 0.5
# A GPU that waits for its host has gaps between its kernels.
_GAPLESS_PERCENT = 99

_AVERAGED = (
    *("busy", "pif", "throttled", "capped", "tensor_activity_percent", "sm_activity_percent"),
    *("dram_activity_percent", "memory_activity_percent", "nvlink_bytes_per_second", "pcie_bytes_per_second"),
)
CAPPED = pl.coalesce("power_capped", pl.col("pif") >= _CAPPED_FROM_PIF)
# Under MIG there is no utilization, and engine activity is the nearest thing.
BUSY = pl.coalesce("utilization_percent", "engine_activity_percent")


def _rules() -> list[tuple[str, pl.Expr]]:
    """The first that holds names the limiter. One that lacks a field does not hold."""
    busy, pif = pl.col("busy"), pl.col("pif")
    tensor, sm, dram, memory = (
        pl.col(f"{part}_activity_percent") for part in ("tensor", "sm", "dram", "memory")
    )
    memory_load = pl.coalesce(dram / _DRAM_SHARE, memory / _MEMORY_ACTIVITY_SHARE) / busy
    is_busy = busy >= gpu_models.BUSY_FROM_PERCENT
    draws_much, draws_little = pif >= gpu_models.EFFICIENT_FROM_PIF, pif < gpu_models.BOTTLENECKED_BELOW_PIF
    strained = pl.col("host_resource").is_not_null()
    full = pl.coalesce(sm >= _FULL_SM_PERCENT, draws_much)
    exchanges = pl.any_horizontal(pl.col(name) >= rate for name, rate in _EXCHANGE.items())
    empty = pl.coalesce(
        sm < _EMPTY_SM_PERCENT,
        tensor.is_between(_UNUSED_TENSOR_PERCENT, gpu_models.CONFIRMING_TENSOR_PERCENT),
    )
    multiplies = tensor >= pl.max_horizontal(gpu_models.WORKING_TENSOR_PERCENT, dram)
    uses_tensor_cores = tensor >= gpu_models.CONFIRMING_TENSOR_PERCENT
    return [
        ("communication", pl.col("waiting")),
        ("idle", (busy < gpu_models.IDLE_BELOW_PERCENT) & pl.col("quiet")),
        ("thermal", pl.col("throttled") >= 0.5),
        ("power_cap", pl.col("capped") >= 0.5),
        ("host", strained & ~is_busy),
        ("compute", is_busy & multiplies & ~draws_little.fill_null(False)),
        ("memory_bandwidth", (busy >= gpu_models.MODERATE_FROM_PERCENT) & (memory_load >= 1)),
        ("compute", is_busy & full & (sm.is_not_null() | memory_load.is_not_null() | uses_tensor_cores)),
        ("communication", is_busy & exchanges & ~full.fill_null(False)),
        ("host", draws_little & strained),
        ("host", draws_little & is_busy & (busy < _GAPLESS_PERCENT) & empty),
    ]


def with_limiters(readings: pl.DataFrame) -> pl.DataFrame:
    """Add `limiter` and `capped`, and keep `host_resource` only where the limiter is the host."""
    readings = readings.with_columns(capped=CAPPED)
    means = readings.with_columns(busy=BUSY, quiet=BUSY < gpu_models.IDLE_BELOW_PERCENT)
    window = pl.struct("gpu", "stalled", pl.col("time").dt.epoch("s") // WINDOW_SECONDS)
    means = means.with_columns(pl.col("throttled", "capped").cast(pl.Float64))
    if (readings["seconds"] < WINDOW_SECONDS / 2).any():
        present = [name for name in _AVERAGED if means[name].count()]
        means = means.with_columns(window=window.rle_id()).with_columns(pl.col(present).mean().over("window"))
    chosen = (pl.when(holds).then(pl.lit(name, LIMITER)) for name, holds in _rules())
    limiter = means.select(pl.coalesce(*chosen, pl.lit("unknown", LIMITER))).to_series()
    return readings.with_columns(limiter=limiter).with_columns(
        host_resource=pl.when(pl.col("limiter") == "host").then("host_resource")
    )


def to_collect() -> pl.Expr:
    """Aggregate `Totals.states` to the fields that the data lacks, in the order of their use for the limiter."""

    def lacks(*names: str) -> pl.Expr:
        return pl.sum_horizontal(pl.sum(f"{name}_weight") for name in names) == 0

    fields = {
        "DCGM_FI_DEV_GPU_UTIL": lacks("utilization_percent", "engine_activity_percent"),
        "DCGM_FI_PROF_DRAM_ACTIVE (or nvidia-smi's utilization.memory)": lacks(
            "dram_activity_percent", "memory_activity_percent"
        ),
        "DCGM_FI_PROF_SM_ACTIVE": lacks("sm_activity_percent"),
        "DCGM_FI_DEV_ENFORCED_POWER_LIMIT (power.limit)": lacks("pif"),
        "DCGM_FI_PROF_NVLINK_TX_BYTES": lacks("nvlink_bytes_per_second"),
        "node_exporter's CPU, disk and network metrics": ~pl.col("host_seen").any(),
    }
    named = (pl.when(absent).then(pl.lit(name)) for name, absent in fields.items())
    return pl.concat_str(named, separator=", ", ignore_nulls=True).replace("", None).alias("collect")
