"""The interface of every data source, and its in-memory implementation, which `Source.head` returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import ceil
from typing import Any

import numpy as np

from leastwise.data.block import Block, ColumnStore
from leastwise.data.columns import ColumnKind
from leastwise.data.formats import NO_FORMAT, ColumnFormat
from leastwise.data.placeholders import is_placeholder
from leastwise.data.progress import show_progress
from leastwise.data.threads import map_reduce
from leastwise.errors import LeastwiseError, suggest_name
from leastwise.notices import Notice

_MIN_DENSE_BLOCK_ROWS = 2048
_MAX_SMALL_ROWS, _MAX_SMALL_CELLS = 1000, 50_000
_WIDE_SPARSE_BLOCK_ROWS = 1 << 15


class Source(ABC):
    """Rows in memory, in a stream or on a cluster. Every pass yields the same blocks."""

    @property
    @abstractmethod
    def names(self) -> Collection[str]:
        """The column names, in order."""

    @abstractmethod
    def head(self, row_count: int) -> MemorySource:
        """Return the first `row_count` rows, without a full pass."""

    def request_preview(self) -> None:  # noqa: B027  only a stream needs to act
        """Make the next pass that reads the data keep some rows from throughout it, for `preview_rows`."""

    def preview_rows(self, row_count: int, columns: Sequence[str]) -> MemorySource:
        """Return about `row_count` rows without a pass: the requested ones, or else the first."""
        return self.head(row_count)

    @abstractmethod
    def reduce[Result](self, reducer: Callable[[Block], Result], columns: Sequence[str], block_rows: int) -> Result:
        """Run `reducer` on each block of at most `block_rows` rows, and merge the results in row order.

        `reducer` reads only `columns`, may run on any thread or machine, and receives one empty block
        if there are no rows.
        """

    def get_kind(self, name: str) -> ColumnKind:
        return self.head(1).get_kind(name)

    def get_format(self, name: str) -> ColumnFormat:
        return self.head(1).get_format(name)

    @property
    def notices(self) -> tuple[Notice, ...]:
        """What the reader skipped or inferred."""
        return ()

    @property
    def paths(self) -> tuple[str, ...]:
        """The absolute paths of the input files, which no output may overwrite."""
        return ()

    @property
    def open_options(self) -> dict[str, Any]:
        """For files, the `path` and the options that reopen them."""
        return {}

    @property
    def is_small(self) -> bool:
        """Whether no product of a fit to these rows gains from more than one BLAS thread."""
        return False

    @property
    def frame_library(self) -> str:
        """The data frame library for result tables: "pandas" or "polars"."""
        return "polars"

    def load_columns(self, columns: Sequence[str]) -> MemorySource:
        """Load all rows into memory, with at least `columns`."""
        raise LeastwiseError(
            "This operation needs the data in memory, not on a cluster. Pass a sample, or call compute() first."
        )

    def with_column(self, name: str, values: Any) -> Source:
        raise LeastwiseError(f"This data is not in memory, so pass {name} as the name of one of its columns.")

    def require_column(self, name: str) -> None:
        if name not in self.names:
            known = [known_name for known_name in self.names if not is_placeholder(known_name)]
            raise LeastwiseError(f"The data has no column {name!r}. {suggest_name(name, known)}")

    def make_unique_name(self, name: str) -> str:
        while name in self.names:
            name += "_"
        return name


@dataclass(frozen=True, eq=False)
class MemorySource(Source):
    """All rows of `store`, or the rows indexed by `selection`, in that order."""

    store: ColumnStore
    selection: np.ndarray | None = None
    first_row: int = 0

    def __len__(self) -> int:
        return self.store.row_count if self.selection is None else len(self.selection)

    @property
    def names(self) -> Collection[str]:
        return self.store.keys.keys()

    @property
    def is_small(self) -> bool:
        return len(self) <= _MAX_SMALL_ROWS and len(self) * len(self.names) <= _MAX_SMALL_CELLS

    @property
    def frame_library(self) -> str:
        return "polars" if self.store.pandas_index is None else "pandas"

    def get_kind(self, name: str) -> ColumnKind:
        return ColumnKind.NUMBER if self._is_array_column(name) else self.store.get_column(name).kind

    def get_format(self, name: str) -> ColumnFormat:
        return NO_FORMAT if self._is_array_column(name) else self.store.get_column(name).format

    def _is_array_column(self, name: str) -> bool:
        return self.store.backing_array is not None and self.store.keys[name] is not None

    def get_block(self, start: int = 0, stop: int | None = None) -> Block:
        rows = slice(start, len(self) if stop is None else min(stop, len(self)))
        index = rows if self.selection is None else self.selection[rows]
        return Block(self.store, index, self.first_row + start, self.first_row)

    def head(self, row_count: int) -> MemorySource:
        return self if len(self) <= row_count else self.take(np.arange(row_count))

    def load_columns(self, columns: Sequence[str]) -> MemorySource:
        return self

    def take(self, indices: np.ndarray) -> MemorySource:
        """Return a view of the rows at `indices`, in that order. They keep their row numbers."""
        return replace(self, selection=indices if self.selection is None else self.selection[indices])

    def with_column(self, name: str, values: Any) -> MemorySource:
        return replace(self, store=self.store.with_column(name, values))

    def reduce[Result](self, reducer: Callable[[Block], Result], columns: Sequence[str], block_rows: int) -> Result:
        if (
            block_rows < _MIN_DENSE_BLOCK_ROWS
            and self.store.backing_array
            and not isinstance(self.store.backing_array.values, np.ndarray)
        ):
            # Sparse rows are small however wide the matrix is, and each block has a cost proportional to the width.
            block_rows = _WIDE_SPARSE_BLOCK_ROWS
        if len(self) <= block_rows:
            return reducer(self.get_block())
        # An even number of equal blocks keeps both threads of a pair busy. For the multiple of 256, see `fold_rows`.
        block_count = 2 * ceil(len(self) / block_rows / 2)
        block_rows = min(256 * ceil(len(self) / block_count / 256), block_rows)
        starts, block_counter = range(0, len(self), block_rows), count()
        with show_progress("Pass", len(starts)) as report_progress:

            def reduce_block(start: int) -> Result:
                report_progress(next(block_counter))
                return reducer(self.get_block(start, start + block_rows))

            return map_reduce(reduce_block, starts)
