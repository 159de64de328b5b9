"""The waits with more nodes, or with requests cut to their use, from a replay of each partition."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.jobs.rules import BUSY_CORES, MARGIN, rules
from telemetry_assets.analyses.jobs.tables import WHAT_IF
from telemetry_assets.analyses.jobs.waits import MIN_JOBS, PLACE, RESOURCES, timeline, wait_figures
from telemetry_assets.analyses.shared.replay import peak_use, replay
from telemetry_assets.settings.jobs import JobSettings
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import count, percent

REAL, REPLAYED, TRIMMED = "real", "replayed", "requests cut to use"
_MORE_NODES = (0.1, 0.25, 0.5)

# The replay takes one job at a time, so it is kept to the partitions that wait most and to their latest jobs.
_MAX_PARTITIONS, _MAX_JOBS = 6, 20_000
_MIN_MEAN_WAIT_SECONDS = 60


def _trimmed(settings: JobSettings) -> list[pl.Expr]:
    """What each job would hold if it followed the findings' advice."""
    has = {rule.code: rule.applies for rule in rules(settings)}
    cpus = (
        pl.when(has["serial_jobs"])
        .then(1)
        .when(has["low_cpu_jobs"] | has["idle_node_jobs"])
        .then((BUSY_CORES * MARGIN).ceil().clip(lower_bound=1))
    )
    gpus = pl.when(has["idle_gpu_jobs"]).then(pl.col("gpus") - pl.coalesce("idle_gpus", "gpus"))
    memory = pl.when(has["excess_memory"]).then(pl.col("needed_memory_bytes") * MARGIN)
    return [
        pl.min_horizontal(name, less).fill_null(0).alias(f"trimmed_{name}")
        for name, less in zip(RESOURCES, (cpus, gpus, memory), strict=True)
    ]


def _larger(nodes: int) -> dict[str, float]:
    """Each scenario's factor on the partition's size. Without node lists, the number of its nodes is unknown."""
    if not nodes:
        return {f"{percent(share)} more nodes": 1 + share for share in _MORE_NODES}
    return {
        count(more, "more node"): 1 + more / nodes
        for more in (math.ceil(share * nodes) for share in _MORE_NODES)
    }


def _scenarios(ran: pl.DataFrame, nodes: int, max_error: float) -> Iterator[dict[str, Any]]:
    """`ran` is sorted by start."""
    capacity = peak_use(ran["start"].to_numpy(), ran["stop"].to_numpy(), ran.select(RESOURCES).to_numpy())
    # Earlier jobs that still run when the replay opens keep their real starts, and are not scored.
    opens = ran["start"][-_MAX_JOBS] if ran.height > _MAX_JOBS else -np.inf
    scored = (pl.col("start") >= opens) & pl.col("wait_seconds").is_not_null()
    ran = ran.filter(pl.col("stop") >= opens).with_columns(
        scored=scored, ready=pl.when(scored).then(pl.col("ready").clip(lower_bound=opens)).otherwise("start")
    )
    ready, start, stop, submit, counts = (
        ran[name].to_numpy() for name in ("ready", "start", "stop", "submit", "scored")
    )
    needs, trimmed = (
        ran.select(prefix + name for name in RESOURCES).to_numpy() for prefix in ("", "trimmed_")
    )

    def row(scenario: str, starts: np.ndarray) -> dict[str, Any]:
        waits = pl.lit(pl.Series((starts - submit)[counts]))
        figures = (
            pl.DataFrame().select(**wait_figures(waits), mean_wait_seconds=waits.mean()).row(0, named=True)
        )
        return figures | {"scenario": scenario, "error_percent": error}

    replayed = replay(ready, stop - start, needs, capacity)
    error = 100 * np.abs(replayed - start)[counts].sum() / max(1, (start - ready)[counts].sum())
    yield row(REAL, start)
    yield row(REPLAYED, replayed)
    changes = {TRIMMED: (trimmed, capacity)} if (trimmed < needs).any() else {}
    changes |= {name: (needs, capacity * factor) for name, factor in _larger(nodes).items()}
    for name, change in changes.items():
        if error <= max_error:
            yield row(name, replay(ready, stop - start, *change))
        else:
            yield {"scenario": name, "jobs": int(counts.sum()), "error_percent": error}


def what_if(experiment: Experiment, jobs: pl.DataFrame, partitions: pl.DataFrame) -> pl.DataFrame:
    settings = experiment.settings.jobs
    queued = partitions.filter(
        pl.col("jobs") >= MIN_JOBS,
        pl.col("full_percent").is_not_null(),
        pl.col("waited_seconds") >= _MIN_MEAN_WAIT_SECONDS * pl.col("jobs"),
    )
    rows: list[dict[str, Any]] = []
    for place in queued.select(PLACE).head(_MAX_PARTITIONS).iter_rows(named=True):
        own = jobs.lazy().filter(*(pl.col(name).eq_missing(value) for name, value in place.items()))
        ran = timeline(own, *_trimmed(settings)).sort("start", "stop", maintain_order=True)
        stays = (
            experiment.scan("spans")
            .filter(kind="job")
            .join(own.select("job", "start").tail(_MAX_JOBS * 5), on=("job", "start"), how="semi")
        )
        nodes = stays.select(pl.col("host").n_unique()).collect(engine="streaming").item()
        rows += (place | row for row in _scenarios(ran, nodes, settings.max_replay_error_percent))
    return WHAT_IF.from_rows(rows)
