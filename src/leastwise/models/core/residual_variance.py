"""The residual variance for prediction intervals: constant, or a log-linear model of heteroscedasticity."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.design.statistics import compute_column_statistics
from leastwise.design.terms import Design
from leastwise.inference.heteroscedastic import UNIT_LEVERAGE_THRESHOLD
from leastwise.models.core.response_transform import ResponseTransform
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.conditioning import build_normal_equations
lazy from leastwise.solvers.log_variance import fit_log_variance

type RowFunction = Callable[[Rows], np.ndarray]

_ROWS_PER_FEATURE = 15
_MAX_FEATURES = 200
_MIN_LOG_LIKELIHOOD_RATIO = 3.0  # of constant variance over precision weights: odds of 20 to 1
EXTRAPOLATION_MARGIN = np.log(4)  # a new row's SD is at most twice the training maximum, and half the minimum


@dataclass(frozen=True)
class HeldOutError:
    variance: float  # of a held-out row of weight 1; NaN if the rows cannot be split
    df: float
    mean_weight: float = 1.0  # of the held-out rows, so that their weighted MSE is variance / mean_weight

    @staticmethod
    def from_cross_validation(variance: float, row_count: float, mean_weight: float = 1.0) -> HeldOutError:
        """Folds share training rows, which about doubles the variance of their mean error and so halves its df."""
        return HeldOutError(variance, max((row_count - 1) / 2, 1), mean_weight)


@dataclass(frozen=True, eq=False)
class VarianceFeatures:
    """The columns that the log variance depends on: a design's, then powers of the scaled fitted value."""

    design: Design
    basis: Basis
    powers: tuple[int, ...] = ()
    minimum: float = 0.0  # the range of the fitted values; the powers are clipped to it
    maximum: float = 1.0

    def build_matrix(self, rows: Rows, fitted: np.ndarray) -> Matrix:
        features = self.basis.transform_rows(self.design.build_matrix(rows.block))
        if not self.powers:
            return features
        scaled = np.clip((fitted - self.minimum) / (self.maximum - self.minimum), 0, 1) * 2 - 1
        return features.append_columns(np.stack([scaled**power for power in self.powers]).T)


@dataclass(frozen=True, eq=False)
class LogVarianceModel:
    features: VarianceFeatures
    coef: np.ndarray
    bread: np.ndarray
    minimum: float  # the range of the log variance on the training rows
    maximum: float

    def compute_variance_ratios(self, features: Matrix) -> np.ndarray:
        """Return each row's variance relative to the average, clipped near the training range, shape (n,)."""
        low, high = self.minimum - EXTRAPOLATION_MARGIN, self.maximum + EXTRAPOLATION_MARGIN
        return np.exp(np.clip(features.dot(self.coef), low, high))


@dataclass(frozen=True, eq=False)
class ResidualVarianceModel:
    """The error variance of a row of weight 1, and the smearing factor of a log response."""

    variance: float
    df: float
    log_variance: LogVarianceModel | None = None
    smearing: float = 1.0
    max_variance: float = np.inf  # limits the log-normal correction of the mean to the largest residual
    harmonic_mean_weight: float = 1.0  # of the training rows
    ignores_weights: bool = False  # the row weights are counts or sampling weights, and not precisions

    def get_precisions(self, rows: Rows) -> np.ndarray:
        """Return the divisor of each training row's variance, shape (n,)."""
        return np.ones(len(rows)) if self.ignores_weights or rows.weights is None else rows.weights

    def evaluate(self, rows: Rows, fitted: np.ndarray) -> tuple[Any, Any]:
        """Return each row's variance at weight 1 and its degrees of freedom, as scalars if they are constant."""
        if self.log_variance is None:
            return self.variance, self.df
        features = self.log_variance.features.build_matrix(rows, fitted)
        variance = self.variance * self.log_variance.compute_variance_ratios(features)
        effective_row_counts = 1 / features.compute_quadratic_forms(self.log_variance.bread)
        return variance, np.clip(effective_row_counts - 1, min(3.0, self.df), self.df)


def detect_sampling_weights(
    model: ResidualVarianceModel, dataset: Dataset, compute_fitted: RowFunction
) -> ResidualVarianceModel:
    """Return `model` with a variance that ignores the weights, if the residuals clearly reject precision weights."""

    def sum_block(rows: Rows) -> np.ndarray:
        squares, weights = (rows.y - compute_fitted(rows)) ** 2, model.get_precisions(rows)
        return np.array([squares.sum(), squares @ weights, weights.sum(), np.log(weights).sum()])

    rss, weighted_rss, weight_sum, log_weight_sum = dataset.reduce(sum_block)
    row_count = dataset.row_counts.used_count
    if not rss or (row_count * np.log(weighted_rss / rss) - log_weight_sum) / 2 < _MIN_LOG_LIKELIHOOD_RATIO:
        return model
    return replace(model, variance=float(model.variance * row_count / weight_sum), ignores_weights=True)


