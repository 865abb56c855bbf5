"""Snapshots of rendered text. Tests elsewhere assert the codes and values behind it."""

import numpy as np
import pytest
from helpers import load_dataset

import leastwise as lw
from leastwise.notices import Notice
from leastwise.presentation.notices import format_notice

DAYS = np.arange(0, 3000, 100)
MISSING_COUNTS = (("x", 1), ("y", 2))


@pytest.mark.parametrize(
    ("notice", "expected"),
    [
        (
            Notice("single_level_factor", {"factor": "g", "level": "a"}),
            "g is 'a' in every row used, so it has no effect to estimate.",
        ),
        (
            Notice("incomplete_rows_dropped", {"row_count": 2, "total_row_count": 7, "missing_counts": MISSING_COUNTS}),
            "Left out 2 rows of 7 for missing values (2 in y, 1 in x).",
        ),
        (Notice("zero_weight_rows_dropped", {"row_count": 1}), "Left out 1 row with a weight of zero."),
    ],
)
def test_notice_sentence(notice, expected):
    assert format_notice(notice) == expected


@pytest.mark.parametrize(
    ("fit_law", "data", "expected"),
    [
        (lw.allometric, load_dataset("MASS", "mammals").set_axis(["x", "y"], axis=1), "to the power 0.752"),
        (lw.exponential, {"x": np.arange(20), "y": 3 * 2 ** (-np.arange(20) / 7)}, "halves every 7 units of x"),
        (lw.exponential, {"x": np.datetime64("2010-01-01") + DAYS, "y": 1.1 ** (DAYS / 365.25)}, "grows by 10% a year"),
    ],
    ids=["exponent", "half_life", "annual_rate"],
)
def test_growth_summary(fit_law, data, expected):
    assert expected in str(fit_law("y ~ x", data))


def test_one_degree_of_freedom_is_singular():
    cars = load_dataset("datasets", "mtcars")
    result = lw.test(lw.logistic("am ~ wt", cars), lw.logistic("am ~ wt + hp", cars))
    assert "on 1 degree of freedom" in str(result)
