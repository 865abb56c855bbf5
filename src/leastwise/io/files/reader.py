"""The interface that each file format implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from leastwise.io.files.cells import Conventions
from leastwise.io.files.log import ReadLog
from leastwise.io.files.options import FileOptions
from leastwise.io.files.tokens import LINE_COLUMN


class Span(NamedTuple):
    """A range of whole rows that can be read on its own: bytes of text, or rows of a columnar file."""

    start: int
    length: int
    first_line: int


@dataclass(frozen=True)
class ReadRequest:
    columns: Sequence[str]
    batch_bytes: int
    span: Span | None = None
    text_columns: Set[str] = frozenset()  # returned as written, even if they start as plain numbers
    detect_labels: bool = False  # return as text the numbers that may be labels, such as 007 or 3.10
    spans_per_read: int = 1  # for a columnar file
    is_reused: bool = True  # whether later passes read the same frames, which then repay a contiguous copy


@dataclass(frozen=True, kw_only=True)
class Reader(ABC):
    """One open file. It is pickled for Dask workers, so it holds no file handle."""

    names: tuple[str, ...]
    options: FileOptions
    log: ReadLog  # what opening the file skipped
    data_bytes: int  # an estimate of the uncompressed size
    row_count: int  # an estimate, for text
    conventions: Conventions | None = None  # None if the format stores types; otherwise frames have LINE_COLUMN
    utc_converted_columns: frozenset[str] = frozenset()  # stored with a zone that polars lacks, such as +05:30

    @abstractmethod
    def read_frames(self, request: ReadRequest, log: ReadLog) -> Iterator[pl.DataFrame]: ...

    def list_spans(self, request: ReadRequest, log: ReadLog) -> list[Span] | None:
        """Return the file's spans, or None if it can only be read from its start."""
        return None


@dataclass(frozen=True, kw_only=True)
class FrameReader(Reader):
    """A file that its library reads whole."""

    frame: pl.DataFrame

    def read_frames(self, request: ReadRequest, log: ReadLog) -> Iterator[pl.DataFrame]:
        names = [LINE_COLUMN, *request.columns] if self.conventions else request.columns
        yield pl.DataFrame([self.frame[name] for name in names])
