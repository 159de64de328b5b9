"""The findings and measures on what drives power."""

from collections.abc import Iterator
from operator import itemgetter

import polars as pl

from telemetry_assets.analyses.drivers.candidates import is_level
from telemetry_assets.analyses.drivers.models import MIN_READINGS
from telemetry_assets.analyses.drivers.regression import BLOCKS
from telemetry_assets.analyses.drivers.summary import (
    Row,
    correlation_reading,
    drivers_of,
    leading_models,
    model_reading,
    named,
    typical,
)
from telemetry_assets.analyses.drivers.tables import Drivers
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import amount, count, listing, percent

_NOTABLE_SHARE = 0.1
_NO_MODEL = f"A power model needs {MIN_READINGS} readings of power beside a metric of the machine's activity."


def conclude(work: Drivers) -> Conclusions:
    leading = leading_models(work.models).to_dicts()
    findings = [_model_finding(model, work.models, work.terms) for model in leading[:1]]
    errors = [
        Measure("power_model_error_watts", "Power model error", error, "W", spread, BLOCKS, subject=target)
        for target, error, spread in map(
            itemgetter("target", "mae_watts", "mae_standard_error_watts"), leading
        )
    ]
    limits = " ".join(filter(None, (None if leading else _NO_MODEL, work.withheld)))
    return Conclusions([*findings, *_two_clusters(typical(work.correlations))], errors, limits=limits or None)


def _two_clusters(relations: pl.DataFrame) -> Iterator[Finding]:
    causes = relations.filter(~pl.col("follows_power")).unique("target", keep="first", maintain_order=True)
    for row in causes.filter("two_clusters").head(1).iter_rows(named=True):
        yield Finding(
            "two_cluster_correlation",
            "info",
            row["target"],
            f"The correlation of {named(row['target'])} with {named(row['metric'])} (r = {row['pearson']:.2f}) "
            "only tells a low state from a high one: within either state it says little about power.",
            f"Use {named(row['metric'])} to tell idle from busy, and not to estimate watts.",
            f"On {row['entity']}, {correlation_reading(row)}",
            chart="correlations",
        )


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
