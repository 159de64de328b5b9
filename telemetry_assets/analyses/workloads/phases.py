"""Classifies each stretch of a trial, and joins neighbours of one class into phases."""

from typing import Any

import polars as pl

from telemetry_assets.analyses.workloads import behaviour, changes, diagnosis, models, stored
from telemetry_assets.analyses.workloads.diagnosis import GPU_BOUND, IDLE
from telemetry_assets.analyses.workloads.traits import TRAITS
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.signals.clocks import seconds_between
from telemetry_assets.storage.experiment import Experiment

_CLASS = {"predicted": pl.String, "confidence": pl.Float64}
_PHASE: dict[str, Any] = {"trial": pl.String, "start": UTC_TIME, "stop": UTC_TIME, **_CLASS}


def _classify(stretch: pl.DataFrame) -> tuple[str, float | None]:
    # The program has changed, so a stretch without work is not one of a program that only ever slept.
    facts = (
        stretch.row(0, named=True)
        | {"only_mains": False}
        | dict.fromkeys(("exit_status", "limiter", "host_resource"))
    )
    model = stored.default_model(models.complete(stretch, tuple(TRAITS)) or tuple(TRAITS))
    predicted, confidence, _ = diagnosis.diagnose(model, stretch, facts)
    # A program that goes on afterwards only waited.
    if predicted != GPU_BOUND and facts["resumes"] and facts["stalled_percent"] == 100:
        return IDLE, None
    return predicted, confidence


def _changing(experiment: Experiment, series: pl.DataFrame, stretches: pl.DataFrame) -> pl.DataFrame:
    """The classes of the stretches of trials that have several."""
    stretches = stretches.with_columns(stretch=pl.int_range(pl.len()).cast(pl.String))
    traits = behaviour.stretch_behaviour(
        experiment, series.join(stretches, on="trial", how="semi"), stretches
    )
    stretches = stretches.join(traits, on="stretch", maintain_order="left")
    classes = pl.DataFrame(list(map(_classify, stretches.iter_slices(1))), _CLASS, orient="row")
    return stretches.hstack(classes).select(*_PHASE)


def _joined(stretches: pl.DataFrame) -> pl.DataFrame:
    seconds = seconds_between(pl.col("start"), pl.col("stop"))
    return (
        stretches.sort("trial", "start")
        .group_by(phase=pl.struct("trial", "predicted").rle_id(), maintain_order=True)
        .agg(
            pl.first("trial", "predicted", "start"),
            pl.last("stop"),
            confidence=((pl.col("confidence") * seconds).sum() / seconds.sum()).round(6).replace(0, None),
        )
        .with_columns(seconds=seconds, phase=pl.int_range(1, pl.len() + 1).over("trial"))
    )


def with_limiter(spans: pl.DataFrame, experiment: Experiment) -> pl.DataFrame:
    """Add what limited the trial's working GPUs for most of each span, which must not overlap."""
    readings = (
        experiment.scan("gpu_efficiency")
        .filter(pl.col("trial").is_in(spans["trial"].unique().implode()), pl.col("limiter") != "idle")
        .select("trial", "time", "limiter", "host_resource")
        .sort("time")
    )
    bounds = spans.lazy().select("trial", "start", "stop").sort("start")
    most = (
        readings.join_asof(bounds, left_on="time", right_on="start", by="trial", check_sortedness=False)
        .filter(pl.col("time") <= pl.col("stop"))
        .group_by("trial", "start", "limiter", "host_resource")
        .len()
        .sort(pl.sum("len").over("trial", "start", "limiter"), "limiter", "len", "host_resource")
        .unique(("trial", "start"), keep="last")
        .drop("len")
    )
    return spans.join(most.collect(), on=("trial", "start"), how="left", maintain_order="left")


def phases_of(trials: pl.DataFrame, experiment: Experiment) -> pl.DataFrame:
    """One row per phase. A trial that never changes is one phase, of the trial's own class."""
    series = behaviour.thread_series(experiment).join(trials.filter("long_enough"), on="trial", how="semi")
    found = [pl.DataFrame(schema=_PHASE)]
    if series.height:
        stretches = changes.stretches(experiment, series, behaviour.trial_windows(series))
        several = pl.len().over("trial") > 1
        whole = stretches.filter(~several).join(trials.select("trial", *_CLASS), on="trial")
        found.append(whole.select(*_PHASE))
        if whole.height < stretches.height:
            found.append(_changing(experiment, series, stretches.filter(several)))
    phases = _joined(pl.concat(found))
    on_gpus = with_limiter(phases.filter(predicted=GPU_BOUND), experiment)
    return pl.concat([on_gpus, phases.filter(pl.col("predicted") != GPU_BOUND)], how="diagonal").sort(
        "trial", "phase"
    )
