"""Penalised and multinomial logistic fits on ill-conditioned data, against the KKT conditions and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn import linear_model

import leastwise as lw
from leastwise.sklearn import LogisticRegression
from leastwise.solvers.proximal import path_solver

DEFECTS = ["unequal_scales", "degenerate_columns", "one_large_weight", "unequal_weights", "rare_class"]


def simulate_classes(row_count, column_count, class_count, defect=None):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(row_count, column_count)) * (
        rng.random((row_count, column_count)) < min(0.5, 8 / column_count)
    )
    slopes = rng.normal(size=(column_count, class_count)) * (rng.random((column_count, 1)) < 0.3)
    y, weights = (x @ slopes + rng.gumbel(size=(row_count, class_count))).argmax(axis=1), np.ones(row_count)
    y[y == class_count - 1] *= defect != "rare_class"
    y[:class_count] = np.arange(class_count)
    match defect:
        case "unequal_scales":
            x *= 10 ** rng.uniform(-4, 4, column_count)
        case "degenerate_columns":
            x[:, :4] = np.column_stack([x[:, 0] + 1e6, np.full(row_count, 7), x[:, 4], x[:, 5] + 1e-7 * x[:, 3]])
        case "one_large_weight":
            weights[-1] = 1e10
        case "unequal_weights":
            weights[class_count:] = 10 ** rng.uniform(-3, 3, row_count - class_count)
            weights[-5:] = 0
    return x, y, weights


def compute_kkt_violation(model, x, y, weights):
    """Return the largest violation, relative to the sum of the magnitudes of its gradient's terms."""
    centred, coef, rows = x - x.mean(axis=0), model.coef_, np.arange(len(y))
    logits = centred @ coef.T + (model.intercept_ + coef @ x.mean(axis=0))
    residuals = softmax(logits if len(coef) > 1 else np.column_stack([0 * logits, logits]), axis=1)
    residuals[rows, y] = 0
    residuals[rows, y] = -residuals.sum(axis=1)
    residuals, l1 = residuals[:, -len(coef) :] * weights[:, None], model.alpha * model.l1_ratio
    gradient = residuals.T @ centred + (model.alpha - l1) * coef
    violations = np.where(coef == 0, np.maximum(np.abs(gradient) - l1, 0), np.abs(gradient + l1 * np.sign(coef)))
    sizes = np.abs(residuals).sum(axis=1)
    slope_violation = (violations / (sizes @ np.abs(centred) + model.alpha)).max()
    return max(slope_violation, np.abs(residuals.sum(axis=0)).max() / sizes.sum())


@pytest.mark.parametrize("defect", DEFECTS)
@pytest.mark.parametrize("shape", [(200, 15, 2), (200, 15, 5), (40, 90, 3)], ids=str)
@pytest.mark.parametrize(("l1_ratio", "is_sparse"), [(0, False), (0, True), (0.5, True), (1, True)])
def test_fit_satisfies_the_kkt_conditions(shape, defect, l1_ratio, is_sparse):
    x, y, weights = simulate_classes(*shape, defect)
    model = LogisticRegression(l1_ratio=l1_ratio).fit(scipy.sparse.csr_array(x) if is_sparse else x, y, weights)
    assert compute_kkt_violation(model, x, y, weights) < 1e-7


@pytest.mark.parametrize("shape", [(60, 1200, 2), (60, 500, 3)], ids=str)
def test_wide_fit_with_one_large_weight_converges(shape):
    x, y, weights = simulate_classes(*shape, "one_large_weight")
    model = LogisticRegression().fit(scipy.sparse.csr_array(x), y, weights)
    assert compute_kkt_violation(model, x, y, weights) < 1e-7


def test_solver_refuses_when_no_step_decreases_the_objective(monkeypatch):
    trial_counts = []
    monkeypatch.setattr(path_solver, "_is_improvement", lambda *_: trial_counts.append(1))
    x, y = np.random.default_rng(0).normal(size=(30, 3000)), np.arange(30) % 2
    with pytest.raises(lw.LeastwiseError, match="did not converge"):
        lw.logistic(x, y, alpha=0.1, l1_ratio=0)
    assert len(trial_counts) < 200


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("shape", "alpha"), [((3000, 10, 8), 0), ((300, 10, 4), 2), ((30, 60, 3), 2)], ids=str)
def test_multinomial_fit_matches_scikit_learn(shape, alpha, fit_intercept):
    x, y, weights = simulate_classes(*shape)
    weights[::3] = 2.5
    options = {"alpha": alpha, "fit_intercept": fit_intercept}
    expected = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12, **options).fit(x, y, weights)
    model = LogisticRegression(**options).fit(x, y, weights)
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    assert_allclose(model.intercept_, expected.intercept_, atol=1e-7)
