"""Recognise a file's format from its first bytes, and open its reader."""

import re
from collections.abc import Callable
from functools import partial

import polars as pl

from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.decoding import read_blocks, read_bytes
from leastwise.io.files.log import ReadLog
from leastwise.io.files.options import FileOptions
from leastwise.io.files.paths import Origin
from leastwise.io.files.reader import FrameReader, Reader
from leastwise.io.files.sniffing import open_delimited
from leastwise.io.files.statistical import read_statistical
lazy from leastwise.io.files.columnar import open_columnar
lazy from leastwise.io.files.workbook import open_workbook

_BOM = rb"(?:\xef\xbb\xbf)?"
_WORKBOOK = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
_UNSUPPORTED_FORMATS = {
    _BOM + rb'\s*(?:\[\s*\{|\{\s*\n)\s*"': "JSON that is not JSON Lines",
    _BOM + rb"\s*<(?i:!DOCTYPE|html|table|\?xml)": "HTML or XML",
    rb"X\n\0\0|RDX[23]\n": "R's own format",
}


def _read_json_lines(origin: Origin, options: FileOptions, log: ReadLog) -> pl.DataFrame:
    content = b"".join(block for block, _ in read_blocks(origin, 1 << 24, options.encoding))
    if b"NaN" in content:  # Python's json module writes it, although JSON has no such value
        content = re.sub(rb'("(?:[^"\\]|\\.)*")|NaN', lambda match: match[1] or b"null", content)
    return pl.read_ndjson(content.removeprefix("\ufeff".encode()), infer_schema_length=None)


def _read_arrow_stream(origin: Origin, options: FileOptions, log: ReadLog) -> pl.DataFrame:
    return pl.read_ipc_stream(read_bytes(origin))


_FRAME_FORMATS: dict[bytes, Callable[[Origin, FileOptions, ReadLog], pl.DataFrame]] = {
    _BOM + rb'\s*\{\s*"': _read_json_lines,
    rb"\xff\xff\xff\xff": _read_arrow_stream,
    rb"<stata_dta>|[h-s][\x01\x02]\x01\0": partial(read_statistical, extension="dta"),
    rb"\$FL[23]@": partial(read_statistical, extension="sav"),
    rb"(?s).{40}ASCII SPSS PORT FILE": partial(read_statistical, extension="por"),
    rb"\0{12}\xc2\xea": partial(read_statistical, extension="sas7bdat"),
    rb"HEADER RECORD\*{7}": partial(read_statistical, extension="xport"),
}


def open_reader(origin: Origin, options: FileOptions) -> Reader:
    signature = read_bytes(origin, 200)
    if re.match(_WORKBOOK, signature):
        return open_workbook(origin, options)
    if options.sheet is not None:
        raise LeastwiseError(t"It is not a workbook, so {Option('sheet', options.sheet)} does not apply.")
    if signature.startswith((b"PAR1", b"ARROW1")):
        return open_columnar(origin, options, is_parquet=signature.startswith(b"PAR1"))
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, signature):
            raise LeastwiseError(f"It holds {description}. Save the table as CSV, Excel or Parquet.")
    for pattern, read_frame in _FRAME_FORMATS.items():
        if re.match(pattern, signature):
            frame = read_frame(origin, options, log := ReadLog())
            frame = frame.with_columns(frame[name].cast(pl.String) for name in options.text if name in frame.columns)
            return FrameReader(
                names=tuple(frame.columns), options=options, log=log, data_bytes=0, row_count=frame.height, frame=frame
            )
    return open_delimited(origin, options)
