"""Sources that yield batches, and are reduced in memory that is independent of the row count."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import polars as pl

from leastwise.data.batch_cache import BatchCache
from leastwise.data.batch_sample import BatchSample
from leastwise.data.block import Block, ColumnStore, require_row_count
from leastwise.data.columns import Column, ColumnKind
from leastwise.data.conversion import to_column
from leastwise.data.merging import merge_results
from leastwise.data.progress import show_progress
from leastwise.data.source import MemorySource, Source
from leastwise.data.threads import get_cpu_count, map_with_prefetch, prefetch_items, single_threaded_blas
from leastwise.errors import LeastwiseError

MAX_LOADED_CELLS = 300_000_000
MAX_KEPT_BYTES = 190_000_000
_STRING_BYTES = 24  # beside its characters: a 16-byte view, which polars does not count, and a code
_HEAD_ROWS = 1000
_PREVIEW_PERIOD = 1009  # a prime, so that it is unlikely to be a period of the data


type _Batch = tuple[MemorySource, range]  # some rows of a source


@dataclass(frozen=True, eq=False)
class _LoadedBatches:
    """All rows of `columns`. Later passes divide them at the same `edges`, so their sums round alike."""

    columns: frozenset[str]
    store: ColumnStore
    edges: list[int]


class Stream(Source):
    """A source that is read from start to end on each pass, unless its columns fit in `MAX_KEPT_BYTES`."""

    has_fixed_batches = False  # whether the batch boundaries are the same for any columns

    def __init__(self, names: Sequence[str], estimated_row_count: int | None = None) -> None:
        self._names = dict.fromkeys(names)
        self._attached: dict[str, Column] = {}  # options passed as arrays
        self._estimated_row_count = estimated_row_count
        self._pass_count = 0
        self._head: tuple[int, ColumnStore] | None = None
        self._sample: BatchSample | None = None
        self._loaded: _LoadedBatches | None = None
        self._cache: BatchCache | None = None  # on disk; a subclass decides when to fill it

    @abstractmethod
    def iter_batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield all rows of one or more columns, with the same batch boundaries on each pass."""

    @abstractmethod
    def read_first_rows(self, row_count: int) -> ColumnStore:
        """Return at least the first `row_count` rows, or all rows if there are fewer."""

    @property
    def names(self) -> Collection[str]:
        return self._names.keys()

    def head(self, row_count: int) -> MemorySource:
        if self._head is None or self._head[0] < row_count:
            self._head = (requested_rows := max(row_count, _HEAD_ROWS)), self.read_first_rows(requested_rows)
        return MemorySource(self._attach_columns(self._head[1], 0)).head(row_count)

    def estimate_column_bytes(self, columns: Collection[str]) -> float:
        """Return the memory that all rows of `columns` would take; infinity if it is unknown."""
        return np.inf

    def can_keep_columns(self, columns: Collection[str]) -> bool:
        return self.estimate_column_bytes(columns) <= MAX_KEPT_BYTES

    def require_unchanged(self) -> None:
        """Raise if the data is known to have changed since it was opened."""

    def request_preview(self) -> None:
        self._sample = BatchSample(self._estimated_row_count or 0)

    def preview_rows(self, row_count: int, columns: Sequence[str]) -> MemorySource:
        if self._loaded and self._loaded.columns.issuperset(columns):
            source = MemorySource(self._loaded.store)
            is_sampled = np.arange(len(source)) % _PREVIEW_PERIOD < _PREVIEW_PERIOD * row_count / len(source)
            return source.take(np.flatnonzero(is_sampled))
        frames = self._sample.frames if self._sample else []
        if not (frames and set(frames[0].columns).issuperset(columns)):
            return self.head(row_count)
        kinds = {name: self.get_kind(name) for name in columns}
        return MemorySource(build_batch_store(pl.concat(frames, how="vertical_relaxed"), kinds, 0))

    def with_column(self, name: str, values: Any) -> Stream:
        column, extended = to_column(name, values), copy(self)
        extended._names = {**self._names, name: None}
        extended._attached = {**self._attached, name: column}
        return extended

    def reduce[Result](self, reducer: Callable[[Block], Result], columns: Sequence[str], block_rows: int) -> Result:
        self.require_unchanged()
        kinds, row_count = {name: self.get_kind(name) for name in columns if name not in self._attached}, 0
        result: Any = None
        self._pass_count += 1

        def reduce_rows(batch: _Batch) -> tuple[int, Result | None]:
            source, rows = batch
            return len(rows), reduce_blocks(reducer, source, rows, block_rows)

        loaded = self._loaded
        if loaded and loaded.columns >= kinds.keys() and (self.has_fixed_batches or len(loaded.columns) == len(kinds)):
            results = map_with_prefetch(reduce_rows, self._iter_loaded(loaded), get_cpu_count())
        elif self._cache and self._cache.is_complete:
            results = map_with_prefetch(reduce_rows, self._read_batches(kinds))
        else:  # the other cores are reading
            results = map(reduce_rows, self._read_batches(kinds))
        with (
            show_progress(f"Pass {self._pass_count}", self._estimated_row_count) as report_progress,
            single_threaded_blas(),
        ):
            for batch_row_count, batch_result in results:
                result = merge_results(result, batch_result)
                report_progress(row_count := row_count + batch_row_count)
        for name, column in self._attached.items():
            require_row_count(name, column, row_count)
        self._estimated_row_count = row_count
        return result if row_count else reducer(self.head(1).get_block())

    def _read_batches(self, kinds: Mapping[str, ColumnKind]) -> Iterator[_Batch]:
        columns, row_count = list(kinds) or [next(iter(self.names))], 0
        frames = prefetch_items(self.iter_batches(columns))
        if self.can_keep_columns(columns) and not (self._loaded and self._loaded.columns >= kinds.keys()):
            frames = self._keep_batches(frames, kinds)
        elif self._sample and not self._sample.frames:
            frames = self._sample.sample_batches(frames)
        for frame in frames:
            store = self._attach_columns(build_batch_store(frame, kinds, row_count), row_count)
            yield MemorySource(store, first_row=row_count), range(frame.height)
            row_count += frame.height

    def _keep_batches(self, frames: Iterator[pl.DataFrame], kinds: Mapping[str, ColumnKind]) -> Iterator[pl.DataFrame]:
        """Yield each batch, and keep them all for later passes if they fit in `MAX_KEPT_BYTES`."""
        self._loaded, kept_frames, total_bytes = None, list[pl.DataFrame](), 0.0
        for frame in frames:
            yield frame
            total_bytes += frame.estimated_size() + _STRING_BYTES * frame.height * frame.dtypes.count(pl.String())
            kept_frames = [*kept_frames, frame] if total_bytes <= MAX_KEPT_BYTES else []
        if kept_frames:
            edges = list(accumulate(map(len, kept_frames), initial=0))
            store = build_batch_store(pl.concat(kept_frames, how="vertical_relaxed", rechunk=False), kinds, 0)
            self._loaded = _LoadedBatches(frozenset(kinds), store, edges)

    def _iter_loaded(self, loaded: _LoadedBatches) -> Iterator[_Batch]:
        source = MemorySource(self._attach_columns(loaded.store, 0))
        return ((source, range(start, stop)) for start, stop in pairwise(loaded.edges))

    def load_columns(self, columns: Sequence[str]) -> MemorySource:
        self.require_unchanged()
        frames, cell_count = [], 0
        for frame in self.iter_batches(columns):
            frames.append(frame)
            if (cell_count := cell_count + frame.height * frame.width) > MAX_LOADED_CELLS:
                raise LeastwiseError(
                    f"This operation loads the data into memory, up to {MAX_LOADED_CELLS:,} cells. Pass a sample."
                )
        combined = pl.concat(frames, how="vertical_relaxed", rechunk=True) if frames else pl.DataFrame(schema=columns)
        return MemorySource(build_batch_store(combined, {}, 0))

    def _attach_columns(self, store: ColumnStore, start: int) -> ColumnStore:
        rows = slice(start, start + store.row_count)
        for name, column in self._attached.items():
            if column.row_count < rows.stop:
                raise LeastwiseError(f"{name} has {column.row_count:,} values but the data has more rows.")
            store = store.with_converted_column(name, column[rows])
        return store


