"""York regression in extreme units."""

import numpy as np
import pytest
from helpers import approx

import leastwise as lw

RNG = np.random.default_rng(0)
X = RNG.standard_normal(30)
Y = 1 + 2 * X + RNG.standard_normal(30)


def fit_scaled(x_scale, y_scale, error_scale=1.0):
    data = {"x": X * x_scale, "y": Y * y_scale}
    return lw.york("y ~ x", data, x_sd=0.3 * x_scale * error_scale, y_sd=y_scale * error_scale)


@pytest.mark.parametrize("scales", [(1e-130, 1e-130, 1), (1e130, 1e130, 1), (1e-60, 1e60, 1), (1, 1, 1e-100)])
def test_units_do_not_matter(scales):
    fit, expected, ratio = fit_scaled(*scales), fit_scaled(1, 1), scales[1] / scales[0]
    assert (fit.coef["x"] / ratio, fit.se["x"] / ratio) == approx((expected.coef["x"], expected.se["x"]))


@pytest.mark.parametrize(
    "scales",
    [(1e-170, 1e-170, 1), (1e170, 1e170, 1), (1, 1e-170, 1), (1e-100, 1e100, 1), (1, 1, 1e-170), (1, 1, 1e170)],
)
def test_variances_beyond_float64_are_refused(scales):
    with pytest.raises(lw.LeastwiseError, match="1e±140"):
        fit_scaled(*scales)
