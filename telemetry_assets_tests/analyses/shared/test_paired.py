import numpy as np
import pytest

from telemetry_assets.analyses.shared.paired import Correlations, side_by_side
from telemetry_assets.signals.traces import Trace


def test_a_slower_signal_with_jitter_lands_beside_the_nearest_reading():
    fast = Trace(np.arange(0, 60, 10), np.arange(6.0))
    slow = Trace(np.array([2, 28, 200]), np.array([7.0, 8.0, 9.0]))
    expected = [np.arange(6.0), [7, np.nan, np.nan, 8, np.nan, np.nan]]
    np.testing.assert_array_equal(side_by_side({0: fast, 1: slow}, 2), expected)


def test_each_pair_is_correlated_where_both_have_values():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(3, 400)) + random.normal(size=400)
    matrix[1, :50], matrix[2] = np.nan, 4.2
    correlations = Correlations(np.zeros(3))
    for batch in np.split(matrix, 4, axis=1):
        correlations.add(batch)
    assert correlations.counts[0, 1] == 350
    assert correlations.pearson()[0, 1] == pytest.approx(np.corrcoef(matrix[:2, 50:])[0, 1])
    assert np.isnan(correlations.pearson()[0, 2])
