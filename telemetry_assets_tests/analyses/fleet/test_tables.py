"""Flat tables of GPUs, queues and node pools."""

import polars as pl
import pytest

from telemetry_assets_tests import support

QUEUES = """\
timestamp,cluster,nodegroup,queue_name,namespace,pending_workloads,admission_wait_time_seconds,admitted_active_workloads,resource_usage
2026-01-20 00:00:00,c1,train,batch,vision,2,1800,2,4
2026-01-20 00:00:00,c1,train,batch,speech,1,1800,2,4
2026-01-20 00:00:00,c2,train,batch,vision,0,0,1,2
2026-01-20 01:00:00,c1,train,batch,speech,3,1800,4,8
2026-01-20 01:00:00,c2,train,batch,vision,0,0,1,2
2026-01-20 02:00:00,c1,train,batch,vision,3,1800,4,8
2026-01-20 02:00:00,c2,train,batch,vision,0,0,1,2
"""


def test_rows_of_one_queue_add_up_within_their_cluster(tmp_path):
    pools = ["timestamp,cluster,nodegroup,gpu_model,capacity_gpu_count,allocatable_gpu_count"]
    gpus = [
        "timestamp,cluster,nodegroup,hostname,gpu_uuid,gpu_model,namespace,gpu_utilization_pct,power_usage_watts"
    ]
    for hour in range(3):
        for cluster, busy in (("c1", 8), ("c2", 2)):
            place = f"2026-01-20 0{hour}:00:00,{cluster},train"
            pools.append(f"{place},NVIDIA A10G,9,8")
            gpus += [
                f"{place},node1,GPU-{cluster}-{index},NVIDIA A10G,{'vision,90,240' if index < busy else ',0,20'}"
                for index in range(8)
            ]
    for name, text in (("queues", QUEUES), ("pools", "\n".join(pools)), ("gpus", "\n".join(gpus))):
        (tmp_path / f"{name}.csv").write_text(text + "\n")
    result = support.analyse(tmp_path, "fleet")
    assert result.table("fleet_diagnosis").select(
        "cluster", "diagnosis", "used_gpus", "pending_gpus"
    ).rows() == [
        ("c1", "demand_exceeds_capacity", 8, 6),
        ("c2", "balanced", 2, 0),
    ]
    pressure = 0.6 * 6 / 8 + 0.4 * 1800 / 3600
    scores = result.table("fleet_imbalance").filter(pl.col("cluster") == "c1")["imbalance"]
    assert scores.to_list() == pytest.approx([0.5 * 6 / 8 + 0.3 * 10 / 50 + 0.2 * pressure] * 3)


@pytest.mark.parametrize(
    ("name", "utilization", "rfu", "classes"),
    [
        ("balanced", 76.735, 82.972, {"Efficient": 2863, "Moderate": 1511, "Inefficient": 42}),
        ("io_bottleneck", 93.411, 49.400, {"Bottlenecked": 4316, "Inefficient": 53, "Moderate": 47}),
    ],
)
@pytest.mark.slow
def test_public_tables(name, utilization, rfu, classes):
    result = support.analyse(support.public("fleet-tables") / name, "fleet")
    readings = result.table("gpu_efficiency")
    assert readings.select("utilization_percent", "rfu_percent").mean().row(0) == pytest.approx(
        (utilization, rfu), abs=5e-4
    )
    assert dict(readings["class"].value_counts().rows()) == classes
    # Its queues report more GPUs in use than exist, which must not pass in silence.
    assert "usage_fits_capacity" in result.warnings
    assert result.table("fleet_imbalance").height == 5 * 24
