"""Stage 3, the top of the table region: the row of names, and the titles and units around it."""

import re
from collections.abc import Collection, Sequence
from itertools import chain, pairwise

from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.dialect import RULE_LINE, find_modal_width
from leastwise.io.files.layout import RowProfile, TableLayout, is_other_header
from leastwise.io.files.log import ReadLog
from leastwise.io.files.options import FileOptions
from leastwise.io.files.tokens import CURRENCY, MEASURE, MISSING_TOKENS, Row, is_value, is_word

_THOUSANDS = rf"{CURRENCY}? ?['’]?000s?"
_UNIT = re.compile(
    rf"[(\[].*[)\]]|[-=:_ ]+|1|{MEASURE}|{CURRENCY}|\S{{1,4}}/\S{{1,4}}|[sKNVWJ]|[kMh]?Pa|Hz|pp[mb]|deg ?[CF]?"
    r"|(?i:units?|years|yrs|days|hours|minutes|seconds|sec|percent|dollars|met(?:er|re)s)"
    rf"|(?i:float|double|int|integer|real|numeric|number)[0-9]*|{_THOUSANDS}"
)
_COMMENT_PREFIX = re.compile(r"(?:#+|//|%)(?!$| of ) *")
_MAX_SUBHEADER_ROWS = 3
_MAX_SMALL_TABLE_ROWS = 5
_MAX_METADATA_ROWS = 60


def find_layout(
    rows: Sequence[Row],
    options: FileOptions,
    log: ReadLog,
    *,
    may_have_row_names: bool = False,
    prose_rows: Collection[int] = (),
) -> TableLayout:
    """Find the header among a file's first rows.

    With `may_have_row_names` it may lack a name for the first field, as R's do. `prose_rows` are the indices of rows
    that are punctuated as sentences; like comments, they are the header only if no other row can be.
    """
    if not any(map(any, rows)):
        raise LeastwiseError("It is empty.")
    if (options.header or 0) > len(rows):
        raise LeastwiseError(t"{Option('header', options.header)} is past the first {len(rows):,} lines of the file.")
    body = [row for row in rows[options.header or 0 :] if any(row)]
    uncommented = [row for row in body if not _COMMENT_PREFIX.match(row[0])]
    if len(uncommented) > 1 or any(map(is_value, chain(*uncommented))):  # otherwise the prefix belongs to labels
        body = uncommented
    width = find_modal_width(body) or find_modal_width(rows)
    body = [row for row in body if len(row) == width]
    profile = RowProfile.from_rows(body, width)
    is_inferred = options.header is None
    top = _find_header_row(rows, body, profile, prose_rows) if options.header is None else options.header - 1
    if top < 0:
        start = rows.index(body[0]) if is_inferred and body else 0
        if is_inferred:
            log.add_notice("header_not_found", line=start + 1)
        _log_preamble(rows[:start], log)
        return TableLayout(profile, build_unique_names([""] * width, log), start)

    header, start = _align_header(rows[top], body, width, may_have_row_names), top + 1
    if is_inferred and all(map(is_value, filter(None, header))):
        log.add_notice("numeric_header", line=start)
    for upper in (top, top - 1) if is_inferred and top + 2 < len(rows) else ():
        if upper >= 0 and (joined := _join_header_rows(rows[upper], rows[upper + 1], profile)):
            header, top, start = joined, upper, upper + 2
            log.add_notice("header_rows_joined", first_line=upper + 1, last_line=start)
            break
    _log_preamble(rows[:top], log)
    header_end = start
    for index in [index for index in range(start, len(rows) - 1) if any(rows[index])][:_MAX_SUBHEADER_ROWS]:
        if not _is_subheader(rows[index], profile, follows_subheader=start > header_end):
            break
        log.add_notice("subheader_skipped", line=index + 1, cells=tuple(dict.fromkeys(filter(None, rows[index]))))
        start = index + 1
    names = build_unique_names(header, log)
    unnamed = frozenset(name for name, cell in zip(names, header, strict=True) if not cell)
    # A header of another width is reported with the first row of data.
    profile = profile if len(names) == width else RowProfile(len(names), {})
    return TableLayout(profile, names, start, tuple(filter(any, rows[top:start])), unnamed)


def _log_preamble(rows: Sequence[Row], log: ReadLog) -> None:
    if lines := tuple(" ".join(filter(None, row)) for row in rows if any(row)):
        log.add_notice("preamble_skipped", lines=lines[:2], count=len(lines))


