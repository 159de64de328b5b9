"""What drives power?

Each power signal is set against the other metrics of its machine, and modelled from those that could cause
it. Neighbouring readings are alike, so intervals use an effective N and models are tested on held-out
blocks of time. All of it shows association, not cause.
"""

import polars as pl

from telemetry_assets.analyses.drivers import section
from telemetry_assets.analyses.drivers.candidates import (
    BASELINE_PAIRS,
    baseline_pairs,
    follows_power,
    power_pairs,
)
from telemetry_assets.analyses.drivers.correlations import FEWEST_WINDOWS, Correlator
from telemetry_assets.analyses.drivers.models import FEWEST_READINGS, Modeller, sample_of
from telemetry_assets.analyses.drivers.summary import findings, leading_models, measures, typical
from telemetry_assets.analyses.drivers.tables import BASELINES, CORRELATIONS, DRIVERS, MODELS
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError, Whole
from telemetry_assets.analyses.shared.blocks import Block
from telemetry_assets.analyses.shared.machines import machine_series, machines
from telemetry_assets.signals.clocks import needs_zone, on_one_clock
from telemetry_assets.storage.experiment import Experiment

_NEEDS = (
    f"Needs at least {FEWEST_WINDOWS} readings of a varying power signal beside another metric of its machine, "
    "or of a machine's load, disks or network."
)


def _relevant(experiment: Experiment) -> pl.DataFrame:
    """All signals of the machines that have a power signal, and of the others those of the baseline pairs."""
    series = machine_series(experiment).filter(~pl.col("bookkeeping"))
    long_enough = pl.col("samples") >= FEWEST_WINDOWS
    is_target = pl.col("domain").is_not_null() & pl.col("kind").is_in(("node", "gpu")) & long_enough
    in_pair = pl.any_horizontal(
        pl.col("quantity").is_in(pair)
        & ((pl.col("quantity") == pair[0]).any() & (pl.col("quantity") == pair[1]).any()).over(
            "trial", "host"
        )
        for pair in BASELINE_PAIRS
    )
    return series.filter(is_target.any().over("trial", "host") | (in_pair & long_enough))


def run(experiment: Experiment) -> Whole:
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
            with_power.add(machine.trial, target, others)
            effects |= {other.metric for other in others if follows_power(other.quantity, other.unit)}
            if sample := sample_of(machine.trial, target, others):
                modeller.add(sample)
        for first, second in baseline_pairs(machine):
            between_metrics.add(machine.trial, first, [second])

    correlations, baselines = CORRELATIONS.empty(), BASELINES.empty()
    if (found := with_power.finish()) is not None:
        correlations = CORRELATIONS.conform(
            found.drop_nulls("pearson").with_columns(follows_power=pl.col("metric").is_in(effects))
        )
    if (found := between_metrics.finish()) is not None:
        names = pl.DataFrame(
            [(*pair, name) for pair, name in BASELINE_PAIRS.items()],
            ["target", "metric", "pair"],
            orient="row",
        )
        baselines = BASELINES.conform(found.join(names, on=("target", "metric")))
    if correlations.is_empty() and baselines.is_empty():
        raise NotApplicableError(withheld or _NEEDS)
    models, drivers = modeller.finish()

    relations, usual = typical(correlations), typical(baselines)
    blocks: list[Block] = [section.stats(relations, models, usual)]
    if models.height:
        blocks += section.model_blocks(models, drivers, modeller.held_out)
    if relations.height:
        blocks += section.correlation_blocks(
            experiment, series, correlations, relations, leading_models(models)["target"].to_list()
        )
    if usual.height:
        blocks += section.baseline_blocks(experiment, series, usual)
    return Whole(
        tables={
            CORRELATIONS.name: correlations,
            BASELINES.name: baselines,
            MODELS.name: models,
            DRIVERS.name: drivers,
        },
        findings=findings(relations, models, drivers),
        measures=measures(models),
        blocks=blocks,
        limits=None
        if models.height
        else f"A power model needs {FEWEST_READINGS} readings of power beside a metric of the machine's activity.",
    ).limited(withheld)


ANALYSIS = Analysis(
    name="drivers",
    title="What drives power",
    question="Which metrics move with power, and how well do they predict it?",
    group="power_drivers",
    reads=("signals", "signal_series", "entities"),
    tables=(CORRELATIONS, BASELINES, MODELS, DRIVERS),
    module=__name__,
    settings=("energy.same_host",),
    compute=run,
    frames=lambda whole: whole.tables,
    conclude=Whole.conclusions,
    section=lambda whole: whole.blocks,
)
