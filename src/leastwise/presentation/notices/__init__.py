"""The sentence for each `Notice`. Each module here holds the `TEMPLATES` for the codes of one subject."""

from collections.abc import Iterable
from importlib import import_module
from pkgutil import iter_modules

from leastwise.notices import Notice
from leastwise.presentation.sentence_templates import render_notice

_MODULES = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
# Model files of format version 1 store sentences, not codes.
TEMPLATES = {"verbatim": "{text}"} | {**module.TEMPLATES for module in _MODULES}


def format_notice(notice: Notice) -> str:
    return render_notice(TEMPLATES, notice)


def format_notices(notices: Iterable[Notice]) -> tuple[str, ...]:
    return tuple(map(format_notice, notices))
