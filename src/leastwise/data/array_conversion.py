"""Conversion of a NumPy array or a list, which may hold Python objects of any type, to a `Column`."""

import datetime
import numbers
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any
lazy import uuid

import numpy as np

from leastwise.data.columns import Column, ColumnKind, Labels, build_sorted_labels, format_level
from leastwise.data.formats import DURATION_UNIT, NAIVE_TIME, ZONED_TIME, ColumnFormat
from leastwise.errors import ColumnTypeError, LeastwiseError

ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.+Z-]+)?|(19|20)\d\d-\d\d")
MAX_EXACT_INTEGER = 2**53  # of float64
_MIDNIGHT = datetime.datetime.min
_DAY = np.timedelta64(1, "D")


def to_array(values: Any, description: str) -> np.ndarray:
    """Return `values` as an array, with masked values missing, and of objects where NumPy would alter a value."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise LeastwiseError(f"{description} differ in length. Give every row one value per column.") from None
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        missing: Any = np.nan if array.dtype.kind == "f" else np.array(None)
        return np.where(values.mask, np.array("NaT", array.dtype) if array.dtype.kind in "Mm" else missing, array)
    if isinstance(values, list | tuple) and (
        array.dtype.kind in "US" or (array.dtype.kind == "f" and (np.abs(array) >= MAX_EXACT_INTEGER).any())
    ):
        return np.array(values, dtype=object)  # NaN among text became "nan", or a long integer was rounded
    return array


def convert_array(name: str, array: np.ndarray) -> Column:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ColumnTypeError(f"Column {name!r} must hold one value per row, but it has shape {array.shape}.")
    match array.dtype.kind:
        case "f" | "i" | "u":
            return Column(ColumnKind.NUMBER, array)
        case "b":
            return Column(ColumnKind.BOOLEAN, array)
        case "M":
            return convert_timestamps(array, [None])
        case "m" if np.datetime_data(array.dtype)[0] in ("Y", "M"):
            raise build_type_error(name, "durations in months or years, which have no fixed length")
        case "m":
            return Column(ColumnKind.NUMBER, array / _DAY, format=ColumnFormat(DURATION_UNIT))
    values = array.tolist()
    try:
        code_by_value = {value: code for code, value in enumerate(dict.fromkeys(values))}
    except TypeError:
        raise build_type_error(name) from None
    codes = np.fromiter(map(code_by_value.__getitem__, values), np.intp, len(values))
    return convert_objects(name, codes, list(code_by_value))


def convert_timestamps(
    utc_values: np.ndarray, time_zones: Iterable[Any], get_local_values: Callable[[], np.ndarray] | None = None
) -> Column:
    """Return days since 1970. A naive timestamp is read as UTC, so only other `time_zones` conflict with it."""
    names = {str(zone) for zone in time_zones}
    unit = NAIVE_TIME if names == {"None"} else "" if names <= {"UTC", "None"} else ZONED_TIME
    column = Column(ColumnKind.DATE, _count_days(utc_values), format=ColumnFormat(unit))
    if unit != ZONED_TIME or get_local_values is None:
        return column
    return replace(column, get_local_days=lambda: _count_days(get_local_values()))


def _count_days(timestamps: np.ndarray) -> np.ndarray:
    return (timestamps - np.datetime64(0, "D")) / _DAY


def convert_objects(name: str, codes: np.ndarray, unique_values: list[Any]) -> Column:
    """Convert to durations, numbers, booleans or dates if all `unique_values` have that type, else to text."""
    if set(map(type, unique_values)) == {str}:
        return convert_text(name, build_sorted_labels(codes, unique_values))
    values = [None if is_missing(value) else value for value in unique_values]
    types = {type(value) for value in values if value is not None}

    def are_all(expected: Any) -> bool:
        return all(issubclass(value_type, expected) for value_type in types)

    if any(issubclass(value_type, complex | np.complexfloating) for value_type in types):
        raise build_type_error(name, "complex numbers")
    if types and are_all(datetime.timedelta | np.timedelta64):  # before numbers: np.timedelta64 is an integer
        return convert_array(name, np.array([*values, None], dtype="timedelta64")[codes])
    if types and are_all(datetime.time):  # a spreadsheet does not distinguish a time of day from a duration
        durations = [
            value and datetime.datetime.combine(datetime.date.min, value, None) - _MIDNIGHT for value in values
        ]
        return convert_objects(name, codes, durations)
    if types and are_all(bool | np.bool_):
        return Column(ColumnKind.BOOLEAN, np.array([*values, None], dtype=np.float64)[codes])
    if are_all(numbers.Real | Decimal | np.bool_):
        floats = np.array([*values, None], dtype=np.float64)[codes]
        return Column(ColumnKind.NUMBER, floats, lambda: encode_exact_numbers(codes, values))
    if {value_type.__name__ for value_type in types} == {"Period"}:
        return _convert_datetimes(name, codes, [value and value.start_time for value in values])
    if are_all(datetime.date | np.datetime64):
        return _convert_datetimes(name, codes, values)
    if are_all(bytes) and all(len(value) == 16 for value in values if value is not None):  # polars has no UUID type
        values = [value and uuid.UUID(bytes=value) for value in values]
    names = (None if value is None else format_level(value) for value in values)
    return convert_text(name, build_sorted_labels(codes, names))


def encode_exact_numbers(codes: np.ndarray, values: list[Any]) -> Labels:
    """Return labels in numeric order. Integers keep every digit, also those that float64 would round."""
    names = [None if value is None else format_level(int(value) if _is_integer(value) else value) for value in values]
    return build_sorted_labels(codes, names, key=Decimal)


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral | np.bool_)


def _convert_datetimes(name: str, codes: np.ndarray, values: list[Any]) -> Column:
    time_zones = [getattr(value, "tzinfo", None) for value in values]
    utc_values = [
        value.astimezone(datetime.UTC).replace(tzinfo=None) if zone else value
        for value, zone in zip(values, time_zones, strict=True)
    ]
    present_zones = [zone for value, zone in zip(values, time_zones, strict=True) if value is not None]

    def get_local_values() -> np.ndarray:
        return np.array([*(value and value.replace(tzinfo=None) for value in values), None], "datetime64[us]")[codes]

    column = convert_timestamps(
        np.array([*utc_values, None], dtype="datetime64[us]")[codes], present_zones, get_local_values
    )
    if column.format.unit == ZONED_TIME and None in present_zones:
        raise LeastwiseError(f"Column {name!r} mixes times with and without a time zone. Give all of them one.")
    return column


def convert_text(name: str, labels: Labels) -> Column:
    """Convert to dates if every level is an ISO date or month, as the file readers do, and otherwise to text."""
    levels = labels.levels
    if levels and all(map(ISO_DATE_PATTERN.fullmatch, levels)) and not all(map(_is_season, levels)):
        timestamps = [parse_iso_date(level) for level in levels]
        if None not in timestamps:
            return _convert_datetimes(name, labels.codes, timestamps)
    return Column(ColumnKind.TEXT, None, lambda: labels)


def parse_iso_date(text: str) -> datetime.datetime | None:
    """Return the start of an ISO month, date or time, or None if `text` is not one."""
    if ISO_DATE_PATTERN.fullmatch(text):
        with suppress(ValueError):  # such as month 13
            return datetime.datetime.fromisoformat(f"{text}-01" if len(text) == len("2021-01") else text)
    return None


def _is_season(text: str) -> bool:
    """Return whether `text` names two consecutive years, as 2010-11 does."""
    return text[5:] == f"{(int(text[:4]) + 1) % 100:02}"


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value


def build_type_error(name: str, contents: str = "lists or other containers") -> ColumnTypeError:
    return ColumnTypeError(f"Column {name!r} holds {contents}. Convert it to real numbers or text, or exclude it.")
