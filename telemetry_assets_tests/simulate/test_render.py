import polars as pl
import pytest

from telemetry_assets.errors import UsageError
from telemetry_assets.simulate.render import write


def test_the_files_hold_what_the_truth_says(tmp_path):
    truth = write(tmp_path, hosts=16, tasks_per_host=16, gpu_share=0.5)
    checkpoints, gpu = (pl.read_csv(tmp_path / name) for name in ("application-checkpoints.csv", "gpu.csv"))
    assert dict(pl.read_csv(tmp_path / "task-x-y.csv")["level"].value_counts().rows()) == {
        4: 1,
        8: 1,
        12: 256,
    }
    assert checkpoints.n_unique() == 10 * truth.tasks == checkpoints.height - truth.duplicates
    assert (gpu.height, gpu["hostname"].n_unique()) == (truth.readings, 8)
    assert len(truth.slow_hosts) == 6


def test_the_seed_decides_every_byte(tmp_path):
    def content(name, seed):
        write(tmp_path / name, seed=seed, hosts=2, tasks_per_host=4)
        return {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}

    assert content("first", 1) == content("again", 1) != content("other", 2)


@pytest.mark.parametrize("options", [{"hosts": 0}, {"slow_share": 2}, {"stall_seconds": -1}])
def test_impossible_sizes_are_refused(tmp_path, options):
    with pytest.raises(UsageError):
        write(tmp_path, **options)
