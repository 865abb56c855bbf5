"""One file, or all that a pattern or directory holds, read whole or in batches by the same rules."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import polars as pl

from leastwise.errors import LeastwiseError, Option, format_list, suggest_name
from leastwise.io.files.batches import Batch, align_batches, concat_batches
from leastwise.io.files.cells import AmbiguityError, ColumnType
from leastwise.io.files.decoding import get_file_size
from leastwise.io.files.formats import open_reader
from leastwise.io.files.log import ReadLog
from leastwise.io.files.options import FileOptions
from leastwise.io.files.paths import Origin, find_files, parse_partition, wrap_errors
from leastwise.io.files.reader import Reader, ReadRequest, Span

BATCH_BYTES = 1 << 24


@dataclass(frozen=True)
class File:
    """One file, which can be opened on any machine that sees the same path."""

    label: str
    origin: Origin
    options: FileOptions
    partition: Mapping[str, pl.Series]  # one value for each partition column

    def open(self) -> Reader:
        with wrap_errors(self.label):
            return open_reader(self.origin, self.options)

    def list_spans(self, reader: Reader, request: ReadRequest, log: ReadLog) -> Sequence[Span | None]:
        """Return ranges that can be read independently, or just None if the file must be read from its start."""
        with wrap_errors(self.label):
            return reader.list_spans(request, log) or [None]

    def read_batches(self, reader: Reader, request: ReadRequest, log: ReadLog) -> Iterator[Batch]:
        with wrap_errors(self.label):
            log.update(reader.log)
            names = dict.fromkeys(reader.names)
            if absent := [name for name in request.columns if name not in names and name not in self.partition]:
                raise LeastwiseError(f"It has no column {format_list(absent)}. {suggest_name(absent[0], names)}")
            stored = [name for name in request.columns if name in names] or reader.names[:1]
            constants = [self.partition[name] for name in request.columns if name not in names]
            for frame in reader.read_frames(replace(request, columns=stored), log):
                if frame.height:
                    frame = frame.hstack([constant.new_from_index(0, frame.height) for constant in constants])
                    yield Batch(self.label, frame, reader.options, reader.conventions)


class FileSet:
    """Files with the same columns. Only the columns that are used are parsed, so only they can be ambiguous."""

    def __init__(self, path: str | os.PathLike[str], options: FileOptions) -> None:
        path = os.fspath(path)
        given = {name: value for name, value in vars(options).items() if value != getattr(FileOptions, name)}
        self.options, self.open_options = options, {"path": path, **given}
        origins = find_files(path)
        partitions = _build_partition_columns([parse_partition(label, path) for label in origins], options)
        self.files = [
            File(label, origin, options, {column.name: column[index : index + 1] for column in partitions})
            for index, (label, origin) in enumerate(origins.items())
        ]
        self._versions = self._get_versions()
        self.first_reader = self.files[0].open()
        self.names = tuple(dict.fromkeys([*self.first_reader.names, *self.files[0].partition]))
        for option, names in (("text", options.text), ("numeric", options.numeric)):
            if unknown := [name for name in names if name not in self.names]:
                hint = suggest_name(unknown[0], self.names)
                raise LeastwiseError(t"{Option(option, unknown[0])} is not a column. {hint}")
        # Both estimates extrapolate from the first file, which may have no rows.
        total_bytes = sum(size for size, _ in self._versions)
        scale = total_bytes / max(self._versions[0][0], 1)
        self.data_bytes = int(scale * self.first_reader.data_bytes) or total_bytes * (len(self.files) > 1)
        self.row_count = int(scale * self.first_reader.row_count)

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(str(file.origin) for file in self.files if isinstance(file.origin, Path))

    def require_unchanged(self) -> None:
        for file, before, now in zip(self.files, self._versions, self._get_versions(), strict=True):
            if before != now:
                raise LeastwiseError(f"The data has changed: {file.label} was written after it was opened. Fit again.")

    def read_all(self, log: ReadLog) -> Batch:
        request = ReadRequest(self.names, BATCH_BYTES, detect_labels=True)
        batches, text_columns = align_batches(list(self.read_batches(request, log)))
        if text_columns:  # parsing as numbers has lost their text, such as the zero in 01234
            batches = list(self.read_batches(replace(request, text_columns=text_columns), ReadLog()))
            batches, _ = align_batches(batches, text_columns)
        return concat_batches(batches)

    def read_batches(self, request: ReadRequest, log: ReadLog) -> Iterator[Batch]:
        batch = None
        for index, file in enumerate(self.files):
            for batch in file.read_batches(file.open() if index else self.first_reader, request, log):
                yield batch
        if batch is None:
            raise LeastwiseError(f"Cannot read {self.files[0].label}. It has a header but no rows of data.")

    def _get_versions(self) -> list[tuple[int, int]]:
        """Return each file's size and modification time."""
        versions = []
        for file in self.files:
            with wrap_errors(file.label):
                modified = file.origin.stat().st_mtime_ns if isinstance(file.origin, Path) else 0
                versions.append((get_file_size(file.origin), modified))
        return versions


def _build_partition_columns(partitions: Sequence[Mapping[str, str | None]], options: FileOptions) -> list[pl.Series]:
    """Return one value per file for each key. A column is typed only if that preserves the text of every value."""
    columns = []
    for name in dict.fromkeys(key for partition in partitions for key in partition):
        text = pl.Series(name, [partition.get(name) for partition in partitions], pl.String)
        booleans = text.replace_strict({"true": True, "false": False}, default=None, return_dtype=pl.Boolean)
        numbers = [text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64)]
        candidates = [] if name in options.text else [*numbers, booleans]
        columns.append(next((values for values in candidates if values.cast(pl.String).equals(text)), text))
    return columns


def infer_column_type(name: str, batches: Iterable[Batch], expected: ColumnType | None = None) -> ColumnType:
    """Return the type that binds a stream. It reads on only if the column is empty, ambiguous or categorical."""
    ambiguity, batches = None, iter(batches)
    for batch in batches:
        try:
            _, column_type = batch.convert_column(name, expected)
        except AmbiguityError as error:
            ambiguity = ambiguity or error
            continue
        if column_type.levels:  # later files may declare more
            return reduce(lambda merged, later: later.convert_column(name, merged)[1], batches, column_type)
        if column_type.kind != "empty" and (column_type.notation or not ambiguity):
            return column_type
    if ambiguity:
        raise ambiguity
    return ColumnType("empty")
