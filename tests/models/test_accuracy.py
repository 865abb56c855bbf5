"""Ill-conditioned problems against 300-digit arithmetic on the same float64 inputs."""

import mpmath
import numpy as np
import pytest
import scipy.sparse
from helpers import approx, get_values, load_dataset

import leastwise as lw
from leastwise.notices import Notice


def solve_exactly(x, y, weights=None):
    with mpmath.workdps(300):
        sqrt_weights = [mpmath.sqrt(w) for w in (np.ones(len(y)) if weights is None else weights)]
        x = mpmath.matrix([[r * v for v in row] for r, row in zip(sqrt_weights, x.tolist(), strict=True)])
        y = mpmath.matrix([r * v for r, v in zip(sqrt_weights, y.tolist(), strict=True)])
        inverse = (x.T * x) ** -1
        coef = inverse * (x.T * y)
        variance = mpmath.norm(y - x * coef) ** 2 / (x.rows - x.cols)
        return [float(b) for b in coef], [float(mpmath.sqrt(variance * inverse[j, j])) for j in range(x.cols)]


def generate_problems():
    rng = np.random.default_rng(0)
    noise, t = rng.standard_normal(60), np.arange(60.0)
    longley = load_dataset("datasets", "longley").to_numpy()
    yield "longley", longley[:, :-1], longley[:, -1]
    yield "degree 9", np.vander(np.linspace(-9, -3, 60), 10, increasing=True)[:, 1:], np.sin(t / 9) + noise / 100
    yield "large residual", np.vander(t, 6, increasing=True)[:, 1:], 1 + t + 1e7 * noise
    yield "tiny residual", np.column_stack([t, noise]), 3 * t - noise + 1e-9 * noise[::-1]
    yield "nanoseconds", np.column_stack([1.7e18 + 4096 * t, noise]), t + noise[::-1]
    yield "nearly collinear", np.column_stack([noise, noise + 1e-9 * np.cos(t), t * 1e-80]), noise + np.sin(t)
    yield "large mean response", np.column_stack([t, noise]), 1e12 + t + noise[::-1]


@pytest.mark.parametrize(("x", "y"), [pytest.param(x, y, id=name) for name, x, y in generate_problems()])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_eleven_digits_on_ill_conditioned_problems(x, y, is_weighted):
    weights = np.linspace(0.5, 30, len(y)) if is_weighted else None
    coef, se = solve_exactly(np.column_stack([np.ones(len(y)), x]), y, weights)
    fit = lw.ols(x, y, weights=weights, se="classical")
    assert get_values(fit.coef) == approx(coef, 1e-11)
    assert get_values(fit.se) == approx(se, 1e-10)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def test_large_mean_column_with_indicators_and_no_intercept(convert):
    t = np.arange(40.0)
    x, y = np.column_stack([t % 2, 1 - t % 2, 1.7e9 + t]), t + np.sin(t)
    fit = lw.ols(convert(x), y, intercept=False)
    assert np.array([get_values(fit.coef), get_values(fit.se)]) == approx(np.array(solve_exactly(x, y)), 1e-10)


def test_refinement_holds_across_blocks():
    # Residuals that are exactly orthogonal to the design, so the coefficients are known.
    t = np.repeat(np.arange(1.0, 101), 2000)
    x, noise = np.vander(t, 5, increasing=True)[:, 1:], np.resize([1e6, -1e6], len(t))
    order = np.random.default_rng(0).permutation(len(t))
    assert get_values(lw.ols(x[order], (1 + x.sum(axis=1) + noise)[order]).coef) == approx(np.ones(5), 1e-11)


@pytest.mark.parametrize("units", [1e-60, 1, 1e60])
@pytest.mark.parametrize("shift", [0, 1e7])
def test_rank_does_not_depend_on_units_or_shifts(units, shift):
    a, b, c, y = np.random.default_rng(1).standard_normal((4, 50))
    a, b = a + shift, b + shift
    x = np.column_stack([a * units, b, 0.1 * a + 0.7 * b, np.full(50, 0.3), c, c + 1e-7 * y[::-1]])
    fit = lw.ols(x, y)
    assert [name for name, value in fit.coef.items() if np.isnan(value)] == ["x3", "x4"]
    assert fit.notices[0] == Notice("aliased_column", {"column": "x3", "partners": ("x1", "x2")})
    assert fit.notices[1] == Notice("constant_column", {"column": "x4"})
    assert fit.predict(x) == approx(lw.ols(x[:, [0, 1, 4, 5]], y).predict(x[:, [0, 1, 4, 5]]), 1e-6)


def test_nested_factors_are_aliased_but_predict_their_cells():
    rng = np.random.default_rng(2)
    town = rng.integers(0, 200, 5000)
    data = {"town": town, "region": town // 10, "y": rng.standard_normal(5000)}
    fit = lw.ols("y ~ C(region) + C(town)", data)
    assert np.isnan(get_values(fit.coef)).sum() == 19
    assert fit.predict({"town": [57, 57], "region": [5, 6]}) == approx([data["y"][town == 57].mean(), np.nan])


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_a_standard_error_beyond_float64_is_refused(scale):
    x, noise = np.random.default_rng(0).standard_normal((2, 30))
    with pytest.raises(lw.LeastwiseError, match="dose"):
        lw.ols("y ~ dose", {"dose": x * scale, "y": (x + noise) / scale})
