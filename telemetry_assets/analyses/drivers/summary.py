"""The many entities' results as one line a relation, and the findings that follow from them."""

from typing import Any

import polars as pl

from telemetry_assets.analyses.drivers.candidates import is_level
from telemetry_assets.analyses.drivers.regression import BLOCKS
from telemetry_assets.analyses.shared.base import Finding, Measure
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import amount, count, duration, figure, listing, percent

Row = dict[str, Any]

_NOTABLE_SHARE = 0.1


def named(metric: str) -> str:
    """A metric's name for the middle of a sentence."""
    if metric not in CATALOGUE:
        return metric
    label = CATALOGUE[metric].label
    return label if label[1].isupper() else label[0].lower() + label[1:]


def typical(correlations: pl.DataFrame) -> pl.DataFrame:
    """For each target and metric the native row of the median entity, strongest first, with `entities`."""
    native = correlations.filter("native")
    order = ("target", "metric", "pearson", "entity", "trial")
    varying = native.filter(
        pl.col("pearson").is_not_null() | (pl.col("pearson").count() == 0).over("target", "metric")
    )
    return (
        varying.sort(order)
        .group_by("target", "metric", maintain_order=True)
        .agg(pl.all().get(pl.len() // 2), entities=pl.len())
        .sort(pl.col("pearson").abs(), descending=True, nulls_last=True, maintain_order=True)
    )


def leading_models(models: pl.DataFrame) -> pl.DataFrame:
    """One model a target, the pooled one where there is one, with the largest power first."""
    return (
        models.sort(pl.col("entity").is_not_null(), maintain_order=True)
        .unique("target", keep="first", maintain_order=True)
        .sort("mean_watts", descending=True, maintain_order=True)
    )


def drivers_of(model: Row, drivers: pl.DataFrame) -> pl.DataFrame:
    own = (pl.col(name).eq_missing(pl.lit(model[name], pl.String)) for name in ("trial", "entity", "target"))
    return drivers.filter(own).sort("share", descending=True, maintain_order=True)


def correlation_reading(row: Row) -> str:
    """What one row of correlations says, as a sentence."""
    reading = (
        f"r = {row['pearson']:.2f} (95% interval {row['low']:.2f} to {row['high']:.2f}) over {row['n']:,} windows of "
        f"{duration(row['window_seconds'])}, worth {figure(row['n_effective'], 2)} independent ones"
    )
    if row["two_clusters"]:
        low, high = (
            "undefined" if row[name] is None else f"{row[name]:.2f}"
            for name in ("pearson_low_cluster", "pearson_high_cluster")
        )
        return f"{reading}; it comes only from two clusters, within which r is {low} (low power) and {high} (high power)."
    if row["low"] <= 0 <= row["high"]:
        return f"{reading}, which does not rule out that they are unrelated."
    return f"{reading}."


def model_reading(model: Row) -> str:
    errors = (
        f"On held-out time the model is off by {amount(model['mae_watts'], 'W')} on average, against "
        f"{amount(model['baseline_mae_watts'], 'W')} for predicting the mean"
    )
    return (
        f"{errors} (R² {model['r2']:.2f}, N {model['n']:,})."
        if model["explains"]
        else f"{errors}: it explains nothing."
    )


def findings(relations: pl.DataFrame, models: pl.DataFrame, drivers: pl.DataFrame) -> list[Finding]:
    leading = leading_models(models)
    found = [_model_finding(model, models, drivers) for model in leading.head(1).iter_rows(named=True)]
    causes = relations.filter(~pl.col("follows_power")).unique("target", keep="first", maintain_order=True)
    for row in causes.filter("two_clusters").head(1).iter_rows(named=True):
        found.append(
            Finding(
                "two_cluster_correlation",
                "info",
                row["target"],
                f"The correlation of {named(row['target'])} with {named(row['metric'])} (r = {row['pearson']:.2f}) "
                "only tells a low state from a high one: within either state it says little about power.",
                f"Use {named(row['metric'])} to tell idle from busy, and not to estimate watts.",
                f"On {row['entity']}, {correlation_reading(row)}",
                chart="correlations",
            )
        )
    return found


def _model_finding(model: Row, models: pl.DataFrame, drivers: pl.DataFrame) -> Finding:
    target, where = named(model["target"]), f" on {model['entity']}" if model["entity"] else ""
    if not model["explains"]:
        own = models.filter(pl.col("target") == model["target"], pl.col("entity").is_not_null())
        explained = int(own["explains"].sum())
        if model["entity"] is None and explained > own.height / 2:
            message = (
                f"No one model explains {target} everywhere, though {explained:,} of {count(own.height, 'model')} "
                "of single entities do."
            )
            advice = "The hardware or its work differs: use each entity's own row of power_models."
        else:
            message = (
                f"The recorded metrics explain nothing of {target}{where}: no model clearly beats its mean."
            )
            advice = "Record CPU time, instructions, memory traffic or GPU use at the meter's cadence."
        return Finding(
            "power_unexplained", "info", model["target"], message, advice, model_reading(model), chart="model"
        )
    terms = drivers_of(model, drivers)
    major = terms.filter(pl.col("share") >= _NOTABLE_SHARE)
    shares = listing(
        [f"{named(name)} ({percent(share)})" for name, share in major.select("metric", "share").rows()]
    )
    idle, mean = amount(model["idle_watts"], "W"), amount(model["mean_watts"], "W")
    rest = f" It gives {idle} at rest, against a mean of {mean}."
    return Finding(
        "power_drivers",
        "info",
        model["target"],
        f"A model explains {percent(max(model['r2'], 0))} of the variation in {target}{where}, mostly by {shares}."
        + (rest if model["idle_observed"] else ""),
        _lever(terms),
        model_reading(model),
        confidence="high" if model["r2"] >= 0.8 else "medium" if model["r2"] >= 0.5 else "low",
        chart="model",
    )


def _lever(terms: pl.DataFrame) -> str:
    """The memory in use, or a clock, marks work without causing its power."""
    for metric, watts in terms.filter(pl.col("mean_watts") > 0).select("metric", "mean_watts").rows():
        if not is_level(metric, CATALOGUE[metric].unit if metric in CATALOGUE else None):
            return (
                f"To save power, look first at {named(metric)}, which goes with {amount(watts, 'W')} of the mean. "
                "The model shows association, so measure any change."
            )
    return "Use the model to estimate power only: its inputs mark work and do not cause it."


def measures(models: pl.DataFrame) -> list[Measure]:
    return [
        Measure(
            "power_model_error_watts",
            "Power model error",
            model["mae_watts"],
            "W",
            model["mae_standard_error_watts"],
            BLOCKS,
            subject=model["target"],
        )
        for model in leading_models(models).iter_rows(named=True)
    ]
