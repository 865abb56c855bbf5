"""The Poisson and negative binomial distributions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
from scipy.special import betainc, gammaln, ndtri, xlogy

from leastwise.families.family import Distribution, Family, RowDerivatives
from leastwise.families.links import IDENTITY, LOG, Link

_MIN_EXCESS_VARIANCE = 1e-9  # relative to the mean; here the negative binomial is Poisson to within rounding


@dataclass(frozen=True)
class Poisson(Family):
    """Variance equal to the mean. The coefficients are consistent for any non-negative response, such as a rate."""

    link: Link = LOG

    name = "poisson"
    canonical_link = LOG
    alternative_links = (IDENTITY,)
    has_robust_default = True
    is_count = True
    accepts_exposure = True
    support = "0 or more"

    def build_overdispersed_family(self) -> Family:
        return NegativeBinomial(self.link)

    def is_in_support(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & np.isfinite(y)

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (xlogy(y, y / np.where(y > 0, mean, 1)) - (y - mean))

    def compute_log_likelihood(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Return each row's log probability, shape (n,); NaN for a response that is not an integer."""
        return np.where(y == np.floor(y), xlogy(y, mean) - mean - gammaln(y + 1), np.nan)

    def build_distribution(self, mean: np.ndarray, dispersion: Any = 1.0, trials: Any = None) -> Distribution:
        return _build_count_distribution(mean, dispersion)

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray) -> RowDerivatives:
        if not self.is_canonical:
            return super().compute_derivatives(eta, y)
        mean = np.exp(eta)
        residuals = y - mean
        return RowDerivatives(_compute_log_ratio_term(eta, y) - residuals, residuals, (mean,))


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Variance mean + mean² / theta. A spec holds the Poisson limit, theta = inf; a fit's family holds the estimate."""

    link: Link = LOG
    theta: float = inf

    name = "negative_binomial"
    alternative_links = (IDENTITY,)
    is_count = True
    support = "an integer of 0 or more"

    def get_estimates(self) -> dict[str, float]:
        return {"theta": self.theta}

    def with_estimates(self, statistics: Mapping[str, float]) -> Family:
        return replace(self, theta=statistics.get("theta", self.theta))

    def is_in_support(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y == np.floor(y))

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 + np.abs(mean) / self.theta)  # negative for a negative mean, which marks it as invalid

    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        if self.theta == inf:
            return Poisson().compute_deviance(y, mean)
        return 2 * (xlogy(y, y / np.where(y > 0, mean, 1)) - self._compute_mixing_term(y, mean))

    def _compute_mixing_term(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Return (y + theta) log((y + theta) / (mean + theta)), accurately for any ratio."""
        residuals = y - mean
        log_ratio = np.log1p(np.abs(residuals) / (np.minimum(y, mean) + self.theta))
        return (y + self.theta) * np.copysign(log_ratio, residuals)

    def compute_log_likelihood(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        if (theta := self.theta) == inf:
            return Poisson().compute_log_likelihood(y, mean)
        # Loader's saddlepoint form. A difference of log gamma functions would lose digits to a large theta or count.
        count = np.maximum(y, 1)
        errors = (
            _compute_stirling_error(count + theta) - _compute_stirling_error(count) - _compute_stirling_error(theta)
        )
        saturated = errors - np.log(2 * np.pi * count * (1 + count / theta)) / 2
        return np.where(y > 0, saturated, 0) - self.compute_deviance(y, mean) / 2

    def build_distribution(self, mean: np.ndarray, dispersion: Any = 1.0, trials: Any = None) -> Distribution:
        return _build_count_distribution(mean, dispersion * (1 + mean / self.theta))

    def compute_newton_derivatives(self, eta: np.ndarray, y: np.ndarray) -> RowDerivatives:
        """With the log link, the observed information is the expected times (y + theta) / (mean + theta)."""
        if (theta := self.theta) == inf:
            return Poisson(self.link).compute_derivatives(eta, y)
        if self.link != LOG:
            return self.compute_derivatives(eta, y)
        mean = np.exp(eta)
        complement = theta / (mean + theta)
        losses, scores = _compute_log_ratio_term(eta, y) - self._compute_mixing_term(y, mean), (y - mean) * complement
        return RowDerivatives(losses, scores, (mean * complement * complement * (1 + y / theta),))


def _compute_stirling_error(x: Any) -> np.ndarray:
    """Return log Γ(x) minus Stirling's approximation of it, to an absolute error of about 1e-14."""
    series = np.polyval([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], np.maximum(x, 1) ** -2.0) / x
    return np.where(x > 15, series, gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2)


def _compute_log_ratio_term(eta: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return y log(y / exp(eta)), which is 0 where y is 0."""
    return y * (np.log(y + (y == 0)) - eta)


def _build_count_distribution(mean: np.ndarray, variance_ratio: Any) -> Distribution:
    """Return the negative binomial whose variance is `variance_ratio` times its mean; Poisson for a ratio up to 1."""
    excess = np.maximum(variance_ratio - 1, _MIN_EXCESS_VARIANCE)
    return _CountDistribution(np.maximum(mean, 1e-300) / excess, 1 / (1 + excess))


@dataclass(frozen=True, eq=False)
class _CountDistribution:
    """The negative binomial. It avoids `scipy.stats`, which is slow to import and to find quantiles."""

    size: np.ndarray
    success_probability: Any

    def cdf(self, y: np.ndarray, /) -> np.ndarray:
        return np.where(y < 0, 0.0, betainc(self.size, np.floor(np.maximum(y, 0)) + 1, self.success_probability))

    def ppf(self, probability: Any, /) -> np.ndarray:
        """Return the least count whose `cdf` reaches `probability`, by a search from the Cornish-Fisher estimate."""
        arrays = np.broadcast_arrays(self.size, self.success_probability, probability)
        size, success, target = (array.ravel() for array in arrays)
        mean, z = size * (1 - success) / success, ndtri(target.clip(1e-300, 1 - 1e-16))
        start = np.round(np.maximum(mean + z * np.sqrt(mean / success) + (z * z - 1) * (2 / success - 1) / 6, 0))
        # The quantile is in (low, high]. Steps double until both limits are known, and bisection follows.
        low, high, step = np.full(len(start), -1.0), np.where(np.isnan(start), np.nan, np.inf), 1.0
        trials = start[indices := np.flatnonzero(np.isfinite(start) & (target < 1))]
        while len(indices):
            is_reached = _CountDistribution(size[indices], success[indices]).cdf(trials) >= target[indices]
            high[indices[is_reached]], low[indices[~is_reached]] = trials[is_reached], trials[~is_reached]
            lower, upper = low[indices], high[indices]
            middle, stride = np.floor((lower + upper) / 2), np.maximum(step, np.spacing(trials))
            trials = np.where(is_reached, np.maximum(upper - stride, middle), np.minimum(lower + stride, middle))
            is_open = (lower < trials) & (trials < upper)
            indices, trials, step = indices[is_open], trials[is_open], 2 * step
        return high.reshape(arrays[0].shape)
