"""The variance of a GLM's response relative to its family's variance function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.families.family import Distribution, Family
from leastwise.inference.estimate import Estimate


@dataclass(frozen=True)
class DispersionModel:
    """A row's variance is V(mean) (constant + slope * size) / precision.

    The size is the mean of a Poisson count, as in a negative binomial; or the trials minus 1, as in a beta-binomial.
    """

    constant: float
    slope: float = 0.0
    df: float = np.inf  # of the estimate, for a continuous response
    has_trials: bool = False  # whether the response is a count of successes divided by the precision
    boundary_shares: tuple[float, ...] = (0.0, 0.0)  # of the fractions without trials that are 0, and the maximum

    def build_distribution(
        self, family: Family, mean: np.ndarray, precision: Any, added_variance: Any = 0.0
    ) -> Distribution:
        """Return the distribution of responses with this `precision`, such as their trials or exposure."""
        dispersion = (self.constant + self.slope * _compute_size(mean, precision, self.has_trials)) / precision
        dispersion = dispersion + added_variance / np.maximum(family.compute_variance(mean), 1e-300)
        if family.accepts_exposure:
            return _Rate(family.build_distribution(mean * precision, dispersion * precision), precision)
        return family.build_distribution(mean, dispersion, precision if self.has_trials else None)


@dataclass(frozen=True, eq=False)
class _Rate:
    """A count divided by its exposure."""

    count: Distribution
    exposure: Any

    def cdf(self, y: np.ndarray, /) -> np.ndarray:
        return self.count.cdf(y * self.exposure * (1 + 1e-12))

    def ppf(self, probability: Any, /) -> np.ndarray:
        return self.count.ppf(probability) / self.exposure


def compute_pearson_statistic(dataset: Dataset, family: Family, compute_eta: Callable[[Rows], np.ndarray]) -> float:
    """Return the weighted sum of the squared Pearson residuals."""
    return dataset.reduce(lambda rows: sum_pearson_squares(family, compute_eta(rows), rows))


def sum_pearson_squares(family: Family, eta: np.ndarray, rows: Rows) -> float:
    return float(rows.apply_weights(family.compute_pearson_residuals(eta, rows.y) ** 2).sum())


def compute_dispersion_df(estimate: Estimate, row_count: int, statistics: Mapping[str, float]) -> float | None:
    """Return the divisor of the Pearson statistic, or None for a penalised fit with too many non-zero coefficients."""
    if estimate.covariance is not None:
        return statistics.get("df_resid", row_count - estimate.basis.rank)
    # Without a covariance, the dispersion includes the error of the estimated means: Akaike's final prediction error.
    active_count = int(np.count_nonzero(estimate.design_coef))
    return (
        row_count * (row_count - active_count) / (row_count + active_count) if 2 * active_count <= row_count else None
    )


def fit_dispersion_model(
    dataset: Dataset, family: Family, compute_eta: Callable[[Rows], np.ndarray], df: float, precision_column: str | None
) -> DispersionModel:
    """Regress the squared Pearson residuals on the size."""
    if not (family.has_dispersion or family.has_robust_default):
        return DispersionModel(1.0)
    has_trials, model = False, DispersionModel(1.0, df=df if family.has_dispersion and df > 0 else np.inf)
    if np.isfinite(family.maximum):
        fraction_count, *boundary_counts = dataset.reduce(
            partial(_count_special_values, precision_column, family.maximum)
        )
        has_trials = family.accepts_trials and precision_column is not None and not fraction_count
        zero_share, one_share = (
            0.0 if has_trials else count / dataset.row_counts.used_count for count in boundary_counts
        )
        model = replace(model, has_trials=has_trials, boundary_shares=(zero_share, one_share))
    sums = dataset.reduce(partial(_sum_products, family, compute_eta, precision_column, has_trials))
    (total, size_sum, square_sum), (_, size_squares, cross_sum) = sums
    correction = dataset.observation_count / df if df > 0 else np.nan
    mean_square, mean_size = square_sum / total * correction, size_sum / total
    if not (has_trials or family.accepts_exposure) or mean_square <= 1 or mean_size <= 0:
        return replace(model, constant=float(mean_square))
    max_slope = (mean_square - 1) / mean_size  # at which the constant is 1
    size_variance = size_squares / total - mean_size**2
    slope = max_slope
    if not has_trials and size_variance > 1e-9 * mean_size**2:
        slope = np.clip((cross_sum / total * correction - mean_size * mean_square) / size_variance, 0, max_slope)
    return replace(model, constant=float(mean_square - slope * mean_size), slope=float(slope))


def _compute_size(mean: np.ndarray, precision: Any, has_trials: bool) -> np.ndarray:
    return precision - 1 if has_trials else mean * precision


def _count_special_values(precision_column: str | None, maximum: float, rows: Rows) -> tuple[int, int, int]:
    """Count the rows that are not an integer number of successes in integer trials, those at 0 and at `maximum`."""
    trials = 1.0 if precision_column is None else rows.block.get_numbers(precision_column)
    is_fraction = (np.abs(rows.y * trials - np.round(rows.y * trials)) > 1e-6) | (trials % 1 != 0)
    return int(is_fraction.sum()), int((rows.y == 0).sum()), int((rows.y == maximum).sum())


def _sum_products(
    family: Family,
    compute_eta: Callable[[Rows], np.ndarray],
    precision_column: str | None,
    has_trials: bool,
    rows: Rows,
) -> np.ndarray:
    """Return the weighted products of (1, size) with (1, size, squared Pearson residual), shape (2, 3)."""
    eta, weights = compute_eta(rows), rows.apply_weights(ones := np.ones(len(rows)))
    precision = ones if precision_column is None else rows.block.get_numbers(precision_column)
    size = _compute_size(family.compute_mean(eta), precision, has_trials)
    columns = np.stack([ones, size, precision * family.compute_pearson_residuals(eta, rows.y) ** 2])
    return np.dot(columns[:2] * (weights / np.where(precision > 0, precision, 1)), columns.T)
