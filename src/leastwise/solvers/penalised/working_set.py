"""The exact elastic net on wide or sparse data: solve on a working set, then check the other columns' KKT conditions.

A pass over the whole matrix is the main cost, so alphas are solved in batches, each checked with one product.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from leastwise.solvers.arrays import Floats, Indices, invert_positive
from leastwise.solvers.penalised.centring import CentredMatrix
from leastwise.solvers.penalised.elastic_net import (
    ActiveSetSolver,
    Penalty,
    SolutionPath,
    certify_solutions,
    compute_max_alpha,
    compute_max_violations,
)
from leastwise.solvers.penalised.matrix_free import TOLERANCE, solve_matrix_free
from leastwise.solvers.penalised.problems import CentredProblem

_BATCH_SIZE = 16  # alphas solved between two passes over the whole matrix; half as many after a failure
_MIN_CANDIDATES, _MAX_BASE_CANDIDATES = 100, 300
_MAX_FAILURES = 10  # then the working set only grows, so it cannot cycle
_MAX_FALLBACK_GRAM_SIZE = 5000

type _Screen = tuple[CentredMatrix, Floats]  # the columns, and a bound on each one's error in Z'r for a unit vector r


class _WorkingSet:
    """Some columns and their Gram matrix. A column keeps its slot, which keeps the Cholesky factor valid."""

    def __init__(self, columns: CentredMatrix) -> None:
        self.indices: Indices = np.empty(0, dtype=np.intp)  # of the column in each slot
        self._columns, self.gram, self._dense = columns, np.empty((0, 0)), np.empty((0, 0))

    def include_columns(self, indices: Indices) -> CentredMatrix:
        """Write the new `indices` to the slots of other columns, or to new slots. Return the columns of all slots."""
        columns, old_size = self._columns, len(self.indices)
        new, free = np.setdiff1d(indices, self.indices, True), np.flatnonzero(~np.isin(self.indices, indices, True))
        size, added = max(old_size, len(indices)), columns.take(new)
        slots = np.append(free, np.arange(old_size, size))[: len(new)]
        self.indices = np.resize(self.indices, size)
        self.indices[slots] = new
        if size > len(self.gram) or not old_size:
            gram, dense, capacity = self.gram, self._dense, min(max(2 * size, 600), len(columns.std))
            self.gram, self.solver = np.empty((capacity, capacity)), ActiveSetSolver(capacity)
            self._dense = np.empty((capacity, len(columns.sqrt_weights) * added.is_dense))
            self.gram[:old_size, :old_size] = gram[:old_size, :old_size]
            self._dense[:old_size, : dense.shape[1]] = dense[:old_size]
        weights = columns.sqrt_weights[:, None] ** 2
        if added.is_dense:
            self._dense[slots] = added.matrix.T
            block = CentredMatrix(self._dense[:size].T, np.zeros(size), columns.sqrt_weights, columns.std[self.indices])
            cross = (added.matrix * weights).T @ block.matrix
        else:
            block = columns.take(self.indices)
            cross = (added.matrix.multiply(weights).T @ block.matrix).toarray() - np.outer(added.offset, block.offset)
        self.gram[slots, :size], self.gram[:size, slots] = cross, cross.T
        return block


def solve_elastic_net_wide(
    problem: CentredProblem, penalty: Penalty, alphas: ArrayLike, start: Floats | None = None
) -> SolutionPath:
    """Solve for each alpha in turn, large to small, without a p × p matrix."""
    warm_up = _build_warm_up(problem, penalty, np.ravel(alphas)[0]) if start is None else np.empty(0)
    alphas = np.append(warm_up, alphas)
    columns, target, std = problem.columns, problem.target, problem.scale
    coefs, violations = np.zeros((len(alphas), len(std))), np.zeros(len(alphas))
    coef = np.where(std > 0, 0.0 if start is None else start, 0.0)
    abs_gradient = np.abs(problem.xty if start is None else columns.tdot(problem.compute_residuals(coef)))
    working_set, max_gram_size = _WorkingSet(columns), _choose_max_gram_size(columns, penalty)
    screen = _build_screen(problem, may_round=len(alphas) > 2 * _BATCH_SIZE)
    retained, solved_count, failure_count, batch_size = coef != 0, 0, 0, _BATCH_SIZE
    base_count = min(max(len(std) // 40, len(target) // 2, _MIN_CANDIDATES), _MAX_BASE_CANDIDATES)
    while solved_count < len(alphas):
        candidate_count = max(base_count, int(np.count_nonzero(coef)) * 3 // 4)
        size = np.count_nonzero(retained) + candidate_count
        use_gram, can_factor = size <= max_gram_size, size <= _MAX_FALLBACK_GRAM_SIZE
        is_warm_up = solved_count < len(warm_up)
        batch = alphas[solved_count : solved_count + (batch_size if use_gram and not is_warm_up else 1)]
        indices = _select_working_set(retained, abs_gradient - batch[-1] * penalty.l1, std, candidate_count)
        if use_gram:
            block, indices = working_set.include_columns(indices), working_set.indices
            gram, xty = working_set.gram, problem.xty[indices]
            solved = working_set.solver.minimise(gram, xty, penalty.take(indices), batch, coef[indices], indices)
        else:
            block, initial, max_iterations = columns.take(indices), coef[indices], 20 if can_factor else 500
            if solved_count > 1 and not failure_count:
                initial = _extrapolate_path(coefs[:solved_count][-2:, indices], alphas[: solved_count + 1])
            solved = solve_matrix_free(block, target, penalty.take(indices), batch[0], initial, max_iterations)[None]

        gradients, inner_violation, outer_violation = _check_kkt(
            problem, penalty, batch, indices, block, solved, screen
        )
        if not use_gram and can_factor and inner_violation[0] > 10 * TOLERANCE:  # too ill-conditioned for iteration
            max_gram_size = _MAX_FALLBACK_GRAM_SIZE
            continue
        accepted_count = 1 if is_warm_up else int(np.argmax(np.append(~(outer_violation <= TOLERANCE), True)))
        accepted = slice(solved_count, solved_count + accepted_count)
        coefs[accepted, indices] = solved[:accepted_count]
        violations[accepted] = np.maximum(inner_violation, outer_violation)[:accepted_count]
        solved_count, failure_count = accepted.stop, 0 if accepted_count else failure_count + 1

        latest, coef, retained = min(accepted_count, len(batch) - 1), np.zeros(len(std)), np.zeros(len(std), bool)
        coef[indices] = solved[latest]
        retained[indices] = solved[latest:].any(axis=0) | (failure_count > _MAX_FAILURES)
        abs_gradient = gradients[-1] + (gradients[-1] - gradients[len(batch) // 2]) / 2  # extrapolated
        if accepted_count < len(batch):
            abs_gradient, batch_size = gradients[latest:].max(axis=0), _BATCH_SIZE // 2
        if failure_count > 1:  # the bound cannot clear a duplicate of an active column
            screen = _build_screen(problem, may_round=False)
    return certify_solutions(coefs[len(warm_up) :], violations[len(warm_up) :])


def _build_warm_up(problem: CentredProblem, penalty: Penalty, alpha: float) -> Floats:
    """Return alphas above `alpha`, whose inexact solutions keep a working set of wide data from interpolating."""
    alphas = compute_max_alpha(problem.xty, penalty.l1) * 0.6 ** np.arange(1, 40)
    return alphas[(alphas > alpha) & (len(problem.xty) > problem.row_count)]


def _build_screen(problem: CentredProblem, may_round: bool) -> _Screen:
    """Round dense columns to float32, which halves the time of a pass, unless they would lose too many digits."""
    columns, norms = problem.columns, np.hypot(problem.scale, problem.columns.offset)
    errors = (len(problem.target) + 4) * 2.0**-23 * norms * (problem.scale > 0)
    sizes = np.append(norms[norms > 0], problem.y_mean_square**0.5)
    is_accurate = 1e-9 < sizes.min() <= sizes.max() < 1e9 and np.mean(errors > 1e-3 * columns.std) < 0.05
    if not (may_round and columns.is_dense and is_accurate):
        return columns, np.zeros(len(errors))
    return replace(columns, matrix=columns.matrix.astype(np.float32)), errors


def _check_kkt(
    problem: CentredProblem,
    penalty: Penalty,
    alphas: Floats,
    indices: Indices,
    block: CentredMatrix,
    coefs: Floats,
    screen: _Screen,
) -> tuple[Floats, Floats, Floats]:
    """Check `coefs` of the working set `block`, whose columns are at `indices`, in one pass over the whole matrix.

    Return the absolute gradients, shape (alphas, p), each alpha's largest relative KKT violation inside the working
    set, and an upper bound on that outside it.
    """
    (columns, errors), residuals = screen, problem.target - block.dot(coefs)
    gradients, errors = np.abs(columns.tdot(residuals)), errors * np.linalg.norm(residuals, axis=1).max()
    is_safe = gradients.max(axis=0) + errors <= alphas.min() * penalty.l1
    is_safe[indices] = True
    suspects, scale = np.flatnonzero(~is_safe), problem.gradient_scale
    excess = gradients.take(suspects, axis=1) + errors[suspects] - np.outer(alphas, penalty.l1[suspects])
    outer = (excess / problem.scale[suspects]).max(axis=1, initial=0.0) * invert_positive(
        scale + abs(coefs) @ block.std
    )
    inner = compute_max_violations(block.tdot(residuals), coefs, penalty.take(indices), alphas, block.std, scale)
    return gradients, inner, outer


def _choose_max_gram_size(columns: CentredMatrix, penalty: Penalty) -> int:
    """Return the working set size above which iterating on the columns is faster than factoring their Gram matrix."""
    if penalty.l2.any() or not columns.is_dense:
        return 1000
    return max(1000, 2 * len(columns.sqrt_weights))


def _select_working_set(retained: np.ndarray, violations: Floats, std: Floats, candidate_count: int) -> Indices:
    """Return the sorted indices of the `retained` columns and the `candidate_count` largest other `violations`."""
    bits = (violations * invert_positive(std)).view(np.int64)
    priority = (bits >> 29 << 29).view(np.float64)  # at the precision of float32, so that duplicates tie
    others = np.flatnonzero(~retained & (std > 0))
    if len(others) > candidate_count:
        threshold = np.partition(priority[others], -candidate_count)[-candidate_count]
        above, tied = others[priority[others] > threshold], others[priority[others] == threshold]
        others = np.concatenate([above, tied[: candidate_count - len(above)]])
    return np.sort(np.concatenate([np.flatnonzero(retained), others]))


def _extrapolate_path(last_two: Floats, alphas: Floats) -> Floats:
    """Extrapolate the path linearly to the last of `alphas`. A coefficient that would change sign becomes zero."""
    earlier, latest = last_two
    alpha_step = alphas[-2] - alphas[-3]
    coef = latest + (latest - earlier) * (np.clip((alphas[-1] - alphas[-2]) / alpha_step, 0, 1) if alpha_step else 0)
    return np.where(coef * latest > 0, coef, 0.0)
