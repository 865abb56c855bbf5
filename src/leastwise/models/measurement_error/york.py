"""A straight line through points with errors in both variables: York, Deming and orthogonal regression."""

from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
from scipy import special

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.statistics import compute_column_statistics
from leastwise.design.variables import NumericVariable
from leastwise.errors import LeastwiseError, ModelFunction, Option
from leastwise.inference.covariance import CovarianceSpec
from leastwise.inference.estimate import Estimate
from leastwise.models.core.estimators import York
from leastwise.models.core.fit import FittedModel, ModelPart, create_fit
from leastwise.models.core.fit_statistics import compute_fit_statistics
from leastwise.models.core.row_diagnostics import compute_deletion_diagnostics
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.measurement_error.york import (
    CentredLine,
    MeasurementErrors,
    fit_york_line,
    require_representable_variances,
)

_MAX_ERROR_FRACTION = 0.1  # of the variance of the most likely true x


@dataclass(frozen=True, eq=False)
class YorkPart(ModelPart):
    errors: MeasurementErrors
    information: np.ndarray  # the weighted cross-products of 1 and the most likely true x

    def compute_row_diagnostics(self, fit: FittedModel) -> dict[str, np.ndarray]:
        """Standardise each residual by its own row's measurement errors."""
        errors, (centre, slope) = self.errors, fit.estimate.coef
        line, inverse = CentredLine(centre - errors.y_mean, slope), np.linalg.inv(self.information)

        def diagnose_block(rows: Rows) -> np.ndarray:
            residual, weight, x, _ = line.project_points(errors.build_points(rows))
            leverage = weight * (inverse[0, 0] + 2 * inverse[0, 1] * x + inverse[1, 1] * x * x)
            return np.column_stack([residual * np.sqrt(weight), leverage])

        scaled, leverage = fit.require_dataset("rows()").collect(diagnose_block).T
        scaled = scaled / (fit.statistics["mswd"] ** 0.5 or np.nan)
        studentized, distance = compute_deletion_diagnostics(scaled, leverage, fit.statistics["df_resid"], 2)
        return super().compute_row_diagnostics(fit) | {
            "leverage": leverage,
            "studentized": studentized,
            "cooks_distance": distance,
        }


def fit_york(spec: ModelSpec, options: York, dataset: Dataset) -> FittedModel:
    design, se = dataset.recipe.design, options.se
    if not (design.intercept and design.width == 2 and all(isinstance(v, NumericVariable) for v in design.variables)):
        raise LeastwiseError(
            t"{ModelFunction('york')} fits one numeric feature and an intercept, as in 'y ~ x'. "
            t"For more, use {ModelFunction('errors_in_variables')}."
        )
    errors, slope_scale, tss = _summarise_points(
        dataset, MeasurementErrors(options.x_sd, options.y_sd, options.correlation)
    )
    line, row_count = fit_york_line(dataset, errors, slope_scale), dataset.row_counts.used_count

    def sum_block(rows: Rows) -> tuple[np.ndarray, float, float, float]:
        residual, weight, x, variance = line.project_points(errors.build_points(rows))
        design = np.stack([np.ones(len(x)), x])
        sums = np.dot(weight, variance), np.dot(weight * residual, residual), np.dot(residual, residual)
        return np.dot(design * weight, design.T), *sums

    information, x_variance_sum, chi_squared, rss = dataset.reduce(sum_block)
    mswd, p_value = float(chi_squared) / (row_count - 2), float(special.chdtrc(row_count - 2, chi_squared))
    covariance = (
        np.linalg.inv(information) if se == "stated" else _compute_covariance(information, x_variance_sum, mswd)
    )
    basis = Basis.from_shift(np.array([0, errors.x_mean]))
    coef = np.array([errors.y_mean + line.intercept, line.slope])
    notices = []
    if se == "stated" and (p_value < 0.01 or x_variance_sum * covariance[1, 1] > _MAX_ERROR_FRACTION):
        notices.append(Notice("excess_scatter" if p_value < 0.01 else "large_x_errors"))
    return create_fit(
        spec,
        dataset,
        Estimate(basis, coef, basis.to_design_coef(coef), covariance, inf if se == "stated" else row_count - 2),
        notices,
        column_means=np.array([1, errors.x_mean]),
        statistics=compute_fit_statistics(dataset, float(rss), tss, row_count, 2)
        | {"mswd": mswd, "mswd_p_value": p_value},
        covariance_spec=CovarianceSpec("stated" if options.columns else "classical"),
        part=YorkPart(errors, information),
        is_heteroscedastic=bool(options.columns),
    )


def _compute_covariance(information: np.ndarray, x_variance_sum: float, mswd: float) -> np.ndarray:
    """Return the sandwich covariance. The estimated true x's sum of squares is too high by `mswd * x_variance_sum`."""
    corrected = information - np.diag([0, mswd * x_variance_sum])
    if not corrected[1, 1] > corrected[0, 1] * (corrected[0, 1] / corrected[0, 0]):
        raise LeastwiseError(
            t"The errors in x account for all of its variation, so the slope is not identified. "
            t"Check {Option('x_sd')} and {Option('y_sd')}."
        )
    bread = np.linalg.inv(corrected)
    return mswd * bread @ information @ bread


def _summarise_points(dataset: Dataset, errors: MeasurementErrors) -> tuple[MeasurementErrors, float, float]:
    """Validate each row's errors. Return them with the means of x and y, sd(y) / sd(x), and the TSS of y."""

    def summarise_block(rows: Rows) -> Any:
        x_sd, y_sd, correlation = errors.get_errors(rows)
        violations = {
            "x_sd is negative": x_sd < 0,
            "y_sd is negative": y_sd < 0,
            "x_sd and y_sd are both zero": (x_sd == 0) & (y_sd == 0),
            "correlation is not strictly between -1 and 1": np.abs(correlation) >= 1,
        }
        for message, is_invalid in violations.items():
            if is_invalid.any():
                raise LeastwiseError(
                    f"In row {rows.block.row_numbers[np.argmax(is_invalid)]} (counting from 0), {message}."
                )
        return compute_column_statistics(errors.build_points(rows)[:2].T)

    require_representable_variances(dataset, errors)
    x, y = dataset.reduce(summarise_block).split_columns()
    if x.count < 3:
        raise LeastwiseError(f"Too few rows: a line and its uncertainty need 3, but the data has {x.count}.")
    if x.minimum == x.maximum:
        raise LeastwiseError(f"{dataset.recipe.design.names[1]} is constant, so there is no slope to fit.")
    return replace(errors, x_mean=x.mean, y_mean=y.mean), y.sd / x.sd or 1.0, y.sum_of_squares
