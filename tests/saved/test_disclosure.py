"""`save` refuses a file that discloses a training row. The recovery tests read that row from the JSON."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from helpers import approx, load_dataset
from scipy import sparse
from sklearn.datasets import load_diabetes

import leastwise as lw

ROW, ROW_COUNT = 7, 120
INDEX = np.arange(ROW_COUNT)
IS_ROW = INDEX == ROW


def build_data():
    rng = np.random.default_rng(0)
    x, z, noise = rng.standard_normal((3, ROW_COUNT))
    y, half, third = x + noise + np.sin(INDEX % 12) + 6 * IS_ROW, INDEX % 2, INDEX % 3 == 1
    colour = np.where(half, "red", "blue")
    return {
        "y": y,
        "x": x,
        "z": z,
        "sold": np.where(x + rng.logistic(size=ROW_COUNT) > 0, "yes", "no"),
        "grade": np.array(["low", "mid", "high"])[INDEX % 3],
        "colour": colour,
        "site": np.char.add("site-", (INDEX % 12).astype(str)),
        "role": np.where(IS_ROW, "ceo", colour),
        "first": np.where(IS_ROW, "a", colour),  # the reference level has one row
        "pair": np.where(IS_ROW | (INDEX == 20), "two", colour),
        "flag": IS_ROW * 1,
        "dose": np.where(IS_ROW, 2.5, 40.0),
        "spike": 1e6 * IS_ROW + z,
        "gappy": np.where(IS_ROW, np.nan, z),
        "half": half,
        "third": third * 1,
        "shift": np.where((half == 1) & ~IS_ROW | (half == 0) & third, "day", "night"),  # one red row at night
        "twin": z + IS_ROW,  # twin - z is the row's indicator
        "heavy": np.where(IS_ROW, 1e9, 1.0),
        "drop_one": np.where(INDEX == 20, 0.0, 1.0),
    }


DATA = build_data()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def assert_refused(fit, path, pattern):
    with pytest.raises(lw.LeastwiseError, match=f"(?s){pattern}.*allow_disclosure=True"):
        fit.save(path)
    assert not path.exists()


def read_refused_model(fit, path, pattern):
    assert_refused(fit, path, pattern)
    fit.save(path, allow_disclosure=True)
    return json.loads(path.read_text())["model"]


def read_array(record):
    return np.reshape(record["values"], record["shape"])


@pytest.mark.parametrize(
    ("formula", "direction", "pattern"),
    [
        ("y ~ x + role", {"role[ceo]": 1}, "role = 'ceo'"),
        ("y ~ x + first", {"Intercept": 1, "first[blue]": -1, "first[red]": -1}, "first = 'a'"),
        ("y ~ x + flag", {"flag": 1}, "flag"),
        ("y ~ x + fill(gappy)", {"fill(gappy)[missing]": 1}, r"fill\(gappy\)"),
        ("y ~ x + colour * shift", {"colour[red]:shift[night]": 1}, "colour = 'red' and shift = 'night'"),
        ("y ~ x + z + twin", {"twin": 1, "z": -1}, "row 7 .* (twin|z)"),
    ],
)
def test_least_squares_discloses_the_whole_row(formula, direction, pattern, path):
    fit = lw.ols(formula, DATA)
    model = read_refused_model(fit, path, pattern)
    assert not read_array(model["estimate"]["basis"]["shift"]).any()
    combination = np.array([direction.get(name, 0) for name in fit.coef])
    features = np.linalg.solve(read_array(model["bread"]), combination)
    assert features[1] == approx(DATA["x"][ROW])
    assert features @ read_array(model["estimate"]["weights"]) == approx(DATA["y"][ROW])


def test_a_slope_in_a_level_of_two_rows_discloses_both(path):
    fit = lw.ols("y ~ 0 + pair + x:pair", DATA)
    model = read_refused_model(fit, path, "pair = 'two'")
    gram, coef = np.linalg.inv(read_array(model["bread"])), read_array(model["estimate"]["weights"])
    level, slope = (index for index, name in enumerate(fit.coef) if "two" in name)
    mean = gram[level, slope] / 2
    x = mean + np.array([-1, 1]) * np.sqrt(gram[slope, slope] / 2 - mean**2)
    assert sorted(coef[level] + coef[slope] * x) == approx(sorted(DATA["y"][[ROW, 20]]), 1e-7)


def test_a_robust_covariance_discloses_a_level_of_two_rows(path):
    model = read_refused_model(lw.ols("y ~ 0 + pair", DATA, se="HC0"), path, "pair = 'two'")
    mean, variance = read_array(model["estimate"]["weights"])[-1], read_array(model["estimate"]["covariance"])[-1, -1]
    assert mean + np.array([-1, 1]) * np.sqrt(2 * variance) == approx(np.sort(DATA["y"][[ROW, 20]]))


@pytest.mark.parametrize("function", [lw.ols, lw.ridge])
def test_a_dominant_weight_discloses_its_row_as_the_means(function, path):
    options = {"alpha": 1} if function is lw.ridge else {}
    model = read_refused_model(function("y ~ x + z", DATA, weights="heavy", **options), path, "weight")
    means = read_array(model["column_means"])
    assert [*means[1:], means @ read_array(model["estimate"]["weights"])] == approx([DATA[k][ROW] for k in "xzy"], 1e-5)


def test_a_ridge_path_discloses_the_whole_row(path):
    """Stationarity in `flag` gives y - x b - intercept - b_flag = constant × alpha × b_flag at every alpha."""
    model = read_refused_model(lw.ridge("y ~ x + z + flag", DATA), path, "flag")
    alphas, coefs, intercepts = (read_array(model["part"]["path"][key]) for key in ("alphas", "coefs", "intercepts"))
    equations = np.column_stack([-coefs[:, :2], np.ones(len(alphas)), alphas * coefs[:, 2]])
    row = np.linalg.lstsq(equations, intercepts + coefs[:, 2])[0][:3]
    assert row == approx([DATA[name][ROW] for name in "xzy"], 1e-5)


def test_a_response_with_one_event_discloses_its_features(path):
    model = read_refused_model(lw.ols("flag ~ x + z", DATA), path, "response flag")
    features = np.linalg.solve(read_array(model["bread"]), read_array(model["estimate"]["weights"]))
    assert features == approx([1, DATA["x"][ROW], DATA["z"][ROW]])


def test_a_mixed_model_discloses_a_group_of_one_row(path):
    data = DATA | {"site": np.where(IS_ROW, "alone", DATA["site"])}
    model = read_refused_model(lw.mixed("y ~ x + (1 | site)", data), path, "site = 'alone'")
    equations = model["part"]["equations"]
    (sums,) = (level for level in read_array(equations["within"][0])[:, 0] if level[0] == 1)
    assert sums[2] == approx(DATA["x"][ROW])
    residual = sums[3]  # from the least-squares fit, whose coefficients follow from the mixed model's own
    assert residual == approx(lw.ols("y ~ x", DATA).rows()["residual"][ROW])


def test_crossed_random_slopes_disclose_the_slope_variable(path):
    data = DATA | {"item": np.char.add("item-", (INDEX // 12).astype(str))}
    model = read_refused_model(lw.mixed("y ~ x + (x | site) + (1 | item)", data), path, "site:item")
    entries, shift = model["part"]["equations"]["between"][0], read_array(model["part"]["shifts"][0])[1]
    x = read_array(entries["values"])[read_array(entries["rows"]) % 2 == 1] + shift
    assert np.sort(x) == approx(np.sort(DATA["x"]))


def test_an_interpolating_fit_discloses_each_response(path):
    rng = np.random.default_rng(0)
    features, y = rng.standard_normal((20, 60)), rng.standard_normal(20)
    model = read_refused_model(lw.pcr(features, y, components=19), path, "every training response")
    coef = read_array(model["estimate"]["weights"])
    assert coef[0] + features @ coef[1:] == approx(y, 1e-7)


MODELS = {
    "ols": lambda terms: lw.ols(f"y ~ {terms}", DATA),
    "weighted": lambda terms: lw.ols(f"y ~ {terms}", DATA, weights=1.5 + np.sin(INDEX)),
    "ridge": lambda terms: lw.ridge(f"y ~ {terms}", DATA, alpha=1),
    "lasso": lambda terms: lw.lasso(f"y ~ {terms}", DATA, alpha=0.001),
    "elastic_net": lambda terms: lw.elastic_net(f"y ~ {terms}", DATA, alpha=0.001),
    "pls": lambda terms: lw.pls(f"y ~ {terms}", DATA, components=2),
    "pcr": lambda terms: lw.pcr(f"y ~ {terms}", DATA, components=2),
    "lda": lambda terms: lw.lda(f"sold ~ {terms}", DATA),
    "firth": lambda terms: lw.logistic(f"sold ~ {terms}", DATA, firth=True),
    "multinomial_ridge": lambda terms: lw.logistic(f"grade ~ {terms}", DATA, alpha=0.001, l1_ratio=0),
    "gee": lambda terms: lw.gee(f"y ~ {terms}", DATA, groups="site", corr="exchangeable", correction=None),
    "mixed": lambda terms: lw.mixed(f"y ~ {terms} + (1 | site)", DATA),
}
TERMS = {
    "role": "role = 'ceo'",
    "first": "first = 'a'",
    "dose": "dose",
    "spike": "spike",
    "colour * shift": "colour = 'red' and shift = 'night'",
    "z + twin": "row 7",
}


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("name", MODELS)
def test_every_model_is_refused(name, terms, path):
    assert_refused(MODELS[name](f"x + {terms}"), path, TERMS[terms])


@pytest.mark.parametrize("name", MODELS)
def test_every_model_saves_without_such_a_term(name, path):
    fit = MODELS[name]("x + half * third + grade" if name != "multinomial_ridge" else "x + half * z")
    fit.save(path)
    lw.load(path).save(path)
    assert list(lw.load(path).coef.values()) == approx(list(fit.coef.values()))


def build_wide_data(is_sparse=False):
    rng = np.random.default_rng(1)
    features = rng.standard_normal((60, 200))
    y = 3 * features[:, 0] - 2 * features[:, 1] + rng.standard_normal(60)
    if is_sparse:
        features[:, 5], y[ROW] = np.arange(60) == ROW, 30
    return sparse.csr_array(features) if is_sparse else features, y


@pytest.mark.parametrize(
    ("fit_model", "pattern"),
    [
        (lambda: lw.ols("y ~ x + pair", DATA, weights="drop_one"), "pair = 'two'"),
        (lambda: lw.ridge("y ~ x * pair", DATA, alpha=1), "pair = 'two'"),
        (lambda: lw.ridge("y ~ x + colour", DATA, alpha=[1, 1e4], cv=ROW_COUNT), "fold"),
        (lambda: lw.lda("role ~ x + z", DATA), "role = 'ceo'"),
        (lambda: lw.select("y ~ x + z + flag", DATA), "flag"),
        (lambda: lw.curve("y ~ spike", DATA, degree=1), "spike"),
        (lambda: lw.mixed("y ~ x + (third | g)", DATA | {"g": (INDEX // 4) % 15 + 15 * (INDEX < 3)}), "g = '15'"),
        (lambda: lw.ridge(*build_wide_data(is_sparse=True), alpha=10), "x6"),
        (lambda: lw.lasso(*build_wide_data(is_sparse=True), alpha=0.3), "x6"),
        (lambda: lw.ols("y ~ 1", {"y": [1.0, 4.0]}), "2 rows"),
        (lambda: lw.ridge("y ~ x + site", DATA, alpha=1, groups="site"), "labels .* site"),
    ],
)
def test_other_disclosures_are_refused(fit_model, pattern, path):
    assert_refused(fit_model(), path, pattern)


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda: lw.ols("mpg ~ . + C(cyl):wt", load_dataset("datasets", "mtcars")),
        lambda: lw.ols("Employed ~ .", load_dataset("datasets", "longley")),
        lambda: lw.lasso("Employed ~ .", load_dataset("datasets", "longley")),
        lambda: lw.ols(*load_diabetes(return_X_y=True)),
        lambda: lw.ols("y ~ poly(x, 10)", {"x": INDEX[:21], "y": DATA["y"][:21]}),
        lambda: lw.ols("y ~ x", {"x": INDEX, "y": 2 * INDEX}),
        lambda: lw.ols("y ~ x + pair", DATA, se="HC3"),
        lambda: lw.lasso("y ~ x + flag", DATA | {"y": DATA["x"]}, alpha=0.3),  # the coefficient of flag is zero
        lambda: lw.lasso(*build_wide_data()),
        lambda: lw.ridge(*build_wide_data()),
        lambda: lw.pls(*build_wide_data()),
        lambda: lw.mixed("Reaction ~ Days + (Days | Subject)", load_dataset("lme4", "sleepstudy")),
    ],
)
def test_ordinary_models_save(fit_model, path):
    (fit := fit_model()).save(path)
    lw.load(path).save(path)
    assert list(lw.load(path).coef.values()) == approx(list(fit.coef.values()))


def test_a_stream_is_checked_across_its_blocks(path, tmp_path):
    """Each block has one row of `twice`, but the data has two."""
    index = np.arange(200_000)
    y, x = np.random.default_rng(0).standard_normal((2, len(index)))
    columns = {"y": y, "x": x, "twice": 1 * np.isin(index, [3, 190_000]), "twin": x + (index == 150_000)}
    pl.DataFrame(columns).write_parquet(source := tmp_path / "data.parquet")
    assert_refused(lw.ols("y ~ x + twin", pl.scan_parquet(source)), path, "row 150000")
    lw.ols("y ~ x + twice", pl.scan_parquet(source)).save(path)


@pytest.mark.parametrize(
    ("name", "terms", "pattern"),
    [("ridge", "role", "role = 'ceo'"), ("pls", "dose", "dose"), ("ols", "colour * shift", "one row")],
)
def test_a_loaded_fit_is_checked_from_its_stored_summaries(name, terms, pattern, path, tmp_path):
    (fit := MODELS[name](f"x + {terms}")).save(tmp_path / "first.json", allow_disclosure=True)
    assert_refused(lw.load(tmp_path / "first.json"), path, pattern)
    assert_refused(pickle.loads(pickle.dumps(fit)), path, pattern)


@pytest.mark.parametrize(
    ("columns", "actions"),
    [
        (["flag"], {"flag": "left out"}),
        (["dose"], {"dose": "left out"}),
        (["role"], {"role": "pooled"}),
        (["first"], {"first": "pooled"}),
        (["z", "twin"], None),
        (["colour", "shift"], {}),
    ],
)
def test_the_model_of_an_analysis_saves(columns, actions, path):
    interaction = 5 * ((DATA["colour"] == "blue") & (DATA["shift"] == "night"))
    data = {name: DATA[name] for name in ("x", *columns)} | {"y": DATA["y"] + interaction}
    analysis = lw.analyze(data, "y")
    analysis.fit.save(path)
    assert "ceo" not in json.dumps(json.loads(path.read_text())["model"]["recipe"])
    assert analysis.fit.rows()["leverage"].max() < 0.5
    assert actions is None or {decision.column: decision.action for decision in analysis.decisions} == actions


def test_an_analysis_rejects_an_interaction_with_a_cell_of_one_row(path):
    grade = np.where((DATA["colour"] == "red") & (DATA["grade"] == "low") & ~IS_ROW, "mid", DATA["grade"])
    grade[ROW] = "low"
    y = DATA["z"] + 8 * (DATA["colour"] == "red") * (grade == "mid")
    analysis = lw.analyze({"y": y, "colour": DATA["colour"], "grade": grade}, "y")
    assert_refused(lw.ols("y ~ colour * grade", {"y": y, "colour": DATA["colour"], "grade": grade}), path, "'low'")
    analysis.fit.save(path)
    assert not any(step.kept for step in analysis.steps if "colour" in step.remedy)


def test_an_analysis_imputes_a_single_missing_value_without_an_indicator(path):
    features = np.random.default_rng(2).standard_normal((20, ROW_COUNT))
    np.fill_diagonal(features, np.nan)
    fit = lw.analyze({f"x{k}": column for k, column in enumerate(features)} | {"y": DATA["y"]}, "y").fit
    fit.save(path)
    assert fit.stats["n"] == ROW_COUNT


def test_an_analysis_that_predicts_per_group_is_refused(path, tmp_path):
    data = {"y": DATA["z"] + INDEX % 12, "x": DATA["x"], "site": DATA["site"]}
    fit = lw.analyze(data, "y", groups="site").fit
    assert_refused(fit, path, "labels .* site")
    fit.save(tmp_path / "first.json", allow_disclosure=True)
    assert_refused(lw.load(tmp_path / "first.json"), path, "labels .* site")
