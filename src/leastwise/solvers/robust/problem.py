"""The rows of a quantile or MM regression, and a bounded sample of them that does not depend on their order."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from leastwise.data.threads import map_reduce
from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Gram, Matrix, concatenate_rows, get_ones
from leastwise.design.recipe import Rows
from leastwise.solvers.arrays import EPSILON
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import multiply_by_transpose
from leastwise.solvers.linear.conditioning import NormalEquations

_MIN_SAMPLE_SIZE = 2000
_SAMPLE_ROWS_PER_COLUMN = 40
_MAX_SAMPLED_WEIGHT = 0.005  # as a fraction of the total
_MAX_CACHED_CELLS = 30_000_000
_MAX_NARROW_COLUMNS = 12
_HASH_FREQUENCY = 1e5  # rounding error times this is far below the gap between two rows' keys


@dataclass(frozen=True, eq=False)
class WeightedRows:
    z: Matrix  # on the basis
    y: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, indices: slice | np.ndarray) -> WeightedRows:
        return WeightedRows(self.z[indices], self.y[indices], self.weights[indices])

    def compute_residuals(self, coef: np.ndarray) -> np.ndarray:
        return self.y - self.z.dot(coef)

    def reduce[Result](self, reducer: Callable[[WeightedRows], Result]) -> Result:
        return reducer(self)


@dataclass(frozen=True, eq=False)
class RowSelection:
    """The `capacity` distinct rows of smallest priority, in that order. Duplicates are one row of summed weight."""

    rows: WeightedRows
    priorities: np.ndarray
    capacity: int
    cutoff: float  # the smallest priority of an omitted row; infinite if there is none

    @staticmethod
    def from_priorities(
        rows: WeightedRows, priorities: np.ndarray, capacity: int, cutoff: float = np.inf
    ) -> tuple[RowSelection, np.ndarray]:
        """Return the selection, and the mask of the rows that it omits."""
        order, starts = np.arange(0), np.arange(0)
        if len(rows) > 4 * capacity:  # unless there are many duplicates, only the smallest need sorting
            threshold = np.partition(priorities, 2 * capacity)[2 * capacity]
            order, starts = _sort_distinct(rows, priorities, np.flatnonzero(priorities <= threshold))
        if len(starts) <= capacity:
            order, starts = _sort_distinct(rows, priorities, np.arange(len(rows)))
        ordered, stop, is_omitted = priorities[order], len(order), np.ones(len(rows), bool)
        if len(starts) > capacity:
            stop, starts = starts[capacity], starts[:capacity]
            cutoff = min(cutoff, float(ordered[stop]))
        selected = replace(rows[order[starts]], weights=np.add.reduceat(rows.weights[order[:stop]], starts))
        is_omitted[order[:stop]] = False
        return RowSelection(selected, ordered[starts], capacity, cutoff), is_omitted

    def merge_with_omitted(self, other: RowSelection) -> tuple[RowSelection, WeightedRows]:
        """Return the selection from the rows of both, and the rows that it omits."""
        first, second = self.rows, other.rows
        rows = WeightedRows(
            concatenate_rows([first.z, second.z]),
            np.append(first.y, second.y),
            np.append(first.weights, second.weights),
        )
        priorities = np.append(self.priorities, other.priorities)
        selection, is_omitted = RowSelection.from_priorities(
            rows, priorities, self.capacity, min(self.cutoff, other.cutoff)
        )
        return selection, rows[np.flatnonzero(is_omitted)]

    def merge(self, other: RowSelection) -> RowSelection:
        return self.merge_with_omitted(other)[0]


def _sort_distinct(rows: WeightedRows, priorities: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `indices` in order of priority, and the position there at which each run of duplicate rows starts."""
    order = indices[np.argsort(priorities[indices])]
    ordered, is_first = priorities[order], np.ones(len(order), bool)
    close = np.flatnonzero(np.diff(ordered) <= 1e-9 * np.abs(ordered[1:]))
    is_first[close + 1] = ~_find_equal_rows(rows, order[close], order[close + 1])
    return order, np.flatnonzero(is_first)


