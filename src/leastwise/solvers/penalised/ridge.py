"""Ridge regression for many alphas from one decomposition, and the effective degrees of freedom of any penalised fit.

The objective is that of `elastic_net` with l1 = 0. The coefficients have no component in the null space of X, so
duplicate columns get equal coefficients for any alpha, and alpha = 0 gives the minimum-norm solution.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from leastwise.data.threads import map_reduce
from leastwise.errors import LeastwiseError, Option
from leastwise.solvers.arrays import EPSILON, Floats, build_selection_matrix, invert_positive
from leastwise.solvers.penalised.centring import CentredMatrix
from leastwise.solvers.penalised.elastic_net import (
    Penalty,
    SolutionPath,
    compute_gram_violations,
    solve_elastic_net,
    take_submatrix,
)
from leastwise.solvers.penalised.hessian import MIN_EIGENVALUE, InverseHessian, decompose_psd, project_onto_row_space
from leastwise.solvers.penalised.matrix_free import TOLERANCE, refine_ridge_solutions, solve_lanczos
from leastwise.solvers.penalised.problems import CentredProblem

_MAX_DENSE_SIZE = 2000  # the dimension of the largest dense square matrix that is formed from sparse data
_MAX_LOO_SIZE = 10_000
_MAX_CHOLESKY_ALPHAS = 5  # for more, one eigendecomposition is faster
_MAX_KERNEL_ERROR_GROWTH = 1e7
_MIN_SINGULAR_RATIO = 1e-13  # to the largest singular value; implicit centring leaves rounding error below it
_MIN_ONE_MINUS_LEVERAGE = 1e-4
_MAX_BATCH_CELLS = 1 << 22


def solve_ridge(gram: Floats, xty: Floats, l2: Floats, alphas: ArrayLike) -> SolutionPath:
    """Solve ridge regression from a Gram matrix, with penalty `alpha * sum(l2 * b**2) / 2` for positive `l2`."""
    alphas, penalty = np.atleast_1d(np.asarray(alphas, dtype=float)), Penalty(np.zeros(len(l2)), l2)
    varying, coefs = np.flatnonzero(gram.diagonal() > 0), np.zeros((len(alphas), len(l2)))
    block = take_submatrix(gram, varying)
    if len(alphas) == 1 and (inverse := InverseHessian.from_cholesky(block, alphas[0] * l2[varying])):
        coefs[0, varying] = inverse.solve(xty[varying])
    else:
        singular, right, projected = _compute_svd(block, xty[varying], np.sqrt(l2[varying]))
        coefs[:, varying] = (projected * singular / (singular**2 + alphas[:, None])) @ right
    violations = compute_gram_violations(gram, xty, penalty, alphas, coefs)
    for i in np.flatnonzero(~(violations <= TOLERANCE)):
        refined = solve_elastic_net(gram, xty, penalty, alphas[i], coefs[i])
        coefs[i], violations[i] = refined.coefs[0], refined.kkt_violations[0]
        projected = project_onto_row_space(gram, l2, refined.coefs)  # the active set may omit a duplicate column
        if (violation := compute_gram_violations(gram, xty, penalty, alphas[[i]], projected)[0]) <= TOLERANCE:
            coefs[i], violations[i] = projected[0], violation
    return SolutionPath(coefs, violations)


def _compute_svd(gram: Floats, xty: Floats, scale: Floats) -> tuple[Floats, Floats, Floats]:
    """Return S, V' / scale and U'y of the singular value decomposition of X / scale.

    Rank is decided on the correlation matrix, so it is scale-invariant. The columns are ordered by decreasing norm,
    which keeps the small singular values accurate when the scales differ widely.
    """
    std = np.sqrt(gram.diagonal())
    values, vectors = decompose_psd(gram / np.outer(std, std), MIN_EIGENVALUE)
    singular, right, ratio = np.sqrt(values), vectors.T, std / scale
    projected = right @ (xty / std) / singular
    if not len(ratio) or np.ptp(ratio) <= 8 * EPSILON * ratio[0]:
        return singular * ratio[:1], right / scale, projected
    order = np.argsort(-ratio, kind="stable")
    left, singular, right = np.linalg.svd((singular[:, None] * right * ratio)[:, order], full_matrices=False)
    return singular, right[:, np.argsort(order)] / scale, projected @ left


def solve_ridge_wide(problem: CentredProblem, l2: Floats, alphas: ArrayLike) -> SolutionPath:
    """Solve ridge regression on wide or sparse data. Every non-constant column needs a positive `l2`."""
    alphas, inverse_l2 = np.atleast_1d(np.asarray(alphas, dtype=float)), invert_positive(l2)
    if not _has_small_kernel(columns := problem.columns):
        coefs = solve_lanczos(problem, np.sqrt(inverse_l2), alphas) if len(alphas) > 1 else np.zeros((1, len(l2)))
        return refine_ridge_solutions(problem, l2, alphas, coefs)
    if inverses := invert_kernels(problem, kernel := columns.compute_kernel(inverse_l2), alphas):
        coefs = columns.tdot(inverses[0]) * inverse_l2
        df = len(kernel) - problem.intercept - alphas * inverses[1].sum(axis=1)
    else:
        values, vectors, right = _decompose_kernel(problem, kernel, inverse_l2, alphas)
        shifted = values + alphas[:, None]
        duals, df = problem.target @ vectors / shifted, np.sum(values / shifted, axis=1)
        coefs = columns.tdot(duals @ vectors.T) * inverse_l2 if right is None else duals @ right
    return replace(refine_ridge_solutions(problem, l2, alphas, coefs), degrees_of_freedom=df)


def _decompose_kernel(
    problem: CentredProblem, kernel: Floats, inverse_l2: Floats, alphas: Floats
) -> tuple[Floats, Floats, Floats | None]:
    """Return the positive eigenvalues of `kernel` and their vectors U, with U'Z / l2 if they come from the SVD of Z.

    The kernel squares the condition number, so a column of large norm rounds away the contribution of the others.
    """
    columns, (values, vectors) = problem.columns, decompose_psd(kernel)
    smallest = alphas.min() + (values[0] if len(values) >= max(len(kernel) - problem.intercept, 1) else 0)
    is_affordable = columns.is_dense or len(kernel) * len(inverse_l2) <= _MAX_BATCH_CELLS
    if values.max(initial=0) <= _MAX_KERNEL_ERROR_GROWTH * smallest or not is_affordable:
        return values, vectors, None
    scale = np.sqrt(inverse_l2)
    order = np.argsort(-columns.std * scale, kind="stable")  # as in `_compute_svd`
    right, singular, left = np.linalg.svd((columns.tdot(np.eye(len(kernel))) * scale).T[order], full_matrices=False)
    rank = np.count_nonzero(singular > _MIN_SINGULAR_RATIO * singular[0])
    return singular[:rank] ** 2, left[:rank].T, (right * singular)[np.argsort(order), :rank].T * scale


def invert_kernels(problem: CentredProblem, kernel: Floats, alphas: Floats) -> tuple[Floats, Floats] | None:
    """Return M @ target and the diagonal of M, both (alphas, n), for M = (kernel + alpha I)⁻¹ on centred vectors.

    The result is None if there are too many alphas for a Cholesky factor each, or if one is ill-conditioned.
    """
    if len(alphas) > _MAX_CHOLESKY_ALPHAS:
        return None
    (kernel, constant), duals, diagonals = deflate_kernel(problem, kernel), [], []
    for alpha in alphas:
        if not (inverse := InverseHessian.from_cholesky(kernel, np.full(len(kernel), alpha), _MAX_KERNEL_ERROR_GROWTH)):
            return None
        # Centring the root, not subtracting from the diagonal, keeps the entry of a dominant weight accurate.
        inverse.root.T[:] -= np.outer(np.dot(constant, inverse.root), constant)
        duals.append(inverse.solve(problem.target))
        diagonals.append(inverse.diagonal)
    return np.array(duals), np.array(diagonals)


def deflate_kernel(problem: CentredProblem, kernel: Floats) -> tuple[Floats, Floats]:
    """Return `kernel` with a typical eigenvalue along the direction that centring made singular, and that direction."""
    constant = problem.columns.sqrt_weights * problem.intercept
    return kernel + np.outer(kernel.diagonal().mean() * constant, constant), constant


def reduce_loo_residuals[Result](
    problem: CentredProblem, alphas: Floats, reducer: Callable[[slice, Floats], Result]
) -> Result:
    """Merge `reducer(rows, residuals)` over blocks of the leave-one-out ridge residuals, shape (alphas, rows).

    The penalty has unit `l2`, and the row weights must be positive.
    """
    columns, target, sqrt_weights = problem.columns, problem.target, problem.columns.sqrt_weights
    row_count, column_count = columns.matrix.shape
    if not columns.is_dense and min(row_count, column_count) > _MAX_LOO_SIZE:
        raise LeastwiseError(t"Leave-one-out needs at most {_MAX_LOO_SIZE:,} rows or columns. Use {Option('cv', 5)}.")
    if is_wide := row_count <= column_count:
        if inverses := invert_kernels(problem, columns.kernel, alphas):
            return reducer(slice(None), inverses[0] / inverses[1] / sqrt_weights)
        values, vectors, _ = _decompose_kernel(problem, columns.kernel, np.ones(column_count), alphas)
        projected = target @ vectors
    else:
        varying = np.flatnonzero(columns.std)
        gram = take_submatrix(columns.gram, varying)
        singular, right, projected = _compute_svd(gram, problem.xty[varying], np.ones(len(varying)))
        values, rotation = singular**2, np.zeros((len(singular), column_count))
        rotation[:, varying] = right / singular[:, None]
    # The fraction of each singular component that the fit retains, and the remainder.
    shrinkage, bias = values / (values + alphas[:, None]), alphas[:, None] / (values + alphas[:, None])

    def compute_ols_residuals(responses: Floats) -> Floats:
        responses = responses - np.outer(responses @ sqrt_weights * problem.intercept, sqrt_weights)
        if is_wide:
            return responses - responses @ vectors @ vectors.T
        return responses - columns.dot(columns.tdot(responses) @ rotation.T @ rotation)

    def reduce_block(rows: slice) -> Result:
        left = vectors[rows].T if is_wide else columns.take_rows(rows).dot(rotation)  # left singular vectors
        one_minus_leverage = 1 - problem.intercept * sqrt_weights[rows] ** 2 - np.dot(shrinkage, left**2)
        residuals = target[rows] - np.dot(shrinkage * projected, left)
        # Near a leverage of one both differences cancel. The row of the idempotent I - H of OLS gives them as sums.
        unstable = np.flatnonzero(one_minus_leverage[alphas.argmin()] < _MIN_ONE_MINUS_LEVERAGE)
        for start in range(0, len(unstable), batch_size := max(_MAX_BATCH_CELLS // (row_count + column_count), 1)):
            batch = unstable[start : start + batch_size]
            complement = build_selection_matrix(row_count, rows.start + batch).T
            complement = compute_ols_residuals(compute_ols_residuals(complement))  # twice, for orthogonality
            one_minus_leverage[:, batch] = np.sum(complement**2, axis=1) + bias @ left[:, batch] ** 2
            residuals[:, batch] = complement @ target + bias * projected @ left[:, batch]
        return reducer(rows, residuals / (one_minus_leverage * sqrt_weights[rows]))

    return map_reduce(reduce_block, columns.split_rows())


def compute_effective_df(columns: CentredMatrix, l2: Floats) -> float:
    """Return the trace of the hat matrix of the active `columns`, or NaN if both of their dimensions are too large."""
    if not l2.any():
        return float(len(l2))
    if _has_small_kernel(columns) and l2.all():
        values, _ = decompose_psd(columns.compute_kernel(1 / l2))
        return float(np.sum(values / (values + 1)))
    if columns.is_dense or len(l2) <= _MAX_DENSE_SIZE:
        return InverseHessian.from_gram(columns.gram, l2).degrees_of_freedom
    return np.nan


def _has_small_kernel(columns: CentredMatrix) -> bool:
    row_count, column_count = columns.matrix.shape
    return bool(row_count <= column_count and (columns.is_dense or row_count <= _MAX_DENSE_SIZE))
