"""Simulated hosts, GPUs and pods under a varying load, healthy or with one planted fault."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

START = 1_772_409_600
FAULTS = {"hog": "hosts", "leak": "hosts", "hot": "gpus", "slow": "pods"}


class Planted(NamedTuple):
    """Times are seconds since 1970. `entity` is None in a healthy run."""

    entity: str | None
    start: int
    stop: int
    step: int


def _noise(random: np.random.Generator, shape: tuple[int, int], sd: float, memory: float = 0.7) -> np.ndarray:
    """Autocorrelated, with heavier tails than a normal distribution."""
    shocks = random.standard_t(6, shape) * sd * np.sqrt((1 - memory**2) / 1.5)
    for cell in range(1, shape[1]):
        shocks[:, cell] += memory * shocks[:, cell - 1]
    return shocks


def _load(random: np.random.Generator, cells: int) -> np.ndarray:
    """What all members get, around 1: a slow wave, and in half of the runs a step."""
    at = np.arange(cells) / cells
    wave = random.uniform(0, 0.3) * np.sin(2 * np.pi * (at * random.uniform(0.5, 3) + random.random()))
    return 1 + wave + random.choice([0, 0.4]) * (at > random.uniform(0.2, 0.8))


def run(seed: int, kind: str, fault: str | None = None) -> tuple[pl.DataFrame, Planted]:
    """Four to eight `hosts`, `gpus` or `pods`. A fault lasts from a tenth to a third of the run."""
    random = np.random.default_rng([seed, len(kind), len(fault or "")])
    members, cells, step = (
        int(random.integers(4, 9)),
        int(random.integers(240, 720)),
        int(random.choice([15, 60])),
    )
    shape, load, victim = (members, cells), _load(random, cells), int(random.integers(members))
    length = int(cells * random.uniform(0.1, 0.33))
    first = cells - length if fault == "leak" else int(random.integers(cells // 6, cells - length))
    during = np.zeros(shape)
    during[victim, first : first + length] = fault is not None
    own = load * random.uniform(0.95, 1.05, (members, 1)) * (1 + _noise(random, shape, 0.06))
    if kind == "hosts":
        names, label = [f"host{index}" for index in range(members)], "host"
        cpu = (30 * own + 45 * during * (fault == "hog")).clip(0, 100)
        memory = (
            40 + _noise(random, shape, 0.7, 0.95) + 25 * during.cumsum(axis=1) / length * (fault == "leak")
        )
        power = 120 + 2 * cpu + _noise(random, shape, 3)
        metrics = {"node_cpu_percent": cpu, "node_memory_used_percent": memory, "platform_power_watts": power}
    elif kind == "gpus":
        names, label = [f"GPU-{index}" for index in range(members)], "uuid"
        power = 60 + 180 * own
        heat = 28 + random.uniform(-2, 2, (members, 1)) + 0.13 * power + 12 * during
        for cell in range(1, cells):
            heat[:, cell] += 0.5 * (heat[:, cell - 1] - heat[:, cell])
        metrics = {"gpu_power_watts": power, "gpu_utilization_percent": (55 * own).clip(0, 100).round()}
        metrics["gpu_temperature_celsius"] = (heat + _noise(random, shape, 0.5)).round()
    else:
        names, label = [f"api-{index}" for index in range(members)], "pod"
        metrics = {"pod_cpu_cores": 0.4 * own * (1 + _noise(random, shape, 0.03))}
        metrics["pod_throughput_per_second"] = 50 * own
        metrics["pod_latency_seconds"] = (
            0.08 * load**0.5 * np.exp(_noise(random, shape, 0.1)) * (1 + 2 * during)
        )
        metrics["pod_memory_bytes"] = 6e8 * (1 + _noise(random, shape, 0.01, 0.95))
    times = pl.from_epoch(pl.Series(np.tile(START + step * np.arange(cells), members))).dt.replace_time_zone(
        "UTC"
    )
    columns = {
        "time": times,
        label: np.repeat(names, cells),
        **{name: each.ravel() for name, each in metrics.items()},
    }
    table = pl.DataFrame(columns).with_columns([pl.lit("node1").alias("host")] if kind == "gpus" else [])
    return table, Planted(
        names[victim] if fault else None, START + first * step, START + (first + length) * step, step
    )


def write(folder: Path, kind: str, fault: str | None, runs: int) -> dict[str, Planted]:
    """One experiment with a trial per run, which is judged on its own. Returns the truth by trial."""
    truth = {}
    for seed in range(runs):
        table, truth[f"run{seed}"] = run(seed, kind, fault)
        (folder / f"run{seed}").mkdir(parents=True)
        table.write_parquet(folder / f"run{seed}" / "metrics.parquet")
    (folder / "experiment.toml").write_text("simulated = true\n")
    return truth
