"""Features that an entity takes from the things that it shares with others."""

import polars as pl
import polars.selectors as cs

from telemetry_assets.analyses.shared.features import KEY, entity_labels
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.storage.experiment import Experiment

MEMORY = cs.matches(r"^node_memory_((free|available)_bytes_(sd|step_|cv)|.*_share$)")
_POWER = cs.matches(r"^((platform|package|dram|accelerator)_power_watts|node_cpu_temperature)")
_GPU = cs.matches(r"^gpu_(utilization|memory|power_watts|temperature|gtt|\w+_clock)")
_ON_HOST = ("trial", "host")


def with_memory_shares(nodes: pl.DataFrame, experiment: Experiment) -> pl.DataFrame:
    """Add the figures that do not grow with the size of the machine."""
    free, available = (f"node_memory_{name}_bytes_mean" for name in ("free", "available"))
    totals = experiment.find("node_memory_total_bytes").group_by("trial", "entity").agg(_total=pl.max("mean"))
    nodes = nodes.join(totals, on=("trial", "entity"), how="left", maintain_order="left")
    shares = {
        "node_memory_available_bytes_cv": pl.col("node_memory_available_bytes_sd") / pl.col(available),
        "node_memory_used_share": 1 - pl.col(free) / pl.col("_total"),
        "node_memory_active_share": 1 - pl.col(available) / pl.col("_total"),
        "node_memory_reclaimable_share": (pl.col(available) - pl.col(free)) / pl.col("_total"),
    }
    possible = {
        name: share for name, share in shares.items() if set(share.meta.root_names()) <= set(nodes.columns)
    }
    return nodes.with_columns(**possible).drop("_total")


def from_node(entities: pl.DataFrame, nodes: pl.DataFrame, features: cs.Selector) -> pl.DataFrame:
    shared = nodes.select(*_ON_HOST, features).unique(_ON_HOST, keep="first")
    return entities.join(shared, on=_ON_HOST, how="left", maintain_order="left")


def with_gpu_means(nodes: pl.DataFrame, gpus: pl.DataFrame) -> pl.DataFrame:
    """Add the mean over a host's GPUs. A host that only its GPUs report gets a row too."""
    means = gpus.filter(pl.col("host") != UNKNOWN).group_by(_ON_HOST).agg(_GPU.mean().round_sig_figs(10))
    both = nodes.join(means, on=_ON_HOST, how="full", coalesce=True, suffix="_of_gpus")
    return both.with_columns(entity=pl.coalesce("entity", "host")).unique(KEY[:2], keep="first")


def for_threads(
    threads: pl.DataFrame, hwts: pl.DataFrame, nodes: pl.DataFrame, gpus: pl.DataFrame, experiment: Experiment
) -> pl.DataFrame:
    """Add what a thread is, and the features of its usual CPU, its node and its process's GPUs."""
    lives = experiment.find(kind="lwp").group_by(KEY).agg(seconds=pl.max("stop") - pl.min("start"))
    cpus = hwts.join(entity_labels(experiment, "hwt", "cpu"), on=KEY).drop("entity", MEMORY)
    cpus = cpus.with_columns(pl.col("cpu").cast(pl.Int64, strict=False)).unique((*_ON_HOST, "cpu"))
    threads = (
        threads.join(entity_labels(experiment, "lwp", "rank", "role", "gpus"), on=KEY, how="left")
        .join(lives.with_columns(pl.col("seconds").dt.total_seconds(fractional=True)), on=KEY, how="left")
        .join(_usual_cpus(experiment), on=KEY, how="left")
        .join(cpus, on=(*_ON_HOST, "cpu"), how="left")
    )
    used = threads.select(*_ON_HOST, "gpus").unique().with_columns(gpu=pl.col("gpus").str.split(","))
    cards = gpus.join(entity_labels(experiment, "gpu", "gpu"), on=KEY)
    means = used.explode("gpu").join(cards, on=(*_ON_HOST, "gpu")).group_by(*_ON_HOST, "gpus")
    threads = from_node(threads, nodes, MEMORY | _POWER)
    return threads.join(means.agg(_GPU.mean().round_sig_figs(10)), on=(*_ON_HOST, "gpus"), how="left").drop(
        "gpus"
    )


def _usual_cpus(experiment: Experiment) -> pl.DataFrame:
    series = experiment.find("lwp_processor")
    counts = [
        experiment.readings(batch).group_by("series", "value").len() for batch in experiment.batches(series)
    ]
    empty = pl.DataFrame(schema={"series": pl.Int64, "value": pl.Float64, "len": pl.UInt32})
    usual = (
        pl.concat([empty, *counts], how="vertical_relaxed")
        .sort("len", "value", descending=[True, False])
        .group_by("series")
        .agg(cpu=pl.first("value").cast(pl.Int64, strict=False), cpu_share=pl.first("len") / pl.sum("len"))
    )
    return series.join(usual, on="series").select(*KEY, "cpu", "cpu_share").unique(KEY, keep="first")
