"""The recommended model on new rows, in coefficient plots and on heavy-tailed targets."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.effects.linear_summaries import compute_linear_summaries


def build_grouped_table(labels):
    rng = np.random.default_rng(0)
    codes, x = np.arange(240) % 12, rng.uniform(0, 10, 240)
    y = 2 * x + rng.normal(0, 3, 12)[codes] + rng.normal(size=240)
    return pd.DataFrame({"x": x, "store": np.array(labels)[codes], "y": y})


@pytest.mark.parametrize(("labels", "unseen"), [(list("abcdefghijkl"), "z"), (range(12), 99)])
def test_rows_without_the_group_column_are_an_unseen_group(labels, unseen, tmp_path):
    fit = lw.analyze(build_grouped_table(labels), "y", groups="store").fit
    new = pd.DataFrame({"x": [1.0, 5.0]})
    expected = fit.intervals(new.assign(store=unseen))
    new.to_csv(tmp_path / "new.csv", index=False)
    fit.save(tmp_path / "model.json", allow_disclosure=True)
    pd.testing.assert_frame_equal(fit.intervals(new), expected)
    assert expected["extrapolated"].all()
    assert lw.load(tmp_path / "model.json").predict(tmp_path / "new.csv") == pytest.approx(expected["estimate"])
    with pytest.raises(lw.LeastwiseError, match="'x'"):
        fit.predict(pd.DataFrame({"store": [unseen]}))


def test_linear_summaries_match_least_squares_when_the_effects_are_strong():
    data = build_grouped_table(list("abcabcabcabc"))
    data["y"] = 2 * data.x + data.store.map({"a": 0, "b": 5, "c": -4}) + data.y / 1000
    fit, plain = lw.ols("y ~ shrink(x) + shrink(store)", data), lw.ols("y ~ x + store", data)
    summaries = compute_linear_summaries(fit, 0.95)
    assert summaries["term"] == list(plain.coefficient_names[1:])
    assert summaries["estimate"] == pytest.approx([2.002, 5, -4], abs=0.01)
    assert (summaries["conf_low"] < summaries["estimate"]).all()
    for figure in (lw.plot.weights(fit, standardize=True), lw.plot.coefficients(plain, fit)):
        assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == summaries["term"]


def test_a_few_large_counts_select_no_interaction():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 4)), columns=list("abcd"))
    data["y"] = rng.poisson(np.exp(0.3 * data.a))
    data.loc[(data.b * data.c).idxmax(), "y"] = 60
    terms = lw.analyze(data, "y").fit.recipe.design.terms
    assert max(len(term.variables) for term in terms) == 1


def test_correlated_features_select_only_their_true_interaction():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1500, 5)) + 1.5 * rng.normal(size=(1500, 1)), columns=list("abcde"))
    data["y"] = data.a + data.b * data.c + rng.normal(size=1500)
    terms = lw.analyze(data, "y").fit.recipe.design.terms
    assert [term.label for term in terms if len(term.variables) == 2] == ["shrink(b, c)"]


def test_one_strong_feature_among_more_features_than_rows_is_found():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(460, 150))).add_prefix("gene")
    data["is_case"] = 3 * data.gene1 + rng.normal(size=460) > 0
    analysis = lw.analyze(data[:60], "is_case")
    assert analysis.held_out.beats_constant
    assert np.mean(np.asarray(analysis.fit.probabilities(data[60:])).argmax(axis=1) == data.is_case[60:]) > 0.75


def test_an_almost_exact_line_through_a_long_tail_keeps_the_plain_model():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.lognormal(0, 2, (400, 3)), columns=list("abc"))
    data["y"] = data.a + data.b + data.c + rng.normal(0, 1, 400)
    analysis = lw.analyze(data[:100], "y")
    assert np.std(analysis.fit.predict(data[100:]) - data.y[100:]) < 2
    assert analysis.held_out.recommended.error.value < 2


def test_a_forecast_follows_a_feature_that_grows_beyond_its_range():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=360), "x": np.geomspace(10, 3000, 360)})
    data["x"] *= rng.lognormal(0, 0.1, 360)
    data["y"] = data.x + rng.normal(0, 3, 360)
    assert np.abs(lw.analyze(data[:300], "y").fit.predict(data[300:]) - data.y[300:]).mean() < 10


def test_typing_errors_in_the_target_and_a_feature_do_not_inflate_square_root_predictions():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.lognormal(7, 0.35, 400), "z": rng.normal(size=400)})
    data["y"] = data.x * np.exp(0.3 * data.z + rng.normal(0, 0.1, 400))
    typical_maximum = data.y.max()
    data.loc[[5, 6], "y"], data.loc[9, "x"] = [50 * typical_maximum, 0], 5 * data.x.max()
    (predicted,) = lw.analyze(data, "y").fit.predict({"x": [100 * data.x.median()], "z": [0.0]})
    assert 0 < predicted < 3 * typical_maximum


def test_a_long_tailed_feature_has_bounded_predictions_on_the_log_scale():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.lognormal(0, 1, 200), "z": rng.normal(size=200)})
    data["y"] = np.exp(0.3 * data.x + 0.5 * data.z + rng.normal(0, 0.3, 200))
    (predicted,) = lw.analyze(data, "y").fit.predict({"x": [5 * data.x.max()], "z": [0.0]})
    assert data.y.median() < predicted < 2 * data.y.max()


@pytest.mark.parametrize(("maximum", "family"), [(100, "percentage"), (1, "proportion")])
def test_a_bounded_target_gets_a_logit_link(maximum, family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    mean = 1 / (1 + np.exp(-1 - 1.5 * x))
    data = pd.DataFrame({"x": x, "share": maximum * rng.beta(20 * mean, 20 * (1 - mean))})
    analysis, namespace = lw.analyze(data, "share"), {"data": data}
    exec(analysis.code, namespace)
    assert analysis.fit.family.name == family
    assert np.abs(namespace["fit"].predict(data) / maximum - mean).max() < 0.03


def test_intervals_cover_the_zeros_of_large_amounts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    data = pd.DataFrame({"x": x, "y": rng.gamma(3 * rng.poisson(np.exp(0.7 * x)), 300).round()})
    table = lw.analyze(data[:1000], "y").fit.intervals(data[1000:])
    assert 0.92 < data.y[1000:].between(*(np.asarray(table[name]) for name in ("low", "high"))).mean() < 0.98