def build_batch_store(frame: Any, kinds: Mapping[str, ColumnKind], first_row: int) -> ColumnStore:
    """Wrap a polars or pandas batch, and check that its columns have the `kinds` of the source's first rows."""
    store = ColumnStore({str(key): key for key in frame.columns}, frame.__getitem__, len(frame))
    for name, kind in kinds.items():
        column = store.get_column(name)
        if column.kind is kind or not (column.kind.is_numeric or kind.is_numeric):
            continue
        if (is_present := column.labels.codes >= 0).any():
            index = int(np.argmax(is_present))
            raise LeastwiseError(
                f"Column {name!r} starts as {kind}, but is {column.kind} from row {first_row + index} "
                f"(counting from 0), which holds {column.labels.levels[column.labels.codes[index]]!r}. "
                "Use one type in every partition."
            )
        store.converted[name] = Column(kind, np.full(len(frame), np.nan))
    return store


def reduce_blocks[Result](
    reducer: Callable[[Block], Result], source: MemorySource, rows: range, block_rows: int
) -> Result | None:
    """Reduce the `rows` of one batch on the calling thread: the other cores are reading, or reducing other batches."""
    result = None
    for start in rows[::block_rows]:
        result = merge_results(result, reducer(source.get_block(start, min(start + block_rows, rows.stop))))
    return result
