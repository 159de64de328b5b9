"""All that the analysis computes, and the totals per host and per phase."""

from typing import NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.fits import Fits
from telemetry_assets.analyses.render.gpu import MEANS, GpuUse
from telemetry_assets.analyses.render.idle import Idle
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.render.speed import Verdict
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.signals.clocks import seconds_between


class Render(NamedTuple):
    """`tasks` has the log's columns and the GPU's. `spans` are from `timed_spans`; `phases` cover all trials.

    `unused_gpus` says why no GPU reading was used, if none was.
    """

    log: Log
    idle: Idle
    verdicts: list[Verdict]
    spans: pl.DataFrame
    stalls: pl.DataFrame
    gpus: GpuUse
    fits: dict[str, Fits]
    tasks: pl.DataFrame
    hosts: pl.DataFrame
    phases: pl.DataFrame
    entities: pl.DataFrame
    gpu_idle_percent: float
    unused_gpus: str | None
    what_if: pl.DataFrame

    @property
    def makespans(self) -> np.ndarray:
        span = seconds_between(pl.col("start").min(), pl.col("stop").max())
        return self.tasks.group_by("trial", maintain_order=True).agg(seconds=span)["seconds"].to_numpy()

    @property
    def hosts_named(self) -> bool:
        """Without host names, the log does not say which host waited."""
        return (self.tasks["host"] != UNKNOWN).any()


def host_table(log: Log, idle: Idle, verdicts: list[Verdict], gpus: GpuUse) -> pl.DataFrame:
    """`render_hosts`, with `worker`."""
    hosts = log.tasks.group_by("worker", maintain_order=True).agg(
        pl.col("trial", "host").first(), tasks=pl.len(), mean_seconds=pl.col("seconds").mean()
    )
    schema = {"worker": pl.Int64, "effect": pl.Float64, "error": pl.Float64, "slow": pl.Boolean}
    measured = (verdict.speeds.hosts.select(*schema) for verdict in verdicts if verdict.speeds.comparable)
    hosts = hosts.join(pl.concat([pl.DataFrame(schema=schema), *measured]), on="worker", how="left")
    per_metric = {name: pl.col("mean").filter(quantity=metric).first() for metric, name in MEANS.items()}
    hosts = hosts.join(gpus.by_host().group_by("worker").agg(**per_metric), on="worker", how="left")
    group = pl.when("slow").then(pl.lit("slow")).when(~pl.col("slow")).then(pl.lit("fast"))
    return (
        hosts.join(idle.hosts, on="worker")
        .with_columns(
            speed_group=pl.when(pl.col("slow").any().over("trial")).then(group),
            slowdown_percent=100 * (pl.col("effect").exp() - 1),
            slowdown_error_percent=100 * pl.col("effect").exp() * pl.col("error"),
        )
        .sort("worker")
    )


def phase_statistics(log: Log, *by: str) -> pl.DataFrame:
    """The columns of `render_phases`, for each phase and value of the task columns `by`."""
    seconds = pl.col("seconds")
    phases = log.with_task(log.phases, "trial")
    task_time = log.tasks.select(*by, total="span_seconds").group_by(*by, _all=pl.lit(0)).sum()
    return (
        phases.group_by(*by, "phase", maintain_order=True)
        .agg(
            tasks=pl.len(),
            mean_seconds=seconds.mean(),
            min_seconds=seconds.min(),
            median_seconds=seconds.median(),
            p99_seconds=seconds.quantile(0.99, "linear"),
            max_seconds=seconds.max(),
            own_seconds=pl.col("own_seconds").sum(),
        )
        .with_columns(_all=pl.lit(0))
        .join(task_time, on=(*by, "_all"), maintain_order="left")
        .with_columns(
            inside=pl.col("phase").replace_strict(log.inside, return_dtype=pl.String),
            share=(pl.col("own_seconds") / pl.col("total")).round(12).fill_nan(None),
        )
        .sort("own_seconds", "phase", descending=True)
    )
