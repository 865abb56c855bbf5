"""Ridge, lasso and elastic net as users call them."""

import json
import pickle

import mpmath
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from helpers import approx, get_values, load_dataset, run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet, Lasso, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leastwise as lw
from leastwise.notices import Notice
from leastwise.resampling import partitions
from leastwise.resampling.folds import build_folds
from leastwise.resampling.spec import CrossValidationSpec

TIGHT_TOLERANCE = {"tol": 1e-14, "max_iter": 10**6}
MODELS = pytest.mark.parametrize("model", ["ridge", "lasso", "elastic_net"])


@pytest.fixture
def boston():
    return load_dataset("MASS", "Boston")


@pytest.fixture(params=["gram", "wide"])
def representation(request, monkeypatch):
    monkeypatch.setattr(partitions, "_should_use_gram", lambda *_: request.param == "gram")


def simulate_data(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + 0.5 * rng.standard_normal((rows, 1))
    return X, X[:, :3] @ [3, -2, 1] + rng.standard_normal(rows)


def get_summary_text(fit):
    return " ".join(str(fit).split())


@pytest.mark.usefixtures("representation")
@pytest.mark.parametrize(
    ("model", "options", "peer"),
    [
        ("ridge", {"alpha": 5}, Ridge(5)),
        ("ridge", {"alpha": 0.1, "loss": "mean"}, Ridge(0.1 * 2 * 506)),
        ("lasso", {"alpha": 0.5}, Lasso(0.5, **TIGHT_TOLERANCE)),
        ("lasso", {"alpha": 50, "loss": "sum"}, Lasso(50 / 2 / 506, **TIGHT_TOLERANCE)),
        ("elastic_net", {"alpha": 0.5, "l1_ratio": 0.25}, ElasticNet(0.5, l1_ratio=0.25, **TIGHT_TOLERANCE)),
        ("elastic_net", {"alpha": 0.5, "l1_ratio": 0}, Ridge(0.5 * 506)),
    ],
)
def test_objectives_match_scikit_learn(boston, model, options, peer):
    X = boston.drop(columns="medv").to_numpy()
    for scale in np.ones(13), X.std(0):
        fit = getattr(lw, model)("medv ~ .", boston, standardize=bool(scale[0] != 1), **options)
        peer.fit(X / scale, boston.medv)
        assert get_values(fit.coef) == approx([peer.intercept_, *peer.coef_ / scale], 1e-7)
        assert fit.stats["r2"] == approx(peer.score(X / scale, boston.medv))
        assert fit.stats["optimality_error"] < 1e-12


@pytest.mark.usefixtures("representation")
def test_curve_and_intervals_use_folds_standardised_on_their_own_rows():
    X, y = simulate_data(60, 5)
    fit = lw.lasso(X, y, alpha=[0.01, 1, 0.1], cv=4)
    splits = build_folds(fit.dataset, CrossValidationSpec(4)).compute_splits(fit.dataset)
    peers = (make_pipeline(StandardScaler(), Lasso(alpha, **TIGHT_TOLERANCE)) for alpha in (1, 0.1, 0.01))
    errors = [np.mean((y - cross_val_predict(peer, X, y, cv=splits)) ** 2) for peer in peers]
    assert fit.curve.errors == approx(errors)
    assert fit.stats["alpha"] == [1, 0.1, 0.01][np.argmin(errors)]
    for cv in 4, splits:
        row = lw.lasso(X, y, alpha=1, cv=cv).intervals(X[:1]).row(0, named=True)
        assert row["high"] - row["estimate"] == approx(scipy.stats.t.ppf(0.975, 59 / 2) * errors[0] ** 0.5, 1e-8)


def test_the_documented_translation_to_glmnet():
    cars = load_dataset("datasets", "mtcars")
    # R: s = sqrt(mean((y - mean(y))^2)); glmnet(x, y, alpha=0, lambda=5 * s / 32, thresh=1e-20)
    assert get_values(lw.ridge("mpg ~ wt + hp", cars, alpha=5).coef) == approx(
        [35.54043991, -3.35574863, -0.03172413], 1e-6
    )
    # R: k = 0.25 + 0.75 * s; glmnet(x, y, alpha=0.25 / k, lambda=0.5 * k, thresh=1e-20)
    fit = lw.elastic_net("mpg ~ wt + hp", cars, alpha=0.5, l1_ratio=0.25)
    assert get_values(fit.coef) == approx([33.41378715, -2.81892486, -0.02900026], 1e-6)


def test_one_standard_error_rule_and_path(boston):
    minimum, one_se = (lw.lasso("medv ~ .", boston, rule=rule) for rule in ("min", "1se"))
    curve, index = one_se.curve, list(one_se.curve.alphas).index(one_se.alpha)
    threshold = curve.errors.min() + curve.fold_errors[:, curve.errors.argmin()].std(ddof=1) / 10**0.5
    assert one_se.alpha > minimum.alpha
    assert curve.errors[index] < threshold < curve.errors[index - 1]
    assert one_se.path.coefs[index] == approx(get_values(lw.lasso("medv ~ .", boston, alpha=one_se.alpha).coef)[1:])
    assert not one_se.path.coefs[0].any()


@MODELS
@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000))
def test_units_of_the_columns_do_not_matter(model, seed):
    X, y = simulate_data(40, 4, seed)
    X, rng = np.round(X * 256), np.random.default_rng(seed)
    rescaled = (X + 10.0 ** rng.integers(0, 12, 4)) * 2.0 ** rng.integers(-40, 40, 4)
    fit, second_fit = getattr(lw, model)(X, y), getattr(lw, model)(rescaled, y)
    assert second_fit.alpha == approx(fit.alpha)
    assert second_fit.predict(rescaled) == approx(fit.predict(X), abs=1e-6)


