"""Solvers that use only products with Z: conjugate gradients and Lanczos for ridge, and Newton steps for the lasso."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from leastwise.data.threads import single_threaded_blas, split_range
from leastwise.solvers.arrays import Floats, invert_positive
from leastwise.solvers.line_search import halve_step
from leastwise.solvers.linear.conjugate_gradients import iterate_conjugate_gradients
from leastwise.solvers.penalised.centring import CentredMatrix, get_sparse_arrays
from leastwise.solvers.penalised.elastic_net import (
    Penalty,
    SolutionPath,
    certify_solutions,
    compute_gradient_scale,
    compute_max_violations,
)
from leastwise.solvers.penalised.hessian import decompose_psd
from leastwise.solvers.penalised.problems import CentredProblem
lazy from leastwise.solvers.penalised.kernels import run_sweeps

TOLERANCE = 1e-12  # on the relative KKT violation
_MAX_STEPS, _MAX_LANCZOS_STEPS, _MAX_INNER_STEPS = 5000, 300, 200
_MAX_RESTARTS = 6
_CHECK_INTERVAL = 4  # steps
_MAX_VARIANCE_RATIO = 10  # of the largest column to the median; above it, diagonal scaling speeds convergence
_SWEEP_COUNT = 5
_KKT_BATCH_SIZE = 25  # alphas checked in one product


def refine_ridge_solutions(problem: CentredProblem, l2: Floats, alphas: Floats, coefs: Floats) -> SolutionPath:
    """Refine in place the rows of `coefs`, shape (alphas, p), that violate the KKT conditions of ridge regression."""
    penalty, violations = Penalty(np.zeros(len(l2)), l2), np.full(len(alphas), np.inf)

    def update_violations(rows: slice) -> None:
        descent = problem.columns.tdot(problem.compute_residuals(coefs[rows]))
        scales = problem.scale, problem.gradient_scale
        violations[rows] = compute_max_violations(descent, coefs[rows], penalty, alphas[rows], *scales)

    for rows in split_range(len(alphas), _KKT_BATCH_SIZE) if coefs.any() else ():
        update_violations(rows)
    for restart in range(_MAX_RESTARTS):
        for i in np.flatnonzero(~(violations <= TOLERANCE)):
            coefs[i] += _compute_ridge_step(problem, l2, alphas[i], coefs[i], restart > 0)
            update_violations(slice(i, i + 1))
    return certify_solutions(coefs, violations)


@single_threaded_blas()
def _compute_ridge_step(problem: CentredProblem, l2: Floats, alpha: float, coef: Floats, is_restart: bool) -> Floats:
    """Return the step from `coef` that one run of conjugate gradients finds.

    Scaling by `l2` keeps the coefficients in the row space of Z, so it is used first unless the columns' variances
    differ widely. At alpha = 0 only that gives the minimum norm.
    """
    columns, inverse_l2, inverse_std = problem.columns, invert_positive(l2), invert_positive(problem.scale)
    if not len(variances := (columns.std**2 * inverse_l2)[columns.std > 0]):
        return -coef
    is_balanced = variances.max() <= _MAX_VARIANCE_RATIO * np.median(variances)
    uses_l2 = not alpha or (not is_restart and (is_balanced or not coef.any()))
    max_steps = _MAX_LANCZOS_STEPS if alpha and uses_l2 and not is_balanced else _MAX_STEPS
    rhs = columns.tdot(problem.compute_residuals(coef)) - alpha * l2 * coef if coef.any() else problem.xty
    iterates = _iterate_ridge_solutions(columns, alpha * l2, rhs, inverse_l2 if uses_l2 else None)
    for step, residual, _ in islice(iterates, 0, max_steps, _CHECK_INTERVAL):
        scale = problem.gradient_scale + np.dot(np.abs(coef + step), columns.std)
        if np.abs(residual * inverse_std).max() <= TOLERANCE / 2 * scale:
            break
    return step


def _iterate_ridge_solutions(
    columns: CentredMatrix, l2: Floats, rhs: Floats, preconditioner: Floats | None = None
) -> Iterator[tuple[Floats, Floats, float]]:
    """Yield the iterates for (Z'Z + diag(l2)) x = `rhs`. The default `preconditioner` is the diagonal's inverse."""
    diagonal = columns.std**2 + l2
    preconditioner = (invert_positive(diagonal) if preconditioner is None else preconditioner) * (columns.std > 0)
    return iterate_conjugate_gradients(lambda v: columns.multiply_gram(v) + l2 * v, rhs, preconditioner, diagonal)


def solve_lanczos(problem: CentredProblem, scale: Floats, alphas: Floats) -> Floats:
    """Return approximate ridge coefficients for all alphas, from one Krylov space in which Z'Z is tridiagonal."""
    columns, vector = problem.columns, problem.xty * scale
    initial_norm = off_diagonal = np.linalg.norm(vector)
    max_steps = int(np.clip(8 * columns.matrix.size // max(len(scale), 1), 20, _MAX_LANCZOS_STEPS))  # O(data) memory
    basis = np.empty((max_steps, len(scale)))
    tridiagonal, steps, residual, pivot = np.zeros((len(basis) + 1, len(basis) + 1)), 0, 1.0, np.inf
    with single_threaded_blas():
        while steps < len(basis) and off_diagonal > 0 and residual > 0.01 * TOLERANCE:
            basis[steps] = vector / off_diagonal
            vector = scale * columns.multiply_gram(scale * basis[steps])
            if steps:
                vector -= off_diagonal * basis[steps - 1]
            tridiagonal[steps, steps] = basis[steps] @ vector
            vector -= tridiagonal[steps, steps] * basis[steps]
            pivot = tridiagonal[steps, steps] + alphas.min() - off_diagonal**2 / pivot
            tridiagonal[steps + 1, steps] = off_diagonal = np.linalg.norm(vector)
            residual = residual * off_diagonal / pivot if pivot > 0 else 0.0  # at the smallest alpha
            steps += 1
    values, vectors = decompose_psd(tridiagonal[:steps, :steps])
    return (initial_norm * vectors[:1].sum(axis=0) / (values + alphas[:, None])) @ vectors.T @ basis[:steps] * scale


def solve_matrix_free(
    columns: CentredMatrix, target: Floats, penalty: Penalty, alpha: float, start: Floats, max_iterations: int
) -> Floats:
    """Minimise over a result of `take`: coordinate descent finds the signs, and conjugate gradients converge."""
    if columns.is_dense:
        columns = replace(columns, matrix=np.asfortranarray(columns.matrix))
        edges = np.arange(len(start) + 1, dtype=np.uint64) * len(target)
        csc_arrays = columns.matrix.ravel(order="F"), np.empty(0, np.uint32), edges
    else:
        csc_arrays = get_sparse_arrays(columns.matrix)
    weights, l1, l2 = columns.sqrt_weights**2, alpha * penalty.l1, alpha * penalty.l2
    scale = compute_gradient_scale(columns.tdot(target), columns.std)
    columns = replace(columns, std=columns.std * ~_find_duplicates(columns, penalty))
    coef = np.where(columns.std > 0, start, 0.0)
    residual = target - columns.dot(coef)
    for _ in range(max_iterations):
        signs, weighted = np.sign(coef), residual * columns.sqrt_weights
        run_sweeps(*csc_arrays, columns.offset, columns.std, weights, l1, l2, coef, weighted, _SWEEP_COUNT)
        residual = target - columns.dot(coef)
        descent = columns.tdot(residual)
        (violation,) = compute_max_violations(descent, coef[None], penalty, np.array([alpha]), columns.std, scale)
        if violation <= TOLERANCE:
            break
        # While signs are still changing, an inexact Newton step is sufficient.
        reduction = max(0.1 * TOLERANCE / violation, 1e-6 if (signs == np.sign(coef)).all() else 0.03)
        active = np.flatnonzero(coef)
        coef[active], residual = _take_newton_step(
            columns.take(active), penalty.take(active), alpha, coef[active], residual, reduction
        )
    return coef


def _find_duplicates(columns: CentredMatrix, penalty: Penalty) -> np.ndarray:
    """Return the mask of lasso-penalised columns that duplicate an earlier one, hashed by two random projections."""
    is_duplicate = np.zeros(len(columns.std), dtype=bool)
    lasso = np.flatnonzero((penalty.l1 > 0) & (penalty.l2 == 0))
    if len(lasso):
        probes = np.random.default_rng(0).standard_normal((2, len(columns.sqrt_weights)))
        hashes = (np.abs(columns.tdot(probes))[:, lasso] / penalty.l1[lasso]).T
        order = np.argsort(hashes[:, 0])
        differs = (np.abs(np.diff(hashes[order], axis=0)) > 1e-12 * hashes[order[1:]]).any(axis=1)
        is_duplicate[lasso] = True
        is_duplicate[np.minimum.reduceat(lasso[order], np.flatnonzero(np.r_[True, differs]))] = False
    return is_duplicate


def _take_newton_step(
    columns: CentredMatrix, penalty: Penalty, alpha: float, coef: Floats, residual: Floats, reduction: float
) -> tuple[Floats, Floats]:
    """Take a projected Newton step with fixed signs and step halving. Return the coefficients and the residuals."""
    descent = columns.tdot(residual) - alpha * (penalty.l2 * coef + penalty.l1 * np.sign(coef))
    iterates = _iterate_ridge_solutions(columns, alpha * penalty.l2, descent)
    for step, _, relative_norm in islice(iterates, _MAX_INNER_STEPS):  # noqa: B007
        if relative_norm <= reduction:
            break

    def compute_changes(fraction: float) -> tuple[Floats, Floats]:
        change = np.where(((coef + fraction * step) * coef < 0) & (penalty.l1 > 0), -coef, fraction * step)
        return change, columns.dot(change)

    def is_decrease(_: float, changes: tuple[Floats, Floats]) -> bool:
        """Near the optimum a difference of objectives is only rounding error, so the decrease is computed directly."""
        change, fitted_change = changes
        return bool(descent @ change >= (fitted_change @ fitted_change + alpha * penalty.l2 @ change**2) / 2)

    if not (accepted := halve_step(compute_changes, is_decrease, 20)):
        return coef, residual
    return coef + accepted[1][0], residual - accepted[1][1]
