"""The error that invalid input raises, and helpers that build its message."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from string.templatelib import Template, convert


@dataclass(frozen=True)
class Option:
    """A keyword argument that a message names. The command line prints it as a flag."""

    name: str
    value: object = ...  # omitted when the message names only the option

    def __str__(self) -> str:
        return f"{self.name}={'' if self.value is ... else repr(self.value)}"


@dataclass(frozen=True)
class ModelFunction:
    """A model function that a message names. The command line prints it as `--model NAME`."""

    name: str

    def __str__(self) -> str:
        return f"lw.{self.name}"


@dataclass(frozen=True)
class PythonHint:
    """Text that applies only to callers in Python. The command line omits it."""

    text: str

    def __str__(self) -> str:
        return self.text


type MessagePart = str | Option | ModelFunction | PythonHint


class LeastwiseError(ValueError):
    """The data, formula or option cannot be used. The message names the cause and what to do."""

    def __init__(self, message: str | Template = "") -> None:
        # A t-string keeps each `Option` as an object, so every interface can print it in its own syntax.
        self.parts = tuple(_split_message(message))
        super().__init__("".join(map(str, self.parts)))


class ColumnTypeError(LeastwiseError):
    """A column has a type that no model can use, such as lists or complex numbers."""


class SeparationError(LeastwiseError):
    """Some terms predict the response perfectly, so the likelihood has no finite maximum."""


def _split_message(message: str | Template) -> Iterator[MessagePart]:
    for part in [message] if isinstance(message, str) else message:
        if isinstance(part, str):
            yield part
        elif isinstance(part.value, Option | ModelFunction | PythonHint):
            yield part.value
        elif isinstance(part.value, LeastwiseError):
            yield from part.value.parts
        elif isinstance(part.value, Template):
            yield from _split_message(part.value)
        else:
            yield format(convert(part.value, part.conversion), part.format_spec)


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """Quote the first few items: `'a', 'b' and 3 more`."""
    remaining = iter(items)
    shown = [repr(item if len(item) <= 60 else item[:57] + "...") for item in map(str, islice(remaining, max_count))]
    if more := sum(1 for _ in remaining):
        shown.append(f"{more:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def suggest_name(name: str, known: Collection[str], max_count: int = 12) -> str:
    """Return a sentence that suggests the closest name in `known`, or lists them."""
    folded = {candidate.casefold().strip(): candidate for candidate in known}
    if close := get_close_matches(name.casefold().strip(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from {format_list(known, max_count)}."


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    """Raise unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise LeastwiseError(t"{Option(option, value)} is not known. {suggest_name(str(value), choices)}")
