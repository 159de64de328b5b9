"""Tables with a column of services, apps or containers, through to their measures."""

import pytest

from telemetry_assets_tests import support
from telemetry_assets_tests.samples import write

pytestmark = pytest.mark.slow

HOSTS, MINUTES = ("n1", "n2"), range(61)
# Each service's watts and milliseconds.
SERVICES = {"api": (100, 50), "db": (50, 5), "web": (30, 200)}


def analysed(folder, header, rows):
    lines = (f"{1767225600 + 60 * minute},{','.join(map(str, rest))}\n" for minute, *rest in rows)
    write(folder / "data.csv", f"time,{header}\n" + "".join(lines))
    result = support.analyse(folder, "energy", "pods", "regimes")
    rows = result.table("measures").select("name", "subject", "value").rows()
    return result, {(name, subject) if subject else name: value for name, subject, value in rows}


@pytest.mark.parametrize(("column", "total"), [("service", None), ("app", "Total"), ("container", "all")])
def test_services_on_hosts_add_up_and_have_their_own_latency(tmp_path, column, total):
    services = SERVICES | ({total: (180, 85)} if total else {})
    rows = [
        (minute, host, name, *own) for minute in MINUTES for host in HOSTS for name, own in services.items()
    ]
    _, measures = analysed(tmp_path, f"host,{column},power_w,latency_ms", rows)
    assert measures["energy_joules"] == pytest.approx(2 * 180 * 3600)
    latencies = {key[1]: value for key, value in measures.items() if key[0] == "latency_seconds"}
    assert latencies == pytest.approx(
        {f"{name} at 2 replicas": ms / 1000 for name, (_, ms) in SERVICES.items()}
    )


@pytest.mark.parametrize(("column", "swing"), [("node_power_w", 0), ("power_w", 10)])
def test_a_host_s_power_on_each_service_s_row_counts_once(tmp_path, column, swing):
    rows = [
        (minute, host, name, 300 + swing * (-1) ** minute, ms)
        for minute in MINUTES
        for host in HOSTS
        for name, (_, ms) in SERVICES.items()
    ]
    result, measures = analysed(tmp_path, f"host,service,{column},latency_ms", rows)
    assert measures["energy_joules"] == pytest.approx(2 * 300 * 3600)
    assert "duplicates" not in result.warnings


def test_equal_constants_may_be_the_host_s_or_each_service_s_so_there_is_no_total(tmp_path):
    rows = [(minute, "n1", name, 300) for minute in MINUTES for name in SERVICES]
    result, measures = analysed(tmp_path, "host,service,power_w", rows)
    assert "energy_joules" not in measures
    assert "energy_meters" in result.warnings


@pytest.mark.parametrize("host", [(), ("n1",)])
def test_a_container_counts_only_for_its_life(tmp_path, host):
    lives = {"api": MINUTES, "db": range(31), "web": range(45, 61)}
    rows = [
        (at, *host, name, SERVICES[name][0]) for at in MINUTES for name, life in lives.items() if at in life
    ]
    _, measures = analysed(tmp_path, "host," * len(host) + "container,power_w", rows)
    assert measures["mean_power_watts"] == pytest.approx(100 + 50 / 2 + 30 / 4)
    assert measures["energy_joules"] == pytest.approx(3600 * measures["mean_power_watts"])


def test_a_container_may_use_several_cpus(tmp_path):
    result, _ = analysed(tmp_path, "host,container,cpu_percent", [(at, "n1", "api", 250) for at in MINUTES])
    assert result.table("signal_series").select("kind", "entity", "mean").rows() == [("pod", "n1/api", 250)]


def test_programs_that_take_turns_share_the_machine_s_power_and_keep_their_latency(tmp_path):
    rows = [(minute, *(("sum", 100, 5) if minute < 30 else ("all", 100, 50))) for minute in MINUTES]
    _, measures = analysed(tmp_path, "workload,power_w,latency_ms", rows)
    assert measures["energy_joules"] == pytest.approx(100 * 3600)
    assert [measures["latency_seconds", f"{name} at 1 replica"] for name in ("sum", "all")] == pytest.approx(
        [0.005, 0.05]
    )


@pytest.mark.parametrize(("requests", "idle_percent"), [(500, 0), (0, 100)])
def test_a_host_that_serves_requests_on_little_cpu_is_not_idle(tmp_path, requests, idle_percent):
    rows = [(minute, "n1", 6, requests) for minute in MINUTES]
    _, measures = analysed(tmp_path, "host,cpu_percent,requests_per_second", rows)
    assert measures["idle_time_percent"] == idle_percent
