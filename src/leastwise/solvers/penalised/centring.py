"""A dense or sparse matrix that is centred and weighted implicitly, without a copy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy import sparse

from leastwise.data.threads import map_reduce, single_threaded_blas, split_range, split_tasks
from leastwise.solvers.arrays import EPSILON, Floats, Indices
lazy from leastwise.solvers.penalised.kernels import accumulate_sparse_gram, multiply_sparse_gram

STD_TOLERANCE = 4 * EPSILON  # a smaller standard deviation, relative to the mean, is rounding error
_BLOCK_SIZE = 1 << 17  # cells that fit in the cache
_MIN_KERNEL_BLOCK_WIDTH = 768
_MAX_TASK_ROWS = 1000
_MAX_SPARSE_DENSITY = 0.4  # above this density, dense columns need no more memory
_MAX_MEAN_TO_STD = 1e3  # a larger |mean| / std requires a shifted copy of a dense matrix


@dataclass(frozen=True)
class CentredMatrix:
    """Z = diag(sqrt_weights) (matrix - offset), so that Z'Z is the weighted covariance of the columns."""

    matrix: Any  # a float array, or a CSR or CSC array without duplicate entries
    offset: Floats  # subtracted implicitly from the stored columns
    sqrt_weights: Floats  # square roots of the row weights, which sum to one
    std: Floats  # the norms of Z's columns

    @property
    def is_dense(self) -> bool:
        return isinstance(self.matrix, np.ndarray)

    @cached_property
    def _transposed(self) -> Any:
        return self.matrix.T

    @cached_property
    def _row_major(self) -> Any:
        return self.matrix if self.is_dense else self.matrix.tocsr()

    @cached_property
    def _column_major(self) -> Any:
        return self.matrix.tocsc()

    @cached_property
    def _sparse_tasks(self) -> list[tuple[Floats, Any, Any, Floats]]:
        """Each thread's CSR arrays and row weights. Grouping rows of equal length makes the branches predictable."""
        matrix, lengths = self._row_major, np.diff(self._row_major.indptr).astype(np.uint8)
        orders = [rows.start + lengths[rows].argsort(kind="stable") for rows in split_tasks(len(lengths), matrix.nnz)]
        return [(*get_sparse_arrays(matrix[order]), self.sqrt_weights[order] ** 2) for order in orders]

    def _has_offsets_within(self, std_count: float) -> bool:
        """Return whether products of the stored columns lose little precision to their offsets."""
        return bool((np.abs(self.offset) <= std_count * self.std).all())

    def dot(self, coefs: Floats) -> Floats:
        """Return Z b, for one coefficient vector or for each row of `coefs`."""
        product = coefs @ self._transposed if self.is_dense else (self.matrix @ coefs.T).T
        product -= (coefs @ self.offset)[..., None]
        return np.multiply(product, self.sqrt_weights, out=product)

    def tdot(self, residuals: Floats) -> Floats:
        """Return Z'r, for one residual vector or for each row of `residuals`."""
        weighted = residuals * self.sqrt_weights
        cast = weighted.astype(self.matrix.dtype, copy=False)
        product = cast @ self.matrix if self.is_dense else (self._transposed @ cast.T).T
        for row, total in zip(np.atleast_2d(product), np.atleast_1d(weighted.sum(axis=-1)), strict=True):
            row -= total * self.offset  # one row at a time, which stays in the cache
        product[..., self.std == 0] = 0
        return product

    def take(self, columns: Indices) -> CentredMatrix:
        """Return a subset of the columns: CSC if sparse, and otherwise centred explicitly, which loses no digits."""
        if self.is_dense:
            block = self.matrix[:, columns] if self.matrix.flags.f_contiguous else self.matrix.take(columns, axis=1)
        else:
            block = self._column_major[:, columns]
            if self.matrix.nnz <= _MAX_SPARSE_DENSITY * np.prod(self.matrix.shape):
                return CentredMatrix(block, self.offset[columns], self.sqrt_weights, self.std[columns])
            block = block.toarray()
        block -= self.offset[columns]
        return CentredMatrix(block, np.zeros(len(columns)), self.sqrt_weights, self.std[columns])

    def take_rows(self, rows: slice) -> CentredMatrix:
        """Return some rows, centred as in the whole matrix."""
        return CentredMatrix(self._row_major[rows], self.offset, self.sqrt_weights[rows], self.std)

    def split_rows(self) -> list[slice]:
        """Return blocks of rows that are small enough to copy."""
        row_count, column_count = self.matrix.shape
        return split_range(row_count, max(_BLOCK_SIZE // max(column_count, 1), min(column_count, 1024)))

    def multiply_gram(self, vector: Floats) -> Floats:
        """Return Z'Z `vector`. Sparse rows are read once, on several threads."""
        if self.is_dense:
            return self.tdot(self.dot(vector))
        shift = np.dot(self.offset, vector)
        product, total = map_reduce(lambda task: multiply_sparse_gram(*task, vector, shift), self._sparse_tasks)
        product -= total * self.offset
        return product

    @cached_property
    def gram(self) -> Floats:
        """Z'Z, shape (p, p)."""

        def multiply_block(rows: slice) -> Floats:
            block = self.matrix[rows] - self.offset
            block *= self.sqrt_weights[rows, None]
            return np.dot(block.T, block)

        if not self.is_dense:
            half = accumulate_sparse_gram(*get_sparse_arrays(self._row_major), self.sqrt_weights**2, len(self.std))
            gram = half + half.T - np.outer(self.offset, self.offset)
        elif self._has_offsets_within(3) and _is_uniform(self.sqrt_weights):  # without a copy
            gram = _multiply_by_transpose(self.matrix.T) / len(self.matrix) - np.outer(self.offset, self.offset)
        else:
            gram = map_reduce(multiply_block, self.split_rows())
        gram[self.std == 0] = gram[:, self.std == 0] = 0
        return gram

    @cached_property
    def kernel(self) -> Floats:
        """ZZ', shape (n, n)."""
        return self.compute_kernel(np.ones(len(self.std)))

    def compute_kernel(self, multipliers: Floats) -> Floats:
        """Return Z diag(multipliers) Z', shape (n, n)."""
        matrix, (row_count, column_count) = self.matrix, self.matrix.shape
        scale = np.sqrt(multipliers) * (self.std > 0)

        def multiply_centred(columns: slice) -> Floats:
            block = matrix[:, columns] - self.offset[columns]
            block *= scale[columns]
            return np.dot(block, block.T)

        def centre_kernel(kernel: Floats) -> Floats:
            offset = self.offset * scale**2
            shift = matrix @ offset - offset @ self.offset / 2
            return kernel - shift - shift[:, None]

        if not self.is_dense:
            scaled = matrix.multiply(scale).tocsr()
            kernel = centre_kernel((scaled @ scaled.T).toarray())
        elif self._has_offsets_within(1) and _is_uniform(scale):  # without a copy
            kernel = centre_kernel(_multiply_by_transpose(matrix) * scale[0] ** 2)
        else:
            width = max(row_count, _MIN_KERNEL_BLOCK_WIDTH, _BLOCK_SIZE // row_count)
            kernel = map_reduce(multiply_centred, split_range(column_count, width))
        return kernel * np.outer(self.sqrt_weights, self.sqrt_weights)


def centre_columns(matrix: Any, unit_weights: Floats, intercept: bool) -> tuple[CentredMatrix, Floats, Floats]:
    """Return the matrix, centred if there is an `intercept`, and its columns' means and standard deviations.

    Columns whose variance would be lost to cancellation are summed again, shifted by the row of largest weight. That
    also makes a constant column exactly zero. Sparse ones are nearly full, so their shift needs little more storage.
    """
    is_dense = isinstance(matrix, np.ndarray)
    matrix = np.asarray(matrix, dtype=float) if is_dense else _to_canonical_sparse(matrix)
    (offset, variance), origin = _compute_moments(matrix, unit_weights), np.zeros(matrix.shape[1])
    if len(far := np.flatnonzero(offset**2 > (1e3 if is_dense else 1e2) * variance)):
        block = matrix[:, far] if is_dense else matrix[:, far].toarray()
        origin[far] = block[unit_weights.argmax()]
        offset[far], variance[far] = _compute_moments(np.subtract(block, origin[far], out=block), unit_weights)
    mean, sd = origin + offset, np.sqrt(np.maximum(variance, 0))
    sd[sd <= STD_TOLERANCE * np.abs(mean)] = 0.0
    if not intercept:
        offset = np.zeros(len(mean))
    elif not is_dense and len(far):
        matrix = matrix - sparse.csr_array(np.ones((len(unit_weights), 1))) @ sparse.csr_array(origin[None])
    elif len(far) and (np.abs(mean) > _MAX_MEAN_TO_STD * sd)[sd > 0].any():
        matrix = matrix - origin
    else:
        offset = mean
    return CentredMatrix(matrix, offset, np.sqrt(unit_weights), sd if intercept else np.hypot(sd, mean)), mean, sd


def get_sparse_arrays(matrix: Any) -> tuple[Floats, Any, Any]:
    """Return the values, indices and index pointers for a kernel. Unsigned indices avoid a test for negative ones."""
    return matrix.data, matrix.indices.astype(np.int32, copy=False).view(np.uint32), matrix.indptr.astype(np.uint64)


def _to_canonical_sparse(matrix: Any) -> Any:
    matrix = (sparse.csc_array if matrix.format == "csc" else sparse.csr_array)(matrix, dtype=float)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


@single_threaded_blas()
def _compute_moments(matrix: Any, unit_weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted mean and variance of each column, without copying a large dense matrix."""
    if not isinstance(matrix, np.ndarray):
        squares = unit_weights @ type(matrix)((matrix.data**2, matrix.indices, matrix.indptr), shape=matrix.shape)
    elif _is_uniform(unit_weights):
        squares = np.einsum("ij,ij->j", matrix, matrix) * unit_weights[0]
    else:
        squares = np.einsum("i,ij,ij->j", unit_weights, matrix, matrix)
    mean = unit_weights @ matrix
    return mean, squares - mean**2


def _multiply_by_transpose(matrix: Floats) -> Floats:
    """Return AA' for a wide A. Each task holds a result, so a large one is left to the threads of BLAS."""
    parts = split_tasks(matrix.shape[1], matrix.size if len(matrix) <= _MAX_TASK_ROWS else 0)
    return map_reduce(lambda block: block @ block.T, [matrix[:, columns] for columns in parts])


def _is_uniform(values: Floats) -> bool:
    return bool(values.min() == values.max())
