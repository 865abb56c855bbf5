"""A block of the design matrix. The intercept is implicit and large factors are sparse, so no dummy matrix is built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import gcd
from typing import Any, Literal

import numpy as np
lazy import scipy.sparse

from leastwise.data.block import take_rows
from leastwise.design.sparse import compute_half_gram, compute_sparse_quadratic_forms

# `np.dot` is used throughout because `@` holds the GIL when its result is small.

_MAX_FOLDED_WIDTH = 24


@dataclass(frozen=True, eq=False)
class MatrixLayout:
    """The indices of the columns stored dense and sparse. The intercept, if any, is column 0 and is not stored."""

    intercept: bool
    dense: np.ndarray
    sparse: np.ndarray

    @property
    def width(self) -> int:
        return self.intercept + len(self.dense) + len(self.sparse)

    def merge(self, other: MatrixLayout) -> MatrixLayout:
        return self


@dataclass(frozen=True, eq=False)
class Gram:
    """X'WX in blocks, which are cheap to merge; `toarray` assembles them."""

    layout: MatrixLayout
    total_weight: float  # the sum of the weights
    column_sums: np.ndarray  # the weighted sum of each column
    dense: np.ndarray
    sparse_dense: np.ndarray | None  # sparse columns by dense columns
    sparse: Any  # H such that H + H' is the block of the sparse columns

    def toarray(self) -> np.ndarray:
        """Return X'WX, shape (p, p)."""
        layout = self.layout
        full = np.zeros((layout.width, layout.width))
        full[layout.dense[:, None], layout.dense] = self.dense
        if self.sparse_dense is not None:
            full[layout.sparse[:, None], layout.dense] = self.sparse_dense
            full[layout.dense[:, None], layout.sparse] = self.sparse_dense.T
            if isinstance(block := self.sparse + self.sparse.T, np.ndarray):
                full[layout.sparse[:, None], layout.sparse] = block
            else:
                entries = block.tocoo()
                full[layout.sparse[entries.row], layout.sparse[entries.col]] = entries.data
        if layout.intercept:
            full[0] = full[:, 0] = self.column_sums
        return full


@lru_cache(maxsize=8)
def get_ones(count: int) -> np.ndarray:
    """Return a cached, read-only vector of ones."""
    values = np.ones(count)
    values.flags.writeable = False
    return values


