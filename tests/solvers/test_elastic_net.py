"""The penalised solvers against scikit-learn, exact arithmetic and the KKT conditions."""

import tracemalloc

import mpmath
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet, Ridge

from leastwise.solvers.penalised import working_set
from leastwise.solvers.penalised.elastic_net import Penalty, compute_max_alpha, solve_elastic_net
from leastwise.solvers.penalised.hessian import InverseHessian
from leastwise.solvers.penalised.problems import centre_problem
from leastwise.solvers.penalised.ridge import compute_effective_df, solve_ridge, solve_ridge_wide
from leastwise.solvers.penalised.working_set import solve_elastic_net_wide

STORAGE = pytest.mark.parametrize("to_storage", [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_array])


def simulate_data(rows, columns, seed=0, common_factor=0.0, density=1.0):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((rows, columns)) + common_factor * rng.standard_normal((rows, 1)) + 1) * (
        rng.random((rows, columns)) < density
    )
    return X, X[:, :5] @ np.arange(1.0, 6)[:columns] + rng.standard_normal(rows)


def compute_moments(X, y):
    X, y = X - X.mean(0), y - y.mean()
    return X.T @ X / len(y), X.T @ y / len(y)


def assert_kkt_conditions(X, y, penalty, alphas, coefs):
    X, y = X - X.mean(0), y - y.mean()
    for alpha, b in zip(alphas, coefs, strict=True):
        neg_gradient = X.T @ (y - X @ b) / len(y) - alpha * penalty.l2 * b
        tolerance = 1e-9 * X.std(0) * y.std()
        assert (np.abs(neg_gradient) <= alpha * penalty.l1 + tolerance).all()
        assert (np.abs(neg_gradient - alpha * penalty.l1 * np.sign(b)) <= tolerance)[b != 0].all()


@pytest.mark.parametrize("l1_ratio", [1, 0.3])
def test_gram_solution_matches_scikit_learn(l1_ratio):
    X, y = simulate_data(60, 12, common_factor=0.3)
    actual = solve_elastic_net(*compute_moments(X, y), Penalty.from_l1_ratio(l1_ratio, np.ones(12)), 1.5).coefs[0]
    expected = ElasticNet(alpha=1.5, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6).fit(X, y).coef_
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=0)
    assert (actual == 0).any()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.integers(3, 40), st.integers(3, 60), st.integers(0, 10**6), st.sampled_from([0, 3, 300]),
    st.sampled_from([1, 0.999, 0.5]), st.booleans(),
)  # fmt: skip
def test_degenerate_problems_converge_from_any_start(rows, columns, seed, common_factor, l1_ratio, discrete):
    X, y = simulate_data(rows, columns, seed, common_factor)
    rng = np.random.default_rng(seed)
    X = np.sign(X) if discrete else X
    X[:, -1] = X[:, 0] + X[:, 1] * (seed % 2)
    X = X * 2.0 ** rng.integers(-20, 20, columns)
    gram, xty = compute_moments(X, y)
    penalty = Penalty.from_l1_ratio(l1_ratio, X.std(0) * (rng.random(columns) < 0.9))
    alphas = (compute_max_alpha(xty, penalty.l1) or 1) * np.geomspace(1, 1e-4, 8)
    assert_kkt_conditions(X, y, penalty, alphas, solve_elastic_net(gram, xty, penalty, alphas).coefs)
    start = rng.standard_normal(columns) / np.where(X.std(0) > 0, X.std(0), 1)
    assert_kkt_conditions(X, y, penalty, alphas[-1:], solve_elastic_net(gram, xty, penalty, alphas[-1], start).coefs)


@STORAGE
@pytest.mark.parametrize("use_gram", [True, False])
@pytest.mark.parametrize("l1_ratio", [1, 0.2])
def test_wide_path_is_optimal_and_the_lasso_keeps_the_first_duplicate(to_storage, use_gram, l1_ratio, monkeypatch):
    monkeypatch.setattr(working_set, "_choose_max_gram_size", lambda *_: 10**6 * use_gram)
    X, y = simulate_data(70, 900, density=0.3)
    X[:, 700], X[:, 701] = X[:, 4], 3.0
    problem = centre_problem(to_storage(X), y)
    penalty = Penalty.from_l1_ratio(l1_ratio, problem.columns.std)
    alphas = compute_max_alpha(problem.xty, penalty.l1) * np.geomspace(1, 0.01, 20)
    coefs = solve_elastic_net_wide(problem, penalty, alphas).coefs
    assert_kkt_conditions(X, y, penalty, alphas, coefs)
    assert not coefs[0].any()
    assert coefs[-1, 4] > 0
    np.testing.assert_allclose(coefs[:, 700], coefs[:, 4] * (l1_ratio < 1), rtol=1e-6)


