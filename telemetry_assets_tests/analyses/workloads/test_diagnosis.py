"""The default model on planted programs, recorded at 10 s on other machines than ours."""

from itertools import accumulate

import pytest

from telemetry_assets_tests import support
from telemetry_assets_tests.zerosum_files import cpu, rows, thread, write

pytestmark = pytest.mark.slow

IDLE_MAIN = thread(1, 0, state="S", kind=1)
MONITOR = thread(2, 10, waits=1, kind=2)
THEN_NOTHING = [1000] * 3 + [0] * 9


def jvm(rechecks, acquired=0, worker=THEN_NOTHING):
    """Two threads that work and then wake once a second, with what their JVM counts in each step after that."""
    later = [0] * 3 + [1] * 9
    counters = {
        name: [0, *accumulate(amount * blocked for blocked in later)]
        for name, amount in (("jvm_futile_wakeups", rechecks), ("jvm_contended_locks", acquired))
    }
    waking = {"waits": [10 * blocked for blocked in later], "state": "RRR" + "S" * 10}
    return [
        rows("LWP", 1, range(1, 14), counters),
        thread(3, worker, **waking),
        thread(4, THEN_NOTHING, **waking),
    ]


def queueing(tid):
    """A timer thread on a crowded machine: it uses no CPU, and waits for one 40% of the time."""
    return [
        *thread(tid, 0, waits=200, state="S"),
        *rows("LWP", tid, [8, *range(2, 14)], {"run delay": range(0, 5200, 400)}),
    ]


PROGRAMS = {
    "monitors": (jvm(rechecks=20), "deadlock"),
    "jvm-sleeping": (jvm(rechecks=0), "error"),
    "jvm-one-monitor": (jvm(rechecks=10), "error"),
    "jvm-taking-turns": (jvm(rechecks=20, acquired=3), "error"),
    "jvm-holder-works": (jvm(rechecks=20, worker=990), "unbalanced"),
    "crowded": ([thread(3, THEN_NOTHING, state="RRR" + "S" * 10), *map(queueing, (4, 5, 6))], "deadlock"),
    "even": ([thread(n, 990, cpu=n) for n in range(3, 67)], "cpu_bound"),
    "oversubscribed": ([thread(n, 80 + 20 * (n % 3), forced=900) for n in range(3, 13)], "cpu_bound"),
    "skewed": (
        [thread(3, 990), *(thread(n, 150, waits=9, state="SSSR") for n in range(4, 30))],
        "unbalanced",
    ),
    "paging": ([thread(3, 500, system=490, faults=2_000_000)], "mem_bound"),
    "hugepages": ([thread(3, 500, system=490, faults=30_000)], "mem_bound"),
    "slowdisk": ([thread(3, 2, system=15, waits=900, state="D")], "io_bound"),
    "hung": (
        [thread(3, THEN_NOTHING, state="RRR" + "S" * 10), thread(4, 0, waits=200, state="S")],
        "deadlock",
    ),
    "retrying": ([thread(3, THEN_NOTHING, waits=[0] * 3 + [40] * 9, state="RRR" + "S" * 10)], "error"),
    "syscalls": ([thread(3, 50, system=940)], "unknown"),
    "sockets": ([thread(n, 100, system=400, waits=900_000, state="RS") for n in (3, 4)], "io_bound"),
    "gpu": ([thread(3, 990), rows("GPU", 0, [1, 2, 3], {"Utilization %": [97] * 3})], "gpu_bound"),
}


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name, (threads, _) in PROGRAMS.items():
        write(folder / name, IDLE_MAIN, MONITOR, *threads)
    write(folder / "short", thread(1, 990, kind=1, steps=2))
    write(folder / "asleep", IDLE_MAIN)
    for rank in range(4):
        write(
            folder / "ranks",
            thread(10 + rank, 100 if rank else 990, waits=rank, state="SR"[not rank], kind=1),
            rank=rank,
        )
    return support.analyse(folder, "workloads", settings={"zerosum": {"period": 10}})


def prediction(analysed, trial):
    return analysed.table("workload_predictions").filter(trial=trial).row(0, named=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_planted_behaviour_is_named_and_an_alien_one_is_not(analysed, name):
    row = prediction(analysed, name)
    assert row["predicted"] == PROGRAMS[name][1], row
    assert row["reason"] and row["advice"]
    assert (row["confidence"] is None) == (row["predicted"] == "unknown")


def test_the_monitor_and_an_idle_main_thread_are_no_imbalance(analysed):
    assert prediction(analysed, "even")["imbalance_percent"] == 0
    assert prediction(analysed, "skewed")["imbalance_percent"] == pytest.approx(
        100 * (1 - 150 / 990), abs=0.1
    )


def test_imbalance_is_seen_across_ranks(analysed):
    assert prediction(analysed, "ranks")["predicted"] == "unbalanced"


@pytest.mark.parametrize(("trial", "reason"), [("short", "Too short"), ("asleep", "never used")])
def test_unknown_says_why(analysed, trial, reason):
    row = prediction(analysed, trial)
    assert row["predicted"] == "unknown"
    assert reason in row["reason"]


def test_a_deadlock_is_critical_and_says_when(tmp_path):
    write(tmp_path / "hung", IDLE_MAIN, MONITOR, *PROGRAMS["hung"][0])
    write(tmp_path / "even", IDLE_MAIN, thread(3, 990))
    analysed = support.analyse(tmp_path, "workloads", settings={"zerosum": {"period": 10}})
    (finding,) = analysed.findings.filter(code="workload_deadlock").to_dicts()
    assert "stopped within 30 s and then stood still for 90 s" in finding["message"]
    assert (finding["severity"], finding["cost"], finding["trial"]) == ("critical", 90, "hung")


def test_a_jvm_s_deadlock_says_when_and_on_what(analysed):
    reason = prediction(analysed, "monitors")["reason"]
    assert "stopped within 40 s" in reason
    assert "monitors" in reason
    assert "monitors" not in prediction(analysed, "hung")["reason"]


def test_cpu_bound_says_what_it_cannot_be_told_from(analysed):
    assert (
        "spinning or waiting for memory"
        in analysed.findings.filter(code="workload_cpu_bound")["message"].item()
    )


def test_a_machine_s_cpus_alone_are_no_program():
    coverage = support.analyse(support.recorded("node-exporter"), "workloads").table("coverage")
    assert coverage.filter(analysis="workloads")["ran"].to_list() == [False]


@pytest.mark.parametrize(
    ("program", "learnt"),
    [
        (lambda _: thread(1, 100), False),
        (lambda level: cpu(0, level), True),
        (lambda level: rows("LWP", 1, range(1, 9), {"utime": [level * step for step in range(8)]}), True),
    ],
    ids=["identical trials", "CPUs alone", "one counter"],
)
def test_thin_labelled_data_is_learnt_or_refused_without_failing(tmp_path, program, learnt):
    for label, level in (("a", 90), ("b", 10)):
        for number in range(3):
            write(tmp_path / f"{label}_{number}", program(level))
    analysed = support.analyse(tmp_path, "workloads", "clusters", settings={"zerosum": {"period": 1}})
    assert analysed.table("workload_predictions").height == 6
    verdicts = {"classifier_trained", "labels_not_learnt"} & set(analysed.findings["code"])
    assert verdicts == {"labels_not_learnt" if not learnt else "classifier_trained"}
