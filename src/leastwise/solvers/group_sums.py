"""Sums by group that merge across blocks, in memory that grows with the groups and not with the rows.

`GroupSums` takes any codes and keeps a sparse design sparse. `LevelSums` takes codes that index a factor's levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import scipy.sparse

from leastwise.data.columns import factorize_values
from leastwise.design.matrix import Matrix, concatenate_rows, get_ones


@dataclass(frozen=True, eq=False)
class GroupSums:
    """Chunks of (sorted group codes, one row of sums per group). A group may occur in several chunks."""

    chunks: tuple[tuple[np.ndarray, Matrix], ...]

    @staticmethod
    def from_rows(x: Matrix, codes: np.ndarray, factors: np.ndarray | None = None) -> GroupSums:
        """Sum the rows of `x` by group code, each multiplied by its entry in `factors`."""
        groups, indices = factorize_values(codes)
        return GroupSums(
            ((groups, x.sum_by_group(indices, len(groups), get_ones(len(x)) if factors is None else factors)),)
        )

    def merge(self, other: GroupSums) -> GroupSums:
        merged = GroupSums(self.chunks + other.chunks)
        first_size, *later_sizes = (len(groups) for groups, _ in merged.chunks)
        # Summing only when the later chunks are much larger than the first keeps the cost linear.
        return GroupSums((merged.compute_totals(),)) if sum(later_sizes) > 4 * first_size else merged

    def compute_totals(self) -> tuple[np.ndarray, Matrix]:
        """Return the sorted codes of the groups that occur, and one row of sums for each."""
        if len(self.chunks) == 1:
            return self.chunks[0]
        codes, sums = zip(*self.chunks, strict=True)
        return GroupSums.from_rows(concatenate_rows(sums), np.concatenate(codes)).chunks[0]


@dataclass(frozen=True, eq=False)
class LevelSums:
    """The sums of q columns, and then the row count, of each level from `start` on. Sorted rows span few levels."""

    start: int
    values: np.ndarray  # shape (levels, q + 1); in column-major order, a column's sums stay in the cache

    @staticmethod
    def from_rows(codes: np.ndarray, columns: np.ndarray, level_count: int) -> LevelSums:
        """`columns` has shape (q, n), with n > 0."""
        start, stop = 0, level_count
        if 8 * level_count > len(codes) and 2 * ((high := int(codes.max())) - (low := int(codes.min()))) < level_count:
            start, stop, codes = low, high + 1, codes - low
        sums = np.empty((len(columns) + 1, stop - start))
        for column_sums, column in zip(sums, [*columns, None], strict=True):
            column_sums[:] = np.bincount(codes, column, stop - start)
        return LevelSums(start, sums.T)

    @property
    def stop(self) -> int:
        return self.start + len(self.values)

    def merge(self, other: LevelSums) -> LevelSums:
        if (self.start, self.stop) == (other.start, other.stop):
            return LevelSums(self.start, self.values + other.values)
        start = min(self.start, other.start)
        values = self.pad_levels(start, max(self.stop, other.stop))
        values[other.start - start : other.stop - start] += other.values
        return LevelSums(start, values)

    def get_observed_sums(self) -> np.ndarray:
        """Return the sums of the levels that have rows, shape (levels, q)."""
        return self.values[:, :-1] if (counts := self.values[:, -1]).all() else self.values[counts > 0, :-1]

    def pad_levels(self, start: int, stop: int) -> np.ndarray:
        """Return a copy of `values` with a row for each level from `start` to `stop`."""
        return np.pad(self.values.T, ((0, 0), (self.start - start, stop - self.stop))).T


def build_membership(codes: np.ndarray, group_count: int) -> Any:
    """Return a CSC array of shape (group_count, n) that sums rows by group. Its `data` may be set to multipliers."""
    index_type = np.int32 if max(len(codes), group_count) < 2**31 else np.int64
    indices = codes.astype(index_type), np.arange(len(codes) + 1, dtype=index_type)
    return scipy.sparse.csc_array((get_ones(len(codes)), *indices), (group_count, len(codes)))


def sum_products_by_group(codes: np.ndarray, group_count: int, left: np.ndarray, right: Sequence[Matrix]) -> np.ndarray:
    """Return each group's leftᵀ·[right...], shape (a, b, group_count), for `left` of shape (n, a) with few columns."""
    membership = build_membership(codes, group_count)
    offsets = np.cumsum([0, *(part.layout.width for part in right)])
    sums = np.empty((left.shape[1], offsets[-1], group_count))
    for multipliers, products in zip(left.T, sums, strict=True):
        membership.data = np.ascontiguousarray(multipliers)
        for part, offset in zip(right, offsets, strict=False):
            if part.layout.intercept:
                products[offset] = membership @ get_ones(len(codes))
            if part.dense.strides[0] == part.dense.itemsize:  # SciPy would first copy Fortran-ordered columns
                for index, column in zip(offset + part.layout.dense, part.dense.T, strict=True):
                    products[index] = membership @ column
            else:
                products[offset + part.layout.dense] = (membership @ part.dense).T
            if part.sparse is not None:
                products[offset + part.layout.sparse] = (membership.tocsr() @ part.sparse).T.toarray()
    return sums


def sort_by_group(codes: np.ndarray, group_count: int) -> np.ndarray:
    """Return the indices that sort `codes` stably.

    NumPy has a radix sort for 16-bit keys only. Wider codes are joined to their indices, which makes any sort stable.
    """
    index_bits = len(codes).bit_length()
    if group_count <= 1 << 16 or int(group_count).bit_length() + index_bits > 63:
        return np.argsort(codes.astype(np.min_scalar_type(group_count - 1), copy=False), kind="stable")
    keys = np.left_shift(codes, index_bits, dtype=np.int64, casting="unsafe")
    keys |= np.arange(len(codes))
    keys.sort()
    return np.bitwise_and(keys, (1 << index_bits) - 1, out=keys)
