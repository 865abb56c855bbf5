"""Each family against finite differences, its own likelihood, and scipy.stats."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from helpers import approx
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from leastwise.families.categorical import Binomial, Multinomial, compute_class_probabilities
from leastwise.families.counts import Poisson
from leastwise.families.gamma import Gamma
from leastwise.families.gaussian import Gaussian
from leastwise.families.links import LOG, Link

PROBIT = Link("probit", stats.norm.ppf, stats.norm.cdf, stats.norm.pdf)
DISTRIBUTIONS = {
    Gaussian(): stats.norm,
    Gaussian(LOG): stats.norm,
    Binomial(): stats.bernoulli,
    Binomial(PROBIT): stats.bernoulli,
    Gamma(): lambda mean: stats.expon(scale=mean),
    Poisson(): stats.poisson,
}
MULTINOMIAL = Multinomial(class_count=4)
ROW_COUNT = 12


def for_families(*families):
    def decorate(test):
        test = settings(max_examples=10, derandomize=True, deadline=None)(given(seed=st.integers(0, 9999))(test))
        return pytest.mark.parametrize("family", families, ids=lambda f: f"{f.name}-{f.link.name}")(test)

    return decorate


def simulate_data(family, seed):
    rng = np.random.default_rng(seed)
    eta = rng.uniform(-3, 3, (ROW_COUNT, family.predictor_count)).squeeze()
    if family.is_categorical:
        return eta, rng.integers(0, family.predictor_count + 1, ROW_COUNT).astype(float)
    return eta, DISTRIBUTIONS[family](family.compute_mean(eta)).rvs(random_state=rng).astype(float)


def differentiate(function, eta, index):
    """Return the central difference with respect to linear predictor `index`."""
    step = 1e-5 if eta.ndim == 1 else 1e-5 * np.eye(eta.shape[1])[index]
    return (function(eta + step) - function(eta - step)) / 2e-5


@for_families(*DISTRIBUTIONS, MULTINOMIAL)
def test_scores_are_the_negative_gradient_of_half_the_deviance(family, seed):
    eta, y = simulate_data(family, seed)

    def compute_losses(eta):
        return family.compute_deviance(y, family.compute_mean(eta)) / 2

    expected = np.column_stack([-differentiate(compute_losses, eta, j) for j in range(family.predictor_count)])
    for derivatives in (family.compute_derivatives(eta, y), family.compute_newton_derivatives(eta, y)):
        assert derivatives.losses == approx(compute_losses(eta), abs=1e-12)
        assert derivatives.scores == approx(expected.squeeze(), 1e-6, abs=1e-8)


@for_families(Gaussian(), Binomial(), Gamma(), Poisson(), MULTINOMIAL)
def test_newton_curvatures_are_the_hessian(family, seed):
    eta, y = simulate_data(family, seed)

    def compute_scores(eta):
        return family.compute_derivatives(eta, y).scores.reshape(ROW_COUNT, -1)

    pairs = combinations_with_replacement(range(family.predictor_count), 2)
    for (j, k), curvature in zip(pairs, family.compute_newton_derivatives(eta, y).curvatures, strict=True):
        expected = -differentiate(compute_scores, eta, j)[:, k]
        assert (curvature if j == k else -curvature) == approx(expected, 1e-6, abs=1e-8)


@for_families(*DISTRIBUTIONS)
def test_curvature_is_the_expected_information(family, seed):
    eta, y = simulate_data(family, seed)
    variance = DISTRIBUTIONS[family](family.compute_mean(eta)).var()
    (curvature,) = family.compute_derivatives(eta, y).curvatures
    assert curvature == approx(differentiate(family.compute_mean, eta, 0) ** 2 / variance, 1e-6)


@for_families(*DISTRIBUTIONS)
def test_likelihood_deviance_and_residuals_match_scipy(family, seed):
    eta, y = simulate_data(family, seed)
    mean = family.compute_mean(eta)

    def compute_log_density(mean):
        distribution = DISTRIBUTIONS[family](mean)
        return distribution.logpmf(y) if hasattr(distribution, "logpmf") else distribution.logpdf(y)

    deviance = 2 * (compute_log_density(y) - compute_log_density(mean))
    assert family.is_in_support(y).all()
    assert family.compute_log_likelihood(y, mean) == approx(compute_log_density(mean))
    assert family.compute_deviance(y, mean) == approx(deviance, abs=1e-12)
    assert family.compute_residuals(eta, y) == approx(y - mean)
    assert family.compute_pearson_residuals(eta, y) == approx((y - mean) / DISTRIBUTIONS[family](mean).std())
    assert family.compute_deviance_residuals(eta, y) == approx(np.sign(y - mean) * np.sqrt(deviance), abs=1e-9)


@for_families(*DISTRIBUTIONS)
def test_quantiles_match_scipy(family, seed):
    mean, probability = family.compute_mean(simulate_data(family, seed)[0]), (seed + 0.5) / 10_000
    assert family.build_distribution(mean).ppf(probability) == approx(DISTRIBUTIONS[family](mean).ppf(probability))


@for_families(Binomial(), MULTINOMIAL)
def test_class_probabilities_have_the_given_log_odds(family, seed):
    eta, y = simulate_data(family, seed)
    probabilities = compute_class_probabilities(eta)
    assert probabilities.sum(axis=1) == approx(np.ones(ROW_COUNT))
    assert np.log(probabilities[:, 1:] / probabilities[:, :1]).squeeze() == approx(eta, abs=1e-12)
    observed = probabilities[np.arange(ROW_COUNT), y.astype(int)]
    assert family.compute_pearson_residuals(eta, y) ** 2 == approx((1 - observed) / observed)


def test_extreme_log_odds_keep_small_probabilities():
    losses, scores, (curvature,) = Binomial().compute_derivatives(np.array([500.0, 500.0]), np.array([1.0, 0.0]))
    assert losses == approx([np.exp(-500), 500])
    assert scores == approx([np.exp(-500), -1])
    assert curvature == approx([np.exp(-500)] * 2)


@pytest.mark.parametrize(
    ("family", "expected"),
    [(Gaussian(), [-1, 0, 0.5, 1, 3, 4]), (Gamma(), [0.5, 1, 3, 4]), (Binomial(), [0, 1]), (MULTINOMIAL, [0, 1, 3])],
)
def test_support_contains_only_valid_responses(family, expected):
    y = np.array([-1, 0, 0.5, 1, 3, 4, np.inf, np.nan])
    assert y[family.is_in_support(y)].tolist() == expected
