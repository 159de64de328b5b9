"""`telemetry export`: write an experiment's pod traces as arrays for model training."""

import argparse
import filecmp
from collections import Counter
from pathlib import Path

import numpy as np
from upath import UPath

from telemetry_assets.analyses.pods.loading import load_traces
from telemetry_assets.analyses.pods.training import PARTS, split_trials, training_arrays
from telemetry_assets.cli import printable, say
from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.storage import files
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment
from telemetry_assets.words import count, duration, listing

FILE = "pods.npz"
# Pods times steps: with 15 metrics, an array of 1.2 GB.
MOST_CELLS = 20_000_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", help="an experiment with pods, as `telemetry list` names it")
    parser.add_argument(
        "--out", metavar="PATH", type=Path, required=True, help=f"a .npz file, or a folder for {FILE}"
    )
    for part in ("validation", "test"):
        about = f"the share of each workload's trials for the {part} part (default: 0.15)"
        parser.add_argument(f"--{part}", metavar="SHARE", type=float, default=0.15, help=about)
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="seeds the split (default: 0)")
    parser.add_argument("--replace", action="store_true", help="overwrite the file if it exists")


def main(args: argparse.Namespace, home: Home) -> int:
    if not (args.validation >= 0 and args.test >= 0 and args.validation + args.test < 1):
        raise UsageError("--validation and --test are shares from 0, and together must stay under 1.")
    if args.seed < 0:
        raise UsageError("--seed must not be negative.")
    experiment = open_experiment(home, args.experiment)
    traces = [trace for trace in load_traces(experiment, MOST_CELLS) if trace.pods]
    if not traces:
        raise TelemetryError(
            f"{experiment.name} has no pods. It needs their CPU use, memory, latency or throughput."
        )
    if (
        sum(len(trace.pods) for trace in traces) * max(len(trace.times) for trace in traces) > MOST_CELLS
        or traces[0].widened
    ):
        raise TelemetryError(
            f"Pods times steps pass {MOST_CELLS:,}. Run a part of the experiment, with filter.start "
            "and filter.end."
        )
    parts = split_trials(traces, args.validation, args.test, args.seed)
    arrays = training_arrays(traces, parts, experiment.settings.simulated)

    path = args.out if args.out.suffix == ".npz" else args.out / FILE
    with files.replacing(UPath(path)) as draft:
        with draft.open("wb") as stream:
            np.savez_compressed(stream, allow_pickle=False, **arrays)
        if path.exists() and not args.replace and not filecmp.cmp(draft, path, shallow=False):
            raise UsageError(f"{path} exists, with other content. Choose another --out, or give --replace.")

    trials = Counter(parts.values())
    if empty := [
        part
        for part, share in zip(PARTS, (1, args.validation, args.test), strict=True)
        if share and not trials[part]
    ]:
        say(f"warning: too few trials for a {listing(empty)} part, since a split never divides a trial.")
    if len(cadences := sorted({round(trace.step_seconds, 1) for trace in traces})) > 1:
        say(
            "warning: the trials differ in cadence "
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
