"""A million Slurm jobs with their steps, from an empty home to the report, against a tenth and a bare script."""

from pathlib import Path

import polars as pl

from benchmarks.harness import (
    Row,
    at_most,
    in_turn,
    require_agreement,
    require_whole_run,
    script,
    telemetry,
)
from telemetry_assets.simulate import batch
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment
from telemetry_assets.words import amount

_JOBS, _NODES, _MAX_BYTES = 1_000_000, 300, 2e9


def measure(folder: Path, scale: float) -> list[Row]:
    count, home = max(100, round(_JOBS * scale)), folder / "home"
    for name, jobs in (("all", count), ("tenth", count // 10)):
        batch.write(folder / name, jobs=jobs, nodes=_NODES)
    peer = script("peers.jobs_script", folder / "all" / "sacct.txt", folder / "users.parquet")
    commands = [telemetry(home, "run", folder / "all"), telemetry(home, "run", folder / "tenth"), peer]
    ours, tenth, bare = in_turn(commands, rounds=1, emptied=[home])

    experiment = open_experiment(Home(home), "all")
    require_whole_run(experiment.table("checks"))
    users = experiment.table("job_usage").filter(dimension="user")
    require_agreement("sums by user", users, pl.read_parquet(folder / "users.parquet"), "name")
    work = f"{count:,} Slurm jobs with two steps each"
    return [
        Row(work, str(ours), "", amount(ours.peak_bytes, "B"), "under 2 GB", ours.peak_bytes < _MAX_BYTES),
        at_most("The same", ours, "A tenth of them", tenth, 12),
        at_most("The same", ours, "Polars script", bare, 6),
    ]
