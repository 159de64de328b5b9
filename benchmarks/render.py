"""The full-size render, from an empty home to the report, against a notebook and a bare script."""

from pathlib import Path

import polars as pl

from benchmarks.harness import (
    Row,
    in_turn,
    require_agreement,
    require_whole_run,
    script,
    telemetry,
    timed,
    times,
)
from telemetry_assets.simulate import render
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment

_HOSTS = 1024
_KEYS = {"render_phases": "phase", "render_hosts": "host", "render_tasks": "task"}


def measure(folder: Path, scale: float) -> list[Row]:
    data, home = folder / "render", folder / "home"
    truth = render.write(data, hosts=max(2, round(_HOSTS * scale)))
    commands = [telemetry(home, "run", data), script("peers.polars_script", data, folder / "script")]
    ours, bare = in_turn(commands, rounds=3 if scale >= 1 else 1, emptied=[home])
    notebook = timed(script("peers.notebook", data, folder / "notebook"))

    experiment = open_experiment(Home(home), "render")
    require_whole_run(experiment.table("checks"))
    for peer in ("script", "notebook"):
        for table, key in _KEYS.items():
            require_agreement(
                table, experiment.table(table), pl.read_parquet(folder / peer / f"{table}.parquet"), key
            )
    work = f"Render of {truth.tasks:,} tasks and {truth.readings:,} GPU readings"
    faster, slower = notebook.seconds / ours.seconds, ours.seconds / bare.seconds
    return [
        Row(
            work,
            str(ours),
            f"pandas and pandasql: {notebook}",
            f"{times(faster)} faster",
            "at least 6",
            faster >= 6,
        ),
        Row(
            "The same",
            str(ours),
            f"Polars script: {bare}",
            f"{times(slower)} its time",
            "at most 6",
            slower <= 6,
        ),
    ]
