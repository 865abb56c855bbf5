import re

import formulaic
import numpy as np
import pandas as pd
import pytest
from helpers import approx, get_values, load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.design.algebra import expand_terms
from leastwise.design.preparation import prepare_dataset
from leastwise.design.syntax import parse_expression, quote_name
from leastwise.notices import Notice

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        **dict(zip("yabc", RNG.uniform(1, 2, (4, 300)), strict=True)),
        "g": RNG.choice(list("pqr"), 300),
        "h": RNG.choice(list("uv"), 300),
        "many": RNG.choice([f"m{k:02d}" for k in range(15)], 300),
    }
)


def build_design_matrix(right, data=DATA):
    return prepare_dataset(f"y ~ {right}", data).collect(lambda rows: rows.x.toarray())


right_sides = st.recursive(
    st.sampled_from("abcd"),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+:*"), inner),
    max_leaves=6,
)


@given(right_sides, st.sampled_from(["", " - a", " - a:b", " - 1"]))
def test_term_algebra_agrees_with_formulaic(right_side, suffix):
    try:
        actual = expand_terms(parse_expression(right_side + suffix))
    except lw.LeastwiseError as error:
        assert re.search(r"I\(.+ \* .+\)", str(error))  # noqa: PT017  a * a is rejected as misleading
        return
    expected = {frozenset(map(str, term.factors)) for term in formulaic.Formula(right_side + suffix)}
    assert {frozenset(map(str, term)) for term in actual.terms} | (
        {frozenset("1")} if actual.intercept else set()
    ) == expected


@pytest.mark.parametrize(
    "right",
    [
        "g*h",
        "0 + g*h",
        "a:g",
        "a*g",
        "g/a",
        "g + g:h",
        "a:b + a:g",
        "(a + g + h)^2",
        "many*a",
        "0 + many + h",
        "h*many",
    ],
)
def test_factor_coding_spans_what_formulaic_spans_at_full_rank(right):
    actual, expected = build_design_matrix(right), np.asarray(formulaic.model_matrix(right, DATA), float)
    assert actual.shape[1] == np.linalg.matrix_rank(actual) == np.linalg.matrix_rank(np.hstack([actual, expected]))
    assert actual.shape == expected.shape


def test_sparse_and_dense_terms_match_their_column_names():
    fit = lw.ols("y ~ poly(a, 2, raw=True):many + h:g", DATA)
    built = dict(zip(fit.coefficient_names, fit.dataset.collect(lambda rows: rows.x.toarray()).T, strict=True))
    assert built["poly(a, 2, raw=True)[2]:many[m03]"] == approx((DATA.a**2 * (DATA.many == "m03")).to_numpy())
    assert list(built["h[v]:g[q]"]) == list((DATA.h == "v") & (DATA.g == "q"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(-a^2)", lambda d: -(d.a**2)),
        ("I(2^-a)", lambda d: 2**-d.a),
        ("I(a^b^c)", lambda d: d.a ** (d.b**d.c)),
        ("I(a - b - c)", lambda d: d.a - d.b - d.c),
        ("I(a / b * c + 1e-1)", lambda d: d.a / d.b * d.c + 0.1),
        ("log(abs(a - 3) + 1)", lambda d: np.log(4 - d.a)),
        ("scale(log(a))", lambda d: (np.log(d.a) - np.log(d.a).mean()) / np.log(d.a).std()),
        ("center(I(center(a)^2))", lambda d: (d.a - d.a.mean()) ** 2 - d.a.var(ddof=0)),
    ],
)
def test_arithmetic_matches_pandas(text, expected):
    assert build_design_matrix(text)[:, 1] == approx(expected(DATA).to_numpy(), abs=1e-14)


def test_polynomial_and_spline_bases_match_r():
    cars = load_dataset("datasets", "mtcars").rename(columns={"mpg": "y"})
    # poly(mtcars$hp, 3)[1, ], splines::bs(mtcars$hp, df=5)[1, ] and splines::ns(mtcars$hp, df=3)[1, ]
    assert build_design_matrix("poly(hp, 3)", cars)[0, 1:] == approx(
        [-0.0961055110921, -0.0423177894034, 0.151512094712], 1e-8
    )
    assert build_design_matrix("bs(hp, df=5)", cars)[0, 1:] == approx(
        [0.276429810231, 0.625805124997, 0.0977649761692, 8.86025912736e-08, 0], 1e-8, 1e-14
    )
    assert build_design_matrix("ns(hp, df=3)", cars)[0, 1:] == approx(
        [-0.142629785376, 0.579451628411, -0.339056778263], 1e-8
    )


def test_knots_are_exact_quantiles_over_many_blocks():
    x = np.random.default_rng(1).lognormal(size=150_001).round(3)
    (variable,) = prepare_dataset("y ~ ns(x, df=7)", {"x": x, "y": x}).recipe.design.variables
    assert variable.state["ns(x, df=7)"] == approx(np.quantile(x, np.linspace(0, 1, 8)), 1e-14)


def test_natural_spline_extrapolates_linearly():
    fit = lw.ols("y ~ ns(a, df=4)", DATA)
    assert np.diff(fit.predict({"a": [2.0, 3, 4, 5]}), 2) == approx([0, 0], abs=1e-9)


