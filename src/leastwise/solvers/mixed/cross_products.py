"""Mergeable cross-products: the sufficient statistics of a linear mixed model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from leastwise.design.matrix import Matrix
from leastwise.solvers.group_sums import sum_products_by_group


@dataclass(frozen=True)
class Grouping:
    """One grouping factor's level codes and random-effect columns for a block of rows."""

    codes: np.ndarray  # each row's level
    columns: np.ndarray  # shape (n, k): the variables whose coefficients vary by level
    level_count: int

    def select_rows(self, rows: slice) -> Grouping:
        return Grouping(self.codes[rows], self.columns[rows], self.level_count)

    def build_design(self) -> sparse.csr_array:
        """Return Z, shape (n, levels × k), with the k columns of each level adjacent."""
        n, k = self.columns.shape
        indices = np.empty((n, k), np.int32 if max(n, self.level_count) * k < 2**31 else np.int64)
        for j in range(k):
            indices[:, j] = self.codes * k + j
        indptr = np.arange(0, n * k + 1, k, dtype=indices.dtype)
        return sparse.csr_array((self.columns.ravel(), indices.ravel(), indptr), shape=(n, self.level_count * k))


@dataclass(frozen=True)
class GroupCrossProducts:
    """The blocks of [Z X y]ᵀ[Z X y]. Those of disjoint rows add up field by field."""

    row_count: int
    gram: np.ndarray  # [X y]ᵀ[X y]
    within: tuple[np.ndarray, ...]  # per factor, levels × k × (k + p + 1): each level's Zᵀ[Z X y]
    between: tuple[sparse.csr_array, ...]  # Z_fᵀZ_h for each pair f < h

    def compute_moments(self, f: int) -> np.ndarray:
        """Return the second moments of the columns of factor `f`, shape (k, k)."""
        return move_levels_last(self.within[f][:, :, : self.within[f].shape[1]]).sum(2) / self.row_count

    def get_block(self, f: int, h: int) -> sparse.csr_array:
        """Return Z_fᵀZ_h."""
        if f == h:
            return build_block_diagonal(self.within[f][:, :, : self.within[f].shape[1]])
        block = self.between[list(combinations(range(len(self.within)), 2)).index((min(f, h), max(f, h)))]
        return block if f < h else block.T.tocsr()

    def change_basis(self, bases: Sequence[np.ndarray], fixed: np.ndarray) -> GroupCrossProducts:
        """Return the cross-products of the transformed columns Z_f·bases[f] and [X y]·fixed."""
        within = []
        for sums, basis in zip(self.within, bases, strict=True):
            rows, k = multiply_rows(basis.T, move_levels_last(sums)), len(basis)
            within.append(np.concatenate([basis.T @ rows[:, :k], fixed.T @ rows[:, k:]], 1).transpose(2, 0, 1))
        pairs = combinations(zip(bases, map(len, within), strict=True), 2)
        between = tuple(
            (repeat_block(*left).T @ block @ repeat_block(*right)).tocsr()
            for (left, right), block in zip(pairs, self.between, strict=True)
        )
        return GroupCrossProducts(self.row_count, fixed.T @ self.gram @ fixed, tuple(within), between)


def compute_group_cross_products(xy: Matrix, groupings: Sequence[Grouping]) -> GroupCrossProducts:
    """Return the cross-products of one block of rows. `xy` holds the fixed-effect columns and then the response."""
    return GroupCrossProducts(len(xy), xy.compute_gram().toarray(), *compute_group_blocks([xy], groupings))


def compute_group_blocks(
    xy: Sequence[Matrix], groupings: Sequence[Grouping]
) -> tuple[tuple[np.ndarray, ...], tuple[sparse.csr_array, ...]]:
    """Return `within` and `between` of `GroupCrossProducts`. `xy` holds the columns of [X y], in parts."""
    within = tuple(
        sum_products_by_group(g.codes, g.level_count, g.columns, [Matrix.from_dense(g.columns), *xy]).transpose(2, 0, 1)
        for g in groupings
    )
    return within, tuple((a.build_design().T @ b.build_design()).tocsr() for a, b in combinations(groupings, 2))


def move_levels_last(blocks: np.ndarray) -> np.ndarray:
    """Return `blocks`, shape (levels, k, w), as a C-ordered (k, w, levels), which rounds alike once loaded."""
    return np.ascontiguousarray(blocks.transpose(1, 2, 0))


def multiply_rows(matrix: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Return `matrix` times each level's block, for `blocks` of shape (k, w, levels)."""
    if matrix.size == 1:  # BLAS is slower
        return matrix[0, 0] * blocks
    return np.dot(matrix, blocks.reshape(len(blocks), -1)).reshape(len(matrix), *blocks.shape[1:])


def build_block_diagonal(blocks: np.ndarray) -> sparse.csr_array:
    """Return the sparse matrix with `blocks[g]` as its g-th diagonal block."""
    m, rows, columns = blocks.shape
    indices = np.broadcast_to(np.arange(m * columns).reshape(m, 1, columns), blocks.shape)
    indptr = np.arange(0, blocks.size + 1, columns)
    return sparse.csr_array((blocks.flatten(), indices.flatten(), indptr), shape=(m * rows, m * columns))


def repeat_block(block: np.ndarray, count: int) -> sparse.csr_array:
    """Return the sparse block-diagonal matrix of `count` copies of `block`."""
    return build_block_diagonal(np.broadcast_to(block, (count, *block.shape)))
