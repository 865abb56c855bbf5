"""Products of a CSR array with itself, for rows that hold only a few entries."""

from itertools import combinations
from typing import Any

import numpy as np

lazy from leastwise.design.kernels import accumulate_half_gram, accumulate_quadratic_forms

_MAX_TABULATED_ENTRIES = 4  # per row
_MIN_COMPILED_ENTRIES, _MIN_COMPILED_PRODUCTS = 8, 4_000_000  # for less, importing numba takes longer than it saves


def compute_half_gram(sparse: Any) -> Any:
    """Return H such that H + H' = S'S.

    Each factor has one entry per row, so S'S consists of cross-tabulations, which take a third of the time of a
    sparse product. That product would otherwise be about half of the CPU time of OLS with large factors.
    """
    row_count, width = sparse.shape
    entry_count = int(sparse.indptr[1]) if row_count else 0
    product_count = row_count * entry_count**2
    is_large = entry_count >= _MIN_COMPILED_ENTRIES and product_count > max(_MIN_COMPILED_PRODUCTS, 2 * width**2)
    if is_large and (np.diff(sparse.indptr) == entry_count).all():  # as for many smooths; H is then dense
        columns = sparse.indices.astype(np.uint32).reshape(row_count, -1)
        return accumulate_half_gram(columns, sparse.data.reshape(row_count, -1), width)
    is_tabulated = 0 < entry_count <= _MAX_TABULATED_ENTRIES and row_count > 2 * width
    if is_tabulated and (np.diff(sparse.indptr) == entry_count).all():
        indices = [sparse.indices[k::entry_count].astype(np.intp) for k in range(entry_count)]
        values = sparse.data.reshape(-1, entry_count).T
        spans = [np.arange(column.min(), column.max() + 1) for column in indices]
        pairs = list(combinations(range(entry_count), 2))
        if all(len(spans[i]) * len(spans[j]) <= 2 * row_count for i, j in pairs):
            squares = np.sum([np.bincount(k, v * v, width) for k, v in zip(indices, values, strict=True)], axis=0)
            diagonal = type(sparse)((squares / 2, np.arange(width), np.arange(width + 1)), shape=(width, width))
            tables = (
                _cross_tabulate(indices[i], indices[j], values[i] * values[j], spans[i], spans[j], width)
                for i, j in pairs
            )
            return sum((type(sparse)(table, shape=(width, width)) for table in tables), diagonal)
    return sparse.T.tocsr() @ sparse * 0.5


def _cross_tabulate(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, row_span: np.ndarray, column_span: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum `values` by cell. Return the CSR arrays of a square matrix that is zero outside the two spans."""
    cells = rows * len(column_span)
    cells += columns
    cells -= row_span[0] * len(column_span) + column_span[0]
    row_pointers = (np.arange(width + 1) - row_span[0]).clip(0, len(row_span)) * len(column_span)
    return np.bincount(cells, values, row_pointers[-1]), np.tile(column_span, len(row_span)), row_pointers


def compute_sparse_quadratic_forms(sparse: Any, form_indices: np.ndarray, form: np.ndarray) -> np.ndarray:
    """Return x' A x for each row, shape (n,), summing over pairs of entries at distance 0, 1, 2 and so on."""
    rows = np.repeat(np.arange(sparse.shape[0]), np.diff(sparse.indptr))
    if sparse.nnz >= _MIN_COMPILED_ENTRIES * sparse.shape[0] > 0:  # as for many smooths
        if sparse.nnz**2 > _MIN_COMPILED_PRODUCTS * sparse.shape[0]:
            return accumulate_quadratic_forms(sparse.indptr, form_indices[sparse.indices], sparse.data, form)
        if sparse.shape[0] * sparse.shape[1] < _MIN_COMPILED_PRODUCTS:
            products = sparse @ form[form_indices[:, None], form_indices]
            return np.bincount(rows, sparse.data * products[rows, sparse.indices], sparse.shape[0])
    columns, data = form_indices[sparse.indices], sparse.data
    contributions = data * data * form[columns, columns]
    left = np.arange(len(data))
    ends = sparse.indptr[1:][rows]
    for distance in range(1, len(data)):
        left = left[left + distance < ends[left]]
        if not len(left):
            break
        contributions[left] += 2 * data[left] * data[left + distance] * form[columns[left], columns[left + distance]]
    return np.bincount(rows, contributions, minlength=sparse.shape[0])
