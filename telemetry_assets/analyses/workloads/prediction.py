"""Chooses the model that classifies each trial, and collects the diagnoses."""

from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.workloads import diagnosis, models, stored
from telemetry_assets.analyses.workloads.traits import TRAITS
from telemetry_assets.analyses.workloads.validation import Comparison

_COLUMNS = dict.fromkeys(("predicted", "reason", "advice", "model"), pl.String) | {"confidence": pl.Float64}


class Diagnoses(NamedTuple):
    """`trials` has each trial's facts and prediction. `comparison` is None if no classifier was validated."""

    experiment: str
    trials: pl.DataFrame
    comparison: Comparison | None
    limits: str | None
    phases: pl.DataFrame


def with_predictions(
    trials: pl.DataFrame,
    units: pl.DataFrame,
    model: models.Model | None,
    basis: str,
    comparison: Comparison | None,
) -> pl.DataFrame:
    """A trial that the model was trained on gets the answer of the fold that held it out."""
    blind = comparison.trials.rows_by_key("trial", named=True, unique=True) if comparison and model else {}
    units_by_trial, found = units.partition_by("trial", as_dict=True), []
    for facts in trials.iter_rows(named=True):
        own, used = units_by_trial[facts["trial"],], basis
        if not facts["long_enough"]:
            predicted, confidence, reason = diagnosis.UNKNOWN, None, diagnosis.too_short(facts)
        elif held_out := blind.get(facts["trial"]):
            predicted, confidence, used = held_out["predicted"], held_out["confidence"], "cross-validated"
            reason = diagnosis.evidence(predicted, facts)
        else:
            judge = model or stored.default_model(models.complete(own, tuple(TRAITS)) or tuple(TRAITS))
            predicted, confidence, reason = diagnosis.diagnose(judge, own, facts)
        found.append((predicted, reason, diagnosis.advice(predicted, facts), used, confidence))
    return trials.hstack(pl.DataFrame(found, schema=_COLUMNS, orient="row"))
