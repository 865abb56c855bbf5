"""Mixed models and GEE with a family, against lme4, glmmTMB and geepack (reference/generalised_mixed.R)."""

import json
from functools import cache, partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import approx, get_values, run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import leastwise as lw
from leastwise.families.links import CLOGLOG, LOGIT, PROBIT
from leastwise.models.mixed.generalised.prediction import integrate_link
from leastwise.solvers.mixed.generalised import problem
from leastwise.solvers.mixed.generalised.optimise import MarginalLikelihood

DATA_PATH = Path(__file__).with_name("reference") / "generalised_mixed.csv"
DATA, EXPECTED = pd.read_csv(DATA_PATH), json.loads(DATA_PATH.with_suffix(".json").read_text())
BINARY, TRIALS = {"family": "binomial"}, {"family": "binomial", "trials": "trials"}
POISSON, OFFSET = {"family": "poisson"}, "offset(log(exposure))"
CASES = {
    "binary": ("event ~ x + treated + (1 | g)", BINARY),
    "three_points": ("event ~ x + treated + (1 | g)", BINARY | {"quadrature_points": 3}),
    "pairs": ("paired ~ x + (1 | pair)", BINARY),
    "poisson": (f"count ~ x + treated + {OFFSET} + (1 | g)", POISSON),
    "laplace": ("event ~ x + treated + (1 | g)", BINARY | {"quadrature_points": 1}),
    "probit": ("event ~ x + treated + (1 | g)", BINARY | {"quadrature_points": 1, "link": "probit"}),
    "slopes": ("successes ~ x + treated + (x | g)", TRIALS),
    "cloglog": ("successes ~ x + (1 | g) + (1 | h)", TRIALS | {"link": "cloglog"}),
    "nested": (f"count ~ x + {OFFSET} + (1 | g/inner) + (1 | h)", POISSON),
    "negative_binomial": (f"spread ~ x + {OFFSET} + (x | g)", {"family": "negative_binomial"}),
}


@cache
def get_fit(name):
    formula, options = CASES[name]
    return lw.mixed(formula, DATA, correction=None, **options)


def list_notice_codes(fit):
    return [notice.code for notice in fit.notices]


@pytest.mark.parametrize("name", CASES)
def test_estimates_agree_with_r(name):
    fit, expected = get_fit(name), EXPECTED[name]
    assert get_values(fit.coef) == approx(expected["coef"], 1e-3, 2e-4)
    assert get_values(fit.se) == approx(expected["se"], 2e-3)
    assert np.sort(fit.variance_components()["sd"]) == approx(expected["sd"], 1e-3)
    assert fit.predict(DATA[:5]) == approx(expected["fitted"], 1e-3)
    if "effects" in expected:
        effects = fit.random_effects()[:5]
        assert effects["estimate"].to_numpy() == approx(expected["effects"], 2e-3, 2e-4)
        assert effects["std_error"].to_numpy() == approx(expected["effect_se"], 2e-3)
    else:
        assert fit.stats["log_likelihood"] == approx(expected["log_likelihood"][0], 1e-6)
        assert fit.stats.get("theta", 1) == approx(expected["theta"][0], 1e-3)


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("gee_poisson", f"count ~ x + treated + {OFFSET}", POISSON),
        ("gee_trials", "successes ~ x + treated", TRIALS | {"link": "probit", "corr": "independence"}),
        ("gee_gamma", "exposure ~ x + treated", {"family": "gamma"}),
    ],
)
def test_gee_agrees_with_geepack(name, formula, options):
    fit = lw.gee(formula, DATA, groups="g", correction=None, **options)
    assert get_values(fit.coef) == approx(EXPECTED[name]["coef"], 1e-4)
    assert get_values(fit.se) == approx(EXPECTED[name]["se"], 1e-4)


@pytest.mark.parametrize(("function", "term", "options"), [(lw.mixed, "+ (1 | g)", {}), (lw.gee, "", {"groups": "g"})])
def test_a_gaussian_offset_is_subtracted_from_the_response(function, term, options):
    fit = function(f"count ~ x + offset(exposure) {term}", DATA, **options)
    expected = function(f"net ~ x {term}", DATA.assign(net=DATA["count"] - DATA.exposure), **options)
    assert get_values(fit.se) == approx(get_values(expected.se), 1e-7)
    shifted = expected.intervals(DATA)["low"] + DATA.exposure
    assert fit.intervals(DATA)["low"].to_numpy() == approx(shifted.to_numpy(), 1e-6)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from([LOGIT, PROBIT, CLOGLOG]), st.floats(-4, 1), st.floats(0.05, 6))
def test_the_population_mean_is_the_integral_over_the_effects(link, eta, sd):
    expected = integrate.quad(lambda u: link.invert(eta + sd * u) * np.exp(-u * u / 2), -9, 9, points=[0])[0]
    marginal = integrate_link(link, np.array([eta]), np.array([sd**2]))[0]
    assert link.invert(marginal) == approx([expected / np.sqrt(2 * np.pi)], 1e-6)


