import numpy as np
import pytest
import statsmodels.api as sm
from helpers import approx, get_values, load_dataset
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw
from leastwise.solvers.linear import gradient_descent


def test_unscaled_data_converges_to_least_squares_and_saves_its_loss_history(tmp_path):
    data = load_dataset("MASS", "Boston")
    fit = lw.ols("medv ~ .", data, solver="gradient_descent")
    peer = sm.OLS(data.medv, sm.add_constant(data.drop(columns="medv"))).fit()
    assert (get_values(fit.coef), get_values(fit.se)) == (approx(peer.params.values), approx(peer.bse.values))
    history = fit.loss_history
    assert (history[0], history[-1]) == approx((data.medv.var(ddof=0), peer.ssr / len(data)))
    assert len(history) > 10
    assert (np.diff(history) <= 0).all()
    fit.save(tmp_path / "model.json")
    assert lw.load(tmp_path / "model.json").loss_history.tolist() == history.tolist()


@given(st.integers(0, 10**6), st.integers(1, 25), st.booleans())
def test_any_units_weights_and_correlation(seed, columns, intercept):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((60, columns)).cumsum(axis=1) + 30
    y, weights, units = rng.standard_normal(60), rng.random(60) + 0.1, 10.0 ** rng.integers(-8, 9, columns)
    fit = lw.ols(x * units, y, weights=weights, intercept=intercept, solver="gradient_descent")
    peer = sm.WLS(y, sm.add_constant(x) if intercept else x, weights).fit()
    assert fit.predict(x * units) == approx(peer.fittedvalues, abs=1e-8)


def test_intercept_only_model_needs_no_iterations():
    fit = lw.ols("y ~ 1", {"y": [1, 2, 6]}, solver="gradient_descent")
    assert (fit.coef["Intercept"], *fit.loss_history) == approx((3, 14 / 3))


def test_exceeding_the_iteration_limit_raises(monkeypatch):
    monkeypatch.setattr(gradient_descent, "MAX_STEPS_PER_COEFFICIENT", 0)
    with pytest.raises(lw.LeastwiseError, match=r"converge.*solver='exact'"):
        lw.ols("mpg ~ .", load_dataset("datasets", "mtcars"), solver="gradient_descent")
