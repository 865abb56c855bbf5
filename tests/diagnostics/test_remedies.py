"""Smooths, seasons, robust fits, GEE and absorbed effects as remedies: each runs and removes its violation."""

import numpy as np
import pandas as pd
import pytest
from helpers import approx
from scipy.special import expit

import leastwise as lw

ROW_COUNT = 1000


def simulate_features():
    rng = np.random.default_rng(3)
    (x, z), group = rng.uniform(-2, 2, (2, ROW_COUNT)), np.arange(ROW_COUNT) // 10
    dates = pd.date_range("2021-01-01", periods=ROW_COUNT)
    return rng, pd.DataFrame({"x": x, "z": z, "g": group, "date": dates, "effect": rng.standard_normal(100)[group]})


def apply_remedy(fit, name, data, **roles):
    """Return the refit, having asserted that it removes the violation."""
    check = lw.check(fit, only=name, **roles)[name]
    assert check.verdict == "violated"
    refit = eval(check.remedy, {"lw": lw, "np": np, "data": data})
    assert not lw.check(refit, only=name, **roles).violated, check.remedy
    return refit


def list_terms(fit):
    return [term.label for term in fit.recipe.design.terms]


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "gamma"])
def test_curve_gets_a_smooth_in_any_family(family):
    rng, data = simulate_features()
    eta = 1.2 * np.sin(2 * data.x) + 0.3 * data.z
    responses = {
        "gaussian": rng.normal(eta),
        "poisson": rng.poisson(np.exp(eta)),
        "binomial": rng.random(ROW_COUNT) < expit(eta),
        "gamma": rng.gamma(3, np.exp(eta)),
    }
    data["y"] = responses[family]
    refit = apply_remedy(lw.fit_glm("y ~ x + z", data, family=family, cluster="g"), "linearity", data)
    assert [term.columns for term in refit.recipe.design.terms if term.is_smooth] == [("x",)]
    assert (refit.family.name, refit.spec.covariance.clusters) == (family, ("g",))


def test_interaction_of_a_curved_feature_gets_a_surface():
    rng, data = simulate_features()
    data["y"] = rng.normal(np.sin(1.5 * data.x) * (1 + data.z))
    assert "te(x, z)" in list_terms(apply_remedy(lw.ols("y ~ x + z", data), "linearity", data))


@pytest.mark.parametrize(("formula", "roles"), [("y ~ x + date", {}), ("y ~ x", {"order": "date"})])
def test_weekly_season_gets_weekdays(formula, roles):
    rng, data = simulate_features()
    data["y"] = rng.normal(data.x + 2 * (data.date.dt.day_of_week > 4))
    assert "weekday(date)" in list_terms(apply_remedy(lw.ols(formula, data), "linearity", data, **roles))


def test_annual_season_gets_months():
    rng, data = simulate_features()
    data["y"] = rng.poisson(np.exp(1 + 0.3 * data.x + 0.7 * (data.date.dt.month == 12)))
    fit = lw.fit_glm("y ~ x + date", data, family="poisson")
    assert "month(date)" in list_terms(apply_remedy(fit, "linearity", data))


@pytest.mark.parametrize("name", ["normality", "influence"])
def test_heavy_tails_and_outliers_get_the_mm_estimator(name):
    rng, data = simulate_features()
    data["y"] = data.x + (rng.standard_t(2.5, ROW_COUNT) if name == "normality" else rng.standard_normal(ROW_COUNT))
    if name == "influence":
        data.loc[0, ["x", "y"]] = 20, -20
    refit = apply_remedy(lw.ols("y ~ x + z", data, cluster="g"), name, data)
    assert refit.coef["x"] == approx(1, 0.1)
    assert refit.spec.is_robust
    assert refit.spec.covariance.clusters == ("g",)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_dependent_counts_and_classes_get_gee(family):
    rng, data = simulate_features()
    eta = 0.5 * data.x + data.effect
    data["y"] = rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(ROW_COUNT) < expit(eta)
    refit = apply_remedy(lw.fit_glm("y ~ x", data, family=family), "independence", data, groups="g")
    assert (refit.family.name, refit.spec.groups) == (family, ("g",))


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda data: lw.ols("y ~ x", data),
        lambda data: lw.mixed("y ~ x + (1 | g)", data),
        lambda data: lw.fit_glm("count ~ x", data, family="poisson"),
    ],
)
def test_correlated_group_effects_are_absorbed(fit_model):
    rng, data = simulate_features()
    data["x"] = 0.5 * data.x + data.effect
    eta = 0.3 * data.x + 0.6 * data.effect
    data["y"], data["count"] = rng.normal(eta), rng.poisson(np.exp(eta))
    refit = apply_remedy(fit_model(data), "independence", data, groups="g")
    assert [factor.label for factor in refit.recipe.absorbed] == ["g"]
    assert abs(refit.coef["x"] - 0.3) < 3 * refit.se["x"]


def test_mixed_counts_with_an_offset_pass():
    rng, data = simulate_features()
    data["years"] = rng.lognormal(size=ROW_COUNT)
    data["y"] = rng.poisson(data.years * np.exp(0.5 * data.x + 0.7 * data.effect))
    assert lw.check(lw.mixed("y ~ x + z + offset(log(years)) + (1 | g)", data, family="poisson")).violated == ()


@pytest.mark.parametrize("seed", range(3))
def test_a_power_law_is_repaired_by_logarithms_and_not_by_an_interaction(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"spend": rng.lognormal(9, 1, 600), "tier": rng.integers(3, size=600)})
    data["rate"] = rng.uniform(0, 0.3, 600)
    data["revenue"] = data.spend**0.4 * np.exp(0.6 * data.tier + 2 * data.rate + rng.normal(0, 0.3, 600))
    refit = apply_remedy(lw.ols("revenue ~ spend + rate + C(tier)", data), "linearity", data)
    assert refit.coef["log(spend)"] == approx(0.4, abs=0.04)
    assert refit.coef["rate"] == approx(2, abs=0.5)
