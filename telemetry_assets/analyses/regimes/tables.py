"""The tables of regimes and periodicity."""

from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.regimes.gauges import Panel
from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.table import ENTITY, TRIAL, Table, moment, number, text

REGIMES = Table(
    "regimes",
    "Each machine's time, cut where its power or load changes, with each period's means and label.",
    (
        TRIAL,
        ENTITY,
        moment("start", "When the period begins."),
        moment("stop", "When it ends."),
        number("seconds", "The time in it that has readings."),
        text(
            "regime",
            "`idle`, `CPU-bound`, `memory-heavy`, `I/O-bound`, `network-bound` or `GPU-bound`; `mixed` where there "
            "is work but no resource is near its limit; `unlabelled` where the metrics cannot tell.",
        ),
        text("evidence", "The figures behind the label."),
        number("power_watts", "Mean power of the machine's outermost meter."),
        number("cpu_percent", "Mean CPU use."),
        number("load", "Mean load."),
        number("memory_percent", "Mean share of memory in use."),
        number("disk_busy_percent", "Mean busy time of the busiest disk."),
        number("network_bytes_per_second", "Mean traffic in the busier direction."),
        number("gpu_percent", "Mean GPU utilization."),
    ),
    key=("trial", "entity", "start"),
)

PERIODS = Table(
    "periodicity",
    "Cycles in a machine's power or load. Of a fleet of more than 100 machines, an even sample is searched.",
    (
        TRIAL,
        ENTITY,
        text("metric", "The signal."),
        number("period_seconds", "The length of one cycle."),
        number("strength", "The signal's correlation with itself one period later, up to 1."),
        number("cycles", "How many cycles the data hold."),
    ),
    key=("trial", "entity", "metric"),
)


class Regimes(NamedTuple):
    """`searched` counts the machines searched for cycles. `examples` are the machines with the most variety."""

    regimes: pl.DataFrame
    cycles: pl.DataFrame
    searched: int
    examples: list[Panel]
    withheld: str | None


def frames(work: Regimes) -> Outputs:
    return {REGIMES.name: work.regimes, PERIODS.name: work.cycles}
