"""The quantiles of counts, which prediction intervals use."""

import numpy as np
import pytest
from scipy import stats

from leastwise.families.counts import Poisson


@pytest.mark.parametrize("probability", [1e-6, 0.025, 0.5, 0.975, 1 - 1e-6])
def test_quantiles_equal_those_of_scipy(probability):
    rng = np.random.default_rng(0)
    mean, ratio = 10 ** rng.uniform(-4, 7, 1000), 1 + 10 ** rng.uniform(-4, 3, 1000)
    expected = stats.nbinom.ppf(probability, mean / (ratio - 1), 1 / ratio)
    np.testing.assert_array_equal(Poisson().build_distribution(mean, ratio).ppf(probability), expected)
    mean = mean[mean < 1000]
    np.testing.assert_array_equal(
        Poisson().build_distribution(mean).ppf(probability), stats.poisson.ppf(probability, mean)
    )


def test_quantiles_of_extreme_means():
    distribution = Poisson().build_distribution(np.array([0, np.nan, 1e20]), 2.0)
    np.testing.assert_allclose(distribution.ppf(0.975), [0, np.nan, 1e20 + 1.96 * 2e20**0.5], rtol=1e-12)
    np.testing.assert_array_equal(distribution.ppf(1.0), [np.inf, np.nan, np.inf])
