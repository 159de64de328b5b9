"""Simulated inputs with very many small parts, each against fewer of them."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import (
    BenchmarkError,
    Row,
    Run,
    at_most,
    in_turn,
    require_whole_run,
    telemetry,
    timed,
)
from benchmarks.startup import write_tiny
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment
from telemetry_assets.words import amount

_PODS, _SCRAPES, _EXPERIMENTS, _MAX_BYTES = 12_000, 4_000, 1_000, 1e9
_START, _STEP, _LIFE_STEPS = 1_750_000_000, 15, 4
# Linear work takes at most 4 times as long as a quarter of it, and quadratic work up to 16 times.
_MAX_GROWTH = 5
# Constant work differs by no more than the noise of a short process.
_MAX_CONSTANT = 1.25


def write_pods(folder: Path, pods: int) -> None:
    """One node on which a pod starts at every scrape and lives for a minute."""
    random = np.random.default_rng(0)
    cores, age = random.uniform(0.1, 2, pods), _STEP * np.arange(_LIFE_STEPS + 1)
    series = []

    def add(name: str, labels: dict[str, str], first: int, values: np.ndarray) -> None:
        points = [[_START + _STEP * step, f"{value:.3f}"] for step, value in enumerate(values, first)]
        series.append({"metric": {"__name__": name, "node": "n1", **labels}, "values": points})

    for pod, used in enumerate(cores):
        labels = {"namespace": "batch", "pod": f"task-{pod}", "container": "main"}
        add("container_cpu_usage_seconds_total", labels, pod, used * age)
        add("container_memory_working_set_bytes", labels, pod, np.full(len(age), used * 1e9))
    busy = np.convolve(cores, np.ones(_LIFE_STEPS))
    add("node_hwmon_power_average_watt", {}, 1, 100 + 20 * busy + random.normal(0, 1, len(busy)))
    joules = np.append(0, np.cumsum(_STEP * (40 + 20 * busy)))
    add("node_rapl_package_joules_total", {"index": "0"}, 0, joules)
    folder.mkdir(parents=True)
    reply = {"status": "success", "data": {"resultType": "matrix", "result": series}}
    (folder / "node.json").write_text(json.dumps(reply))


def write_scrapes(folder: Path, scrapes: int) -> None:
    """A file per scrape of one node. Every second one states no times."""
    folder.mkdir(parents=True)
    for number in range(scrapes):
        time = _START + _STEP * number
        stamp = f" {time}000" if number % 2 else ""
        (file := folder / f"scrape-{number}.prom").write_text(
            f"node_load1 {1 + number % 7}{stamp}\n"
            f'node_rapl_package_joules_total{{index="0"}} {number * 1500}{stamp}\n'
        )
        os.utime(file, (time, time))


def _growth(folder: Path, write: Callable[[Path, int], None], count: int, work: str) -> tuple[Run, Row]:
    home = folder / "home"
    write(folder / "all", count)
    write(folder / "quarter", count // 4)
    ours, quarter = in_turn([telemetry(home, "run", folder / name) for name in ("all", "quarter")], rounds=1)
    experiment = open_experiment(Home(home), "all")
    require_whole_run(experiment.table("checks"))
    if experiment.table("files").filter(pl.col("stored") < pl.col("records").clip(1)).height:
        raise BenchmarkError(f"Some readings of the {work} were not stored.")
    return ours, at_most(f"{count:,} {work}", ours, "A quarter of them", quarter, _MAX_GROWTH)


def _show_tables(folder: Path, experiments: int) -> Row:
    """The other experiments are links to the files of the first."""
    folder.mkdir()
    write_tiny(folder / "tiny.csv")
    timed(telemetry(folder / "one", "run", folder / "tiny.csv"))
    shutil.copytree(folder / "one", folder / "many")
    for stored in list(Path(Home(folder / "many").tables.path).glob("*/tiny")):
        for number in range(1, experiments):
            shutil.copytree(stored, stored.with_name(f"tiny-{number}"), copy_function=os.link)
    many, one = in_turn(
        [telemetry(folder / home, "sql", "show tables") for home in ("many", "one")], rounds=5
    )
    if many.output != one.output or "signals" not in one.output:
        raise BenchmarkError("`show tables` did not list the same tables in both homes.")
    return at_most(f"`show tables` over {experiments:,} experiments", many, "Over one", one, _MAX_CONSTANT)


def measure(folder: Path, scale: float) -> list[Row]:
    pod_count, scrape_count = (max(20, round(count * scale)) for count in (_PODS, _SCRAPES))
    run, pods = _growth(folder / "pods", write_pods, pod_count, "short-lived pods on one node")
    _, scrapes = _growth(folder / "scrapes", write_scrapes, scrape_count, "scrapes, half without times")
    peak = amount(run.peak_bytes, "B")
    memory = Row("The same", str(run), "", peak, "under 1 GB", run.peak_bytes < _MAX_BYTES)
    return [pods, memory, scrapes, _show_tables(folder / "tables", max(2, round(_EXPERIMENTS * scale)))]
