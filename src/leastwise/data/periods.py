"""The dates of pandas periods, which Arrow and Parquet store as integer ordinals."""

import polars as pl

from leastwise.errors import LeastwiseError

_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_PERIOD_MICROSECONDS = {"D": 86_400_000_000, "h": 3_600_000_000, "min": 60_000_000, "s": 1_000_000, "ms": 1000, "us": 1}


def convert_periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    """Return the start of each pandas period. Its ordinal counts periods from the one that contains 1970-01-01."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit in ("M", "Q", "Y", "A"):
        months = ordinals * {"M": 1, "Q": 3}.get(unit, 12) + _MONTHS.index(anchor or "DEC") - 11
        return pl.Series(ordinals.name, [0], pl.Date).dt.offset_by(months.cast(pl.String) + "mo")
    if unit == "W":
        return (7 * ordinals + _WEEKDAYS.index(anchor or "SUN") - 10).cast(pl.Date)
    if unit not in _PERIOD_MICROSECONDS:
        raise LeastwiseError(f"Column {ordinals.name!r} holds periods of frequency {frequency!r}. Save them as dates.")
    return (ordinals * _PERIOD_MICROSECONDS[unit]).cast(pl.Datetime("us"))
