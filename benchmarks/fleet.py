"""A week of 1,000 GPUs and a day of 10,000 through every analysis, each against a tenth of its GPUs."""

import math
import shutil
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import Error, sync_playwright

from benchmarks.harness import BenchmarkError, Row, Run, require_whole_run, telemetry, timed, times
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment
from telemetry_assets.words import amount, count

_GPUS_AND_DAYS = ((1000, 7), (10_000, 1))
_GPUS_PER_HOST, _MINUTES_PER_DAY, _METRICS = 8, 1440, 10
_START = datetime(2025, 3, 3, tzinfo=UTC)
_JOB_MINUTES = 120
_MEMORY_MIB = 81_920


def _day(random: np.random.Generator, gpus: int, day: int) -> pl.DataFrame:
    """One row per GPU and minute. Jobs of two hours each are idle, starved of input, or busy."""
    shape = (_MINUTES_PER_DAY // _JOB_MINUTES, gpus)
    state = np.repeat(random.choice(3, shape, p=(0.2, 0.2, 0.6)), _JOB_MINUTES, axis=0).ravel()
    working = state > 0

    def noise(sd: float) -> np.ndarray:
        return random.normal(0, sd, len(state))

    utilization = (working * (90 + noise(5))).clip(0, 100)
    activity = (np.array([0, 0.2, 0.85])[state] * (1 + noise(0.06))).clip(0, 1)
    used = np.repeat(random.integers(8000, 78_000, shape), _JOB_MINUTES, axis=0).ravel() * working
    metrics = {
        "DEV_GPU_UTIL": utilization.round(),
        "DEV_POWER_USAGE": (62 + 330 * activity + noise(3)).round(3),
        "DEV_GPU_TEMP": (33 + 40 * activity + noise(1)).round(),
        "DEV_MEMORY_TEMP": (38 + 38 * activity + noise(1)).round(),
        "DEV_MEM_COPY_UTIL": (55 * activity + working * noise(3)).clip(0, 100).round(),
        "DEV_FB_USED": used,
        "DEV_FB_FREE": _MEMORY_MIB - used,
        "DEV_SM_CLOCK": np.where(working, 1410 - 15 * random.integers(0, 4, len(state)), 210),
        "PROF_SM_ACTIVE": activity.round(4),
        "PROF_PIPE_TENSOR_ACTIVE": (0.5 * activity * (1 + noise(0.1))).clip(0, 1).round(4),
    }
    first = _START + timedelta(days=day)
    minutes = pl.datetime_range(first, first + timedelta(days=1), "1m", closed="left", eager=True)
    cards = pl.DataFrame(
        {
            "Hostname": [f"node{gpu // _GPUS_PER_HOST:03d}" for gpu in range(gpus)],
            "UUID": [f"GPU-{zlib.crc32(bytes(gpu + 1)):08x}-{gpu:04d}" for gpu in range(gpus)],
            "modelName": "NVIDIA A100-SXM4-80GB",
        }
    )
    rows = minutes.to_frame("timestamp").join(cards, how="cross", maintain_order="left_right")
    return rows.with_columns(pl.Series(f"DCGM_FI_{name}", values) for name, values in metrics.items())


def write(folder: Path, gpus: int, days: int) -> float:
    """One Parquet file per day. Returns the joules that the GPUs drew, to within a minute at either end."""
    folder.mkdir(parents=True)
    random, joules = np.random.default_rng(0), 0.0
    for day in range(days):
        readings = _day(random, gpus, day)
        readings.write_parquet(folder / f"dcgm-day{day + 1}.parquet")
        joules += 60 * float(readings["DCGM_FI_DEV_POWER_USAGE"].sum())
    (folder / "experiment.toml").write_text("simulated = true\n")
    return joules


def _samples(gpus: int, days: int) -> int:
    return gpus * _METRICS * days * _MINUTES_PER_DAY


def _checked_run(home: Path, data: Path, gpus: int, days: int) -> Run:
    joules = write(data, gpus, days)
    run = timed(telemetry(home, "run", data))
    experiment = open_experiment(Home(home), data.name)
    require_whole_run(experiment.table("checks"))
    stored = experiment.table("files")["stored"].sum()
    counted = float(experiment.table("energy_totals").filter("counted")["joules"].sum())
    if stored != _samples(gpus, days) or not math.isclose(counted, joules, rel_tol=1e-3):
        raise BenchmarkError(
            f"{_samples(gpus, days):,} samples and {joules:.0f} J went in; {stored:,} and {counted:.0f} J came out."
        )
    return run


def _opens(report: Path) -> bool:
    """Whether Chromium draws the report with no script error."""
    errors: list[Error] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        try:
            page.goto(report.as_uri(), timeout=60_000)
            page.wait_for_selector("body[data-ready]", timeout=60_000)
        except Error as error:
            errors.append(error)
        browser.close()
    return not errors


def _against_a_tenth(folder: Path, few: int, days: int) -> Row:
    tenth = _checked_run(folder / "small-home", folder / "tenth", few, days)
    whole = _checked_run(folder / "home", folder / "fleet", 10 * few, days)
    report = Path(Home(folder / "home").report("fleet").path)
    ratio, size, opens = whole.seconds / tenth.seconds, report.stat().st_size, _opens(report)
    return Row(
        f"{10 * few:,} GPUs for {count(days, 'day')}: {_samples(10 * few, days):,} samples",
        str(whole),
        f"A tenth of it: {tenth}",
        f"{times(ratio)} its time; a report of {amount(size, 'B')} that {'opens' if opens else 'does not open'}",
        "at most 12, under 4 GB; under 15 MB, and opens",
        ratio <= 12 and whole.peak_bytes < 4e9 and size < 15e6 and opens,
    )


def measure(folder: Path, scale: float) -> list[Row]:
    return [
        _against_a_tenth(folder / str(gpus), max(1, round(gpus * scale / 10)), days)
        for gpus, days in _GPUS_AND_DAYS
    ]
