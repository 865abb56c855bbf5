"""Sentinel values: numbers such as -999 that stand for a missing value."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

_REPEATED_DIGITS = [int(digit * length) for digit in "789" for length in range(2, 10)]
_NINES = [10**length - offset for length in range(2, 10) for offset in (2, 3, 0.1, 0.01)]  # 998, 997, 999.9, 999.99
_ROUND_NUMBERS = [digit * 10**exponent for digit in range(1, 10) for exponent in range(2, 8)]
_MAGNITUDES = [*_REPEATED_DIGITS, *_NINES, *_ROUND_NUMBERS, 999.25, 32767, 32768, 65535, 1e20, 1e30, 1e36, 9.96921e36]
_CODE_SET = frozenset([-1, -9, *_MAGNITUDES, *(-magnitude for magnitude in _MAGNITUDES)])
_CODES = np.array(sorted(_CODE_SET))
_MIN_OTHER_VALUES = 8
_SAMPLE_SIZE = 256


@dataclass(frozen=True)
class Sentinel:
    code: str
    minimum: float  # of the column's other values
    maximum: float


def find_sentinel(extremes: Iterable[object], get_numbers: Callable[[], np.ndarray]) -> Sentinel | None:
    """Return a column's minimum or maximum if it is a repeated round value, far outside all its other values."""
    for extreme in extremes:
        if not is_code(extreme):
            continue
        values = get_numbers()
        sample = _drop_codes(values[:: len(values) // _SAMPLE_SIZE + 1])  # usually enough to clear a column
        is_cleared = len(sample) >= _MIN_OTHER_VALUES and not _is_outlying(extreme, sample)
        if is_cleared or not _is_outlying(extreme, others := _drop_codes(values)):
            continue
        if (code := f"{extreme:.15g}").startswith("-999") or (values == extreme).sum() > 1:
            return Sentinel(code, float(others.min()), float(others.max()))
    return None


def is_code(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and value in _CODE_SET


def sample_numbers(numbers: np.ndarray) -> list[float]:
    """Return a few of `numbers` that have the same sentinel: a sample, the range, and the outermost codes."""
    sample = _drop_codes(numbers[:: len(numbers) // _SAMPLE_SIZE + 1])
    tails = np.sort(numbers[(numbers < sample.min(initial=np.inf)) | (numbers > sample.max(initial=-np.inf))])
    others, outermost = _drop_codes(tails), [*tails[:2].tolist(), *tails[2:][-2:].tolist()]
    return [*sample.tolist(), *others[:1].tolist(), *others[-1:].tolist(), *outermost]


def _drop_codes(numbers: np.ndarray) -> np.ndarray:
    nearest_codes = _CODES.take(np.searchsorted(_CODES, numbers), mode="clip")
    return numbers[np.isfinite(numbers) & (nearest_codes != numbers)]


def _is_outlying(code: float, others: np.ndarray) -> bool:
    distinct = np.unique(others).tolist()
    if not distinct:
        return False
    low, high = distinct[0], distinct[-1]
    if len(others) < _MIN_OTHER_VALUES or low == high:  # too few to show a range
        return f"{code:.15g}".startswith("-999") and low >= 0
    distance = max(low - code, code - high) / (high - low)
    if code in _ROUND_NUMBERS:  # unlike a series of doses such as 1, 10, 100, 1000
        return distance > 10 and len(distinct) >= _MIN_OTHER_VALUES
    return distance > 3 or (code <= -99 and low >= 0)
