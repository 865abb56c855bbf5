import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from helpers import approx

import leastwise as lw


def test_scores_agree_with_scikit_learn():
    y, predicted = np.random.default_rng(0).standard_normal((2, 50))
    assert lw.metrics.mae(y, predicted) == approx(sklearn.metrics.mean_absolute_error(y, predicted))
    assert lw.metrics.rmse(y, predicted[:, None]) == approx(sklearn.metrics.root_mean_squared_error(y, predicted))
    assert 0 > lw.metrics.r2(y, predicted) == approx(sklearn.metrics.r2_score(y, predicted))


def test_r2_is_nan_for_a_constant_response_or_zero_residual_df():
    assert np.isnan(lw.metrics.r2([0.1] * 3, [0.1, 0.2, 0.3]))
    assert np.isnan(lw.metrics.adjusted_r2([1, 2, 4], [1, 2, 3], 2))
    assert lw.metrics.adjusted_r2([1, 2, 3, 6], [2, 2, 2, 4], 1) == approx(5 / 14)


@pytest.mark.parametrize(
    ("y", "predicted"),
    [([], []), ([1, 2], [1]), ([1, 2], [1, np.nan]), (["a"], [1]), (pd.Series([1, 2]), pd.Series([1, 2], [1, 0]))],
)
def test_invalid_or_misaligned_values_raise(y, predicted):
    with pytest.raises(lw.LeastwiseError):
        lw.metrics.mse(y, predicted)
