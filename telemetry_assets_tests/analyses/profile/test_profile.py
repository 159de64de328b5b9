import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from telemetry_assets.analyses.profile import ANALYSIS
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets_tests import support

START = datetime(2025, 1, 6, tzinfo=UTC)
HOSTS, STEPS = 12, 300


def write(folder, frame):
    times = [(START + timedelta(seconds=10 * step)).isoformat() for step in frame["step"]]
    frame.select(pl.Series("timestamp", times), pl.exclude("step")).write_csv(folder / "readings.csv")
    return folder


def tables(result):
    return ANALYSIS.frames(ANALYSIS.compute(result.experiment))


@pytest.fixture(scope="module")
def readings():
    """`echo` follows `load` from moment to moment, while busier hosts have less of it on average."""
    random = np.random.default_rng(0)
    level, swing = np.repeat(np.arange(HOSTS), STEPS), random.normal(0, 40, HOSTS * STEPS)
    return pl.DataFrame(
        {
            "step": np.tile(np.arange(STEPS), HOSTS),
            "host": [f"n{number}" for number in level],
            "load": 500 + 5 * level + swing,
            "echo": 1e12 - 5 * level + swing,
            "patchy": np.where(random.random(HOSTS * STEPS) < 0.3, np.nan, random.gamma(2, 3, HOSTS * STEPS)),
            "fixed": 0.1,
        }
    ).fill_nan(None)


@pytest.fixture(scope="module")
def profiled(readings, tmp_path_factory):
    return support.analyse(write(tmp_path_factory.mktemp("profile"), readings), "profile")


@pytest.mark.parametrize("metric", ["load", "patchy", "fixed"])
def test_statistics_equal_those_of_the_readings(readings, profiled, metric):
    values = readings[metric].drop_nulls().to_numpy()
    row = profiled.table("profile_metrics").row(by_predicate=pl.col("metric") == metric, named=True)
    expected = {"samples": len(values), "entities": HOSTS, "cadence_seconds": 10, "sd": values.std(ddof=1)}
    expected |= {"min": values.min(), "max": values.max(), "mean": values.mean()}
    expected |= dict(zip(("p01", "median", "p95"), np.quantile(values, [0.01, 0.5, 0.95]), strict=True))
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_spread_between_entities(readings, profiled):
    shares = dict(profiled.table("profile_metrics").select("metric", "between_share").rows())
    between = readings.select(pl.col("load").mean().over("host").var() / pl.col("load").var()).item()
    assert shares["load"] == pytest.approx(between)
    assert shares["patchy"] < 0.01
    assert shares["fixed"] is None


def test_correlation_per_reading_and_per_entity_mean_can_disagree(readings, profiled):
    table = profiled.table("profile_correlations")
    means = readings.group_by("host").mean()
    for basis, frame in (("reading", readings), ("entity_mean", means)):
        for other in ("load", "patchy"):
            both = frame.select(pl.col("echo") - 1e12, other).drop_nulls()
            row = table.filter(basis=basis, metric="echo", other=other).row(0, named=True)
            assert (row["pearson"], row["n"]) == pytest.approx(
                (np.corrcoef(both.to_numpy().T)[0, 1], both.height), abs=1e-3
            )
    assert table.filter(metric="echo", other="load").sort("basis")["pearson"].sign().to_list() == [-1, 1]
    assert "fixed" not in {*table["metric"], *table["other"]}


def test_batches_change_nothing(profiled, monkeypatch):
    whole = tables(profiled)
    monkeypatch.setattr(Experiment, "batches", lambda self, series, by: series.partition_by(by))
    for name, table in tables(profiled).items():
        assert_frame_equal(table, whole[name])


def test_past_the_budget_quantiles_come_from_a_sample_and_say_so(readings, profiled, monkeypatch):
    monkeypatch.setattr(sys.modules["telemetry_assets.analyses.profile.sweep"], "KEPT_READINGS", 6000)
    row = tables(profiled)["profile_metrics"].filter(metric="load").row(0, named=True)
    assert row["quantile_samples"] == pytest.approx(1500, rel=0.1)
    assert row["median"] == pytest.approx(readings["load"].median(), abs=4)
    assert row["max"] == readings["load"].max()


def test_the_time_plot_keeps_a_single_spike(tmp_path):
    frame = pl.DataFrame(
        {"step": range(5000), "host": "a", "load": [999.0 if n == 1234 else 1.0 for n in range(5000)]}
    )
    blocks = support.analyse(write(tmp_path, frame), "profile").result("profile").blocks
    (band, mean) = next(block for block in blocks if getattr(block, "id", "") == "course-0").figure["data"]
    assert 999 in band["y"]
    assert len(mean["y"]) < 250


def test_one_reading_has_no_spread_and_no_chart(tmp_path):
    result = support.analyse(
        write(tmp_path, pl.DataFrame({"step": [0], "host": "a", "load": 3.5})), "profile"
    )
    assert result.table("profile_metrics").select("mean", "median", "sd").rows() == [(3.5, 3.5, None)]
    assert not any(hasattr(block, "figure") for block in result.result("profile").blocks)
