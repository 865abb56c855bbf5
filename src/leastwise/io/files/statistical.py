"""Stata, SPSS and SAS files. pyreadstat reads declared missing values as null; value labels become levels here."""

import io
from collections import Counter
from collections.abc import Mapping
from typing import Any

import polars as pl
lazy import pyreadstat

from leastwise.errors import LeastwiseError
from leastwise.io.files.decoding import read_bytes
from leastwise.io.files.log import ReadLog
from leastwise.io.files.options import FileOptions
from leastwise.io.files.paths import Origin


def read_statistical(origin: Origin, options: FileOptions, log: ReadLog, *, extension: str) -> pl.DataFrame:
    """Read a file of type `extension`: dta, sav, por, sas7bdat or xport."""
    try:
        read = getattr(pyreadstat, f"read_{extension}")
    except ImportError:
        raise LeastwiseError(
            "Stata, SPSS and SAS files need pyreadstat. Install it with: pip install 'leastwise[readstat]'."
        ) from None
    arguments = {} if extension == "por" else {"encoding": options.encoding}
    try:
        frame, metadata = read(io.BytesIO(read_bytes(origin)), output_format="polars", **arguments)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        raise LeastwiseError(f"It is not a readable Stata, SPSS or SAS file: {error}.") from None
    columns = []
    for values in frame:
        if values.dtype == pl.String:
            values = values.replace("", None)  # these formats have no other missing text
        labels = metadata.variable_value_labels.get(values.name)
        has_labels = labels and values.name not in options.numeric and not values.dtype.is_temporal()
        columns.append(_apply_value_labels(values, labels, options, log) if has_labels else values)
    return pl.DataFrame(columns)


def _apply_value_labels(values: pl.Series, labels: Mapping[Any, str], options: FileOptions, log: ReadLog) -> pl.Series:
    """Return levels in code order if every value has a label. Otherwise the labels only annotate a scale."""
    missing = options.missing or ()
    codes = [code for code in values.unique().drop_nulls().sort() if _format_code(code) not in missing]
    if not all(code in labels for code in codes):
        if labelled := tuple(f"{_format_code(code)} = {labels[code]}" for code in codes if code in labels):
            log.add_notice("value_labels_ignored", column=values.name, labels=labelled)
        return values
    counts = Counter(labels[code] for code in codes)
    levels = {
        code: labels[code] if counts[labels[code]] == 1 else f"{labels[code]} ({_format_code(code)})"
        for code in codes
        if labels[code] not in missing
    }
    return values.replace_strict(levels, default=None, return_dtype=pl.Enum(list(levels.values())))


def _format_code(code: object) -> str:
    return str(code).removesuffix(".0")
