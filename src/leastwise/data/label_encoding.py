"""Encoding of Arrow and polars strings as labels with sorted levels, on all cores."""

from typing import Any

import numpy as np
lazy import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from leastwise.data.columns import Labels, build_sorted_labels, factorize_values
from leastwise.data.threads import get_cpu_count, map_reduce

MIN_PARALLEL_ROWS = 50_000
MAX_LOOP_ROWS = 200  # for which a Python loop takes less than the fixed cost of the libraries' functions


def encode_arrow_strings(values: Any) -> Labels:
    """Encode anything that `pyarrow.array` converts to strings."""
    array = pa.array(values)
    part_rows = -(-len(array) // get_cpu_count())
    parts = map_reduce(
        lambda part: [_combine_chunks(part.dictionary_encode())],
        [array.slice(start, part_rows) for start in range(0, len(array), part_rows)],
    )
    union = pa.concat_arrays([part.dictionary for part in parts]).dictionary_encode()
    order = pc.sort_indices(union.dictionary).to_numpy()  # UTF-8 bytes sort as Python's strings do
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order))
    codes, row, level = np.empty(len(array), np.intp), 0, 0
    for part in parts:
        code_map = np.append(ranks[union.indices.to_numpy()[level : level + len(part.dictionary)]], -1)
        code_map.take(part.indices.fill_null(-1).to_numpy(), out=codes[row : row + len(part)], mode="wrap")
        row, level = row + len(part), level + len(part.dictionary)
    return Labels(codes, tuple(union.dictionary.take(order).to_pylist()))


def _combine_chunks(array: Any) -> Any:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def encode_polars_strings(series: Any) -> Labels:
    """Encode a String series."""
    if len(series) <= MAX_LOOP_ROWS:
        return build_sorted_labels(np.arange(len(series)), series.to_list())
    if len(series) < MIN_PARALLEL_ROWS:
        return encode_polars_enum(series.cast(pl.Enum(series.unique().drop_nulls().sort())))
    query = series.to_frame().lazy()  # only the streaming engine divides one column among threads
    levels = query.unique().collect(engine="streaming").to_series().drop_nulls().sort()
    return encode_polars_enum(query.cast(pl.Enum(levels)).collect(engine="streaming").to_series())


def encode_polars_categories(series: Any) -> Labels:
    """Encode a Categorical series from its integer codes, whose order has no meaning."""
    if len(series) <= MAX_LOOP_ROWS:
        return encode_polars_strings(series)
    physical_codes, codes = factorize_values(_get_physical_codes(series))
    is_level = physical_codes >= 0
    names = pl.Series(physical_codes[is_level]).cast(series.to_physical().dtype).cat.to(series.dtype).cast(pl.String)
    ranks = np.full(len(physical_codes), -1, np.intp)
    ranks[is_level] = names.rank("ordinal").to_numpy() - 1
    return Labels(ranks[codes], tuple(names.sort().to_list()))


def encode_polars_enum(series: Any) -> Labels:
    return Labels(_get_physical_codes(series), tuple(series.dtype.categories.to_list()))


def _get_physical_codes(series: Any) -> np.ndarray:
    physical = series.to_physical()
    return (physical.cast(pl.Int64).fill_null(-1) if physical.has_nulls() else physical).to_numpy().astype(np.intp)
