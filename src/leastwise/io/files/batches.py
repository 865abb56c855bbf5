"""Rows as a reader returns them, and their columns as typed values."""

import re
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from leastwise.data.date_numbers import DATE_CONVERTERS, detect_date_notation
from leastwise.data.sentinels import find_sentinel, is_code, sample_numbers
from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.cells import Cells, ColumnType, Conventions, InferredKind, set_null
from leastwise.io.files.columns import are_numeric_labels, parse_text_column
from leastwise.io.files.dates import parse_date_numbers
from leastwise.io.files.log import ReadLog
from leastwise.io.files.options import FileOptions
from leastwise.io.files.paths import wrap_errors
from leastwise.io.files.tokens import LINE_COLUMN, TYPED_PREFIX

_MAX_LEVELS = 1000  # a column with more is free text or identifiers, whose case is not compared
_MAX_SAMPLE_SIZE = 1000
_DTYPES: Mapping[InferredKind, type[pl.DataType]] = {
    "number": pl.Float64,
    "boolean": pl.Boolean,
    "date": pl.Date,
    "duration": pl.Duration,
    "text": pl.String,
    "empty": pl.Float64,
}


@dataclass(frozen=True)
class Batch:
    """Some rows of one file. A column is either typed already, or text that is still to be parsed."""

    label: str
    frame: pl.DataFrame
    options: FileOptions
    conventions: Conventions | None  # None if the format stores types, so that text is never parsed

    def parse_columns(self, types: Mapping[str, ColumnType | None], log: ReadLog) -> pl.DataFrame:
        return pl.DataFrame([self.parse_column(name, log, expected) for name, expected in types.items()])

    def parse_column(self, name: str, log: ReadLog, expected: ColumnType | None = None) -> pl.Series:
        """Return a column's values, after checking them and logging how they were interpreted."""
        values, column_type = self.convert_column(name, expected)
        log.types[name] = expected or column_type
        if column_type.kind == "number" and column_type.unit:
            log.add_notice("unit_removed", column=name, unit=column_type.unit)
        if column_type.notation in DATE_CONVERTERS:
            log.add_notice("numbers_read_as_dates", column=name, notation=column_type.notation)
        if self.conventions and name not in self.options.text:
            with wrap_errors(self.label):
                if values.dtype == pl.String:
                    self._check_levels(values, log)
                elif self.options.missing is None and values.dtype.is_numeric():
                    # With an expected type, this is one batch of a stream and not the whole column.
                    reject_sentinel(pl.Series(name, _update_sample(values, log), pl.Float64) if expected else values)
        return values.cast(_DTYPES[column_type.kind]) if values.dtype == pl.Null else values

    def convert_column(self, name: str, expected: ColumnType | None = None) -> tuple[pl.Series, ColumnType]:
        """Return a column's values and type. They must agree with the `expected` type, if there is one."""
        if expected and expected.notation and expected.notation in DATE_CONVERTERS:
            numbers, _ = self.convert_column(name, ColumnType("number"))
            return self._convert_date_numbers(numbers, expected.notation), expected
        values, column_type = self._convert_cells(name, expected)
        if self.options.missing and values.dtype.is_numeric():
            codes = pl.Series(self.options.missing).cast(pl.Float64, strict=False).drop_nulls()
            values = set_null(values, values.cast(pl.Float64).is_in(codes.implode()))
        may_be_dates = self.conventions and not expected and not column_type.unit and name not in self.options.numeric
        may_be_dates = may_be_dates and values.dtype.is_numeric()
        if may_be_dates and (notation := detect_date_notation(name, lambda: values.drop_nulls().to_numpy())):
            return self._convert_date_numbers(values, notation), ColumnType("date", notation)
        return values, column_type

    def _convert_cells(self, name: str, expected: ColumnType | None) -> tuple[pl.Series, ColumnType]:
        values = self.frame[name]
        needs_parsing = values.dtype == pl.String or (
            expected and (expected.kind != _get_kind(values) or expected.unit)
        )
        if self.conventions and needs_parsing:
            cells = Cells(format_as_text(values), self.frame[LINE_COLUMN], self.options, self.conventions)
            with wrap_errors(self.label):
                return parse_text_column(cells, expected)
        if not values.count():  # writers give an empty column any type
            if expected and _get_kind(values) != expected.kind:
                values = pl.Series(name, dtype=_DTYPES[expected.kind]).clear(len(values))
            return values, expected or ColumnType("empty")
        if isinstance(values.dtype, pl.Enum):
            levels = tuple(dict.fromkeys([*(expected.levels if expected else ()), *values.dtype.categories]))
            values = (
                values if levels == tuple(values.dtype.categories) else values.cast(pl.String).cast(pl.Enum(levels))
            )
            return values, ColumnType("text", levels=levels)
        # Only `read` needs nulls. Models treat NaN as missing, so the batches of a stream skip this search.
        if self.conventions and not expected and values.dtype.is_float() and (total := values.sum()) != total:
            values = values.fill_nan(None)
        return values, ColumnType(_get_kind(values), "." if values.dtype.is_float() else None)

    def _convert_date_numbers(self, numbers: pl.Series, notation: str) -> pl.Series:
        dates = parse_date_numbers(numbers, notation)
        if (invalid := numbers.filter(dates.is_null()).drop_nans().drop_nulls()).len():
            with wrap_errors(self.label):
                option = Option("numeric", numbers.name)
                raise LeastwiseError(t"Column {numbers.name!r} holds dates, but also {invalid[0]:.15g}. Pass {option}.")
        return dates

    def _check_levels(self, values: pl.Series, log: ReadLog) -> None:
        """Reject levels that differ only in case, and log labels that may have been misinterpreted."""
        name, seen = values.name, log.levels.setdefault(values.name, {})
        if len(seen) > _MAX_LEVELS:
            return
        distinct = values.unique().drop_nulls().head(_MAX_LEVELS + 1).sort()
        if not seen and are_numeric_labels(distinct):
            log.add_notice("numbers_read_as_labels", column=name)
        levels = distinct.to_list()
        seen.update(dict.fromkeys(levels))
        is_code = levels and all(re.fullmatch("[A-Z]{2}", level) for level in levels)
        if is_code and values.has_nulls() and "NA" not in levels:
            log.add_notice("na_code_read_as_missing", column=name)
        if 1 < len(levels) == values.count() <= len(values) / 2 and values[0] is not None:
            log.add_notice("merged_labels", column=name)
        if len(seen) <= max(20, len(values) // 2):
            reject_case_variants(name, seen, self.options, values, self.frame[LINE_COLUMN])


def _get_kind(values: pl.Series) -> InferredKind:
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    if values.dtype in (pl.Date, pl.Datetime):
        return "date"
    return "boolean" if values.dtype == pl.Boolean else "duration" if values.dtype == pl.Duration else "number"


def format_as_text(values: pl.Series) -> pl.Series:
    """Format typed values as cells. A fraction is prefixed, so that no decimal mark can reinterpret it."""
    if not values.dtype.is_float():
        return values.cast(pl.String)
    is_integer = ((values == values.floor()) & (values.abs() < 2**53)).fill_null(False)
    integers = values.cast(pl.Int64, strict=False).cast(pl.String)
    return integers.zip_with(is_integer, TYPED_PREFIX + values.fill_nan(None).cast(pl.String))


def reject_case_variants(
    name: str,
    levels: Collection[str],
    options: FileOptions,
    values: pl.Series | None = None,
    lines: pl.Series | None = None,
) -> None:
    """Raise if two levels differ only in case. With `values` and `lines`, name the line of the later one."""
    if options.case or len(levels) > _MAX_LEVELS:
        return
    first_spellings: dict[str, str] = {}
    for level in levels:
        if (other := first_spellings.setdefault(level.lower(), level)) == level:
            continue
        location = ""
        if values is not None and lines is not None:
            other, level = sorted((other, level), key=lambda spelling: values.index_of(spelling) or 0)
            location = f" on line {lines[values.index_of(level) or 0]:,}"
        raise LeastwiseError(
            t"In column {name!r}, {level!r}{location} differs from {other!r} only in case. Pass "
            t"{Option('case', 'lower')} to merge such levels, or {Option('case', 'keep')} to keep them apart."
        )


def align_batches(batches: list[Batch], text_columns: Set[str] = frozenset()) -> tuple[list[Batch], set[str]]:
    """Parse as numbers each column that another batch has as numbers. Also return the columns where that fails."""
    if len(batches) == 1:
        return batches, set()
    numeric = {column.name for batch in batches for column in batch.frame if column.dtype.is_numeric()} - text_columns
    aligned, failed = [], set()
    for batch in batches:
        columns = []
        for name in (column.name for column in batch.frame if column.dtype == pl.String and column.name in numeric):
            try:
                values, column_type = batch.convert_column(name)
            except LeastwiseError:
                values, column_type = batch.frame[name], ColumnType("text")
            if column_type.kind in ("number", "empty") and not column_type.unit:
                columns.append(values)
            else:
                failed.add(name)
        aligned.append(replace(batch, frame=batch.frame.with_columns(columns)))
    return aligned, failed


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """Return one batch, so that each column's type is inferred from all rows."""
    first, last = batches[0], batches[-1]
    if len(batches) == 1:
        return first
    label = first.label if first.label == last.label else f"the files from {first.label} to {last.label}"
    if len({batch.conventions is None for batch in batches}) > 1:
        raise LeastwiseError(f"Cannot read {label}. They have different formats. Narrow the pattern to one.")
    frames, conventions = [batch.frame for batch in batches], first.conventions
    filled = {column.name for frame in frames for column in frame if column.count()}
    frames = [frame.with_columns(pl.lit(None).alias(n) for n in filled if not frame[n].count()) for frame in frames]
    if conventions:
        marks = (batch.conventions.decimal_marks for batch in batches if batch.conventions)
        conventions = replace(conventions, decimal_marks=frozenset().union(*marks))
        text_columns = {column.name for frame in frames for column in frame if column.dtype == pl.String}
        frames = [frame.with_columns(format_as_text(frame[name]) for name in text_columns) for frame in frames]
    with wrap_errors(label):
        return Batch(label, pl.concat(_unify_enums(frames), how="diagonal_relaxed"), first.options, conventions)


def _unify_enums(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Give each categorical column the levels of all frames, in order of first declaration."""
    levels: dict[str, dict[str, None]] = {}
    for frame in frames:
        for name, dtype in frame.schema.items():
            if isinstance(dtype, pl.Enum):
                levels.setdefault(name, {}).update(dict.fromkeys(dtype.categories))
    enums = {name: pl.Enum(list(categories)) for name, categories in levels.items()}
    return [frame.with_columns(frame[name].cast(pl.String).cast(enums[name]) for name in enums) for frame in frames]


def _update_sample(values: pl.Series, log: ReadLog) -> list[float]:
    """Return a sample of all batches so far. One batch may hold a sentinel only once, or hold nothing else."""
    sample, extremes = log.number_samples.setdefault(values.name, []), (values.min(), values.max())
    if any(map(is_code, extremes)):
        sample += sample_numbers(values.cast(pl.Float64).to_numpy())
    else:  # far quicker, and no value between these extremes is a sentinel
        sample += [float(value) for value in (*extremes, *values.head(16).to_list()) if isinstance(value, int | float)]
    if len(sample) > _MAX_SAMPLE_SIZE:
        sample[:] = sample_numbers(np.array(sample))
    return sample


def reject_sentinel(values: pl.Series) -> None:
    if sentinel := find_sentinel((values.min(), values.max()), values.to_numpy):
        raise LeastwiseError(
            t"In column {values.name!r}, {sentinel.code} looks like a missing-value code: the other values lie between "
            t"{sentinel.minimum:g} and {sentinel.maximum:g}. Pass {Option('missing', sentinel.code)} if it is one, or "
            t"{Option('missing', '')} if it is not."
        )
