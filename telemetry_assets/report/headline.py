"""The few lines that open a report, which the terminal prints too."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.efficiency.parts import GLIMPSE_SECONDS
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
    "service": "service",
    "lwp": "thread",
    "hwt": "hardware thread",
    "queue": "queue",
    "nodegroup": "nodegroup",
}
# Warnings that the analyses fully allow for, so that no figure is wrong. What needs a power limit is left out.
_HARMLESS = {
    "duplicates": "repeated records were counted once",
    "constant_metrics": "some metrics never change",
    "counter_resets": "some counters restarted",
    "gpu_power_limits": "some GPUs have no known power limit",
}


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


def _doubts(failed: Sequence[str]) -> str:
    """The failed checks that may make a figure wrong, as a clause. Empty if there are none."""
    serious = [name for name in failed if name not in _HARMLESS]
    return f"the check{'s' * (len(serious) > 1)} {words.listing(serious, most=4)} failed" if serious else ""


def without_findings(experiment: Experiment, examined: Sequence[str]) -> str:
    """What stands in for an empty list of findings. It gives the all-clear only for faults that were looked for."""
    if not examined and (experiment.table("trials")["seconds"] < GLIMPSE_SECONDS).all(ignore_nulls=False):
        return (
            "The data is too short to tell a fault from a passing state, so the key figures only describe it. "
            "Analyse a longer period to see what lasts."
        )
    if not examined:
        return (
            "No analysis could look for faults in this data, so it says nothing about the system's health. "
            "The report lists what each one needs."
        )
    faults = words.listing(list(dict.fromkeys(examined)), most=len(examined), joint="or")
    if doubts := _doubts(_failed_checks(experiment)):
        return f"The data that could be used shows no sign of {faults}. Before you rely on that, see why {doubts}."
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
    care = f" Read the figures with care, because {doubts}." if (doubts := _doubts(failed)) else ""
    records = words.count(int(files["stored"].sum()), "record")
    tally = f"{checks.height - len(failed)} of {checks.height} checks pass on {records}."
    if missing := missing_input(experiment):
        trust, verdict = "doubtful", f"{tally} The totals are partial. {missing}{care}"
    elif care:
        trust, verdict = "doubtful", tally + care
    elif failed:
        notes = words.listing([_HARMLESS[name] for name in failed], most=len(failed))
        others = "The other makes" if len(failed) == 1 else "The others make"
        trust, verdict = "noted", f"{tally} {others} no figure wrong: {notes}."
    else:
        trust, verdict = "sound", tally
    return Headline(_scope(experiment), trust, verdict, experiment.simulated)
