"""The default estimator for two clusterings: the textbook CR1 where its intervals cover, and otherwise CR2."""

from typing import Literal

import numpy as np

from leastwise.inference.clustered import (
    combine_one_way_df,
    combine_one_way_meats,
    compute_cr1_meat,
    compute_one_way_meats,
    count_clusters,
)
from leastwise.inference.estimate import compute_critical_value, compute_t_p_value
from leastwise.inference.meat import RobustCovariance, count_null_directions
from leastwise.inference.scores import SandwichProblem
from leastwise.inference.working_model import WorkingModel
from leastwise.solvers.linear.cholesky import limit_blas_threads

_MAX_ERROR_RATE = 0.07  # of a 95% interval


def choose_two_way_covariance(
    problem: SandwichProblem, few_cluster_count: int
) -> tuple[Literal["CR1", "CR2"], RobustCovariance]:
    """From `few_cluster_count` clusters on, the two errors differ mainly by chance, so only the df are compared."""
    problem = problem.with_exact_bread()
    compares_errors = min(count_clusters(problem.data.recipe.groups)) < few_cluster_count
    with limit_blas_threads(problem.rank):
        meats = compute_one_way_meats(problem, model := WorkingModel.from_problem(problem))
        # The intersection is the costly part of CR2, and the degrees of freedom do not depend on it.
        meat = combine_one_way_meats(problem, model, *meats) if compares_errors else combine_one_way_df(*meats)
        adjusted = meat.build_covariance(problem)
        if np.isfinite(problem.model_df) and not adjusted.undefined_columns:  # or CR1 would use z, or a false error
            textbook = compute_cr1_meat(problem).build_covariance(problem)
            if _has_coverage(problem, textbook, adjusted, compares_errors):
                return "CR1", textbook
        if not compares_errors:
            adjusted = combine_one_way_meats(problem, model, *meats).build_covariance(problem)
    return "CR2", adjusted


def _has_coverage(
    problem: SandwichProblem, textbook: RobustCovariance, adjusted: RobustCovariance, compares_errors: bool
) -> bool:
    """Return whether the `textbook` covariance is positive definite and its t intervals cover by the `adjusted` one."""
    basis = problem.basis
    if textbook.undefined_columns or count_null_directions(problem, textbook.covariance):
        return False
    margins = compute_critical_value(0.95, textbook.df.max_df)
    if compares_errors:
        margins *= np.sqrt(basis.compute_variances(textbook.covariance) / basis.compute_variances(adjusted.covariance))
    return bool((compute_t_p_value(margins, adjusted.df.coefficient_df)[basis.retained] <= _MAX_ERROR_RATE).all())
