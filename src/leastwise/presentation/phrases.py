"""Phrases that the sentences of several views share."""

from collections.abc import Sequence

from leastwise.formatting import format_percent


def join_names(names: Sequence[str], max_count: int = 4) -> str:
    """Return `a, b and c`, or `a, b and 5 more` beyond `max_count` names."""
    shown = [*names[:max_count], f"{len(names) - max_count:,} more"] if len(names) > max_count else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def capitalise_sentence(text: str) -> str:
    """Unlike `str.capitalize`, keep the case of the column names in `text`."""
    return text[:1].upper() + text[1:]


def format_rows(rows: Sequence[int]) -> str:
    """Return `rows 3 and 7 (counting from 0)`."""
    return f"row{'s' * (len(rows) > 1)} {join_names([str(row) for row in rows], 10)} (counting from 0)"


def format_label(value: str | float) -> str:
    """Return a level, or the value that a feature was set to."""
    return value if isinstance(value, str) else f"{value:.8g}"


def format_small_percent(share: float) -> str:
    """Return a percentage with two significant digits, and 0% below 0.005%."""
    return format_percent(round(share, 4), 2)
