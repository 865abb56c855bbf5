"""Every model can be checked, and every remedy is a call that runs and removes its violation."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import leastwise as lw
from leastwise.design.syntax import quote_name

KEYS = ["linearity", "independence", "equal_variance", "normality", "collinearity", "fixed_features", "influence"]
VIOLATIONS = {
    "none": None,
    "curve": "linearity",
    "wave": "linearity",
    "product": "linearity",
    "groups": "independence",
    "serial": "independence",
    "spread": "equal_variance",
    "skew": "normality",
    "collinear": "collinearity",
    "outlier": "influence",
}
MODELS = {
    "ols": lambda f, d: lw.ols(f, d),
    "weighted": lambda f, d: lw.ols(f, d, weights="w"),
    "robust": lambda f, d: lw.ols(f, d, se="HC3"),
    "clustered": lambda f, d: lw.ols(f, d, cluster="site"),
    "serial": lambda f, d: lw.ols(f, d, se="HAC", order="t"),
    "spread": lambda f, d: lw.ols(f, d, spread="a"),
    "log": lambda f, d: lw.ols(f.replace("y ~", "log(size) ~"), d),
    "ridge": lambda f, d: lw.ridge(f, d, cv=3),
    "lasso": lambda f, d: lw.lasso(f, d, alpha=0.02),
    "mixed": lambda f, d: lw.mixed(f + " + (1 | site)", d),
    "gee": lambda f, d: lw.gee(f, d, groups="site"),
    "noisy": lambda f, d: lw.errors_in_variables(f, d, reliability={"a": 0.995}),
    "pcr": lambda f, d: lw.pcr(f, d, components=4),
    "pls": lambda f, d: lw.pls(f, d, components=3),
    "select": lambda f, d: lw.select(f, d),
    "exponential": lambda f, d: lw.exponential(f.replace("y ~", "size ~"), d),
}
CLASSIFIERS = {
    "logistic": lambda f, d: lw.logistic(f.replace("y ~", "two ~"), d),
    "firth": lambda f, d: lw.logistic(f.replace("y ~", "two ~"), d, firth=True),
    "penalised": lambda f, d: lw.logistic(f.replace("y ~", "two ~"), d, alpha=0.01),
    "multinomial": lambda f, d: lw.logistic(f.replace("y ~", "three ~"), d),
    "binomial gee": lambda f, d: lw.gee(f.replace("y ~", "two ~"), d, groups="site", family="binomial"),
    "lda": lambda f, d: lw.lda(f.replace("y ~", "three ~"), d, components=2),
}
FORMULA = "y ~ a + `b 2` + kind"


def simulate_violation(violation, rows=900):
    rng = np.random.default_rng(5)
    a, b, noise, t = *rng.standard_normal((3, rows)), np.arange(rows)
    kind, site = rng.integers(3, size=rows), rng.integers(60, size=rows)
    b = 7 * a + b if violation == "collinear" else b
    errors = {
        "curve": noise + 0.9 * a**2,
        "wave": noise + 2 * np.sin(2.5 * a),
        "product": noise + 1.2 * a * (kind == 1) - a * b,
        "groups": noise + 1.5 * rng.standard_normal(rows)[t // 10],
        "serial": np.convolve(noise, 0.8 ** np.arange(30))[:rows],
        "spread": noise * np.exp(0.5 * a),
        "skew": np.expm1(0.7 * noise),
    }
    y = a + b / b.std() + kind + errors.get(violation, noise) + 0.2 * rng.standard_normal(60)[site]
    if violation == "outlier":
        a[7], y[7] = 14, -12
    score = y - np.median(y) + rng.logistic(size=rows)
    classes = {"two": score > 0, "three": np.array(list("lmh"))[np.digitize(score, [-1, 1])]}
    roles = {"w": rng.uniform(0.8, 1.25, rows), "t": t, "g": t // 10, "site": site}
    kinds = np.array(list("pqr"))[kind]
    return pd.DataFrame({"y": y, "size": np.exp(y / 9), "a": a, "b 2": b, "kind": kinds, **classes, **roles})


def get_roles(violation):
    return {"order": "t"} if violation == "serial" else {"groups": "g"}


def run_remedies(checks, **names):
    """Each remedy's result, by the check's name."""
    json.dumps(checks.to_dict(), allow_nan=False)
    assert list(checks) == KEYS
    assert all(check.message for check in checks.values())
    assert all(checks[name].remedy for name in checks.violated)
    return {name: eval(c.remedy, {"lw": lw, "np": np, **names}) for name, c in checks.items() if c.remedy}


@pytest.mark.parametrize(
    ("model", "violation"), [(m, f) for m in MODELS for f in VIOLATIONS if m == "ols" or f != "wave"]
)
def test_violation_is_detected_alone_and_its_remedy_removes_it(model, violation):
    data, name = simulate_violation(violation), VIOLATIONS[violation]
    fit = MODELS[model](FORMULA, data)
    checks = lw.check(fit, **get_roles(violation))
    refits = run_remedies(checks, data=data, fit=fit)
    is_handled = name is None or checks[name].handled_by
    assert checks.violated == (() if is_handled else (name,)), checks
    if not is_handled and isinstance(refits[name], lw.Fit):
        assert lw.check(refits[name], **get_roles(violation))[name].verdict != "violated", checks[name].remedy


@pytest.mark.parametrize("violation", ["none", "curve", "product", "groups", "serial", "collinear"])
@pytest.mark.parametrize("model", CLASSIFIERS)
def test_classifiers_get_the_checks_that_apply(model, violation):
    data, name = simulate_violation(violation), VIOLATIONS[violation]
    fit = CLASSIFIERS[model](FORMULA, data)
    checks = lw.check(fit, **get_roles(violation))
    run_remedies(checks, data=data, fit=fit)
    assert checks["equal_variance"].verdict == checks["normality"].verdict == "untestable"
    assert checks.violated == (() if name is None or checks[name].handled_by else (name,)), checks


@pytest.mark.parametrize(
    ("model", "violation", "roles", "method"),
    [
        ("robust", "spread", {}, "covariance"),
        ("clustered", "spread", {}, "covariance"),
        ("gee", "spread", {}, "covariance"),
        ("serial", "serial", {}, "covariance"),
        ("serial", "serial", {"order": "t"}, "covariance"),
        ("clustered", "groups", {}, "covariance"),
        ("mixed", "groups", {"groups": "site"}, "random_effects"),
        ("ridge", "collinear", {}, "penalty"),
        ("pcr", "collinear", {}, "components"),
    ],
)
def test_handled_violation_is_ok(model, violation, roles, method):
    result = lw.check(MODELS[model](FORMULA, simulate_violation(violation)), **roles)[VIOLATIONS[violation]]
    assert result.verdict == "ok"
    assert not result.remedy
    assert result.diagnosis.handled_by.parameters["method"] == method
    assert result.handled_by in result.message


def test_measurement_error_is_untestable_unless_it_is_modelled():
    data = simulate_violation("none")
    assert lw.check(MODELS["ols"](FORMULA, data))["fixed_features"].verdict == "untestable"
    assert lw.check(MODELS["noisy"](FORMULA, data))["fixed_features"].verdict == "ok"
    assert lw.check(lw.york("y ~ a", data, x_sd=0.1, y_sd=1))["fixed_features"].verdict == "ok"


@pytest.mark.parametrize("violation", VIOLATIONS)
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array, lambda x: pl.DataFrame(x, schema=["a", "b"])])
def test_remedies_run_on_x_and_y(kind, violation):
    data = simulate_violation(violation)
    x, y = kind(data[["a", "b 2"]].to_numpy()), (data.y - data.kind.map("pqr".index)).to_numpy()
    roles = {role: data[name].to_numpy() for role, name in get_roles(violation).items()}
    fit = lw.ols(x, y, weights=data.w.to_numpy(), weight_type="precision")
    checks = lw.check(fit, **roles)
    run_remedies(checks, X=x, y=y, fit=fit, weights=data.w.to_numpy(), **roles)
    assert checks.violated == tuple(filter(None, [VIOLATIONS[violation]]))


@pytest.mark.parametrize("model", [lw.lasso, lw.ridge])
def test_more_columns_than_rows(model):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((200, 600))
    noise = 3 * x[:, 0] - 2 * x[:, 1] + rng.standard_normal(200)
    checks = lw.check(model(x, noise, alpha=0.3))
    assert not checks.violated
    assert checks["influence"].verdict == "untestable"
    assert checks["collinearity"].handled_by
    if model is lw.lasso:
        assert lw.check(model(x, noise + 1.5 * x[:, 0] ** 2, alpha=0.5))["linearity"].features[0] == "x1"


def test_a_mixed_model_does_not_hide_a_curve_between_its_groups():
    rng = np.random.default_rng(0)
    group, size = np.arange(3000) // 20, rng.standard_normal(150)
    data = {"g": group, "size": size[group], "x": rng.standard_normal(3000)}
    y = data["x"] + rng.standard_normal(150)[group] + rng.standard_normal(3000)
    assert not lw.check(lw.mixed("y ~ x + size + (1 | g)", {**data, "y": y})).violated
    result = lw.check(lw.mixed("y ~ x + size + (1 | g)", {**data, "y": y + size[group] ** 2}))["linearity"]
    assert result.verdict == "violated"
    assert result.features == ("size",)


def test_frequency_weights_are_checked_like_repeated_rows():
    x = np.repeat(np.linspace(-2, 2, 9), 2)
    event = np.tile([0, 1], 9)
    for curvature, verdict in ((0, "ok"), (0.6, "violated")):
        probability = 1 / (1 + np.exp(-x - curvature * x**2))
        data = {"x": x, "y": event, "n": np.round(300 * np.where(event, probability, 1 - probability))}
        checks = lw.check(lw.logistic("y ~ x", data, weights="n"))
        assert (checks["linearity"].verdict, checks["influence"].verdict) == (verdict, "ok")


@pytest.mark.parametrize("violation", ["curve", "groups", "serial", "spread", "outlier"])
def test_a_stream_gets_the_same_checks(violation):
    data = pl.from_dict(simulate_violation(violation).to_dict("list"))
    in_memory, streamed = (lw.check(lw.ols(FORMULA, source), **get_roles(violation)) for source in (data, data.lazy()))
    assert str(in_memory) == str(streamed)


def test_invalid_arguments_raise():
    fit = MODELS["ols"](FORMULA, simulate_violation("none"))
    for call, words in [
        (lambda: lw.check(pickle.loads(pickle.dumps(fit))), "needs the data"),
        (lambda: lw.check("y ~ x"), "takes a fit"),
        (lambda: lw.check(fit, groups="sight"), "Did you mean 'site'"),
        (lambda: lw.check(fit, groups=[1, 2, 3]), "3 values"),
        (lambda: lw.check(fit, order="kind"), "order=.*'kind'"),
        (lambda: lw.check(fit, only="normal"), "Did you mean 'normality'"),
    ]:
        with pytest.raises(lw.LeastwiseError, match=words):
            call()


def test_unbalanced_mixed_model_with_random_slopes_passes():
    rng = np.random.default_rng(0)
    sizes = np.repeat([1, 2, 30], [500, 300, 40])
    group = np.repeat(np.arange(len(sizes)), sizes)
    (x, noise), (level, slope) = rng.standard_normal((2, len(group))), rng.standard_normal((2, len(sizes)))
    data = {"g": group, "x": x, "size": sizes[group], "y": 3 * level[group] + (1 + slope[group]) * x + noise}
    assert not lw.check(lw.mixed("y ~ x + size + (x | g)", data)).violated


@pytest.mark.parametrize("violation", ["curve", "product", "groups", "serial", "outlier"])
@pytest.mark.parametrize("name", ["a`b", 'a "b" it\'s', "a\\b\nc", "{a} + log(b)"])
def test_remedies_run_with_any_column_name(name, violation):
    data = simulate_violation(violation).rename(columns={"a": name, "g": f"g{name}", "t": f"t{name}"})
    roles = {role: column + name for role, column in get_roles(violation).items()}
    fit = lw.ols(FORMULA.replace("~ a", f"~ {quote_name(name)}"), data)
    refit = run_remedies(lw.check(fit, **roles), data=data, fit=fit)[VIOLATIONS[violation]]
    assert VIOLATIONS[violation] not in lw.check(refit, **roles).violated


def test_remedy_that_would_separate_the_classes_adds_a_penalty():
    x = np.random.default_rng(0).standard_normal(300)
    data = {"x": x, "y": np.abs(x) > 0.8}
    remedy = lw.check(lw.logistic("y ~ x", data))["linearity"].remedy
    assert eval(remedy, {"lw": lw, "data": data}).stats["auc"] > 0.99
