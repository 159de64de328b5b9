"""Simulated systems in which nothing is wrong: identical members, under four kinds of noise.

They share no code with the product's simulators, so that the two cannot share a mistake.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.signal import lfilter

from telemetry_assets.analyses.shared.statistics import Floats

NOISES = ("autocorrelated noise", "daily cycle", "random walk", "on/off jobs")
START = datetime(2026, 3, 2, tzinfo=UTC)
# Three days at five minutes.
STEPS, STEP_SECONDS, STEPS_PER_DAY = 864, 300, 288
SIZES = (5, 8, 16)


def _slow(random: Generator, rows: int, memory: float) -> Floats:
    shocks = random.normal(0, np.sqrt(1 - memory**2), (rows, 2 * STEPS))
    return lfilter([1], [1, -memory], shocks)[:, STEPS:]


def activity(random: Generator, noise: str, rows: int) -> Floats:
    """One independent series per row, mostly between -1 and 1. Only the time of day is shared."""
    if noise == "autocorrelated noise":
        return 0.4 * _slow(random, rows, random.choice([0.8, 0.95, 0.99]))
    if noise == "daily cycle":
        return 0.7 * np.sin(2 * np.pi * np.arange(STEPS) / STEPS_PER_DAY) + 0.15 * _slow(random, rows, 0.9)
    if noise == "random walk":
        return 0.4 * random.normal(size=(rows, STEPS)).cumsum(1) / np.sqrt(STEPS)
    toggles = random.random((rows, STEPS)) < 1 / random.choice([15, 60])
    return 2.0 * ((toggles.cumsum(1) + random.integers(2, size=(rows, 1))) % 2) - 1


def _write(path: Path, members: dict[str, list[str]], columns: dict[str, Floats]) -> None:
    rows = len(next(iter(members.values())))
    times = [f"{START + timedelta(seconds=STEP_SECONDS * step):%FT%TZ}" for step in range(STEPS)]
    labels = {name: np.repeat(values, STEPS) for name, values in members.items()}
    readings = {name: values.ravel().round(4) for name, values in columns.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"timestamp": times * rows, **labels, **readings}).write_csv(path)


def _use(random: Generator, noise: str, rows: int, middle: float) -> Floats:
    """A utilization in percent. Between jobs it is zero."""
    level = activity(random, noise, rows)
    if noise == "on/off jobs":
        return ((level > 0) * random.normal(90, 2, level.shape)).clip(0, 100)
    return (middle + min(middle, 100 - middle) * level + random.normal(0, 1, level.shape)).clip(0, 100)


def hosts(folder: Path, random: Generator, noise: str, size: int, follows: bool = True) -> None:
    cpu = _use(random, noise, size, 50)
    power = 120 + 2 * (cpu if follows else _use(random, noise, size, 50)) + 3 * _slow(random, size, 0.9)
    columns = {
        "node_cpu_percent": cpu,
        "node_memory_used_percent": 40 + 15 * activity(random, noise, size),
        "disk_busy_percent": (5 + 4 * activity(random, noise, size)).clip(0),
        "platform_power_watts": power,
    }
    _write(folder / "hosts.csv", {"host": [f"n{number:02}" for number in range(size)]}, columns)


def unrelated_power(folder: Path, random: Generator, noise: str, size: int) -> None:
    """Power is independent of every metric. One or two hosts make a chance fit most likely."""
    hosts(folder, random, noise, 1 + size % 2, follows=False)


def gpus(folder: Path, random: Generator, noise: str, size: int) -> None:
    use = _use(random, noise, size, 75)
    power = 70 + 3.2 * use + 4 * _slow(random, size, 0.9)
    columns = {
        "gpu_utilization_percent": use,
        "gpu_power_watts": power,
        "gpu_power_limit_watts": np.full(use.shape, 400.0),
        "gpu_memory_used_bytes": (use > 0) * 30e9,
        "gpu_temperature_celsius": 30 + power / 10 + _slow(random, size, 0.95),
    }
    cards = {
        "host": [f"g{card // 4}" for card in range(size)],
        "gpu": [str(card % 4) for card in range(size)],
    }
    _write(folder / "gpus.csv", cards, columns)


def pods(folder: Path, random: Generator, noise: str, size: int) -> None:
    """Replicas share the offered load, and each has its own noise of the same kind in its latency."""
    rate = _use(random, noise, 1, 50) / 5 * random.lognormal(0, 0.05, (size, STEPS))
    latency = 0.02 * np.exp(0.15 * activity(random, noise, size) + random.normal(0, 0.03, rate.shape))
    names = {"pod": [f"web-{number}" for number in range(size)]}
    trial = f"web_r{size}"
    for metric, values in {"throughput": rate, "latency_avg": latency, "cpu_usage": rate * latency}.items():
        _write(folder / trial / f"{trial}_pod_{metric}_20260302_000000.csv", names, {"value": values})


def render_nodes(folder: Path, random: Generator, noise: str, size: int) -> None:
    """Each node takes tasks one after another. The tasks' difficulty, and a little each node's speed, wander."""
    difficulty, speed, rows = activity(random, noise, 1)[0], activity(random, noise, size), []
    seconds = 6000
    for node in range(size):
        now = random.uniform(0, 2)
        while now < seconds:
            step = int(now / seconds * STEPS)
            length = 40 * np.exp(0.2 * difficulty[step] + 0.02 * speed[node, step] + random.normal(0, 0.1))
            task = f"task{len(rows) // 2}"
            for edge, at in (("START", now), ("STOP", now + length)):
                time = f"{START + timedelta(seconds=at):%FT%T.%fZ}"
                rows.append((time, f"r{node:02}", "Render", edge, "job", task))
            now += length + random.exponential(0.3)
    folder.mkdir(parents=True, exist_ok=True)
    header = ["timestamp", "hostname", "eventName", "eventType", "jobId", "taskId"]
    pl.DataFrame(rows, header, orient="row").write_csv(folder / "tasks.csv")


SYSTEMS: dict[str, Callable[[Path, Generator, str, int], None]] = {
    "hosts": hosts,
    "hosts with unrelated power": unrelated_power,
    "GPUs": gpus,
    "pods": pods,
    "render nodes": render_nodes,
}
