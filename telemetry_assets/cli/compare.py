"""`telemetry compare`: what changed between two experiments or sets of them, and a regression gate for CI."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated

import polars as pl
from typer import Argument, BadParameter, Option

from telemetry_assets import words
from telemetry_assets.analyses.shared.base import PARTIAL_PREFIX
from telemetry_assets.cli import say
from telemetry_assets.cli.options import Format, HomeOption
from telemetry_assets.cli.output import print_rows
from telemetry_assets.errors import TelemetryError, UsageError, printable
from telemetry_assets.report.attribution import attribute
from telemetry_assets.report.comparison import (
    ENERGY_TOTALS,
    MAX_REPEATS,
    MIN_REPEATS,
    Change,
    Rule,
    beside,
    compare,
    unmatched,
)
from telemetry_assets.report.runs import Stored, into_runs
from telemetry_assets.storage import freshness, inputs, records
from telemetry_assets.storage.home import Home

_COLUMNS = (
    *("name", "subject", "unit", "before", "after", "percent", "low", "high", "verdict"),
    *("runs_before", "runs_after"),
)
_FAIL_ON_HELP = (
    "Exit with 1 if any measure, or the one named, is estimated to be worse in B by more than this, "
    "or if either side is partial, failed or out of date."
)
_SEVERAL = "For repeats, give a comma list or a quoted wildcard, such as 'base-*'."
_RULE = re.compile(r"(?:(?P<name>[a-z]\w*)(?:=|$))?(?:(?P<percent>\d+(?:\.\d+)?)%?)?")
_MAX_GATE_LINES = 10


def _rule(spelling: str) -> Rule:
    if not spelling or not (match := _RULE.fullmatch(spelling.replace(" ", ""))):
        raise BadParameter(f"write a threshold like 5% or energy_joules=5%, not {spelling!r}.")
    return Rule(match["name"], float(match["percent"] or 0))


def _names(side: str, known: Sequence[str]) -> list[str]:
    """The experiments of one side. An exact name comes first, so it may hold commas and brackets."""

    def matches(pattern: str) -> list[str]:
        return [pattern] if pattern in known else [name for name in known if fnmatchcase(name, pattern)]

    if found := matches(side):
        return found
    for pattern in filter(None, map(str.strip, side.split(","))):
        if not matches(pattern):
            raise TelemetryError(f"No experiment matches {pattern!r}. Run it first, or see `telemetry list`.")
        found += matches(pattern)
    if not found:
        raise UsageError(f"{side!r} names no experiment.")
    return list(dict.fromkeys(found))


def _measures(side: Sequence[Stored]) -> pl.DataFrame:
    return pl.concat(each.measures for each in side)


def _sides(home: Home, a: str, b: str) -> tuple[list[Stored], list[Stored]]:
    known = inputs.names(home)
    old, new = _names(a, known), _names(b, known)
    if (both := [name for name in old if name in new]) and len(old) + len(new) > 2:
        raise UsageError(f"Both sides hold {words.listing(both)}. Give each experiment to one side only.")
    before, after = ([Stored.read(home, name) for name in names] for names in (old, new))
    if simulated := [n for n in dict.fromkeys(old + new) if records.read(home, n).summary.get("simulated")]:
        say(f"{words.listing(simulated)} {'is' if len(simulated) == 1 else 'are'} simulated data.")
    before, after = (
        [replace(each, measures=beside(each.measures, _measures(other))) for each in side]
        for side, other in ((before, after), (after, before))
    )
    return into_runs(before, after)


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


def _title(name: str, subject: str) -> str:
    return f"{name} ({subject})" if subject else name


def _size(change: Change, difference: float) -> str:
    """A difference as a percentage, or in the measure's unit where it starts from near zero."""
    if change.percent is not None:
        percent = 100 * difference / abs(float(change.before))
        return (
            f"{percent:+.1f}%"
            if abs(percent) >= 0.05
            else f"{'+' * (percent > 0)}{words.figure(percent + 0.0, 2)}%"
        )
    return "+" * (difference > 0) + words.amount(difference, "points" if change.unit == "%" else change.unit)


def _cells(change: Change) -> tuple[str, ...]:
    title, before, after = _title(change.name, change.subject), change.before, change.after
    if isinstance(before, str) or isinstance(after, str):
        return title, str(before), str(after), "", "", change.verdict
    interval = " to ".join(_size(change, end) for end in (change.low, change.high) if end is not None)
    amounts = (words.amount(value, change.unit) for value in (before, after))
    return title, *amounts, _size(change, change.difference), interval or "none", change.verdict


