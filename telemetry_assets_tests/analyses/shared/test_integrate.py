import polars as pl
import pytest

from telemetry_assets.analyses.shared.integrate import integrate, integrate_over, segments
from telemetry_assets.schemas.table import UTC_TIME


def moments(seconds):
    return pl.Series([round(second * 1e6) for second in seconds]).cast(UTC_TIME)


def readings(seconds, values, interval=None, series=0):
    return pl.DataFrame(
        {"time": moments(seconds), "value": pl.Series(values, dtype=pl.Float64)}
    ).with_columns(
        series=pl.lit(series, pl.Int64), interval_seconds=pl.lit(interval, pl.Float64), staleness_seconds=30.0
    )


def test_a_gauge_is_bridged_over_a_short_gap_and_not_over_a_long_one():
    gauge = readings([0, 10, 30, 100, 110], [100, 200, 200, 50, 50])
    assert integrate(gauge).rows() == [(0, 1500 + 4000 + 500, 40)]


def test_series_do_not_run_into_each_other_and_a_lone_reading_has_no_amount():
    both = pl.concat([readings([0], [7]), readings([10, 20], [3, 5], interval=10, series=1)])
    assert integrate(both).rows() == [(1, 80, 20)]


def test_windows_take_their_part_of_a_ramp_and_are_null_where_nothing_is_known():
    stretches = segments(readings([0, 10, 100, 110], [0, 100, 10, 10]))
    windows = pl.DataFrame(
        {"series": 0, "start": moments([5, -50, 20, 0]), "stop": moments([10, 500, 90, 5])}
    )
    found = integrate_over(stretches, windows)
    assert found["amount"].to_list() == pytest.approx([375, 600, None, 125])
    assert found["covered_seconds"].to_list() == [5, 20, 0, 5]
