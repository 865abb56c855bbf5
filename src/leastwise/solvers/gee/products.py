"""Each group's sum of outer products, merged across blocks in memory that grows with the groups, not the rows."""

from dataclasses import dataclass
from functools import cached_property
from operator import is_

import numpy as np

from leastwise.data.merging import merge_results
from leastwise.data.threads import map_reduce
from leastwise.design.matrix import Matrix
from leastwise.solvers.group_sums import sort_by_group, sum_products_by_group

MAX_SCATTER_WIDTH = 4  # wider rows are sorted by group and multiplied by BLAS
_MAX_PENDING_ROWS_PER_GROUP = 32
_CHUNK_CELLS = 1 << 17


@dataclass(frozen=True, eq=False)
class GroupProducts:
    """Σ left·rightᵀ by group. Rows stay pending until they outweigh the table, which keeps the total cost linear."""

    group_count: int
    pending: tuple[tuple[np.ndarray, np.ndarray, np.ndarray], ...]  # codes, and left and right of shape (n, width)
    table: np.ndarray | None = None  # of the other rows

    @staticmethod
    def from_rows(codes: np.ndarray, group_count: int, left: np.ndarray, right: np.ndarray) -> GroupProducts:
        return GroupProducts(group_count, ((codes, left, right),))._limit_pending()

    def merge(self, other: GroupProducts) -> GroupProducts:
        table = merge_results(self.table, other.table)
        return GroupProducts(self.group_count, self.pending + other.pending, table)._limit_pending()

    def _limit_pending(self) -> GroupProducts:
        row_count = sum(len(codes) for codes, _, _ in self.pending)
        if row_count and row_count >= self.group_count * min(self.pending[0][1].shape[1], _MAX_PENDING_ROWS_PER_GROUP):
            return GroupProducts(self.group_count, (), self.totals)
        return self

    @cached_property
    def totals(self) -> np.ndarray:
        """The sums of all rows, shape (groups, width, width)."""
        if not self.pending:
            assert self.table is not None
            return self.table
        codes, lefts, rights = zip(*self.pending, strict=True)
        left = _concatenate_chunks(lefts)
        right = left if all(map(is_, lefts, rights, strict=True)) else _concatenate_chunks(rights)
        totals = _sum_outer_products(_concatenate_chunks(codes), self.group_count, left, right)
        return totals if self.table is None else np.add(totals, self.table, out=totals)


def _concatenate_chunks(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _sum_outer_products(codes: np.ndarray, group_count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    width = left.shape[1]
    if width <= MAX_SCATTER_WIDTH or not len(codes):
        return sum_products_by_group(codes, group_count, left, [Matrix.from_dense(right)]).transpose(2, 0, 1)
    order, sizes = sort_by_group(codes, group_count), np.bincount(codes, minlength=group_count)
    starts, products, chunks = np.cumsum(sizes) - sizes, np.zeros((group_count, width, width)), []
    for size in np.unique(sizes[sizes > 0]):  # groups of equal size make one batched matrix product
        groups, step = np.flatnonzero(sizes == size), max(_CHUNK_CELLS // (width * max(size, width)), 1)
        chunks += np.split(groups, range(step, len(groups), step))

    def multiply_chunk(groups: np.ndarray) -> None:
        rows = order[starts[groups, None] + np.arange(sizes[groups[0]])]
        gathered = left.take(rows, axis=0)
        products[groups] = gathered.swapaxes(1, 2) @ (gathered if right is left else right.take(rows, axis=0))

    map_reduce(multiply_chunk, chunks)
    return products
