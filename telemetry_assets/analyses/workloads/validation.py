"""Scores every model and feature set on trials that it did not learn from, and chooses one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

from telemetry_assets.analyses.shared.statistics import Z_95
from telemetry_assets.analyses.workloads import models
from telemetry_assets.analyses.workloads.models import FEATURE_SETS, MODELS, Matrix
from telemetry_assets.analyses.workloads.traits import TRAITS

FOLDS = 5
RESAMPLES = 2000
# Accuracies this close differ by a trial or two, which is luck.
TIE = 0.02
SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Candidate:
    """Out-of-fold results. Probabilities have a column for each class, in sorted order."""

    model: str
    feature_set: str
    features: tuple[str, ...]
    unit_probabilities: Matrix
    trials: pl.DataFrame
    unit_accuracy: float
    transfer_accuracy: float | None

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.trials["right"].to_numpy()))


@dataclass(frozen=True)
class Comparison:
    units: pl.DataFrame
    classes: list[str]
    candidates: list[Candidate]
    chosen: Candidate

    @property
    def baseline(self) -> float:
        """The accuracy of always naming the most common class."""
        return float(
            self.chosen.trials["workload"].unique_counts().to_numpy().max() / self.chosen.trials.height
        )

    def p_value(self, candidate: Candidate) -> float:
        """The chance that a guesser does as well, allowing for its being the best of many (Bonferroni)."""
        from scipy.stats import binom

        right = candidate.trials["right"]
        return min(1.0, float(binom.sf(right.sum() - 1, len(right), self.baseline)) * len(self.candidates))

    @property
    def learnt(self) -> bool:
        return self.chosen.accuracy == 1 or self.p_value(self.chosen) < SIGNIFICANT


def with_folds(units: pl.DataFrame) -> pl.DataFrame:
    """Deal each class's trials round the folds, so that the threads of a trial stay together."""
    trials = units.select("trial", "workload").unique().sort("trial")
    order = np.random.default_rng(0).permutation(trials.height)
    dealt = (
        trials[order]
        .sort("workload", maintain_order=True)
        .select("trial", fold=pl.int_range(pl.len()) % FOLDS)
    )
    return units.join(dealt, on="trial", maintain_order="left")


def splits(units: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
    """For each fold, the units to learn from and the mask of those to test on."""
    for fold in units["fold"].unique().sort():
        held = units["fold"] == fold
        yield units.filter(~held), held


def by_trial(units: pl.DataFrame, probabilities: Matrix, classes: list[str]) -> pl.DataFrame:
    """Average each trial's units: trial, workload, predicted, confidence and right."""
    _, first, number = np.unique(
        units["trial"].to_numpy().astype(str), return_index=True, return_inverse=True
    )
    means = np.zeros((len(first), len(classes)))
    np.add.at(means, number, probabilities / np.bincount(number)[number, None])
    trials = units[first].select("trial", "workload")
    predicted = pl.Series(np.array(classes)[means.argmax(axis=1)])
    trials = trials.with_columns(predicted=predicted, confidence=means.max(axis=1).round(6))
    return trials.with_columns(right=pl.col("predicted") == pl.col("workload"))


def compare(units: pl.DataFrame, other_programs: pl.DataFrame) -> Comparison | None:
    """None where no feature set is whole. `other_programs` are labelled units that only break ties."""
    units, classes = with_folds(units), units["workload"].unique().sort().to_list()
    others = other_programs.filter(pl.col("workload").is_in(classes))
    others = others if others["workload"].n_unique() > 1 else others.clear()
    folds = list(splits(units))
    candidates = []
    for feature_set, features in _usable_sets(units):
        for model in MODELS:
            with suppress(ValueError):  # QDA has no covariance for a class whose trials are all alike.
                probabilities = np.zeros((units.height, len(classes)))
                for learnt_from, held in folds:
                    fitted = models.fit(model, features, learnt_from)
                    with np.errstate(all="ignore"):
                        probabilities[held.to_numpy()] = fitted.probabilities(units.filter(held))
                if np.isfinite(probabilities).all():
                    right = np.array(classes)[probabilities.argmax(axis=1)] == units["workload"].to_numpy()
                    trials = by_trial(units, probabilities, classes)
                    transfer = _transfer(model, features, units, others)
                    candidates.append(
                        Candidate(model, feature_set, features, probabilities, trials, right.mean(), transfer)
                    )
    return Comparison(units, classes, candidates, _choice(candidates)) if candidates else None


def _usable_sets(units: pl.DataFrame) -> Iterator[tuple[str, tuple[str, ...]]]:
    """A set needs some of each family of features that it is named for."""
    families = {"threads": tuple(TRAITS), "hwt": models.HWT, "memory": models.MEMORY}
    for name, features in FEATURE_SETS.items():
        if all(models.complete(units, families[family]) for family in name.split("+")):
            yield name, models.complete(units, features)


def _transfer(
    model: str, features: tuple[str, ...], units: pl.DataFrame, others: pl.DataFrame
) -> float | None:
    if others.is_empty():
        return None
    fitted = models.fit(model, features, units)
    return float(np.mean(by_trial(others, fitted.probabilities(others), fitted.classes)["right"].to_numpy()))


def _choice(candidates: list[Candidate]) -> Candidate:
    """Among the most accurate: no memory figures, then the best on other programs, then the order given."""
    best = max(candidate.accuracy for candidate in candidates)
    tied = [candidate for candidate in candidates if candidate.accuracy >= best - TIE]
    return min(tied, key=lambda c: ("memory" in c.feature_set, -(c.transfer_accuracy or 0), -c.accuracy))


def accuracy_interval(right: pl.Series) -> tuple[float, float]:
    """A 95% bootstrap over trials, widened to Wilson's: a bootstrap of no errors claims certainty."""
    trials, share, z = len(right), float(np.mean(right.to_numpy())), Z_95
    resampled = np.random.default_rng(0).binomial(trials, share, RESAMPLES) / trials
    middle = (share + z**2 / (2 * trials)) / (1 + z**2 / trials)
    half = z * np.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2)) / (1 + z**2 / trials)
    low, high = np.quantile(resampled, [0.025, 0.975])
    return max(0.0, float(min(low, middle - half))), min(1.0, float(max(high, middle + half)))


def scores(comparison: Comparison) -> list[dict[str, object]]:
    """The rows of `classifier_scores`."""
    return [
        {
            "model": candidate.model,
            "feature_set": candidate.feature_set,
            "features": len(candidate.features),
            "trials": candidate.trials.height,
            "unit_accuracy": float(candidate.unit_accuracy),
            "trial_accuracy": candidate.accuracy,
            **dict(zip(("low", "high"), accuracy_interval(candidate.trials["right"]), strict=True)),
            "baseline_accuracy": comparison.baseline,
            "p_value": comparison.p_value(candidate),
            "transfer_accuracy": candidate.transfer_accuracy,
            "chosen": candidate is comparison.chosen,
        }
        for candidate in comparison.candidates
    ]
