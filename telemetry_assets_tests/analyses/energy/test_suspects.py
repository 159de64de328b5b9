"""Readings, names and settings that must not be taken at their word."""

import numpy as np
import pytest

from telemetry_assets_tests import samples, support
from telemetry_assets_tests.meter_files import counted, counter, reply, series, steady, table
from telemetry_assets_tests.samples import write

pytestmark = pytest.mark.slow

IPMI, RAPL, NODE = "ipmi_dcmi_power_consumption_watts", "node_rapl_package_joules_total", "node power [W]"


def analyse(folder, **energy):
    """The counted watts over the files' 600 s, and the doubts."""
    result = support.analyse(folder, "energy", settings={"energy": energy})
    check = result.check("energy_meters")
    return pytest.approx(sum(counted(result).values()) / 600), "" if check.passed else check.detail


def message(folder):
    return " ".join(support.analyse(folder, "energy").findings["message"])


def host(folder, name, watts, file="table.csv"):
    return table(folder, {"host": [name] * 61, NODE: [watts] * 61}, name=file)


def test_a_code_for_a_missing_value_is_left_out_and_a_large_meter_is_not(tmp_path):
    coded = [300] * 30 + [65535] + [300] * 30
    assert analyse(reply(tmp_path / "ipmi", series(IPMI, coded)))[0] == 300
    assert analyse(table(tmp_path / "table", {NODE: coded}))[0] == 300
    assert analyse(table(tmp_path / "hall", {NODE: [65000] * 30 + [65535] + [65000] * 30})) == (
        65000 + 535 / 60,
        "",
    )
    assert "leaps" in analyse(table(tmp_path / "leap", {NODE: [300] * 50 + [81234] * 11}))[1]


@pytest.mark.parametrize(
    ("column", "usual", "code"), [(NODE, 300, 65535), ("rack_kw", 0.3, 65.535), ("pdu [W]", 300, 6553.5)]
)
def test_a_code_is_rejected_before_any_analysis_sees_it(tmp_path, column, usual, code):
    result = support.load(
        table(tmp_path, {column: [usual] * 5 + [code] + [usual] * 5, "rpm": [1, code] * 5 + [1]})
    )
    assert result.table("rejects")["line"].to_list() == [7]
    assert "missing value" in result.check("value_range").detail
    assert result.experiment.series.filter(source=column.split(" [")[0])["max"].to_list() == [usual]


def test_a_platform_meter_far_below_its_parts_has_the_total_withheld(tmp_path):
    watts, doubts = analyse(reply(tmp_path, steady(IPMI, 40), counter(RAPL, 90)))
    assert watts == 0 and "far less" in doubts


def test_a_copied_folder_is_not_added(tmp_path):
    host(tmp_path / "monday", "n1", 100)
    host(tmp_path / "backup", "n1", 100)
    watts, doubts = analyse(tmp_path)
    assert watts == 0 and 'trials = "one"' in doubts


def test_nameless_folders_that_run_at_once_are_not_called_one_machine(tmp_path):
    table(tmp_path / "a", {NODE: [300] * 61})
    table(tmp_path / "b", {NODE: [100] * 61})
    assert 'trials = "one"' in analyse(tmp_path)[1]
    assert "2 trials used 240 kJ, at 400 W on average" in message(tmp_path)
    told = support.analyse(tmp_path, "energy", settings={"trials": "one"})
    assert dict(told.table("energy_totals").select("host", "mean_power_watts").rows()) == {"a": 300, "b": 100}


@pytest.mark.parametrize(
    ("first", "second", "watts"), [("batch=1", "batch=8", 200), ("batch=8,host=n1", "batch=8,host=n2", 400)]
)
def test_the_points_of_a_sweep_are_not_added_even_if_they_run_at_once(tmp_path, first, second, watts):
    reply(tmp_path / first, steady(IPMI, 300))
    reply(tmp_path / second, steady(IPMI, 100, instance="n2"))
    assert f"at {watts} W" in message(tmp_path)


