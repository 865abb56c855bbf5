"""Unpivoted Cholesky factorisation that skips linearly dependent columns, and triangular operations."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.linalg import lapack

from leastwise.data.threads import single_threaded_blas


def limit_blas_threads(size: int) -> AbstractContextManager[None]:
    """Use one BLAS thread for a small matrix dimension `size`: idle BLAS threads busy-wait and slow the next pass."""
    return single_threaded_blas() if size < 1500 else nullcontext()


def factor_independent_columns(gram: np.ndarray, min_pivot: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the columns whose squared pivot exceeds `min_pivot`, and their upper Cholesky factor."""
    size = len(gram)
    with limit_blas_threads(size):
        factor, info = lapack.dpotrf(gram.T) if size else (gram, 0)
    if not info and (factor.diagonal() ** 2 > min_pivot).all():
        return np.arange(size), factor
    if size == 1:
        return np.arange(0), np.empty((0, 0))
    half = size // 2
    first, leading_factor = factor_independent_columns(gram[:half, :half], min_pivot)
    off_diagonal = solve_transposed(leading_factor, gram[first, half:])
    second, trailing_factor = factor_independent_columns(
        gram[half:, half:] - np.dot(off_diagonal.T, off_diagonal), min_pivot
    )
    factor = np.block(
        [[leading_factor, off_diagonal[:, second]], [np.zeros((len(second), len(first))), trailing_factor]]
    )
    return np.concatenate([first, second + half]), factor


def solve_transposed(upper: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    with limit_blas_threads(len(upper)):
        return lapack.dtrtrs(upper, rhs, trans=1)[0] if rhs.size else rhs


def invert_upper(upper: np.ndarray) -> np.ndarray:
    return lapack.dtrtri(upper)[0] if upper.size else upper


def multiply_by_transpose(upper: np.ndarray) -> np.ndarray:
    """Return U U' for upper triangular U, at a third of the cost of a general product."""
    triangle = lapack.dlauum(upper)[0]
    full = triangle + triangle.T
    np.fill_diagonal(full, triangle.diagonal())
    return full.T
