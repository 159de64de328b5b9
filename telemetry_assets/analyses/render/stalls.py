"""Stalls: moments at which one phase, or the wait for the next task, runs long on many hosts at once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.log import Log, microseconds
from telemetry_assets.analyses.render.peers import Peers
from telemetry_assets.analyses.render.speed import MAD_TO_SD
from telemetry_assets.analyses.render.tables import RENDER_STALLS

# A long span is above its phase's median by this many standard deviations, and by this part of a task.
_DEVIATIONS, _TASK_SHARE = 4.0, 0.1
_MIN_HOSTS, _MIN_HOST_SHARE = 3, 0.02
# The share of long spans that marks a stall's extent, where the background is low.
_STALLED_RATE = 0.2
# Chance stalls expected in a phase whose long spans come at random.
_FALSE_ALARMS = 0.001
# A job with fewer spans outside a burst cannot show that it is usually quicker.
_MIN_OUTSIDE = 10
# Long tiles with more than this part of their neighbours long too are a hard region of the image.
_REGION = 0.5


def timed_spans(log: Log, gaps: pl.DataFrame) -> pl.DataFrame:
    """Phases and gaps (phase null) by trial, phase and start, with `usual`, `threshold` and `long`.

    A span is not long where the extra time is that of a phase inside it.
    """
    waits = gaps.select("row", "start", "stop", "seconds", own_seconds="seconds")
    spans = log.with_task(
        pl.concat([log.spans, waits], how="diagonal"), "trial", "worker", "block", "host_share"
    )
    task = log.tasks.group_by("trial").agg(task=pl.col("span_seconds").median())
    seconds, own = pl.col("seconds"), pl.col("own_seconds")
    margin = pl.max_horizontal(
        _DEVIATIONS * MAD_TO_SD * pl.col("deviation"), _TASK_SHARE * pl.col("task"), 1e-3
    )
    digit = 10 ** margin.log10().floor()
    usual = (
        spans.group_by("trial", "phase")
        .agg(
            usual=seconds.median(),
            usual_own=own.median(),
            deviation=(seconds - seconds.median()).abs().median(),
        )
        .join(task, on="trial")
        .sort("trial", "phase")
        .with_row_index("series")
        .with_columns(threshold=(((pl.col("usual") + margin) / digit).round() * digit).round(6))
        .drop("deviation", "task")
    )
    extra = own - pl.col("usual_own")
    return (
        spans.join(usual, on=("trial", "phase"), nulls_equal=True)
        .with_columns(
            long=(seconds > pl.col("threshold")) & (extra > (seconds - pl.col("usual")) / 2),
            lost=extra * pl.col("host_share"),
        )
        .sort("series", "start", "row", "stop")
    )


def find_stalls(log: Log, spans: pl.DataFrame, peers: Peers) -> pl.DataFrame:
    """`spans` are from `timed_spans`."""
    suspects = spans.filter(pl.col("long").sum().over("series") >= _MIN_HOSTS)
    stalls = [stall for phase in suspects.partition_by("series") for stall in _stalls(log, phase, peers)]
    return RENDER_STALLS.from_rows(stalls).sort("trial", "start", "phase")


def by_phase(stalls: pl.DataFrame, spans: pl.DataFrame) -> list[tuple[pl.DataFrame, pl.DataFrame]]:
    """Each phase's stalls, the costliest first, with that phase's spans in the trial of the costliest."""
    phases = stalls.sort("lost_seconds", descending=True, maintain_order=True).partition_by("phase")
    return [
        (own, spans.filter(pl.col("phase").eq_missing(own["phase"][0]), trial=own["trial"][0]))
        for own in phases
    ]


def _stalls(log: Log, spans: pl.DataFrame, peers: Peers) -> Iterator[dict[str, Any]]:
    long, worker, block, row = (spans[name].to_numpy() for name in ("long", "worker", "block", "row"))
    min_hosts = max(_MIN_HOSTS, _MIN_HOST_SHARE * spans["worker"].n_unique())
    # Only the phase that does a tile's main work is taken to depend on the tile.
    main = spans["own_seconds"].sum() > log.tasks.filter(trial=spans["trial"][0])["span_seconds"].sum() / 2
    in_region = np.zeros(log.tasks.height)
    if main:
        in_region[row[long]] = 1
        in_region = np.nan_to_num(peers.mean(in_region)) * peers.by_tile
    rates = _LongRates(block, long), _LongRates(worker, long)
    for burst in _bursts(long, microseconds(spans["start"]), microseconds(spans["stop"]), min_hosts):
        hosts = len(np.unique(worker[burst][long[burst]]))
        if hosts < min_hosts or in_region[row[burst][long[burst]]].mean() > _REGION:
            continue
        if _chance(long, burst, *rates) * len(long) > _FALSE_ALARMS:
            continue
        hit = spans[burst].filter("long")
        yield {
            **hit.select("trial", "phase", "start").row(0, named=True),
            "last_start": hit["start"][-1],
            "stop": hit["stop"].max(),
            "spans": hit.height,
            "hosts": hosts,
            "threshold_seconds": hit["threshold"][0],
            "usual_seconds": hit["usual"][0],
            "mean_seconds": hit["seconds"].mean(),
            "lost_seconds": spans[burst]["lost"].sum(),
        }


def _bursts(long: np.ndarray, start: np.ndarray, stop: np.ndarray, min_hosts: float) -> Iterator[slice]:
    """Stretches of spans whose long ones overlap in time and are dense, by a cumulative-sum test."""
    background = long.mean()
    stalled = min(0.9, max(_STALLED_RATE, 3 * background))
    gain, loss = math.log(stalled / background), math.log((1 - background) / (1 - stalled))
    places = np.flatnonzero(long)
    apart = start[places][1:] > np.maximum.accumulate(stop[places])[:-1]
    for chain in np.split(places, np.flatnonzero(apart) + 1):
        at = 0
        while len(chain) - at >= min_hosts:
            score, peak, last = gain, gain, at
            for index in range(at + 1, len(chain)):
                score -= loss * (chain[index] - chain[index - 1] - 1)
                if score <= 0:
                    break
                score += gain
                if score > peak:
                    peak, last = score, index
            if last - at + 1 >= min_hosts:
                yield slice(int(chain[at]), int(chain[last]) + 1)
            at = last + 1


class _LongRates:
    """How often the spans of each group, such as a host, are long."""

    def __init__(self, group: np.ndarray, long: np.ndarray) -> None:
        self._group, self._long = group, long
        self._spans, self._long_spans = np.bincount(group), np.bincount(group, long)

    def outside(self, burst: slice) -> tuple[np.ndarray, np.ndarray]:
        """For each span of a burst, its group's long spans and all its spans at other times."""
        within = self._group[burst]
        long_spans = self._long_spans[within] - np.bincount(within, self._long[burst])[within]
        return long_spans, self._spans[within] - np.bincount(within)[within]


def _chance(long: np.ndarray, burst: slice, jobs: _LongRates, hosts: _LongRates) -> float:
    """The chance of so many long spans, if these jobs and hosts behaved as they do at other times."""
    from scipy.special import bdtrc

    (job_long, job_spans), (host_long, host_spans) = jobs.outside(burst), hosts.outside(burst)
    comparable = job_spans >= _MIN_OUTSIDE
    if not (hits := long[burst][comparable].sum()):
        return 1.0
    rate = np.maximum((job_long + 1) / (job_spans + 2), host_long / np.maximum(host_spans, 1))
    return float(bdtrc(hits - 1, comparable.sum(), rate[comparable].mean()))