def _find_header_row(rows: Sequence[Row], body: Sequence[Row], profile: RowProfile, prose_rows: Collection[int]) -> int:
    """Return the index of the best row of names above the first row of data, or -1."""
    width = profile.width
    filled_count = sum(map(any, zip(*body, strict=True)))

    def is_full(row: Row) -> bool:
        return 2 * sum(map(bool, row)) > filled_count

    def is_comment(row: Row) -> bool:
        return bool(_COMMENT_PREFIX.match(row[0])) or (row[0] == "#" and len(row) > width)

    def is_data(row: Row) -> bool:
        if len(row) != width or not is_full(row) or profile.is_comment(row):
            return False
        match_count, conflict_count = profile.count_matches(row)
        has_only_missing_values = all(row[index] and row[index] in MISSING_TOKENS for index in profile.value_classes)
        return match_count > conflict_count or has_only_missing_values

    def score_header(index: int) -> tuple[bool | int, ...]:
        row = rows[index]
        name_count = len(set(row[row[0] == "#" and len(row) > width :][:width]) - MISSING_TOKENS)
        fits_width = len(row) <= width + 1 or not row[-1]
        is_remark = is_comment(row) or index in prose_rows
        is_names = is_full(row) and not _is_unit_row(row, profile)
        blank_count = sum(not any(other) for other in rows[index:first_data])
        # Among equals, descriptions follow a header, but remarks precede it.
        return (
            fits_width,
            is_names,
            is_names and not is_remark,
            name_count,
            -blank_count,
            index if is_remark else -index,
        )

    if not profile.value_classes:
        full_rows = [index for index, row in enumerate(rows) if len(row) >= width and is_full(row)]
        return next((index for index in full_rows if not is_comment(rows[index])), 0)
    top = _skip_metadata(rows, profile, filled_count) or _skip_small_table(rows, profile)
    first_data = next((index for index in range(top, len(rows)) if is_data(rows[index])), len(rows))
    min_length = min(width - 1, filled_count)
    candidates = [index for index in range(top, first_data) if any(rows[index]) and len(rows[index]) >= min_length]
    best = max(candidates, key=score_header, default=-1)
    has_names = best >= 0 and is_full(rows[best])
    if not has_names and first_data < len(rows) and _is_numeric_header(rows[first_data], profile):
        return first_data
    if best < 0:  # a header that is too short is reported with the first row that is longer
        short_rows = (index for index in reversed(range(first_data)) if len(rows[index]) > 1 and all(rows[index]))
        return next((index for index in short_rows if not is_comment(rows[index])), -1)
    is_misfit = len(_align_header(rows[best], body, width, False)) != width or not has_names
    return -1 if is_comment(rows[best]) and is_misfit else best


def _skip_metadata(rows: Sequence[Row], profile: RowProfile, filled_count: int) -> int:
    """Return the index of a row of names that follows `key,value` lines, which can look like data; otherwise 0."""
    data_count = 0  # in a table of two columns, such lines may be the table itself
    for index, (previous, row) in enumerate(pairwise(rows[:_MAX_METADATA_ROWS]), 1):
        cell_count = sum(map(bool, previous))
        data_count += cell_count >= filled_count and not profile.count_matches(previous)[1]
        is_table = data_count > min(_MAX_SMALL_TABLE_ROWS, len(rows) - index - 1)
        if cell_count > 2 or (previous and is_value(previous[0])) or is_table:
            break
        is_names = sum(map(bool, row)) >= filled_count and profile.count_matches(row)[1] == len(profile.value_classes)
        is_separated = not any(previous) or len(previous) == 1 or previous[0].endswith(":")
        if is_names and (filled_count > 3 or is_separated) and row not in rows[:index]:
            return index
    return 0


def _skip_small_table(rows: Sequence[Row], profile: RowProfile) -> int:
    """Return the index of a row of names after a few rows of values and a blank row, if far more follow; else 0."""
    data_count = 0
    for index, (previous, row) in enumerate(pairwise([[], *rows])):
        if data_count and not any(previous) and is_other_header(row, profile) and row not in rows[:index]:
            return index if sum(map(profile.is_data_row, rows[index:])) > 4 * data_count else 0
        data_count += profile.count_matches(row)[0] > 0
        if data_count > _MAX_SMALL_TABLE_ROWS:
            break
    return 0


def _is_numeric_header(row: Row, profile: RowProfile) -> bool:
    """Whether a row holds names such as years, wavelengths or 0, 1, 2: rising years or equal steps."""
    numbers = [int(row[index]) for index in profile.value_classes if row[index].isdecimal()]
    others = [row[index] for index in profile.value_classes if not row[index].isdecimal()]
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    is_grid = len(steps) == 1 and min(steps) > 0 and (numbers[0] >= 100 or numbers[:3] == [0, 1, 2])
    is_grid = is_grid and (steps == {1} or len(row) > 2)  # any two numbers make one equal step
    is_years = len(numbers) > 4 and min(steps) > 0 and 1500 <= numbers[0] < numbers[-1] <= 2200
    return not any(map(is_value, others)) and (is_grid or is_years or any(map(is_word, others)))


