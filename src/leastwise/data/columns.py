"""One column of any origin, readable as float64 numbers or as integer-coded labels."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np

from leastwise.data.formats import NO_FORMAT, ColumnFormat
from leastwise.data.integer_levels import Levels, build_integer_levels
from leastwise.errors import LeastwiseError

type Index = slice | np.ndarray


class ColumnKind(StrEnum):
    """The data type of a column. Dates are read as days since 1970; a category declares its level order."""

    NUMBER = "number"
    BOOLEAN = "boolean"
    DATE = "date"
    TEXT = "text"
    CATEGORY = "category"

    @property
    def is_numeric(self) -> bool:
        return self not in (ColumnKind.TEXT, ColumnKind.CATEGORY)


@dataclass(frozen=True, eq=False)
class Labels:
    """An index into `levels` for each row, or -1 where the value is missing. Some levels may be unused."""

    codes: np.ndarray
    levels: Levels

    def __getitem__(self, index: Index) -> Labels:
        return Labels(self.codes[index], self.levels)

    def cross_with(self, other: Labels) -> Labels:
        """Return the interaction of two label columns: one level for each pair of levels that occurs."""
        level_count = max(len(other.levels), 1)
        is_present = (self.codes >= 0) & (other.codes >= 0)
        pairs, pair_codes = factorize_values(
            self.codes[is_present].astype(np.int64) * level_count + other.codes[is_present]
        )
        codes = np.full(len(is_present), -1, np.intp)
        codes[is_present] = pair_codes
        # Escaping distinguishes ("a:b", "c") from ("a", "b:c").
        escaped_levels = [level.replace(":", "\\:") for level in other.levels]
        names = (f"{self.levels[pair // level_count]}:{escaped_levels[pair % level_count]}" for pair in pairs.tolist())
        return Labels(codes, tuple(names))


@dataclass(frozen=True, eq=False)
class Column:
    """`values` is sliceable and shares the caller's memory where possible; `labels` is encoded on first use."""

    kind: ColumnKind
    values: Any
    encode: Callable[[], Labels] | None = None
    format: ColumnFormat = NO_FORMAT
    is_ordered: bool = False  # of a category: its numbers are then the ranks of its levels
    get_local_days: Callable[[], np.ndarray] | None = None  # of times with a zone, whose `values` are in UTC

    @property
    def row_count(self) -> int:
        return len(self.labels.codes if self.values is None else self.values)

    def __getitem__(self, rows: slice) -> Column:
        get_local_days = self.get_local_days
        return replace(
            self,
            values=None if self.values is None else self.values[rows],
            encode=lambda: self.labels[rows],
            get_local_days=(lambda: get_local_days()[rows]) if get_local_days else None,
        )

    def get_numbers(self, index: Index) -> np.ndarray:
        if self.values is None:
            codes = self.labels.codes[index]
            if not self.is_ordered and (codes >= 0).any():
                raise LeastwiseError(f"Labels such as {self.labels.levels[codes.max()]!r} have no numbers or order.")
            return np.where(codes < 0, np.nan, codes)
        selected = self.values[index]
        return np.asarray(selected if isinstance(selected, np.ndarray) else selected.to_numpy(), dtype=np.float64)

    @cached_property
    def labels(self) -> Labels:
        return self.encode() if self.encode else _encode_numbers(np.asarray(self.values), self.kind)


def split_crossed_level(level: str, column_count: int) -> list[str]:
    """Return the level of each column in a level that `Labels.cross_with` built."""
    first, *others = (part[::-1] for part in reversed(re.split(r":(?!\\)", level[::-1], maxsplit=column_count - 1)))
    return [first, *(part.replace("\\:", ":") for part in others)]


def factorize_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unique values and each row's index into them. Dense integers are counted, not sorted."""
    if values.dtype.kind == "i" and len(values):
        minimum = int(values.min())
        if (span := int(values.max()) - minimum + 1) <= 4 * len(values):
            offsets = np.subtract(values, minimum, dtype=np.intp)
            is_used = np.zeros(span, bool)
            is_used[offsets[: 32 * span]] = True
            if not is_used.all():  # a prefix usually has all of consecutive values already
                is_used[offsets[32 * span :]] = True
            used = np.flatnonzero(is_used)
            if len(used) < span:
                code_map = np.empty(span, np.intp)
                code_map[used] = np.arange(len(used))
                code_map.take(offsets, out=offsets, mode="clip")
            return used + minimum, offsets
    return np.unique(values, return_inverse=True)


def format_level(value: object) -> str:
    """Return the level label of a value: the same for 6, 6.0 and "6", so the dtype does not matter."""
    if isinstance(value, Decimal | Fraction):
        value = int(value) if isfinite(value) and value == int(value) else float(value)
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2.0**63:
        return str(int(value))
    return str(value)


def parse_level(level: str, kind: ColumnKind) -> float:
    """Return the number, or days since 1970, that a level denotes; NaN for a level that `fill` or `pool` added."""
    try:
        if kind is ColumnKind.DATE:
            return float((np.datetime64(level) - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
        return float({"False": "0", "True": "1"}.get(level, level))
    except ValueError:
        return np.nan


def format_date(days: float) -> str:
    """Format days since 1970 as an ISO date, with the time of day if it is not midnight."""
    timestamp = np.datetime64(round(days * 86_400_000), "ms")
    return str(np.datetime_as_string(timestamp, unit="auto"))


def build_labels(codes: np.ndarray, names: Sequence[str | None]) -> Labels:
    """Return labels in the order of `names`, merging equal names. A name of None is a missing value."""
    levels = tuple(dict.fromkeys(name for name in names if name is not None))
    return Labels(codes, levels) if len(levels) == len(names) else _remap_codes(codes, names, levels)


def build_sorted_labels(codes: np.ndarray, names: Iterable[str | None], key: Callable[[str], Any] = str) -> Labels:
    """Like `build_labels`, with the levels sorted by `key`."""
    names = list(names)
    return _remap_codes(codes, names, tuple(sorted({name for name in names if name is not None}, key=key)))


def _remap_codes(codes: np.ndarray, names: Sequence[str | None], levels: tuple[str, ...]) -> Labels:
    code_by_level: dict[str | None, int] = {level: code for code, level in enumerate(levels)}
    return Labels(np.array([*(code_by_level.get(name, -1) for name in names), -1], np.intp)[codes], levels)


def _encode_numbers(values: np.ndarray, kind: ColumnKind) -> Labels:
    if kind is ColumnKind.BOOLEAN:
        return Labels(np.nan_to_num(values.astype(np.float64), nan=-1).astype(np.intp), ("False", "True"))
    if kind is ColumnKind.NUMBER and values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):  # integers can be counted, which is much faster than sorting
            values = integers if np.array_equal(integers := values.astype(np.int32), values) else values
    unique_values, codes = factorize_values(values)
    if values.dtype.kind in "iu":
        return Labels(codes, build_integer_levels(unique_values))
    observed = unique_values[~np.isnan(unique_values)]  # NaN sorts last
    codes[codes >= len(observed)] = -1
    return Labels(codes, tuple(map(format_date if kind is ColumnKind.DATE else format_level, observed)))
