"""DCGM's traps, each on a card of its own, in three hours of readings."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from telemetry_assets.analyses import efficiency
from telemetry_assets.report.comparison import compare
from telemetry_assets.storage import experiment
from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.fleet.exports import A10G, Export


def between(start, stop, value):
    return lambda minute: value if start <= minute < stop else None


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    export = Export(cluster="prod")
    export.gpu("capped", 0, 95, 280, more={"DEV_POWER_MGMT_LIMIT": 700, "DEV_ENFORCED_POWER_LIMIT": 350})
    export.gpu("strange", 0, 95, 280, model="NVIDIA Z900")
    export.gpu("blank", 0, lambda minute: {0: 2147483634, 5: 6400}.get(minute, 95), 600)
    export.gpu(
        "counter",
        0,
        95,
        None,
        more={"DEV_TOTAL_ENERGY_CONSUMPTION": lambda minute: 9e12 + 560 * 60_000 * minute},
    )
    export.gpu("aliases", 0, None, None, more={"DEV_GPU_UTIL_RATIO": 80, "DEV_BOARD_POWER_WATTS": 630})
    export.gpu("handed-on", 0, between(0, 60, 95), between(0, 60, 600), "vision/train")
    export.gpu("handed-on", 0, between(60, 120, 0), between(60, 120, 70))
    export.gpu("handed-on", 0, between(120, 180, 0), between(120, 180, 100), "speech/stuck")
    export.gpu("parked", 0, 0, 100, "sandbox/notebook", more={"DEV_FB_USED": 60_000, "DEV_FB_FREE": 20_000})
    for pod in ("a", "b"):
        export.gpu("sliced", 0, 0, 30, f"serving/{pod}", A10G)
    for instance, watts in (("1", 430.1), ("2", 429.9)):
        more = {"DEV_FB_USED": 1024, "PROF_GR_ENGINE_ACTIVE": 0.4 * int(instance)}
        export.gpu("mig", 0, None, watts, f"lab/mig{instance}", more=more, GPU_I_ID=instance)
    export.gpu(
        "hot", 0, 95, 560, more={"DEV_CLOCKS_EVENT_REASONS": lambda minute: 0x40 if minute >= 120 else 0x4}
    )
    export.gpu("resting", 0, 0, 70, more={"DEV_CLOCKS_EVENT_REASONS": 1, "DEV_XID_ERRORS": 31})
    export.gpu("failing", 0, 95, 600, more={"DEV_XID_ERRORS": lambda minute: 79 if minute >= 90 else 31})
    export.gpu("first-error", 0, 95, 600, more={"DEV_XID_ERRORS": between(100, 180, 48)})
    return support.analyse(export.save(tmp_path_factory.mktemp("dcgm")), "fleet")


def card(cards, host):
    (row,) = cards.table("gpu_summary").filter(pl.col("host") == host).to_dicts()
    return row


def readings(cards, host):
    return cards.table("gpu_efficiency").filter(pl.col("host") == host)


def finding(result, code):
    (row,) = result.findings.filter(pl.col("code") == code).to_dicts()
    return row


def test_every_card_has_one_row_per_reading(cards):
    assert cards.table("gpu_summary").select("readings", "gpu_hours", "cluster").unique().rows() == [
        (36, 3, "prod")
    ]


def test_the_reported_limit_beats_the_registry(cards):
    assert (card(cards, "capped")["pif"], card(cards, "capped")["limit_source"]) == (
        pytest.approx(0.8),
        "reported",
    )


def test_an_unknown_model_gives_nulls_and_a_warning(cards):
    assert readings(cards, "strange").select("pif", "rfu_percent", "gap_percent", "class").count().row(0) == (
        0,
        0,
        0,
        0,
    )
    assert "NVIDIA Z900" in cards.check("gpu_power_limits").detail


def test_codes_and_impossible_readings_are_rejected_and_are_not_idle(cards):
    assert readings(cards, "blank")["class"].head(3).to_list() == [None, None, "Efficient"]
    assert cards.table("rejects").height == 2
    assert card(cards, "blank")["idle_gpu_hours"] == 0


def test_power_from_the_energy_counter_and_the_newer_names(cards):
    assert card(cards, "counter")["power_watts"] == pytest.approx(560)
    assert (card(cards, "aliases")["utilization_percent"], card(cards, "aliases")["pif"]) == pytest.approx(
        (80, 0.9)
    )


def test_mig_counts_the_card_once_and_is_not_idle(cards):
    row = card(cards, "mig")
    assert (row["power_watts"], row["engine_activity_percent"]) == pytest.approx((430, 60), abs=0.2)
    assert (row["utilization_percent"], row["idle_gpu_hours"]) == (None, None)
    assert readings(cards, "mig")["memory_used_bytes"][0] == 2**31


def test_idle_time_goes_to_the_pods_that_held_the_card(cards):
    idle = cards.table("gpu_allocations").filter(pl.col("idle_gpu_hours") > 0)
    assert idle.select("namespace", "pod", "idle_gpu_hours", pl.col("idle_kwh").round(6)).rows() == [
        ("sandbox", "notebook", 3, 0.3),
        ("serving", "a", 1.5, 0.045),
        ("serving", "b", 1.5, 0.045),
        ("speech", "stuck", 1, 0.1),
    ]
    assert "gpu-operator" not in cards.table("gpu_allocations")["namespace"]
    found = finding(cards, "allocated_idle_gpus")
    assert (found["cost"], found["cost_unit"], found["confidence"]) == (7, "GPU-hours", "high")
    assert "0.49 kWh" in found["message"]


def test_memory_held_for_nothing(cards):
    found = finding(cards, "idle_gpus_holding_memory")
    assert (found["subject"], found["cost"], found["key_figure"]) == ("GPU-parked-0", None, True)
    assert "for 3 GPU-hours" in found["message"], "the time is costed once, under allocated_idle_gpus"
    assert card(cards, "parked")["memory_pressure_percent"] == 75


def test_neither_idling_nor_the_power_cap_is_throttling(cards):
    found = finding(cards, "throttled_gpus")
    assert (found["subject"], found["cost"]) == ("GPU-hot-0", 1)


def test_only_new_xid_errors_count(cards):
    errors = [card(cards, host)["new_xid_errors"] for host in ("failing", "first-error", "resting", "hot")]
    assert errors == [1, 1, 0, None]
    assert "79 (fallen off the bus)" in finding(cards, "new_xid_errors")["message"]


def test_without_queues_only_efficiency_runs(cards):
    assert cards.result("efficiency").ran and not cards.result("fleet").ran


def test_batches_give_the_same_tables(cards, monkeypatch):
    monkeypatch.setattr(experiment, "BATCH_SAMPLES", 500)
    monkeypatch.setattr(efficiency, "_KEPT_SAMPLES", 0)
    result = efficiency.tables.frames(efficiency.compute(cards.experiment))
    batches = list(result["gpu_efficiency"])
    assert len(batches) > 1
    for table, frame in (
        (efficiency.tables.GPU_EFFICIENCY, pl.concat(batches)),
        (efficiency.tables.GPU_SUMMARY, result["gpu_summary"]),
    ):
        assert_frame_equal(table.conform(frame), cards.table(table.name))


@pytest.mark.parametrize(
    ("more", "confidence", "advice", "cost"),
    [
        ({"PROF_PIPE_TENSOR_ACTIVE": 0.02}, "high", "input path", 1.5),
        ({}, "medium", "Collect DCGM_FI_PROF_DRAM_ACTIVE", 1.5),
        ({"PROF_PIPE_TENSOR_ACTIVE": 0.6}, "low", "Collect", 1.5),
        ({"PROF_PIPE_TENSOR_ACTIVE": 0.02, "DEV_CLOCK_THROTTLE_REASONS": 0x4}, "high", "The cap", None),
        ({"DEV_THERMAL_VIOLATION": lambda minute: minute * 3e10}, "high", "cooling", None),
    ],
)
def test_the_limiter_sets_the_advice_and_the_confidence(tmp_path, more, confidence, advice, cost):
    export = Export()
    export.gpu("n1", 0, 95, 262.5, more=more)
    found = finding(support.analyse(export.save(tmp_path), "efficiency"), "bottlenecked_gpus")
    assert (found["confidence"], found["cost"]) == (confidence, pytest.approx(cost))
    assert advice in found["advice"]


def test_sound_training_raises_nothing(tmp_path):
    export = Export()
    export.cards("n1", 8, pif=0.78, more={"PROF_PIPE_TENSOR_ACTIVE": 0.19, "DEV_XID_ERRORS": 0})
    result = support.analyse(export.save(tmp_path), "efficiency")
    assert result.findings.is_empty()
    assert result.check("gpu_power_limits").passed


def test_means_weigh_time_and_leave_out_gaps(tmp_path):
    """An idle hour read every 15 s, a busy hour read every 2 minutes, and an hour of silence."""

    def utilization(minute):
        return 0 if minute < 60 or minute >= 180 else 100 if minute < 120 and minute % 2 == 0 else None

    export = Export(minutes=181, every=15)
    export.gpu("n1", 0, utilization, None)
    row = support.analyse(export.save(tmp_path), "efficiency").table("gpu_summary").row(0, named=True)
    assert (row["utilization_percent"], row["gpu_hours"]) == pytest.approx((50, 2), rel=0.03)


@pytest.mark.parametrize(("code", "drained"), [(109, False), (64, True)])
def test_a_node_is_drained_only_for_an_xid_that_is_not_the_applications(tmp_path, code, drained):
    export = Export(minutes=30)
    export.gpu("n1", 0, 95, 600, more={"DEV_XID_ERRORS": lambda minute: code * (minute > 10)})
    export.save(tmp_path)
    advice = finding(support.analyse(tmp_path, "efficiency"), "new_xid_errors")["advice"]
    assert ("Drain n1" in advice) == drained


def test_one_more_forgotten_card_is_inconclusive_and_many_more_are_worse(tmp_path):
    def measures(forgotten):
        export = Export(minutes=30)
        for card in range(24):
            export.gpu("n1", card, 0 if card < forgotten else 95, 300, f"team/pod{card}")
        export.save(tmp_path / str(forgotten))
        table = support.analyse(tmp_path / str(forgotten), "efficiency").table("measures")
        return table.filter(name="allocated_idle_gpu_hours").to_dicts()

    usual = measures(2)
    assert [compare(usual, measures(cards))[0].verdict for cards in (3, 14)] == ["inconclusive", "worse"]
