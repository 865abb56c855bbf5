"""Quantile regression, with Powell's kernel sandwich for its covariance."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from leastwise.data.threads import single_threaded_blas
from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Gram, Matrix
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
from leastwise.models.robust.errors import ErrorDistribution, compute_normal_density, fit_error_distribution
from leastwise.models.robust.result import (
    MAX_CORRECTED_LEVERAGE,
    RobustPart,
    Sandwich,
    build_problem,
    create_robust_fit,
)
from leastwise.notices import Notice
from leastwise.solvers.arrays import EPSILON
from leastwise.solvers.robust.problem import RobustProblem, WeightedRows, compute_weighted_quantiles
from leastwise.solvers.robust.quantile import solve_quantile

_MIN_TAIL_ROWS_PER_COLUMN = 5
_MIN_TIED_SHARE = 0.02
_BANDWIDTH_FACTOR = 1.25  # on normal scores the bias is smaller than Hall and Sheather assume
_MAX_HALF_WIDTH = 0.7
_GRID_SIZE = 257  # fine enough to take the nearest point


@dataclass(frozen=True, eq=False)
class _DensityKernel:
    """Estimates each row's error density at the quantile.

    The kernel is on the normal scores of the standardised residuals, so it is not biased towards the dense side of a
    tail. A row's bandwidth grows with its leverage, because a rare level has few rows to average.
    """

    errors: ErrorDistribution
    score: float  # the normal score of the quantile
    grid_step: float  # of a uniform grid of minus the log leverage, which starts at 0
    bandwidths: np.ndarray  # on that grid, in normal scores
    mean_densities: np.ndarray  # on that grid, at a scale of 1
    zero_tolerance: float

    def compute_densities(self, z: Matrix, residuals: np.ndarray, leverages: np.ndarray) -> np.ndarray:
        indices = (np.log(leverages) / -self.grid_step + 0.5).clip(0, _GRID_SIZE - 1).astype(np.intp)
        variances, scales = self.bandwidths.take(indices) ** 2, self.errors.compute_scales(z)
        distances = self.errors.compute_normal_scores(residuals / scales) - self.score
        exponents = self.score**2 / (1 + variances) - np.minimum(distances**2 / variances, 50)
        ratios = np.sqrt(1 + 1 / variances) * np.exp(exponents / 2)  # the kernel over its expectation
        ratios[np.abs(residuals) <= self.zero_tolerance] = 1  # the fit interpolates p rows by construction
        return np.asarray(ratios * self.mean_densities.take(indices) / scales)


@single_threaded_blas()
def fit_quantile_regression(spec: ModelSpec, quantile: float, dataset: Dataset) -> FittedModel:
    problem, system = build_problem(spec, dataset)
    vertex, sample, count = solve_quantile(problem, quantile), problem.sample, problem.dataset.observation_count
    coef, residuals = vertex.coef, sample.compute_residuals(vertex.coef)
    # An extreme row makes the fitted values large, and with them the rounding error of a zero residual.
    fitted_norm = abs(float(coef @ system.gram @ coef) * count / problem.total_weight) ** 0.5
    tolerance = problem.zero_tolerance + 8 * EPSILON * fitted_norm
    part = RobustPart(fit_error_distribution(problem, coef, tolerance), tolerance)
    zero_share = sample.weights[is_zero := np.abs(residuals) <= tolerance].sum() / problem.total_weight
    has_ties = zero_share > _MIN_TIED_SHARE and _has_ties(problem, coef, tolerance)
    sandwich, loss, sigma = None, 0.0, 0.0
    if not is_zero.all():
        sigma = _estimate_scale(residuals, sample.weights, tolerance)
        standardised = np.abs(residuals / part.errors.compute_scales(sample.z))[~is_zero]
        min_width = np.quantile(standardised, 0.25) if has_ties else standardised.min()
        kernel = _build_kernel(problem, quantile, part, min_width)
        sandwich, loss = _build_sandwich(spec, problem, system.gram, kernel, quantile, coef)
    statistics = {"quantile": quantile, "sigma": sigma, "quantile_loss": loss / problem.total_weight}
    notices = _list_notices(problem, quantile, vertex.is_unique, has_ties) if sigma else [Notice("perfect_fit")]
    return create_robust_fit(spec, problem, system, coef, sandwich, part, statistics, notices)


def _build_sandwich(
    spec: ModelSpec, problem: RobustProblem, gram: np.ndarray, kernel: _DensityKernel, quantile: float, coef: np.ndarray
) -> tuple[Sandwich, float]:
    """Return the sandwich and the loss. For independent rows a score's variance is known, and so is the meat.

    That meat is inflated as in HC2, for small samples. No residual shrinks to offset it, so the inflation is bounded.
    """
    metric, variance, count = problem.metric, quantile * (1 - quantile), problem.dataset.observation_count
    mean_weight = problem.total_weight / count

    def sum_rows(rows: WeightedRows) -> tuple[Gram, Gram, float]:
        residuals, leverages, weights = rows.compute_residuals(coef), metric.compute_leverages(rows), rows.weights
        hessian = rows.z.compute_gram(weights * kernel.compute_densities(rows.z, residuals, leverages))
        variances = weights ** (1 + metric.has_sampling_weights) / (1 - np.minimum(leverages, MAX_CORRECTED_LEVERAGE))
        return hessian, rows.z.compute_gram(variances), float(np.dot(weights * residuals, quantile - (residuals < 0)))

    def compute_scores(rows: WeightedRows) -> tuple[Matrix, np.ndarray, np.ndarray]:
        residuals = rows.compute_residuals(coef)
        scores = (quantile - (residuals < 0)) * (np.abs(residuals) > kernel.zero_tolerance)
        return rows.z, rows.weights * scores, rows.weights

    def sum_interpolated_rows(rows: WeightedRows) -> Gram:
        """An interpolated row has a score of zero, and the sandwiches' corrections restore only the mean weight."""
        is_interpolated = np.abs(rows.compute_residuals(coef)) <= kernel.zero_tolerance
        return rows.z.compute_gram(is_interpolated * np.maximum(rows.weights**2 - mean_weight**2, 0))

    hessian, meat, loss = problem.reduce(sum_rows, allows_merged=not metric.has_sampling_weights)
    # The density is estimated from the rows near the quantile, which in a tail are few.
    max_df = max(count * float(_choose_half_widths(kernel.score, count)) * compute_normal_density(kernel.score), 2)
    known_meat, omitted_meat = variance * meat.toarray() if spec.covariance.is_default else None, None
    if known_meat is None and metric.has_sampling_weights:
        omitted_meat = variance * problem.reduce(sum_interpolated_rows, allows_merged=False).toarray()
    scores = problem.bind_reducer(compute_scores)
    return Sandwich(scores, gram, hessian.toarray(), variance, known_meat, max_df, omitted_meat), loss


