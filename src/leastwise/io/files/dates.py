"""Stage 4 for dates and durations: field order, centuries, times of day, zones, and dates written as numbers."""

import re
from collections.abc import Collection
from datetime import date
from itertools import pairwise

import numpy as np
import polars as pl

from leastwise.data.date_numbers import DATE_CONVERTERS
from leastwise.data.formats import NAIVE_TIME, ZONED_TIME
from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.cells import AmbiguityError, Cells, ColumnType, set_null
from leastwise.io.files.tokens import MONTH_NAME, WEEKDAY, YEAR

_TIMESTAMP = rf"^{WEEKDAY}?(.+?)(?:[ T:,]+([0-9]{{1,2}}:[0-9]{{2}}.*))?$"
# Applied in order, these reduce every spelling to three fields joined by hyphens. A period becomes its first day.
_REWRITES = (
    (r"[.日]$", ""),
    (r"^(?:\d\.\d+|\d+\.\d)\.\d\d?$", ""),  # a version such as 1.2.10
    (r"(\d)(?:st|nd|rd|th)\b", "${1}"),
    (rf"^(\d*)({MONTH_NAME})(\d+)$", "${1}-${2}-${3}"),  # Stata's and SAS's 15jan2020
    (r"[-/., 年月]+", "-"),
    (r"(?i)\bsept\b", "Sep"),
    (rf"^-?(\w+)-({YEAR})$", "${2}-${1}"),
    *((rf"(?i)^({YEAR})-?Q{quarter}$", f"${{1}}-{3 * quarter - 2}") for quarter in range(1, 5)),
    (rf"^({YEAR})[-Mm](\d\d?|{MONTH_NAME})$", "${1}-${2}-01"),
)
_SHORT_DATE = r"^\d\d?-\d\d?-\d\d$"
_UNAMBIGUOUS_FORMATS = {
    r"^\d{4}-\d\d?-\d\d?$": "%Y-%m-%d",
    r"^\d{4}-\pL+-\d\d?$": "%Y-%B-%d",
    r"^\d\d?-\pL+-\d{4}$": "%d-%B-%Y",
    r"^\d\d?-\pL+-\d\d$": "%d-%B-%y",
    r"^\pL+-\d\d?-\d{4}$": "%B-%d-%Y",
    r"^\pL+-\d\d?-\d\d$": "%B-%d-%y",
}
_DATE_FORMATS = {
    "dmy": {**_UNAMBIGUOUS_FORMATS, r"^\d\d?-\d\d?-\d{4}$": "%d-%m-%Y", _SHORT_DATE: "%d-%m-%y"},
    "mdy": {**_UNAMBIGUOUS_FORMATS, r"^\d\d?-\d\d?-\d{4}$": "%m-%d-%Y", _SHORT_DATE: "%m-%d-%y"},
    "ymd": {**_UNAMBIGUOUS_FORMATS, _SHORT_DATE: "%y-%m-%d"},
}
_TIME_FORMATS = [time + zone for zone in ("", "%#z") for time in ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p")]
_TIME_REWRITES = ((r"\s", ""), ("(?:UTC|GMT)$", "Z"), (r"(?:UTC|GMT)([-+])(\d)\b", "${1}0${2}"), ("UTC|GMT", ""))
_DOTTED_TIME = r"(\d) (\d\d?)\.(\d\d)\.(\d\d)\b"  # Oracle's 10.30.00
# The default and limit dates of databases and spreadsheets.
_SENTINEL_DATES = [date.min, date(1753, 1, 1), date(1899, 12, 30), date(1900, 1, 1), date(1970, 1, 1), date.max]
_DEFAULT_LAST_YEAR = 2039  # a year written as 55 is more often a birth than a forecast

DURATION = r"^(?:(-?[0-9]+) days?,? \+?)?(-?)([0-9]+):([0-5][0-9]):([0-5][0-9](?:[.,][0-9]+)?)$"
_SHORT_MONTH = rf"^({MONTH_NAME})[-/ ']+([0-9]{{2}})$"  # a spreadsheet's Jan-21
_ZONE = r"(Z|UTC|GMT|[-+][0-9:]+)$"


def parse_dates(cells: Cells, expected: ColumnType | None) -> tuple[pl.Series, ColumnType]:
    """Parse a column with one field order and one century. A cell that is not a date becomes null."""
    distinct = cells.text.unique().drop_nulls()
    timestamps = distinct.str.replace(_DOTTED_TIME, "${1} ${2}:${3}:${4}")
    fields = timestamps.str.extract(_TIMESTAMP, 1)
    if fields.str.contains(_SHORT_MONTH).all():
        fields = fields.str.replace(_SHORT_MONTH, "1 ${1} ${2}")
    if not fields.str.contains(r"^\d{4}-\d\d-\d\d$").all():
        for pattern, replacement in _REWRITES:
            fields = fields.str.replace_all(pattern, replacement)
    order = cells.options.dates or (expected.notation if expected else None) or _infer_order(cells, distinct, fields)
    days = _parse_days(fields, order or "dmy")
    _reject_transposed_dates(cells, fields, days)
    last_year = expected.last_year if expected else None
    if (has_short_year := ~fields.str.contains(r"\d{4}") & days.is_not_null()).any():
        last_year = _choose_century(cells, (days.filter(has_short_year).dt.year() % 100).unique(), last_year)
        shift = (last_year - days.dt.year()) // 100 * 100
        days = days.dt.offset_by(shift.cast(pl.String) + "y").zip_with(has_short_year, days)
    if cells.options.missing is None:
        _reject_sentinel_date(cells, distinct, days)
    times = timestamps.str.extract(_TIMESTAMP, 2)
    values, unit = _add_times(days, times), _find_time_unit(cells, times.filter(days.is_not_null()), expected)
    values = cells.text.replace_strict(distinct, values, default=None, return_dtype=values.dtype)
    if unit != NAIVE_TIME and values.dtype == pl.Datetime:
        values = values.dt.replace_time_zone("UTC")
    return values, ColumnType("date", order, unit, last_year)


def are_short_months(text: pl.Series) -> bool:
    """Whether cells such as `Jan-21` cover their range more densely as months than as days of one year."""
    if not re.match(_SHORT_MONTH, str(text.first(ignore_nulls=True))) or not text.str.contains(_SHORT_MONTH).all():
        return False
    groups = text.unique().drop_nulls().str.extract_groups(_SHORT_MONTH).struct.unnest()
    months = ("1 2000 " + groups[:, 0].str.head(3)).str.to_date("%d %Y %b").dt.month().to_numpy().astype(int)
    numbers = groups[:, 1].cast(pl.Int64).to_numpy()
    month_indices, day_indices = 12 * numbers + months, 31 * months + numbers
    return bool(numbers.min() == 0 or numbers.max() > 31 or np.ptp(month_indices) < np.ptp(day_indices) - 1)


def parse_durations(cells: Cells, expected: ColumnType | None) -> tuple[pl.Series, ColumnType]:
    """Parse hours, minutes and seconds, as in `25:10:00` or `1 days 01:10:00`. Any other cell becomes null."""
    days, sign, *fields = cells.text.str.extract_groups(DURATION).struct.unnest()
    hours, minutes, seconds = (field.str.replace(",", ".", literal=True).cast(pl.Float64) for field in fields)
    seconds = (3600 * hours + 60 * minutes + seconds) * (1 - 2 * (sign == "-").cast(pl.Int8))
    microseconds = 1e6 * (86_400 * days.cast(pl.Float64).fill_null(0) + seconds)
    return microseconds.round().cast(pl.Int64, strict=False).cast(pl.Duration("us")), ColumnType("duration")


def _find_time_unit(cells: Cells, times: pl.Series, expected: ColumnType | None) -> str:
    """Return `NAIVE_TIME`, `ZONED_TIME`, or "" for UTC, which agrees with both."""
    zones = times.str.extract(_ZONE)
    unit = NAIVE_TIME if not zones.count() else ZONED_TIME if zones.str.contains("[1-9]").any() else ""
    units = {unit, NAIVE_TIME if zones.has_nulls() else unit, expected.unit if expected else unit}
    if len(times) and units >= {NAIVE_TIME, ZONED_TIME}:
        raise cells.build_error("mixes times with and without a time zone")
    return unit


def _infer_order(cells: Cells, distinct: pl.Series, fields: pl.Series) -> str | None:
    """Return the order with which the most dates are valid, or None if the values do not depend on it."""
    day_first, month_first = _parse_days(fields, "dmy"), _parse_days(fields, "mdy")
    if fields.str.contains(_SHORT_DATE).all():
        _reject_leading_short_year(cells, max(day_first, month_first, key=pl.Series.count), _parse_days(fields, "ymd"))
    if day_first.count() != month_first.count():
        return "dmy" if day_first.count() > month_first.count() else "mdy"
    if (differs := day_first.ne_missing(month_first)).any():
        example = cells.describe_first(cells.text.is_in(distinct.filter(differs).implode()))
        raise AmbiguityError(
            t"In column {cells.text.name!r}, {example} could have the day or the month first. "
            t"Pass {Option('dates', 'dmy')} or {Option('dates', 'mdy')}."
        )
    return None


def _reject_leading_short_year(cells: Cells, year_last: pl.Series, year_first: pl.Series) -> None:
    """Raise if `year_first` parses every date, and `year_last` fails or has over twice as many distinct years."""
    if year_first.has_nulls() or year_first.is_empty():
        return
    if year_last.has_nulls() or year_last.dt.year().n_unique() > 2 * year_first.dt.year().n_unique():
        raise AmbiguityError(
            t"In column {cells.text.name!r}, {cells.describe_first(cells.text.is_not_null())} could have the year "
            t"first or last. Pass {Option('dates', 'ymd')}, {Option('dates', 'dmy')} or {Option('dates', 'mdy')}."
        )


def _parse_days(fields: pl.Series, order: str) -> pl.Series:
    days = fields.clear(len(fields)).cast(pl.Date)
    for pattern, date_format in _DATE_FORMATS[order].items():
        if days.has_nulls() and (matches := fields.str.contains(pattern)).any():
            days = days.fill_null(set_null(fields, ~matches).str.to_date(date_format, strict=False))
    return days


def _reject_transposed_dates(cells: Cells, fields: pl.Series, days: pl.Series) -> None:
    """A spreadsheet in the wrong locale swaps day and month where it can, and leaves days over 12 as text."""
    converted = days.filter(fields.str.contains(r"^\d{4}-")).drop_nulls()
    unconverted = days.filter(fields.str.contains(r"^\d\d?-\d\d?-")).drop_nulls()
    if converted.is_empty() or unconverted.is_empty():
        return
    is_split_at_12 = (converted.dt.day() <= 12).all() and (unconverted.dt.day() > 12).all()
    swapped = converted.filter(converted.dt.day() != converted.dt.month())
    if is_split_at_12 and swapped.dt.day().is_in(unconverted.dt.month().implode()).any():
        raise cells.build_error(
            "has stored dates up to the 12th and text after it, so a spreadsheet has probably swapped day and month"
        )


def _reject_sentinel_date(cells: Cells, distinct: pl.Series, days: pl.Series) -> None:
    """Raise if one of `_SENTINEL_DATES` lies outside the other dates by over three times their range."""
    is_code = days.is_in(_SENTINEL_DATES).fill_null(False)
    if not is_code.any() or (others := days.filter(~is_code).drop_nulls().to_physical()).n_unique() < 8:
        return
    low, high = np.sort(others.to_numpy())[[0, -1]].tolist()
    is_outlying = ~days.to_physical().is_between(low - 3 * (high - low), high + 3 * (high - low))
    if len(codes := distinct.filter(is_code & is_outlying).sort()):
        raise LeastwiseError(
            t"In column {cells.text.name!r}, {cells.describe_first(cells.text == codes[0])} looks like a missing-value "
            t"code. Pass {Option('missing', codes[0])} if it is one, or {Option('missing', '')} if it is not."
        )


def _choose_century(cells: Cells, short_years: Collection[int], last_year: int | None) -> int:
    """Return the last year of a 100-year window that does not cut through a run of two-digit years."""
    end = last_year or _DEFAULT_LAST_YEAR
    years = sorted(end - (end - year) % 100 for year in short_years)
    boundary_gap = years[0] + 100 - years[-1]
    widest_gap, before_gap = max(((later - year, year) for year, later in pairwise(years)), default=(0, 0))
    if last_year is None and widest_gap > 3 * boundary_gap:
        return before_gap + widest_gap // 2
    if boundary_gap <= 2:
        raise cells.build_error(f"has two-digit years on both sides of {end}, so their century is unknown")
    return end


def _add_times(days: pl.Series, times: pl.Series) -> pl.Series:
    """Add the time of day, unless it is always midnight. A time with a zone is converted to UTC."""
    if (is_hour_24 := times.str.contains(r"^24:00(?::00)?(?:$|[^:0-9])").fill_null(False)).any():
        days, times = days.dt.offset_by("1d").zip_with(is_hour_24, days), times.str.replace("^24:00", "00:00")
    if times.str.contains(r"^0?0:00(?::00(?:\.0+)?)?$").all():
        return days
    for pattern, replacement in _TIME_REWRITES:
        times = times.str.replace_all(pattern, replacement)
    text = days.cast(pl.String) + " " + times.fill_null("00:00")
    timestamps = days.clear(len(days)).cast(pl.Datetime("us"))
    for time_format in _TIME_FORMATS:
        if timestamps.count() < days.count():
            parsed = text.str.to_datetime(f"%Y-%m-%d {time_format}", time_unit="us", strict=False)
            timestamps = timestamps.fill_null(parsed.dt.replace_time_zone(None))
    return timestamps


def parse_date_numbers(values: pl.Series, notation: str) -> pl.Series:
    """A number that is not a date in this notation becomes null."""
    days = pl.Series(values.name, DATE_CONVERTERS[notation](values.cast(pl.Float64).to_numpy()), nan_to_null=True)
    if (days == days.floor()).all():
        return days.cast(pl.Int32).cast(pl.Date)
    return ((days * 86_400).round().cast(pl.Int64) * 1_000_000).cast(pl.Datetime("us"))
