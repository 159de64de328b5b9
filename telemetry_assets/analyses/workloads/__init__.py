"""What bounds the program: the CPU, memory, I/O, a deadlock, an imbalance or a retry loop?

Trials with a `workload` label train a classifier. Others are judged by it, by another experiment's, or by a
default one. All go by what the threads do, and none sees the program's name.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError, Outputs, Stage, Whole
from telemetry_assets.analyses.shared.blocks import Block, Chart, Stats, rows
from telemetry_assets.analyses.workloads import (
    diagnosis,
    explanation,
    findings,
    models,
    scorecard,
    stored,
    validation,
)
from telemetry_assets.analyses.workloads.diagnosis import UNKNOWN
from telemetry_assets.analyses.workloads.models import Model
from telemetry_assets.analyses.workloads.tables import CLASSIFIER, PREDICTIONS, SCORES
from telemetry_assets.analyses.workloads.traits import TRAITS, levels
from telemetry_assets.analyses.workloads.units import trial_facts, units_of
from telemetry_assets.analyses.workloads.validation import Comparison
from telemetry_assets.storage.experiment import Experiment

# Every fold must leave two trials of a class to learn from.
LEAST_TRIALS = 3
MOST_CLASSES = 30


def run(experiment: Experiment) -> Whole:
    trials = trial_facts(experiment)
    source = experiment.settings.classifier.from_experiment
    labelled, limits = _labelled(trials)
    if trials.select(pl.col("has_threads", "exit_status").count()).row(0) == (0, 0) and labelled.is_empty():
        raise NotApplicableError("It needs a program's threads, from ZeroSum or `telemetry record`.")
    units = units_of(trials, experiment)
    model, basis, comparison = None, "default", None
    if source:
        model, basis, limits = (
            stored.loads(experiment.borrowed(CLASSIFIER.name).get(source) or None, source),
            source,
            None,
        )
    elif labelled.height:
        learnt_from = units.join(labelled, on="trial", how="semi", maintain_order="left")
        comparison = validation.compare(learnt_from, stored.reference().filter(example="programs"))
        limits = limits if comparison else "No classifier was trained: the labelled trials share no features."
    scores = validation.scores(comparison) if comparison else []
    if comparison:
        trained = models.fit(comparison.chosen.model, comparison.chosen.features, comparison.units)
        if comparison.learnt:
            model, basis = trained, "trained"
    predictions = pl.DataFrame(
        list(_predictions(trials, units, model, basis, comparison)), infer_schema_length=None
    )
    judged = trials.join(predictions.cast({"confidence": pl.Float64}), on="trial", maintain_order="left")
    if not judged["long_enough"].any():
        limits = judged["reason"][0]
    blocks = list(_overview(judged, comparison))
    found = list(findings.of_predictions(judged))
    if comparison:
        found += findings.of_classifier(comparison, experiment.name)
        blocks += scorecard.blocks(comparison, SCORES.from_rows(scores))
        blocks += explanation.blocks(comparison) if comparison.learnt else ()
    tables = {PREDICTIONS.name: judged, SCORES.name: SCORES.from_rows(scores)}
    return Whole(tables, found, list(findings.measures(judged, comparison)), blocks, limits=limits)


def _labelled(trials: pl.DataFrame) -> tuple[pl.DataFrame, str | None]:
    """The trials to learn from, and what stood in the way of the rest."""
    usable = trials.filter("long_enough", pl.col("workload").is_not_null())
    enough = usable.filter(pl.len().over("workload") >= LEAST_TRIALS)
    classes = enough["workload"].n_unique()
    if not 2 <= classes <= MOST_CLASSES:
        return enough.clear(), (
            f"No classifier was trained: that needs 2 to {MOST_CLASSES} workload labels with at least {LEAST_TRIALS} "
            f"trials each, in folders such as solver_01. "
            f"The experiment has {classes or 'no'} such label{'s' * (classes != 1)}."
        )
    rare = sorted(set(usable["workload"]) - set(enough["workload"]))
    return (
        enough,
        f"Not learnt, having fewer than {LEAST_TRIALS} trials: {words.listing(rare)}." if rare else None,
    )


def _predictions(
    trials: pl.DataFrame, units: pl.DataFrame, model: Model | None, basis: str, comparison: Comparison | None
) -> Iterator[dict[str, Any]]:
    """A trial that the model learnt from gets the answer of the fold that did not."""
    blind = (
        comparison.chosen.trials.rows_by_key("trial", named=True, unique=True) if comparison and model else {}
    )
    units_by_trial = units.partition_by("trial", as_dict=True)
    for facts in trials.iter_rows(named=True):
        trial, used = facts["trial"], basis
        own = units_by_trial[trial,]
        if not facts["long_enough"]:
            predicted, confidence, reason = UNKNOWN, None, diagnosis.too_short(facts)
        elif trial in blind:
            predicted, confidence, used = (
                blind[trial]["predicted"],
                blind[trial]["confidence"],
                "cross-validated",
            )
            reason = diagnosis.evidence(predicted, facts)
        else:
            judge = model or stored.default_model(models.complete(own, tuple(TRAITS)) or tuple(TRAITS))
            predicted, confidence, reason = diagnosis.diagnose(judge, own, facts)
        advice = diagnosis.advice(predicted, facts)
        yield {
            "trial": trial,
            "predicted": predicted,
            "confidence": confidence,
            "reason": reason,
            "advice": advice,
            "model": used,
        }


def _overview(judged: pl.DataFrame, comparison: Comparison | None) -> Iterator[Block]:
    figures = {"Trials": f"{judged.height:,}", "Classified": f"{(judged['predicted'] != UNKNOWN).sum():,}"}
    if judged.height == 1:
        figures = {"Diagnosis": judged["predicted"][0], "Steps": f"{judged['steps'][0]:,}"}
        if confidence := judged["confidence"][0]:
            figures["Confidence"] = words.percent(confidence)
    if comparison:
        figures["Right on unseen trials"] = words.percent(comparison.chosen.accuracy)
        figures["Right by guessing"] = words.percent(comparison.baseline)
    yield Stats(figures)
    measured = judged.filter(pl.col("late_busy_percent").is_not_null())
    if measured.height:
        yield _traits_chart(measured)
    headers = {
        "trial": "Trial",
        "predicted": "Diagnosis",
        "confidence": "Confidence (%)",
        "reason": "Evidence",
    }
    shown = judged.with_columns((pl.col("confidence") * 100).round()).sort("confidence", maintain_order=True)
    yield rows("Diagnoses, the least certain first", shown, headers)


def _traits_chart(trials: pl.DataFrame) -> Chart:
    """The traits of the trials of each diagnosis, coloured by how marked they are."""
    means = trials.group_by("predicted").agg(pl.col(*TRAITS).mean()).sort("predicted")
    names = models.complete(means, tuple(TRAITS))
    values, labels = 100 * levels(means, names), [TRAITS[name].label for name in names]
    text = [
        [TRAITS[name].spelt(row[name]).replace(" a second", "/s") for name in names]
        for row in means.to_dicts()
    ]
    figure = charts.heatmap(
        values,
        labels,
        means["predicted"],
        "",
        "",
        "Of full scale (%)",
        text=text,
        texttemplate="%{text}",
        zmin=0,
        zmax=100,
    )
    figure["layout"] |= {"height": 200 + 36 * means.height}
    figure["layout"]["xaxis"] |= {"type": "category"}
    figure["layout"]["yaxis"] |= {"type": "category", "autorange": "reversed"}
    stands_out = (values - np.median(values, axis=0) * (means.height > 2)).argmax(axis=1)
    marks = [labels[at].lower() for at in stands_out]
    if means.height > 1:
        marks = [f"{mark} for {name}" for mark, name in zip(marks, means["predicted"], strict=True)]
    reading = f"The trait that stands out most is {words.listing(marks, 6)}."
    return Chart("traits", "What the threads did, by diagnosis", figure, reading)


def _train(experiment: Experiment) -> Outputs:
    labelled, _ = _labelled(trials := trial_facts(experiment))
    if labelled.is_empty():
        raise NotApplicableError("It needs trials with a workload label.")
    units = units_of(trials, experiment).join(labelled, on="trial", how="semi", maintain_order="left")
    comparison = validation.compare(units, stored.reference().filter(example="programs"))
    if not comparison or not comparison.learnt:
        raise NotApplicableError("No model did better than guessing.")
    trained = models.fit(comparison.chosen.model, comparison.chosen.features, comparison.units)
    return {CLASSIFIER.name: stored.dumps(trained, validation.scores(comparison))}


_READS = ("signals", "signal_series", "entities", "trials", "hwt_features")

ANALYSIS = Analysis(
    name="workloads",
    title="Workloads",
    question="What bounds the program?",
    group="classifier",
    reads=(*_READS, CLASSIFIER.name),
    tables=(SCORES, PREDICTIONS),
    module=__name__,
    settings=("classifier",),
    compute=run,
    frames=lambda whole: whole.tables,
    conclude=Whole.conclusions,
    section=lambda whole: whole.blocks,
    stages=(
        Stage(
            name="classifier",
            description="Trains a classifier on the labelled trials.",
            group="classifier",
            reads=_READS,
            outputs=(CLASSIFIER,),
            compute=_train,
        ),
    ),
    borrows=lambda _name, settings, _names: (
        [(CLASSIFIER.name, other)] if (other := settings.classifier.from_experiment) else []
    ),
)
