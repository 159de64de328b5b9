"""What a run costs before it has data to speak of, and how fast the light commands answer."""

import sys
from pathlib import Path

from benchmarks.harness import (
    BenchmarkError,
    Row,
    at_most,
    in_turn,
    require_whole_run,
    telemetry,
    timed,
)
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment

_LIBRARIES = "import dagster, duckdb, plotly.graph_objects, polars, sklearn.linear_model"
_MINUTES = 30


def write_tiny(file: Path) -> None:
    lines = (
        f"2025-03-03T00:{minute:02d}:00Z,node{node},{20 + (7 * minute + 13 * node) % 60},{200 + (11 * minute) % 90}\n"
        for minute in range(_MINUTES)
        for node in (1, 2)
    )
    file.write_text("timestamp,host,node_cpu_percent,platform_power_watts\n" + "".join(lines))


def measure(folder: Path, scale: float) -> list[Row]:
    data, home = folder / "tiny.csv", folder / "home"
    write_tiny(data)
    commands = [
        telemetry(home, "run", data),
        [sys.executable, "-c", _LIBRARIES],
        telemetry(home, "--help"),
        telemetry(home, "sql", "select 1"),
        [sys.executable, "-c", "import dagster"],
    ]
    tiny, libraries, usage, query, dagster = in_turn(commands, rounds=3 if scale >= 1 else 1, emptied=[home])
    require_whole_run(open_experiment(Home(home), "tiny").table("checks"))
    if "1" not in query.output or "Usage" not in usage.output:
        raise BenchmarkError("`telemetry sql` or `telemetry --help` gave no answer.")
    demo = timed(telemetry(folder / "demo", "demo", "--no-ui"))
    return [
        at_most(
            f"A tiny experiment of {4 * _MINUTES} readings", tiny, "Importing the libraries", libraries, 4
        ),
        at_most("`telemetry --help`", usage, "Importing Dagster", dagster, 1),
        at_most('`telemetry sql "select 1"`', query, "Importing Dagster", dagster, 1),
        at_most("`telemetry demo --no-ui`", demo, "The tiny experiment", tiny, 15),
    ]
