"""Stage 3, the bottom of the table region: legends, further tables, remarks and summary rows."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.layout import SUM_LABEL, TOTAL_LABEL, RowProfile, TableLayout, is_other_header
from leastwise.io.files.log import ReadLog
from leastwise.io.files.options import FileOptions
from leastwise.io.files.tokens import Row, classify_token, is_value, is_word

_MEAN_LABEL = re.compile(r"(?i)(?:mean|average|avg|mittelwert|moyenne)[.:]?")
_SUMMARY_LABEL = re.compile(
    rf"(?i){SUM_LABEL}\b.*|.* total|(?:mean|average|avg|mittelwert|moyenne|median|min|max|count|std|sd|all)[.:]?"
)
_STATISTIC_LABEL = re.compile(
    rf"(?i)(?:{SUM_LABEL}|mean|average|avg|mittelwert|moyenne|n|n obs|obs|count|median|mode|min(?:imum)?|max(?:imum)?"
    r"|range|var(?:iance)?|s\.?[de]\.?m?|cv|%? ?rsd|iqr|\d+ ?%|q[13]"
    r"|(?:std?|standard)\.? ?(?:dev(?:iation|\.[sp])?|err(?:or)?)?)[.:]?"
)
_MAX_SCRATCH_ROWS = 20
_MAX_COINCIDENCE_PROBABILITY = 1e-4


def find_table_end(
    rows: Sequence[Row], layout: TableLayout, options: FileOptions, log: ReadLog, *, is_whole: bool
) -> int:
    """Return how many of a file's last rows belong to the table. `is_whole` says that no data precedes them."""
    end = len(rows)
    while end and not any(rows[end - 1]):
        end -= 1
    rows = rows[:end]
    if options.footer is not None:
        if options.footer > end:
            raise LeastwiseError(t"{Option('footer', options.footer)} exceeds the last {end:,} lines of the file.")
        end -= options.footer
    else:
        end = _find_section_break(rows, layout, options, is_whole)
        while end > 1 and (
            count := _is_footnote(rows, end - 1, layout.profile)
            or _count_statistic_rows(rows[:end])
            or _is_summary_row(rows, end - 1, layout, is_whole)
        ):
            end -= count
        if not is_whole and layout.total_column is None and 0 < end < len(rows):
            _reject_subtotal(rows[end - 1], rows[end], len(rows) - end)
    if lines := tuple(" ".join(filter(None, row)) for row in rows[end:] if any(row)):
        log.add_notice("footer_skipped", lines=lines[:2], count=len(lines))
    return end


def _reject_subtotal(last_row: Row, footer_row: Row, footer_line_count: int) -> None:
    """Raise if the footer starts with the last group's subtotal, since those of other groups were read as data."""
    for group, label in zip(last_row, footer_row, strict=False):
        if group and re.fullmatch(rf"(?i)(?:sub-? ?|{re.escape(group)} (?:sub)?)total:?", label):
            raise LeastwiseError(
                t"The row labelled {label!r} at the end is a subtotal, so earlier rows may be too. Remove the "
                t"subtotals, or pass {Option('footer', footer_line_count)} if there are no others."
            )


def _find_section_break(rows: Sequence[Row], layout: TableLayout, options: FileOptions, is_whole: bool) -> int:
    """Return the index of the blank row after which the table does not resume, or `len(rows)`."""
    profile = layout.profile
    if profile.width == 1 or all(map(any, rows)):
        return len(rows)
    data_indices = [index for index, row in enumerate(rows) if profile.is_data_row(row)]
    longest_gap = 0
    for above_count, (previous, following) in enumerate(pairwise([*data_indices, len(rows)]), 1):
        blanks = [index for index in range(previous + 1, following) if not any(rows[index])]
        if not blanks:
            continue
        end, below_count = blanks[0], len(data_indices) - above_count
        headings = [row for row in rows[end:following] if any(row) and not profile.is_comment(row)]
        is_minor = 2 * below_count < above_count
        if not below_count:
            return end if headings else len(rows)
        if any(map(layout.is_header_row, headings)):
            continue
        if any(is_other_header(row, profile) for row in headings) or (
            len(headings) > 1 and sum(map(is_word, headings[-1])) > 1
        ):
            if is_minor or options.header is not None:
                return end
            raise _build_footer_error(f"The second table, under {' '.join(headings[0]).strip()!r},", len(rows) - end)
        gap = len(blanks) + len(headings)
        has_new_title = is_whole and not data_indices[0] and any(sum(map(bool, row)) == 1 for row in headings)
        # A gap no longer than an earlier one is the usual spacing of groups.
        if gap > longest_gap and (has_new_title or (is_minor and below_count <= _MAX_SCRATCH_ROWS)):
            above = [rows[index] for index in data_indices[:above_count] if len(rows[index]) == profile.width]
            below = [rows[index] for index in data_indices[above_count:]]
            labels = [next(filter(is_word, row), "") for row in below]
            if all(map(_STATISTIC_LABEL.fullmatch, labels)) or any(_is_mean_row(row, above, profile) for row in below):
                return end
            is_short = 5 * below_count < above_count or not is_whole
            is_unlike_data = gap > 1 or is_short or all(_differs_from_data_rows(row, above, profile) for row in below)
            are_remarks = all(_is_footnote(rows, index, profile) for index in data_indices[above_count:])
            if is_unlike_data and not are_remarks and not _is_summary_row(rows, following, layout, is_whole):
                raise _build_footer_error("What follows the blank row", len(rows) - end)
        longest_gap = max(longest_gap, gap)
    return len(rows)


