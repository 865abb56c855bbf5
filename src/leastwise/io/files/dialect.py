"""Stage 2: the separator and quoting of delimited text, and a tokenizer that locates faults."""

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile

from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.options import FileOptions
from leastwise.io.files.tokens import Row, is_value, normalise_cell

RULE_LINE = r"[-=+|: ]*[-=]{3}[-=+|: ]*\s*"
_SEPARATORS = "\t;|, "
_MAX_FIELD_LENGTH = 2**31 - 1
_FIELD_LIMIT_LOCK = threading.Lock()


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'  # empty if quotes are ordinary characters
    has_backslash_escapes: bool = False  # as R's write.table writes a quote within a field

    def unescape_quotes(self, text: bytes) -> bytes:
        """Rewrite escaped quotes as RFC 4180 does."""
        quote = self.quote.encode()
        return text.replace(b"\\" + quote, 2 * quote) if self.has_backslash_escapes and quote else text

    def split_records(
        self, lines: Sequence[bytes], first_line: int = 1, *, strict: bool = True
    ) -> list[tuple[Row, int]]:
        """Return each record's fields, with the number of lines consumed so far."""
        texts = (self.unescape_quotes(line).decode().removeprefix("\ufeff") for line in lines)
        if self.separator == " ":
            texts = (text.replace("\t", " ").strip() + "\n" for text in texts)
        elif self.quote:
            padded_quote = re.compile(rf"({self.quote}+) +(?={re.escape(self.separator)}|\r|$)")
            texts = (padded_quote.sub(_strip_padding, text) if f"{self.quote} " in text else text for text in texts)
        reader = csv.reader(
            texts, delimiter=self.separator, quotechar=self.quote or None, skipinitialspace=True, strict=strict
        )
        records: list[tuple[Row, int]] = []
        try:
            with _allow_long_fields():
                for row in reader:
                    records.append((row, reader.line_num))
        except csv.Error as error:
            line_count = records[-1][1] if records else 0
            raise LeastwiseError(
                t"Line {first_line + line_count:,} has a quote that is not closed where its field ends ({error}). "
                t"Double each quote inside a quoted field, or pass {Option('quote', 'none')}."
            ) from None
        return records

    def split_rows(self, lines: Sequence[bytes], *, strict: bool = False) -> tuple[list[Row], list[int]]:
        """Return the records with normalised cells, and the number of lines before each record and after the last."""
        records = self.split_records(lines, strict=strict)
        return [list(map(normalise_cell, row)) for row, _ in records], [0, *(count for _, count in records)]


def _strip_padding(match: re.Match[str]) -> str:
    """Remove the blanks after a closing quote, but not those after a doubled quote within a field."""
    is_field_start = match.start() == 0 or match.string[match.start() - 1] in _SEPARATORS.strip(" ")
    return match[1] if (len(match[1]) + is_field_start) % 2 else match[0]


@contextmanager
def _allow_long_fields() -> Iterator[None]:
    """RFC 4180 has no limit on a field's length. The `csv` module's limit is process-wide, so it is restored."""
    with _FIELD_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(_MAX_FIELD_LENGTH)
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


def find_modal_width(rows: Sequence[Row]) -> int:
    """Return the field count that accounts for the most cells."""
    counts = Counter(len(row) for row in rows if any(row))
    return max(counts, key=lambda width: (counts[width] - 1) * min(width, 4), default=0)


def detect_dialect(lines: Sequence[bytes], options: FileOptions) -> Dialect:
    """Infer the dialect from the first lines of a table."""
    quote = "" if options.quote == "none" else options.quote or '"'
    dialect = Dialect(options.separator or _detect_separator(lines, quote), quote)
    if not quote or not any(quote.encode() in line for line in lines):
        return dialect
    # A tab-separated file need not quote at all: then every line is a full row, whatever quotes it holds.
    unquoted = replace(dialect, quote="")
    may_be_unquoted = dialect.separator == "\t" and not options.quote
    if may_be_unquoted:
        rows = unquoted.split_rows(lines)[0]
        may_be_unquoted = {len(row) for row in rows if quote in "".join(row)} == {max(map(len, rows))}
    escaped = replace(dialect, has_backslash_escapes=True)
    for candidate in (escaped, dialect) if dialect.separator == " " else (dialect, escaped):
        with suppress(LeastwiseError):
            if len(candidate.split_records(lines)) == len(lines) or not may_be_unquoted:
                return candidate
    return unquoted if may_be_unquoted else dialect


def _detect_separator(lines: Sequence[bytes], quote: str) -> str:
    """Return the separator that gives rows of one width, with the most values, under a row of names."""
    if declared := re.fullmatch(rb'(?:\xef\xbb\xbf)?"?sep=([ !#-~\t])"?\s*', lines[0] if lines else b""):
        return declared[1].decode()
    lines = [line for line in lines if not re.fullmatch(RULE_LINE.encode(), line)]
    comment_count = sum(1 for _ in takewhile(lambda line: line.startswith(b"#"), lines[:-1]))
    lines, scores = lines[max(comment_count - 1, 0) :], {}  # the last comment may be the header
    for separator in _SEPARATORS:
        if not any(separator.encode() in line for line in lines):
            continue
        rows = [row for row in Dialect(separator, quote).split_rows(lines)[0] if any(row)]
        if (width := find_modal_width(rows)) < 2:
            continue
        full_rows = [row for row in rows if len(row) == width]
        share, last_rows = len(full_rows) / len(rows), full_rows[-20:]
        cells = (cell for row in last_rows for cell in row)
        value_count = sum(is_value(cell) and not re.search(r"\d [^ ]{1,2}$|,$", cell) for cell in cells)
        wide_rows = [row for row in rows[:100] if len(row) >= max(width - 1, 2)]
        has_names = any(not any(map(is_value, row)) for row in wide_rows)
        if share == 1 and has_names and separator == "\t":  # a field may hold blanks or commas, but rarely tabs
            return separator
        # Under a single name, commas are decimal marks and blanks separate words, unless R wrote row names.
        is_one_column = len(rows) > 1 and len(rows[0]) == 1 and not (has_names and value_count) and separator in ", "
        is_numbered = len(rows) > 2 and all(row[0] == str(number) for number, row in enumerate(rows[1:], 1))
        if not is_one_column or (separator == " " and (is_numbered or re.match(rb'"[^"]*" \S', lines[-1]))):
            # A separator that the header lacks is more likely to lie within a field, as in a list of tags.
            splits_header = has_names or rows[0] in wide_rows[:1]
            scores[separator] = (share > 1 / 3, splits_header, share * value_count / len(last_rows), share)
    return max(scores, key=scores.__getitem__, default="\t")
