"""The findings on idle, bound and periodic machines."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from telemetry_assets.analyses.regimes.gauges import GAUGES
from telemetry_assets.analyses.regimes.labels import IDLE, UNLABELLED
from telemetry_assets.analyses.regimes.tables import Regimes
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.analyses.shared.naming import called, opening, when
from telemetry_assets.words import duration, figure, listing, percent

_ADVICE = {
    IDLE: "If work is waiting, look for a drain or a reservation that keeps it away. If not, suspend or release them.",
    "I/O-bound": "Batch the reads and writes, overlap them with computation, or move the data to faster storage.",
    "network-bound": "Compress or overlap the transfers, or place the work nearer to its data.",
    "memory-heavy": "Check these periods for swapping, and shrink the working set or add memory.",
}
_NOTABLE_SHARE, _COMMON_CYCLE_SHARE = 0.1, 0.25
# A machine that is idle for this share of its time is unused, and not just between jobs.
_ALWAYS = 0.95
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
    return middle, len(_alike(strongest, middle))


def _alike(periods: pl.DataFrame, cycle: dict[str, Any]) -> list[str]:
    near = (pl.col("period_seconds") / cycle["period_seconds"] - 1).abs() <= 0.1
    return periods.filter(near)["entity"].unique().sort().to_list()


def cycle_sentence(periods: pl.DataFrame, searched: int) -> str:
    cycle, alike = usual_cycle(periods)
    where = called(cycle["entity"]) if alike == 1 else f"{alike:,} of the {searched:,} machines searched"
    what = "power" if "power" in cycle["metric"].casefold() else "load"
    return f"The {what} of {where} repeats every {duration(cycle['period_seconds'])}."


def is_common(periods: pl.DataFrame, searched: int) -> bool:
    return periods.height > 0 and usual_cycle(periods)[1] >= _COMMON_CYCLE_SHARE * searched


def _judged(regimes: pl.DataFrame) -> pl.DataFrame:
    """The periods of machines that were recorded for long enough, each with its machine's `whole` time."""
    long_enough = pl.col("seconds").sum().over("trial", "entity") >= _MIN_JUDGED_SECONDS
    return regimes.filter(long_enough).with_columns(whole=pl.col("seconds").sum().over("entity"))


def _regime_finding(regime: str, periods: pl.DataFrame, regimes: pl.DataFrame) -> Finding | None:
    """Name the machines that are much in this regime. Pauses between jobs, and memory in use, only describe them."""
    own = pl.col("seconds").sum().over("entity") / pl.col("whole")
    named = periods.filter(own >= (_ALWAYS if regime == IDLE else _NOTABLE_SHARE))
    if regime == "memory-heavy":
        named = named.filter(pl.col("evidence").str.starts_with(GAUGES["memory_pressure_percent"].label))
    describes = named.is_empty()
    periods = periods if describes else named
    hosts = periods.group_by("entity").agg(pl.sum("seconds"), pl.first("whole"))
    hosts = hosts.sort("seconds", "entity", descending=[True, False])
    names, seconds, machines = hosts["entity"].to_list(), hosts["seconds"].sum(), regimes["entity"].n_unique()
    share = float(seconds) / float(regimes["seconds"].sum())
    if describes and share < _NOTABLE_SHARE:
        return None
    longest = periods.sort("seconds", descending=True, maintain_order=True).row(0, named=True)
    who = opening(names[0]) if len(names) == 1 else listing(names)
    who += f" ({len(names):,} of {machines:,} machines)" if len(names) < machines else ""
    message = (
        f"{who} spent {percent(float(seconds) / float(hosts['whole'].sum()))} of "
        f"{'its' if len(names) == 1 else 'their'} time {regime}"
    )
    extent = f"{duration(longest['seconds'])}{' on ' + longest['entity'] if len(names) > 1 else ''}"
    if periods.height == 1:
        message += f": {extent}, from {when(longest['start'])}."
    else:
        message += f". The longest stretch lasted {extent}, from {when(longest['start'])}."
    return Finding(
        "idle_periods" if regime == IDLE else "bound_periods",
        "info",
        regime,
        message,
        "The table `regimes` lists every period." if describes else _ADVICE[regime],
        f"In that stretch: {longest['evidence']}. All machines: {in_words(time_shares(regimes))}.",
        cost=None if describes else float(seconds) / 3600,
        cost_unit=None if describes else "host-hours",
        share=None if describes else share,
        chart="shares",
        members=tuple(names),
        key_figure=describes,
    )


def _findings(work: Regimes) -> Iterator[Finding]:
    # The efficiency analysis reports idle GPUs, because it knows who holds them.
    judged = _judged(work.regimes).filter((pl.col("regime") != IDLE) | pl.col("gpu_percent").is_null())
    for regime in _ADVICE:
        periods = judged.filter(regime=regime)
        if periods.height and (finding := _regime_finding(regime, periods, work.regimes)):
            yield finding
    if _judged(work.regimes).height and is_common(work.cycles, work.searched):
        cycle, _ = usual_cycle(work.cycles)
        yield Finding(
            "periodic_load",
            "info",
            cycle["metric"],
            cycle_sentence(work.cycles, work.searched),
            "Look for a task, a checkpoint or a timer with this period to find its source.",
            f"On {called(cycle['entity'])}, {cycle['metric']} has a correlation of {cycle['strength']:.2f} with "
            f"itself one period later, over {figure(cycle['cycles'], 2)} cycles.",
            chart="timeline",
            members=tuple(_alike(work.cycles, cycle)),
            key_figure=True,
        )


def _examined(regimes: pl.DataFrame) -> Iterator[str]:
    judged = _judged(regimes)
    if judged.filter(pl.col("gpu_percent").is_null())["cpu_percent"].count():
        yield "idle machines"
    if judged["disk_busy_percent"].count():
        yield "machines held up by their disks"


def in_words(shares: pl.DataFrame) -> str:
    return listing(
        [f"{percent(share)} {regime}" for regime, share in shares.select("regime", "share").rows()], 8
    )


def conclude(work: Regimes) -> Conclusions:
    shares = dict(time_shares(work.regimes).select("regime", "share").rows())
    idle = Measure("idle_time_percent", "Idle share of the recorded time", 100 * shares.get(IDLE, 0), "%")
    unlabelled = "Labels need a machine's CPU use or GPU utilization." if UNLABELLED in shares else None
    limits = " ".join(filter(None, (unlabelled, work.withheld))) or None
    return Conclusions(
        _findings(work), [] if unlabelled else [idle], limits=limits, examined=_examined(work.regimes)
    )
