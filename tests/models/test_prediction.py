import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.formula.api as smf
from helpers import approx, load_dataset

import leastwise as lw
from leastwise.inference.estimate import compute_critical_value

CARS = load_dataset("datasets", "mtcars")


def compute_coverage(table, y):
    return (np.asarray(table["low"]) < y) & (y < np.asarray(table["high"]))


@pytest.mark.parametrize(("kind", "prefix"), [("prediction", "obs"), ("confidence", "mean")])
def test_weighted_intervals_agree_with_statsmodels(kind, prefix):
    actual = lw.ols("mpg ~ wt + C(cyl)", CARS, weights="hp", weight_type="precision").intervals(CARS, kind, 0.8)
    peer = smf.wls("mpg ~ wt + C(cyl)", CARS, weights=CARS.hp).fit().get_prediction(CARS, weights=CARS.hp.to_numpy())
    expected = peer.summary_frame(0.2)[["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]]
    assert actual[["estimate", "low", "high"]].to_numpy() == approx(expected.to_numpy())
    assert not actual.extrapolated.any()


def test_a_weighted_interval_needs_the_new_weight():
    fit = lw.ols("mpg ~ wt", CARS, weights=CARS.hp)
    with pytest.raises(lw.LeastwiseError, match="weights="):
        fit.intervals(CARS)
    expected = lw.ols("mpg ~ wt", CARS, weights="hp").intervals(CARS)
    pd.testing.assert_frame_equal(fit.intervals(CARS, weights=CARS.hp), expected)


ERROR_SCALES = {
    "exponential": lambda x, g: np.exp(0.3 * x),
    "proportional": lambda x, g: x,
    "by group": lambda x, g: 1 + 3.0 * g,
    "quadratic": lambda x, g: np.exp((x - 5.5) ** 2 / 15),
}


@pytest.mark.parametrize("noise", ERROR_SCALES)
def test_robust_intervals_follow_heteroscedasticity(noise):
    def simulate_data(seed, n):
        rng = np.random.default_rng(seed)
        x, g = rng.uniform(1, 10, n), rng.random(n) < 0.3
        return {"x": x, "g": g, "y": 5 * x + ERROR_SCALES[noise](x, g) * rng.standard_normal(n)}

    new = simulate_data(1, 40_000)
    coverage = compute_coverage(lw.ols("y ~ x + g", simulate_data(0, 4000), se="HC3").intervals(new), new["y"])
    for part in (new["x"] < 3, abs(new["x"] - 5.5) < 1, new["x"] > 8, new["g"], ~new["g"]):
        assert 0.925 < coverage[part].mean() < 0.975


@pytest.mark.parametrize("options", [{}, {"se": "HC3"}, {"spread": "x"}])
def test_intervals_cover_in_small_samples(options):
    coverage = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(130)
        y = x + np.exp(0.5 * x * bool(options)) * rng.standard_normal(130)
        fit = lw.ols("y ~ x", {"x": x[:30], "y": y[:30]}, **options)
        coverage.append(compute_coverage(fit.intervals({"x": x[30:]}), y[30:]).mean())
    assert 0.935 < np.mean(coverage) < 0.965


@pytest.mark.parametrize(("response", "offset"), [("log(y + 1)", 1), ("log10(0.5 + y)", 0.5), ("log1p(y + 2)", 3)])
def test_an_offset_inside_the_log_is_subtracted(response, offset):
    x, y = np.arange(30.0), np.random.default_rng(0).poisson(np.arange(30.0))
    fit, shifted = lw.ols(f"{response} ~ x", {"x": x, "y": y}), lw.ols("log(y) ~ x", {"x": x, "y": y + offset})
    assert fit.intervals({"x": x})[:, :3].to_numpy() == approx(shifted.intervals({"x": x})[:, :3].to_numpy() - offset)
    assert fit.notices[-1].parameters["predicted"] == "y"
    assert "+" in lw.explain(fit).sentences[0].text


def test_a_scalar_weight_is_broadcast():
    data = {"x": np.arange(9.0), "y": np.arange(9.0) ** 2}
    fit = lw.ols("y ~ x", data, weights=np.arange(1, 10))
    assert fit.intervals(data, weights=2).equals(fit.intervals(data, weights=[2] * 9))


def test_spread_may_use_a_column_outside_the_model():
    rng = np.random.default_rng(0)
    x, z, noise = rng.standard_normal((3, 20_000))
    fit = lw.ols("y ~ x", {"x": x, "z": z, "y": x + np.exp(z) * noise}, spread="z")
    table = fit.intervals({"x": [0, 0], "z": [-1, 1]})
    assert np.asarray(table["high"] - table["low"]) == approx(2 * 1.96 * np.exp([-1, 1]), 0.06)
    assert np.isfinite(fit.predict({"x": [0]})).all()


@pytest.mark.parametrize("function", ["log", "log2", "log10"])
def test_after_a_log_predictions_are_duans_mean(function):
    peer = smf.ols("np.log(mpg) ~ wt", CARS).fit()
    fit = lw.ols(f"{function}(mpg) ~ wt", CARS)
    assert fit.predict(CARS) == approx((np.exp(peer.fittedvalues) * np.exp(peer.resid).mean()).to_numpy())
    bounds = np.exp(peer.get_prediction(CARS).summary_frame()[["obs_ci_lower", "obs_ci_upper"]].to_numpy())
    assert fit.intervals(CARS)[["low", "high"]].to_numpy() == approx(bounds)


def test_the_back_transformed_mean_follows_the_variance():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1, 1, 100_000), rng.standard_normal(100_000)
    sd, new = 0.5 * np.exp(0.6 * x), np.array([-0.9, 0.9])
    variance = 0.25 * np.exp(1.2 * new)
    log_fit = lw.ols("log(y) ~ x", {"x": x, "y": np.exp(x + sd * noise)}, spread="x")
    assert log_fit.predict({"x": new}) == approx(np.exp(new + variance / 2), 0.02)
    sqrt_fit = lw.ols("sqrt(y) ~ x", {"x": x, "y": (5 + x + sd * noise) ** 2}, spread="x")
    assert sqrt_fit.predict({"x": new}) == approx((5 + new) ** 2 + variance, 0.005)


def test_high_leverage_is_extrapolation_though_each_value_is_in_range():
    table = lw.ols("mpg ~ wt + disp", CARS).intervals({"wt": [3.2, 5.4, 6.0, None], "disp": [230, 80, 470, 230]})
    assert list(table.extrapolated) == [False, True, True, False]
    assert np.isnan(table.estimate[3])


def test_new_rows_are_matched_by_name_or_refused():
    fit = lw.ols(CARS[["wt", "hp"]], CARS.mpg)
    assert fit.predict(CARS[["hp", "wt"]]) == approx(fit.predict(CARS[["wt", "hp"]].to_numpy()))
    assert len(fit.predict(CARS.head(0))) == 0
    for new, message in (
        (CARS[["wt"]], "no column 'hp'"),
        (np.ones((2, 3)), "3 column"),
        ({"wt": "a", "hp": 1}, "text"),
    ):
        with pytest.raises(lw.LeastwiseError, match=message):
            fit.predict(new)


@pytest.mark.parametrize("min_df", [1, 3, 500])
def test_vectorised_t_quantiles_match_scipy(min_df):
    df = np.geomspace(min_df, 1e7, 300)
    assert compute_critical_value(0.99, df) == approx(scipy.stats.t.ppf(0.995, df), 1e-9)
