"""Seeded random logs and readings of every awkward shape: nothing may raise, and the time must add up."""

import json

import msgspec
import numpy as np
import polars as pl
import pytest

from telemetry_assets.analyses import profile, render
from telemetry_assets.analyses.render.gpu import METRICS
from telemetry_assets.schemas import tables
from telemetry_assets.settings import Settings
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets_tests.analyses.render.farms import at


def random_log(random, trials, hosts):
    def pick(*options):
        return options[random.integers(len(options))]

    spans, tiles = [], []
    phases, named, jobs, side = pick(1, 2, 9), pick(True, True, False), pick(0, 1, 3, 99), pick(0, 1, 7)
    scale, spread, stride, levels = pick(0, 0.004, 30), pick(0, 0.3, 2), pick(0, 5, 40), pick([None], [1, 2])
    for trial in trials:
        for number in range(pick(1, 2, 12, 90)):
            task = {"trial": trial, "kind": "phase", "host": hosts[number % len(hosts)]}
            task |= {
                "task": f"t{number % 80}" if named else None,
                "job": f"j{number % jobs}" if jobs else None,
            }
            for phase in range(phases):
                start = number // len(hosts) * stride + pick(0, phase, spread)
                stop = start + scale * random.lognormal(0, spread)
                spans.append(task | {"name": f"p{phase}", "start": at(start), "stop": at(stop)})
            if side and random.random() < 0.9:
                fields = {"job": task["job"], "x": number % side, "y": number // side, "level": pick(*levels)}
                tiles.append(
                    {"trial": trial, "kind": "tile", "name": f"t{number}", "fields": json.dumps(fields)}
                )
    return tables.SPANS.from_rows(spans), tables.RECORDS.from_rows(tiles)


def random_readings(random, trials, hosts):
    series, readings = [], []
    wanted, most = random.random(len(METRICS)) < 0.7, random.choice([1, 3, 150])
    for trial, host, metric in (
        (t, h, m) for t in trials for h in hosts for m in np.array(METRICS)[wanted].tolist()
    ):
        if random.random() < 0.2:
            continue
        steps, cadence = random.integers(1, most + 1), random.choice([0.5, 2, 60])
        values = np.abs(random.choice([0, 50]) + random.choice([0, 30]) * random.normal(size=steps))
        times = [at(step * cadence) for step in range(steps)]
        about = {
            "series": len(series),
            "trial": trial,
            "entity": f"{host}/gpu0",
            "kind": "gpu",
            "metric": metric,
        }
        readings += [
            about | {"time": time, "value": value} for time, value in zip(times, values, strict=True)
        ]
        about |= {"host": host, "quantity": metric, "known": True, "bookkeeping": False, "rate": False}
        about |= {"samples": steps, "start": times[0], "stop": times[-1], "mean": values.mean()}
        about |= {"cadence_seconds": cadence, "sd": values.std(ddof=1)} if steps > 1 else {}
        series.append(about | {"min": values.min(), "max": values.max()})
    return tables.SIGNAL_SERIES.from_rows(series), tables.SIGNALS.from_rows(readings)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(14))
def test_any_log_gives_tables_that_add_up(seed):
    random = np.random.default_rng(seed)
    trials = ["a", "b"][: random.integers(1, 3)]
    hosts = [["unknown"], ["h1", "h2"], [f"h{number}" for number in range(7)]][random.integers(3)]
    inputs = {"entities": tables.ENTITIES.empty(), "trials": tables.TRIALS.from_rows([{"seconds": 1.0}])}
    inputs["spans"], inputs["records"] = random_log(random, trials, hosts)
    inputs["signal_series"], inputs["signals"] = random_readings(random, trials, hosts)
    inputs["aligned_grid"] = inputs["signals"].with_columns(samples=1, filled=False)
    stored = {}
    for analysis in (render.ANALYSIS, profile.ANALYSIS):
        work = analysis.compute(Experiment("odd", Settings(), {}).with_tables(inputs))
        frames, result = analysis.frames(work), analysis.result_of(work)
        stored |= {t.name: t.conform(frames.get(t.name, t.empty())) for t in analysis.tables}
        page = msgspec.json.encode([result.blocks, result.findings], enc_hook=float).decode()
        assert not {"nan", "nan%", "None", "n/a"} & set(page.replace('"', " ").split())
        assert all(0 <= finding.share <= 1 + 1e-9 for finding in result.findings)
    tasks = stored["render_tasks"]
    extent = tasks.select((pl.col("stop") - pl.col("start")).dt.total_microseconds().sum() / 1e6).item()
    assert stored["render_phases"]["own_seconds"].sum() <= extent + 1e-6
    assert stored["render_hosts"]["busy_seconds"].sum() <= extent + 1e-6
    assert stored["render_hosts"]["tasks"].sum() == tasks.height
    assert stored["profile_metrics"]["samples"].sum() == inputs["signals"].height
