"""`telemetry export`: write an experiment's pod traces as arrays for model training."""

import filecmp
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option
from upath import UPath

from telemetry_assets.analyses.pods.loading import load_traces
from telemetry_assets.analyses.pods.training import PARTS, split_trials, training_arrays
from telemetry_assets.cli.options import (
    HomeOption,
    PodExperiment,
    Seed,
)
from telemetry_assets.errors import TelemetryError, UsageError, printable, warn
from telemetry_assets.storage import files
from telemetry_assets.storage.tables import open_experiment
from telemetry_assets.words import count, duration, listing

FILE = "pods.npz"
# Pods times steps: with 15 metrics, an array of 1.2 GB.
MAX_CELLS = 20_000_000


def main(
    home: HomeOption,
    name: PodExperiment,
    out: Annotated[Path, Option(metavar="PATH", help=f"A .npz file, or a folder for {FILE}.")],
    validation: Annotated[float, Option(help="The share of each workload's trials for validation.")] = 0.15,
    test: Annotated[float, Option(help="The share of each workload's trials for testing.")] = 0.15,
    seed: Seed = 0,
    replace: Annotated[bool, Option("--replace", help="Overwrite the file if it exists.")] = False,
) -> int:
    if not (validation >= 0 and test >= 0 and validation + test < 1):
        raise UsageError("--validation and --test are shares from 0, and together must stay under 1.")
    experiment = open_experiment(home, name)
    traces = [trace for trace in load_traces(experiment, MAX_CELLS) if trace.pods]
    if not traces:
        raise TelemetryError(
            f"{experiment.name} has no pods. It needs their CPU use, memory, latency or throughput."
        )
    if (
        sum(len(trace.pods) for trace in traces) * max(len(trace.times) for trace in traces) > MAX_CELLS
        or traces[0].widened
    ):
        raise TelemetryError(
            f"Pods times steps pass {MAX_CELLS:,}. Run a part of the experiment, with filter.start "
            "and filter.end."
        )
    parts = split_trials(traces, validation, test, seed)
    arrays = training_arrays(traces, parts, experiment.settings.simulated)

    path = out if out.suffix == ".npz" else out / FILE
    with files.replacing(UPath(path)) as draft:
        with draft.open("wb") as stream:
            np.savez_compressed(stream, allow_pickle=False, **arrays)
        if path.exists() and not replace and not filecmp.cmp(draft, path, shallow=False):
            raise UsageError(f"{path} exists, with other content. Choose another --out, or give --replace.")

    trials = Counter(parts.values())
    if empty := [
        part for part, share in zip(PARTS, (1, validation, test), strict=True) if share and not trials[part]
    ]:
        warn(f"too few trials for a {listing(empty)} part, since a split never divides a trial.")
    if len(cadences := sorted({round(trace.step_seconds, 1) for trace in traces})) > 1:
        warn(
            "the trials differ in cadence "
            f"({listing([duration(each) for each in cadences])}); see step_seconds."
        )
    pods, steps, metrics = arrays["values"].shape
    mark = "simulated " if arrays["simulated"].all() else ""
    print(
        printable(
            f"Wrote {count(pods, f'{mark}pod')} x {count(steps, 'step')} x {count(metrics, 'metric')} "
            f"to {path}"
        )
    )
    print("Trials: " + ", ".join(f"{trials[part]} {part}" for part in PARTS))
    return 0