@MODELS
@pytest.mark.parametrize("standardize", [True, False])
def test_the_grid_reaches_a_good_fit_whatever_the_scales(model, standardize):
    X, y = simulate_data(300, 4)
    fit = getattr(lw, model)(X * [1e-4, 1, 1e4, 1e5], y * 1e6, standardize=standardize)
    assert fit.stats["r2"] > lw.ols(X, y).stats["r2"] - 0.005


@pytest.mark.usefixtures("representation")
@MODELS
@pytest.mark.parametrize("right", ["{s} + {x} + bill_len", "{s} * {x} * flipper_len"])
def test_the_reference_level_changes_nothing(model, right):
    penguins = load_dataset("palmerpenguins", "penguins").dropna()
    penguins = penguins.rename(columns={"bill_length_mm": "bill_len", "flipper_length_mm": "flipper_len"})
    right_sides = right.format(s="species", x="sex"), right.format(s="C(species, ref='Gentoo')", x="C(sex, ref='male')")
    first_fit, second_fit = (
        getattr(lw, model)(f"body_mass_g ~ {right_side}", penguins, alpha=3) for right_side in right_sides
    )
    assert list(first_fit.coef) == list(lw.ols(f"body_mass_g ~ {right_sides[0]}", penguins).coef)
    assert first_fit.predict(penguins) == approx(second_fit.predict(penguins), 1e-7)


def test_every_level_is_penalised_and_reported_as_a_contrast():
    iris = load_dataset("datasets", "iris")
    peer = Ridge(20).fit(iris.Species.to_numpy()[:, None] == iris.Species.unique().tolist(), iris["Sepal.Length"])
    fit = lw.ridge("Sepal.Length ~ Species", iris, alpha=20, standardize=False)
    assert get_values(fit.coef) == approx([peer.intercept_ + peer.coef_[0], *peer.coef_[1:] - peer.coef_[0]])


@pytest.mark.usefixtures("representation")
@MODELS
def test_integer_weights_repeat_rows(model):
    X, y = simulate_data(30, 5)
    weights = np.arange(30) % 4
    fit = getattr(lw, model)(X, y, alpha=0.4, weights=weights)
    assert get_values(fit.coef) == approx(
        get_values(getattr(lw, model)(X.repeat(weights, 0), y.repeat(weights), alpha=0.4).coef)
    )


@MODELS
def test_wide_dense_and_sparse_data_agree(model):
    X, y = simulate_data(40, 600)
    X = X * (np.abs(X) > 1)
    dense, sparse = (getattr(lw, model)(store(X), y, cv=3) for store in (np.asarray, scipy.sparse.csc_array))
    assert get_values(sparse.coef) == approx(get_values(dense.coef), 1e-7, abs=1e-10)
    assert sparse.stats["adjusted_r2"] == approx(dense.stats["adjusted_r2"], 1e-6)
    assert sparse.intervals(scipy.sparse.csr_array(X * 2))["extrapolated"].all()
    assert not sparse.intervals(scipy.sparse.csr_array(X))["extrapolated"].any()


@MODELS
def test_a_sparse_column_far_from_zero_keeps_its_precision(model):
    X, y = simulate_data(50, 4)
    X = np.round(X * 64) / 64
    shifted = getattr(lw, model)(scipy.sparse.csr_array(X + np.array([1e9, 0, 0, 0])), y, alpha=0.1)
    assert get_values(shifted.coef)[1:] == approx(get_values(getattr(lw, model)(X, y, alpha=0.1).coef)[1:])


def test_ill_conditioned_ridge_keeps_its_precision():
    x = np.arange(1.0, 22)
    X = x[:, None] ** np.arange(1, 8)
    y = X.sum(1) + np.cos(x) * 1e5
    with mpmath.workdps(80):
        A = mpmath.matrix(np.column_stack([np.ones(21), X]))
        exact = mpmath.lu_solve(A.T * A + mpmath.diag([0] + [2.0**-20] * 7), A.T * mpmath.matrix(y))
    assert get_values(lw.ridge(X, y, alpha=2.0**-20, standardize=False).coef) == approx([float(b) for b in exact], 1e-8)


