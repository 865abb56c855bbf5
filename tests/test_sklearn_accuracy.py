"""The adapters on ill-conditioned input, against exact arithmetic and against other storage of the same data."""

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import leastwise as lw
import leastwise.sklearn as adapters


@mpmath.workdps(60)
def compute_exact_loo_residuals(X, y, weights, alpha, intercept):
    """Return r / (1 - h) from the inverse of the penalised normal equations."""
    design = mpmath.matrix(np.column_stack([np.ones(len(y))] * intercept + [X]))
    penalty = mpmath.diag([0] * intercept + [alpha] * X.shape[1])
    weighted = design.T * mpmath.diag(weights.tolist())
    hat = design * mpmath.inverse(weighted * design + penalty) * weighted
    residuals = mpmath.matrix(y) - hat * mpmath.matrix(y)
    return np.array([float(residuals[i] / (1 - hat[i, i])) for i in range(len(y))])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("large_weights", [[1e8], [1e10], [1e8, 1e7]], ids=str)
@pytest.mark.parametrize("shape", [(40, 4), (10, 16)])
def test_leave_one_out_with_dominant_weights(shape, large_weights, intercept):
    rng = np.random.default_rng(1)
    X = (rng.standard_normal(shape) + 1) * (rng.random(shape) < 0.7)
    y, weights = X[:, 0] + rng.standard_normal(len(X)), rng.uniform(0.5, 2, len(X))
    weights[3 : 3 + len(large_weights)] = large_weights
    expected = compute_exact_loo_residuals(X, y, weights, 0.5, intercept)
    options = {"fit_intercept": intercept, "scoring": "neg_mean_squared_error", "store_cv_results": True}
    for matrix in X, scipy.sparse.csr_array(X):
        for alphas in [0.5], [0.5, 1, 2, 3, 4, 5]:  # for wide data, a Cholesky factor or an eigendecomposition
            actual = y - adapters.RidgeCV(alphas, **options).fit(matrix, y, weights).cv_results_[:, 0]
            np.testing.assert_allclose(actual, expected, atol=2e-5)


def simulate_ill_conditioned_columns(row_count, column_count):
    rng = np.random.default_rng(2)
    X = rng.integers(1, 64, (row_count, column_count)) / 16 * (rng.random((row_count, column_count)) < 0.1)
    X[:, :2] = rng.integers(-64, 64, (row_count, 2)) / 16
    y = X[:, :8] @ np.arange(8.0, 0, -1) + rng.standard_normal(row_count)
    X[:, :2] += [1e8, 50]
    X[:, -4], X[:, -3], X[:, -2], X[:, -1] = 0, 7.3, X[:, 2], np.arange(row_count) > 0
    return X, y, rng.integers(1, 4, row_count) * 1.0


def split_entries(X):
    """Return a CSR array that stores each value as two halves."""
    X = scipy.sparse.csr_array(X)
    return scipy.sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), shape=X.shape)


@pytest.mark.parametrize("first_weight", [None, 0, 1e8])
@pytest.mark.parametrize("shape", [(200, 12), (40, 560), (560, 505)])
@pytest.mark.parametrize("name", ["Ridge", "Lasso", "ElasticNet", "RidgeCV", "LinearRegression"])
def test_sparse_input_gives_the_dense_coefficients(name, shape, first_weight):
    X, y, weights = simulate_ill_conditioned_columns(*shape)
    weights = None if first_weight is None else np.append(first_weight, weights[1:])
    options = {"alpha": 0.1 * (1e-6 if first_weight else 1)} if name in ("Lasso", "ElasticNet") else {}
    expected = getattr(adapters, name)(**options).fit(X, y, weights)
    for convert in scipy.sparse.csc_array, split_entries:
        actual = getattr(adapters, name)(**options).fit(convert(X), y, weights)
        np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-6)
        assert not actual.coef_[-4:-2].any()
    np.testing.assert_allclose(list(actual.result_.coef.values())[1:], expected.coef_, atol=1e-6)


@pytest.mark.parametrize("model", [lw.lasso, lw.ridge])
def test_sparse_input_gives_the_dense_validation_curve(model):
    X, y, weights = simulate_ill_conditioned_columns(40, 560)
    actual, expected = (model(matrix, y, weights=weights, cv=3) for matrix in (split_entries(X), X))
    np.testing.assert_allclose(actual.curve.errors, expected.curve.errors, rtol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, pd.DataFrame, scipy.sparse.csc_array])
def test_predict_rejects_nan_in_a_column_with_a_zero_coefficient(convert):
    X, y, _ = simulate_ill_conditioned_columns(200, 12)
    model = adapters.Lasso().fit(convert(X), y)
    X[5, -4] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.predict(convert(X))


def test_predict_compares_the_feature_names_of_a_frame():
    X, y, _ = simulate_ill_conditioned_columns(200, 12)
    frame = pd.DataFrame(X).add_prefix("x")
    model = adapters.Ridge().fit(frame, pd.Series(y))
    np.testing.assert_allclose(model.predict(frame), adapters.Ridge().fit(X, y).predict(X), atol=1e-5)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize("scale", [1e4, 1e6, 1e8])
@pytest.mark.parametrize(
    ("adapter", "class_count"),
    [(adapters.LogisticRegression, 2), (adapters.LogisticRegression, 3), (adapters.Ridge, 2)],
)
def test_ridge_splits_proportional_columns_in_their_ratio(adapter, class_count, scale):
    """Columns x and 100 x have the same optimum as the one column hypot(1, 100) x."""
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal((2, 300))
    y, norm = np.digitize(x + z + rng.logistic(size=300), [0, 1][: class_count - 1]), np.hypot(1, 100)
    merged = adapter().fit(np.column_stack([norm * scale * x, z]), y).coef_
    expected = merged @ np.array([[1 / norm, 100 / norm, 0], [0, 0, 1]])
    actual = adapter().fit(np.column_stack([scale * x, 100 * scale * x, z]), y).coef_
    np.testing.assert_allclose(actual, expected, rtol=1e-7)


@pytest.mark.parametrize("adapter", [adapters.LogisticRegression, adapters.Ridge, adapters.LinearRegression])
@pytest.mark.parametrize("seed", range(4))
def test_coefficients_of_a_total_and_its_parts_lie_in_the_row_space(seed, adapter):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((3000, 40))
    y = X[:, 0] + X[:, 3] + rng.logistic(size=3000) > 0
    X[:, :2] *= [1e6, 1e7]
    X[:, 2] = X[:, 0] + X[:, 1]
    first, second, total = adapter().fit(X, y * 1).coef_.ravel()[:3]
    np.testing.assert_allclose(first + second, total, rtol=1e-7)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("large_column_count", [1, 2])
def test_wide_ridge_without_an_intercept_and_columns_far_from_zero(large_column_count, convert):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((6, 600)), rng.standard_normal(6) + 100
    X[:, :large_column_count] += 1e9
    with mpmath.workdps(60):
        design = mpmath.matrix(X)
        solution = design.T * mpmath.lu_solve(design * design.T + mpmath.eye(6), mpmath.matrix(y))
    expected, actual = np.array(list(solution), float), adapters.Ridge(fit_intercept=False).fit(convert(X), y).coef_
    tolerance = 1e-11 if large_column_count == 1 else 1e-6  # their difference has 7 digits
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)
