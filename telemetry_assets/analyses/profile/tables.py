"""The tables of the profile."""

from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.profile.relations import Matrix
from telemetry_assets.analyses.profile.sweep import Sweep
from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.table import KIND, METRIC, Table, integer, moment, number, text

QUANTILES = {"p01": 0.01, "p05": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95, "p99": 0.99}

PROFILE_METRICS = Table(
    "profile_metrics",
    "The statistics of each metric's readings over all entities and trials, and its spread between entities.",
    (
        KIND,
        METRIC,
        text("unit", "The unit of the statistics, where it is known."),
        integer("entities", "Entities that have the metric; one in two trials counts twice."),
        integer("samples", "Readings."),
        moment("start", "The first reading."),
        moment("stop", "The last reading."),
        number("cadence_seconds", "The median entity's time between readings."),
        number("min", "The lowest reading."),
        number("max", "The highest reading."),
        number("mean", "The mean of the readings."),
        number("sd", "Their standard deviation."),
        *(number(name, f"The {share:g} quantile of the readings.") for name, share in QUANTILES.items()),
        integer(
            "quantile_samples", "Readings behind the quantiles, which are exact where it equals `samples`."
        ),
        number("lowest_entity_mean", "The lowest mean of one entity."),
        number("highest_entity_mean", "The highest."),
        number("entity_sd", "The standard deviation of the entities' means."),
        number("between_share", "The part of the variance that lies between entities, 0 to 1."),
    ),
    key=("kind", "metric", "unit"),
)

PROFILE_CORRELATIONS = Table(
    "profile_correlations",
    "Pearson's r between the metrics of one kind of entity, per reading and per entity mean.",
    (
        KIND,
        text(
            "basis", "`reading` pairs an entity's readings of the same moment; `entity_mean` pairs its means."
        ),
        METRIC,
        text("other", "The second metric, which sorts after the first."),
        number("pearson", "The correlation."),
        number("low", "Its 95% interval's lower end; null per reading, as readings are not independent."),
        number("high", "The upper end."),
        integer("n", "Pairs of readings, or entities."),
    ),
)


class Profile(NamedTuple):
    """`spans` counts the spans and their hosts, for an experiment that has no readings."""

    trials: pl.DataFrame
    series: pl.DataFrame
    metrics: pl.DataFrame
    swept: Sweep
    matrices: list[Matrix]
    limits: str | None
    spans: tuple[int, int] | None = None


def frames(work: Profile) -> Outputs:
    correlations = PROFILE_CORRELATIONS.from_rows(row for matrix in work.matrices for row in matrix.rows())
    return {PROFILE_METRICS.name: work.metrics, PROFILE_CORRELATIONS.name: correlations}
