"""The adapters against scikit-learn's own estimators and its conformance checks."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse.linalg
from helpers import load_dataset
from sklearn import config_context, linear_model
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import leastwise.sklearn as adapters

CONVERGED = {"tol": 1e-13, "max_iter": 10**6}


def simulate_data(rows=80, columns=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns)) * rng.uniform(0.5, 3, columns) + 1
    return X, X[:, :3] @ [1, -2, 0.5] + 2 * rng.standard_normal(rows), rng.uniform(0.2, 3, rows)


def assert_attributes_close(actual, expected, *names, rtol=1e-7):
    for name in ("coef_", "intercept_", *names):
        assert np.shape(getattr(actual, name)) == np.shape(getattr(expected, name)), name
        np.testing.assert_allclose(
            getattr(actual, name), getattr(expected, name), rtol=rtol, atol=rtol / 10, err_msg=name
        )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", adapters.__all__)
def test_conformance(name):
    check_estimator(getattr(adapters, name)())


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(80, 6), (20, 50), (20, 600)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LinearRegression", {}),
        ("Ridge", {"alpha": np.array([3.0, 9.0])}),
        ("Lasso", {"alpha": 0.3} | CONVERGED),
        ("ElasticNet", CONVERGED),
    ],
)
def test_same_coefficients_as_scikit_learn(name, options, shape, fit_intercept):
    X, y, weights = simulate_data(*shape)
    y, options = np.column_stack([y, y[::-1]]), options | {"fit_intercept": fit_intercept}
    expected = getattr(linear_model, name)(**options).fit(X, y, weights)
    for convert in np.asarray, scipy.sparse.csr_matrix:
        assert_attributes_close(getattr(adapters, name)(**options).fit(convert(X), y, weights), expected)


def test_dependent_columns_get_the_minimum_norm_coefficients():
    X, y, _ = simulate_data()
    X = np.column_stack([X, 3 * X[:, 0] - X[:, 1]])
    expected = np.linalg.pinv(X - X.mean(0)) @ y
    np.testing.assert_allclose(adapters.LinearRegression().fit(X, y).coef_, expected, rtol=1e-9)


@pytest.mark.parametrize("shape", [(80, 6), (20, 50)])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"cv": 4}, {"scoring": "neg_mean_absolute_error"}])
def test_ridge_cv_agrees_with_scikit_learn(options, shape):
    X, y, weights = simulate_data(*shape)
    alphas = np.geomspace(0.01, 1000, 9)
    fits = [module.RidgeCV(alphas, **options).fit(X, y, weights) for module in (adapters, linear_model)]
    assert_attributes_close(*fits, "alpha_", "best_score_")


@pytest.mark.parametrize("cv", [None, 7, TimeSeriesSplit(3), ShuffleSplit(4, random_state=0)], ids=str)
@pytest.mark.parametrize(("name", "options"), [("LassoCV", {}), ("ElasticNetCV", {"l1_ratio": [0.2, 0.9]})])
def test_lasso_cv_agrees_with_scikit_learn(name, options, cv):
    X, y, weights = simulate_data()
    fits = [
        getattr(module, name)(cv=cv, **options, **CONVERGED).fit(X, y, weights) for module in (adapters, linear_model)
    ]
    assert_attributes_close(*fits, "alpha_", "alphas_", "mse_path_", *(["l1_ratio_"] if options else []))


def test_groups_are_passed_to_the_splitter_without_routing():
    X, y, _ = simulate_data()
    groups = np.arange(80) % 7
    expected = linear_model.LassoCV(cv=list(GroupKFold(3).split(X, y, groups)), **CONVERGED).fit(X, y)
    assert_attributes_close(adapters.LassoCV(cv=GroupKFold(3)).fit(X, y, groups=groups), expected, "mse_path_")


@pytest.mark.parametrize("classes", [["no", "yes"], ["b", "a", "c"], [10, 9, 100]])
@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 0}, {"alpha": 10, "l1_ratio": 0.6}, {"C": 0.2, "l1_ratio": 1}, {"class_weight": "balanced"}],
)
def test_logistic(classes, options):
    X, y, weights = simulate_data(120, 4)
    labels = np.array(classes)[np.digitize(y, [-1, 3][: len(classes) - 1])]
    solver = "saga" if "l1_ratio" in options else "newton-cg"
    expected = linear_model.LogisticRegression(**options, solver=solver, tol=1e-11, max_iter=10**5).fit(
        X, labels, weights
    )
    fit = adapters.LogisticRegression(**options).fit(X, labels, weights)
    assert_attributes_close(fit, expected, rtol=1e-5)
    np.testing.assert_allclose(fit.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    np.testing.assert_array_equal(fit.predict(X), expected.predict(X))


def test_pipeline_search_and_named_result():
    cars = load_dataset("datasets", "mtcars")
    X, y = cars[["wt", "hp", "qsec"]], cars["mpg"]
    searches = [
        GridSearchCV(make_pipeline(StandardScaler(), module.Lasso(**CONVERGED)), {"lasso__alpha": [0.01, 0.3, 3]}).fit(
            X, y
        )
        for module in (adapters, linear_model)
    ]
    np.testing.assert_allclose(*(search.cv_results_["mean_test_score"] for search in searches), rtol=1e-8)
    # R: coef(summary(lm(mpg ~ wt + hp + qsec, mtcars)))["wt", 2]
    assert adapters.LinearRegression().fit(X, y).result_.se["wt"] == pytest.approx(0.75270, rel=1e-4)


def test_pickling_survives_overwritten_training_data():
    X, y, _ = simulate_data()
    model, new = adapters.LassoCV().fit(X, y), X.copy()
    X *= 2
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new), model.predict(new))


@pytest.mark.parametrize("name", adapters.__all__)
def test_constructor_has_every_scikit_learn_parameter_and_default(name):
    actual, expected = (
        dict(inspect.signature(getattr(module, name)).parameters) for module in (adapters, linear_model)
    )
    assert actual.keys() - expected.keys() <= {"penalty", "n_jobs"}
    assert {key: actual[key].default for key in expected} == {key: expected[key].default for key in expected}


def test_every_inherited_parameter_is_implemented_rejected_or_irrelevant():
    """Fails when scikit-learn adds a parameter, which an adapter would inherit and ignore."""
    implemented = "alpha alphas C l1_ratio penalty eps cv scoring class_weight fit_intercept store_cv_results"
    rejected = "positive intercept_scaling"
    irrelevant = "max_iter tol solver selection precompute warm_start copy_X n_jobs random_state verbose dual gcv_mode"
    parameters = {key for name in adapters.__all__ for key in getattr(adapters, name)().get_params()}
    assert parameters == {*f"{implemented} alpha_per_target {rejected} {irrelevant}".split()}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"positive": True}) for name in adapters.__all__ if name not in ("RidgeCV", "LogisticRegression")),
        ("Ridge", {"solver": "unknown"}),
        ("RidgeCV", {"store_cv_results": True, "cv": 3}),
        ("RidgeCV", {"alpha_per_target": True, "cv": 3}),
        ("LogisticRegression", {"intercept_scaling": 10}),
        ("LogisticRegression", {"alpha": 2, "C": 3}),
    ],
)
def test_unsupported_parameter_is_an_error_that_names_it(name, options):
    X, y, _ = simulate_data()
    with pytest.raises(ValueError, match=next(iter(options))):
        getattr(adapters, name)(**options).fit(X, (y > 0).astype(float))


def test_liblinear_warns_that_the_intercept_is_not_penalised():
    X, y, _ = simulate_data()
    with pytest.warns(UserWarning, match="liblinear"):
        adapters.LogisticRegression(solver="liblinear").fit(X, y > 0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("column_count", [1, 6])
@pytest.mark.parametrize("name", adapters.__all__)
def test_shapes_for_a_single_column_target(name, column_count, fit_intercept):
    X, y, _ = simulate_data()
    X, y = X[:, :column_count], (y[:, None] > 0).astype(float)
    fits = [getattr(module, name)(fit_intercept=fit_intercept).fit(X, y) for module in (adapters, linear_model)]
    actual, expected = ([fit.coef_.shape, np.shape(fit.intercept_), fit.predict(X).shape] for fit in fits)
    assert actual == expected


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize("alpha_per_target", [False, True])
@pytest.mark.parametrize("target_columns", [0, [0], [0, 1]], ids=str)
def test_ridge_leave_one_out_results(target_columns, alpha_per_target, scoring):
    X, y, weights = simulate_data()
    y = np.column_stack([y, y[::-1]])[:, target_columns]
    options = {"scoring": scoring, "store_cv_results": True, "alpha_per_target": alpha_per_target and y.ndim == 2}
    fits = [module.RidgeCV([0.1, 10, 1000], **options).fit(X, y, weights) for module in (adapters, linear_model)]
    assert_attributes_close(*fits, "alpha_", "cv_results_")
    np.testing.assert_allclose(fits[0].best_score_, fits[1].best_score_)


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV", "ElasticNetCV"])
def test_metadata_is_routed_through_a_pipeline_to_the_splitter(name):
    X, y, weights = simulate_data()
    options, groups, fits = {} if name == "RidgeCV" else CONVERGED, np.arange(80) % 7, []
    with config_context(enable_metadata_routing=True):
        for module in adapters, linear_model:
            estimator = getattr(module, name)(cv=GroupKFold(3), **options).set_fit_request(sample_weight=True)
            pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), estimator)
            fits.append(pipeline.fit(X, y, groups=groups, sample_weight=weights)[-1])
    assert_attributes_close(*fits, "alpha_", "best_score_" if name == "RidgeCV" else "mse_path_")


@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize("request_value", [True, False, "score_weight"])
def test_metadata_is_routed_to_the_ridge_scorer(cv, request_value):
    X, y, weights = simulate_data()
    metadata = {"score_weight": weights[::-1]} if request_value == "score_weight" else {}
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(mean_absolute_error, greater_is_better=False).set_score_request(
            sample_weight=request_value
        )
        fits = [
            module.RidgeCV(cv=cv, scoring=scorer).fit(X, y, weights, **metadata) for module in (adapters, linear_model)
        ]
    assert_attributes_close(*fits, "alpha_", "best_score_")


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV"])
def test_metadata_without_routing_is_an_error(name):
    X, y, weights = simulate_data()
    with pytest.raises(ValueError, match="score_weight"):
        getattr(adapters, name)().fit(X, y, score_weight=weights)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(60, 5), (20, 40), (20, 600)])
@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV", "Lasso", "ElasticNet", "LogisticRegression"])
def test_deferred_result_has_the_coefficients_of_the_latest_fit(name, shape, intercept):
    X, y, weights = simulate_data(*shape)
    y = y > np.median(y) if name == "LogisticRegression" else y
    model = getattr(adapters, name)(fit_intercept=intercept)
    assert not hasattr(model, "result_")
    assert model.fit(X[:15], y[:15]).result_.stats["n"] == 15
    model.fit(X, y, weights)
    X[:], y[:], weights[:] = 0, 0, 0
    expected = np.append([model.intercept_] * intercept, model.coef_)
    np.testing.assert_allclose(list(model.result_.coef.values()), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["Ridge", "LogisticRegression"])
def test_non_finite_array_is_rejected_by_fit_and_predict(name, value):
    X, y, _ = simulate_data()
    model = getattr(adapters, name)().fit(X, y > 0)
    X[3, 2] = value
    for call in (lambda: model.predict(X), lambda: model.fit(X, y > 0)):
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            call()


def test_sparse_least_squares_has_minimum_norm():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((2100, 2400), density=0.004, format="csr", rng=rng)
    X, y = X.multiply(rng.uniform(0.5, 2, 2400)).tocsr(), rng.standard_normal(2100)
    expected = scipy.sparse.linalg.lsqr(X, y, atol=1e-14, btol=1e-14, iter_lim=20_000)[0]
    actual = adapters.LinearRegression(fit_intercept=False).fit(X, y).coef_
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("rare_rows", [[], [1, 2, 4, 5]])
def test_tall_logistic_fit_is_exact_when_early_hessians_are_sampled(rare_rows):
    X, y, _ = simulate_data(12_000, 5)
    X[:, 4] *= np.isin(np.arange(len(X)), rare_rows) if rare_rows else 1  # a column that the sample misses
    actual = adapters.LogisticRegression().fit(X, y > 0).result_.coef.values()
    expected = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-13).fit(X, y > 0)
    np.testing.assert_allclose(list(actual), np.append(expected.intercept_, expected.coef_), rtol=1e-6)


def simulate_binary_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    return X, X[:, 0] + X[:, 1] + rng.logistic(size=300) > 0


@pytest.mark.parametrize("scale", [1e3, 1e4, 1e5])
def test_ridge_logistic_coefficients_are_proportional_for_proportional_columns(scale):
    X, y = simulate_binary_data()
    coef = adapters.LogisticRegression().fit(np.column_stack([X[:, :1] * [scale, 2 * scale], X[:, 1:]]), y).coef_[0]
    assert coef[1] / coef[0] == pytest.approx(2, rel=1e-6)


def test_ridge_logistic_fit_raises_if_it_stalls_at_a_singular_hessian():
    X, y = simulate_binary_data()
    X[:, :2] = X[:, :1] * 1e7 + X[:, 1:2] * [0, 0.01]
    with pytest.raises(ValueError, match="did not converge"):
        adapters.LogisticRegression().fit(X, y)


def test_subclass_may_forward_keyword_arguments():
    class ForwardingRidge(adapters.Ridge):
        def __init__(self, alpha=1.0, **options):
            super().__init__(alpha=alpha, **options)

    X, y, _ = simulate_data()
    assert_attributes_close(ForwardingRidge().fit(X, y), linear_model.Ridge().fit(X, y))


@pytest.mark.parametrize("variant", ["plain", "unscaled", "separated", "weighted", "float32_overflow"])
@pytest.mark.parametrize(("shape", "class_count"), [((700, 450), 2), ((300, 20), 5), ((40, 90), 3), ((6000, 150), 2)])
def test_ridge_logistic_fit_satisfies_the_kkt_conditions(shape, class_count, variant):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape)
    scores = X @ rng.normal(scale=2 / shape[1] ** 0.5, size=(shape[1], class_count))
    y = (scores + rng.gumbel(size=scores.shape) * (variant != "separated")).argmax(axis=1)
    weights = np.append(1e4, rng.uniform(0.1, 5, len(y) - 1)) if variant == "weighted" else np.ones(len(y))
    X = (X + 5) * 10 ** rng.uniform(-2, 2, shape[1]) if variant == "unscaled" else X
    X, alpha = (X * 1e25, 1e50) if variant == "float32_overflow" else (X, 1e-2 if variant == "separated" else 1.0)
    model = adapters.LogisticRegression(alpha=alpha).fit(X, y, weights)
    residuals = ((model.predict_proba(X) - np.eye(class_count)[y]) * weights[:, None])[:, -len(model.coef_) :]
    np.testing.assert_allclose(residuals.mean(axis=0), 0, atol=1e-9)
    np.testing.assert_allclose((residuals.T @ X + alpha * model.coef_) / X.std(axis=0) / len(y), 0, atol=1e-9)
