"""Mergeable column statistics, and exact quantiles in two passes."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

State = tuple[float, ...]  # not a `type` alias: serialization reads it from field annotations
# A learner yields a reducer for each pass over its column, is sent the merged result, and returns its state.
type Learner = Generator[Callable[[np.ndarray], Any], Any, State]

_BIN_COUNT = 4096


@dataclass(frozen=True)
class ColumnStatistics:
    """Moments and range of one column. During a pass over several columns, each field but `count` is an array."""

    count: int
    mean: float
    sum_of_squares: float  # sum of squared deviations from the mean
    minimum: float
    maximum: float

    @property
    def sd(self) -> float:
        return (self.sum_of_squares / max(self.count - 1, 1)) ** 0.5

    def merge(self, other: ColumnStatistics) -> ColumnStatistics:
        if not (self.count and other.count):
            return self if self.count else other
        count, mean_difference = self.count + other.count, other.mean - self.mean
        squares = (
            self.sum_of_squares
            + other.sum_of_squares
            + mean_difference * mean_difference * (self.count * other.count / count)
        )
        minimum, maximum = np.minimum(self.minimum, other.minimum), np.maximum(self.maximum, other.maximum)
        return ColumnStatistics(count, self.mean + mean_difference * other.count / count, squares, minimum, maximum)

    def split_columns(self) -> list[ColumnStatistics]:
        """Return one record per column."""
        table = np.column_stack([self.mean, self.sum_of_squares, self.minimum, self.maximum])
        return [ColumnStatistics(self.count, *row) for row in table.tolist()]


def compute_column_statistics(x: Any) -> ColumnStatistics:
    """Return the statistics of a column, shape (n,), or of each column of a dense or sparse matrix, shape (n, p)."""
    if not (count := x.shape[0]):
        return ColumnStatistics(0, 0.0, 0.0, np.inf, -np.inf)
    if not isinstance(x, np.ndarray):
        mean = x.mean(axis=0)
        squares = np.maximum(x.power(2).sum(axis=0) - count * mean**2, 0)
        return ColumnStatistics(count, mean, squares, x.min(axis=0).toarray().ravel(), x.max(axis=0).toarray().ravel())
    x = np.asfortranarray(x) if x.ndim == 2 and x.shape[1] < 32 else x  # short rows make slow inner loops
    mean = x.mean(axis=0)
    centred = x - mean
    return ColumnStatistics(count, mean, np.einsum("i...,i...->...", centred, centred), x.min(axis=0), x.max(axis=0))


def compute_bin_edges(values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the inclusive upper edges of at most `bin_count` quantile bins. Tied values share a bin."""
    if len(distinct := np.unique(values)) <= bin_count:
        return distinct
    return np.unique(np.quantile(values, np.arange(1, bin_count) / bin_count, method="lower"))


def learn_quantiles(
    statistics: ColumnStatistics, probabilities: Sequence[float], excluded: Sequence[float] = ()
) -> Learner:
    """Learn exact quantiles (R's type 7) out of core: build a histogram, then read only the bins that hold them.

    Values in `excluded` are ignored. The result is empty if no other value remains.
    """
    if not len(probabilities):
        return ()

    def assign_bins(x: np.ndarray) -> np.ndarray:
        return ((x - statistics.minimum) * (_BIN_COUNT / (statistics.maximum - statistics.minimum))).astype(np.intp)

    def select_values(x: np.ndarray) -> np.ndarray:
        return x[~np.isin(x, excluded)] if excluded else x

    counts = yield lambda x: np.bincount(assign_bins(select_values(x)), minlength=_BIN_COUNT + 1)
    if not counts.any():
        return ()
    ranks = np.asarray(probabilities) * (counts.sum() - 1)
    neighbours = np.stack([np.floor(ranks), np.ceil(ranks)])
    target_bins = np.searchsorted(np.cumsum(counts), neighbours, side="right")
    is_target_bin = np.isin(np.arange(_BIN_COUNT + 1), target_bins)
    block_results = yield lambda x: [np.unique(select_values(x[is_target_bin[assign_bins(x)]]), return_counts=True)]
    values, value_counts = map(np.concatenate, zip(*block_results, strict=True))
    order = np.argsort(values)
    skipped_counts = np.cumsum(counts * ~is_target_bin)[target_bins]
    lower, upper = values[order][
        np.searchsorted(np.cumsum(value_counts[order]), neighbours - skipped_counts, side="right")
    ]
    return tuple((lower + (ranks - neighbours[0]) * (upper - lower)).tolist())
