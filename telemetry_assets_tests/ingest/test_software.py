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
        {f"{name} at 2 replicas": ms / 1000 for name, (_, ms) in services.items()}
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


def test_copies_of_a_host_s_power_need_not_share_their_time(tmp_path):
    rows = [
        (minute + place / 600, "n1", name, 300 + 10 * (-1) ** minute + 0.1 * (minute == 7) * place)
        for minute in MINUTES
        for place, name in enumerate(SERVICES)
    ]
    result, measures = analysed(tmp_path, "host,service,power_w", rows)
    assert measures["energy_joules"] == pytest.approx(300 * 3600)
    assert "gaps" not in result.warnings


@pytest.mark.parametrize(
    "rows",
    [
        [(at, "n1", name, 300 + at % 5 + place / 2) for at in MINUTES for place, name in enumerate(SERVICES)],
        [(at, "n1", *(("hpl", 400), ("stream", 250), ("idle", 50))[at % 3]) for at in MINUTES],
    ],
    ids=["nearly equal", "a row each in turn"],
)
def test_power_that_may_be_one_meter_s_is_not_added(tmp_path, rows):
    result, measures = analysed(tmp_path, "host,workload,power_w", rows)
    assert "energy_joules" not in measures
    assert "energy_meters" in result.warnings


@pytest.mark.parametrize(("header", "host"), [("host,container", ["n1"]), ("service", [])])
def test_programs_that_alternate_are_not_bridged_over_each_other(tmp_path, header, host):
    rows = [(step / 6, *host, ("resnet", "bert")[step // 10 % 2], 250) for step in range(61)]
    assert analysed(tmp_path, f"{header},power_w", rows)[1]["energy_joules"] == pytest.approx(250 * 600)


@pytest.mark.parametrize(("name", "watts"), [("", 180), ("Total", 300)])
def test_a_row_for_the_whole_stands_for_its_services(tmp_path, name, watts):
    own = {service: each for service, (each, _) in SERVICES.items()} | {name: watts}
    rows = [
        (at, "n1", "prod", key, each * (1 + (-1) ** at / 10)) for at in MINUTES for key, each in own.items()
    ]
    _, measures = analysed(tmp_path, "host,namespace,container,power_w", rows)
    assert measures["energy_joules"] == pytest.approx(watts * 3600)


def test_services_are_shares_of_their_host_s_meter_in_another_file(tmp_path):
    meter = "".join(f"{1767225600 + 60 * minute},n1,300\n" for minute in MINUTES)
    write(tmp_path / "pdu.csv", f"time,host,power_w\n{meter}")
    rows = [(at, "n1", name, watts) for at in MINUTES for name, (watts, _) in SERVICES.items()]
    assert analysed(tmp_path, "host,service,power_w", rows)[1]["energy_joules"] == pytest.approx(300 * 3600)


def test_endpoints_are_not_replicas(tmp_path):
    paths = {"/health": 1, "/search": 100}
    rows = [(at, host, "api", *path) for at in MINUTES for host in HOSTS for path in paths.items()]
    _, measures = analysed(tmp_path, "host,service,endpoint,latency_ms", rows)
    assert measures == pytest.approx(
        {("latency_seconds", f"api {path} at 2 replicas"): ms / 1000 for path, ms in paths.items()}
    )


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
