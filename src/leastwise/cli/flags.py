"""Flags that correspond to the keyword arguments of a Python function."""

from argparse import BooleanOptionalAction, Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Flag:
    """A flag whose value, after `convert`, is the keyword argument of the same name. A `list` flag is repeatable."""

    value_type: type
    help: str
    metavar: str | None = None
    convert: Callable[[Any], Any] = lambda value: value


def format_flag(name: str) -> str:
    """Return the flag for a keyword argument: `l1_ratio` gives `--l1-ratio`."""
    return "--" + name.replace("_", "-")


def add_flags(parser: Any, flags: Mapping[str, Flag]) -> None:
    """Add `flags` to an argument parser or an argument group."""
    for name, flag in flags.items():
        if flag.value_type is bool:
            parser.add_argument(format_flag(name), help=flag.help, action=BooleanOptionalAction)
        else:
            settings = {"action": "append"} if flag.value_type is list else {"type": flag.value_type}
            parser.add_argument(format_flag(name), help=flag.help, metavar=flag.metavar, **settings)


def get_keyword_arguments(arguments: Namespace, flags: Mapping[str, Flag]) -> dict[str, Any]:
    """Return the converted value of each of `flags` that is on the command line."""
    values = vars(arguments)
    return {name: flag.convert(values[name]) for name, flag in flags.items() if values.get(name) is not None}
