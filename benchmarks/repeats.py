"""How often `telemetry compare --fail-on energy_joules=10%` is right on real repeats of idle and Chrome runs."""

import random
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations, product
from pathlib import Path
from statistics import fmean

from benchmarks.harness import Row
from telemetry_assets.report.comparison import Rule, Run, compare
from telemetry_assets.report.runs import Stored
from telemetry_assets_tests import support

RULE = Rule("energy_joules", 10)
REPEATS = 5
Experiment = Sequence[Run]
Pair = tuple[Sequence[Experiment], Sequence[Experiment]]


def _shares(pairs: Iterable[Pair]) -> tuple[float, float]:
    """The share of pairs that fail the gate, and the share in which energy is called worse or better."""
    outcomes = []
    for pair in pairs:
        before, after = ([run for experiment in side for run in experiment] for side in pair)
        [change] = (each for each in compare(before, after, [RULE]) if each.name == RULE.name)
        outcomes.append((RULE.is_broken_by(change), change.verdict in ("worse", "better")))
    return fmean(failed for failed, _ in outcomes), fmean(called for _, called in outcomes)


def score(experiments: Mapping[str, Sequence[Experiment]], draws: int) -> list[Row]:
    """`experiments` holds the repeats of `<machine>-idle` and `<machine>-chrome`."""
    chance, groups = random.Random(0), experiments.values()
    machines = [
        (idle, experiments[name.replace("-idle", "-chrome")])
        for name, idle in experiments.items()
        if name.endswith("-idle")
    ]
    samples = (chance.sample(group, 2 * REPEATS) for group in groups for _ in range(draws))
    cases: list[tuple[str, Iterable[Pair], str, float]] = [
        ("1 run, idle to Chrome", (([a], [b]) for both in machines for a, b in product(*both)), "least", 0.9),
        ("1 run, repeats", (([a], [b]) for group in groups for a, b in permutations(group, 2)), "most", 0.1),
        (
            f"{REPEATS} runs, idle to Chrome",
            (
                (chance.sample(a, REPEATS), chance.sample(b, REPEATS))
                for a, b in machines
                for _ in range(draws)
            ),
            "least",
            1.0,
        ),
        (f"{REPEATS} runs, repeats", ((runs[:REPEATS], runs[REPEATS:]) for runs in samples), "most", 0.05),
    ]
    rows = []
    for case, pairs, bound, target in cases:
        failed, called = _shares(pairs)
        met = failed >= target if bound == "least" else failed <= target
        ours, result = f"{called:.1%} worse or better", f"{failed:.1%} fail the gate"
        rows.append(Row(f"Compare {case}", ours, "", result, f"at {bound} {target:.0%}", met))
    return rows


def load(home: Path, per_group: int) -> dict[str, list[Experiment]]:
    experiments: dict[str, list[Experiment]] = defaultdict(list)
    for folder in sorted((support.DATA / "public" / "repeats").glob("*-[0-9][0-9]")):
        if len(group := experiments[folder.name.rpartition("-")[0]]) < per_group:
            done = support.analyse(folder, "energy", home=home)
            group.append(Stored.read(done.home, done.name).runs())
    return experiments


def measure(folder: Path, scale: float) -> list[Row]:
    if not (experiments := load(folder, max(2 * REPEATS, round(20 * scale)))):
        print(
            "repeats: skipped. Set TELEMETRY_TEST_DATA to a folder that holds public/repeats.",
            file=sys.stderr,
        )
        return []
    return score(experiments, draws=max(20, round(500 * scale)))
