"""The fits and coefficients, which are written for speed, against SciPy's and scikit-learn's."""

import numpy as np
import pytest
from scipy import stats
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

from telemetry_assets.analyses.drivers.coefficients import correlate
from telemetry_assets.analyses.drivers.regression import BLOCKS, fit_curve, fit_model


def test_a_pair_has_the_same_coefficients_alone_and_among_others():
    random = np.random.default_rng(0)
    y = (random.normal(size=(3, 200)) + 20 * (np.arange(200) % 50 < 25)).round()[[0, 0, 0, 1, 2, 2]]
    x = (y * random.uniform(-1, 1, (6, 1)) + random.normal(size=y.shape)).round()
    x[1] = 7
    x[2, 40:60] = y[2, 40:60] = np.nan
    together = correlate(x, y)
    assert together["two_clusters"].any()
    for row, pair in enumerate(zip(x, y, strict=True)):
        for name, alone in correlate(*(values[None] for values in pair)).items():
            assert together[name][row] == pytest.approx(alone[0], rel=1e-3, nan_ok=True), (row, name)
        if row != 1:
            read = [values[~np.isnan(values)] for values in pair]
            assert together["pearson"][row] == pytest.approx(stats.pearsonr(*read).statistic)
            assert together["spearman"][row] == pytest.approx(stats.spearmanr(*read).statistic)
    assert np.isnan(together["pearson"][1])


@pytest.mark.parametrize("readings", [200, 203])
def test_the_line_and_the_curve_predict_held_out_blocks_as_scikit_learn_does(readings):
    random = np.random.default_rng(readings)
    use = random.integers(0, 100, readings).astype(float)
    power = 1e4 + 30 * np.sqrt(use) + random.normal(size=readings)
    rows, folds = np.array([use, power]), KFold(BLOCKS)
    line = fit_model(rows)
    assert line.predicted == pytest.approx(
        cross_val_predict(LinearRegression(), use[:, None], power, cv=folds)
    )
    rising = IsotonicRegression(out_of_bounds="clip")
    assert fit_curve(rows, line).predicted == pytest.approx(cross_val_predict(rising, use, power, cv=folds))
