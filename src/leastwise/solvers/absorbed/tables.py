"""The table of summed weights for each pair of levels of two factors: a dense array if most pairs occur, else CSR."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
lazy import scipy.sparse
lazy import scipy.sparse.csgraph

_MAX_PENDING_ENTRIES = 1 << 23
_SAMPLE_ROWS = 1024


@dataclass(frozen=True, eq=False)
class PairSums:
    """Chunks of flat cell indices with their weights, or None for unit weights. A cell may occur more than once."""

    shape: tuple[int, int]
    chunks: tuple[tuple[np.ndarray, np.ndarray | None], ...]

    @staticmethod
    def from_codes(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], weights: Any) -> PairSums:
        cells: np.ndarray = rows.astype(np.uint32 if prod(shape) < 1 << 32 else np.int64)
        cells *= shape[1]
        np.add(cells, columns, out=cells, dtype=cells.dtype, casting="unsafe")
        if 8 * prod(shape) <= len(cells):
            return PairSums(shape, ((np.arange(prod(shape)), np.bincount(cells, weights, prod(shape)) * 1.0),))
        # In a sorted panel, consecutive rows often share a cell.
        has_runs = 2 * np.count_nonzero(np.diff(cells[:_SAMPLE_ROWS]) == 0) > _SAMPLE_ROWS
        return PairSums(shape, (_sum_runs(cells, weights) if has_runs else (cells, weights),))

    def merge(self, other: PairSums) -> PairSums:
        merged = PairSums(self.shape, self.chunks + other.chunks)
        first_size, *later_sizes = (len(cells) for cells, _ in merged.chunks)
        if sum(later_sizes) <= max(first_size, _MAX_PENDING_ENTRIES):  # which keeps the total cost linear
            return merged
        entries = scipy.sparse.coo_array(merged.build_table())
        return PairSums(self.shape, ((np.ravel_multi_index(entries.coords, self.shape), entries.data),))

    def build_table(self) -> Any:
        cells, sums = np.concatenate([cells for cells, _ in self.chunks]), None
        if any(weights is not None for _, weights in self.chunks):
            sums = np.concatenate([np.ones(len(c)) if weights is None else weights for c, weights in self.chunks])
        if prod(self.shape) < 2 * len(cells):
            table = np.bincount(cells, sums, prod(self.shape)).reshape(self.shape).astype(float, copy=False)
            return table if 2 * np.count_nonzero(table > 0) > table.size else scipy.sparse.csr_array(table)
        if sums is None:  # a vectorised sort is much faster than SciPy's
            cells.sort()
            cells, sums = _sum_runs(cells, None)
        rows = cells // self.shape[1]
        indices = rows.astype(np.int32), (cells - rows * self.shape[1]).astype(np.int32)
        return scipy.sparse.csr_array((sums, indices), self.shape)


def _sum_runs(cells: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell and the summed weight of each run of equal `cells`."""
    edges = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1], [True]]))
    return cells.take(edges[:-1]), np.diff(edges) * 1.0 if weights is None else np.add.reduceat(weights, edges[:-1])


def count_components(table: Any) -> int:
    """Return the number of connected components of the bipartite graph of a table without empty rows."""
    if isinstance(table, np.ndarray) and table[:1024].all(axis=1).any():
        return 1
    table = scipy.sparse.csr_array(table)
    # Each row links the columns of its entries to that of its first. A sample often connects them all already.
    for row_count in (4 * table.shape[1], table.shape[0]):
        starts = table.indptr[: row_count + 1]
        edges = table.indices[starts[:-1]].repeat(np.diff(starts)), table.indices[: starts[-1]]
        is_link = edges[0] != edges[1]
        graph = scipy.sparse.coo_array(
            (np.ones(np.count_nonzero(is_link)), (edges[0][is_link], edges[1][is_link])), (table.shape[1],) * 2
        )
        if (count := scipy.sparse.csgraph.connected_components(graph, directed=False, return_labels=False)) == 1:
            break
    return count
