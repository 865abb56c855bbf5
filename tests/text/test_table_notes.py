import pytest
from catalogue import simulate_table

import leastwise as lw

DATA = simulate_table()


@pytest.mark.parametrize(
    ("fit_first", "fit_second", "keyword"),
    [
        (lambda: lw.ols("y ~ colour", DATA), lambda: lw.ols('y ~ C(colour, ref="red")', DATA), "reference level"),
        (lambda: lw.ols("y ~ x", DATA), lambda: lw.ols("y ~ x", DATA, weights="w"), "their weights"),
        (lambda: lw.mixed("y ~ x + (1 | colour)", DATA), lambda: lw.mixed("y ~ z + (1 | colour)", DATA), "reml=False"),
        (lambda: lw.mixed("y ~ x + (1 | colour)", DATA), lambda: lw.ols("y ~ x", DATA), "reml=False"),
    ],
)
def test_a_note_says_which_numbers_do_not_compare(fit_first, fit_second, keyword):
    first = fit_first()
    assert keyword in " ".join(lw.table(first, fit_second()).notes)
    assert keyword not in " ".join(lw.table(first, first).notes)
