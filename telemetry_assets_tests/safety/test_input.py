"""Under default settings, input is never misread, dropped or exposed without a word."""

import json
import os
import shutil

import polars as pl
import pytest

import telemetry_assets

# Each test runs every analysis, most of them twice.
pytestmark = pytest.mark.slow

START = 1_740_960_000


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def power(*hosts, minutes=10):
    rows = (f"{START + 60 * n},{host},{100 + n + len(host)}\n" for host in hosts for n in range(minutes))
    return "timestamp,host,power [W]\n" + "".join(rows)


def scrapes(folder, interval):
    for n in range(30):
        write(folder, {f"s{n}.prom": f'# TYPE node_load1 gauge\nnode_load1{{host="a"}} {n}\n'})
        os.utime(folder / f"s{n}.prom", (START + interval * n,) * 2)
    return folder


def table(home, name):
    return telemetry_assets.table(name, "site", home=home.root)


def warning(home, name):
    ((passed, detail),) = table(home, "checks").filter(name=name).select("passed", "detail").rows()
    return None if passed else detail


def stored_tables(home):
    paths = home.root.glob("warehouse/*/site/*.parquet")
    return {path: path.read_bytes() for path in paths if path.parts[-3] != "checks"}


@pytest.fixture
def site(home):
    return home.root / "landing" / "site"


def test_times_taken_from_files_are_announced_and_survive_a_copy(call, home, site, tmp_path):
    assert call("run", scrapes(site, 60))[0] == 0
    assert "modification time" in warning(home, "clocks")
    copy = shutil.copytree(home.root, tmp_path / "copy", copy_function=shutil.copy)
    shutil.rmtree(copy / "cache")
    telemetry_assets.run(copy / "landing" / "site", home=copy)
    assert telemetry_assets.table("trials", "site", home=copy)["seconds"].to_list() == [29 * 60]


def test_scrapes_that_were_copied_before_their_first_run_are_refused(call, site):
    status, output, errors = call("run", scrapes(site, 0.001))
    assert status == 1 and "time in its name" in " ".join((output + errors).split())


def test_scrapes_whose_times_only_the_tables_hold_are_not_replaced(call, home, site):
    call("run", write(scrapes(site, 60), {"a.csv": power("a")}))
    before = stored_tables(home)
    next(home.root.rglob("ingest_result.json")).write_text("{")
    assert call("run", scrapes(site, 0.001))[0] == 1
    assert stored_tables(home) == before


def test_a_line_without_a_time_takes_that_of_its_own_scrape(call, home, site):
    text = '# TYPE a gauge\na{{host="a"}} 1 {0}000\nb{{host="a"}} {0}\n'
    call("run", write(site, {f"s{n}.prom": text.format(START + 60 * n) for n in range(3)}))
    readings = table(home, "raw_scrapes").filter(pl.col("value") > 1)
    assert readings["time"].dt.epoch("s").to_list() == [START, START + 60, START + 120]


def transposed(cell):
    return f"machine,{START},{START + 3600},{START + 7200}\na,{cell},{cell},{cell}\n"


@pytest.mark.parametrize(("cell", "unit"), [(300, "Wh"), (0.3, "kWh"), (1_080_000, "J")])
def test_the_only_plausible_unit_is_assumed_and_a_check_says_so(call, home, site, cell, unit):
    call("run", write(site, {"wall.csv": transposed(cell)}))
    assert table(home, "energy_totals")["kwh"].to_list() == pytest.approx([0.9])
    assert f"read as {unit}," in warning(home, "assumptions")


def test_a_table_that_is_plausible_in_two_units_waits_for_the_setting(call, home, site):
    status, output, errors = call("run", write(site, {"wall.csv": transposed(6)}))
    assert status == 1 and "energy.interval_unit" in output + errors
    call("run", site, "--set", "energy.interval_unit=kWh")
    assert table(home, "energy_totals")["kwh"].to_list() == pytest.approx([18])
    assert not warning(home, "assumptions")


def test_a_file_that_may_hold_readings_warns_and_other_matter_does_not(call, home, site):
    quiet = ["README.md", "LICENSE-MIT", "notes.txt", "plot.png", "plot.png.part", "job.sh", "a.csv~"]
    write(site, {"a.csv": power("a"), "a.csv~": power("a")} | dict.fromkeys(quiet, "Some words.\n"))
    assert call("run", site, "--strict")[0] == 0
    lost = ["b.csv.part", "c.csv.crdownload", "license_server.log", "node_info.txt"]
    write(site, dict.fromkeys(lost, b"\x00\x01\x02\x03" * 50))
    assert call("run", site, "--strict")[0] == 1
    assert table(home, "files").filter(status="skipped")["file"].sort().to_list() == lost


