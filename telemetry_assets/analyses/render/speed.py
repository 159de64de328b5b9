"""Each host's speed with task difficulty removed, and whether the hosts fall into a fast and a slow group.

A phase's log time is taken as difficulty plus a host effect. Difficulty is estimated by a task's peers, after
their own hosts' effects are taken off, and the two estimates are refined in turn.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.render.peers import Peers
from telemetry_assets.analyses.render.tiers import upper_tiers

MAD_TO_SD = 1.4826
_MIN_TASKS = 3
_ROUNDS = 5
# Residuals are clipped here, in standard deviations, so that one outlier does not make a slow host.
_CLIP = 4.0
# Phases with less of the task time cannot make a host slow.
_MIN_PHASE_SHARE = 0.05
_MAX_PHASES = 4
# 1 where hosts get tasks at random, 0 where each group's peers are all its own.
_MIN_MIXING = 0.3
# The edges of this many patches do not follow the edges of hard work by accident.
_SEVERAL_PATCHES = 3
# The part of the step between the groups by which a host may miss its group's level.
_LEFT_OVER = 0.25
# No host is measured better than this, which keeps a log of identical times from dividing by zero.
_MIN_ERROR = 1e-3
# In standard errors: the groups also differ in a phase that did not define them.
_CLEAR = 4.0


@dataclass(frozen=True)
class Speeds:
    """One trial's hosts in one phase.

    hosts: worker, slow, effect (log time against the median of the hosts that are not slow), its error, and
        own_seconds (host time in the phase).
    comparable: false where hosts worked so far apart that speed and difficulty cannot be told apart.
    """

    trial: str
    phase: str
    hosts: pl.DataFrame
    by_tile: bool
    comparable: bool

    def difference(self, slow: pl.Series) -> tuple[float, float]:
        """The mean effect of some workers less that of the others, and its standard error."""
        sides = [self.hosts.filter(pl.col("worker").is_in(slow.implode()) == side) for side in (True, False)]
        if any(side.is_empty() for side in sides):
            return 0.0, np.inf
        effects = [side["effect"].to_numpy() for side in sides]
        variances = [
            max(effect.var(), (side["error"].to_numpy() ** 2).mean()) / side.height
            for effect, side in zip(effects, sides, strict=True)
        ]
        return float(effects[0].mean() - effects[1].mean()), float(np.sqrt(sum(variances)))

    def lost_seconds(self, slow: pl.Series) -> float:
        """Host time that some workers would save at the others' speed."""
        among = pl.col("worker").is_in(slow.implode())
        ahead = pl.col("effect").filter(~among).mean() - pl.col("effect")
        return self.hosts.select((pl.col("own_seconds") * (1 - ahead.exp())).filter(among).sum()).item()

    @property
    def slow(self) -> pl.Series:
        return self.hosts.filter("slow")["worker"]


@dataclass(frozen=True)
class Verdict:
    """`speeds` is of the phase in which slow hosts lose most, else of the longest. `also` are slow too."""

    speeds: Speeds
    also: tuple[Speeds, ...]

    @property
    def lost_seconds(self) -> float:
        return sum(phase.lost_seconds(self.speeds.slow) for phase in (self.speeds, *self.also))


def compare_hosts(log: Log, peers: Peers, min_percent: float) -> list[Verdict]:
    """A verdict for each trial that has two or more hosts with enough tasks, the costliest first."""
    own = log.phases.group_by("phase").agg(pl.col("own_seconds").sum())
    major = own.filter(pl.col("own_seconds") >= _MIN_PHASE_SHARE * pl.col("own_seconds").sum())
    by_trial: dict[str, list[Speeds]] = {}
    for phase in major.sort("own_seconds", "phase", descending=True)["phase"].head(_MAX_PHASES):
        for speeds in _speeds(log, peers, phase, float(np.log1p(min_percent / 100))):
            by_trial.setdefault(speeds.trial, []).append(speeds)
    return sorted((_verdict(by_trial[trial]) for trial in sorted(by_trial)), key=lambda v: -v.lost_seconds)


def _verdict(phases: list[Speeds]) -> Verdict:
    chosen = max(phases, key=lambda speeds: speeds.lost_seconds(speeds.slow))
    differences = ((other, *other.difference(chosen.slow)) for other in phases if other is not chosen)
    return Verdict(chosen, tuple(other for other, size, error in differences if size > _CLEAR * error))


