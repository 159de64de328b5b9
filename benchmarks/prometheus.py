"""A Prometheus range reply of 3 M points to a 1-minute grid, against `json` and pandas."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Row, in_turn, require_agreement, script, times
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment
from telemetry_assets.words import percent

_GPUS, _POINTS, _STEP_SECONDS = 520, 5760, 15
_START = 1_740_960_000


def _write_reply(path: Path, gpus: int) -> None:
    """A day of power readings."""
    random = np.random.default_rng(0)
    moments = range(_START, _START + _POINTS * _STEP_SECONDS, _STEP_SECONDS)
    with path.open("w") as file:
        file.write('{"status":"success","data":{"resultType":"matrix","result":[')
        for gpu in range(gpus):
            labels = {"__name__": "DCGM_FI_DEV_POWER_USAGE", "UUID": f"GPU-a{gpu:07d}", "gpu": str(gpu % 8)}
            labels |= {"Hostname": f"node{gpu // 8:03d}", "modelName": "NVIDIA A100-SXM4-80GB", "job": "dcgm"}
            watts = map(str, random.uniform(60, 400, _POINTS).round(3).tolist())
            series = {"metric": labels, "values": list(zip(moments, watts, strict=True))}
            file.write("," * (gpu > 0) + json.dumps(series, separators=(",", ":")))
        file.write("]}}")


def measure(folder: Path, scale: float) -> list[Row]:
    reply, home, grid = folder / "power.json", folder / "home", folder / "grid.parquet"
    gpus = max(1, round(_GPUS * scale))
    _write_reply(reply, gpus)
    commands = [script("to_grid", home, reply), script("peers.json_pandas", reply, grid)]
    ours, peer = in_turn(commands, rounds=7 if scale >= 1 else 1, emptied=[home])
    cells = open_experiment(Home(home), "power").table("aligned_grid")
    require_agreement("grid cells", cells, pl.read_parquet(grid), "entity", "time")
    faster, memory = peer.seconds / ours.seconds, ours.peak_bytes / peer.peak_bytes
    return [
        Row(
            f"Prometheus JSON of {gpus * _POINTS:,} points to a 1-minute grid",
            str(ours),
            f"`json` and pandas: {peer}",
            f"{times(faster)} faster, in {percent(memory)} of the memory",
            "at least 5, in at most 50%",
            faster >= 5 and memory <= 0.5,
        )
    ]
