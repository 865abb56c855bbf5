import json

import numpy as np
import pytest
import scipy.sparse
from helpers import approx, get_values, load_dataset, run_cli
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leastwise as lw
from leastwise.notices import Notice

PEERS = {
    "pcr": lambda k: make_pipeline(StandardScaler(), PCA(k, svd_solver="full"), LinearRegression()),
    "pls": PLSRegression,
}
for_each_model = pytest.mark.parametrize("name", PEERS)


def simulate_factors(seed, n, p):
    """Columns driven by three latent factors, in mixed units."""
    rng = np.random.default_rng(seed)
    latent_factors = rng.standard_normal((n, 3))
    x = latent_factors @ rng.standard_normal((3, p)) + 0.3 * rng.standard_normal((n, p))
    return x * rng.uniform(0.1, 100, p) + 50, latent_factors @ [1, -2, 3] + rng.standard_normal(n)


@for_each_model
@pytest.mark.parametrize(("n", "p"), [(200, 12), (20, 60), (40, 300)])
def test_agrees_with_scikit_learn(name, n, p):
    x, y = simulate_factors(0, n + 10, p)
    x[:, 1] = x[:, 0]
    fit = getattr(lw, name)(x[:n], y[:n], components=4)
    peer = PEERS[name](4).fit(x[:n], y[:n])
    assert fit.predict(x[n:]) == approx(peer.predict(x[n:]), 1e-8)
    assert fit.stats["r2"] == approx(peer.score(x[:n], y[:n]))
    assert fit.coef["x1"] == approx(fit.coef["x2"])
    scores = fit.scores(x[:n]).to_numpy()
    assert np.cov(scores.T, bias=True) == approx(np.eye(4), abs=1e-9)
    assert fit.loadings()["component_2"][5] == approx(np.corrcoef(x[:n, 5], scores[:, 1])[0, 1], 1e-7)


@for_each_model
@pytest.mark.parametrize(("n", "p"), [(90, 8), (30, 150)])
def test_cross_validation_scales_within_the_folds(name, n, p):
    x, y = simulate_factors(1, n, p)
    splits = list(KFold(5).split(x))
    fit = getattr(lw, name)(x, y, cv=splits)
    curve = fit.cross_validation()["mse"].to_numpy()
    expected = [np.mean((cross_val_predict(PEERS[name](k), x, y, cv=splits) - y) ** 2) for k in range(1, 7)]
    assert curve[:6] == approx(expected, 1e-7)
    assert curve[fit.stats["components"] - 1] == approx(curve.min(), 1e-7)
    assert getattr(lw, name)(x, y, cv=splits, rule="1se").stats["components"] <= fit.stats["components"]


@for_each_model
def test_all_components_give_least_squares_even_with_a_duplicate(name):
    boston = load_dataset("MASS", "Boston")
    fit = getattr(lw, name)("medv ~ .", boston.assign(twin=boston.rm, one=1.0), components=15)
    assert fit.predict(boston.assign(twin=boston.rm, one=1.0)) == approx(
        lw.ols("medv ~ .", boston).predict(boston), 1e-7
    )
    assert fit.stats["components"] == 13
    assert fit.coef["one"] == 0
    assert Notice("zero_coefficient_columns", {"columns": ("one",)}) in fit.notices


@for_each_model
def test_fit_is_invariant_to_reference_level_and_storage(name):
    cars, model = load_dataset("datasets", "mtcars"), getattr(lw, name)
    first_fit, second_fit = (model(f"mpg ~ wt * C(cyl, ref={k}) + hp", cars, components=2) for k in (4, 8))
    assert first_fit.predict(cars) == approx(second_fit.predict(cars))
    for p in (10, 200):
        x, y = simulate_factors(2, 50, p)
        x[x < 60] = 0
        assert get_values(model(scipy.sparse.csr_array(x), y).coef) == approx(get_values(model(x, y).coef), 1e-7)


@for_each_model
@given(shift=st.floats(-1e7, 1e7), scale=st.floats(1e-6, 1e6))
def test_fit_is_invariant_to_units(name, shift, scale):
    x, y = simulate_factors(3, 40, 5)
    transformed = x.copy()
    transformed[:, 2] = (x[:, 2] + shift) * scale
    model = getattr(lw, name)
    assert model(transformed, y, components=2).predict(transformed) == approx(
        model(x, y, components=2).predict(x), abs=1e-6
    )


