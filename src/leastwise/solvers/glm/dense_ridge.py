"""Logistic regression with a ridge penalty by Newton-CG on a dense array, without a dataset or compiled code."""

from itertools import islice

import numpy as np
from scipy.linalg import lapack

from leastwise.data.threads import map_reduce, split_tasks
from leastwise.families.family import Family
from leastwise.solvers.arrays import Floats, invert_positive
from leastwise.solvers.linear.conjugate_gradients import iterate_conjugate_gradients
from leastwise.solvers.penalised.hessian import InverseHessian
from leastwise.solvers.penalised.problems import CentredProblem
from leastwise.solvers.penalised.ridge import deflate_kernel

_TOLERANCE = 1e-11  # on the largest KKT violation, per standard deviation, relative to the loss
_MIN_RELATIVE_PENALTY = 1e-5  # of the largest weighted sum of squares; a smaller alpha does not bound the error
_MAX_EVALUATIONS, _MAX_CG_STEPS, _MAX_KERNEL_SIZE = 50, 150, 600


@np.errstate(all="ignore")  # after an overflow in float32 the KKT conditions are not met
def solve_dense_ridge(
    problem: CentredProblem, family: Family, y: Floats, weights: Floats, alpha: float
) -> Floats | None:
    """Minimise the weighted sum of log losses + alpha Σb²/2, on the columns of the unweighted `problem`.

    Return the log-odds against the first class, shape (predictor_count, intercept + p), or None if ill-conditioned.
    """
    columns, (row_count, column_count), first = problem.columns, problem.columns.matrix.shape, int(problem.intercept)
    inverse, features, offset = None, columns.matrix, columns.offset
    if row_count < min(column_count, _MAX_KERNEL_SIZE):  # n columns with the same kernel span the solution
        kernel = deflate_kernel(problem, columns.kernel)[0]
        if inverse := InverseHessian.from_cholesky(kernel, np.zeros(row_count)):
            features, offset = np.dot(kernel, inverse.root) * row_count**0.5, np.zeros(row_count)
    # A small KKT violation implies accurate coefficients only if the Hessian is well conditioned.
    if inverse is None and (mean_alpha := alpha / weights.sum()) < _MIN_RELATIVE_PENALTY * columns.std.max() ** 2:
        penalties = np.full(column_count, mean_alpha)
        if row_count <= column_count or not InverseHessian.from_cholesky(columns.gram, penalties):
            return None
    x = np.empty((row_count, first + len(offset)), order="F" if len(offset) < 50 else "C")
    x[:, :first] = 1
    np.subtract(features, offset, out=x[:, first:])
    scales = np.append(np.ones(first), columns.std if inverse is None else features.std(axis=0))
    l2 = np.repeat([0.0, alpha], [first, len(offset)])
    if (coef := _minimise_log_loss(family, x, y, weights, l2, scales)) is None:
        return None
    intercepts, slopes = np.hsplit(coef, [first])
    if inverse is not None:
        intercepts = intercepts + np.dot(slopes, features.mean(axis=0))[:, None]
        slopes = columns.tdot(np.dot(slopes, inverse.root.T))
    return np.hstack([intercepts - np.dot(slopes, problem.mean)[:, None], slopes])


def _minimise_log_loss(
    family: Family, x: Floats, y: Floats, weights: Floats, l2: Floats, scales: Floats
) -> Floats | None:
    """Hessian products and the first gradients are float32; the KKT conditions are checked in float64.

    The preconditioner is diagonal until the products have cost as much as factorising X'WX, which all classes share.
    """
    count, (row_count, width) = family.predictor_count, x.shape
    deviations = np.eye(count) - (count > 1) / (count + 1)  # the penalty is on deviations from the mean over classes
    x32, y32, weights32 = (values.astype(np.float32) for values in (x, y, weights))
    indicators, tasks = y == np.arange(1, count + 1)[:, None], split_tasks(row_count, x.size * (3 + count) // 8)
    factor_cost = (x.size * (width + 100) + width**3) / (8 * (3 + count) * x.size + 3e6)  # in Hessian products
    coef, step = np.zeros((2, count, width))
    objective, is_float64, factor, product_count = np.inf, False, None, 0

    def multiply_hessian(vector: Floats) -> Floats:
        def multiply_rows(rows: slice) -> Floats:
            eta = np.dot(vector.reshape(count, -1).astype(np.float32), x32[rows].T)
            if count > 1:
                eta -= np.einsum("kn,kn->n", means[:, rows], eta)
            return np.dot(eta * (weighted_means[:, rows] if count > 1 else curvatures[rows]), x32[rows])

        return (map_reduce(multiply_rows, tasks) + np.dot(deviations, vector.reshape(count, -1)) * l2).ravel()

    def apply_preconditioner(vector: Floats) -> Floats:
        rhs = vector.reshape(count, -1)
        rhs = rhs + rhs.sum(axis=0) if count > 1 else rhs  # multiplies by the inverse of `deviations`
        return (rhs / diagonal if factor is None else lapack.spotrs(factor, rhs.T)[0].T.astype(float)).ravel()

    def compute_gram(rows: slice) -> Floats:
        return np.dot((scaled := x32[rows] * np.sqrt(curvatures[rows, None])).T, scaled)

    for _ in range(_MAX_EVALUATIONS):
        z, labels, row_weights = (x, y, weights) if is_float64 else (x32, y32, weights32)
        eta, shrinkage = np.dot((trial := coef + step).astype(z.dtype), z.T), np.dot(deviations, trial) * l2
        losses, scores, _curvatures = family.compute_derivatives(eta[0] if count == 1 else eta.T, labels)
        loss = float(np.dot(losses, row_weights))
        if not (value := loss + np.vdot(shrinkage, trial) / 2) <= objective * (1 + 1e-5):  # float32 rounding
            step = step / 3
            continue
        coef, objective, gradient = trial, value, shrinkage - np.dot(scores.T * row_weights, z)
        violation = np.abs(gradient * invert_positive(scales)).max() / loss
        if is_float64 and violation <= _TOLERANCE:
            return coef
        weighted_means = (means := (indicators - scores.T).astype(np.float32, copy=False)) * weights32
        curvatures = (weighted_means * (1 - means)).sum(axis=0) / float(deviations.trace())
        diagonal = curvatures.sum() * scales**2 + l2
        if product_count + 1 >= factor_cost:
            gram = map_reduce(compute_gram, tasks)
            np.fill_diagonal(gram, gram.diagonal() * (1 + 1e-5) + l2)  # positive definite despite rounding
            factor, product_count = lapack.spotrf(gram.T, overwrite_a=True)[0], 0
        max_residual = min(max(violation**0.5 / 2, _TOLERANCE / violation / 3), 0.3)
        iterates = iterate_conjugate_gradients(multiply_hessian, -gradient.ravel(), apply_preconditioner)
        for solution, _residuals, residual in islice(iterates, _MAX_CG_STEPS):
            step, product_count = solution.reshape(count, -1), product_count + (residual != 1)
            if residual <= max_residual:
                break
        else:
            return None
        step = step * (1 - np.vdot(step, gradient) / objective / 2)  # far from the optimum a Newton step is too short
        is_float64 |= violation < 3e-4
    return None
