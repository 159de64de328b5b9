"""The findings and measures of the diagnoses and of the classifier."""

from collections.abc import Iterator
from typing import Any, Literal

import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.analyses.shared.limiters import described
from telemetry_assets.analyses.shared.statistics import Z_95
from telemetry_assets.analyses.workloads import diagnosis
from telemetry_assets.analyses.workloads.diagnosis import BEHAVIOURS, GPU_BOUND, UNKNOWN
from telemetry_assets.analyses.workloads.models import MODELS
from telemetry_assets.analyses.workloads.prediction import Diagnoses
from telemetry_assets.analyses.workloads.validation import Comparison

Severity = Literal["critical", "warning", "info"]
SEVERITIES: dict[str, Severity] = {"deadlock": "critical", "error": "warning", "unbalanced": "warning"}
HIGH_CONFIDENCE = 0.85
MAX_VERDICTS, MAX_NAMED_PHASES = 20, 5


def conclude(work: Diagnoses) -> Conclusions:
    findings = [
        *of_predictions(work.trials),
        *of_phases(work.phases, work.trials),
        *(of_classifier(work.comparison, work.experiment) if work.comparison else ()),
    ]
    classified = work.trials.filter(pl.col("predicted") != UNKNOWN)
    examined = ["a deadlocked, failing or unbalanced program"] if classified.height else []
    if classified["workload"].count():
        examined = ["a deadlock, a retry loop or an imbalance in a trial that is not labelled with it"]
    found = [*_times(work.trials), *measures(work.trials, work.comparison)]
    return Conclusions(findings, found, limits=work.limits, examined=examined)


