"""Stalls of multi-GPU jobs: one GPU falls behind, and the others spin in a collective until it arrives.

A GPU that spins reads near 100% utilization and draws little. Unrelated jobs can look like that by chance, so the
others' power must fall as the stall begins or rise as it ends, or stay as low as that of the GPU that they wait for.
"""

from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.catalogue.gpu_models import BOTTLENECKED_BELOW_PIF, BUSY_FROM_PERCENT
from telemetry_assets.schemas.table import UTC_TIME

_MIN_STEP_SECONDS = 0.5
_MIN_SECONDS, _LASTING_SECONDS = 2, 120
# Power is averaged over about a second, so its level before and after a stall is read this many steps away.
_EDGE_STEPS = 4
_MAX_GAP_SECONDS, _MAX_GAP_STEPS = 5, 3
_SPINNING_PERCENT, _GAPLESS_PERCENT, _STOPPED_PERCENT = 90, 97, 15
# The share of their working power under which the others wait, and under which one reading is enough to tell.
_WAITING_POWER, _PLAIN_WAITING_POWER = 0.7, 0.45
# How much more than the others a slow GPU draws, and how much more than it they may draw at its pace.
_SLOW_POWER_RATIO, _PACED_POWER_RATIO = 1.5, 1.2
_MIN_PEERS, _MIN_RECURRENCES = 3, 3
_MIN_CHECKPOINT_SECONDS, _MAX_INTERVAL_SPREAD = 5, 0.15
# A GPU that causes this share of its job's stalls is their cause, and not just the one whose turn it was.
_MAIN_SHARE = 0.6
# What Kubeflow, JobSet and StatefulSets put after the name of a job in those of its pods.
_REPLICA_SUFFIX = r"(-(master|worker|launcher|chief))?(-\d+)+(-[a-z0-9]{5})?$"

_STALL: dict[str, Any] = {"gpu": pl.UInt32, "start": UTC_TIME, "stop": UTC_TIME, "cause": pl.String}
_STALL |= {"gpus": pl.UInt32, "stopped": pl.Boolean, "members": pl.List(pl.UInt32)}
_STALL |= dict.fromkeys(("seconds", "lost_gpu_hours", "waiting_watts", "waiting_percent"), pl.Float64)
_NO_STALLS = pl.DataFrame(schema=_STALL)
_CELL = ("job", "cell")


def _cells(readings: pl.DataFrame) -> pl.DataFrame:
    """One row per job and step, with the GPU that is behind and the state of those that spin."""
    busy, watts = pl.col("utilization_percent"), pl.col("power_watts")
    # Readings are in order of GPU and time, and grouping runs of rows is many times faster than hashing keys.
    each = (
        readings.sort("job", maintain_order=True)
        .group_by(run=pl.struct(*_CELL, "gpu").rle_id().set_sorted(), maintain_order=True)
        .agg(pl.mean("utilization_percent", "power_watts", "pif"), pl.first(*_CELL, "gpu", "step", "named"))
        .with_columns(lags=busy < BUSY_FROM_PERCENT, spins=busy >= _SPINNING_PERCENT)
    )
    cells = each.group_by(_CELL).agg(
        pl.first("step", "named"),
        pl.sum("lags", "spins"),
        gpus=pl.len(),
        lowest=busy.min(),
        lowest_watts=watts.min(),
        highest_watts=watts.max(),
        peer_watts=pl.when("spins").then(watts).median(),
        peer_high_watts=pl.when("spins").then(watts).quantile(0.8, "lower"),
        peer_percent=pl.when("spins").then(busy).median(),
        peer_pif=pl.when("spins").then("pif").median(),
        least_busy=pl.col("gpu").get(busy.arg_min()),
        hardest_working=pl.col("gpu").get(watts.arg_max()),
    )
    gpus, spins, lags = pl.col("gpus"), pl.col("spins"), pl.col("lags")
    lagging = (lags > 0) & (2 * spins >= gpus) & (4 * (spins + lags) >= 3 * gpus)
    slow = (spins == gpus) & (gpus > _MIN_PEERS)
    slow &= pl.col("highest_watts") >= _SLOW_POWER_RATIO * pl.col("peer_watts")
    return cells.sort(_CELL).with_columns(
        lagging=lagging,
        uneven=lagging | slow.fill_null(False),
        gpu=pl.when(lagging).then("least_busy").otherwise("hardest_working"),
    )


