"""Each fold's training and test rows in compact form, on which subsets of the columns can be cross-validated."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.resampling.folds import Folds
from leastwise.solvers.subset_selection.compression import CompressedData


@dataclass(frozen=True, eq=False)
class CompactFold:
    """`train` and `test` are small matrices with the same cross-products as the fold's rows."""

    train: np.ndarray
    test: np.ndarray
    train_count: int
    test_count: int
    test_weight: float


def generate_compact_folds(dataset: Dataset, compact: CompressedData, folds: Folds) -> Iterator[CompactFold]:
    """Yield each fold in the basis of `compact`, after one pass over the rows."""
    sums = folds.sum_cross_products(dataset, compact.append_residual)
    for masks in zip(folds.train, folds.test, strict=True):
        train, test = map(sums.compute_moments, masks)
        train_rows, test_rows = compact.compress_moments(train), compact.compress_moments(test)
        yield CompactFold(train_rows, test_rows, train.row_count, test.row_count, test.weight_sum)