def _align_header(row: Row, body: Sequence[Row], width: int, may_have_row_names: bool) -> Row:
    """Return one name for each field where that is possible; "" stands for no name."""
    cells = row[1:] if row[:1] == ["#"] and len(row) == width + 1 else list(row or [""])
    if cells[0].startswith("#") and (prefix := _COMMENT_PREFIX.match(cells[0])):
        cells[0] = cells[0][prefix.end() :]
    while len(cells) > width and not cells[-1]:
        cells.pop()
    if len(cells) < width and not any(any(other[len(cells) :]) for other in body):
        return cells + [""] * (width - len(cells))
    if may_have_row_names and len(cells) == width - 1 and len({other[0] for other in body}) == len(body):
        return ["", *cells]
    return cells


def _join_header_rows(upper: Row, lower: Row, profile: RowProfile) -> Row | None:
    """Return the names from two rows that distinguish the columns only together, as under merged cells."""
    width = profile.width

    def is_unique(row: Row) -> bool:
        return len(set(row[1:]) - {""}) == width - 1 and row[0] not in row[1:]

    if not len(upper) == len(lower) == width or is_unique(upper) or is_unique(lower) or not any(upper[1:]):
        return None
    if not all(map(is_word, filter(None, lower))) or not any(lower[index] for index in profile.value_classes):
        return None
    groups = [next(filter(None, upper[index::-1]), "") for index in range(width)]
    names = [
        f"{group} {name}".strip() if name else cell for cell, group, name in zip(upper, groups, lower, strict=True)
    ]
    is_merged = any(name and not cell for cell, name in zip(upper[1:], lower[1:], strict=True))
    return names if is_unique(names) and (is_merged or len(set(upper)) < width) else None


def _is_unit_row(row: Row, profile: RowProfile) -> bool:
    cells = [row[index] for index in profile.value_classes if index < len(row) and row[index]]
    return any(map(is_word, cells)) and 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells)


def _is_subheader(row: Row, profile: RowProfile, *, follows_subheader: bool) -> bool:
    """Whether a row under the header is a rule, or holds units, descriptions or column numbers."""
    if any(re.fullmatch(RULE_LINE, cell) for cell in row) and re.fullmatch(RULE_LINE, "".join(row)):
        return True
    if len(row) > 1 and row == [f"({position + 1})" for position in range(len(row))]:
        return True
    if any(re.fullmatch(_THOUSANDS, cell) and not cell.isdecimal() for cell in row):
        return True
    values = {cell for cell in row if is_value(cell.lstrip("<>=~≤≥ "))}
    words = {row[index] for index in profile.value_classes if index < len(row) and is_word(row[index])}
    if values:  # "1" is the unit of a dimensionless quantity
        return values == {"1"} and any(map(_UNIT.fullmatch, words)) and _is_unit_row(row, profile)
    is_descriptive = any(_UNIT.fullmatch(word) or re.search(r"\S \S+ \S|\?$", word) for word in words)
    return len(words) > 1 or is_descriptive or (follows_subheader and bool(words))


def build_unique_names(header: Row, log: ReadLog) -> tuple[str, ...]:
    names: dict[str, None] = {}
    written = set(header)
    for position, cell in enumerate(header, 1):
        name = stem = re.sub(r"\s*[\r\n]\s*", " ", cell) or f"column_{position}"
        if re.fullmatch(r"\^.*\$", name):  # polars treats such a name as a pattern
            name = stem = f"{name}_"
            log.add_notice("column_renamed", position=position, name=name)
        suffix = 1
        while name in names or (name != cell and name in written):
            suffix += 1
            name = f"{stem}_{suffix}"
        if cell and suffix > 1:
            log.add_notice("duplicate_column_renamed", original=stem, position=position, name=name)
        names[name] = None
    return tuple(names)


def select_columns(layout: TableLayout, sample: Sequence[Row], log: ReadLog) -> tuple[str, ...]:
    """Return the names, without columns that are unnamed and empty, number the rows, or hold notes beside the table."""
    names, is_beside_table = list[str](), False
    for index, name in enumerate(layout.names):
        is_unnamed = name in layout.unnamed
        cells = [row[index] for row in sample] if is_unnamed or is_beside_table else []
        is_short = is_beside_table and not any(cells[len(cells) // 2 :])
        is_sparse = is_unnamed and bool(names) and 2 * sum(map(bool, cells)) < len(cells)
        if is_unnamed and not any(cells):
            is_beside_table = bool(names)
        elif is_unnamed and index == 0 and _are_row_numbers(cells):
            log.add_notice("row_numbers_skipped")
        elif is_short or is_sparse:
            log.add_notice("margin_skipped", position=index + 1, cells=tuple(filter(None, cells))[:3] or (name,))
        else:
            names.append(name)
    return tuple(names)


def _are_row_numbers(cells: Sequence[str]) -> bool:
    """Recognise the index that R and pandas write, also after filtering or sorting. Years and grids are data."""
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    numbers = list(map(int, cells))
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    is_grid = len(steps) == 1 and steps != {1} and len(numbers) > 2
    return len(set(numbers)) == len(numbers) and not is_grid and not 1500 <= min(numbers) <= max(numbers) <= 2200
