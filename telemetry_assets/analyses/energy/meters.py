"""The experiment's power signals as meters."""

import re

import polars as pl

from telemetry_assets.analyses.shared.machines import NOT_A_DRAW
from telemetry_assets.catalogue.identity import NAMED_AS_SUM
from telemetry_assets.signals.builder import split_traces
from telemetry_assets.signals.siblings import find_sum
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


def subject_of(name: str) -> str:
    """What is left of a column's name without its measure: `rack power` and `rack_energy_kwh` are one meter."""
    return _MEASURE_WORDS.sub("", name.casefold())


def find_meters(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    """Power signals and joule columns of unclear type, from `machine_series`.

    placed: the domain is one whose place among the others is known.
    tabular: it comes from a table, whose columns nobody has described.
    unclear: it holds joules, but as a running total or per interval?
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
    alone = pl.len() == 1
    separate = pl.col("qualifiers").str.contains(_SEPARATE_PARTS).all() | alone
    meters = meters.with_columns(apart=separate.over(_ONE_METER))
    own_name = pl.when(alone.over(_ONE_METER)).then("quantity").otherwise("metric")
    placed = pl.col("known") & pl.col("apart")
    return meters.with_columns(placed=placed, domain=pl.when(placed).then("domain").otherwise(own_name))


def summing_hosts(experiment: Experiment, meters: pl.DataFrame) -> set[tuple[str, str]]:
    """The trial and name of each host that is the sum of the others, by its name or by its readings."""
    named = is_sum(pl.col("host"))
    found = set(meters.filter(named & (~named).any()).select(MACHINE).rows())
    mean, peers = pl.col("mean"), ("trial", "quantity", "qualifiers")
    rivals = meters.filter(~named, ~pl.col("unclear"), kind="node").filter(
        ((pl.len() > 2) & (2 * mean.max() / mean.sum()).is_between(0.9, 1.1)).over(peers)
    )
    for group in rivals.partition_by(peers):
        traces = split_traces(experiment.readings(group), "series")
        index = find_sum(group["host"].to_list(), [traces[number] for number in group["series"]])
        if index is not None:
            found.add(group.select(MACHINE).row(index))
    return found


def is_sum(host: pl.Expr) -> pl.Expr:
    """Whether a host is named like a sum of machines: `total`, `cluster total`, `all nodes`."""
    return host.str.contains(NAMED_AS_SUM)
