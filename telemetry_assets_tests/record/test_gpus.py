"""NVML sampling. The library's functions are replaced by stand-ins, so no real driver is tested."""

import os
import sys
from types import SimpleNamespace

import pynvml
import pytest

from telemetry_assets.record.gpus import Gpus
from telemetry_assets.record.sampler import record
from telemetry_assets_tests import support


def failing(code):
    def call(*_):
        raise pynvml.NVMLError(code)

    return call


@pytest.fixture
def users(monkeypatch):
    """Two cards that decode tokens, and the processes on each. Another program has the second."""
    users = {0: [], 1: [os.getpid()]}
    functions = {
        "GetCount": lambda: 2,
        "GetHandleByIndex": lambda index: index,
        "GetName": lambda _: "NVIDIA H100 80GB HBM3",
        "GetUUID": lambda gpu: f"GPU-{gpu}",
        "GetPciInfo": lambda gpu: SimpleNamespace(busId=f"00000000:0{gpu}:00.0"),
        "GetUtilizationRates": lambda _: SimpleNamespace(gpu=90, memory=80),
        "GetPowerUsage": lambda _: 300_000,
        "GetTemperature": failing(pynvml.NVML_ERROR_NOT_SUPPORTED),
        "GetMemoryInfo": lambda _: SimpleNamespace(used=2**34, total=2**36),
        "GetEnforcedPowerLimit": lambda _: 500_000,
        "GetCurrentClocksThrottleReasons": lambda _: 0,
        "GetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=pid) for pid in users[gpu]],
    }
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", function)
    return users


def test_a_recorded_program_with_a_busy_gpu_is_gpu_bound(users, tmp_path):
    assert record([sys.executable, "-c", "import time; time.sleep(1.5)"], tmp_path, 0.1) == 0
    result = support.analyse(tmp_path, "workloads")
    columns = ("power_watts", "pif", "memory_pressure_percent", "throttled_gpu_hours", "model")
    assert result.table("gpu_summary").select(columns).rows() == [
        pytest.approx((300, 0.6, 25, 0, "NVIDIA H100 80GB HBM3"))
    ]
    for table in ("workload_predictions", "workload_phases"):
        assert result.table(table).select("predicted", "limiter").rows() == [
            ("gpu_bound", "memory_bandwidth")
        ]


def test_a_gpu_is_left_out_while_only_other_programs_use_it(users):
    gpus, unseen = Gpus(), 2**30
    users[0].append(os.getppid())
    assert not dict(gpus.sample({unseen}))
    users[1].append(unseen)
    assert list(dict(gpus.sample(set()))) == [1]


def test_without_the_driver_there_are_no_gpus(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", failing(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    gpus = Gpus()
    assert not gpus.properties() and not dict(gpus.sample(set()))


@pytest.mark.slow
def test_a_gpu_s_energy_covers_the_command_from_start_to_end(users, tmp_path):
    record(["sleep", "0.35"], tmp_path, 0.2)
    measures = dict(
        support.analyse(tmp_path, "energy", "workloads").table("measures")["name", "value"].rows()
    )
    assert measures["energy_joules"] == pytest.approx(300 * measures["wall_seconds"], rel=0.15)
