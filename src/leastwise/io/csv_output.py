"""CSV output that is escaped against spreadsheet formula injection."""

from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import polars as pl

_FORMULA_START = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_SIGNED_NUMBER = r"^ *[+-][$€£]?[\d.,' ]*([eE][+-]?\d+)? ?[%$€£]?$"  # or a lone dash, which is harmless too
_CONTROL_CHARACTERS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"


def write_csv(batches: Iterable[tuple[pl.DataFrame, Mapping[str, Any]]], file: BinaryIO) -> None:
    """Write each batch with its added columns. An added name that collides gets a trailing underscore."""
    for batch_index, (frame, added_columns) in enumerate(batches):
        for name, values in added_columns.items():
            while name in frame.columns:
                name += "_"
            frame = frame.with_columns(pl.Series(name, values, nan_to_null=True))
        if batch_index == 0:
            header = pl.DataFrame([frame.columns], orient="row")
            _escape_cells(header, file.isatty()).write_csv(file, include_header=False)
        _escape_cells(frame, file.isatty()).write_csv(file, include_header=False)


def _escape_cells(frame: pl.DataFrame, is_terminal: bool) -> pl.DataFrame:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate; on a terminal, mask control characters."""
    columns = []
    for column in frame:
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
            column = pl.Series(
                column.name, [None if value is None else str(value) for value in column.to_list()], pl.String
            )
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            text = column.cast(pl.String).replace("", None)  # or it would be written as a pair of quotes
            text = text.str.replace_all(_CONTROL_CHARACTERS, "\ufffd") if is_terminal else text
            is_non_numeric = text.cast(pl.Float64, strict=False).is_finite().fill_null(False).not_()
            non_numeric = text.filter(is_non_numeric)
            is_formula = non_numeric.str.contains(_FORMULA_START) & ~non_numeric.str.contains(_SIGNED_NUMBER)
            column = text.scatter(is_non_numeric.arg_true().filter(is_formula), "'" + non_numeric.filter(is_formula))
        columns.append(column)
    return pl.DataFrame(columns)
