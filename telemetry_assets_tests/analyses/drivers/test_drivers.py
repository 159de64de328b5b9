import numpy as np
import polars as pl
import pytest
from scipy import stats

from telemetry_assets.analyses.drivers.coefficients import correlate
from telemetry_assets.simulate import energy
from telemetry_assets_tests import support
from telemetry_assets_tests.meter_files import counter, reply, series, table, wander

POWER = "node power [W]"


def one(result, name, **where):
    (row,) = (
        result.table(name)
        .filter(pl.col(key).eq_missing(value) for key, value in where.items())
        .rows(named=True)
    )
    return row


def test_coefficients_agree_with_scipy_despite_ties_gaps_and_signs():
    random = np.random.default_rng(0)
    x = random.normal(0, 3, (5, 200)).round()
    y = (x + random.normal(0, 4, x.shape)).round(1)
    x[:, 150:], y[:, 150:] = np.where(random.random((5, 50)) < 0.5, np.nan, [x[:, 150:], y[:, 150:]])
    found = correlate(x, y)
    for row, present in enumerate(~np.isnan(x)):
        pair = x[row, present], y[row, present]
        assert found["pearson"][row] == pytest.approx(stats.pearsonr(*pair).statistic)
        assert found["spearman"][row] == pytest.approx(stats.spearmanr(*pair).statistic)


@pytest.mark.parametrize("memory", [0, 0.95])
def test_unrelated_series_are_seldom_called_related_however_smooth(memory):
    random = np.random.default_rng(1)
    found = correlate(*np.array([wander(random, 400, memory) for _ in range(600)]).reshape(2, 300, 400))
    assert 0.015 <= (found["p_value"] < 0.05).mean() <= 0.09
    assert (~np.isnan(found["lag_steps"])).mean() <= 0.09
    assert np.median(found["n_effective"]) == pytest.approx(400 * (1 - memory**2) / (1 + memory**2), rel=0.5)


@pytest.mark.parametrize("steps", [0, 4, -3])
def test_the_planted_lag_is_found(tmp_path, steps):
    random = np.random.default_rng(2)
    load = 50 + 10 * wander(random, 400)
    power = 100 + np.roll(load, steps) + random.normal(0, 1, 400)
    result = support.analyse(table(tmp_path, {POWER: power, "work": load}), "drivers")
    assert one(result, "energy_correlations", native=True)["lag_seconds"] == 10 * steps


@pytest.mark.parametrize("slope", [0, 2])
def test_a_coefficient_that_comes_only_from_two_clusters_is_named(tmp_path, slope):
    random = np.random.default_rng(3)
    busy, within = np.arange(300) // 30 % 2, random.normal(0, 2, 300)
    power = 100 + 150 * busy + slope * within + random.normal(0, 1, 300)
    result = support.analyse(table(tmp_path, {POWER: power, "work": 10 + 70 * busy + within}), "drivers")
    row = one(result, "energy_correlations", native=True)
    assert row["pearson"] > 0.99 and row["two_clusters"] == (slope == 0)
    assert [row["pearson_low_cluster"], row["pearson_high_cluster"]] == pytest.approx(
        [0.97 if slope else 0] * 2, abs=0.2
    )
    assert ("two_cluster_correlation" in result.findings["code"]) == (slope == 0)


def test_a_fine_signal_is_summarized_over_a_coarse_meters_own_intervals(tmp_path):
    load = np.random.default_rng(4).uniform(0, 10, (120, 30))
    meter = counter("node_rapl_package_joules_total", 20 + 5 * load.max(1), step=300)
    meter["values"] = [[time + 70, value] for time, value in meter["values"]]
    reply(tmp_path, meter, series("node_load1", load.ravel(), at=80 + 10 * np.arange(load.size)))
    result = support.analyse(tmp_path, "drivers")
    assert result.table("energy_correlations")["window_seconds"].to_list() == [300, 600, 3600]
    row = one(result, "energy_correlations", native=True)
    assert (row["n"], row["pearson_max"]) == (120, pytest.approx(1))
    assert row["pearson"] == pytest.approx(np.corrcoef(load.mean(1), load.max(1))[0, 1])
    assert row["pearson_q1"] == pytest.approx(np.corrcoef(np.quantile(load, 0.25, axis=1), load.max(1))[0, 1])