def test_adjusted_r2_counts_effective_degrees_of_freedom():
    X, y = simulate_data(30, 8)
    squares = np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2
    df, stats = (squares / (squares + 20)).sum(), lw.ridge(X, y, alpha=20, standardize=False).stats
    assert stats["adjusted_r2"] == approx(1 - (1 - stats["r2"]) * 29 / (29 - df))
    assert stats["ols_r2"] == approx(lw.ols(X, y).stats["r2"])


def test_summary_states_the_objective_the_dropped_terms_and_the_cost(boston):
    fit = lw.lasso("medv ~ .", boston, alpha=5, standardize=False)
    for phrase in "RSS/2n + 5 Σ|b|", "Dropped 8 of 13 terms: 'crim'", "0.7406 for plain OLS", "cost much fit":
        assert phrase in get_summary_text(fit)
    assert np.isnan(fit.terms()["p_value"]).all()
    assert not lw.lasso("medv ~ .", boston).notes


@MODELS
def test_prediction_intervals_cover(model):
    covered = []
    for seed in range(25):
        X, y = simulate_data(450, 30, seed)
        table = getattr(lw, model)(X[:50], y[:50]).intervals(X[50:])
        covered.append(((table["low"].to_numpy() < y[50:]) & (y[50:] < table["high"].to_numpy())).mean())
    assert 0.93 < np.mean(covered) < 0.975


@pytest.mark.usefixtures("representation")
def test_stability_separates_signal_from_noise_and_is_saved(tmp_path):
    X, y = simulate_data(400, 8)
    fit = lw.lasso(X, y, alpha=0.15)
    fit.save(tmp_path / "model.json")
    for stability in lw.load(tmp_path / "model.json").stability, pickle.loads(pickle.dumps(fit)).stability:
        assert stability.term_selected[:3].tolist() == stability.same_sign[1:4].tolist() == [1, 1, 1]
        assert stability.term_selected[3:].mean() < 0.5
        assert stability.low[1] < fit.coef["x1"] < stability.high[1]
    assert lw.load(tmp_path / "model.json").intervals(X).equals(fit.intervals(X))


@pytest.mark.usefixtures("representation")
@MODELS
@pytest.mark.parametrize(
    ("formula", "rows", "options"),
    [
        ("y ~ 1", 6, {}),
        ("y ~ c", 6, {}),
        ("c ~ x", 6, {}),
        ("y ~ x", 2, {}),
        ("y ~ x", 1, {"alpha": 1}),
        ("y ~ x", 6, {"alpha": 1e9}),
    ],
)
def test_degenerate_tables_give_the_mean(model, formula, rows, options):
    data = {"x": np.arange(rows), "c": np.full(rows, 0.1), "y": np.arange(rows) ** 2 % 5}
    fit = getattr(lw, model)(formula, data, **options)
    assert pickle.loads(pickle.dumps(fit)).predict(data) == approx(np.full(rows, data[formula[0]].mean()), 1e-2)
    assert fit.title in str(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "negative"),
        ({"alpha": np.nan}, "finite"),
        ({"alpha": "big"}, "alpha='big'.*number"),
        ({"l1_ratio": 1.5}, "between 0"),
        ({"cv": 21}, "cv=21.*20 rows"),
        ({"cv": 21, "alpha": 1}, "cv=21.*20 rows"),
        ({"groups": np.zeros(20)}, "at least 2 groups"),
        ({"rule": "best"}, "rule="),
        ({"loss": "huber"}, "loss="),
        ({"seed": -1}, "seed="),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.elastic_net(*simulate_data(20, 3), **options)


def test_path_keeps_the_order_of_given_alphas():
    X, y = simulate_data(50, 4)
    path = lw.path(X, y, alphas=[0.1, 2, 0.5], standardize=False)
    for alpha, intercept, coef in zip(path.alphas, path.intercepts, path.coefs, strict=True):
        peer = Lasso(alpha, **TIGHT_TOLERANCE).fit(X, y)
        assert [intercept, *coef] == approx([peer.intercept_, *peer.coef_])
    assert path.alphas.tolist() == [0.1, 2, 0.5]
    assert len(path.table()) == np.count_nonzero(path.coefs)


def test_command_line(boston, tmp_path):
    boston.to_csv(tmp_path / "boston.csv", index=False)
    options = "--model", "elastic-net", "--alpha", 0.5, "--l1-ratio", 0.25, "--no-standardize", "--json"
    output = json.loads(run_cli("fit", tmp_path / "boston.csv", "medv ~ .", *options).stdout)
    expected = lw.elastic_net("medv ~ .", boston, alpha=0.5, l1_ratio=0.25, standardize=False)
    assert [term["estimate"] for term in output["terms"]] == approx(get_values(expected.coef))


def test_a_zero_that_the_gram_matrix_cannot_determine_is_noted():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5000, 3))
    y = x @ [1, 2.2, 3] + rng.standard_normal(5000)
    x[-1] = 1e8  # one row of sentinel values makes the columns nearly collinear
    fit, ols = lw.lasso(x, y, alpha=1e-3, standardize=False), lw.ols(x, y)
    assert fit.coef["x2"] == pytest.approx(ols.coef["x2"], abs=0.01) or Notice("penalised_not_unique") in fit.notices