def _is_footnote(rows: Sequence[Row], index: int, profile: RowProfile) -> bool:
    row, width = rows[index], profile.width
    filled = [column for column, cell in enumerate(row) if cell]
    if not filled or row[0] in ("```", "\x1a"):
        return True
    if width == 1 or not is_word(text := row[filled[0]]):
        return False
    is_separated = not all(map(any, rows[max(index - 10, 0) : index]))
    is_prose = bool(re.search(r"^[#*(©]|:|\S+ \S+ \S+ \S|^[Ss]ource$", text))
    is_misplaced = filled[0] in profile.value_classes
    if len(filled) == 1:
        return len(row) < width or is_separated or is_prose or is_misplaced
    if len(row) != width or 2 * len(filled) <= width:
        return is_misplaced or (is_prose and (is_separated or bool(re.search(":( |$)", text))))
    match_count, conflict_count = profile.count_matches(row)
    return not match_count and conflict_count > 1 and (is_separated or is_prose or len(filled) < width)


def _count_statistic_rows(rows: Sequence[Row]) -> int:
    """Count the last rows if they form a block such as mean, SD and N, whose labels occur nowhere above."""
    labels: list[str] = []
    for row in reversed(rows[1:]):
        label = next(filter(None, row), "").lower()
        if label in labels or not _STATISTIC_LABEL.fullmatch(label):
            break
        labels.append(label)
    if len(labels) < 2 or not any(map(_MEAN_LABEL.fullmatch, labels)):
        return 0
    return len(labels) if {cell.lower() for row in rows[: -len(labels)] for cell in row}.isdisjoint(labels) else 0


def _is_summary_row(rows: Sequence[Row], index: int, layout: TableLayout, is_whole: bool) -> bool:
    """Whether a row holds the sums or means of those above it, judging by its label and by arithmetic."""
    row, profile = rows[index], layout.profile
    column, label = next(((column, cell) for column, cell in enumerate(row) if is_word(cell)), (0, ""))
    if len(row) > profile.width:
        return False
    above = [other for other in rows[:index] if len(other) == profile.width and any(other)]
    above = [other for other in above if other[column] == label or not _SUMMARY_LABEL.fullmatch(other[column])]
    if not above:
        return False
    pairs, labels = _pair_with_columns(row, above, profile), [other[column] for other in above]
    is_new_label = not label or label not in labels
    if not _SUMMARY_LABEL.fullmatch(label):
        if not (is_new_label and len(above) > 3 and len(pairs) > 1):
            return False
        if is_whole:  # small codes may add up by chance, so some value must be new to its column
            is_sum = any(cell not in cells for cell, cells in pairs) and all(_is_sum(*pair) for pair in pairs)
            return is_sum or _is_mean_row(row, above, profile)
        if len(above) > 50 and 2 * sum(_exceeds_sum(*pair) for pair in pairs) > len(pairs):
            raise _build_footer_error("The last row exceeds the sum of those above it, so it", len(rows) - index)
        return False
    if column in profile.value_classes or (is_new_label and not any(rows[index - 1])):
        return True
    is_total, is_mean = bool(re.match(TOTAL_LABEL, label)), bool(_MEAN_LABEL.fullmatch(label))
    if (is_marked := is_total and layout.total_column == column) or not is_new_label:
        return is_marked
    if any(_is_sum(*pair, is_mean=is_mean) if is_whole else not is_mean and _exceeds_sum(*pair) for pair in pairs):
        return True
    if not is_mean and not is_total:
        return any(map(_SUMMARY_LABEL.fullmatch, rows[index - 1][column : column + 1]))
    if _lacks_required_cell(row, above):
        return True
    if is_mean and len(set(labels)) < len(labels):  # one level among others, as in a rating
        return False
    raise _build_footer_error(f"The row labelled {label!r} at the end", len(rows) - index)


