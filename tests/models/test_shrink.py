import json

import numpy as np
import pandas as pd
import pytest
from helpers import approx
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.solvers.additive.shrinkage import evaluate_hyperprior


def simulate_table(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.uniform(-2, 2, (3, row_count))
    data = pd.DataFrame({"x": x, "z": z, "g": np.resize(list("pqrs"), row_count)})
    mean = np.sin(2 * x) + x * z / 2 + (data.g == "p")
    return data.assign(mean=mean, y=mean + noise / 4)


FORMULA = "y ~ shrink(x) + shrink(z, k=2) + shrink(g) + shrink(x, z)"


def test_curves_levels_and_interactions_are_recovered():
    new = simulate_table(seed=1)
    assert lw.metrics.rmse(new["mean"], lw.ols(FORMULA, simulate_table()).predict(new)) < 0.12


@settings(max_examples=5, derandomize=True, deadline=None)
@given(st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_units_and_row_order_do_not_change_the_fit(scale, shift):
    data = simulate_table(150)
    changed = data.assign(x=(data.x + shift) * scale, y=data.y * scale)
    actual = lw.ols(FORMULA, changed[::-1]).predict(changed) / scale
    assert np.abs(actual - lw.ols(FORMULA, data).predict(data)).max() < 1e-5


def test_duplicate_features_get_equal_effects():
    data = simulate_table().assign(copy=lambda data: data.x)
    fit = lw.ols("y ~ shrink(x, k=2) + shrink(copy, k=2)", data)
    assert fit.predict(data.assign(x=0.0)) == approx(fit.predict(data.assign(copy=0.0)), 1e-6)


@pytest.mark.parametrize("value_count", [5, 12, 19])
def test_the_robust_covariance_of_overlapping_components_has_no_negative_variance(value_count):
    data = simulate_table().assign(x=np.arange(400) % value_count)
    fit = lw.ols(f"y ~ shrink(x, k={value_count}, nugget=True) + shrink(g) + shrink(x, g)", data, se="HC3")
    eigenvalues = np.linalg.eigvalsh(fit.get_covariance())
    assert eigenvalues[0] > -1e-10 * eigenvalues[-1]


def test_separated_classes_have_finite_probabilities():
    data = simulate_table().assign(y=lambda data: data.x > 0)
    probabilities = lw.logistic("y ~ shrink(x, k=2)", data).predict({"x": [-1, 1]})
    assert 0 < probabilities[0] < 0.01
    assert 0.99 < probabilities[1] < 1


def test_the_hyperprior_has_the_derivatives_of_its_value():
    log_smoothing, pools = np.array([0.3, -1.0, 2.0, 0.5, 1.0]), np.array([0, 0, 1, -1, 0])
    _, gradient, hessian = evaluate_hyperprior(np.exp(log_smoothing), pools, True)
    for index, step in enumerate(1e-5 * np.eye(5)):
        above, below = (evaluate_hyperprior(np.exp(log_smoothing + sign * step), pools, True) for sign in (1, -1))
        assert (above[0] - below[0]) / 2e-5 == pytest.approx(gradient[index], abs=1e-7)
        assert (above[1] - below[1]) / 2e-5 == pytest.approx(hessian[index], abs=1e-7)


@pytest.mark.parametrize(
    "term", ["shrink(x, degree=3)", "shrink(x, z, g)", "shrink(x, z, nugget=True)", "shrink(x, x)"]
)
def test_invalid_arguments_raise(term):
    with pytest.raises(lw.LeastwiseError, match="shrink"):
        lw.ols(f"y ~ {term}", simulate_table())


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_a_file_omits_the_cross_products_that_would_disclose_a_row(family, tmp_path):
    data, path = simulate_table(24), tmp_path / "model.json"
    data["y"] = {"gaussian": data.y, "poisson": (data.y**2).round(), "binomial": data.y > 0}[family]
    fit = lw.fit_glm(f"{FORMULA} + shrink(x, g)", data, family=family)  # it has more coordinates than rows
    fit.save(path)
    loaded = lw.load(path)
    assert json.loads(path.read_text())["model"]["bread"] is loaded.estimate.covariance is None
    assert "covariance_withheld" in [notice.code for notice in loaded.notices]
    assert np.array_equal(loaded.predict(data), fit.predict(data))
    assert "shrink(x)" in str(loaded)
    assert "How far to trust it" in str(lw.explain(loaded))
    assert len(lw.contributions(loaded, data)) == len(data)
    lw.report(loaded, tmp_path / "report.html")
    with pytest.raises(lw.LeastwiseError, match="allow_disclosure"):
        loaded.intervals(data, "confidence")
    if family == "gaussian":
        widths = [(table["high"] - table["low"]).mean() for table in (loaded.intervals(data), fit.intervals(data))]
        assert 1 < widths[0] / widths[1] < 1.5
    fit.save(path, allow_disclosure=True)
    assert lw.load(path).estimate.covariance == approx(fit.estimate.covariance)


def test_the_penalty_handles_the_collinearity_of_shrunken_features():
    x, noise, errors = np.random.default_rng(0).standard_normal((3, 80))
    fit = lw.ols("y ~ shrink(x) + shrink(z)", {"x": x, "z": x + 0.01 * noise, "y": x + errors})
    diagnosis = lw.check(fit)["collinearity"].diagnosis
    assert (diagnosis.verdict, diagnosis.handled_by.parameters["method"]) == ("ok", "penalty")


def test_one_extreme_value_does_not_flatten_the_slope():
    x, errors = np.random.default_rng(0).standard_normal((2, 200))
    data = pd.DataFrame({"x": np.append(x, 500), "y": np.append(x + errors, 0)})
    low, high = lw.ols("y ~ shrink(x)", data).predict({"x": [-1, 1]})
    assert high - low == pytest.approx(2, abs=0.4)
