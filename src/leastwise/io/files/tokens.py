"""The lexical classes of a cell: missing, number, date or word. The patterns suit both `re` and polars."""

import re
import unicodedata
from typing import Literal

type Row = list[str]
type TokenClass = Literal["missing", "number", "date", "word"]

LINE_COLUMN = "\0line"  # carries each row's line number until its columns are parsed
# Prefixes a cell whose type the file declares (a stored number, a quoted "NA"), so that it is not reinterpreted.
TYPED_PREFIX = "\ufdd0"
PADDING = " \t\r\n\0\xa0\u2009\u202f\u200b\u3000\ufeff"

MISSING_TOKENS = frozenset(
    {"", "NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?", "."}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"}
    | {"#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#NV", "#WERT!"}
)
# Missing among numbers or dates, but a level among words. Includes Eurostat's `:`, Stata's `.a`, overflow marks and
# a spreadsheet's errors in any language.
PLACEHOLDER = (
    rf"(?i)^{TYPED_PREFIX}?(?:none|n/?a|nan|null|nil|missing|[-–—]+|\.+|…|:|\.[a-z]|\*+|#+"
    r"|#[^ ]+[!?]|#n/[a-z]|err:[0-9]+)$"
)

CURRENCY = r"(?:[A-Z]{1,2}\$|[$€£¥₹₩₽₺₪₫฿]|USD|EUR|GBP|CHF|JPY)"
MEASURE = r"(?:%|‰|°[CF]?|[kmµμ]?g|[kcmµμ]?m[23²³]?|lbs?|oz|ft|mi|m[lL]|ms|min|kWh?|mph|km/h)"
MULTIPLIER = r"(?i:k|thousand|m|mn|mm|mio\.?|million|b|bn|billion)"
MONTH_NAME = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
WEEKDAY = r"(?i:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )"
YEAR = r"[12][0-9]{3}"
VERSION = r"^[1-9][0-9]*\.(?:1?[0-9]|20)$"

_DAY = r"[0-9]{1,2}(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"{WEEKDAY}?(?:[0-9]{{1,4}}[-/.年] ?[0-9]{{1,2}}[-/.月] ?[0-9]{{1,4}}[.日]?"
    rf"|(?:(?:{_DAY}|{YEAR})[-/. ]*{MONTH_NAME}[-/., ]*|{MONTH_NAME}[-/. ]+{_DAY}[-/., ]+)[0-9]{{2,4}})(?:,?[ T:].*)?"
    rf"|{YEAR}(?:[-/Mm](?:0[1-9]|1[0-2])|[Mm][1-9]|[- ]?[Qq][1-4]|[- ]{MONTH_NAME})"
    rf"|(?:(?:0?[1-9]|1[0-2])[-/]|{MONTH_NAME}[-/., ]*|Q[1-4][- ]){YEAR}"
)
_NUMBER = re.compile(
    rf"[-+−–(]? ?{CURRENCY}? ?[-−(]?[.,]?\d[\d.,．'’\s]*(?:[eE][-+−]?\d+)?\)? ?(?:{MULTIPLIER} ?)?"
    rf"(?:{CURRENCY}|{MEASURE}|[％℃])?[-)]?|(?i:true|false|[-+]?inf(?:inity)?)|{CURRENCY} *-"
)
_GROUPED_DIGITS = re.compile(r"[0-9]{1,3}(?:\.[0-9]{3})+")
_PLACEHOLDER = re.compile(PLACEHOLDER)


def classify_token(cell: str) -> TokenClass:
    """Return the class of a normalised cell. Booleans count as numbers."""
    if cell.removeprefix("-").replace(".", "", 1).isdecimal():  # the usual case, without a regular expression
        return "number"
    if cell in MISSING_TOKENS or _PLACEHOLDER.match(cell):
        return "missing"
    if _DATE.fullmatch(cell) and not _GROUPED_DIGITS.fullmatch(cell):
        return "date"
    return "number" if _NUMBER.fullmatch(cell) else "word"


def is_value(cell: str) -> bool:
    return classify_token(cell) in ("number", "date")


def is_word(cell: str) -> bool:
    return classify_token(cell) == "word"


def normalise_cell(cell: str) -> str:
    """Strip padding, replace no-break spaces and compose accents."""
    cell = cell.strip(PADDING)
    return cell if cell.isascii() else unicodedata.normalize("NFC", re.sub("[\xa0\u202f]", " ", cell))
