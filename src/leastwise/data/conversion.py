"""Conversion of a pandas, polars or Arrow column to a `Column`. This and `array_conversion` give a dtype its meaning.

The common libraries bypass narwhals, whose import costs more than a small fit, and which has no dtype for periods,
sparse columns or Python objects.
"""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
lazy import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from leastwise.data import array_conversion as arrays
from leastwise.data import label_encoding
from leastwise.data.columns import Column, ColumnKind, Labels, build_labels, format_level
lazy from leastwise.data.periods import convert_periods


def get_library_name(value: Any) -> str:
    """Return the package that defines a value's type or its nearest known base class, without importing it."""
    return _find_library_name(value.__class__)


@lru_cache(maxsize=64)
def _find_library_name(value_type: type) -> str:
    packages = [base.__module__.partition(".")[0] for base in value_type.__mro__]
    return next((name for name in packages if name in ("pandas", "polars", "pyarrow", "scipy")), packages[0])


def to_column(name: str, values: Any) -> Column:
    if isinstance(values, Column):
        return values
    match get_library_name(values):
        case "pandas" if values.ndim == 1:
            return _convert_pandas(name, getattr(values, "array", values))
        case "polars" if isinstance(values, pl.Series):
            return _convert_polars(name, values)
        case "pyarrow" if isinstance(values, pa.Array | pa.ChunkedArray):
            return _convert_arrow(name, values)
    return arrays.convert_array(name, arrays.to_array(values, f"The rows of column {name!r}"))


def _convert_categories(codes: np.ndarray, categories: Iterable[Any], is_ordered: bool) -> Column:
    labels = build_labels(codes, [None if arrays.is_missing(value) else format_level(value) for value in categories])
    return Column(ColumnKind.CATEGORY, None, lambda: labels, is_ordered=is_ordered)


def _convert_pandas(name: str, array: Any) -> Column:
    """Convert the extension array of a Series or an Index."""
    dtype = array.dtype
    match type(dtype).__name__:
        case "NumpyEADtype" | "SparseDtype" if dtype.kind != "O":
            return arrays.convert_array(name, np.asarray(array))
        case "CategoricalDtype":
            categories, is_ordered = dtype.categories, bool(dtype.ordered)
            if type(categories.dtype).__name__ == "StringDtype":  # distinct already, and never missing
                labels = Labels(array.codes, tuple(np.asarray(categories)))
                return Column(ColumnKind.CATEGORY, None, lambda: labels, is_ordered=is_ordered)
            values = categories.to_numpy() if categories.dtype.kind == "f" else categories.tolist()
            return _convert_categories(array.codes, values, is_ordered)
        case "DatetimeTZDtype":
            return arrays.convert_timestamps(
                array.tz_convert(None).to_numpy(), [dtype.tz], lambda: array.tz_localize(None).to_numpy()
            )
        case "PeriodDtype":
            return arrays.convert_array(name, array.to_timestamp().to_numpy())
        case "StringDtype" if len(array) <= label_encoding.MAX_LOOP_ROWS:
            return arrays.convert_array(name, np.asarray(array))
        case "StringDtype" if dtype.storage == "pyarrow" and len(array) >= label_encoding.MIN_PARALLEL_ROWS:
            if (labels := label_encoding.encode_arrow_strings(array)).levels:
                return arrays.convert_text(name, labels)
        case "ArrowDtype" if dtype.kind not in "fiubU":
            return _convert_arrow(name, pa.array(array))
    if isinstance(dtype, np.dtype):  # naive timestamps and durations
        return arrays.convert_array(name, array.to_numpy())
    if dtype.kind == "f" or (dtype.kind in "iu" and not array.isna().any()):
        missing = np.nan if dtype.kind == "f" else 0
        return Column(ColumnKind.NUMBER, array.to_numpy(dtype=dtype.numpy_dtype, na_value=missing))
    if dtype.kind in "iub":
        floats = array.to_numpy(dtype=np.float64, na_value=np.nan)
        if dtype.kind == "b":
            return Column(ColumnKind.BOOLEAN, floats)
        return Column(ColumnKind.NUMBER, floats, lambda: arrays.encode_exact_numbers(*_factorize_pandas(name, array)))
    return arrays.convert_objects(name, *_factorize_pandas(name, array))


