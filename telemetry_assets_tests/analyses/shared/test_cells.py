import numpy as np
import polars as pl
import pytest

from telemetry_assets.analyses.shared.cells import cell_traces, suitable_step
from telemetry_assets.signals.traces import SECOND
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets_tests import support
from telemetry_assets_tests.meter_files import START, reply, series

# Three hours at 10 s. The grid fills the start of the silence with the last reading.
LOAD = np.where(np.arange(1080) // 60 == 2, np.nan, np.random.default_rng(0).uniform(0, 9, 1080))


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    load = series("node_load1", [None if np.isnan(value) else value for value in LOAD])
    return support.load(reply(tmp_path_factory.mktemp("cells"), load)).experiment


@pytest.mark.parametrize(
    ("seconds", "source"), [(20, "signals"), (60, "aligned_grid"), (300, "aligned_grid")]
)
def test_cells_are_the_means_of_their_readings_and_none_is_filled(experiment, seconds, source):
    assert experiment.table("aligned_grid")["filled"].any()
    only = Experiment("only", experiment.settings, {source: experiment.scan(source)})
    (cells,) = cell_traces(only, experiment.series, seconds * SECOND).values()
    means = LOAD.reshape(-1, seconds // 10).mean(1)
    measured = np.flatnonzero(~np.isnan(means))
    assert cells.value == pytest.approx(means[measured])
    assert (cells.time // SECOND).tolist() == (START + seconds * measured).tolist()


@pytest.mark.parametrize(
    ("cadence", "samples", "seconds"),
    [
        (15.002, 100, 15),
        (15, 1000, 60),
        (60.3, 1000, 60),
        (90, 1000, 120),
        (1, 7000, 4),
        (15, 40_000, 300),
        (None, 1, 60),
    ],
)
def test_the_step_is_a_multiple_of_the_grids_unless_the_series_are_short(
    experiment, cadence, samples, seconds
):
    rows = pl.DataFrame({"cadence_seconds": pl.Series([cadence], dtype=pl.Float64), "samples": samples})
    assert rows.select(suitable_step(experiment, 2000)).item() == seconds * SECOND
