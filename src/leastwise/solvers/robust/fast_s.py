"""The search for the S estimate's global minimum on a sample (Salibian-Barrera and Yohai 2006).

Candidates are reweighted together, and the worse ones are discarded after each step.
"""

from contextlib import suppress

import numpy as np

from leastwise.solvers.robust.bisquare import S_TUNING, compute_complements
from leastwise.solvers.robust.linear_program import select_independent_rows, solve_interior_point
from leastwise.solvers.robust.problem import RobustProblem, WeightedRows, compute_median

_MIN_ROWS = 300
_ROWS_PER_COLUMN = 10
_MIN_SUBSETS, _MAX_SUBSETS = 20, 500
_MAX_PRODUCTS = 3e7  # in the cross-products of one step of all candidates
_RETAINED_COUNTS = (125, 60, 30, 15, 10)  # the candidates that take each step, out of `_MAX_SUBSETS`
_MIN_ONE_STEP_ROWS = 60  # with fewer, one Newton step leaves a scale too imprecise for ranking
_FINAL_CANDIDATE_COUNT = 4
_FINAL_STEP_COUNT = 3
_MAX_SCALE_RATIO = 1.03  # to the best final candidate's, of one that may yet reach a lower minimum
_MIN_SEPARATION = 0.5  # of two candidates: the mean absolute difference of their residuals, over the scale


def find_candidates(problem: RobustProblem, target: float) -> np.ndarray:
    """Return starting coefficients on the basis, shape (k, p), for the scale at which the mean loss is `target`."""
    width, sample = problem.basis.rank, problem.sample
    subsample = problem.get_subsample(max(_MIN_ROWS, _ROWS_PER_COLUMN * width))
    scaling = _build_scaling(problem.selection.rows[: 2 * len(subsample)], problem.dataset.recipe.design.intercept)
    search, final = (_Search(rows, scaling, target, problem.zero_tolerance) for rows in (subsample, sample))
    count = int(np.clip(_MAX_PRODUCTS / (len(subsample) * width**2), _MIN_SUBSETS, _MAX_SUBSETS))
    median = np.linalg.solve(scaling, _fit_median(problem, final.columns))
    coefs = np.vstack([search.fit_elemental_subsets(count), median])
    for retained_count in _RETAINED_COUNTS:  # of fewer subsets, a larger fraction is retained
        coefs = search.reweight(coefs, int(retained_count * (count / _MAX_SUBSETS) ** 0.4))
    coefs = np.vstack([coefs[search.rank(coefs, _FINAL_CANDIDATE_COUNT, 3)[0]], median])
    for _ in range(_FINAL_STEP_COUNT):
        coefs = final.reweight(coefs, len(coefs))
    order, residuals, scales = final.rank(coefs, len(coefs), 3)
    is_kept = [
        scale <= _MAX_SCALE_RATIO * scales[0]
        and (np.dot(np.abs(residuals[:k] - residuals[k]), final.weights) > _MIN_SEPARATION * scale).all()
        for k, scale in enumerate(scales)
    ]
    return np.asarray(coefs[order[is_kept]] @ scaling.T)


