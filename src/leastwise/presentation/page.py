"""A page of headings, tables and sentences, as plain text or as HTML. Users' text is escaped here, once."""

import html
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

lazy from rich.cells import cell_len

WIDTH = 100


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Code:
    """Lines to copy, which are never wrapped."""

    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Grid:
    """A table of formatted cells. The first `label_column_count` columns are text, the others numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int = 1


@dataclass(frozen=True)
class KeyValues:
    """Labelled values, laid out in two columns."""

    items: Sequence[tuple[str, str]]


Element = Heading | Paragraph | Code | Bullets | Grid | KeyValues


@dataclass(frozen=True)
class Page:
    elements: Sequence[Element]

    def render_text(self) -> str:
        """A heading stays with what follows it; other elements are separated by a blank line."""
        texts = [(_render_text(element), "\n" if isinstance(element, Heading) else "\n\n") for element in self.elements]
        return "".join(text + separator for text, separator in texts if text).rstrip()

    def render_html(self) -> str:
        return f'<div class="leastwise">{"".join(map(_render_html, self.elements))}</div>'


class Renderable:
    """A result that prints as its page, in a terminal and in a notebook."""

    def build_page(self) -> Page:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.build_page().render_text()

    def _repr_html_(self) -> str:
        return self.build_page().render_html()


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters as escape sequences, so that it cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else repr(c)[1:-1] for c in text)


def _escape_lines(text: str) -> str:
    return "\n".join(map(escape_control_characters, text.split("\n")))


def _render_text(element: Element) -> str:
    match element:
        case Heading(text) | Paragraph(text):
            return _wrap_text(text)
        case Code(text):
            return textwrap.indent(_escape_lines(text), "    ")
        case Bullets(items):
            return "\n".join(_wrap_text(item, "• ") for item in items)
        case Grid(header, rows, label_column_count):
            header_line, *lines = _align_columns([header, *rows], label_column_count, "   ")
            return "\n".join(line.rstrip() for line in [header_line, "─" * cell_len(header_line), *lines])
        case KeyValues(items):
            rows = [(*left, "  ", *right) for left, right in _pair_items(items)]
            return "\n".join(line.rstrip() for line in _align_columns(rows, 5, "  "))


def _wrap_text(text: str, prefix: str = "") -> str:
    wrapper = textwrap.TextWrapper(WIDTH, prefix, " " * len(prefix), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(escape_control_characters(text))


def _align_columns(rows: Sequence[Sequence[str]], left_aligned_count: int, separator: str) -> list[str]:
    """Return one line for each row, with its cells padded to their column's width in a terminal."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = list(map(escape_control_characters, column))
        width, pad = max(map(cell_len, cells)), str.ljust if index < left_aligned_count else str.rjust
        columns.append([pad(cell, width - cell_len(cell) + len(cell)) for cell in cells])
    return list(map(separator.join, zip(*columns, strict=True)))


def _pair_items(items: Sequence[tuple[str, str]]) -> list[tuple[tuple[str, str], tuple[str, str]]]:
    half = (len(items) + 1) // 2
    return list(zip(items[:half], [*items[half:], ("", "")], strict=False))


def _render_tag(name: str, text: str, alignment: str = "") -> str:
    escaped = html.escape(_escape_lines(text) if name == "pre" else escape_control_characters(text))
    style = f' style="text-align:{alignment}"' if alignment else ""
    # "$" would start mathematics in a notebook; the span separates it from its neighbour.
    return f"<{name}{style}>{escaped.replace('$', '<span>$</span>')}</{name}>"


def _render_html(element: Element) -> str:
    match element:
        case Heading(text):
            return _render_tag("h4", text)
        case Paragraph(text):
            return _render_tag("p", text)
        case Code(text):
            return _render_tag("pre", text)
        case Bullets(items):
            return f"<ul>{''.join(_render_tag('li', item) for item in items)}</ul>" if items else ""
        case Grid(header, rows, label_column_count):
            body = "".join(_render_html_row("td", row, label_column_count) for row in rows)
            head = _render_html_row("th", header, label_column_count)
            return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        case KeyValues(items):
            lines = (
                "".join(_render_tag("th", key, "left") + _render_tag("td", value, "left") for key, value in pair)
                for pair in _pair_items(items)
            )
            return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _render_html_row(tag: str, cells: Sequence[str], label_column_count: int) -> str:
    tags = (
        _render_tag(tag, cell, "left" if index < label_column_count else "right") for index, cell in enumerate(cells)
    )
    return f"<tr>{''.join(tags)}</tr>"


def truncate_text(text: str, max_length: int = 36) -> str:
    """Elide the middle of `text`, since long names tend to differ at their ends."""
    text = escape_control_characters(text)
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}…{text[len(text) - (max_length - 1) // 2 :]}"
