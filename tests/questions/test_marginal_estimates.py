"""Means, contrasts and slopes against R, and against finite differences of `predict`."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import approx, capture_cli_output, load_dataset
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.stats import studentized_range

import leastwise as lw
from leastwise.inference.studentized_range import compute_tukey_critical_value, compute_tukey_p_value

EXPECTED = json.loads((Path(__file__).parent / "reference" / "questions.json").read_text())
NUMERIC_COLUMNS = ["estimate", "std_error", "df", "p_value", "conf_low", "conf_high"]


def make_data(seed=0, row_count=300):
    generator = np.random.default_rng(seed)
    x, z, g = (
        generator.uniform(1, 5, row_count),
        generator.normal(size=row_count),
        generator.integers(3, size=row_count),
    )
    signal = np.sin(x) + 0.3 * z * g
    columns = {"x": x, "z": z, "g": np.array(list("abc"))[g], "flag": generator.random(row_count) < 0.4}
    columns |= {
        "y": np.exp(signal + generator.normal(size=row_count) * x / 8),
        "weight": generator.integers(1, 4, row_count),
    }
    columns |= {
        "event": (signal + generator.logistic(size=row_count) > 0) * 1,
        "count": generator.poisson(np.exp(signal) * x),
    }
    columns |= {
        "kind": np.digitize(signal + generator.logistic(size=row_count), [-1, 1]),
        "site": np.arange(row_count) % 15,
    }
    return pd.DataFrame(columns)


DATA = make_data()


def get_numbers(table):
    return np.column_stack([table[name].to_numpy() for name in NUMERIC_COLUMNS])


def assert_matches_r(table, name):
    for column, expected in EXPECTED[name].items():
        assert table[column].to_numpy() == approx(expected, rel=2e-5), column


def test_least_squares_matches_emmeans():
    fit = lw.ols("mpg ~ C(cyl) * am + am * wt + C(gear)", load_dataset("datasets", "mtcars"))
    assert_matches_r(lw.estimate_means(fit, "cyl", by="am", average="grid"), "grid_means")
    assert_matches_r(lw.estimate_contrasts(fit, "cyl", by="am", average="grid"), "tukey")
    assert_matches_r(lw.estimate_contrasts(fit, "cyl", comparison="reference", average="grid"), "holm")
    assert_matches_r(lw.estimate_slopes(fit, "wt", by="am", average="grid"), "trends")


def test_generalised_models_match_r():
    fit = lw.logistic("case ~ education + C(induced) + spontaneous * age", load_dataset("datasets", "infert"))
    assert_matches_r(lw.estimate_means(fit, "induced", average="grid"), "grid_probabilities")
    assert_matches_r(lw.estimate_means(fit, "induced"), "risks")
    assert_matches_r(lw.estimate_slopes(fit, "age", by="induced"), "risk_slopes")
    formula, data = "Claims ~ C(District) + offset(log(Holders))", load_dataset("MASS", "Insurance")
    fit = lw.fit_glm(formula, data, family="poisson", se="classical")
    assert_matches_r(lw.estimate_means(fit, "District", at={"Holders": 100}), "rates")


@pytest.mark.parametrize("mean_count", [3, 40])
def test_tukey_distribution_matches_scipy(mean_count):
    df = np.array([1, 4.5, 300])
    expected = studentized_range.sf(3 * np.sqrt(2), mean_count, df)
    assert compute_tukey_p_value(np.full(3, 3.0), df, mean_count) == approx(expected, rel=1e-7)
    critical_values = compute_tukey_critical_value(0.9, df, mean_count)
    assert studentized_range.cdf(critical_values * np.sqrt(2), mean_count, df) == approx([0.9] * 3, rel=1e-7)


FIT_FUNCTIONS = {
    "spline": lambda data: lw.ols("y ~ ns(x, 3) * g + log(x):z", data),
    "smooth": lambda data: lw.ols("y ~ s(x) + g + z", data),
    "log_response": lambda data: lw.ols("log(y) ~ x * g + z", data),
    "sqrt_response": lambda data: lw.ols("sqrt(y) ~ x + g", data),
    "logistic": lambda data: lw.logistic("event ~ x + g * z", data),
    "probit": lambda data: lw.fit_glm("event ~ poly(x, 2) + g", data, family="binomial", link="probit"),
    "offset": lambda data: lw.fit_glm("count ~ x + g + offset(log(x))", data, family="poisson"),
    "multinomial": lambda data: lw.logistic("kind ~ x + g * z", data),
    "quantile": lambda data: lw.fit_quantile("log(y) ~ x * g", data),
}


def compute_by_prediction(fit, data):
    """Return the means by g, then the slope of x, from `predict` alone."""
    means = np.array([fit.predict(data.assign(g=level)).mean(axis=0) for level in "abc"])
    # The step is inward at the limits, beyond which a smooth is flat.
    x = data["x"].clip(data["x"].min() + 1e-5, data["x"].max() - 1e-5)
    slope = (fit.predict(data.assign(x=x + 1e-5)) - fit.predict(data.assign(x=x - 1e-5))).mean(axis=0) / 2e-5
    return np.append(means.T, slope)


@pytest.mark.parametrize("name", FIT_FUNCTIONS)
@settings(max_examples=2, deadline=None, derandomize=True, phases=[Phase.generate])
@given(seed=st.integers(0, 1000))
def test_estimates_and_errors_match_finite_differences_of_predict(name, seed):
    fit = FIT_FUNCTIONS[name](data := make_data(seed))
    table = pd.concat([lw.estimate_means(fit, "g"), lw.estimate_slopes(fit, "x")])
    assert table["estimate"].to_numpy() == approx(compute_by_prediction(fit, data), rel=1e-5)

    def move_coefficients(step):
        return compute_by_prediction(
            fit.build_view(estimate=replace(fit.estimate, coef=fit.estimate.coef + step)), data
        )

    variances, directions = np.linalg.eigh(fit.estimate.covariance)
    steps = 1e-3 * (directions * np.sqrt(np.abs(variances))).T
    errors = np.linalg.norm([(move_coefficients(step) - move_coefficients(-step)) / 2e-3 for step in steps], axis=0)
    if name.endswith("_response"):  # the estimated residual variance adds to the error
        assert (errors <= table["std_error"] * 1.0001).all()
        assert (table["std_error"] < 1.3 * errors).all()
    else:
        assert table["std_error"].to_numpy() == approx(errors, rel=1e-4)


def test_intervals_after_a_log_cover_with_unequal_variances():
    generator, group, is_covered = np.random.default_rng(0), np.arange(400) % 2, []
    expected = np.exp((1.5**2 - 0.5**2) / 2)  # the ratio of the means arises from the variances alone
    for _ in range(100):
        data = pd.DataFrame({"group": group, "y": np.exp(generator.normal(size=400) * (0.5 + group))})
        table = lw.estimate_contrasts(lw.ols("log(y) ~ group", data, se="HC3"), "group", measure="ratio")
        is_covered.append(table["conf_low"][0] < expected < table["conf_high"][0])
    assert np.mean(is_covered) >= 0.9


def test_one_row_after_a_log_has_the_confidence_interval_of_the_fit():
    fit, row = lw.ols("log(y) ~ x + z", DATA), {"x": [2.0], "z": [1.0]}
    expected = fit.intervals(row, "confidence")[["estimate", "low", "high"]].to_numpy()
    assert lw.estimate_means(fit, at=row)[["estimate", "conf_low", "conf_high"]].to_numpy() == approx(expected)


def test_a_simple_contrast_has_the_clustered_or_mixed_inference_of_its_coefficient():
    for fit in (lw.ols("y ~ x + flag", DATA, cluster="site"), lw.mixed("y ~ x + flag + (1 | site)", DATA)):
        expected = get_numbers(fit.terms())
        assert get_numbers(lw.estimate_slopes(fit, "x")) == approx(expected[[1]], rel=1e-7)
        assert get_numbers(lw.estimate_contrasts(fit, "flag")) == approx(expected[[2]], rel=1e-7)


def test_a_mixed_model_after_a_log_gives_population_means():
    fit = lw.mixed("log(y) ~ x + (1 | site)", DATA)
    assert lw.estimate_means(fit)["estimate"][0] == approx(fit.predict(DATA, population=True).mean())


@pytest.mark.parametrize(("response", "family"), [("event", "binomial"), ("count", "poisson")])
def test_a_generalised_mixed_model_averages_over_its_random_effects(response, family):
    data = DATA.assign(site=(DATA["x"] * 3).astype(int))
    fit, row = lw.mixed(f"{response} ~ z + (1 | site)", data, family=family), {"z": [0.5]}
    expected = fit.intervals(row, "confidence", population=True)[["estimate", "low", "high"]].to_numpy()
    for average in ("rows", "grid"):
        table = lw.estimate_means(fit, at=row, average=average)
        assert table[["estimate", "conf_low", "conf_high"]].to_numpy() == approx(expected, rel=1e-6)
    above, below = (fit.predict(data.assign(z=data["z"] + step), population=True).mean() for step in (1e-4, -1e-4))
    assert lw.estimate_slopes(fit)["estimate"][0] == approx((above - below) / 2e-4, rel=1e-6)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("log(y)", "gaussian"), ("count", "poisson")])
def test_absorbed_effects_agree_with_indicators(response, family):
    data = DATA.assign(site=(DATA["x"] * 3).astype(int), flag=DATA["x"] + DATA["z"] > 3)
    absorbed, expected = (
        lw.fit_glm(f"{response} ~ flag * z {effects}", data, family=family, se="classical")
        for effects in ("| site", "+ C(site)")
    )
    for function, feature in [(lw.estimate_means, "flag"), (lw.estimate_contrasts, "flag"), (lw.estimate_slopes, "z")]:
        numbers, expected_numbers = (get_numbers(function(fit, feature)) for fit in (absorbed, expected))
        assert numbers[:, 0] == approx(expected_numbers[:, 0], rel=1e-6)
        assert numbers[:, 1] == approx(expected_numbers[:, 1], rel=1e-5)


@pytest.mark.parametrize("average", ["rows", "grid"])
def test_frequency_weights_files_and_units_do_not_matter(average, tmp_path):
    def estimate(data, **options):
        fit = lw.logistic("event ~ poly(x, 2) * g + z", data, **options)
        return get_numbers(lw.estimate_slopes(fit, ["x", "z"], by="g", average=average))

    repeated = DATA.loc[DATA.index.repeat(DATA["weight"])]
    repeated.to_parquet(tmp_path / "data.parquet")
    expected = estimate(repeated)
    assert estimate(DATA, weights="weight") == approx(expected, rel=1e-5)
    assert estimate(lw.scan(tmp_path / "data.parquet")) == approx(expected, rel=1e-5)
    assert estimate(repeated.assign(x=repeated["x"] + 1e6, z=repeated["z"] - 1e5)) == approx(expected, rel=1e-4)


def test_a_loaded_fit_averages_without_rows_only_where_that_is_exact():
    fit = lw.ols("y ~ g * x + I(x^2) + flag + log(weight)", DATA)
    loaded = pickle.loads(pickle.dumps(fit))
    for function, feature, by in [
        (lw.estimate_means, "g", "flag"),
        (lw.estimate_slopes, "x", "g"),
        (lw.estimate_contrasts, "g", None),
    ]:
        assert get_numbers(function(loaded, feature, by=by)) == approx(
            get_numbers(function(fit, feature, by=by)), rel=1e-6
        )
    with pytest.raises(lw.LeastwiseError, match="data="):  # the mean of 1 / weight is not stored
        lw.estimate_slopes(loaded, "weight")
    assert get_numbers(lw.estimate_slopes(loaded, "weight", data=DATA)) == approx(
        get_numbers(lw.estimate_slopes(fit, "weight"))
    )


def test_dates_missing_values_and_steps():
    data = DATA.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(DATA)), "D"))
    data["partial"] = data["z"].where(data["site"] > 2)
    fit = lw.ols("y ~ day + fill(partial) + I(x > 3) + weight + I(weight > 2)", data, se="classical")
    table = lw.estimate_slopes(fit).set_index("feature")
    expected = [fit.coef["day"], fit.coef["fill(partial)"], fit.coef["weight"]]
    assert table["estimate"][["day", "partial", "weight"]].to_numpy() == approx(expected, rel=1e-7)
    assert np.isnan(table["estimate"]["x"])
    assert list(table["note"] != "") == [False, False, True, True]
    assert lw.estimate_contrasts(fit, "x", at={"x": [2, 4]})["estimate"][0] == approx(fit.coef["I(x > 3)"])
    dates = {"day": ["2024-02-01", "2024-02-11"]}
    assert lw.estimate_contrasts(fit, "day", at=dates)["estimate"][0] == approx(10 * fit.coef["day"])


def test_only_the_quantities_that_need_an_empty_cell_are_not_estimable():
    data = DATA[~((DATA["g"] == "a") & DATA["flag"])]
    for fit in (lw.ols("y ~ g * flag + z", data), lw.logistic("event ~ g * flag + z", data)):
        assert list(np.isnan(lw.estimate_contrasts(fit, "g")["estimate"])) == [True, True, False]
        assert np.isfinite(get_numbers(lw.estimate_slopes(fit, "z"))[:, :2]).all()
    duplicated = lw.ols("y ~ x + double + z", DATA.assign(double=2 * DATA["x"]))
    assert list(np.isnan(lw.estimate_slopes(duplicated)["estimate"])) == [True, True, False]


def test_a_penalised_fit_has_estimates_without_tests():
    fit = lw.ridge("y ~ x + g", DATA, alpha=0.1)
    numbers = get_numbers(lw.estimate_contrasts(fit, "g"))
    assert numbers[0, 0] == approx(fit.coef["g[b]"])
    assert np.isnan(numbers[:, 1:]).all()


@pytest.mark.parametrize(
    ("function", "feature", "options", "message"),
    [
        (lw.estimate_means, "flags", {}, "'flag'"),
        (lw.estimate_means, "x", {}, "at="),
        (lw.estimate_means, "g", {"by": "sit"}, "'site'"),
        (lw.estimate_means, "g", {"at": {"x": range(200), "z": range(200)}}, "limit"),
        (lw.estimate_slopes, "g", {}, "factor"),
        (lw.estimate_contrasts, "g", {"measure": "ratio", "at": {"x": 1e4}}, "positive"),
    ],
)
def test_invalid_questions_are_rejected(function, feature, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        function(lw.ols("y ~ x + z + g + flag", DATA), feature, **options)


def test_an_explanation_starts_with_the_average_effect():
    fit = lw.logistic("event ~ flag + x", DATA)
    explanation = lw.explain(fit)
    averages = {sentence.feature: sentence for sentence in explanation.averages}
    assert averages["x"].low == approx(lw.estimate_slopes(fit, "x")["conf_low"][0])
    assert averages["flag"].estimate == approx(lw.estimate_contrasts(fit, "flag")["estimate"][0])
    assert lw.explain(lw.ols("y ~ flag + x", DATA)).averages == ()


def test_plots_draw_the_estimates_of_each_group():
    fit = lw.ols("y ~ g * flag + x", DATA)
    markers = [line for line in lw.plot.means(fit, "g", by="flag").axes[0].lines if line.get_linestyle() == "None"]
    expected = lw.estimate_means(fit, "g", by="flag")["estimate"].to_numpy()
    assert np.concatenate([line.get_ydata() for line in markers]) == approx(expected)


@pytest.mark.parametrize(
    ("command", "function_name", "operand"),
    [
        ("means", "estimate_means", "g"),
        ("contrasts", "estimate_contrasts", "g"),
        ("slopes", "estimate_slopes", "x"),
        ("hypothesis", "test_hypothesis", "x = z"),
    ],
)
def test_commands_answer_from_a_file_or_a_saved_model(command, function_name, operand, tmp_path):
    fit = lw.ols(formula := "y ~ g * x + z", DATA)
    DATA.to_csv(tmp_path / "data.csv", index=False)
    fit.save(tmp_path / "model.json")
    for source in ([tmp_path / "data.csv", formula], [tmp_path / "model.json"]):
        rows = json.loads(capture_cli_output(command, *source, operand, "--json"))["rows"]
        assert get_numbers(pd.DataFrame(rows)) == approx(
            get_numbers(getattr(lw, function_name)(fit, operand)), rel=1e-6
        )
