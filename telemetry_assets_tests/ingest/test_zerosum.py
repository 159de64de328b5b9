import json

import polars as pl
import pytest

from telemetry_assets.ingest.readers.zerosum.steps import thread_steps
from telemetry_assets_tests import support
from telemetry_assets_tests.zerosum_files import cpu, rows, thread, write

SECRET = "dummy-not-a-secret"


def values(loaded, metric, entity=None):
    signals = loaded.table("signals").filter(metric=metric).sort("entity", "time")
    return (signals.filter(entity=entity) if entity else signals)["value"].to_list()


def period(loaded):
    return json.loads(loaded.table("trials")["labels"][0])["period"]


@pytest.mark.parametrize(
    ("stated", "true"),
    [
        ([8, 2, 3], [1, 2, 3]),
        ([2, 2, 3], [1, 2, 3]),
        ([8, 20, 21], [19, 20, 21]),
        ([8, 3, 4, 9], [2, 3, 4, 9]),
        ([0, 1, 2], [0, 1, 2]),
        ([1, 4, 2, 3], [0, 1, 2, 3]),
        ([1, 1, 1, 2], [0, 0.5, 1, 2]),
        ([8, 10, 11, 4, 12], [9, 10, 11, 11.5, 12]),
        ([8, 10, 11, 4], [9, 10, 11, 11.5]),
    ],
)
def test_a_thread_type_is_not_taken_for_a_step(stated, true):
    assert thread_steps(stated) == true


def test_an_early_build_with_repeated_node_steps(tmp_path):
    (tmp_path / "zs.data.n1.77.csv").write_text(
        '"hostname","rank","step","resource","type","index","name","value"\n'
        '"n1",0,0,"Node","Property","0","MemFree kB","40"\n'
        '"n1",0,1,"Node","Property","0","MemFree kB","30"\n'
        '"n1",0,1,"Node","Property","0","MemFree kB","30"\n'
        '"n1",0,2,"Node","Property","0","MemFree kB","10"\n'
        '"n1",0,1,"LWP","Metric","77","pthread lock calls","0"\n'
        '"n1",0,1,"LWP","Metric","77","state","R"\n'
        '"n1",0,2,"LWP","Metric","77","pthread lock calls","94583717245312"\n'
        '"n1",0,2,"LWP","Metric","77","state","D"\n'
        '"n1",0,3,"LWP","Metric","77","pthread lock calls","94583717245320"\n'
        '"n1",0,3,"LWP","Metric","77","state","S"\n'
    )
    loaded = support.load(tmp_path, {"zerosum": {"period": "2s"}})
    assert values(loaded, "node_memory_free_bytes") == [40960, 30720, 30720, 10240]
    assert values(loaded, "lwp_locks_per_second") == [4]
    assert values(loaded, "lwp_disk_wait_percent") == [0, 100, 0]
    assert loaded.table("files").select("records", "stored").row(0) == (10, 10)


def test_ranks_repeat_their_node_and_gpus_are_told_apart_by_bus(tmp_path):
    node = rows("Node", 0, [0, 1, 1], {"MemTotal kB": [8] * 3}, "Property")
    for rank, bus in enumerate(("0000:C1:00.0", "0000:C1:00.0", "0000:C6:00.0")):
        gpu = rows("GPU", 0, [0], {"Bus ID": [bus]}, "Property")
        gpu += rows("GPU", 0, [1, 2], {"Power (W)": [300, 310], "Memory Used (GB)": [2, 2]}, " Metric")
        write(tmp_path, node, cpu(0, 40, steps=2), gpu, rank=rank)
    loaded = support.load(tmp_path)
    assert values(loaded, "node_memory_total_bytes") == [8192] * 3
    assert values(loaded, "hwt_user_percent") == [40, 40]
    assert values(loaded, "gpu_power_watts") == [300, 310] * 2
    assert values(loaded, "gpu_memory_used_bytes", "n1/gpu0000:c6:00.0") == [2 * 2**30] * 2


def test_amd_and_intel_gpus(tmp_path):
    amd = {"Device Busy %": [80] * 3, "Energy Average (J)": [1000, 1200, 1500], "GFX Activity %": [5, 15, 25]}
    intel = {
        "L0 All Engines, subdevice 0, Active Time": [0.5] * 3,
        "L0 All Engines, subdevice 1, Active Time": [0.7] * 3,
        "L0 M0 FreeMem (bytes)": [10] * 3,
        "L0 M1 FreeMem (bytes)": [20] * 3,
    }
    address = rows("GPU", 1, [0], {"PCI Address": ["0000:18:00.0"]}, "Property")
    loaded = support.load(
        write(tmp_path, rows("GPU", 0, [1, 2, 3], amd), address, rows("GPU", 1, [1, 2, 3], intel))
    )
    assert values(loaded, "gpu_power_watts") == [200, 300]
    assert values(loaded, "gpu_utilization_percent", "n1/gpu0") == [80] * 3
    assert values(loaded, "GFX Activity %_per_second") == [10, 10]
    assert values(loaded, "gpu_utilization_percent", "n1/gpu0000:18:00.0") == pytest.approx([60] * 3)
    assert values(loaded, "gpu_memory_free_bytes") == [30] * 3


