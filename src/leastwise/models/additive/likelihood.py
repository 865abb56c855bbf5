"""The penalised likelihood of a family other than the normal."""

from dataclasses import replace
from functools import partial
from math import isclose

import numpy as np

from leastwise.errors import SeparationError, format_list
from leastwise.families.counts import NegativeBinomial
from leastwise.families.family import Family
from leastwise.models.additive.inference import Posterior
from leastwise.models.additive.problem import AdditiveProblem
from leastwise.models.core.dispersion import compute_pearson_statistic
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.likelihood import compute_eta
from leastwise.models.linear.likelihood_statistics import compute_likelihood_statistics, get_weight_scale
from leastwise.models.linear.row_weights import resolve_covariance
from leastwise.solvers.additive.irls import SmoothedOptimum, fit_penalised_likelihood
from leastwise.solvers.glm.likelihood import Likelihood
from leastwise.solvers.glm.maximum_likelihood import LikelihoodOptimum, LikelihoodProblem
from leastwise.solvers.glm.newton import LossEvaluation
from leastwise.solvers.glm.theta import estimate_theta

_TOLERANCE, _LARGE_PROBLEM_TOLERANCE = 1e-7, 1e-3  # of the last step, which leaves an error of about its square
_LARGE_PROBLEM_CELLS = 5_000_000  # rows times coefficients
_MIN_DISPERSION = 1e-30


def solve_likelihood(spec: ModelSpec, family: Family, problem: AdditiveProblem) -> tuple[Posterior, dict[str, float]]:
    dataset, coordinates = problem.dataset, problem.coordinates
    parametric = LikelihoodProblem(problem.parametric_dataset, problem.parametric_system, family)
    likelihood, size = Likelihood(dataset, problem.basis, family), coordinates.penalties.shape[1]
    # The coordinates of a smooth have a root mean square of at most 1, like the intercept.
    scales = np.full(size, parametric.column_scales[0] if dataset.recipe.design.intercept else 1.0)
    scales[np.sort(coordinates.indices[0])] = parametric.column_scales
    # With robust errors counts may be overdispersed, and a dispersion of 1 would mistake that noise for curvature.
    is_quasi = family.has_robust_default and not resolve_covariance(spec, dataset.recipe).is_classical
    known_dispersion = None if family.has_dispersion or is_quasi else get_weight_scale(spec, parametric)
    is_large = coordinates.is_pooled or dataset.row_counts.used_count * size > _LARGE_PROBLEM_CELLS
    tolerance = _LARGE_PROBLEM_TOLERANCE if is_large else _TOLERANCE
    update_nuisance = partial(_update_nuisance, known_dispersion, tolerance)
    start = _evaluate_null_model(problem, parametric, likelihood)
    result = fit_penalised_likelihood(likelihood, coordinates, start, scales, update_nuisance, tolerance)
    if not isinstance(result, SmoothedOptimum):
        raise _build_divergence_error(problem, result * scales)
    family, optimum = result.likelihood.family, result.optimum
    statistics = compute_likelihood_statistics(
        spec,
        LikelihoodProblem(dataset, replace(problem.parametric_system, basis=problem.basis), family),
        LikelihoodOptimum(coordinates.expand(optimum.coef), result.loss, result.loss, np.empty((0, 0))),
        rank=float(optimum.edf.sum()),
        null_loss=(parametric if family == parametric.family else replace(parametric, family=family)).null_model.loss,
    )
    df = statistics["df_resid"] if family.has_dispersion else np.inf
    dispersion = 0.0 if family.has_dispersion and statistics["dispersion"] == 0 else optimum.dispersion
    return Posterior(family, coordinates, result.system, optimum, dispersion, df), statistics


def _evaluate_null_model(
    problem: AdditiveProblem, parametric: LikelihoodProblem, likelihood: Likelihood
) -> LossEvaluation:
    """Where eta is constant, the derivatives follow from the cross-products without a pass."""
    family, recipe, null = likelihood.family, problem.dataset.recipe, parametric.null_model
    coef = np.zeros((family.predictor_count, problem.basis.rank))
    coef[:, 0] = null.coef.reshape(len(coef), -1)[:, 0]
    if len(coef) > 1 or recipe.offsets or not recipe.design.intercept:
        return likelihood(coef.ravel(), True)
    gram, xty, eta = problem.gram, problem.sums.xty, coef[0, :1]
    slope = float(family.link.differentiate(eta)[0])
    ratio = slope / float(family.compute_variance(family.compute_mean(eta))[0])
    return LossEvaluation(coef[0], null.loss, (gram[0] * (xty[0] / gram[0, 0]) - xty) * ratio, gram * (slope * ratio))


def _update_nuisance(
    known_dispersion: float | None, tolerance: float, likelihood: Likelihood, coef: np.ndarray, edf: float
) -> tuple[Likelihood, float]:
    dataset, family, eta_function = likelihood.dataset, likelihood.family, partial(compute_eta, likelihood.basis, coef)
    if isinstance(family, NegativeBinomial):
        theta = estimate_theta(dataset, eta_function, family.link, family.theta, edf * (known_dispersion or 1))
        if not isclose(theta, family.theta, rel_tol=tolerance):
            likelihood = replace(likelihood, family=replace(family, theta=theta))
    if known_dispersion is not None:
        return likelihood, known_dispersion
    pearson_statistic = compute_pearson_statistic(dataset, family, eta_function)
    return likelihood, max(pearson_statistic / max(dataset.observation_count - edf, 1), _MIN_DISPERSION)


def _build_divergence_error(problem: AdditiveProblem, step: np.ndarray) -> SeparationError:
    """Name the terms whose coordinates the last `step` moved most."""
    recipe, indices, sizes = problem.dataset.recipe, problem.coordinates.indices, np.abs(step)
    all_names = problem.parametric_dataset.recipe.design.names
    parametric_names = [all_names[column] for column in problem.parametric_system.basis.retained]
    parametric_sizes = sizes[indices[0]].reshape(len(parametric_names), -1).max(axis=1)
    size_by_name = dict(list(zip(parametric_names, parametric_sizes, strict=True))[recipe.design.intercept :])
    smooth_labels = (term.label for term in recipe.design.terms if term.is_smooth)
    size_by_name |= {label: sizes[k].max(initial=0) for label, k in zip(smooth_labels, indices[1:], strict=True)}
    names = [name for name, size in size_by_name.items() if size >= max(size_by_name.values()) / 10]
    assert recipe.response is not None
    return SeparationError(
        f"The fit did not converge: {format_list(names)} can predict {recipe.response.label} perfectly in some rows "
        "(separation), so the best coefficients are infinite. Penalise the whole term: s(x, shrink=True) for a number, "
        "or s(g) for a factor."
    )
