"""What changed between two sides' headline measures, what is only noise, and what the runs cannot tell."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, mode, variance
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import polars as pl
from scipy.special import stdtrit

# A row of `measures` for one run. Repeats share a `setup`, and a `total` adds up over setups.
Run = Mapping[str, Any]
Verdict = Literal["worse", "better", "changed", "partial", "inconclusive", "untested", "noise", "same"]

# The chance that any of the intervals of one comparison misses its true change.
_FALSE_ALARMS = 0.05
_ROUNDING = 1e-9
# Most errors come from a sum of autocorrelations, which is about twice as uncertain as a plain variance.
_FREEDOM_PER_UNIT = 0.5
# The bounds on a single run's error, as shares of its value. See `_single_run_errors`.
_MIN_RERUN_SD, _MAX_RERUN_SD = 0.015, 0.05
# The largest change that is called noise, unless a gate has a lower threshold.
_MAX_NOISE_PERCENT = 5.0
MIN_REPEATS, MAX_REPEATS = 3, 100
# A value below this is near zero, by the measure's unit or name. So is one under a hundredth of the new value.
_NEAR_ZERO = {"%": 1.0, "points": 5.0, "GPUs": 0.5, "imbalance": 0.1, "cpu_seconds": 0.1}
_MAX_RATIO = 100
# The measures that add up the metered time, and the points of coverage by which two sides may differ.
ENERGY_TOTALS = ("energy_joules", "carbon_grams", "energy_cost")
_MAX_COVERAGE_GAP = 2.0


class Change(NamedTuple):
    """`low` and `high` bound `after - before`, and are None where the noise is unknown.

    improves: whether it goes the good way, whatever the verdict.
    directed: whether the measure has a good way.
    run_variance: the variance of the difference between one run of each side.
    intervals: how many intervals hold together with this one.
    """

    name: str
    subject: str
    label: str
    unit: str
    before: float | str
    after: float | str
    runs_before: int
    runs_after: int
    verdict: Verdict
    low: float | None = None
    high: float | None = None
    improves: bool = False
    directed: bool = False
    run_variance: float = 0.0
    intervals: int = 1

    @property
    def difference(self) -> float:
        if isinstance(self.before, str) or isinstance(self.after, str):
            return 0.0
        return self.after - self.before

    @property
    def near_zero(self) -> float:
        return _NEAR_ZERO.get(self.name) or _NEAR_ZERO.get(self.unit, 0.0)

    @property
    def percent(self) -> float | None:
        """None for a class, and for a change from a value near zero."""
        if isinstance(self.before, str):
            return None
        if abs(self.before) <= max(self.near_zero, abs(self.difference) / _MAX_RATIO):
            return None
        return 100 * self.difference / abs(self.before)

    def allowance(self, percent: float) -> float:
        """A threshold in the measure's unit. A value near zero may move by as much as counts as near zero."""
        base = 0.0 if isinstance(self.before, str) else abs(self.before)
        return max(base * percent / 100, self.near_zero if base <= self.near_zero else 0.0)

    def repeats_to_settle(self, percent: float) -> int | None:
        """The runs per side at which the interval would clear a threshold, or None beyond `MAX_REPEATS`."""
        runs = np.arange(max(MIN_REPEATS, min(self.runs_before, self.runs_after) + 1), MAX_REPEATS + 1)
        margins = _quantile(2 * runs - 2, self.intervals) * np.sqrt(self.run_variance / runs)
        enough = runs[margins <= abs(abs(self.difference) - self.allowance(percent))]
        return int(enough[0]) if enough.size else None


@dataclass(frozen=True)
class Rule:
    """A gate on one measure, or on all that have a good direction."""

    name: str | None
    percent: float

    def covers(self, change: Change) -> bool:
        return self.name == change.name or (self.name is None and change.directed)

    def is_broken_by(self, change: Change) -> bool:
        """Whether the estimate is past the threshold, and the change is not shown to be noise."""
        if not self.covers(change) or change.improves or change.verdict in ("partial", "noise", "same"):
            return False
        return isinstance(change.before, str) or abs(change.difference) > change.allowance(self.percent)

    def is_settled_for(self, change: Change) -> bool:
        """Whether the whole interval lies past the threshold. A class needs no interval."""
        if change.low is None or change.high is None:
            return isinstance(change.before, str)
        return max(change.low, -change.high) > change.allowance(self.percent)


class _Error(NamedTuple):
    """One independent part of a difference's error. `runs` is the number of runs that it is a mean of."""

    variance: float
    freedom: float
    runs: int = 1


def _quantile(freedom: Any, intervals: int) -> Any:
    """Student's t, widened (Bonferroni) so that many measures do not raise false alarms."""
    return stdtrit(freedom, 1 - _FALSE_ALARMS / 2 / intervals)


def _single_run_errors(*runs: Run) -> list[_Error] | None:
    """Errors for one run per side, from what varies inside each.

    A very steady run still differs from its rerun, so there is a floor. Power may move a lot in a way that
    a rerun repeats, such as a burst at the start, so its error counts only as far as the other run shares
    it. The bursts of other measures, such as a queue's length, come by chance and count in full.
    """
    if any(run["standard_error"] is None for run in runs):
        return None
    own = [
        _Error(run["standard_error"] ** 2, max(_FREEDOM_PER_UNIT * ((run["n"] or math.inf) - 1), 1))
        for run in runs
    ]
    bounded = []
    for run, error in zip(runs, own, strict=True):
        low, high = (_Error((sd * run["value"]) ** 2, math.inf) for sd in (_MIN_RERUN_SD, _MAX_RERUN_SD))
        is_power = run["name"] in (*ENERGY_TOTALS, "mean_power_watts")
        bounded.append(max(low, min(error, max(high, min(own))) if is_power else error))
    return bounded


