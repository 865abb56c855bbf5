"""Stage 4 for numbers: signs, units, decimal marks and thousands separators."""

import re
from collections.abc import Collection, Iterable
from itertools import pairwise

import polars as pl

from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.cells import AmbiguityError, Cells, ColumnType, set_null
from leastwise.io.files.tokens import CURRENCY, MEASURE, MISSING_TOKENS, MULTIPLIER, TYPED_PREFIX, classify_token


def _build_number_pattern(mark: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+|[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}}"
    return rf"^[-+]?(?:(?:{grouped}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


_NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}  # by decimal mark
_UNIT_PREFIX = rf"^([-+(]?) ?({CURRENCY}) ?"
_UNIT_SUFFIX = rf"([0-9.]) ?({CURRENCY}|{MEASURE}| [A-Za-z/]{{1,8}})([-)]?)$"
_MULTIPLIER_SUFFIX = rf"([0-9]) ?({MULTIPLIER})((?: ?{CURRENCY})?[-)]?)$"
_EXPONENTS = {"k": "e3", "t": "e3", "m": "e6", "b": "e9"}  # by the multiplier's initial


def find_decimal_marks(columns: Iterable[Collection[str]], separator: str) -> frozenset[str]:
    """Return each mark that some column proves: all of its numbers are valid with that mark, and not with the other."""
    marks: set[str] = set()
    for cells in columns:
        if "," not in "".join(cells) and "." in marks:
            continue
        numbers = [re.sub(r"[eE].*|[^0-9.,]", "", cell) for cell in cells if classify_token(cell) == "number"]
        valid = [mark for mark, pattern in _NUMBER_PATTERNS.items() if all(re.match(pattern, n) for n in numbers)]
        # Where commas separate fields, a quoted "1,5" is as likely to be a list.
        is_list = valid == [","] and (separator == "," or all(map(_is_option_list, numbers)))
        if len(valid) == 1 and 2 * len(numbers) >= len(set(cells) - MISSING_TOKENS) and not is_list:
            marks.update(valid)
    return frozenset(marks)


def _is_option_list(cell: str) -> bool:
    """Whether a cell could be the answer to a multiple-choice question, such as `1,3`."""
    return bool(re.fullmatch(r"[1-9](?:,[1-9])*", cell)) and all(a < b for a, b in pairwise(cell.split(",")))


def are_option_lists(cells: Cells) -> bool:
    """Whether a column such as `1,2`, `3` holds lists: one has three items, or the file has no decimal commas."""
    text, conventions = cells.text.drop_nulls(), cells.conventions
    if cells.options.decimal == "," or not all(map(_is_option_list, text.head(20))):
        return False
    distinct = text.unique().to_list()
    comma_counts = {cell.count(",") for cell in distinct}
    uses_points = conventions.separator == "," or conventions.decimal_marks == {"."}
    is_not_decimal = max(comma_counts, default=0) > 1 or (uses_points and len(comma_counts) > 1)
    return is_not_decimal and all(map(_is_option_list, distinct))


def cast_plain_numbers(cells: Cells, expected: ColumnType | None) -> tuple[pl.Series, ColumnType] | None:
    """Cast bare digits whose decimal mark is certain. On large files `parse_numbers` is several times slower."""
    text, mark = cells.text, cells.options.decimal or (expected.notation if expected else None)
    if not expected and not mark:
        proofs = (re.fullmatch(r"-?[0-9]+([.,])(?:[0-9]{1,2}|[0-9]{4,})", cell or "") for cell in text.head(20))
        mark = next((proof[1] for proof in proofs if proof), None)
    has_mark = mark is not None and text.str.contains(mark, literal=True).any()
    if has_mark and mark == ",":
        if text.str.contains(".", literal=True).any():
            return None
        text = text.str.replace(",", ".", literal=True)
    values = text.cast(pl.Float64, strict=False).fill_nan(None) if has_mark else text.cast(pl.Int64, strict=False)
    if not values.count() or not cells.text.filter(values.is_null()).is_in(list(MISSING_TOKENS)).all():
        return None
    return values, expected or ColumnType("number", mark if has_mark else None)


def parse_numbers(cells: Cells, expected: ColumnType | None) -> tuple[pl.Series, ColumnType]:
    """Parse a column with one unit and one decimal mark. A cell that is not a number becomes null."""
    text, unit = _strip_units(cells, expected)
    is_stored = text.str.starts_with(TYPED_PREFIX)
    stored = set_null(text, ~is_stored).str.strip_prefix(TYPED_PREFIX).cast(pl.Float64, strict=False)
    text = set_null(text, is_stored)
    mark = cells.options.decimal or (expected.notation if expected else None)
    values = text.cast(pl.Int64, strict=False)
    if values.count() < text.count():
        mark = mark or _infer_decimal_mark(cells, text, unit)
        values = _restore_integers(_cast_with_mark(text, mark or "."), text)
    return values.cast(pl.Float64).fill_null(stored) if stored.count() else values, ColumnType("number", mark, unit)


