"""The rows of each partition in a form from which any fold's least-squares problem is built and scored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse import hstack

from leastwise.data.source import MemorySource
from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix, concatenate_rows
from leastwise.design.one_hot import OneHotCoding
from leastwise.design.recipe import Rows
from leastwise.resampling.cross_validation import FoldScore
from leastwise.resampling.folds import Folds
from leastwise.solvers.linear.moments import PartitionSums
from leastwise.solvers.penalised.dispatch import MAX_NARROW_COLUMNS
from leastwise.solvers.penalised.problems import CentredProblem, GramProblem, centre_problem

_MAX_GRAM_CELLS = 70_000_000
_ASSUMED_NONZEROS_PER_ROW = 10  # in the sparse columns


@dataclass(frozen=True, eq=False)
class PartitionedGram:
    """The cross-products of each partition. A `mask` selects partitions."""

    intercept: bool
    sums: PartitionSums

    @staticmethod
    def from_dataset(dataset: Dataset, coding: OneHotCoding, folds: Folds) -> PartitionedGram:
        return PartitionedGram(coding.full_design.intercept, folds.sum_cross_products(dataset, coding.build_matrix))

    def build_problem(self, mask: np.ndarray) -> GramProblem:
        return GramProblem.from_moments(self.sums.compute_moments(mask), self.intercept)

    def score_candidates(self, mask: np.ndarray, intercepts: np.ndarray, coefs: np.ndarray) -> FoldScore:
        """Return the weighted sum of squared errors for each row of `coefs`."""
        moments = self.sums.compute_moments(mask)
        return FoldScore(moments.compute_rss(intercepts, coefs), moments.weight_sum, moments.row_count)


@dataclass(frozen=True, eq=False)
class PartitionedMatrix:
    """All rows as one dense or sparse matrix, with the methods of `PartitionedGram`."""

    intercept: bool
    matrix: Any
    y: np.ndarray
    weights: np.ndarray
    partitions: np.ndarray  # each row's partition index

    @staticmethod
    def from_dataset(dataset: Dataset, coding: OneHotCoding, folds: Folds) -> PartitionedMatrix:
        folds.require_affordable_refits(dataset)
        assign_partitions, recipe, source = folds.assign_partitions, dataset.recipe, dataset.source

        def read_block(rows: Rows) -> list[tuple[Any, ...]]:
            weights = np.ones(len(rows)) if rows.weights is None else rows.weights
            return [(coding.build_matrix(rows), rows.y_minus_offset, weights, assign_partitions(rows))]

        if isinstance(source, MemorySource) and len(source) > recipe.block_rows:  # one view, not a copy of each block
            block = source.get_block()
            blocks = read_block(
                recipe.build_rows(recipe.row_filter.apply(block)[0] if dataset.row_counts.dropped_count else block)
            )
        else:
            blocks = dataset.reduce(read_block, with_indices=True)
        matrices, *vectors = zip(*blocks, strict=True)
        matrix = _merge_columns(matrices[0] if len(matrices) == 1 else concatenate_rows(matrices))
        return PartitionedMatrix(coding.full_design.intercept, matrix, *map(np.concatenate, vectors))

    def build_problem(self, mask: np.ndarray) -> CentredProblem:
        return centre_problem(self.matrix, self.y, self.weights * mask[self.partitions], self.intercept)

    def score_candidates(self, mask: np.ndarray, intercepts: np.ndarray, coefs: np.ndarray) -> FoldScore:
        rows, active = np.flatnonzero(mask[self.partitions]), np.flatnonzero(coefs.any(axis=0))
        x = self.matrix[np.ix_(rows, active)] if isinstance(self.matrix, np.ndarray) else self.matrix[rows][:, active]
        residuals = self.y[rows, None] - intercepts - x @ coefs[:, active].T
        return FoldScore(self.weights[rows] @ residuals**2, float(self.weights[rows].sum()), len(rows))


type Partitions = PartitionedGram | PartitionedMatrix


def read_partitions(dataset: Dataset, coding: OneHotCoding, folds: Folds) -> Partitions:
    """Read the data once, in the form that suits a penalised fit."""
    form = PartitionedGram if _should_use_gram(dataset, coding, folds) else PartitionedMatrix
    return form.from_dataset(dataset, coding, folds)


def _should_use_gram(dataset: Dataset, coding: OneHotCoding, folds: Folds) -> bool:
    width = coding.full_design.width
    if folds.partition_count * width**2 > _MAX_GRAM_CELLS:
        return False
    if width <= MAX_NARROW_COLUMNS or not isinstance(dataset.source, MemorySource):
        return True
    if (row_count := len(dataset.source)) <= width:
        return False
    values_per_row = len(coding.build_matrix(dataset.get_pilot_rows()).layout.dense) + _ASSUMED_NONZEROS_PER_ROW
    return row_count * values_per_row > width**2 / 2  # then it is no larger than the data


def _merge_columns(x: Matrix) -> Any:
    """Return the columns after the intercept, in design order, as one dense or sparse matrix."""
    order = np.argsort(np.concatenate([x.layout.dense, x.layout.sparse]))
    matrix = x.dense
    if x.sparse is not None:
        matrix = hstack([x.dense, x.sparse], format="csr") if x.dense.size else x.sparse
    return matrix if (np.diff(order) == 1).all() else matrix[:, order]
