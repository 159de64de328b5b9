"""How often the fleet diagnosis finds what the simulator planted, and how far scores move with the scrape rate.

Run it as `python -m benchmarks.fleet_accuracy`. It exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any, get_args

import polars as pl

from telemetry_assets.simulate.fleet import Truth, write
from telemetry_assets.simulate.fleet.layout import Scenario
from telemetry_assets_tests import support

FAULTS = dict.fromkeys(("jitter", "gaps", "missing_labels", "mig", "time_slicing"), True)
MIN_RIGHT, MAX_ALARMS, MAX_DIFFERENCE = 0.95, 0.05, 0.05
# A ratio of two scores near zero says nothing, so smaller ones are measured against this.
NEAR_ZERO = 0.1
HOURS = 6
KEY = ("cluster", "nodegroup")


def analysed(**options: Any) -> tuple[Truth, pl.DataFrame, pl.DataFrame]:
    """Simulate a fleet, and return its truth, its diagnoses and its hourly scores."""
    with tempfile.TemporaryDirectory() as scratch:
        truth = write(Path(scratch, "fleet"), hours=HOURS, **options)
        result = support.analyse(Path(scratch, "fleet"), "efficiency", "fleet", home=Path(scratch, "home"))
        return truth, result.table("fleet_diagnosis"), result.table("fleet_imbalance")


def outcomes(scenario: str, seed: int) -> list[dict[str, Any]]:
    """Odd seeds have no saved objects, so their flavors must be resolved from the series alone."""
    truth, diagnoses, _ = analysed(scenario=scenario, seed=seed, objects=seed % 2 == 0, **FAULTS)
    found = {tuple(row[name] for name in KEY): row for row in diagnoses.iter_rows(named=True)}
    rows = []
    for place, planted in truth.diagnoses.items():
        row = found[place]
        right, cause_right = row["diagnosis"] == planted, row["cause"] == truth.causes.get(place)
        if not (right and cause_right):
            print(f"{scenario}, seed {seed}, {place}: {row['diagnosis']}. {row['evidence']}", file=sys.stderr)
        alarm = row["diagnosis"] not in ("balanced", "unknown") or row["severity"] in ("Warning", "Critical")
        rows.append(
            {"scenario": scenario, "right": right, "with_cause": right and cause_right, "alarm": alarm}
        )
    print(
        f"{scenario}, seed {seed}: {sum(row['right'] for row in rows)} of {len(rows)} right", file=sys.stderr
    )
    return rows


def differences(seed: int) -> pl.DataFrame:
    """For each nodegroup, its mean score at 15 s and at 5 minutes, and the widest difference in one hour."""
    fast, slow = (analysed(seed=seed, scrape=scrape, jitter=True)[2] for scrape in (15, 300))
    return (
        fast.join(slow, on=[*KEY, "time"])
        .group_by(KEY, maintain_order=True)
        .agg(
            fast=pl.col("imbalance").mean(),
            slow=pl.col("imbalance_right").mean(),
            widest_hour=(pl.col("imbalance") - pl.col("imbalance_right")).abs().max(),
        )
        .with_columns(
            seed=seed, relative=(pl.col("slow") - pl.col("fast")).abs() / pl.col("fast").clip(NEAR_ZERO)
        )
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="seeds of each scenario")
    parser.add_argument("--scrape-seeds", type=int, default=3, help="seeds scraped at both rates")
    args = parser.parse_args()
    scenarios = [name for name in get_args(Scenario) if name != "mixed"]
    trial = pl.DataFrame(
        [row for name in scenarios for seed in range(args.seeds) for row in outcomes(name, seed)]
    )
    scores = pl.concat(differences(seed) for seed in range(args.scrape_seeds))
    with pl.Config(tbl_rows=-1, float_precision=4):
        print(
            trial.group_by("scenario", maintain_order=True).agg(pl.all().sum(), nodegroups=pl.len()),
            scores,
            sep="\n",
        )
    alarms = trial.filter(pl.col("scenario") == "balanced")["alarm"].to_numpy().mean()
    right = trial["right"].to_numpy().mean()
    return int(
        right < MIN_RIGHT or alarms > MAX_ALARMS or scores["relative"].to_numpy().max() > MAX_DIFFERENCE
    )


if __name__ == "__main__":
    sys.exit(main())
