"""Faults of a table that a file's reader would have caught, but that a frame may still have."""

from collections.abc import Iterator

import numpy as np

from leastwise.analysis.preparation import Preparation
from leastwise.data.columns import ColumnKind
from leastwise.data.sentinels import find_sentinel
from leastwise.errors import LeastwiseError
from leastwise.notices import Notice

_MIN_TOTAL_RATIO = 3  # of a total to the largest of its parts


def generate_sentinel_notices(preparation: Preparation) -> Iterator[Notice]:
    """Yield a notice for each column that has a value like a missing-value code."""
    for name, values in _generate_numeric_columns(preparation):
        if sentinel := find_sentinel((np.fmin.reduce(values), np.fmax.reduce(values)), values.view):
            yield Notice("sentinel_value", {"column": name, "value": sentinel.code})


def reject_total_row(preparation: Preparation) -> None:
    """Raise if one row holds the sum of all the others, in the target and in a feature."""
    task, columns = preparation.task, _generate_numeric_columns(preparation)
    name, y = next(columns, ("", np.empty(0)))
    if name != task.target:
        return
    index = int(np.abs(y).argmax())

    @np.errstate(over="ignore")
    def is_total(values: np.ndarray) -> bool:
        others = np.nan_to_num(np.delete(values, index))
        is_largest = abs(values[index]) / _MIN_TOTAL_RATIO > np.abs(others).max()
        return bool(is_largest and np.isclose(values[index], others.sum(), rtol=1e-4, atol=0))

    if is_total(y) and (feature := next((name for name, values in columns if is_total(values)), None)):
        raise LeastwiseError(
            f"Row {task.block.row_numbers[index]} (counting from 0) is the total of the other rows in "
            f"{task.target!r} and {feature!r}. Remove it."
        )


def _generate_numeric_columns(preparation: Preparation) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the numeric columns of a frame that the models use, the target first."""
    task = preparation.task
    for name in (task.target, *preparation.columns) if not task.source.open_options else ():
        if task.source.get_kind(name) is ColumnKind.NUMBER and name not in task.groups:
            yield name, task.block.get_numbers(name)
