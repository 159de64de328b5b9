"""What drives power?

Each power signal is compared with the other metrics of its machine, and modelled from those that could cause
it. Neighbouring readings are alike, so intervals use an effective N and models are tested on held-out
blocks of time. All of it shows association, not cause.
"""

import polars as pl

from telemetry_assets.analyses.drivers.candidates import (
    BASELINE_PAIRS,
    baseline_pairs,
    follows_power,
    power_pairs,
)
from telemetry_assets.analyses.drivers.correlations import MIN_WINDOWS, WINDOWS, Correlator
from telemetry_assets.analyses.drivers.findings import conclude
from telemetry_assets.analyses.drivers.models import Modeller, sample_of
from telemetry_assets.analyses.drivers.section import section
from telemetry_assets.analyses.drivers.tables import (
    BASELINES,
    CHANGES,
    CORRELATIONS,
    DRIVERS,
    MODELS,
    Drivers,
    frames,
)
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError
from telemetry_assets.analyses.shared.machines import machine_series, machines
from telemetry_assets.signals.clocks import needs_zone, on_one_clock
from telemetry_assets.storage.experiment import Experiment

_NEEDS = (
    f"Needs at least {MIN_WINDOWS} readings of a varying power signal beside another metric of its machine, "
    "or of a machine's load, disks or network."
)


def _relevant(experiment: Experiment) -> pl.DataFrame:
    """All signals of the machines that have a power signal, and of the others those of the baseline pairs."""
    series = machine_series(experiment).filter(~pl.col("bookkeeping"))
    long_enough = pl.col("samples") >= MIN_WINDOWS
    is_target = pl.col("domain").is_not_null() & pl.col("kind").is_in(("node", "gpu")) & long_enough
    in_pair = pl.any_horizontal(
        pl.col("quantity").is_in(pair)
        & ((pl.col("quantity") == pair[0]).any() & (pl.col("quantity") == pair[1]).any()).over(
            "trial", "host"
        )
        for pair in BASELINE_PAIRS
    )
    return series.filter(is_target.any().over("trial", "host") | (in_pair & long_enough))


def compute(experiment: Experiment) -> Drivers:
    relevant = _relevant(experiment)
    series = on_one_clock(relevant, ("trial", "host"))
    withheld = needs_zone("the relation between some metrics") if series.height < relevant.height else None
    if series.is_empty():
        raise NotApplicableError(withheld or _NEEDS)
    with_power, between_metrics = Correlator(), Correlator()
    modeller = Modeller(dict(series.group_by("metric").len().rows()))
    effects = set()
    for machine in machines(experiment, series):
        for target, others in power_pairs(machine):
            with_power.add_readings(machine.trial, target, others)
            effects |= {other.metric for other in others if follows_power(other.quantity, other.unit)}
            if sample := sample_of(machine.trial, target, others):
                modeller.add(sample)
        for first, second in baseline_pairs(machine):
            between_metrics.add_readings(machine.trial, first, [second])
    for machine in machines(experiment, series, WINDOWS[0]):
        for target, others in power_pairs(machine):
            with_power.add_cells(machine.trial, target, others)
        for first, second in baseline_pairs(machine):
            between_metrics.add_cells(machine.trial, first, [second])

    correlations, baselines = CORRELATIONS.empty(), BASELINES.empty()
    if (found := with_power.finish()) is not None:
        found = found.drop_nulls("pearson").with_columns(follows_power=pl.col("metric").is_in(effects))
        correlations = CORRELATIONS.conform(found)
    if (found := between_metrics.finish()) is not None:
        names = [BASELINE_PAIRS[pair] for pair in found.select("target", "metric").rows()]
        baselines = BASELINES.conform(found.with_columns(pair=pl.Series(names)))
    if correlations.is_empty() and baselines.is_empty():
        raise NotApplicableError(withheld or _NEEDS)
    return Drivers(
        correlations, baselines, *modeller.finish(), modeller.held_out, withheld, experiment, series
    )


ANALYSIS = Analysis(
    name="drivers",
    title="What drives power",
    question="Which metrics move with power, and how well do they predict it?",
    group="power_drivers",
    reads=("signals", "aligned_grid", "signal_series", "entities", "spans"),
    tables=(CORRELATIONS, BASELINES, MODELS, DRIVERS, CHANGES),
    module=__name__,
    settings=("energy.same_host", "grid.step"),
    compute=compute,
    frames=frames,
    conclude=conclude,
    section=section,
)
