import numpy as np
import pytest

from benchmarks.healthy import NOISES, activity
from telemetry_assets.analyses.drivers.chance import related_inputs
from telemetry_assets.analyses.drivers.changes import find_change
from telemetry_assets.analyses.drivers.regression import fit_curve, fit_model
from telemetry_assets_tests import support
from telemetry_assets_tests.meter_files import START, table, wander

POWER = "node power [W]"


@pytest.mark.parametrize("noise", NOISES)
def test_shifted_copies_tell_a_driver_from_chance(noise):
    random, found = np.random.default_rng(0), 0
    samples = activity(random, noise, 4 * 200).reshape(200, 4, -1)
    false = sum(len(related_inputs(rows)) > 0 for rows in samples)
    for rows in samples[:20]:
        rows[-1] = rows[1] + 0.1 * rows[1].std() * random.normal(size=rows.shape[1])
        found += 1 in related_inputs(rows)
    assert false <= 0.05 * len(samples) and found >= 19


def test_a_strictly_periodic_load_is_still_a_driver():
    load = np.arange(612) // 6 % 2 * 100.0
    assert related_inputs(np.array([load, load + np.random.default_rng(0).normal(0, 5, 612)])).tolist() == [0]


@pytest.mark.parametrize(("exponent", "curved"), [(1, False), (0.4, True)])
def test_the_curve_is_kept_only_where_it_wins(exponent, curved):
    random = np.random.default_rng(1)
    load = random.uniform(0, 1, 500)
    rows = np.array([load, 100 + 200 * load**exponent + random.normal(0, 2, 500)])
    assert (fit_curve(rows, fit_model(rows)) is not None) == curved


@pytest.mark.parametrize("noise", NOISES)
def test_drifting_power_is_no_change_in_its_relation_to_load(noise):
    random = np.random.default_rng(2)
    pairs = (activity(random, noise, 2) for _ in range(60))
    assert (
        sum(find_change(load[None], 200 + 60 * load + 30 * drift) is not None for load, drift in pairs) <= 1
    )


@pytest.mark.parametrize("watts", [0, 25])
def test_more_power_for_the_same_load_is_dated_and_costed(tmp_path, watts):
    random = np.random.default_rng(3)
    load = 50 + 15 * wander(random, 600, 0.7)
    power = 100 + 2 * load + random.normal(0, 2, 600) + watts * (np.arange(600) >= 370)
    result = support.analyse(table(tmp_path, {POWER: power, "work": load}), "drivers")
    found = result.findings.filter(code="power_relation_changed")
    assert found["cost"].to_list() == [pytest.approx(25 * 2300 / 3.6e6, rel=0.05)] * bool(watts)
    assert result.table("power_changes")["time"].dt.epoch("s").to_list() == [START + 3700] * bool(watts)


def test_a_change_on_a_machine_that_ran_several_jobs_is_no_finding(tmp_path):
    random = np.random.default_rng(3)
    load = 50 + 15 * wander(random, 600, 0.7)
    power = 100 + 2 * load + random.normal(0, 2, 600) + 25 * (np.arange(600) >= 370)
    path = table(tmp_path, {POWER: power, "work": load})
    host = support.load(path).table("entities")["host"][0]
    jobs = [
        f"{job},{host},{START + first},{START + last}\n"
        for job, first, last in ((1, 0, 3700), (2, 3700, 5990))
    ]
    (tmp_path / "jobs.csv").write_text("".join(["job_id,host,start,end\n", *jobs]))
    result = support.analyse(tmp_path, "drivers")
    assert result.table("power_changes").height == 1
    assert "power_relation_changed" not in result.findings["code"]


def test_an_input_that_never_nears_zero_is_not_extrapolated_and_a_mask_is_no_input(tmp_path):
    use = 24 + 0.001 * wander(np.random.default_rng(4), 200)
    power = 9 + 800 * (use - 24)
    result = support.analyse(
        table(tmp_path, {POWER: power, "use": use, "throttle_reasons": power.round()}), "drivers"
    )
    (model,), (term,) = (result.table(name).to_dicts() for name in ("power_models", "power_drivers"))
    assert power.min() <= model["idle_watts"] < power.mean() and not model["idle_observed"]
    assert term["metric"] == "use" and 0 < term["mean_watts"] < np.ptp(power)
    assert result.findings["key_figure"].all()