@STORAGE
def test_weights_equal_repeated_rows_despite_large_means(to_storage):
    X, y = simulate_data(50, 300, density=0.4)
    X[:, 0] = np.round(X[:, 0] * 64) / 64
    weights = np.arange(50.0) % 4
    penalty, repeat = Penalty.from_l1_ratio(0.9, np.ones(300)), weights.astype(int)
    expected = solve_elastic_net(*compute_moments(X.repeat(repeat, axis=0), y.repeat(repeat)), penalty, 0.05).coefs
    expected_ridge = solve_ridge(*compute_moments(X.repeat(repeat, axis=0), y.repeat(repeat)), np.ones(300), 0.05).coefs
    X[:, 0] += 1e9
    np.testing.assert_allclose(
        solve_ridge_wide(centre_problem(to_storage(X), y, weights), np.ones(300), 0.05).coefs, expected_ridge, atol=1e-8
    )
    np.testing.assert_allclose(
        solve_elastic_net_wide(centre_problem(to_storage(X), y, weights), penalty, 0.05).coefs, expected, rtol=1e-6
    )


def test_small_alpha_converges_on_collinear_columns():
    X, y = simulate_data(40, 1500, common_factor=100)
    penalty = Penalty.from_l1_ratio(0.01, np.ones(1500))
    assert_kkt_conditions(X, y, penalty, [1e-5], solve_elastic_net_wide(centre_problem(X, y), penalty, 1e-5).coefs)


def test_sparse_input_is_not_densified():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((3000, 20_000), density=0.002, rng=rng)
    y = X @ (np.arange(20_000) < 50) + rng.standard_normal(3000) / 10
    solve_elastic_net(np.eye(1), np.ones(1), Penalty.from_l1_ratio(1, np.ones(1)), 0.1)  # loads the kernels
    tracemalloc.start()
    problem = centre_problem(X, y)
    solve_elastic_net_wide(problem, Penalty.from_l1_ratio(1, np.ones(20_000)), 0.1 * np.abs(problem.xty).max())
    solve_ridge_wide(problem, np.ones(20_000), 0.001)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * 3000 * 20_000


@STORAGE
@pytest.mark.parametrize("shape", [(30, 200), (200, 30)])
def test_ridge_matches_scikit_learn_and_the_hat_matrix(to_storage, shape):
    X, y = simulate_data(*shape, density=0.5)
    rows, count = shape
    problem, (gram, xty), ones = centre_problem(to_storage(X), y), compute_moments(X, y), np.ones(count)
    expected = [Ridge(alpha=alpha * rows, solver="svd").fit(X, y).coef_ for alpha in (1, 0.001)]
    np.testing.assert_allclose(solve_ridge_wide(problem, ones, [1, 0.001]).coefs, expected, atol=1e-9)
    np.testing.assert_allclose(solve_ridge(gram, xty, ones, [1, 0.001]).coefs, expected, atol=1e-9)
    trace = np.trace(np.linalg.solve(gram + np.eye(count), gram))
    assert InverseHessian.from_gram(gram, ones).degrees_of_freedom == pytest.approx(trace)
    assert compute_effective_df(problem.columns, ones) == pytest.approx(trace)


def test_ridge_on_columns_of_very_different_scales():
    X, y = simulate_data(40, 6, common_factor=2)
    gram, xty = compute_moments(X * [1e-8, 1e9, 1, 1e-3, 1e12, 1e4], y)
    with mpmath.workdps(80):
        exact = [float(b) for b in mpmath.lu_solve(mpmath.matrix(gram) + mpmath.eye(6) / 8, mpmath.matrix(xty))]
    np.testing.assert_allclose(solve_ridge(gram, xty, np.ones(6), 1 / 8).coefs[0], exact, rtol=1e-8)


@pytest.mark.parametrize("alpha", [1e-3, 1e-14, 0])
def test_ridge_splits_duplicates_evenly(alpha):
    X, y = simulate_data(40, 4)
    coef = solve_ridge(*compute_moments(np.c_[X, X[:, 0]], y), np.ones(5), alpha).coefs[0]
    assert coef[4] == pytest.approx(coef[0], rel=1e-10)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (500, 1), (0, 1e-30), (0, 1e60)])
def test_long_wide_path_is_optimal_in_any_units(shift, unit):
    """Columns are screened in float32 only where that is accurate, and the working set's slots are reused."""
    X, y = simulate_data(90, 1500, common_factor=0.5)
    problem = centre_problem((X + shift) * unit, y * unit)
    penalty = Penalty.from_l1_ratio(1, np.ones(1500))
    alphas = compute_max_alpha(problem.xty, penalty.l1) * np.geomspace(1, 1e-3, 40)
    assert_kkt_conditions(X, y, penalty, alphas / unit**2, solve_elastic_net_wide(problem, penalty, alphas).coefs)
