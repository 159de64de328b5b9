"""The whole analysis, from files."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from telemetry_assets.analyses.render import ANALYSIS
from telemetry_assets.simulate import render as simulator
from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.render.farms import farm, write_gpus, write_log


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    return simulator.write(folder), support.analyse(folder, "render"), folder


def finding(result, code):
    return result.findings.row(by_predicate=pl.col("code") == code, named=True)


def limits(result):
    return result.table("coverage").filter(analysis="render")["reason"].item()


def test_the_planted_slow_hosts_and_their_serials_are_found(planted):
    truth, result, _ = planted
    assert tuple(result.table("render_hosts").filter(speed_group="slow")["host"]) == truth.slow_hosts
    assert f"serial starting {truth.slow_serial_prefix}" in finding(result, "slow_hosts")["advice"]


def test_the_planted_stall_is_found(planted):
    truth, result, _ = planted
    (stall,) = result.table("render_stalls").rows(named=True)
    assert (stall["phase"], stall["spans"]) == ("Uploading", truth.stalled_uploads)
    assert truth.stall_start <= stall["start"] < stall["last_start"] <= truth.stall_stop


def test_nothing_planted_is_nothing_found(tmp_path):
    simulator.write(tmp_path, slow_share=0, stall_seconds=0, gpu_share=0)
    result = support.analyse(tmp_path, "render")
    assert not {"slow_hosts", "phase_stall", "scheduling_stall"} & set(result.findings["code"])
    assert result.table("render_hosts")["speed_group"].count() == 0
    assert result.table("render_tasks")["joules"].count() == 0


def test_energy_per_task_equals_a_plain_interval_join(planted):
    truth, result, folder = planted
    tasks = result.table("render_tasks")
    readings = pl.read_csv(folder / "gpu.csv", try_parse_dates=True)
    expected = (
        tasks.join(readings, left_on="host", right_on="hostname")
        .filter(pl.col("timestamp").is_between("start", "stop"))
        .group_by("task")
        .agg(
            mean_power_watts=pl.col("powerDrawWatt").mean(),
            mean_utilization_percent=pl.col("gpuUtilPerc").mean(),
            joules=pl.col("powerDrawWatt").mean() * pl.col("seconds").first(),
        )
    )
    assert expected.height == truth.tasks
    assert_frame_equal(tasks.select(expected.columns), expected, check_row_order=False)


def test_the_scene_load_shows_as_an_idle_gpu(planted):
    _, result, _ = planted
    assert result.table("render_tasks")["gpu_idle_seconds"].median() == pytest.approx(9, abs=1)
    assert "before the GPU starts work" in finding(result, "gpu_idle_in_task")["message"]


def test_every_question_has_a_chart_and_every_finding_points_to_one(planted):
    result = planted[1].result("render")
    charts = [block.id for block in result.blocks if hasattr(block, "figure")]
    assert len(charts) == len(set(charts))
    assert set(charts) >= {
        *("lengths-0", "time-budget", "gpu-correlations", "fit-gpu_power_watts", "host-ends"),
        *("hosts-gpu_temperature_celsius", "host-tasks", "levels", "map-seconds-0", "task-joules"),
        *(f"map-mean_{name}-0" for name in ("power_watts", "utilization_percent", "memory_activity_percent")),
        *(finding.chart for finding in result.findings),
    }


def test_the_same_input_gives_the_same_tables(planted):
    _, first, folder = planted
    second = support.analyse(folder, "render")
    for table in ("findings", *(table.name for table in ANALYSIS.tables)):
        assert_frame_equal(first.table(table), second.table(table), check_exact=True)


def test_two_seeds_differ_by_no_more_than_their_errors_allow(planted, tmp_path):
    simulator.write(tmp_path, seed=1)
    measures = (
        planted[1]
        .table("measures")
        .join(support.analyse(tmp_path, "render").table("measures"), on=("name", "subject"))
    )
    error = (pl.col("standard_error") ** 2 + pl.col("standard_error_right") ** 2).sqrt()
    judged = measures.drop_nulls("standard_error")
    assert judged.height >= 8
    assert judged.filter((pl.col("value") - pl.col("value_right")).abs() > 3 * error + 1e-4).is_empty()


def test_each_trial_is_judged_on_its_own(tmp_path):
    truth = simulator.write(tmp_path / "before", hosts=16, tasks_per_host=36, gpu_share=0)
    simulator.write(tmp_path / "after", hosts=16, tasks_per_host=36, gpu_share=0, slow_share=0)
    result = support.analyse(tmp_path, "render")
    slow = result.table("render_hosts").filter(speed_group="slow")
    assert (set(slow["trial"]), tuple(slow["host"])) == ({"before"}, truth.slow_hosts)
    assert finding(result, "slow_hosts")["trial"] == "before"
    assert result.table("render_phases").height == 10


def test_a_bare_log_with_its_own_phase_names_is_enough(tmp_path):
    result = support.analyse(write_log(tmp_path, farm([30] * 200, hosts=4, gap=5)), "render")
    means = dict(result.table("render_phases").select("phase", "mean_seconds").rows())
    assert means == pytest.approx({"fetch": 0.5, "solve": 30, "store": 1}, rel=0.01)
    assert finding(result, "scheduling_gaps")["cost"] == pytest.approx(196 * 5 / 3600, rel=1e-3)
    assert "Maps need" in limits(result)


def test_hosts_that_run_two_tasks_at_once_are_slow_with_low_confidence(tmp_path):
    slots = farm([30] * 400, hosts=10, pace=[1] * 6 + [1.6] * 4)
    rows = [({"box007": "box006", "box009": "box008"}.get(host, host), *rest) for host, *rest in slots]
    slow = finding(support.analyse(write_log(tmp_path, rows), "render"), "slow_hosts")
    assert (slow["subject"], slow["confidence"]) == ("2 hosts", "low")


def test_one_long_task_at_the_end_is_an_idle_tail(tmp_path):
    rows = farm([30] * 80 + [900], hosts=8, gap=0)
    ends = {host: stop for host, *_, stop in rows}.values()
    result = support.analyse(write_log(tmp_path, rows), "render")
    assert result.findings["code"].to_list() == ["idle_tail"]
    assert finding(result, "idle_tail")["cost"] == pytest.approx(
        sum(max(ends) - end for end in ends) / 3600, rel=1e-4
    )


def test_a_host_s_gpus_add_up_and_its_tasks_share_them(tmp_path):
    rows = [
        ("a", "j", "alone", "work", 0, 10),
        ("a", "j", "one", "work", 20, 30),
        ("a", "j", "two", "work", 20, 30),
    ]
    readings = [(second + 0.5, "a", gpu, 100 * gpu, 90) for second in range(30) for gpu in (1, 2)]
    result = support.analyse(write_gpus(write_log(tmp_path, rows), readings), "render")
    tasks = result.table("render_tasks").select("task", "mean_power_watts", "joules")
    assert tasks.rows() == [("alone", 300, 3000), ("one", 300, 1500), ("two", 300, 1500)]
    assert "gpu_idle_in_task" not in result.findings["code"]


def test_a_task_that_readings_do_not_cover_has_no_energy(tmp_path):
    rows = [("a", "j", name, "work", 20 * n, 20 * n + 19) for n, name in enumerate(("whole", "part", "none"))]
    result = support.analyse(
        write_gpus(write_log(tmp_path, rows), [(s, "a", 1, 100, 90) for s in range(25)]), "render"
    )
    tasks = result.table("render_tasks").select("mean_power_watts", "joules")
    assert tasks.rows() == [(100, 1900), (100, None), (None, None)]
    assert "1 of 3 tasks" in limits(result)


def test_two_loggers_on_one_gpu_give_its_energy_once(tmp_path):
    readings = [(2 * step + lag, "a", 1, 100, 90) for step in range(20) for lag in (0, 0.01)]
    write_gpus(write_log(tmp_path, [("a", "j", "t", "work", 1, 31)]), readings)
    assert support.analyse(tmp_path, "render").table("render_tasks")["joules"].to_list() == [3000]


@pytest.mark.parametrize(("host", "shift", "cause"), [("a", 3600, "time zone"), ("z", 0, "host names")])
def test_readings_that_miss_every_task_are_explained(tmp_path, host, shift, cause):
    write_log(tmp_path, [("a", "j", "t", "work", 0, 10)])
    write_gpus(tmp_path, [(shift + second, host, 1, 100, 90) for second in range(10)])
    assert cause in limits(support.analyse(tmp_path, "render"))


@pytest.mark.parametrize(
    "rows",
    [
        [("a", "j", "t", "work", 0, 0)],
        [("a", "j", "t", "work", 0, 5)],
        [(f"h{n}", "j", f"t{n}", "work", 0, 5) for n in range(9)],
        [(f"h{n % 3}", "j", f"t{n}", "work", n, n) for n in range(30)],
        [(f"h{n % 3}", f"j{n}", f"t{n}", f"p{n}", n // 3, n // 3 + 1) for n in range(60)],
    ],
)
def test_odd_logs_give_a_row_a_task_and_no_false_alarm(tmp_path, rows):
    result = support.analyse(write_gpus(write_log(tmp_path, rows), [(0, rows[0][0], 1, 50, 80)]), "render")
    assert result.table("render_tasks").height == len(rows)
    assert set(result.findings["code"]) <= {"scheduling_gaps", "idle_tail", "late_start"}


def test_without_a_log_it_does_not_apply(tmp_path):
    result = support.analyse(write_gpus(tmp_path, [(s, "a", 1, 100, 90) for s in range(5)]), "render")
    assert "START and STOP" in limits(result)
    assert result.table("render_tasks").is_empty()
