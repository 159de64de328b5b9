import numpy as np
import polars as pl
import pytest

from telemetry_assets.analyses.regimes import edges_of
from telemetry_assets.analyses.regimes.changes import change_points, find_cycle
from telemetry_assets.analyses.regimes.gauges import GAUGES, Panel
from telemetry_assets.analyses.regimes.labels import label, with_evidence
from telemetry_assets.simulate import energy
from telemetry_assets_tests import support
from telemetry_assets_tests.meter_files import START, reply, series, table, wander


def periods(result, host):
    own = result.table("regimes").filter(pl.col("entity") == host)
    return own.select(pl.col("start", "stop").dt.epoch("s"), "regime").rows()


def test_every_planted_regime_is_found_with_its_label(tmp_path):
    truth = energy.write(tmp_path, hosts=3, step=60)
    result = support.analyse(tmp_path, "regimes")
    assert {host: periods(result, host) for host in truth.regimes} == truth.regimes
    assert set(result.table("regimes")["regime"]) == {"idle", *energy.WORK}
    assert result.table("periodicity").is_empty()


def test_load_alone_is_enough_and_a_silence_belongs_to_no_period(tmp_path):
    load = [0.05] * 40 + [8] * 40 + [None] * 60 + [8] * 20
    result = support.analyse(reply(tmp_path, series("node_load1", load)), "regimes")
    found = [(start - START, stop - START, regime) for start, stop, regime in periods(result, "n1")]
    assert found == [(0, 400, "idle"), (400, 800, "unlabelled"), (1400, 1600, "unlabelled")]


@pytest.mark.parametrize(("settings", "change"), [({}, 3600), ({"grid": {"step": 600}}, 3620)])
def test_changes_are_sought_on_the_grid_unless_the_data_is_too_short_for_it(tmp_path, settings, change):
    use = [2] * 181 + [90] * 179
    reply(tmp_path, series("DCGM_FI_DEV_GPU_UTIL", use, 20, UUID="GPU-1a", Hostname="h1"))
    found = periods(support.analyse(tmp_path, "regimes", settings=settings), "h1")
    assert found == [(START, START + change, "idle"), (START + change, START + 7200, "GPU-bound")]


@pytest.mark.parametrize("memory", [0, 0.9])
def test_noise_and_lone_spikes_are_no_changes_but_a_step_is(memory):
    random = np.random.default_rng(0)
    for _ in range(20):
        values = 50 + 2 * wander(random, 500, memory)
        values[100] = 0
        assert change_points(values[None], np.array([10.0])) == []
        values[300:] += 25
        assert change_points(values[None], np.array([10.0])) == [pytest.approx(300, abs=1)]


def test_a_planted_cycle_is_found_beside_a_trend(tmp_path):
    steps = np.arange(600)
    power = 150 + 40 * (steps % 37.5 < 8) + steps / 20 + np.random.default_rng(1).normal(0, 5, 600)
    result = support.analyse(table(tmp_path, {"node power [W]": power}), "regimes")
    assert result.table("periodicity")["period_seconds"].to_list() == [pytest.approx(375, rel=0.02)]
    assert "periodic_load" in result.findings["code"]


@pytest.mark.parametrize("memory", [0, 0.9, 0.995])
def test_noise_has_no_cycle(memory):
    random = np.random.default_rng(2)
    assert sum(find_cycle(wander(random, 400, memory)) is not None for _ in range(200)) <= 2


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ({"cpu_percent": 2, "memory_percent": 90}, "idle"),
        ({"cpu_percent": 2, "disk_busy_percent": 90}, "I/O-bound"),
        ({"cpu_percent": 95, "gpu_percent": 97}, "GPU-bound"),
        ({"cpu_percent": 50, "disk_busy_percent": 1}, "CPU-bound"),
        ({"cpu_percent": 50, "disk_busy_percent": 35}, "mixed"),
        ({"cpu_percent": 20, "received": 110e6}, "network-bound"),
        ({"cpu_percent": 90, "received": 400e6}, "CPU-bound"),
        ({"cpu_percent": 20, "received": 70e6}, "mixed"),
        ({"cpu_percent": 20, "received": 110e6, "link": 12.5e9}, "mixed"),
        ({"power_watts": 300}, "unlabelled"),
    ],
)
def test_labels(means, expected):
    assert label({name: np.array([mean], float) for name, mean in means.items()}).regime == [expected]


def test_evidence_begins_with_the_deciding_gauge():
    given = {
        "cpu_percent": [92.04, 40, 20, np.nan],
        "received": [np.nan, np.nan, 110e6, np.nan],
        "load": [3, 3, 3, 0.1],
        "power_watts": [1500, np.nan, 200, 90],
    }
    means = {name: np.array(given.get(name, [np.nan] * 4), float) for name in GAUGES}
    periods = with_evidence(pl.DataFrame(means | label(means)._asdict(), nan_to_null=True))
    assert periods["evidence"].to_list() == [
        "CPU 92% (bound from 70%), power 1.5 kW",
        "CPU 40% (no other recorded resource is busy)",
        "network in 110 MB/s (bound from 100 MB/s, if the link carries 1 Gbit/s), CPU 20%, power 200 W",
        "load 0.1, power 90 W",
    ]


def test_the_recorded_programs_that_write_are_the_io_bound_periods():
    result = support.analyse(support.recorded("node-exporter"), "regimes")
    regimes = result.table("regimes")
    assert {"CPU-bound", "I/O-bound"} <= set(regimes["regime"]) and "network-bound" not in regimes["regime"]
    writes = result.experiment.readings(result.experiment.find("disk_written_bytes_per_second"))
    written = writes.join_asof(regimes, left_on="time", right_on="stop", strategy="forward")
    share = written.select(
        pl.col("value").filter(pl.col("regime") == "I/O-bound").sum() / pl.sum("value")
    ).item()
    assert share > 0.85 and regimes.filter(pl.col("regime") == "I/O-bound")["seconds"].sum() < 0.3 * 1065


def panel(**gauges):
    values = np.array(list(gauges.values()))
    return Panel("main", "n1", dict.fromkeys(gauges), np.arange(values.shape[1]) * 10**7, 10**7, values)


@pytest.mark.parametrize("memory", [0.8, 0.95, 0.99])
def test_wide_slow_noise_is_one_period_and_a_step_in_it_makes_two(memory):
    random, single, double = np.random.default_rng(3), 0, 0
    for _ in range(20):
        use = (50 + 9 * wander(random, 600, memory)).clip(12)
        single += edges_of(panel(cpu_percent=use)) == [0, 600]
        use[400:] += 45
        double += edges_of(panel(cpu_percent=use)) == [0, pytest.approx(400, abs=3), 600]
    assert single >= 19 and double >= 17


def test_an_idle_stretch_is_one_period_however_its_power_moves():
    use, power = np.repeat([80.0, 1.0], 200), np.repeat([200.0] * 10 + [50, 80] * 5, 20)
    assert edges_of(panel(cpu_percent=use, power_watts=power)) == [0, 200, 400]
