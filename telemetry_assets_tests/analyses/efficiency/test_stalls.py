"""Simulated jobs with planted stalls, their healthy twins, and real training runs."""

import numpy as np
import polars as pl
import pytest

from telemetry_assets_tests import support

SECONDS = 400


def job(seed, gpus=8):
    """Utilization and watts by second and GPU, of a sound job whose steps make both swing."""
    random = np.random.default_rng(seed)
    swing = 60 * np.sin(np.arange(SECONDS))[:, None]
    return random.uniform(84, 100, (SECONDS, gpus)), 560 + swing + random.normal(0, 15, (SECONDS, gpus))


def stalled(stops, gpus=8, busy=0, own_watts=120, watts=150):
    utilization, power = job(1, gpus)
    for gpu, start, length in stops:
        span = slice(start, start + length)
        utilization[span], power[span] = 100, watts
        utilization[span, gpu], power[span, gpu] = busy, own_watts
    return utilization, power


def unrelated():
    """Every card runs jobs of its own, with pauses, some of them busy at low power."""
    random = np.random.default_rng(2)
    states = np.array([(0, 70), (100, 200), (100, 600), (55, 350)])
    picked = np.stack(
        [np.roll(random.choice(4, 10, p=[0.15, 0.4, 0.35, 0.1]).repeat(40), 5 * gpu) for gpu in range(8)], 1
    )
    return states[picked, 0], states[picked, 1]


def paused():
    utilization, power = job(3)
    utilization[100:130], power[100:130] = 0, 120
    return utilization, power


IRREGULAR = (20, 45, 110, 130, 220, 350)
# Each trial's readings, and the cause, number and seconds of its stalls.
JOBS = {
    "healthy": (job(0), None),
    "unrelated": (unrelated(), None),
    "paused": (paused(), None),
    "checkpoints": (stalled([(0, at, 15) for at in range(50, 400, 80)]), ("checkpoint", 5, 75)),
    "two-hosts": (stalled([(0, at, 15) for at in range(50, 400, 80)], 16), ("checkpoint", 5, 75)),
    "stops": (stalled([(3, at, 6) for at in IRREGULAR]), ("straggler", 6, 36)),
    "lags": (stalled([(3, 100, 200)], busy=50, own_watts=330, watts=350), ("straggler", 1, 200)),
    "always-lags": (stalled([(3, 0, 400)], busy=50, own_watts=330, watts=350), ("straggler", 1, 400)),
    "slow": (stalled([(3, 100, 200)], busy=100, own_watts=560, watts=280), ("straggler", 1, 200)),
    "starved": (stalled([(gpu, at, 6) for gpu, at in enumerate(IRREGULAR)]), ("input_starvation", 6, 36)),
    "once": (stalled([(0, 100, 20)]), ("unknown", 1, 20)),
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    for name, ((utilization, power), _) in JOBS.items():
        second, gpu = np.indices(power.shape).reshape(2, -1)
        columns = {"time": 1_760_000_000 + second, "host": [f"n{n}" for n in gpu // 8], "gpu": gpu % 8}
        columns |= {"gpu_utilization_percent": utilization.ravel(), "gpu_power_watts": power.ravel()}
        (folder / name).mkdir()
        pl.DataFrame(columns).write_csv(folder / name / "gpu.csv", float_precision=1)
    return support.analyse(folder, "efficiency", settings={"fleet": {"gpu_model": "H100 80GB HBM3"}})


@pytest.mark.parametrize("name", JOBS)
def test_each_cause_is_told_from_the_others_and_from_none(jobs, name):
    stalls = jobs.table("gpu_stalls").filter(trial=name).group_by("cause").agg(pl.len(), pl.sum("seconds"))
    assert stalls.rows() == ([JOBS[name][1]] if JOBS[name][1] else [])


@pytest.mark.parametrize(
    ("name", "entity", "gpu_seconds"),
    [("two-hosts", "n0/gpu0", 16 * 75), ("lags", "n0/gpu3", 8 * 100), ("slow", "n0/gpu3", 8 * 105)],
)
def test_the_loss_is_what_the_whole_job_did_not_do(jobs, name, entity, gpu_seconds):
    stalls = jobs.table("gpu_stalls").filter(trial=name)
    assert set(stalls["entity"]) == {entity}
    assert 3600 * stalls["lost_gpu_hours"].sum() == pytest.approx(gpu_seconds, rel=0.05)


def test_only_starvation_is_sent_to_the_input_path(jobs):
    (row,) = jobs.findings.filter(pl.col("advice").str.contains("input path")).to_dicts()
    assert "take turns" in row["message"]


def test_real_checkpoints():
    result = support.analyse(support.public("training/checkpoints"), "efficiency")
    stalls = result.table("gpu_stalls")
    assert stalls.select("entity", "cause").rows() == [("unknown/gpu0", "checkpoint")] * 14
    assert stalls["seconds"].sum() == pytest.approx(386, rel=0.02)
    assert not result.findings["advice"].str.contains("input").any()
