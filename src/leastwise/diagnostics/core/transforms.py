"""Whether the logarithm or the square root of the response would remove a violation."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from leastwise.design.matrix import Matrix
from leastwise.design.syntax import Name, build_call
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.features import NumericFeature
from leastwise.diagnostics.core.projection import DesignProjection
from leastwise.diagnostics.core.remedies import edit_terms, transform_response
from leastwise.diagnostics.core.residuals import Residuals
from leastwise.diagnostics.core.thresholds import SIGNIFICANCE_LEVEL
from leastwise.models.core.spec import ModelSpec

_MIN_RANGE_RATIO = 20  # of a feature's maximum to its minimum, for its logarithm to be tried
_MIN_LIKELIHOOD_RATIO = 10  # in twice the log-likelihood
_MAX_POWER_LAW_COLUMNS = 50


def choose_transform(
    context: DiagnosticContext, measure_violation: Callable[[Residuals], float], current: float | None = None
) -> str:
    """Return "log" or "sqrt" if that at least halves `measure_violation`, whose value is `current` if it is known."""
    effects = {
        name: measure_violation(residuals)
        for name, residuals in _generate_transformed_residuals(context)
        if not residuals.is_degenerate
    }
    best = min(effects, key=effects.__getitem__, default="")
    if not best:
        return ""
    return best if effects[best] < (measure_violation(context.residuals) if current is None else current) / 2 else ""


def build_transformed_spec(context: DiagnosticContext, function_name: str) -> ModelSpec:
    """Transform the response and, with a logarithm, also the features that follow a power law."""
    power_law = find_power_law(context, allow_outliers=True) if function_name == "log" else None
    return power_law or transform_response(context.spec, function_name)


def find_power_law(context: DiagnosticContext, *, allow_outliers: bool = False) -> ModelSpec | None:
    """Return the log-log model, if it fits significantly better than both the log-linear and the linear one."""
    sample, sqrt_weights = context.residuals.sample, context.residuals.sqrt_weights
    design, response = sample.design, _get_untransformed_response(context)
    if not (response and context.spec.is_unpenalised_regression and design.intercept):
        return None
    if design.width > min(_MAX_POWER_LAW_COLUMNS, len(sample) / 3) or sample.y.min() <= 0:
        return None
    features = _find_wide_range_features(context)
    if not features or not is_column_positive(context, response):
        return None

    def compute_residuals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        z = Matrix.from_dense(x - x.mean(axis=0), intercept=True)
        return DesignProjection.from_design(z, sqrt_weights).compute_residuals(y * sqrt_weights)

    x, log_y = sample.get_design_columns(range(1, design.width)).T, np.log(sample.y)
    log_x, columns = x.copy(), [column - 1 for column in features]
    log_x[:, columns] = np.log(x[:, columns])
    residuals = compute_residuals(log_x, log_y)
    # Dividing y by its geometric mean puts its errors on the scale of the logarithm's.
    alternatives = compute_residuals(x, log_y), compute_residuals(x, sample.y / np.exp(log_y.mean()))
    penalised_rss = np.dot(residuals, residuals) * np.exp(_MIN_LIKELIHOOD_RATIO / len(sample))
    if not penalised_rss < min(np.dot(other, other) for other in alternatives):
        return None
    for column in list(features):  # a feature that starts near 0, such as a rate, may fit better as it is
        unlogged = log_x.copy()
        unlogged[:, column - 1] = x[:, column - 1]
        if np.linalg.norm(other := compute_residuals(unlogged, log_y)) < np.linalg.norm(residuals):
            log_x, residuals = unlogged, other
            del features[column]
    if not allow_outliers and is_outlier(np.abs(residuals).max() / (residuals.std() or 1), len(sample)):
        return None
    nodes = [feature.node for feature in features.values()]
    return edit_terms(transform_response(context.spec, "log"), [build_call("log", node) for node in nodes], nodes)


def is_outlier(z_score: float, row_count: int) -> bool:
    """Return whether an absolute z-score is significant after Bonferroni's correction for `row_count` rows."""
    return bool(2 * row_count * special.ndtr(-z_score) < SIGNIFICANCE_LEVEL)


def is_column_positive(context: DiagnosticContext, name: str) -> bool:
    """Return whether a column is positive in all the rows used, and not only in the sample."""
    return not context.dataset.reduce(lambda rows: int((rows.block.get_numbers(name) <= 0).sum()))


def _get_untransformed_response(context: DiagnosticContext) -> str | None:
    """Return the response's column, unless the formula already transforms it or the family has a link for that."""
    response = context.spec.formula.response
    can_transform = context.fit.family.has_additive_errors and not context.fit.recipe.offsets  # which have y's scale
    return response.name if isinstance(response, Name) and can_transform else None


def _find_wide_range_features(context: DiagnosticContext) -> dict[int, NumericFeature]:
    """Return the positive features that span orders of magnitude and enter as one linear term, by design column."""
    sample, features = context.residuals.sample, {}
    for feature in context.residuals.features.numeric:
        term_count = sum(feature.name in term.columns for term in sample.design.terms)
        if feature.column is not None and feature.is_untransformed and term_count == 1:
            values = sample.get_design_columns([feature.column])[0]
            if 0 < _MIN_RANGE_RATIO * values.min() < values.max() and is_column_positive(context, feature.name):
                features[feature.column] = feature
    return features


def _generate_transformed_residuals(context: DiagnosticContext) -> Iterator[tuple[str, Residuals]]:
    residuals, sqrt_weights = context.residuals, context.residuals.sqrt_weights
    if not _get_untransformed_response(context) or residuals.sample.y.min() < 0:
        return
    minimum = context.response_summary.minimum
    for name, function, is_defined in (("log", np.log, minimum > 0), ("sqrt", np.sqrt, minimum >= 0)):
        if is_defined:
            y = function(residuals.sample.y)
            pearson = residuals.projection.compute_residuals(y * sqrt_weights)
            fitted = y - pearson / sqrt_weights
            if residuals.response.fixed_effects:  # the projection has no random effects, so transform the fit's values
                pearson = (y - function(np.maximum(context.sample.fitted, minimum))) * sqrt_weights
            sample = replace(residuals.sample, y=y, fitted=fitted, residual=pearson / sqrt_weights)
            centre = None if residuals.design.fitted_centre is None else float(y.mean())
            design = replace(residuals.design, fitted_centre=centre)
            yield name, replace(residuals, sample=sample, design=design, pearson=pearson)
