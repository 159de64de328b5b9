"""One fault stays one fault, and never passes for success."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import telemetry_assets
from telemetry_assets.analyses import energy
from telemetry_assets_tests import support
from telemetry_assets_tests.safety.driving import listed, watts
from telemetry_assets_tests.samples import meter, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    for name, power in (("hurt", 200), ("well", 300)):
        telemetry_assets.run(meter(root / "landing" / name, power), home=root)
    return root


@pytest.fixture
def two(stored, home):
    """A home with the experiments `hurt` and `well`."""
    shutil.copytree(stored, home.root, ignore=shutil.ignore_patterns("dagster"))
    return home


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def joules(home, name):
    return telemetry_assets.table("energy_totals", name, home=home.root).filter("counted")["joules"].sum()


def test_an_analysis_that_raises_keeps_its_tables_and_fails_the_run(two, call, monkeypatch):
    before = joules(two, "hurt")
    with monkeypatch.context() as patch:
        patch.setattr(energy, "find_meters", lambda *_: 1 / 0)
        status, _, errors = call("run", meter(two.root / "landing" / "hurt", 400))
    assert status == 1 and "energy" in errors and "ZeroDivisionError" in errors and "Traceback" not in errors
    assert joules(two, "hurt") == before
    assert "hurt is out of date" in call("sql", "select * from energy_totals")[2]
    assert listed(call)["hurt"]["state"] != "complete"
    profile = telemetry_assets.table("profile_metrics", "hurt", home=two.root)
    assert profile.filter(metric="platform_power_watts")["mean"].item() == pytest.approx(400)
    assert "ZeroDivisionError" in two.report("hurt").read_text()
    assert call("run", two.root / "landing" / "hurt")[0] == 0
    assert joules(two, "hurt") == pytest.approx(2 * before, rel=0.01)


DAMAGED = (
    "_experiments/hurt/state.json",
    "signals/hurt/data.parquet",
    "findings/hurt/data.parquet",
    "store.json",
)


@pytest.mark.parametrize(
    ("file", "repair"),
    [(file, "remove") for file in DAMAGED] + [(file, "run") for file in DAMAGED if "findings" not in file],
)
def test_a_damaged_file_is_named_spares_the_rest_and_is_repaired(two, call, file, repair):
    cut(two.root / "warehouse" / file)
    query = "select count(*) as n from signals, (select count(*) from findings) where experiment = 'well'"
    told = [call("list"), call("sql", query, "--format", "json")]
    assert [status for status, *_ in told] == [0, 0]
    assert json.loads(told[1][1]) == [{"n": 24}]
    assert file in str(told)
    assert watts(two, "well") == 300
    assert call(repair, two.root / "landing" / "hurt" if repair == "run" else "hurt")[0] == 0
    assert listed(call)["hurt"]["state"] == ("complete" if repair == "run" else "out of date")
    assert "damaged" not in str([call("list"), call("sql", query)])
    assert json.loads((two.root / "warehouse" / "store.json").read_text())["format_version"]


def test_a_damaged_table_is_named_in_python(two):
    cut(two.root / "warehouse" / "signals" / "hurt" / "data.parquet")
    with pytest.raises(telemetry_assets.TelemetryError, match=r"hurt/data\.parquet is damaged"):
        telemetry_assets.table("signals", "hurt", home=two.root)
    assert set(telemetry_assets.table("signals", home=two.root)["experiment"]) == {"well"}


def test_remove_works_where_nothing_can_be_written(two):
    def full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    done = support.telemetry(two.root, "remove", "hurt", preexec_fn=full_disk)
    assert done.returncode == 0 and "Traceback" not in done.stderr
    assert {path.parent.name for path in (two.root / "warehouse").rglob("*.parquet")} == {"well"}


def test_after_a_kill_readers_are_warned_of_mixed_tables(two, call, capsys):
    killed = [sys.executable, Path(__file__).with_name("killed_run.py"), "energy_totals"]
    folder = meter(two.root / "landing" / "hurt", 400)
    assert subprocess.run([*killed, "--home", two.root, "run", folder], check=False).returncode < 0
    status, _, errors = call("sql", "select * from energy_totals")
    assert status == 0 and "hurt is out of date" in errors and "well" not in errors
    for name in ("hurt", "well"):
        telemetry_assets.table("energy_totals", name, home=two.root)
        assert ("out of date" in capsys.readouterr().err) == (name == "hurt")


@pytest.mark.parametrize("buffered", ["", "1"])
def test_a_closed_pipe_leaves_the_exit_status_alone(two, buffered):
    write(two.root / "landing" / "hurt" / "bad.json", '{"status":"error","error":"timed out"}')
    reader, writer = os.pipe()
    os.close(reader)
    for arguments, expected in (
        (["compare", "hurt", "well", "--fail-on", "energy_joules=5%"], 1),
        (["run", two.root / "landing" / "hurt", "--strict"], 1),
        (["sql", "select * from range(10000000000)", "--format", "csv"], 0),
    ):
        environment = os.environ | {"PYTHONUNBUFFERED": buffered}
        done = subprocess.run(
            support.command(two.root, *arguments),
            stdout=writer,
            stderr=writer,
            env=environment,
            timeout=300,
            check=False,
        )
        assert done.returncode == expected, arguments
    os.close(writer)
