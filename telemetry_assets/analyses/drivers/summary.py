"""One typical row per relation and per model, and the sentences that describe them."""

from typing import Any

import polars as pl

from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import amount, duration, figure

Row = dict[str, Any]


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
    """One model per target, the pooled one where there is one, with the largest power first."""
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
    if model["form"] == "monotone":
        errors += f" and {amount(model['linear_mae_watts'], 'W')} for a straight line"
    if model["explains"]:
        return f"{errors} (R² {model['r2']:.2f}, N {model['n']:,})."
    if not model["beats_shifted"]:
        return f"{errors}. Its inputs fit no better than time-shifted copies of them, so it explains nothing."
    return f"{errors}. With an R² of {model['r2']:.2f}, it explains too little to use."
