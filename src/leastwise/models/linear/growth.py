"""Exponential and allometric growth: least squares on logarithms, read as a rate or an exponent."""

from collections.abc import Sequence
from dataclasses import replace
from math import log, nan
from typing import Any

from leastwise.data.columns import ColumnKind
from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Recipe, Rows
from leastwise.design.syntax import Call, Name, build_call
from leastwise.design.variables import NumericVariable, Variable
from leastwise.errors import LeastwiseError, ModelFunction
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.response_transform import get_predicted_name, get_response_transform
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.least_squares import fit_least_squares

_MAX_LISTED_ROWS = 5


def fit_growth_law(spec: ModelSpec, law: str, dataset: Dataset) -> FittedModel:
    """Fit least squares to the result of `transform_to_log_scale`, and add the law's rate or exponent."""
    fit = fit_least_squares(spec, dataset)
    slope = next((float(fit.estimate.reported_coef[column]) for _, column in find_law_slopes(fit.recipe, law)), nan)
    if law == "allometric":
        statistics = {"exponent": slope}
    else:
        doubling, halving = (log(2) / rate if rate > 0 else nan for rate in (slope, -slope))
        statistics = {"growth_rate": slope, "doubling_time": doubling, "half_life": halving}
    return replace(fit, statistics={**fit.statistics, **statistics})


def transform_to_log_scale(law: str, dataset: Dataset) -> Dataset:
    """Return the dataset with the logarithms that `law` takes. Every operand must be positive."""
    recipe, response = dataset.recipe, dataset.recipe.response
    assert isinstance(response, NumericVariable)
    if not (get_response_transform(response).is_identity or _is_log(response)):
        raise LeastwiseError(
            f"An {law} law takes the log itself. Write {get_predicted_name(response)}, not {response.label}."
        )
    features = [v for v in recipe.design.variables if _is_numeric_scalar(v, recipe)]
    operands = [v for v in features if law == "allometric" and _needs_log(v, recipe)]
    if not (features if law == "exponential" else operands or any(map(_is_log, features))):
        expected = "a number or a date" if law == "exponential" else "a number other than a date"
        raise LeastwiseError(f"An {law} law needs {expected} among its features.")
    logged: dict[Variable, Variable] = {}
    for variable in [response] * (not _is_log(response)) + operands:
        assert isinstance(variable, NumericVariable)
        logged[variable] = NumericVariable(build_call("log", variable.expression), variable.state)
    _require_positive(law, dataset, list(logged))
    design = recipe.design.replace_variables(logged)
    if len(set(design.terms)) < len(design.terms):
        raise LeastwiseError("The formula has a feature and also its log, which this law would repeat. Remove one.")
    return replace(dataset, recipe=replace(recipe, design=design, response=logged.get(response, response)))


def _is_numeric_scalar(variable: Variable, recipe: Recipe) -> bool:
    if not isinstance(variable, NumericVariable) or len(variable.names) > 1:
        return False
    return recipe.kinds[variable.columns[0]] is not ColumnKind.BOOLEAN


def is_date_variable(variable: Variable, recipe: Recipe) -> bool:
    """Return whether the variable is a date, possibly centred, and so is measured in days."""
    if not isinstance(variable, NumericVariable):
        return False
    node = variable.expression
    node = node.children[0] if isinstance(node, Call) and node.function == "center" else node
    return isinstance(node, Name) and recipe.kinds[node.name] is ColumnKind.DATE


def _needs_log(variable: Variable, recipe: Recipe) -> bool:
    match variable:
        case NumericVariable(Name() | Call("I")):
            return not is_date_variable(variable, recipe)
    return False


def _is_log(variable: Variable) -> bool:
    return isinstance(variable, NumericVariable) and getattr(variable.expression, "function", "") == "log"


def _require_positive(law: str, dataset: Dataset, variables: Sequence[Any]) -> None:
    def find_invalid_rows(rows: Rows) -> tuple[tuple[int, list[int]], ...]:
        invalid = (rows.block.row_numbers[v.evaluate(v.expression, rows.block) <= 0] for v in variables)
        return tuple((len(numbers), numbers[:_MAX_LISTED_ROWS].tolist()) for numbers in invalid)

    for variable, (count, rows) in zip(variables, dataset.reduce(find_invalid_rows), strict=True):
        if count:
            more = f" and {count - _MAX_LISTED_ROWS:,} more" if count > _MAX_LISTED_ROWS else ""
            location = f"row{'s' * (count > 1)} {', '.join(map(str, rows[:_MAX_LISTED_ROWS]))}{more} (counting from 0)"
            raise LeastwiseError(
                t"{variable.label} is zero or negative in {location}, and an {law} law takes its logarithm. "
                t"Leave out such rows, or fit another curve with {ModelFunction('curve')}."
            )


def find_law_slopes(recipe: Recipe, law: str) -> list[tuple[Variable, int]]:
    """Return the variables whose coefficients are the law's rate or exponents, each with its design column."""
    terms = zip(recipe.design.terms, recipe.design.spans, strict=True)
    main_effects = {term.variables[0]: span.start for term, span in terms if len(term.variables) == 1}
    if law == "allometric":
        return [(variable, column) for variable, column in main_effects.items() if _is_log(variable)]
    candidates = (variable for variable in main_effects if _is_numeric_scalar(variable, recipe))
    time = max(candidates, key=lambda variable: is_date_variable(variable, recipe), default=None)
    # With t² beside t, the rate is not constant.
    if time is None or any(v != time and set(v.columns) & set(time.columns) for v in recipe.design.variables):
        return []
    return [(time, main_effects[time])]