def test_rows_that_no_column_tells_apart_make_the_input_incomplete(call, home, site):
    rows = "".join(f"{START + 60 * n},a,{watts + n / 7}\n" for n in range(10) for watts in (100, 300))
    call("run", write(site, {"a.csv": "timestamp,host,power [W]\n" + rows}))
    assert "only the lowest is kept" in warning(home, "complete_input")


def test_a_point_between_semicolons_is_not_taken_for_a_decimal_mark(call, home, site):
    text = f"timestamp;host;power [W]\n{START};a;1.234\n{START + 60};a;1.250\n"
    status, output, errors = call("run", write(site, {"a.csv": text}))
    assert status == 1 and "decimal_mark" in output + errors
    call("run", site, "--set", "decimal_mark=,")
    assert table(home, "raw_scrapes")["value"].to_list() == [1234, 1250]


def test_credentials_reach_no_stored_file_and_no_output(call, home, tmp_path):
    url = "https://bob:hunter2@host/?token=hunter2&page=2"
    labels = {
        "target": url,
        "odd": "postgres://bob:x/hunter2#@db:5432/main",
        "dsn": "bob:hunter2@tcp(db:3306)/main",
        "nested": "/probe?target=https%3A%2F%2Fbob%3Ahunter2%40host",
        "command": "serve --api-key hunter2 --password=hunter2",
        "password": 'a"hunter2',
    }
    kept = {"image": "app:1.2@sha256:ab12", "slot": "slot1@n1", "args": "max_token=128", "token": "input"}
    result = [
        {"metric": {"__name__": "probe", **labels, **kept}, "values": [[START, "1"], [START + 60, "2"]]}
    ]
    reply = {"status": "success", "warnings": [url], "data": {"resultType": "matrix", "result": result}}
    files = {
        "reply.json": json.dumps(reply),
        "error.json": json.dumps({"status": "error", "errorType": "bad_data", "error": url}),
        "wide.csv": f"timestamp,host,{url}\n{START},a,1\n{START + 60},a,2\n{START + 120},a,x\n",
        "jobs.csv": f"job,name,node,start,stop,account\n1,{url},a,{START},{START + 60},{url}\n",
        "log.csv": f"timestamp,host,task,event,type\n{START},a,{url},Render,START\n",
    }
    folder = write(tmp_path / "site", files)
    status, *printed = call("run", folder)
    assert status == 0 and "hunter2" not in "".join(printed)
    for path in filter(os.path.isfile, home.root.rglob("*")):
        is_table = path.suffix == ".parquet"
        content = pl.read_parquet(path).write_json().encode() if is_table else path.read_bytes()
        assert b"hunter2" not in content, path
    stored = json.loads(table(home, "raw_series").filter(name="probe")["labels"].item())
    assert stored["target"] == "https://host/?token=***&page=2" and kept.items() <= stored.items()


@pytest.mark.parametrize(
    ("files", "setting"),
    [
        ({"b.csv": power("b", "c", "d", "e")}, "limits.series=3"),
        ({"b.csv": power("b", "c"), "d.csv": power("d", "e")}, "limits.series=3"),
        ({"b.csv": power("b", minutes=100)}, "limits.grid_cells=100"),
    ],
)
def test_a_limit_refuses_before_any_table_is_replaced(call, home, site, files, setting):
    assert call("run", write(site, {"a.csv": power("a")}), "--set", setting)[0] == 0
    before = stored_tables(home)
    status, output, errors = call("run", write(site, files), "--set", setting)
    assert status == 1 and setting.partition("=")[0] in output + errors
    assert before and stored_tables(home) == before


def test_a_check_with_nothing_to_check_gives_no_result(call, home, site):
    call("run", write(site, {"a.csv": power("a")}))
    assert {"unpaired_spans", "series_count"} & set(table(home, "checks")["name"]) == {"series_count"}
    log = f"timestamp,host,task,event,type\n{START},a,1,Render,START\n{START + 9},a,1,Render,STOP\n"
    assert call("run", write(site, {"a.csv": log}))[0] == 0
    assert {"unpaired_spans", "series_count"} & set(table(home, "checks")["name"]) == {"unpaired_spans"}


def test_a_long_silence_does_not_count_against_the_grid(call, site):
    late = f"{START + 30 * 86_400},a,100\n"
    assert call("run", write(site, {"a.csv": power("a") + late}), "--set", "limits.grid_cells=30")[0] == 0


def test_a_damaged_cache_file_is_parsed_again(call, home, site):
    call("run", write(site, {"a.csv": power("a")}))
    before = table(home, "raw_scrapes")
    cached = [path for path in (home.root / "cache").rglob("parsed/*") if path.is_file()]
    assert len(cached) == 2
    for path in cached:
        content = path.read_bytes()
        path.write_bytes(content[:100] + bytes(len(content) - 200) + content[-100:])
        assert call("run", site)[0] == 0
        assert table(home, "raw_scrapes").equals(before)
