import pytest

import leastwise as lw
from leastwise.formatting import format_number, format_short
from leastwise.presentation.page import Grid, Page


@pytest.mark.parametrize(
    ("value", "text"),
    [(1234567.8, "1,234,568"), (0.012345, "0.01235"), (9.99996, "10.00"), (-3e-9, "-3.000e-09"), (-0.0, "0")],
)
def test_format_number(value, text):
    assert format_number(value) == text


def test_format_short_strips_only_decimal_zeros():
    assert [format_short(value) for value in (100, 2.5, 1e20)] == ["100", "2.5", "1.00e+20"]


def test_user_text_is_escaped():
    name = "<b>\x1b[31m"
    fit = lw.ols(f"y ~ `{name}`", {name: [1, 2, 3, 5], "y": [2, 3, 5, 6]})
    assert "\x1b" not in str(fit)
    assert "<b>" not in fit._repr_html_()
    assert "&lt;b&gt;" in fit._repr_html_()


def test_columns_align_by_terminal_width():
    grid = Grid(["Term", "n"], [["価格", "1"], ["e\N{COMBINING ACUTE ACCENT}", "250"]])
    expected = ["Term     n", "─" * 10, "価格     1", "e\N{COMBINING ACUTE ACCENT}      250"]
    assert Page([grid]).render_text().splitlines() == expected
