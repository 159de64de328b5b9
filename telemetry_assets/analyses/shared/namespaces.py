"""Each pod's namespace, its life, and the CPU and GPU time that it took."""

import polars as pl

from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.catalogue.identity import ROLES
from telemetry_assets.signals.clocks import seconds_between
from telemetry_assets.storage.experiment import Experiment


def gpu_holders(series: pl.DataFrame) -> pl.DataFrame:
    """The signals that say which pod holds a GPU, with that pod and its namespace."""
    namespace, name = (pl.col("qualifiers").str.json_path_match(f"$.{key}") for key in ("namespace", "pod"))
    scoped = pl.concat_str(namespace, name, separator="/", ignore_nulls=True)
    plain = name.is_in(series.filter(pl.col("kind") == "pod")["entity"].implode()) | (
        namespace.n_unique().over(name) == 1
    )
    return series.filter(pl.col("quantity") == "gpu_allocated", name.is_not_null()).with_columns(
        pod=pl.when(plain).then(name).otherwise(scoped), namespace=namespace
    )


def pod_lives(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    """trial, host, pod, namespace, start, stop, cpu_hours (used) and gpu_hours (held), from rows of `series`."""
    labels = experiment.table("entities").filter(kind="pod").select("trial", "entity", "labels")
    stated = pl.coalesce(pl.col("labels").str.json_path_match(f"$.{name}") for name in ROLES["namespace"])
    own = series.filter(kind="pod").join(labels, on=("trial", "entity"))
    hours = (seconds_between(pl.col("start"), pl.col("stop")) - pl.col("lost_seconds").fill_null(0)) / 3600
    cores = pl.when(pl.col("quantity") == "pod_cpu_cores").then("mean")
    # Pods that share a card divide its hours, so that these never pass the time for which it was watched.
    card = ("trial", "entity")
    watched = seconds_between(pl.col("start").min().over(card), pl.col("stop").max().over(card)) / 3600
    share = (watched / hours.sum().over(card)).fill_nan(1).clip(upper_bound=1)
    rows = [
        own.with_columns(pod="entity", namespace=stated, cpu_hours=cores * hours),
        gpu_holders(series).with_columns(gpu_hours=hours * share),
    ]
    return (
        pl.concat(rows, how="diagonal")
        .group_by("trial", "host", "pod")
        .agg(
            pl.min("namespace", "start"),
            pl.max("stop"),
            *(known_sum(name).alias(name) for name in ("cpu_hours", "gpu_hours")),
        )
    )
