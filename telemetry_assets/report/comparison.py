"""What changed between two experiments' headline measures, and what is only noise."""

import math
from typing import Any, Literal, NamedTuple

import polars as pl
from scipy import stats

# The chance that any of the intervals of one comparison misses its true change.
_FALSE_ALARMS = 0.05
_KEY = ("analysis", "name", "subject")
_ROUNDING = 1e-9
# Most errors come from a sum of autocorrelations, which is about twice as uncertain as a plain variance.
_FREEDOM_PER_UNIT = 0.5
# The measures that add up the metered time, and the points of coverage by which two sides may differ.
ENERGY_TOTALS = ("energy_joules", "carbon_grams", "energy_cost")
_MAX_COVERAGE_GAP = 2.0


class Change(NamedTuple):
    """`low` and `high` bound `after - before`, and are None where either side has no standard error.

    Such a difference is `untested`. `improves` says that it goes the good way, whatever the verdict.
    A change is `partial`, and not judged, where either side lacks some of its data.
    """

    name: str
    subject: str
    label: str
    unit: str
    before: float | str
    after: float | str
    low: float | None
    high: float | None
    verdict: Literal["worse", "better", "changed", "partial", "untested", "noise", "same"]
    improves: bool = False

    @property
    def percent(self) -> float | None:
        if isinstance(self.before, str) or isinstance(self.after, str):
            return None
        difference = self.after - self.before
        return (
            100 * difference / abs(self.before)
            if self.before
            else math.copysign(math.inf, difference)
            if difference
            else 0.0
        )


def _margin(row: dict[str, Any], intervals: int) -> float | None:
    """Half of Welch's interval, widened (Bonferroni) so that many measures do not raise false alarms."""
    sides = [(row["standard_error"], row["n"]), (row["standard_error_after"], row["n_after"])]
    if any(error is None for error, _ in sides):
        return None
    variance = sum(error**2 for error, _ in sides)
    spread = sum(error**4 / max(_FREEDOM_PER_UNIT * (n - 1), 1) for error, n in sides if n)
    freedom = variance**2 / spread if spread else math.inf
    return float(stats.t.ppf(1 - _FALSE_ALARMS / 2 / intervals, freedom)) * math.sqrt(variance)


def _change(row: dict[str, Any], intervals: int) -> Change:
    names = (row["name"], row["subject"], row["label"], row["unit"])
    partial = row["partial_reason"] or row["partial_reason_after"]
    if row["value"] is None or row["value_after"] is None:
        before, after = row["verdict"], row["verdict_after"]
        found = Change(*names, before, after, None, None, "same" if before == after else "changed")
        return found._replace(verdict="partial") if partial else found
    if partial:
        return Change(*names, row["value"], row["value_after"], None, None, "partial")
    difference, margin = row["value_after"] - row["value"], _margin(row, intervals)
    low, high = (None, None) if margin is None else (difference - margin, difference + margin)
    improves = row["better"] == ("lower" if difference < 0 else "higher")
    found = Change(*names, row["value"], row["value_after"], low, high, "changed", improves)
    if abs(difference) <= _ROUNDING * abs(row["value"]):
        return found._replace(verdict="same")
    if margin is None:
        return found._replace(verdict="untested")
    if abs(difference) <= margin:
        return found._replace(verdict="noise")
    if row["better"]:
        return found._replace(verdict="better" if improves else "worse")
    return found


def beside(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """Our measures, with the energy totals partial if they cover less of their time than the other side's."""
    own, other = (side.filter(name="energy_coverage_percent")["value"].to_list() for side in (ours, theirs))
    if not (own and other and other[0] - own[0] > _MAX_COVERAGE_GAP):
        return ours
    reason = f"Its meters cover {own[0]:.0f}% of the machines' time, and the other's {other[0]:.0f}%."
    short = pl.when(pl.col("name").is_in(ENERGY_TOTALS)).then(pl.lit(reason))
    return ours.with_columns(pl.col("partial_reason").fill_null(short))


def compare(before: pl.DataFrame, after: pl.DataFrame) -> list[Change]:
    """A change for each measure that both `measures` tables have, the worst first."""
    both = before.join(after, on=_KEY, suffix="_after", maintain_order="left").filter(
        pl.any_horizontal(
            pl.col(name).is_not_null() & pl.col(f"{name}_after").is_not_null()
            for name in ("value", "verdict")
        )
    )
    intervals = both.drop_nulls(["standard_error", "standard_error_after"]).height
    order = ("worse", "better", "changed", "partial", "untested", "noise", "same")
    changes = (_change(row, intervals) for row in both.iter_rows(named=True))
    return sorted(changes, key=lambda change: order.index(change.verdict))


def unmatched(ours: pl.DataFrame, theirs: pl.DataFrame) -> list[str]:
    return (
        ours.join(theirs, on=_KEY, how="anti", maintain_order="left")["name"]
        .unique(maintain_order=True)
        .to_list()
    )
