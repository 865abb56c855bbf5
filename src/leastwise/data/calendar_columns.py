"""The month, weekday or hour of a date column, as a further categorical column named like `month(date)`."""

import re
from collections.abc import Iterable

import numpy as np

from leastwise.data.columns import Column, ColumnKind, Labels
from leastwise.errors import LeastwiseError

DAYS_PER_YEAR = 365.25
CALENDAR_LEVELS = frozendict(
    month=("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    weekday=("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    hour=tuple(map(str, range(24))),
)
_NAME_PATTERN = re.compile(rf"({'|'.join(CALENDAR_LEVELS)})\((.*)\)", re.DOTALL)
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday


def parse_calendar_names(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Return the calendar field and the date column of each name that has the form `month(date)`."""
    return {name: (match[1], match[2]) for name in names if (match := _NAME_PATTERN.fullmatch(name))}


def build_calendar_column(calendar_field: str, name: str, dates: Column) -> Column:
    """Return a field of the local clock time of the column `dates`, with levels in calendar order."""
    if dates.kind is not ColumnKind.DATE and (dates.labels.codes >= 0).any():
        raise LeastwiseError(
            f"{calendar_field}({name}) needs dates or times, but column {name!r} is of type {dates.kind}. Convert it."
        )

    def encode() -> Labels:
        days = dates.get_local_days() if dates.get_local_days else dates.get_numbers(slice(None))
        return Labels(compute_calendar_codes(calendar_field, days), CALENDAR_LEVELS[calendar_field])

    return Column(ColumnKind.CATEGORY, None, encode)


def compute_calendar_codes(calendar_field: str, days: np.ndarray) -> np.ndarray:
    """Return the index in `CALENDAR_LEVELS` of each time in days since 1970, or -1 where it is missing."""
    is_present = np.isfinite(days)
    # Two microseconds exceed the float64 error of a time that is exactly on the hour.
    hours = np.floor(np.where(is_present, days, 0) * 24 + 2e-6 / 3600).astype(np.int64)
    if calendar_field == "month":
        counts = hours.astype("datetime64[h]").astype("datetime64[M]").astype(np.int64)
    else:
        counts = hours if calendar_field == "hour" else hours // 24 + _EPOCH_WEEKDAY
    return np.where(is_present, counts % len(CALENDAR_LEVELS[calendar_field]), -1)