def find_total_column(layout: TableLayout, sample: Sequence[Row], options: FileOptions, log: ReadLog) -> TableLayout:
    """Set `total_column` if labels mark sums among the first rows, and the first such row does add up."""
    for column, name in enumerate(layout.names):
        if column in layout.profile.value_classes or name in options.text:
            continue
        indices = [index for index, row in enumerate(sample) if re.match(TOTAL_LABEL, row[column])]
        if not indices or all(_SUMMARY_LABEL.fullmatch(row[column]) for row in sample[indices[0] :]):
            continue
        first, *later = indices
        members = sample[:first] or sample[1 : later[0] if later else None]
        pairs = _pair_with_columns(sample[first], members, layout.profile)
        has_all_members = bool(first or later) or len(sample) < 200
        sum_count = sum(_is_sum(*pair) if has_all_members else _exceeds_sum(*pair) for pair in pairs)
        if len(members) > 1 and sum_count and 2 * sum_count >= len(pairs):
            return replace(layout, total_column=column)
        log.add_notice("total_rows_kept", column=name, label=sample[first][column])
        break
    return layout


def _build_footer_error(subject: str, line_count: int) -> LeastwiseError:
    return LeastwiseError(
        t"{subject} may or may not be data. Pass {Option('footer', 0)} to keep it, or "
        t"{Option('footer', line_count)} to skip it."
    )


def _lacks_required_cell(row: Row, above: Sequence[Row]) -> bool:
    """Whether a row is empty in a column that is never empty above it."""
    return any(all(cells) and not any(row[index : index + 1]) for index, cells in enumerate(zip(*above, strict=True)))


def _differs_from_data_rows(row: Row, above: Sequence[Row], profile: RowProfile) -> bool:
    """Whether a row lacks a required cell, or has a number with more decimals than any above it."""
    pairs = _pair_with_columns(row, above, profile)
    is_computed = any(_count_decimals(cell) > max(map(_count_decimals, cells), default=0) + 1 for cell, cells in pairs)
    return is_computed or _lacks_required_cell(row, above)


def _count_decimals(cell: str) -> int:
    return len(decimals[1]) if (decimals := re.search(r"[.,]([0-9]+)\D*$", cell)) else 0


def _pair_with_columns(row: Row, rows: Sequence[Row], profile: RowProfile) -> list[tuple[str, list[str]]]:
    """Pair each number in `row` with the cells of its column in `rows`."""
    indices = [index for index in profile.value_classes if index < len(row) and classify_token(row[index]) == "number"]
    return [(row[index], [other[index] for other in rows]) for index in indices]


def _parse_pair(cell: str, cells: Sequence[str]) -> list[tuple[float, list[float]]]:
    """Return the cell and its column as numbers, once for each decimal mark that could apply."""
    texts, results = [text for text in (cell, *cells) if is_value(text)], []
    for ignored in (r"[^-0-9.eE]", r"[^-0-9,eE]")[: 1 + any("," in text for text in texts)]:
        try:
            value, *values = (float(re.sub(ignored, "", text).replace(",", ".")) for text in texts)
        except ValueError:
            continue
        if sum(map(bool, values)) > 1:
            results.append((value, values))
    return results


def _is_sum(cell: str, cells: Sequence[str], *, is_mean: bool = False) -> bool:
    return any(
        value and math.isclose(value, sum(values) / (len(values) if is_mean else 1), rel_tol=2e-3)
        for value, values in _parse_pair(cell, cells)
    )


def _exceeds_sum(cell: str, cells: Sequence[str]) -> bool:
    """Whether a cell could be the sum of a column of which `cells` are only a part."""
    for part in (cells[-20:], cells):  # the last few cells usually decide
        pairs = _parse_pair(cell, part)
        if pairs and all(value <= sum(map(abs, values)) for value, values in pairs):
            return False
    return bool(pairs)


def _is_mean_row(row: Row, above: Sequence[Row], profile: RowProfile) -> bool:
    """Whether every number is its column's mean, to more digits than chance explains."""
    probability = 1.0
    for cell, cells in (pairs := _pair_with_columns(row, above, profile)):
        resolution = 10.0 ** -min(_count_decimals(cell), 10)
        ranges = [
            max(values) - min(values)
            for value, values in _parse_pair(cell, cells)
            if abs(value - sum(values) / len(values)) <= 0.51 * resolution
        ]
        if not ranges:
            return False
        if cell not in cells:
            probability *= min(3 * resolution / (min(ranges) or resolution), 1)
    return len(pairs) > 1 and probability < _MAX_COINCIDENCE_PROBABILITY
