"""Clusters as kubectl saves them, alone and beside series."""

import polars as pl
import pytest

from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.fleet.exports import (
    A100,
    GPU,
    POOL,
    Export,
    cluster_queue,
    flavor,
    local_queue,
    node,
    save_objects,
    workload,
)

SHORT, SPLIT = "demand_exceeds_capacity", "capacity_fragmentation"
FIGURES = ("nodegroup", "diagnosis", "cause", "allocatable_gpus", "used_gpus", "pending_gpus")


def two_pools(version="v1beta1", label=POOL):
    return [
        *(
            node(f"{pool}-{number}", {label: pool, "tier": pool[0]})
            for pool in ("fast", "slow")
            for number in range(2)
        ),
        flavor("premium", {"tier": "f"}),
        flavor("standard", {"tier": "s"}),
        cluster_queue("research", {"premium": 16, "standard": 0}, "all", limit=0, version=version),
        cluster_queue("product", {"standard": 16}, "all", version=version),
        local_queue("lab", "research"),
        local_queue("shop", "product"),
    ]


def busy_lab():
    return [
        workload("lab", "running", 8, pods=2, on=("research", "premium")),
        workload("lab", "done", 8, on=("research", "premium"), created=-100, finished=-10),
        workload("lab", "next", 4, pods=3, created=60, priorityClassName="high"),
        workload("lab", "paused", 8, created=60, active=False),
        workload("lab", "no-gpus", 0, created=60),
        workload("shop", "serving", 4, on=("product", "standard")),
    ]


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    """A trial for each case."""
    root = tmp_path_factory.mktemp("dumps")
    save_objects(root / "full" / "all.json", *two_pools(), *busy_lab())
    save_objects(root / "beta2" / "all.yaml", *two_pools("v1beta2"), *busy_lab())
    save_objects(root / "unlabelled" / "all.json", *two_pools(label="rack"), *busy_lab())
    save_objects(
        root / "young" / "all.json", *two_pools(), busy_lab()[0], workload("lab", "new", 8, created=179)
    )
    one_pool = [
        node("n1", {POOL: "main"}),
        node("n2", {POOL: "main"}),
        flavor("any", {}),
        local_queue("lab", "research"),
    ]
    half = [workload("lab", "running", 8, on=("research", "any")), workload("lab", "next", 4)]
    save_objects(root / "quota" / "all.json", *one_pool, cluster_queue("research", {"any": 8}), *half)
    usage = [{"name": "any", "resources": [{"name": GPU, "total": "16", "borrowed": "0"}]}]
    status = {"pendingWorkloads": 3, "admittedWorkloads": 4, "flavorsUsage": usage}
    save_objects(
        root / "statuses" / "all.json", *one_pool, cluster_queue("research", {"any": 16}, status=status)
    )
    either = [
        *two_pools()[:6],
        cluster_queue("research", {"premium": 16, "standard": 16}),
        local_queue("lab", "research"),
    ]
    picky = workload("lab", "picky", 8, selector={"tier": "f"})
    save_objects(root / "selector" / "all.json", *either, busy_lab()[0], picky)
    empty = [
        flavor("gone", {POOL: "gone"}),
        cluster_queue("research", {"gone": 8}),
        workload("lab", "next", 4),
    ]
    save_objects(root / "scaled-away" / "all.json", *one_pool, *empty)
    save_objects(root / "no-nodes" / "all.json", *two_pools()[4:], *busy_lab())
    return support.analyse(root, "fleet")


def of(result, trial, table="fleet_diagnosis"):
    return result.table(table).filter(pl.col("trial") == trial)


FULL = [("fast", SHORT, None, 16, 16, 12), ("slow", "balanced", None, 16, 4, 0)]


@pytest.mark.parametrize(
    ("trial", "expected"),
    [
        ("full", FULL),
        ("beta2", FULL),
        ("unlabelled", [("premium", *FULL[0][1:]), ("standard", *FULL[1][1:])]),
        ("no-nodes", [("premium", *FULL[0][1:]), ("standard", *FULL[1][1:])]),
        ("young", [("fast", "balanced", None, 16, 16, 8), ("slow", "balanced", None, 16, 0, 0)]),
        ("quota", [("main", SPLIT, "quota", 16, 8, 4)]),
        ("statuses", [("main", SHORT, None, 16, 16, 12)]),
        ("selector", [("fast", SHORT, None, 16, 16, 8), ("slow", "balanced", None, 16, 0, 0)]),
        ("scaled-away", [("gone", SHORT, None, 0, 0, 4), ("main", "unknown", None, 16, None, None)]),
    ],
)
def test_dumps_alone(dumps, trial, expected):
    found = of(dumps, trial).select(FIGURES).with_columns(pl.col(pl.Float64).round(3))
    assert found.rows() == expected