def _speeds(log: Log, peers: Peers, phase: str, min_step: float) -> list[Speeds]:
    timed = log.phases.filter(pl.col("phase") == phase, pl.col("own_seconds") > 0)
    seconds = np.full(log.tasks.height, np.nan)
    seconds[timed["row"].to_numpy()] = timed["own_seconds"].to_numpy()
    tasks = log.tasks.select("trial", "worker", "host_share").with_columns(
        seconds=seconds, by_tile=peers.by_tile
    )
    trials = [
        trial.with_columns(slow=upper_tiers(trial["effect"].to_numpy(), trial["error"].to_numpy(), min_step))
        for trial in _effects(tasks, np.log(seconds), peers).partition_by("trial")
    ]
    confounded = _confounded(tasks, pl.concat(trials), peers) if trials else set()
    found = []
    for hosts in trials:
        name, by_tile = hosts["trial"][0], hosts["by_tile"].to_numpy().mean() > 0.5
        hosts = hosts.with_columns(pl.col("slow") & (name not in confounded))
        hosts = hosts.with_columns(pl.col("effect") - pl.col("effect").filter(~pl.col("slow")).median())
        found.append(Speeds(name, phase, hosts, by_tile, name not in confounded))
    return found


def _confounded(tasks: pl.DataFrame, hosts: pl.DataFrame, peers: Peers) -> set[str]:
    """The trials in which hard work would look just like slow hosts.

    That is so where the two groups seldom meet. It is also so where each host has one patch of the image,
    unless the slow patches are several and one step between the groups explains every host.
    """
    slow, effect = pl.col("slow"), pl.col("effect")
    # Without groups, the slower half stands in for one: it shows whether a group could have been seen.
    hosts = hosts.select(
        "worker",
        suspect=slow | (~slow.any() & (effect > 0)).over("trial"),
        step=(effect.filter(slow).mean() - effect.filter(~slow).mean()).over("trial"),
    )
    tasks = tasks.join(hosts, on="worker", how="left", maintain_order="left")
    suspect = tasks["suspect"].fill_null(False).to_numpy()
    levelled = np.log(tasks["seconds"].to_numpy()) - suspect * tasks["step"].fill_null(0).to_numpy()
    by_host = (
        tasks.with_columns(
            nearby=peers.mean(suspect.astype(float)),
            left_over=levelled - peers.mean(levelled),
            own_patches=peers.region_starts(tasks["worker"].to_numpy()),
            slow_patches=peers.region_starts(suspect) & suspect,
        )
        .drop_nulls("suspect")
        .fill_nan(None)
        .group_by("trial", "worker", "suspect", "step", maintain_order=True)
        .agg(pl.col("nearby").mean(), pl.col("left_over").median(), pl.col("^.*_patches$").sum())
    )
    nearby = pl.col("nearby")
    mixing = 1 - nearby.filter("suspect").mean() + nearby.filter(~pl.col("suspect")).mean()
    scattered = pl.col("own_patches").median() >= _SEVERAL_PATCHES
    explained = pl.col("left_over").abs().max() < _LEFT_OVER * pl.col("step").first()
    repeated = explained.fill_null(False) & (pl.col("slow_patches").sum() >= _SEVERAL_PATCHES)
    trials = by_host.group_by("trial").agg(
        clear=(mixing.fill_null(1) >= _MIN_MIXING) & (scattered | repeated)
    )
    return set(trials.filter(~pl.col("clear"))["trial"])


def _effects(tasks: pl.DataFrame, log_seconds: np.ndarray, peers: Peers) -> pl.DataFrame:
    worker = tasks["worker"].to_numpy()
    effect = np.zeros(worker[-1] + 1)
    residual = pl.col("residual")
    for _ in range(_ROUNDS):
        difficulty = peers.mean(log_seconds - effect[worker])
        seen = tasks.with_columns(seen=log_seconds - difficulty).drop_nans("seen")
        middle = pl.col("seen").median().over("worker")
        limit = _CLIP * MAD_TO_SD * residual.abs().median().over("trial")
        hosts = (
            seen.with_columns(middle=middle)
            .with_columns(residual=pl.col("seen") - pl.col("middle"))
            .with_columns(clipped=residual.clip(-limit, limit), within=residual.abs() <= limit)
            .group_by("worker", maintain_order=True)
            .agg(
                pl.col("trial").first(),
                pl.col("by_tile", "within").mean(),
                effect=pl.col("middle").first() + pl.col("clipped").mean(),
                squares=pl.col("clipped").var(ddof=0) * pl.len(),
                tasks=pl.len(),
                own_seconds=(pl.col("seconds") * pl.col("host_share")).sum(),
            )
        )
        # A part step, because two hosts that are each other's only peers would oscillate with a full one.
        rows = hosts["worker"].to_numpy()
        step = 1 - 1 / hosts.select(pl.len().over("trial")).to_series().to_numpy()
        effect[rows] += step * (hosts["effect"].to_numpy() - effect[rows])
    # Clipping hides some of the noise, which dividing by the unclipped share puts back (Huber's formula).
    variance = pl.col("squares").sum() / (pl.col("tasks") - 1).sum() / pl.col("within").mean() ** 2
    return (
        hosts.with_columns(effect=effect[rows])
        .filter(pl.col("tasks") >= _MIN_TASKS)
        .filter(pl.len().over("trial") >= 2)
        .with_columns(
            pl.col("effect") - pl.col("effect").median().over("trial"),
            error=(variance.over("trial") / pl.col("tasks")).sqrt().clip(_MIN_ERROR),
        )
    )
