"""Data arguments other than a data frame."""

import numpy as np
import polars as pl
import pytest
from helpers import approx, get_values, load_dataset

import leastwise as lw
from leastwise.io.sources import open_table


@pytest.mark.parametrize("formula", ["mpg ~ wt", "mpg ~ wt + C(cyl)"])
def test_one_row_of_a_frame_is_one_observation(formula):
    cars = load_dataset("datasets", "mtcars")
    fit = lw.ols(formula, cars)
    for frame in cars, cars.set_axis([f"car {k}" for k in range(32)]):
        assert fit.predict(frame.iloc[4]) == approx(fit.predict(cars)[[4]])


def test_records_are_a_table_and_an_absent_key_is_a_missing_value():
    penguins = load_dataset("palmerpenguins", "penguins")
    records = [{key: value for key, value in row.items() if value == value} for row in penguins.to_dict("records")]
    fit, expected = (lw.ols("body_mass_g ~ bill_depth_mm + sex", data) for data in (records, penguins))
    assert get_values(fit.coef) == approx(get_values(expected.coef))
    np.testing.assert_allclose(fit.predict(records), expected.predict(penguins))


def test_materialized_column_is_not_converted_again():
    source = open_table(pl.DataFrame({"x": [1, None, 3]}))
    assert not np.shares_memory(source.get_block().get_numbers("x"), source.get_block().get_numbers("x"))
    source.store.materialize_columns()
    assert np.shares_memory(source.get_block().get_numbers("x"), source.get_block().get_numbers("x"))
    np.testing.assert_array_equal(source.get_block().get_numbers("x"), [1, np.nan, 3])
