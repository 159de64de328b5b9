"""Clusters as Prometheus has them. Each case is a cluster of one experiment, so all share their names."""

import polars as pl
import pytest

from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.fleet.exports import A10G, A100, H100, KUEUE, STATE, Export

pytestmark = pytest.mark.slow

SHORT, SPLIT, STARVED = "demand_exceeds_capacity", "capacity_fragmentation", "io_bottleneck"
CASES = {}


def case(**expected):
    """Each nodegroup's diagnosis, with its cause where it has one."""

    def register(build):
        CASES[build.__name__] = build, expected
        return build

    return register


@case(main=SHORT)
def full(export):
    export.pool("main", (8, 8))
    export.queue("team", 3, gpus=12, replica_role="leader")
    export.queue("team", 5, gpus=20, replica_role="follower", pod="kueue-controller-manager-b2")
    export.quota("team", "default-flavor", 16, 16)
    export.quota("team", "default-flavor", 200, 64, resource="cpu")
    # A queue with no GPU quota waits for something else.
    export.queue("etl", 40)
    export.quota("etl", "default-flavor", 100, 100, resource="cpu")


@case(main="balanced")
def blip(export):
    export.pool("main", (8, 8))
    export.queue("team", lambda minute: 5 * (60 <= minute < 80), gpus=lambda minute: 40 * (60 <= minute < 80))
    export.quota("team", "default-flavor", 16, 16)


@case(main=(SPLIT, "quota"))
def capped(export):
    export.pool("main", (8, 0))
    export.queue("team", 4, gpus=8)
    export.queue("other", 0, gpus=0)
    export.quota("team", "h100", 8, 8, limit=0, cohort="all")
    export.quota("other", "h100", 8, 0, limit=0, cohort="all")


@case(main=(SPLIT, "placement"))
def borrowing(export):
    """A limit of 0 is an unset one here, since the queue borrows."""
    export.pool("main", (5, 5, 4))
    export.queue("team", 2, gpus=16)
    export.queue("other", 0, gpus=0)
    export.quota("team", "h100", 8, 14, limit=0, cohort="all")
    export.quota("other", "h100", 16, 0, limit="+Inf", cohort="all")


@case(main=(SPLIT, "quota"))
def out_of_cpu(export):
    export.pool("main", (8, 0))
    export.queue("team", 4, gpus=8)
    export.quota("team", "h100", 16, 8)
    export.quota("team", "h100", 64, 64, resource="cpu")


@case(main=(SPLIT, "placement"))
def admitted_without_a_node(export):
    export.pool("main", (4, 4))
    export.queue("team", 0, gpus=0)
    export.quota("team", "h100", 16, 16)


@case(main=SHORT)
def held_outside_kueue(export):
    export.pool("main", (8, 8))
    export.queue("team", 2, gpus=8)
    export.quota("team", "h100", 8, 8)


@case(main=SHORT)
def cordoned(export):
    export.pool("main", (8, 0))
    export.add("kube_node_spec_unschedulable", 1, node="main-1", **STATE)
    export.queue("team", 2, gpus=8)
    export.quota("team", "h100", 16, 8)


@case(main=STARVED)
def starved(export):
    export.pool("main", (8, 8), pif=0.4, more={"PROF_PIPE_TENSOR_ACTIVE": 0.03})
    export.queue("team", 2, gpus=8)
    export.quota("team", "h100", 16, 16)


@case(main=SHORT)
def decoding(export):
    export.pool("main", (8, 8), pif=0.4, more={"PROF_PIPE_TENSOR_ACTIVE": 0.03, "PROF_DRAM_ACTIVE": 0.7})
    export.queue("team", 2, gpus=8)
    export.quota("team", "h100", 16, 16)


@case(main="balanced")
def throttled(export):
    export.pool("main", (8, 4), pif=0.4, more={"DEV_CLOCK_THROTTLE_REASONS": 0x20})
    export.queue("team", 0, gpus=0)


@case(main=SHORT)
def only_counts(export):
    export.pool("main", (8, 8))
    export.queue("team", 3, active=4)


@case(main=SHORT)
def only_local_queues(export):
    export.pool("main", (8, 8))
    for namespace, pending in (("vision", 3), ("speech", 1)):
        own = KUEUE | {"name": "default", "exported_namespace": namespace}
        export.add("kueue_local_queue_pending_workloads", pending, status="active", **own)
        export.add("kueue_local_queue_admitted_active_workloads", 4, **own)


@case(unknown=SHORT)
def no_node_data(export):
    for host in ("n1", "n10"):
        export.cards(host, 8, namespace=None)
    export.queue("team", 3, active=2)


