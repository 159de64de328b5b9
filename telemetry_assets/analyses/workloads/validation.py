"""Scores every model and feature set on trials that it did not learn from, and chooses one."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.workloads import models
from telemetry_assets.analyses.workloads.models import FEATURE_SETS, MODELS, Matrix

FOLDS = 5
# Accuracies this close differ by a trial or two, which is luck.
TIE = 0.02
SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Comparison:
    """The labelled units with their `fold`, and the rows of `classifier_scores`.

    `probabilities` are the chosen model's, out of fold: one row per unit and one column per class, sorted.
    """

    units: pl.DataFrame
    probabilities: Matrix
    scores: pl.DataFrame

    @property
    def classes(self) -> list[str]:
        return self.units["workload"].unique().sort().to_list()

    @property
    def chosen(self) -> dict[str, Any]:
        return self.scores.row(by_predicate=pl.col("chosen"), named=True)

    @property
    def features(self) -> tuple[str, ...]:
        return models.complete(self.units, FEATURE_SETS[self.chosen["feature_set"]])

    @cached_property
    def trials(self) -> pl.DataFrame:
        return by_trial(self.units, self.probabilities, self.classes)

    @property
    def learnt(self) -> bool:
        return self.chosen["trial_accuracy"] == 1 or self.chosen["p_value"] < SIGNIFICANT

    def folds(self) -> pl.DataFrame:
        """The rows of `classifier_folds`."""
        pairs = self.units.join(
            pl.DataFrame({"class": self.classes}), how="cross", maintain_order="left_right"
        )
        return pairs.with_columns(probability=self.probabilities.ravel())


def from_tables(units: pl.DataFrame, folds: pl.DataFrame, scores: pl.DataFrame) -> Comparison | None:
    """What the training step found. `units` are sorted by trial and entity, as `folds` is."""
    if scores.is_empty():
        return None
    units = units.join(folds.select("trial", "fold").unique(), on="trial", maintain_order="left")
    scores = scores.sort(
        pl.col("feature_set").cast(pl.Enum([*FEATURE_SETS])), pl.col("model").cast(pl.Enum([*MODELS]))
    )
    return Comparison(units, folds["probability"].to_numpy().reshape(units.height, -1), scores)


def with_folds(units: pl.DataFrame) -> pl.DataFrame:
    """Split the trials into stratified folds, so that the threads of a trial stay together."""
    from sklearn.model_selection import StratifiedKFold

    trials = units.select("trial", "workload").unique().sort("trial")
    labels, fold = trials["workload"].to_numpy(), np.zeros(trials.height, dtype=int)
    splitter = StratifiedKFold(
        min(FOLDS, *trials["workload"].unique_counts().top_k(1)), shuffle=True, random_state=0
    )
    with warnings.catch_warnings(action="ignore"):  # A class may have fewer trials than there are folds.
        for number, (_, held) in enumerate(splitter.split(labels, labels), 1):
            fold[held] = number
    return units.join(trials.select("trial", fold=fold), on="trial", maintain_order="left")


def out_of_fold(model: str, units: pl.DataFrame, features: dict[int, tuple[str, ...]]) -> Matrix:
    """Each unit's probabilities from a model that was trained on the other folds, with that fold's `features`."""
    probabilities = np.zeros((units.height, units["workload"].n_unique()))
    for fold, names in features.items():
        held = units["fold"] == fold
        fitted = models.fit(model, names, units.filter(~held))
        with np.errstate(all="ignore"):
            probabilities[held.to_numpy()] = fitted.probabilities(units.filter(held))
    return probabilities


def by_trial(units: pl.DataFrame, probabilities: Matrix, classes: list[str]) -> pl.DataFrame:
    """Average each trial's units: trial, workload, predicted, confidence and right."""
    each = units.select("trial", "workload").hstack(pl.DataFrame(probabilities, orient="row"))
    trials = each.group_by("trial", "workload", maintain_order=True).mean()
    means = trials.drop("trial", "workload").to_numpy()
    predicted = pl.Series(classes)[means.argmax(axis=1)]
    trials = trials.select("trial", "workload", predicted=predicted, confidence=means.max(axis=1).round(6))
    return trials.with_columns(right=pl.col("predicted") == pl.col("workload"))


def compare(units: pl.DataFrame, other_programs: pl.DataFrame) -> Comparison | None:
    """None where no feature set is complete. `other_programs` are labelled units that only break ties."""
    units, classes = with_folds(units), units["workload"].unique().sort().to_list()
    others = other_programs.filter(pl.col("workload").is_in(classes))
    scores, predicted = [], []
    for feature_set, features in _usable_sets(units):
        for model in MODELS:
            with suppress(ValueError):  # QDA has no covariance for a class whose trials are all alike.
                probabilities = out_of_fold(model, units, dict.fromkeys(units["fold"], features))
                if np.isfinite(probabilities).all():
                    score = {"model": model, "feature_set": feature_set, "features": len(features)}
                    score |= {"transfer_accuracy": _transfer(model, features, units, others)}
                    scores.append(score | _accuracy(units, probabilities, classes))
                    predicted.append(probabilities)
    if not scores:
        return None
    chosen = _choice(scores)
    table = pl.DataFrame(scores).with_columns(
        p_value=(pl.col("p_value") * pl.len()).clip(0, 1),  # Bonferroni's correction.
        chosen=pl.int_range(pl.len()) == chosen,
    )
    return Comparison(units, predicted[chosen], table)


def _usable_sets(units: pl.DataFrame) -> Iterator[tuple[str, tuple[str, ...]]]:
    """A set needs some of each family of features that it is named for."""
    for name, features in FEATURE_SETS.items():
        if all(models.complete(units, models.FAMILIES[family]) for family in name.split("+")):
            yield name, models.complete(units, features)


def _transfer(
    model: str, features: tuple[str, ...], units: pl.DataFrame, others: pl.DataFrame
) -> float | None:
    if others["workload"].n_unique() < 2:
        return None
    fitted = models.fit(model, features, units)
    return float(np.mean(by_trial(others, fitted.probabilities(others), fitted.classes)["right"].to_numpy()))


def _accuracy(units: pl.DataFrame, probabilities: Matrix, classes: list[str]) -> dict[str, Any]:
    """The interval is the exact bootstrap's, widened to Wilson's: a bootstrap of no errors claims certainty."""
    from scipy.stats import binom, binomtest

    trials = by_trial(units, probabilities, classes)
    right, n = int(trials["right"].sum()), trials.height
    baseline = max(trials["workload"].unique_counts()) / n
    ends = np.append(
        binomtest(right, n).proportion_ci(method="wilson"), binom.ppf([0.025, 0.975], n, right / n) / n
    )
    return {
        "trials": n,
        "unit_accuracy": float(
            np.mean(np.array(classes)[probabilities.argmax(axis=1)] == units["workload"].to_numpy())
        ),
        "trial_accuracy": right / n,
        "low": float(ends.min()),
        "high": float(ends.max()),
        "baseline_accuracy": baseline,
        "p_value": float(binom.sf(right - 1, n, baseline)),
    }


def _choice(scores: list[dict[str, Any]]) -> int:
    """Among the most accurate: no memory figures, then the best on other programs, then the order given."""
    best = max(score["trial_accuracy"] for score in scores)
    tied = [score for score in scores if score["trial_accuracy"] >= best - TIE]
    tied.sort(
        key=lambda s: ("memory" in s["feature_set"], -(s["transfer_accuracy"] or 0), -s["trial_accuracy"])
    )
    return scores.index(tied[0])
