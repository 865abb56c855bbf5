"""Spreadsheets. A sheet is loaded as text to find the table, and stored numbers then replace their text."""

import io
import re
import zipfile

import polars as pl
lazy import fastexcel

from leastwise.errors import LeastwiseError, suggest_name
from leastwise.io.files.batches import format_as_text
from leastwise.io.files.cells import Conventions, set_null
from leastwise.io.files.decoding import read_bytes
from leastwise.io.files.footer import find_table_end, find_total_column
from leastwise.io.files.header import find_layout, select_columns
from leastwise.io.files.layout import TOTAL_LABEL, drop_non_data_rows
from leastwise.io.files.log import ReadLog
from leastwise.io.files.numbers import find_decimal_marks
from leastwise.io.files.options import FileOptions
from leastwise.io.files.paths import Origin
from leastwise.io.files.reader import FrameReader
from leastwise.io.files.tokens import LINE_COLUMN, MISSING_TOKENS, PLACEHOLDER, Row, is_value, normalise_cell

_EDGE_ROWS = 1000
_MAX_GROUP_ROWS = 20_000  # before the first subtotal
_PREVIEW_ROWS = 50
_DURATION = r"^(?:1899|190[0-6])-\d\d-\d\d \d\d:"  # fastexcel shows a duration as a date near the workbook's epoch


def open_workbook(origin: Origin, options: FileOptions) -> FrameReader:
    """Read the chosen sheet, or else the first visible one that holds a table."""
    content = read_bytes(origin)
    try:
        try:
            return _read_sheet(content, options)
        except fastexcel.CalamineError as error:
            if "Unsupported cell error value" not in str(error):
                raise
            return _read_sheet(_replace_error_values(content), options)
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        reason = str(error).splitlines()[0]
        raise LeastwiseError(f"It is not a readable workbook: {reason}. If it is a zip archive, unpack it.") from None


def _replace_error_values(content: bytes) -> bytes:
    """Rewrite errors such as #SPILL!, for which fastexcel rejects the whole sheet, as #N/A."""
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(rb"(<(?:\w+:)?v>)#[A-Z_]+[!?]?(?=</)", rb"\1#N/A", source.read(name)))
    return buffer.getvalue()


def _read_sheet(content: bytes, options: FileOptions) -> FrameReader:
    book, log = fastexcel.read_excel(content), ReadLog()
    sheet = _choose_sheet(book, options.sheet, log)
    text = _load_cells(book, sheet, "string")
    layout = find_layout(_to_rows(text.head(_EDGE_ROWS + (options.header or 0))), options, log)
    tail_start = max(layout.start, text.height - _EDGE_ROWS - (options.footer or 0))
    is_total = pl.any_horizontal(pl.all().str.contains(TOTAL_LABEL))
    first_total = text.slice(layout.start, _MAX_GROUP_ROWS).select(is_total).to_series().index_of(True) or 0
    sample = [row for row in _to_rows(text.slice(layout.start, first_total + _EDGE_ROWS)) if any(row)]
    layout = find_total_column(layout, sample, options, log)
    end = tail_start + find_table_end(
        _to_rows(text[tail_start:]), layout, options, log, is_whole=tail_start == layout.start
    )
    text.columns = list(layout.names)
    text = drop_non_data_rows(text.with_row_index(LINE_COLUMN, 1)[layout.start : end], layout, log)
    lines = text.drop_in_place(LINE_COLUMN)
    names = select_columns(layout, _to_rows(text.head(_EDGE_ROWS)), log)

    # fastexcel casts a stored number to a boolean, but not text that looks like one.
    numbers, booleans = (_load_cells(book, sheet, dtype)[lines - 1] for dtype in ("float", "boolean"))
    columns = []
    for index, column in enumerate(text):
        if column.str.contains(_DURATION).any() and (column.str.contains(_DURATION) | _is_missing(column)).all():
            columns.append(_load_cells(book, sheet, "duration")[lines - 1][:, index].alias(column.name))
            continue
        is_number = booleans[:, index].is_not_null() & column.cast(pl.Float64, strict=False).is_not_null()
        columns.append(_merge_stored_numbers(column, set_null(numbers[:, index], ~is_number), options))
    written = [
        set(map(normalise_cell, column.head(_EDGE_ROWS).drop_nulls()))
        for column in columns
        if column.dtype == pl.String
    ]
    return FrameReader(
        names=names,
        options=options,
        log=log,
        data_bytes=len(content),
        row_count=text.height,
        conventions=Conventions("", find_decimal_marks(written, "")),
        frame=pl.DataFrame([lines, *columns]),
    )


def _choose_sheet(book: fastexcel.ExcelReader, sheet: str | int | None, log: ReadLog) -> str:
    names = book.sheet_names
    if str(sheet) in names and sheet is not None:
        return str(sheet)
    if str(sheet).isdecimal() and 1 <= int(str(sheet)) <= len(names):
        return names[int(str(sheet)) - 1]
    if sheet is not None or not names:
        raise LeastwiseError(f"It has no sheet {sheet!r}; they are counted from 1. {suggest_name(str(sheet), names)}")
    if len(names) == 1:
        return names[0]
    previews = [book.load_sheet(name, header_row=None, n_rows=_PREVIEW_ROWS, dtypes="string") for name in names]
    previews = [preview for preview in previews if preview.visible == "visible" and preview.height] or previews[:1]
    row_counts = {
        preview.name: sum(sum(map(bool, row)) > 1 and any(map(is_value, row)) for row in _to_rows(preview.to_polars()))
        for preview in previews
    }
    chosen = next(name for name, count in row_counts.items() if 4 * count >= max(row_counts.values()))
    if others := [name for name in row_counts if name != chosen]:
        log.add_notice("sheet_chosen", sheet=chosen, other=others[0])
    return chosen


def _load_cells(book: fastexcel.ExcelReader, sheet: str, dtype: fastexcel.DType) -> pl.DataFrame:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()


def _to_rows(frame: pl.DataFrame) -> list[Row]:
    return [[normalise_cell(cell or "") for cell in row] for row in frame.iter_rows()]


def _is_missing(text: pl.Series) -> pl.Series:
    return text.is_null() | text.is_in(list(MISSING_TOKENS)) | text.str.contains(PLACEHOLDER)


def _merge_stored_numbers(text: pl.Series, numbers: pl.Series, options: FileOptions) -> pl.Series:
    """Return numbers if every cell stores one, and otherwise text. fastexcel's own text for a number is rounded."""
    if numbers.count() and (numbers.is_not_null() | _is_missing(text)).all() and text.name not in options.text:
        is_integer = (numbers == numbers.floor()) & (numbers.abs() < 2**53)
        return (numbers.cast(pl.Int64) if is_integer.all() else numbers).alias(text.name)
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")  # fastexcel gives every date a time
    return format_as_text(numbers).fill_null(text).alias(text.name)
