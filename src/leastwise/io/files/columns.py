"""Stage 4: decide a text column's type from its own cells, and parse it."""

import re
from collections import Counter
from dataclasses import replace

import polars as pl

from leastwise.io.files.cells import Cells, ColumnType, InferredKind, set_null
from leastwise.io.files.dates import DURATION, are_short_months, parse_dates, parse_durations
from leastwise.io.files.numbers import are_option_lists, cast_plain_numbers, parse_numbers
from leastwise.io.files.tokens import MISSING_TOKENS, PADDING, PLACEHOLDER, TYPED_PREFIX, VERSION, classify_token

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_SAMPLE_SIZE = 200
# In these columns a leading zero only pads a quantity, as in month 07.
_CALENDAR_NAME = re.compile(
    r"(?i)(?:.*[ _.])?(?:year|yr|yy|month|mon?|mm|week|wk|day|dd|dy|doy|hour|hr|hh|min(?:ute)?|sec(?:ond)?|ss|age)s?"
)


def parse_text_column(cells: Cells, expected: ColumnType | None) -> tuple[pl.Series, ColumnType]:
    """Parse a column in the one way that fits all of it, which must agree with the `expected` type if there is one."""
    name, options = cells.text.name, cells.options
    if name in options.text:
        text = cells.text.str.strip_chars(PADDING)
        return strip_typed_prefix(set_null(text, text.is_in(["", *(options.missing or ())]))), ColumnType("text")
    may_be_labels = not expected and name not in options.numeric
    if may_be_labels and are_option_lists(cells):
        expected = ColumnType("text")
    may_be_boolean = not options.missing and (expected.kind == "boolean" if expected else may_be_labels)
    if may_be_boolean and (booleans := _cast_plain_booleans(cells.text)) is not None:
        return booleans, ColumnType("boolean")
    may_be_plain = not options.missing and (not expected or (expected.kind == "number" and not expected.unit))
    plain = cast_plain_numbers(cells, expected) if may_be_plain else None
    if plain and not (may_be_labels and are_numeric_labels(cells.text.filter(plain[0].is_not_null()))):
        return plain

    text = cells.text.str.strip_chars(PADDING)
    text = set_null(text, text.is_in([*MISSING_TOKENS, *(options.missing or ())]))
    if not text.count():
        return pl.Series(name, dtype=pl.Null).clear(len(text)), expected or ColumnType("empty")
    if expected == ColumnType("text"):
        return _normalise_labels(text, cells), expected
    cells = replace(cells, text=set_null(text, text.str.contains(PLACEHOLDER)))
    kind = expected.kind if expected else "number" if name in options.numeric else _infer_kind(cells.text)
    if (kind == "text" and not expected) or (may_be_labels and are_numeric_labels(cells.text)):
        return _normalise_labels(text, cells), ColumnType("text")

    parse = {"boolean": _parse_booleans, "date": parse_dates, "duration": parse_durations}.get(kind, parse_numbers)
    values, column_type = parse(cells, expected)
    is_invalid = values.is_null() & cells.text.is_not_null()
    if kind != "text" and not is_invalid.any():
        return values.alias(name), column_type
    is_mostly_valid = 2 * is_invalid.sum() < cells.text.count()
    if kind != "text" and (not may_be_labels or (is_mostly_valid and kind == "date")):
        raise cells.build_error(f"holds {kind}s, but also {cells.describe_first(is_invalid)}")
    if kind == "text" or (kind == "number" and is_mostly_valid and (column_type.notation or column_type.unit)):
        # In plain notation, a model recognises these as numbers with stray words, and does not fit them as levels.
        is_plain = (text.cast(pl.Float64, strict=False) == values).fill_null(False)
        text = text.zip_with(values.is_null() | is_plain, values.cast(pl.String))
        return _normalise_labels(text, cells), replace(column_type, kind="text", notation=column_type.notation or ".")
    return _normalise_labels(text, cells), ColumnType("text")


def are_numeric_labels(text: pl.Series) -> bool:
    """Whether the cells would lose their identity as numbers: `007`, or the versions `3.1` and `3.10`."""
    first = str(text.first(ignore_nulls=True))
    if first.isdecimal():
        may_be_padded = not _CALENDAR_NAME.fullmatch(text.name) and text.str.contains(r"^0[0-9]").any()
        return bool(may_be_padded and text.str.contains(r"^[0-9]+$").all())
    if not re.fullmatch(VERSION, first) or not text.str.contains(VERSION).all():
        return False
    distinct = set(text.unique().drop_nulls())
    return any(f"{cell}0" in distinct for cell in distinct)


def strip_typed_prefix(text: pl.Series) -> pl.Series:
    return text.str.replace_all(TYPED_PREFIX, "", literal=True)


def _infer_kind(text: pl.Series) -> InferredKind:
    """Return the kind of most cells in a sample."""
    text = text.drop_nulls()
    sample = strip_typed_prefix(text.gather_every(max(len(text) // _SAMPLE_SIZE, 1))).to_list()
    if sample and all(cell.lower() in _BOOLEANS for cell in sample):
        return "number" if text.str.contains("^[^tTfF]").all() else "boolean"
    if all(re.fullmatch(r"\d{4}[-/]\d\d", cell) and (int(cell[:4]) + 1) % 100 == int(cell[5:]) for cell in sample):
        return "text"  # seasons such as 2010-11
    counts = Counter(map(classify_token, sample))
    if 2 * counts["date"] > len(sample) or are_short_months(text):
        return "date"
    if 2 * sum(bool(re.match(DURATION, cell)) for cell in sample) > len(sample):
        return "duration"
    with_word_unit = sum(classify_token(re.sub(r"\s[A-Za-z/]{1,8}$", "", cell)) == "number" for cell in sample)
    return "number" if 2 * with_word_unit > len(sample) else "text"


def _cast_plain_booleans(text: pl.Series) -> pl.Series | None:
    """Cast a column of one spelling of true and false, in a tenth of the time of the general path."""
    for true, false in (("true", "false"), ("True", "False"), ("TRUE", "FALSE")):
        if text.first(ignore_nulls=True) in (true, false) and ((values := text == true) | (text == false)).all():
            return values
    return None


def _parse_booleans(cells: Cells, expected: ColumnType | None) -> tuple[pl.Series, ColumnType]:
    values = cells.text.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
    return values, ColumnType("boolean")


def _normalise_labels(text: pl.Series, cells: Cells) -> pl.Series:
    if (text.str.len_bytes() != text.str.len_chars()).any():
        text = text.str.replace_many(["\xa0", "\u202f", TYPED_PREFIX], [" ", " ", ""]).str.normalize("NFC")
    return text.str.to_lowercase() if cells.options.case == "lower" else text
