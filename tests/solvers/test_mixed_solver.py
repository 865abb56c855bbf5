"""The mixed-model solver against the textbook formulas, written with one dense n × n covariance matrix."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from leastwise.data.merging import merge_results
from leastwise.data.threads import single_threaded_blas
from leastwise.design.matrix import Matrix
from leastwise.errors import LeastwiseError
from leastwise.inference.satterthwaite import Satterthwaite
from leastwise.solvers.mixed import layout, prediction
from leastwise.solvers.mixed.coordinates import build_coordinates
from leastwise.solvers.mixed.cross_products import Grouping, compute_group_cross_products
from leastwise.solvers.mixed.equations import solve_mixed_model
from leastwise.solvers.mixed.inference import (
    compute_term_covariances,
    predict_factor_effects,
)
from leastwise.solvers.mixed.likelihood import RandomTerm, build_mixed_problem, evaluate_model, join_blocks
from leastwise.solvers.mixed.optimise import UnidentifiedVarianceError, maximise_likelihood
from leastwise.solvers.mixed.prediction import compute_error_variance, predict_random_part

# Each grouping, with its number of effects. c is nested in b, and b in a; d and e cross everything.
SHAPES = ["a1", "a3", "a2 b1", "c2 a2 b2", "b1 d1", "b2 d2", "a1 b2 d1 e2"]


@pytest.fixture(autouse=True, scope="module")
def _limit_blas_threads():
    with single_threaded_blas():
        yield


def simulate_data(seed, shape, n=150):
    rng = np.random.default_rng(seed)
    c = rng.permutation(n) % 24
    codes = {"a": c // 6, "b": c // 2, "c": c, "d": rng.permutation(n) % 5, "e": rng.permutation(n) % 3}
    x = np.column_stack([np.ones(n), rng.standard_normal((n, 2))])
    groupings = [Grouping(codes[name], x[:, : int(k)], codes[name].max() + 1) for name, k in shape.split()]
    y = x[:, 1] + rng.standard_normal(n)
    for g in groupings:
        y += g.build_design() @ rng.normal(0, rng.choice([0, 0.5, 2]), g.build_design().shape[1])
    return x, y, groupings


def build_problem(x, y, groupings, reml=True, terms=None):
    terms = terms or [RandomTerm(f, np.eye(g.columns.shape[1])) for f, g in enumerate(groupings)]
    return build_mixed_problem(
        compute_group_cross_products(Matrix.from_dense(np.column_stack([x, y])), groupings),
        terms,
        np.eye(x.shape[1]),
        reml=reml,
    )


def solve_dense(x, y, groupings, sigmas, reml):
    """Return the profiled deviance, β and the hat matrix."""
    v = np.eye(len(y))
    for g, sigma in zip(groupings, sigmas, strict=True):
        v += (g.codes[:, None] == g.codes) * (g.columns @ sigma @ g.columns.T)
    inverse = np.linalg.inv(v)
    information = x.T @ inverse @ x
    solver = np.linalg.solve(information, x.T @ inverse)
    projection = inverse - inverse @ x @ solver
    df = len(y) - x.shape[1] * reml
    log_det = np.linalg.slogdet(v)[1] + np.linalg.slogdet(information)[1] * reml
    return log_det + df * (1 + np.log(2 * np.pi * (y @ projection @ y) / df)), solver @ y, np.eye(len(y)) - projection


@pytest.mark.parametrize("sparse_coupling", [False, True])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(SHAPES), st.booleans())
def test_blocked_cholesky_results_match_dense_algebra(sparse_coupling, seed, shape, reml):
    x, y, groupings = simulate_data(seed, shape)
    with pytest.MonkeyPatch.context() as patch:
        if sparse_coupling and len(groupings) > 1:
            patch.setattr(layout, "_choose_chain", lambda sums: ([0], [], False))
        problem = build_problem(x, y, groupings, reml)
    rng = np.random.default_rng(seed)
    point = evaluate_model(problem, join_blocks([rng.standard_normal((g.columns.shape[1],) * 2) for g in groupings]))
    deviance, beta, hat = solve_dense(
        x, y, groupings, [c / point.residual_variance for c in compute_term_covariances(point)], reml
    )
    assert point.deviance == pytest.approx(deviance, abs=1e-5)
    assert point.solution[0] == pytest.approx(beta, abs=1e-6)
    assert x @ beta + predict_random_part(predict_factor_effects(point), groupings) == pytest.approx(hat @ y, abs=1e-5)
    assert compute_error_variance(point, x, groupings) == pytest.approx(hat.diagonal(), abs=1e-6)
    local = build_coordinates(point)
    steps = 1e-5 * np.eye(len(local.gradient))
    trials = [[local.apply_step(step) for step in sign * steps] for sign in (1, -1)]
    derivatives = [(upper.point.deviance - lower.point.deviance) / 2e-5 for upper, lower in zip(*trials, strict=True)]
    assert local.gradient == pytest.approx(derivatives, rel=1e-4, abs=1e-4)
    values = [[(trial.gradient, trial.point.covariance, trial.point.solution[0]) for trial in side] for side in trials]
    for index, actual in enumerate(local.compute_derivatives()):
        expected = np.array([upper[index] - lower[index] for upper, lower in zip(*values, strict=True)]) / 2e-5
        assert actual == pytest.approx(expected, abs=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("with_fixed", "sparse_coupling"), list(product([False, True], repeat=2)))
def test_error_variances_of_new_combinations_match_the_dense_inverse(shape, with_fixed, sparse_coupling, monkeypatch):
    x, y, groupings = simulate_data(0, shape)
    if sparse_coupling and len(groupings) > 1:
        monkeypatch.setattr(layout, "_choose_chain", lambda sums: ([0], [], False))
        monkeypatch.setattr(prediction, "_MAX_INVERTED_SIZE", 0)
    rng, root = np.random.default_rng(1), np.eye(sum(g.columns.shape[1] for g in groupings))
    point = evaluate_model(build_problem(x, y, groupings), root)
    new = [Grouping(rng.integers(-1, g.level_count, len(x)), g.columns, g.level_count) for g in groupings]

    def build_dense_design(groupings):
        parts = [
            np.hstack([(g.codes == level)[:, None] * (g.columns @ root) for level in range(g.level_count)])
            for g, root in zip(groupings, point.problem.split_terms(point.original_root), strict=True)
        ]
        return np.hstack([*parts, x[:, : 3 * with_fixed]])

    design, new_design = build_dense_design(groupings), build_dense_design(new)
    penalty = np.diag(np.arange(design.shape[1]) < design.shape[1] - 3 * with_fixed)
    expected = np.vecdot(new_design @ np.linalg.inv(design.T @ design + penalty), new_design)
    assert compute_error_variance(point, x, new, with_fixed=with_fixed) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_moment_start_of_crossed_intercepts_reaches_the_same_optimum(seed, monkeypatch):
    arguments = simulate_data(seed, "b1 d1 e1")
    expected = maximise_likelihood(build_problem(*arguments))
    monkeypatch.setattr(layout, "_choose_chain", lambda sums: ([0], [], False))
    assert maximise_likelihood(build_problem(*arguments)).deviance == pytest.approx(expected.deviance, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_deviance_matches_scipy_minimize(seed):
    x, y, groupings = simulate_data(seed, "b2", n=72)
    result = minimize(
        lambda t: solve_dense(x, y, groupings, [t.reshape(2, 2) @ t.reshape(2, 2).T], True)[0], [1, 0, 0, 1]
    )
    assert maximise_likelihood(build_problem(x, y, groupings)).deviance == pytest.approx(result.fun, abs=1e-5)


def test_merged_cross_products_equal_those_of_all_rows():
    x, y, groupings = simulate_data(0, "b2 d1")
    xy = Matrix.from_dense(np.column_stack([x, y]))
    first, second = (
        compute_group_cross_products(
            xy[part], [replace(g, codes=g.codes[part], columns=g.columns[part]) for g in groupings]
        )
        for part in (slice(7), slice(7, None))
    )
    expected, merged = compute_group_cross_products(xy, groupings), merge_results(first, second)
    assert merged.within[0] == pytest.approx(expected.within[0])
    assert merged.get_block(1, 0).toarray() == pytest.approx(expected.get_block(0, 1).toarray().T)


@pytest.mark.parametrize("plot_std", [3, 1e3, 1e4])
def test_balanced_split_plot_matches_anova_variances_and_df(plot_std):
    rng, plot = np.random.default_rng(1), np.arange(48) // 4
    x = np.column_stack([np.ones(48), plot % 3 == 1, plot % 3 == 2, np.tile([-3, -1, 1, 3], 12)])
    y = plot_std * rng.standard_normal(12)[plot] + rng.standard_normal(48)
    sums = compute_group_cross_products(Matrix.from_dense(np.column_stack([x, y])), [Grouping(plot, x[:, :1], 12)])
    equations = solve_mixed_model(sums, (RandomTerm(0, np.eye(1)),), np.eye(4), reml=True)
    point = equations.point
    within = np.linalg.lstsq(np.column_stack([np.eye(12)[plot], x[:, 3]]), y)[1][0] / 35
    between = np.linalg.lstsq(x[::4, :3], y.reshape(12, 4).mean(1))[1][0] / 9
    assert (point.residual_variance, compute_term_covariances(point)[0].item()) == pytest.approx(
        (within, between - within / 4), 1e-4
    )
    approximation = Satterthwaite(equations)
    assert approximation.compute_contrast_df(np.eye(4)) == pytest.approx([9, 9, 9, 35], 5e-5)
    assert approximation.compute_joint_test(np.eye(4)[1:3], 1.0).df_resid == pytest.approx(9, 5e-5)


def test_nested_factors_have_no_crossed_effects():
    rng, inner = np.random.default_rng(0), np.arange(120_000) // 2
    ones = np.ones((len(inner), 1))
    y = (
        2 * rng.standard_normal(20_000)[inner // 3]
        + rng.standard_normal(60_000)[inner]
        + rng.normal(0, 0.5, len(inner))
    )
    problem = build_problem(ones, y, [Grouping(inner // 3, ones, 20_000), Grouping(inner, ones, 60_000)])
    assert problem.layout.crossed_count == 0
    assert np.ravel(compute_term_covariances(maximise_likelihood(problem))) == pytest.approx([4, 1], 0.03)


def test_too_many_crossed_effects_raise():
    rng, ones = np.random.default_rng(0), np.ones((60_000, 1))
    groupings = [Grouping(rng.permutation(60_000) // 3, ones, 20_000) for _ in range(2)]
    with pytest.raises(LeastwiseError, match="12,000"):
        build_problem(ones, rng.standard_normal(60_000), groupings)


def test_factor_confounded_with_fixed_effects_is_unidentified():
    _, y, groupings = simulate_data(0, "a1")
    with pytest.raises(UnidentifiedVarianceError):
        maximise_likelihood(build_problem(np.eye(4)[groupings[0].codes], y, groupings))


def test_collinear_uncorrelated_terms_reach_the_global_optimum():
    rng, g = np.random.default_rng(3), np.arange(120) // 24
    x = np.column_stack([np.ones(120), rng.standard_normal(120)])
    y = 3 * rng.standard_normal(5)[g] * x[:, 1] + rng.standard_normal(120)
    terms = [RandomTerm(0, np.array([[1.0], [0]])), RandomTerm(0, np.array([[2000.0], [1]]))]
    point = maximise_likelihood(build_problem(x, y, [Grouping(g, x, 5)], terms=terms))
    year = [Grouping(g, x + np.array([0, 2000]), 5)]
    grid = [np.diag([a, b]) for a in (0, 0.1, 1, 10) for b in np.logspace(-9, 2, 23)]
    assert point.deviance <= min(solve_dense(x, y, year, [sigma], True)[0] for sigma in grid) + 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_dominant_slopes_in_unbalanced_groups_give_the_mean_of_the_groups_regressions(seed):
    """With effects 10,000 times the residual SD, every group's coefficients are known, so their weights are equal."""
    rng = np.random.default_rng(seed)
    codes = np.arange(9).repeat(rng.integers(3, 12, 9))
    x = np.column_stack([np.ones(len(codes)), rng.standard_normal(len(codes))])
    y = np.vecdot(x, 1e4 * rng.standard_normal((9, 2))[codes]) + rng.standard_normal(len(codes))
    by_group = np.array([np.linalg.lstsq(x[codes == code], y[codes == code])[0] for code in range(9)])
    sums = compute_group_cross_products(Matrix.from_dense(np.column_stack([x, y])), [Grouping(codes, x, 9)])
    equations = solve_mixed_model(sums, (RandomTerm(0, np.eye(2)),), np.eye(2), reml=True)
    covariance = equations.point.covariance + equations.compute_covariance_correction()
    assert covariance.diagonal() == pytest.approx(by_group.var(0, ddof=1) / 9, 2e-5)
    assert Satterthwaite(equations).compute_contrast_df(np.eye(2)) == pytest.approx([8, 8], 5e-5)
