"""A tiled render on a farm of GPU hosts, written as TeraScope's three tables.

Hosts pull tiles from one shuffled queue. Tile difficulty is a smooth landscape, some hosts are slow, and
uploads stall once. Timings and power levels follow the real 1,024-host render.
"""

import heapq
import math
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl

from telemetry_assets.errors import UsageError

_START = datetime(2025, 3, 4, 9, 0, tzinfo=UTC)
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.3fZ"
_CADENCE_SECONDS = 2.017
_RENDER_SECONDS = 40.0
_COARSE_DIFFICULTY = 1.13
_CONFIG_SECONDS = 0.002
# The scene loads at the start of Render, and the GPU has nothing to do until it has.
_LOADING_SECONDS = 8.0
_GAP_SECONDS = (1.0, 3.8)
# About one task's length, so that the stall catches most hosts of even a small farm.
_STALL_SECONDS = 45.0
_IDLE_WATTS, _LOADING_WATTS, _RENDERING_WATTS = 27.0, 43.0, 112.0
# 2,470 of the real log's checkpoints repeat one of its other 657,930.
_DUPLICATE_SHARE = 2470 / 657_930
_HOSTS_A_POOL = 50
_SLOW_SERIAL = "0320118"
_FAST_SERIALS = ("0323217", "0323617", "0325017")


@dataclass(frozen=True)
class Truth:
    """What was planted. Uploads that begin between `stall_start` and `stall_stop` are held up."""

    tasks: int
    duplicates: int
    readings: int
    slow_hosts: tuple[str, ...]
    slow_serial_prefix: str
    stalled_uploads: int
    stall_start: datetime
    stall_stop: datetime


def write(
    folder: Path,
    *,
    seed: Annotated[int, "Seed of the random numbers."] = 0,
    hosts: Annotated[int, "Hosts, each with one GPU. 1024 gives 65,793 tasks and 1.5 M readings."] = 32,
    tasks_per_host: Annotated[int, "About how many tiles each host renders."] = 64,
    slow_share: Annotated[float, "The part of the hosts that are slow, 0 to 1."] = 0.375,
    slowdown_percent: Annotated[float, "How much longer a slow host takes to render a tile."] = 10.0,
    stall_seconds: Annotated[float, "How long the stall holds each upload; 0 for no stall."] = 30.0,
    gpu_share: Annotated[float, "The part of the hosts whose GPU is logged, 0 to 1."] = 1.0,
) -> Truth:
    """A tiled render on a GPU farm, with slow hosts and an upload stall planted."""
    if hosts < 1 or tasks_per_host < 1:
        raise UsageError("--hosts and --tasks-per-host must be at least 1.")
    if not (0 <= slow_share <= 1 and 0 <= gpu_share <= 1):
        raise UsageError("--slow-share and --gpu-share must be between 0 and 1.")
    if not (0 <= slowdown_percent < math.inf and 0 <= stall_seconds < math.inf and seed >= 0):
        raise UsageError("--slowdown-percent, --stall-seconds and --seed must be 0 or more.")
    random = np.random.default_rng(seed)
    farm = _farm(random, hosts, slow_share if slowdown_percent else 0, slowdown_percent)
    tiles = _tiles(random, round(math.sqrt(hosts * tasks_per_host)))
    stall_start = 0.4 * tasks_per_host * _RENDER_SECONDS
    stall = (stall_start, stall_start + _STALL_SECONDS * (stall_seconds > 0))
    tasks = _schedule(random, tiles, farm, stall, stall_seconds)
    checkpoints, duplicates = _checkpoints(random, tasks)
    readings = _readings(random, tasks, farm, round(gpu_share * hosts))

    folder.mkdir(parents=True, exist_ok=True)
    checkpoints.write_csv(folder / "application-checkpoints.csv", datetime_format=_TIME_FORMAT)
    tiles.select("taskId", "jobId", "x", "y", "level").write_csv(folder / "task-x-y.csv")
    if readings.height:
        readings.write_csv(folder / "gpu.csv", datetime_format=_TIME_FORMAT)
    else:
        (folder / "gpu.csv").unlink(missing_ok=True)
    (folder / "experiment.toml").write_text("simulated = true\n")
    return Truth(
        tasks=tasks.height,
        duplicates=duplicates,
        readings=readings.height,
        slow_hosts=tuple(farm.filter("slow")["hostname"].sort()),
        slow_serial_prefix=_SLOW_SERIAL,
        stalled_uploads=int(tasks["stalled"].sum()),
        stall_start=_START + timedelta(seconds=stall[0]),
        stall_stop=_START + timedelta(seconds=stall[1]),
    )


