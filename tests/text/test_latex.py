"""LaTeX output for Unicode labels. The expected commands are those of the LaTeX kernel."""

import sys

import pytest

from leastwise.presentation.page import Grid
from leastwise.presentation.tables.latex_escaping import escape_latex
from leastwise.presentation.tables.markup import render_latex_table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Größe", r"Gr\"{o}\ss{}e"),
        ("cafe\N{COMBINING ACUTE ACCENT}", r"caf\'{e}"),
        ("ệ", r"\d{\^{e}}"),
        ("ế", r"$\acute{\hat{\mathrm{e}}}$"),
        ("β\N{COMBINING CIRCUMFLEX ACCENT}", r"$\hat{\beta}$"),
        ("\N{MICRO SIGN}g/m³", r"$\mu$g/m\textsuperscript{3}"),
        ("CO₂ ≥ 5%", r"CO\textsubscript{2} $\geq$ 5\%"),
        ("1½", r"1\textsuperscript{1}/\textsubscript{2}"),
        ("\N{FULLWIDTH PERCENT SIGN}", r"\%"),
        ("価", r"\lwchar{4FA1}{^^e4^^be^^a1}"),
    ],
)
def test_escape(text, expected):
    assert escape_latex(text) == expected


def test_every_character_becomes_ascii_with_balanced_groups():
    for code_point in [*range(0x20, 0x3400), *range(0xFB00, 0x10000), sys.maxunicode]:
        latex = escape_latex(chr(code_point)).replace(r"\{", "").replace(r"\}", "").replace(r"\$", "")
        assert latex.isascii(), hex(code_point)
        assert (latex.count("{"), latex.count("$") % 2) == (latex.count("}"), 0), hex(code_point)


@pytest.mark.parametrize(("label", "note", "is_defined"), [("α", "", False), ("価", "", True), ("x", "Цена", True)])
def test_the_fallback_macro_is_defined_only_if_used(label, note, is_defined):
    latex = render_latex_table(Grid(["", "(1)"], [[label, "1.0"]]), note, [])
    assert latex.startswith(r"\providecommand{\lwchar}") == is_defined
