import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from telemetry_assets.errors import TelemetryError
from telemetry_assets.signals.grid import grid_trace
from telemetry_assets.signals.traces import SECOND, Trace
from telemetry_assets_tests import support
from telemetry_assets_tests.samples import START, at, every, reply, series


def grid(tmp_path, *results, **settings):
    reply(tmp_path / "reply.json", *results)
    return support.load(tmp_path, settings).table("aligned_grid")


def test_a_cell_holds_the_mean_and_count_of_its_readings(tmp_path):
    cells = grid(tmp_path, series("node_load1", every(20, [1, 2, 6, 4])))
    assert cells.select("time", "value", "samples", "filled").rows() == [
        (at(0), 3, 3, False),
        (at(60), 4, 1, False),
    ]


def test_filling_stops_at_the_staleness_limit(tmp_path):
    points = [*every(60, [1, 2, 3]), *every(60, [7, 8], first=1200)]
    cells = grid(tmp_path, series("node_load1", points))
    assert cells.filter("filled").select("time", "value", "samples").rows() == [
        (at(60 * m), 3, 0) for m in range(3, 8)
    ]
    assert cells.height == 10
    assert grid(tmp_path, series("node_load1", points), grid={"staleness": "2m"})["filled"].sum() == 2


def test_a_slow_series_is_carried_for_its_own_cadence(tmp_path):
    cells = grid(
        tmp_path, series("node_load1", every(15, range(121))), series("node_load5", every(900, [1, 2, 3]))
    )
    slow = cells.filter(metric="node_load5")
    assert (slow.height, slow["filled"].sum()) == (31, 28)
    assert not cells.filter(metric="node_load1")["filled"].any()


def test_jitter_about_a_cells_edge_empties_no_cell(tmp_path):
    cells = grid(tmp_path, series("node_load1", [(60 * m + (-0.3 if m % 2 else 0.3), m) for m in range(10)]))
    assert cells.select("value", "samples").rows() == [(m, 1) for m in range(10)]


def test_a_rate_lies_on_the_interval_that_it_covers(tmp_path):
    cells = grid(tmp_path, series("jobs_total", every(180, [0, 180, 900])))
    assert cells.select("time", "value").rows() == [(at(60 * m), 1 if m < 3 else 4) for m in range(6)]
    assert cells["samples"].sum() == 2


@pytest.mark.parametrize("readings", [1, 2, 40])
def test_one_time_in_1970_builds_no_long_grid(tmp_path, readings):
    reply(tmp_path / "reply.json", series("node_load1", [(-START, 1), *every(60, range(readings))]))
    result = support.load(tmp_path)
    assert result.table("aligned_grid")["time"].to_list() == [at(60 * minute) for minute in range(readings)]
    assert "more than a year" in result.table("rejects")["reason"].item()


def test_a_grid_past_the_limit_is_refused_with_the_cure(tmp_path):
    with pytest.raises(TelemetryError, match=r"longer grid\.step"):
        grid(tmp_path, series("node_load1", every(86_400, range(30))), grid={"step": "1ms"})


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(1, 900_000), st.floats(-1e6, 1e6)), min_size=1, max_size=40),
    st.sampled_from([1, 15, 60, 600]),
    st.booleans(),
)
def test_every_reading_is_in_one_cell_and_no_cell_invents_a_value(points, step, rate):
    waits, value = (np.array(column) for column in zip(*points, strict=True))
    time = START * SECOND + np.cumsum(waits) * 1000
    staleness, step = 300 * SECOND, step * SECOND
    cell, mean, samples = grid_trace(Trace(time, value, waits * 1000 if rate else None), step, staleness)
    assert samples.sum() == len(time)
    assert (np.diff(cell) > 0).all()
    assert not (cell % step).any()
    assert value.min() - 1e-6 <= mean.min() and mean.max() <= value.max() + 1e-6
    if not rate:
        assert (mean * samples).sum() == pytest.approx(value.sum(), abs=1e-3)
        filled = cell[samples == 0]
        assert (filled - time[np.searchsorted(time, filled + step * 0.5) - 1] <= staleness).all()