def test_an_unseen_group_gets_the_population_mean_and_its_quantiles():
    fit, new = get_fit("poisson"), {"x": [1.0], "treated": [0], "exposure": [5.0], "g": [-1]}
    eta, sd = fit.coef["Intercept"] + fit.coef["x"] + np.log(5), fit.variance_components()["sd"][0]
    assert fit.predict(new) == approx([np.exp(eta + sd**2 / 2)], 1e-7)
    assert fit.predict(new | {"g": [1]}, population=True) == approx(fit.predict(new))
    rng = np.random.default_rng(0)
    draws, intervals = rng.poisson(np.exp(rng.normal(eta, sd, 100_000))), fit.intervals(new)
    assert 0.95 < np.mean((intervals["low"][0] <= draws) & (draws <= intervals["high"][0])) < 0.98
    assert lw.contributions(fit, new)["prediction"][0] == approx(eta + sd**2 / 2, 1e-7)


def test_class_probabilities_of_an_unseen_group_are_integrated():
    fit, new = get_fit("pairs"), {"x": [2.0], "pair": [-1]}
    assert fit.probabilities(new)[:, 1] == approx(fit.predict(new))
    assert 0.5 < fit.predict(new)[0] < special.expit(fit.coef["Intercept"] + 2 * fit.coef["x"]) - 0.05


@pytest.mark.parametrize("name", ["poisson", "slopes"])
def test_storage_row_order_and_units_do_not_change_the_fit(name):
    (formula, options), expected = CASES[name], get_fit(name)
    shuffled = DATA.sample(frac=1, random_state=0)
    for data in (DATA_PATH, dd.from_pandas(shuffled.reset_index(drop=True), npartitions=3)):
        fit = lw.mixed(formula, data, correction=None, **options)
        assert get_values(fit.se) == approx(get_values(expected.se), 1e-4)
    rescaled = DATA.assign(x=DATA.x * 1e6 + 1e8)
    assert lw.mixed(formula, rescaled, **options).predict(rescaled) == approx(expected.predict(DATA), 1e-4)


@pytest.mark.parametrize("term", ["(1 | g)", "(0 + x | g)"])
@pytest.mark.parametrize(("response", "options"), [("event", BINARY), ("count", POISSON)])
def test_the_laplace_hessian_matches_finite_differences_in_any_chunks(term, response, options, monkeypatch):
    fit_model = partial(lw.mixed, f"{response} ~ x + treated + {term}", DATA, quadrature_points=1, **options)
    expected = fit_model()
    monkeypatch.setattr(MarginalLikelihood, "is_hessian_exact", False)
    monkeypatch.setattr(problem, "_CHUNK_ROWS", 100)
    actual = fit_model()
    assert get_values(actual.coef) == approx(get_values(expected.coef), 1e-4)
    assert get_values(actual.se) == approx(get_values(expected.se), 1e-4)


def test_a_treatment_between_groups_has_the_degrees_of_freedom_of_the_groups():
    formula, options = CASES["poisson"]
    terms = lw.mixed(formula, DATA, **options).terms()
    assert terms["df"][2] == approx(28, 0.02)
    assert terms["df"][1] > 300
    assert terms["std_error"][2] == approx(get_fit("poisson").se["treated"] * np.sqrt(30 / 28), 0.005)


def test_a_likelihood_ratio_uses_one_approximation_for_both_models():
    formula, larger = "successes ~ x + treated + (1 | g)", get_fit("slopes")
    laplace = lw.mixed(formula, DATA, quadrature_points=1, **TRIALS).stats["log_likelihood"]
    result = lw.test(lw.mixed(formula, DATA, **TRIALS), larger)
    assert (result.statistic, result.df) == (approx(2 * (larger.stats["log_likelihood"] - laplace)), 2)
    assert result.p_value == approx(stats.chi2.sf(result.statistic, 2))


