"""Parquet and Arrow IPC. Polars reads the values; the logical types that it drops are restored here."""

import base64
import json
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched

import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.dataset as arrow_dataset

from leastwise.data.periods import convert_periods
from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.decoding import read_bytes
from leastwise.io.files.log import ReadLog
from leastwise.io.files.options import FileOptions
from leastwise.io.files.paths import Origin
from leastwise.io.files.reader import Reader, ReadRequest, Span

_IPC_SCHEMA_BYTES = 1 << 20
_ENVIRONMENT_LOCK = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class ColumnarReader(Reader):
    origin: Origin
    is_parquet: bool
    has_fixed_offset: bool  # whether some time zone may be one such as +05:30
    categorical_columns: frozenset[str] = frozenset()  # those whose level order is in an Arrow dictionary

    @contextmanager
    def scan(self) -> Iterator[pl.LazyFrame]:
        """Yield a query, which must be collected within the context."""
        with _allow_fixed_offsets() if self.has_fixed_offset else nullcontext():
            yield (pl.scan_parquet if self.is_parquet else pl.scan_ipc)(self.origin, glob=False)

    def list_spans(self, request: ReadRequest, log: ReadLog) -> list[Span]:
        length = max(request.batch_bytes // (8 * max(len(request.columns), 8)), 1)
        return [Span(start, length, start + 1) for start in range(0, self.row_count, length)]

    def read_frames(self, request: ReadRequest, log: ReadLog) -> Iterator[pl.DataFrame]:
        spans = [request.span] if request.span else self.list_spans(request, log)
        # A slice bounds the memory, where polars' own stream of batches holds several row groups. But it decodes the
        # pages that it cuts twice, so a pass reads several batches at once.
        for group in batched(spans, request.spans_per_read, strict=False):
            start, length = group[0].start, sum(span.length for span in group)
            with self.scan() as query:
                stored = query.select(pl.selectors.by_name(request.columns)).slice(start, length).collect()
                frame = pl.DataFrame(map(self._restore_type, stored))
            yield from frame.iter_slices(group[0].length)

    def _restore_type(self, values: pl.Series) -> pl.Series:
        dtype = values.dtype
        if dtype == pl.Binary and (values.bin.size() == 16).all():  # polars drops the UUID annotation
            return values.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
        if values.name in self.options.text and not dtype.is_nested():
            return values.cast(pl.String)
        if values.name in self.categorical_columns:
            return _format_levels(values).cast(self._enums[values.name])
        if values.name in self.utc_converted_columns:
            return values.dt.convert_time_zone("UTC")
        if isinstance(dtype, pl.Extension) and dtype.ext_name() == "pandas.period":
            return convert_periods(values.ext.storage(), json.loads(dtype.ext_metadata() or "{}")["freq"])
        return values

    @cached_property
    def _enums(self) -> Mapping[str, pl.Enum]:
        """Each categorical column's levels, in dictionary order. Parquet keeps no dictionary for numbers."""
        try:
            file_format = arrow_dataset.ParquetFileFormat() if self.is_parquet else arrow_dataset.IpcFileFormat()
        except ImportError:
            raise LeastwiseError(
                t"The order of its categories needs pyarrow. Install it with: pip install 'leastwise[arrow]', or pass "
                t"{Option('text', min(self.categorical_columns))} to sort the levels."
            ) from None
        levels: dict[str, dict[str, None]] = {name: {} for name in self.categorical_columns}
        with pa.BufferReader(self.origin) if isinstance(self.origin, bytes) else pa.OSFile(str(self.origin)) as file:
            for batch in file_format.make_fragment(file).to_batches(columns=list(levels)):
                for name, array in zip(levels, batch.columns, strict=True):
                    distinct = array.dictionary if pa.types.is_dictionary(array.type) else array.unique().sort()
                    levels[name].update(dict.fromkeys(_format_levels(pl.Series(distinct)).drop_nulls()))
        return {name: pl.Enum(list(categories)) for name, categories in levels.items()}


@contextmanager
def _allow_fixed_offsets() -> Iterator[None]:
    """Polars panics on a zone such as +05:30 unless an environment variable is set. It has no argument for this."""
    name = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
    with _ENVIRONMENT_LOCK:
        was_set = name in os.environ
        os.environ.setdefault(name, "1")
        try:
            yield
        finally:
            if not was_set:
                del os.environ[name]


def open_columnar(origin: Origin, options: FileOptions, *, is_parquet: bool) -> ColumnarReader:
    if is_parquet:
        arrow_schema = base64.b64decode(
            re.sub(r"[^\w+/]", "", pl.read_parquet_metadata(origin).get("ARROW:schema", ""), flags=re.A) + "=="
        )
    else:
        arrow_schema = read_bytes(origin, _IPC_SCHEMA_BYTES)
    reader = ColumnarReader(
        names=(),
        options=options,
        log=ReadLog(),
        data_bytes=0,
        row_count=0,
        origin=origin,
        is_parquet=is_parquet,
        has_fixed_offset=bool(re.search(rb"[-+]\d\d:?\d\d\0", arrow_schema)),
    )
    with reader.scan() as query:
        schema, row_count = query.collect_schema(), query.select(pl.len()).collect().item()
    names = tuple(name for name in schema if not re.fullmatch(r"__index_level_\d+__", name))
    if len(names) < len(schema):
        reader.log.add_notice("pandas_index_skipped")
    declared = re.findall(rb'"field_name": ("(?:[^"\\]|\\.)*"), "pandas_type": "categorical"', arrow_schema)
    categorical = set(map(json.loads, declared))
    if b"_PL_CATEGORICAL" not in arrow_schema:  # the categories of polars itself have no order
        categorical |= {name for name, dtype in schema.items() if dtype == pl.Categorical}
    return replace(
        reader,
        names=names,
        data_bytes=8 * len(names) * row_count,
        row_count=row_count,
        categorical_columns=frozenset(categorical.intersection(names).difference(options.text)),
        utc_converted_columns=frozenset(
            name
            for name, dtype in schema.items()
            if isinstance(dtype, pl.Datetime) and re.match("[-+]", dtype.time_zone or "")
        ),
    )


def _format_levels(values: pl.Series) -> pl.Series:
    text = values.cast(pl.String)
    return text.str.strip_suffix(".0") if values.dtype.is_float() else text
