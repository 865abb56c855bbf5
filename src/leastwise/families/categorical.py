"""The binomial and multinomial distributions, computed without subtractions that would lose a small probability.

`eta` holds the log-odds against the first class: shape (n,) for two classes, and otherwise (n, class_count - 1).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
from scipy.special import xlog1py, xlogy
lazy from scipy import stats

from leastwise.design.matrix import concatenate_columns
from leastwise.families.family import Distribution, Family, RowDerivatives
from leastwise.families.links import CLOGLOG, IDENTITY, LOG, LOGIT, PROBIT, Link, LogProbabilities

_MAX_LOG_ODDS = 600  # keeps exp() finite


@dataclass(frozen=True)
class Binomial(Family):
    """Two classes: y is 1 for the event, and the mean is its probability."""

    link: Link = LOGIT

    name = "binomial"
    canonical_link = LOGIT
    alternative_links = (PROBIT, CLOGLOG, LOG, IDENTITY)
    is_categorical = True
    maximum = 1.0

    @property
    def curvature_bound(self) -> np.ndarray | None:
        """Böhning's bound, which is 1/4 for two classes."""
        return (np.eye(self.predictor_count) - 1 / (self.predictor_count + 1)) / 2 if self.is_canonical else None

    def for_level_count(self, level_count: int) -> Family:
        return Multinomial(class_count=level_count) if level_count > 2 else Binomial(self.link)

    def compute_class_log_odds(self, eta: np.ndarray) -> np.ndarray:
        """Return the log-odds against the first class, which equal eta for the logit link."""
        if self.is_canonical:
            return eta
        if self.link.compute_log_probabilities is None:
            return LOGIT.apply(self.compute_mean(eta).clip(1e-300, 1 - 1e-16))
        log_mean, log_complement, _ = self.link.compute_log_probabilities(eta)
        return log_mean - log_complement

    def is_in_support(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= self.predictor_count) & (y == np.floor(y))

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return -2 * self.compute_log_likelihood(y, mean)

    def compute_log_likelihood(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return xlogy(y, mean) + xlog1py(1 - y, -mean)

    def build_distribution(self, mean: np.ndarray, dispersion: Any = 1.0, trials: Any = None) -> Distribution:
        return stats.bernoulli(mean)

    def compute_residuals(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return evaluate_binomial(eta, y)[1] if self.is_canonical else super().compute_residuals(eta, y)

    def compute_pearson_residuals(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The squared residual equals the odds against the observed class."""
        odds_against = np.expm1(np.minimum(self.compute_derivatives(eta, y).losses, _MAX_LOG_ODDS))
        return np.sign(self.compute_residuals(eta, y)) * np.sqrt(odds_against)

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray) -> RowDerivatives:
        if self.link.compute_log_probabilities is None:
            return super().compute_derivatives(eta, y)
        if not self.is_canonical:
            return compute_bernoulli_derivatives(self.link.compute_log_probabilities(eta), y)
        losses, residuals, variances = evaluate_binomial(eta, y)
        return RowDerivatives(losses, residuals, (variances,))

    def estimate_curvature_ratio(self, r_squared: float) -> float:
        """The mean of p (1 - p) is the variance of y that the fit leaves unexplained, as in discriminant analysis."""
        return max(1 - r_squared, 0.25)


@dataclass(frozen=True, kw_only=True)
class Multinomial(Binomial):
    """Three or more classes: y is a level code, and the mean holds every class's probability, shape (n, classes)."""

    class_count: int

    name = "multinomial"

    @property
    def predictor_count(self) -> int:
        return self.class_count - 1

    def compute_log_likelihood(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return np.log(mean[np.arange(len(y)), y.astype(np.intp)])

    def build_distribution(self, mean: np.ndarray, dispersion: Any = 1.0, trials: Any = None) -> Distribution:
        raise NotImplementedError("unordered classes have no distribution function")

    def compute_mean(self, eta: np.ndarray) -> np.ndarray:
        return compute_class_probabilities(eta)

    def compute_residuals(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return 1 minus the probability of each row's own class."""
        return -np.expm1(-evaluate_multinomial(eta, y)[0])

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray) -> RowDerivatives:
        losses, residuals, mean = evaluate_multinomial(eta, y)

        def generate_curvatures() -> Iterator[np.ndarray]:  # on demand, since there are class_count² / 2 of them
            by_class, complement = np.ascontiguousarray(mean.T), compute_complements(mean).T
            for j, k in combinations_with_replacement(range(1, self.class_count), 2):
                yield by_class[j] * (complement if j == k else by_class)[k]

        return RowDerivatives(losses, residuals[:, 1:], generate_curvatures())

    def generate_margins(self, eta: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
        """A margin is the change in the log-odds of the observed class against the other class of the pair."""
        logits = _prepend_reference_class(eta)
        for j, k in combinations(range(self.class_count), 2):
            yield (logits[:, j] - logits[:, k]) * np.select([y == j, y == k], [1.0, -1.0], np.nan)


def compute_bernoulli_derivatives(logs: LogProbabilities, y: np.ndarray) -> RowDerivatives:
    """Return the negative log-likelihood of each y in [0, 1] and its derivatives, without forming 1 - mean."""
    log_mean, log_complement, log_slope = logs
    event_score, non_event_score = np.exp(log_slope - log_mean), np.exp(log_slope - log_complement)
    losses, scores = -y * log_mean - (1 - y) * log_complement, y * event_score - (1 - y) * non_event_score
    return RowDerivatives(losses, scores, (event_score * non_event_score,))


def compute_class_probabilities(eta: np.ndarray) -> np.ndarray:
    """Return the softmax probability of every class, shape (n, class_count)."""
    logits = _prepend_reference_class(eta)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def compute_null_loss(class_totals: np.ndarray, intercept: bool) -> float:
    """Return the loss of the intercept-only model, or of eta = 0, from the summed row weight of each class."""
    if intercept:
        return float(np.dot(class_totals, np.log(class_totals.sum() / class_totals)))
    return float(class_totals.sum() * np.log(len(class_totals)))


def compute_complements(class_probabilities: np.ndarray) -> np.ndarray:
    """Return 1 minus each probability, as the sum over the other classes, shape (n, class_count)."""
    return np.dot(1 - np.eye(class_probabilities.shape[1]), class_probabilities.T).T


def evaluate_binomial(eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's negative log-likelihood, residual y - p and variance p (1 - p), each of shape (n,)."""
    sign = 2 * y - 1
    margin = sign * eta
    odds = np.exp(-np.abs(eta))  # of the less probable class, so at most 1
    max_probability = 1 / (total := 1 + odds)
    log_total = np.log(total) + (odds - (total - 1))  # as accurate as log1p(odds), and faster
    # The probability of the class that was not observed. `np.where` would branch on each row.
    error_probability = np.maximum(odds, margin < 0) * max_probability
    return log_total - np.minimum(margin, 0), sign * error_probability, max_probability * max_probability * odds


def evaluate_multinomial(eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the negative log-likelihoods, shape (n,), and the residuals and probabilities, shape (n, class_count)."""
    logits, observed = _prepend_reference_class(eta), (np.arange(len(y)), y.astype(np.intp))
    logits -= logits.max(axis=1, keepdims=True)
    odds = np.exp(logits)
    observed_odds, odds[observed] = odds[observed], 0
    other_odds = odds.sum(axis=1)
    odds[observed], total = observed_odds, other_odds + observed_odds
    mean = odds / total[:, None]
    residuals = -mean
    residuals[observed] = other_odds / total
    return np.log1p(other_odds + (observed_odds - 1)) - logits[observed], residuals, mean


def _prepend_reference_class(eta: np.ndarray) -> np.ndarray:
    """Return the log-odds of every class, with zero for the first, shape (n, class_count).

    The array is column-major, in which reductions over the classes are several times faster.
    """
    return concatenate_columns([np.zeros((len(eta), 1)), eta if eta.ndim > 1 else eta[:, None]])
