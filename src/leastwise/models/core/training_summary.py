"""Summaries of the training data, for flagging extrapolation and for explanations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import sparse

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Recipe, Rows
from leastwise.design.scans import Scan
from leastwise.design.statistics import ColumnStatistics, compute_column_statistics
from leastwise.solvers.linear.basis import Basis


@dataclass(frozen=True, eq=False)
class TrainingDataSummary:
    features: Mapping[str, ColumnStatistics]  # unweighted, for each numeric column that the design reads
    level_counts: Mapping[str, np.ndarray]  # rows at each level, by factor
    max_leverage: float  # without weights, so that new rows can be compared with it
    offset_means: Mapping[str, float] = frozendict()  # of the columns that only an offset reads

    def is_extrapolated(self, rows: Rows, basis: Basis, bread: np.ndarray | None) -> np.ndarray:
        """Return a mask of the rows outside a feature's training range or above the maximum training leverage."""
        ranges = np.array([(statistics.minimum, statistics.maximum) for statistics in self.features.values()]).reshape(
            -1, 2
        )
        is_outside = _is_out_of_range(rows.block.stack_columns(tuple(self.features)), *ranges.T)
        if bread is not None:
            is_outside |= basis.transform_rows(rows.x).compute_quadratic_forms(bread) > self.max_leverage * (1 + 1e-6)
        return is_outside


def _is_out_of_range(values: Any, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of a dense or CSR matrix that have a value outside its column's range."""
    if isinstance(values, np.ndarray):
        return np.asarray(((values < low) | (values > high)).any(axis=1))
    values = values.copy()
    values.sum_duplicates()
    rows, columns = np.repeat(np.arange(values.shape[0]), np.diff(values.indptr)), values.indices
    excludes_zero = (low > 0) | (high < 0)
    is_stored_outside = (
        np.bincount(rows, (values.data < low[columns]) | (values.data > high[columns]), values.shape[0]) > 0
    )
    return is_stored_outside | (np.bincount(rows, excludes_zero[columns], values.shape[0]) < excludes_zero.sum())


def summarise_training_data(dataset: Dataset, basis: Basis, bread: np.ndarray | None) -> Scan[TrainingDataSummary]:
    recipe = dataset.recipe
    raw_names, computed_names = recipe.design.raw_columns, _list_computed_inputs(recipe)
    factors, numeric_names = recipe.design.factors, set(recipe.numeric_columns) - set(recipe.design.columns)
    offset_names = [name for offset in recipe.offsets for name in offset.columns if name in numeric_names]

    def summarise_block(
        rows: Rows,
    ) -> tuple[ColumnStatistics, dict[str, ColumnStatistics], dict[str, np.ndarray], list[float]]:
        block = rows.block
        columns = {name: block.get_numbers(name) for name in (*computed_names, *offset_names)}
        computed = {name: compute_column_statistics(values[~np.isnan(values)]) for name, values in columns.items()}
        counts = {f.label: np.bincount(f.get_codes(block), minlength=len(f.levels)) for f in factors}
        leverage = np.nan if bread is None else float(basis.transform_rows(rows.x).compute_quadratic_forms(bread).max())
        return compute_column_statistics(block.stack_columns(raw_names)), computed, counts, [leverage]

    raw, computed, counts, leverages = yield summarise_block
    features = dict(zip(raw_names, raw.split_columns(), strict=True))
    features |= {name: statistics.split_columns()[0] for name, statistics in computed.items()}
    return TrainingDataSummary(
        {name: features[name] for name in recipe.design.columns if name in features},
        counts,
        max(leverages),
        {name: float(features[name].mean) for name in offset_names},
    )


def _list_computed_inputs(recipe: Recipe) -> list[str]:
    numeric = set(Recipe(recipe.design).numeric_columns) - set(recipe.design.raw_columns)
    return [name for name in recipe.design.columns if name in numeric]


def compute_term_sds(dataset: Dataset, coef: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the SD of each term's contribution to eta, shape (terms,): |coefficient| × SD for a single column.

    The divisor is n. With several linear predictors, their variances are summed.
    """
    design = dataset.recipe.design
    coef_by_class = coef.reshape(-1, design.width)
    if len(coef_by_class) > 1:  # measured from the mean of all classes, so that the reference does not matter
        coef_by_class = np.vstack([np.zeros(design.width), coef_by_class]) - coef_by_class.sum(axis=0) / (
            len(coef_by_class) + 1
        )
    columns = np.arange(design.intercept, design.width)
    term_indices = np.repeat(np.arange(len(design.terms)), [len(span) for span in design.spans])
    shape = design.width, len(design.terms)
    by_term = sparse.hstack(
        [sparse.csr_array((class_coef[columns], (columns, term_indices)), shape) for class_coef in coef_by_class]
    )
    by_term = by_term.tocsr()

    def sum_block(rows: Rows) -> tuple[np.ndarray, float]:
        x, weights = rows.x, rows.apply_weights(np.ones(len(rows)))
        squares = np.zeros(by_term.shape[1])
        if len(dense := x.layout.dense):
            used = np.unique(by_term[dense].indices)
            squares[used] = np.dot(weights, np.square((x.dense - means[dense]) @ by_term[dense][:, used]))
        if x.sparse is not None:
            sparse_coef = by_term[x.layout.sparse]
            contributions, mean = x.sparse @ sparse_coef, means[x.layout.sparse] @ sparse_coef
            squares += weights @ contributions.power(2) - mean * (2 * (weights @ contributions) - weights.sum() * mean)
        return squares, float(weights.sum())

    squares, weight_sum = dataset.reduce(sum_block)
    return np.sqrt(np.maximum(squares.reshape(len(coef_by_class), -1).sum(axis=0), 0) / weight_sum)