@pytest.mark.parametrize("term", ["(1 | g)", "(x | g)"])
def test_identical_groups_give_the_poisson_glm(term):
    data = {"x": np.tile([0.0, 1, 2, 3], 10), "y": np.tile([2, 4, 3, 6], 10), "g": np.arange(40) // 4}
    fit = lw.mixed(f"y ~ x + {term}", data, family="negative_binomial", correction=None)
    expected = lw.fit_glm("y ~ x", data, family="poisson", se="classical")
    assert list_notice_codes(fit) == ["singular_fit", "theta_infinite"]
    assert get_values(fit.coef) == approx(get_values(expected.coef), 1e-5)
    assert get_values(fit.se) == approx(get_values(expected.se), 1e-3)
    assert np.isfinite(fit.intervals(data, "confidence")["low"].to_numpy()).all()


def test_overdispersed_counts_get_a_notice_unless_each_row_has_an_effect():
    data = DATA.assign(row=range(len(DATA)))
    assert "mixed_counts_overdispersed" in list_notice_codes(lw.mixed("spread ~ x + (1 | g)", data, **POISSON))
    assert not lw.mixed("spread ~ x + (1 | g) + (1 | row)", data, **POISSON).notices


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("event ~ x + leak + (1 | g)", BINARY, "leak"),
        ("treated ~ x + (1 | g)", BINARY, "within groups"),
        ("event ~ C(h) + (1 | h)", BINARY, "cannot be estimated"),
        ("h ~ x + (1 | g)", BINARY, "two classes"),
        ("event ~ x + (x | g)", BINARY | {"quadrature_points": 7}, "quadrature_points"),
        ("event ~ x + (1 | g)", BINARY | {"quadrature_points": 0}, "quadrature_points"),
        ("x ~ 1 + (1 | g)", {"quadrature_points": 7}, "quadrature_points"),
        ("exposure ~ x + (1 | g)", POISSON, "exposure"),
        ("exposure ~ x + (1 | g)", {"family": "gamma"}, "gamma"),
        ("count ~ x + (1 | g)", POISSON | {"link": "identity"}, "identity"),
    ],
)
def test_an_invalid_model_is_refused(formula, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.mixed(formula, DATA.assign(leak=DATA.event * (DATA.x > 1)), **options)


def test_save_refuses_a_group_of_one_row(tmp_path):
    fit = lw.mixed("count ~ x + (1 | g)", DATA[11:], **POISSON)
    with pytest.raises(lw.LeastwiseError, match="allow_disclosure"):
        fit.save(tmp_path / "model.json")


def test_the_command_line_saves_the_same_model(tmp_path):
    options = "--model", "mixed", "--family", "binomial", "--quadrature-points", "3", "--save", tmp_path / "m.json"
    run_cli("fit", DATA_PATH, CASES["three_points"][0], *options)
    assert lw.load(tmp_path / "m.json").predict(DATA) == approx(get_fit("three_points").predict(DATA), 1e-7)


@pytest.mark.parametrize("term", ["(1 | g)", "(0 + x | g)"])
@pytest.mark.parametrize(
    ("response", "options"), [("event", BINARY), ("event", BINARY | {"link": "probit"}), ("count", POISSON)]
)
def test_the_quadrature_hessian_matches_finite_differences_of_a_fine_rule(term, response, options, monkeypatch):
    fit_model = partial(lw.mixed, f"{response} ~ x + treated + {term}", DATA, **options)
    expected = fit_model(quadrature_points=31)  # a stated rule has its Hessian by differences
    monkeypatch.setattr(problem, "_CHUNK_ROWS", 100)
    assert get_values(fit_model().se) == approx(get_values(expected.se), 3e-4)


def simulate_large_counts(log_mean):
    rng, g, h = np.random.default_rng(0), np.arange(180) % 15, np.arange(180) // 36
    w, group_effects, crossed_effects = rng.standard_normal((3, 15))
    y = rng.poisson(np.exp(log_mean + group_effects[g]))
    return {
        "g": g,
        "h": h,
        "w": w[g],
        "y": y,
        "crossed": rng.poisson(np.exp(log_mean + group_effects[g] + crossed_effects[h])),
    }


@pytest.mark.parametrize(
    ("formula", "log_mean"), [("y ~ w + (1 | g)", 16), ("y ~ w + (1 | g)", 24), ("crossed ~ w + (1 | g) + (1 | h)", 18)]
)
def test_large_counts_have_the_standard_errors_of_a_regression_of_their_logarithms(formula, log_mean):
    """Each group's effect is then known, so the coefficient of `w` is that of a regression with a row per group."""
    data = simulate_large_counts(log_mean)
    means = np.bincount(data["g"], np.log(data[formula.split()[0]])) / 12
    expected = stats.linregress(data["w"][:15], means).stderr * np.sqrt(13 / 15)
    # With the crossed factor, the 15 effects lose part of a degree of freedom to its mean.
    tolerance = 0.03 if "h" in formula else 1e-3
    assert lw.mixed(formula, data, family="poisson", correction=None).se["w"] == approx(expected, tolerance)


def test_counts_beyond_the_precision_of_the_laplace_gradient_are_refused():
    with pytest.raises(lw.LeastwiseError, match="too large"):
        lw.mixed("crossed ~ w + (1 | g) + (1 | h)", simulate_large_counts(24), family="poisson")


@pytest.mark.parametrize(("mean", "theta"), [(10, np.inf), (1e3, np.inf), (1e5, 1e5), (1e7, 1e3)])
@pytest.mark.parametrize("seed", range(3))
def test_negative_binomial_with_large_counts_or_little_overdispersion(seed, mean, theta):
    rng = np.random.default_rng(seed)
    x, g = rng.standard_normal(300), np.arange(300) // 10
    means = mean * np.exp(0.5 * x + rng.standard_normal(30)[g])
    data = {"x": x, "g": g, "y": rng.poisson(means * (1 if theta == np.inf else rng.gamma(theta, 1 / theta, 300)))}
    fit = lw.mixed("y ~ x + (1 | g)", data, family="negative_binomial")
    weights = 1 / (1 / means + 1 / theta)
    within = x - (np.bincount(g, weights * x) / np.bincount(g, weights))[g]
    expected_se = np.dot(weights, within**2) ** -0.5
    assert fit.se["x"] == approx(expected_se, 0.2)
    assert abs(fit.coef["x"] - 0.5) < 4 * expected_se
