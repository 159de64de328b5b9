import signal
import subprocess
import sys
import time

import psutil
import pytest

from telemetry_assets_tests import support

DEADLOCK = """
import threading
first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
def work(mine, theirs):
    with mine:
        sum(range(2_000_000))
        both.wait()
        theirs.acquire()
threading.Thread(target=work, args=(first, second)).start()
work(second, first)
"""
PROGRAMS = {
    "cpu_bound": ["sh", "-c", "gzip -9 </dev/urandom >/dev/null"],
    "io_bound": ["dd", "if=/dev/zero", "of=data", "bs=16k", "oflag=dsync"],
    "deadlock": [sys.executable, "-c", DEADLOCK],
}


def steps_written(home):
    return sum(path.read_text().count("elapsed") for path in home.glob("landing/.*/*.csv"))


def interrupted(home, name, command, steps):
    arguments = support.command(
        home, "record", "--name", name, "--period", "0.25", "--no-run", "--", *command
    )
    # A test runner in the background ignores Ctrl-C, and would pass that on.
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(arguments, cwd=home, stderr=subprocess.DEVNULL, **options) as recorder:
        while recorder.poll() is None and steps_written(home) <= steps:
            time.sleep(0.1)
        recorder.send_signal(signal.SIGINT)
    return recorder.returncode


def in_memory(path):
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    return max(mounts, key=lambda mount: len(mount.mountpoint)).fstype in ("tmpfs", "ramfs")


@pytest.mark.skipif(not psutil.LINUX, reason="the diagnosis needs /proc")
@pytest.mark.parametrize("workload", PROGRAMS)
@pytest.mark.slow
def test_real_programs_are_diagnosed_from_what_ctrl_c_leaves(tmp_path, workload):
    if workload == "io_bound" and in_memory(tmp_path):
        pytest.skip("the temporary folder has no disk behind it")
    assert interrupted(tmp_path, "it", PROGRAMS[workload], steps=18) == 130
    (tmp_path / "data").unlink(missing_ok=True)
    (row,) = (
        support.analyse(tmp_path / "landing" / "it", "workloads").table("workload_predictions").to_dicts()
    )
    assert row["predicted"] == workload, row


@pytest.mark.slow
def test_input_output_and_status_pass_through_and_the_diagnosis_is_printed(tmp_path):
    done = support.telemetry(
        tmp_path, "record", "--", "sh", "-c", "cat; echo oops >&2; exit 7", input="hello\n"
    )
    assert (done.returncode, done.stdout) == (7, "hello\n")
    assert "oops" in done.stderr
    assert "Too short to classify" in " ".join(done.stderr.split())
    assert len(list(tmp_path.glob("reports/sh-*/report.html"))) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "no command"),
        (["--period", "0", "--", "true"], 2, "--period"),
        (["--name", "../up", "--", "true"], 2, "cannot name"),
        (["--name", "taken", "--", "true"], 2, "already"),
        (["--", "no-such-command-anywhere"], 127, "cannot run"),
    ],
)
def test_a_mistake_is_named_and_lands_nothing(tmp_path, arguments, status, message):
    (tmp_path / "landing" / "taken").mkdir(parents=True)
    done = support.telemetry(tmp_path, "record", *arguments)
    assert done.returncode == status
    assert message in done.stderr
    assert [path.name for path in (tmp_path / "landing").iterdir()] == ["taken"]