@case(**{H100: SHORT, A100: "balanced"})
def only_models(export):
    export.cards("n1", 8)
    export.cards("n2", 3, A100)
    for name, pending, used in (("h100", 2, 8), ("a100", 0, 3)):
        export.queue(f"team-{name}", pending, gpus=4 * pending)
        export.quota(f"team-{name}", f"gpu-{name}", 8, used)


@case(spot=SHORT, reserved="balanced")
def only_kueue(export):
    for name, pending, used in (("spot", 2, 8), ("reserved", 0, 3)):
        export.queue(name, pending, active=2)
        export.quota(name, name, 8, used)


@case(big=SHORT, small=SHORT)
def two_flavors(export):
    export.pool("big", (8, 8, 8))
    export.pool("small", (8,), A100)
    export.queue("team", 4, gpus=16)
    export.quota("team", "big", 24, 24)
    export.quota("team", "small", 8, 8)


@case(one=SHORT, two="balanced")
def by_namespace(export):
    export.pool("one", (8,), namespace="vision")
    export.pool("two", (2,), namespace="speech")
    export.queue("vision", 3, active=2)
    export.queue("speech", 0, active=1)


@case(one="unknown", two="unknown", unknown="unknown")
def unresolved(export):
    export.pool("one", (8,))
    export.pool("two", (2,))
    export.queue("research", 3, gpus=12)


@case(**dict.fromkeys(("a100-east", "a100-west", "unknown"), "unknown"))
def ambiguous_names(export):
    for side, busy, pending in (("east", 8, 2), ("west", 2, 0)):
        export.pool(f"a100-{side}", (busy,), A100)
        export.queue(side, pending, gpus=4 * pending)
        export.quota(side, f"a100-{side[0]}", 8, busy)


@case(unknown=SHORT)
def power_without_utilization(export):
    for index in range(4):
        export.gpu("n1", index, None, 600)
    export.queue("team", 2, gpus=4)


@case(main=SHORT)
def hostname_is_the_pod(export):
    for number in range(2):
        export.node(f"main-{number}", "main")
        export.cards(f"dcgm-exporter-{number}", 8)
    export.queue("team", 2, gpus=8)
    export.quota("team", "h100", 16, 16)


@case(main=(SPLIT, "quota"))
def time_sliced(export):
    export.node("main-0", "main", gpus=32)
    for index in range(8):
        for pod in ("a", "b"):
            export.gpu("main-0", index, 90, 250, f"team/{pod}{index}", A10G)
    export.queue("team", 8, gpus=8)
    export.quota("team", "a10g", 16, 16)


@case(main=SHORT)
def mig(export):
    small = "nvidia.com/mig-1g.10gb"
    export.node("main-0", "main", gpus=14, resource="nvidia_com_mig_1g_10gb")
    for index in range(14):
        more = {"PROF_GR_ENGINE_ACTIVE": 0.9}
        export.gpu(
            "main-0", index // 7, None, 600 + index / 10, f"team/p{index}", more=more, GPU_I_ID=str(index % 7)
        )
    export.queue("team", 7, gpus=7, resource=small)
    export.quota("team", "mig", 14, 14, resource=small)


@case(main=SHORT, burst=SHORT)
def resizing(export):
    def middle(value):
        return lambda minute: value if 60 <= minute < 120 else None

    export.node("main-0", "main")
    export.node("main-1", "main", gpus=lambda minute: 8 if minute >= 120 else None)
    export.node("burst-0", "burst", gpus=middle(8))
    export.queue("team", 4, gpus=16)
    export.quota("team", "main", 16, lambda minute: 16 if minute >= 120 else 8)
    export.quota("team", "burst", 16, lambda minute: middle(8)(minute) or 0)