def test_cray_joules_give_the_period_and_stale_readings_are_rejected(tmp_path):
    counters = {
        "cray_pm accel2_power (W)": [90, 90, 0, 90, 90],
        "cray_pm energy (J)": [3, 5000, 5100, 4900, 5000],
        "cray_pm power (W)": [500, 500, 0, 500, 500],
        "cray_pm valid": [1, 1, 0, 1, 1],
    }
    loaded = support.load(write(tmp_path, rows("Node", 0, [0, 1, 1, 2, 2], counters, "Property")))
    assert period(loaded) == "10 s (joules against watts)"
    assert values(loaded, "platform_power_watts") == [500, 510, 490, 500]
    assert values(loaded, 'accelerator_power_watts{accelerator="2"}') == [90] * 4
    assert loaded.table("rejects").height == 2


@pytest.mark.parametrize("seconds", [1, 7, 10])
def test_an_idle_rank_gets_the_period_that_the_busy_ones_show(tmp_path, seconds):
    write(tmp_path, cpu(0, 60), thread(10, 0, waits=1, state="S"))
    for rank in (1, 2):  # They share a CPU, so that either alone would halve the period.
        write(tmp_path, cpu(0, 60), thread(10 + rank, 30 * seconds, waits=5), rank=rank)
    loaded = support.load(tmp_path)
    assert period(loaded) == f"{seconds} s (thread ticks against CPU use)"
    assert values(loaded, "lwp_user_percent", "n1/11") == [30] * 12
    assert loaded.experiment.series["cadence_seconds"].unique().to_list() == [seconds]
    assert "assumptions" not in loaded.warnings


def test_a_thread_that_never_waits_gives_the_period_on_a_shared_machine(tmp_path):
    loaded = support.load(write(tmp_path, cpu(0, 100), cpu(1, 100), thread(10, 990, forced=40)))
    assert period(loaded).startswith("10 s")


def test_a_period_that_cannot_be_inferred_warns_unless_it_is_set(tmp_path):
    write(tmp_path, cpu(0, 0), thread(10, 0, waits=30, state="S"))
    assert "zerosum.period" in support.load(tmp_path).check("assumptions").detail
    told = support.load(tmp_path, {"zerosum": {"period": 10}})
    assert "assumptions" not in told.warnings
    assert values(told, "lwp_voluntary_switches_per_second") == [3] * 12


def test_no_environment_value_outside_the_allow_list_is_stored(tmp_path):
    variables = {
        "OMP_NUM_THREADS": ["4"],
        "SLURM_JWT": [SECRET],
        "OMP_PIN": ["86753091234"],
        "OMP_B": [f'say "{SECRET}", ok'],
        "OMP_D": [f"one\n{SECRET},2,3,4,5,6,7,8,9\n{SECRET}"],
    }
    write(tmp_path, rows("Node", 0, [0], variables, "Property"), thread(10, 100))
    analysed = support.analyse(tmp_path, "workloads")
    analysed.report()
    assert values(analysed, "lwp_user_percent") == [100] * 12
    assert '"value":"4"' in analysed.table("records").filter(name="OMP_NUM_THREADS")["fields"][0]
    assert_absent(analysed.home, SECRET, "86753091234")


def assert_absent(home, *secrets):
    stored = [path for path in home.root.rglob("*") if path.is_file()]
    assert any(path.suffix == ".parquet" for path in stored)
    for path in stored:
        content = (
            pl.read_parquet(path).write_csv().encode() if path.suffix == ".parquet" else path.read_bytes()
        )
        assert not any(secret.encode() in content for secret in secrets), path


def test_the_recorded_environment_loads_without_its_secret():
    analysed = support.analyse(support.recorded("zerosum-environment"), "workloads")
    analysed.report()
    assert values(analysed, "hwt_user_percent", "vm/cpu0") == [49, 51]
    assert analysed.table("rejects").is_empty()
    assert_absent(analysed.home, SECRET)


def test_a_damaged_reading_is_rejected_and_keeps_later_ones_in_place(tmp_path):
    node = rows("Node", 0, [0, 1, 1, 2], {"MemFree kB": [1, "oops", 3, 4]}, "Property")
    loaded = support.load(write(tmp_path, node, ['3,"HWT","Metric","0"']))
    assert loaded.table("signals")["time"].dt.second().to_list() == [0, 2, 3]
    assert loaded.table("rejects")["line"].to_list() == [3, 6]


def test_the_public_sample_has_four_ranks_one_host_and_one_gpu_and_is_too_short():
    analysed = support.analyse(support.public("zerosum"), "workloads")
    entities = analysed.table("entities")
    assert (entities.filter(kind="node").height, entities.filter(kind="gpu").height) == (1, 1)
    assert analysed.table("lwp_features")["rank"].n_unique() == 4
    assert period(analysed).startswith("1 s")
    assert analysed.table("workload_predictions")["predicted"].to_list() == ["unknown"]
    assert "Too short to classify" in analysed.report().read_text()
