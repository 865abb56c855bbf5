"""The training and test rows of each fold, and their sufficient statistics in one pass.

Rows are divided into partitions, and a fold trains on some partitions and tests on others. A row's partition depends
only on its index among the rows used (or on its group, or its time) and on the seed, never on the block boundaries.
Every pass that assigns partitions must be `dataset.reduce(reducer, with_indices=True)`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from leastwise.data.placeholders import is_placeholder
from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.design.statistics import compute_column_statistics, learn_quantiles
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError, Option
from leastwise.resampling.fold_sums import SegmentTreeSums
from leastwise.resampling.spec import CrossValidationSpec, ExplicitSplits, FoldScheme
from leastwise.solvers.linear.moments import PartitionSums, sum_partitions

_DEFAULT_SPEC = CrossValidationSpec()
_DEFAULT_FOLD_COUNT = 10
_ALWAYS_ALLOWED_FOLDS = 100
_MAX_REFITTED_ROWS = 25_000_000  # folds times rows
_MAX_DENSIFIED_COLUMNS = 48  # for so few sparse columns, a sparse product for each partition is slower
_INITIAL_TRAINING_FRACTION = 1 / 3  # of the rows, when folds follow time

type Partitioner = Callable[[Rows], np.ndarray]


@dataclass(frozen=True, eq=False)
class Folds:
    """The partitions that each fold trains and tests on. It holds no data, so a reducer may refer to it."""

    assign_partitions: Partitioner  # returns each row's partition index
    train: np.ndarray  # shape (folds, partitions): true where the fold trains on the partition
    test: np.ndarray
    scheme: FoldScheme

    def __len__(self) -> int:
        return len(self.train)

    @property
    def partition_count(self) -> int:
        """The number of partitions."""
        return self.train.shape[1]

    def compute_splits(self, dataset: Dataset) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each fold's training and test indices among the rows used."""
        self.require_affordable_refits(dataset)
        assign_partitions = self.assign_partitions
        partitions = np.concatenate(dataset.reduce(lambda rows: [assign_partitions(rows)], with_indices=True))
        masks = zip(self.train, self.test, strict=True)
        return [(np.flatnonzero(train[partitions]), np.flatnonzero(test[partitions])) for train, test in masks]

    def sum_cross_products(self, dataset: Dataset, columns: Callable[[Rows], Matrix] | None = None) -> PartitionSums:
        """Return each partition's cross-products, of the design or of other `columns`."""

        def build_matrix(rows: Rows) -> Matrix:
            x = rows.x if columns is None else columns(rows)
            if not 0 < len(x.layout.sparse) <= _MAX_DENSIFIED_COLUMNS:
                return x
            is_whole = not len(x.layout.dense) and (np.diff(x.layout.sparse) == 1).all()
            values = x.sparse.toarray() if is_whole else x.toarray()[:, x.layout.intercept :]
            return Matrix.from_dense(values, x.layout.intercept)

        sums = sum_partitions(dataset, self.assign_partitions, self.partition_count, build_matrix)
        return SegmentTreeSums.from_sums(sums)

    def require_affordable_refits(self, dataset: Dataset) -> None:
        """Raise if there are too many folds for a model that reads all rows again for each fold."""
        if len(self) <= _ALWAYS_ALLOWED_FOLDS:  # without a pass to count the rows
            return
        row_count = dataset.row_counts.used_count
        if len(self) > (limit := max(_MAX_REFITTED_ROWS // row_count, _ALWAYS_ALLOWED_FOLDS)):
            raise LeastwiseError(
                t"This model is refitted from the rows for each fold, so with {row_count:,} rows {Option('cv')} "
                t"may have at most {limit:,} folds, not {len(self):,}. Use {Option('cv', limit)} or less."
            )


def build_folds(dataset: Dataset, spec: CrossValidationSpec = _DEFAULT_SPEC) -> Folds:
    """Return folds that respect the dataset's `groups`, or else its `order`.

    Groups are held out whole, which also removes any autocorrelation within them. With `order` alone, each fold
    predicts one period from all earlier ones. Explicit splits hold row indices from 0 in the data given.
    """
    if isinstance(requested := spec.folds, ExplicitSplits):
        return _build_explicit_folds(dataset, requested.pairs)
    fold_count = requested or _DEFAULT_FOLD_COUNT
    if _is_time_ordered(dataset):
        fractions = np.linspace(_INITIAL_TRAINING_FRACTION, 1, fold_count + 1)[:-1]
        partitioner, count = _partition_by_time(dataset, fractions)
        _require_units(requested, min(dataset.row_counts.used_count, fold_count), "rows")
        _require_units(None, count, "different times")
        offsets = np.arange(1 - count, count)
        train, test = _build_toeplitz(offsets < 0)[1:], _build_toeplitz(offsets == 0)[1:]
        return Folds(partitioner, train, test, FoldScheme("forward", count - 1))
    partitioner, count, group_labels = _partition_randomly(dataset, fold_count, spec.seed)
    _require_units(requested, count, "groups" if group_labels else "rows")
    offsets = np.arange(1 - count, count)
    train, test = _build_toeplitz(offsets != 0), _build_toeplitz(offsets == 0)
    return Folds(partitioner, train, test, FoldScheme("random", count, group_labels))


def build_half_samples(dataset: Dataset, sample_count: int, partition_count: int, seed: int = 0) -> Folds:
    """Return random halves of the rows, of whole groups or periods if there are any; none if there is only one."""
    if _is_time_ordered(dataset):
        partitioner, count = _partition_by_time(dataset, np.arange(1, partition_count) / partition_count)
    else:
        partitioner, count, _ = _partition_randomly(dataset, partition_count, seed)
    first_half = np.tile(np.arange(count) < (count + 1) // 2, (sample_count * (count > 1), 1))
    train = np.random.default_rng(seed).permuted(first_half, axis=1)
    return Folds(partitioner, train, ~train, FoldScheme("halves", len(train)))


def build_single_partition() -> Folds:
    """Return one partition of all rows and no folds, for a fit that is not cross-validated."""
    empty = np.empty((0, 1), bool)
    return Folds(lambda rows: np.zeros(len(rows), np.intp), empty, empty, FoldScheme("none", 0))


def _build_toeplitz(diagonals: np.ndarray) -> np.ndarray:
    """Return a read-only (k, k) view of 2k - 1 `diagonals`, from the bottom left to the top right, in O(k) memory."""
    return sliding_window_view(diagonals, (len(diagonals) + 1) // 2)[::-1]


def _is_time_ordered(dataset: Dataset) -> bool:
    return dataset.recipe.order is not None and not dataset.recipe.groups


def _require_units(requested: int | None, available: int, unit: str) -> None:
    if available < 2:
        raise LeastwiseError(f"Cross-validation needs at least 2 {unit}, and the data has {available}.")
    if requested is not None and available < requested:
        raise LeastwiseError(
            t"{Option('cv', requested)} asks for more folds than the {available:,} {unit}. "
            t"Use {Option('cv', available)} or less."
        )


def _assign_round_robin(indices: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Assign each run of `count` indices to the partitions in turn, from a hashed offset. Sizes differ by at most 1."""
    hashed = (indices // count).astype(np.uint64) + np.uint64((int(seed) + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashed = (hashed ^ (hashed >> np.uint64(shift))) * np.uint64(multiplier)
    return (indices + (hashed >> np.uint64(33)).astype(np.intp)) % count


def _partition_randomly(dataset: Dataset, max_count: int, seed: int) -> tuple[Partitioner, int, tuple[str, ...]]:
    """Return a partitioner, its number of partitions, and the labels of the groupings that it keeps whole."""
    if not (groups := dataset.recipe.groups):
        has_enough_rows = len(dataset.get_pilot_rows()) >= max_count  # avoids a pass to count the rows
        count = max_count if has_enough_rows else min(max_count, dataset.row_counts.used_count)
        return lambda rows: _assign_round_robin(rows.indices, count, seed), count, ()
    factor, (components, intact_groups) = groups[0], _find_group_components(dataset, groups)
    count = min(max_count, int(components.max()) + 1)
    partitions = (np.random.default_rng(seed).permutation(components.max() + 1) % count)[components]
    labels = tuple("group" if is_placeholder(group.label) else group.label for group in intact_groups)
    return lambda rows: partitions[factor.get_codes(rows.block)], count, labels


def _find_group_components(dataset: Dataset, groups: tuple[Factor, ...]) -> tuple[np.ndarray, tuple[Factor, ...]]:
    """Return the connected component of each level of the first grouping, and the groupings that those keep whole.

    Levels that share a level of another grouping are connected. Crossed groupings connect everything, and then only
    the first counts.
    """
    singletons = np.arange(len(groups[0].levels))
    if len(groups) == 1:
        return singletons, groups

    def find_combinations(rows: Rows) -> list[np.ndarray]:
        return [np.unique(np.column_stack([group.get_codes(rows.block) for group in groups]), axis=0)]

    offsets = np.cumsum([0, *(len(group.levels) for group in groups)])
    nodes = np.concatenate(dataset.reduce(find_combinations)) + offsets[:-1]
    edges = np.repeat(nodes[:, 0], len(groups)), nodes.ravel()
    graph = coo_array((np.ones(nodes.size), edges), shape=(offsets[-1], offsets[-1]))
    count, components = connected_components(graph, directed=False)
    return (components[: offsets[1]], groups) if count > 1 else (singletons, groups[:1])


def _partition_by_time(dataset: Dataset, fractions: np.ndarray) -> tuple[Partitioner, int]:
    """Split time at the quantiles for `fractions`. Rows with equal times stay together, and no period is empty."""
    order = dataset.recipe.order
    assert order is not None

    def reduce_times(reducer: Callable[[np.ndarray], Any]) -> Any:
        return dataset.reduce(lambda rows: reducer(rows.block.get_numbers(order)))

    extent, cuts = reduce_times(compute_column_statistics), np.empty(0)
    if extent.maximum > extent.minimum:
        coroutine, result = learn_quantiles(extent, fractions.tolist()), None
        try:
            while True:
                result = reduce_times(coroutine.send(result))
        except StopIteration as stop:
            cuts = np.unique([min(cut, np.nextafter(extent.maximum, -np.inf)) for cut in stop.value])
    counts = reduce_times(lambda times: np.bincount(np.searchsorted(cuts, times), minlength=len(cuts) + 1))
    boundaries = cuts[np.flatnonzero(counts)[:-1]]
    return lambda rows: np.searchsorted(boundaries, rows.block.get_numbers(order)), len(boundaries) + 1


def _build_explicit_folds(dataset: Dataset, splits: tuple[Any, ...]) -> Folds:
    """Rows that have the same role in every split form a partition."""
    used, option = dataset.collect(lambda rows: rows.block.row_numbers), Option("cv")
    row_count = max(dataset.row_counts.used_count + dataset.row_counts.dropped_count, int(used.max()) + 1)
    if not splits or not all(hasattr(split, "__len__") and len(split) == 2 for split in splits):
        raise LeastwiseError(t"{option} must be a number of folds or a list of (train, test) pairs of row indices.")
    masks = [to_row_mask(rows, row_count, index) for index, split in enumerate(splits) for rows in split]
    masks = masks if len(used) == row_count and (used[1:] > used[:-1]).all() else [mask[used] for mask in masks]
    partitions = np.zeros(len(used), np.int32)
    for index, (train, test) in enumerate(zip(masks[::2], masks[1::2], strict=True)):
        if not (train.any() and test.any()):
            raise LeastwiseError(t"Split {index} of {option} has no usable rows to train on, or none to test on.")
        keys = 4 * partitions + (2 * train.view(np.int8) + test)  # each split subdivides the partitions
        partitions = (np.cumsum(np.bincount(keys) > 0, dtype=np.int32) - 1)[keys]
    representatives = np.empty(partitions.max() + 1, np.intp)
    representatives[partitions] = np.arange(len(used))
    roles = np.array([mask[representatives] for mask in masks])
    return Folds(lambda rows: partitions[rows.indices], roles[::2], roles[1::2], FoldScheme("explicit", len(splits)))


def to_row_mask(rows: Any, row_count: int, split_index: int) -> np.ndarray:
    """Return the training or test `rows` of one explicit split as a mask, which needs an eighth of the memory."""
    mask = np.zeros(row_count, bool)
    try:
        mask[np.asarray(rows)] = True
    except IndexError:
        message = t"Split {split_index} of {Option('cv')} must hold row indices from 0 to {row_count - 1:,}."
        raise LeastwiseError(message) from None
    return mask
