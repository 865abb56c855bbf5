"""The Laplace approximation of the marginal likelihood, for any random terms, on the blocked Cholesky factor."""

from dataclasses import replace

import numpy as np

from leastwise.design.matrix import Matrix
from leastwise.solvers.arrays import EPSILON
from leastwise.solvers.group_sums import sum_products_by_group
from leastwise.solvers.mixed.generalised.problem import (
    MAX_MODE_ITERATIONS,
    GeneralisedProblem,
    MarginalLoss,
    compute_damping,
)
from leastwise.solvers.mixed.prediction import compute_error_variance

_MODE_TOLERANCE = 1e-9  # on the change in eta; well below the change in a finite difference of the gradient


def evaluate_laplace(problem: GeneralisedProblem, parameters: np.ndarray, random_part: np.ndarray) -> MarginalLoss:
    """Return the loss and its gradient, including the dependence of the log determinant on the conditional modes."""
    (coef, root), response = problem.unpack_parameters(parameters), problem.response
    fixed_part = problem.x @ coef + problem.offset
    for _ in range(MAX_MODE_ITERATIONS):
        eta = fixed_part + random_part
        losses, scores, curvatures = response.compute_derivatives(eta)
        point = problem.factorise_working_model(root, curvatures, curvatures * random_part + scores)
        step = problem.solve_random_part(point) - random_part
        max_change = np.abs(step).max()
        random_part = random_part + compute_damping(max_change) * step
        if max_change < _MODE_TOLERANCE:
            break
    else:
        raise np.linalg.LinAlgError
    identities = tuple(np.eye(grouping.columns.shape[1]) for grouping in problem.groupings)
    point = replace(point, problem=replace(point.problem, factor_bases=identities))
    variances = compute_error_variance(point, problem.x[:, :0], problem.groupings, with_fixed=False)
    scores, _, slopes = response.extrapolate_derivatives(eta, scores, curvatures, step)
    log_det_slopes = slopes * variances / 2  # with respect to eta
    penalty = sum(np.sum(u**2) for u in point.solution[1])
    loss = losses.sum() + (log_det_slopes - scores) @ step + (penalty + point.cholesky.log_det) / 2
    # The adjoint of the mode equations carries those slopes back to β and Σ.
    solved = problem.solve_random_part(problem.factorise_working_model(root, curvatures, log_det_slopes))
    adjoint, root_gradient = log_det_slopes - curvatures * solved, point.compute_information(np.eye(len(root))) @ root
    row_values = Matrix.from_dense(np.array([scores, adjoint]).T)
    for grouping, loading in zip(problem.groupings, problem.structure.loadings, strict=True):
        sums = sum_products_by_group(grouping.codes, grouping.level_count, grouping.columns, [row_values])
        level_scores, level_adjoints = loading.T @ sums.swapaxes(0, 1)
        cross = (level_adjoints - level_scores / 2) @ level_scores.T
        root_gradient += (cross + cross.T) @ root
    gradient = np.append((adjoint - scores) @ problem.x, root_gradient[problem.structure.entries])
    error = 8 * EPSILON * curvatures.sum() / problem.structure.level_counts.min()
    return MarginalLoss(float(loss), gradient, random_part, gradient_error=error)
