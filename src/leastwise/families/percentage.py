"""Fractional regression for a response between 0 and 100 (Papke and Wooldridge 1996)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.families.family import Distribution, Family, RowDerivatives
from leastwise.families.links import PERCENT_LOGIT, Link
from leastwise.families.proportion import Proportion

_FRACTION = Proportion()


@dataclass(frozen=True)
class Percentage(Family):
    """A hundredth of the response has the mean and the variance function of a proportion, with a free dispersion."""

    link: Link = PERCENT_LOGIT

    name = "percentage"
    canonical_link = PERCENT_LOGIT
    has_dispersion = True
    has_robust_default = True
    maximum = 100.0
    support = "between 0 and 100"

    def is_in_support(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= self.maximum)

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean / self.maximum)

    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return self.maximum * _FRACTION.compute_deviance(y / self.maximum, mean / self.maximum)

    def compute_saturated_log_likelihood(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        """NaN: only the mean and the variance are modelled."""
        return self.compute_log_likelihood(y, y)

    def build_distribution(self, mean: np.ndarray, dispersion: Any = 1.0, trials: Any = None) -> Distribution:
        return _Scaled(_FRACTION.build_distribution(mean / self.maximum, dispersion / self.maximum), self.maximum)

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray) -> RowDerivatives:
        losses, scores, (curvatures,) = _FRACTION.compute_derivatives(eta, y / self.maximum)
        return RowDerivatives(self.maximum * losses, self.maximum * scores, (self.maximum * curvatures,))


@dataclass(frozen=True, eq=False)
class _Scaled:
    distribution: Distribution
    factor: float

    def cdf(self, y: np.ndarray, /) -> np.ndarray:
        return self.distribution.cdf(y / self.factor)

    def ppf(self, probability: Any, /) -> np.ndarray:
        return self.factor * self.distribution.ppf(probability)