def _has_ties(problem: RobustProblem, coef: np.ndarray, tolerance: float) -> bool:
    """Whether the fit passes through many more observations than the p that it must."""
    is_sampling = problem.metric.has_sampling_weights

    def count_zero_residuals(rows: WeightedRows) -> float:
        is_zero = np.abs(rows.compute_residuals(coef)) <= tolerance
        return float(np.sum(is_zero if is_sampling else rows.weights[is_zero]))

    count = problem.reduce(count_zero_residuals, allows_merged=not is_sampling)
    return count - problem.basis.rank > _MIN_TIED_SHARE * problem.dataset.observation_count


def _estimate_scale(residuals: np.ndarray, weights: np.ndarray, tolerance: float) -> float:
    """Return the median absolute deviation of the residuals that differ from their median, scaled as a normal SD."""
    half = np.array([0.5])
    deviations = np.abs(residuals - compute_weighted_quantiles(residuals, weights, half))
    used = deviations > min(tolerance, deviations.max() / 2)
    return float(compute_weighted_quantiles(deviations[used], weights[used], half)[0] / special.ndtri(0.75))


def _build_kernel(problem: RobustProblem, quantile: float, part: RobustPart, min_width: float) -> _DensityKernel:
    count, score = problem.dataset.observation_count, float(special.ndtri(quantile))
    grid = np.linspace(0, np.log(count), _GRID_SIZE)
    # Twice the inverse leverage is n in a simple regression. The errors' quantiles are known only from the sample.
    half_widths = _choose_half_widths(score, 2 * np.exp(grid))
    windows = np.maximum(half_widths, _choose_half_widths(score, len(problem.selection.rows)))
    low, high = (part.errors.compute_quantiles(special.ndtr(score + sign * windows)) for sign in (-1, 1))
    densities = 2 * windows * compute_normal_density(score) / np.maximum(high - low, min_width)
    return _DensityKernel(part.errors, score, grid[1], half_widths, densities, part.zero_tolerance)


def _choose_half_widths(score: float, row_counts: np.ndarray | float) -> np.ndarray:
    """Return Hall and Sheather's bandwidth for a 95% interval, converted to normal scores."""
    cubes = 1.5 * 1.96**2 / ((2 * score**2 + 1) * compute_normal_density(score) * row_counts)
    return np.asarray(np.minimum(_BANDWIDTH_FACTOR * np.cbrt(cubes), _MAX_HALF_WIDTH))


def _list_notices(problem: RobustProblem, quantile: float, is_unique: bool, has_ties: bool) -> Iterator[Notice]:
    if not is_unique:
        yield Notice("quantile_not_unique")
    if has_ties:
        yield Notice("quantile_ties")
    tail_count = problem.dataset.observation_count * min(quantile, 1 - quantile)
    if tail_count < _MIN_TAIL_ROWS_PER_COLUMN * problem.basis.rank:
        yield Notice("quantile_few_tail_rows", {"row_count": tail_count, "column_count": problem.basis.rank})
