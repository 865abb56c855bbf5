"""Render a `LeastwiseError` in command-line syntax."""

from collections.abc import Collection

from leastwise.cli.flags import format_flag
from leastwise.cli.models import MODELS
from leastwise.errors import LeastwiseError, MessagePart, ModelFunction, Option, PythonHint


def format_error(error: LeastwiseError, flag_names: Collection[str]) -> str:
    """Return the message with `firth=True` as `--firth` and `lw.mixed` as `--model mixed`.

    An option that is not in `flag_names`, such as an argument of a formula function, keeps its Python syntax.
    """
    return "".join(_format_part(part, flag_names) for part in error.parts)


def _format_part(part: MessagePart, flag_names: Collection[str]) -> str:
    match part:
        case Option(name, value) if name in flag_names:
            return _format_option(name, value)
        case ModelFunction(name) if name in MODELS:
            return f"--model {name}"
        case PythonHint():
            return ""
    return str(part)


def _format_option(name: str, value: object) -> str:
    flag = format_flag(name)
    if value is ... or value is True:
        return flag
    match value:
        case False:
            return format_flag(f"no_{name}")
        case None:
            return f"{flag} none"
        case dict():
            return _format_option(name, [f"{key}={item}" for key, item in value.items()])
        case list() | tuple():
            return " ".join(_format_option(name, item) for item in value or [""])
        case str():
            separator = "=" if value.startswith("-") else " "  # argparse would read the value as another flag
            return flag + separator + _quote_argument(value)
    return f"{flag} {value}"


def _quote_argument(text: str) -> str:
    """Quote `text` for a POSIX shell. Unlike `shlex.quote`, also quote `.` and `,`, which read as punctuation."""
    if text[-1:].isalnum() and all(character.isalnum() or character in "_-=." for character in text):
        return text
    return "'" + text.replace("'", r"'\''") + "'"
