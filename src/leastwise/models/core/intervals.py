"""Means and intervals on the response's scale for a block of rows. Nothing here holds data, so it can go to Dask."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import expit, ndtr

from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Recipe, Rows
from leastwise.errors import LeastwiseError
from leastwise.families.categorical import compute_complements
from leastwise.inference.estimate import compute_critical_value, compute_wald_limits
from leastwise.models.core.dispersion import DispersionModel
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.prediction_rules import Bounds
from leastwise.models.core.residual_variance import ResidualVarianceModel
from leastwise.models.core.response_transform import ResponseTransform


class PredictionOptions(NamedTuple):
    needs_variance: bool  # the residual variance costs passes over the training rows, and most means do without it
    weight_column: str | None  # the weights or trials of the new rows, if the variance is needed
    population: bool  # whether every group counts as unseen
    is_outcome: bool = False  # whether the intervals are for a new response, and not for its mean


class Predictor(Protocol):
    def predict_mean(self, rows: Rows) -> np.ndarray:
        """Return the mean response, shape (n,) or (n, classes)."""

    def predict_intervals(self, rows: Rows, kind: str, level: float) -> np.ndarray:
        """Return the estimate, low and high, shape (n, 3) or (n, classes, 3)."""


@dataclass(frozen=True, eq=False)
class RowPredictor:
    """A predictor with the recipe of its rows. It clips its results to the fit's `bounds`."""

    recipe: Recipe
    predictor: Predictor
    bounds: Bounds | None

    def predict_mean(self, rows: Rows) -> np.ndarray:
        return self._clip_values(self.predictor.predict_mean(rows))

    def predict_intervals(self, rows: Rows, kind: str, level: float) -> np.ndarray:
        return self._clip_values(self.predictor.predict_intervals(rows, kind, level))

    def _clip_values(self, values: np.ndarray) -> np.ndarray:
        return values if self.bounds is None else np.clip(values, *self.bounds)


