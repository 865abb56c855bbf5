"""Regression with smooth terms, in any family."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.smooth_options import build_unsupported_error
from leastwise.design.smooths.term import SmoothTerm
from leastwise.design.smooths.trend import find_trend
from leastwise.errors import LeastwiseError, Option
from leastwise.inference.estimate import Estimate
from leastwise.inference.scores import build_scores
from leastwise.models.additive.forecast import attach_forecast
from leastwise.models.additive.inference import Posterior, apply_penalised_sandwich, compute_smooth_test
from leastwise.models.additive.likelihood import solve_likelihood
from leastwise.models.additive.problem import AdditiveProblem, build_additive_problem
from leastwise.models.additive.result import AdditivePart, SmoothSummary
from leastwise.models.core.classes import get_classes
from leastwise.models.core.estimators import MaximumLikelihood
from leastwise.models.core.fit import FittedModel, create_fit
from leastwise.models.core.fit_statistics import compute_fit_statistics, compute_normal_criteria
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.likelihood import list_theta_notices
from leastwise.models.linear.row_weights import resolve_covariance, resolve_weight_type
from leastwise.notices import Notice
from leastwise.solvers.additive.reml import POOLED_DECREMENT, PenalisedSystem, select_smoothing
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import limit_blas_threads

_MIN_RELATIVE_RSS = 1e-6  # a smaller residual sum of squares is recomputed from the rows
_ROUNDING_RELATIVE_RSS = 1e-20
_SEPARATED_LOG_ODDS = 8.0  # the root mean square of a term at which most rows have no information left
_EXHAUSTED_FRACTION = 0.95  # of a curve's coordinates that its edf may reach before the basis limits it


def fit_additive(spec: ModelSpec, dataset: Dataset) -> FittedModel:
    if not isinstance(options := spec.estimator, MaximumLikelihood) or spec.penalty is not None:
        raise build_unsupported_error(next(term.label for term in dataset.recipe.design.terms if term.is_smooth))
    if options.firth or options.solver != "exact":
        option = Option("firth", True) if options.firth else Option("solver", options.solver)
        raise LeastwiseError(t"{option} does not apply to smooth terms, which have their own penalty and solver.")
    dataset = resolve_weight_type(spec, dataset)
    family = spec.family.for_level_count(len(get_classes(dataset.recipe)))
    with limit_blas_threads(dataset.recipe.design.width * family.predictor_count):
        problem = build_additive_problem(dataset, family.predictor_count)
        if family.has_additive_errors:
            fit = _build_fit(spec, problem, *_solve_least_squares(spec, problem))
        else:
            fit = _build_fit(spec, problem, *solve_likelihood(spec, family, problem))
    return attach_forecast(fit, trend) if (trend := find_trend(fit.recipe.design)) else fit


def _solve_least_squares(spec: ModelSpec, problem: AdditiveProblem) -> tuple[Posterior, dict[str, float]]:
    dataset, sums, coordinates = problem.dataset, problem.sums, problem.coordinates
    count, weight_sum, y_shift = dataset.observation_count, sums.gram.total_weight, problem.parametric_system.y_shift
    gram, xty = coordinates.project_gram(problem.gram), coordinates.project(sums.xty)
    system = PenalisedSystem(gram, xty, sums.yty, count, coordinates.penalties, pools=coordinates.pools)
    optimum = (
        select_smoothing(system, tolerance=POOLED_DECREMENT) if coordinates.is_pooled else select_smoothing(system)
    )
    rss = sums.yty - float(optimum.coef @ (2 * xty - gram @ optimum.coef))
    if rss < _MIN_RELATIVE_RSS * sums.yty:
        rss = dataset.reduce(partial(_sum_squared_residuals, problem.basis, coordinates.expand(optimum.coef), y_shift))
        rss *= rss > _ROUNDING_RELATIVE_RSS * sums.yty
    tss = max(sums.yty - sums.y_sum**2 / weight_sum * dataset.recipe.design.intercept, 0)
    edf = float(optimum.edf.sum())
    statistics = compute_fit_statistics(dataset, rss, tss, weight_sum, edf, spec.weight_type)
    dispersion = rss / (count - edf) if count > edf else np.nan
    statistics |= compute_normal_criteria(dataset, rss, sums.log_weight_sum, edf)
    shift = y_shift * np.eye(1, len(xty))[0]  # the first coordinate is the intercept if y is shifted
    shifted = replace(optimum, coef=optimum.coef + shift)
    return Posterior(spec.family, coordinates, system, shifted, dispersion, statistics["df_resid"]), statistics


def _sum_squared_residuals(basis: Basis, coef: np.ndarray, y_shift: float, rows: Rows) -> float:
    residuals = rows.y_minus_offset - y_shift - basis.transform_rows(rows.x).dot(coef)
    return float(rows.apply_weights(residuals**2).sum())


def _build_fit(
    spec: ModelSpec, problem: AdditiveProblem, posterior: Posterior, statistics: dict[str, float]
) -> FittedModel:
    dataset, coordinates, optimum = problem.dataset, problem.coordinates, posterior.optimum
    family, recipe = posterior.family, dataset.recipe
    basis, coef = problem.basis.stack_copies(family.predictor_count), coordinates.expand(optimum.coef)
    estimate = Estimate(basis, coef, basis.to_design_coef(coef), None, posterior.df)
    covariance_spec, notices = resolve_covariance(spec, recipe), list[Notice]()
    if covariance_spec.is_classical or not posterior.dispersion:
        estimate = replace(estimate, covariance=posterior.compute_covariance())
    else:
        scores = build_scores(family, problem.basis, coef)
        posterior, estimate, covariance_spec, notices = apply_penalised_sandwich(
            posterior, estimate, dataset, scores, covariance_spec
        )
    term_indices = [index for index, term in enumerate(recipe.design.terms) if term.is_smooth]
    smooths = tuple(
        _summarise_smooth(posterior, estimate, dataset.observation_count, *indices)
        for indices in enumerate(term_indices, 1)
    )
    notices = [*problem.notices, *notices, *list_theta_notices(family)]
    is_single, has_variance_model = family.predictor_count == 1, recipe.variance_design is not None
    return create_fit(
        spec,
        dataset,
        estimate,
        [*notices, *_list_smoothing_notices(dataset, posterior, smooths)],
        column_means=problem.column_means,
        statistics=statistics | {"edf": float(optimum.edf.sum())},
        covariance_spec=covariance_spec,
        part=AdditivePart(smooths),
        bread=coordinates.expand_covariance(optimum.inverse) if is_single else None,
        predictor_basis=None if is_single else problem.basis,
        is_heteroscedastic=family.has_additive_errors
        and (has_variance_model or not covariance_spec.assumes_equal_variance),
    )


def _summarise_smooth(
    posterior: Posterior, estimate: Estimate, row_count: int, block_index: int, term_index: int
) -> SmoothSummary:
    test = compute_smooth_test(posterior, estimate, block_index, row_count)
    indices = posterior.coordinates.indices[block_index]
    if _is_separating(posterior, indices) and test.p_value > 1e-3:  # the Hauck-Donner effect
        test = test._replace(statistic=np.nan, p_value=np.nan)
    return SmoothSummary(term_index, float(posterior.optimum.edf[indices].sum()), *test)


def _is_separating(posterior: Posterior, indices: np.ndarray) -> bool:
    return (
        posterior.family.is_categorical and np.abs(posterior.optimum.coef[indices]).max(initial=0) > _SEPARATED_LOG_ODDS
    )


def _list_smoothing_notices(
    dataset: Dataset, posterior: Posterior, smooths: tuple[SmoothSummary, ...]
) -> Iterator[Notice]:
    if not posterior.dispersion:
        yield Notice("perfect_fit" if posterior.system.yty else "constant_response")
    elif not posterior.optimum.converged:
        yield Notice("smoothing_not_converged")
    for smooth, indices in zip(smooths, posterior.coordinates.indices[1:], strict=True):
        term = dataset.recipe.design.terms[smooth.term_index]
        assert isinstance(term, SmoothTerm)
        if not smooth.df:
            yield Notice("smooth_not_estimable", {"term": term.label})
        if _is_separating(posterior, indices):
            yield Notice("smooth_separates", {"term": term.label})
        is_limited = any(spline and spline.size == term.options.k > 3 for spline in term.splines)
        if is_limited and posterior.dispersion and smooth.edf > _EXHAUSTED_FRACTION * len(indices):
            yield Notice("smooth_basis_exhausted", {"term": term.label, "edf": smooth.edf, "k": term.options.k})