def _find_equal_rows(rows: WeightedRows, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    z = rows.z
    is_equal = (rows.y[first] == rows.y[second]) & (z.dense[first] == z.dense[second]).all(axis=1)
    if z.sparse is not None and len(first):
        is_equal &= (z.sparse[first] != z.sparse[second]).sum(axis=1) == 0
    return np.asarray(is_equal)


@dataclass(frozen=True, eq=False)
class RowMetric:
    """Functions of a row that do not depend on the units of the columns."""

    whitening: np.ndarray  # U, such that the columns of ZU are orthogonal with a weighted mean square of 1
    precision: np.ndarray  # UU'
    total_weight: float
    has_sampling_weights: bool
    projection: np.ndarray  # a pseudo-random direction, shape (p,)
    y_mean: float
    y_sd: float

    @staticmethod
    def from_system(dataset: Dataset, system: NormalEquations) -> RowMetric:
        sums, rank, recipe = system.cross_products, system.basis.rank, dataset.recipe
        total = sums.gram.total_weight
        whitening, moments = system.inverse_factor * total**0.5, np.array([sums.y_sum, sums.yty]) / total
        hash_whitening, is_sampling = whitening, recipe.weights is not None and recipe.weight_type == "sampling"
        if is_sampling:  # very unequal weights would magnify the rounding error of the hash
            gram, y_sums = dataset.reduce(partial(_reduce_block, _sum_unweighted, system.basis, system.y_shift))
            with suppress(np.linalg.LinAlgError):
                hash_whitening = np.linalg.inv(np.linalg.cholesky(gram.toarray() / gram.total_weight)).T
                moments = y_sums / gram.total_weight
        projection = hash_whitening @ np.random.default_rng(0).uniform(0.5, 1.5, rank) / rank**0.5
        y_mean, y_sd = system.y_shift + moments[0], max(moments[1] - moments[0] ** 2, 0) ** 0.5 or 1.0
        return RowMetric(whitening, multiply_by_transpose(whitening), total, is_sampling, projection, y_mean, y_sd)

    def compute_squared_norms(self, z: Matrix) -> np.ndarray:
        """Return each row's squared whitened norm, whose weighted mean is p."""
        return np.maximum(z.compute_quadratic_forms(self.precision), 1e-12)

    def compute_leverages(self, rows: WeightedRows) -> np.ndarray:
        """Return the leverage of each row in weighted least squares; for frequency weights, that of one copy."""
        return self.compute_squared_norms(rows.z) * (
            (rows.weights if self.has_sampling_weights else 1) / self.total_weight
        )

    def compute_importance(self, z: Matrix) -> np.ndarray:
        """Return each row's relative sampling rate. It is high for a rare level, so that the sample has full rank."""
        return 1 + self.compute_squared_norms(z) / len(self.precision)

    def hash_rows(self, rows: WeightedRows) -> np.ndarray:
        """Return a pseudo-random key in [0, 1) for each row, from its values alone."""
        keys = (rows.z.dot(self.projection) + (rows.y - self.y_mean) / self.y_sd) * _HASH_FREQUENCY + 0.381966
        return np.asarray(keys - np.floor(keys))

    def select_rows(self, capacity: int, rows: WeightedRows) -> RowSelection:
        """Sample the rows. One of large sampling weight has a negative priority, so that it is always selected."""
        priorities = self.hash_rows(rows) / self.compute_importance(rows.z)
        if self.has_sampling_weights:
            priorities -= rows.weights > _MAX_SAMPLED_WEIGHT * self.total_weight
        return RowSelection.from_priorities(rows, priorities, capacity)[0]


@dataclass(frozen=True, eq=False)
class RobustProblem:
    """A reducer must not refer to it, because it holds the dataset."""

    dataset: Dataset
    basis: Basis
    metric: RowMetric
    selection: RowSelection  # with the rows' own weights
    y_centre: float  # subtracted from the response; zero without an intercept
    y_scale: float  # the typical magnitude of the centred response

    @staticmethod
    def from_system(dataset: Dataset, system: NormalEquations) -> RobustProblem:
        basis, metric = system.basis, RowMetric.from_system(dataset, system)
        capacity = max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_COLUMN * basis.rank)
        selection = dataset.reduce(partial(_reduce_block, partial(metric.select_rows, capacity), basis, 0.0))
        y_centre = float(compute_median(selection.rows.y)) if dataset.recipe.design.intercept else 0.0
        rows = _store_block(replace(selection.rows, y=selection.rows.y - y_centre))[0]
        y_scale = float(compute_median(np.abs(rows.y[rows.y != 0]))) if rows.y.any() else abs(y_centre) or 1.0
        metric = replace(metric, y_mean=metric.y_mean - y_centre)
        return RobustProblem(dataset, basis, metric, replace(selection, rows=rows), y_centre, y_scale)

    @property
    def total_weight(self) -> float:
        return self.metric.total_weight

    @property
    def is_fully_sampled(self) -> bool:
        return bool(np.isinf(self.selection.cutoff))

    @property
    def zero_tolerance(self) -> float:
        """The largest residual that is rounding error."""
        return 1e-11 * self.y_scale + 4 * EPSILON * abs(self.y_centre)

    @cached_property
    def sample(self) -> WeightedRows:
        return self.get_subsample(self.selection.capacity)

    def get_subsample(self, size: int) -> WeightedRows:
        """Return at most `size` rows, weighted so that their sums estimate those of all rows."""
        rows, priorities, cutoff = self.selection.rows, self.selection.priorities, self.selection.cutoff
        if size < len(rows):
            rows, priorities, cutoff = rows[:size], priorities[:size], priorities[size]
        if np.isinf(cutoff):
            return rows
        rates = np.where(priorities < 0, 1, np.minimum(cutoff * self.metric.compute_importance(rows.z), 1))
        return replace(rows, weights=rows.weights / rates * (self.total_weight / np.sum(rows.weights / rates)))

    def bind_reducer[Result](self, reducer: Callable[[WeightedRows], Result]) -> Callable[[Rows], Result]:
        """Return `reducer` as a function of the dataset's blocks."""
        return partial(_reduce_block, reducer, self.basis, self.y_centre)

    def reduce[Result](self, reducer: Callable[[WeightedRows], Result], *, allows_merged: bool = True) -> Result:
        """Run `reducer` on all rows. If it `allows_merged` duplicates, a sample that holds every row saves the pass."""
        if self.is_fully_sampled and allows_merged:
            return reducer(self.selection.rows)
        if self._cached_blocks:
            return map_reduce(reducer, self._cached_blocks)
        return self.dataset.reduce(self.bind_reducer(reducer))

    @cached_property
    def _cached_blocks(self) -> list[WeightedRows]:
        """The rows, if they are in memory and few enough to copy. A block costs as much to build as to use."""
        dataset = self.dataset
        if not dataset.is_in_memory or dataset.row_counts.used_count * (self.basis.rank + 2) > _MAX_CACHED_CELLS:
            return []
        return dataset.reduce(self.bind_reducer(_store_block))


