"""Render a table of formatted cells as Markdown or LaTeX, with the cell text escaped."""

import re
from collections.abc import Sequence

from leastwise.presentation.page import Grid, escape_control_characters
from leastwise.presentation.tables.latex_escaping import define_fallback_macro, escape_latex

# A document that does not load booktabs gets plain rules.
_RULE_FALLBACKS = "".join(rf"\providecommand{{\{name}rule}}{{\hline}}" for name in ("top", "mid", "bottom")) + "%"


def render_markdown_table(grid: Grid, note: str) -> str:
    """Return a GitHub Flavored Markdown table, followed by `note`."""

    def render_row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_escape_markdown, cells))} |"

    delimiter_row = "|" + ":--|" * grid.label_column_count + "--:|" * (len(grid.header) - grid.label_column_count)
    table = "\n".join([render_row(grid.header), delimiter_row, *map(render_row, grid.rows)])
    return f"{table}\n\n{_escape_markdown(note)}".rstrip()


def render_latex_table(grid: Grid, note: str, rules: Sequence[int]) -> str:
    """Return an ASCII `tabular` that needs no package, with a horizontal rule above each row index in `rules`."""

    def render_row(cells: Sequence[str]) -> str:
        return " & ".join(escape_latex(escape_control_characters(cell)) for cell in cells) + r" \\"

    alignments = "l" * grid.label_column_count + "r" * (len(grid.header) - grid.label_column_count)
    lines = [_RULE_FALLBACKS, rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", render_row(grid.header), r"\midrule"]
    for index, row in enumerate(grid.rows):
        if index in rules:
            lines.append(r"\midrule")
        lines.append(render_row(row))
    lines += [r"\bottomrule", r"\end{tabular}"]
    if note:
        lines.append(rf"\par\smallskip{{\footnotesize {escape_latex(escape_control_characters(note))}\par}}")
    return define_fallback_macro("\n".join(lines))


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~$&#])", r"\\\1", escape_control_characters(text))
