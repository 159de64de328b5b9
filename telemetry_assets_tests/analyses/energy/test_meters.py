"""Each exporter's names, the faults of counters, and tables from unknown tools."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from telemetry_assets_tests import support
from telemetry_assets_tests.meter_files import counted, counter, iso, reply, series, steady, table

pytestmark = pytest.mark.slow

RAPL = "node_rapl_package_joules_total"
POWERCAP = "/sys/class/powercap/intel-rapl"

EXPORTERS = {
    "node_exporter": (
        [
            counter(RAPL, 60, index="0", path=f"{POWERCAP}:0"),
            counter(RAPL, 40, index="1", path=f"{POWERCAP}:1"),
            counter(RAPL, 60, index="0", path=f"{POWERCAP}-mmio:0"),
            counter("node_rapl_core_joules_total", 30, index="0", path=f"{POWERCAP}:0:0"),
            counter("node_rapl_joules_total", 10, rapl_zone="dram", index="0", path=f"{POWERCAP}:0:1"),
            steady("node_hwmon_power_average_watt", 25, chip="0000:00:01_0_0000:01:00_0", sensor="power1"),
        ],
        {"package": 100, "dram": 10},
    ),
    "hwmon": (
        [
            steady("node_hwmon_power_average_watt", 210, chip="lnxsybus:00_acpi000d:00", sensor="power1"),
            counter(RAPL, 90),
        ],
        {"platform": 210},
    ),
    "a dead meter": (
        [
            steady("node_hwmon_power_average_watt", 0, chip="lnxsybus:00_acpi000d:00", sensor="power1"),
            counter(RAPL, 90),
        ],
        {"package": 90},
    ),
    "ipmi": (
        [
            steady("ipmi_dcmi_power_consumption_watts", 300, instance="n1-bmc"),
            steady("ipmi_power_watts", 305, instance="n1-bmc", id="90", name="Pwr Consumption"),
            steady("ipmi_power_watts", 20, instance="n1-bmc", id="91", name="Sys Fan Pwr"),
            counter(RAPL, 90),
        ],
        {"platform": 300},
    ),
    "redfish": (
        [
            steady("idrac_power_control_consumed_watts", 166, id="0", name="System Power Control"),
            steady("idrac_power_control_capacity_watts", 816, id="0", name="System Power Control"),
            steady("idrac_power_supply_input_watts", 90, id="0"),
            steady("idrac_power_supply_input_watts", 88, id="1"),
            steady("redfish_chassis_power_average_consumed_watts", 319, instance="n2", chassis_id="1U"),
        ],
        {"wall": 178, "platform": 319},
    ),
    "kepler from 0.10": (
        [
            counter("kepler_node_cpu_joules_total", 80, zone="package", node_name="n1"),
            steady("kepler_node_cpu_watts", 80, zone="package", node_name="n1"),
            counter("kepler_node_cpu_active_joules_total", 50, zone="package", node_name="n1"),
            counter("kepler_node_cpu_idle_joules_total", 30, zone="package", node_name="n1"),
            counter(
                "kepler_pod_cpu_joules_total", 45, zone="package", node_name="n1", pod_name="web", pod_id="a"
            ),
            counter("kepler_container_cpu_joules_total", 45, zone="package", node_name="n1", pod_id="a"),
            counter("kepler_process_cpu_joules_total", 45, zone="package", node_name="n1", pid="7"),
        ],
        {"package": 80},
    ),
    "kepler's containers alone": (
        [
            counter(
                f"kepler_container_{domain}joules_total", watts, pod_name="web", container_id="c", mode=mode
            )
            for domain, watts in (("", 10), ("package_", 7))
            for mode in ("idle", "dynamic")
        ],
        {"total": 20},
    ),
    "scaphandre": (
        [
            steady("scaph_host_power_microwatts", 70e6),
            steady("scaph_socket_power_microwatts", 30e6, socket_id="0"),
            steady("scaph_socket_power_microwatts", 30e6, socket_id="1"),
            steady("scaph_domain_power_microwatts", 10e6, socket_id="0", domain_name="dram"),
            steady("scaph_process_power_consumption_microwatts", 20e6, pid="1", exe="sh"),
            steady("scaph_process_power_consumption_microwatts", 20e6, pid="2", kubernetes_pod_name="web"),
        ],
        {"psys": 70},
    ),
    "dcgm beside rapl": (
        [
            counter(RAPL, 90),
            *(steady("DCGM_FI_DEV_POWER_USAGE", 200, UUID=f"GPU-{n}", Hostname="n1") for n in "12"),
        ],
        {"package": 90, "gpu": 400},
    ),
    "a meter that is mostly silent": (
        [steady("ipmi_dcmi_power_consumption_watts", 300, readings=7), counter(RAPL, 90)],
        {"package": 90},
    ),
}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_each_joule_of_an_exporter_is_counted_once(tmp_path, exporter):
    results, watts = EXPORTERS[exporter]
    result = support.analyse(reply(tmp_path, *results), "energy")
    assert counted(result) == pytest.approx({domain: 600 * power for domain, power in watts.items()})
    assert not {"energy_balance", "energy_meters", "energy_coverage"} & result.warnings


def test_a_controller_known_only_by_address_is_not_added_to_the_machine_it_may_be(tmp_path):
    reply(tmp_path, steady("ipmi_dcmi_power_consumption_watts", 300, instance="10.0.0.5"), counter(RAPL, 90))
    result = support.analyse(tmp_path, "energy")
    assert (
        not counted(result) and 'energy.same_host."10.0.0.5" = "n1"' in result.check("energy_meters").detail
    )
    paired = support.analyse(tmp_path, "energy", settings={"energy": {"same_host": {"10.0.0.5": "n1"}}})
    assert counted(paired) == {"platform": 180_000}


def test_a_wrap_a_reset_a_missed_scrape_a_nan_and_a_replica_each_give_the_right_joules(tmp_path):
    clean = [1000.0 * step for step in range(61)]
    faults = {
        "wrap": [(joules + 240_000) % 262_143.32885 for joules in clean],
        "reset": [joules + 90_000 if step < 30 else joules - 29_000 for step, joules in enumerate(clean)],
        "missed": [None if step in (7, 8) else joules for step, joules in enumerate(clean)],
        "nan": ["NaN" if step == 9 else joules for step, joules in enumerate(clean)],
    }
    replicas = [
        series(RAPL, values, instance="copied", replica=name)
        for name, values in (("a", faults["missed"]), ("b", clean))
    ]
    reply(tmp_path, *(series(RAPL, values, instance=name) for name, values in faults.items()), *replicas)
    totals = support.analyse(tmp_path, "energy").table("energy_totals")
    assert dict(totals.select("entity", "joules").rows()) == pytest.approx(
        dict.fromkeys([*faults, "copied"], 60_000)
    )


@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), files=st.integers(1, 4), step=st.sampled_from(["1s", "7s", "1m", "1h"]))
def test_joules_do_not_depend_on_row_order_files_or_the_grid_step(tmp_path_factory, seed, files, step):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("split")
    seconds = np.cumsum(random.integers(5, 20, 40))
    watts, gains = random.uniform(100, 300, 40).round(2), random.uniform(200, 900, 40).round(2)
    rows = [
        f"{iso(int(time))},a,{power},{total:.2f}\n"
        for time, power, total in zip(seconds, watts, np.cumsum(gains), strict=True)
    ]
    for number, part in enumerate(np.array_split(random.permutation(rows), files)):
        (folder / f"part{number}.csv").write_text("time,host,node power [W],cpu energy [J]\n" + "".join(part))
    totals = support.analyse(folder, "energy", settings={"grid": {"step": step}}).table("energy_totals")
    expected = {"platform": np.trapezoid(watts, seconds), "package": gains[1:].sum()}
    assert dict(totals.select("domain", "joules").rows()) == pytest.approx(expected, rel=1e-9)


RISING = np.arange(61.0)
COLUMNS = {
    "one column of watts": ({"draw (kW)": [0.2] * 61}, 200),
    "a running total": ({"meter [Wh]": RISING}, 360),
    "power and energy of one meter": ({"power [W]": [359] * 61, "energy [Wh]": RISING}, 360),
    "a limit beside it": ({"power_w": [150] * 61, "power_limit_w": [400] * 61}, 150),
    "named domains": (
        {"CPU_ENERGY (J)": 500 * RISING, "CORE0_ENERGY (J)": 99 * RISING, "DRAM_ENERGY (J)": 80 * RISING},
        58,
    ),
    "sockets": ({"cpu0_power [W]": [30] * 61, "cpu1_power [W]": [40] * 61}, 70),
    "a whole and unknown parts": (
        {"total power [W]": [200] * 61, "rail a [W]": [50] * 61, "rail b [W]": [60] * 61},
        200,
    ),
    "a label that changes": (
        {"power [W]": [100] * 61, "phase": (["load"] * 5 + ["solve"] * 5) * 6 + ["load"]},
        100,
    ),
}


@pytest.mark.parametrize("case", COLUMNS)
def test_a_unit_in_the_header_is_enough(tmp_path, case):
    columns, watts = COLUMNS[case]
    result = support.analyse(table(tmp_path, columns), "energy")
    assert sum(counted(result).values()) == pytest.approx(600 * watts)
    assert not {"energy_meters", "energy_coverage"} & result.warnings


UNCLEAR = {
    "columns that may overlap": (
        {"rack [W]": [300] * 61, "blade [W]": [100] * 61},
        "energy.count",
        {"energy": {"count": ["rack"]}},
        180_000,
    ),
    "an unknown column beside a known one": (
        {"cpu power [W]": [50] * 61, "board [W]": [100] * 61},
        "energy.count",
        {"metrics": {"board": {"metric": "platform_power_watts"}}},
        60_000,
    ),
    "joules of unclear type": (
        {"energy [J]": [900, 1100] * 30},
        'metrics."energy".type',
        {"metrics": {"energy": {"type": "interval"}}},
        60_000,
    ),
    "no unit": (
        {"power": [250, 250] * 30},
        'metrics."power".unit',
        {"metrics": {"power": {"unit": "W"}}},
        147_500,
    ),
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_a_total_that_cannot_be_known_is_withheld_until_the_named_setting_is_given(tmp_path, case):
    columns, asked, answer, joules = UNCLEAR[case]
    result = support.analyse(table(tmp_path, columns), "energy")
    assert not counted(result) and asked in result.check("energy_meters").detail
    assert result.check("energy_coverage") is None
    assert result.table("measures").filter(pl.col("analysis") == "energy").is_empty()
    told = support.analyse(tmp_path, "energy", settings=answer)
    assert sum(counted(told).values()) == pytest.approx(joules) and told.check("energy_meters").passed


def test_domains_in_a_label_of_an_unknown_table_are_not_added(tmp_path):
    rows = "".join(
        f"{iso(10 * step)},a,{zone},{watts}\n"
        for step in range(9)
        for zone, watts in (("board", 90), ("cpu", 50))
    )
    (tmp_path / "power.csv").write_text("time,host,part,node power [W]\n" + rows)
    result = support.analyse(tmp_path, "energy")
    assert not counted(result) and result.findings["code"].to_list() == ["energy_withheld"]


def test_folders_that_meter_one_machine_at_once_are_not_added(tmp_path):
    reply(tmp_path / "bmc", steady("ipmi_dcmi_power_consumption_watts", 300))
    reply(tmp_path / "rapl", counter(RAPL, 90))
    result = support.analyse(tmp_path, "energy")
    assert not counted(result) and 'trials = "one"' in result.check("energy_meters").detail
    assert counted(support.analyse(tmp_path, "energy", settings={"trials": "one"})) == {"platform": 180_000}
