"""The tables of correlations and power models."""

from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.table import ENTITY, TRIAL, Table, flag, integer, moment, number, text
from telemetry_assets.storage.experiment import Experiment

_STATISTICS = (
    number("window_seconds", "The width of the windows whose means are compared."),
    flag("native", "True where the windows are the coarser signal's own intervals."),
    number("pearson", "Pearson's r; null where a signal is constant."),
    number("spearman", "Spearman's rank correlation."),
    number("p_value", "The probability of so large an r between unrelated signals, given `n_effective`."),
    integer("n", "Windows in which both have a value."),
    number("n_effective", "The number of independent windows that they are worth."),
    number("low", "The lower end of r's 95% interval."),
    number("high", "The upper end."),
    number("lag_seconds", "The delay of `target` behind `metric` that fits best; null where none fits."),
    number("lag_pearson", "Pearson's r at that delay."),
    flag("two_clusters", "True where a high r comes only from two clusters, such as idle and busy."),
    number("pearson_low_cluster", "Where `target` falls into two clusters, r within the lower."),
    number("pearson_high_cluster", "The same within the higher."),
)

SUMMARIES = {"min": 0.0, "q1": 0.25, "median": 0.5, "q3": 0.75, "max": 1.0}

CORRELATIONS = Table(
    "energy_correlations",
    "Each power signal against each other metric of its machine that varies, in each window.",
    (
        TRIAL,
        ENTITY,
        text("target", "The power signal."),
        text("metric", "The other metric. Containers, threads and devices are combined per machine."),
        flag("follows_power", "Whether the metric is power or a result of it, and so is not a driver."),
        *_STATISTICS,
        *(
            number(
                f"pearson_{name}",
                f"Where cadences differ, r with the finer signal's {name} in place of its mean.",
            )
            for name in SUMMARIES
        ),
    ),
    key=("trial", "entity", "target", "metric", "window_seconds"),
)

BASELINES = Table(
    "system_correlations",
    "Pairs of system metrics that usually move together, on each machine. These need no power data.",
    (
        TRIAL,
        ENTITY,
        text("pair", "The pair in words, such as `reads and writes`."),
        text("target", "Its first metric."),
        text("metric", "Its second."),
        *_STATISTICS,
    ),
    key=("trial", "entity", "target", "metric", "window_seconds"),
)

_MODEL = (
    text("trial", "The trial; null if pooled."),
    text("entity", "The machine or GPU; null if pooled over all that have the target."),
    text("target", "The power signal that is predicted."),
)

MODELS = Table(
    "power_models",
    "A model of each power signal, with its error on blocks of time that it was not fitted to.",
    (
        *_MODEL,
        number("mae_watts", "The mean absolute error on held-out blocks."),
        number("baseline_mae_watts", "The same for predicting the mean of the other blocks."),
        number("r2", "The share of the variance that held-out predictions explain; it can be negative."),
        number("mae_standard_error_watts", "The standard error of `mae_watts` over the blocks."),
        flag(
            "explains",
            "Whether it `beats_shifted`, beats the mean by a tenth and in most blocks, and has an `r2` of 0.2.",
        ),
        integer("n", "Readings used."),
        number("mean_watts", "Their mean."),
        number(
            "idle_watts", "The linear prediction with all drivers at rest; null unless the model `explains`."
        ),
        flag(
            "idle_observed",
            "Whether the hardware was seen without work. If not, `idle_watts` is its lightest load.",
        ),
        text(
            "form",
            "`linear`, or `monotone` where a rising curve through the linear prediction has the lower error.",
        ),
        number("linear_mae_watts", "The held-out error of the linear form, whichever is kept."),
        flag(
            "beats_shifted", "Whether the inputs fit power better than every time-shifted copy of them does."
        ),
    ),
    key=("target", "trial", "entity"),
)

DRIVERS = Table(
    "power_drivers",
    "The linear terms of each model that explains something: power = idle + the sum of coefficient × (metric − rest).",
    (
        *_MODEL,
        text("metric", "The driver."),
        number("coefficient", "Watts per unit of the driver."),
        number(
            "rest",
            "Its value at rest: zero for an activity that was seen near zero, else its mean while power is lowest.",
        ),
        number("mean_watts", "Its term's mean. With `idle_watts` these add up to the mean power."),
        number("share", "Its part of the variation that the model explains. A model's shares add up to 1."),
    ),
    key=("target", "trial", "entity", "metric"),
)

CHANGES = Table(
    "power_changes",
    "Abrupt, lasting changes in the power that a machine or GPU draws for the same load: one per signal at most.",
    (
        TRIAL,
        ENTITY,
        text("target", "The power signal."),
        moment("time", "The first reading after the change."),
        number("before_watts", "The mean power that the load from then on would have taken before."),
        number("after_watts", "The mean power that it took."),
        number("seconds", "The recorded time since the change."),
        text("inputs", "The metrics that stand for the load."),
    ),
    key=("target", "trial", "entity"),
)


class Drivers(NamedTuple):
    """`held_out` has each target's measured and predicted power. The section loads the pairs that it draws."""

    correlations: pl.DataFrame
    baselines: pl.DataFrame
    models: pl.DataFrame
    terms: pl.DataFrame
    changes: pl.DataFrame
    held_out: dict[str, pl.DataFrame]
    withheld: str | None
    experiment: Experiment
    series: pl.DataFrame


def frames(work: Drivers) -> Outputs:
    correlations = {CORRELATIONS.name: work.correlations, BASELINES.name: work.baselines}
    return correlations | {MODELS.name: work.models, DRIVERS.name: work.terms, CHANGES.name: work.changes}
