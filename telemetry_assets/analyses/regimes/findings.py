"""The findings on idle, bound and periodic machines."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import polars as pl

from telemetry_assets.analyses.regimes.labels import IDLE, UNLABELLED
from telemetry_assets.analyses.regimes.tables import Regimes
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.schemas.table import NOMINAL_START
from telemetry_assets.words import count, duration, figure, listing, percent

_ADVICE = {
    IDLE: "Fill the idle periods with queued work, or suspend the machines during them.",
    "I/O-bound": "Processors wait in these periods: batch or overlap the writes, or move the data to faster storage.",
    "network-bound": "Compress or overlap the transfers, or place the work nearer to its data.",
    "memory-heavy": "Check these periods for swapping, and shrink the working set or add memory.",
}
_NOTABLE_SHARE, _COMMON_CYCLE_SHARE = 0.1, 0.25
# In a shorter trial, starting and stopping make up much of the time.
_MIN_JUDGED_SECONDS = 300


def time_shares(regimes: pl.DataFrame) -> pl.DataFrame:
    """regime, seconds, periods and share, longest first."""
    return (
        regimes.group_by("regime")
        .agg(pl.sum("seconds"), periods=pl.len())
        .with_columns(share=pl.col("seconds") / pl.sum("seconds"))
        .sort("seconds", "regime", descending=True)
    )


def usual_cycle(periods: pl.DataFrame) -> tuple[dict[str, Any], int]:
    """The median machine's cycle, and how many machines have one within a tenth of it."""
    strongest = periods.sort("strength", descending=True, maintain_order=True).unique(
        ("trial", "entity"), keep="first"
    )
    middle = strongest.sort("period_seconds", "trial", "entity").row(strongest.height // 2, named=True)
    alike = strongest.filter((pl.col("period_seconds") / middle["period_seconds"] - 1).abs() <= 0.1)
    return middle, alike["entity"].n_unique()


def cycle_sentence(periods: pl.DataFrame, searched: int) -> str:
    cycle, alike = usual_cycle(periods)
    where = cycle["entity"] if alike == 1 else f"{alike:,} of the {searched:,} machines searched"
    what = "power" if "power" in cycle["metric"].casefold() else "load"
    return f"The {what} of {where} repeats every {duration(cycle['period_seconds'])}."


def is_common(periods: pl.DataFrame, searched: int) -> bool:
    return periods.height > 0 and usual_cycle(periods)[1] >= _COMMON_CYCLE_SHARE * searched


def _findings(regimes: pl.DataFrame, periods: pl.DataFrame, searched: int) -> Iterator[Finding]:
    lengths = regimes.group_by("trial", "entity").agg(pl.sum("seconds"))
    if lengths.select(pl.median("seconds")).item() < _MIN_JUDGED_SECONDS:
        return
    shares, hosts = time_shares(regimes), regimes["entity"].unique()
    # The efficiency analysis reports idle GPUs, because it knows who holds them.
    judged = regimes.filter(
        pl.col("regime").is_in(_ADVICE), (pl.col("regime") != IDLE) | pl.col("gpu_percent").is_null()
    )
    for regime, seconds, number, _ in time_shares(judged).head(2).iter_rows():
        share = seconds / regimes["seconds"].sum()
        own = judged.filter(pl.col("regime") == regime)
        longest = own.sort("seconds", descending=True, maintain_order=True).row(0, named=True)
        if share >= _NOTABLE_SHARE:
            yield Finding(
                "idle_periods" if regime == IDLE else "bound_periods",
                "info",
                regime,
                f"{hosts[0] if len(hosts) == 1 else count(len(hosts), 'machine')} spent {percent(share)} of the time "
                f"{regime}, in {count(number, 'period')}. The longest lasted {duration(longest['seconds'])}"
                f"{' on ' + longest['entity'] if len(hosts) > 1 else ''}, from {_when(longest['start'])}.",
                _ADVICE[regime],
                f"In that period: {longest['evidence']}. Overall: {in_words(shares)}.",
                cost=seconds / 3600,
                cost_unit="host-hours",
                share=share,
                chart="shares",
            )
    if is_common(periods, searched):
        cycle, _ = usual_cycle(periods)
        yield Finding(
            "periodic_load",
            "info",
            cycle["metric"],
            cycle_sentence(periods, searched),
            "Match the cycle to a task, a checkpoint or a timer; other work could fill its quiet part.",
            f"On {cycle['entity']}, {cycle['metric']} has a correlation of {cycle['strength']:.2f} with itself one "
            f"period later, over {figure(cycle['cycles'], 2)} cycles.",
            chart="timeline",
        )


def _when(time: datetime) -> str:
    if time.year == NOMINAL_START.year:
        return f"{duration((time - NOMINAL_START).total_seconds())} in"
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def in_words(shares: pl.DataFrame) -> str:
    return listing(
        [f"{percent(share)} {regime}" for regime, share in shares.select("regime", "share").rows()], 8
    )


def conclude(work: Regimes) -> Conclusions:
    shares = dict(time_shares(work.regimes).select("regime", "share").rows())
    idle = Measure("idle_time_percent", "Idle share of the recorded time", 100 * shares.get(IDLE, 0), "%")
    unlabelled = "Labels need a machine's CPU use or GPU utilization." if UNLABELLED in shares else None
    limits = " ".join(filter(None, (unlabelled, work.withheld))) or None
    findings = _findings(work.regimes, work.cycles, work.searched)
    return Conclusions(findings, [] if unlabelled else [idle], limits=limits)
