"""Number formatting for sentences, tables and error messages."""

import math

MISSING = "–"


def format_number(value: float, digits: int = 4) -> str:
    """Return `value` to `digits` significant digits, without an exponent unless it is very large or small."""
    if math.isnan(value):
        return MISSING
    if value == 0 or math.isinf(value):
        return f"{value + 0.0:g}"
    exponent = math.floor(math.log10(abs(float(f"{value:.{digits - 1}e}"))))
    if -4 <= exponent < 10:
        return f"{value:,.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def count_decimals(resolution: float) -> int:
    """Return the decimal places that resolve a positive `resolution`: 2 for 0.03, and -1 for 30."""
    return -math.floor(math.log10(resolution))


def format_short(value: float, digits: int = 3) -> str:
    """Return `value` for use in a sentence, without trailing zeros."""
    text = format_number(value, digits)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def format_fixed(value: float, decimals: int = 2) -> str:
    return f"{value:,.{decimals}f}" if abs(value) < 1e7 else format_number(value, 3)


def format_p_value(value: float) -> str:
    return "<0.0001" if value < 1e-4 else format_fixed(value, 4)


def format_p_clause(value: float) -> str:
    """Return `p = 0.0312` or `p < 0.0001`."""
    return "p < 0.0001" if value < 1e-4 else f"p = {format_p_value(value)}"


def format_percent(fraction: float, digits: int = 3) -> str:
    return MISSING if math.isnan(fraction) else f"{format_short(100 * fraction, digits)}%"


def format_count(count: float, noun: str) -> str:
    """Return `1 row`, `1,200 rows`."""
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"
