"""Scores for predictions: each takes the true values first."""

from math import nan
from typing import Any

import numpy as np

from leastwise.design.resolution import require_numeric_column
from leastwise.errors import LeastwiseError
from leastwise.io.sources import open_table

__all__ = ["adjusted_r2", "mae", "mse", "r2", "rmse"]


def mae(y: Any, predicted: Any) -> float:
    """The mean absolute error."""
    return float(np.abs(np.subtract(*_read_pair(y, predicted))).mean())


def mse(y: Any, predicted: Any) -> float:
    """The mean squared error."""
    return float(np.square(np.subtract(*_read_pair(y, predicted))).mean())


def rmse(y: Any, predicted: Any) -> float:
    """The root of the mean squared error."""
    return mse(y, predicted) ** 0.5


def r2(y: Any, predicted: Any) -> float:
    """The share of y's variance explained: negative if worse than y's own mean, and NaN if y is constant."""
    y, predicted = _read_pair(y, predicted)
    return nan if y.min() == y.max() else 1 - mse(y, predicted) / float(y.var())


def adjusted_r2(y: Any, predicted: Any, n_features: int) -> float:
    """R² less what `n_features` useless features would add; NaN if no degrees of freedom are left."""
    if n_features < 0:
        raise LeastwiseError(
            f"n_features={n_features} cannot be negative. Count the coefficients other than the intercept."
        )
    unexplained, df = 1 - r2(y, predicted), len(y) - n_features - 1
    return 1 - unexplained * (len(y) - 1) / df if df > 0 else nan


def _read_pair(y: Any, predicted: Any) -> tuple[np.ndarray, np.ndarray]:
    source = open_table({"y": y, "predicted": predicted})
    for name in source.names:
        require_numeric_column(name, source, "A score needs numbers")
    block = source.head(2**62).get_block()
    if not len(block):
        raise LeastwiseError("There are no rows to score.")
    for name in source.names:
        if not (finite := np.isfinite(block.get_numbers(name))).all():
            row = int(np.argmin(finite))
            raise LeastwiseError(f"{name} is missing or infinite in row {row} (counting from 0). Leave out such rows.")
    return block.get_numbers("y"), block.get_numbers("predicted")
