"""Splines of a feature whose quantiles are tied."""

import numpy as np
import pytest
from helpers import approx
from scipy.interpolate import CubicSpline

import leastwise as lw

INDEX = np.arange(200)


@pytest.mark.parametrize("sign", [1, -1])
def test_knots_are_the_quantiles_of_the_other_values(sign):
    x = sign * np.where(INDEX % 5 == 4, np.sqrt(INDEX), 0)
    knots = [x.min(), *np.quantile(x[x != 0], [0.25, 0.5, 0.75]), x.max()]
    y = CubicSpline(knots, [3, -1, 4, 1, 5], bc_type="natural")(x)
    for term in ("ns(x, df=4)", "bs(x, df=6)"):
        assert lw.ols(f"y ~ {term}", {"x": x, "y": y}).predict({"x": x}) == approx(y, abs=1e-8)


@pytest.mark.parametrize("x", [np.where(INDEX % 9 == 0, INDEX - 100, 0), np.clip(INDEX, 90, 110)])
@pytest.mark.parametrize("term", ["ns(x, df=7)", "bs(x, df=9)"])
def test_ties_inside_or_at_both_ends_leave_full_rank(x, term):
    fit = lw.ols(f"y ~ {term}", {"x": x, "y": np.sin(INDEX)})
    assert np.isfinite(list(fit.coef.values())).all()


def test_two_values_are_too_few_for_a_knot():
    with pytest.raises(lw.LeastwiseError, match=r"ns\(x"):
        lw.ols("y ~ ns(x, df=3)", {"x": INDEX % 5 == 0, "y": INDEX})


def test_knots_that_are_tiny_beside_the_minimum_are_merged():
    x = np.concatenate([-np.geomspace(1, 1e11, 30), np.geomspace(1e-40, 1e-20, 60)])
    data = {"x": x, "y": (x < 0) + np.random.default_rng(0).normal(0, 0.1, 90)}
    assert lw.ols("y ~ shrink(x)", data).predict(data)[30:] == pytest.approx(0, abs=0.1)
