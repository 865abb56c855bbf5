"""Questions about absorbed effects, weak instruments, dates, files, Dask frames and version-1 model files."""

from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import approx

import leastwise as lw
from leastwise.effects.marginal import absorbed_effects
from leastwise.notices import Notice
from leastwise.presentation.notices import format_notice

VERSION1 = Path(__file__).parents[1] / "saved" / "version1"
NUMERIC_COLUMNS = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]


def make_data(row_count=240):
    generator = np.random.default_rng(5)
    x, z, instrument, noise = generator.normal(size=(4, row_count))
    site, year = generator.integers(12, size=row_count), generator.integers(5, size=row_count)
    signal = 0.3 * x + 0.3 * z * (year > 2) + np.sin(site) + year / 5
    columns = {"x": x + site / 10, "z": z, "site": site, "year": year, "g": generator.choice(list("abc"), row_count)}
    columns |= {"y": np.exp(signal + 0.4 * noise), "count": generator.poisson(np.exp(signal)), "treated": site % 2}
    columns |= {"event": (signal + generator.logistic(size=row_count) > 0) * 1, "instrument": instrument}
    columns |= {"price": 0.25 * instrument + noise, "weight": generator.uniform(0.5, 3, row_count)}
    days = pd.to_timedelta(generator.integers(900 * 24, size=row_count), "h")
    return pd.DataFrame(columns | {"date": pd.Timestamp("2020-01-01") + days})


DATA = make_data()


def get_numbers(table, columns=NUMERIC_COLUMNS):
    return np.column_stack([table[name].to_numpy() for name in columns])


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("log(y)", "gaussian"), ("count", "poisson")])
@pytest.mark.parametrize("scale", ["response", "link"])
def test_errors_of_absorbed_effects_match_indicators(response, family, scale):
    absorbed, indicators = (
        lw.fit_glm(f"{response} ~ x + g + z * C(year) {effects}", DATA, family=family, se="classical")
        for effects in ("| site + year", "+ C(site)")
    )
    for function, feature, options in [
        (lw.estimate_means, "g", {}),
        (lw.estimate_means, "g", {"by": "site"}),
        (lw.estimate_means, "g", {"data": DATA[:7]}),
        (lw.estimate_means, "g", {"at": {"year": [1, 4]}}),
        (lw.estimate_contrasts, "year", {"adjust": None}),
        (lw.estimate_contrasts, "year", {"across": "z", "at": {"z": [0, 1]}, "adjust": None}),
        (lw.estimate_slopes, "z", {"by": "treated"}),
    ]:
        actual, expected = (function(fit, feature, scale=scale, **options) for fit in (absorbed, indicators))
        assert get_numbers(actual) == approx(get_numbers(expected), rel=1e-4), options


def test_a_numeric_column_with_absorbed_effects_has_contrasts_and_no_slope():
    absorbed, indicators = (lw.ols(f"y ~ z + z:year {effects}", DATA) for effects in ("| year", "+ C(year)"))
    actual, expected = (lw.estimate_contrasts(fit, "year", at={"year": [0, 3]}) for fit in (absorbed, indicators))
    assert get_numbers(actual) == approx(get_numbers(expected), rel=1e-6)
    assert lw.estimate_slopes(absorbed)["feature"].tolist() == ["z"]
    with pytest.raises(lw.LeastwiseError, match="year"):
        lw.estimate_slopes(absorbed, "year")


def test_undetermined_absorbed_effects_are_nan(monkeypatch):
    fit = lw.fit_glm("count ~ x | site", DATA.assign(count=DATA["count"] * (DATA["site"] != 0)), family="poisson")
    assert lw.estimate_means(fit, by="site", scale="link")["estimate"].isna().tolist() == [True] + [False] * 11
    assert lw.estimate_means(fit, by="site")["std_error"][1:].notna().all()
    disconnected = lw.ols("y ~ x | site + year", DATA[(DATA["site"] < 6) == (DATA["year"] < 2)])
    assert lw.estimate_means(disconnected, data=DATA)["estimate"].isna().all()
    monkeypatch.setattr(absorbed_effects, "MAX_LEVELS", 5)
    assert lw.estimate_means(fit, by="site")["std_error"].isna().all()


