"""At most p + 1 rows with the same cross-products as the data, on which any subset of the columns can be fitted.

They are a triangular factor in the well-conditioned basis, transformed back to the design's columns. No later operation
on them squares the condition number.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import factor_independent_columns, invert_upper, limit_blas_threads
from leastwise.solvers.linear.conditioning import build_normal_equations
from leastwise.solvers.linear.least_squares import solve_least_squares
from leastwise.solvers.linear.moments import Moments

_MIN_EIGENVALUE = 1e-12


@dataclass(frozen=True, eq=False)
class CompressedData:
    """With Z the basis and r the full model's residual, the shifted [X y] equals [Z r] @ `to_design`."""

    basis: Basis
    coef: np.ndarray
    to_design: np.ndarray
    rows: np.ndarray  # rows of [X y] with the cross-products of all the data

    def append_residual(self, rows: Rows) -> Matrix:
        """Return [Z r], whose cross-products are free of cancellation."""
        z = self.basis.transform_rows(rows.x)
        return z.append_columns((rows.y - z.dot(self.coef))[:, None])

    def compress_moments(self, moments: Moments) -> np.ndarray:
        """Return rows of [X y] with the cross-products of a subset of the data, given its `moments` of [Z r]."""
        mean, covariance = moments.mean[:-1], moments.covariance[:-1, :-1]
        std = np.sqrt(covariance.diagonal())
        std[std == 0] = 1
        with limit_blas_threads(len(mean)):
            values, vectors = np.linalg.eigh(covariance / std / std[:, None])
            is_positive = values > _MIN_EIGENVALUE
            rows = np.zeros((1 + is_positive.sum(), len(self.to_design)))
            rows[0, 0] = 1  # the intercept; without one, the means overwrite it
            rows[:, -len(mean) :] = np.vstack([mean, (vectors[:, is_positive] * np.sqrt(values[is_positive])).T * std])
            return np.dot(rows, self.to_design) * moments.weight_sum**0.5


def compress_dataset(dataset: Dataset) -> CompressedData:
    system = build_normal_equations(dataset)
    basis, solution = system.basis, solve_least_squares(dataset, system)
    rank, width = basis.rank, len(basis.shift)
    with limit_blas_threads(width):
        # X [T null] = [Z 0], where that matrix has ones on its diagonal and is triangular in the design's order.
        transform = np.empty((width, width))
        transform[:, basis.retained] = basis.to_shifted_coef(np.eye(rank))
        transform[:, basis.aliased] = basis.null_space
        to_design = np.zeros((rank + 1, width + 1))
        to_design[:rank, :width] = invert_upper(transform)[basis.retained]
        to_design[:, width] = np.append(solution.coef, 1)
        to_design[0, width] -= system.y_shift
        factor = factor_independent_columns(system.gram, 0)[1]
        rows = np.vstack([blas.dtrmm(1.0, factor, to_design[:rank]), to_design[rank] * solution.rss**0.5])
    return CompressedData(basis, solution.coef, to_design, rows)
