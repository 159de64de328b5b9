import struct
import sys

import polars as pl
import psutil
import pytest

from telemetry_assets.record import jvm
from telemetry_assets.record.node import Rapl
from telemetry_assets.record.sampler import FILE_NAME, record
from telemetry_assets_tests import support

SPIN = "import time\nwhile time.process_time() < {}: pass"


def cpu_seconds(folder):
    signals = support.load(folder).table("signals")
    used = signals.filter(pl.col("metric").is_in(["lwp_user_percent", "lwp_system_percent"]))
    return (used["value"] * used["interval_seconds"]).sum() / 100


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells the time of children that have ended")
def test_children_too_short_lived_to_sample_are_counted_once(tmp_path):
    child = f"{sys.executable} -S -c '{SPIN.format(0.1)}'"
    assert (
        record(["sh", "-c", f"for i in 1 2 3 4 5 6 7 8 9 10; do {child}; done; sleep 0.9"], tmp_path, 0.4)
        == 0
    )
    assert cpu_seconds(tmp_path) == pytest.approx(1.0, abs=0.15)


def test_a_child_whose_parent_ends_is_still_followed(tmp_path):
    orphan = (
        "import time; time.sleep(1.2); exec("
        + repr(SPIN.format(0.3))
        + "); open('done', 'w'); time.sleep(0.7)"
    )
    (tmp_path / "orphan.py").write_text(orphan)
    script = f"cd {tmp_path}; ({sys.executable} -S orphan.py & sleep 0.8); until [ -e done ]; do sleep 0.2; done; sleep 0.6"
    record(["sh", "-c", script], tmp_path / "out", 0.2)
    assert cpu_seconds(tmp_path / "out") >= 0.28


def test_a_crash_keeps_the_steps_and_gives_the_shell_s_status(tmp_path):
    assert record(["sh", "-c", "sleep 0.9; kill -SEGV $$"], tmp_path, 0.2) == 139
    trial = support.load(tmp_path).table("trials").row(0, named=True)
    assert '"exit_status":"139"' in trial["labels"]
    assert trial["seconds"] >= 0.5
    assert trial["start"].year > 2000


def test_a_command_that_cannot_start_leaves_no_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        record(["no-such-command-anywhere"], tmp_path)
    assert not (tmp_path / FILE_NAME).exists()


def test_rapl_adds_sockets_survives_a_wrap_and_drops_a_domain_that_turns_unreadable(tmp_path):
    zones = {"intel-rapl:0": "package-0", "intel-rapl:1": "package-1", "intel-rapl:0:0": "dram"}
    for zone, name in zones.items():
        (tmp_path / zone).mkdir()
        for file, text in {"name": name, "max_energy_range_uj": "100000000", "energy_uj": "90000000"}.items():
            (tmp_path / zone / file).write_text(f"{text}\n")
    rapl = Rapl(tmp_path)
    for zone, microjoules in zip(zones, (95_000_000, 20_000_000, 91_000_000), strict=True):
        (tmp_path / zone / "energy_uj").write_text(str(microjoules))
    assert rapl.sample() == {"package": 35, "dram": 1}
    (tmp_path / "intel-rapl:1" / "energy_uj").unlink()
    assert rapl.sample() == {"dram": 0}


def test_recorded_joules_are_the_whole_energy_however_short_the_last_step(tmp_path, monkeypatch):
    monkeypatch.setattr(Rapl, "sample", lambda _: {"package": 5.0})
    record(["sleep", "0.32"], tmp_path, 0.3)
    steps = (tmp_path / FILE_NAME).read_text().count("rapl package") - 1
    measures = support.analyse(tmp_path, "energy").table("measures")
    assert measures.filter(name="energy_joules")["value"].item() == pytest.approx(5 * steps)


def test_a_jvm_s_monitor_counters_are_read_and_a_file_without_them_is_passed_over(tmp_path, monkeypatch):
    def entry(name, value):
        """Length, name offset, vector length, type, flags, units, variability, value offset; name; value."""
        return struct.pack(
            "=iiicbbbi44sq", 72, 20, 0, b"J", 0, 4, 2, 64, f"sun.rt._sync_{name}".encode(), value
        )

    monkeypatch.setattr(jvm, "PERF_DATA", tmp_path)
    folder = tmp_path / f"hsperfdata_{psutil.Process().username()}"
    folder.mkdir()
    whole = (
        bytes(32) + entry("Inflations", 5) + entry("ContendedLockAttempts", 3) + entry("FutileWakeups", 22)
    )
    for pid, content in enumerate((whole, whole[:104], whole[:-4])):
        (folder / str(pid)).write_bytes(content)
    assert jvm.monitor_counters(0) == {"jvm_contended_locks": 3, "jvm_futile_wakeups": 22}
    assert [jvm.monitor_counters(pid) for pid in (1, 2, 3)] == [{}, {}, {}]


@pytest.mark.slow
def test_a_slower_command_fails_the_gate_and_a_failed_one_is_no_gain(tmp_path, home, call):
    commands = {
        "old/run=1": ["sleep", "0.1"],
        "old/run=2": ["sleep", "0.1"],
        "new/run=1": [sys.executable, "-S", "-c", SPIN.format(0.25)],
        "broken/run=1": ["false"],
    }
    for folder, command in commands.items():
        record(command, tmp_path / folder, 0.15)
    old, new, _ = (
        support.analyse(tmp_path / name, "workloads", home=home) for name in ("old", "new", "broken")
    )
    assert old.table("workload_predictions")["wall_seconds"].min() >= 0.1
    stated = pl.read_csv(tmp_path / "new/run=1" / FILE_NAME, infer_schema=False).filter(name="cpu time (s)")
    assert new.table("measures").filter(name="cpu_seconds")["value"].item() == float(stated["value"].item())
    assert float(stated["value"].item()) == pytest.approx(0.25, abs=0.05)
    status, table, errors = call("compare", "old", "new", "--fail-on", "5%")
    assert status == 1 and "from 2 runs against 1" in table
    assert "threshold: cpu_seconds went from" in errors
    assert "wall_seconds" in table
    assert "broken is partial. The command ended with status 1." in call("compare", "old", "broken")[2]
