import numpy as np
import polars as pl
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

from telemetry_assets.analyses.clusters.grouping import group
from telemetry_assets.analyses.clusters.outliers import lagging, outlying_hosts
from telemetry_assets.simulate import fleet, hpc, render
from telemetry_assets_tests import support
from telemetry_assets_tests.zerosum_files import cpu, thread, write


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    truth = hpc.write(folder, hosts=6, ranks=2, threads=85, steps=12)
    return truth, support.analyse(folder, "clusters", "energy", "efficiency")


def members(analysed, kind):
    return analysed.table("cluster_assignments").filter(kind=kind)


@pytest.mark.slow
def test_a_job_of_a_thousand_threads_gives_back_its_roles(job):
    truth, analysed = job
    threads = members(analysed, "lwp")
    assert threads.height == len(truth.roles) > 1000
    assert adjusted_rand_score([truth.roles[name] for name in threads["entity"]], threads["cluster"]) == 1
    assert "high thread user time" in threads.filter(cluster=1)["description"][0]
    assert analysed.table("lwp_features").select(pl.col(pl.Float64)).width >= 67 + 2


@pytest.mark.slow
def test_it_gives_back_its_hot_nodes_and_nothing_else(job):
    truth, analysed = job
    findings = analysed.findings.filter(analysis="clusters")
    assert findings.filter(code="hot_nodes")["subject"].to_list() == [" and ".join(truth.hot_nodes)]
    assert not {"outlying_hosts", "outlying_threads", "crowded_cpus"} & set(findings["code"])
    assert findings.filter(code="clusters_mirror_hosts")["subject"].to_list() == ["GPUs"]
    report = analysed.report().read_text()
    assert all(f"{title} by host" in report for title in ("Power", "Memory", "CPU", "GPU", "time", "groups"))


@pytest.mark.slow
def test_its_power_and_gpus_feed_the_energy_and_efficiency_analyses(job):
    truth, analysed = job
    totals = analysed.table("energy_totals")
    assert totals.filter("counted")["joules"].sum() == pytest.approx(truth.joules)
    assert totals.filter(domain="gpu")["joules"].sum() == pytest.approx(truth.gpu_joules)
    efficiency = analysed.table("gpu_efficiency")
    assert efficiency["entity"].n_unique() == 12
    assert efficiency["pif"].mean() == pytest.approx(efficiency["power_watts"].mean() / 750, rel=0.01)


def test_a_job_without_hot_nodes_has_none(tmp_path):
    hpc.write(tmp_path, hosts=10, ranks=1, threads=3, hot=False)
    analysed = support.analyse(tmp_path, "clusters")
    assert not {"hot_nodes", "outlying_hosts"} & set(analysed.findings["code"])
    assert not members(analysed, "node")["structured"].any()
    assert "no real structure" in analysed.report().read_text()


@pytest.mark.parametrize(("size", "width"), [(12, 1), (12, 20), (300, 1), (300, 3), (5000, 10)])
def test_a_single_cloud_has_no_structure(size, width):
    assert not group(np.random.default_rng(1).normal(size=(size, width)), None).distinct


def test_planted_groups_agree_with_scikit_learn_and_k_can_be_set():
    random = np.random.default_rng(1)
    values = np.repeat(12 * np.eye(4, 5), [150, 100, 40, 10], axis=0) + random.normal(size=(300, 5))
    grouping = group(values, None)
    assert (grouping.k, grouping.distinct) == (4, True)
    assert (
        adjusted_rand_score(grouping.clusters, KMeans(4, n_init=5, random_state=0).fit_predict(values)) == 1
    )
    assert grouping.silhouette == pytest.approx(silhouette_score(values, grouping.clusters))
    assert grouping.explained[0] == pytest.approx(grouping.components[:, 0].var() / values.var(axis=0).sum())
    assert set(group(values, 2).clusters) == {1, 2}


