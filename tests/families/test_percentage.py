"""The percentage family is fractional logit on a scale of 0 to 100."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import approx

import leastwise as lw


def simulate_percentages(row_count=300, seed=0, ceiling_share=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    mean = 1 / (1 + np.exp(-1 - x))
    y = 100 * rng.beta(8 * mean, 8 * (1 - mean))
    return pd.DataFrame({"x": x, "y": np.where(y > np.quantile(y, 1 - ceiling_share), 100, y)})


def test_coefficients_and_robust_errors_match_statsmodels():
    data = simulate_percentages(ceiling_share=0.1)
    fit = lw.fit_glm("y ~ x", data, family="percentage", se="HC0")
    expected = sm.GLM(data.y / 100, sm.add_constant(data.x), sm.families.Binomial()).fit(cov_type="HC0", tol=1e-12)
    assert list(fit.coef.values()) == approx(expected.params.to_numpy(), 1e-7)
    assert list(fit.se.values()) == approx(expected.bse.to_numpy(), 1e-6)
    assert fit.predict(data) == approx(100 * expected.fittedvalues.to_numpy(), 1e-7)


@pytest.mark.parametrize("ceiling_share", [0.0, 0.3])
def test_prediction_intervals_cover_and_stay_in_range(ceiling_share):
    fit = lw.fit_glm("y ~ x", simulate_percentages(1000, 0, ceiling_share), family="percentage")
    new = simulate_percentages(4000, 1, ceiling_share)
    table = fit.intervals(new)
    assert 0 <= table["low"].min() <= table["high"].max() <= 100
    assert 0.93 < new.y.between(table["low"], table["high"]).mean() < 0.98


def test_a_response_over_100_is_refused():
    with pytest.raises(lw.LeastwiseError, match="between 0 and 100"):
        lw.fit_glm("y ~ x", simulate_percentages().assign(y=lambda data: 2 * data.y), family="percentage")


def test_separation_names_a_level_that_is_always_at_100():
    data = {"y": [20, 35, 60, 45, 100, 100, 100, 100.0], "g": list("aaaabbbb")}
    with pytest.raises(lw.LeastwiseError, match="at its maximum where g is 'b'"):
        lw.fit_glm("y ~ g", data, family="percentage")
