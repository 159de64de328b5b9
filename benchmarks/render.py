"""The full-size render, from an empty home to the report, against a notebook and a bare script, and run again."""

import math
from pathlib import Path

import polars as pl

from benchmarks.harness import (
    BenchmarkError,
    Row,
    at_most,
    in_turn,
    require_agreement,
    require_whole_run,
    script,
    telemetry,
    timed,
    times,
)
from benchmarks.startup import write_tiny
from telemetry_assets.simulate import render
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment

_HOSTS, _PRICE = 1024, 0.25
_KEYS = {"render_phases": "phase", "render_hosts": "host", "render_tasks": "task"}


def measure(folder: Path, scale: float) -> list[Row]:
    data, home = folder / "render", folder / "home"
    truth = render.write(data, hosts=max(2, round(_HOSTS * scale)))
    write_tiny(folder / "tiny.csv")
    priced = telemetry(home, "run", data, "--set", f"energy.price_per_kwh={_PRICE}")
    commands = [
        telemetry(home, "run", data),
        priced,
        priced,
        script("peers.polars_script", data, folder / "script"),
    ]
    commands.append(telemetry(folder / "tiny", "run", folder / "tiny.csv"))
    ours, repriced, unchanged, bare, tiny = in_turn(commands, 3 if scale >= 1 else 1, [home, folder / "tiny"])
    notebook = timed(script("peers.notebook", data, folder / "notebook"))

    experiment = open_experiment(Home(home), "render")
    require_whole_run(experiment.table("checks"))
    for peer in ("script", "notebook"):
        for table, key in _KEYS.items():
            require_agreement(
                table, experiment.table(table), pl.read_parquet(folder / peer / f"{table}.parquet"), key
            )
    energy = experiment.table("energy_totals").filter("counted")
    if not math.isclose(energy["cost"].sum(), _PRICE * float(energy["joules"].sum()) / 3.6e6, rel_tol=1e-6):
        raise BenchmarkError("The second run did not apply the new price.")
    work = f"Render of {truth.tasks:,} tasks and {truth.readings:,} GPU readings"
    faster = notebook.seconds / ours.seconds
    return [
        Row(
            work,
            str(ours),
            f"pandas and pandasql: {notebook}",
            f"{times(faster)} faster",
            "at least 6",
            faster >= 6,
        ),
        at_most("The same", ours, "Polars script", bare, 6),
        at_most("The same, run again with a new price", repriced, "The first run", ours, 0.4),
        at_most("The same, run again with nothing changed", unchanged, "The tiny experiment", tiny, 1),
    ]