def test_tight_groups_that_hardly_differ_are_one():
    values = np.repeat([[-1.0], [-0.95], [0.95], [1.0]], 4, axis=0)
    assert group(values, None).k == 2
    assert group(values, 4).k == 4


def test_k_is_lowered_to_the_number_of_different_members():
    assert group(np.repeat([[0.0], [1.0]], 5, axis=0), 6).k == 2


def test_a_thread_like_no_other_is_flagged(tmp_path):
    threads = [thread(n, 90 + n % 7, faults=10, cpu=n) for n in range(60)]
    threads += [thread(n, 5 + n % 3, waits=300, state="S", cpu=n) for n in range(60, 90)]
    write(tmp_path, *threads, thread(99, 30, system=60, faults=90_000, cpu=99))
    analysed = support.analyse(tmp_path, "clusters")
    assert members(analysed, "lwp").filter("outlier")["entity"].to_list() == ["n1/99"]


@pytest.mark.parametrize(("others_busy", "found"), [(0, 1), (95, 0)])
def test_threads_that_crowd_one_cpu_are_flagged_only_while_others_idle(tmp_path, others_busy, found):
    cpus = [cpu(0, 100), *(cpu(n, others_busy) for n in (1, 2, 3))]
    write(tmp_path, *cpus, *(thread(10 + n, 25, forced=80) for n in range(4)))
    findings = support.analyse(tmp_path, "clusters").findings.filter(code="crowded_cpus")
    assert findings["subject"].to_list() == ["n1/cpu0"] * found


def test_render_hosts_cluster_by_speed(tmp_path):
    truth = render.write(tmp_path, hosts=24, tasks_per_host=48, stall_seconds=0)
    hosts = members(support.analyse(tmp_path, "clusters"), "node")
    assert hosts["structured"].all()
    assert adjusted_rand_score(hosts["entity"].is_in(list(truth.slow_hosts)), hosts["cluster"]) == 1


def test_fleet_gpus_cluster_by_how_they_are_used(tmp_path):
    fleet.write(tmp_path, nodes=1, hours=4)
    analysed = support.analyse(tmp_path, "clusters")
    gpus = members(analysed, "gpu").join(analysed.table("gpu_features"), on="entity")
    use = pl.col("gpu_utilization_percent_mean")
    assert gpus.height == analysed.table("gpu_features").height
    assert gpus["structured"].all()
    assert gpus.select((use - use.mean().over("cluster")).var() / use.var()).item() < 0.3


@pytest.mark.parametrize("hosts", [5, 8, 32])
def test_equal_hosts_seldom_stand_apart_and_a_lagging_one_does(hosts):
    random, alarms = np.random.default_rng(0), 0
    names = {"trial": "main", "entity": list(map(str, range(hosts))), "host": list(map(str, range(hosts)))}
    for _ in range(40):
        level = random.normal(1, 0.15, hosts)
        nodes = pl.DataFrame(names | {"flops_mean": 200 * level, "platform_power_watts_mean": 300 * level})
        alarms += bool(lagging(nodes, "node").height or outlying_hosts(nodes).height)
    assert alarms <= 1
    flops = random.normal(200, 1, hosts) * np.where(np.arange(hosts) == 2, 0.88, 1)
    assert lagging(pl.DataFrame(names | {"flops_mean": flops}), "node")["host"].to_list() == ["2"]


@pytest.mark.slow
def test_the_two_emmy_hosts_that_do_fewer_flops_are_named():
    findings = support.analyse(support.public("emmy"), "clusters").findings
    assert findings["code"].to_list() == ["less_work"]
    assert findings["message"][0].startswith("e0320 and e0321 do 11% and 8% fewer FLOPs")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dcgm", "zerosum"])
def test_a_few_readings_give_no_groups(name):
    analysed = support.analyse(support.public(name), "clusters")
    assert analysed.findings.is_empty() and "8 readings" in analysed.result("clusters").reason
