"""The inverse by a diagonal block, against dense linear algebra."""

import numpy as np
import pytest

import leastwise as lw
from leastwise.design.preparation import prepare_dataset
from leastwise.solvers.linear.conditioning import build_normal_equations


def simulate_factors():
    rng = np.random.default_rng(0)
    f, g = np.arange(3000) % 250, rng.integers(0, 20, 3000)
    x = rng.normal(size=3000) * 1e4 + f
    return {"x": x, "f": f, "g": g, "h": f // 5, "y": 50 + x / 1e4 + np.sin(f) + rng.normal(size=3000)}


@pytest.mark.parametrize("formula", ["y ~ x + C(f) + C(g)", "y ~ C(g) + C(f) + x", "y ~ 0 + C(f) + x", "y ~ C(f)"])
def test_large_factor_equals_the_dense_solution(formula):
    data = simulate_factors()
    dataset = prepare_dataset(formula, data)
    system, x = build_normal_equations(dataset), dataset.collect(lambda rows: rows.x.toarray())
    assert system.inverse.diagonal is not None
    q, r = np.linalg.qr(x)
    coef = np.linalg.solve(r, q.T @ data["y"])
    rss = np.square(data["y"] - x @ coef).sum()
    errors = np.linalg.norm(np.linalg.inv(r), axis=1) * (rss / (len(x) - len(coef))) ** 0.5
    tss = np.square(data["y"] - data["y"].mean() * dataset.recipe.design.intercept).sum()
    fit = lw.ols(formula, data)
    np.testing.assert_allclose(list(fit.coef.values()), coef, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(list(fit.se.values()), errors, rtol=1e-9)
    assert fit.stats["r2"] == pytest.approx(1 - rss / tss, rel=1e-11)
    np.testing.assert_allclose(
        system.inverse_factor.T @ system.gram @ system.inverse_factor, np.eye(len(coef)), atol=1e-9
    )


def test_columns_nested_in_a_large_factor_are_aliased_in_formula_order():
    fit = lw.ols("y ~ C(f) + h", simulate_factors())
    assert [name for name, value in fit.coef.items() if np.isnan(value)] == ["h"]
