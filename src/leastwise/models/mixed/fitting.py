"""The fit of a linear mixed model."""

from collections.abc import Iterator

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Recipe
from leastwise.errors import LeastwiseError, ModelFunction, Option
from leastwise.inference.estimate import Estimate
from leastwise.inference.satterthwaite import Satterthwaite
from leastwise.models.core.estimators import Mixed
from leastwise.models.core.fit import FittedModel, create_fit
from leastwise.models.core.fit_statistics import compute_information_criteria
from leastwise.models.core.rank import list_alias_notices
from leastwise.models.core.spec import ModelSpec
from leastwise.models.mixed.result import RandomEffectsPart
from leastwise.models.mixed.structure import (
    build_random_structure,
    build_unidentified_error,
    list_correlated_effects,
    require_estimable,
)
from leastwise.models.mixed.sums import MAX_CANCELLATION, sum_in_one_pass, sum_residuals
from leastwise.notices import Notice
from leastwise.solvers.linear.conditioning import NormalEquations
from leastwise.solvers.mixed.cross_products import GroupCrossProducts
from leastwise.solvers.mixed.equations import MixedModelEquations, solve_mixed_model
from leastwise.solvers.mixed.inference import compute_term_covariances, predict_factor_effects
from leastwise.solvers.mixed.likelihood import MixedEvaluation
from leastwise.solvers.mixed.optimise import UnidentifiedVarianceError

_MIN_LEVELS = 5
_MIN_LEVELS_FOR_SLOPES = 15


def fit_mixed(spec: ModelSpec, options: Mixed, dataset: Dataset) -> FittedModel:
    if options.quadrature_points is not None:
        raise LeastwiseError(t"A Gaussian likelihood is exact, so {Option('quadrature_points')} cannot be used.")
    is_corrected = options.correction is not None
    recipe, (factors, terms) = dataset.recipe, build_random_structure(dataset)
    system, ols, sums = sum_in_one_pass(dataset, factors)
    basis, whitening = system.basis, system.inverse_factor
    if not ols.rss:
        raise LeastwiseError(
            t"The fixed terms fit the response exactly, so the residual variance is zero. Use {ModelFunction('ols')}."
        )

    def solve(sums: GroupCrossProducts) -> MixedModelEquations:
        require_estimable(recipe, factors, sums)
        try:
            return solve_mixed_model(sums, terms, whitening, reml=options.reml)
        except UnidentifiedVarianceError as error:
            raise build_unidentified_error(recipe, error.term) from None

    if sums is None or (equations := solve(sums)).point.cancellation[-1] > MAX_CANCELLATION:
        equations = solve(sum_residuals(dataset, factors, system, ols))
    point = equations.point
    step = whitening @ point.solution[0]
    # Each coefficient has its own Satterthwaite df. This conservative value is used where a single df is needed.
    df = min(len(factor.group.levels) for factor in factors) - 1
    correction = equations.compute_covariance_correction() if is_corrected else 0
    covariance = whitening @ (point.covariance + correction) @ whitening.T
    coefficients = ols.design_coef + basis.to_design_coef(step)
    estimate = Estimate(basis, ols.coef + step, coefficients, covariance, df, (), Satterthwaite(equations))
    notices = [*list_alias_notices(dataset, system), *list_variance_notices(recipe, point)]
    shifts = tuple(factor.shift for factor in factors)
    return create_fit(
        spec,
        dataset,
        estimate,
        notices if is_corrected else [*notices, *_list_slope_notices(recipe)],
        column_means=system.means,
        statistics=_compute_statistics(dataset, system, estimate, point),
        part=RandomEffectsPart(shifts, predict_factor_effects(point), compute_term_covariances(point), equations),
        bread=ols.bread,
    )


def _compute_statistics(
    dataset: Dataset, system: NormalEquations, estimate: Estimate, point: MixedEvaluation
) -> dict[str, float]:
    row_count, reml = dataset.row_counts.used_count, point.problem.reml
    parameter_count = estimate.basis.rank + 1 + len(point.problem.entries[0])
    # The restricted likelihood depends on the units of X, and the solver's columns are orthonormal.
    log_likelihood = float(-point.deviance / 2 + reml * np.log(np.abs(system.inverse_factor.diagonal())).sum())
    mse = (point.cholesky.rss - sum(float(np.sum(u**2)) for u in point.solution[1])) / row_count
    fixed_variance = _compute_fixed_sum_of_squares(system, estimate, dataset.recipe.design.intercept) / (row_count - 1)
    random_variance = point.residual_variance * float(np.sum(point.root**2))
    return {
        "n": row_count,
        "n_dropped": dataset.row_counts.dropped_count,
        "df_resid": max(row_count - parameter_count, 1),
        "sigma": point.residual_variance**0.5,
        **compute_variance_shares(fixed_variance, random_variance, point.residual_variance),
        "mse": mse,
        "rmse": mse**0.5,
        **compute_information_criteria(log_likelihood, parameter_count, row_count),
    }


def compute_variance_shares(fixed: float, random: float, residual: float) -> dict[str, float]:
    """Return Nakagawa and Schielzeth's R² and ICC from three variances. For slopes, `random` is Johnson's mean."""
    total = fixed + random + residual
    return {
        "marginal_r2": fixed / total,
        "conditional_r2": (fixed + random) / total,
        "icc": random / (random + residual),
    }


def _compute_fixed_sum_of_squares(system: NormalEquations, estimate: Estimate, intercept: bool) -> float:
    """Return the sum of squares of Xβ about its mean."""
    row_count, slopes = system.cross_products.row_count, estimate.coef.copy()
    slopes[:intercept] = 0
    mean = system.gram[0] @ slopes / row_count if intercept else system.means @ estimate.design_coef
    return max(float(slopes @ system.gram @ slopes - row_count * mean**2), 0)


def list_variance_notices(recipe: Recipe, point: MixedEvaluation) -> Iterator[Notice]:
    terms = list(zip(list_correlated_effects(recipe), point.problem.split_terms(point.root), strict=True))
    singular = [(str(term), len(root) if root.any() else 0) for term, root in terms if not root.any(axis=0).all()]
    if singular:  # each term with its number of effects, or 0 if its whole variance is zero
        yield Notice("singular_fit", {"terms": tuple(singular)})
    elif groups := dict.fromkeys(term.group.label for term, _ in terms if len(term.group.levels) < _MIN_LEVELS):
        yield Notice("few_levels", {"groups": tuple(groups), "limit": _MIN_LEVELS})


def _list_slope_notices(recipe: Recipe) -> Iterator[Notice]:
    for term in list_correlated_effects(recipe):
        if len(term.names) > 1 and len(term.group.levels) < _MIN_LEVELS_FOR_SLOPES:
            yield Notice("few_levels_for_slopes", {"term": str(term), "levels": len(term.group.levels)})
            return