def _repeat_errors(before: Sequence[float], after: Sequence[float]) -> list[_Error]:
    """Errors from the spread between repeats. Where a side has too few to show its own, the sides pool it."""
    sides = (before, after)
    if min(map(len, sides)) >= MIN_REPEATS:
        return [_Error(variance(side) / len(side), len(side) - 1, len(side)) for side in sides]
    if not (freedom := len(before) + len(after) - 2):
        return []
    pooled = sum(variance(side) * (len(side) - 1) for side in sides if len(side) > 1) / freedom
    weights = [1 / len(side) for side in sides]
    # Both parts rest on one estimate, so they divide its degrees of freedom.
    return [_Error(pooled * weight, freedom * weight / sum(weights), round(1 / weight)) for weight in weights]


def _grouped(runs: Iterable[Run], *key: str) -> dict[tuple[str, ...], list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[tuple(run.get(name, "") for name in key)].append(run)
    return groups


def _estimate(before: list[Run], after: list[Run]) -> tuple[Change, list[_Error] | None] | None:
    """A measure's change before it is judged, with its errors. None if the sides share nothing to compare."""
    field = "verdict" if before[0]["value"] is None else "value"
    ours, theirs = (_grouped((r for r in side if r[field] is not None), "setup") for side in (before, after))
    if not (pairs := [(ours[setup], theirs[setup]) for setup in ours if setup in theirs]):
        return None
    first, sides = before[0], list(zip(*pairs, strict=True))
    names = (first["name"], first["subject"], first["label"], first["unit"])
    counts = (min(map(len, sides[0])), min(map(len, sides[1])))
    values = [[[run[field] for run in repeats] for repeats in side] for side in sides]
    partial = any(run["partial_reason"] for run in (*before, *after))
    if field == "verdict":
        was, now = (mode(word for repeats in side for word in repeats) for side in values)
        verdict: Verdict = "partial" if partial else "same" if was == now else "changed"
        return Change(*names, was, now, *counts, verdict), None
    weight = 1 if first.get("total") else 1 / len(pairs)
    was, now = (weight * sum(map(fmean, side)) for side in values)
    improves = first["better"] == ("lower" if now < was else "higher")
    change = Change(*names, was, now, *counts, "untested", improves=improves, directed=bool(first["better"]))
    if partial:
        return change._replace(verdict="partial"), None
    errors = []
    for (own, other), *repeats in zip(pairs, *values, strict=True):
        if not (found := _repeat_errors(*repeats) or _single_run_errors(*own, *other)):
            return change, None
        errors += [error._replace(variance=weight**2 * error.variance) for error in found]
    return change, errors


def _judged(change: Change, errors: list[_Error] | None, intervals: int, rules: Sequence[Rule]) -> Change:
    if change.verdict != "untested":
        return change
    difference, margin = change.difference, None
    if errors:
        total = sum(error.variance for error in errors)
        spread = sum(error.variance**2 / error.freedom for error in errors)
        margin = float(_quantile(total**2 / spread if spread else math.inf, intervals)) * math.sqrt(total)
        change = change._replace(
            low=difference - margin,
            high=difference + margin,
            run_variance=sum(error.variance * error.runs for error in errors),
            intervals=intervals,
        )
    if abs(difference) <= _ROUNDING * abs(float(change.before)):
        return change._replace(verdict="same")
    if margin is None:
        return change
    if abs(difference) > margin:
        good_way: Verdict = "better" if change.improves else "worse"
        return change._replace(verdict=good_way if change.directed else "changed")
    small = min(
        [_MAX_NOISE_PERCENT, *(rule.percent for rule in rules if rule.percent and rule.covers(change))]
    )
    is_small = abs(difference) + margin <= change.allowance(small)
    return change._replace(verdict="noise" if is_small else "inconclusive")


def compare(before: Iterable[Run], after: Iterable[Run], rules: Sequence[Rule] = ()) -> list[Change]:
    """A change for each measure that both sides have, the worst first."""
    ours, theirs = (_grouped(side, "analysis", "name", "subject") for side in (before, after))
    estimates = [found for key in ours if (found := _estimate(ours[key], theirs.get(key, [])))]
    intervals = sum(errors is not None for _, errors in estimates)
    changes = (_judged(change, errors, intervals, rules) for change, errors in estimates)
    return sorted(changes, key=lambda change: get_args(Verdict).index(change.verdict))


def beside(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """Our measures, with the energy totals partial if they cover less of their time than the other side's."""
    own, other = (side.filter(name="energy_coverage_percent")["value"].to_list() for side in (ours, theirs))
    if not (own and other and max(other) - own[0] > _MAX_COVERAGE_GAP):
        return ours
    reason = f"Its meters cover {own[0]:.0f}% of the machines' time, and the other's {max(other):.0f}%."
    short = pl.when(pl.col("name").is_in(ENERGY_TOTALS)).then(pl.lit(reason))
    return ours.with_columns(pl.col("partial_reason").fill_null(short))


def unmatched(runs: Iterable[Run], changes: Sequence[Change]) -> list[tuple[str, str]]:
    """The name and subject of each of a side's measures that was not compared."""
    compared = {(change.name, change.subject) for change in changes}
    return [
        key for key in dict.fromkeys((run["name"], run["subject"]) for run in runs) if key not in compared
    ]
