"""A kind of waste counts as examined only where some job could have shown it."""

import pytest

from telemetry_assets_tests import support

MEMORY, CPU, TIMEOUTS = "too much memory", "low CPU use", "timeouts"


@pytest.mark.parametrize(
    ("hours", "memory", "state", "expected"),
    [
        (2, "4 GB", "COMPLETED", {MEMORY, CPU, TIMEOUTS}),
        (2, "-", "COMPLETED", {CPU, TIMEOUTS}),
        # Efficiency is not judged on short jobs, and a trace does not say why a task failed.
        (0, "4 GB", "FAILED", set()),
    ],
)
def test_a_nextflow_trace(tmp_path, hours, memory, state, expected):
    header = "task_id,name,status,start,complete,realtime,cpus,%cpu,memory,peak_rss"
    times = f"2025-03-03 00:00:00.000,2025-03-03 0{hours}:30:00.000,{60 * hours + 30}m"
    rows = [f"{task},align,{state},{times},2,190.0%,{memory},3 GB" for task in (1, 2, 3)]
    (tmp_path / "trace.txt").write_text("\n".join([header, *rows, ""]).replace(",", "\t"))
    examined = support.analyse(tmp_path, "jobs").result("jobs").examined
    assert {MEMORY, CPU, TIMEOUTS} & set(examined) == expected and "failed jobs" in examined
