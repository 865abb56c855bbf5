"""`fit_glm` and `offset()` against R (reference/glm.R), invariants and simulations."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import approx, capture_cli_output, get_values, load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import leastwise as lw
from leastwise.families.proportion import Proportion
from leastwise.presentation.call import format_call

EXPECTED = json.loads((Path(__file__).parent / "reference" / "glm.json").read_text(encoding="utf-8"))
SHIPS, CARS = load_dataset("MASS", "ships").query("service > 0"), load_dataset("datasets", "mtcars")
CANCER = load_dataset("datasets", "esoph").assign(
    total=lambda table: table.ncases + table.ncontrols,
    age=lambda table: pd.factorize(table.agegp)[0] + 1,
    alcohol=lambda table: pd.factorize(table.alcgp)[0] + 1,
)
LOOMS, INFERTILITY = load_dataset("datasets", "warpbreaks"), load_dataset("datasets", "infert")
TRIALS = {"family": "binomial", "trials": "total"}
MODELS = {
    "poisson": ("incidents ~ type + year + offset(log(service))", SHIPS, {"family": "poisson"}),
    "negative_binomial": ("breaks ~ wool + I(tension == 'L')", LOOMS, {"family": "negative_binomial"}),
    "gamma": ("mpg ~ wt + hp", CARS, {"family": "gamma"}),
    "gamma_identity": ("mpg ~ wt + hp", CARS, {"family": "gamma", "link": "identity"}),
    "gaussian_log": ("mpg ~ wt + hp", CARS, {"link": "log", "weights": "carb"}),
    "gaussian_offset": ("mpg ~ wt + hp + offset(qsec)", CARS, {}),
    "tweedie": ("incidents ~ year + log(service)", SHIPS, {"family": "tweedie", "power": 1.3}),
    "trials": ("ncases ~ age + alcohol", CANCER, TRIALS),
    "trials_cloglog": ("ncases ~ age + alcohol", CANCER, TRIALS | {"link": "cloglog"}),
    "probit_offset": (
        "case ~ spontaneous + induced + offset(age / 50)",
        INFERTILITY,
        {"family": "binomial", "link": "probit"},
    ),
}


def simulate_table(row_count=300, seed=0):
    """Return overdispersed responses of every kind, whose linear predictor has a slope of 0.5."""
    rng = np.random.default_rng(seed)
    x, exposure, trials = rng.standard_normal(row_count), rng.uniform(1, 20, row_count), rng.integers(5, 90, row_count)
    mean = np.exp(x / 2)
    fraction = rng.beta(6 * mean / (1 + mean), 6 / (1 + mean))
    count = rng.poisson(mean * exposure * rng.gamma(2, 0.5, row_count))
    responses = {
        "count": count,
        "rate": count / exposure,
        "fraction": fraction,
        "successes": rng.binomial(trials, fraction),
        "amount": mean * rng.gamma(2, 50, row_count),
        "claims": rng.gamma(rng.poisson(3 * mean**0.5), 10 * mean**0.5),
    }
    return pd.DataFrame({"x": x, "exposure": exposure, "trials": trials, "g": np.arange(row_count) % 10, **responses})


TABLE, COUNT_FORMULA = simulate_table(), "count ~ x + offset(log(exposure))"


@pytest.mark.parametrize("name", MODELS)
def test_fit_matches_r(name):
    (formula, data, options), expected = MODELS[name], EXPECTED[name]
    fit = lw.fit_glm(formula, data, se="classical", **options)
    assert get_values(fit.coef) == approx(expected["estimate"], 1e-6)
    assert get_values(fit.se) == approx(expected["std_error"], 1e-6)
    assert get_values(lw.fit_glm(formula, data, se="HC2", **options).se) == approx(expected["hc2"], 1e-5)
    assert fit.predict(data.head(6)) == approx(expected["fitted"], 1e-6)
    assert list(fit.rows().cooks_distance[:6]) == approx(expected["cooks_distance"], 1e-5)
    assert list(fit.anova().p_value) == approx(expected["p_value"], 1e-4)
    for statistic in ("deviance", "null_deviance", "aic", "dispersion", "theta"):
        if expected[statistic] is not None and statistic in fit.stats:
            assert fit.stats[statistic] == approx(expected[statistic], 1e-6), statistic


@pytest.mark.parametrize("name", MODELS)
def test_generated_code_and_a_file_reproduce_the_fit(name, tmp_path):
    formula, data, options = MODELS[name]
    fit = lw.fit_glm(formula, data, se="classical", **options)
    data.to_csv(path := tmp_path / "table.csv", index=False)
    repeated = eval(format_call(fit.spec), {"lw": lw, "data": lw.scan(path)})
    assert get_values(repeated.coef) == approx(get_values(fit.coef), 1e-6)
    assert get_values(repeated.se) == approx(get_values(fit.se), 1e-6)


@pytest.mark.parametrize("name", ["gamma", "tweedie", "trials"])
def test_nested_test_equals_the_anova_row(name):
    formula, data, options = MODELS[name]
    smaller, larger = (lw.fit_glm(f, data, se="classical", **options) for f in (formula.split("+")[0], formula))
    assert lw.test(smaller, larger).p_value == approx(EXPECTED[name]["p_value"][-1], 1e-4)


def test_poisson_and_trials_default_to_hc2():
    for name in ("poisson", "trials"):
        formula, data, options = MODELS[name]
        assert get_values(lw.fit_glm(formula, data, **options).se) == approx(EXPECTED[name]["hc2"], 1e-5)


def test_weights_of_a_rate_or_proportion_are_its_exposure_or_trials():
    data = TABLE.assign(rate=TABLE["count"] / TABLE.trials, share=TABLE.successes / TABLE.trials)
    for family, weighted, formula, options in [
        ("poisson", "rate ~ x", "count ~ x + offset(log(trials))", {}),
        ("binomial", "share ~ x", "successes ~ x", {"trials": "trials"}),
    ]:
        fit, expected = (
            lw.fit_glm(weighted, data, family=family, weights="trials"),
            lw.fit_glm(formula, data, family=family, **options),
        )
        assert get_values(fit.se) == approx(get_values(expected.se), 1e-7)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("count", {"family": "poisson"}),
        ("count", {"family": "negative_binomial"}),
        ("rate", {"family": "poisson", "weights": "exposure"}),
        ("fraction", {"family": "binomial"}),
        ("successes", {"family": "binomial", "trials": "trials"}),
        ("amount", {"family": "gamma"}),
        ("claims", {"family": "tweedie"}),
    ],
)
def test_prediction_intervals_cover_overdispersed_responses(response, options):
    formula, new = COUNT_FORMULA if response == "count" else f"{response} ~ x", simulate_table(4000, seed=2)
    intervals = lw.fit_glm(formula, simulate_table(3000, seed=1), **options).intervals(new)
    y = new[response] / (new.trials if "trials" in options else 1)
    assert intervals.low.min() >= 0
    assert 0.94 <= ((intervals.low <= y + 1e-12) & (y - 1e-12 <= intervals.high)).mean() <= 0.99


def test_beta_binomial_matches_scipy():
    mean, trials, correlation = np.array([0.02, 0.5, 0.9]), np.array([500.0, 7, 40]), 0.1
    distribution = Proportion().build_distribution(mean, (1 + correlation * (trials - 1)) / trials, trials)
    expected = stats.betabinom(trials.astype(int), 9 * mean, 9 * (1 - mean))
    assert distribution.ppf(0.9) * trials == approx(expected.ppf(0.9))
    assert distribution.cdf(5 / trials) == approx(expected.cdf(5))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-20, 20), st.floats(-2, 2), st.sampled_from(["poisson", "negative_binomial", "tweedie"]))
def test_an_offset_linear_in_the_design_shifts_the_coefficients(constant, slope, family):
    data = TABLE.assign(shift=constant + slope * TABLE.x)
    plain, shifted = (
        lw.fit_glm(formula, data, family=family) for formula in ("count ~ x", "count ~ x + offset(shift)")
    )
    assert get_values(shifted.coef) + np.array([constant, slope]) == approx(get_values(plain.coef), 1e-6)
    assert get_values(shifted.se) == approx(get_values(plain.se), 1e-6)


@pytest.mark.parametrize(
    ("model", "options"),
    [(lw.ols, {"se": "HC3", "spread": "wt"}), (lw.ols, {"corr": "ar1"}), (lw.lasso, {}), (lw.ridge, {})],
)
def test_least_squares_subtracts_the_offset(model, options):
    fit, expected = (model(f, CARS, **options) for f in ("mpg ~ wt + hp + offset(qsec)", "I(mpg - qsec) ~ wt + hp"))
    assert fit.predict(CARS) == approx(expected.predict(CARS) + CARS.qsec.to_numpy())
    assert list(fit.intervals(CARS).high) == approx(list(expected.intervals(CARS).high + CARS.qsec), 1e-7)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_penalised_fit_with_an_offset_satisfies_the_kkt_conditions(family):
    fit = lw.fit_glm(COUNT_FORMULA, TABLE, family=family, alpha=0.1, l1_ratio=1, standardize=False)
    mean = fit.predict(TABLE)
    scores = (TABLE["count"] - mean) / (1 + mean / fit.stats.get("theta", np.inf))
    assert [scores.mean(), (scores * TABLE.x).mean()] == approx([0, 0.1], abs=1e-7)


@pytest.mark.parametrize("model", [lw.select, lw.pcr, partial(lw.compare, models="polynomial")])
def test_a_model_without_offsets_refuses_one(model):
    with pytest.raises(lw.LeastwiseError, match=r"offset\(qsec\)"):
        model("mpg ~ wt + hp + offset(qsec)", CARS)


def test_underdispersed_counts_give_the_poisson_fit_and_a_notice():
    data = TABLE.assign(y=np.random.default_rng(0).binomial(6, 0.5, len(TABLE)))
    fit, poisson = (lw.fit_glm("y ~ x", data, family=family) for family in ("negative_binomial", "poisson"))
    assert fit.stats["theta"] == np.inf
    assert "theta_infinite" in {notice.code for notice in fit.notices}
    assert get_values(fit.coef) == approx(get_values(poisson.coef), 1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "poisson"},
        {"family": "negative_binomial"},
        {"family": "tweedie"},
        {"family": "binomial", "trials": "trials", "link": "probit"},
    ],
)
def test_a_level_of_only_zeros_is_separation(options):
    data = TABLE.assign(region=np.where(TABLE.g == 3, "north", "east"), y=TABLE.successes * (TABLE.g != 3))
    with pytest.raises(lw.LeastwiseError, match=r"Separation: .*region"):
        lw.fit_glm("y ~ x + region", data, **options)


@pytest.mark.parametrize(
    ("y", "options", "pattern"),
    [
        ([1, 2, -1, 4], {"family": "poisson"}, "outcome is -1 in row 2"),
        ([1, 2.5, 1, 4], {"family": "negative_binomial"}, "outcome is 2.5 in row 1"),
        ([1, 2, 3, 0], {"family": "gamma"}, "outcome is 0 in row 3"),
        ([1, 2, 0, 0], {"family": "binomial"}, "outcome is 2 in row 1"),
        ([1, 2, 7, 0], {"family": "binomial", "trials": [5, 5, 5, 5]}, "outcome is 7 in row 2"),
        ([1, 2, 1, 0], {"family": "binomial", "trials": [5, 5.5, 5, 5]}, "5.5 in row 1"),
        ([1, 2, 1, 0], {"family": "poisson", "trials": [5, 5, 5, 5]}, "trials"),
        ([1, 2, 1, 0], {"family": "poisson", "power": 1.5}, "power"),
        ([1, 2, 1, 0], {"family": "poisson", "link": "logit"}, "link"),
    ],
)
def test_invalid_input_is_named(y, options, pattern):
    with pytest.raises(lw.LeastwiseError, match=pattern):
        lw.fit_glm("outcome ~ x", {"x": [1, 2, 3, 4], "outcome": y}, **options)


def test_overdispersion_is_not_reported_as_outliers():
    assert lw.check(lw.fit_glm(COUNT_FORMULA, TABLE, family="poisson"))["influence"].verdict != "violated"


def test_command_line_fits_a_glm(tmp_path):
    CANCER.to_csv(path := tmp_path / "table.csv", index=False)
    flags = ["--model", "glm", "--family", "binomial", "--link", "cloglog", "--trials", "total", "--json"]
    terms = json.loads(capture_cli_output("fit", path, "ncases ~ age + alcohol", *flags))["terms"]
    assert [term["estimate"] for term in terms] == approx(EXPECTED["trials_cloglog"]["estimate"], 1e-6)


def test_the_single_pass_hc2_of_large_problems_equals_the_general_one(monkeypatch):
    data = simulate_table(8000)
    expected = lw.fit_glm("count ~ x + exposure + C(g)", data, family="poisson")
    monkeypatch.setattr("leastwise.inference.leverage_sums._LARGE_PROBLEM_CELLS", 0)
    monkeypatch.setattr("leastwise.inference.leverage_sums._MAX_LEVERAGE_FLOOR", 0)  # it lowers the df on purpose
    fit = lw.fit_glm("count ~ x + exposure + C(g)", data, family="poisson")
    assert get_values(fit.se) == approx(get_values(expected.se), 1e-7)
    assert list(fit.terms().df) == approx(list(expected.terms().df), 1e-4)
    assert list(fit.anova().df_resid) == approx(list(expected.anova().df_resid), 1e-4)


def test_compare_scores_a_family_with_its_offset():
    train, test = np.arange(200), np.arange(200, 300)
    result = lw.compare(COUNT_FORMULA, TABLE, "glm", family="poisson", cv=[(train, test), (test, train)])
    errors = [
        TABLE["count"][scored]
        - lw.fit_glm(COUNT_FORMULA, TABLE.iloc[fitted], family="poisson").predict(TABLE.iloc[scored])
        for fitted, scored in [(train, test), (test, train)]
    ]
    assert result.scores["glm"]["rmse"] == approx(np.sqrt(np.mean(np.concatenate(errors) ** 2)), 1e-7)
