"""Files as a source: held in memory if they are small, and otherwise streamed or read by Dask workers."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any
from unicodedata import normalize

import polars as pl

from leastwise.data.batch_cache import BatchCache
from leastwise.data.block import ColumnStore
from leastwise.data.formats import DURATION_UNIT, ZONED_TIME, ColumnFormat
from leastwise.data.source import MemorySource, Source
from leastwise.data.stream import Stream
from leastwise.data.threads import prefetch_items
from leastwise.errors import LeastwiseError
from leastwise.io.cluster import ClusterSource, connect_to_scheduler, create_task, share_value
from leastwise.io.files.batches import Batch, reject_case_variants, reject_sentinel
from leastwise.io.files.cells import ColumnType
from leastwise.io.files.fileset import BATCH_BYTES, File, FileSet, infer_column_type
from leastwise.io.files.log import ReadLog
from leastwise.io.files.options import FileOptions
from leastwise.io.files.reader import Reader, ReadRequest, Span
from leastwise.notices import Notice

STREAM_ABOVE_BYTES = 48 << 20
_HEAD_BYTES = 1 << 19
_MAX_SPANS_PER_READ = 12  # about the memory budget of a stream
_TEXT_CELL_BYTES = 40
_PREFETCHED_BATCHES = 10


def scan(path: str | os.PathLike[str], *, scheduler: Any = None, **options: Any) -> Source:
    """Open files as the data of any model, with the options of `read`, without holding large ones in memory.

    Passing a path to a model does the same without options. Only the columns that the model uses are interpreted.

    Args:
        path: A file, a pattern such as `"sales/*.parquet"`, a partitioned directory, or `"-"` for standard input.
        scheduler: A Dask scheduler's address, or a `Client`. Its workers then read the files, at the same paths.
        options: As for `read`.
    """
    files = FileSet(path, FileOptions(**options))
    if scheduler is not None:
        return ClusterFiles(FileStream(files), connect_to_scheduler(scheduler))
    # Streaming a wide table saves nothing while it is smaller than its own cross-products.
    if files.data_bytes > max(STREAM_ABOVE_BYTES, 8 * len(files.names) ** 2):
        return FileStream(files)
    batch = files.read_all(log := ReadLog())
    store = ColumnStore(
        {name: name for name in files.names}, lambda name: batch.parse_column(name, log), batch.frame.height
    )
    return InMemoryFiles(store, files=files, log=log)


class FileSource(Source):
    """A source that reads files. Its log grows as their columns are parsed."""

    files: FileSet
    log: ReadLog

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.log.notices

    @property
    def paths(self) -> tuple[str, ...]:
        return self.files.paths

    @property
    def open_options(self) -> dict[str, Any]:
        return self.files.open_options

    def get_format(self, name: str) -> ColumnFormat:
        stored_format = super().get_format(name)  # this parses the column, which logs its type
        if name in self.files.first_reader.utc_converted_columns and name not in self.files.first_reader.options.text:
            return ColumnFormat(ZONED_TIME)
        column_type = self.log.types.get(name) or self.log.types.get(normalize("NFC", name))
        if not (column_type and self.files.first_reader.conventions) or stored_format.unit == DURATION_UNIT:
            return stored_format
        return ColumnFormat(column_type.unit, column_type.notation, column_type.last_year)


@dataclass(frozen=True, eq=False, kw_only=True)
class InMemoryFiles(FileSource, MemorySource):
    files: FileSet
    log: ReadLog


class FileStream(FileSource, Stream):
    """Files read a batch at a time. The first rows decide each column's type, and later rows must agree."""

    def __init__(self, files: FileSet) -> None:
        super().__init__(files.names, files.row_count)
        self.files, self.log = files, ReadLog()
        self.has_fixed_batches = files.first_reader.conventions is not None
        self._types: dict[str, ColumnType] = {}
        self._first_batches: list[Batch] = []
        self._prefetched: tuple[set[str], Iterator[pl.DataFrame]] | None = None

    def get_column_type(self, name: str) -> ColumnType:
        if name not in self._types:
            self._types[name] = self.log.types[name] = self._infer_type(name)
        return self._types[name]

    def _infer_type(self, name: str, expected: ColumnType | None = None) -> ColumnType:
        self.head(1)
        all_batches = self.files.read_batches(ReadRequest([name], BATCH_BYTES), ReadLog())
        return infer_column_type(name, chain(self._first_batches, all_batches), expected)

    def read_first_rows(self, row_count: int) -> ColumnStore:
        names, batches = self.files.names, list[Batch]()
        size = min(max(_HEAD_BYTES, 16 * row_count * len(names)), BATCH_BYTES)
        for batch in self.files.read_batches(ReadRequest(names, size, detect_labels=True), ReadLog()):
            batches.append(batch)
            if (height := sum(batch.frame.height for batch in batches)) >= row_count:
                break
        self._first_batches[:] = batches

        def fetch_column(name: str) -> pl.Series:
            frames = (batch.parse_columns({name: self.get_column_type(name)}, ReadLog()) for batch in batches)
            return pl.concat(frames, how="vertical_relaxed").to_series()

        return ColumnStore({name: name for name in names}, fetch_column, height)

    def load_columns(self, columns: Sequence[str]) -> MemorySource:
        return InMemoryFiles(super().load_columns(columns).store, files=self.files, log=self.log)

    def require_unchanged(self) -> None:
        self.files.require_unchanged()

    def estimate_column_bytes(self, columns: Collection[str]) -> float:
        row_bytes = sum(_TEXT_CELL_BYTES if self.get_column_type(name).kind == "text" else 8 for name in columns)
        return row_bytes * (self._estimated_row_count or 0)

    def prefetch_columns(self, columns: Sequence[str]) -> None:
        """Read the first batches in the background, for a first pass that turns out to need exactly `columns`."""
        with suppress(LeastwiseError):  # the pass raises it, if it does need that column
            self._prefetched = set(columns), prefetch_items(self.iter_batches(columns), _PREFETCHED_BATCHES)

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        prefetched, self._prefetched = self._prefetched, None
        if prefetched and prefetched[0] == set(columns):
            return prefetched[1]
        if self._cache and self._cache.is_complete and self._cache.columns.issuperset(columns):
            return self._cache.iter_batches(columns)
        types = {name: self.get_column_type(name) for name in columns}
        # Levels are collected in a pass of their own, so with text a second pass is certain.
        will_repeat = self._pass_count > 1 or any(column_type.kind == "text" for column_type in types.values())
        is_typed_format = self.files.first_reader.conventions is None  # decoded about as fast as the cache is read
        is_kept = self.can_keep_columns(types)
        spans_per_read = _MAX_SPANS_PER_READ if is_kept else 4
        batches = self._parse_batches(types, spans_per_read=spans_per_read, is_reused=is_kept or will_repeat)
        if is_typed_format or not will_repeat or (is_kept and self._pass_count <= 1):
            return batches
        self._cache = BatchCache(columns)
        return self._cache.write_through(batches)

    def _parse_batches(self, types: Mapping[str, ColumnType], **request_options: Any) -> Iterator[pl.DataFrame]:
        log = ReadLog(types=self.log.types)
        for batch in self.files.read_batches(replace(_build_request(types), **request_options), log):
            yield batch.parse_columns(types, log)
        self.log = log