def fit_heteroscedasticity(
    model: ResidualVarianceModel,
    dataset: Dataset,
    compute_fitted: RowFunction,
    compute_leverage: RowFunction | None = None,
) -> ResidualVarianceModel:
    """Fit the log variance on the recipe's variance design or, without one, on the features and the fitted value."""
    if not model.variance > 0:
        return model
    features, variance = _build_variance_features(dataset, compute_fitted), model.variance
    width = features.basis.rank + len(features.powers)
    if width == 1:
        return model

    def compute_squared_residuals(rows: Rows) -> tuple[Matrix, np.ndarray]:
        fitted = compute_fitted(rows)
        observed = model.get_precisions(rows) * (rows.y - fitted) ** 2 / variance
        if compute_leverage is not None:
            leverages = compute_leverage(rows)
            corrected = observed / np.maximum(1 - leverages, 1 - UNIT_LEVERAGE_THRESHOLD)
            observed = np.where(leverages > UNIT_LEVERAGE_THRESHOLD, 1.0, corrected)
        return features.build_matrix(rows, fitted), observed

    coef, bread = fit_log_variance(dataset, compute_squared_residuals, width)
    extent = dataset.reduce(
        lambda rows: compute_column_statistics(features.build_matrix(rows, compute_fitted(rows)).dot(coef))
    )
    return replace(
        model, log_variance=LogVarianceModel(features, coef, bread, float(extent.minimum), float(extent.maximum))
    )


def _build_variance_features(dataset: Dataset, compute_fitted: RowFunction) -> VarianceFeatures:
    def build_features(design: Design) -> VarianceFeatures:
        # The other columns stay in the recipe, so that the same rows are used.
        recipe = replace(dataset.recipe, design=design, variance_design=dataset.recipe.design)
        return VarianceFeatures(design, build_normal_equations(replace(dataset, recipe=recipe)).basis)

    if dataset.recipe.variance_design is not None:
        return build_features(dataset.recipe.variance_design)
    design, row_count = dataset.recipe.design, dataset.row_counts.used_count
    # Unpenalised, the columns of a `shrink()` term would overfit the variance.
    max_width = 0 if any(term.is_shrunk for term in design.terms) else min(row_count / _ROWS_PER_FEATURE, _MAX_FEATURES)
    has_enough_rows = design.width <= max_width
    features = build_features(Design(True, design.terms if has_enough_rows else ()))
    extent = dataset.reduce(lambda rows: compute_column_statistics(compute_fitted(rows)))
    if not extent.maximum - extent.minimum > 1e-9 * abs(extent.mean):
        return features
    powers = (2,) if has_enough_rows else (1, 2) if row_count >= 3 * _ROWS_PER_FEATURE else (1,)
    return replace(features, powers=powers, minimum=float(extent.minimum), maximum=float(extent.maximum))


def fit_smearing(
    model: ResidualVarianceModel, dataset: Dataset, compute_fitted: RowFunction, transform: ResponseTransform
) -> ResidualVarianceModel:
    """Estimate Duan's smearing factor, for the mean of a transformed response on its original scale."""
    if transform.is_identity:
        return model

    if transform.rate and (model.log_variance or (dataset.recipe.weights and not model.ignores_weights)):
        max_residual = max(dataset.reduce(lambda rows: [float((rows.y - compute_fitted(rows)).max())]))
        model = replace(model, max_variance=2 * max(max_residual, 0) / transform.rate)

    def sum_block(rows: Rows) -> np.ndarray:
        fitted, precisions = compute_fitted(rows), model.get_precisions(rows)
        variance = np.minimum(model.evaluate(rows, fitted)[0] / precisions, model.max_variance)
        counts = rows.apply_weights(1 / precisions)  # of the observations that each row represents
        terms = transform.compute_smearing_terms(rows.y - fitted, variance)
        return np.array([counts @ terms, counts @ (1 / precisions), counts.sum()])

    total, inverse_precisions, count = dataset.reduce(sum_block).tolist()
    return replace(model, smearing=total / count, harmonic_mean_weight=count / inverse_precisions)
