"""A fault at any point leaves whole tables, says so, and is repaired by the next run."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

import telemetry_assets
from telemetry_assets.analyses.registry import TABLES
from telemetry_assets.ingest import cache as parsing
from telemetry_assets.simulate import render
from telemetry_assets.storage import files, freshness, sql
from telemetry_assets.storage.warehouse import write_table
from telemetry_assets_tests import support
from telemetry_assets_tests.samples import meter, write

pytestmark = pytest.mark.slow


def run(folder, home):
    result = support.analyse(folder, home=home)
    result.report()
    return result


def tables(home, name="site"):
    return {table: home.warehouse.scan(table, name).collect() for table in TABLES}


def leftovers(home):
    return list(home.root.rglob(".partial-*"))


@pytest.fixture(scope="module")
def before_and_after(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected") / "site"
    return [tables(run(meter(folder, watts), None).home) for watts in (200, 300)]


@pytest.mark.parametrize("folder", ["raw_scrapes", "trials", "energy_totals", "reports"])
def test_a_kill_in_any_step_leaves_whole_tables_and_the_next_run_repairs_them(
    tmp_path, home, before_and_after, folder
):
    before, after = before_and_after
    run(meter(tmp_path / "site", 200), home)
    meter(tmp_path / "site", 300)
    killer = [
        sys.executable,
        support.CHECKOUT / "telemetry_assets_tests" / "safety" / "killed_run.py",
        folder,
    ]
    killed = subprocess.run([*killer, "--home", home.root, "run", tmp_path / "site"], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert leftovers(home)
    for name, frame in tables(home).items():
        assert frame.equals(before[name]) or frame.equals(after[name]), name
    assert freshness.status(home, "site").state == "out of date"
    # Until a table is replaced, the report still describes what is stored.
    untouched = all(frame.equals(before[name]) for name, frame in tables(home).items())
    assert untouched or "Out of date" in home.report("site").read_text()

    run(tmp_path / "site", home)
    assert [name for name, frame in tables(home).items() if not frame.equals(after[name])] == []
    assert freshness.status(home, "site").state == "complete"
    assert "Out of date" not in home.report("site").read_text()
    assert not leftovers(home)


def test_a_full_disk_keeps_the_last_good_tables_and_is_named(tmp_path, home, call, monkeypatch):
    run(meter(tmp_path / "site", 200), home)
    before, flush = tables(home), os.fsync

    def full_after_the_input_tables(descriptor):
        if "signals" in str(Path(f"/proc/self/fd/{descriptor}").readlink()):
            raise OSError(errno.ENOSPC, "No space left on device")
        flush(descriptor)

    monkeypatch.setattr(os, "fsync", full_after_the_input_tables)
    status, _, errors = call("run", meter(tmp_path / "site", 300))
    assert status == 1
    assert "is full" in errors and "Traceback" not in errors
    assert tables(home)["signals"].equals(before["signals"])
    assert not leftovers(home)
    assert "out of date" in call("list")[1]


def test_an_unreadable_rerun_fails_and_keeps_the_last_good_tables(tmp_path, home, call):
    run(meter(tmp_path / "site"), home)
    before = tables(home)
    write(
        tmp_path / "site" / "meter.csv", '{"status":"error","errorType":"timeout","error":"query timed out"}'
    )
    status, output, errors = call("run", tmp_path / "site")
    assert (status, output) == (1, "")
    assert "meter.csv" in errors and "query timed out" in errors and "Traceback" not in errors
    after = tables(home)
    assert [name for name in TABLES if not after[name].equals(before[name])] == ["checks"]
    assert after["checks"].filter(passed=False).select("name", "severity").rows() == [("readable", "error")]
    assert set(after["checks"]["name"]) == set(before["checks"]["name"]) - {"schema"}
    assert json.loads(call("list", "--format", "json")[1])[0]["state"] == "failed"
    assert "last run failed" in home.report("site").read_text()


def test_a_reader_that_breaks_the_schema_blocks_the_run(tmp_path, call, monkeypatch):
    read = parsing.read_file
    monkeypatch.setattr(
        parsing,
        "read_file",
        lambda *given: (replace(p, samples=p.samples.drop("time")) for p in read(*given)),
    )
    status, _, errors = call("run", meter(tmp_path / "site"))
    assert status == 1 and "meter.csv" in errors
    assert call("sql", "select name from checks where not passed", "--format", "csv")[1] == "name\nschema\n"


def test_a_file_that_changes_while_it_is_read_is_read_again(tmp_path, home, monkeypatch):
    read, changes = parsing.read_file, [300]

    def read_then_change(*given):
        yield from read(*given)
        if changes:
            meter(tmp_path / "site", changes.pop(), rows=15)

    monkeypatch.setattr(parsing, "read_file", read_then_change)
    power = run(meter(tmp_path / "site", 200), home).table("signals").filter(metric="platform_power_watts")
    assert (power.height, power["value"].mean()) == (15, 300)
    assert "has changed" in freshness.status(home, "site").why


def test_adding_a_trial_parses_no_other_file_again(tmp_path, home, monkeypatch):
    support.load(meter(tmp_path / "site" / "a_1").parent, home=home)
    read, names = parsing.read_file, []
    monkeypatch.setattr(
        parsing, "read_file", lambda path, name, *rest: names.append(name) or read(path, name, *rest)
    )
    result = support.load(meter(tmp_path / "site" / "a_2", 300).parent, home=home)
    assert names == ["a_2/meter.csv"]
    assert result.table("trials")["trial"].to_list() == ["a_1", "a_2"]
    support.load(tmp_path / "site", {"timezone": "Asia/Tokyo"}, home=home)
    assert len(names) == 3


def test_a_query_during_writes_sees_one_whole_table(tmp_path, home):
    support.load(meter(tmp_path / "site"), home=home)
    rejects, stop = TABLES["rejects"], threading.Event()
    versions = [
        pl.DataFrame({"file": "f", "line": range(rows), "reason": "r", "trial": "t"}) for rows in (10, 50_000)
    ]

    def replace_rejects(rows):
        with files.replacing(home.warehouse.path("rejects", "site")) as file:
            write_table(file, rejects, "site", rows, "any")

    def keep_writing():
        while not stop.is_set():
            for version in versions:
                replace_rejects(version)

    replace_rejects(versions[0])
    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        seen = set()
        for _ in range(60):
            with sql.select(home, "select count(*), sum(line) from rejects") as cursor:
                seen.add(cursor.fetchone())
            lines = telemetry_assets.table("rejects", "site", home=home.root)["line"]
            seen.add((len(lines), lines.sum()))
    finally:
        stop.set()
        writer.join()
    assert seen <= {(10, 45), (50_000, 1_249_975_000)}


def test_two_runs_of_one_experiment_at_once_both_succeed(tmp_path, home, before_and_after):
    command = support.command(home.root, "run", meter(tmp_path / "site"))
    runs = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    errors = [process.communicate(timeout=300)[1] for process in runs]
    assert [process.returncode for process in runs] == [0, 0], errors
    assert [name for name, frame in tables(home).items() if not frame.equals(before_and_after[0][name])] == []
    assert freshness.status(home, "site").state == "complete"


def test_the_same_input_gives_the_same_tables(tmp_path):
    render.write(tmp_path / "site", hosts=8)
    first, second = (tables(support.analyse(tmp_path / "site").home) for _ in range(2))
    assert [name for name in TABLES if not first[name].equals(second[name])] == []
