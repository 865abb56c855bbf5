"""Compiled kernels on a CSR matrix W with sorted indices. They use only the upper triangle of the dense `matrix`.

`order` lists W's entries by column and `rows` has the row of each entry, so one row of `matrix` stays in the cache.
"""

import numpy as np

from leastwise.data.jit import compile_kernel


@compile_kernel
def subtract_gram(
    matrix: np.ndarray, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, order: np.ndarray, rows: np.ndarray
) -> None:
    """Subtract WᵀW from the leading block of `matrix`, in place."""
    for a in order:
        target, value = matrix[indices[a]], values[a]
        for b in range(np.uintp(a), np.uintp(indptr[rows[a] + 1])):
            target[np.uintp(indices[b])] -= value * values[b]


@compile_kernel
def compute_diagonal_blocks(
    matrix: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    rows: np.ndarray,
    k: int,
) -> np.ndarray:
    """Return the k × k diagonal blocks of W·matrix·Wᵀ, shape (k, k, levels)."""
    blocks = np.zeros((k, k, (len(indptr) - 1) // k))
    for a in order:
        (level, i), column = divmod(rows[a], k), indices[a]
        source = matrix[column]
        for j in range(k):
            start, stop = indptr[level * k + j], indptr[level * k + j + 1]
            first, total = a if i == j else start + np.searchsorted(indices[start:stop], column), 0.0
            for b in range(np.uintp(first), np.uintp(stop)):
                total += source[np.uintp(indices[b])] * values[b]
            if first < stop and indices[first] == column:  # symmetrising counts the diagonal twice
                total -= source[column] * values[first] / 2
            blocks[i, j, level] += values[a] * total
            blocks[j, i, level] += values[a] * total
    return blocks
