"""The passes that bring each cluster's rows together, and the parallel reduction over the clusters.

Few clusters are summed to cross-products block by block. Otherwise they are partitioned by the remainder of their
code. Each partition is gathered from memory through an index, or else buffered, in as many passes as fit in memory.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from math import prod
from typing import Any, Literal

import numpy as np

from leastwise.data.merging import merge_results
from leastwise.data.threads import map_reduce
from leastwise.design.loaded import count_stored_columns
from leastwise.design.recipe import Rows
from leastwise.design.variables import Factor
from leastwise.inference.cluster_batches import (
    ClusterBatch,
    ClusteredRows,
    factor_grams,
    group_indices_by_key,
    slice_batches,
)
from leastwise.inference.scores import SandwichProblem
from leastwise.inference.wide_clusters import MIN_WIDE_SIZE, WideCluster, separate_wide_clusters
from leastwise.inference.working_model import WorkingModel

_MAX_PASS_CELLS = 1 << 25  # held at once; more clusters than fit take several passes over a stream
_MIN_COMPACTED_CELLS = 1 << 22
_PARTITION_CELLS = 1 << 19
_PARTITIONS_PER_PASS = 31
_MAX_NARROW_WIDTH = 7  # up to this, `sum_grams` is faster on Fortran-ordered rows
_MAX_DENSE_WIDTH = 128  # up to this, dense products can be faster than finding each cluster's nonzero columns

type ClusterReducer[Result] = Callable[[Iterable[ClusterBatch], Sequence[WideCluster]], Result]


def compute_cluster_codes(groups: tuple[Factor, ...], rows: Rows) -> np.ndarray:
    """Return each row's cluster in one clustering, or in the intersection of two."""
    codes = groups[0].get_codes(rows.block).astype(np.int64, copy=False)
    return codes if len(groups) == 1 else codes * len(groups[1].levels) + groups[1].get_codes(rows.block)


def count_cluster_codes(groups: tuple[Factor, ...]) -> int:
    """Return an exclusive upper limit on `compute_cluster_codes`."""
    return prod(len(group.levels) for group in groups)


