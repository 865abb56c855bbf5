"""What a distribution must define, and what follows from that for any link."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from leastwise.design.matrix import Matrix
from leastwise.families.links import Link


class RowDerivatives(NamedTuple):
    """Each row's loss and its derivatives with respect to eta, before row weights."""

    losses: np.ndarray  # half the unit deviance, shape (n,)
    scores: np.ndarray  # minus the first derivative, shaped like eta
    # The IRLS weights: one (n,) array for each pair j <= k of linear predictors, negated where j != k.
    curvatures: Iterable[np.ndarray]


class Distribution(Protocol):
    """The distribution of each row's response, with the method names of SciPy's frozen distributions."""

    def cdf(self, y: np.ndarray, /) -> np.ndarray: ...

    def ppf(self, probability: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Family(ABC):
    """A distribution with its link. `eta` has shape (n,), or (n, predictor_count) with several linear predictors."""

    link: Link

    name: ClassVar[str]
    canonical_link: ClassVar[Link | None] = None  # optional: declaring it saves a pass when fitting with that link
    alternative_links: ClassVar[tuple[Link, ...]] = ()  # what `link=` may name besides the default
    support: ClassVar[str] = "a value that the distribution can produce"  # for error messages
    maximum: ClassVar[float] = np.inf  # of the mean
    has_robust_default: ClassVar[bool] = False  # whether data usually exceed its variance, so that HC2 is the default
    has_dispersion: ClassVar[bool] = False  # whether the variance has a free scale parameter
    is_count: ClassVar[bool] = False  # whether the distribution is that of unbounded counts
    is_categorical: ClassVar[bool] = False  # whether the response is read as a factor, so that y holds level codes
    is_normal: ClassVar[bool] = False  # whether the likelihood is that of least squares, whatever the link
    accepts_trials: ClassVar[bool] = False  # whether a row's weight can be the number of trials of a proportion
    accepts_exposure: ClassVar[bool] = False  # whether a row's weight can be the exposure of a rate

    @abstractmethod
    def is_in_support(self, y: np.ndarray) -> np.ndarray:
        """Return a mask of the responses that the distribution can produce."""

    @abstractmethod
    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the variance function V(mean)."""

    @abstractmethod
    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Return each row's unit deviance."""

    def compute_log_likelihood(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Return each row's log density at a dispersion of 1; NaN unless the family defines it."""
        return np.full(len(y), np.nan)

    @abstractmethod
    def build_distribution(self, mean: np.ndarray, dispersion: Any = 1.0, trials: Any = None) -> Distribution:
        """Return the response's distribution with variance `dispersion` * V(mean). `trials` is for proportions."""

    @property
    def predictor_count(self) -> int:
        """The number of linear predictors. Coefficient vectors hold one block of design columns for each."""
        return 1

    @property
    def has_additive_errors(self) -> bool:
        """Whether y = eta + error, so that least squares fits it and a variance model gives prediction intervals."""
        return False

    @property
    def is_numeric_glm(self) -> bool:
        """Whether the response is a number whose whole distribution follows from its mean and the dispersion."""
        return not (self.has_additive_errors or self.is_categorical)

    @property
    def is_canonical(self) -> bool:
        """Whether the link is the canonical one, for which the observed and expected information are equal."""
        return self.link == self.canonical_link

    @property
    def is_logistic(self) -> bool:
        """Whether eta holds the log-odds of two or more classes."""
        return self.is_categorical and self.is_canonical

    @property
    def is_binary_logistic(self) -> bool:
        return self.is_logistic and self.predictor_count == 1

    @property
    def is_semicontinuous(self) -> bool:
        """Whether the response is exactly 0 with a positive probability, and otherwise continuous."""
        return False

    @property
    def curvature_bound(self) -> np.ndarray | None:
        """An upper bound on any row's Hessian with respect to eta, shape (predictor_count,) * 2; None if unbounded."""
        return None

    def for_level_count(self, level_count: int) -> Family:
        """Return the family for a response with this many levels; `level_count` is 0 for a numeric response."""
        return self

    def build_overdispersed_family(self) -> Family | None:
        """Return the family that adds a parameter for a larger variance, if there is one."""
        return None

    def get_estimates(self) -> dict[str, float]:
        """Return any parameter of the family's own, such as theta, by its name in a fit's statistics."""
        return {}

    def with_estimates(self, statistics: Mapping[str, float]) -> Family:
        """Return the family with any parameter of its own, such as theta, set from a fit's statistics."""
        return self

    def compute_saturated_log_likelihood(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        """Return each row's log density where the mean equals y.

        With a dispersion the default is the saddlepoint form, which is exact for the Gaussian and inverse Gaussian.
        """
        if self.has_dispersion:
            return -np.log(2 * np.pi * dispersion * self.compute_variance(y)) / 2
        return self.compute_log_likelihood(y, y)

    def compute_class_log_odds(self, eta: np.ndarray) -> np.ndarray:
        """For a categorical response, return the log-odds against the first class."""
        return eta

    def compute_mean(self, eta: np.ndarray) -> np.ndarray:
        return self.link.invert(eta)

    def compute_residuals(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the response residuals, y minus its mean, shape (n,)."""
        return y - self.compute_mean(eta)

    def compute_pearson_residuals(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the response residuals divided by sqrt(V(mean)), shape (n,)."""
        mean = self.compute_mean(eta)
        return (y - mean) / np.sqrt(np.maximum(self.compute_variance(mean), 1e-300))

    def compute_deviance_residuals(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the signed square roots of the unit deviances, shape (n,)."""
        deviances = 2 * self.compute_derivatives(eta, y).losses
        return np.sign(self.compute_residuals(eta, y)) * np.sqrt(np.maximum(deviances, 0))

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray) -> RowDerivatives:
        """Return the derivatives with the expected information as the curvature, which is never negative.

        The loss is not finite where the mean overflows or is outside the distribution's range.
        """
        mean, slope = self.link.invert(eta), self.link.differentiate(eta)
        variance = self.compute_variance(mean)
        # A mean that has rounded to the boundary of its range has no variance, and contributes no derivatives.
        ratio = slope / np.where(variance > 0, variance, np.inf)
        losses = np.where(variance < 0, np.inf, self.compute_deviance(y, mean) / 2)
        return RowDerivatives(losses, (y - mean) * ratio, (slope * ratio,))

    def compute_newton_derivatives(self, eta: np.ndarray, y: np.ndarray) -> RowDerivatives:
        """Return the derivatives that determine the solver's steps. The default gives Fisher scoring.

        A family whose observed information is never negative can return that instead, for quadratic convergence.
        """
        return self.compute_derivatives(eta, y)

    def estimate_curvature_ratio(self, r_squared: float) -> float:
        """Return the expected ratio of the fitted model's mean curvature to the null model's, to scale the first step.

        `r_squared` is the null model's score statistic per unit of row weight.
        """
        return 1.0

    def generate_margins(self, eta: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
        """Yield how far a change `eta` moves each row toward a limit in which it is fitted perfectly, shape (n,).

        There is one array for each pair j < k among zero and the linear predictors, with NaN in rows that the pair
        does not affect. A response on the boundary, such as a count of 0, has an infinite link value. Any other has a
        finite optimum, so a change in either direction has a negative margin.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            limit = self.link.apply(y)
        yield np.where(np.isinf(limit), np.sign(limit) * eta, -np.abs(eta))


def compute_linear_predictors(z: Matrix, coef: np.ndarray) -> np.ndarray:
    """Return the product of the design rows `z` with each block of p entries of `coef`, shape (blocks, n)."""
    layout = z.layout
    coef = coef.reshape(-1, layout.width)
    etas = np.dot(coef[:, layout.dense], z.dense.T)
    if z.sparse is not None:
        etas += (z.sparse @ coef[:, layout.sparse].T).T
    if layout.intercept:
        etas += coef[:, :1]
    return etas


def compute_linear_predictor(z: Matrix, coef: np.ndarray) -> np.ndarray:
    """Return eta for the design rows `z`, inferring the number of linear predictors from the length of `coef`."""
    return z.dot(coef) if len(coef) == z.layout.width else compute_linear_predictors(z, coef).T
