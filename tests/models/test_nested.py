"""`lw.test` compares only fits of the same rows. Its statistics are tested with each model."""

import polars as pl
import pytest
from catalogue import get_features, simulate_table
from helpers import approx

import leastwise as lw

DATA = simulate_table()


@pytest.mark.parametrize("column", ["x", "colour", "flag"])
def test_feature_with_the_same_name_and_different_values_raises(column):
    smaller, larger = "y ~ x + colour + flag", lw.ols("y ~ x + colour + flag + z", DATA)
    assert lw.test(lw.ols(smaller, DATA.reverse().lazy()), larger).p_value == approx(larger.anova()["p_value"][-1])
    with pytest.raises(lw.LeastwiseError, match=f"different values.*'{column}'"):
        lw.test(lw.ols(smaller, DATA.with_columns(pl.col(column).reverse())), larger)


def test_arrays_are_matched_by_position():
    x, y = get_features(DATA), DATA["y"].to_numpy()
    larger = lw.ols(x, y, se="HC3")
    assert lw.test(lw.ols(x[:, :2], y), larger).p_value == approx(larger.terms()["p_value"][-1])
    with pytest.raises(lw.LeastwiseError, match=r"different values.*'x1'.*'x2'.*arrays"):
        lw.test(lw.ols(x[:, 1:], y), larger)


def test_arguments_must_be_fits():
    smaller, larger = lw.logistic("sold ~ x", DATA), lw.logistic("sold ~ x + z", DATA)
    assert lw.test(smaller, larger).df == 1
    with pytest.raises(lw.LeastwiseError, match=r"fit.*\bstr\b"):
        lw.test(smaller, "sold ~ x + z")
