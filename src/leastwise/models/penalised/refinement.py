"""Iterative refinement of a penalised least-squares solution, and its sums of squares."""

from dataclasses import dataclass
from math import nan

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.one_hot import OneHotCoding
from leastwise.design.recipe import Rows
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import factor_independent_columns, solve_transposed
from leastwise.solvers.penalised.elastic_net import Penalty, take_submatrix
from leastwise.solvers.penalised.hessian import MAX_ERROR_GROWTH, InverseHessian, project_onto_row_space
from leastwise.solvers.penalised.problems import GramProblem, LeastSquaresProblem

_MAX_REFINEMENTS = 8


@dataclass(frozen=True, eq=False)
class RefinedSolution:
    coef: np.ndarray  # of the penalised columns
    rss: float
    df: float  # the effective number of coefficients, excluding the intercept
    is_unique: bool  # false if multicollinearity and a negligible penalty leave the coefficients undetermined


def refine_gram_solution(
    dataset: Dataset, coding: OneHotCoding, problem: GramProblem, penalty: Penalty, alpha: float, coef: np.ndarray
) -> RefinedSolution:
    """Refine `coef` against the rows if the Gram matrix has lost precision."""
    active = np.flatnonzero(coef)
    l1, l2 = alpha * penalty.l1[active], alpha * penalty.l2[active]
    inverse = InverseHessian.from_gram(take_submatrix(problem.gram, active), l2)
    mean_square = problem.y_mean_square - float(coef @ (2 * problem.xty - problem.gram @ coef))
    magnitude = problem.y_mean_square + float(coef**2 @ problem.scale**2)  # of the terms that cancel in `mean_square`
    is_unique = inverse.rank == len(active)
    is_ill_conditioned = inverse.error_growth > MAX_ERROR_GROWTH
    if is_ill_conditioned or magnitude > MAX_ERROR_GROWTH * mean_square:
        # The Gram matrix has squared the condition number; residuals computed from the rows have not.
        coef, previous_size = coef.copy(), np.inf
        for remaining in reversed(range(_MAX_REFINEMENTS)):
            scores, mean_square = _compute_residual_moments(dataset, coding, problem, coef)
            step = inverse.solve(scores[active] - l1 * np.sign(coef[active]) - l2 * coef[active])
            size = float(np.abs(step / coef[active]).max(initial=0.0))
            if not (remaining and 1e-13 < size < previous_size / 2) or (size >= 1 and l1.any()):
                break
            coef[active], previous_size = coef[active] + step, size
        # The residuals may also show that a coefficient left at zero violates its KKT condition.
        limits = 1.01 * alpha * penalty.l1
        is_violated = (coef == 0) & (limits > 0) & (problem.scale > 0) & (abs(scores) > limits)
        is_unique &= not (is_ill_conditioned and is_violated.any())
    if (is_ill_conditioned or not is_unique) and penalty.l2[problem.scale > 0].all() and not penalty.l1.any():
        projected = project_onto_row_space(problem.gram, penalty.l2, coef)
        if projected is not coef:  # columns that are only nearly collinear change the residuals
            before, after = (_compute_residual_moments(dataset, coding, problem, b)[1] for b in (coef, projected))
            coef = projected if after - before <= 1e-14 * (before * magnitude) ** 0.5 else coef
    return RefinedSolution(coef, problem.total_weight * mean_square, inverse.degrees_of_freedom, is_unique)


def _compute_residual_moments(
    dataset: Dataset, coding: OneHotCoding, problem: GramProblem, coef: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return X'r/n on the centred columns, and the mean squared residual, in one pass."""
    first, y_centre = int(problem.intercept), problem.y_centre
    mean = np.append([0.0] * first, problem.mean * first)
    shift = mean.copy()
    shift[coding.build_matrix(dataset.get_pilot_rows()).layout.sparse] = 0
    basis, slopes = Basis.from_shift(shift), np.append([0.0] * first, coef)
    offset = float((mean - shift) @ slopes)

    def sum_block(rows: Rows) -> tuple[np.ndarray, float]:
        x = basis.shift_rows(coding.build_matrix(rows))
        residuals = rows.y_minus_offset - y_centre - (x.dot(slopes) - offset)
        weighted = rows.apply_weights(residuals)
        return x.tdot(weighted), float(np.dot(weighted, residuals))

    products, rss = dataset.reduce(sum_block)
    return (products - (mean - shift) * products[0])[first:] / problem.total_weight, rss / problem.total_weight


def compute_unpenalised_rss(problem: LeastSquaresProblem) -> tuple[float, int]:
    """Return the OLS residual sum of squares (NaN if the data is wide) and the rank, excluding the intercept."""
    if not isinstance(problem, GramProblem):
        return nan, 0
    varying = np.flatnonzero(problem.scale)
    scale = problem.scale[varying]
    independent, factor = factor_independent_columns(
        take_submatrix(problem.gram, varying) / np.outer(scale, scale), 1e-12
    )
    effects = solve_transposed(factor, (problem.xty[varying] / scale)[independent])
    if len(independent) + problem.intercept >= problem.row_count:
        return nan, len(independent)
    return problem.total_weight * max(problem.y_mean_square - float(effects @ effects), 0.0), len(independent)