@dataclass(frozen=True, eq=False)
class AdditivePredictor:
    """For additive errors, on y's own scale after a transform such as log(y)."""

    predictor: LinearPredictor
    transform: ResponseTransform
    variance_model: ResidualVarianceModel
    weight_column: str | None  # of the new rows

    def predict_mean(self, rows: Rows) -> np.ndarray:
        eta = self.predictor.predict(rows)
        if self.transform.is_identity:
            return eta
        variance, _ = self._compute_residual_variance(rows, eta)
        return self._back_transform(eta, variance)

    def predict_intervals(self, rows: Rows, kind: str, level: float) -> np.ndarray:
        """Return the estimate, low and high, shape (n, 3)."""
        eta, (eta_variance, df) = self.predictor.predict(rows), self.predictor.compute_variance(rows)
        variance, variance_df = self._compute_residual_variance(rows, eta)
        mean = self._back_transform(eta, variance)
        if kind == "prediction":
            noise_variance = variance * self.predictor.compute_noise_ratios(rows)
            limits = compute_wald_limits(eta, np.sqrt(eta_variance + noise_variance), variance_df, level)
            return np.column_stack([mean, *map(self.transform.invert, limits)])
        if self.transform.rate:  # after a log, the mean also depends on the estimated variance
            eta_variance = eta_variance + (self.transform.rate * variance) ** 2 / (2 * variance_df)
        limits = self.compute_confidence_limits(rows, eta, eta_variance, df, level)
        return np.column_stack([mean, *(self._back_transform(limit, variance) for limit in limits)])

    def compute_confidence_limits(
        self, rows: Rows, eta: np.ndarray, eta_variance: Any, df: Any, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        return compute_wald_limits(eta, np.sqrt(eta_variance), df, level)

    def _back_transform(self, eta: np.ndarray, variance: Any) -> np.ndarray:
        model = self.variance_model
        return self.transform.compute_mean(eta, np.minimum(variance, model.max_variance), model.smearing)

    def _compute_residual_variance(self, rows: Rows, eta: np.ndarray) -> tuple[Any, Any]:
        variance, df = self.variance_model.evaluate(rows, eta)
        if self.weight_column is None or self.variance_model.ignores_weights:
            return variance / self.variance_model.harmonic_mean_weight, df
        return variance / get_new_weights(rows, self.weight_column), df


def get_new_weights(rows: Rows, column: str) -> np.ndarray:
    """Return the weights of new rows, with NaN for 0."""
    weights = rows.block.get_numbers(column)
    if (is_invalid := (weights < 0) | np.isinf(weights)).any():
        index = int(np.argmax(is_invalid))
        raise LeastwiseError(
            f"The weight in row {rows.block.row_numbers[index]} (counting from 0) is {weights[index]:g}. "
            "Give a positive number."
        )
    return np.where(weights > 0, weights, np.nan)


@dataclass(frozen=True, eq=False)
class LinkPredictor:
    """For a family whose variance follows from its mean."""

    predictor: LinearPredictor
    dispersion_model: DispersionModel | None = None  # for prediction intervals
    precision_column: str | None = None  # the weights or trials of the new rows

    def predict_mean(self, rows: Rows) -> np.ndarray:
        return self.predictor.family.compute_mean(self.predictor.predict(rows))

    def predict_intervals(self, rows: Rows, kind: str, level: float) -> np.ndarray:
        """Return the estimate, low and high, shape (n, 3) or (n, classes, 3): a Wald interval for eta, transformed."""
        family, eta = self.predictor.family, self.predictor.predict(rows)
        if eta.ndim == 2:
            return self._compute_class_intervals(rows, family.compute_mean(eta), level)
        variance, df = self.predictor.compute_variance(rows)
        if kind == "prediction":
            low, high = self._compute_prediction_bounds(rows, eta, variance, level)
        else:
            low, high = map(family.compute_mean, compute_wald_limits(eta, np.sqrt(variance), df, level))
        return np.column_stack([family.compute_mean(eta), low, high])

    def _compute_prediction_bounds(
        self, rows: Rows, eta: np.ndarray, eta_variance: Any, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return quantiles of the family's distribution, with the variance of the estimated mean added to its own."""
        family, model = self.predictor.family, self.dispersion_model or DispersionModel(1.0)
        precision = 1.0 if self.precision_column is None else get_new_weights(rows, self.precision_column)
        # An estimated dispersion widens the interval as Student's t widens a normal one.
        tail = ndtr(-compute_critical_value(level, model.df))
        with np.errstate(all="ignore"):  # a mean outside the family's range has NaN bounds
            mean, mean_variance = family.compute_mean(eta), family.link.differentiate(eta) ** 2 * eta_variance
            distribution = model.build_distribution(family, mean, precision, mean_variance)
            # A beta distribution never reaches the limits of its range. If the training rows often reach one, the
            # interval extends to it, and the other tail gets the whole error rate.
            is_low_open, is_high_open = (share >= tail / 2 for share in model.boundary_shares)
            low, high = distribution.ppf(tail * (1 + is_high_open)), distribution.ppf(1 - tail * (1 + is_low_open))
        return low * (not is_low_open), np.maximum(high, family.maximum) if is_high_open else high

    def _compute_class_intervals(self, rows: Rows, mean: np.ndarray, level: float) -> np.ndarray:
        """Apply the delta method to each class's log-odds against the rest."""
        estimate, basis, class_count = self.predictor.estimate, self.predictor.basis, mean.shape[1]
        assert estimate.covariance is not None
        z, complements = basis.transform_rows(rows.x), compute_complements(mean)
        blocks = estimate.covariance.reshape(class_count - 1, basis.rank, class_count - 1, -1)
        with np.errstate(divide="ignore", invalid="ignore"):
            variance = _compute_log_odds_variances(z, blocks, mean, complements)
            eta = np.log(mean) - np.log(complements)
            limits = compute_wald_limits(eta, np.sqrt(variance), estimate.min_df, level)
        return np.stack([mean, *map(expit, limits)], axis=-1)


def _compute_log_odds_variances(z: Matrix, blocks: np.ndarray, mean: np.ndarray, complements: np.ndarray) -> np.ndarray:
    """Return the variance of each class's log-odds against the rest, shape (n, classes), in memory of that order.

    `blocks[j, :, k]` is the covariance of the coefficients of classes j + 1 and k + 1. The gradient for class c is
    (e_c - mean) / complement_c. That would cancel for a row's likeliest class, whose gradient is instead
    e_c - w, where w holds the probabilities conditional on the other classes.
    """
    mean, complements = np.ascontiguousarray(mean.T), complements.T
    is_likeliest = np.arange(len(mean))[:, None] == mean.argmax(axis=0)
    weights = np.stack([mean, np.where(is_likeliest, 0, mean) / np.maximum(complements.min(axis=0), 1e-300)], axis=1)
    products, diagonal = np.zeros_like(weights), np.zeros_like(mean)  # of each row's covariance of eta
    for j, k in combinations_with_replacement(range(1, len(mean)), 2):
        covariance = z.compute_quadratic_forms((blocks[j - 1, :, k - 1] + blocks[k - 1, :, j - 1]) / 2)
        products[j] += covariance * weights[k]
        if j == k:
            diagonal[j] = covariance
        else:
            products[k] += covariance * weights[j]
    totals = np.einsum("cwn,cwn->wn", products, weights)
    general, likeliest = (diagonal - 2 * products[:, index] + totals[index] for index in range(2))
    return np.maximum(np.where(is_likeliest, likeliest, general / complements**2), 0).T
