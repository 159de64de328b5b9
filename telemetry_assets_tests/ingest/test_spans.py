"""Logs whose events are hard to pair."""

import pytest

from telemetry_assets.errors import TelemetryError
from telemetry_assets_tests import support
from telemetry_assets_tests.samples import at, events, write


def log(folder, header, phases, columns=5):
    rows = [
        (f"{at(10 * task + time):%Y-%m-%dT%H:%M:%SZ}", f"w{host}", phase, edge, f"t{host}_{task}")[:columns]
        for host in range(3)
        for task in range(5)
        for phase, *ends in phases
        for edge, time in zip(("START", "STOP"), ends, strict=True)
    ]
    return write(folder / "log.csv", "\n".join([header, *map(",".join, rows), ""]))


@pytest.mark.parametrize("seconds", [25, 8])
def test_a_column_is_the_task_if_the_events_need_it_to_pair(tmp_path, seconds):
    result = support.load(log(tmp_path, "time,host,phase,type,unit_of_work", [("solve", 0, seconds)]))
    assert result.table("spans")["seconds"].to_list() == [seconds] * 15
    assert ("assumptions" in result.warnings) == (seconds == 25)


def test_overlapping_starts_of_one_key_are_not_paired(tmp_path):
    with pytest.raises(TelemetryError, match=r"table\.task"):
        support.load(log(tmp_path, "time,host,phase,type", [("solve", 0, 25)], columns=4))


def test_a_lost_stop_and_a_later_lost_start_are_no_overlap(tmp_path):
    rows = [
        (10 * n + t, "h", "Work", edge, "t") for n in range(12) for t, edge in ((0, "START"), (8, "STOP"))
    ]
    del rows[20], rows[3]
    assert support.load(events(tmp_path / "log.csv", rows)).table("spans")["seconds"].to_list() == [8] * 10


def test_the_phase_changes_within_a_task_and_the_host_does_not(tmp_path):
    result = support.load(log(tmp_path, "when,box,what,edge,item", [("load", 0, 2), ("solve", 2, 10)]))
    spans = result.table("spans")
    assert (set(spans["host"]), set(spans["name"])) == ({"w0", "w1", "w2"}, {"load", "solve"})
    assert "table.entity" in result.check("assumptions").detail


def test_a_single_start_is_said_to_lack_its_stop(tmp_path):
    path = write(tmp_path / "log.csv", "time,host,phase,type,task\n2025-03-03T11:00:00Z,a,x,START,1\n")
    with pytest.raises(TelemetryError, match="START with no STOP"):
        support.load(path)


@pytest.mark.parametrize(("task", "code"), [(0, "late_start"), (2, "scheduling_gaps"), (4, "idle_tail")])
@pytest.mark.parametrize("lost", [("START",), ("STOP",), ("START", "STOP")])
def test_a_host_with_an_unpaired_event_was_not_idle(tmp_path, task, code, lost):
    rows = [
        (10 * n + time, host, "Work", edge, f"{host}{n}")
        for host in "ab"
        for n in range(5)
        for time, edge in ((0, "START"), (10, "STOP"))
        if not (host == "a" and n == task and edge in lost)
    ]
    codes = set(support.analyse(events(tmp_path / "log.csv", rows), "render").findings["code"])
    assert codes & {"late_start", "scheduling_gaps", "idle_tail"} == ({code} if len(lost) == 2 else set())
