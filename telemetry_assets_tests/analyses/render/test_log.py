import polars as pl
import pytest

from telemetry_assets.analyses.render.idle import idle_time
from telemetry_assets.analyses.render.totals import phase_statistics
from telemetry_assets_tests.analyses.render.farms import log_of


def task(name, *phases, host="a", job="job"):
    return [(host, job, name, *phase) for phase in phases]


def own_seconds(log):
    return dict(phase_statistics(log).select("phase", "own_seconds").rows())


def test_nested_phases_are_counted_once():
    log = log_of(task("t", ("frame", 0, 20), ("shade", 1, 11), ("ship", 11, 19), ("pack", 11, 14)))
    assert log.inside == {"frame": None, "shade": "frame", "ship": "frame", "pack": "ship"}
    assert own_seconds(log) == {"frame": 2, "shade": 10, "ship": 5, "pack": 3}


def test_without_an_enclosing_phase_a_task_runs_from_first_start_to_last_stop():
    log = log_of(task("t", ("read", 0, 4), ("think", 3, 10), ("write", 12, 13)))
    assert set(log.inside.values()) == {None}
    assert log.tasks["seconds"].to_list() == [13]
    assert own_seconds(log) == {"read": 3, "think": 7, "write": 1}


def test_a_phase_that_repeats_is_added_up_within_its_task():
    log = log_of(task("t", ("read", 0, 1), ("think", 1, 4), ("read", 4, 6), ("think", 6, 9)))
    assert log.tasks.height == 1
    assert dict(phase_statistics(log).select("phase", "mean_seconds").rows()) == {"think": 6, "read": 3}


def test_a_task_that_ran_again_is_two_stays():
    def once(name, start, host="a"):
        return task(name, ("read", start, start + 1), ("think", start + 1, start + 5), host=host)

    log = log_of(once("t", 0) + once("u", 5) + once("t", 10) + once("t", 20, "b"))
    assert log.tasks.select("task", "seconds").rows() == [("t", 5), ("u", 5), ("t", 5), ("t", 5)]


def test_jobs_may_reuse_task_names():
    log = log_of(task("1", ("work", 0, 5), job="x") + task("1", ("work", 6, 9), job="y"))
    assert log.tasks["seconds"].to_list() == [5, 3]


def test_a_log_without_task_names_is_cut_where_nothing_runs():
    log = log_of(task(None, ("all", 0, 5), ("part", 1, 2), ("all", 6, 9), ("part", 6, 7), job=None))
    assert log.tasks["seconds"].to_list() == [5, 3]


def test_a_task_that_lost_its_enclosing_phase_has_no_length():
    rows = [
        row
        for n in range(20)
        for row in task(f"t{n}", ("all", 10 * n, 10 * n + 9), ("part", 10 * n, 10 * n + 1))
    ]
    log = log_of(rows + task("cut", ("part", 200, 201)))
    assert log.tasks.filter(pl.col("seconds").is_null())["task"].to_list() == ["cut"]


def test_host_time_is_waiting_busy_gaps_and_tail():
    rows = task("1", ("work", 0, 10)) + task("2", ("work", 12, 30)) + task("3", ("work", 4, 9), host="b")
    idle = idle_time(log_of(rows))
    assert idle.hosts.drop("worker").rows() == [(28, 0, 2, 0), (5, 4, 0, 21)]
    assert idle.host_seconds == 60


def test_tasks_that_share_a_host_share_its_time():
    log = log_of(task("1", ("work", 0, 20)) + task("2", ("work", 5, 10)) + task("3", ("work", 12, 22)))
    idle = idle_time(log)
    assert (idle.total("busy_seconds"), idle.total("gap_seconds")) == pytest.approx((22, 0))


def test_the_time_between_two_jobs_is_no_gap():
    rows = [
        row
        for job, begins in (("monday", 0), ("tuesday", 86_400))
        for n in range(10)
        for row in task(f"t{n}", ("work", begins + 10 * n, begins + 10 * n + 9), job=job)
    ]
    assert idle_time(log_of(rows)).gaps["seconds"].to_list() == [1] * 18
