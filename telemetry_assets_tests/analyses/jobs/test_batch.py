"""The simulated cluster, and other people's accounting."""

import json

import polars as pl
import pytest

from telemetry_assets.analyses.jobs.billing import bill
from telemetry_assets.cli import main
from telemetry_assets.simulate import batch
from telemetry_assets_tests import support


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    return batch.write(folder), support.analyse(folder, "jobs")


def test_each_planted_waste_is_found_and_blames_its_user(cluster):
    truth, result = cluster
    first = {finding.code: finding.members[:1] for finding in result.result("jobs").findings}
    assert {code: first.get(code) for code in batch.PLANTED} == {
        code: (user,) for code, user in batch.PLANTED.items()
    }
    assert first["suspect_nodes"] == (batch.BAD_NODE,)
    users = result.table("job_usage").filter(dimension="user")
    assert dict(users.select("name", "cpu_hours").iter_rows()) == pytest.approx(truth.cpu_hours)


def test_the_replay_predicts_what_the_scheduler_does_with_more_nodes(cluster, tmp_path):
    predicted = cluster[1].table("job_what_if").filter(partition="cpu", scenario="3 more nodes")
    larger = batch.write(tmp_path, extra_nodes=3)
    assert larger.mean_wait_seconds < cluster[0].mean_wait_seconds / 2
    assert predicted["mean_wait_seconds"].item() == pytest.approx(larger.mean_wait_seconds, rel=0.2)


def test_the_commands(cluster, tmp_path, capsys):
    truth, result = cluster

    def printed(*arguments):
        assert main(["--home", str(result.home.root), *arguments]) == 0
        return capsys.readouterr().out

    rate = "billing.price_per_cpu_hour=0.01"
    rows = [
        row
        for month in ("2026-01", "2026-02", "2026-03")
        for row in json.loads(
            printed("usage", "--by", "account", "--month", month, "--set", rate, "--format", "json")
        )
    ]
    hours, kwh, cost = (sum(row[name] for row in rows) for name in ("cpu_hours", "kwh", "cost"))
    assert hours == pytest.approx(sum(truth.cpu_hours.values())) and len(rows) == 10
    assert kwh == pytest.approx(1.3 * result.table("jobs")["kwh"].sum())
    assert cost == pytest.approx(0.25 * kwh + 0.01 * hours)
    assert main(["--home", str(result.home.root), "usage", "--notes", str(tmp_path / "notes")]) == 0
    table, remarks = capsys.readouterr()
    assert "total" in table and "cost (EUR)" in table and "at a PUE of 1.3" in remarks
    assert "--cpus-per-task=1" in (tmp_path / "notes" / "user01.txt").read_text()
    example = result.table("job_waste").filter(code="idle_node_jobs")["example"][0]
    assert "--nodes=1" in printed("job", example)
    assert main(["--home", str(result.home.root), "job", "1"]) == 1


@pytest.mark.slow
def test_an_efficient_cluster_has_no_waste(tmp_path):
    batch.write(tmp_path, waste=False)
    assert set(support.analyse(tmp_path, "jobs").findings["code"]) <= {"long_waits", "job_totals"}


@pytest.mark.slow
def test_xdmods_reference_data():
    result = support.analyse(support.public("accounting/xdmod"), "jobs")
    jobs = result.table("jobs")
    assert (jobs.height, jobs["start"].null_count(), jobs["wait_seconds"].median()) == (15_989, 658, 1504)
    assert jobs["cpu_hours"].sum() == pytest.approx(83_752.265) and not jobs["cpu_percent"].count()
    assert bill([result.experiment], "account", 2017 * 12).rows["cpu_hours"].sum() == pytest.approx(7499.171)
    assert "failed_jobs" in result.findings["code"] and "suspect_nodes" not in result.findings["code"]
    assert result.table("job_waits")["jobs"].sum() == 15_331


@pytest.mark.slow
def test_a_torque_log_whose_waits_no_replay_explains():
    # The reference figures count jobs from 61 minutes. 13 more are serial from the default of 60.
    settings = {"jobs": {"min_length": "61m"}}
    result = support.analyse(support.public("accounting/torque"), "jobs", settings=settings)
    serial = result.findings.filter(code="serial_jobs").row(0, named=True)
    assert serial["message"].startswith("521 jobs") and serial["cost"] == pytest.approx(28_922.315)
    assert (serial["message"] + serial["advice"]).count("520992") == 1
    assert serial["advice"].startswith("Start with user031's worst job (`telemetry job 540352`).")
    assert serial["advice"].endswith("Then look at jobs 520992 and 534970.")
    users = result.table("job_usage").filter(dimension="user")
    assert users.height == 81
    assert users.filter(name="user031")["unused_cpu_hours"].item() == pytest.approx(71_373.624)
    changes = result.table("job_what_if").filter(~pl.col("scenario").is_in(["real", "replayed"]))
    assert changes.height and not changes["mean_wait_seconds"].count()


@pytest.mark.slow
def test_a_clustercockpit_archive_whose_peaks_are_another_machines():
    jobs = (
        support.analyse(support.public("accounting/clustercockpit-archive"), "jobs").table("jobs").sort("job")
    )
    assert jobs["kwh"].to_list() == pytest.approx([175.27, 174.81], rel=0.002)
    assert jobs["flop_per_byte"].to_list() == pytest.approx([3.549] * 2, abs=0.001)
    assert jobs["slowest_node"][0] == "e0320" and not jobs["performance_class"].count()
