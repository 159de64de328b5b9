"""What the workload analysis stores."""

from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.analyses.workloads import stored
from telemetry_assets.analyses.workloads.prediction import Diagnoses
from telemetry_assets.analyses.workloads.traits import TRAITS
from telemetry_assets.schemas.table import TRIAL, Artifact, Table, flag, integer, moment, number, text

CLASSIFIER = Artifact(
    "workload_classifier",
    "The chosen model in skops format, with its features, scores and library versions.",
    stored.FILE,
)

SCORES = Table(
    "classifier_scores",
    "How each model and feature set does on trials that it did not learn from.",
    (
        text("model", "The kind of model."),
        text("feature_set", "Its families of features: `threads` (the traits), `hwt` and `memory`."),
        integer("features", "How many features that is."),
        integer("trials", "The labelled trials."),
        number("unit_accuracy", "The share of hardware threads classified correctly, 0 to 1."),
        number("trial_accuracy", "The share of trials classified correctly, 0 to 1."),
        number("low", "The lower end of the 95% interval of `trial_accuracy`."),
        number("high", "Its upper end."),
        number("baseline_accuracy", "The accuracy of always naming the most common class."),
        number("p_value", "A binomial test against the baseline, corrected for the number of candidates."),
        number(
            "transfer_accuracy", "Its accuracy on the shipped programs with these labels, which breaks ties."
        ),
        flag("chosen", "Whether this is the stored model."),
    ),
    key=("model", "feature_set"),
)

FOLDS = Table(
    "classifier_folds",
    "The chosen model's probability of each class for each labelled unit, when trained without the unit's trial.",
    (
        TRIAL,
        text("entity", "The hardware thread; null for a trial without any, which is one unit."),
        integer("fold", "The cross-validation fold that held the trial out, from 1."),
        text("class", "One of the workload labels."),
        number("probability", "The probability of that class, 0 to 1."),
    ),
    key=("trial", "entity", "class"),
)

_CONFIDENCE = (
    "The model's probability for it, 0 to 1; for `gpu_bound`, the GPUs' busy share; null for `unknown`."
)

PREDICTIONS = Table(
    "workload_predictions",
    "What bounds the program of each trial, with the evidence and the traits behind it.",
    (
        TRIAL,
        text("workload", "The trial's own label, if it has one."),
        text("predicted", "The class, or `unknown`."),
        number("confidence", _CONFIDENCE),
        text("reason", "The evidence, or why the class is unknown."),
        text("advice", "What to do."),
        text(
            "model", "`default`, `cross-validated` (blind to this trial), `trained`, or another experiment's."
        ),
        *(number(trait.name, trait.description) for trait in TRAITS.values()),
        text("limiter", "What limited its GPUs for most of their working time; null where none worked."),
        number("wall_seconds", "How long the program ran. For ZeroSum, the time that its steps cover."),
        number("cpu_seconds", "The user and system time of a recorded command and its children."),
    ),
    key=("trial",),
)

PHASES = Table(
    "workload_phases",
    "One row per phase of a trial, in which its program behaved in one way.",
    (
        TRIAL,
        integer("phase", "Its place in the trial, from 1."),
        moment("start", "When it began."),
        moment("stop", "When it ended."),
        number("seconds", "Its length."),
        text("predicted", "The class, `idle` for a pause after which the program goes on, or `unknown`."),
        number("confidence", _CONFIDENCE.replace("`unknown`", "`idle` and `unknown`")),
        text("limiter", "For `gpu_bound`, what limited the GPUs."),
    ),
    key=("trial", "phase"),
)


def frames(work: Diagnoses) -> Outputs:
    return {PREDICTIONS.name: work.trials, PHASES.name: work.phases}
