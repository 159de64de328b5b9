"""The candidate models and feature sets, and a fitted model."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from telemetry_assets.analyses.workloads.traits import TRAITS, levels

Matrix = NDArray[np.float64]

HWT = (
    *(
        f"hwt_{mode}_percent_{name}"
        for mode in ("user", "system", "idle", "iowait")
        for name in ("mean", "sd")
    ),
    *(f"hwt_{mode}_percent_step_{name}" for mode in ("user", "system", "iowait") for name in ("mean", "sd")),
)
MEMORY = (
    "node_memory_free_bytes_sd",
    *(f"node_memory_available_bytes_{name}" for name in ("sd", "cv", "step_mean", "step_sd")),
    *(f"node_memory_{name}_share" for name in ("used", "active", "reclaimable")),
)
FAMILIES = {"threads": tuple(TRAITS), "hwt": HWT, "memory": MEMORY}
# Both lists are in order of preference: the less that a model can learn of one machine, the better.
FEATURE_SETS = {
    name: tuple(feature for family in name.split("+") for feature in FAMILIES[family])
    for name in ("threads", "threads+hwt", "hwt", "threads+hwt+memory", "hwt+memory")
}
MODELS = {
    "logistic_regression": "logistic regression",
    "extra_trees": "tree ensemble",
    "decision_tree": "depth-4 tree",
    "naive_bayes": "naive Bayes",
    "lda": "LDA",
    "qda": "QDA",
}
# Traits run from 0 to 1 and keep this spread, so that one which hardly varied in training stays unimportant.
TRAIT_SPREAD = 0.3
TREES = 24
TREE_DEPTH = 4
_WORDS = {"hwt": "CPU", "node_memory": "Memory", "_percent": "", "_bytes": "", "_sd": " SD", "_cv": " CV"}


@dataclass(frozen=True)
class Model:
    """`known` holds the training trials' workloads and features, which show whether a new trial is unlike them."""

    name: str
    features: tuple[str, ...]
    estimator: Any
    centre: Matrix
    spread: Matrix
    known: pl.DataFrame

    @property
    def classes(self) -> list[str]:
        return self.estimator.classes_.tolist()

    def probabilities(self, units: pl.DataFrame) -> Matrix:
        return self.estimator.predict_proba((levels(units, self.features) - self.centre) / self.spread)


def estimator(name: str) -> Any:
    """An unfitted model. scikit-learn takes a second to import, which most experiments need not pay."""
    from sklearn import discriminant_analysis, ensemble, linear_model, naive_bayes, tree

    match name:
        case "logistic_regression":
            return linear_model.LogisticRegression(C=3, class_weight="balanced", max_iter=500)
        case "extra_trees":
            return ensemble.ExtraTreesClassifier(TREES, random_state=0)
        case "decision_tree":
            return tree.DecisionTreeClassifier(max_depth=TREE_DEPTH, random_state=0)
        case "naive_bayes":
            return naive_bayes.GaussianNB(var_smoothing=0.01)
        case "lda":
            return discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.05)
    return discriminant_analysis.QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.1, tol=0)


def fit(name: str, features: tuple[str, ...], units: pl.DataFrame) -> Model:
    """Learn `workload`, and the scaling, from these units alone. Raises ValueError if the model cannot."""
    values = levels(units, features)
    centre, spread = values.mean(axis=0), values.std(axis=0)
    spread = np.where(spread > 1e-9 * np.abs(centre), spread, 1)
    spread[[feature in TRAITS for feature in features]] = TRAIT_SPREAD
    with warnings.catch_warnings(action="ignore"):  # A poor fit shows in its score.
        fitted = estimator(name).fit((values - centre) / spread, units["workload"].to_numpy().astype(str))
    return Model(name, features, fitted, centre, spread, units.select("workload", *features))


def complete(units: pl.DataFrame, features: tuple[str, ...]) -> tuple[str, ...]:
    """Those of the features that every unit has."""
    return tuple(name for name in features if name in units.columns and not units[name].has_nulls())


def label(feature: str) -> str:
    """A feature's name in words."""
    if feature in TRAITS:
        return TRAITS[feature].label
    for old, new in _WORDS.items():
        feature = feature.replace(old, new)
    return feature.replace("_", " ")
