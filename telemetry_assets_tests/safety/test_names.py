"""A name belongs to one source, and nothing unattended replaces what it holds."""

import shutil
import subprocess

import pytest

import telemetry_assets
from telemetry_assets_tests import support
from telemetry_assets_tests.safety.driving import files_settle, listed, materialize, night_passes, watts
from telemetry_assets_tests.samples import meter

pytestmark = [pytest.mark.slow, pytest.mark.history]


def test_nothing_unattended_reads_a_folder_outside_landing_again(tmp_path, home, call):
    assert call("run", meter(tmp_path / "out", 200), "--name", "monday")[0] == 0
    meter(tmp_path / "out", 300)
    (home.root / "warehouse" / "energy_totals" / "monday" / "data.parquet").unlink()
    night_passes(home)
    assert watts(home, "monday") == 200
    assert "has changed" in listed(call)["monday"]["note"]
    assert call("run", tmp_path / "out", "--name", "monday")[0] == 0
    assert watts(home, "monday") == 300


def test_a_second_source_of_the_same_name_is_refused_until_it_may_replace(tmp_path, home, call):
    assert call("run", meter(tmp_path / "monday" / "results", 200), "--set", "filter.hosts=node1")[0] == 0
    tuesday = meter(tmp_path / "tuesday" / "results", 300, host="node2")
    status, output, errors = call("run", tuesday)
    assert (status, output) == (2, "")
    assert "monday" in errors and "--name" in errors and "--replace" in errors
    with pytest.raises(telemetry_assets.TelemetryError, match="monday"):
        telemetry_assets.run(tuesday, home=home.root)
    assert watts(home, "results") == 200
    assert call("run", tuesday, "--replace")[0] == 0
    assert watts(home, "results") == 300


def test_a_source_that_gave_no_results_holds_no_name(tmp_path, home, call):
    (tmp_path / "typo" / "results").mkdir(parents=True)
    assert call("run", tmp_path / "typo" / "results")[0] == 1
    assert call("run", meter(tmp_path / "results"))[0] == 0


def test_of_two_sources_that_ask_for_one_name_at_once_one_is_refused(tmp_path, home):
    commands = {
        power: support.command(home.root, "run", meter(tmp_path / str(power) / "results", power))
        for power in (200, 300)
    }
    runs = {
        power: subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        for power, command in commands.items()
    }
    for run in runs.values():
        run.communicate(timeout=300)
    ended = {run.returncode: power for power, run in runs.items()}
    assert set(ended) == {0, 2}
    assert watts(home, "results") == ended[0]


def test_a_folder_that_lands_does_not_take_the_name_of_an_earlier_run(tmp_path, home, call):
    assert call("run", meter(tmp_path / "results", 200), "--set", "filter.hosts=node1")[0] == 0
    landed = meter(home.root / "landing" / "results", 300, host="node2")
    assert files_settle(home) + night_passes(home) == []
    assert "--name or --replace" in call("list")[2]
    assert call("run", landed)[0] == 2
    assert call("run", landed, "--name", "newer")[0] == 0
    assert (watts(home, "results"), watts(home, "newer"), call("list")[2]) == (200, 300, "")


def test_two_entries_of_landing_never_share_or_swap_a_name(tmp_path, home, call):
    landing = home.root / "landing"
    landing.mkdir(parents=True)
    shutil.move(meter(tmp_path, 200) / "meter.csv", landing / "a.csv")
    assert files_settle(home) == ["a"]
    meter(landing / "a", 300)
    assert files_settle(home) == ["a-2"]
    (landing / "a.csv").unlink()
    assert files_settle(home) + night_passes(home) == []
    assert (watts(home, "a"), watts(home, "a-2")) == (200, 300)


def test_results_stand_when_the_source_is_gone(tmp_path, home, call):
    assert call("run", meter(tmp_path / "site"))[0] == 0
    checks = telemetry_assets.table("checks", "site", home=home.root)
    shutil.rmtree(tmp_path / "site")
    materialize(home, "site")
    assert listed(call)["site"]["state"] == "complete"
    assert telemetry_assets.table("checks", "site", home=home.root).equals(checks)
    assert watts(home, "site") == 200


def test_no_experiment_takes_the_overviews_name(tmp_path, home, call):
    status, _, errors = call("run", meter(tmp_path / "site"), "--name", "index.html")
    assert status == 2 and "cannot name an experiment" in errors
    assert call("run", meter(tmp_path / "index.html"))[0] == 0
    assert "index_html" in (home.root / "reports" / "index.html").read_text()