def _identifiers(random: np.random.Generator, count: int) -> list[str]:
    pool = random.bytes(16 * count)
    return [str(uuid.UUID(bytes=pool[at : at + 16], version=4)) for at in range(0, len(pool), 16)]


def _farm(random: np.random.Generator, hosts: int, slow_share: float, slowdown: float) -> pl.DataFrame:
    slow = random.permutation(hosts) < round(slow_share * hosts)
    pools = [random.bytes(16).hex() for _ in range(math.ceil(hosts / _HOSTS_A_POOL))]
    batches = np.where(slow, _SLOW_SERIAL, random.choice(_FAST_SERIALS, hosts))
    numbers = random.choice(max(hosts, 1_000_000), hosts, replace=False)
    return pl.DataFrame(
        {
            "hostname": [f"{pools[n // _HOSTS_A_POOL]}{n % _HOSTS_A_POOL:06d}" for n in range(hosts)],
            "gpuSerial": [f"{batch}{number:06d}" for batch, number in zip(batches, numbers, strict=True)],
            "gpuUUID": [f"GPU-{name}" for name in _identifiers(random, hosts)],
            "slow": slow,
            "pace": (1 + slow * slowdown / 100) * random.lognormal(0, 0.006, hosts),
        }
    )


def _tiles(random: np.random.Generator, side: int) -> pl.DataFrame:
    """Three zoom levels of one scene, in the order of the queue."""
    waves = random.normal(0, 1, (24, 2)) * np.geomspace(3, min(40, 3 + side / 4), 24)[:, None]
    shifts = random.uniform(0, 2 * np.pi, 24)
    levels = []
    for level, width in ((4, 1), (8, math.ceil(side / 16)), (12, side)):
        x, y = np.divmod(random.permutation(width * width), width)
        landscape = np.cos(np.column_stack([x, y]) / width @ waves.T + shifts).sum(axis=1) / math.sqrt(12)
        difficulty = np.exp(0.22 * np.tanh(0.8 * landscape))
        levels.append(
            pl.DataFrame({"taskId": _identifiers(random, len(x)), "x": x, "y": y}).with_columns(
                jobId=pl.lit(f"render-lvl{level}-{_identifiers(random, 1)[0]}"),
                level=level,
                # Every seed gives another scene, but the same amount of work.
                difficulty=difficulty / difficulty.mean() * (1 if level == 12 else _COARSE_DIFFICULTY),
            )
        )
    return pl.concat(levels)