def test_variance_inflation_is_within_the_absorbed_levels():
    data = DATA.assign(x=DATA["z"] + 0.1 * DATA["x"] + 5 * DATA["site"])
    within = data[["x", "z"]] - data.groupby("site")[["x", "z"]].transform("mean")
    expected = 1 / (1 - within["x"].corr(within["z"]) ** 2)
    table = lw.ols("y ~ x + z + treated | site", data).get_variance_inflation()
    assert table["vif"].tolist() == pytest.approx([expected, expected, np.nan], rel=1e-8, nan_ok=True)


def test_ratios_across_a_feature_are_the_interaction_coefficients():
    fit = lw.fit_glm("count ~ treated * g + x", DATA, family="poisson")
    table = lw.estimate_contrasts(fit, "treated", across="g", measure="ratio", adjust=None, at={"x": [0, 1]})
    expected = np.exp(get_numbers(fit.terms()[-2:], ["estimate", "conf_low", "conf_high"]))
    assert get_numbers(table, ["estimate", "conf_low", "conf_high"]) == approx(np.tile(expected, (2, 1)), rel=1e-6)
    assert table[["x", "across_level"]].to_numpy().tolist() == [[0, "b"], [0, "c"], [1, "b"], [1, "c"]]


def test_every_question_about_a_weak_coefficient_has_the_anderson_rubin_test():
    fit = lw.ols("log(y) ~ z | price ~ instrument", DATA)
    terms = fit.terms().set_index("term")
    expected = get_numbers(terms.loc[["price"]])
    assert np.isfinite(expected).all()
    assert expected[0, 0] - expected[0, 3] != approx(expected[0, 4] - expected[0, 0], rel=0.05)
    assert get_numbers(lw.test_hypothesis(fit, "price")) == approx(expected, rel=1e-7)
    assert get_numbers(lw.estimate_slopes(fit, "price", scale="link")) == approx(expected, rel=1e-7)
    assert get_numbers(lw.test_hypothesis(fit, "z")) == approx(get_numbers(terms.loc[["z"]]), rel=1e-7)
    assert fit.anova()["p_value"].to_numpy() == approx(terms["p_value"].to_numpy()[1:], rel=1e-7)
    assert lw.test_hypothesis(fit, f"-2 * price = {-2 * expected[0, 4]:.17f}")["p_value"][0] == approx(0.05, rel=1e-6)
    (sentence,) = lw.explain(fit).about("price")
    assert np.divide([sentence.low, sentence.high], sentence.step) == approx(expected[0, 3:], rel=1e-7)
    for hypothesis, joint in [("exp(price) = 1", False), ("price = z", False), (["price", "z"], True)]:
        table = lw.test_hypothesis(fit, hypothesis, joint=joint)
        assert np.isnan(table["p_value"][0])
        assert table["note"][0]


def test_an_unbounded_interval_is_explained_without_numbers():
    explanation = lw.explain(lw.ols("y ~ z | price ~ weight", DATA))
    (sentence,) = explanation.about("price")
    assert (sentence.low, sentence.high) == (-np.inf, np.inf)
    assert "e+308" not in str(explanation)


@pytest.mark.parametrize("joint", [False, True])
def test_a_hypothesis_that_is_not_estimable_has_a_note(joint):
    fit = lw.ols("y ~ x + I(2 * x) + z", DATA)
    table = lw.test_hypothesis(fit, ["x", "z"], joint=joint)
    assert np.isnan(table["p_value"][0])
    assert table["note"][0]
    assert "note" not in lw.test_hypothesis(fit, "z", joint=joint)


@pytest.mark.parametrize("zone", [None, ZoneInfo("Asia/Tokyo")])
def test_setting_a_date_sets_its_calendar_fields(zone):
    data = DATA.assign(date=DATA["date"].dt.tz_localize(zone))
    fit = lw.ols("y ~ date + month(date) + weekday(date) + x", data)
    dates = [datetime(2021, month, 1, 2, tzinfo=zone) for month in (3, 8)]
    expected = [fit.predict(data.assign(date=date)).mean() for date in dates]
    for average in ("rows", "grid"):
        table = lw.estimate_means(fit, "date", at={"date": dates}, average=average)
        assert table["estimate"].to_numpy() == approx(expected, rel=1e-8)