@dataclass(frozen=True, eq=False)
class ClusterReader:
    """Reads the clusters of one clustering, or of the intersection of two, within the memory limit."""

    problem: SandwichProblem
    model: WorkingModel
    groups: tuple[Factor, ...]

    @property
    def memory_share(self) -> float:
        """The size of the reduced rows of every cluster, as a multiple of the memory limit."""
        return self._count_reduced_cells(self._stored_width) / _MAX_PASS_CELLS

    @property
    def _cluster_count(self) -> int:
        return count_cluster_codes(self.groups)

    @property
    def _row_count(self) -> int:
        return self.problem.data.row_counts.used_count * self.problem.predictor_count

    @cached_property
    def _stored_width(self) -> int:
        """The number of values held for a row of F. A sparse design is made dense where that costs no further pass."""
        data, width = self.problem.data, self.model.width
        sparse_width = count_stored_columns(data.recipe.design) * width // self.problem.rank
        is_affordable = data.is_in_memory or self._count_reduced_cells(width) <= _MAX_PASS_CELLS
        is_faster = width <= max(2 * sparse_width, min(12 * sparse_width, _MAX_DENSE_WIDTH))
        is_dense = self.problem.predictor_count > 1 or (is_faster and is_affordable)
        return width if is_dense else min(sparse_width, width)

    def _count_reduced_cells(self, stored_width: int) -> int:
        return min(self._row_count * stored_width, self._cluster_count * self.model.width**2)

    def reduce[Result](self, reducer: ClusterReducer[Result], allows_wide: bool = False) -> Result:
        """Apply `reducer` to disjoint sets of clusters, and merge the results. It gets wide ones if `allows_wide`."""
        data, count, width = self.problem.data, self._cluster_count, self.model.width
        read_rows = partial(_read_rows, self.model, self.groups, order="C" if self._stored_width == width else None)
        block_rows = min(self._row_count, data.recipe.block_rows * self.problem.predictor_count)
        if self._stored_width == width < MIN_WIDE_SIZE and count * width <= block_rows:
            order: Any = "F" if width <= _MAX_NARROW_WIDTH else "C"
            grams = data.reduce(lambda rows: read_rows(rows, order=order).sum_grams(count))
            parts = list(slice_batches(count, width**2))
            return map_reduce(lambda part: reducer([factor_grams(grams[part])], ()), parts)
        bread, allows_wide = self.model.bread, allows_wide and self.problem.rank >= MIN_WIDE_SIZE

        def reduce_partition(rows: ClusteredRows) -> Result:
            rows, wide_clusters = separate_wide_clusters(rows, bread) if allows_wide else (rows, [])
            return reducer((batch for _, batch in rows.generate_batches()), wide_clusters)

        cell_limit = max(_PARTITION_CELLS, 4 * width**2)  # each partition's result has matrices of that shape
        part_count = min(self._row_count * self._stored_width // cell_limit, 2 * count) | 1
        if data.is_in_memory and 1 < part_count < 2 * count:
            return self._reduce_by_index(lambda rows: reduce_partition(read_rows(rows)), part_count)
        pass_count = int(np.ceil(self.memory_share))
        part_count = max(min(part_count, _PARTITIONS_PER_PASS * pass_count), pass_count)

        def reduce_pass(index: int) -> Result | None:
            buffers = data.reduce(lambda rows: _buffer_rows(read_rows(rows), range(index, part_count, pass_count)))
            if not buffers:
                return None
            return map_reduce(
                lambda part: reduce_partition(ClusteredRows.from_parts(buffers.pop(part).chunks)), sorted(buffers)
            )

        return reduce(merge_results, map(reduce_pass, range(pass_count)))  # type: ignore[return-value]

    def _reduce_by_index[Result](self, reducer: Callable[[Rows], Result], part_count: int) -> Result:
        """Apply `reducer` in parallel to the in-memory rows of each cluster code modulo `part_count`."""
        data, groups, part_type = self.problem.data, self.groups, np.min_scalar_type(part_count)

        def index_rows(rows: Rows) -> tuple[list[np.ndarray], list[np.ndarray]]:
            return [(compute_cluster_codes(groups, rows) % part_count).astype(part_type)], [rows.block.row_numbers]

        parts, row_numbers = map(np.concatenate, data.reduce(index_rows))
        return map_reduce(lambda indices: reducer(data.read_rows(row_numbers[indices])), group_indices_by_key(parts))


def _read_rows(
    model: WorkingModel, groups: tuple[Factor, ...], rows: Rows, order: Literal["C", "F"] | None
) -> ClusteredRows:
    values, codes = model.build_rows(rows, order), compute_cluster_codes(groups, rows)
    predictor_count = values.shape[0] // len(rows)
    return ClusteredRows(codes if predictor_count == 1 else np.repeat(codes, predictor_count), values)


def _buffer_rows(rows: ClusteredRows, parts: range) -> dict[int, _RowBuffer]:
    """Return the rows whose code modulo `parts.stop` is in `parts`, by that remainder."""
    remainders, min_cell_count = rows.codes % parts.stop, _MIN_COMPACTED_CELLS // len(parts)
    return {
        part: _RowBuffer([rows.select(indices)], min_cell_count)
        for indices in group_indices_by_key(remainders)
        if (part := int(remainders[indices[0]])) in parts
    }


@dataclass(frozen=True, eq=False)
class _RowBuffer:
    """Mergeable rows. Large clusters are reduced whenever the buffer has doubled, which keeps the cost linear."""

    chunks: list[ClusteredRows]
    min_cell_count: int  # a smaller buffer is not reduced

    def merge(self, other: _RowBuffer) -> _RowBuffer:
        chunks = self.chunks + other.chunks
        if sum(chunk.values.size for chunk in chunks[1:]) >= max(chunks[0].values.size, self.min_cell_count):
            chunks = [ClusteredRows.from_parts(chunks).compact()]
        return _RowBuffer(chunks, self.min_cell_count)