def _build_request(types: Mapping[str, ColumnType]) -> ReadRequest:
    text_columns = {name for name, column_type in types.items() if column_type.kind == "text"}
    return ReadRequest(list(types), BATCH_BYTES, text_columns=text_columns)


class ClusterFiles(FileSource, ClusterSource):
    """Files that the workers parse once, and whose used columns they then hold in memory."""

    def __init__(self, stream: FileStream, client: Any) -> None:
        super().__init__(client)
        self.files, self.log = stream.files, ReadLog()
        self._stream = stream

    @property
    def names(self) -> Collection[str]:
        return self._stream.names

    def head(self, row_count: int) -> MemorySource:
        return self._stream.head(row_count)

    def get_format(self, name: str) -> ColumnFormat:
        return self._stream.get_format(name)

    def create_partitions(self, columns: Sequence[str]) -> list[Any]:
        types = {name: self._stream.get_column_type(name) for name in columns}
        request, shared_types = share_value(_build_request(types)), share_value(types)
        files = [share_value(file) for file in self.files.files]
        opened = list(zip(files, self.client.persist([create_task(File.open, file) for file in files]), strict=True))
        plans = self.compute([create_task(_list_spans, file, reader, request) for file, reader in opened])
        results = self.client.persist(
            [
                create_task(partial(_read_span, span), file, reader, request, shared_types)
                for (file, reader), (spans, _) in zip(opened, plans, strict=True)
                for span in spans
            ]
        )
        self.log = ReadLog()
        for log in (
            *self.compute([create_task(itemgetter(1), result) for result in results]),
            *(log for _, log in plans),
        ):
            self.log.update(log)
        for name, levels in self.log.levels.items():
            reject_case_variants(name, levels, self.files.options)
        for name, sample in self.log.number_samples.items():
            reject_sentinel(pl.Series(name, sample, pl.Float64))
        return [create_task(itemgetter(0), result) for result in results]


def _list_spans(file: File, reader: Reader, request: ReadRequest) -> tuple[Sequence[Span | None], ReadLog]:
    return file.list_spans(reader, request, log := ReadLog()), log


def _read_span(
    span: Span | None, file: File, reader: Reader, request: ReadRequest, types: Mapping[str, ColumnType]
) -> tuple[pl.DataFrame, ReadLog]:
    log = ReadLog()
    frames = [batch.parse_columns(types, log) for batch in file.read_batches(reader, replace(request, span=span), log)]
    return pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame(), log
