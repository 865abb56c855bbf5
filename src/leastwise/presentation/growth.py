"""A growth law's rate or exponent in sentences."""

from collections.abc import Callable, Iterator
from math import log

import numpy as np

from leastwise.data.calendar_columns import DAYS_PER_YEAR
from leastwise.design.terms import Design
from leastwise.design.variables import Factor, Variable
from leastwise.formatting import format_percent, format_short
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.response_transform import get_log_operand_name
from leastwise.models.linear.growth import find_law_slopes, is_date_variable
from leastwise.models.term_tests import compute_term_table
from leastwise.presentation.page import Element, Paragraph


def _format_condition(variable: Variable, design: Design) -> str:
    """Return the reference values at which the slope of `variable` holds, if it has interactions."""
    partners = dict.fromkeys(v for term in design.terms if variable in term.variables for v in term.variables)
    conditions = [
        f"{v.label} is {repr(v.levels[0]) if isinstance(v, Factor) else 0}" for v in partners if v != variable
    ]
    return f"Where {' and '.join(conditions)}, " if conditions else ""


def _format_estimate(values: np.ndarray, format_value: Callable[[float], str], unit: str = "") -> str:
    """Format `values`, which holds an estimate and its two confidence limits."""
    low, high = np.sort(values[1:])
    return (
        format_value(values[0])
        + unit
        + (f" (95% interval {format_value(low)} to {format_value(high)})" if low < high else "")
    )


def _format_change(slopes: np.ndarray, step: str = "") -> str:
    with np.errstate(over="ignore"):
        changes = np.expm1(slopes)
    verb, sign = ("falls", -1) if slopes[0] < 0 else ("grows", 1)
    return f"{verb} by {_format_estimate(sign * changes, format_percent, step)}"


def _format_rate(time: str, slopes: np.ndarray, is_date: bool) -> str:
    step, unit = ("a day", "days") if is_date else (f"per unit of {time}", f"units of {time}")
    if is_date and abs(slopes[0]) * DAYS_PER_YEAR < 1:
        slopes, step, unit = slopes * DAYS_PER_YEAR, "a year", "years"
    sentence = _format_change(slopes, f" {step}") + "."
    if not slopes[0] or slopes[1] <= 0 <= slopes[2]:
        return f"{sentence} The data do not show whether it grows or shrinks."
    period = _format_estimate(log(2) / abs(slopes), format_short, f" {unit}")
    return f"{sentence} It {'doubles' if slopes[0] > 0 else 'halves'} every {period}."


def _format_exponent(feature: str, slopes: np.ndarray) -> str:
    power = _format_estimate(slopes, format_short)
    return f"scales as {feature} to the power {power}: when {feature} doubles, it {_format_change(slopes * log(2))}."


def describe_growth_law(fit: FittedModel, law: str) -> Iterator[Element]:
    columns, response = compute_term_table(fit), fit.recipe.response
    assert response is not None
    for variable, column in find_law_slopes(fit.recipe, law):
        slopes = np.array([columns[name][column] for name in ("estimate", "conf_low", "conf_high")])
        if np.isnan(slopes[0]):
            continue
        if law == "allometric":
            sentence = _format_exponent(get_log_operand_name(variable), slopes)
        else:
            sentence = _format_rate(variable.label, slopes, is_date_variable(variable, fit.recipe))
        yield Paragraph(f"{_format_condition(variable, fit.recipe.design)}{get_log_operand_name(response)} {sentence}")