def _store_block(rows: WeightedRows) -> list[WeightedRows]:
    """Products with a few columns are several times faster in column-major order."""
    dense = rows.z.dense if rows.z.dense.shape[1] > _MAX_NARROW_COLUMNS else np.asfortranarray(rows.z.dense)
    return [replace(rows, z=replace(rows.z, dense=dense))]


def _sum_unweighted(rows: WeightedRows) -> tuple[Gram, np.ndarray]:
    return rows.z.compute_gram(), np.array([rows.y.sum(), np.dot(rows.y, rows.y)])


def _reduce_block[Result](
    reducer: Callable[[WeightedRows], Result], basis: Basis, y_centre: float, block: Rows
) -> Result:
    weights = get_ones(len(block)) if block.weights is None else block.weights
    return reducer(WeightedRows(basis.transform_rows(block.x), block.y_minus_offset - y_centre, weights))


def update_inverse_hessian(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Return the BFGS update for a `step` and its `change` of the gradient, if their curvature is positive."""
    if not (curvature := np.dot(step, change)) > 0:
        return inverse
    product = np.dot(inverse, change) / curvature
    half = step[:, None] * ((1 + np.dot(product, change)) / (2 * curvature) * step - product)
    return np.asarray(inverse + half + half.T)


def compute_median(values: np.ndarray) -> np.ndarray:
    """Return the median along the first axis. On a sample, a sort is several times faster than `np.median`."""
    ordered = np.sort(values, axis=0)
    return np.asarray((ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2)


def compute_weighted_quantiles(values: np.ndarray, weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return quantiles that interpolate between the values, whatever the order of tied ones."""
    order = np.argsort(values)
    ends, margin = np.cumsum(weights[order]), weights.min() / 2
    positions = np.column_stack([ends - weights[order] + margin, ends - margin]).ravel() / ends[-1]
    return np.asarray(np.interp(probabilities, np.maximum.accumulate(positions), values[order].repeat(2)))
