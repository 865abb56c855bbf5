"""Shifts, units, storage and row order change nothing; a missing value or zero weight deletes its row."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from helpers import approx, get_values
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw

FORMULA = "y ~ a + b + g"
seeds = st.integers(0, 10_000)
options = st.sampled_from([{}, {"se": "HC3"}, {"cluster": "site"}, {"weights": "w"}, {"se": "HAC", "order": "t"}])


def simulate_data(seed, row_count=60):
    """Return small integers, which are exact in every dtype and after every shift."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.integers(-50, 50, (3, row_count))
    columns = {"a": a, "b": b, "y": a - b + noise, "w": rng.integers(1, 5, row_count), "t": rng.permutation(row_count)}
    return pd.DataFrame(columns | {"g": np.resize(list("pqr"), row_count), "site": np.arange(row_count) // 5})


def collect_estimates(fit):
    return np.concatenate(
        [get_values(fit.coef), get_values(fit.se), [fit.stats[k] for k in ("n", "r2", "aic", "f_statistic")]]
    )


@given(seeds, options, st.integers(-(10**12), 10**12), st.integers(-40, 40))
def test_estimates_are_equivariant_to_shifts_and_units(seed, options, shift, exponent):
    data, units = simulate_data(seed), 10.0**exponent
    transformed_data = data.assign(a=data.a + shift, b=data.b * units, y=data.y - shift // 1000)
    original, transformed = (lw.ols(FORMULA, frame, **options) for frame in (data, transformed_data))
    assert (get_values(transformed.coef) * [1, 1, units, 1, 1])[1:] == approx(get_values(original.coef)[1:], 1e-8)
    assert (get_values(transformed.se) * [1, 1, units, 1, 1])[1:] == approx(get_values(original.se)[1:], 1e-7)
    assert transformed.rows().leverage.to_numpy() == approx(original.rows().leverage.to_numpy())


STORAGE = {
    "int16": lambda d: d.astype(dict.fromkeys("aby", "int16")),
    "float32": lambda d: d.astype(dict.fromkeys("abyw", "float32")),
    "objects": lambda d: d.astype(object),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda d: d.astype({"g": "category", "site": "category"}),
    "polars": pl.from_pandas,
    "chunked": lambda d: pl.concat([pl.from_pandas(d[:7]), pl.from_pandas(d[7:])], rechunk=False),
    "enum": lambda d: pl.from_pandas(d).cast({"g": pl.Enum(list("zpqr")), "a": pl.Decimal(9, 2)}),
    "arrow": pa.Table.from_pandas,
    "lists": lambda d: d.to_dict("list"),
    "records": lambda d: d.to_records(),
}


@given(seeds, options, st.sampled_from(list(STORAGE)))
def test_storage(seed, options, storage):
    data = simulate_data(seed)
    assert collect_estimates(lw.ols(FORMULA, STORAGE[storage](data), **options)) == approx(
        collect_estimates(lw.ols(FORMULA, data, **options))
    )


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.float32, np.ndarray.tolist, scipy.sparse.csc_matrix, scipy.sparse.coo_array, pd.DataFrame],
)
def test_matrix_storage_does_not_change_the_fit(convert):
    data = simulate_data(0).astype({"a": float})
    data.loc[3, "a"] = np.nan
    x, expected = data[["a", "b"]].to_numpy(), lw.ols("y ~ a + b", data, se="HC3")
    fit = lw.ols(convert(x), data.y.to_numpy(), se="HC3")
    assert collect_estimates(fit) == approx(collect_estimates(expected))
    assert fit.predict(convert(x)) == approx(expected.predict(data))


@given(seeds, options)
def test_row_order(seed, options):
    data = simulate_data(seed)
    shuffled = data.sample(frac=1, random_state=seed)
    assert collect_estimates(lw.ols(FORMULA, shuffled, **options)) == approx(
        collect_estimates(lw.ols(FORMULA, data, **options))
    )


@given(seeds, st.sets(st.integers(0, 59), min_size=1, max_size=9), st.sampled_from([*"abygw", "site", "zero"]))
def test_missing_value_or_zero_weight_deletes_its_row(seed, rows, column):
    data, formula = simulate_data(seed), "y ~ scale(a) + ns(b, df=2) + g"
    is_deleted = data.index.isin(rows)
    incomplete = (
        data.assign(w=data.w.mask(is_deleted, 0))
        if column == "zero"
        else data.assign(**{column: data[column].mask(is_deleted)})
    )
    snapshot = incomplete.copy()
    fit, expected = (lw.ols(formula, frame, weights="w", cluster="site") for frame in (incomplete, data[~is_deleted]))
    assert collect_estimates(fit) == approx(collect_estimates(expected))
    assert fit.stats["n_dropped"] == len(rows)
    assert list(fit.rows().row) == list(data.index[~is_deleted])
    pd.testing.assert_frame_equal(incomplete, snapshot)


def test_dates_are_days_in_any_storage():
    days = pd.Series(pd.date_range("2020-01-01", periods=30))
    y = 2.0 * np.arange(30) + np.resize([1, -1, 0], 30)
    expected = lw.ols(np.arange(30), y).coef["x1"]
    for stored in (days, days.dt.date, days.dt.tz_localize("UTC"), pl.Series(days).dt.date(), days.to_numpy()):
        assert lw.ols("y ~ day", {"day": stored, "y": y}).coef["day"] == approx(expected)
