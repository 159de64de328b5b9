"""Every record is stored, a duplicate, rejected or filtered."""

import os
import random

import polars as pl
import pytest

from telemetry_assets.ingest.trials import folder_labels, trials_of
from telemetry_assets.settings import Settings
from telemetry_assets_tests import support
from telemetry_assets_tests.samples import at, events, every, meter, reply, series, write


@pytest.mark.parametrize("seed", range(6))
def test_rows_in_equal_stored_duplicate_and_rejected(tmp_path, seed):
    chance = random.Random(seed)
    good = [f"{at(15 * n):%Y-%m-%dT%H:%M:%SZ},h{n % 3},{chance.randint(0, 100)}" for n in range(60)]
    repeats = chance.choices(good, k=chance.randint(0, 9))
    faults = ["yesterday,h1,5", f"{at(7):%Y-%m-%dT%H:%M:%SZ},h1,lots", f"{at(8):%Y-%m-%dT%H:%M:%SZ},h1,4000"]
    bad = chance.sample(faults, chance.randint(0, 3))
    lines = chance.sample(every_line := good + repeats + bad, len(every_line))
    halves = {"a.csv": lines[:30], "b.csv": lines[30:]}
    for name, half in halves.items():
        write(tmp_path / name, "\n".join(["timestamp,hostname,gpu_utilization_percent", *half, ""]))
    result = support.load(tmp_path)
    totals = result.table("files").select("records", "stored", "duplicates", "rejected").sum().row(0)
    assert totals == (len(lines), len(good), len(repeats), len(bad))
    assert result.table("raw_scrapes").height == len(good)
    named = [halves[file][line - 2] for file, line in result.table("rejects").select("file", "line").rows()]
    assert sorted(named) == sorted(bad)


def test_two_values_at_one_time_resolve_the_same_in_any_order(tmp_path):
    for name, values in (("a", (5, 3)), ("b", (3, 5))):
        reply(
            tmp_path / name / "reply.json",
            series("node_load1", [(0, values[0]), (0, values[1]), (15, "NaN")]),
        )
        result = support.load(tmp_path / name)
        assert result.table("signals")["value"].to_list() == [3]
        assert result.table("rejects").height == 2


def test_filters_keep_hosts_and_times_and_count_the_rest(tmp_path):
    reply(
        tmp_path / "r.json",
        *(series("node_load1", every(60, range(5)), instance=h) for h in ("n1:1", "n10:1", "m1")),
    )
    result = support.load(
        tmp_path, {"filter": {"hosts": "n1,m*", "start": at(60).isoformat(), "end": at(180).isoformat()}}
    )
    assert result.table("signal_series").select("entity", "samples").rows() == [("m1", 3), ("n1", 3)]
    assert result.table("files").select("records", "stored", "filtered").row(0) == (15, 6, 9)


def test_events_pair_across_files_and_the_unpaired_are_rejected(tmp_path):
    events(
        tmp_path / "a.csv",
        [(0, "h", "Work", "START", "t1"), (0, "h", "Work", "START", "t1"), (1, "h", "Work", "START", "t2")],
    )
    events(tmp_path / "b.csv", [(4, "h", "Work", "STOP", "t1"), (9, "h", "Work", "STOP", "t3")])
    result = support.load(tmp_path)
    assert result.table("spans").select("task", "seconds").rows() == [("t1", 4)]
    assert result.table("rejects").select("file", "line").rows() == [("a.csv", 4), ("b.csv", 3)]
    assert result.table("files")["duplicates"].sum() == 1
    assert "unpaired_spans" in result.warnings


def test_a_stop_and_a_start_at_one_moment_are_read_by_what_was_running(tmp_path):
    again = [(0, "START"), (5, "START"), (5, "STOP"), (7, "STOP")]
    instant = [(3, "STOP"), (3, "START")]
    rows = [
        (time, "h", "Work", edge, task)
        for task, log in (("again", again), ("instant", instant))
        for time, edge in log
    ]
    spans = support.load(events(tmp_path / "log.csv", rows)).table("spans")
    assert spans.sort("task", "start").select("task", "seconds").rows() == [
        ("again", 5),
        ("again", 2),
        ("instant", 0),
    ]


@pytest.mark.parametrize(
    ("trial", "labels"),
    [
        ("cpu_bound_03", {"workload": "cpu_bound"}),
        ("resnet50_r6", {"workload": "resnet50", "replicas": "6"}),
        ("batch_size=8,mode=fast_path", {"batch_size": "8", "mode": "fast_path"}),
        ("workload=solver/nodes=4", {"workload": "solver", "nodes": "4"}),
        ("run_01", {}),
        ("monday", {}),
    ],
)
def test_a_folders_name_gives_its_labels(trial, labels):
    assert folder_labels(trial) == labels


def test_files_fall_into_trials_by_folder():
    files = {
        "a.csv": "main",
        "x/gpu/a.csv": "x",
        "set/io_bound_1/a.csv": "set/io_bound_1",
        "y_r2.zip/a.csv": "y_r2",
    }
    assert trials_of(list(files), Settings()) == files
    assert set(trials_of(list(files), Settings(trials="one")).values()) == {"main"}
    packed = {"all.zip/all/a.csv": "main", "all.zip/all/w_1/a.csv": "w_1"}
    assert trials_of(list(packed), Settings()) == packed


def test_settings_label_trials(tmp_path):
    meter(tmp_path / "monday"), meter(tmp_path / "solver_r4")
    trials = support.load(tmp_path, {"labels": {"mon*": {"workload": "idle", "replicas": 2}}}).table("trials")
    assert trials.select("trial", "workload", "replicas").rows() == [
        ("monday", "idle", 2),
        ("solver_r4", "solver", 4),
    ]
    assert trials.select(pl.col("seconds").unique()).item() == 660


def test_a_name_in_a_legacy_encoding_loads(tmp_path):
    meter(tmp_path / os.fsdecode(b"Z\xfcrich"))
    assert support.load(tmp_path).table("files").select("file", "stored").rows() == [
        ("Z\\xfcrich/meter.csv", 24)
    ]