@for_each_model
def test_prediction_intervals_cover_on_wide_data(name):
    covered = []
    for seed in range(12):
        x, y = simulate_factors(seed, 260, 150)
        intervals = getattr(lw, name)(x[:60], y[:60], components=8).intervals(x[60:])
        covered.append((intervals["low"].to_numpy() < y[60:]) & (y[60:] < intervals["high"].to_numpy()))
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize(
    ("name", "formula", "options", "message"),
    [
        ("pcr", "mpg ~ wt + hp", {"components": 3}, "from 1 to 2"),
        ("pls", "mpg ~ wt + hp", {"components": 1.5}, "components=1.5"),
        ("pls", "mpg ~ 0 + wt", {}, "pls.*intercept"),
        ("pcr", "mpg ~ 1", {}, "pcr.*one feature"),
        ("pcr", "mpg ~ I(0 * wt)", {}, "constant"),
        ("pls", "I(0 * mpg) ~ wt", {}, "constant"),
        ("lda", "cyl ~ wt + hp + qsec", {"components": 3}, "from 1 to 2"),
        ("lda", "am ~ wt + I(2 * am)", {}, r"'I\(2 \* am\)'.*classes.*infinite"),
        ("lda", "mpg ~ wt", {}, "^mpg .*25.*classes"),
    ],
)
def test_bad_input_is_refused(name, formula, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        getattr(lw, name)(formula, load_dataset("datasets", "mtcars"), **options)


def test_lda_agrees_with_mass():
    iris = load_dataset("datasets", "iris").iloc[20:]
    rows = iris.loc[[70, 133]]
    # m <- MASS::lda(Species ~ ., iris[21:150, ]); predict(m, iris[c(71, 134), ], dimen = k)$posterior[, 3]
    for k, expected in {1: [0.40598513388, 0.57209796145], 2: [0.71387829899, 0.33397957635]}.items():
        fit = lw.lda("Species ~ .", iris, components=k)
        assert fit.predict(rows)[:, 2] == approx(expected, 1e-8)
        assert np.isnan(get_values(fit.se)).all() == (k == 1)
    assert fit.components()["separation"].to_numpy() == approx(
        [0.9876434477, 0.012356552299], 1e-8
    )  # m$svd^2 / sum(m$svd^2)
    # predict(m, iris[c(71, 134), ])$x[, 1]
    assert np.abs(fit.scores(rows)["component_1"].to_numpy()) == approx([2.4599265493, 2.6381494324], 1e-8)


def test_two_classes_agree_with_scikit_learn_with_a_duplicate_column():
    pima = load_dataset("MASS", "Pima.tr")
    x = pima.drop(columns="type")
    peer, fit = LinearDiscriminantAnalysis(solver="lsqr").fit(x, pima.type), lw.lda("type ~ .", pima)
    assert get_values(fit.coef)[1:] == approx(peer.coef_[0] * 198 / 200)  # its covariance divides by n, not n - 2
    with_duplicate = pima.assign(twin=2 * pima.glu + 1e6)
    assert lw.lda("type ~ .", with_duplicate).predict(with_duplicate) == approx(fit.predict(pima))
    assert lw.lda("type ~ .", pima, event="No").predict(pima) == approx(1 - fit.predict(pima))


def simulate_classes(seed, n, class_means):
    rng = np.random.default_rng(seed)
    y = rng.integers(len(class_means), size=n)
    return rng.standard_normal((n, len(class_means[0]))) + np.array(class_means)[y] + 3, y


def test_lda_standard_errors_match_the_sd_of_the_coefficients():
    fits = [lw.lda(*simulate_classes(seed, 400, [[0, 0], [2, 0], [1, 2]]), components=2) for seed in range(400)]
    spread = np.std([get_values(fit.coef) for fit in fits], axis=0)
    assert np.mean([get_values(fit.se) for fit in fits], axis=0) == approx(spread, 0.1)
    assert list(fits[0].anova()["df"]) == [2, 2]


def test_cross_validation_finds_how_many_directions_separate_the_classes():
    collinear_means, coplanar_means = np.zeros((2, 5, 20))
    collinear_means[:, 0], coplanar_means[:, :2] = np.arange(5), [[0, 0], [2, 0], [0, 2], [2, 2], [4, 1]]
    assert [
        lw.lda(*simulate_classes(0, 300, class_means)).stats["components"]
        for class_means in (collinear_means, coplanar_means)
    ] == [1, 2]


@pytest.mark.parametrize(("name", "formula"), [("pcr", "mpg ~ ."), ("pls", "log(mpg) ~ ."), ("lda", "cyl ~ wt + hp")])
def test_saving_and_the_command_line(name, formula, tmp_path):
    cars = load_dataset("datasets", "mtcars")
    cars.to_csv(path := tmp_path / "cars.csv", index=False)
    fit = getattr(lw, name)(formula, cars, components=2)
    process = run_cli("fit", path, formula, "--model", name, "--components", 2, "--json")
    assert [row["estimate"] for row in json.loads(process.stdout)["terms"]] == approx(get_values(fit.coef))
    fit.save(tmp_path / "m.json")
    loaded = lw.load(tmp_path / "m.json")
    assert str(loaded) == str(fit)
    assert loaded.intervals(cars)["high"].to_numpy() == approx(fit.intervals(cars)["high"].to_numpy())
    assert loaded.scores(cars).to_numpy() == approx(fit.scores(cars).to_numpy())


def test_leave_one_out_lda_equals_refits_without_each_row():
    rng = np.random.default_rng(0)
    classes = np.arange(72) % 3
    x = rng.standard_normal((72, 2)) + np.array([[0, 0], [2, 0], [1, 2]])[classes]
    refits = (lw.lda(np.delete(x, row, 0), np.delete(classes, row), components=2) for row in range(72))
    expected = -np.mean([np.log(np.asarray(fit.predict(x[[row]]))[0, classes[row]]) for row, fit in enumerate(refits)])
    assert lw.lda(x, classes, cv=72).part.validation.error[-1] == approx(expected)
