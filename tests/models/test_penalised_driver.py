"""Penalised fits of a prepared dataset: the Poisson family, and the notices."""

import numpy as np
import pytest
from helpers import approx
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leastwise import LeastwiseError
from leastwise.design.formula import parse_formula
from leastwise.design.preparation import prepare_dataset
from leastwise.families.categorical import Binomial
from leastwise.families.counts import Poisson
from leastwise.families.gaussian import Gaussian
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.core.spec import ModelSpec
from leastwise.models.penalised.fit import fit_penalised
from leastwise.notices import Notice
from leastwise.presentation.notices import format_notice
from leastwise.resampling.spec import CrossValidationSpec

EXACT_NEWTON = {"solver": "newton-cholesky", "tol": 1e-12}


def simulate_counts(row_count=200, column_count=5, base_rate=2.0):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((row_count, column_count))
    return x, rng.poisson(base_rate * np.exp(x[:, :2] @ [0.8, -0.5])).astype(float)


def build_penalty(alpha, l1_ratio, standardize=True):
    return PenaltySpec.from_options("elastic_net", l1_ratio, "mean", standardize, alpha)


def solve_path(dataset, family, penalty, cv=None, rule="min"):
    folds = CrossValidationSpec.from_options(cv, rule)
    spec = ModelSpec(parse_formula("y ~ x"), family, penalty=penalty, cross_validation=folds)  # the formula is not read
    return fit_penalised(spec, penalty, dataset)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(200, 5), (40, 1100)])
def test_poisson_ridge_matches_scikit_learn(intercept, shape):
    x, y = simulate_counts(*shape)
    weights = np.resize([1, 2, 0.5], len(y))
    dataset = prepare_dataset(x, y, weights=weights, intercept=intercept)
    solution = solve_path(dataset, Poisson(), build_penalty(0.3, 0, standardize=False))
    peer = PoissonRegressor(alpha=0.3, fit_intercept=intercept, **EXACT_NEWTON).fit(x, y, weights)
    assert solution.estimate.reported_coef == approx([*[peer.intercept_] * intercept, *peer.coef_], 1e-7, abs=1e-9)
    deviance = mean_poisson_deviance(y, peer.predict(x), sample_weight=weights) * weights.sum()
    assert solution.statistics["deviance"] == approx(deviance, 1e-7)
    if intercept:
        assert solution.statistics["pseudo_r2"] == approx(peer.score(x, y, weights), 1e-7)


@pytest.mark.parametrize("base_rate", [0.1, 2, 1e7])
def test_poisson_lasso_satisfies_the_kkt_conditions(base_rate):
    x, y = simulate_counts(column_count=12, base_rate=base_rate)
    x, alpha = (x + 3) * 10.0 ** np.arange(-6, 6), 0.1 * base_rate
    intercept, *coef = solve_path(prepare_dataset(x, y), Poisson(), build_penalty(alpha, 1)).estimate.reported_coef
    residuals, signs = y - np.exp(intercept + x @ coef), np.sign(coef)
    scores = (x - x.mean(axis=0)).T @ residuals / len(y) / x.std(axis=0)
    assert 0 < np.count_nonzero(signs) < len(signs)
    assert abs(residuals.mean()) < 1e-9 * base_rate
    assert np.abs(scores[signs == 0]).max() <= alpha
    assert scores[signs != 0] == approx(alpha * signs[signs != 0], 1e-8)


def test_poisson_curve_matches_a_pipeline_refitted_in_each_fold():
    x, y = simulate_counts()
    dataset, alphas, splits = prepare_dataset(x, y), [3, 0.3, 0.03], list(KFold(4).split(x))

    def compute_deviance(alpha, train, test):
        model = make_pipeline(StandardScaler(), PoissonRegressor(alpha=alpha, **EXACT_NEWTON)).fit(x[train], y[train])
        return mean_poisson_deviance(y[test], model.predict(x[test]))

    expected = np.array([[compute_deviance(alpha, *split) for alpha in alphas] for split in splits])
    solution = solve_path(dataset, Poisson(), build_penalty(alphas, 0), splits)
    assert 2 * solution.part.curve.fold_errors == approx(expected, 1e-6)
    assert solution.statistics["cv_mean_deviance"] == approx(expected.mean(axis=0).min(), 1e-6)
    fixed = solve_path(dataset, Poisson(), build_penalty(3, 0), splits)
    held_out = fixed.part.get_validation_curve(fixed)
    assert 2 * held_out.errors == approx([expected[:, 0].mean()], 1e-6)


@pytest.mark.parametrize("base_rate", [2, 1e5])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_poisson_default_grid_recovers_the_true_coefficients(l1_ratio, base_rate):
    dataset = prepare_dataset(*simulate_counts(600, base_rate=base_rate))
    solution = solve_path(dataset, Poisson(), build_penalty("cv", l1_ratio), cv=3)
    assert solution.estimate.reported_coef == approx([np.log(base_rate), 0.8, -0.5, 0, 0, 0], abs=0.08)
    assert np.abs(solution.part.path.coefs[0]).max() < 0.01


def test_poisson_stability_separates_signal_from_noise():
    dataset, penalty = prepare_dataset(*simulate_counts(600)), build_penalty(0.3, 1)
    fit = solve_path(dataset, Poisson(), penalty)
    stability = fit.part.compute_stability(fit)
    assert stability.term_selected[:2].tolist() == [1, 1]
    assert stability.term_selected[2:].max() < 0.5


def test_degenerate_counts():
    x, _ = simulate_counts(30)
    constant = solve_path(prepare_dataset(x, np.full(30, 3.0)), Poisson(), build_penalty(0.1, 0.5))
    assert constant.estimate.reported_coef == approx([np.log(3), 0, 0, 0, 0, 0])
    one_event = solve_path(prepare_dataset(x, 4.0 * (np.arange(30) == 7)), Poisson(), build_penalty([1, 0.1], 0.5))
    assert Notice("penalised_folds_skipped", {"count": 1, "is_categorical": False}) in one_event.notices
    with pytest.raises(LeastwiseError, match="log link"):
        solve_path(prepare_dataset(x, np.zeros(30)), Poisson(), build_penalty(0.1, 0.5))


@pytest.mark.parametrize(
    ("formula", "alpha", "expected"),
    [
        ("y ~ x", "cv", []),
        ("y ~ x + constant", 0.01, ["penalised_constant_columns"]),
        ("constant ~ x", "cv", ["penalised_constant_response"]),
        ("y ~ x", 100, ["penalised_underfit"]),
        ("noise ~ x", [100, 200], ["penalised_all_zero"]),
        ("y ~ 0 + x", 0.01, ["penalised_uncentred_r2"]),
        ("separated ~ x", [0.1, 0.01], ["penalised_possible_separation"]),
    ],
)
def test_notices(formula, alpha, expected):
    x, noise = np.random.default_rng(0).standard_normal((2, 200))
    data = {"x": x, "noise": noise, "y": 2 * x + noise, "constant": np.ones(200), "separated": x > 0}
    family = Binomial() if formula.startswith("separated") else Gaussian()
    notices = solve_path(
        prepare_dataset(formula, data, categorical_response=family.is_categorical), family, build_penalty(alpha, 1)
    ).notices
    assert [notice.code for notice in notices] == expected
    assert all(format_notice(notice).endswith(".") for notice in notices)
