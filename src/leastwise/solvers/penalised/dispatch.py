"""The choice of solver for a penalised least-squares problem."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from leastwise.errors import LeastwiseError
from leastwise.solvers.arrays import Floats
from leastwise.solvers.penalised.elastic_net import Penalty, SolutionPath, solve_elastic_net, take_submatrix
from leastwise.solvers.penalised.hessian import InverseHessian
from leastwise.solvers.penalised.matrix_free import refine_ridge_solutions
from leastwise.solvers.penalised.problems import CentredProblem, GramProblem
from leastwise.solvers.penalised.ridge import invert_kernels, solve_ridge, solve_ridge_wide
from leastwise.solvers.penalised.working_set import solve_elastic_net_wide

MAX_NARROW_COLUMNS = 500  # up to this width the Gram matrix is used, whatever the number of rows
_MIN_ITERATIVE_PENALTY = 1e-9  # relative to the largest variance; a smaller one does not bound the condition number


def solve_path(
    problem: GramProblem | CentredProblem, penalty: Penalty, alphas: ArrayLike, start: Floats | None = None
) -> SolutionPath:
    """Return the verified minimiser for each of the decreasing `alphas`."""
    is_ridge = not penalty.l1.any() and penalty.l2[problem.scale > 0].all()
    if isinstance(problem, GramProblem):
        if is_ridge:
            return solve_ridge(problem.gram, problem.xty, penalty.l2, alphas)
        return solve_elastic_net(problem.gram, problem.xty, penalty, alphas, start)
    if is_ridge:
        return solve_ridge_wide(problem, penalty.l2, alphas)
    return solve_elastic_net_wide(problem, penalty, alphas, start)


def solve_well_conditioned(problem: CentredProblem, l1: float, l2: float) -> Floats | None:
    """Minimise RSS/2n + l1 Σ|b| + l2 Σb²/2, without the degrees of freedom or any refinement against the rows.

    Return None if rounding error could affect the coefficients.
    """
    columns = problem.columns
    row_count, column_count = columns.matrix.shape
    penalty = Penalty(np.full(column_count, l1), np.full(column_count, l2))
    is_narrow, is_tall = column_count <= MAX_NARROW_COLUMNS, row_count > column_count
    if l1 and (is_narrow or (is_tall and columns.is_dense)):
        coef = solve_elastic_net(columns.gram, problem.xty, penalty, 1.0).coefs[0]
        active = np.flatnonzero(coef)
        return coef if InverseHessian.from_cholesky(take_submatrix(columns.gram, active), penalty.l2[active]) else None
    if l1:
        return solve_elastic_net_wide(problem, penalty, 1.0).coefs[0]
    if is_narrow or columns.is_dense:
        if is_tall:
            inverse = InverseHessian.from_cholesky(columns.gram, penalty.l2)
            return None if inverse is None else inverse.solve(problem.xty)
        inverses = invert_kernels(problem, columns.kernel, np.array([l2]))
        return None if inverses is None else columns.tdot(inverses[0][0])
    if l2 > _MIN_ITERATIVE_PENALTY * problem.scale.max() ** 2:
        with suppress(LeastwiseError):  # conjugate gradients did not converge
            return refine_ridge_solutions(problem, penalty.l2, np.ones(1), np.zeros((1, column_count))).coefs[0]
    return None
