"""The minimum of a likelihood under each of several linear constraints, with the passes over the rows shared."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.solvers.glm.approximation import is_approximation_slow
from leastwise.solvers.glm.coroutines import run_coroutines
from leastwise.solvers.glm.likelihood import PointRequest
from leastwise.solvers.glm.maximum_likelihood import LikelihoodOptimum, LikelihoodProblem
from leastwise.solvers.glm.newton import LossEvaluation, iterate_newton
from leastwise.solvers.linear.cholesky import limit_blas_threads

type _Coroutine[Result] = Generator[PointRequest, LossEvaluation, Result]

_TOLERANCE = 1e-5  # of the last Newton step, whose decrease is predicted to about its cube
# An approximate Hessian predicts the last decrease only roughly, so that must be negligible beside the test statistic.
_MAX_RELATIVE_DECREASE = 1e-7
_MAX_HESSIAN_CELLS = 1 << 21  # of all the problems that share a pass


def minimise_restricted(
    problem: LikelihoodProblem, optimum: LikelihoodOptimum, constraints: Sequence[np.ndarray]
) -> list[float]:
    """Return the minimum of the objective subject to `contrasts @ coef == 0`, for the contrasts of each constraint."""
    with limit_blas_threads(size := len(optimum.coef)):
        gram = np.linalg.inv(optimum.bread) if problem.allows_approximation else None
        solvers = (_minimise_in_null_space(problem, optimum, contrasts, gram) for contrasts in constraints)
        batches = batched(solvers, max(_MAX_HESSIAN_CELLS // size**2, 1), strict=False)
        return [*run_coroutines(batch, problem.objective.evaluate_points) for batch in batches]


def _minimise_in_null_space(
    problem: LikelihoodProblem, optimum: LikelihoodOptimum, contrasts: np.ndarray, gram: np.ndarray | None
) -> _Coroutine[float]:
    """Run Newton's method in the null space of `contrasts`. Hessians are approximated from `gram` while that pays."""
    scales = problem.column_scales
    null_space = np.linalg.qr((contrasts / scales).T, mode="complete")[0][:, len(contrasts) :] / scales[:, None]

    def evaluate_coordinates(coordinates: np.ndarray, with_hessian: bool = True) -> _Coroutine[LossEvaluation]:
        point = yield PointRequest(np.dot(null_space, coordinates), with_hessian, gram)
        hessian = None if point.hessian is None else null_space.T @ point.hessian @ null_space
        return replace(point, coef=coordinates, gradient=np.dot(point.gradient, null_space), hessian=hessian)

    point = yield from evaluate_coordinates(np.dot(_minimise_quadratic(optimum, contrasts) * scales**2, null_space))
    if not null_space.size:
        return point.loss
    if not point.loss - optimum.objective < problem.null_model.loss - optimum.loss:
        point = yield from evaluate_coordinates(np.dot(problem.null_model.coef * scales**2, null_space))
    trials, sizes = list[LossEvaluation](), list[float]()  # each trial is evaluated before `iterate_newton` needs it
    metric = null_space.T @ problem.damping_matrix @ null_space, np.ones(len(point.coef))
    for iterate in iterate_newton(lambda *_: trials.pop(), point, *metric, _TOLERANCE ** (1 if gram is None else 2)):
        max_decrease = _MAX_RELATIVE_DECREASE * max(iterate.point.loss - optimum.objective, 1)
        is_negligible = iterate.predicted_decrease < max_decrease and not iterate.is_damped
        if iterate.converged or (is_negligible and problem.allows_approximation):
            return iterate.point.loss - iterate.predicted_decrease
        sizes.append(iterate.size)
        with_hessian = iterate.needs_hessian
        if gram is not None and is_approximation_slow(sizes, _TOLERANCE, len(scales)):
            gram, with_hessian = None, True
        trials.append((yield from evaluate_coordinates(iterate.point.coef + iterate.step, with_hessian)))
    raise LeastwiseError("The fit without one of the terms did not converge. Use anova(test='wald').")


def _minimise_quadratic(optimum: LikelihoodOptimum, contrasts: np.ndarray) -> np.ndarray:
    """Return the restricted minimiser of the objective's quadratic approximation at `optimum`."""
    cross_covariance = np.dot(optimum.bread, contrasts.T)
    multipliers = np.linalg.lstsq(np.dot(contrasts, cross_covariance), np.dot(contrasts, optimum.coef))[0]
    return optimum.coef - np.dot(cross_covariance, multipliers)
