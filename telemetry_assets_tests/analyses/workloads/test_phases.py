"""Phases of simulated programs, and of our recordings joined end to end."""

import polars as pl
import pytest

from benchmarks import phases
from telemetry_assets_tests import support
from telemetry_assets_tests.zerosum_files import rows, thread, write


def program(*parts):
    """One thread. A part is its steps, its user and system ticks and its waits in each, and its state."""
    user, system, waits, state = ([part[at] for part in parts for _ in range(part[0])] for at in range(1, 5))
    return thread(1, user, system, waits=waits, state=state[0] + "".join(state), kind=1, steps=len(user))


READING, COMPUTING, ASLEEP = (2, 15, 900, "D"), (99, 0, 0, "R"), (0, 0, 0, "S")
GPU = rows(
    "GPU",
    0,
    range(1, 62),
    {"Utilization %": [0] * 21 + [95] * 40, "Memory Utilization %": [0] * 21 + [90] * 40},
)
PROGRAMS = {
    "steady": ([program((60, *COMPUTING))], [("cpu_bound", 60)]),
    "reads": ([program((40, *READING), (300, *COMPUTING))], [("io_bound", 40), ("cpu_bound", 300)]),
    "pauses": (
        [program((20, *COMPUTING), (20, *ASLEEP), (20, *COMPUTING))],
        [("cpu_bound", 20), ("idle", 20), ("cpu_bound", 20)],
    ),
    "hangs": ([program((20, *COMPUTING), (20, *ASLEEP))], [("cpu_bound", 20), ("deadlock", 20)]),
    "trains": ([program((60, *COMPUTING)), GPU], [("cpu_bound", 20), ("gpu_bound", 40)]),
}


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phases")
    for name, (parts, _) in PROGRAMS.items():
        write(folder / name, *parts)
    return support.analyse(folder, "workloads", settings={"zerosum": {"period": 1}})


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_phase_has_its_class_and_length(analysed, name):
    found = analysed.table("workload_phases").filter(trial=name)
    assert found.select("predicted", "seconds").rows() == PROGRAMS[name][1]


def test_only_a_gpu_bound_phase_has_a_limiter(analysed):
    limited = analysed.table("workload_phases").filter(pl.col("limiter").is_not_null())
    assert limited.select("predicted", "limiter").rows() == [("gpu_bound", "memory_bandwidth")]


def test_the_finding_tells_the_phases_in_order(analysed):
    (found,) = analysed.findings.filter(code="workload_phases").to_dicts()
    assert "40 s io_bound, then 5 min cpu_bound" in found["message"]


@pytest.mark.slow
def test_joined_recordings_that_no_model_learnt_from(tmp_path):
    right, whole = phases.seconds_right(phases.chains(phases.SETS["held_out"], 12), tmp_path)
    assert right / whole >= phases.MIN_SHARE
