"""Open delimited text: run the dialect and header stages on its first rows, and plan the fast path."""

import re
from collections.abc import Set
from dataclasses import replace

import polars as pl

from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.cells import Conventions
from leastwise.io.files.decoding import estimate_decompressed_size, read_blocks, skip_lines
from leastwise.io.files.delimited import HEAD_BYTES, DelimitedReader
from leastwise.io.files.dialect import Dialect, detect_dialect
from leastwise.io.files.footer import find_total_column
from leastwise.io.files.header import build_unique_names, find_layout, select_columns
from leastwise.io.files.layout import RowProfile, TableLayout
from leastwise.io.files.log import ReadLog
from leastwise.io.files.numbers import find_decimal_marks
from leastwise.io.files.options import FileOptions
from leastwise.io.files.paths import Origin
from leastwise.io.files.tokens import MISSING_TOKENS, VERSION, Row

_SAMPLE_LINES = 300
_MAX_SUMMARY_ROWS = 5  # a short file's sample may end in its footer
_MAX_VERSION_COUNT = 30
_BINARY = re.compile(rb"[\x01-\x08\x0e-\x19]|\0[^\0]\0")  # a run of NULs only pads a field
_ARFF_DATA = re.compile(rb"(?ims)^\s*@relation\s.*?^\s*@data\b[^\n]*\n?")
_ARFF_ATTRIBUTE = re.compile(r"""(?im)^\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))\s*(\{|\w+)""")
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,17})")
_FLOAT = re.compile(r"[-+]?(?:[0-9]{1,18}|[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_INTEGER_OR_THOUSANDS = re.compile(r"[-+]?(?:[1-9][0-9]{0,2}\.[0-9]{3}|[0-9]+)")


def open_delimited(origin: Origin, options: FileOptions) -> DelimitedReader:
    head, _ = next(read_blocks(origin, HEAD_BYTES, options.encoding))
    if len(_BINARY.findall(head[:4096])) > len(head[:4096]) / 50:
        raise LeastwiseError(
            t"It is not a table in a supported format. For text in another encoding, pass, say, "
            t"{Option('encoding', 'utf-16-le')}."
        )
    log, arff = ReadLog(), _ARFF_DATA.search(head) if b"@" in head else None
    data_start = arff.end() if arff else 0
    body = head[data_start:]
    lines = _sample_lines(body, options)
    if arff:
        names, options = _parse_arff_header(arff[0].decode(), body, options)
    dialect = detect_dialect(lines[max((options.header or 0) - 1, 0) :], options)
    rows, line_offsets = dialect.split_rows(lines)
    if arff:
        profile = RowProfile.from_rows(rows, len(names))
        layout = TableLayout(profile, build_unique_names(names, log), 0, comment_prefix="%")
    else:
        is_spaced = [dialect.separator.encode() + b" " in lines[offset] for offset in line_offsets[:-1]]
        layout = find_layout(
            rows,
            options,
            log,
            may_have_row_names=dialect.separator != "," or head.startswith(b'"'),
            prose_rows=[index for index, flag in enumerate(is_spaced) if flag and dialect.separator == ","],
        )
    sample = [row for row in rows[layout.start :] if len(row) == len(layout.names) and any(row)]
    total_sample = _extend_to_first_total(sample, body, len(lines), dialect)
    layout = find_total_column(layout, total_sample, options, log)
    data_rows = sample[:-_MAX_SUMMARY_ROWS] or sample[:1]
    columns = dict(zip(layout.names, map(set, zip(*data_rows, strict=True)), strict=False))
    dtypes = {name: _infer_plain_dtype(cells - MISSING_TOKENS, options) for name, cells in columns.items()}
    plain_dtypes = {name: dtype for name, dtype in dtypes.items() if dtype and name not in options.text}
    null_tokens = {cell for name in plain_dtypes for cell in columns[name] & MISSING_TOKENS if cell}
    decimal_marks = find_decimal_marks(map(set, zip(*sample, strict=True)), dialect.separator)
    data_bytes, sample_text = estimate_decompressed_size(origin), b"".join(lines[line_offsets[layout.start] :])
    return DelimitedReader(
        names=select_columns(layout, sample, log),
        options=options,
        log=log,
        data_bytes=data_bytes,
        row_count=data_bytes * len(sample) // max(len(sample_text), 1),
        conventions=Conventions(dialect.separator, decimal_marks),
        origin=origin,
        dialect=dialect,
        layout=layout,
        preamble_line_count=len(head[:data_start].splitlines()) + line_offsets[layout.start],
        plain_dtypes=plain_dtypes,
        null_tokens=() if options.text else tuple(sorted(null_tokens)),
        version_columns=frozenset(name for name in plain_dtypes if _may_be_versions(columns[name] - MISSING_TOKENS)),
        quotes_only_text=dialect.quote == '"' and _quotes_only_text(sample_text),
    )


def _sample_lines(text: bytes, options: FileOptions) -> list[bytes]:
    """Return the leading comments, without any unpaired quote, and the first lines after them."""
    end = comments.end() if (comments := re.match(rb"(?:#[^\r\n]*(?:\r\n?|\n))+", text)) else 0
    lines = [line.replace(b'"', b"") if line.count(b'"') % 2 else line for line in text[:end].splitlines(keepends=True)]
    text = text[end:]
    return lines + text[: skip_lines(text, _SAMPLE_LINES + (options.header or 0))].splitlines(keepends=True)


def _extend_to_first_total(sample: list[Row], body: bytes, line_count: int, dialect: Dialect) -> list[Row]:
    """Extend `sample`, from the first `line_count` lines of `body`, past the first later line that may be a total."""
    rest = body[skip_lines(body, line_count) :]
    if not sample or (position := rest.lower().find(b"total")) < 0:
        return sample
    end = position + skip_lines(rest[position:], _SAMPLE_LINES)
    rows = dialect.split_rows(rest[:end].splitlines(keepends=True))[0]
    return sample + [row for row in rows if len(row) == len(sample[0]) and any(row)]


def _quotes_only_text(text: bytes) -> bool:
    """Whether some fields are quoted, but a number or NA is not."""
    return b'"' in text and re.search(rb"[0-9]|NA", re.sub(rb'"[^"]*"', b"", text)) is not None


def _may_be_versions(cells: Set[str]) -> bool:
    return len(cells) <= _MAX_VERSION_COUNT and all(re.match(VERSION, cell) for cell in cells)


def _parse_arff_header(header: str, body: bytes, options: FileOptions) -> tuple[list[str], FileOptions]:
    """Return the attribute names, and the options that ARFF implies. Nominal attributes are text."""
    attributes = [("".join(name), kind.lower()) for *name, kind in _ARFF_ATTRIBUTE.findall(header)]
    if not attributes or re.search(rb"(?m)^\s*\{", body):
        raise LeastwiseError("It is sparse ARFF, or declares no attributes. Save it as dense ARFF or CSV.")
    labels = [name for name, kind in attributes if kind in ("{", "string") and name not in options.numeric]
    return [name for name, _ in attributes], replace(
        options,
        separator=options.separator or ("," if b"," in body else " "),
        quote=options.quote or ("'" if re.search(rb"(?m)(?:^|,) *'", body) else '"'),
        decimal=".",
        footer=options.footer or 0,
        missing=("?", *(options.missing or ())),
        text=(*options.text, *labels),
    )


def _infer_plain_dtype(cells: Set[str], options: FileOptions) -> type[pl.DataType] | None:
    """Return the dtype with which polars can parse these cells, if their text holds nothing more than the number."""
    if not cells:
        return None
    if all(map(_INTEGER.fullmatch, cells)):
        return pl.Int64
    if options.decimal == "," or not all(map(_FLOAT.fullmatch, cells)) or all(map(str.isdecimal, cells)):
        return None
    may_be_thousands = not options.decimal and all(map(_INTEGER_OR_THOUSANDS.fullmatch, cells))
    return None if may_be_thousands else pl.Float64
