"""Each pod's namespace, its life, and the CPU time that it took."""

import polars as pl

from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.catalogue.identity import ROLES
from telemetry_assets.signals.clocks import seconds_between
from telemetry_assets.storage.experiment import Experiment


def gpu_holders(series: pl.DataFrame) -> pl.DataFrame:
    """The signals that say which pod holds a GPU, with that pod and its namespace.

    The pod came and went between two readings, so its `start` and `stop` lie half of the card's cadence further out.
    """
    cadence = pl.col("cadence_seconds").median().over("trial", "entity").fill_null(0)
    half = (cadence * 5e5).cast(pl.Int64).cast(pl.Duration("us"))
    series = series.with_columns(start=pl.col("start") - half, stop=pl.col("stop") + half)
    namespace, name = (pl.col("qualifiers").str.json_path_match(f"$.{key}") for key in ("namespace", "pod"))
    scoped = pl.concat_str(namespace, name, separator="/", ignore_nulls=True)
    plain = name.is_in(series.filter(pl.col("kind") == "pod")["entity"].implode()) | (
        namespace.n_unique().over(name) == 1
    )
    return series.filter(pl.col("quantity") == "gpu_allocated", name.is_not_null()).with_columns(
        pod=pl.when(plain).then(name).otherwise(scoped), namespace=namespace
    )


def pod_lives(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    """trial, host, pod, namespace, start, stop and cpu_hours (used), from rows of `series`."""
    labels = experiment.table("entities").filter(kind="pod").select("trial", "entity", "labels")
    stated = pl.coalesce(pl.col("labels").str.json_path_match(f"$.{name}") for name in ROLES["namespace"])
    own = series.filter(kind="pod").join(labels, on=("trial", "entity"))
    hours = (seconds_between(pl.col("start"), pl.col("stop")) - pl.col("lost_seconds").fill_null(0)) / 3600
    cores = pl.when(pl.col("quantity") == "pod_cpu_cores").then("mean")
    rows = [own.with_columns(pod="entity", namespace=stated, cpu_hours=cores * hours), gpu_holders(series)]
    return (
        pl.concat(rows, how="diagonal")
        .group_by("trial", "host", "pod")
        .agg(pl.min("namespace", "start"), pl.max("stop"), cpu_hours=known_sum("cpu_hours"))
    )
