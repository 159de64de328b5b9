import numpy as np
import pytest
from scipy import stats

from telemetry_assets.analyses.shared.statistics import (
    Z_95,
    correlation_interval,
    correlation_p_value,
    mean_estimate,
)
from telemetry_assets_tests.meter_files import wander


@pytest.mark.parametrize("memory", [0, 0.8])
def test_the_interval_of_a_mean_holds_the_truth_about_95_times_in_100(memory):
    random = np.random.default_rng(0)
    estimates = [mean_estimate(wander(random, 500, memory)) for _ in range(300)]
    assert 0.9 <= np.mean([abs(e.mean) < Z_95 * e.standard_error for e in estimates]) <= 0.99


def test_too_few_readings_give_no_standard_error():
    assert mean_estimate([np.nan, 4.0]) == (4.0, None, 1, 1)
    assert mean_estimate([]).mean is None
    assert mean_estimate([2.0] * 9).standard_error == 0


def test_interval_and_p_value_agree_with_scipy_for_independent_readings():
    x, noise = np.random.default_rng(0).standard_normal((2, 40))
    expected = stats.pearsonr(x, x + 2 * noise)
    assert correlation_p_value(expected.statistic, 40) == pytest.approx(expected.pvalue)
    assert correlation_interval(expected.statistic, 40) == pytest.approx(
        tuple(expected.confidence_interval())
    )
