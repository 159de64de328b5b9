"""The simulated fleet, and the diagnosis of it. benchmarks/fleet_accuracy.py runs many more seeds."""

import gzip
import json

import numpy as np
import polars as pl
import pytest

from telemetry_assets.simulate.fleet import layout, scheduler, write
from telemetry_assets.simulate.fleet.scrapes import START
from telemetry_assets_tests import servers, support

FAULTS = dict.fromkeys(("jitter", "gaps", "missing_labels", "mig", "time_slicing"), True)
SMALL = {"nodes": 2, "hours": 4}
KEY = ("cluster", "nodegroup")


def by_nodegroup(table, column):
    return {
        (cluster, name): value
        for cluster, name, value in table.select(*KEY, column).rows()
        if name != "unknown" and value
    }


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    return folder, write(folder, **SMALL), support.analyse(folder, "fleet")


def test_jobs_queue_and_are_placed_whole_on_one_node():
    groups = layout.nodegroups("demand_exceeds_capacity", 2, False, False)[:2]
    history = scheduler.play(groups, layout.queues(groups), 120, np.random.default_rng(0))
    assert history.waiting
    assert max(event.waited_minutes for event in history.admissions) > 30
    assert {job.size for job in history.jobs} == {1, 2, 4, 8}
    for job in history.running:
        held = np.flatnonzero(history.owners[job.group][-1] == job.number)
        assert (len(held), set(held // 8)) == (job.size, {job.node})


def test_the_mixed_fleet_shows_all_that_was_planted(mixed):
    _, truth, result = mixed
    diagnoses = result.table("fleet_diagnosis")
    assert by_nodegroup(diagnoses, "diagnosis") == truth.diagnoses
    assert by_nodegroup(diagnoses, "cause") == truth.causes
    assert {"allocated_idle_gpus", "idle_gpus_holding_memory", "throttled_gpus", "new_xid_errors"} <= set(
        result.findings["code"]
    )
    gpus, holders = result.table("gpu_summary"), result.table("gpu_allocations")
    assert (
        gpus.height,
        gpus["cluster"].n_unique(),
        gpus["model"].n_unique(),
        holders["namespace"].n_unique(),
    ) == (80, 3, 3, 6)
    assert result.table("trials")["simulated"].all()


@pytest.mark.parametrize(
    ("scenario", "objects"),
    [
        ("balanced", True),
        ("demand_exceeds_capacity", False),
        ("capacity_fragmentation", True),
        ("io_bottleneck", False),
    ],
)
@pytest.mark.slow
def test_each_scenario_is_diagnosed_with_the_faults_on(tmp_path, scenario, objects):
    truth = write(tmp_path, scenario=scenario, seed=100, hours=6, objects=objects, **FAULTS)
    diagnoses = support.analyse(tmp_path, "fleet").table("fleet_diagnosis")
    assert by_nodegroup(diagnoses, "diagnosis") == truth.diagnoses
    assert by_nodegroup(diagnoses, "cause") == truth.causes


@pytest.mark.slow
def test_scores_do_not_depend_on_the_scrape_rate(mixed, tmp_path):
    write(tmp_path, scrape=15, **SMALL)
    fast = by_nodegroup(support.analyse(tmp_path, "fleet").table("fleet_diagnosis"), "imbalance")
    assert by_nodegroup(mixed[2].table("fleet_diagnosis"), "imbalance") == pytest.approx(
        fast, rel=0.05, abs=0.005
    )


def test_a_seed_gives_the_same_files(mixed, tmp_path):
    write(tmp_path, **SMALL)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        path.name: path.read_bytes() for path in mixed[0].iterdir()
    }


@pytest.mark.slow
def test_the_same_fleet_pulled_from_a_real_prometheus(mixed, tmp_path):
    folder, truth, from_files = mixed
    series = {}
    for path in sorted(folder.glob("*.json.gz")):
        for one in json.loads(gzip.decompress(path.read_bytes()))["data"]["result"]:
            name = one["metric"].pop("__name__")
            labels = ",".join(f'{key}="{value}"' for key, value in one["metric"].items())
            series[f"{name}{{{labels}}}"] = one["values"]
    with servers.prometheus(servers.openmetrics(series)) as url:
        window = ("--start", START - 1, "--end", START + 4 * 3600)
        done = support.telemetry(tmp_path, "pull", url, *window, "--name", "pulled")
    assert done.returncode == 0, done.stderr
    answer = support.telemetry(tmp_path, "sql", "select * from fleet_diagnosis", "--format", "json")
    pulled = pl.DataFrame(json.loads(answer.stdout))
    assert (by_nodegroup(pulled, "diagnosis"), by_nodegroup(pulled, "cause")) == truth
    assert by_nodegroup(pulled, "imbalance") == pytest.approx(
        by_nodegroup(from_files.table("fleet_diagnosis"), "imbalance")
    )
