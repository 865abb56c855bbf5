"""The quantile regression of rows in memory: Frisch-Newton interior point steps, then simplex pivots to a vertex.

`z` has shape (n, p), and columns of similar scale. `weights` are positive row weights.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from leastwise.errors import LeastwiseError

_MAX_ITERATIONS = 60
_STEP_FRACTION = 0.9995  # of the distance to the boundary
_SIGNS = np.array([[1.0], [-1.0]])
_MIN_PIVOT = 1e-11
_RESPONSE_PERTURBATION = 1e-11  # relative to the response's scale; it breaks ties, on which pivots would cycle
_COST_PERTURBATION = 1e-10  # relative to the total weight; it selects one of several optimal vertices


@dataclass(frozen=True, eq=False)
class Vertex:
    coef: np.ndarray
    is_unique: bool


def solve_interior_point(
    z: np.ndarray, y: np.ndarray, weights: np.ndarray, quantile: float, tolerance: float, min_gap: float
) -> np.ndarray:
    """Return coefficients whose duality gap per unit weight is `tolerance` of a typical residual, or else `min_gap`.

    The dual maximises y'a subject to Z'a = (1 - quantile) Z'w and 0 <= a <= w. Steps are Mehrotra's. `slacks` are the
    distances of a from its bounds, and `parts` the negative and positive parts of the residuals, each of shape (2, n).
    """
    columns, coef, total_weight = np.ascontiguousarray(z.T), np.zeros(z.shape[1]), weights.sum()
    slacks = np.array([[1 - quantile], [quantile]]) * weights
    parts = np.maximum(-_SIGNS * y, 0) + (np.dot(weights, np.abs(y)) / total_weight + min_gap)
    for _ in range(_MAX_ITERATIONS):
        gap, magnitudes = np.vdot(slacks, parts), np.sort(np.abs(parts[1, :101] - parts[0, :101]))
        if gap <= max(tolerance * magnitudes[len(magnitudes) // 2], min_gap) * total_weight:
            break
        ratios = parts / slacks
        scaling = 1 / (ratios[0] + ratios[1])
        factor, info = lapack.dpotrf(np.dot(columns * scaling, columns.T))
        if info:
            break
        targets = -parts
        for is_corrector in (False, True):
            right_side = targets[0] - targets[1]
            step = lapack.dpotrs(factor, np.dot(columns, scaling * right_side))[0]
            slack_steps = _SIGNS * (scaling * (right_side - np.dot(step, columns)))
            part_steps = targets - ratios * slack_steps
            slack_size = _STEP_FRACTION / max(-(slack_steps / slacks).min(), _STEP_FRACTION)
            size = _STEP_FRACTION / max(-(part_steps / parts).min(), _STEP_FRACTION)
            new_slacks, new_parts = slacks + slack_size * slack_steps, parts + size * part_steps
            if not is_corrector:
                barrier = (np.vdot(new_slacks, new_parts) / gap) ** 3 * gap / (2 * total_weight) * weights
                targets += (barrier - slack_steps * part_steps) / slacks
        coef, slacks, parts = coef + size * step, new_slacks, new_parts
    return coef


def select_independent_rows(z: np.ndarray, preferences: np.ndarray) -> np.ndarray | None:
    """Return the indices of p independent rows, or None. `preferences` are positive, within a factor of 1e9."""
    row_count, width = z.shape
    if row_count < width:
        return None
    scales = preferences / np.maximum(np.sqrt(np.einsum("ij,ij->i", z, z)), 1e-100)
    factor, pivots, _ = lapack.dgetrf(z * scales[:, None])
    order = np.arange(row_count)
    for index, pivot in enumerate(pivots):
        order[index], order[pivot] = order[pivot], order[index]
    selected = order[:width]
    return selected if (np.abs(factor.diagonal()) > _MIN_PIVOT * preferences[selected]).all() else None


def solve_vertex(
    z: np.ndarray, y: np.ndarray, weights: np.ndarray, quantile: float, start: np.ndarray, y_scale: float
) -> Vertex | None:
    """Return an optimal vertex, or None if `z` lacks full rank. `y_scale` is the typical magnitude of `y`.

    Of several optima it is the one that minimises a fixed linear function, which mainly weights the first column.
    """
    residuals = y - np.dot(z, start)
    residuals -= np.dot(z, solve_interior_point(z, residuals, weights, quantile, 1e-5, 1e-9 * y_scale))
    basis = select_independent_rows(z, 1 / np.clip(np.abs(residuals) / y_scale, 1e-8, 1))
    if basis is None:
        return None
    generator = np.random.default_rng(0)
    cost = np.append(1, generator.uniform(0.005, 0.01, z.shape[1] - 1) / z.shape[1] ** 0.5)
    cost *= _COST_PERTURBATION * weights.sum() * min(1, 1e3 * quantile, 1e3 * (1 - quantile))
    residuals += _RESPONSE_PERTURBATION * y_scale * generator.uniform(-1, 1, len(y))
    residuals -= np.dot(z, np.linalg.solve(z[basis], residuals[basis]))
    solutions = []
    for sign in (1, -1):
        _pivot_to_optimum(z, residuals, weights, quantile, basis, sign * cost)
        solutions.append(np.linalg.solve(z[basis], y[basis]))
    return Vertex(solutions[0], bool(np.abs(np.dot(z, solutions[1] - solutions[0])).max() <= 1e-8 * y_scale))


def _pivot_to_optimum(
    z: np.ndarray, residuals: np.ndarray, weights: np.ndarray, quantile: float, basis: np.ndarray, cost: np.ndarray
) -> None:
    """Update the interpolated rows `basis` and the `residuals` until the dual solution is within its bounds."""
    gradient_error = 4e-16 * np.dot(weights, np.abs(z))
    for _ in range(1000 + 200 * len(basis)):
        inverse, is_below = np.linalg.inv(z[basis]), residuals < 0
        scores = weights * (quantile - is_below)
        scores[basis] = residuals[basis] = 0
        duals = np.dot(cost - np.dot(scores, z), inverse)
        excess = np.maximum(duals - quantile * weights[basis], (quantile - 1) * weights[basis] - duals)
        violations = excess - np.dot(gradient_error, np.abs(inverse))
        if violations.max() <= 0:
            return
        leaving = np.argmax(violations / np.linalg.norm(inverse, axis=0))
        rates = np.dot(z, inverse[:, leaving]) * -np.sign(duals[leaving])  # of the fitted values along the edge
        rates[np.abs(rates) < 1e-11] = rates[np.delete(basis, leaving)] = 0
        is_crossing = np.where(is_below, rates < 0, rates > 0)
        is_crossing[basis] = False
        if not len(crossing := np.flatnonzero(is_crossing)):
            break
        # The loss falls along the edge until the rows that have changed sign cancel its slope.
        crossing = crossing[np.argsort(residuals[crossing] / rates[crossing])]
        slopes = np.cumsum(weights[crossing] * np.abs(rates[crossing]))
        entering = crossing[min(int(np.searchsorted(slopes, violations[leaving])), len(crossing) - 1)]
        residuals -= residuals[entering] / rates[entering] * rates
        basis[leaving] = entering
    raise LeastwiseError("The quantile fit did not reach a verified optimum. Remove nearly collinear terms.")
