"""Stage 3, the table region: its columns, and which rows between its first and last are not data."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.log import ReadLog
from leastwise.io.files.tokens import (
    LINE_COLUMN,
    MISSING_TOKENS,
    PADDING,
    Row,
    TokenClass,
    classify_token,
    is_value,
    is_word,
    normalise_cell,
)

SUM_LABEL = (
    r"(?:grand |sub-? ?|overall )?(?:totals?|totale|totaal|totaux|sum|summe|somme|suma|gesamt|insgesamt|合计|合計)"
)
TOTAL_LABEL = rf"(?i)^\s*(?:{SUM_LABEL}(?: ?\(.*\)| general| général)?|.+ (?:sub)?total):?\s*$"
MAX_TITLE_LINES = 3


@dataclass(frozen=True)
class RowProfile:
    """The shape of a row of data, against which every other row is classified."""

    width: int
    value_classes: Mapping[int, TokenClass]  # of the columns that hold numbers or dates, by index
    has_prefixed_labels: bool = False  # whether every row starts as a comment does

    @classmethod
    def from_rows(cls, rows: Sequence[Row], width: int) -> RowProfile:
        """Take each column's majority class. Rows with gaps and no value, such as a legend's, have no vote."""
        rows = [row for row in rows if len(row) == width]
        rows = [row for row in rows if any(map(is_value, row)) or all(row)]
        rows = rows[next((index for index, row in enumerate(rows) if any(map(is_value, row))), 0) :]
        rows = rows[len(rows) // 4 :]
        classes: dict[int, TokenClass] = {}
        for index, column in enumerate(zip(*rows[:: len(rows) // 40 + 1], strict=True)):
            counts = Counter(map(classify_token, column))
            if counts["number"] + counts["date"] >= max(counts["word"], 1):
                classes[index] = "date" if counts["date"] > counts["number"] else "number"
        return cls(width, classes, all(row[0].startswith("#") for row in rows))

    def count_matches(self, row: Row) -> tuple[int, int]:
        """Count the cells in value columns that have their column's class, and those that have another."""
        pairs = [(classify_token(row[index]), kind) for index, kind in self.value_classes.items() if index < len(row)]
        match_count = sum(actual == expected for actual, expected in pairs)
        return match_count, sum(actual != "missing" for actual, _ in pairs) - match_count

    def is_data_row(self, row: Row) -> bool:
        match_count, conflict_count = self.count_matches(row)
        is_filled = match_count > 0 or 2 * sum(map(bool, row)) > self.width
        return is_filled and match_count >= conflict_count and not any(row[self.width :])

    def is_comment(self, row: Row, prefix: str = "#") -> bool:
        """A prefixed label such as `#1 seed` or `#ff0000` in an otherwise regular row is data."""
        if not row or not row[0].startswith(prefix) or row[0] in MISSING_TOKENS or re.fullmatch("##+", row[0]):
            return False
        if len(row) != self.width or 0 in self.value_classes:
            return True
        is_commented_out = bool(re.match(rf"{prefix} (?!of )\D", row[0])) and not self.has_prefixed_labels
        return is_commented_out or (bool(self.value_classes) and not self.is_data_row(row))


@dataclass(frozen=True)
class TableLayout:
    """Where a table starts, and what its fields are called."""

    profile: RowProfile
    names: tuple[str, ...]  # one for each field of a row
    start: int  # the number of rows before the first row of data
    header_rows: tuple[Row, ...] = ()  # names and units as written, to recognise them when they are repeated
    unnamed: frozenset[str] = frozenset()  # dropped if they are empty or number the rows
    total_column: int | None = None  # the column whose labels mark rows of sums
    comment_prefix: str = "#"

    def is_header_row(self, row: Row) -> bool:
        return any(list(filter(None, row)) == list(filter(None, header)) for header in self.header_rows)


def classify_non_data_rows(rows: Mapping[int, Row], layout: TableLayout) -> dict[int, str]:
    """Return the reason to skip each of these rows that is not data. Both mappings are keyed by line number."""
    profile, reasons = layout.profile, dict[int, str]()
    header_lines = {line for line, row in rows.items() if layout.is_header_row(row)}
    for line, row in rows.items():
        filled = [index for index, cell in enumerate(row) if cell]
        if not filled:
            reasons[line] = "blank"
        elif line in header_lines:
            reasons[line] = "header"
        elif profile.is_comment(row, layout.comment_prefix):
            reasons[line] = "comment"
        elif layout.total_column in filled and re.match(TOTAL_LABEL, row[layout.total_column]):
            reasons[line] = "total"
        elif len(filled) == 1 < profile.width and is_word(row[filled[0]]):
            precedes_header = not header_lines.isdisjoint(range(line, line + MAX_TITLE_LINES + 1))
            if precedes_header or filled[0] in profile.value_classes:
                reasons[line] = "title"
        elif reasons.get(line - 1) in ("blank", "title") and is_other_header(row, profile):
            raise LeastwiseError(
                t"Line {line:,} looks like the header of a second table. Save each table on its own, or pass "
                t"{Option('footer')} with the number of lines from there to the end."
            )
    return reasons


def is_other_header(row: Row, profile: RowProfile) -> bool:
    """Whether a row has distinct names where the table has values."""
    cells = list(filter(None, row))
    return profile.count_matches(row)[1] > 1 and len(set(cells)) == len(cells) and all(map(is_word, cells))


def drop_non_data_rows(frame: pl.DataFrame, layout: TableLayout, log: ReadLog) -> pl.DataFrame:
    """Drop blank rows, comments, titles, totals and repeated headers from a frame of text with line numbers."""
    if layout.profile.width == 1 and not layout.profile.value_classes:
        return frame
    candidates = frame.filter(_find_candidate_rows(frame, layout))
    cells = candidates.select(pl.selectors.by_name(layout.names)).iter_rows()
    rows = ([normalise_cell(cell or "") for cell in row] for row in cells)
    reasons = classify_non_data_rows(dict(zip(candidates[LINE_COLUMN], rows, strict=True)), layout)
    if layout.profile.width == 1:  # a blank line is a missing value
        reasons = {line: reason for line, reason in reasons.items() if reason != "blank"}
    for line, reason in reasons.items():
        log.add_skipped_lines(reason, line)
    return frame.filter(~frame[LINE_COLUMN].is_in(list(reasons))) if reasons else frame


def _find_candidate_rows(frame: pl.DataFrame, layout: TableLayout) -> pl.Series:
    """Return a mask that includes every non-data row, and excludes most data rows without leaving polars."""
    columns = [frame[name] for name in layout.names]
    value_indices = list(layout.profile.value_classes)
    key = value_indices[0] if value_indices else len(columns) - 1
    mask = pl.repeat(True, frame.height, eager=True)
    for index in value_indices[:5] or [key]:
        if mask.any():
            mask &= ~columns[index].str.contains(r"^\W*\d" if value_indices else r"\w").fill_null(False)
    mask |= columns[key].str.strip_chars(PADDING).is_in([row[key] for row in layout.header_rows if any(row[key:][:1])])
    mask |= columns[0].str.starts_with(layout.comment_prefix)
    if layout.total_column is not None:
        mask |= columns[layout.total_column].str.contains(TOTAL_LABEL)
    return mask.fill_null(False)
