"""Fits whose sums of squares cancel: groups far apart relative to the noise, and one dominant row weight."""

import numpy as np
import pytest

import leastwise as lw


@pytest.mark.parametrize("group_sd", [1e2, 1e4, 4e4])
def test_random_slope_model_with_large_variance_ratio(group_sd):
    """In the limit, the intercept's inference is that of a one-sample t test on the group effects."""
    rng, group_count, row_count = np.random.default_rng(0), 200, 3000
    groups, x = rng.integers(group_count, size=row_count), rng.normal(size=row_count)
    effects, slopes = group_sd * rng.normal(size=group_count), rng.normal(1, 0.5, group_count)
    y = effects[groups] + slopes[groups] * x + rng.normal(size=row_count)
    fit = lw.mixed("y ~ x + (1 + x | g)", {"y": y, "x": x, "g": groups})
    assert fit.se["Intercept"] == pytest.approx(effects.std(ddof=1) / group_count**0.5, rel=2e-3)
    assert fit.terms()["df"][0] == pytest.approx(group_count - 1, rel=0.02)


@pytest.mark.parametrize("row_weight", [1e3, 1e4, 1e5, 1e6, 1e8])
def test_minimum_norm_solution_with_dominant_weight(row_weight):
    """A wide fit interpolates every row, so the weights do not change it."""
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(40, 90)), rng.normal(size=40), np.append(row_weight, np.ones(39))
    expected = np.linalg.lstsq(X[1:] - X[0], y[1:] - y[0])[0]
    fit = lw.ridge(X, y, alpha=0, weights=weights, standardize=False)
    np.testing.assert_allclose(list(fit.coef.values())[1:], expected, atol=1e-9)
