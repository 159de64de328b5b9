"""How much of what the GPUs could do did they do, and who held the ones that did nothing?

It takes power as a proxy for work, and a reading to hold until the next one.
"""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.efficiency import findings, section, tables
from telemetry_assets.analyses.efficiency.cards import likely_fractions, list_cards
from telemetry_assets.analyses.efficiency.hosts import host_series
from telemetry_assets.analyses.efficiency.readings import QUANTITIES, Batch, one_signal_each, read_batch
from telemetry_assets.analyses.efficiency.totals import Efficiency, Price, add_up, by_gpu, new_xid_errors
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError
from telemetry_assets.signals.clocks import clocks_differ, needs_zone
from telemetry_assets.storage.experiment import BATCH_SAMPLES, Experiment

# Up to this size the rows stay in memory between the totals and the table. Beyond it they are made twice.
_KEPT_SAMPLES = 4 * BATCH_SAMPLES


def compute(experiment: Experiment) -> Efficiency:
    settings = experiment.settings.fleet
    found = experiment.find(*QUANTITIES)
    if not found["quantity"].is_in(["gpu_utilization_percent", "gpu_power_watts"]).any():
        raise NotApplicableError("It needs a GPU's utilization or power, as DCGM or nvidia-smi gives them.")
    if clocks_differ(found, by=("trial", "entity")):
        raise NotApplicableError(needs_zone("GPU efficiency, which matches each card's signals in time,"))
    cards = list_cards(found, experiment.table("entities"), settings)
    if fractions := likely_fractions(found, cards):
        found = found.filter(~pl.col("source").is_in(fractions))
        cards = list_cards(found, experiment.table("entities"), settings)
    series, hosts = one_signal_each(found, cards), host_series(experiment, found)
    # The GPUs of a job must be read together. Only a trial that is too large for that is cut between hosts.
    large = pl.sum("samples").over("trial") > _KEPT_SAMPLES
    series = series.with_columns(part=pl.when(large).then("host"))

    def read() -> Iterator[Batch]:
        return (
            read_batch(experiment, batch, cards, hosts)
            for batch in experiment.batches(series, ["trial", "part"])
        )

    def stored(batch: Batch) -> pl.DataFrame:
        facts = cards.select("trial", "entity", "host", "cluster", "model")
        return batch.readings.with_columns(facts[batch.readings["gpu"]])

    def readings() -> pl.DataFrame | Iterator[pl.DataFrame]:
        return pl.concat(map(stored, kept)) if kept else map(stored, read())

    kept = list(read()) if series["samples"].sum() <= _KEPT_SAMPLES else None
    totals = add_up(kept or read(), series, cards)
    errors = new_xid_errors(experiment, cards)
    summary = by_gpu(totals, errors, experiment.find("gpu_last_xid"))
    price = Price(experiment.settings.billing.price_per_gpu_hour, experiment.settings.energy.currency)
    return Efficiency(
        cards, totals, summary, errors, readings, fractions, clocks_differ(found), settings, price
    )


ANALYSIS = Analysis(
    name="efficiency",
    title="GPU efficiency",
    question="How much of what the GPUs could do did they do, and who held the ones that did nothing?",
    module=__name__,
    group="gpu_efficiency",
    reads=("signals", "signal_series", "entities"),
    settings=(
        "fleet.gpu_model",
        "fleet.gpu_models",
        "fleet.power_budget_watts",
        "billing.price_per_gpu_hour",
        "energy.currency",
    ),
    tables=(
        tables.GPU_EFFICIENCY,
        tables.GPU_SUMMARY,
        tables.GPU_ALLOCATIONS,
        tables.GPU_NAMESPACES,
        tables.GPU_STALLS,
    ),
    checks=(tables.POWER_LIMITS,),
    compute=compute,
    frames=tables.frames,
    conclude=findings.conclude,
    section=section.section,
)
