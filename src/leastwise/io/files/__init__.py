"""Read tables from files. Text passes through four stages: decoding, dialect, table region and column types."""

import os
from typing import Any

import polars as pl

from leastwise.data.progress import show_progress
from leastwise.io.files.fileset import FileSet
from leastwise.io.files.log import ReadLog
from leastwise.io.files.options import FileOptions
from leastwise.notices import Notice


def read(path: str | os.PathLike[str], **options: Any) -> pl.DataFrame:
    """Read delimited text, a workbook, Parquet, Arrow, JSON Lines, or a Stata, SPSS or SAS file into a polars frame.

    Titles, blank rows, totals and footers are skipped. Numbers may have decimal commas, thousands separators,
    currency signs and units. Ambiguous content raises `LeastwiseError`, naming the option that resolves it.

    Args:
        path: A file, a pattern such as `"sales/*.csv"`, a partitioned directory, or `"-"` for standard input.
        sheet: A sheet's name, or its number counted from 1. By default, the first visible one that holds a table.
        separator: One character, `"tab"`, or `"space"` for any run of blanks.
        quote: The character that encloses fields, or `"none"` if quotes are ordinary characters.
        decimal: The decimal mark, `"."` or `","`.
        dates: The order in a date such as 03/04/2024: `"dmy"`, `"mdy"` or `"ymd"`.
        header: The line that holds the column names, counted from 1, or 0 if there is none.
        footer: How many lines at the end are not data.
        ragged: `"skip"` leaves out rows with too many or too few fields; `"fill"` pads the short ones.
        case: `"lower"` merges levels that differ only in case; `"keep"` keeps them apart.
        missing: More missing-value codes, such as `["-999"]`; `[]` declares that there are none.
        text: Columns to keep as written, such as postcodes.
        numeric: Columns to read as numbers although they look like labels (`007`) or dates (`202101`).
        encoding: Needed only for text that is not UTF-8, UTF-16 or Windows-1252.
    """
    return read_with_notices(path, **options)[0]


@show_progress("Reading")
def read_with_notices(path: str | os.PathLike[str], **options: Any) -> tuple[pl.DataFrame, tuple[Notice, ...]]:
    """Like `read`, but also return the notices of what was skipped or interpreted."""
    files, log = FileSet(path, FileOptions(**options)), ReadLog()
    return files.read_all(log).parse_columns(dict.fromkeys(files.names), log), log.notices
