"""Incidents through the product: the table, the findings, `telemetry explain`, and scheduled windows."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from telemetry_assets.report.publish import write_overview
from telemetry_assets.simulate import energy, pods
from telemetry_assets.storage import records
from telemetry_assets_tests import support

START = datetime(2026, 3, 2, tzinfo=UTC)


def write_hosts(folder, minutes=240, first=0, hog=range(0), memory=40):
    """Four hosts. Host h2 has the hog, and h1 the given memory use."""
    random = np.random.default_rng(first)
    folder.mkdir(exist_ok=True)
    rows = [
        (
            (START + timedelta(minutes=minute)).isoformat(),
            f"h{host}",
            random.normal(30, 2) + 50 * (host == 2 and minute in hog),
            random.normal(memory if host == 1 else 40, 0.3),
        )
        for minute in range(first, first + minutes)
        for host in range(4)
    ]
    names = ["time", "host", "node_cpu_percent", "node_memory_used_percent"]
    pl.DataFrame(rows, names, orient="row").write_csv(folder / "metrics.csv")
    return folder


def test_a_hog_is_stored_told_and_explained(tmp_path, home, call):
    result = support.analyse(write_hosts(tmp_path / "site", hog=range(120, 150)), "incidents", home=home)
    assert result.table("incidents").select(
        "entity", "metric", "start", "stop", "pattern", "rank"
    ).rows() == [
        (
            "h2",
            "node_cpu_percent",
            START + timedelta(hours=2),
            START + timedelta(minutes=150),
            "level_shift",
            1,
        )
    ]
    (finding,) = result.result("incidents").findings
    assert "from 2026-03-02 02:00 UTC, for 30 min" in finding.message
    assert (finding.members, finding.chart) == (("h2",), "incident-1")

    status, out, _ = call("explain", "site", "--start", "2026-03-02 02:00", "--format", "json")
    top, *others = json.loads(out)
    assert (status, top["rank"], top["entity"], top["metric"], len(others)) == (
        0,
        1,
        "h2",
        "node_cpu_percent",
        3,
    )
    assert (top["observed"], top["expected"]) == pytest.approx((80, 30), abs=3)
    status, _, error = call("explain", "site", "--start", "2026-04-01")
    assert status == 2 and "Its data runs from 2026-03-02T00:00:00Z" in error
    assert "No entity changed" in call("explain", "site", "--start", "2026-03-02 01:00")[2]


def test_too_short_a_history_gives_a_reason(tmp_path):
    coverage = support.analyse(write_hosts(tmp_path / "site", 20), "incidents").table("coverage")
    ran, reason = coverage.filter(analysis="incidents").select("ran", "reason").row(0)
    assert not ran and "the longest series has 20" in reason


@pytest.mark.slow
def test_the_preceding_windows_are_the_past_and_show_what_gets_worse(tmp_path, home):
    """The hog fills the whole of the last hour, so that window alone cannot show it."""
    for hour in range(3):
        name = f"site-2026-03-02T0{hour}00Z"
        folder = write_hosts(tmp_path / name, 60, 60 * hour, range(120, 180), memory=40 + 8 * hour)
        result = support.analyse(folder, "incidents", home=home)
    result.report()
    write_overview(home)
    hogs = result.table("incidents").filter(metric="node_cpu_percent")
    assert hogs.select("entity", "start").rows() == [("h2", START + timedelta(hours=2))]
    assert "aligned_grid@site-2026-03-02T0100Z" in records.read(home, name).assets["incidents"].inputs
    assert "On h1, memory used got worse from window to window" in home.overview.read_text()
    assert "On h0" not in home.overview.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planted", "patterns"), [("none", []), ("hog", ["level_shift"]), ("leak", ["drift"])]
)
def test_a_stray_process_is_found_among_slurm_jobs(tmp_path, planted, patterns):
    truth = energy.write(tmp_path / "site", incident=planted)
    found = support.analyse(tmp_path / "site", "incidents").table("incidents")
    assert found["pattern"].to_list() == patterns
    for entity, start in found.select("entity", pl.col("start").dt.epoch("s")).rows():
        assert (entity, start) == (truth.incident[0], pytest.approx(truth.incident[1], abs=600))


@pytest.mark.slow
def test_a_sweep_has_only_its_planted_incidents(tmp_path):
    truth = pods.write(tmp_path / "sweep", steps=120, dead_pod=True, slow_spell=True)
    found = support.analyse(tmp_path / "sweep", "incidents").table("incidents").filter(rank=1)
    assert sorted(found.select("entity", "pattern").rows()) == sorted(
        [(truth.straggler, "outlier"), (truth.dead_pod, "stopped"), (truth.slow_spell, "level_shift")]
    )


@pytest.mark.slow
def test_programs_that_run_in_turn_are_no_incident():
    result = support.analyse(support.recorded("node-exporter"), "incidents")
    assert result.result("incidents").ran and result.table("incidents").is_empty()
