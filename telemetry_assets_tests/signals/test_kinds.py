"""Other forms of the faults in `cases`, each beside sound readings that must stay. One load serves them all."""

import numpy as np
import polars as pl
import pytest

from telemetry_assets.signals.siblings import find_sum
from telemetry_assets.signals.traces import SECOND, Trace
from telemetry_assets_tests import support
from telemetry_assets_tests.meter_files import counter, reply, series, steady, table

RATIO, RAPL = "DCGM_FI_DEV_GPU_UTIL_RATIO", "node_rapl_package_joules_total"
IPMI = "ipmi_dcmi_power_consumption_watts"
LOAD = np.random.default_rng(0).uniform(50, 150, (3, 61))
A30 = {"UUID": "GPU-a30", "modelName": "NVIDIA A30"}
AMD = {"hostname": "amd", "serial_number": "S", "card_model": "MI300X"}
VLLM, TGI = {"instance": "vllm:8000"}, {"instance": "tgi:80"}

SERIES = [
    steady(RATIO, 80, UUID="GPU-percent"),
    series(RATIO, [0, 1] * 30, UUID="GPU-resting"),
    steady("DCGM_FI_DEV_MEMORY_UTIL_RATIO", 1, UUID="GPU-percent"),
    steady("DCGM_FI_PROF_SM_UTIL_RATIO", 1.02, GPU_I_ID="1", GPU_I_PROFILE="2g.12gb", **A30),
    steady("DCGM_FI_PROF_SM_UTIL_RATIO", 0.4, GPU_I_ID="2", GPU_I_PROFILE="1g.6gb", **A30),
    steady("DCGM_FI_PROF_SM_ACTIVE", 0.5, UUID="GPU-percent"),
    steady("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", 0, UUID="GPU-percent"),
    steady("DCGM_FI_PROF_NVLINK_TX_BYTES", 4e10, UUID="GPU-percent"),
    steady("nvidia_smi_temperature_gpu", 60, uuid="percent"),
    series("DCGM_FI_DEV_POWER_USAGE", [70] * 30 + [700] + [70] * 29, UUID="GPU-burst"),
    series(IPMI, [15] * 50 + [3000] * 10, instance="boots"),
    series(IPMI, [300] * 25 + [0] * 10 + [300] * 25, instance="off"),
    counter(RAPL, LOAD[0, 1:], instance="sockets", index="0"),
    counter(RAPL, 200 - LOAD[0, 1:], instance="sockets", index="1"),
    *(counter(RAPL, LOAD[0, 1:], instance="dies", index=index) for index in "01"),
    steady("node_load1", 1, instance="ALPHA:9100"),
    steady("node_load5", 5, instance="alpha:9100"),
    steady("node_uname_info", 1, instance="alpha:9100", nodename="3f9c2a", sysname="Linux"),
    *(
        steady("amd_gpu_power_usage", w, gpu_id=n, gpu_partition_id=n, **AMD)
        for n, w in (("0", 600), ("1", 0))
    ),
    *(steady("amd_gpu_used_vram", 1024, gpu_id=n, gpu_partition_id=n, **AMD) for n in "01"),
    *(counter("vllm:generation_tokens_total", 500, engine=engine, **VLLM) for engine in "01"),
    counter("vllm:time_to_first_token_seconds_sum", 1, **VLLM),
    counter("vllm:time_to_first_token_seconds_count", 4, **VLLM),
    steady("vllm:gpu_cache_usage_perc", 0.25, **VLLM),
    *(
        counter(f"tgi_{timer}_{part}", rate, **TGI)
        for timer, seconds in (
            ("request_duration", 6),
            ("request_inference_duration", 4),
            ("batch_inference_duration", 1),
        )
        for part, rate in (("sum", seconds), ("count", 2))
    ),
    steady("tgi_queue_size", 7, **TGI),
    counter("kepler_pod_cpu_joules_total", 30, pod_name="train", pod_id="a", zone="psys"),
]

