"""Detect rows that repeat one observation: exact copies, or the rows of a unit that has only one value of the target.

A copy among the training rows would let a flexible model memorise a held-out row, and would shrink every standard
error. Rows that are equal only because their columns have few values are separate observations, and are kept.
"""

from collections.abc import Iterator

import numpy as np

from leastwise.analysis.preparation import Preparation
from leastwise.analysis.task import Task
from leastwise.data.block import Block
from leastwise.data.columns import ColumnKind, factorize_values
from leastwise.data.placeholders import is_placeholder
from leastwise.data.source import MemorySource
from leastwise.notices import Notice

_MIN_DUPLICATE_SHARE = 0.1  # of all rows; fewer hardly change the validation
_MIN_EXPECTED_CONFLICTS = 10
_MAX_CHANCE_RATIO = 0.05
_MIN_MEASURED_VALUES = 20  # of some column; correlated ratings on a short scale coincide far more often than by chance
_MAX_COPY_TIE_RATE = 1 / 8  # that of 8 values that are copied equally often
_MIN_VON_NEUMANN_RATIO = 0.5  # it is 2 for independent values, and near 0 for a smooth function


def drop_duplicate_rows(source: MemorySource, preparation: Preparation) -> tuple[MemorySource, tuple[Notice, ...]]:
    """Return `source` with only the first of each set of copies, and a notice if that dropped any row."""
    task = preparation.task
    for columns in _generate_keys(preparation):
        if len(rows := _find_duplicate_rows(task, columns)):
            notice = Notice("duplicate_rows_dropped", {"row_count": len(rows), "columns": (task.target, *columns)})
            return source.take(np.flatnonzero(~np.isin(source.get_block().row_numbers, rows))), (notice,)
    return source, ()


def _generate_keys(preparation: Preparation) -> Iterator[tuple[str, ...]]:
    """Yield the columns that may identify an observation: one measurement of its unit, or else all of them."""
    sample, columns = preparation.task.sample, preparation.columns
    if any(map(is_placeholder, columns)):
        return
    for name in columns if not sample.groups and sample.order is None else ():
        is_number = sample.source.get_kind(name) is ColumnKind.NUMBER
        is_complete = is_number and not np.isnan(sample.block.get_numbers(name)).any()
        if is_complete and len(_find_duplicate_rows(sample, (name,))) and _is_erratic(sample, name):
            yield (name,)
    yield columns


def _find_duplicate_rows(task: Task, columns: tuple[str, ...]) -> np.ndarray:
    """Return the row numbers of the copies of earlier rows in `columns` and the target; none unless there are many."""
    block, row_count, no_rows = task.block, task.row_count, np.arange(0)
    patterns, column_codes = np.zeros(row_count, np.intp), []
    for name in columns:
        column_codes.append(_encode_column(block, name))
        patterns = _combine_codes(patterns, column_codes[-1])
        if patterns.max() >= (1 - _MIN_DUPLICATE_SHARE) * row_count:
            return no_rows
    if all(codes.max() < _MIN_MEASURED_VALUES for codes in column_codes):
        return no_rows
    targets = _encode_column(block, task.target)
    if not _do_targets_agree(patterns, targets):
        return no_rows
    # Rows that cover most combinations of values tie by chance, and a threshold makes their classes agree.
    is_saturated = 2 * (patterns.max() + 1) > np.prod([codes.max() + 1.0 for codes in column_codes])
    if task.family.is_categorical and is_saturated and not all(_is_erratic(task, name) for name in columns):
        return no_rows
    first_rows = np.unique(_combine_codes(patterns, targets), return_index=True)[1]
    return np.delete(block.row_numbers, first_rows) if _are_copies(column_codes, targets, first_rows) else no_rows


def _do_targets_agree(patterns: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether rows with equal `patterns` differ in the target far less often than separate observations do."""
    first_of_pattern = np.unique(patterns, return_index=True)[1]
    expected_conflicts = (len(patterns) - len(first_of_pattern)) * (1 - _compute_tie_probability(targets))
    conflict_count = int(np.count_nonzero(targets != targets[first_of_pattern[patterns]]))
    return expected_conflicts >= _MIN_EXPECTED_CONFLICTS and conflict_count <= _MAX_CHANCE_RATIO * expected_conflicts


def _are_copies(column_codes: list[np.ndarray], targets: np.ndarray, first_rows: np.ndarray) -> bool:
    """Return whether the rows other than `first_rows` are too many, and too varied, to be ties."""
    # Point masses, such as a floor, a cap or a structural zero, repeat only a few values of the finest-grained column.
    if _compute_tie_probability(np.delete(max(*column_codes, targets, key=np.max), first_rows)) > _MAX_COPY_TIE_RATE:
        return False
    expected_ties = len(first_rows) ** 2 / 2 * np.prod([_compute_tie_probability(c[first_rows]) for c in column_codes])
    min_count = max(_MIN_DUPLICATE_SHARE * len(targets), expected_ties / _MAX_CHANCE_RATIO)
    return bool(len(targets) - len(first_rows) >= min_count)


def _is_erratic(task: Task, name: str) -> bool:
    """Return whether neighbouring values of a column have unrelated targets, so that it only labels the units."""
    block, codes = task.block, _encode_column(task.block, name)
    y = _encode_column(block, task.target)[np.unique(codes, return_index=True)[1]]
    if task.family.is_categorical:
        return bool(2 * np.mean(y[1:] != y[:-1]) > _MIN_VON_NEUMANN_RATIO * (1 - _compute_tie_probability(y)))
    return bool(np.mean(np.diff(y) ** 2) > _MIN_VON_NEUMANN_RATIO * y.var())


def _encode_column(block: Block, name: str) -> np.ndarray:
    """Return a code from 0 for each row's value, shape (n,). Missing values share one."""
    is_numeric = block.store.get_column(name).kind.is_numeric
    return factorize_values(block.get_numbers(name) if is_numeric else block.get_labels(name).codes)[1]


def _combine_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return factorize_values(first * (second.max() + 1) + second)[1]


def _compute_tie_probability(codes: np.ndarray) -> float:
    """Return the probability that two different rows have the same code."""
    counts = np.bincount(codes)
    return float(np.dot(counts, counts - 1.0) / max(len(codes) * (len(codes) - 1), 1))
