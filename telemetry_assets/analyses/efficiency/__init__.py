"""How much of what the GPUs could do did they do, and who held the ones that did nothing?

It takes power as a proxy for work, and a reading to hold until the next one.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import polars as pl

from telemetry_assets.analyses.efficiency import findings, section
from telemetry_assets.analyses.efficiency.cards import check_limits, likely_fractions, list_cards
from telemetry_assets.analyses.efficiency.readings import QUANTITIES, Batch, one_signal_each, read_batch
from telemetry_assets.analyses.efficiency.tables import (
    GPU_ALLOCATIONS,
    GPU_EFFICIENCY,
    GPU_SUMMARY,
    POWER_LIMITS,
)
from telemetry_assets.analyses.efficiency.totals import (
    IDLE,
    Totals,
    add_up,
    by_gpu,
    by_holder,
    hours,
    mean,
    new_xid_errors,
)
from telemetry_assets.analyses.shared.base import Analysis, Measure, NotApplicableError, Whole
from telemetry_assets.analyses.shared.blocks import Chart
from telemetry_assets.analyses.shared.statistics import mean_estimate
from telemetry_assets.signals.clocks import clocks_differ, needs_zone
from telemetry_assets.storage.experiment import BATCH_SAMPLES, Experiment

# Up to this size the rows stay in memory between the totals and the table. Beyond it they are made twice.
_KEPT_SAMPLES = 4 * BATCH_SAMPLES
# A measure's name, label and unit, its column and the factor on that, and its good direction.
_MEANS: tuple[tuple[str, str, str, str, int, Literal["lower", "higher"]], ...] = (
    ("gpu_utilization_percent", "GPU utilization", "%", "utilization_percent", 1, "higher"),
    ("gpu_rfu_percent", "GPU power over its limit (RFU)", "%", "pif", 100, "higher"),
    ("gpu_gap_percent", "GPU utilization minus RFU", "points", "gap_percent", 1, "lower"),
)


def _measures(totals: Totals) -> Iterator[Measure]:
    for name, label, unit, source, scale, better in _MEANS:
        if (value := totals.states.select(mean(source)).item()) is None:
            continue
        line = totals.timeline.group_by("trial", "bucket").agg(mean(source)).sort("trial", "bucket")
        estimate = mean_estimate(scale * line[source].to_numpy())
        error, n = estimate.standard_error, round(estimate.n_effective)
        yield Measure(name, label, scale * value, unit, error, n, better)
    if totals.holders.height and totals.states["class"].count() and not findings.is_snapshot(totals.states):
        yield _allocated_idle(totals.states)


def _allocated_idle(states: pl.DataFrame) -> Measure:
    """A forgotten card idles throughout, so time shows no noise. It lies in how many cards are forgotten."""
    cards = states.group_by("gpu", maintain_order=True).agg(hours=hours(IDLE & pl.col("allocated")))
    each = cards["hours"].drop_nulls().to_numpy()
    error = float(each.std(ddof=1)) * math.sqrt(len(each)) if len(each) > 1 else None
    name, label = "allocated_idle_gpu_hours", "GPUs allocated but idle"
    return Measure(name, label, float(each.sum()), "GPU-hours", error, len(each), "lower", total=True)


def _limits(cards: pl.DataFrame) -> str | None:
    lacks = {
        "utilization": ~cards["has_utilization"],
        "power": ~cards["has_power"],
        "a power limit or known model": cards["has_power"] & cards["limit_source"].is_null(),
    }
    named = [
        f"{int(mask.sum()):,} of {cards.height:,} GPUs lack {what}"
        for what, mask in lacks.items()
        if mask.any()
    ]
    return f"{'; '.join(named)}." if named else None


def run(experiment: Experiment) -> Whole:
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
    series = one_signal_each(found, cards)

    def read() -> Iterator[Batch]:
        return (read_batch(experiment, batch, cards) for batch in experiment.batches(series, ["gpu"]))

    def stored(batch: Batch) -> pl.DataFrame:
        facts = cards.select("trial", "entity", "host", "cluster", "model")
        return batch.readings.with_columns(facts[batch.readings["gpu"]])

    kept = list(read()) if series["samples"].sum() <= _KEPT_SAMPLES else None
    totals = add_up(kept or read(), series, cards)
    errors = new_xid_errors(experiment, cards)
    summary = by_gpu(totals, errors, experiment.find("gpu_last_xid"))
    blocks = section.blocks(totals, summary)
    if untimely := clocks_differ(found):
        blocks = [block for block in blocks if not (isinstance(block, Chart) and block.id == "over-time")]
    drawn = {block.id for block in blocks if isinstance(block, Chart)}
    found_waste = [*map(findings.unclear_scale, fractions), *findings.find(totals, errors, cards)]
    return Whole(
        tables={
            GPU_EFFICIENCY.name: pl.concat(map(stored, kept)) if kept else map(stored, read()),
            GPU_SUMMARY.name: summary,
            GPU_ALLOCATIONS.name: by_holder(totals, *GPU_ALLOCATIONS.key),
        },
        findings=[one if one.chart in drawn else replace(one, chart=None) for one in found_waste],
        measures=list(_measures(totals)),
        blocks=blocks,
        checks=[check_limits(cards, settings)],
        limits=_limits(cards),
    ).limited(needs_zone("the course of all GPUs over time") if untimely else None)


ANALYSIS = Analysis(
    name="efficiency",
    title="GPU efficiency",
    question="How much of what the GPUs could do did they do, and who held the ones that did nothing?",
    group="gpu_efficiency",
    reads=("signals", "signal_series", "entities"),
    tables=(GPU_EFFICIENCY, GPU_SUMMARY, GPU_ALLOCATIONS),
    module=__name__,
    settings=("fleet",),
    compute=run,
    frames=lambda whole: whole.tables,
    conclude=Whole.conclusions,
    section=lambda whole: whole.blocks,
    checks=(POWER_LIMITS,),
)
