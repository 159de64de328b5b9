"""How often each finding is made about a simulated system in which nothing is wrong.

Key figures only describe, so they are no alarms. The exception is a driver of power that has none.
"""

import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks import healthy
from benchmarks.harness import BenchmarkError, Row
from telemetry_assets.analyses.registry import ANALYSES
from telemetry_assets_tests import support

MAX_RATE, SEEDS = 0.05, 10
_PEERS = ("hot_nodes", "outlying_hosts", "less_work", "power_relation_changed")
_IDLE_GPUS = ("idle_gpus", "idle_gpus_holding_memory", "bottlenecked_gpus")
# For each system, the analysis that must run, and the findings that get a row even if they are never made.
WATCHED = {
    "hosts": (
        "regimes",
        (*_PEERS, "idle_periods", "bound_periods", "incident_level_shift", "incident_drift"),
    ),
    "hosts with unrelated power": ("drivers", ("power_drivers", "power_relation_changed")),
    "GPUs": ("efficiency", (*_PEERS, *_IDLE_GPUS)),
    "pods": ("pods", ("dead_pod", "straggler", "saturation")),
    "render nodes": (
        "render",
        ("slow_hosts", "phase_stall", "scheduling_stall", "scheduling_gaps", "idle_tail", "late_start"),
    ),
}
# The profile makes no findings, and takes the longest.
_JUDGING = [analysis.name for analysis in ANALYSES if analysis.name != "profile"]


def alarms(folder: Path, system: str, noise: str, seed: int, *analyses: str) -> dict[str, str]:
    """The false alarms of one run, as each code's message."""
    random = np.random.default_rng([seed, healthy.NOISES.index(noise)])
    healthy.SYSTEMS[system](folder / "input", random, noise, healthy.SIZES[seed % len(healthy.SIZES)])
    result = support.analyse(folder / "input", *(analyses or _JUDGING), home=folder / "home")
    needed, _ = WATCHED[system]
    if not result.result(needed).ran:
        raise BenchmarkError(f"The analysis {needed} did not run on the {system}.")
    claimed = "power_drivers" if system == "hosts with unrelated power" else None
    found = result.findings.select("code", "message", "key_figure").rows()
    shutil.rmtree(folder)
    return {code: message for code, message, key_figure in found if not key_figure or code == claimed}


def measure(folder: Path, scale: float) -> list[Row]:
    rows, runs = (
        [],
        [(noise, seed) for seed in range(max(1, round(SEEDS * scale))) for noise in healthy.NOISES],
    )
    for system, (_, watched) in WATCHED.items():
        counts = Counter(dict.fromkeys(watched, 0))
        for noise, seed in runs:
            for code, message in alarms(folder / "run", system, noise, seed).items():
                counts[code] += 1
                print(f"{system}, {noise}, seed {seed}: {message}", file=sys.stderr)
        for code, number in counts.items():
            rate = number / len(runs)
            work = f"False alarms of `{code}`, healthy {system}"
            rows.append(
                Row(
                    work,
                    f"{number} of {len(runs)} runs",
                    "",
                    f"{rate:.1%}",
                    f"at most {MAX_RATE:.0%}",
                    rate <= MAX_RATE,
                )
            )
    return rows
