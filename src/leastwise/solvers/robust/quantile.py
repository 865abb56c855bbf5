"""Exact quantile regression on any number of rows, by the preprocessing of Portnoy and Koenker (1997).

A sample and a few quasi-Newton passes locate the optimum. The rows far above it and far below it are then averaged
into two pseudo-rows. The reduced problem has the same optimum if none of those rows changes sign. A pass tests that.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.solvers.robust.linear_program import Vertex, solve_interior_point, solve_vertex
from leastwise.solvers.robust.problem import (
    RobustProblem,
    RowMetric,
    RowSelection,
    WeightedRows,
    compute_weighted_quantiles,
    update_inverse_hessian,
)

_MAX_NEWTON_PASSES = 12
_BAND_ROWS_PER_GRADIENT = 16  # the norm of the whitened gradient is about the number of rows on the wrong side
_BAND_ROWS_PER_COLUMN = 100
_BAND_GROWTH = 3


@dataclass(frozen=True, eq=False)
class _Band:
    """The rows nearest to the hyperplane `coef`, and the sums of the others."""

    selection: RowSelection
    sums: np.ndarray  # of w z, w y and w, for the rows below and those above; shape (2, p + 2)
    coef: np.ndarray

    def merge(self, other: _Band) -> _Band:
        selection, omitted = self.selection.merge_with_omitted(other.selection)
        sums = _sum_by_sign(omitted, omitted.compute_residuals(self.coef), omitted.weights)
        return _Band(selection, self.sums + other.sums + sums, self.coef)


def solve_quantile(problem: RobustProblem, quantile: float) -> Vertex:
    """Return the verified optimum, on the basis and for the centred response."""
    sample, metric, tolerance = problem.sample, problem.metric, problem.zero_tolerance
    whitening, z = metric.whitening, sample.z.dot(metric.whitening)
    if problem.is_fully_sampled:
        vertex = solve_vertex(z, sample.y, sample.weights, quantile, np.zeros(len(whitening)), problem.y_scale)
        return _unwhiten_vertex(vertex, whitening)
    start = solve_interior_point(z, sample.y, sample.weights, quantile, 1e-3, tolerance)
    inverse_hessian = _estimate_inverse_hessian(z, sample.y - np.dot(z, start), sample.weights, quantile, tolerance)
    start, capacity = _refine_start(problem, quantile, start, inverse_hessian)
    while True:
        coef = whitening @ start
        band = problem.reduce(partial(_select_band, metric, coef, tolerance, capacity))
        rows, sums = band.selection.rows, band.sums[band.sums[:, -1] > 0]
        means = sums[:, :-1] / sums[:, -1:]
        z = np.vstack([rows.z.dot(whitening), means[:, :-1] @ whitening])
        y, weights = np.append(rows.y, means[:, -1]), np.append(rows.weights, sums[:, -1])
        vertex, cutoff = solve_vertex(z, y, weights, quantile, start, problem.y_scale), band.selection.cutoff
        if np.isinf(cutoff):
            return _unwhiten_vertex(vertex, whitening)
        if vertex is not None:
            count_changes = partial(_count_sign_changes, metric, coef, whitening @ vertex.coef, tolerance, cutoff)
            if not (change_count := problem.reduce(count_changes)):
                return _unwhiten_vertex(vertex, whitening)
            start = vertex.coef if change_count < capacity / 4 else start
        capacity *= _BAND_GROWTH


def _unwhiten_vertex(vertex: Vertex | None, whitening: np.ndarray) -> Vertex:
    if vertex is None:
        raise LeastwiseError("The columns are too collinear for a quantile fit. Remove some terms.")
    return Vertex(whitening @ vertex.coef, vertex.is_unique)


def _estimate_inverse_hessian(
    z: np.ndarray, residuals: np.ndarray, weights: np.ndarray, quantile: float, tolerance: float
) -> np.ndarray:
    """Return a kernel estimate, shrunk towards that of identically distributed errors."""
    share = 0.6 * min(quantile, 1 - quantile)
    low, high = compute_weighted_quantiles(residuals, weights, np.array([quantile - share, quantile + share]))
    is_near = (residuals >= low) & (residuals <= high)
    gram = np.dot(z[is_near].T * weights[is_near], z[is_near])
    shrinkage = 1 / (1 + is_near.sum() / (10 * len(gram)))
    hessian = (1 - shrinkage) * gram + shrinkage * 2 * share * weights.sum() * np.eye(len(gram))
    return np.asarray(np.linalg.inv(hessian) * max(high - low, tolerance))


def _refine_start(
    problem: RobustProblem, quantile: float, coef: np.ndarray, inverse_hessian: np.ndarray
) -> tuple[np.ndarray, int]:
    """Take BFGS steps on all rows. Return the whitened coefficients, and the number of rows that the band needs."""
    whitening, capacity = problem.metric.whitening, max(problem.selection.capacity, _BAND_ROWS_PER_COLUMN * len(coef))
    rows_per_weight = problem.dataset.row_counts.used_count / problem.total_weight

    def evaluate_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = problem.reduce(partial(_sum_loss, quantile, whitening @ point))
        return value, gradient @ whitening

    def count_band_rows(gradient: np.ndarray) -> int:
        return int(_BAND_ROWS_PER_GRADIENT * np.linalg.norm(gradient) * rows_per_weight)

    loss, gradient = evaluate_loss(coef)
    for _ in range(_MAX_NEWTON_PASSES):
        if count_band_rows(gradient) <= capacity:
            break
        step = -inverse_hessian @ gradient
        new_loss, new_gradient = evaluate_loss(coef + step)
        inverse_hessian = update_inverse_hessian(inverse_hessian, step, new_gradient - gradient)
        if new_loss < loss:
            coef, loss, gradient = coef + step, new_loss, new_gradient
        else:
            inverse_hessian = inverse_hessian / 2
    return coef, min(max(capacity, count_band_rows(gradient)), 4 * capacity)


def _sum_loss(quantile: float, coef: np.ndarray, rows: WeightedRows) -> tuple[float, np.ndarray]:
    residuals = rows.compute_residuals(coef)
    scores = rows.weights * (quantile - (residuals < 0))
    return float(np.dot(scores, residuals)), -rows.z.tdot(scores)


def _compute_distances(metric: RowMetric, rows: WeightedRows, residuals: np.ndarray, tolerance: float) -> np.ndarray:
    """Return each row's distance from the hyperplane. The hash makes duplicates adjacent among tied rows."""
    return np.abs(residuals) / np.sqrt(metric.compute_squared_norms(rows.z)) + tolerance * metric.hash_rows(rows)


