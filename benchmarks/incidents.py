"""How well the `incidents` table and `telemetry explain` find labelled and planted faults, with one set of defaults.

A fault is found if an incident's likeliest origin is the right entity, overlaps the fault give or take two readings,
and starts at most the fault's length early. An incident that overlaps no fault is a false alarm.
"""

import contextlib
import io
import json
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks import fleet, planted
from benchmarks.harness import Row, telemetry, timed
from telemetry_assets.analyses.incidents import ANALYSIS
from telemetry_assets.cli import explain
from telemetry_assets.simulate import energy, pods
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment
from telemetry_assets.words import figure, percent
from telemetry_assets_tests import support

_FAULTS = support.DATA / "public" / "faults"
# By set: the target for F1, and the best simple baseline, whose threshold was tuned to that set.
_DETECTION = {"nab": (0.55, 0.54), "asd": (0.45, 0.34), "smd": (0.68, 0.68)}
# By set: how many suspects count, the target, and the baseline.
_RANKING = {"nezha": (1, 0.8, 0.64), "petshop": (3, 0.65, 0.62), "sockshop": (1, 0.95, 1.0)}
_RUNS, _SIMULATOR_RUNS, _FLEET_GPUS = 40, 10, 1000


def _labels(name: str) -> pl.DataFrame:
    labels = pl.read_csv(_FAULTS / name / "labels.csv", try_parse_dates=True)
    sought = pl.col("kind").str.starts_with("cpu") if name == "nezha" else pl.col("start").is_not_null()
    return labels.with_columns(sought=sought)


def _detection(home: Path, name: str) -> tuple[int, int, int]:
    """The faults found, all faults, and the false alarms."""
    labels, found, false = _labels(name), 0, 0
    for case in sorted(each for each in (_FAULTS / name).iterdir() if each.is_dir()):
        result = support.analyse(case, "incidents", home=home)
        series, own = result.experiment.series, labels.filter(case=case.name).to_dicts()
        slack = 2 * timedelta(seconds=series["cadence_seconds"].median())
        scored_from = own[0].get("scored_from", series["start"].min())
        origins = result.table("incidents").filter(pl.col("stop") > scored_from, rank=1)
        explained = pl.lit(False)
        for fault in (fault for fault in own if fault["start"]):
            overlaps = (pl.col("start") <= fault["end"] + slack) & (pl.col("stop") >= fault["start"] - slack)
            timely = pl.col("start") >= fault["start"] - (fault["end"] - fault["start"]) - slack
            found += fault["sought"] and origins.filter(overlaps, timely, entity=fault["entity"]).height > 0
            explained |= overlaps
        false += origins.filter(~explained).height
    return found, int(labels["sought"].sum()), false


def _ranks(home: Path, name: str) -> Iterator[float]:
    labels = _labels(name).filter("sought")
    for (case,), faults in labels.group_by("case", maintain_order=True):
        support.load(_FAULTS / name / case, home=home, name=case)
        for fault in faults.to_dicts():
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                explain.main(Home(home), case, fault["start"].isoformat(), fault["end"].isoformat(), "json")
            ranks = {row["entity"]: row["rank"] for row in json.loads(printed.getvalue())}
            yield ranks.get(fault["entity"], float("inf"))


def public_rows(folder: Path) -> Iterator[Row]:
    for name, (target, baseline) in _DETECTION.items():
        found, faults, false = _detection(folder / name, name)
        f1 = 2 * found / (found + false + faults)
        counts = f"{found} of {faults} found, {false} false"
        yield Row(
            f"Incidents in `{name}`",
            counts,
            f"F1 {baseline}",
            f"F1 {f1:.2f}",
            f"at least {target}",
            f1 >= target,
        )
    found, faults, false = _detection(folder / "nezha", "nezha")
    recall, precision = found / faults, found / max(1, found + false)
    yield Row(
        "CPU faults in `nezha`",
        f"{found} of {faults} found, {false} false",
        "F1 0.12 without knowledge of the metrics",
        f"{percent(recall)} at a precision of {precision:.2f}",
        "at least 85% at 0.7",
        recall >= 0.85 and precision >= 0.7,
    )
    for name, (top, target, baseline) in _RANKING.items():
        hits = [rank <= top for rank in _ranks(folder / f"{name}-explained", name)]
        share = sum(hits) / len(hits)
        work, counts = f"`telemetry explain` in `{name}`", f"{sum(hits)} of {len(hits)}"
        yield Row(
            work,
            counts,
            f"top-{top} {baseline}",
            f"top-{top} {share:.2f}",
            f"at least {target}",
            share >= target,
        )