def _factorize_pandas(name: str, array: Any) -> tuple[np.ndarray, list[Any]]:
    try:
        codes, unique_values = array.factorize()
    except TypeError, NotImplementedError:
        raise arrays.build_type_error(name) from None
    return codes, np.asarray(unique_values, dtype=object).tolist()


def _convert_polars(name: str, series: Any) -> Column:
    dtype = series.dtype
    if type(dtype) is pl.Float64:  # the usual case, for which the tests below would take longer than the conversion
        return _convert_polars_numbers(series)
    if isinstance(dtype, pl.Extension) and dtype.ext_name() == "pandas.period":
        frequency = json.loads(dtype.ext_metadata() or "{}")["freq"]
        return _convert_polars(name, convert_periods(series.ext.storage().alias(name), frequency))
    if isinstance(dtype, pl.BaseExtension):
        raise arrays.build_type_error(name, f"values of the extension type {dtype.ext_name()!r}")
    if dtype.is_nested():
        raise arrays.build_type_error(name)
    if dtype == pl.Enum:
        return Column(ColumnKind.CATEGORY, None, lambda: label_encoding.encode_polars_enum(series), is_ordered=True)
    if dtype == pl.Categorical:
        return Column(ColumnKind.CATEGORY, None, lambda: label_encoding.encode_polars_categories(series))
    if dtype == pl.String:
        column = Column(ColumnKind.TEXT, None, lambda: label_encoding.encode_polars_strings(series))
        may_be_dates = arrays.ISO_DATE_PATTERN.fullmatch(series.first(ignore_nulls=True) or "")
        return arrays.convert_text(name, column.labels) if may_be_dates else column
    if dtype == pl.Boolean:
        return Column(ColumnKind.BOOLEAN, series.cast(pl.UInt8).to_numpy())
    if dtype == pl.Datetime:
        return arrays.convert_timestamps(
            series.to_numpy(), [dtype.time_zone], lambda: series.dt.replace_time_zone(None).to_numpy()
        )
    if dtype.is_numeric() or dtype == pl.Null:
        return _convert_polars_numbers(series)
    return arrays.convert_array(name, series.to_numpy())


def _convert_polars_numbers(series: Any) -> Column:
    has_numpy_dtype = type(series.dtype) not in (pl.Decimal, pl.Null, pl.Int128, pl.UInt128)
    values = series if has_numpy_dtype else series.cast(pl.Float64)
    # NumPy can view a single chunk without nulls; any other series is converted per block.
    column = Column(ColumnKind.NUMBER, values if values.n_chunks() > 1 or values.has_nulls() else values.to_numpy())
    if series.dtype.is_float() or series.dtype == pl.Null or (has_numpy_dtype and not series.has_nulls()):
        return column

    def encode() -> Labels:
        if not (values.cast(pl.Float64).abs() >= arrays.MAX_EXACT_INTEGER).any():
            return column.labels
        codes = series.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
        return arrays.encode_exact_numbers(codes, series.drop_nulls().unique().sort().to_list())

    return replace(column, encode=encode)


def _convert_arrow(name: str, array: Any) -> Column:
    """Convert through polars, except for the types that it drops or cannot import."""
    arrow_type, types = array.type, pa.types
    if _is_pandas_extension(arrow_type):
        return to_column(name, array.to_pandas())
    if types.is_dictionary(arrow_type):
        combined = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        codes, dictionary = combined.indices.cast(pa.int64()).fill_null(-1).to_numpy(), combined.dictionary
        categories = dictionary.to_pandas() if _is_pandas_extension(dictionary.type) else dictionary.to_pylist()
        return _convert_categories(codes, categories, arrow_type.ordered)
    if types.is_timestamp(arrow_type):
        return arrays.convert_timestamps(
            array.to_numpy(zero_copy_only=False),
            [arrow_type.tz],
            lambda: pc.local_timestamp(array).to_numpy(zero_copy_only=False),
        )
    if types.is_interval(arrow_type):
        raise arrays.build_type_error(name, "calendar intervals, which have no fixed length")
    is_extension = isinstance(arrow_type, pa.BaseExtensionType)
    if is_extension or types.is_decimal256(arrow_type) or types.is_run_end_encoded(arrow_type):
        return to_column(name, array.to_pylist())
    if types.is_nested(arrow_type):
        raise arrays.build_type_error(name)
    return _convert_polars(name, pl.Series(array))


def _is_pandas_extension(arrow_type: Any) -> bool:
    return getattr(arrow_type, "extension_name", "") in ("pandas.period", "pandas.interval")
