"""The known figures of Newcastle University's 1,024-host render."""

import polars as pl
import pytest

from telemetry_assets_tests import support

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def render():
    return support.analyse(support.public("terascope"), "render", "profile")


def finding(render, code):
    return render.findings.row(by_predicate=pl.col("code") == code, named=True)


def measure(render, name):
    return render.table("measures").filter(name=name)["value"].item()


def test_counts_and_makespan(render):
    tasks = render.table("render_tasks")
    assert (
        render.table("files").filter(pl.col("file").str.contains("checkpoints"))["duplicates"].item() == 2470
    )
    assert (tasks.height, render.table("render_hosts").height) == (65_793, 1024)
    assert measure(render, "makespan_seconds") == pytest.approx(2925.388, abs=1e-6)
    assert dict(tasks["level"].value_counts().rows()) == {4: 1, 8: 256, 12: 65_536}


def test_phases(render):
    phases = render.table("render_phases")
    means = {
        "TotalRender": 42.6048,
        "Render": 41.2082,
        "Uploading": 1.3936,
        "Tiling": 0.9732,
        "Saving Config": 0.0025,
    }
    assert dict(phases.select("phase", "mean_seconds").rows()) == pytest.approx(means, abs=5e-5)
    assert phases.filter(phase="Tiling")["inside"].item() == "Uploading"
    assert phases["share"].sum() == pytest.approx(1)
    assert phases.sort("share")["phase"][-1] == "Render"


def test_the_longest_and_shortest_task(render):
    tasks = render.table("render_tasks").sort("seconds")
    longest = tasks.row(-1, named=True)
    assert longest["task"].startswith("ef15022d")
    assert [longest[name] for name in ("seconds", "level", "x", "y")] == pytest.approx([93.697, 8, 3, 7])
    assert tasks["seconds"][0] == pytest.approx(23.371)


@pytest.mark.parametrize(
    ("end", "pattern", "seconds", "tasks"),
    [(-1, "dcc19f48.*00000S$", 47.038776, 58), (0, "8b6a0eeb.*00000D$", 38.627915, 71)],
)
def test_the_slowest_and_fastest_host(render, end, pattern, seconds, tasks):
    hosts = render.table("render_hosts").sort("mean_seconds")
    assert hosts["host"].str.contains(pattern)[end]
    assert (hosts["mean_seconds"][end], hosts["tasks"][end]) == pytest.approx((seconds, tasks), abs=1e-6)


def test_two_groups_of_hosts(render):
    assert dict(render.table("render_hosts")["speed_group"].value_counts().rows()) == {
        "fast": 497,
        "slow": 527,
    }
    slow = finding(render, "slow_hosts")
    assert "527 of 1,024 hosts take 9.6% longer in Render" in slow["message"]
    assert slow["cost"] == pytest.approx(35, abs=1.5)


def test_serials_known_only_for_slow_hosts_prove_nothing(render):
    slow = finding(render, "slow_hosts")
    assert "serial" not in slow["advice"]
    assert "154 hosts with one on record are all slow" in slow["evidence"]


def test_upload_stalls(render):
    stalls = render.table("render_stalls").filter(phase="Uploading").sort("spans", descending=True)
    times = pl.col("start"), pl.col("last_start").dt.round("1s")
    windows = stalls.select("spans", *(time.dt.strftime("%T") for time in times)).head(2)
    assert windows.rows() == [(733, "07:42:09", "07:42:22"), (330, "07:43:00", "07:43:22")]
    assert finding(render, "phase_stall")["evidence"].startswith("1,130 of 65,793 took over 5 s.")


def test_gaps(render):
    assert measure(render, "task_gap_seconds") == pytest.approx(2.39, abs=0.005)
    assert "2.39 s" in finding(render, "scheduling_gaps")["message"]


def test_gpu_figures_say_that_they_are_partial(render):
    power = render.table("profile_metrics").row(
        by_predicate=pl.col("metric") == "gpu_power_watts", named=True
    )
    assert (power["samples"], power["entities"]) == (23_419, 154)
    assert power["mean"] == pytest.approx(98.777, abs=5e-4)
    assert render.table("render_tasks")["joules"].count() == 831
    assert "831 of 65,793" in finding(render, "gpu_idle_in_task")["message"]
    assert "831 of 65,793" in render.table("coverage").filter(analysis="render")["reason"].item()
