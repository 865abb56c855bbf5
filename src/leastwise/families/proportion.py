"""The binomial family for a numeric response: successes divided by trials, or any fraction in [0, 1]."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv, betaln, entr, gammaln, rel_entr, xlog1py, xlogy

from leastwise.families.categorical import Binomial, compute_bernoulli_derivatives
from leastwise.families.family import Distribution, Family, RowDerivatives
from leastwise.families.links import LOGIT, Link

_MAX_SUMMED_COUNT = 2000  # above this many successes the beta-binomial is approximated by a beta
_MAX_TAIL_COUNT = 100  # likewise for `cdf`, above this many of both successes and failures
_MIN_CORRELATION, _MAX_CORRELATION = 1e-9, 1 - 1e-6


@dataclass(frozen=True)
class Proportion(Family):
    """A row's number of trials is its weight."""

    link: Link = LOGIT

    name = "proportion"
    canonical_link = LOGIT
    alternative_links = Binomial.alternative_links
    has_robust_default = True
    accepts_trials = True
    maximum = 1.0
    support = "between 0 and 1, or with trials between 0 and the number of trials"

    @property
    def curvature_bound(self) -> np.ndarray | None:
        return Binomial(self.link).curvature_bound

    def is_in_support(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def compute_deviance(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return 2 * (rel_entr(y, mean) + rel_entr(1 - y, 1 - mean))

    def compute_log_likelihood(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return xlogy(y, mean) + xlog1py(1 - y, -mean)

    def compute_saturated_log_likelihood(self, y: np.ndarray, dispersion: Any) -> np.ndarray:
        """Per trial, for 1 / `dispersion` trials; NaN where the successes are not an integer."""
        trials = 1 / dispersion
        successes = y * trials
        log_combinations = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)
        is_count = np.isclose(successes, np.round(successes), rtol=1e-9, atol=1e-6)
        return np.where(is_count, log_combinations / trials + self.compute_log_likelihood(y, y), np.nan)

    def build_distribution(self, mean: np.ndarray, dispersion: Any = 1.0, trials: Any = None) -> Distribution:
        """A beta-binomial proportion with `trials`, and otherwise a beta."""
        mean = mean.clip(1e-300, 1 - 1e-15)
        if trials is None:
            return _Beta.from_moments(mean, dispersion)
        mixing = _Beta.from_moments(mean, (dispersion * trials - 1) / np.maximum(trials - 1, 1))
        return _BetaBinomial(trials, mixing, _Beta.from_moments(mean, dispersion))

    def compute_derivatives(self, eta: np.ndarray, y: np.ndarray) -> RowDerivatives:
        if self.link.compute_log_probabilities is None:
            return super().compute_derivatives(eta, y)
        derivatives = compute_bernoulli_derivatives(self.link.compute_log_probabilities(eta), y)
        return derivatives._replace(losses=derivatives.losses - entr(y) - entr(1 - y))


@dataclass(frozen=True, eq=False)
class _Beta:
    a: np.ndarray
    b: np.ndarray

    @staticmethod
    def from_moments(mean: np.ndarray, dispersion: Any) -> _Beta:
        """The variance is `dispersion` times mean (1 - mean)."""
        concentration = 1 / np.clip(dispersion, _MIN_CORRELATION, _MAX_CORRELATION) - 1
        return _Beta(mean * concentration, (1 - mean) * concentration)

    def cdf(self, y: np.ndarray, /) -> np.ndarray:
        return betainc(self.a, self.b, np.clip(y, 0, 1))

    def ppf(self, probability: Any, /) -> np.ndarray:
        return betaincinv(self.a, self.b, probability)


@dataclass(frozen=True, eq=False)
class _BetaBinomial:
    """Successes divided by `trials`. SciPy's version loops over the rows in Python."""

    trials: np.ndarray
    mixing: _Beta  # of the success probability
    approximation: _Beta  # with the same mean and variance

    def cdf(self, y: np.ndarray, /) -> np.ndarray:
        successes = np.floor(y * self.trials + 1e-7)
        mirrored = replace(self, mixing=_Beta(self.mixing.b, self.mixing.a))
        upper_tail = mirrored._sum_lower_tail(self.trials - successes - 1)
        result = np.where(np.isnan(upper_tail), self.approximation.cdf((successes + 0.5) / self.trials), 1 - upper_tail)
        return np.where(np.isnan(lower_tail := self._sum_lower_tail(successes)), result, lower_tail)

    def _sum_lower_tail(self, successes: np.ndarray) -> np.ndarray:
        """Return the probability of at most `successes`, or NaN where those exceed `_MAX_TAIL_COUNT`."""
        result = np.where(successes < 0, 0.0, np.nan)
        max_count = np.max(successes, where=successes <= _MAX_TAIL_COUNT, initial=0)
        for count, cumulative in islice(self._generate_cdf(), int(max_count) + 1):
            result = np.where(successes == count, cumulative, result)
        return result

    def ppf(self, probability: Any, /) -> np.ndarray:
        successes = np.zeros(len(self.trials))
        for _, cumulative in self._generate_cdf():
            if not (is_below := cumulative < probability).any():
                break
            successes += is_below
        approximate = np.round(self.approximation.ppf(probability) * self.trials)
        is_summed = (successes < _MAX_SUMMED_COUNT) & ~np.isnan(approximate)
        return np.where(is_summed, successes, approximate) / self.trials

    def _generate_cdf(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each count from 0, with every row's probability of at most that many successes."""
        a, b, trials = self.mixing.a, self.mixing.b, self.trials
        log_mass, cumulative = betaln(a, trials + b) - betaln(a, b), np.zeros(len(trials))
        for count in range(_MAX_SUMMED_COUNT):
            cumulative = np.where(count >= trials, 1.0, np.minimum(cumulative + np.exp(log_mass), 1))
            yield count, cumulative
            failures = np.maximum(trials - count, 1)
            log_mass += np.log(failures * (count + a) / ((count + 1) * (failures - 1 + b)))
