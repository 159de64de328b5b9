"""A total is never given, or passed by a gate, when it may lack a file, some time or a time zone."""

import json
import math
import zipfile
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import telemetry_assets
from telemetry_assets_tests import support

pytestmark = pytest.mark.slow

START = datetime(2025, 3, 3, tzinfo=UTC)
MINUTES = 360


def stamp(minute, zoned=True):
    """A time in UTC, or as a clock in Berlin shows it."""
    moment = START + timedelta(minutes=minute)
    return moment.isoformat() if zoned else f"{moment + timedelta(hours=1):%Y-%m-%dT%H:%M:%S}"


def wave(minute):
    return 50 + 40 * math.sin(minute / 20)


def readings(column, value, host="n1", zoned=True, minutes=range(MINUTES + 1)):
    rows = (f"{stamp(minute, zoned)},{host},{value(minute):.2f}\n" for minute in minutes)
    return f"time,host,{column}\n{''.join(rows)}"


def power(watts=100, **options):
    return readings("node power [W]", lambda minute: watts + wave(minute) / 100, **options)


def jobs(zoned):
    return f"job,node,start,end\n7,n1,{stamp(60, zoned)},{stamp(120, zoned)}\n"


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for file, content in files.items():
        (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture
def analyse(tmp_path):
    """Add files to one folder, run only some analyses, and give a reader of the tables."""
    return lambda files, *names: support.analyse(write(tmp_path / "site", files), *names or ["energy"]).table


@pytest.fixture
def run(tmp_path, call, home):
    """Write files, run them from the command line, and give a reader of the experiment's tables."""

    def run(name, files):
        status, _, errors = call("run", write(tmp_path / name, files))
        assert status == 0, errors
        return lambda table: telemetry_assets.table(table, name, home=str(home.root))

    return run


def measures(table):
    return dict(table("measures").select("name", "value").rows())


def limit(table, analysis):
    return table("coverage").filter(analysis=analysis)["reason"].item() or ""


def four_hosts(watts):
    return {f"n{n}.csv": power(watts, host=f"n{n}") for n in range(1, 5)}


@pytest.mark.parametrize(
    "damaged", [b"\x00\x01\x02\xff" * 50, power(130, host="n4")[:-20]], ids=["unreadable", "cut off"]
)
def test_a_total_that_may_lack_a_file_is_partial_and_fails_a_gate(run, call, home, damaged):
    whole = run("before", four_hosts(100))
    table = run("after", four_hosts(130) | {"n4.csv": damaged})
    assert measures(whole)["energy_joules"] == pytest.approx(400 * MINUTES * 60, rel=0.01)
    assert not whole("energy_totals")["partial"].any() and table("energy_totals")["partial"].all()
    assert measures(table).keys() & {"energy_joules", "energy_coverage_percent"} == set()
    assert measures(table)["partial_energy_joules"] > 0
    assert "n4.csv" in table("findings").filter(code="energy_partial")["message"].item()
    assert "The totals are partial" in home.report("after").read_text()
    for order in (("before", "after"), ("after", "before")):
        for rule in ("energy_joules=5%", "mean_power_watts=500%", "500%"):
            status, output, errors = call("compare", *order, "--fail-on", rule)
            assert status == 1 and "after is partial" in errors and "n4.csv" in errors
            assert "better" not in output
    assert call("compare", "before", "before", "--fail-on", "5%")[0] == 0


def test_every_analysis_marks_its_measures_when_a_file_is_missing(run, call, tmp_path):
    call("simulate", "render", tmp_path / "farm", "--hosts", 4, "--tasks-per-host", 6)
    table = run("farm", {"more.csv": b"\x00\x01\x02\xff" * 50})
    assert "partial_host_hours" in measures(table) and "host_hours" not in measures(table)
    assert table("measures")["partial_reason"].str.contains("more.csv").all(ignore_nulls=False)
    changes = json.loads(call("compare", "farm", "farm", "--format", "json")[1])
    assert {change["verdict"] for change in changes} == {"partial"}


def test_less_coverage_is_not_a_saving(run, call):
    run("before", {"n1.csv": power()})
    run("after", {"n1.csv": power(minutes=[m for m in range(MINUTES + 1) if not 100 < m < 130])})
    status, output, errors = call("compare", "before", "after", "--fail-on", "energy_joules=5%")
    assert status == 1 and "92%" in errors and "better" not in output


def test_a_gate_fails_on_a_side_that_failed(run, call, tmp_path):
    run("before", {"n1.csv": power()})
    run("after", {"n1.csv": power()})
    assert call("compare", "before", "after", "--fail-on", "5%")[0] == 0
    (tmp_path / "after" / "n1.csv").write_bytes(b"\x00\x01\x02\xff" * 50)
    assert call("run", tmp_path / "after")[0] == 1
    status, _, errors = call("compare", "before", "after", "--fail-on", "5%")
    assert status == 1 and "last good run" in errors
    assert call("compare", "before", "after")[0] == 0


@pytest.mark.parametrize(("hours", "coverage"), [(168, 100 * 6 / 168), (6, 100)])
def test_coverage_is_of_the_period_that_the_filter_asks_for(analyse, hours, coverage):
    settings = f"[filter]\nstart = {stamp(0)}\nend = {stamp(60 * hours)}\n"
    table = analyse({"n1.csv": power(), "experiment.toml": settings})
    assert measures(table)["energy_coverage_percent"] == pytest.approx(coverage)
    assert ("energy_joules" in measures(table)) == (coverage == 100)
    assert table("checks").filter(name="requested_period")["passed"].item() == (coverage == 100)


@pytest.mark.parametrize(("settings", "coverage"), [("", 100 * 6 / 168), (f"filter.start = {stamp(0)}", 100)])
def test_coverage_is_of_the_period_that_a_pull_asked_for(analyse, tmp_path, settings, coverage):
    period = {"start": stamp(MINUTES - 168 * 60), "end": stamp(MINUTES)}
    with zipfile.ZipFile(pulled := tmp_path / "pulled.zip", "w") as archive:
        receipt = {"url": "http://localhost:9090", "request": "any", "samples": 1, "complete": True}
        archive.comment = json.dumps(receipt | period).encode()
        archive.writestr("n1.csv", power())
    table = analyse({"prometheus.zip": pulled.read_bytes(), "experiment.toml": settings})
    assert measures(table)["energy_coverage_percent"] == pytest.approx(coverage)
    assert table("energy_totals")["coverage"].item() == pytest.approx(coverage / 100)
    assert ("energy_joules" in measures(table)) == (coverage == 100)


@pytest.mark.parametrize(("jobs_zoned", "meters_zoned"), [(False, True), (True, False), (False, False)])
def test_job_energy_is_withheld_where_it_depends_on_an_unstated_zone(analyse, jobs_zoned, meters_zoned):
    meter = readings("node power [W]", lambda minute: 500 if 60 <= minute <= 120 else 100, zoned=meters_zoned)
    table = analyse({"n1.csv": meter, "jobs.csv": jobs(jobs_zoned)})
    assert "energy_joules" in measures(table)
    if jobs_zoned != meters_zoned:
        assert table("job_energy")["joules"].count() == 0
        assert "`timezone`" in limit(table, "energy")
        table = analyse({"experiment.toml": 'timezone = "Europe/Berlin"'})
    assert table("job_energy").filter(job="7")["joules"].item() == pytest.approx(500 * 3600)
    assert "timezone" not in limit(table, "energy")


@pytest.mark.parametrize(("pods_zoned", "meters_zoned"), [(False, True), (True, False), (False, False)])
def test_pod_energy_is_withheld_where_it_depends_on_an_unstated_zone(analyse, pods_zoned, meters_zoned):
    def cores(pod, busy):
        return readings("pod,pod_cpu_cores", busy, host=f"n1,{pod}", zoned=pods_zoned)

    def peak(minute):
        return 60 <= minute < 120

    files = {
        "n1.csv": readings("node power [W]", lambda minute: 500 if peak(minute) else 100, zoned=meters_zoned),
        "batch.csv": cores("batch-0", peak),
        "web.csv": cores("web-0", lambda minute: not peak(minute)),
    }
    table = analyse(files)
    assert measures(table)["energy_joules"] == pytest.approx(3600 * (500 + 5 * 100))
    if pods_zoned != meters_zoned:
        assert table("pod_energy").is_empty()
        assert "energy per pod" in table("findings").filter(code="timezone_needed")["message"].item()
        assert "`timezone`" in limit(table, "energy")
        table = analyse({"experiment.toml": 'timezone = "Europe/Berlin"'})
    assert table("pod_energy").filter(pod="batch-0")["joules"].item() == pytest.approx(500 * 3600, rel=0.02)
    assert "timezone" not in limit(table, "energy")


@pytest.mark.parametrize("zoned", [True, False])
def test_series_are_matched_in_time_only_on_one_clock(analyse, zoned):
    files = {
        "power.csv": readings("node power [W]", lambda minute: 100 + 2 * wave(minute)),
        "cpu.csv": readings("node_cpu_percent", wave, zoned=zoned),
        "package.csv": readings("package power [W]", wave, zoned=zoned),
        "grid.csv": readings("carbon intensity [g/kWh]", wave, zoned=zoned, minutes=range(-120, 480)),
    }
    table = analyse(files, "energy", "drivers", "regimes", "profile")
    assert measures(table)["energy_coverage_percent"] == pytest.approx(100)
    platform = "platform_power_watts"
    given = {
        "carbon": "carbon_grams" in measures(table),
        "reconciliation": table("energy_reconciliation").height > 0,
        "drivers": table("energy_correlations").filter(target=platform).height > 0,
        "profile": table("profile_correlations").filter(other=platform, basis="reading").height > 0,
    }
    assert given == dict.fromkeys(given, zoned)
    for analysis in ("energy", "drivers", "regimes", "profile"):
        assert ("`timezone`" in limit(table, analysis)) != zoned


def test_one_meter_on_two_clocks_has_no_total(run, call):
    table = run("site", {"a.csv": power(), "b.csv": power(zoned=False)})
    assert "energy_joules" not in measures(table)
    assert "`timezone`" in table("findings").filter(code="energy_withheld")["advice"].item()
    run("before", {"a.csv": power()})
    status, _, errors = call("compare", "before", "site", "--fail-on", "5%")
    assert status == 1 and "No energy total is given" in errors


def test_machines_on_two_clocks_keep_their_total(analyse):
    table = analyse({"a.csv": power(), "b.csv": power(host="n2", zoned=False)})
    assert measures(table)["energy_joules"] == pytest.approx(200 * MINUTES * 60, rel=0.01)


@pytest.mark.parametrize("zoned", [True, False])
def test_tasks_take_gpu_readings_only_from_their_own_clock(analyse, zoned):
    events = (
        f"{stamp(10 * task + length, zoned)},n1,Render,{edge},t{task}\n"
        for task in range(12)
        for edge, length in (("START", 0), ("STOP", 9))
    )
    log = "timestamp,hostname,eventName,eventType,taskId\n" + "".join(events)
    table = analyse({"log.csv": log, "gpu.csv": readings("GPU Power [W]", wave)}, "render")
    tasks = table("render_tasks")
    assert tasks.select(pl.len(), pl.count("joules")).row(0) == (12, 12 * zoned)
    assert ("`timezone`" in limit(table, "render")) != zoned


@pytest.mark.parametrize("zoned", [True, False])
def test_a_gpu_is_matched_with_its_pods_and_its_own_load_only_on_one_clock(analyse, zoned):
    files = {
        "power.csv": readings("GPU Power [W]", wave, zoned=zoned),
        "load.csv": readings("GPU Utilization [%]", wave),
        "pods.csv": readings("pod,pod_cpu_cores", wave, host="n1,web-0"),
    }
    table = analyse(files, "efficiency", "pods")
    assert (table("gpu_efficiency").height > 0) == zoned
    assert ("gpu_power_watts" in table("pod_summary")["metric"]) == zoned
    for analysis in ("efficiency", "pods"):
        assert ("`timezone`" in limit(table, analysis)) != zoned


@pytest.mark.parametrize(("zone", "given"), [("", False), ('timezone = "Europe/Berlin"', True)])
def test_a_filter_with_no_zone_gives_no_total_of_zoned_readings(analyse, zone, given):
    table = analyse({"a.csv": power(), "experiment.toml": f"{zone}\nfilter.start = {stamp(60, False)}"})
    assert measures(table).get("energy_joules") == (
        pytest.approx(100 * 300 * 60, rel=0.01) if given else None
    )
    assert ("`timezone`" in limit(table, "energy")) != given
