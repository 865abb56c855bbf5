"""Perfect fits, separated levels, rows without trials, studentized residuals and penalised prediction intervals."""

import numpy as np
import pytest
from helpers import approx, load_dataset

import leastwise as lw


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ s(x)"])
@pytest.mark.parametrize("options", [{"family": "gamma"}, {"family": "tweedie", "se": "HC3"}, {"link": "log"}])
def test_perfect_fit_has_zero_errors_and_no_tests(options, formula):
    x = np.linspace(0, 3, 30)
    fit = lw.fit_glm(formula, {"x": x, "y": 1e4 * np.exp(0.7 * x)}, **options)
    assert "perfect_fit" in [notice.code for notice in fit.notices]
    assert fit.se["Intercept"] == fit.stats["dispersion"] == 0
    assert np.isnan(np.asarray(fit.terms()["p_value"])).all()
    assert not lw.check(fit).violated
    intervals = fit.intervals({"x": [1.0]})
    assert [intervals["low"][0], intervals["high"][0]] == approx([1e4 * np.exp(0.7)] * 2, 1e-6)


@pytest.mark.parametrize("level", ["east", "west"])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_separation_names_the_level(family, level):
    region = np.repeat(["east", "north", "west"], 10)
    with pytest.raises(lw.LeastwiseError, match=f"region is '?{level}"):
        lw.fit_glm("y ~ region", {"region": region, "y": np.arange(30) % 2 * (region != level)}, family=family)


@pytest.mark.parametrize("weights", [None, "w"])
def test_successes_without_trials_are_an_error(weights):
    data = {"x": [1, 2, 3, 4, 5], "y": [1, 2, 1, 3, 4], "n": [5, 5, 0, 5, 5], "w": [1, 2, 1, 2, 1]}
    with pytest.raises(lw.LeastwiseError, match="y is 1 in row 2"):
        lw.fit_glm("y ~ x", data, family="binomial", trials="n", weights=weights)
    assert lw.fit_glm("y ~ x", data | {"y": [1, 2, 0, 3, 4]}, family="binomial", trials="n").stats["n"] == 4


def test_studentized_residuals_are_those_of_r():
    # R: rstudent(glm(Volume ~ log(Girth) + Height, Gamma("log"), trees))[c(1, 15, 18, 31)]
    fit = lw.fit_glm("Volume ~ log(Girth) + Height", load_dataset("datasets", "trees"), family="gamma")
    assert np.asarray(fit.rows()["studentized"])[[0, 14, 17, 30]] == approx(
        [0.283532472, -2.169098465, -2.471252475, -0.350526201], 1e-6
    )


@pytest.mark.parametrize("family", ["gamma", "poisson"])
def test_penalised_prediction_intervals_cover(family):
    rng, coverages = np.random.default_rng(0), []
    for _ in range(10):
        x = rng.standard_normal((1200, 20))
        means = np.exp(3 + 0.3 * x[:, :3].sum(axis=1)) * rng.gamma(5, 0.2, 1200)
        y = means if family == "gamma" else rng.poisson(means)
        intervals = lw.fit_glm(x[:200], y[:200], family=family, alpha=0.02).intervals(x[200:])
        coverages.append(
            np.mean((np.asarray(intervals["low"]) <= y[200:]) & (y[200:] <= np.asarray(intervals["high"])))
        )
    assert 0.935 <= np.mean(coverages) <= 0.97, np.mean(coverages)


@pytest.mark.parametrize(("model", "suffix"), [(lw.fit_glm, ""), (lw.fit_glm, " | g"), (lw.mixed, " + (1 | g)")])
def test_an_exposure_without_its_logarithm_is_an_error(model, suffix):
    rng = np.random.default_rng(0)
    population = rng.uniform(100, 1000, 60)
    data = {"y": rng.poisson(population / 100), "x": rng.random(60), "population": population, "g": np.arange(60) % 6}
    with pytest.raises(lw.LeastwiseError, match=r"offset\(population\)"):
        model(f"y ~ x + offset(population){suffix}", data, family="poisson")