def _origins(folder: Path) -> pl.DataFrame:
    incidents = support.analyse(folder, "incidents", home=folder.with_name(f"{folder.name}-home")).table(
        "incidents"
    )
    return incidents.filter(rank=1).with_columns(pl.col("start").dt.epoch("s"))


def _healthy(what: str, alarmed: int, runs: int) -> Row:
    share = alarmed / runs
    return Row(
        f"Healthy simulated {what}",
        f"{alarmed} of {runs} runs",
        "",
        f"{percent(share)} with an incident",
        "at most 5%",
        share <= 0.05,
    )


def _named(what: str, named: int, runs: int) -> Row:
    share = named / runs
    return Row(
        f"A planted {what}",
        f"{named} of {runs} runs",
        "",
        f"{percent(share)} named, with the start",
        "at least 90%",
        share >= 0.9,
    )


def simulated_rows(folder: Path, scale: float) -> Iterator[Row]:
    """A start is right within three readings, or for a leak within a fifth of its length."""
    runs = max(1, round(_RUNS * scale))
    for kind in dict.fromkeys(planted.FAULTS.values()):
        planted.write(folder / kind, kind, None, runs)
        yield _healthy(kind.replace("gpus", "GPUs"), _origins(folder / kind)["trial"].n_unique(), runs)
    titles = {"hog": "CPU hog", "leak": "memory leak", "hot": "hot GPU", "slow": "slow pod"}
    for fault, kind in planted.FAULTS.items():
        truth, named = planted.write(folder / fault, kind, fault, runs), 0
        origins = _origins(folder / fault)
        for trial, (entity, start, stop, step) in truth.items():
            slack = (stop - start) / 5 if fault == "leak" else 3 * step
            named += (
                origins.filter((pl.col("start") - start).abs() <= slack, trial=trial, entity=entity).height
                > 0
            )
        yield _named(titles[fault], named, runs)
    seeds = range(max(1, round(_SIMULATOR_RUNS * scale)))
    simulators: dict[str, tuple[Any, dict[str, Any]]] = {
        "clusters with Slurm jobs": (energy.write, {}),
        "sweeps of 14 trials": (pods.write, {"faults": False, "steps": 240, "naming": "newer"}),
    }
    for index, (what, (write, options)) in enumerate(simulators.items()):
        places = [folder / f"simulator{index}-{seed}" for seed in seeds]
        for seed, place in enumerate(places):
            write(place, seed=seed, **options)
        yield _healthy(what, sum(_origins(place).height > 0 for place in places), len(places))


def cost_row(folder: Path, scale: float) -> Row:
    fleet.write(folder / "fleet", gpus := max(8, round(_FLEET_GPUS * scale)), days=7)
    whole = timed(telemetry(folder / "fleet-home", "run", folder / "fleet"))
    experiment, began = open_experiment(Home(folder / "fleet-home"), "fleet"), time.perf_counter()
    ANALYSIS.result_of(ANALYSIS.compute(experiment))
    own = time.perf_counter() - began
    added = own / (whole.seconds - own)
    work = f"Incidents in a week of {gpus:,} GPUs"
    return Row(
        work,
        f"{figure(own)} s",
        f"The whole run: {whole}",
        f"adds {percent(added)}",
        "at most 10%",
        added <= 0.1,
    )


def measure(folder: Path, scale: float) -> list[Row]:
    """The labelled sets are other people's data, and are left out where they are absent."""
    public = public_rows(folder) if _FAULTS.exists() and scale >= 1 else ()
    return [*public, *simulated_rows(folder, scale), cost_row(folder, scale)]
