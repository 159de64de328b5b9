"""The report's section: the diagnoses, then how well the classifier does and why."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Stats, filled_rows, rows
from telemetry_assets.analyses.workloads import models
from telemetry_assets.analyses.workloads.diagnosis import UNKNOWN
from telemetry_assets.analyses.workloads.prediction import Diagnoses
from telemetry_assets.analyses.workloads.section import explanation, scorecard
from telemetry_assets.analyses.workloads.traits import TRAITS, levels

_MAX_BARS = 20


def section(work: Diagnoses) -> Iterator[Block]:
    trials, comparison = work.trials, work.comparison
    figures = {"Trials": f"{trials.height:,}", "Classified": f"{(trials['predicted'] != UNKNOWN).sum():,}"}
    if trials.height == 1:
        figures = {"Diagnosis": trials["predicted"][0], "Steps": f"{trials['steps'][0]:,}"}
        if confidence := trials["confidence"][0]:
            figures["Confidence"] = words.percent(confidence)
    if comparison:
        figures["Right on unseen trials"] = words.percent(comparison.chosen["trial_accuracy"])
        figures["Right by guessing"] = words.percent(comparison.chosen["baseline_accuracy"])
    yield Stats(figures)
    if (measured := trials.drop_nulls("late_busy_percent")).height:
        yield _traits_chart(measured)
    headers = {
        "trial": "Trial",
        "predicted": "Diagnosis",
        "confidence": "Confidence (%)",
        "reason": "Evidence",
    }
    shown = trials.with_columns((pl.col("confidence") * 100).round()).sort("confidence", maintain_order=True)
    yield rows("Diagnoses, the least certain first", shown, headers)
    yield from _phases(work.phases)
    if comparison:
        yield from scorecard.blocks(comparison)
        yield from explanation.blocks(comparison) if comparison.learnt else ()


def _phases(phases: pl.DataFrame) -> Iterator[Block]:
    timed = phases.with_columns(
        at=pl.col("seconds").cum_sum().over("trial") - pl.col("seconds"),
        confidence=100 * pl.col("confidence"),
    )
    changing = timed.filter(pl.len().over("trial") > 1)
    if changing.is_empty():
        return
    names = changing["trial"].unique(maintain_order=True)
    shown = changing.filter(pl.col("trial").is_in(names.head(_MAX_BARS).implode()))
    figure = charts.bars(
        shown, "trial", "seconds", "Time since the start (s)", "predicted", barmode="overlay", showlegend=True
    )
    for trace in figure["data"]:
        trace["base"] = charts.values(shown.filter(predicted=trace["name"])["at"])
    reading = f"The class changes in {len(names):,} of {words.count(phases['trial'].n_unique(), 'trial')}"
    reading += f", of which the first {_MAX_BARS} are shown." if len(names) > _MAX_BARS else "."
    yield Chart("phases", "Phases", figure, reading)
    headers = {"trial": "Trial", "at": "Starts after (s)", "seconds": "Length (s)", "predicted": "Class"}
    yield filled_rows("Phases", timed, headers | {"confidence": "Confidence (%)", "limiter": "GPU limiter"})


def _traits_chart(trials: pl.DataFrame) -> Chart:
    """The traits of the trials of each diagnosis, coloured by how marked they are."""
    means = trials.group_by("predicted").agg(pl.col(*TRAITS).mean()).sort("predicted")
    names = models.complete(means, tuple(TRAITS))
    values, labels = 100 * levels(means, names), [TRAITS[name].label for name in names]
    text = [
        [TRAITS[name].format_value(row[name]).replace(" per second", "/s") for name in names]
        for row in means.to_dicts()
    ]
    cells = {"text": text, "texttemplate": "%{text}", "zmin": 0, "zmax": 100}
    figure = charts.heatmap(values, labels, means["predicted"], "", "", "Of full scale (%)", **cells)
    figure["layout"] |= {"height": 200 + 36 * means.height}
    figure["layout"]["xaxis"] |= {"type": "category"}
    figure["layout"]["yaxis"] |= {"type": "category", "autorange": "reversed"}
    stands_out = (values - np.median(values, axis=0) * (means.height > 2)).argmax(axis=1)
    marks = [labels[at].lower() for at in stands_out]
    if means.height > 1:
        marks = [f"{mark} for {name}" for mark, name in zip(marks, means["predicted"], strict=True)]
    reading = f"The trait that stands out most is {words.listing(marks, 6)}."
    return Chart("traits", "What the threads did, by diagnosis", figure, reading)
