"""The Jinja environment of the report and the notebook view. It escapes every value."""

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from leastwise.presentation.page import escape_control_characters


def render_template(path: str, **values: Any) -> Markup:
    """`path` is relative to the `presentation` package."""
    return Markup(_build_environment().get_template(path).render(**values))


def load_macros(path: str) -> Any:
    """Return a namespace of the macros in a template. Each returns `Markup`, which is not escaped again."""
    return _build_environment().get_template(path).module


@cache
def _build_environment() -> jinja2.Environment:
    directory = files("leastwise.presentation")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda path: directory.joinpath(path).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    environment.filters["kind"] = lambda part: type(part).__name__
    return environment
