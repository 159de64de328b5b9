"""Files that name no host are kept apart only where they are logs of different machines."""

import random

import pytest

from telemetry_assets_tests import support
from telemetry_assets_tests.samples import at, write

MINUTES = range(0, 1800, 60)


def log(watts, times=MINUTES, column="node power [W]"):
    return f"time,{column}\n" + "".join(f"{at(t):%Y-%m-%dT%H:%M:%SZ},{watts + t % 7}\n" for t in times)


def load(folder, files, **settings):
    for name, text in files.items():
        write(folder / name, text)
    return support.load(folder, settings)


def hosts(result):
    return sorted(set(result.table("signal_series")["host"]))


@pytest.mark.parametrize("offset", [0, 20])
def test_a_file_for_each_host_gives_each_a_host(tmp_path, offset):
    files = {
        "node1_power.csv": log(300),
        "node2_power.csv": log(100, [time + offset for time in MINUTES]),
        "spare_copy_of_it.csv": log(300),
        "node1_fan.csv": log(5, column="fan"),
    }
    result = load(tmp_path, files)
    signals = result.table("signal_series").sort("host")
    assert signals.select("host", "samples").rows() == [("node1", 30), ("node1", 30), ("node2", 30)]
    assert "table.host" in result.check("assumptions").detail


def test_a_hosts_daily_files_meet(tmp_path):
    files = {
        f"node-{host}_2025-03-0{day}.csv": log(100 * host, [86400 * day + time for time in MINUTES])
        for host in (1, 2)
        for day in (1, 2)
    }
    assert hosts(load(tmp_path, files)) == ["node-1", "node-2"]


DEALT = random.Random(0).sample(MINUTES, len(MINUTES))


@pytest.mark.parametrize(
    "parts",
    [(MINUTES[:15], MINUTES[15:]), (MINUTES[:20], MINUTES[5:]), (DEALT[:15], DEALT[15:])],
    ids=["consecutive", "overlapping", "dealt"],
)
def test_parts_of_one_log_stay_one_series(tmp_path, parts):
    result = load(tmp_path, {"a.csv": log(300, parts[0]), "b.csv": log(300, parts[1])})
    assert result.table("signal_series").select("host", "samples").rows() == [("unknown", 30)]
    assert "assumptions" not in result.warnings


@pytest.mark.parametrize(("host", "expected"), [("*", ["a", "b"]), ("rig", ["rig"])])
def test_a_setting_confirms_or_undoes_it(tmp_path, host, expected):
    result = load(tmp_path, {"a.csv": log(300), "b.csv": log(100)}, table={"host": host})
    assert hosts(result) == expected
    assert "assumptions" not in result.warnings


def test_irregular_logs_of_one_name_in_a_folder_each_are_hosts(tmp_path):
    files = {"n1/power.csv": log(300, DEALT[:15]), "n2/power.csv": log(100, DEALT[15:])}
    assert hosts(load(tmp_path, files, trials="one")) == ["n1", "n2"]


def test_the_stated_host_also_takes_a_gpu_with_a_uuid_and_a_log_of_events(tmp_path):
    times = [f"{at(second):%Y-%m-%dT%H:%M:%SZ}" for second in range(11)]
    write(
        tmp_path / "gpu.csv",
        "timestamp, uuid, power.draw [W]\n" + "".join(f"{t}, GPU-1a, 90 W\n" for t in times),
    )
    write(tmp_path / "times.csv", f"time,phase,event\n{times[0]},bench,START\n{times[-1]},bench,STOP\n")
    result = support.analyse(tmp_path, "energy", settings={"table": {"host": "rig"}})
    assert set(result.table("entities")["host"]) == set(result.table("spans")["host"]) == {"rig"}
    assert result.table("measures").filter(name="energy_joules")["value"].item() == pytest.approx(900)


def test_the_cpu_of_services_side_by_side_is_not_their_host_s(tmp_path):
    header = "time,host,service,cpu_percent,host_cpu_pct\n"
    rows = [(second, "a", *each, 55 + second) for second in range(11) for each in (("web", 10), ("db", 40))]
    rows += [(second, "b", "web", 5, 70) for second in range(11)]
    turns = [(second, "c", "load" if second < 6 else "train", 30, 30) for second in range(11)]
    files = {
        name: header + "".join(f"{at(t):%Y-%m-%dT%H:%M:%SZ},{','.join(map(str, rest))}\n" for t, *rest in own)
        for name, own in (("shared.csv", rows), ("turns.csv", turns))
    }
    series = load(tmp_path, files).table("signal_series")
    assert series.filter(quantity="node_cpu_percent")["host", "mean"].rows() == [
        ("a", 60),
        ("b", 70),
        ("c", 30),
    ]
    assert sorted(series.filter(quantity="cpu_percent")["mean"]) == [5, 10, 40]
