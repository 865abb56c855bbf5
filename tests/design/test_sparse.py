"""Sparse cross-products against dense arithmetic."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from leastwise.design.matrix import Matrix
from leastwise.design.sparse import compute_half_gram


@given(
    row_count=st.sampled_from([0, 1, 30, 400]),
    entry_count=st.integers(0, 5),
    stride=st.integers(0, 6),
    seed=st.integers(0, 99),
)
def test_half_gram_with_overlapping_and_repeated_entries(row_count, entry_count, stride, seed):
    rng, width = np.random.default_rng(seed), 6 + stride * entry_count
    indices = rng.integers(0, 6, (row_count, entry_count)) + stride * np.arange(entry_count)
    values = rng.integers(-3, 4, indices.size).astype(float)
    sparse = scipy.sparse.csr_array(
        (values, indices.ravel(), np.arange(row_count + 1) * entry_count), shape=(row_count, width)
    )
    half, dense = compute_half_gram(sparse).toarray(), sparse.toarray()
    np.testing.assert_array_equal(half + half.T, dense.T @ dense)


@pytest.mark.parametrize("shape", [(4099, 3), (4100, 2), (4096, 24), (5000, 0), (5000, 25), (9, 3)])
@pytest.mark.parametrize("intercept", [False, True])
def test_column_sums_and_shifts_include_every_row(shape, intercept):
    values = np.random.default_rng(0).integers(-9, 10, shape).astype(float)
    matrix, shift = Matrix.from_dense(values, intercept), np.arange(intercept + shape[1], dtype=float)
    assert matrix.sum_columns().tolist() == [len(values)] * intercept + values.sum(0).tolist()
    np.testing.assert_array_equal(matrix.shift_columns(shift).dense, values - shift[intercept:])
