"""Ordinary and weighted least squares."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import copysign, nan

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.formula_parts import require_single_part
from leastwise.design.variables import NumericVariable
from leastwise.errors import LeastwiseError
from leastwise.inference.covariance import CovarianceSpec, apply_sandwich
from leastwise.inference.degrees_of_freedom import JointTest
from leastwise.inference.estimate import Estimate, compute_wald_f_statistics
from leastwise.inference.scores import build_scores
from leastwise.models.core.estimators import MaximumLikelihood
from leastwise.models.core.fit import FittedModel, ModelPart, create_fit
from leastwise.models.core.fit_statistics import (
    compute_fit_statistics,
    compute_normal_criteria,
)
from leastwise.models.core.rank import build_full_rank_system, list_alias_notices
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.row_weights import resolve_weight_type
from leastwise.notices import Notice
from leastwise.solvers.linear.conditioning import NormalEquations
from leastwise.solvers.linear.gradient_descent import solve_by_gradient_descent
from leastwise.solvers.linear.least_squares import LeastSquaresSolution, solve_least_squares


@dataclass(frozen=True, eq=False)
class GradientDescentPart(ModelPart):
    loss_history: np.ndarray  # the mean squared error at the start and after each step


def fit_least_squares(spec: ModelSpec, dataset: Dataset) -> FittedModel:
    require_single_part(spec.formula)
    dataset = resolve_weight_type(spec, dataset)
    if dataset.recipe.weights is None and spec.covariance.resolve_default(dataset.recipe).is_classical:
        dataset.source.request_preview()  # for the summary's comparison with robust errors
    system = build_full_rank_system(dataset)
    solution, part = solve_least_squares(dataset, system), ModelPart()
    if isinstance(spec.estimator, MaximumLikelihood) and spec.estimator.solver == "gradient_descent":
        solution, loss_history = solve_by_gradient_descent(system, solution, dataset.recipe.design.intercept)
        part = GradientDescentPart(loss_history)
    df = dataset.observation_count - system.basis.rank
    covariance = _compute_classical_covariance(dataset, system, solution, df)
    estimate = Estimate(system.basis, solution.coef, solution.design_coef, covariance, df)
    covariance_spec = spec.covariance.resolve_default(dataset.recipe) if solution.rss else CovarianceSpec()
    covariance_notices = list[Notice]()
    if not covariance_spec.is_classical:
        scores = build_scores(spec.family, system.basis, solution.coef)
        estimate, covariance_spec, covariance_notices = apply_sandwich(
            estimate, dataset, scores, solution.bread, covariance_spec
        )
    statistics = _compute_statistics(spec, dataset, system, solution)
    return create_fit(
        spec,
        dataset,
        estimate,
        [*list_alias_notices(dataset, system), *covariance_notices, *_list_fit_notices(dataset, solution)],
        column_means=system.means,
        statistics=statistics | _test_all_terms(dataset, estimate, solution, covariance_spec),
        covariance_spec=covariance_spec,
        part=part,
        bread=solution.bread,
        is_heteroscedastic=not covariance_spec.assumes_equal_variance or dataset.recipe.variance_design is not None,
    )


def _compute_classical_covariance(
    dataset: Dataset, system: NormalEquations, solution: LeastSquaresSolution, df: int
) -> np.ndarray:
    """Raise where a variance would round to zero or infinity, as for a slope near 1e±200."""
    with np.errstate(over="ignore"):
        covariance = solution.bread * (solution.rss / df)
    is_in_range = (covariance.diagonal() > 1e-300) & (covariance.diagonal() < 1e300)
    if solution.rss and not is_in_range.all():
        name = dataset.recipe.design.names[system.basis.retained[np.argmin(is_in_range)]]
        raise LeastwiseError(
            f"The standard error of {name} is too large or too small to square (beyond 1e±150). "
            "Change the units of that term or of the response."
        )
    return covariance


def _compute_statistics(
    spec: ModelSpec, dataset: Dataset, system: NormalEquations, solution: LeastSquaresSolution
) -> dict[str, float]:
    sums, rank, design = system.cross_products, system.basis.rank, dataset.recipe.design
    weight_sum = sums.gram.total_weight
    statistics = compute_fit_statistics(dataset, solution.rss, solution.tss, weight_sum, rank, spec.weight_type)
    statistics |= compute_normal_criteria(dataset, solution.rss, sums.log_weight_sum, rank)
    is_line = design.intercept and design.width == rank == 2 and not dataset.recipe.offsets
    if is_line and all(isinstance(v, NumericVariable) for v in design.variables):
        statistics["correlation"] = copysign(max(statistics["r2"], 0) ** 0.5, solution.design_coef[1])
        statistics["x_mean"] = float(system.means[1])
        statistics["y_mean"] = system.y_shift + sums.y_sum / weight_sum
    return statistics


def _test_all_terms(
    dataset: Dataset, estimate: Estimate, solution: LeastSquaresSolution, covariance_spec: CovarianceSpec
) -> dict[str, float]:
    """Return the F test of all terms together, with the same covariance as each single test."""
    count = estimate.basis.rank - dataset.recipe.design.intercept
    if covariance_spec.is_classical:
        chi_squared = (solution.tss - solution.rss) / solution.rss * estimate.df if solution.rss else nan
        test = JointTest.from_chi_squared(chi_squared, count, estimate.df)
        return {"df_model": count, "f_statistic": test.statistic, "f_p_value": test.p_value}
    return compute_wald_f_statistics(estimate, dataset.recipe.design.intercept)


def _list_fit_notices(dataset: Dataset, solution: LeastSquaresSolution) -> Iterator[Notice]:
    if not solution.tss:
        yield Notice("constant_response")
    elif not solution.rss:
        yield Notice("perfect_fit")
    if not dataset.recipe.design.intercept:
        yield Notice("no_intercept")
