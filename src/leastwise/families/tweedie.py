"""The Tweedie distributions, whose variance is a power of the mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.families.family import Distribution, Family, RowDerivatives
from leastwise.families.gamma import HurdleGamma
from leastwise.families.links import IDENTITY, LOG, Link


@dataclass(frozen=True)
class Tweedie(Family):
    """For 1 < power < 2, a Poisson sum of gamma amounts, which can be exactly 0. Above 2, it is positive."""

    link: Link = LOG
    power: float = 1.5

    name = "tweedie"
    alternative_links = (IDENTITY,)
    has_dispersion = True
    support = "0 or more, and above 0 for a power above 2"

    @property
    def is_semicontinuous(self) -> bool:
        return self.power < 2

    def is_in_support(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0 if self.power < 2 else y > 0) & np.isfinite(y)

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**self.power

    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        first, second = 1 - self.power, 2 - self.power
        cross_term = y * np.where(y > 0, mean, 1) ** first
        return 2 * (y**second / (first * second) - cross_term / first + mean**second / second)

    def compute_saturated_log_likelihood(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        """NaN, as in R: the density has no closed form."""
        return self.compute_log_likelihood(y, y)

    def build_distribution(self, mean: np.ndarray, dispersion: Any = 1.0, trials: Any = None) -> Distribution:
        """The probability of 0, the mean and the variance are exact; the positive part is approximated by a gamma."""
        rate = mean ** (2 - self.power) / (dispersion * (2 - self.power)) if self.power < 2 else np.inf
        positive_probability = -np.expm1(-rate)
        squared_cv = positive_probability * dispersion * mean ** (self.power - 2) - np.exp(-rate)
        return HurdleGamma(positive_probability, 1 / squared_cv, mean / positive_probability * squared_cv)

    def compute_newton_derivatives(self, eta: np.ndarray, y: np.ndarray) -> RowDerivatives:
        """With the log link and a power below 2, the observed information is positive."""
        losses, scores, (curvature,) = self.compute_derivatives(eta, y)
        is_convex = self.link == LOG and self.power < 2
        return RowDerivatives(losses, scores, (curvature + (self.power - 1) * scores if is_convex else curvature,))
