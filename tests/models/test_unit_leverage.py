"""A residual of zero by construction says nothing of its row's variance, so no default sandwich may rely on it."""

import numpy as np
import pytest

import leastwise as lw


@pytest.mark.parametrize(
    ("model", "options"), [(lw.ols, {"se": "HAC"}), (lw.errors_in_variables, {"error_sd": {"x": 0.2}})]
)
def test_the_indicator_of_one_row_has_no_standard_error(model, options):
    x, errors = np.random.default_rng(0).standard_normal((2, 200))
    fit = model("y ~ x + event", {"x": x, "event": np.arange(200) == 7, "y": x + errors}, **options)
    assert np.isnan(list(fit.se.values())).tolist() == [False, False, True]
    (notice,) = (notice for notice in fit.notices if notice.code == "undefined_robust_errors")
    assert notice.parameters["columns"] == ("event",)
    intervals = fit.intervals({"x": [0, 0], "event": [False, True]})
    usual_width, event_width = intervals["high"] - intervals["low"]
    assert event_width > 1.2 * usual_width  # the coefficient's error is that of one row, which doubles the variance
