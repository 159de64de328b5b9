"""A shallow tree's rules in real units, drawn on the histograms of the features that they test."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, rows
from telemetry_assets.analyses.workloads import models
from telemetry_assets.analyses.workloads.traits import TRAITS
from telemetry_assets.analyses.workloads.validation import Comparison

BINS = 30


def unit(feature: str) -> str:
    if feature in TRAITS:
        return TRAITS[feature].unit
    return "%" if "_percent" in feature else "ratio" if feature.endswith(("_cv", "_share")) else "B"


def axis(feature: str) -> str:
    return f"{models.label(feature)} ({unit(feature)})"


def _format_value(feature: str, value: float) -> str:
    return words.amount(value, {"1/s": "per second", "ratio": ""}.get(unit(feature), unit(feature)))


def blocks(comparison: Comparison) -> Iterator[Block]:
    units, features = comparison.units, comparison.features
    # A tree needs no scaling, so this one learns from the values as measured.
    fitted = models.estimator("decision_tree").fit(
        units.select(features).to_numpy(), units["workload"].to_list()
    )
    tree = fitted.tree_
    if tree.node_count == 1:
        return
    leaves = pl.DataFrame(list(_leaves(fitted, features, 0, ())))
    headers = {"rule": "If", "workload": "Then", "threads": "Threads", "purity": "Of that class (%)"}
    yield rows(f"The rules of a depth-{models.TREE_DEPTH} tree", leaves, headers, "Fitted on all trials.")
    thresholds = defaultdict(set)
    for index, threshold in zip(tree.feature, tree.threshold, strict=True):
        if index >= 0:
            thresholds[features[index]].add(float(threshold))
    for feature, cuts in thresholds.items():
        yield _histogram(units, feature, sorted(cuts))


def _leaves(
    fitted: Any, features: tuple[str, ...], node: int, tests: tuple[str, ...]
) -> Iterator[dict[str, Any]]:
    tree = fitted.tree_
    if tree.feature[node] < 0:
        shares = tree.value[node, 0]
        yield {
            "rule": " and ".join(tests),
            "workload": str(fitted.classes_[shares.argmax()]),
            "threads": int(tree.n_node_samples[node]),
            "purity": round(100 * shares.max()),
        }
        return
    feature = features[tree.feature[node]]
    for child, sign in ((tree.children_left[node], "≤"), (tree.children_right[node], ">")):
        test = f"{models.label(feature).lower()} {sign} {_format_value(feature, tree.threshold[node])}"
        yield from _leaves(fitted, features, child, (*tests, test))


def _histogram(units: pl.DataFrame, feature: str, cuts: list[float]) -> Chart:
    values = units[feature].to_numpy()
    edges = np.linspace(values.min(), values.max(), BINS + 1)
    traces = [
        charts.histogram_trace(part[feature].to_numpy(), edges, name=str(workload))
        for (workload,), part in units.sort("workload").group_by("workload", maintain_order=True)
    ]
    lines = [
        {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "x0": x, "x1": x, "line": {"dash": "dash"}}
        for x in cuts
    ]
    figure = charts.figure(traces, axis(feature), "Threads", barmode="stack", shapes=lines)
    reading = f"The tree cuts at {words.listing([_format_value(feature, cut) for cut in cuts], 4)} (dashed)."
    return Chart(f"rule-{feature}", f"Rule on {models.label(feature).lower()}", figure, reading, "Rules")
