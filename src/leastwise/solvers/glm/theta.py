"""The negative binomial's theta, by maximum likelihood."""

from collections.abc import Callable
from functools import partial
from math import exp, inf, log

import numpy as np
from scipy.special import digamma, zeta

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError, Option
from leastwise.families.family import Family
from leastwise.families.links import LOG, Link
from leastwise.solvers.glm.null_model import sum_over_responses

type EtaFunction = Callable[[Rows], np.ndarray]  # the linear predictor of training rows, with any offset

_MAX_ITERATIONS = 100
_MAX_LOG_STEP = 2.0
_MAX_LAST_STEP = 1e-4  # the error after a Newton step is about its square
_MIN_EXCESS_VARIANCE = 1e-5  # mean / theta; below this the score is mostly rounding error


def alternate_theta[Result](
    dataset: Dataset, family: Family, solve: Callable[[Family], tuple[Result, EtaFunction]], tolerance: float = 1e-7
) -> tuple[Family, Result]:
    """Alternate `solve` with the estimate of theta until it changes by less than the relative `tolerance`.

    Returns the last family given to `solve`, and its result. A family without theta is solved once.
    """
    for _ in range(_MAX_ITERATIONS):
        result, compute_eta = solve(family)
        if (previous := family.get_estimates().get("theta")) is None:
            return family, result
        theta = estimate_theta(dataset, compute_eta, family.link, previous)
        # A large theta is poorly determined, and affects the variance little.
        if theta == previous or abs(log(theta) - log(previous)) <= tolerance * max(1, min(theta, 1e6) / 100):
            return family, result
        family = family.with_estimates({"theta": theta})
    raise LeastwiseError(t"The estimate of theta did not converge. Use {Option('family', 'poisson')}.")


def estimate_theta(
    dataset: Dataset, compute_eta: EtaFunction, link: Link = LOG, start: float = inf, edf: float = 0.0
) -> float:
    """Return the theta that maximises the likelihood at fixed means; inf if the counts are not overdispersed.

    Means fitted with `edf` degrees of freedom hide some of the overdispersion. A positive `edf` allows for that as REML
    does (the Cox-Reid adjustment), taking each row's leverage as proportional to its IRLS weight.
    """
    if start == inf:
        excess, mean_squares, mean_sum = dataset.reduce(partial(_sum_moments, compute_eta, link))
        if (excess := excess + edf * mean_squares / mean_sum) <= 0:  # twice the score of 1 / theta at 0
            return inf
        start = min(mean_squares / excess, _compute_max_theta(mean_squares / mean_sum))
    low, high, log_theta = -inf, inf, log(start)
    for _ in range(_MAX_ITERATIONS):  # Newton's method on log(theta), safeguarded by bisection
        theta = exp(log_theta)
        score, curvature, share_sums = dataset.reduce(partial(_sum_derivatives, compute_eta, link, theta))
        _, second, third = share_sums / share_sums[0]
        score, curvature = score - edf * second / 2, curvature - edf * (second * (1 + second) / 2 - third)
        upper_limit = log(_compute_max_theta(theta * second))
        if score > 0 and log_theta > upper_limit - 0.01:
            return inf
        low, high = (log_theta, high) if score > 0 else (low, log_theta)
        step = score / max(curvature, abs(score) / _MAX_LOG_STEP, 1e-300)
        if abs(step) < _MAX_LAST_STEP or high - low < 1e-9:
            return exp(min(max(log_theta + step, low), high))
        log_theta = min(log_theta + step if low < log_theta + step < high else (low + high) / 2, upper_limit)
    raise LeastwiseError(t"The estimate of theta did not converge. Use {Option('family', 'poisson')}.")


def _compute_max_theta(typical_mean: float) -> float:
    return max(typical_mean, 1) / _MIN_EXCESS_VARIANCE


def _sum_moments(compute_eta: EtaFunction, link: Link, rows: Rows) -> np.ndarray:
    mean = link.invert(compute_eta(rows))
    return rows.apply_weights(np.stack([(rows.y - mean) ** 2 - rows.y, mean**2, mean])).sum(axis=1)


def _sum_derivatives(compute_eta: EtaFunction, link: Link, theta: float, rows: Rows) -> tuple[float, float, np.ndarray]:
    """Return the score and information of log(theta), and the sums of powers 1 to 3 of mean / (mean + theta)."""

    def compute_gamma_terms(y: np.ndarray) -> np.ndarray:
        return np.array([digamma(y + theta) - digamma(theta), zeta(2, y + theta) - zeta(2, theta)])

    first, second = sum_over_responses(compute_gamma_terms, rows)
    mean = link.invert(compute_eta(rows))
    reciprocal = 1 / (mean + theta)
    ratio, shares, relative_mean = (mean - rows.y) * reciprocal, mean * reciprocal, mean / theta
    score = theta * float(first + rows.apply_weights(ratio - np.log1p(relative_mean)).sum())
    second += np.dot(rows.apply_weights(relative_mean - ratio), reciprocal)
    weighted = rows.apply_weights(shares)
    share_sums = np.array([weighted.sum(), np.dot(weighted, shares), np.dot(weighted * shares, shares)])
    return score, -score - theta**2 * float(second), share_sums