def _schedule(
    random: np.random.Generator,
    tiles: pl.DataFrame,
    farm: pl.DataFrame,
    stall: tuple[float, float],
    hold: float,
) -> pl.DataFrame:
    """Give each tile to the host that is free first. Times are seconds from the start."""
    count, pace = tiles.height, farm["pace"].to_list()
    work = _RENDER_SECONDS * tiles["difficulty"].to_numpy() * random.lognormal(0, 0.03, count)
    tiling = random.normal(0.97, 0.06, count)
    upload = tiling + random.uniform(0.02, 0.12, count)
    held = hold * random.uniform(0.85, 1.15, count)
    gaps = random.uniform(*_GAP_SECONDS, count)
    free = sorted(zip(random.uniform(0, 4, farm.height).tolist(), range(farm.height), strict=True))
    rows = []
    for seconds, sending, delay, gap in np.column_stack([work, upload, held, gaps]).tolist():
        start, host = free[0]
        rendered = start + _CONFIG_SECONDS + seconds * pace[host]
        stalled = stall[0] <= rendered < stall[1]
        stop = rendered + sending + stalled * delay
        heapq.heapreplace(free, (stop + gap, host))
        rows.append((host, start, rendered, stop, stalled))
    times = pl.DataFrame(rows, schema=["host", "start", "rendered", "stop", "stalled"], orient="row")
    return tiles.hstack(times).with_columns(
        hostname=farm["hostname"].gather(times["host"]),
        configured=pl.col("start") + _CONFIG_SECONDS,
        tiled=pl.col("rendered") + tiling,
    )


def _timestamp(seconds: str) -> pl.Expr:
    milliseconds = (pl.col(seconds) * 1000).round().cast(pl.Int64)
    return (pl.lit(_START) + pl.duration(milliseconds=milliseconds)).alias("timestamp")


def _checkpoints(random: np.random.Generator, tasks: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    phases = {
        "TotalRender": ("start", "stop"),
        "Saving Config": ("start", "configured"),
        "Render": ("configured", "rendered"),
        "Uploading": ("rendered", "stop"),
        "Tiling": ("rendered", "tiled"),
    }
    events = pl.concat(
        tasks.select(
            _timestamp(column),
            "hostname",
            pl.lit(phase).alias("eventName"),
            pl.lit(edge).alias("eventType"),
            "jobId",
            "taskId",
        )
        for phase, columns in phases.items()
        for edge, column in zip(("START", "STOP"), columns, strict=True)
    )
    repeats = random.choice(events.height, round(_DUPLICATE_SHARE * events.height), replace=False)
    return events[random.permutation(np.r_[np.arange(events.height), repeats])], len(repeats)


def _readings(
    random: np.random.Generator, tasks: pl.DataFrame, farm: pl.DataFrame, gpus: int
) -> pl.DataFrame:
    ticks = np.arange(0, tasks["stop"].to_numpy().max() + _CADENCE_SECONDS, _CADENCE_SECONDS)
    host = np.repeat(np.arange(gpus), len(ticks))
    seconds = np.tile(ticks, gpus) - random.uniform(0, _CADENCE_SECONDS, gpus)[host]
    during = pl.DataFrame({"host": host, "seconds": seconds}).join_asof(
        tasks.select("host", "start", "rendered", "difficulty").sort("host", "start"),
        left_on="seconds",
        right_on="start",
        by="host",
        check_sortedness=False,
    )
    working = seconds < during["rendered"].to_numpy()
    busy = working & (seconds > during["start"].to_numpy() + _LOADING_SECONDS)
    effort = during["difficulty"].fill_null(1).to_numpy() - 1

    def noise(sd: float) -> np.ndarray:
        return random.normal(0, sd, len(host))

    rendering = _RENDERING_WATTS + 60 * effort + random.normal(0, 6, gpus)[host] + noise(19)
    watts = np.select([busy, working], [rendering, _LOADING_WATTS + noise(2)], _IDLE_WATTS + noise(1))
    celsius = 36.5 + random.normal(0, 3, gpus)[host] + 0.04 * watts + noise(0.8)
    readings = farm[host].select(
        during.select(_timestamp("seconds")).to_series(),
        "hostname",
        "gpuSerial",
        "gpuUUID",
        powerDrawWatt=watts.clip(22, 200).round(2),
        gpuTempC=celsius.round().astype(int),
        gpuUtilPerc=(busy * (91 + 12 * effort + noise(3))).clip(0, 100).round().astype(int),
        gpuMemUtilPerc=(busy * (48 + 35 * effort + noise(6))).clip(0, 100).round().astype(int),
    )
    return readings[random.permutation(readings.height)]