class _Search:
    """Operations on k candidates at once. Their coefficients, shape (k, p), are for the columns times `scaling`."""

    def __init__(self, rows: WeightedRows, scaling: np.ndarray, target: float, min_scale: float) -> None:
        self.columns = np.ascontiguousarray(rows.z.dot(scaling).T)
        self.y, self.weights = rows.y, rows.weights / rows.weights.sum()
        self.target, self.min_scale = target, min_scale

    def fit_elemental_subsets(self, count: int) -> np.ndarray:
        """Return the exact fits to at most `count` nonsingular subsets of p rows, drawn in proportion to weight."""
        z, (width, row_count) = self.columns.T, self.columns.shape
        per_order = max(row_count // (4 * width), 1)  # later rows of a weighted permutation have small weights
        keys = np.random.default_rng(0).exponential(size=(-(-count // per_order), row_count)) / self.weights
        orders = np.argsort(keys, axis=1)
        subsets = orders[:, : per_order * width].reshape(-1, width)[:count].copy()
        diagonals = np.abs(np.linalg.qr(z[subsets], mode="raw")[0].diagonal(axis1=1, axis2=2))
        is_regular = diagonals.min(axis=1) > 1e-9 * diagonals.max(axis=1)
        preferences = np.arange(1.0, row_count + 1) ** -2
        for index in np.flatnonzero(~is_regular):
            order = np.roll(orders[index // per_order], -width * (index % per_order))
            if (selected := select_independent_rows(z[order], preferences)) is not None:
                subsets[index], is_regular[index] = order[selected], True
        with suppress(np.linalg.LinAlgError):
            return np.asarray(np.linalg.solve(z[subsets[is_regular]], self.y[subsets[is_regular], None])[..., 0])
        return np.empty((0, width))

    def rank(self, coefs: np.ndarray, count: int, step_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the indices, residuals and S scales of the best `count` candidates.

        A scale is `step_count` Newton steps from the absolute residual that a fraction `target` of the rows reach.
        """
        residuals = np.dot(coefs, self.columns)
        np.subtract(self.y, residuals, out=residuals)
        (buffer := np.abs(residuals)).sort(axis=1)
        scales = np.maximum(
            buffer[:, min(int(len(self.y) * (1 - self.target) + 1e-9), len(self.y) - 1)] / 0.6745, self.min_scale
        )
        for _ in range(step_count):
            complements = compute_complements(residuals, S_TUNING * scales[:, None])
            squares = np.dot(np.square(complements, out=buffer), self.weights)
            cubes = np.dot(np.multiply(buffer, complements, out=buffer), self.weights)
            steps = (1 - self.target - cubes) / np.maximum(6 * (squares - cubes), 1e-3)
            scales = np.maximum(scales * np.exp(steps.clip(-1, 1)), self.min_scale)
        order = rank_scales(scales)[:count]
        return order, residuals[order], scales[order]

    def reweight(self, coefs: np.ndarray, count: int) -> np.ndarray:
        """Return the best `count` candidates, each after one step of IRLS."""
        order, residuals, scales = self.rank(coefs, count, 1 if len(self.y) >= _MIN_ONE_STEP_ROWS else 3)
        weights = compute_complements(residuals, S_TUNING * scales[:, None])
        weights *= weights * self.weights
        columns, width = self.columns, len(self.columns)
        if width <= len(order):  # the rows' outer products are then shared by enough candidates
            grams = np.dot(weights, (columns[:, None] * columns).reshape(width**2, -1).T)
        else:
            grams = np.array([np.dot(scaled := columns * root, scaled.T).ravel() for root in np.sqrt(weights)])
        diagonals = grams[:, :: width + 1]
        diagonals += 1e-13 * diagonals + 1e-12 * weights.sum(axis=1)[:, None] + 1e-100
        scores = np.dot(weights * residuals, columns.T)[..., None]
        return np.asarray(coefs[order] + np.linalg.solve(grams.reshape(-1, width, width), scores)[..., 0])


def _build_scaling(rows: WeightedRows, has_intercept: bool) -> np.ndarray:
    """Return the matrix that standardises the columns by their medians. One extreme row would dominate an SD."""
    z = rows.z.toarray(order="F")
    centres = compute_median(z) * has_intercept
    centres[0] = 0
    deviations = np.sort(np.abs(z - centres), axis=0)
    middles = (len(z) - 1 + np.count_nonzero(deviations == 0, axis=0) + np.arange(2)[:, None]) // 2  # of the non-zero
    scales = np.take_along_axis(deviations, middles.clip(max=len(z) - 1), axis=0).mean(axis=0)
    scales[scales == 0] = 1
    scaling = np.diag(1 / scales)
    scaling[0] -= centres / scales
    return scaling


def rank_scales(scales: np.ndarray) -> np.ndarray:
    """Return the indices of the distinct scales, in order. Of equal ones it takes the first, whatever the rounding."""
    return np.unique(np.round(np.log(scales + 1e-300) - np.log(scales.min() + 1e-300), 6), return_index=True)[1]


def _fit_median(problem: RobustProblem, standardised: np.ndarray) -> np.ndarray:
    """Return a median regression that downweights leverage. With many columns, every elemental subset has an outlier.

    A cluster of leverage points inflates the covariance, so the `standardised` columns, shape (p, n), measure it too.
    """
    sample, whitening = problem.sample, problem.metric.whitening
    z, squares = sample.z.dot(whitening), (0.6745 * standardised) ** 2
    largest = squares.max(axis=0) / (1 + 2 * np.log(len(squares)))  # each measure is about 1 for normal columns
    distances = np.maximum.reduce([np.einsum("ij,ij->i", z, z) / len(squares), squares.mean(axis=0), largest])
    weights = sample.weights / (1 + distances) ** 2
    return whitening @ solve_interior_point(z, sample.y, weights, 0.5, 1e-2, problem.zero_tolerance)
