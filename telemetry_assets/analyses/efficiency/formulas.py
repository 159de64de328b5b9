"""What one reading says about a GPU's work. Power is a proxy for it, and no more than that."""

import polars as pl

from telemetry_assets.catalogue import gpu_models

CLASSES = ("Efficient", "Moderate", "Inefficient", "Bottlenecked", "Idle")
CLASS = pl.Enum(CLASSES)

# A monitoring call alone can show as a few percent.
_NOTHING_BELOW_PERCENT = 5
# Utilization is sampled, so a card that serves requests reads zero now and then, and training pauses between
# steps. A card has no work only in a quiet spell that lasts, or that fills half of its recording.
_MIN_SPELL_SECONDS, _MIN_SPELL_READINGS, _LONG_SPELL_SECONDS = 600, 20, 3600
_MAX_SPELL_PERCENT = 2

_utilization, _pif = pl.col("utilization_percent"), pl.col("pif")


def _class() -> pl.Expr:
    busy = _utilization >= gpu_models.BUSY_FROM_PERCENT
    return (
        pl.when(_utilization < gpu_models.IDLE_BELOW_PERCENT)
        .then(pl.lit("Idle", CLASS))
        .when(_utilization.is_null() | _pif.is_null())
        .then(None)
        .when(busy & (_pif >= gpu_models.EFFICIENT_FROM_PIF))
        .then(pl.lit("Efficient", CLASS))
        .when(busy & (_pif < gpu_models.BOTTLENECKED_BELOW_PIF))
        .then(pl.lit("Bottlenecked", CLASS))
        .when((_utilization >= gpu_models.MODERATE_FROM_PERCENT) & (_pif >= gpu_models.MODERATE_FROM_PIF))
        .then(pl.lit("Moderate", CLASS))
        .otherwise(pl.lit("Inefficient", CLASS))
    )


def with_spells(readings: pl.DataFrame) -> pl.DataFrame:
    """Add `workless` to readings that are in the order of `gpu` and time."""
    quiet = _utilization < _NOTHING_BELOW_PERCENT
    known = readings.select("gpu", "seconds", _utilization, quiet=quiet).with_row_index().drop_nulls("quiet")
    seconds = pl.col("seconds").sum()
    lasts = ((seconds >= _MIN_SPELL_SECONDS) & (pl.len() >= _MIN_SPELL_READINGS)) | (
        seconds >= _LONG_SPELL_SECONDS
    )
    lasts |= 2 * pl.len() >= pl.col("of_gpu").first()
    workless = (
        known.with_columns(spell=pl.struct("gpu", "quiet").rle_id(), of_gpu=pl.len().over("gpu"))
        .filter("quiet")
        .filter((lasts & (_utilization.mean() <= _MAX_SPELL_PERCENT)).over("spell"))
    )
    flags = pl.repeat(False, readings.height, eager=True).scatter(workless["index"], True)
    return readings.with_columns(workless=flags)


def with_efficiency(readings: pl.DataFrame) -> pl.DataFrame:
    """Add the power intensity, what follows from it, and the memory pressure."""
    used = pl.col("memory_used_bytes")
    total = pl.coalesce("memory_total_bytes", used + pl.col("memory_free_bytes"))
    return readings.with_columns(
        pif=(pl.col("power_watts") / pl.col("power_limit_watts")).clip(0, 1)
    ).with_columns(
        _class().alias("class"),
        rfu_percent=100 * _pif,
        realized_tflops=pl.col("achievable_tflops") * _pif,
        gap_percent=_utilization - 100 * _pif,
        memory_pressure_percent=pl.when((total > 0) & (used <= total)).then(100 * used / total),
        parked=(_utilization < _NOTHING_BELOW_PERCENT) & (used >= gpu_models.HELD_FROM_BYTES),
    )
