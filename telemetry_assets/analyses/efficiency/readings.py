"""Brings a GPU's signals, which may be read at different moments, together into one row per reading."""

from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.efficiency.formulas import with_efficiency, with_spells
from telemetry_assets.analyses.efficiency.hosts import with_hosts
from telemetry_assets.analyses.efficiency.limiter import with_limiters
from telemetry_assets.analyses.efficiency.stalls import with_stalls
from telemetry_assets.analyses.shared.holding import held_seconds
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.storage.experiment import Experiment

_BESIDE = {
    "gpu_memory_used_bytes": "memory_used_bytes",
    "gpu_memory_free_bytes": "memory_free_bytes",
    "gpu_tensor_activity_percent": "tensor_activity_percent",
    "gpu_engine_activity_percent": "engine_activity_percent",
    "gpu_sm_activity_percent": "sm_activity_percent",
    "gpu_dram_activity_percent": "dram_activity_percent",
    "gpu_memory_activity_percent": "memory_activity_percent",
    "gpu_nvlink_transmit_bytes_per_second": "nvlink_sent",
    "gpu_nvlink_receive_bytes_per_second": "nvlink_received",
    "gpu_nvlink_bytes_per_second": "nvlink_both",
    "gpu_pcie_transmit_bytes_per_second": "pcie_sent",
    "gpu_pcie_receive_bytes_per_second": "pcie_received",
    "gpu_throttled_ratio": "throttled",
    "gpu_power_capped_ratio": "power_capped",
}
# These seldom change, so a reading holds until the next, however late that comes.
_SLOW_CHANGING = {
    "gpu_power_limit_watts": "power_limit_watts",
    "gpu_memory_total_bytes": "memory_total_bytes",
}
QUANTITIES = ("gpu_utilization_percent", "gpu_power_watts", "gpu_allocated", *_BESIDE, *_SLOW_CHANGING)

# Instant queries that were made one after another describe the same moment.
_TOGETHER_SECONDS = 60.0
_KEY = ("gpu", "time")
_NO_READINGS = pl.DataFrame(
    schema={"time": UTC_TIME, "value": pl.Float64, "signal": pl.UInt32, "gpu": pl.UInt32, "reach": pl.Float64}
)


class Batch(NamedTuple):
    """`holdings` has one row per holder and reading: its `row`, the `namespace`, `pod` and `part`."""

    readings: pl.DataFrame
    holdings: pl.DataFrame
    stalls: pl.DataFrame


def one_signal_each(series: pl.DataFrame, cards: pl.DataFrame) -> pl.DataFrame:
    """Number the signals by GPU. Where qualifiers split a quantity, the longest signal is used."""
    numbered = series.join(cards.select("trial", "entity", "gpu"), on=["trial", "entity"])
    ordered = numbered.sort("gpu", "quantity", "samples", "series", descending=[False, False, True, False])
    return ordered.filter(
        (pl.col("quantity") == "gpu_allocated") | pl.struct("gpu", "quantity").is_first_distinct()
    ).with_columns(reach=(pl.col("cadence_seconds") / 2).fill_null(_TOGETHER_SECONDS))


def _load(experiment: Experiment, series: pl.DataFrame, quantity: str) -> pl.DataFrame:
    """signal, gpu, time, value and `reach`, the seconds to either side for which a reading is valid."""
    wanted = series.filter(pl.col("quantity") == quantity).sort("series")
    if wanted.is_empty():
        return _NO_READINGS
    readings = experiment.readings(wanted)
    signal = readings["series"].rle_id()
    readings = readings.select("time", "value", *wanted.select("signal", "gpu", "reach")[signal])
    in_order = wanted["gpu"].is_sorted() and wanted["gpu"].is_unique().all()
    return readings if in_order else readings.sort(_KEY, maintain_order=True)


def _nearest(rows: pl.DataFrame, other: pl.DataFrame, column: str) -> pl.Series:
    """For each row, `column` of the same GPU's nearest row in `other`, if that is within its reach."""
    if other.is_empty() or rows.is_empty():
        return pl.repeat(None, rows.height, dtype=other.schema[column], eager=True)
    if rows.select(_KEY).equals(other.select(_KEY)):
        return other[column]
    other = other.select(*_KEY, column, "reach", at="time")
    joined = rows.select(_KEY).join_asof(
        other, on="time", by="gpu", strategy="nearest", check_sortedness=False
    )
    distance = (pl.col("time") - pl.col("at")).dt.total_microseconds().abs() / 1e6
    return joined.select(pl.when(distance <= pl.col("reach")).then(column)).to_series()