def _sum_by_sign(rows: WeightedRows, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sides = (weights * (residuals < 0), weights * (residuals >= 0))
    return np.array([[*rows.z.tdot(side), np.dot(side, rows.y), side.sum()] for side in sides])


def _select_band(metric: RowMetric, coef: np.ndarray, tolerance: float, capacity: int, rows: WeightedRows) -> _Band:
    residuals = rows.compute_residuals(coef)
    selection, is_omitted = RowSelection.from_priorities(
        rows, _compute_distances(metric, rows, residuals, tolerance), capacity
    )
    return _Band(selection, _sum_by_sign(rows, residuals, rows.weights * is_omitted), coef)


def _count_sign_changes(
    metric: RowMetric, start: np.ndarray, coef: np.ndarray, tolerance: float, cutoff: float, rows: WeightedRows
) -> int:
    """Return the number of rows outside the band whose residual has one sign at `start` and another at `coef`."""
    before, after = rows.compute_residuals(start), rows.compute_residuals(coef)
    is_changed = np.where(before < 0, after > tolerance, after < -tolerance)
    is_changed |= (np.abs(before) <= tolerance) & (np.abs(after) > tolerance)  # rounding decided its side
    changed = np.flatnonzero(is_changed)
    distances = _compute_distances(metric, rows[changed], before[changed], tolerance)
    return int(np.count_nonzero(distances >= cutoff * (1 - 1e-6)))