@dataclass(frozen=True, eq=False)
class Matrix:
    """A matrix of shape (n, p). Every method uses design column order. `dense` may view the user's data."""

    layout: MatrixLayout
    dense: np.ndarray
    sparse: Any = None  # a CSR array

    @staticmethod
    def from_dense(values: np.ndarray, intercept: bool = False) -> Matrix:
        """Wrap dense columns, preceded by an implicit intercept if `intercept`."""
        return Matrix(MatrixLayout(intercept, np.arange(values.shape[1]) + intercept, np.arange(0)), values)

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice | np.ndarray) -> Matrix:
        return Matrix(self.layout, take_rows(self.dense, rows), None if self.sparse is None else self.sparse[rows])

    def dot(self, b: np.ndarray) -> np.ndarray:
        """Return X b, for `b` of shape (p,) or (p, k)."""
        product = np.dot(self.dense, b[self.layout.dense])
        if self.sparse is not None:
            product += self.sparse @ b[self.layout.sparse]
        if self.layout.intercept:
            product += b[0]
        return product

    def tdot(self, v: np.ndarray) -> np.ndarray:
        """Return X' v, for `v` of shape (n,) or (n, k)."""
        product = np.empty((self.layout.width, *v.shape[1:]))
        product[self.layout.dense] = np.dot(v.T, self.dense).T
        if self.sparse is not None:
            product[self.layout.sparse] = _cross_multiply(self.sparse, v)
        if self.layout.intercept:
            product[0] = np.dot(get_ones(len(v)), v)
        return product

    def sum_columns(self) -> np.ndarray:
        """Return X' 1, shape (p,)."""
        if self.sparse is not None or (folded := fold_rows(self.dense)) is self.dense:
            return self.tdot(get_ones(len(self)))
        sums = np.full(self.layout.width, float(len(self)))
        sums[self.layout.dense] = np.dot(get_ones(len(folded)), folded).reshape(-1, self.dense.shape[1]).sum(axis=0)
        return sums

    def shift_columns(self, shift: np.ndarray) -> Matrix:
        """Subtract `shift`, shape (p,), from the dense columns."""
        folded = fold_rows(self.dense)
        shifted = folded - np.resize(shift[self.layout.dense], folded.shape[1])
        return Matrix(self.layout, shifted.reshape(self.dense.shape), self.sparse)

    def compute_gram(self, weights: np.ndarray | None = None, sums: np.ndarray | None = None) -> Gram:
        """Return X'WX for non-negative row weights. Pass X'w as `sums` if it is already computed."""
        if sums is None:
            sums = self.sum_columns() if weights is None else self.tdot(weights)
        dense, sparse = (self.dense, self.sparse) if weights is None else self._scale_stored(np.sqrt(weights))
        total = float(len(self) if weights is None else weights.sum())
        if sparse is None:
            return Gram(self.layout, total, sums, np.dot(dense.T, dense), None, None)
        return Gram(
            self.layout, total, sums, np.dot(dense.T, dense), _cross_multiply(sparse, dense), compute_half_gram(sparse)
        )

    def compute_quadratic_forms(self, form: np.ndarray) -> np.ndarray:
        """Return x' A x for each row x and symmetric A, shape (n,): a leverage, or a prediction variance."""
        dense_indices, dense = self.layout.dense, self.dense
        dense_form = form[dense_indices[:, None], dense_indices]
        product = np.dot(dense_form, dense.T).T if _is_column_major(dense) else np.dot(dense, dense_form)  # same order
        total = np.einsum("ij,ij->i", product, dense)
        if self.sparse is not None:
            sparse_indices = self.layout.sparse
            total += 2 * np.einsum("ij,ij->i", self.sparse @ form[sparse_indices[:, None], dense_indices], dense)
            total += compute_sparse_quadratic_forms(self.sparse, sparse_indices, form)
        if self.layout.intercept:
            total += 2 * self.dot(form[0]) - form[0, 0]
        return total

    def scale_rows(self, multipliers: np.ndarray) -> Matrix:
        """Multiply each row by its entry of `multipliers`. The intercept becomes a stored column."""
        dense, sparse = self._scale_stored(multipliers)
        return self._store_intercept(multipliers, dense, sparse)

    def sum_by_group(self, codes: np.ndarray, group_count: int, multipliers: np.ndarray) -> Matrix:
        """Return the sum by group of the rows times `multipliers`, shape (group_count, p)."""
        membership = scipy.sparse.csr_array(
            (multipliers, codes, np.arange(len(self) + 1)), shape=(len(self), group_count)
        )
        sparse = None if self.sparse is None else membership.T.tocsr() @ self.sparse
        return self._store_intercept(
            membership.T @ get_ones(len(self)), _cross_multiply(membership, self.dense), sparse
        )

    def toarray(self, dtype: type = np.float64, order: Literal["C", "K", "F"] = "C") -> np.ndarray:
        """Return a dense copy, for narrow designs or few rows. The `order` "K" is that of the dense columns."""
        return self.write_to(np.empty_like(self.dense, dtype, order, shape=(len(self), self.layout.width)))

    def write_to(self, full: np.ndarray) -> np.ndarray:
        """Overwrite the array `full`, shape (n, p), with this matrix, and return it."""
        full[:, : self.layout.intercept] = 1
        indices = self.layout.dense  # a slice is faster, where it is equivalent
        is_in_order = self.sparse is None and (indices[1:] > indices[:-1]).all()
        full[:, slice(int(self.layout.intercept), None) if is_in_order else indices] = self.dense
        if self.sparse is not None:
            full[:, self.layout.sparse] = self.sparse.toarray()
        return full

    def append_columns(self, columns: np.ndarray) -> Matrix:
        """Return this matrix with dense `columns` appended."""
        added = np.arange(columns.shape[1]) + self.layout.width
        layout = replace(self.layout, dense=np.concatenate([self.layout.dense, added]))
        return Matrix(layout, concatenate_columns([self.dense, columns]), self.sparse)

    def _scale_stored(self, multipliers: np.ndarray) -> tuple[np.ndarray, Any]:
        sparse = self.sparse
        if sparse is not None:
            data = sparse.data * np.repeat(multipliers, np.diff(sparse.indptr))
            sparse = type(sparse)((data, sparse.indices, sparse.indptr), shape=sparse.shape)
        return self.dense * multipliers[:, None], sparse

    def _store_intercept(self, intercept_column: np.ndarray, dense: np.ndarray, sparse: Any) -> Matrix:
        if not self.layout.intercept:
            return Matrix(self.layout, dense, sparse)
        layout = MatrixLayout(False, np.concatenate([[0], self.layout.dense]), self.layout.sparse)
        return Matrix(layout, concatenate_columns([intercept_column[:, None], dense]), sparse)


def concatenate_columns(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate columns into a Fortran-ordered array."""
    return np.concatenate(parts, axis=1, out=np.empty((len(parts[0]), sum(part.shape[1] for part in parts)), order="F"))


def concatenate_rows(matrices: Sequence[Matrix]) -> Matrix:
    """Concatenate the rows of matrices that share a layout."""
    sparse = None
    if matrices[0].sparse is not None:
        sparse = scipy.sparse.vstack([matrix.sparse for matrix in matrices], format="csr")
    return Matrix(matrices[0].layout, np.concatenate([matrix.dense for matrix in matrices]), sparse)


def fold_rows(dense: np.ndarray) -> np.ndarray:
    """View several short rows as one, since NumPy and BLAS are slow on short rows. Return any other array as it is."""
    row_count, width = dense.shape
    if row_count < 4096 or not 1 < width <= _MAX_FOLDED_WIDTH or not dense.flags.c_contiguous:
        return dense
    return dense.reshape(-1, gcd(row_count, 256) * width)


def _is_column_major(dense: np.ndarray) -> bool:
    return dense.flags.f_contiguous and not dense.flags.c_contiguous


def _cross_multiply(sparse: Any, dense: np.ndarray) -> np.ndarray:
    """Return S'D. SciPy would first copy a Fortran-ordered D."""
    transposed = sparse.T
    return np.stack([transposed @ column for column in dense.T]).T if _is_column_major(dense) else transposed @ dense