MEANS = {
    ("GPU-percent", "gpu_utilization_percent"): 80,
    ("GPU-resting", "gpu_utilization_percent"): 0.5,
    ("GPU-percent", "gpu_memory_activity_percent"): 100,
    ("GPU-a30", "gpu_sm_activity_percent"): 60,
    ("GPU-percent", "gpu_tensor_activity_percent"): 0,
    ("GPU-percent", "gpu_nvlink_transmit_bytes_per_second"): 4e10,
    ("GPU-percent", "gpu_temperature_celsius"): 60,
    ("GPU-burst", "gpu_power_watts"): 80.5,
    ("boots", "platform_power_watts"): 512.5,
    ("off", "platform_power_watts"): 250,
    ("sockets", "package_power_watts"): 200,
    ("dies", "package_power_watts"): LOAD[0, 1:].mean(),
    ("alpha", "node_load1"): 1,
    ("alpha", "node_uname_info"): 1,
    ("amd/gpu0", "gpu_power_watts"): 600,
    ("amd/gpu0", "gpu_memory_used_bytes"): 2**31,
    ("vllm:8000", "pod_tokens_per_second"): 1000,
    ("vllm:8000", "pod_time_to_first_token_seconds"): 0.25,
    ("vllm:8000", "pod_kv_cache_percent"): 25,
    ("tgi:80", "pod_latency_seconds"): 3,
    ("tgi:80", "pod_throughput_per_second"): 2,
    ("tgi:80", "pod_requests_waiting"): 7,
    ("llm-0", "pod_tokens_per_second"): 900,
    ("llm-0", "pod_time_to_first_token_seconds"): 0.2,
    ("llm-0", "pod_inter_token_seconds"): 0.01,
    ("llm-0", "pod_kv_cache_percent"): 40,
    ("cards", "accelerator_power_watts"): 4000,
    ("cards/gpu0", "gpu_pcie_transmit_bytes_per_second"): 1e9,
    ("cards/gpu0", "gpu_dram_activity_percent"): 30,
    ("train", "pod_psys_power_watts"): 30,
    ("phases", "package_power_watts"): 100,
}


@pytest.fixture(scope="module")
def means(tmp_path_factory):
    folder = reply(tmp_path_factory.mktemp("kinds"), *SERIES)
    served = {
        "pod": "llm-0",
        "tokens_per_second": 900,
        "ttft_ms": 200,
        "inter_token_seconds": 0.01,
        "kv_cache_share": 0.4,
    }
    cards = {"host": "cards", "gpu": "all", "gpu_power_w": 4000}
    card = {"host": "cards", "gpu": "0", "pcie_tx_bytes_s": 1e9, "dram_active": 0.3}
    for name, row in {"served": served, "cards": cards, "card": card}.items():
        table(folder, {column: [value] * 61 for column, value in row.items()}, name=f"{name}.csv")
    phases = {
        "host": ["phases"] * 60,
        "phase": (["load"] * 5 + ["solve"] * 5) * 6,
        "cpu_energy [J]": range(0, 60_000, 1000),
    }
    table(folder, phases, name="phases.csv")
    signals = support.load(folder).experiment.series
    return {
        (entity, metric): mean
        for entity, metric, mean in signals.select(pl.col("entity", "metric", "mean")).rows()
    }


@pytest.mark.parametrize("signal", MEANS, ids=" ".join)
def test_a_signal_has_its_true_mean(means, signal):
    assert means.get(signal) == pytest.approx(MEANS[signal]), sorted(means)


@pytest.mark.parametrize(
    ("names", "values", "found"),
    [
        (["0", "1", "all"], [100, 100, 200], 2),
        (["0", "1", "board"], [100, 100, 200], 2),
        (["cpu_total", "dram"], [100, 20], None),
        (["0", "1", "2"], [100, 100, 200], None),
        (["0", "1", "2"], [LOAD[0], LOAD[1], LOAD[0] + LOAD[1]], 2),
        (["0", "1", "big"], [LOAD[0], LOAD[1], LOAD[2] - LOAD[2].mean() + LOAD[:2].sum(0).mean()], None),
        (["idle", "dynamic", "off"], [LOAD[0], LOAD[0], 0], None),
    ],
)
def test_a_sum_is_known_by_its_name_or_by_its_values(names, values, found):
    traces = [Trace(np.arange(61) * SECOND, np.zeros(61) + value) for value in values]
    assert find_sum(names, traces) == found