def _strip_units(cells: Cells, expected: ColumnType | None) -> tuple[pl.Series, str]:
    """Return the cells without their unit and with any minus sign in front, and that unit."""
    text, unit = cells.text, expected.unit if expected else ""
    if not unit and not text.str.contains(r"[^-+0-9.,eE]|-$").any():
        return text, ""
    text = text.str.normalize("NFKC").str.replace_all(r"[−–]", "-")
    text = text.str.replace(rf"^({CURRENCY}) *-$", "${1}0").str.replace(r"\)%$", "%)")  # accountants' $ - and (2)%
    text = _expand_multipliers(text)
    prefix, suffix = (text.str.extract(pattern, 2).fill_null("") for pattern in (_UNIT_PREFIX, _UNIT_SUFFIX))
    units = (prefix + suffix).str.strip_chars().replace("", None)
    unit = unit if expected else units.first(ignore_nulls=True) or ""  # type: ignore[assignment]
    if re.fullmatch(known_unit := f"^(?:{CURRENCY}.*|{MEASURE})$", unit):
        is_other = ((units != unit) & units.str.contains(known_unit)).fill_null(False)
        # Beside 15%, 0.2 could be 0.2% or 20%; beside 900000, 1.2m could be millions.
        if unit == "%" or (unit == "m" and units.count()):
            is_other |= units.is_null() & text.str.contains(rf"^{TYPED_PREFIX}?[-+0-9.,]*[1-9][0-9.,]*$")
        if is_other.any():
            if expected:
                raise LeastwiseError(
                    f"Column {text.name!r} was in {unit!r} in the rows read before, or when the model was fitted, but "
                    f"holds {cells.describe_first(is_other)}. Write every value in {unit!r}, with that sign."
                )
            raise cells.build_error(f"is in {unit!r}, but also holds {cells.describe_first(is_other)}")
    elif not expected and ((units == unit).sum() < text.count() or text.drop_nulls().n_unique() == 1):
        unit = ""  # any other word is a unit only if different numbers all carry it: "1. White" is a label
    bare = text.str.replace(_UNIT_PREFIX, "${1}").str.replace(_UNIT_SUFFIX, "${1}${3}")
    text = bare.zip_with((units == unit).fill_null(False), text)
    if not expected and text.str.contains(r"^(?:[0-9]+[-+]|\([0-9]\))$").all():  # labels such as 50-, 65+ or (1)
        return text, unit
    return text.str.replace(r"^\((.*)\)$|^(.*[0-9])-$", "-${1}${2}"), unit


def _expand_multipliers(text: pl.Series) -> pl.Series:
    """Rewrite `$1.2m` as `$1.2e6`. Without a currency, only a mix of `K` and `M` rules out kelvins and metres."""
    suffixes = text.str.extract(_MULTIPLIER_SUFFIX, 2)
    distinct = set(suffixes.unique().drop_nulls())
    if not distinct or not (text.str.contains(CURRENCY).any() or (distinct & {"k", "K"} and "M" in distinct)):
        return text
    for suffix in distinct:
        expanded = text.str.replace(_MULTIPLIER_SUFFIX, f"${{1}}{_EXPONENTS[suffix[0].lower()]}${{3}}")
        text = expanded.zip_with(suffixes.eq_missing(suffix), text)
    return text


def _cast_with_mark(text: pl.Series, mark: str) -> pl.Series:
    is_valid = text.str.contains(_NUMBER_PATTERNS[mark] + r"|^[-+]?(?i:inf|infinity)$")
    separators = ["," if mark == "." else ".", " ", "'", "’"]
    digits = text.str.replace_many([*separators, mark], [""] * len(separators) + ["."])
    return set_null(digits.cast(pl.Float64, strict=False), ~is_valid)


def _infer_decimal_mark(cells: Cells, text: pl.Series, unit: str) -> str | None:
    """Return the mark with which the most cells are valid, or None if the values do not depend on it."""
    with_point, with_comma = _cast_with_mark(text, "."), _cast_with_mark(text, ",")
    needs_point = with_point.is_not_null() & with_comma.is_null()
    needs_comma = with_comma.is_not_null() & with_point.is_null()
    if needs_point.any() or needs_comma.any():
        mark, conflicts = (".", needs_comma) if needs_point.sum() >= needs_comma.sum() else (",", needs_point)
        if conflicts.any() and with_point.fill_null(with_comma).count() == text.count():
            raise cells.build_error(f"mixes decimal points and decimal commas, as in {cells.describe_first(conflicts)}")
        return mark
    is_ambiguous = with_point != with_comma
    if not is_ambiguous.any():
        return None
    resolved = _resolve_three_decimals(cells, text.filter(is_ambiguous), with_point.filter(~is_ambiguous), unit)
    if resolved is None:
        raise AmbiguityError(
            t"In column {cells.text.name!r}, {cells.describe_first(is_ambiguous)} could have decimals or a thousands "
            t"separator. Name the decimal mark: {Option('decimal', '.')} or {Option('decimal', ',')}."
        )
    return resolved


def _resolve_three_decimals(cells: Cells, ambiguous: pl.Series, integers: pl.Series, unit: str) -> str | None:
    """Return the decimal mark of a column such as `1,200`, `950`, or None if the evidence is absent or conflicts."""
    symbol, other = (",", ".") if ambiguous.str.contains(",", literal=True).any() else (".", ",")
    marks, separator = cells.conventions.decimal_marks, cells.conventions.separator
    has_hundreds = bool(integers.is_between(100, 998).any())  # not -999 or 999, which may be missing-value codes
    # A writer that pads 1.2 to 1.200 would also pad 950.
    if has_hundreds and ambiguous.str.ends_with("0").any():
        return None if marks == {symbol} or other == separator else other
    if len(marks) == 1:
        return next(iter(marks))
    may_group_with_points = separator == ";" or unit == "€" or (has_hundreds and separator != ",")
    return "." if symbol == "." and not may_group_with_points else None


def _restore_integers(values: pl.Series, text: pl.Series) -> pl.Series:
    """Return integers if the cells are whole numbers, and nulls for long identifiers that floats would merge."""
    if (values.abs() >= 2**63).any() and text.str.contains(r"^[0-9]+$").all() and values.n_unique() < text.n_unique():
        return values.clear(len(values))
    if (values == values.floor()).all():
        integers = text.str.replace_all("[., '’]", "").cast(pl.Int64, strict=False)
        if integers.cast(pl.Float64).eq_missing(values).all():
            return integers
    return values
