"""The templates that turn the parameters of a `Notice` into a sentence."""

from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any

from leastwise.errors import format_list
from leastwise.formatting import format_count, format_fixed, format_number, format_percent, format_short
from leastwise.notices import Notice
from leastwise.presentation.phrases import format_rows, format_small_percent, join_names

# A template is a format string or, where the wording depends on the values, a function of them.
type Templates = Mapping[str, str | Callable[..., str]]

_FORMATS: Mapping[str, Callable[..., str]] = frozendict(
    list=format_list,
    names=join_names,
    rows=format_rows,
    brief=format_short,
    fixed=format_fixed,
    number=format_number,
    percent=format_percent,
    small_percent=format_small_percent,
)


class _NoticeFormatter(Formatter):
    """`str.format`, plus `#row` for a count with its noun, and each of `_FORMATS`, as in `{share:percent 2}`."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("#"):
            return format_count(value, format_spec[1:])
        name, *arguments = format_spec.split(" ")
        return _FORMATS[name](value, *map(int, arguments)) if name in _FORMATS else format(value, format_spec)


def render_notice(templates: Templates, notice: Notice) -> str:
    template = templates[notice.code]
    if isinstance(template, str):
        return _NoticeFormatter().format(template, **notice.parameters)
    return template(**notice.parameters)
