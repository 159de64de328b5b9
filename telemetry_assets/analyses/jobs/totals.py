"""Sums over jobs. A group's efficiency divides sums, and leaves out the jobs whose use is unknown."""

from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.settings.jobs import JobSettings

DIMENSIONS = ("user", "account", "partition")
UNUSED_CPU_HOURS = (pl.col("cpu_hours") - pl.col("used_cpu_hours")).clip(lower_bound=0)
UNUSED_GPU_HOURS = pl.col("gpu_hours") * (1 - pl.col("gpu_percent") / 100)


class Batch(NamedTuple):
    """`partitions` are `waits` over all sizes. `roofs` has the peaks of each kind of node."""

    jobs: pl.DataFrame
    usage: pl.DataFrame
    waste: pl.DataFrame
    waits: pl.DataFrame
    partitions: pl.DataFrame
    what_if: pl.DataFrame
    suspects: pl.DataFrame
    roofs: pl.DataFrame
    settings: JobSettings


def sums(jobs: pl.DataFrame, *by: str) -> pl.DataFrame:
    """The figures of `job_usage` for each group, or for all jobs, and the `judged_cpu_hours` whose use is known."""
    seconds = pl.col("seconds")
    shares = {
        "cpu_percent": (100 * pl.col("used_cpu_hours"), pl.col("cpu_hours")),
        "memory_percent": (100 * pl.col("used_memory_bytes") * seconds, pl.col("memory_bytes") * seconds),
        "gpu_percent": (pl.col("gpu_percent") * pl.col("gpu_hours"), pl.col("gpu_hours")),
        "time_limit_percent": (
            pl.col("time_limit_percent") * pl.col("time_limit_seconds"),
            pl.col("time_limit_seconds"),
        ),
    }
    amounts = {name: pl.col(name) for name in ("cpu_hours", "gpu_hours", "kwh")} | {
        "unused_cpu_hours": UNUSED_CPU_HOURS,
        "unused_gpu_hours": UNUSED_GPU_HOURS,
        "estimated_kwh": pl.col("kwh") * (pl.col("energy_source") == "estimate"),
    }
    for name, (part, whole) in shares.items():
        known = part.is_not_null() & whole.is_not_null()
        amounts |= {name: pl.when(known).then(part), f"{name}_of": pl.when(known).then(whole)}
    rows, totals = jobs.lazy().select(*by, **amounts), [known_sum(name).alias(name) for name in amounts]
    summed = rows.group_by(by).agg(*totals, jobs=pl.len()) if by else rows.select(*totals, jobs=pl.len())
    return summed.with_columns(
        *((pl.col(name) / pl.col(f"{name}_of")).fill_nan(None) for name in shares),
        judged_cpu_hours="cpu_percent_of",
    ).collect()


def usage_table(jobs: pl.DataFrame) -> pl.DataFrame:
    parts = (
        sums(jobs, name).rename({name: "name"}).with_columns(dimension=pl.lit(name)) for name in DIMENSIONS
    )
    return pl.concat(parts).sort("cpu_hours", "name", descending=[True, False], nulls_last=True)