def test_a_dump_is_one_moment_with_the_waits_so_far(dumps):
    hours = of(dumps, "full", "fleet_imbalance")
    assert hours.select(pl.col("time").dt.hour(), "wait_seconds").rows() == [(3, 7200), (3, 0)]
    high = of(dumps, "full", "fleet_waits").filter(pl.col("priority_class") == "high")
    assert high.select("queue", "pending_workloads", "longest_pending_seconds").rows() == [
        ("research", 1, 7200)
    ]
    assert of(dumps, "full")["pending_gpu_hours"].count() == 0


def cards(export, **labels):
    for host, busy in (("fast-0", 8), ("fast-1", 8), ("slow-0", 4), ("slow-1", 0)):
        export.cards(host, busy, A100, **labels)
    return export


def test_workloads_are_replayed_beside_dcgm_from_a_folder_of_their_own(tmp_path):
    cards(Export(cluster="prod")).save(tmp_path)
    save_objects(tmp_path / "k8s" / "all.yaml", *two_pools(), *busy_lab())
    result = support.analyse(tmp_path, "fleet")
    assert result.table("fleet_diagnosis").select("cluster", "diagnosis").rows() == [
        ("prod", SHORT),
        ("prod", "balanced"),
    ]
    fast = result.table("fleet_imbalance").filter(pl.col("nodegroup") == "fast")
    assert fast["pending_gpus"].to_list()[1:] == pytest.approx([12, 12])


def test_dumps_give_series_their_nodegroups_and_sizes_cluster_by_cluster(tmp_path):
    for cluster, pending in (("prod", 2), ("prod-east", 0)):
        export = Export(cluster=cluster)
        export.queue("research", pending)
        export.queue("product", 0)
        export.quota("research", "premium", 16, 16)
        export.quota("product", "standard", 16, 4)
        export.save(tmp_path, prefix=f"{cluster}.")
        save_objects(tmp_path / f"{cluster}.json", *two_pools(), *busy_lab())
    table = support.analyse(tmp_path, "fleet").table("fleet_diagnosis").filter(pl.col("nodegroup") == "fast")
    assert table.select("cluster", "diagnosis", pl.col("pending_gpus").round(3)).rows() == [
        ("prod", SHORT, 24),
        ("prod-east", "balanced", 0),
    ]


def test_manifests_without_demand_say_so(tmp_path):
    result = support.analyse(save_objects(tmp_path / "all.yaml", *two_pools()), "fleet")
    ran, reason = (
        result.table("coverage").filter(pl.col("analysis") == "fleet").select("ran", "reason").row(0)
    )
    assert not ran
    assert "Workloads" in reason
    assert result.findings.is_empty()


@pytest.mark.parametrize("zoned", ["series", "workloads"])
def test_the_diagnosis_is_withheld_until_the_zone_of_a_table_is_set(tmp_path, zoned):
    if zoned == "series":
        export = Export()
        export.queue("team", 3, gpus=12)
        export.save(tmp_path)
    else:
        save_objects(tmp_path / "objects.json", *two_pools(), *busy_lab())
    rows = [f"2026-03-02 0{hour}:00:00,fast,16,16" for hour in range(3)]
    header = "timestamp,nodegroup,capacity_gpu_count,allocatable_gpu_count"
    (tmp_path / "pools.csv").write_text("\n".join([header, *rows, ""]))
    withheld = support.analyse(tmp_path, "fleet")
    assert withheld.table("fleet_diagnosis").is_empty()
    assert "Set `timezone`" in withheld.result("fleet").reason
    stated = support.analyse(tmp_path, "fleet", settings={"timezone": "UTC"})
    assert stated.table("fleet_diagnosis").filter(nodegroup="fast")["pending_gpus"].to_list() == [12]