def _describe_runs(label: str, side: Sequence[Stored]) -> None:
    """Say how a side was split into trials, and which of them the other side has no match for."""
    setups = [setup for each in side for setup in (each.setups or {}).values()]
    if len(setups) > len(side):
        if len(set(setups)) == 1:
            say(f"The figures of {label} are means per trial, over {len(setups):,} trials.")
        else:
            say(
                f"{label} has {len(setups):,} trials of {len(set(setups)):,} setups, and each setup counts once."
            )
    if left := [t for each in side if each.setups is not None for t in each.labels if t not in each.setups]:
        say(
            f"These trials of {label} are left out, as the other side lacks their labels: {words.listing(left)}."
        )


def _print_table(changes: Sequence[Change], traced: Sequence[str], a: str, b: str) -> None:
    print_rows(("measure", a, b, "change", "95% interval", "verdict"), map(_cells, changes), "table")
    tally = Counter(change.verdict for change in changes)
    most = max(changes, key=lambda change: change.runs_before + change.runs_after)
    print(
        f"\n{words.count(len(changes), 'measure')}, from {words.count(most.runs_before, 'run')} against "
        f"{most.runs_after:,}: {', '.join(f'{n} {verdict}' for verdict, n in tally.items())}."
    )
    for change, sentences in zip(changes, traced, strict=True):
        if sentences:
            print(printable(f"{_title(change.name, change.subject)}: {sentences}"))
    runs = max(most.runs_before, most.runs_after)
    if runs < MIN_REPEATS and set(tally) - {"same", "partial"}:
        limit = (
            "One run per side cannot measure the noise between runs, so any interval rests on an assumed noise."
            if runs == 1
            else "So few runs give very wide intervals."
        )
        print(f"{limit} Compare {MIN_REPEATS} or more per side, as in: telemetry compare 'old-*' 'new-*'")


def _failure(change: Change, rule: Rule) -> str:
    title, before, after, size, *_ = _cells(change)
    moved = f"{title} went from {before} to {after}{f' ({size})' if size else ''}."
    if rule.is_settled_for(change):
        return moved
    if change.low is None:
        return f"{moved} Its noise is unknown: {MIN_REPEATS} runs per side would measure it."
    repeats = change.repeats_to_settle(rule.percent)
    needed = f"about {repeats}" if repeats else f"more than {MAX_REPEATS}"
    return f"{moved} The true change may be within the threshold: {needed} runs per side would settle it."


def _gate(changes: Sequence[Change], rules: Sequence[Rule]) -> int:
    failures = [
        _failure(change, min(broken, key=lambda rule: rule.percent))
        for change in changes
        if (broken := [rule for rule in rules if rule.is_broken_by(change)])
    ]
    for failure in failures[:_MAX_GATE_LINES]:
        say(f"telemetry: past the --fail-on threshold: {failure}")
    if more := len(failures[_MAX_GATE_LINES:]):
        say(f"telemetry: past the --fail-on threshold: {words.count(more, 'more measure')}.")
    return int(bool(failures))


def main(
    home: HomeOption,
    a: Annotated[str, Argument(metavar="A", help=f"The experiment to compare against. {_SEVERAL}")],
    b: Annotated[str, Argument(metavar="B", help="The newer experiment, or its repeats.")],
    fail_on: Annotated[
        list[Rule] | None, Option(parser=_rule, metavar="[MEASURE=]PERCENT", help=_FAIL_ON_HELP)
    ] = None,
    form: Format = "table",
) -> int:
    rules = fail_on or []
    before, after = _sides(home, a, b)
    every = _measures(before + after)
    faults = [f for each in before + after for f in _faults(home, each.name, each.measures, every, rules)]
    for fault in faults:
        say(f"telemetry: --fail-on cannot pass: {fault}" if rules else f"warning: {fault}")
    old, new = ([run for each in side for run in each.runs()] for side in (before, after))
    if not (changes := compare(old, new, rules)):
        raise TelemetryError(f"{a} and {b} have no measure in common, so there is nothing to compare.")
    names = sorted({change.name for change in changes})
    for rule in rules:
        if rule.name and rule.name not in names and not faults:
            raise UsageError(
                f"--fail-on: the two share no measure {rule.name!r}. They share: {', '.join(names)}."
            )
    traced = [
        " ".join(attribute(change, before, after))
        if change.verdict in ("worse", "better") or any(rule.is_broken_by(change) for rule in rules)
        else ""
        for change in changes
    ]
    if form == "table":
        _print_table(changes, traced, a, b)
    else:
        rows = ([*(getattr(c, name) for name in _COLUMNS), t] for c, t in zip(changes, traced, strict=True))
        print_rows((*_COLUMNS, "attribution"), rows, form)
    for label, side, runs in ((a, before, old), (b, after, new)):
        _describe_runs(label, side)
        if missing := [_title(*key) for key in unmatched(runs, changes)]:
            say(f"Only in {label}: {words.listing(missing, most=5)}.")
    return _gate(changes, rules) or int(bool(faults and rules))
