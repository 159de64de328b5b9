"""The experiment's power signals as meters."""

import re

import polars as pl

from telemetry_assets.analyses.shared.machines import NOT_A_DRAW
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.units import parse_unit

WHOLE_MACHINE = ("wall", "platform")
# The columns that tell one machine from another.
MACHINE = ("trial", "host")

_ONE_METER = ("trial", "kind", "entity", "quantity")
# Signals that differ only in these labels meter different hardware.
_SEPARATE_PARTS = r'^\{("(accelerator|socket|socket_id|package|die|cpu|core|psu)":"[^"]*",?)+\}$'
_MEASURE_WORDS = re.compile(
    r"power|energy|watts?|joules?|per_second|total|active|consum\w+|draw|usage|(?<![a-z])[km]?(wh?|j)(?![a-z])|[\W_]"
)
# Sensors that are read in turn change over at every reading; a label such as a phase does so less often.
_MAX_CHANGEOVERS = 0.6


def subject_of(name: str) -> str:
    """What is left of a column's name without its measure: `rack power` and `rack_energy_kwh` are one meter."""
    return _MEASURE_WORDS.sub("", name.casefold())


def find_meters(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    """Power signals and joule columns of unclear type, from `machine_series`.

    placed: the domain is one whose place among the others is known.
    tabular: it comes from a table, whose columns nobody has described.
    unclear: it holds joules, but as a running total or per interval?
    joins: the signal that it continues, where a changing label has cut one meter into several.
    """
    raw = experiment.table("raw_series")
    tabular = raw.filter(~pl.col("format").fill_null("").str.starts_with("prometheus"))["name"].unique()
    joules = [unit for unit in series["unit"].unique() if (known := parse_unit(unit)) and known.base == "J"]
    unclear = ~pl.col("known") & pl.col("unit").is_in(joules) & ~pl.col("quantity").str.contains(NOT_A_DRAW)
    meters = series.with_columns(
        tabular=pl.col("source").is_in(tabular.implode()), unclear=unclear.fill_null(False)
    ).filter(pl.col("domain").is_not_null() | (pl.col("unclear") & pl.col("tabular")))
    if meters.is_empty():
        return meters
    joins = pl.col("series").replace(_continuations(experiment, meters))
    meters = meters.with_columns(joins=joins)
    separate = pl.col("qualifiers").str.contains(_SEPARATE_PARTS).all() | (pl.col("joins").n_unique() == 1)
    meters = meters.with_columns(apart=separate.over(_ONE_METER))
    own_name = pl.when(pl.col("joins").n_unique().over(_ONE_METER) == 1).then("quantity").otherwise("metric")
    placed = pl.col("known") & pl.col("apart")
    return meters.with_columns(placed=placed, domain=pl.when(placed).then("domain").otherwise(own_name))


def _continuations(experiment: Experiment, meters: pl.DataFrame) -> dict[int, int]:
    """Gauges of one quantity on one entity that take turns, and so are one meter."""
    several = meters.filter((pl.len() > 1).over(_ONE_METER) & ~pl.col("rate").any().over(_ONE_METER))
    joins: dict[int, int] = {}
    for batch in experiment.batches(several):
        series = pl.col("series")
        groups = (
            experiment.readings(batch, *_ONE_METER)
            .sort("time")
            .group_by(_ONE_METER)
            .agg(
                members=series.unique(),
                take_turns=pl.col("time").is_unique().all()
                & ((series != series.shift()).mean() <= _MAX_CHANGEOVERS),
            )
        )
        for members in groups.filter("take_turns")["members"].to_list():
            joins |= dict.fromkeys(members, min(members))
    return joins