@case(main=SHORT, quick="balanced")
def waiting(export):
    export.pool("main", (8,))
    export.pool("quick", (8,))
    for name in ("main", "quick"):
        export.queue(name, 1, gpus=8)
        export.quota(name, name, 8, 8)
    for priority, each_minute, seconds in (("high", 1, 10), ("low", 2, 40)):
        own = KUEUE | {"cluster_queue": "quick", "priority_class": priority}
        for name, size in (("count", 1), ("sum", seconds)):
            rate = each_minute * size
            export.add(
                f"kueue_admission_wait_time_seconds_{name}",
                lambda minute, rate=rate: 900 + rate * minute,
                **own,
            )
        for edge in ("20.0", "80.0", "+Inf"):
            rate = each_minute * (seconds <= float(edge))
            export.add(
                "kueue_admission_wait_time_seconds_bucket",
                lambda minute, rate=rate: rate * minute,
                le=edge,
                **own,
            )
    # Kueue restarts in the second hour, and its counters with it.
    evicted = {"cluster_queue": "quick", "reason": "Preempted"}
    export.add(
        "kueue_evicted_workloads_total",
        lambda minute: 50 + minute // 30 if minute < 100 else 0,
        **KUEUE,
        **evicted,
    )
    preempting = {"preempting_cluster_queue": "quick", "reason": "InClusterQueue"}
    export.add("kueue_preempted_workloads_total", lambda minute: minute // 60, **KUEUE, **preempting)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    export = Export()
    for name, (build, _) in CASES.items():
        own = Export(cluster=name)
        build(own)
        for metric, result in own.replies.items():
            for series in result:
                if "UUID" in series["metric"]:
                    series["metric"]["UUID"] += f"-{name}"
            export.replies[metric] += result
    return support.analyse(export.save(tmp_path_factory.mktemp("series")), "fleet")


def rows(fleet, table, cluster):
    return fleet.table(table).filter(pl.col("cluster") == cluster)


def only(fleet, table, cluster):
    (row,) = rows(fleet, table, cluster).to_dicts()
    return row


@pytest.mark.parametrize("name", CASES)
def test_diagnosis(fleet, name):
    found = {
        row["nodegroup"]: (row["diagnosis"], row["cause"]) if row["cause"] else row["diagnosis"]
        for row in rows(fleet, "fleet_diagnosis", name).to_dicts()
    }
    assert found == CASES[name][1]


def test_scores_follow_their_formulas_and_the_leader(fleet):
    hour = rows(fleet, "fleet_imbalance", "starved").row(1, named=True)
    assert (hour["demand_ratio"], hour["backlog"], hour["efficiency_gap"]) == (1.5, 0.5, 1)
    assert hour["missing_terms"] == "wait"
    assert hour["imbalance"] == pytest.approx(0.5 * 0.5 + 0.3 * 1 + 0.2 * 0.5)
    assert hour["severity"] == "Critical"
    diagnosis = only(fleet, "fleet_diagnosis", "full")
    assert (diagnosis["pending_gpus"], diagnosis["gpus_to_clear"], diagnosis["pending_gpu_hours"]) == (
        12,
        12,
        36,
    )
    assert (diagnosis["confidence"], diagnosis["assumptions"]) == ("high", None)


def test_a_stuck_queue_has_the_longest_wait_though_its_histogram_is_empty(fleet):
    hours = {
        row["nodegroup"]: row for row in rows(fleet, "fleet_imbalance", "waiting").gather([1, 4]).to_dicts()
    }
    assert hours["main"]["wait_seconds"] == 3600
    assert hours["main"]["queue_pressure"] == pytest.approx(1)
    assert hours["quick"]["wait_seconds"] == pytest.approx(30)
    assert hours["quick"]["queue_pressure"] == pytest.approx(0.6 + 0.4 * 30 / 3600)


def test_waits_by_priority_and_events(fleet):
    waits = rows(fleet, "fleet_waits", "waiting").select(
        "priority_class", "admissions", "mean_wait_seconds", "p90_wait_seconds"
    )
    assert waits.rows() == [("high", 175, 10, 20), ("low", 350, 40, 80)]
    queue = rows(fleet, "fleet_queues", "waiting").row(1, named=True)
    assert [queue[name] for name in ("admissions", "evictions", "preemptions")] == pytest.approx([525, 3, 2])


def test_each_pending_gpu_is_counted_once(fleet):
    assert rows(fleet, "fleet_diagnosis", "two_flavors")["pending_gpus"].to_list() == [12, 4]
    by_hour = rows(fleet, "fleet_imbalance", "resizing").group_by("time").agg(pl.col("pending_gpus").sum())
    assert by_hour["pending_gpus"].to_list() == [16, 16, 16]
    assert rows(fleet, "fleet_diagnosis", "unresolved")["pending_gpus"].to_list() == [None, None, 12]
    assert fleet.check("queues_resolve").offenders == ("ambiguous_names/east", "unresolved/research")


def test_nodegroups_appear_resize_and_vanish(fleet):
    hours = rows(fleet, "fleet_imbalance", "resizing").select(
        "nodegroup", pl.col("time").dt.hour(), "allocatable_gpus"
    )
    assert hours.rows() == [("burst", 1, 8), ("main", 0, 8), ("main", 1, 8), ("main", 2, 16)]


def test_counts_become_gpus_by_a_stated_assumption(fleet):
    for cluster, gpus in (("only_counts", 12), ("no_node_data", 24), ("only_local_queues", 8)):
        row = only(fleet, "fleet_diagnosis", cluster)
        assert row["pending_gpus"] == gpus
        assert "Only counts of pending workloads exist" in row["assumptions"]
        assert row["confidence"] == "medium"


def test_shared_cards_count_once(fleet):
    figures = ("allocatable_gpus", "used_gpus", "pending_gpus")
    for cluster, expected in (
        ("time_sliced", [8, 4, 2]),
        ("mig", [2, 2, 1]),
        ("hostname_is_the_pod", [16, 16, 8]),
    ):
        assert [only(fleet, "fleet_diagnosis", cluster)[name] for name in figures] == pytest.approx(expected)


def test_borrowing_is_usage_above_nominal(fleet):
    assert rows(fleet, "fleet_queues", "borrowing").select("queue", "cohort", "borrowed_gpus").rows() == [
        ("other", "all", 0),
        ("team", "all", 6),
    ]


def test_findings_are_merged_and_point_at_charts(fleet):
    found = fleet.findings.filter(pl.col("analysis") == "fleet")
    assert sorted(found["code"]) == [SPLIT, SPLIT, SHORT, STARVED, "unexplained_backlog"]
    assert found["chart"].null_count() == 0


def test_the_same_input_gives_the_same_bits(tmp_path):
    export = Export()
    two_flavors(export)
    first, second = (support.analyse(export.save(tmp_path), "fleet") for _ in range(2))
    assert all(
        first.table(name).equals(second.table(name))
        for name in ("fleet_imbalance", "fleet_diagnosis", "fleet_queues")
    )


@pytest.mark.parametrize(
    ("full_minutes", "diagnosis", "confidence"),
    [(150, SHORT, "high"), (100, SHORT, "medium"), (80, SPLIT, "medium"), (30, SPLIT, "high")],
)
def test_a_backlog_with_both_causes_lowers_the_confidence(tmp_path, full_minutes, diagnosis, confidence):
    export = Export()
    for host in ("n1", "n2"):
        export.node(host, "main")
    export.cards("n1", 8, namespace=None)
    for index in range(8):
        export.gpu(
            "n2",
            index,
            lambda minute: 95 * (minute < full_minutes),
            lambda minute: 70 + 500 * (minute < full_minutes),
        )
    export.queue("team", 3, gpus=12)
    export.quota("team", "default-flavor", 16, lambda minute: 16 if minute < full_minutes else 8)
    result = support.analyse(export.save(tmp_path), "fleet")
    assert result.table("fleet_diagnosis").select("diagnosis", "confidence").rows() == [
        (diagnosis, confidence)
    ]
    advice = result.findings.filter(code=diagnosis)["advice"].item()
    assert ("also waited while GPUs stood free" in advice) == (full_minutes == 100)


def test_a_balanced_cluster_raises_nothing(tmp_path):
    export = Export()
    export.pool("main", (8, 5))
    export.queue("team", 0, gpus=0)
    export.quota("team", "h100", 16, 13)
    result = support.analyse(export.save(tmp_path), "fleet")
    # The three cards that never work are named, and the queue is not blamed for them.
    assert result.findings.select("analysis", "code", "severity").rows() == [
        ("efficiency", "idle_gpus", "info")
    ]
    assert result.table("fleet_imbalance").select("cluster", "severity").unique().rows() == [
        ("unknown", "Healthy")
    ]


def test_settings_name_what_the_data_cannot(tmp_path):
    export = Export(site_name="lab")
    for host, shelf, busy in (("n1", "top", 8), ("n2", "low", 2)):
        export.cards(host, busy, shelf=shelf)
    export.queue("research", 3)
    settings = {
        "label_names": {"cluster": "site_name", "nodegroup": "shelf"},
        "fleet": {"nodegroups": {"research": "top"}, "gpus_per_workload": 4, "severity": {"critical": 0.9}},
    }
    table = support.analyse(export.save(tmp_path), "fleet", settings=settings).table("fleet_diagnosis")
    assert table.select("cluster", "nodegroup", "diagnosis", "pending_gpus", "severity").rows() == [
        ("lab", "low", "unknown", None, None),
        ("lab", "top", SHORT, 12, "Warning"),
    ]


def test_one_scrape_gives_no_hours_and_little_confidence(tmp_path):
    export = Export(minutes=1)
    full(export)
    result = support.analyse(export.save(tmp_path), "fleet")
    assert result.table("fleet_diagnosis").select("diagnosis", "confidence", "pending_gpu_hours").rows() == [
        (SHORT, "low", None)
    ]
    assert result.findings.select("severity", "cost").rows() == [("warning", None)]


def test_queues_alone_give_no_diagnosis(tmp_path):
    export = Export()
    export.queue("team", 6)
    result = support.analyse(export.save(tmp_path), "fleet")
    assert result.table("fleet_diagnosis").select("nodegroup", "diagnosis").rows() == [("unknown", "unknown")]
    assert result.table("fleet_imbalance")["imbalance"].count() == 0
    assert result.check("usage_fits_capacity") is None
