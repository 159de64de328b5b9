"""The few lines that open a report, which the terminal prints too."""

from datetime import datetime
from typing import NamedTuple

import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared.features import entity_counts
from telemetry_assets.schemas.table import NOMINAL_START
from telemetry_assets.signals.completeness import missing_input
from telemetry_assets.storage.experiment import Experiment

TOP_FINDINGS = 4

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
    failed = checks.filter(~pl.col("passed"))["name"].to_list()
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
