"""How long jobs waited, and whether their partition was full meanwhile.

Accounting does not state a partition's size, so the most that its jobs ever held at once stands in for it.
"""

import numpy as np
import polars as pl

from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.schemas.jobs import UNTIL

PLACE = ("cluster", "partition")
RESOURCES = ("cpus", "gpus", "memory_bytes")
# With fewer jobs, their peak says nothing about the partition's size.
MIN_JOBS = 50

_FULL_SHARE = 0.9
_CPU_CLASSES = {1: "1 CPU", 8: "2-8 CPUs", 64: "9-64 CPUs", 512: "65-512 CPUs", np.inf: "over 512 CPUs"}
_GPU_CLASSES = {1: "1 GPU", 4: "2-4 GPUs", np.inf: "over 4 GPUs"}
_SIZES = pl.Enum([*_CPU_CLASSES.values(), *_GPU_CLASSES.values(), "unknown"])


def _size() -> pl.Expr:
    classes = (
        pl.when(pl.col(name) > 0, pl.col(name) <= most).then(pl.lit(label, _SIZES))
        for name, labels in (("gpus", _GPU_CLASSES), ("cpus", _CPU_CLASSES))
        for most, label in labels.items()
    )
    return pl.coalesce(*classes, pl.lit("unknown", _SIZES))


def timeline(jobs: pl.LazyFrame, *columns: str | pl.Expr) -> pl.DataFrame:
    """The jobs that ran, with `submit`, `ready`, `start` and `stop` in seconds, and what they held."""
    ready = pl.max_horizontal("submit", "eligible").clip(upper_bound=pl.col("start"))
    times = {"submit": pl.col("submit"), "ready": ready, "start": pl.col("start"), "stop": UNTIL}
    return (
        jobs.filter(pl.col("start").is_not_null())
        .select(
            *columns,
            "wait_seconds",
            pl.col(RESOURCES).fill_null(0),
            **{name: time.to_physical() / 1e6 for name, time in times.items()},
        )
        .with_columns(pl.col("stop").fill_null(pl.col("start")))
        .collect()
    )


def _full_seconds(jobs: pl.DataFrame) -> np.ndarray:
    """For each job, the part of its wait in which a resource that it needs was nearly all held, or too scarce."""
    moments = np.concatenate([jobs["stop"].to_numpy(), jobs["start"].to_numpy()])
    order = np.argsort(moments, kind="stable")
    moments, count = moments[order], jobs.height
    in_use = {
        name: np.concatenate([-(needs := jobs[name].to_numpy()), needs])[order].cumsum() for name in RESOURCES
    }
    at_start = np.empty(2 * count, np.int64)
    at_start[order] = np.arange(2 * count)
    lengths, full_seconds = np.diff(moments), np.zeros(count)
    for same in jobs.select("size", "submit", *RESOURCES).with_row_index("row").partition_by("size"):
        full = np.zeros(len(moments), bool)
        for name, held in in_use.items():
            if (need := same.select(pl.median(name)).item()) > 0:
                full |= held > min(_FULL_SHARE * held.max(), held.max() - need)
        so_far = np.concatenate([[0], (lengths * full[:-1]).cumsum()])
        rows = same["row"].to_numpy()
        full_seconds[rows] = so_far[at_start[count + rows]] - np.interp(
            same["submit"].to_numpy(), moments, so_far
        )
    return full_seconds


def wait_figures(wait: pl.Expr) -> dict[str, pl.Expr]:
    return {
        "jobs": wait.count(),
        "median_wait_seconds": wait.median(),
        "p90_wait_seconds": wait.quantile(0.9, "linear"),
    }


def wait_tables(jobs: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`job_waits`, and the same for whole partitions, from the most `waited_seconds` down."""
    ran = timeline(jobs.lazy(), *PLACE, _size().alias("size"))
    parts = [ran.clear().with_columns(full=pl.lit(None, pl.Float64))]
    for part in ran.partition_by(PLACE) if ran["wait_seconds"].count() else ():
        known = part.height >= MIN_JOBS and (part["cpus"] + part["gpus"] > 0).any()
        parts.append(part.with_columns(full=pl.lit(_full_seconds(part) if known else None, pl.Float64)))
    waited, wait = pl.concat(parts).drop_nulls("wait_seconds"), pl.col("wait_seconds")
    figures = wait_figures(wait) | {
        "waited_seconds": wait.sum(),
        "full_percent": (100 * known_sum("full") / wait.sum()).fill_nan(None).clip(0, 100),
    }
    return (
        waited.group_by(*PLACE, "size").agg(**figures).sort(*PLACE, "size").cast({"size": pl.String}),
        waited.group_by(PLACE).agg(**figures).sort("waited_seconds", *PLACE, descending=[True, False, False]),
    )