def test_services_are_no_machines_and_their_power_is_not_added_to_the_machines(tmp_path):
    rows = (f"{1767225600 + 10 * step},{name},250,50\n" for step in range(61) for name in ("web", "db"))
    write(tmp_path / "services.csv", "time,service,cpu_percent,power_w\n" + "".join(rows))
    assert "2 services used 60 kJ" in message(tmp_path)
    rows = (f"{1767225600 + 10 * step},{name},300\n" for step in range(61) for name in ("n1", "n2"))
    write(tmp_path / "nodes.csv", "time,host,platform_power_watts\n" + "".join(rows))
    result = support.analyse(tmp_path, "energy")
    assert "2 machines used 0.1 kWh, at 600 W" in result.findings["message"][0]
    cpu = result.table("signal_series").filter(metric="cpu_percent")
    assert sorted(cpu.select("kind", "entity", "mean").rows()) == [
        ("service", "db", 250),
        ("service", "web", 250),
    ]


@pytest.mark.parametrize(("delay", "watts"), [(0, 400), (300, 240_000 / 900), (5000, 200)])
def test_mean_power_adds_trials_only_while_they_run_at_once(tmp_path, delay, watts):
    reply(tmp_path / "n1", steady(IPMI, 300))
    reply(tmp_path / "n2", steady(IPMI, 100, at=range(delay, delay + 601, 10), instance="n2"))
    measures = support.analyse(tmp_path, "energy").table("measures")
    assert measures.filter(name="mean_power_watts")["value"].item() == pytest.approx(watts)


@pytest.mark.parametrize(
    ("name", "own", "total", "doubt"),
    [
        ("cluster total", 300, 300, ""),
        ("N1", 100, 300, ""),
        ("n3", 300, 600, ""),
        ("rack", 300, 300, "is left out"),
        ("rack", 303, 603, "may be their sum"),
        ("hall total", 900, 300, "differs"),
    ],
)
def test_a_host_that_repeats_others_is_not_a_further_machine(tmp_path, name, own, total, doubt):
    for number, (machine, watts) in enumerate([("n1", 100), ("n2", 200), (name, own)]):
        host(tmp_path, machine, watts, f"part{number}.csv")
    watts, doubts = analyse(tmp_path)
    assert watts == total and doubt in doubts and bool(doubt) == bool(doubts)


def test_work_outside_pods_is_known_from_the_root_cgroup(tmp_path):
    cpu = "container_cpu_usage_seconds_total"
    pods = [counter(cpu, cores, pod=pod, container="app") for pod, cores in (("a", 2), ("b", 1))]
    result = support.analyse(reply(tmp_path, steady(IPMI, 400), counter(cpu, 4, id="/"), *pods), "energy")
    joules = dict(result.table("pod_energy").select("pod", "joules").rows())
    assert joules == pytest.approx({"a": 120_000, "b": 60_000, None: 60_000})


def test_settings_that_do_not_fit_the_meters_are_reported(tmp_path):
    reply(tmp_path, steady(IPMI, 400), counter(RAPL, 90))
    for names, doubt in ((["*"], "package in platform"), (["package", "drum"], "No meter matches drum")):
        watts, doubts = analyse(tmp_path, count=names)
        assert watts == 0 and doubt in doubts
    result = support.analyse(tmp_path, "energy", settings={"energy": {"idle_watts": {"platform": 900}}})
    assert "energy.idle_watts" in result.check("energy_meters").detail
    assert "idle_energy" not in result.findings["code"]


def test_the_advice_for_three_phases_names_them_all_and_not_the_apparent_power(tmp_path):
    columns = {name: [200] * 61 for name in ("L1 (W)", "L2 (W)", "L3 (W)", "Apparent Power (VA)")}
    doubts = analyse(table(tmp_path, columns))[1]
    assert '["L1", "L2", "L3"]' in doubts and "Apparent" not in doubts


def test_a_finding_does_not_pass_a_column_off_as_a_domain(tmp_path):
    assert "on the meters given" in message(table(tmp_path, {"energy_kwh": list(range(61))}))


