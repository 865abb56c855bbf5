"""Sums over the partitions of a fold in logarithmic time, so that leave-one-out is not quadratic in the rows."""

from dataclasses import dataclass
from typing import Self, override

import numpy as np

from leastwise.solvers.linear.moments import Moments, PartitionSums

BRANCHING_FACTOR = 64


@dataclass(frozen=True, eq=False)
class SegmentTreeSums(PartitionSums):
    """Partition sums with subtotals. It never subtracts from a total, so an outlier cannot cause cancellation."""

    parent: PartitionSums  # the sums over each run of `BRANCHING_FACTOR` partitions

    @classmethod
    def from_sums(cls, sums: PartitionSums) -> Self | PartitionSums:
        """Return `sums` itself if it has too few partitions to need subtotals."""
        if len(sums.row_counts) <= BRANCHING_FACTOR:
            return sums
        starts = np.arange(0, len(sums.row_counts), BRANCHING_FACTOR)
        parent = PartitionSums(
            np.add.reduceat(sums.row_counts, starts), np.add.reduceat(sums.products, starts), sums.shift
        )
        return cls(sums.row_counts, sums.products, sums.shift, cls.from_sums(parent))

    @override
    def compute_moments(self, selected: np.ndarray | None = None) -> Moments:
        mask = np.ones(len(self.row_counts), bool) if selected is None else selected
        row_count, products = _sum_selected(self, mask)
        return PartitionSums(np.array([row_count]), products[None], self.shift).compute_moments()


def _sum_selected(sums: PartitionSums, mask: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the row count and the cross-products of the partitions in `mask`."""
    row_count, products = 0, np.zeros(sums.products.shape[1:])
    if isinstance(sums, SegmentTreeSums):
        is_complete = np.logical_and.reduceat(mask, np.arange(0, len(mask), BRANCHING_FACTOR))
        if is_complete.any():
            row_count, products = _sum_selected(sums.parent, is_complete)
            mask = mask & ~is_complete.repeat(BRANCHING_FACTOR)[: len(mask)]
    indices = np.flatnonzero(mask)
    for start in range(0, len(indices), BRANCHING_FACTOR):  # in chunks, since indexing copies
        products += sums.products[indices[start : start + BRANCHING_FACTOR]].sum(axis=0)
    return row_count + int(sums.row_counts[indices].sum()), products
