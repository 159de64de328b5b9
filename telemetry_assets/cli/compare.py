"""`telemetry compare`: what changed between two experiments, and a regression gate for CI."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import polars as pl
from typer import Argument, BadParameter, Option

from telemetry_assets import words
from telemetry_assets.analyses.shared.base import PARTIAL_PREFIX
from telemetry_assets.cli import say
from telemetry_assets.cli.options import (
    Format,
    HomeOption,
)
from telemetry_assets.cli.output import print_rows
from telemetry_assets.errors import TelemetryError, UsageError, warn
from telemetry_assets.report.comparison import ENERGY_TOTALS, Change, beside, compare, unmatched
from telemetry_assets.storage import freshness, records
from telemetry_assets.storage.home import Home

_COLUMNS = ("name", "subject", "unit", "before", "after", "percent", "low", "high", "verdict")
_LOST_INPUT = ("skipped_files", "complete_input")
_FAIL_ON_HELP = (
    "Exit with 1 if any measure, or the one named, is worse in B by more than this and beyond noise, "
    "or if either side is partial, failed or out of date."
)
_RULE = re.compile(r"(?:(?P<name>[a-z]\w*)(?:=|$))?(?:(?P<percent>\d+(?:\.\d+)?)%?)?")


@dataclass(frozen=True)
class Rule:
    name: str | None
    percent: float

    def is_exceeded_by(self, change: Change) -> bool:
        """Whether its measure moved past the threshold and not for the better, be that noise or not."""
        large = change.percent is None or abs(change.percent) > self.percent
        return self.name in (None, change.name) and large and not change.improves

    def is_broken_by(self, change: Change) -> bool:
        """A rule that names a measure also fails on a change that has no good direction, or no interval."""
        failing = ("worse", "changed", "untested") if self.name else ("worse",)
        return change.verdict in failing and self.is_exceeded_by(change)


def _rule(spelling: str) -> Rule:
    if not spelling or not (match := _RULE.fullmatch(spelling.replace(" ", ""))):
        raise BadParameter(f"write a threshold like 5% or energy_joules=5%, not {spelling!r}.")
    return Rule(match["name"], float(match["percent"] or 0))


def _measures(home: Home, name: str) -> pl.DataFrame:
    measures = home.warehouse.scan("measures", name).collect()
    if records.read(home, name).summary.get("simulated"):
        say(f"{name} is simulated data.")
    if "partial_reason" in measures.columns:
        return measures
    # Earlier releases stored no reasons, and only their checks tell of missing input.
    lost = home.warehouse.scan("checks", name).filter(~pl.col("passed"), pl.col("name").is_in(_LOST_INPUT))
    part = pl.when(pl.col("name").str.starts_with(PARTIAL_PREFIX)).then(pl.lit("Its meters miss some time."))
    reason = pl.lit(" ".join(lost.collect()["detail"]) or None, pl.String)
    return measures.with_columns(partial_reason=reason.fill_null(part))


def _faults(
    home: Home, name: str, measures: pl.DataFrame, other: pl.DataFrame, rules: Sequence[Rule]
) -> list[str]:
    """Why a side cannot be judged by these rules. With none, or one that names no measure, all count."""
    faults = []
    if (status := freshness.status(home, name)).state != "complete":
        faults.append(
            f"{name} is {status.state}, so these are the figures of its last good run. {status.why}".strip()
        )
    named = {rule.name for rule in rules} or {None}
    if named & {*ENERGY_TOTALS, "mean_power_watts"}:
        named.add("energy_joules")
    own = pl.col("name")
    wanted = [each for each in named if each]
    judged = own.is_in(wanted) | own.str.strip_prefix(PARTIAL_PREFIX).is_in(wanted) | (None in named)
    reasons = measures.filter(judged)["partial_reason"].drop_nulls().unique(maintain_order=True)
    if (
        named & {None, "energy_joules"}
        and "energy_joules" in other["name"]
        and "energy_joules" not in measures["name"]
    ):
        withheld = home.warehouse.scan("findings", name).filter(code="energy_withheld").collect()
        reasons = pl.concat([reasons, withheld["message"]])
    return [*faults, *(f"{name} is partial. {reason}" for reason in reasons)]


def _cells(change: Change) -> tuple[str, ...]:
    def amount(value: float | str) -> str:
        return value if isinstance(value, str) else words.amount(value, change.unit)

    interval = "none" if change.percent is not None else ""
    if change.low is not None and change.high is not None:
        base = change.before if isinstance(change.before, float) else 0
        ends = [
            f"{100 * end / abs(base):+.1f}%" if base else amount(end) for end in (change.low, change.high)
        ]
        interval = " to ".join(ends)
    size = "" if change.percent is None or not change.before else f"{change.percent:+.1f}%"
    measure = f"{change.name} ({change.subject})" if change.subject else change.name
    return measure, amount(change.before), amount(change.after), size, interval, change.verdict


def _print(changes: Sequence[Change], a: str, b: str, form: str) -> None:
    if form != "table":
        print_rows(_COLUMNS, ([getattr(change, name) for name in _COLUMNS] for change in changes), form)
        return
    print_rows(
        ("measure", a, b, "change", "95% interval", "verdict"),
        map(_cells, changes),
        "table",
    )
    tally = Counter(change.verdict for change in changes)
    print(
        f"\n{words.count(len(changes), 'measure')}: {', '.join(f'{n} {verdict}' for verdict, n in tally.items())}."
    )
    if tally["untested"]:
        print("An untested measure is one observation per side: repeat the experiment to learn its noise.")


def _gate(changes: Sequence[Change], rules: Sequence[Rule]) -> int:
    broken, unjudged = [], []
    for change in changes:
        if any(rule.is_broken_by(change) for rule in rules):
            broken.append(_cells(change)[0])
        elif change.verdict == "untested" and any(rule.is_exceeded_by(change) for rule in rules):
            unjudged.append(change.name)
    if unjudged:
        warn(
            f"past the threshold, but with no interval to tell it from noise: "
            f"{words.listing(list(dict.fromkeys(unjudged)), most=5)}. To gate on size alone, name the measure, as in "
            f"--fail-on {unjudged[0]}=10%."
        )
    if broken:
        say(f"telemetry: past the --fail-on threshold: {words.listing(broken, most=5)}.")
    return int(bool(broken))


def main(
    home: HomeOption,
    a: Annotated[str, Argument(metavar="A", help="The experiment to compare against.")],
    b: Annotated[str, Argument(metavar="B", help="The newer experiment.")],
    fail_on: Annotated[
        list[Rule] | None, Option(parser=_rule, metavar="[MEASURE=]PERCENT", help=_FAIL_ON_HELP)
    ] = None,
    form: Format = "table",
) -> int:
    rules = fail_on or []
    before, after = _measures(home, a), _measures(home, b)
    before, after = beside(before, after), beside(after, before)
    sides = ((a, before, after), (b, after, before))
    faults = [fault for side in sides for fault in _faults(home, *side, rules)]
    for fault in faults:
        say(f"telemetry: --fail-on cannot pass: {fault}" if rules else f"warning: {fault}")
    if not (changes := compare(before, after)):
        raise TelemetryError(f"{a} and {b} have no measure in common, so there is nothing to compare.")
    names = sorted({change.name for change in changes})
    for rule in rules:
        if rule.name and rule.name not in names and not faults:
            raise UsageError(
                f"--fail-on: the two share no measure {rule.name!r}. They share: {', '.join(names)}."
            )
    _print(changes, a, b, form)
    for name, missing in ((a, unmatched(before, after)), (b, unmatched(after, before))):
        if missing:
            say(f"Only in {name}: {words.listing(missing, most=5)}.")
    return _gate(changes, rules) or int(bool(faults and rules))
