"""The estimate in each sentence is compared with `predict` or `intervals` on the rows of its contrast."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import approx, load_dataset
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import leastwise as lw
from leastwise.effects.contrasts import ContrastKind
from leastwise.notices import Notice


def simulate_data(n=300, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.standard_normal((3, n))
    data = pd.DataFrame({"a": a, "b": 50 + 5 * b, "p": np.exp(rng.standard_normal(n)), "flag": rng.random(n) < 0.4})
    data["g"] = rng.choice(["north", "south", "west", "rare"], n, p=[0.3, 0.4, 0.29, 0.01])
    data["k"], data["site"] = rng.choice([4, 6, 8], n), rng.integers(20, size=n)
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=n), "D")
    data["incomplete"] = data.b.where(rng.random(n) > 0.1) + rng.standard_normal(n)
    data["y"] = 20 + a - a**2 / 2 + b + np.log(data.p) + (data.g == "west") * a + data.flag + np.sin(data.site) + noise
    data["won"] = np.where(data.y + 3 * rng.standard_normal(n) > 20, "yes", "no")
    data["rank"] = pd.cut(data.y + 3 * rng.standard_normal(n), [-99, 18, 22, 99], labels=["low", "mid", "top"])
    return data


DATA = simulate_data()


def build_row(setting):
    row = DATA.head(1).copy()
    for name, value in setting.items():
        row[name] = pd.Timestamp(value, unit="D") if name == "day" else int(value) if name == "k" else value
    return row


def predict_eta(fit, setting, event=""):
    """Return the linear predictor, up to a constant."""
    mean = fit.predict(build_row(setting))[0]
    if np.ndim(mean):
        return np.log(mean[fit.classes.index(event)] / mean[0])
    if event:
        return special.logit(mean)
    response = str(fit.spec.formula).split()[0]
    return {"y": mean, "log(y)": np.log(mean), "log10(y)": np.log10(mean), "log1p(y)": np.log1p(mean)}[response]


def assert_sentences_match_predictions(fit):
    sentences = lw.explain(fit).sentences
    assert {sentence.feature for sentence in sentences} == set(fit.recipe.design.columns)
    for sentence in sentences:
        if sentence.kind is ContrastKind.ZERO_COEFFICIENT:
            continue
        start, end = (
            predict_eta(fit, {**dict(sentence.context), sentence.feature: value}, sentence.event)
            for value in (sentence.start, sentence.end)
        )
        assert sentence.estimate == approx((end - start) * sentence.fraction, 1e-7, 1e-9), sentence.text
    assert lw.explain(pickle.loads(pickle.dumps(fit))).table().equals(lw.explain(fit).table())


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a + b + g + flag + day",
        "log(y) ~ log(p) + center(a) + scale(b) + C(k, ref=8)",
        "log10(y) ~ log1p(p) + sqrt(b) + abs(a)",
        "log1p(y) ~ a + I(a^2) + poly(b, 3) + bs(p, df=6) + ns(day, df=3)",
        "y ~ fill(incomplete) + pool(g, min_count=10)",
        "y ~ a * pool(g, min_count=10) + b * flag + I(p / b)",
        "y ~ a * b * flag + poly(p, 2):C(k)",
        "y ~ 0 + g + a",
        "y ~ C(k) + k:a + C(site)",
        "y ~ poly(b, 5, raw=True)",
    ],
)
def test_least_squares_sentences_match_predictions(formula):
    assert_sentences_match_predictions(lw.ols(formula, DATA))


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("lasso", "y ~ a * flag + b + log(p) + g + day", {"alpha": 0.1}),
        ("ridge", "log(y) ~ poly(a, 2) + b + g", {}),
        ("logistic", "won ~ a * flag + log(p) + g", {"firth": True}),
        ("logistic", "won ~ a + b + C(k)", {"alpha": 0.01}),
        ("logistic", "rank ~ poly(a, 2) + b + C(k)", {}),
        ("logistic", "rank ~ a + b + C(k)", {"alpha": 0.01, "l1_ratio": 1}),
        ("lda", "rank ~ a + b + flag", {"components": 1}),
        ("mixed", "y ~ a * flag + b + (1 | site)", {}),
        ("gee", "y ~ a + b + C(k)", {"groups": "site"}),
        ("gee", "won ~ a + b", {"groups": "site", "family": "binomial"}),
        ("pcr", "y ~ a + b + g", {"components": 3}),
        ("pls", "y ~ a * b + log(p)", {}),
        ("errors_in_variables", "y ~ a + b", {"reliability": {"b": 0.9}}),
        ("york", "y ~ b", {"x_sd": 1, "y_sd": 1}),
    ],
)
def test_every_model_has_sentences_importance_and_contributions(model, formula, options):
    fit = getattr(lw, model)(formula, DATA, **options)
    assert_sentences_match_predictions(fit)
    unpickled = pickle.loads(pickle.dumps(fit))
    assert lw.explain(unpickled).importance().equals(lw.explain(fit).importance())
    assert lw.explain(fit).stability.text in " ".join(str(lw.explain(fit)).split())
    assert lw.explain(unpickled).fidelity.reasons == (Notice("no_data"),)
    contributions = lw.contributions(unpickled, DATA.head(3)).drop(columns=["row", "class"], errors="ignore")
    assert contributions.drop(columns="prediction").sum(axis=1).to_numpy() == approx(
        contributions.prediction.to_numpy()
    )


def parse_number(sentence, pattern):
    return float(re.search(pattern, sentence.text)[1].replace(",", ""))


def test_the_printed_percentages_match_predictions():
    fit = lw.ols("log(y) ~ log(p) + log(b) + day + g", DATA)
    explanation = lw.explain(fit)

    def compute_percent_change(name, start, end):
        return 100 * np.expm1(predict_eta(fit, {name: end}) - predict_eta(fit, {name: start}))

    for name, prefix, start, end in [
        ("p", "A doubling of p", 1.5, 3),
        ("b", "An increase of 10% in b", 50, 55),
        ("day", "One year later in day", 18400, 18765.25),
        ("g", "Having g = west rather than north", "north", "west"),
    ]:
        sentence, change = explanation.about(name)[-1], compute_percent_change(name, start, end)
        assert sentence.text.startswith(prefix)
        assert parse_number(sentence, f"{'an increase' if change > 0 else 'a decrease'} of ([\\d.]+)% in y") == approx(
            abs(change), 5e-3
        )


def test_odds_are_those_of_statsmodels():
    (sentence,) = lw.explain(lw.logistic("won ~ a + b", DATA, event="no")).about("b")
    reference = smf.logit("lost ~ a + b", DATA.assign(lost=(DATA.won == "no") * 1)).fit(disp=0)
    assert parse_number(sentence, r"([\d.]+) times the odds that won is no") == approx(
        np.exp(reference.params["b"]), 1e-3
    )
    assert [sentence.low, sentence.high] == approx(reference.conf_int().loc["b"].tolist(), 1e-6)


def test_intervals_of_a_slope_within_a_group_are_those_of_statsmodels():
    sentence = lw.explain(lw.ols("y ~ a * flag", DATA, se="HC3"), level=0.9).about("a")[1]
    reference = smf.ols("y ~ a * flag", DATA.assign(flag=DATA.flag * 1)).fit(cov_type="HC3", use_t=True)
    assert sentence.context == (("flag", 1.0),)
    assert "90% interval" in sentence.text
    assert [sentence.low, sentence.high] == approx(reference.t_test("a + a:flag").conf_int(0.1)[0])


def test_mixed_intervals_use_satterthwaites_degrees_of_freedom():
    fit = lw.mixed("Reaction ~ Days + (Days | Subject)", load_dataset("lme4", "sleepstudy"))
    (sentence,) = lw.explain(fit).sentences
    assert sentence.high == approx(10.46729 + 2.109816 * 1.545790, 1e-4)  # lmerTest: t on 17 df


def test_a_curve_is_described_on_each_side_of_its_maximum():
    increasing, decreasing = lw.explain(fit := lw.ols("y ~ a + I(a^2)", DATA)).about("a")
    assert increasing.end == decreasing.start == approx(-fit.coef["a"] / fit.coef["I(a^2)"] / 2, abs=0.03)
    assert increasing.estimate > 0 > decreasing.estimate
    assert increasing.kind is ContrastKind.SEGMENT_TO_MAXIMUM


def test_the_intercept_is_the_prediction_at_its_context():
    fit = lw.ols("y ~ a + center(b) + log(p) + g", DATA, se="classical")
    at_means, intercept = lw.explain(fit).anchors
    assert at_means.estimate == approx(DATA.y.mean())
    assert dict(intercept.context) == {"a": 0, "b": approx(DATA.b.mean()), "p": 1, "g": "north"}
    intervals = fit.intervals(build_row(dict(intercept.context)), "confidence")
    assert [intercept.estimate, intercept.low, intercept.high] == approx(intervals.iloc[0, :3].tolist())
    assert lw.explain(lw.ols("y ~ b", DATA)).anchors[1].extrapolated_features == ("b",)
    assert lw.explain(lw.ols("y ~ poly(a, 2)", DATA)).anchors[1].kind is ContrastKind.UNATTAINABLE_INTERCEPT


def test_aliased_features_and_empty_cells_have_no_estimate():
    explanation = lw.explain(lw.ols("y ~ a + duplicate + one", DATA.assign(duplicate=2 * DATA.a, one=3.0)))
    assert explanation.about("a")[0].aliased_columns == ("duplicate",)
    assert np.isnan(explanation.about("duplicate")[0].estimate)
    assert explanation.about("one")[0].kind is ContrastKind.CONSTANT_FEATURE
    cells = lw.explain(lw.ols("mpg ~ C(gear) * C(cyl)", load_dataset("datasets", "mtcars"))).about("gear")
    assert [(sentence.end, sentence.context) for sentence in cells if np.isnan(sentence.estimate)] == [
        ("4", (("cyl", "8"),))
    ]


def test_a_transform_that_fails_at_typical_values_is_not_an_error():
    data = DATA.assign(c=DATA.b + np.where(DATA.flag, 0.5, 4))
    explanation = lw.explain(lw.ols("y ~ log(c - b)", data))
    assert np.isnan(explanation.curve("b").estimate[-1])
    assert np.isfinite(explanation.curve("b").estimate[0])
    assert any(np.isfinite(sentence.estimate) for sentence in explanation.about("b"))


@given(st.floats(-1e6, 1e6), st.floats(1e-8, 1e8))
def test_a_step_scales_with_the_feature(shift, scale):
    fit = lw.ols("y ~ x", {"x": (DATA.a + shift) * scale, "y": DATA.y})
    (sentence,) = lw.explain(fit).sentences
    step = parse_number(sentence, r"An increase of (\S+) in x")
    assert sentence.estimate == approx(step * fit.coef["x"], 1e-7)
    assert scale / 1100 < step < 7 * scale


def test_curves_agree_with_intervals():
    fit = lw.ols("y ~ ns(a, df=3) * flag + g + b", DATA, se="classical")
    explanation = lw.explain(fit)
    curve = explanation.curve("a", at={"flag": True, "b": 45}, points=7)
    intervals = fit.intervals({"a": curve.x, "flag": [True] * 7, "b": [45] * 7, "g": ["south"] * 7}, "confidence")
    assert np.column_stack([curve.estimate, curve.low, curve.high]) == approx(intervals.iloc[:, :3].to_numpy())
    assert (curve.x[0], curve.x[-1], curve.context) == (DATA.a.min(), DATA.a.max(), (("flag", 1.0),))
    assert explanation.curve("g").labels == ("north", "rare", "south", "west")


def test_errors_name_the_invalid_argument():
    explanation = lw.explain(lw.ols("y ~ a + g", DATA))
    for call, message in [
        (lambda: explanation.about("aa"), "Did you mean 'a'"),
        (lambda: explanation.curve("a", at={"g": "east"}), "east"),
        (lambda: explanation.curve("g", at={"a": "big"}), "'a' .* 'big'"),
        (lambda: explanation.curve("a", event="yes"), "event="),
        (lambda: lw.explain(DATA), "takes a fit"),
        (lambda: lw.explain(explanation.fit, level=95), "between 0 and 1"),
    ]:
        with pytest.raises(lw.LeastwiseError, match=message):
            call()


def test_snapshot_of_sentences():
    fit = lw.ols("mpg ~ wt + I(wt^2) + log(hp) + am", load_dataset("datasets", "mtcars"))
    explanation = lw.explain(fit)
    assert [sentence.text for sentence in (*explanation.sentences, *explanation.anchors)] == [
        "An increase of 10% in hp is associated with a decrease of 0.493 in mpg (95% interval 0.23 to 0.757).",
        "A rise in wt from 1.513 to 3.22 is associated with a decrease of 8.69 in mpg (95% interval 3.82 to 13.6).",
        "A rise in wt from 3.22 to 5.42 is associated with a decrease of 4.47 in mpg (95% interval 0.905 to 8.04).",
        "Having am = 1 rather than 0 is associated with an increase of 0.336 in mpg (95% interval 2.3 lower to "
        "2.97 higher). The data does not settle the direction.",
        "With every term at its mean, the predicted mpg is 20.09 (95% interval 19.31 to 20.87).",
        "Where wt is 0, hp is 1 and am is 0, the predicted mpg is 64.7 (95% interval 54 to 75.4). That is the "
        "intercept; it lies outside the data's range of 'wt' and 'hp', so it describes no real case.",
    ]


@pytest.mark.parametrize("formula", ["y ~ x + fill(z)", "y ~ fill(x) + fill(z)", "y ~ fill(z)"])
def test_frequency_weights_do_not_imply_missing_values(formula):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 40))
    data = {"y": x + noise, "x": x, "z": np.where(z > 1, np.nan, z), "count": 1 + np.arange(40) % 3}
    fit = lw.ols(formula, data, weights="count", weight_type="frequency")
    assert [s.feature for s in lw.explain(fit).sentences if s.kind is ContrastKind.MISSING] == ["z"]
    loaded = pickle.loads(pickle.dumps(fit))
    assert lw.estimate_means(loaded)["estimate"][0] == approx(np.average(data["y"], weights=data["count"]))


def test_a_jump_is_neither_a_peak_nor_a_trough():
    age = np.arange(18.0, 80).repeat(3)
    y = -age + 30 * (age > 60) + np.random.default_rng(0).standard_normal(len(age))
    sentences = lw.explain(lw.ols("y ~ age + I(age > 60)", {"age": age, "y": y})).about("age")
    assert [sentence.kind for sentence in sentences] == [ContrastKind.SEGMENT] * 2


def test_reliability_follows_the_robust_errors_that_the_sentences_use():
    rng = np.random.default_rng(1)
    x = rng.standard_normal(1000)
    fit = lw.ols("y ~ x", {"x": x, "y": 0.35 * x + x**2 * rng.standard_normal(1000)})
    explanation = lw.explain(fit)
    [sentence] = explanation.sentences
    assert fit.coef["x"] > 4 * fit.se["x"]
    assert sentence.high > 3 * sentence.low > 0
    assert explanation.stability.reasons[0] == Notice("imprecise_terms", {"names": ("x",)})
    reasons = {reason.code: reason.parameters for reason in explanation.fidelity.reasons}
    assert reasons["equal_variance_violated"]["has_robust_errors"]
    assert "se='HC2'" in lw.table(fit).notes[-1]


def test_a_logistic_fit_lists_no_assumption_that_it_does_not_make_and_no_infinite_odds_ratio():
    data = simulate_data()
    fit = lw.logistic("flag ~ tiny", data.assign(tiny=1e-9 * (data.a + data.flag)))
    untested = Notice("untestable_checks", {"checks": ("fixed_features", "independence")})
    assert untested in lw.explain(fit).fidelity.reasons
    assert "inf" not in str(fit).split()
