"""The report's account of what sets the classes apart."""

import textwrap
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Text, rows
from telemetry_assets.analyses.shared.statistics import Z_95
from telemetry_assets.analyses.workloads import models, validation
from telemetry_assets.analyses.workloads.models import label
from telemetry_assets.analyses.workloads.section import rules
from telemetry_assets.analyses.workloads.traits import TRAITS, levels
from telemetry_assets.analyses.workloads.validation import Comparison

MAX_FEATURES = 8
CORRELATED = 0.8
REFITS = 40
# What fits beside the radar on a phone.
_SPOKE_LETTERS = 10


def blocks(comparison: Comparison) -> Iterator[Block]:
    units, features = comparison.units, comparison.features
    shown = _ranked(features, units)[:MAX_FEATURES] if len(features) > MAX_FEATURES else features
    trials = (
        units.group_by("trial", "workload", maintain_order=True)
        .agg(pl.col(features).mean())
        .sort("workload", "trial")
    )
    yield Heading("What sets the workloads apart")
    yield from _profiles(trials, shown)
    yield from _coefficients(comparison, shown)
    yield _smallest_set(comparison)
    yield from rules.blocks(comparison)
    yield _repeatability(trials, shown)
    yield from _correlations(units)


def _ranked(features: tuple[str, ...], units: pl.DataFrame) -> tuple[str, ...]:
    """Most useful first, by dropping in turn the features that a logistic regression weighs least."""
    kept, dropped = features, ()
    while len(kept) > 1:
        weights = np.square(models.fit("logistic_regression", kept, units).estimator.coef_).sum(axis=0)
        order = tuple(kept[index] for index in np.argsort(-weights, kind="stable"))
        cut = len(kept) - max(1, len(kept) // 5)
        kept, dropped = order[:cut], (*order[cut:], *dropped)
    return (*kept, *dropped)


def _profiles(trials: pl.DataFrame, features: tuple[str, ...]) -> Iterator[Chart]:
    means = (
        trials.group_by("workload", maintain_order=True).agg(pl.col(features).mean()).head(charts.MAX_LINES)
    )
    values, classes = levels(means, features), means["workload"].to_list()
    values = (
        100 * values / np.where([name in TRAITS for name in features], 1, np.abs(values).max(axis=0) + 1e-12)
    )
    names = [label(name) for name in features]
    gaps = values - np.median(values, axis=0)
    row, column = np.unravel_index(np.abs(gaps).argmax(), gaps.shape)
    reading = (
        f"The largest difference is in {names[column].lower()}, where {classes[row]} stands at {values[row, column]:.0f}% "
        f"of full scale and the median class at {np.median(values[:, column]):.0f}%."
    )
    pairs = list(zip(classes, values, strict=True))
    spokes = ["<br>".join(textwrap.wrap(name, _SPOKE_LETTERS)) for name in names]
    ring = {"type": "scatterpolar", "mode": "lines", "theta": [*spokes, spokes[0]]}
    rings = [ring | {"name": name, "r": np.append(own, own[0])} for name, own in pairs]
    scale = {"range": [-25, 100], "tickvals": [0, 50, 100], "ticksuffix": "%", "angle": 65, "tickangle": 65}
    polar = {
        "radialaxis": scale,
        "angularaxis": {"rotation": 90},
        "domain": {"x": [0.2, 0.8], "y": [0.08, 0.88]},
    }
    radar = charts.figure(rings, polar=polar, height=460)
    yield Chart("radar", "Class profiles, as a radar", radar, reading, "Profiles")
    bars = [{"type": "bar", "name": name, "x": names, "y": own} for name, own in pairs]
    figure = charts.figure(bars, "", "Class mean (% of full scale)", barmode="group")
    yield Chart("profiles", "Class profiles, as bars", figure, reading, "Profiles")


def _coefficients(comparison: Comparison, features: tuple[str, ...]) -> Iterator[Chart]:
    """Logistic regression's weights, refitted on each class's trials drawn with replacement."""
    units, random = comparison.units, np.random.default_rng(0)
    by_class = [part["trial"].unique().sort().to_numpy() for part in units.partition_by("workload")]

    def weights(training: pl.DataFrame) -> np.ndarray:
        found = models.fit("logistic_regression", features, training).estimator.coef_
        return np.vstack([-found, found]) if len(found) == 1 else found

    draws = (
        np.concatenate([random.choice(trials, len(trials)) for trials in by_class]) for _ in range(REFITS)
    )
    refits = [
        weights(pl.DataFrame({"trial": list(draw)}).join(units, on="trial", maintain_order="left_right"))
        for draw in draws
    ]
    whole, margins = weights(units), Z_95 * np.std(refits, axis=0, ddof=1)
    names = [label(name) for name in features]
    for number, workload in enumerate(comparison.classes[: charts.MAX_LINES]):
        own, margin = whole[number], margins[number]
        top = int(np.abs(own).argmax())
        trace = {"type": "bar", "orientation": "h", "y": names, "x": own, "error_x": {"array": margin}}
        figure = charts.figure(
            [trace], "Log odds per standard step of the feature", yaxis={"autorange": "reversed"}
        )
        reading = (
            f"{names[top]} weighs most {'for' if own[top] > 0 else 'against'} {workload}: {own[top]:+.2f} ± "
            f"{margin[top]:.2f} (95%, from {REFITS} refits on resampled trials)."
        )
        yield Chart(f"coefficients-{number}", f"Coefficients for {workload}", figure, reading, "Coefficients")


def _smallest_set(comparison: Comparison) -> Text:
    """Features are ranked anew inside each fold, so that the held-out trials do not influence the choice."""
    units, features = comparison.units, comparison.features
    ranked = {fold: _ranked(features, units.filter(pl.col("fold") != fold)) for fold in set(units["fold"])}
    for size in range(1, min(len(features), MAX_FEATURES + 1)):
        best = {fold: names[:size] for fold, names in ranked.items()}
        probabilities = validation.out_of_fold("logistic_regression", units, best)
        right = validation.by_trial(units, probabilities, comparison.classes)["right"]
        if right.sum() >= comparison.trials["right"].sum():
            names = [label(name).lower() for name in _ranked(features, units)[:size]]
            return Text(
                f"The smallest feature set that keeps the accuracy has {size} of the {len(features)}: "
                f"{words.listing(names, size)}. With so few, logistic regression gets {right.sum()} of "
                f"{len(right)} trials right."
            )
    return Text(
        f"The search for a smaller feature set found none that keeps the accuracy of all {len(features)}."
    )


def _repeatability(trials: pl.DataFrame, features: tuple[str, ...]) -> Block:
    spread = (
        trials.unpivot(features, index="workload")
        .group_by("workload", "variable", maintain_order=True)
        .agg(mean=pl.mean("value"), sd=pl.std("value"))
        .with_columns(pl.col("variable").replace({name: rules.axis(name) for name in features}))
    )
    headers = {"workload": "Workload", "variable": "Feature", "mean": "Mean", "sd": "Standard deviation"}
    return rows("Spread between repeated trials", spread, headers)


def _correlations(units: pl.DataFrame) -> Iterator[Block]:
    everything = models.complete(units, models.FEATURE_SETS["threads+hwt+memory"])
    features = [name for name in everything if units[name].n_unique() > 1]
    if len(features) < 2:
        return
    matrix, names = np.corrcoef(units.select(features).to_numpy().T), [label(name) for name in features]
    pairs = [(names[a], names[b], matrix[a, b]) for a, b in combinations(range(len(names)), 2)]
    strong = sorted((pair for pair in pairs if abs(pair[2]) > CORRELATED), key=lambda pair: -abs(pair[2]))
    reading = (
        f"{len(strong)} of {len(pairs)} pairs correlate beyond ±{CORRELATED}, over {units.height:,} threads."
    )
    yield Chart(
        "correlations", "Correlations between features", charts.correlation_matrix(matrix, names), reading
    )
    if strong:
        frame = pl.DataFrame(strong, schema=["a", "b", "r"], orient="row")
        yield rows("Features that say nearly the same", frame, {"a": "Feature", "b": "And", "r": "Pearson r"})
