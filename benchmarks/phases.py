"""The share of seconds that get the right class, in recordings of single programs that are joined end to end.

A second's right class is the label of the program that ran then. The programs that deadlock or fail begin with
some work, which their label does not describe, so those seconds are not scored.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Row
from telemetry_assets_tests import support

MIN_SHARE, CHAINS, PROGRAMS_PER_CHAIN = 0.9, 30, 3
_RECORDINGS = support.CHECKOUT / "benchmarks" / "programs" / "recordings"
SETS = {"programs": support.CHECKOUT / "telemetry_assets" / "examples" / "programs"}
SETS |= {name: _RECORDINGS / name for name in ("held_out", "busy")}
_ENDLESS = {"deadlock", "error"}
_NAME, _STEP = pl.col("name"), pl.col("step")


def _rows(recording: Path) -> pl.DataFrame:
    """Up to the last step that has threads."""
    rows = pl.read_csv(next(recording.glob("zs.data.*")), infer_schema=False).cast({"step": pl.Int64})
    return rows.filter(_STEP.le(_STEP.filter(pl.col("resource") == "LWP").max()))


def _period(rows: pl.DataFrame) -> float:
    return float(rows.filter(name="period (s)")["value"][0])


def _opening_work_seconds(rows: pl.DataFrame) -> float:
    """Until the first step in which the threads used under a tenth of a CPU."""
    times = rows.filter(_NAME.is_in(["utime", "stime"])).cast({"value": pl.Float64})
    ticks = (
        times.with_columns(pl.col("value").diff().over("index", "name")).group_by("step").agg(pl.sum("value"))
    )
    rests = ticks.filter(_STEP > 0, pl.col("value") < 10 * _period(rows))["step"]
    return (min(rests, default=1) - 1) * _period(rows)


def join(recordings: Sequence[Path], folder: Path) -> list[tuple[str, float, float]]:
    """Write recordings of one period as if a script had run their programs in turn. Gives each label and its seconds."""
    parts, truth, steps, seconds = [], [], 0, 0.0
    for number, recording in enumerate(recordings):
        rows = _rows(recording).filter(pl.col("resource").is_in(["LWP", "Node"]), _NAME != "exit status")
        label = recording.name.rpartition("_")[0]
        unscored = _opening_work_seconds(rows) if label in _ENDLESS else 0
        if number:
            rows = rows.filter((pl.col("resource") == "LWP") | (_STEP > 0))
        elapsed = pl.col("value").cast(pl.Float64, strict=False) + seconds
        thread = pl.col("index").cast(pl.Int64) + number * 10**7
        rows = rows.with_columns(
            _STEP + steps,
            hostname=pl.lit("node"),
            index=pl.when(resource="LWP").then(thread.cast(pl.String)).otherwise("index"),
            value=pl.when(name="elapsed (s)").then(elapsed.cast(pl.String)).otherwise("value"),
        )
        steps, stop = max(rows["step"]), float(rows.filter(name="elapsed (s)")["value"][-1])
        truth.append((label, seconds + unscored, stop))
        parts.append(rows)
        seconds = stop
    folder.mkdir(parents=True)
    pl.concat(parts).write_csv(folder / "zs.data.0.csv")
    return truth


def chains(source: Path, count: int, seed: int = 0) -> list[list[Path]]:
    """Programs of different classes and one period. One that hangs or keeps failing can only come last."""
    periods = {path: _period(_rows(path)) for path in sorted(source.iterdir()) if path.is_dir()}
    paths, random = list(periods), np.random.default_rng(seed)
    found: list[list[Path]] = []
    while len(found) < count:
        chain = [paths[at] for at in random.choice(len(paths), PROGRAMS_PER_CHAIN, replace=False)]
        labels = [path.name.rpartition("_")[0] for path in chain]
        fits = len(set(labels)) == len(labels) and not _ENDLESS & set(labels[:-1])
        if fits and len({periods[path] for path in chain}) == 1:
            found.append(chain)
    return found


def seconds_right(joined: Sequence[Sequence[Path]], folder: Path) -> tuple[float, float]:
    """The seconds with the right class, and all of them."""
    truths = {
        f"chain{number}x": join(chain, folder / f"chain{number}x") for number, chain in enumerate(joined)
    }
    phases = support.analyse(folder, "workloads").table("workload_phases")
    timed = phases.with_columns(end=pl.col("seconds").cum_sum().over("trial"))
    right = sum(
        max(0, min(stop, end) - max(start, end - seconds))
        for trial, predicted, seconds, end in timed.select("trial", "predicted", "seconds", "end").rows()
        for label, start, stop in truths[trial]
        if label == predicted
    )
    return right, sum(stop - start for truth in truths.values() for _, start, stop in truth)


def measure(folder: Path, scale: float) -> list[Row]:
    rows = []
    for name, source in SETS.items():
        right, whole = seconds_right(chains(source, max(2, round(CHAINS * scale))), folder / name)
        work, share = f"Seconds in the right phase, joined recordings of `{name}`", right / whole
        rows.append(
            Row(
                work,
                f"{right:,.0f} of {whole:,.0f} s",
                "",
                f"{share:.1%}",
                f"at least {MIN_SHARE:.0%}",
                share >= MIN_SHARE,
            )
        )
    return rows