def test_learned_state_is_frozen_and_ignores_incomplete_rows():
    data = DATA.assign(b=DATA.b.mask(DATA.a > 1.7))
    fit = lw.ols("y ~ scale(a) + poly(b, 2)", data)
    assert get_values(fit.coef) == approx(get_values(lw.ols("y ~ scale(a) + poly(b, 2)", data.dropna()).coef))
    assert fit.predict(data.dropna().head(1)) == approx(fit.rows()["fitted"][:1].to_numpy())


def test_fill_keeps_rows_without_biasing_the_slope():
    data = DATA.assign(a=DATA.a.mask(DATA.c > 1.8), g=DATA.g.mask(DATA.b > 1.9))
    fit = lw.ols("y ~ fill(a)", data)
    assert fit.stats["n"] == 300
    assert fit.coef["fill(a)"] == approx(lw.ols("y ~ a", data).coef["a"])
    assert lw.ols("y ~ fill(g)", data).predict({"g": [None]})[0] == approx(data.y[data.g.isna()].mean())


def test_pool_can_merge_into_an_existing_level():
    data = {"g": [*"aaaaabbbbb", "c"], "y": [*[0.0] * 5, *[3.0] * 5, 9.0]}
    fit = lw.ols('y ~ pool(g, into="b")', data)
    assert dict(fit.coef) == approx({"Intercept": 0, "g[b]": 4}, 1e-9, 1e-12)
    assert list(fit.predict({"g": ["c", "unseen"]})) == approx([4, 4])
    with pytest.raises(lw.LeastwiseError, match="'z'"):
        lw.ols('y ~ pool(g, into="z")', data)


def test_pool_merges_rare_and_unseen_levels():
    data = DATA.assign(g=["one", "two", "two", *DATA.g[3:]])
    fit = lw.ols("y ~ pool(g)", data)
    assert list(fit.coef) == ["Intercept", "g[q]", "g[r]", "g[other]"]
    assert fit.predict({"g": ["one", "new"]}) == approx([data.y[:3].mean()] * 2)


def test_levels_keep_a_declared_order_and_numbers_sort_as_numbers():
    data = DATA.assign(g=pd.Categorical(DATA.g, ["unused", "r", "p", "q"]), k=np.resize([10, 2, -1], 300))
    assert list(lw.ols("y ~ g + C(k, ref=2)", data).coef) == ["Intercept", "g[p]", "g[q]", "k[-1]", "k[10]"]


def test_dot_excludes_the_response_and_columns_with_a_role():
    fit = lw.ols("log(y) ~ . - many - h", DATA, weights="c", cluster="g")
    assert list(fit.coef) == ["Intercept", "a", "b"]
    notices = prepare_dataset("y ~ . - many - h", DATA, weights="c", groups="g").notices
    assert notices == (Notice("dot_excludes_role_columns", {"columns": ("c", "g")}),)


def test_notices_count_dropped_rows_and_name_single_level_factors():
    data = {
        "y": [1, 2, 3, 4, None, None, 7],
        "x": [1, 3, 2, 5, None, 1, 1],
        "g": list("aaaabbb"),
        "w": [1, 1, 1, 1, 1, 0, 0],
    }
    notices = prepare_dataset("y ~ x + g", data, weights="w").notices
    missing_counts = (("x", 1), ("y", 2))
    assert notices == (
        Notice("single_level_factor", {"factor": "g", "level": "a"}),
        Notice("incomplete_rows_dropped", {"row_count": 2, "total_row_count": 7, "missing_counts": missing_counts}),
        Notice("zero_weight_rows_dropped", {"row_count": 1}),
    )


@given(st.text(max_size=12))
def test_any_column_name_can_be_quoted(name):
    assert parse_expression(quote_name(name)).name == name


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a^2", r"I\(a\^2\)"),
        ("y ~ a*a", r"I\(a \* a\)"),
        ("y ~ 2*a", r"I\("),
        ("y ~ np.log(a)", "'np.log'.*'log'"),
        ("y ~ __import__('os')", "function '__import__'"),
        ("y ~ aa", r"'aa'.*'a'\?"),
        ("y ~ . - mnay", r"'mnay'.*'many'\?"),
        ("y ~ log(g)", "needs numbers"),
        ("y ~ log(a - 1.5)", r"row \d+"),
        ("y ~ log(poly(a, 2))", "by itself"),
        ("y ~ poly(a, 2.5)", r"2\.5.*degree"),
        ("y ~ C(g, ref='z')", "^g .*level 'z'"),
        ("y ~ a + (1 | g)", "lw.mixed"),
        ("y ~ a + y", "both sides"),
        ("y + a ~ b", "one response"),
        ("y ~ (a + b", "closing parenthesis"),
        ("y ~ a b", "backticks"),
        ("y = a", "no '~'"),
        ("y ~ 0", "no terms"),
        ("y ~ " + "(" * 500 + "a" + ")" * 500, "nested"),
    ],
)
def test_invalid_formula_error_names_the_cause(formula, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(formula, DATA)


TOKENS = [
    *"ab g()+-*/:^|,.01 2`'~",
    "||",
    "**",
    "y",
    "many",
    "I(",
    "C(",
    "log(",
    "poly(",
    "bs(",
    "ns(",
    "fill(",
    "pool(",
]
TOKENS += ["scale(", "df=", "ref=", "True", "'p'", "1e300"]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(TOKENS), max_size=9).map("".join) | st.text(max_size=8))
def test_any_text_fits_or_raises_leastwise_error(right):
    try:
        fit = lw.ols(f"y ~ {right}", DATA)
    except lw.LeastwiseError:
        return
    assert fit.stats["n"] == 300