def _stalled_cells(cells: pl.DataFrame) -> pl.DataFrame:
    """The cells of the episodes whose power shows that the others waited, with the share of their time `lost`."""
    step, uneven = pl.col("step"), pl.col("uneven")
    gap = pl.col("cell").diff() * step > pl.max_horizontal(_MAX_GAP_SECONDS, _MAX_GAP_STEPS * step)
    # All must have drawn much while they worked together, and nearly all must draw little now.
    together = pl.when(~uneven & (pl.col("lags") == 0)).then("lowest_watts")
    cells = cells.with_columns(together=together, stretch=gap.fill_null(False).cum_sum()).with_columns(
        episode=pl.struct("job", "uneven", "stretch").rle_id(),
        beside=pl.col("together").rolling_max(2 * _EDGE_STEPS + 1, min_samples=1, center=True).over("job"),
        usual=pl.col("together").quantile(0.75).over("job"),
    )
    steps, seconds = pl.len(), (pl.max("cell") - pl.min("cell") + 1) * step.first()
    working = pl.when(pl.col("beside").count() > 0).then(
        pl.min_horizontal(pl.max("beside"), pl.first("usual"))
    )
    left = pl.median("peer_high_watts") / working
    many = pl.median("spins") >= _MIN_PEERS
    lasting = (seconds >= _LASTING_SECONDS / 2) & (steps > _EDGE_STEPS)
    plain = many & (left <= _PLAIN_WAITING_POWER) & (pl.max("lowest") < _STOPPED_PERCENT)
    fell = (left <= _WAITING_POWER) & (seconds >= _MIN_SECONDS) & ((steps > 1) | plain)
    fell &= lasting | (pl.mean("lagging") >= 0.5)
    paced = lasting & many & (pl.mean("lagging") >= 0.5) & (pl.median("peer_percent") >= _GAPLESS_PERCENT)
    paced &= pl.median("peer_watts") <= _PACED_POWER_RATIO * pl.median("lowest_watts")
    paced &= pl.median("peer_pif") < BOTTLENECKED_BELOW_PIF
    episodes = (
        cells.filter(uneven)
        .group_by("job", "episode")
        .agg(
            stall=fell | paced,
            left=pl.median("peer_watts") / pl.median("highest_watts"),
            sure=many | pl.first("named"),
        )
        .filter("stall")
        # Two or three GPUs that only share a host may run unrelated jobs, so there it must happen again.
        .filter(pl.col("sure") | (pl.len().over("job") >= _MIN_RECURRENCES))
    )
    done = pl.when("lagging").then(pl.col("lowest") / pl.col("peer_percent")).otherwise("left")
    return cells.join(episodes.select("episode", "left"), on="episode", maintain_order="left").with_columns(
        lost=(1 - done.fill_null(1)).clip(0, 1)
    )


def _cause(own: pl.DataFrame, job_stalls: int) -> str:
    """Of the stalls in which a job waited for one and the same GPU, in the order of time."""
    seconds, step = own["seconds"].to_numpy(), own["step"][0]
    between = (own["first"].shift(-1) - own["last"] - 1).drop_nulls().to_numpy() * step
    if own.height >= _MIN_RECURRENCES and own["stopped"].sum() > own.height / 2:
        # Checkpoints come after a fixed amount of work, or by the clock.
        for intervals in (between, between + seconds[:-1]):
            usual = float(np.median(intervals))
            regular = np.mean(np.abs(intervals - usual) <= _MAX_INTERVAL_SPREAD * usual + step) >= 0.75
            apart = np.median(between) >= max(_MIN_CHECKPOINT_SECONDS, _EDGE_STEPS * step)
            if regular and apart and np.median(seconds) >= _MIN_CHECKPOINT_SECONDS:
                return "checkpoint"
    if job_stalls >= _MIN_RECURRENCES and own["share"][0] < _MAIN_SHARE:
        return "input_starvation"
    return "straggler" if own.height >= _MIN_RECURRENCES or seconds.sum() >= _LASTING_SECONDS else "unknown"


