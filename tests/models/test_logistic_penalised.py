"""Penalised logistic regression, against scikit-learn and the KKT conditions."""

import numpy as np
import pytest
import scipy.sparse
from helpers import approx, get_values, load_dataset
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leastwise as lw
from leastwise.notices import Notice


def simulate_classes(rows=150, columns=5, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns))
    return x, (x[:, :3] @ rng.standard_normal((3, classes)) + rng.gumbel(size=(rows, classes))).argmax(axis=1)


def assert_optimal(fit, x, y, alpha, l1_ratio, scale):
    coef, residuals = get_values(fit.coef)[1:] * scale, y - fit.predict(x)
    scores = x.T @ residuals / len(y) / scale - alpha * (1 - l1_ratio) * coef
    assert abs(residuals.mean()) < 1e-9
    assert np.abs(scores[coef == 0]).max(initial=0) <= alpha * l1_ratio + 1e-9
    assert scores[coef != 0] == approx(alpha * l1_ratio * np.sign(coef[coef != 0]), abs=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("intercept", [True, False])
def test_summed_loss_on_raw_columns_matches_scikit_learn(classes, l1_ratio, intercept):
    x, y = simulate_classes(classes=classes)
    weights, shared = np.resize([1, 2, 0.5], len(y)), {"l1_ratio": l1_ratio}
    fit = lw.logistic(x, y, alpha=8, loss="sum", standardize=False, weights=weights, intercept=intercept, **shared)
    peer = LogisticRegression(alpha=8, solver="saga", tol=1e-12, max_iter=50_000, fit_intercept=intercept, **shared)
    assert fit.probabilities(x) == approx(peer.set_params(random_state=0).fit(x, y, weights).predict_proba(x), 1e-7)
    assert np.isnan(fit.terms()["p_value"].to_numpy()).all()


@given(st.integers(0, 10**6), st.integers(6, 60), st.integers(3, 150), st.integers(-5, 0), st.sampled_from([0, 0.3, 1]))
def test_the_kkt_conditions_hold_in_any_units(seed, rows, columns, power, l1_ratio):
    x, y = simulate_classes(rows, columns, seed=seed)
    assume(0 < y.sum() < rows)
    x = (x + 3) * 10.0 ** np.random.default_rng(seed).integers(-6, 7, columns)
    fit = lw.logistic(x, y, alpha=10.0**power, l1_ratio=l1_ratio)
    assert_optimal(fit, x, y, 10.0**power, l1_ratio, x.std(axis=0))


@pytest.mark.parametrize("l1_ratio", [0, 0.1, 1])
def test_wide_sparse_data_is_solved_exactly(l1_ratio):
    rng = np.random.default_rng(0)
    x = scipy.sparse.random_array((1500, 20_000), density=0.002, rng=rng, format="csc")
    y = x @ rng.standard_normal(20_000) + rng.logistic(size=1500) > 0
    fit = lw.logistic(x, y, alpha=2e-4, l1_ratio=l1_ratio, standardize=False)
    assert_optimal(fit, x, y, 2e-4, l1_ratio, 1.0)
    assert fit.stats["optimality_error"] < 1e-9


def test_wide_multinomial_ridge_matches_scikit_learn():
    x, y = simulate_classes(60, 600, classes=3)
    fit = lw.logistic(x, y, alpha=5, l1_ratio=0, loss="sum", standardize=False)
    peer = LogisticRegression(alpha=5, solver="newton-cg", tol=1e-12).fit(x, y)
    assert fit.predict(x) == approx(peer.predict_proba(x), 1e-7)


def test_large_mean_constant_and_duplicate_columns_in_either_storage():
    x, y = simulate_classes()
    augmented = np.column_stack([x + 1e7, np.full(len(y), 0.1), x[:, 0] + 1e7])
    expected_fit = lw.logistic(x, y, alpha=0.01, l1_ratio=1)
    for stored in (augmented, scipy.sparse.csr_array(augmented)):
        fit = lw.logistic(stored, y, alpha=0.01, l1_ratio=1)
        assert get_values(fit.coef)[1:] == approx([*get_values(expected_fit.coef)[1:], 0, 0], 1e-6)
        assert fit.predict(stored) == approx(expected_fit.predict(x), 1e-6)
        assert fit.notices[0] == Notice("penalised_constant_columns", {"columns": ("x6",)})
    ridge = lw.logistic(augmented, y, alpha=0.01, l1_ratio=0)
    assert ridge.coef["x1"] == approx(ridge.coef["x7"])


def test_probabilities_are_invariant_to_reference_levels():
    cars = load_dataset("datasets", "mtcars")
    first = lw.logistic("gear ~ wt * C(cyl)", cars, alpha=0.02)
    second = lw.logistic("C(gear, ref=5) ~ wt * C(cyl, ref=8)", cars, alpha=0.02)
    assert second.predict(cars)[:, [1, 2, 0]] == approx(first.predict(cars), 1e-7)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_curve_is_that_of_a_pipeline_refitted_in_each_fold(classes):
    x, y = simulate_classes(classes=classes)
    x, alphas, splits = x * [1, 10, 100, 1, 1], [0.3, 0.03, 0.003], list(KFold(5).split(x))
    fit = lw.logistic(x, y, alpha=alphas, l1_ratio=0, cv=splits)

    def compute_held_out_loss(alpha, train, test):
        model = LogisticRegression(alpha=alpha * len(train), solver="newton-cholesky", tol=1e-12)
        return log_loss(y[test], make_pipeline(StandardScaler(), model).fit(x[train], y[train]).predict_proba(x[test]))

    expected = np.array([[compute_held_out_loss(alpha, *split) for alpha in alphas] for split in splits])
    assert fit.curve.fold_errors == approx(expected, 1e-6)
    assert fit.alpha == alphas[np.argmin(expected.mean(axis=0))]
    assert get_values(fit.coef) == approx(get_values(lw.logistic(x, y, alpha=fit.alpha, l1_ratio=0).coef), 1e-8)


def test_selected_alpha_is_scale_invariant_and_the_path_starts_at_zero():
    x, y = simulate_classes(columns=8)
    fit, one_se = lw.logistic(x, y, alpha="cv"), lw.logistic(x * 1e5, y, alpha="cv", rule="1se")
    assert one_se.curve.alpha_min == approx(fit.alpha)
    assert one_se.alpha > fit.alpha
    assert fit.path.nonzero[0] == 0 < fit.path.nonzero[1]
    strongest = np.argmax(np.abs(get_values(fit.coef)[1:]))
    assert fit.stability.term_selected[strongest] == 1 > fit.stability.term_selected.min()


def test_fold_without_a_class_is_skipped_with_a_notice():
    x, _ = simulate_classes(40)
    fit = lw.logistic(x, np.arange(40) == 7, alpha="cv")
    assert len(fit.curve.fold_weights) == 9
    assert fit.notices[0] == Notice("penalised_folds_skipped", {"count": 1, "is_categorical": True})
    with pytest.raises(lw.LeastwiseError, match=r"'False'.*groups.*alpha="):
        lw.logistic(x, np.arange(40) < 20, alpha="cv", groups=np.arange(40) // 20)
