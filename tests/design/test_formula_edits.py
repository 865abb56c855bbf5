"""Edits of a parsed formula, against set arithmetic on its expanded terms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leastwise.design.algebra import expand_terms
from leastwise.design.formula import Formula
from leastwise.design.preparation import open_model_data, prepare_dataset
from leastwise.design.syntax import Name, parse_expression

TERMS = ["a", "b", "`c d`", "a:b", "log(a)", 'C(g, ref="p")', "I(-a^2)"]
PARTS = [*TERMS, "0", "1", "-1", ".", "a * b", "(a + b)^2", "(1 | g)", "(a || g/h)"]

terms = st.lists(st.sampled_from(TERMS).map(parse_expression), max_size=3)
signed_parts = st.lists(st.sampled_from([f"+{part}" for part in PARTS] + [f"-{part}" for part in [*TERMS, "1"]]))
formulas = st.builds(
    lambda first, rest: Formula.parse(f"y~{first}{''.join(rest)}"), st.sampled_from(PARTS), signed_parts
)


def get_term_set(*nodes):
    return {frozenset(term) for node in nodes for term in expand_terms(node, ["a", "b", "c d"]).terms}


@given(formulas, terms, terms)
def test_edited_formula_round_trips_through_text(formula, removed, added):
    reduced = formula.remove_terms(removed)
    for edited in (
        replace(formula),
        reduced,
        reduced.add_terms(added),
        reduced.with_intercept(),
        reduced.without_random_effects(),
        formula.transform_response("log"),
        Formula.from_terms(Name("y z"), added, intercept=bool(removed)),
    ):
        assert {Formula.parse(str(edited))} == {edited}


@given(formulas, terms, terms)
def test_edits_are_set_operations_on_terms(formula, removed, added):
    edited = formula.remove_terms(removed).add_terms(added)
    expected = get_term_set(formula.right_node) - get_term_set(*removed) | get_term_set(*added)
    assert get_term_set(edited.right_node) == expected
    assert expand_terms(edited.right_node).intercept == expand_terms(formula.right_node).intercept
    assert not expand_terms(edited.without_random_effects().right_node).random_effects


def test_user_text_is_shown_until_an_edit():
    formula = Formula.parse("y~a+b-1")
    assert str(formula) == str(formula.without_random_effects()) == "y~a+b-1"
    assert str(formula.with_intercept()) == "y ~ a + b"
    assert str(formula.transform_response("log")) == "log(y) ~ a + b - 1"


def test_learned_terms_keep_their_factor_calls():
    formula = Formula.parse("y ~ C(g, ref=2) * center(x)")
    design = prepare_dataset(formula, {"y": np.arange(9.0), "x": np.arange(9.0), "g": [1, 2, 3] * 3}).recipe.design
    nodes = [str(formula.get_term_node(term)) for term in design.terms]
    assert nodes == ["C(g, ref=2)", "center(x)", "C(g, ref=2):center(x)"]


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_positional_formula_prepares_as_x_and_y(convert):
    x, y = convert(np.random.default_rng(0).random((20, 3))), np.arange(20.0)
    formula, source = open_model_data(x, y)
    dataset, expected = prepare_dataset(formula, source, weights=y + 1), prepare_dataset(x, y, weights=y + 1)
    assert formula == Formula(Name("y"), is_positional=True)
    assert dataset.recipe == expected.recipe
    np.testing.assert_array_equal(dataset.collect(lambda rows: rows.x.dense), x)
    assert not formula.transform_response("sqrt").is_positional
