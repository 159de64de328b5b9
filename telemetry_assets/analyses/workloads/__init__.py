"""What bounds the program: the CPU, memory, I/O, its GPUs, a deadlock, an imbalance or a retry loop?

Trials with a `workload` label train a classifier. Others are classified by it, by another experiment's, or by a
default one. All use what the threads do, and none sees the program's name.
"""

import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError, Outputs, Stage
from telemetry_assets.analyses.workloads import findings, models, section, stored, validation
from telemetry_assets.analyses.workloads.phases import phases_of, with_limiter
from telemetry_assets.analyses.workloads.prediction import Diagnoses, with_predictions
from telemetry_assets.analyses.workloads.tables import CLASSIFIER, FOLDS, PHASES, PREDICTIONS, SCORES, frames
from telemetry_assets.analyses.workloads.units import trial_facts, units_of, used_gpus, with_times
from telemetry_assets.storage.experiment import Experiment

_NO_FEATURES = "No classifier was trained: the labelled trials share no features."
# Every fold must leave two trials of a class to learn from.
MIN_TRIALS = 3
MAX_CLASSES = 30


def train(experiment: Experiment) -> Outputs:
    """Validate every candidate once, and keep the chosen one if it beats guessing."""
    if experiment.settings.classifier.from_experiment not in (None, experiment.name):
        raise NotApplicableError("classifier.from_experiment names another experiment's classifier.")
    if experiment.table("trials")["workload"].count() < 2 * MIN_TRIALS:
        raise NotApplicableError(f"It needs two workload labels with at least {MIN_TRIALS} trials each.")
    labelled, limits = _labelled(trial_facts(experiment))
    if labelled.is_empty():
        raise NotApplicableError(limits)
    units = units_of(labelled, experiment)
    if not (comparison := validation.compare(units, stored.reference().filter(example="programs"))):
        raise NotApplicableError(_NO_FEATURES)
    outputs = {SCORES.name: comparison.scores, FOLDS.name: comparison.folds()}
    if not comparison.learnt:
        return outputs
    model = models.fit(comparison.chosen["model"], comparison.features, units)
    return {**outputs, CLASSIFIER.name: stored.dumps(model, comparison.scores.to_dicts())}


def compute(experiment: Experiment) -> Diagnoses:
    trials = trial_facts(experiment)
    labelled, limits = _labelled(trials)
    if trials.select(pl.col("has_threads", "exit_status").count()).row(0) == (0, 0) and labelled.is_empty():
        raise NotApplicableError("It needs a program's threads, from ZeroSum or `telemetry record`.")
    units = units_of(trials, experiment)
    comparison = validation.from_tables(units, experiment.table(FOLDS.name), experiment.table(SCORES.name))
    model, basis = None, "default"
    if source := experiment.settings.classifier.from_experiment:
        data = experiment.borrowed(CLASSIFIER.name).get(source) or None
        model, basis, limits = stored.loads(data, source), source, None
    elif data := experiment.file(CLASSIFIER.name):
        model, basis = stored.loads(data), "trained"
    elif labelled.height and not comparison:
        limits = _NO_FEATURES
    spans = used_gpus(experiment).group_by("trial").agg(pl.min("start"), pl.max("stop"))
    trials = trials.join(
        with_limiter(spans, experiment).drop("start", "stop"), on="trial", how="left", maintain_order="left"
    )
    trials = with_predictions(trials, units, model, basis, comparison)
    limits = limits if trials["long_enough"].any() else trials["reason"][0]
    phases = phases_of(trials, experiment)
    return Diagnoses(experiment.name, with_times(trials, experiment), comparison, limits, phases)


def _labelled(trials: pl.DataFrame) -> tuple[pl.DataFrame, str | None]:
    """The trials to learn from, and why any others are left out."""
    usable = trials.filter("long_enough", pl.col("workload").is_not_null())
    enough = usable.filter(pl.len().over("workload") >= MIN_TRIALS)
    classes = enough["workload"].n_unique()
    if not 2 <= classes <= MAX_CLASSES:
        return enough.clear(), (
            f"No classifier was trained: that needs 2 to {MAX_CLASSES} workload labels with at least {MIN_TRIALS} "
            f"trials each, in folders such as solver_01. "
            f"The experiment has {classes or 'no'} such label{'s' * (classes != 1)}."
        )
    rare = sorted(set(usable["workload"]) - set(enough["workload"]))
    return (
        enough,
        f"Not learnt, having fewer than {MIN_TRIALS} trials: {words.listing(rare)}." if rare else None,
    )


_READS = ("signals", "signal_series", "entities", "trials", "hwt_features", "lwp_features")

ANALYSIS = Analysis(
    name="workloads",
    title="Workloads",
    question="What bounds the program?",
    group="classifier",
    module=__name__,
    reads=(*_READS, "records", "gpu_efficiency", CLASSIFIER.name, SCORES.name, FOLDS.name),
    settings=("classifier.from_experiment",),
    tables=(PREDICTIONS, PHASES),
    compute=compute,
    frames=frames,
    conclude=findings.conclude,
    section=section.section,
    stages=(
        Stage(
            name="classifier",
            description="Cross-validates the candidate models on the labelled trials, and trains the best.",
            group="classifier",
            reads=_READS,
            settings=("classifier.from_experiment",),
            outputs=(CLASSIFIER, SCORES, FOLDS),
            compute=train,
        ),
    ),
    borrows=lambda _name, settings, _names: (
        [(CLASSIFIER.name, other)] if (other := settings.classifier.from_experiment) else []
    ),
)