def of_predictions(trials: pl.DataFrame) -> Iterator[Finding]:
    """One finding per class. `trials` has the predictions beside the trials' facts."""
    total_seconds = trials["seconds"].sum() if "seconds" in trials.columns else 0
    for (workload,), part in trials.sort("predicted", "trial").group_by("predicted", maintain_order=True):
        expected = bool((part["workload"] == workload).fill_null(False).all())
        if expected and workload not in BEHAVIOURS:
            continue
        example = part.sort("confidence", maintain_order=True).row(part.height // 2, named=True)
        lost = _lost_seconds(str(workload), part)
        severity: Severity = "info" if expected else SEVERITIES.get(str(workload), "info")
        if severity == "critical" and part["exit_status"].eq_missing(0).all():
            severity = "warning"
        yield Finding(
            code=f"workload_{workload}" if workload in (*BEHAVIOURS, UNKNOWN) else "workload_class",
            severity=severity,
            subject=words.listing(part["trial"].to_list()),
            message=_message(example, part.height, trials.height),
            advice=example["advice"],
            evidence=_basis(example, trials.height),
            cost=lost,
            cost_unit="seconds" if lost else None,
            share=min(1.0, lost / float(total_seconds)) if lost and total_seconds else None,
            confidence=example["confidence"]
            and ("high" if example["confidence"] >= HIGH_CONFIDENCE else "medium"),
            chart="traits" if example["late_busy_percent"] is not None else None,
            trial=example["trial"] if part.height == 1 else None,
            members=tuple(part["trial"]),
            key_figure=severity == "info",
        )


def of_phases(phases: pl.DataFrame, trials: pl.DataFrame) -> Iterator[Finding]:
    """Describes the longest trial that changes. Labelled trials are there to be learnt from, and are left out."""
    unlabelled = trials.filter(pl.col("workload").is_null())
    changing = phases.filter(pl.len().over("trial") > 1).join(unlabelled, on="trial", how="semi")
    if changing.is_empty():
        return
    names = changing["trial"].unique().sort().to_list()
    trial = changing.sort(pl.sum("seconds").over("trial"), "trial")["trial"][-1]
    own = changing.filter(trial=trial).sort("phase")
    totals = own.group_by("predicted", maintain_order=True).agg(pl.sum("seconds"))
    in_order = own.height <= MAX_NAMED_PHASES
    shown = own if in_order else totals.sort("seconds", descending=True, maintain_order=True)
    parts = [f"{words.duration(round(row['seconds'], 1))} {row['predicted']}" for row in shown.to_dicts()]
    main = totals.sort("seconds", "predicted")["predicted"][-1]
    longest = own.filter(predicted=main).sort("seconds", "phase").row(-1, named=True)
    advice = BEHAVIOURS[main].advice if main in BEHAVIOURS else "Read its log for what it does then."
    if main == GPU_BOUND:
        advice = described(longest["limiter"] or UNKNOWN, longest["host_resource"]).advice
    share = words.percent(max(totals["seconds"]) / own["seconds"].sum())
    yield Finding(
        "workload_phases",
        "info",
        words.listing(names),
        f"{'The program' if trials.height == 1 else f'Trial {trial}'} runs in {own.height:,} phases: "
        f"{', then '.join(parts) if in_order else words.listing(parts, len(parts)) + ' in all'}.",
        f"Start with the class {main}, which takes {share} of the time. {advice}",
        f"Each phase is classified from its own steps. The class changes in {words.count(len(names), 'trial')}.",
        chart="phases",
        members=tuple(names),
        key_figure=True,
    )


def _lost_seconds(workload: str, trials: pl.DataFrame) -> float | None:
    if workload != "deadlock" or "stalled_seconds" not in trials.columns:
        return None
    return float(trials["stalled_seconds"].sum()) or None


def _message(example: dict[str, Any], count: int, of: int) -> str:
    workload, reason = example["predicted"], example["reason"].split(". ")[0].removesuffix(".")
    verb = "could not be classified" if workload == UNKNOWN else diagnosis.verb(workload)
    named = (
        f"{verb} ({workload})"
        if workload in (*BEHAVIOURS, UNKNOWN) and workload not in verb.split()
        else verb
    )
    if count == 1:
        return f"{'The program' if of == 1 else 'Trial ' + example['trial']} {named}. {reason}."
    detail = reason.replace("Measured:", "it shows")
    return f"In {count:,} of {of:,} trials the program {named}. In {example['trial']}, {detail[0].lower()}{detail[1:]}."


def _basis(example: dict[str, Any], trials: int) -> str:
    steps = words.count(example["steps"], "step") + (f" of {example['trial']}" if trials > 1 else "")
    if example["confidence"] is None or example["predicted"] == GPU_BOUND:
        return f"{example['reason']} Read from {steps}."
    probability = words.percent(example["confidence"])
    return f"{example['reason']} The {example['model']} model puts it at {probability}, from {steps}."


def of_classifier(comparison: Comparison, experiment: str) -> Iterator[Finding]:
    chosen, trials = comparison.chosen, comparison.trials
    low, high, guess = (words.percent(chosen[name]) for name in ("low", "high", "baseline_accuracy"))
    score = (
        f"names {trials['right'].sum():,} of {trials.height:,} unseen trials correctly (95% interval "
        f"{low} to {high}), against {guess} for a guess"
    )
    evidence = (
        f"{MODELS[chosen['model']].capitalize()} on {chosen['feature_set']}, the choice among {comparison.scores.height} "
        f"candidates, with folds grouped by trial; binomial p = {chosen['p_value']:.2g}."
    )
    if not comparison.learnt:
        message = f"The workload labels could not be learnt: the best model {score}, which could be luck."
        advice = (
            "Check the labels, or record more trials of each. The trials are judged by the default model."
        )
        yield Finding(
            "labels_not_learnt",
            "warning",
            "classifier",
            message,
            advice,
            evidence,
            chart="scores",
            members=tuple(trials["trial"]),
        )
        return
    message = f"A classifier of {len(comparison.classes)} workloads {score}."
    advice = f"Apply it to other recordings with `--set classifier.from_experiment={experiment}`."
    yield Finding(
        "classifier_trained",
        "info",
        "classifier",
        message,
        advice,
        evidence,
        chart="scores",
        members=tuple(trials["trial"]),
        key_figure=True,
    )
    wrong = trials.filter(~pl.col("right"), pl.col("confidence") >= HIGH_CONFIDENCE)
    if wrong.height:
        cases = [f"{trial} as {predicted}" for trial, predicted in wrong.select("trial", "predicted").rows()]
        yield Finding(
            "label_mismatch",
            "warning",
            words.listing(wrong["trial"].to_list()),
            f"The behaviour of {words.count(wrong.height, 'trial')} contradicts its label: {words.listing(cases)}.",
            "Check what ran in them, and correct their labels or leave them out.",
            f"A model that had not seen them gave the other class at least {words.percent(HIGH_CONFIDENCE)}.",
            chart="confusion",
            members=tuple(wrong["trial"]),
        )


def _times(trials: pl.DataFrame) -> Iterator[Measure]:
    """Means per trial. A command that fails may end early, which must not pass for a gain."""
    failed = trials["exit_status"].filter(trials["exit_status"] != 0)
    partial = f"The command ended with status {failed[0]}." if failed.len() else None
    for name, label in (("wall_seconds", "Wall time"), ("cpu_seconds", "CPU time")):
        if len(seconds := trials[name].drop_nulls().to_numpy()):
            mean = float(seconds.mean())
            yield Measure(name, label, mean, "s", n=len(seconds), better="lower", partial_reason=partial)


def measures(predictions: pl.DataFrame, comparison: Comparison | None) -> Iterator[Measure]:
    """The class of the experiment's program, or of each label's trials."""
    subject = pl.col("workload").fill_null("") if predictions["workload"].n_unique() > 1 else pl.lit("")
    classes = (
        predictions.group_by(subject=subject).agg(pl.col("predicted").mode().min(), pl.len()).sort("subject")
    )
    for name, predicted, trials in classes.head(MAX_VERDICTS).rows():
        yield Measure("workload_class", "Workload class", n=trials, subject=name, verdict=predicted)
    if comparison:
        trials, share = comparison.chosen["trials"], comparison.chosen["trial_accuracy"]
        error = 100 * (comparison.chosen["high"] - comparison.chosen["low"]) / (2 * Z_95)
        yield Measure(
            "classifier_accuracy_percent", "Classifier accuracy", 100 * share, "%", error, trials, "higher"
        )