def test_a_grid_is_the_same_with_the_training_rows_as_data():
    fit = lw.ols("y ~ x * g", DATA, weights="weight")
    actual, expected = (lw.estimate_means(fit, "g", average="grid", data=data) for data in (DATA, None))
    assert get_numbers(actual) == approx(get_numbers(expected), rel=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x * g", "log(y) ~ x + g", "y ~ x + g | site", "y ~ x + (1 | site)"])
def test_the_confidence_interval_of_a_row_is_that_of_its_mean(formula):
    is_mixed = "(1 |" in formula
    fit = lw.mixed(formula, DATA) if is_mixed else lw.ols(formula, DATA)
    intervals = fit.intervals(DATA[:1], "confidence", **{"population": True} if is_mixed else {})
    means = get_numbers(lw.estimate_means(fit, data=DATA[:1]), ["estimate", "conf_low", "conf_high"])
    assert means == approx(get_numbers(intervals, ["estimate", "low", "high"]), rel=1e-6)


def test_a_file_and_a_frame_have_the_same_average_effects(tmp_path):
    DATA.to_parquet(tmp_path / "data.parquet")
    expected, actual = (
        [sentence.text for sentence in lw.explain(lw.logistic("event ~ x * g", data)).averages]
        for data in (DATA, lw.scan(tmp_path / "data.parquet"))
    )
    assert len(expected) == 3
    assert actual == expected


def test_dask_workers_give_the_in_memory_answers():
    def answer_questions(data):
        fits = lw.logistic("event ~ poly(x, 2) * g", data), lw.ols("log(y) ~ x + g | site", data)
        questions = [(lw.estimate_means, "g"), (lw.estimate_contrasts, "g"), (lw.estimate_slopes, "x")]
        return np.vstack([get_numbers(ask(fit, name, by="treated")) for fit in fits for ask, name in questions])

    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    workers = LocalCluster(n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", **options)
    with workers, Client(workers, set_as_default=False) as client, dask.config.set(scheduler=client):
        actual = answer_questions(dd.from_pandas(DATA, npartitions=3))
    assert actual == approx(answer_questions(DATA), rel=1e-5)


@pytest.mark.parametrize("path", sorted((VERSION1 / "models").glob("*.json")), ids=lambda path: path.stem)
def test_version_1_models_answer_questions(path):
    fit = lw.load(path)
    terms, name = fit.terms(), list(fit.coef)[-1]
    table = lw.test_hypothesis(fit, f"`{name}`")
    np.testing.assert_allclose(get_numbers(table), get_numbers(terms)[-1:], rtol=1e-6)
    new = pd.read_csv(VERSION1 / "new.csv", parse_dates=["day"])[:2].assign(w=1.0)
    if fit.spec.formula.is_positional:
        new = new[["x", "z", "u"][: len(fit.recipe.design.columns)]].to_numpy()
    if len(fit.classes) > 2:
        expected = fit.probabilities(new).mean(axis=0)
    else:
        expected = [fit.predict(new, **{"population": True} if fit.recipe.random_effects else {}).mean()]
    assert lw.estimate_means(fit, data=new)["estimate"].to_numpy() == approx(expected, 1e-6)


def test_a_table_has_a_note_if_robust_errors_disagree_with_its_classical_ones():
    x, noise = np.random.default_rng(0).standard_normal((2, 1000))
    data = {"x": x, "y": 0.35 * x + x**2 * noise}
    fit = lw.ols("y ~ x", data)
    expected = format_notice(Notice("classical_errors_doubtful", {"columns": ("x",)}))
    for table in (lw.estimate_slopes(fit), lw.estimate_means(fit, at={"x": 2}), lw.test_hypothesis(fit, "x = 1")):
        assert list(table["note"]) == [expected]
    assert "note" not in lw.estimate_slopes(lw.ols("y ~ x", data, se="HC2")).columns
    assert "note" not in lw.estimate_slopes(lw.ols("y ~ x", {"x": x, "y": x + noise})).columns
