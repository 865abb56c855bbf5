"""`errors_in_variables` and `york`."""

from collections.abc import Mapping
from dataclasses import replace
from math import isfinite
from numbers import Real
from typing import Any

from leastwise.api.arguments import build_fit, build_spec
from leastwise.api.base_fit import Fit
from leastwise.errors import LeastwiseError, Option
from leastwise.models.core.estimators import ErrorsInVariables, York
from leastwise.models.fitting import fit_model


def errors_in_variables(
    formula: Any,
    data: Any,
    *,
    reliability: Mapping[str, float] | None = None,
    error_sd: Mapping[str, float] | None = None,
    intercept: bool = True,
) -> Fit:
    """Fit the coefficients that the features would have if they were measured without error.

    Measurement errors must be independent of the true values, of the response and of each other. A mismeasured
    feature must be one term by itself; for error on another scale, name the term, as in `{"log(x)": 0.1}`.

    Args:
        formula: A formula such as `"y ~ x + z"`; or X.
        data: A table, a dict of columns or a file's path; or y.
        reliability: For each mismeasured feature, its true over its observed variance: above 0, and at most 1.
        error_sd: For each mismeasured feature, the standard deviation of its error, in its own units.
        intercept: Whether to fit one.
    """
    return build_fit(formula, data, estimator=ErrorsInVariables(reliability, error_sd), intercept=intercept)


def york(formula: Any, data: Any, *, x_sd: Any, y_sd: Any, correlation: Any = 0.0, se: str = "scatter") -> Fit:
    """Fit a straight line to points that have errors in both x and y.

    Constant errors give Deming regression, and equal ones orthogonal regression.

    Args:
        formula: A formula with one numeric term, such as `"y ~ x"`; or x.
        data: A table, a dict of columns or a file's path; or y.
        x_sd: The standard deviation of the error in x: a number, a column's name or an array.
        y_sd: The same for y. Both are on the scale of the formula, so of `log(x)` if it says that.
        correlation: The correlation between a row's two errors, given in the same ways.
        se: `"scatter"` takes the size of the errors from the residuals, so only their ratios need be right.
            `"stated"` takes them as exact, and gives York's own standard errors with z tests.
    """
    spec, source = build_spec(formula, data)
    errors: dict[str, Any] = {}
    for name, value in {"x_sd": x_sd, "y_sd": y_sd, "correlation": correlation}.items():
        if isinstance(value, Real) and not isfinite(value):
            raise LeastwiseError(t"{Option(name, value)} must be a finite number, a column's name or an array.")
        if isinstance(value, Real | str):
            errors[name] = value if isinstance(value, str) else float(value)
        else:
            errors[name] = source.make_unique_name(f"({name})")
            source = source.with_column(errors[name], value)
    return Fit.from_model(fit_model(replace(spec, estimator=York(**errors, se=se)), source))