def _last_reported(rows: pl.DataFrame, other: pl.DataFrame) -> pl.Series:
    """For each row, the value last reported; before the first report, that one's."""
    if other.is_empty():
        return pl.repeat(None, rows.height, dtype=pl.Float64, eager=True)
    changes = other.filter(((pl.col("gpu").diff() != 0) | (pl.col("value").diff() != 0)).fill_null(True))
    first = pl.when(pl.col("gpu").is_first_distinct()).then(rows["time"].min()).otherwise("time")
    changes = changes.select("gpu", "value", time=pl.min_horizontal(first, "time"))
    return rows.select(_KEY).join_asof(changes, on="time", by="gpu", check_sortedness=False)["value"]


def _moments(utilization: pl.DataFrame, power: pl.DataFrame) -> pl.DataFrame:
    """A row for each reading of utilization, and for each reading of power that has none near it."""
    rows = utilization.rename({"value": "utilization_percent"}).with_columns(
        power_watts=_nearest(utilization, power, "value")
    )
    alone = power.filter(_nearest(power, utilization, "value").is_null())
    if alone.is_empty():
        return rows
    # Where power is read less often, a reading that a row has taken is not a moment of its own.
    taken = _nearest(utilization, power.with_columns(own="time"), "own")
    alone = alone.join(utilization.select("gpu", time=taken), on=_KEY, how="anti")
    return pl.concat([rows, alone.rename({"value": "power_watts"})], how="diagonal").sort(_KEY)


def _holdings(rows: pl.DataFrame, allocated: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    names = {
        label: pl.col("qualifiers").str.json_path_match(f"$.{label}").fill_null(UNKNOWN)
        for label in ("namespace", "pod")
    }
    holders = series.select("signal", **names).sort("namespace", "pod", "signal")
    holder = holders["signal"].arg_sort().gather(allocated["signal"])
    placed = pl.DataFrame({"row": _nearest(allocated, rows, "row"), "holder": holder}).drop_nulls()
    if not placed.select((pl.col("row").diff() > 0).all()).item():
        placed = placed.unique().sort("row", "holder")
    sharing = placed["row"].rle().struct.field("len").gather(placed["row"].rle_id())
    return placed.select(
        "row", *holders.select(*names).cast(pl.Categorical)[placed["holder"]], holders=sharing
    )


def read_batch(
    experiment: Experiment, series: pl.DataFrame, cards: pl.DataFrame, hosts: pl.DataFrame
) -> Batch:
    """The readings of some GPUs, in the order of `gpu` and time, with their efficiency and limiter."""
    series = series.with_row_index("signal")

    def load(quantity: str) -> pl.DataFrame:
        return _load(experiment, series, quantity)

    def of_signal(name: str) -> pl.Expr:
        return pl.lit(series[name]).gather(pl.col("signal"))

    rows = _moments(load("gpu_utilization_percent"), load("gpu_power_watts")).with_row_index("row")
    holdings = _holdings(rows, load("gpu_allocated"), series)
    rows = rows.with_columns(
        *(_nearest(rows, load(quantity), "value").alias(name) for quantity, name in _BESIDE.items()),
        *(_last_reported(rows, load(quantity)).alias(name) for quantity, name in _SLOW_CHANGING.items()),
        *(cards[name].gather(rows["gpu"]) for name in ("registry_watts", "achievable_tflops")),
        seconds=held_seconds("gpu", of_signal("cadence_seconds"), of_signal("staleness_seconds")),
    )
    first_holders = holdings.filter(pl.col("row").ne_missing(pl.col("row").shift()))
    rows = rows.join(first_holders, on="row", how="left", maintain_order="left").with_columns(
        pl.col("throttled", "power_capped") > 0,
        pl.col("holders").fill_null(0),
        power_limit_watts=pl.coalesce("power_limit_watts", "registry_watts"),
        nvlink_bytes_per_second=pl.coalesce("nvlink_sent", "nvlink_received", pl.col("nvlink_both") / 2),
        # Input only comes in, so what also goes out is an exchange.
        pcie_bytes_per_second=pl.when(pl.col("pcie_sent").is_not_null()).then(
            pl.min_horizontal("pcie_sent", "pcie_received")
        ),
    )
    rows = rows.drop("nvlink_sent", "nvlink_received", "nvlink_both", "pcie_sent", "pcie_received")
    rows, stalls = with_stalls(with_spells(with_efficiency(rows)), cards)
    return Batch(with_limiters(with_hosts(rows, experiment, hosts, cards)), holdings, stalls)
