"""The same table for GPUs from any source."""

import polars as pl
import pytest

from telemetry_assets.simulate import hpc, pods, render
from telemetry_assets_tests import support


def efficiency(path, **fleet):
    return support.analyse(path, "efficiency", settings={"fleet": fleet})


def mean_power(result):
    return result.table("signals").filter(pl.col("metric") == "gpu_power_watts")["value"].mean()


def test_public_dcgm():
    result = efficiency(support.public("dcgm"))
    readings = result.table("gpu_efficiency")
    assert (readings.height, readings["host"].n_unique(), set(readings["class"])) == (16, 2, {"Idle"})
    assert readings["power_watts"].sum() == pytest.approx(1129.212)
    held = readings.filter(pl.col("holders") > 0)
    assert held.select("namespace", pl.col("memory_used_bytes") / 2**20).rows() == [
        ("dynamo-workload", 74_166)
    ]
    parked = result.findings.filter(pl.col("code") == "idle_gpus_holding_memory")
    assert parked.select("subject", "cost", "confidence").rows() == [(held["entity"][0], None, "low")]


@pytest.mark.parametrize(
    ("file", "rows", "utilization", "pif", "classes"),
    [
        ("h100-80gb-hbm3__590.48.01_load.csv", 1, 100, 631.95 / 700, {"Efficient"}),
        ("h100-mig__590.48.01_load.csv", 1, None, 433.78 / 700, {None}),
        ("l40s__595.80_idle.csv", 1, 100, 144.97 / 350, {"Bottlenecked"}),
        ("v100_log.csv", 107, 0, None, {"Idle", None}),
    ],
)
def test_public_nvidia_smi(file, rows, utilization, pif, classes):
    readings = efficiency(support.public("nvidia-smi") / file).table("gpu_efficiency")
    assert (readings.height, set(readings["class"])) == (rows, classes)
    assert readings.select("utilization_percent", "pif").row(0) == pytest.approx((utilization, pif))


def test_nvidia_smi_flags_show_throttling(tmp_path):
    (tmp_path / "smi.csv").write_text(
        "timestamp, name, index, utilization.gpu [%], power.draw [W], power.limit [W], "
        "clocks_throttle_reasons.hw_slowdown, clocks_throttle_reasons.sw_thermal_slowdown\n"
        "2025/01/31 12:00:00.123, NVIDIA L4, 0, 98 %, 54.00 W, 60.00 W, Not Active, Not Active\n"
        "2025/01/31 12:00:01.125, NVIDIA L4, 0, 99 %, 30.00 W, 60.00 W, Not Active, Active\n"
        "2025/01/31 12:00:02.124, NVIDIA L4, 0, [N/A], 30.00 W, 60.00 W, Active, Not Active\n"
    )
    assert efficiency(tmp_path).table("gpu_efficiency").select("pif", "class", "throttled").rows() == [
        (0.9, "Efficient", False),
        (0.5, "Bottlenecked", True),
        (0.5, None, True),
    ]


def test_a_render_names_no_model_until_the_setting_does(tmp_path):
    render.write(tmp_path, hosts=3, tasks_per_host=4)
    unnamed = efficiency(tmp_path)
    assert unnamed.table("gpu_efficiency")["pif"].count() == 0
    assert (
        "fleet.gpu_model"
        in unnamed.table("checks").filter(pl.col("name") == "gpu_power_limits", ~pl.col("passed"))["advice"][
            0
        ]
    )
    named = efficiency(tmp_path, gpu_model="Tesla V100-PCIE-16GB")
    assert named.table("gpu_efficiency")["pif"].mean() == pytest.approx(mean_power(named) / 250)
    assert named.table("gpu_summary").height == 3
    assert named.check("gpu_power_limits").passed


@pytest.mark.slow
def test_pods_share_one_gpu(tmp_path):
    pods.write(tmp_path, steps=12)
    result = efficiency(tmp_path, gpu_model="A16")
    readings = result.table("gpu_efficiency")
    assert readings.group_by("trial").len()["len"].to_list() == [12] * result.table("trials").height
    assert readings["power_watts"].mean() == pytest.approx(mean_power(result))
    assert readings["class"].null_count() == 0


def test_a_zerosum_job(tmp_path):
    hpc.write(tmp_path, hosts=3, ranks=2, threads=3, steps=6)
    result = efficiency(tmp_path)
    summary = result.table("gpu_summary")
    assert (summary.height, set(summary["limit_source"])) == (6, {"registry"})
    assert result.table("gpu_efficiency")["pif"].mean() == pytest.approx(mean_power(result) / 750)


def test_gpus_that_report_no_power_need_no_limit(tmp_path):
    rows = "".join(f"{1740960000 + 60 * minute},n1,{50 + minute}\n" for minute in range(10))
    (tmp_path / "gpu.csv").write_text(f"time,host,GPU Utilization [%]\n{rows}")
    result = support.analyse(tmp_path, "efficiency")
    assert result.table("gpu_efficiency").height == 10 and result.check("gpu_power_limits") is None