def _stalls(cells: pl.DataFrame, members: pl.DataFrame) -> pl.DataFrame:
    """An episode is one stall, put down to the GPU that was behind for most of it."""
    step = pl.col("step")
    # Where the GPUs take turns without a pause, each turn that follows a full stop is a stall of its own.
    alone = (pl.col("lags") == 1) & (pl.col("lowest") < _STOPPED_PERCENT)
    turn = pl.when(alone).then("gpu").forward_fill().backward_fill().over("episode")
    stalls = (
        cells.group_by("job", "episode", turn=turn.rle_id())
        .agg(
            pl.col("gpu").mode().min(),
            step.first(),
            pl.max("gpus"),
            first=pl.min("cell"),
            last=pl.max("cell"),
            lost=pl.mean("lost"),
            stopped=pl.median("lowest") < _STOPPED_PERCENT,
            waiting_watts=pl.median("peer_watts"),
            waiting_percent=pl.median("peer_percent"),
        )
        .with_columns(seconds=(pl.col("last") - pl.col("first") + 1) * step)
        .with_columns(share=pl.sum("seconds").over("job", "gpu") / pl.sum("seconds").over("job"))
        .sort("job", "first")
    )
    sizes = dict(stalls.group_by("job").len().rows())
    causes = (
        own.with_columns(cause=pl.lit(_cause(own, sizes[own["job"][0]])))
        for own in stalls.partition_by("job", "gpu")
    )
    return (
        pl.concat(causes)
        .join(members.group_by("job").agg(members=pl.col("gpu").unique().sort()), on="job")
        .with_columns(
            start=(pl.col("first") * step * 1e6).round().cast(pl.Int64).cast(UTC_TIME),
            stop=((pl.col("last") + 1) * step * 1e6).round().cast(pl.Int64).cast(UTC_TIME),
            lost_gpu_hours=pl.col("seconds") * pl.col("gpus") * pl.col("lost") / 3600,
        )
    )


def _jobs(holders: pl.DataFrame, keys: tuple[str, ...]) -> pl.DataFrame:
    """The holders that share `keys` with another GPU's, numbered by `job`, with the job's `step` in seconds."""
    # Most jobs never have a GPU that differs enough from the others, which saves lining them up in time.
    uneven = (pl.min("least") < BUSY_FROM_PERCENT) | (
        pl.max("most_watts") >= _SLOW_POWER_RATIO * pl.min("least_watts")
    )
    return (
        holders.filter(
            ((pl.col("gpu").n_unique() > 1) & uneven & (pl.max("most") >= _SPINNING_PERCENT)).over(keys)
        )
        .with_columns(
            job=pl.col("holder").min().over(keys),
            step=pl.col("cadence").max().over(keys).round_sig_figs(2).clip(_MIN_STEP_SECONDS),
            named=pl.col("pod").is_not_null() & ("pod" in keys),
        )
        .select("holder", "gpu", "job", "step", "named")
    )


def with_stalls(readings: pl.DataFrame, cards: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Mark the readings that are `stalled`, their share that is `lost` and those `waiting`, and list the stalls.

    A job is first taken to be the GPUs of pods that are named alike, or of no pod, and then those of one pod and host.
    """
    held = ("gpu", "namespace", "pod")
    usable = (
        readings.select(*held, "row", "time", "seconds", "utilization_percent", "power_watts", "pif")
        .drop_nulls(["seconds", "utilization_percent", "power_watts"])
        .with_columns(holder=pl.col("row").min().over(held))
    )
    holders = (
        usable.group_by("holder", maintain_order=True)
        .agg(
            pl.first(*held),
            cadence=pl.median("seconds"),
            most=pl.max("utilization_percent"),
            least=pl.min("utilization_percent"),
            most_watts=pl.max("power_watts"),
            least_watts=pl.min("power_watts"),
        )
        .filter(pl.col("most") >= _STOPPED_PERCENT)
        .join(cards.select("gpu", "trial", "cluster", "host"), on="gpu", maintain_order="left")
        .with_columns(stem=pl.col("pod").cast(pl.String).str.replace(_REPLICA_SUFFIX, ""))
    )
    found, lost, waiting = [_NO_STALLS], np.zeros(readings.height), np.zeros(readings.height, bool)
    for keys in (("trial", "cluster", "namespace", "stem"), ("trial", "host", "namespace", "pod")):
        jobs = _jobs(holders, keys)
        own = usable.drop(held).join(jobs, on="holder", maintain_order="left")
        own = own.with_columns(cell=(pl.col("time").dt.epoch("us") / 1e6 // pl.col("step")).cast(pl.Int64))
        if own.is_empty() or not (cells := _cells(own))["uneven"].any():
            continue
        if (cells := _stalled_cells(cells)).is_empty():
            continue
        found.append(_stalls(cells, jobs).select(_NO_STALLS.columns).cast(_NO_STALLS.schema))
        marked = own.join(cells.select(*_CELL, "lost", behind="gpu"), on=_CELL)
        waits = (pl.col("gpu") != pl.col("behind")) & (pl.col("utilization_percent") >= _SPINNING_PERCENT)
        lost[marked["row"]], waiting[marked.filter(waits)["row"]] = marked["lost"], True
        holders = holders.join(jobs.join(cells, on="job", how="semi"), on="holder", how="anti")
    return readings.with_columns(lost=lost, stalled=lost > 0, waiting=waiting), pl.concat(found)
