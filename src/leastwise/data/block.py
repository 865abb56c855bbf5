"""Columns in memory, and the blocks of rows that view them. Streams and clusters also produce these."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.data.columns import Column, Index, Labels
from leastwise.data.conversion import get_library_name, to_column
from leastwise.errors import LeastwiseError


@dataclass(frozen=True, eq=False)
class BackingArray:
    """A 2-D array or sparse matrix whose columns are read together, without a copy."""

    names: tuple[str, ...]
    values: Any

    @cached_property
    def row_sliceable(self) -> Any:
        return self.values if isinstance(self.values, np.ndarray) else self.values.tocsr()

    def get_column(self, index: int) -> np.ndarray:
        if isinstance(self.values, np.ndarray):
            return self.values[:, index]
        return self.row_sliceable[:, [index]].toarray()[:, 0]


@dataclass(frozen=True, eq=False)
class ColumnStore:
    """The caller's columns, each converted on first read. `keys` maps a column name to its key for `fetch_column`."""

    keys: Mapping[str, Any]
    fetch_column: Callable[[Any], Any]
    row_count: int
    backing_array: BackingArray | None = None
    pandas_index: Any = None  # a pandas index, which any Series passed as an option must match
    converted: dict[str, Column] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)
    label_locks: dict[str, threading.Lock] = field(default_factory=dict)

    def get_column(self, name: str) -> Column:
        if name not in self.converted:
            with self.lock:
                if name not in self.converted:
                    self.converted[name] = to_column(name, self.fetch_column(self.keys[name]))
        return self.converted[name]

    def get_labels(self, name: str) -> Labels:
        # One thread encodes each column, and all share its tuple of levels.
        with self.label_locks.setdefault(name, threading.Lock()):
            return self.get_column(name).labels

    def with_column(self, name: str, values: Any) -> ColumnStore:
        """Return a store with a further column, which must match the others in length and pandas index."""
        index = merge_pandas_index(name, values, self.pandas_index)
        column = to_column(name, values)
        require_row_count(name, column, self.row_count)
        store = self.with_converted_column(name, column)
        return store if index is self.pandas_index else replace(store, pandas_index=index)

    def with_converted_column(self, name: str, column: Column) -> ColumnStore:
        return replace(self, keys={**self.keys, name: None}, converted={**self.converted, name: column})

    def materialize_columns(self) -> None:
        """Cache as float64 the columns read so far that are converted per block: trades memory for faster refits."""
        with self.lock:
            for name, column in self.converted.items():
                if column.values is not None and not isinstance(column.values, np.ndarray):
                    self.converted[name] = replace(column, values=column.get_numbers(slice(None)))


def take_rows(values: Any, index: Index) -> Any:
    """Return `values[index]`. `take` gathers short rows much faster, but would copy an array not in C order."""
    is_gather = isinstance(index, np.ndarray) and index.dtype != bool and isinstance(values, np.ndarray)
    return values.take(index, axis=0) if is_gather and values.flags.c_contiguous else values[index]


def require_row_count(name: str, column: Column, row_count: int) -> None:
    if column.row_count != row_count:
        raise LeastwiseError(f"{name} has {column.row_count:,} values but the data has {row_count:,} rows.")


def merge_pandas_index(name: str, values: Any, index: Any) -> Any:
    """Return the pandas index that `values` shares with `index`. Rows pair by position, so a mismatch raises."""
    values_index = getattr(values, "index", None) if get_library_name(values) == "pandas" else None
    if (
        values_index is not None
        and index is not None
        and len(values_index) == len(index)
        and not values_index.equals(index)
    ):
        raise LeastwiseError(
            f"The index of {name} does not match that of the data, so their rows may be misaligned. "
            "Reindex it to match, or pass `.to_numpy()` to pair rows by position."
        )
    return values_index if index is None else index


@dataclass(frozen=True, eq=False)
class Block:
    """A subset of a store's rows. `offset` is the block's start in its source, and identifies it across passes."""

    store: ColumnStore
    index: Index
    offset: int
    first_row: int = 0  # the row number of the store's first row, for a batch of a larger source
    _stacked_cache: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.index.stop - self.index.start if isinstance(self.index, slice) else len(self.index)

    @property
    def row_numbers(self) -> np.ndarray:
        """Each row's zero-based number in the user's data."""
        index = self.index
        return (np.arange(index.start, index.stop) if isinstance(index, slice) else index) + self.first_row

    def get_numbers(self, name: str) -> np.ndarray:
        """Return a column as float64, with NaN where missing. It may view the user's data: never write to it."""
        return self.store.get_column(name).get_numbers(self.index)

    def get_labels(self, name: str) -> Labels:
        return self.store.get_labels(name)[self.index]

    def stack_columns(self, names: tuple[str, ...]) -> Any:
        """Return numeric columns as float64, shape (n, len(names)); sparse if the user's matrix is."""
        if names not in self._stacked_cache:
            self._stacked_cache[names] = self._build_stack(names)
        return self._stacked_cache[names]

    def _build_stack(self, names: tuple[str, ...]) -> Any:
        if self.store.backing_array and names == self.store.backing_array.names:
            rows = take_rows(self.store.backing_array.row_sliceable, self.index).astype(np.float64, copy=False)
            # A row slice of a Fortran array is not contiguous, and NumPy would copy it for every product.
            return rows.copy("K") if isinstance(rows, np.ndarray) and not rows.flags.forc else rows
        columns = np.empty((len(names), len(self)))
        for column, name in zip(columns, names, strict=True):
            column[:] = self.get_numbers(name)
        return columns.T

    def filter_rows(self, mask: np.ndarray, stacked_names: tuple[str, ...] = ()) -> Block:
        """`stacked_names` needs a boolean `mask`. Their stack is filtered, so they are not converted again."""
        block = Block(self.store, (self.row_numbers - self.first_row)[mask], self.offset, self.first_row)
        if stacked_names and not self.store.backing_array:
            columns = self.stack_columns(stacked_names).T
            block._stacked_cache[stacked_names] = columns.take(np.flatnonzero(mask), axis=1, mode="clip").T
        return block
