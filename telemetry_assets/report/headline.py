"""The few lines that open a report, which the terminal prints too."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared.features import entity_counts
from telemetry_assets.schemas.table import NOMINAL_START
from telemetry_assets.signals.completeness import missing_input
from telemetry_assets.storage.experiment import Experiment

TOP_FINDINGS, TOP_FIGURES = 4, 3

Row = dict[str, Any]

_NOUNS = {
    "node": "host",
    "gpu": "GPU",
    "pod": "pod",
    "lwp": "thread",
    "hwt": "hardware thread",
    "queue": "queue",
    "nodegroup": "nodegroup",
}
# Warnings that the analyses fully allow for, so that no figure is wrong. What needs a power limit is left out.
_HARMLESS = ("duplicates", "constant_metrics", "counter_resets", "gpu_power_limits")


class Headline(NamedTuple):
    """`trust` is `sound`, `noted` (warnings that change no figure) or `doubtful`."""

    scope: str
    trust: str
    verdict: str
    simulated: bool


def findings_and_figures(experiment: Experiment) -> tuple[list[Row], list[Row]]:
    """The rows of `findings` in order of rank: those to act on, and the key figures."""
    rows = experiment.table("findings").to_dicts()
    return [row for row in rows if not row.get("key_figure")], [row for row in rows if row.get("key_figure")]


def _failed_checks(experiment: Experiment) -> list[str]:
    return experiment.table("checks").filter(~pl.col("passed"))["name"].to_list()


def without_findings(experiment: Experiment, examined: Sequence[str]) -> str:
    """What stands in for an empty list of findings. It gives the all-clear only for faults that were looked for."""
    if not examined:
        return (
            "No analysis could look for faults in this data, so it says nothing about the system's health. "
            "The report lists what each one needs."
        )
    faults = words.listing(list(dict.fromkeys(examined)), most=len(examined), joint="or")
    if serious := [name.replace("_", " ") for name in _failed_checks(experiment) if name not in _HARMLESS]:
        return (
            f"The data that could be used shows no sign of {faults}. Read the failed checks before you rely on "
            f"that: {words.listing(serious, most=4)}."
        )
    return f"Nothing to act on: there is no sign of {faults}."


def _scope(experiment: Experiment) -> str:
    trials = experiment.table("trials")
    members = entity_counts(experiment.table("entities"))
    # Local and cluster queues are both entities, so their number says little beside that of hardware.
    if members.keys() & {"node", "gpu"}:
        members.pop("queue", None)
    things = [words.count(members[kind], noun) for kind, noun in _NOUNS.items() if kind in members]
    scope = words.listing(things, most=4) or "Records"
    if trials.height > 1:
        scope += f" in {trials.height:,} trials"
    start = trials["start"].min()
    if not isinstance(start, datetime):
        return f"{scope}."
    seconds = float(trials["seconds"].sum())
    extent = f"{words.duration(seconds)} of data" if seconds else "one snapshot"
    if start.year <= NOMINAL_START.year:
        return f"{scope}, {extent}. The files state no date, so times count from {start:%Y-%m-%d}."
    return f"{scope}, {extent} {'from' if seconds else 'at'} {start:%Y-%m-%d %H:%M} UTC."


def headline(experiment: Experiment) -> Headline:
    checks, files = experiment.table("checks"), experiment.table("files")
    failed = _failed_checks(experiment)
    serious = [name for name in failed if name not in _HARMLESS]
    records = words.count(int(files["stored"].sum()), "record")
    tally = f"{checks.height - len(failed)} of {checks.height} checks pass on {records}."
    named = words.listing([name.replace("_", " ") for name in serious or failed], most=4)
    if missing := missing_input(experiment):
        trust, verdict = "doubtful", f"{tally} The totals are partial. {missing}"
        verdict += f" Read the figures with care: {named}." if serious else ""
    elif serious:
        trust, verdict = "doubtful", f"{tally} Read the figures with care: {named}."
    elif failed:
        trust, verdict = "noted", f"{tally} The figures allow for the rest: {named}."
    else:
        trust, verdict = "sound", tally
    return Headline(_scope(experiment), trust, verdict, experiment.simulated)
