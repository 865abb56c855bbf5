"""A well-conditioned, full-rank reparametrisation of the design matrix: Z = (X - shift) T.

Models compute on Z, where float64 is accurate enough, and convert the coefficients to the design's columns at the end.
Most columns of Z are columns of X. A column that is nearly collinear with earlier ones is replaced by its residual.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.design.matrix import Matrix, MatrixLayout, concatenate_columns
from leastwise.solvers.arrays import build_selection_matrix, compute_quadratic_forms
from leastwise.solvers.linear.extended_precision import SplitMatrix


@dataclass(frozen=True, eq=False)
class Basis:
    shift: np.ndarray  # the approximate mean of columns far from zero; all zero without an intercept
    retained: np.ndarray  # the design column index of each column of Z; the others are aliased
    orthogonalised: np.ndarray  # the design columns that are replaced by their residuals
    combinations: np.ndarray  # those residuals, as linear combinations of the shifted columns
    null_space: np.ndarray  # per aliased column, a linear combination that is zero on every training row
    null_tolerance: np.ndarray  # the absolute tolerance of each null-space combination
    needs_extended_precision: bool = False  # whether computing the residuals needs extended precision

    @staticmethod
    def from_shift(shift: np.ndarray) -> Basis:
        """Return the basis that only subtracts `shift` from each column."""
        empty = np.empty((len(shift), 0))
        return Basis(shift, np.arange(len(shift)), np.arange(0), empty, empty, np.empty(0))

    @property
    def rank(self) -> int:
        return len(self.retained)

    @cached_property
    def aliased(self) -> np.ndarray:
        return np.flatnonzero(self._basis_indices < 0) if self.rank < len(self.shift) else np.arange(0)

    @cached_property
    def _basis_indices(self) -> np.ndarray:
        """The column of Z for each design column, or -1."""
        indices = np.full(len(self.shift), -1)
        indices[self.retained] = np.arange(self.rank)
        return indices

    @cached_property
    def _is_unchanged(self) -> np.ndarray:
        unchanged = self._basis_indices >= 0
        unchanged[self.orthogonalised] = False
        return unchanged

    @cached_property
    def _is_shifted(self) -> bool:
        return bool(self.shift.any())

    def shift_rows(self, x: Matrix) -> Matrix:
        if not self._is_shifted:
            return x
        if self.shift[x.layout.sparse].any():  # sparse rows given to a fit on dense ones
            x = Matrix.from_dense(x.toarray()[:, 1:], intercept=True)
        return x.shift_columns(self.shift)

    def transform_rows(self, x: Matrix) -> Matrix:
        """Return the rows of Z for the design rows `x`."""
        x = self.shift_rows(x)
        if self.rank == len(self.shift) and not len(self.orthogonalised):
            return x
        dense, sparse = self._is_unchanged[x.layout.dense], self._is_unchanged[x.layout.sparse]
        parts = [x.dense if dense.all() else x.dense[:, dense]]
        if len(self.orthogonalised):
            parts.append(
                SplitMatrix.from_matrix(x).dot(self.combinations).to_float64()
                if self.needs_extended_precision
                else x.dot(self.combinations)
            )
        dense_indices = self._basis_indices[np.concatenate([x.layout.dense[dense], self.orthogonalised])]
        layout = MatrixLayout(x.layout.intercept, dense_indices, self._basis_indices[x.layout.sparse[sparse]])
        sparse_part = None if x.sparse is None else x.sparse if sparse.all() else x.sparse[:, sparse]
        if len(parts) == 1:
            return Matrix(layout, parts[0], sparse_part)
        return Matrix(
            layout, concatenate_columns(parts) if x.dense.flags.f_contiguous else np.hstack(parts), sparse_part
        )

    def is_estimable(self, x: Matrix) -> np.ndarray:
        """Return whether each row satisfies every linear dependency of the training columns, shape (n,)."""
        return (np.abs(self.shift_rows(x).dot(self.null_space)) <= self.null_tolerance).all(axis=1)

    def to_shifted_coef(self, coef: np.ndarray) -> np.ndarray:
        """Return T coef: convert a vector or matrix of coefficients on Z to coefficients on the shifted columns."""
        shifted_coef = np.zeros((len(self.shift), *coef.shape[1:]))
        shifted_coef[self.retained] = coef
        if len(self.orthogonalised):
            shifted_coef[self.orthogonalised] = 0
            shifted_coef += np.dot(self.combinations, coef[self._basis_indices[self.orthogonalised]])
        return shifted_coef

    def transform_sums(self, sums: np.ndarray) -> np.ndarray:
        """Return T' sums: convert X'v, or transposed rows of the shifted design, to the same for Z."""
        result = sums[self.retained]
        result[self._basis_indices[self.orthogonalised]] = np.dot(self.combinations.T, sums)
        return result

    def unshift_coef(self, coef: np.ndarray) -> np.ndarray:
        """Convert coefficients on the shifted columns to the design's columns. Only the intercept changes."""
        coef = coef.copy()
        coef[0] -= np.dot(self.shift, coef)
        return coef

    def to_design_coef(self, coef: np.ndarray) -> np.ndarray:
        """Convert coefficients on Z to the design's columns, with zero for aliased columns."""
        return self.unshift_coef(self.to_shifted_coef(coef))

    def stack_copies(self, copies: int) -> Basis:
        """Return the block-diagonal basis of `copies` concatenated coefficient vectors. It cannot transform rows."""
        if copies == 1:
            return self
        width, identity = len(self.shift), np.eye(copies)
        changed = np.union1d(self.orthogonalised, self.retained[self.shift[self.retained] != 0])
        selection = build_selection_matrix(self.rank, self._basis_indices[changed])
        offsets = np.arange(copies)[:, None] * width
        return Basis(
            shift=np.zeros(copies * width),
            retained=(offsets + self.retained).ravel(),
            orthogonalised=(offsets + changed).ravel(),
            combinations=np.kron(identity, self.to_design_coef(selection)),
            null_space=np.kron(identity, self.unshift_coef(self.null_space)),
            null_tolerance=np.tile(self.null_tolerance, copies),
        )

    def build_contrasts(self, columns: np.ndarray) -> np.ndarray:
        """Return C, shape (len(columns), rank), such that C @ coef gives the coefficients of the design `columns`."""
        selection = build_selection_matrix(len(self.shift), columns)
        selection[:, columns == 0] -= self.shift[:, None]
        return self.transform_sums(selection).T

    def compute_variances(self, covariance: np.ndarray) -> np.ndarray:
        """Return each design coefficient's variance, given the `covariance` on Z; NaN where aliased."""
        variances = np.full(len(self.shift), np.nan)
        variances[self.retained] = covariance.diagonal()
        if self._is_shifted or len(self.orthogonalised):
            is_mixed = np.count_nonzero(self.combinations, axis=1) > 0
            is_mixed[0] |= self._is_shifted
            contrasts = self.build_contrasts(columns := np.flatnonzero(is_mixed))
            variances[columns] = compute_quadratic_forms(contrasts, covariance)
        return variances
