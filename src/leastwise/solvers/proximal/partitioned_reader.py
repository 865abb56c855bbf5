"""Repeated passes over the rows for a penalised solver: columns are shifted, and each row has its partition index."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from leastwise.data.source import MemorySource
from leastwise.data.threads import map_reduce, single_threaded_blas, split_tasks
from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix, concatenate_rows, get_ones
from leastwise.design.recipe import Rows
from leastwise.families.family import Family
from leastwise.solvers.glm.coroutines import run_coroutines
from leastwise.solvers.glm.loss_sums import LossBlock, LossRequest, LossSums, sum_losses
from leastwise.solvers.linear.moments import MAX_CANCELLATION, densify_columns, require_float_range

type SolverCoroutine[Result] = Generator[LossRequest, LossSums, Result]

_WIDE_COLUMN_COUNT = 500
_MAX_CACHED_CELLS = 30_000_000


@dataclass(frozen=True, eq=False)
class PartitionColumnSums:
    """Weighted sums over the rows of each partition, which is the first axis of every array."""

    row_counts: np.ndarray
    weights: np.ndarray
    response_sums: np.ndarray  # one column for y; with several linear predictors, one for each level's indicator
    column_sums: np.ndarray
    column_squares: np.ndarray
    stored_count: int  # of the values of the design, in all partitions


@dataclass(frozen=True, eq=False)
class PartitionedReader:
    dataset: Dataset
    build_matrix: Callable[[Rows], Matrix]
    assign_partitions: Callable[[Rows], np.ndarray]
    shift: np.ndarray  # an approximate mean for columns far from zero, and 0 for the others
    offset_shift: float = 0.0  # subtracted from the offset

    @property
    def is_wide(self) -> bool:
        return len(self.shift) > _WIDE_COLUMN_COUNT

    def reduce[Result](self, reducer: Callable[[LossBlock], Result]) -> Result:
        if (blocks := self._cached_blocks) is None:
            return self._reduce_dataset(reducer)
        return map_reduce(reducer, blocks)

    def run_solvers[Result](self, family: Family, solvers: Sequence[SolverCoroutine[Result]]) -> list[Result]:
        """Run every solver to completion, answering all pending requests in each pass."""

        def answer_requests(requests: list[LossRequest]) -> tuple[LossSums, ...]:
            return self.reduce(partial(sum_losses, family.compute_newton_derivatives, requests))

        with single_threaded_blas():  # the products are many and small, so threads do better on blocks or solvers
            return run_coroutines(solvers, answer_requests, use_threads=self.is_wide)

    def sum_partitions(
        self, partition_count: int, predictor_count: int
    ) -> tuple[PartitionedReader, PartitionColumnSums]:
        """Return a suitably shifted reader and its sums. It takes one pass, or two if a column needs a shift."""

        levels = np.arange(predictor_count + 1)

        def sum_block(block: LossBlock) -> PartitionColumnSums:
            x, partitions = block.x, block.partitions
            assert partitions is not None
            weights = get_ones(len(x)) if block.weights is None else block.weights
            membership = ((partitions == np.arange(partition_count)[:, None]) * weights).T
            with np.errstate(over="ignore", invalid="ignore"):  # overflow is detected in the result
                squared = Matrix(x.layout, x.dense**2, None if x.sparse is None else x.sparse.power(2))
                return PartitionColumnSums(
                    np.bincount(partitions, minlength=partition_count),
                    np.bincount(partitions, weights, partition_count),
                    np.dot(membership.T, block.y[:, None] if predictor_count == 1 else block.y[:, None] == levels),
                    x.tdot(membership).T,
                    squared.tdot(membership).T,
                    _count_stored_values(x),
                )

        sums = self.reduce(sum_block)
        mean, square = (total.sum(axis=0) / sums.weights.sum() for total in (sums.column_sums, sums.column_squares))
        require_float_range(np.maximum(np.sqrt(square), np.abs(mean) * (square == 0)))
        needs_shift = (square > MAX_CANCELLATION * (square - mean**2)) & (np.arange(len(mean)) > 0)
        if not (self.dataset.recipe.design.intercept and needs_shift.any()):
            return self, sums
        shifted = replace(self, shift=self.shift + np.where(needs_shift, mean, 0))
        return shifted, shifted.reduce(sum_block)

    def _reduce_dataset[Result](self, reducer: Callable[[LossBlock], Result]) -> Result:
        build_matrix, assign_partitions, shift = self.build_matrix, self.assign_partitions, self.shift
        offset_shift = self.offset_shift

        def reduce_rows(rows: Rows) -> Result:
            x = _shift_columns(build_matrix(rows), shift)
            offset = None if rows.offset is None else rows.offset - offset_shift
            return reducer(LossBlock(x, rows.y, rows.weights, offset, assign_partitions(rows)))

        return self.dataset.reduce(reduce_rows, with_indices=True)

    @cached_property
    def _cached_blocks(self) -> list[LossBlock] | None:
        """In memory, the rows are read once unless they are many and narrow, when copies would be too large."""
        source = self.dataset.source
        if not isinstance(source, MemorySource):
            return None
        if not self.is_wide and len(source) * (len(self.shift) + 3) > _MAX_CACHED_CELLS:
            return None
        blocks = self._reduce_dataset(lambda block: [block])
        if len(blocks) > 1 and blocks[0].x.sparse is None:
            return blocks
        whole = blocks[0]
        if len(blocks) > 1:  # each sparse block costs time in proportion to the columns, so few are faster
            matrices, *vectors = zip(*(vars(block).values() for block in blocks), strict=True)
            joined: list[Any] = [None if parts[0] is None else np.concatenate(parts) for parts in vectors]
            whole = LossBlock(concatenate_rows(matrices), *joined)
        parts = split_tasks(len(whole.y), _count_stored_values(whole.x))
        return [whole] if len(parts) == 1 else [whole[rows] for rows in parts]


def _count_stored_values(x: Matrix) -> int:
    return x.dense.size + (0 if x.sparse is None else x.sparse.nnz)


def _shift_columns(x: Matrix, shift: np.ndarray) -> Matrix:
    return densify_columns(x, shift[x.layout.sparse] != 0).shift_columns(shift) if shift.any() else x