@pytest.mark.parametrize("gpus", [["gpu_power_w"], ["gpu0_power_w", "gpu1_power_w"]])
def test_plain_gpu_columns_add_to_the_processor_and_memory(tmp_path, gpus):
    columns = {name: [100] * 61 for name in ("cpu_power_w", "dram_power_w", *gpus)}
    assert analyse(table(tmp_path, columns)) == (100 * len(columns), "")


@pytest.mark.parametrize(
    ("name", "unit", "size"), [(RAPL, "J", 1), ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "mJ", 1000)]
)
def test_a_saved_increase_is_named_and_the_advised_setting_gives_its_watts(tmp_path, name, unit, size):
    increase = series(name, [size * (30_000 + 300 * (-1) ** step) for step in range(61)])
    del increase["metric"]["__name__"]
    reply(tmp_path, increase, name=f"{name}.json")
    watts, doubts = analyse(tmp_path)
    assert watts == 0 and "No energy is taken" in doubts and f'unit = "{unit}/5m"' in doubts
    told = {"metrics": {name: {"type": "gauge", "unit": f"{unit}/5m"}}}
    assert sum(counted(support.analyse(tmp_path, "energy", settings=told)).values()) == pytest.approx(60_000)


def test_turbostats_cores_lie_inside_its_package(tmp_path):
    columns = {"PkgWatt": [80] * 61, "CorWatt": [60] * 61, "RAMWatt": [10] * 61}
    assert analyse(table(tmp_path, columns)) == (90, "")


def test_a_log_of_the_kernels_energy_uj_wraps(tmp_path):
    microjoules = [(262_000_000_000 + 10**9 * step) % 262_143_328_850 for step in range(-30, 31)]
    assert analyse(table(tmp_path, {"energy_uj": microjoules})) == (100, "")


@pytest.mark.parametrize("hosts", [("n1", "n1"), ("n1", "n2")])
def test_zerosum_trials_share_a_start_and_did_not_run_at_once(tmp_path, hosts):
    header = '"hostname","rank","shmrank","step","resource","type","index","name","value"\n'
    for number, name in enumerate(hosts):
        rows = (
            f'"{name}",0,0,{step},"Node","Property","0","cray_pm power (W)","{500 + 100 * number}"\n'
            for step in range(10)
        )
        write(tmp_path / f"solver_{number}" / "zs.data.0.csv", header + "".join(rows))
    assert "550 W in the average trial" in message(tmp_path)


def test_a_column_named_for_its_increase_is_advised_its_range(tmp_path):
    name = "increase(rack_joules_total[5m])"
    assert 'unit = "J/5m"' in analyse(table(tmp_path, {name: [30_000] * 61}))[1]
    told = support.analyse(tmp_path, "energy", settings={"metrics": {name: {"unit": "J/5m"}}})
    assert sum(counted(told).values()) == pytest.approx(60_000)


@pytest.mark.parametrize(("card", "rejected"), [(None, 0), ("0", 30)])
def test_a_query_that_sums_cards_may_pass_the_range_of_one(tmp_path, card, rejected):
    points = samples.every(10, [2000, 5000] * 30 + [2000])
    summed = samples.series("", points, instance=None, Hostname="n1", gpu=card)
    del summed["metric"]["__name__"]
    result = support.analyse(samples.reply(tmp_path / "DCGM_FI_DEV_POWER_USAGE.json", summed), "energy")
    assert result.table("rejects").height == rejected
    assert sum(counted(result).values()) == pytest.approx(600 * (2000 if rejected else 3500))


@pytest.mark.parametrize(("load", "noise"), [(25, 1), (200, 5), (0, 5)])
def test_idle_power_is_neither_a_light_load_nor_the_low_side_of_noise(tmp_path, load, noise):
    watts = 300 + load * (np.arange(300) >= 100) + np.random.default_rng(0).normal(0, noise, 300)
    result = support.analyse(table(tmp_path / "node", {NODE: watts.round(1).tolist()}), "energy")
    assert result.table("energy_totals")["idle_watts"].item() == pytest.approx(300, abs=1.5)