def test_devices_are_summed_onto_their_machine_without_the_virtual_ones(tmp_path):
    a, b, loop = np.random.default_rng(5).uniform(1e6, 9e6, (3, 60))
    traffic = [
        counter("node_network_receive_bytes_total", r, device=n)
        for n, r in (("eth0", a), ("eth1", b), ("lo", loop))
    ]
    reply(tmp_path, counter("node_rapl_package_joules_total", (a + b) / 1e5), *traffic)
    assert one(support.analyse(tmp_path, "drivers"), "energy_correlations", native=True)[
        "pearson"
    ] == pytest.approx(1)


def test_the_planted_power_law_is_recovered(tmp_path):
    energy.write(tmp_path, hosts=3, step=60)
    result = support.analyse(tmp_path, "drivers")
    model = one(result, "power_models", entity=None, target="package_power_watts")
    assert model["idle_watts"] == pytest.approx(energy.PACKAGE_IDLE_WATTS, abs=0.5) and model["idle_observed"]
    terms = result.table("power_drivers").filter(
        pl.col("entity").is_null(), pl.col("target") == "platform_power_watts"
    )
    assert dict(terms.select("metric", "coefficient").rows()) == pytest.approx(
        {
            "node_cpu_percent": energy.WATTS_PER_CPU_PERCENT,
            "node_memory_used_percent": energy.WATTS_PER_MEMORY_PERCENT,
            "disk_busy_percent": energy.WATTS_PER_DISK_PERCENT,
        },
        rel=0.05,
    )
    platform = one(result, "power_models", entity=None, target="platform_power_watts")
    assert terms["share"].sum() == pytest.approx(1)
    assert terms["mean_watts"].sum() + platform["idle_watts"] == pytest.approx(platform["mean_watts"])
    assert {60, 300, 600, 3600} == set(result.table("energy_correlations")["window_seconds"])


def test_power_that_is_noise_is_said_to_be_unexplained(tmp_path):
    energy.write(tmp_path, hosts=2, hours=3, step=60, power_law=False)
    result = support.analyse(tmp_path, "drivers")
    assert not result.table("power_models")["explains"].any() and result.table("power_drivers").is_empty()
    assert result.findings["code"].to_list() == ["power_unexplained"]


def test_nothing_derived_from_the_target_is_an_input(tmp_path):
    random = np.random.default_rng(6)
    power = 200 + 30 * wander(random, 300)
    derived = {
        "cpu power [W]": power / 2,
        "inlet [°C]": 20 + power / 10,
        "psu current": power / 230 + 1,
        "x7": power * 0.31,
    }
    result = support.analyse(
        table(tmp_path, {POWER: power, **derived, "work": wander(random, 300)}), "drivers"
    )
    assert result.table("power_models")["explains"].to_list() == [False, False]


def test_baselines_need_no_power_and_say_what_stands_still():
    result = support.analyse(support.recorded("node-exporter"), "drivers")
    native = dict(result.table("system_correlations").filter("native").select("pair", "pearson").rows())
    assert {pair for pair, r in native.items() if r is None} == {
        "received and sent bytes",
        "receive errors and drops",
    }
    assert {
        "reads and writes",
        "load and disk time",
        "memory and load",
        "running processes and load",
    } < native.keys()
    assert result.table("energy_correlations").is_empty()


def test_kepler_gives_its_published_coefficients_and_error():
    result = support.analyse(support.public("kepler"), "drivers")
    row = one(
        result,
        "energy_correlations",
        target="package_power_watts",
        metric="pod_instructions_per_second",
        native=True,
    )
    assert (row["window_seconds"], row["n"], row["pearson"], row["spearman"]) == pytest.approx(
        (3, 187, 0.9794, 0.9310), abs=1e-4
    )
    model = one(result, "power_models", target="package_power_watts")
    assert (
        model["mae_watts"] <= 3
        and model["linear_mae_watts"] <= 4.66
        and model["baseline_mae_watts"] == pytest.approx(48.17, abs=0.01)
    )


@pytest.mark.slow
def test_emmy_gives_its_published_coefficients_and_error():
    result = support.analyse(support.public("emmy"), "drivers")
    for metric, expected in {"mem_bw": (1384, 0.9201, 0.6279), "cpu_load": (1384, 0.4489, 0.3896)}.items():
        row = one(result, "energy_correlations", entity="e0102", metric=metric, window_seconds=60)
        assert (row["n"], row["pearson"], row["spearman"]) == pytest.approx(expected, abs=1e-4)
    model = one(result, "power_models", entity=None)
    # The baseline is 9.38 W with the one lone zero, which is left out as a meter fault.
    assert model["mae_watts"] <= 1.1 * 5.74 and model["baseline_mae_watts"] == pytest.approx(9.37, abs=0.01)
