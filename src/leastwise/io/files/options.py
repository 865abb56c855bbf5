"""The options of `read` and `scan`, validated."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from leastwise.errors import LeastwiseError, Option, require_choice

_CHOICES = {
    "quote": ('"', "'", "none"),
    "decimal": (".", ","),
    "dates": ("dmy", "mdy", "ymd"),
    "ragged": ("skip", "fill"),
    "case": ("keep", "lower"),
}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class FileOptions:
    """`read` documents each option. None means that it is inferred."""

    sheet: str | int | None = None
    separator: str | None = None
    quote: str | None = None
    decimal: str | None = None
    dates: str | None = None
    header: int | None = None
    footer: int | None = None
    ragged: str | None = None
    case: str | None = None
    missing: Sequence[str] | None = None
    text: Sequence[str] = ()
    numeric: Sequence[str] = ()
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None:
                require_choice(name, value, choices)
        for name in ("header", "footer"):
            if (value := getattr(self, name)) is not None and (type(value) is not int or value < 0):
                raise LeastwiseError(t"{Option(name, value)} must be a non-negative integer.")
        for name in ("missing", "text", "numeric"):
            if (value := getattr(self, name)) is not None:
                values = [value] if isinstance(value, str | int | float) else value
                object.__setattr__(self, name, tuple(map(str, values)))
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, str(self.separator))
            if len(separator.encode()) != 1 or separator in ('"', "\r", "\n", self.quote):
                option = Option("separator", self.separator)
                raise LeastwiseError(t"{option} must be one ASCII character, 'tab' or 'space'.")
            object.__setattr__(self, "separator", separator)
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise LeastwiseError(t"{Option('encoding', self.encoding)} is not known. Try 'cp1252'.") from None
