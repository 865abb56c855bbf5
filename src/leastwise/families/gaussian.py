"""The normal distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import stats

from leastwise.families.family import Distribution, Family
from leastwise.families.links import IDENTITY, LOG, Link


@dataclass(frozen=True)
class Gaussian(Family):
    link: Link = IDENTITY

    name = "gaussian"
    canonical_link = IDENTITY
    alternative_links = (LOG,)
    has_dispersion = True
    is_normal = True

    @property
    def has_additive_errors(self) -> bool:
        return self.link == IDENTITY

    def is_in_support(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y)

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return (y - mean) ** 2

    def compute_log_likelihood(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return -(self.compute_deviance(y, mean) + np.log(2 * np.pi)) / 2

    def build_distribution(self, mean: np.ndarray, dispersion: Any = 1.0, trials: Any = None) -> Distribution:
        return stats.norm(mean, np.sqrt(dispersion))
