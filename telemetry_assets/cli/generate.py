"""`telemetry generate`: write simulated pod traces for a replica count that was not measured."""

import filecmp
import json
import tempfile
from pathlib import Path
from typing import Annotated

import polars as pl
from typer import Option

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.capacity import cautions, shortfalls
from telemetry_assets.analyses.pods.curves import MIN_COUNTS
from telemetry_assets.analyses.pods.figures import expected
from telemetry_assets.analyses.pods.generator import generate
from telemetry_assets.analyses.pods.loading import load_traces
from telemetry_assets.analyses.pods.points import Workload, group_workloads
from telemetry_assets.analyses.pods.scaling import Scaling, scale
from telemetry_assets.catalogue.identity import role
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.cli.options import (
    HomeOption,
    PodExperiment,
    Seed,
    require_empty,
)
from telemetry_assets.errors import TelemetryError, UsageError, printable, warn
from telemetry_assets.simulate.traces import SETTINGS, naming_of, write_trace
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.inputs import SETTINGS_FILE
from telemetry_assets.storage.tables import open_experiment
from telemetry_assets.words import count, listing

MAX_REPLICAS = 10_000
# Pods times steps: about 4 GB of files.
MAX_CELLS = 10_000_000


def _workload(experiment: Experiment, name: str | None) -> Workload:
    workloads = {workload.name: workload for workload in group_workloads(load_traces(experiment))}
    if not workloads:
        raise TelemetryError(
            f"{experiment.name} has no pods. It needs their CPU use, memory, latency or throughput."
        )
    if name is None and len(workloads) == 1:
        (name,) = workloads
    if name not in workloads:
        problem = f'{experiment.name} has no workload "{name}"' if name else "Choose one with --workload"
        raise UsageError(f"{problem}. The workloads are {listing(list(workloads), 20)}.")
    return workloads[name]


def _gpu_labels(experiment: Experiment, workload: Workload) -> list[dict[str, str]]:
    """Keep each card's model, which gives the power limit that efficiency is judged by."""
    trace = workload.traces[-1]
    cards = [entity for kind, entity in trace.devices if kind == "gpu"]
    facts = experiment.table("entities").filter(pl.col("entity").is_in(cards), trial=trace.trial, kind="gpu")
    models = [
        role(json.loads(labels), "gpu_model") or experiment.settings.fleet.gpu_model
        for labels in facts["labels"]
    ]
    return [{"gpu": str(index), "modelName": model or ""} for index, model in enumerate(models)]


def _expectations(scaling: Scaling, replicas: int) -> list[str]:
    """The figures may be read without the warnings, so they carry the gravest one themselves."""
    predicted = [metric for metric in (names.THROUGHPUT, names.LATENCY) if metric in scaling.predictions]
    lines = [f"{CATALOGUE[metric].label}: {expected(scaling, metric, replicas)}" for metric in predicted]
    if short := shortfalls(scaling, replicas):
        lines.append(f"This machine cannot run {count(replicas, 'replica')}. {' '.join(short)}")
    return lines


def _place(trial: Path, out: Path, replace: bool) -> Path:
    """Move a new trial into `out`. An earlier one gives way whole, since a mix of two would read as one."""
    folder = out / trial.name
    earlier = sorted(folder.glob(f"{trial.name}_*"))
    if not replace and filecmp.cmpfiles(folder, trial, [file.name for file in earlier], shallow=False)[
        1:
    ] != ([], []):
        raise UsageError(f"{folder} holds other traces. Choose another --out, or give --replace.")
    for file in earlier:
        file.unlink()
    folder.mkdir(exist_ok=True)
    for file in trial.iterdir():
        file.replace(folder / file.name)
    (trial.parent / SETTINGS_FILE).replace(out / SETTINGS_FILE)
    return folder


def main(
    home: HomeOption,
    name: PodExperiment,
    replicas: Annotated[int, Option(min=1, max=MAX_REPLICAS, metavar="N", help="The number of pods.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or one of generated traces.")],
    chosen: Annotated[str | None, Option("--workload", help="Needed if the experiment has several.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Readings per metric (default: as measured).")] = None,
    seed: Seed = 0,
    replace: Annotated[
        bool, Option("--replace", help="Overwrite this workload's traces at this count.")
    ] = False,
) -> int:
    settings = out / SETTINGS_FILE
    if not settings.is_file() or settings.read_text(errors="replace") != SETTINGS:
        require_empty(out)
    experiment = open_experiment(home, name)
    workload = _workload(experiment, chosen)
    scaling = scale(workload, experiment.settings.pods, replicas)
    if not scaling.predictions:
        whole = sum(point.sound for point in workload.points)
        raise TelemetryError(
            f"{workload.name} has whole trials at {count(whole, 'replica count')}, and a prediction needs "
            f"at least {MIN_COUNTS}. Measure another count."
        )
    if replicas * (steps or max(len(trace.times) for trace in workload.traces)) > MAX_CELLS:
        raise UsageError(f"Replicas times steps must stay under {MAX_CELLS:,}. Lower --replicas or --steps.")
    notes = cautions(scaling, replicas)
    trace = generate(scaling, replicas, seed, steps)
    naming = naming_of(experiment.find(*names.MEASURED)["source"].unique().to_list())
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as draft:
        trial = write_trace(Path(draft), trace, naming, _gpu_labels(experiment, workload), notes)
        folder = _place(trial, out, replace)
    for note in notes:
        warn(f"{note}")
    print(
        printable(
            f"Wrote {count(replicas, 'simulated pod')} of {workload.name}, "
            f"{count(len(trace.times), 'step')} each, to {folder}"
        )
    )
    print(*_expectations(scaling, replicas), sep="\n")
    return 0
