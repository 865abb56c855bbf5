"""Queries whose rows come in another order each time that they are executed."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from helpers import approx, get_values

import leastwise as lw
from leastwise.data import lazy_stream

RNG = np.random.default_rng(0)
SALES = pl.DataFrame({"store": RNG.integers(0, 900, 4000), "x": RNG.random(4000), "y": RNG.random(4000)})
STORES = pl.DataFrame({"store": np.arange(900), "area": RNG.random(900)})
TOTALS = SALES.lazy().group_by("store").agg(pl.col("x", "y").max())
QUERIES = {
    "group_by": lambda: TOTALS,
    "unique": lambda: SALES.lazy().unique(),
    "join": lambda: SALES.lazy().join(STORES.lazy(), on="store"),
    "shuffle": lambda: SALES.lazy().sort(pl.int_range(pl.len()).shuffle()),
    "polars function": lambda: SALES.lazy().map_batches(lambda frame: frame.sample(fraction=1, shuffle=True)),
    "dask shuffle": lambda: dd.from_pandas(SALES.to_pandas(), npartitions=4).shuffle("store"),
    "dask function": lambda: dd.from_pandas(SALES.to_pandas(), 2).map_partitions(lambda frame: frame.sample(frac=1)),
}


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr(lazy_stream, "_BATCH_CELLS", 5000)


@pytest.mark.parametrize("name", QUERIES)
def test_every_pass_reads_the_same_rows(name):
    query = QUERIES[name]()
    collected = query.collect() if isinstance(query, pl.LazyFrame) else query.compute()
    fit, expected = (lw.ols("y ~ bs(x, df=4)", data, se="HC3") for data in (query, collected))
    assert get_values(fit.se) == approx(get_values(expected.se))
    actual_rows, expected_rows = (
        np.column_stack([rows["fitted"], rows["residual"], rows["leverage"]])[np.argsort(np.array(rows["residual"]))]
        for rows in (fit.rows(), expected.rows())
    )
    np.testing.assert_allclose(actual_rows, expected_rows, atol=1e-10)


@pytest.mark.parametrize("name", ["group_by", "unique", "dask shuffle"])
def test_predictions_align_with_the_training_rows(name):
    fit = lw.ols("y ~ x", query := QUERIES[name]())
    assert fit.predict(query) == approx(np.array(fit.rows()["fitted"]))


def test_the_order_of_a_sorted_query_is_kept():
    query = TOTALS.sort("store", descending=True)
    fit = lw.ols("y ~ x", query, weights=np.arange(1, len(frame := query.collect()) + 1))
    assert fit.predict(query) == approx(fit.predict(frame))


def test_an_array_cannot_be_paired_with_unordered_rows():
    with pytest.raises(lw.LeastwiseError, match="weights"):
        lw.ols("y ~ x", TOTALS, weights=np.ones(SALES["store"].n_unique()))
