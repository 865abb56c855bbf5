"""The schemas of the recipe: variables, terms and designs, with their learned state."""

from collections.abc import Iterable
from itertools import pairwise
from math import inf, isfinite
from typing import Annotated, Literal

import msgspec
import numpy as np

from leastwise.data.formats import ColumnFormat
from leastwise.design.functions import FUNCTIONS, parse_arguments
from leastwise.design.recipe import RandomEffect, Recipe
from leastwise.design.smooth_options import is_smooth_call
from leastwise.design.smooths.spline import SplineBasis
from leastwise.design.smooths.term import SmoothTerm
from leastwise.design.smooths.trend import Forecast, TrendTerm
from leastwise.design.syntax import Call, Name, parse_expression
from leastwise.design.terms import Design, Term
from leastwise.design.variables import Factor, NumericVariable, require_arithmetic
from leastwise.serialization.codec import Conversion, define_schema
from leastwise.serialization.schema.predicates import is_finite, is_unique

_EXPRESSION = Conversion(str, str, parse_expression)


def _shorten_terms(terms: tuple[Term, ...]) -> list[Term | str]:
    """Store an untransformed numeric column as its name."""
    return [term.raw_column or term for term in terms]


def _expand_terms(terms: tuple[Term | str, ...]) -> tuple[Term, ...]:
    return tuple(Term((NumericVariable(Name(term)),), (True,)) if isinstance(term, str) else term for term in terms)


@define_schema("numeric", NumericVariable, "expression state", types={"expression": _EXPRESSION})
def _validate_numeric(variable: NumericVariable) -> Iterable[bool]:
    require_arithmetic(variable.expression)
    for call in (node for node in variable.expression.walk() if isinstance(node, Call)):
        function = FUNCTIONS[call.function]
        if function.learn:
            state, options = variable.state[str(call)], parse_arguments(call)[1]
            width = function.width(**options) if function.width else 1
            yield all(map(isfinite, state)) and (call.function != "fill" or len(state) == 2)
            yield len(state) <= (width + 2) ** 2 if call.function == "poly" else len(state) <= width + 2
            with np.errstate(all="ignore"):
                output_size = function.apply(np.zeros(1), state, **options).size
            yield output_size == width


@define_schema("factor", Factor, "columns levels missing_level unseen_level", types={"levels": tuple[str, ...]})
def _validate_factor(factor: Factor) -> Iterable[bool]:
    yield len(factor.columns) > 0 and len(factor.levels) > 0 and is_unique(factor.levels)


@define_schema("term", Term, "variables full_coding")
def _validate_term(term: Term) -> Iterable[bool]:
    yield len(term.variables) == len(term.full_coding) > 0


@define_schema("spline", SplineBasis, "knots degree is_cyclic")
def _validate_spline(spline: SplineBasis) -> Iterable[bool]:
    yield len(spline.knots) > 1 and isfinite(spline.knots[-1] - spline.knots[0])
    yield all(low < high for low, high in pairwise(spline.knots))
    yield 1 <= spline.degree <= 3 and spline.degree < spline.size


@define_schema("forecast", Forecast, "times means variances noise_ratio step")
def _validate_forecast(forecast: Forecast) -> Iterable[bool]:
    times = forecast.times
    yield is_finite(times, len(times)) and len(times) > 1 and bool((times[1:] >= times[:-1]).all())
    yield all(is_finite(table, len(forecast.means), len(times)) for table in (forecast.means, forecast.variances))
    yield bool((forecast.variances >= 0).all()) and 0 <= forecast.noise_ratio <= 1 and 0 < forecast.step < inf


@define_schema(
    "trend_term",
    TrendTerm,
    "variables full_coding call splines forecast",
    types={"call": _EXPRESSION, "forecast": Forecast},
)
@define_schema("smooth_term", SmoothTerm, "variables full_coding call splines", types={"call": _EXPRESSION})
def _validate_smooth_term(term: SmoothTerm) -> Iterable[bool]:
    yield is_smooth_call(term.call)
    yield isinstance(term, TrendTerm) == (term.call.function == "trend")
    if isinstance(term, TrendTerm):
        yield term.has_valid_operands
        yield term.forecast is not None and len(term.forecast.means) == 1 + len(term.unit.levels if term.unit else ())
    options = term.options
    yield len(term.variables) == len(term.full_coding) == len(options.operands) + (options.by is not None)
    for index, (variable, spline) in enumerate(zip(term.variables, term.splines, strict=True)):
        is_numeric = isinstance(variable, NumericVariable)
        yield (spline is not None) == (is_numeric and index < len(options.operands))
        yield spline is None or spline.size <= options.k
        yield not isinstance(variable, NumericVariable) or variable.names[0] == variable.label


define_schema(
    "design",
    Design,
    "intercept terms",
    types={"terms": Conversion(tuple[Term | SmoothTerm | TrendTerm | str, ...], _shorten_terms, _expand_terms)},
)
define_schema("random_effect", RandomEffect, "design group correlated")
define_schema(
    "column_format",
    ColumnFormat,
    "unit notation last_year",
    types={
        "notation": Literal[".", ",", "dmy", "mdy", "ymd", "serial", "compact"] | None,
        "last_year": Annotated[int, msgspec.Meta(ge=99, le=9999)] | None,
    },
)


@define_schema(
    "recipe",
    Recipe,
    "design response weights weight_type order random_effects variance_design extra_columns passthrough_columns "
    "complete_case_columns kinds formats offsets trials absorbed endogenous instruments",
    types={"response": NumericVariable | Factor},
    omitted=("groups",),  # their levels are private, and prediction does not need them
)
def _validate_recipe(recipe: Recipe) -> Iterable[bool]:
    yield recipe.response is not None and recipe.kinds.keys() >= set(recipe.response.columns)
    yield recipe.kinds.keys() >= set(recipe.predictor_columns)
    yield all(recipe.kinds[name].is_numeric for name in recipe.prediction_recipe.numeric_columns)
    yield all(len(factor.columns) == 1 for factor in recipe.design.factors)
