import json
import os
import shutil
import subprocess
import sys

import pytest

import telemetry_assets
from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import support
from telemetry_assets_tests.samples import meter, write

pytestmark = pytest.mark.history


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """A folder with `site`, and a `home` that holds its tables."""
    folder = tmp_path_factory.mktemp("loaded")
    support.load(meter(folder / "site"), home=folder / "home")
    return folder


def rows(call, query):
    status, output, errors = call("sql", query, "--format", "json")
    assert status == 0, errors
    return json.loads(output)


@pytest.mark.slow
def test_a_run_is_listed_queried_rerun_with_its_settings_and_removed(tmp_path, home, call):
    name = "Zürich 東京 [a]'s *"
    folder = meter(tmp_path / name)
    given = (folder / "meter.csv").read_bytes()
    status, output, _ = call("run", folder, "--set", "grid.step=2m", "--strict")
    assert status == 0 and str(home.report(name)) in output
    assert [(row["experiment"], row["state"]) for row in json.loads(call("list", "--format", "json")[1])] == [
        (name, "complete")
    ]
    cells = "select experiment, count(*) as cells from aligned_grid where metric = 'node_load1' group by 1"
    assert rows(call, cells) == [{"experiment": name, "cells": 7}]
    assert name.replace("'", "&#39;") in home.overview.read_text()

    write(folder / "more.json", '{"status":"error","error":"timed out"}')
    assert "has changed since it was read" in call("list")[1]
    status, _, errors = call("run", folder, "--strict")
    assert status == 1 and "skipped_files" in errors

    assert call("remove", name)[0] == 0
    assert json.loads(call("list", "--format", "json")[1]) == []
    assert not list((home.root / "warehouse").rglob("*.parquet")) and not home.report(name).exists()
    assert (folder / "meter.csv").read_bytes() == given
    with open_instance(home) as instance:
        assert instance.get_dynamic_partitions("experiments") == []


def test_remove_leaves_landed_files(home, call):
    folder = meter(home.root / "landing" / "site")
    support.load(folder, home=home)
    assert call("remove", "site")[0] == 0
    assert (folder / "meter.csv").exists()
    assert call("remove", "other")[0] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere"], "does not exist"),
        (["run", "{}", "--name", "../up"], "cannot name an experiment"),
        (["run", "{}", "--set", "grid.stp=1m"], 'Did you mean "grid.step"'),
        (["run", "{}", "--set", "fast"], "key=value"),
        (["run", "{}", "--config", "nowhere.toml"], "not a file"),
        (["remove", ".."], "cannot name an experiment"),
        (["simulate", "render", "{}"], "not empty"),
        (["dance"], "No such command"),
    ],
)
def test_a_wrong_call_exits_2_with_the_cause_and_stores_nothing(tmp_path, home, call, arguments, message):
    folder = meter(tmp_path / "site")
    status, output, errors = call(*(word.format(folder) for word in arguments))
    assert (status, output) == (2, "")
    assert message in errors
    assert not list(home.root.rglob("input.json"))


@pytest.mark.parametrize(
    "query",
    [
        "copy (select 1) to '{}/out.csv'",
        "select 1; copy (select 1) to '{}/out.csv'",
        "attach '{}/out.db'",
        "export database '{}/out'",
        "drop view signals",
        "set enable_external_access = true",
        "select * from read_text('{}/site/meter.csv')",
        "from enable_logging(storage = 'file', storage_path = '{}/home/warehouse/out')",
    ],
)
def test_sql_reads_the_tables_and_nothing_else_and_never_writes(tmp_path, loaded, call, query):
    shutil.copytree(loaded, tmp_path, dirs_exist_ok=True)
    assert call("sql", query.format(tmp_path))[0] in (1, 2)
    assert not list(tmp_path.rglob("out*"))
    assert rows(call, "select count(*) as n from signals") == [{"n": 24}]


def test_sql_output_is_plain_data(tmp_path, home, call):
    support.load(meter(tmp_path / "site", host="=1+1"), home=home)
    assert call("sql", "select entity, -1 as n from entities", "--format", "csv")[1] == "entity,n\n'=1+1,-1\n"
    (row,) = rows(call, "select min(time) as t, sum(samples) as s, 'nan'::double as x from aligned_grid")
    assert row == {"t": "2025-06-15T15:07:00+00:00", "s": 24, "x": None}
    assert {"name": "checks"} in rows(call, "show tables")
    status, _, errors = call("sql", "select * from signal")
    assert status == 1 and "signals" in errors


def test_a_newer_store_is_refused(tmp_path, home, call):
    write(home.root / "warehouse" / "store.json", '{"format_version": 99}')
    for arguments in (["list"], ["sql", "select 1"], ["run", meter(tmp_path / "site")]):
        status, _, errors = call(*arguments)
        assert status == 1 and "Upgrade" in errors


@pytest.mark.parametrize("arguments", [["--help"], ["sql", "select 1"], ["list"]])
def test_quick_commands_import_nothing_heavy(home, arguments):
    command = support.command(home.root, *arguments)
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *command[1:]], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "telemetry_assets.cli" in imported
    assert not imported & {"dagster", "polars", "sklearn", "scipy"}


def test_the_home_is_the_flag_else_the_variable_else_the_checkouts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Home().root.name == "telemetry-assets"
    (tmp_path / "data" / "landing").mkdir(parents=True)
    assert Home().root == tmp_path / "data"
    monkeypatch.setenv("TELEMETRY_HOME", "set")
    assert (Home().root.name, Home("given").root.name) == ("set", "given")


def test_the_home_may_follow_the_command_and_the_last_one_wins(tmp_path, call):
    assert str(tmp_path / "later") in call("list", "--home", tmp_path / "later")[2]
    assert call("simulate", "--home", tmp_path, "hpc", "--help")[0] == 0


def test_a_query_may_start_with_a_comment(call):
    assert call("sql", "-- the answer\nselect 1 as n", "--format", "csv")[:2] == (0, "n\n1\n")


def test_blas_gets_one_thread_except_in_a_recorded_command(call, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert call("record", "--no-run", "--", "sh", "-c", 'test -z "$OMP_NUM_THREADS"')[0] == 0
    assert call("list")[0] == 0
    assert os.environ["OMP_NUM_THREADS"] == "1"


def test_an_interrupt_exits_with_130(call, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("telemetry_assets.cli.list.statuses", interrupted)
    assert call("list") == (130, "", "telemetry: interrupted.\n")


def test_the_python_interface_runs_and_reads(tmp_path, home):
    name = telemetry_assets.run(meter(tmp_path / "site"), settings={"grid": {"step": "1h"}}, home=home.root)
    assert telemetry_assets.table("aligned_grid", name, home=home.root)["samples"].to_list() == [12, 12]
    assert telemetry_assets.table("render_tasks", home=home.root).schema["seconds"].is_float()
    with pytest.raises(telemetry_assets.TelemetryError, match="signals"):
        telemetry_assets.table("signal", home=home.root)
