"""A location-scale model of the errors that outliers cannot distort, for kernel bandwidths and prediction intervals."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.inference.estimate import compute_critical_value
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.response_transform import ResponseTransform
from leastwise.solvers.robust.problem import RobustProblem, compute_median, compute_weighted_quantiles

NORMAL_SCORES = np.linspace(-6, 6, 61)
_SCALE_ITERATIONS = 3
_MIN_RELATIVE_RESIDUAL, _MAX_RELATIVE_RESIDUAL = 0.2, 4.0  # to the median absolute residual


@dataclass(frozen=True, eq=False)
class ErrorDistribution:
    """A row's error is exp(z'c) times a draw from one distribution."""

    log_scale_coef: np.ndarray  # c, on the basis
    min_log_scale: float
    max_log_scale: float
    quantiles: np.ndarray  # of the distribution, at `NORMAL_SCORES`

    def compute_scales(self, z: Matrix) -> np.ndarray:
        return np.asarray(np.exp(np.clip(z.dot(self.log_scale_coef), self.min_log_scale, self.max_log_scale)))

    def compute_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(special.ndtri(probabilities), NORMAL_SCORES, self.quantiles))

    def compute_normal_scores(self, errors: np.ndarray) -> np.ndarray:
        """Return the normal scores of errors at a scale of 1. A tied value gets the middle of its range of scores."""
        tolerance = 1e-7 * np.ptp(self.compute_quantiles(np.array([0.02, 0.98])))
        if not (np.diff(self.quantiles) < tolerance).any():
            return np.asarray(np.interp(errors, self.quantiles, NORMAL_SCORES))
        low, high = (np.interp(errors + sign * tolerance, self.quantiles, NORMAL_SCORES) for sign in (-1, 1))
        return np.asarray((low + high) / 2)


def compute_normal_density(score: float) -> float:
    return float(np.exp(-(score**2) / 2) / (2 * np.pi) ** 0.5)


def fit_error_distribution(problem: RobustProblem, coef: np.ndarray, zero_tolerance: float) -> ErrorDistribution:
    """Fit it to the problem's sample. `coef` is for the centred response."""
    sample, rank, count = problem.sample, problem.basis.rank, problem.dataset.observation_count
    residuals, weights = sample.compute_residuals(coef), sample.weights / problem.total_weight
    is_nonzero = np.abs(residuals) > zero_tolerance
    if not is_nonzero.any():
        return ErrorDistribution(np.zeros(rank), 0.0, 0.0, np.zeros(len(NORMAL_SCORES)))
    leverages = np.minimum(problem.metric.compute_leverages(problem.selection.rows), 1)
    size = count if problem.is_fully_sampled else len(sample)
    log_scale_coef = np.zeros(rank)
    if problem.dataset.recipe.design.intercept:
        shrunk_weights = weights * is_nonzero * (1 - leverages) ** 4  # a rare level gets the common scale
        log_scale_coef = _fit_log_scale(problem, sample.z, np.abs(residuals), shrunk_weights, size)
    log_scales = sample.z.dot(log_scale_coef)
    low, high = compute_weighted_quantiles(log_scales, weights, np.array([0.002, 0.998]))
    # Rows that a quantile fit interpolates say nothing about the errors, unless they are ties.
    used = is_nonzero if np.count_nonzero(~is_nonzero) <= rank else np.ones(len(sample), bool)
    errors = residuals * is_nonzero / np.exp(np.clip(log_scales, low, high))
    quantiles = _compute_predictive_quantiles(errors[used], weights[used], max(size - int((~used).sum()), 2))
    return ErrorDistribution(log_scale_coef, float(low), float(high), quantiles)


def _fit_log_scale(
    problem: RobustProblem, z: Matrix, magnitudes: np.ndarray, weights: np.ndarray, size: int
) -> np.ndarray:
    """Regress the clipped log of the absolute residuals on `z`, with James-Stein shrinkage towards a constant."""
    whitening, coef, variance = problem.metric.whitening, np.zeros(problem.basis.rank), 0.0
    if not (total := weights.sum()):
        return coef
    for _ in range(_SCALE_ITERATIONS):
        relative = magnitudes * np.exp(-np.clip(z.dot(coef), -30, 30))
        relative /= compute_median(relative[weights > 0])
        logs = np.log(np.clip(relative, _MIN_RELATIVE_RESIDUAL, _MAX_RELATIVE_RESIDUAL))
        logs -= np.dot(weights, logs) / total
        coef, variance = coef + problem.metric.precision @ z.tdot(weights * logs), np.dot(weights, logs**2) / total
    explained = float(np.sum(np.linalg.solve(whitening, coef) ** 2))
    return np.asarray(coef * max(1 - 2.5 * len(coef) * variance / size / (explained or np.inf), 0))


def _compute_predictive_quantiles(errors: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return the quantiles for a new error: the k-th of n is at k / (n + 1), and Student's t extends the tails."""
    probabilities = special.ndtr(NORMAL_SCORES)
    observed = np.clip(probabilities, 1 / (count + 1), count / (count + 1))
    quantiles = compute_weighted_quantiles(errors, weights, ((count + 1) * observed - 0.5) / count)
    median, is_tail, df = quantiles[len(quantiles) // 2], observed != probabilities, min(count, 10)
    ratios = special.stdtrit(df, probabilities[is_tail]) / special.stdtrit(df, observed[is_tail])
    quantiles[is_tail] = median + (quantiles[is_tail] - median) * ratios
    return quantiles


@dataclass(frozen=True, eq=False)
class LocationPredictor:
    """Predicts a quantile or a robust centre, which an inverse transform preserves without a smearing factor."""

    predictor: LinearPredictor
    transform: ResponseTransform
    errors: ErrorDistribution

    def predict_mean(self, rows: Rows) -> np.ndarray:
        return self.transform.invert(self.predictor.predict(rows))

    def predict_intervals(self, rows: Rows, kind: str, level: float) -> np.ndarray:
        """Return the estimate, low and high, shape (n, 3)."""
        eta, (variance, df) = self.predictor.predict(rows), self.predictor.compute_variance(rows)
        if kind == "confidence":
            margin = compute_critical_value(level, df) * np.sqrt(variance)
            return self.transform.invert(np.column_stack([eta, eta - margin, eta + margin]))
        scales = self.errors.compute_scales(self.predictor.basis.transform_rows(rows.x))
        low, median, high = self.errors.compute_quantiles(np.array([1 - level, 1, 1 + level]) / 2)
        centre, margin = eta + median * scales, compute_critical_value(level, np.inf) * np.sqrt(variance)
        below, above = (np.hypot(distance * scales, margin) for distance in (median - low, high - median))
        return self.transform.invert(np.column_stack([eta, centre - below, centre + above]))
