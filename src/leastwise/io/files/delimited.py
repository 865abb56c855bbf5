"""CSV and its relatives. Polars parses regular blocks; the `csv` module parses the others and locates their faults."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from leastwise.data.threads import map_with_prefetch
from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.decoding import TAIL_BYTES, find_record_boundary, open_binary_file, read_blocks, skip_lines
from leastwise.io.files.dialect import Dialect
from leastwise.io.files.footer import find_table_end
from leastwise.io.files.layout import MAX_TITLE_LINES, TableLayout, classify_non_data_rows, drop_non_data_rows
from leastwise.io.files.log import ReadLog
from leastwise.io.files.paths import Origin
from leastwise.io.files.reader import Reader, ReadRequest, Span
from leastwise.io.files.tokens import LINE_COLUMN, PADDING, TYPED_PREFIX, Row, is_value, normalise_cell

HEAD_BYTES = 1 << 20
_SCAN_BYTES = 1 << 16  # so that the masks of a scan stay in the CPU cache

type Schema = Mapping[str, type[pl.DataType]]


@dataclass(frozen=True, kw_only=True)
class DelimitedReader(Reader):
    origin: Origin
    dialect: Dialect
    layout: TableLayout
    preamble_line_count: int  # the lines before the first row of data
    plain_dtypes: Schema  # of the columns that start as numbers which polars can parse
    null_tokens: tuple[str, ...]  # the missing tokens in those columns
    version_columns: frozenset[str]  # those that could continue 3.9, 3.10
    quotes_only_text: bool  # then a quoted "NA" is text

    def read_frames(self, request: ReadRequest, log: ReadLog) -> Iterator[pl.DataFrame]:
        span = request.span
        line = span.first_line if span else self.preamble_line_count + 1
        blocks = iter([self._read_span(span)]) if span else self._read_body(request.batch_bytes, log)
        map_blocks = map_with_prefetch if self.data_bytes > HEAD_BYTES and not span else map
        for result in map_blocks(partial(self._parse_typed, request), blocks):
            if isinstance(result, bytes):
                frame, line_count = self._parse_text(result, line, log)
                frame = frame.select(LINE_COLUMN, *map(pl.selectors.by_name, request.columns))
            else:
                frame, line_count = result.with_row_index(LINE_COLUMN, line), result.height
            line += line_count
            yield frame

    def list_spans(self, request: ReadRequest, log: ReadLog) -> list[Span] | None:
        spans, line = [], self.preamble_line_count + 1
        start = skip_lines(self._read_span(Span(0, HEAD_BYTES, 1)), self.preamble_line_count)
        for block in self._read_body(request.batch_bytes, log):
            spans.append(Span(start, len(block), line))
            if self._read_span(spans[-1]) != block:  # compressed, or not UTF-8
                return None
            start, line = start + len(block), line + (block.count(b"\n") or block.count(b"\r"))
        return spans

    def _read_span(self, span: Span) -> bytes:
        with open_binary_file(self.origin) as file:
            file.seek(span.start)
            return file.read(span.length)

    def _read_body(self, size: int, log: ReadLog) -> Iterator[bytes]:
        """Yield the blocks between the header and the footer."""
        remaining_lines = self.preamble_line_count
        blocks = read_blocks(self.origin, size, self.options.encoding, self.dialect.quote.encode())
        for index, (block, is_last) in enumerate(blocks):
            if remaining_lines:
                end = skip_lines(block, remaining_lines)
                block, remaining_lines = block[end:], remaining_lines - len(block[:end].splitlines())
            if block := self._strip_footer(block, log, is_first=not index) if is_last else block:
                yield block

    def _strip_footer(self, block: bytes, log: ReadLog, *, is_first: bool) -> bytes:
        tail_bytes = max(TAIL_BYTES, 1024 * (self.options.footer or 0))
        start = find_record_boundary(block, max(len(block) - tail_bytes, 0), self.dialect.quote.encode())
        lines = block[start:].splitlines(keepends=True)
        try:
            rows, line_offsets = self.dialect.split_rows(lines, strict=True)
        except LeastwiseError:
            return block  # reported with its line number when the block is parsed
        end = find_table_end(rows, self.layout, self.options, log, is_whole=is_first and not start)
        return block[: start + sum(map(len, lines[: line_offsets[end]]))]

    def _parse_typed(self, request: ReadRequest, block: bytes) -> pl.DataFrame | bytes:
        """The fast path, which needs no line numbers and so can run ahead. An irregular block is returned as bytes."""
        if b"\n" not in block:
            block = block.replace(b"\r", b"\n")
        if self.dialect.separator == " " and b'"' not in block and _has_irregular_blanks(block):
            block = b"".join([b" ".join(line.split()) + b"\n" for line in block.splitlines()])
        if self.quotes_only_text and b"N" in block:  # a far quicker search than the replacement's
            block = block.replace(b'"NA"', f'"{TYPED_PREFIX}NA"'.encode())
        text_columns = self.version_columns | request.text_columns if request.detect_labels else request.text_columns
        dtypes = {name: dtype for name, dtype in self.plain_dtypes.items() if name not in text_columns}
        if request.detect_labels and pl.Int64 in dtypes.values() and self._has_zero_padding(block):
            dtypes = {name: dtype for name, dtype in dtypes.items() if dtype != pl.Int64}
        frame = self._parse_regular(block, request.columns, dtypes) if self.layout.total_column is None else None
        if frame is None or self._may_hold_non_data_rows(frame, block):
            return block
        frame = frame if self.layout.names[-1] in request.columns else frame.drop(pl.selectors.last())
        return frame.rechunk() if request.is_reused else frame

    def _has_zero_padding(self, block: bytes) -> bool:
        """Whether a field starts with a zero and another digit. A regular expression takes ten times as long."""
        codes, separator = np.frombuffer(block, np.uint8), ord(self.dialect.separator)
        for start in range(0, len(codes), _SCAN_BYTES):
            chunk = codes[start : start + _SCAN_BYTES + 2]
            previous, first, second = chunk[:-2], chunk[1:-1], chunk[2:]
            is_field_start = (previous == separator) | (previous == ord("\n")) | (previous == ord('"'))
            if (is_field_start & (first == ord("0")) & (second - ord("0") < 10)).any():  # uint8 wraps below "0"
                return True
        return bool(re.match(rb"0[0-9]", block))

    def _may_hold_non_data_rows(self, frame: pl.DataFrame, block: bytes) -> bool:
        """A numeric column without nulls excludes them all, except comments and a header of numbers."""
        prefix = self.layout.comment_prefix.encode()
        may_start_with_text = frame.schema.get(self.layout.names[0], pl.String) == pl.String
        if may_start_with_text and prefix in block and (block.startswith(prefix) or b"\n" + prefix in block):
            return True
        for header in self.layout.header_rows:
            if any(map(is_value, header)) and self.dialect.separator.join(header).encode() in block:
                return True
        if any(column.dtype != pl.String and not column.has_nulls() for column in frame):
            return False
        header_cells = ["", *(cell for row in self.layout.header_rows for cell in row)]
        masks = (
            column.is_null() | column.str.strip_chars(PADDING).is_in(header_cells)
            if column.dtype == pl.String
            else column.is_null()
            for column in frame
        )
        return bool(pl.select(pl.all_horizontal(map(pl.lit, masks)).any()).item())

    def _parse_text(self, block: bytes, first_line: int, log: ReadLog) -> tuple[pl.DataFrame, int]:
        """Return the block's rows of data as text with line numbers, and its line count."""
        if (frame := self._parse_regular(block, self.layout.names, {})) is not None:
            frame, line_count = frame.rechunk().with_row_index(LINE_COLUMN, first_line), frame.height
        else:
            lines = block.splitlines(keepends=True)
            frame, line_count = self._parse_irregular(lines, first_line, log), len(lines)
        return drop_non_data_rows(frame, self.layout, log), line_count

    def _parse_regular(self, block: bytes, columns: Sequence[str], dtypes: Schema) -> pl.DataFrame | None:
        """Return `columns` and the last column if every line is one full row; None where polars would pad or merge."""
        names, separator, quote = self.layout.names, self.dialect.separator.encode(), self.dialect.quote.encode()
        has_quotes = bool(quote) and quote in block
        if (has_quotes and separator + b" " + quote in block) or (separator == b" " and _has_irregular_blanks(block)):
            return None
        # The last field reveals rows that are too short, and makes polars check for rows that are too long.
        selected, block = {*columns, names[-1]}, self.dialect.unescape_quotes(block)
        try:
            frame = pl.read_csv(
                block,
                has_header=False,
                encoding="utf8-lossy",  # the block is valid already, and this skips a second validation
                separator=self.dialect.separator,
                quote_char=self.dialect.quote if has_quotes else None,
                schema={str(index): dtypes.get(name, pl.String) for index, name in enumerate(names)},
                columns=[index for index, name in enumerate(names) if name in selected],
                null_values=list(self.null_tokens) if dtypes and self.null_tokens else None,
            )
        except pl.exceptions.PolarsError:
            return None
        frame.columns = [names[int(index)] for index in frame.columns]
        if has_quotes and block.count(b"\n") + (not block.endswith(b"\n")) != frame.height:
            return None
        if frame[names[-1]].has_nulls():
            unquoted = b"".join(block.split(quote)[::2]) if has_quotes else block
            if unquoted.count(separator) != frame.height * (len(names) - 1):
                return None
        return frame

    def _parse_irregular(self, lines: list[bytes], first_line: int, log: ReadLog) -> pl.DataFrame:
        names, rows, start = self.layout.names, {}, 0
        for row, end in self.dialect.split_records(lines, first_line):
            if end > start + 1 and not self.options.quote:
                self._reject_merged_rows(lines[start:end], first_line + start)
            rows[first_line + start], start = row, end
        ragged_lines = [line for line, row in rows.items() if len(row) != len(names)]
        remark_lines = [line for line in ragged_lines if rows[line] and not is_value(rows[line][0].strip(PADDING))]
        context = {line + offset for line in remark_lines for offset in range(MAX_TITLE_LINES + 1)} & rows.keys()
        reasons = classify_non_data_rows({n: list(map(normalise_cell, rows[n])) for n in sorted(context)}, self.layout)
        for line in ragged_lines:
            if reasons.get(line, "blank") != "blank":
                log.add_skipped_lines(reasons[line], line)
                del rows[line]
            elif (fitted := self._fit_width(rows[line], line)) is None:
                log.add_skipped_lines("ragged", line)
                del rows[line]
            else:
                rows[line] = fitted
        frame = pl.DataFrame(list(rows.values()), dict.fromkeys(names, pl.String), orient="row")
        return frame.with_columns(pl.Series(LINE_COLUMN, list(rows), pl.get_index_type()))

    def _reject_merged_rows(self, lines: list[bytes], first_line: int) -> None:
        """Raise if a quoted field spans lines that are rows of data by themselves."""
        profile = self.layout.profile
        rows = Dialect(self.dialect.separator, quote="").split_rows(lines)[0]
        is_data = [len(row) >= profile.width and profile.is_data_row(row) for row in rows]
        value_count = sum(profile.count_matches(row)[0] for row in rows)
        if is_data[0] and any(is_data[1:]) and value_count > len(profile.value_classes):
            raise LeastwiseError(
                t"A quote on line {first_line:,} would merge {len(lines):,} lines that look like separate rows. Pass "
                t"{Option('quote', 'none')} if they are, or {Option('quote', self.dialect.quote)} if they are one row."
            )

    def _fit_width(self, row: Row, line: int) -> Row | None:
        """Trim or pad a row's empty fields. Return None if the row is to be skipped."""
        names = self.layout.names
        while row and not row[-1].strip(PADDING) and (len(row) > len(names) or len(row) == 1):
            row = row[:-1]
        is_complete = not row or (len(row) <= len(names) and self.layout.unnamed.issuperset(names[len(row) :]))
        if is_complete or (len(row) < len(names) and self.options.ragged == "fill"):
            return row + [""] * (len(names) - len(row))
        if self.options.ragged == "skip":
            return None
        remedy = (
            t"Put quotes around a value that holds the separator"
            if len(row) > len(names)
            else t"Pass {Option('ragged', 'fill')} if its last fields are just missing"
        )
        raise LeastwiseError(
            t"Line {line:,} has {len(row)} field{'s' * (len(row) > 1)}, but the header has {len(names)}. "
            t"{remedy}, or pass {Option('ragged', 'skip')} to leave such lines out."
        )


def _has_irregular_blanks(block: bytes) -> bool:
    """Whether blanks do more than separate the fields singly."""
    return block.startswith(b" ") or any(blanks in block for blanks in (b"  ", b"\t", b"\n ", b" \n", b" \r"))
