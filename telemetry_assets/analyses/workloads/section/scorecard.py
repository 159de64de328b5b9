"""The report's account of how well the classifier does."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Text, rows
from telemetry_assets.analyses.workloads.models import MODELS
from telemetry_assets.analyses.workloads.validation import Comparison

SHARES = ("unit_accuracy", "trial_accuracy", "low", "high", "transfer_accuracy")


def blocks(comparison: Comparison) -> Iterator[Block]:
    percentages = (pl.col(SHARES) * 100).round(1)
    shown = comparison.scores.with_columns(pl.col("model").replace(MODELS), percentages)
    yield Heading("How well the classifier does")
    yield Text(
        "Each model is tried on several sets of features: `threads` are the traits above, `hwt` the use of each "
        "hardware thread, and `memory` the node's memory."
    )
    yield _scores_chart(comparison, shown)
    yield from _memory_leak(shown)
    headers = {
        "model": "Model",
        "feature_set": "Features",
        "unit_accuracy": "Threads right (%)",
        "trial_accuracy": "Trials right (%)",
        "low": "Low (%)",
        "high": "High (%)",
        "transfer_accuracy": "Other programs right (%)",
    }
    ranked = shown.sort("chosen", "trial_accuracy", "transfer_accuracy", descending=True, maintain_order=True)
    note = "The first row is the choice. Other programs are shipped recordings of these behaviours; they break ties."
    yield rows("Every candidate", ranked, headers, note)
    yield _confusion_chart(comparison)
    yield _roc_chart(comparison)
    yield _confidence_chart(comparison)
    yield _class_scores(comparison)


def _scores_chart(comparison: Comparison, shown: pl.DataFrame) -> Chart:
    traces = [
        {
            "type": "bar",
            "name": str(feature_set),
            "x": part["model"],
            "y": part["trial_accuracy"],
            "error_y": {
                "array": part["high"] - part["trial_accuracy"],
                "arrayminus": part["trial_accuracy"] - part["low"],
                "thickness": 1,
                "width": 2,
            },
        }
        for (feature_set,), part in shown.group_by("feature_set", maintain_order=True)
    ]
    chosen = comparison.chosen
    guess = 100 * chosen["baseline_accuracy"]
    line = {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": guess,
        "y1": guess,
        "line": {"dash": "dash"},
    }
    reading = (
        f"The choice, {MODELS[chosen['model']]} on {chosen['feature_set']}, gets "
        f"{words.percent(chosen['trial_accuracy'])} of trials and {words.percent(chosen['unit_accuracy'])} of "
        f"threads right; the dashed line is the {words.percent(guess / 100)} of naming the most common class "
        f"(binomial p = {chosen['p_value']:.2g})."
    )
    figure = charts.figure(traces, "", "Trials right (%)", barmode="group", shapes=[line])
    return Chart("scores", "Accuracy on unseen trials, with 95% intervals", figure, reading)


def _memory_leak(shown: pl.DataFrame) -> Iterator[Text]:
    best = dict(shown.group_by("feature_set").agg(pl.max("trial_accuracy")).rows())
    pairs = [
        f"on `{name}`, {best[f'{name}+memory']:g}% with them and {best[name]:g}% without"
        for name in ("hwt", "threads+hwt")
        if name in best and f"{name}+memory" in best
    ]
    if pairs:
        yield Text(
            "All threads of a trial share their node's memory figures, which can give its label away. "
            f"The best model scores, {'; '.join(pairs)}."
        )


def _confusion_chart(comparison: Comparison) -> Chart:
    from scipy.stats import chi2_contingency
    from sklearn.metrics import confusion_matrix

    classes = comparison.classes
    confusion = confusion_matrix(
        comparison.trials["workload"], comparison.trials["predicted"], labels=classes
    )
    test = chi2_contingency(confusion[:, confusion.any(axis=0)], correction=False)
    rough = ", roughly, with so few trials per cell" if test.expected_freq.min() < 5 else ""
    reading = (
        f"{confusion.trace():,.0f} of {confusion.sum():,.0f} trials lie on the diagonal. Were prediction and label "
        f"unrelated, chi-square would be near {test.dof}; it is {words.figure(test.statistic)} "
        f"(p = {test.pvalue:.2g}{rough})."
    )
    figure = charts.heatmap(confusion, classes, classes, "Predicted", "Label", "Trials", texttemplate="%{z}")
    figure["layout"]["xaxis"]["type"] = "category"
    figure["layout"]["yaxis"] |= {"type": "category", "autorange": "reversed"}
    return Chart("confusion", "Confusion matrix", figure, reading, "Errors")


def _roc_chart(comparison: Comparison) -> Chart:
    from sklearn.metrics import auc, roc_curve

    traces, areas = [], {}
    for name, probabilities in zip(comparison.classes, comparison.probabilities.T, strict=True):
        false, true, _ = roc_curve((comparison.units["workload"] == name).to_numpy(), probabilities)
        areas[name] = auc(false, true)
        legend = f"{name} (AUC {areas[name]:.2f})"
        traces.append({"type": "scatter", "mode": "lines", "name": legend, "x": 100 * false, "y": 100 * true})
    worst = min(areas, key=areas.__getitem__)
    reading = (
        f"The smallest area under a curve is {areas[worst]:.2f}, for {worst}; 1 is perfect and 0.5 a guess."
    )
    figure = charts.figure(traces, "Other threads taken for the class (%)", "The class's threads found (%)")
    return Chart("roc", "ROC curves, each class against the rest", figure, reading, "Errors")


def _confidence_chart(comparison: Comparison) -> Chart:
    trials = comparison.trials.with_columns(pl.col("confidence").clip(0, 1) * 100)
    traces = [
        charts.histogram_trace(
            part["confidence"].to_numpy(), np.arange(0, 101, 5), name=name, marker={"color": colour}
        )
        for name, right, colour in (("Right", True, charts.BLUE), ("Wrong", False, charts.VERMILION))
        if (part := trials.filter(right=right)).height
    ]
    medians = trials.group_by("right").agg(pl.median("confidence")).sort("right", descending=True).rows()
    parts = [f"{median:.0f}% where it is {'right' if right else 'wrong'}" for right, median in medians]
    figure = charts.figure(traces, "Confidence (%)", "Trials", barmode="stack")
    reading = f"The model's median confidence is {words.listing(parts)}."
    return Chart("confidence", "Confidence", figure, reading, "Errors")


def _class_scores(comparison: Comparison) -> Block:
    from sklearn.metrics import precision_recall_fscore_support

    labels, predicted = comparison.trials.select("workload", "predicted")
    precision, recall, f1, trials = precision_recall_fscore_support(labels, predicted, zero_division=np.nan)
    scores = {
        "Workload": comparison.classes,
        "Trials": trials,
        "Precision": precision,
        "Recall": recall,
        "F1": f1,
    }
    return rows("Scores by class", pl.DataFrame(scores).fill_nan(None), {name: name for name in scores})
