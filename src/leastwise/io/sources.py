"""Conversion of a `data` argument to a `Source`."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import lru_cache, partial
from typing import Any

import numpy as np
lazy import narwhals
lazy import polars as pl
lazy import scipy.sparse

from leastwise.data.adaptation import match_column_names, match_date_numbers
from leastwise.data.array_conversion import to_array
from leastwise.data.block import BackingArray, ColumnStore, merge_pandas_index
from leastwise.data.columns import Column, ColumnKind
from leastwise.data.conversion import get_library_name
from leastwise.data.formats import ColumnFormat
from leastwise.data.source import MemorySource, Source
from leastwise.errors import LeastwiseError, format_list
lazy from leastwise.data.lazy_stream import LazyStream
lazy from leastwise.io.cluster import DaskFrame
lazy from leastwise.io.prediction_stream import parse_as_trained
lazy from leastwise.io.scanning import scan

_SCALAR_TYPES = (float, int, str, bytes)  # which are quicker to test than abstract classes


def open_table(data: Any) -> Source:
    """Return a source for a table with named columns."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return scan(data)
    if get_library_name(data) == "polars" and isinstance(data, pl.LazyFrame):
        return LazyStream(data)
    if get_library_name(data) == "dask" and hasattr(data, "columns"):
        return DaskFrame(data)
    if get_library_name(data) == "narwhals":
        return open_table(data.to_native())
    return MemorySource(_build_store(data))


def apply_training_types(
    source: Source, kinds: Mapping[str, ColumnKind], formats: Mapping[str, ColumnFormat] | None
) -> Source:
    """Return new data with the column names of `kinds`, and with text files parsed as the training data was."""
    source = match_column_names(parse_as_trained(source, kinds, formats) if source.open_options else source, kinds)
    return match_date_numbers(source, formats or {})


def is_table(data: Any) -> bool:
    """Return whether `data` has column names, which a bare array does not."""
    if isinstance(data, Source | str | os.PathLike) or hasattr(type(data), "columns") or _is_records(data):
        return True
    if isinstance(data, np.ndarray):
        return bool(data.dtype.names)
    # A dok_array is a Mapping, and a pandas Series has each index label as an attribute.
    return get_library_name(data) not in ("scipy", "pandas") and (isinstance(data, Mapping) or hasattr(data, "columns"))


def get_series_name(data: Any) -> str | None:
    """Return the name of a named series, or None. The `name` attribute of a frame or a path is something else."""
    name = None if is_table(data) else getattr(data, "name", None)
    return name if isinstance(name, str) and name else None


def _is_records(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and all(isinstance(row, Mapping) for row in data)


def open_matrix(matrix: Any, names: Sequence[str] | None = None) -> MemorySource:
    """Return a source for an array or sparse matrix. The column names default to x1, x2, ..."""
    values = _to_2d_array(matrix)
    row_count, column_count = values.shape
    if names is not None and len(names) != column_count:
        raise LeastwiseError(
            f"The array has {column_count} column(s) but the fit uses {len(names)}: {format_list(names)}. "
            "Pass one row per observation, such as `[[1.5, 2.0]]` for a single observation."
        )
    backing_array = BackingArray(tuple(names or _build_default_names(column_count)), values)
    keys = {name: index for index, name in enumerate(backing_array.names)}
    is_numeric = values.dtype.kind in "fiub"
    return MemorySource(ColumnStore(keys, backing_array.get_column, row_count, backing_array if is_numeric else None))


@lru_cache(maxsize=2)
def _build_default_names(column_count: int) -> tuple[str, ...]:
    return tuple([f"x{index + 1}" for index in range(column_count)])


def _to_2d_array(matrix: Any) -> Any:
    if get_library_name(matrix) == "scipy":
        return (scipy.sparse.csc_array if matrix.format == "csc" else scipy.sparse.csr_array)(matrix)
    values = to_array(matrix, "The rows of X")
    if values.ndim not in (1, 2):
        raise LeastwiseError(f"X must be a table of rows and columns, but it has {values.ndim} dimensions.")
    return values[:, None] if values.ndim == 1 else values


def _build_store(data: Any) -> ColumnStore:
    """Wrap an in-memory table. The common libraries bypass narwhals, whose import costs more than a small fit."""
    match get_library_name(data):
        case "pandas" if data.ndim == 2:
            frame = data.copy(deep=False)
            keys = _map_column_keys(frame.columns.tolist())
            return ColumnStore(keys, frame.__getitem__, len(frame), pandas_index=frame.index)
        case "polars" if isinstance(data, pl.DataFrame):
            return ColumnStore(_map_column_keys(data.columns), data.clone().get_column, data.height)
        case "pyarrow" if hasattr(data, "column_names"):
            return ColumnStore(_map_column_keys(data.column_names), partial(_get_arrow_column, data), data.num_rows)
    if isinstance(data, Mapping):
        return _build_mapping_store(dict(data))
    if _is_records(data):
        names = dict.fromkeys(name for row in data for name in row)
        return _build_mapping_store({name: [row.get(name) for row in data] for name in names})
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _build_mapping_store({name: data[name] for name in data.dtype.names})
    wrapped = narwhals.from_native(data, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, narwhals.DataFrame):
        return _build_store(wrapped.to_polars())
    raise LeastwiseError(
        f"Cannot use a {type(data).__name__} as data. Give a data frame, a dict of columns or the path of a file."
    )


def _get_arrow_column(table: Any, name: str) -> Any:
    """Return a column of an Arrow table, through polars if its meaning is in the field's metadata.

    That is so for a polars Categorical, whose dictionary order is arbitrary, and for periods if pandas is not loaded.
    """
    metadata = table.schema.field(name).metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period" or any(b"_PL_CATEGORICAL" in key for key in metadata):
        return pl.DataFrame(table.select([name])).to_series()
    return table.column(name)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, _SCALAR_TYPES) or not isinstance(value, (Iterable, Sized))


def _get_scalar_column(row: Mapping[Any, Any], key: Any) -> Any:
    value = row[key]
    return Column(ColumnKind.NUMBER, np.array([value])) if type(value) is float and abs(value) < 2**53 else [value]


def _build_mapping_store(columns: dict[Any, Any]) -> ColumnStore:
    # A scalar is a column of one row, so that {"x": 3} describes one observation.
    if columns and all(map(_is_scalar, columns.values())):
        return ColumnStore(_map_column_keys(columns), partial(_get_scalar_column, columns), 1)
    columns = {key: [values] if _is_scalar(values) else values for key, values in columns.items()}
    index = None
    for key, values in columns.items():
        if not isinstance(values, Sized):
            raise LeastwiseError(f"Column {key!r} is a {type(values).__name__}. Give a list or an array.")
        index = merge_pandas_index(f"column {key!r}", values, index)
    key_by_length = {len(values): key for key, values in columns.items()}
    if len(key_by_length) > 1:
        lengths = ", ".join(f"{key!r} has {length:,}" for length, key in key_by_length.items())
        raise LeastwiseError(f"The columns differ in length: {lengths}. Give each one value per row.")
    return ColumnStore(_map_column_keys(columns), columns.__getitem__, next(iter(key_by_length), 0), pandas_index=index)


def _map_column_keys(names: Iterable[Any]) -> dict[str, Any]:
    names = list(names)
    keys = {str(name): name for name in names}
    if len(keys) < len(names):
        duplicates = [name for name, count in Counter(map(str, names)).items() if count > 1]
        raise LeastwiseError(f"More than one column is named {format_list(duplicates)}. Give each column its own name.")
    return keys
