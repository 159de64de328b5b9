"""What the meters should cover: every machine, for the whole of its trial."""

import json
import re
from collections.abc import Mapping

import polars as pl

from telemetry_assets.analyses.energy.meters import MACHINE, is_sum
from telemetry_assets.analyses.shared.machines import by_machine
from telemetry_assets.catalogue.identity import ROLES, UNKNOWN
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.schemas.table import NOMINAL_START
from telemetry_assets.signals.clocks import seconds_between
from telemetry_assets.signals.completeness import trial_lengths
from telemetry_assets.signals.traces import SECOND
from telemetry_assets.storage.experiment import Experiment

_TIMELINE_POINTS = 300
_PLACES = (name for role in ("host", "cluster", "nodegroup", "site", "pod") for name in ROLES[role])
_PLACE = re.compile(
    rf"({'|'.join(_PLACES)}|gpu|rack|rank|worker|shard|part|job|date|day|hour|time|period|exit_status)(_?id)?"
)


def all_machines(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    """Every machine that has readings or timed phases, with the start and `trial_lengths` of its trial."""
    spans = experiment.scan("spans").filter(pl.col("kind") == "phase")
    phases = spans.group_by(*MACHINE, "clock").agg(pl.min("start"), pl.max("stop")).collect()
    signals = series.select(*MACHINE, "clock", "start", "stop", "cadence_seconds")
    seen = pl.concat([signals, by_machine(experiment, phases)], how="diagonal")
    machines = seen.select(*MACHINE, origin=pl.min("start").over("trial")).unique()
    return machines.join(trial_lengths(experiment, seen), on="trial").sort(MACHINE)


def with_windows(meters: pl.DataFrame, machines: pl.DataFrame) -> pl.DataFrame:
    """Add the time that each meter should cover, and the share of its trial for which its entity existed.

    Scrapes are out of step, so one cadence at each end is allowed.
    """
    life, cadence = seconds_between(pl.col("start"), pl.col("stop")), pl.col("cadence_seconds").fill_null(0)
    comes_and_goes = pl.col("kind").is_in(["pod", "service"])
    throughout = pl.col("seconds") - life <= 2 * cadence
    step = pl.max_horizontal(pl.col("observed_seconds") / _TIMELINE_POINTS, cadence.max().over("trial"), 1e-3)
    return meters.join(machines, on=MACHINE, maintain_order="left").with_columns(
        window_seconds=pl.when(comes_and_goes | throughout).then(life).otherwise("seconds"),
        presence=pl.when(comes_and_goes & ~throughout).then(life / pl.col("seconds")).otherwise(1.0),
        timeline_step=(step * SECOND).cast(pl.Int64),
    )


def has_real_clock(simulated: bool) -> pl.Expr:
    """Whether a `start` says when a trial really ran, and so which trials ran side by side."""
    return (pl.col("start").dt.year() > NOMINAL_START.year) & (not simulated)


def setups(experiment: Experiment) -> dict[str, str]:
    """Each trial's labels, without those that only say where or when it ran."""
    return {
        trial: str(
            sorted(pair for pair in json.loads(text or "{}").items() if not _PLACE.fullmatch(folded(pair[0])))
        )
        for trial, text in experiment.table("trials").select("trial", "labels").rows()
    }


def trials_at_once(counted: pl.DataFrame, simulated: bool, setup_of: Mapping[str, str] = {}) -> float:
    """How many trials of one setup ran on average while any did: 1 where they took turns, or have no real clock.

    The points of a sweep are alternatives, even if a scheduler ran them side by side.
    """
    start, stop = pl.col("start"), pl.col("stop")
    trials = (
        counted.group_by("trial").agg(start.min(), stop.max()).filter(stop > start).sort("start", "trial")
    )
    if trials.height < 2 or not trials.select(has_real_clock(simulated).all()).item():
        return 1.0
    trials = trials.with_columns(setup=pl.Series([setup_of.get(trial, "") for trial in trials["trial"]]))
    new_seconds = seconds_between(pl.max_horizontal(start, stop.cum_max().shift().over("setup")), stop).clip(
        0
    )
    return trials.select(seconds_between(start, stop).sum() / new_seconds.sum()).item()


def with_energy(machines: pl.DataFrame, totals: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    """Readings that name no machine do not make a machine of their own, unless they are a meter's."""
    cards = series.filter(pl.col("kind") == "gpu").group_by(MACHINE).agg(cards=pl.n_unique("entity"))
    # Where GPUs are counted one by one, a card that reports no power is a meter that covers nothing.
    metered = (pl.col("kind") == "gpu").sum()
    silent = pl.when(metered > 0).then((pl.first("cards").cast(pl.Int64) - metered).clip(0)).otherwise(0)
    # A pod's coverage is of its own life, which says nothing of a period that no reading reaches into.
    reached = (pl.col("observed_seconds") / pl.col("seconds")).fill_nan(1)
    coverage = pl.col("coverage") * pl.when(pl.col("kind") == "pod").then(reached).otherwise(1)
    energy = (
        totals.filter("counted")
        .join(machines, on=MACHINE, how="left", maintain_order="left")
        .join(cards, on=MACHINE, how="left", maintain_order="left")
        .group_by(MACHINE, maintain_order=True)
        .agg(pl.sum("joules"), coverage=coverage.sum() / (pl.len() + silent))
    )
    host = pl.col("host")
    is_machine = pl.col("coverage").is_not_null() | ((host != UNKNOWN) & ~is_sum(host))
    return (
        machines.join(energy, on=MACHINE, how="left", maintain_order="left")
        .filter(is_machine)
        .with_columns(pl.col("coverage").fill_null(0))
    )
