"""Whether a GPU's host was short of CPU, disk or network, and how much it exchanged over InfiniBand."""

import polars as pl

from telemetry_assets.signals.clocks import on_one_clock
from telemetry_assets.storage.experiment import Experiment

WINDOW_SECONDS = 60

# For each quantity, the column that it feeds, and the value from which that resource is saturated.
_LEVELS = {
    "node_cpu_percent": ("cpu", 90),
    "node_cpu_pressure_percent": ("cpu", 50),
    "disk_busy_percent": ("disk", 90),
    "node_io_pressure_percent": ("disk", 25),
    "hwt_iowait_percent": ("disk", 15),
}
_TRAFFIC, _SPEED = "network_receive_bytes_per_second", "network_speed_bytes_per_second"
_FULL_LINK_SHARE = 0.8
_INFINIBAND = ("infiniband_receive_bytes_per_second", "infiniband_transmit_bytes_per_second")
_RESOURCES = ("disk", "network", "cpu")
_HOST = ("trial", "host")


def host_series(experiment: Experiment, gpu_series: pl.DataFrame) -> pl.DataFrame:
    """The signals of the GPUs' hosts, with the value of each that is `full`."""
    found = experiment.find(*_LEVELS, _TRAFFIC, *_INFINIBAND).join(gpu_series, on=_HOST, how="semi")
    of_gpu, quantity = pl.col("kind") == "gpu", pl.col("quantity")
    found = on_one_clock(pl.concat([gpu_series, found]), _HOST, of_gpu).filter(~of_gpu)
    links = (
        experiment.find(_SPEED).filter(pl.col("max") > 0).group_by("trial", "entity").agg(speed=pl.max("max"))
    )
    feeds = {name: column for name, (column, _) in _LEVELS.items()} | {_TRAFFIC: "network"}
    levels = {name: float(level) for name, (_, level) in _LEVELS.items()} | dict.fromkeys(_INFINIBAND, 1.0)
    return (
        found.join(links, on=("trial", "entity"), how="left", maintain_order="left")
        .with_columns(
            feeds=quantity.replace(feeds),
            full=quantity.replace_strict(levels, default=_FULL_LINK_SHARE * pl.col("speed")),
        )
        .drop_nulls("full")
    )


def _loads(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    """By `machine` and window: the `host_resource` that is saturated, and the InfiniBand traffic."""
    window = pl.col("time").dt.truncate(f"{WINDOW_SECONDS}s")
    load, quantity, feeds = pl.col("value"), pl.col("quantity"), pl.col("feeds")
    means = experiment.readings(series).group_by("series", window).agg(load.mean())
    facts = series.select("series", "machine", "quantity", "feeds", "full", "cadence_seconds")
    over_devices = (
        pl.when(quantity.first() == "hwt_iowait_percent")
        .then(load.mean())
        .when(quantity.first().is_in(_INFINIBAND))
        .then(load.sum())
        .otherwise(load.max())
    )
    loads = (
        means.join(facts, on="series")
        .with_columns(load / pl.col("full"))
        .group_by("machine", "time", "quantity", "feeds")
        .agg(pl.max("cadence_seconds"), value=over_devices)
    )
    # A busy disk or link also keeps the CPUs busy, so it comes first.
    full = (pl.when(((feeds == name) & (load >= 1)).any()).then(pl.lit(name)) for name in _RESOURCES)
    # Reads from storage go one way. An exchange between GPUs goes both.
    both_ways = pl.min_horizontal(load.filter(quantity == name).max() for name in _INFINIBAND)
    return (
        loads.group_by("machine", "time")
        .agg(
            host_resource=pl.coalesce(full),
            host_seen=feeds.is_in(_RESOURCES).any(),
            infiniband_bytes_per_second=both_ways,
            reach=pl.max("cadence_seconds").fill_null(0) + WINDOW_SECONDS,
        )
        .with_columns(pl.col("time") + pl.duration(seconds=WINDOW_SECONDS // 2))
        .sort("machine", "time")
    )


def with_hosts(
    readings: pl.DataFrame, experiment: Experiment, series: pl.DataFrame, cards: pl.DataFrame
) -> pl.DataFrame:
    """Add `host_resource`, `host_seen` and `infiniband_bytes_per_second`. `series` comes from `host_series`."""
    gpus = cards.select("gpu", *_HOST, machine=pl.col("gpu").min().over(_HOST))
    here = gpus.filter(pl.col("gpu").is_in(readings["gpu"].unique().implode()))
    series = series.join(here.drop("gpu").unique(), on=_HOST, maintain_order="left")
    if series.is_empty():
        return readings.with_columns(
            host_resource=pl.lit(None, pl.String),
            host_seen=False,
            infiniband_bytes_per_second=pl.lit(None, pl.Float64),
        )
    loads = pl.concat(_loads(experiment, batch) for batch in experiment.batches(series))
    joined = readings.select("time", machine=gpus["machine"].gather(readings["gpu"])).join_asof(
        loads.with_columns(at="time"), on="time", by="machine", strategy="nearest", check_sortedness=False
    )
    near = (pl.col("time") - pl.col("at")).dt.total_seconds().abs() <= pl.col("reach")
    return readings.hstack(
        joined.select(
            pl.when(near).then(pl.col("host_resource", "infiniband_bytes_per_second")),
            host_seen=(near & pl.col("host_seen")).fill_null(False),
        )
    )
