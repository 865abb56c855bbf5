"""Dates written as numbers: compact (202101, 20210131) or a spreadsheet's serial day numbers (45292)."""

import re
from collections.abc import Callable, Mapping

import numpy as np

_COMPACT_NAME = re.compile(r"month|monat|period|yyyymm|\b(?:date|datum|fecha|day|time|dt|ym|ymd|mois|mes)\b")
# Any number in its range is a valid serial date, so the name must be more specific.
_SERIAL_NAME = re.compile(r"^(?:day|month)$|^(?!.*\b(?:to|since|diff)\b).*\b(?:date|datum|fecha)\b")
_SERIAL_RANGE = (20_000, 60_000)  # 1954 to 2064
_SERIAL_UNIX_EPOCH = 25_569


def convert_compact_dates(numbers: np.ndarray) -> np.ndarray:
    """Return days since 1970, or NaN for a number that is not a date from 1800 to 2099. A month is its first day."""
    digits = np.where(numbers < 1e6, 100 * numbers + 1, numbers)
    is_valid = (numbers == np.floor(numbers)) & (digits > 1800e4) & (digits < 2100e4)
    year, month_and_day = np.divmod(np.where(is_valid, digits, 1970e4).astype(np.int64), 10_000)
    month, day = np.divmod(month_and_day, 100)
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_valid &= (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(is_valid, days.astype(np.int64), np.nan)


def _convert_serial_dates(numbers: np.ndarray) -> np.ndarray:
    """Return days since 1970, or NaN for a number outside `_SERIAL_RANGE`."""
    return np.where((numbers >= _SERIAL_RANGE[0]) & (numbers <= _SERIAL_RANGE[1]), numbers - _SERIAL_UNIX_EPOCH, np.nan)


DATE_CONVERTERS: Mapping[str | None, Callable[[np.ndarray], np.ndarray]] = {
    "serial": _convert_serial_dates,
    "compact": convert_compact_dates,
}


def detect_date_notation(name: str, get_numbers: Callable[[], np.ndarray]) -> str | None:
    """Return the notation in which all of a column's non-missing numbers are dates, if its `name` suggests dates."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", name).lower().strip()
    for notation, pattern in (("serial", _SERIAL_NAME), ("compact", _COMPACT_NAME)):
        if pattern.search(words) and len(numbers := get_numbers()):
            parts = (numbers[:10], numbers)  # the first few usually decide
            if not any(np.isnan(DATE_CONVERTERS[notation](part.astype(np.float64))).any() for part in parts):
                return notation
    return None
