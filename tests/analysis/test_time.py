"""Trends, seasons and forecasts, against exact Gaussian conditioning and simulations with a known truth."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sql_engines import assert_sql_matches

import leastwise as lw
from leastwise.analysis.task import create_task
from leastwise.analysis.time.naive import score_naive_forecast
from leastwise.io.sources import open_table
from leastwise.solvers.forecast.kalman import filter_series


def simulate_panel(seed=0, unit_count=30, period_count=14):
    rng = np.random.default_rng(seed)
    levels = rng.normal(50, 5, (unit_count, 1)) + rng.normal(0.5, 1, (unit_count, period_count)).cumsum(axis=1)
    x = rng.standard_normal(levels.size)
    return pl.DataFrame(
        {
            "shop": np.repeat([f"shop {index}" for index in range(unit_count)], period_count),
            "year": np.tile(2000 + np.arange(period_count), unit_count),
            "x": x,
            "y": levels.ravel() + 2 * x,
        }
    )


def get_seasons(analysis):
    remedies = (step.remedy for step in analysis.result.steps if step.remedy.code == "remedy_seasons")
    return next((remedy.parameters["seasons"] for remedy in remedies), ())


def get_widths(fit, new):
    table = fit.intervals(new)
    return np.asarray(table["high"] - table["low"])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_the_filter_equals_conditioning_a_gaussian_process(seed):
    rng = np.random.default_rng(seed)
    times, values, precisions = rng.uniform(0.2, 3, 9).cumsum(), rng.standard_normal(8), rng.uniform(0.5, 2, 8)
    variances, constants = rng.uniform(0.1, 2, 4), rng.uniform(1, 9, 3)
    s, t = np.meshgrid(times, times)
    kernel = 1e7 + variances[0] * np.minimum(s, t) + variances[3] * np.exp(-np.abs(s - t) / constants[2])
    for variance, tau in zip(variances[1:3], constants[:2], strict=True):  # the integrated Ornstein-Uhlenbeck process
        decays = np.exp(-s / tau) + np.exp(-t / tau) - np.exp(-np.abs(s - t) / tau) - 1
        kernel += variance * tau**2 * (2 * np.minimum(s, t) / tau + decays)
    gains = np.linalg.solve(kernel[:8, :8] + np.diag(1 / precisions), kernel[:8, 8])
    observations = np.column_stack([times[:8], values, precisions])
    _, forecasts = filter_series(variances[None], constants[None], np.array([0, 8]), observations, times[8:])
    assert forecasts.ravel() == pytest.approx(
        [gains @ values, kernel[8, 8] - gains @ kernel[:8, 8]], rel=1e-4, abs=1e-4
    )


def test_a_panel_forecast_follows_each_units_level_and_covers():
    data = simulate_panel(unit_count=150)
    train, new = data.filter(pl.col("year") < 2011), data.filter(pl.col("year") >= 2011)
    fit = lw.ols("y ~ trend(year, shop) + shrink(shop) + x", train)
    table = fit.intervals(new)
    assert lw.metrics.rmse(new["y"], table["estimate"]) < 1.1 * 2**0.5  # the mean horizon of the random walk is 2
    assert 0.92 < ((table["low"] <= new["y"]) & (new["y"] <= table["high"])).mean() < 0.99
    assert (np.diff(get_widths(fit, new.head(3))) > 0).all()
    unseen = new.head(1).with_columns(shop=pl.lit("new"), x=0.0)
    assert fit.predict(unseen)[0] == pytest.approx(56, abs=2)
    assert get_widths(fit, unseen)[0] > 3 * get_widths(fit, new.head(1))[0]


def test_within_the_training_times_a_trend_equals_a_shrunken_curve():
    data = simulate_panel()
    trend, curve = (lw.ols(f"y ~ {term} + shrink(shop) + x", data) for term in ("trend(year, shop)", "shrink(year)"))
    assert trend.predict(data) == pytest.approx(curve.predict(data), rel=1e-9)
    assert get_widths(trend, data) == pytest.approx(get_widths(curve, data), rel=1e-9)


def test_a_forecast_does_not_depend_on_row_order_or_units():
    data, new = simulate_panel(), simulate_panel(period_count=17).filter(pl.col("year") > 2013)
    formula = "y ~ trend(year, shop) + shrink(shop) + x"
    changed = data.sample(fraction=1, shuffle=True, seed=0).with_columns(year=pl.col("year") * 12, y=pl.col("y") * 1e3)
    predicted = lw.ols(formula, changed).predict(new.with_columns(year=pl.col("year") * 12))
    assert predicted / 1e3 == pytest.approx(lw.ols(formula, data).predict(new), rel=1e-5)


def test_the_slope_continues_and_then_decays():
    t = np.arange(100.0)
    fit = lw.ols("y ~ trend(t)", {"t": t, "y": t + np.random.default_rng(0).standard_normal(100)})
    near, far, farther = fit.predict({"t": [105.0, 1e4, 1e5]})
    assert near == pytest.approx(105, abs=2)
    assert 130 < far == farther < 250


def test_counts_are_forecast_from_the_level_after_a_shift():
    t = np.arange(120.0)
    counts = np.random.default_rng(0).poisson(np.where(t < 110, 5, 30))
    fit = lw.fit_glm("y ~ trend(t)", {"t": t, "y": counts}, family="poisson")
    assert fit.predict({"t": [120.0]})[0] == pytest.approx(30, rel=0.25)


@pytest.mark.parametrize(
    "formula", ["trend(year, shop) + shrink(shop)", "trend(year) + season(year, period=4, k=4, drift=True)"]
)
def test_a_forecast_saves_exports_and_explains(formula, tmp_path):
    fit, new = lw.ols(f"y ~ {formula}", simulate_panel()), simulate_panel(unit_count=31, period_count=20).tail(60)
    fit.save(tmp_path / "model.json")
    assert lw.load(tmp_path / "model.json").intervals(new).equals(fit.intervals(new))
    assert_sql_matches(fit, new)
    assert "trend from 2000 to 2013" in str(lw.explain(fit))


@pytest.mark.parametrize(
    "terms", ["trend(shop)", "trend(year, x)", "trend(year) + trend(x)", "season(year)", "trend(I(0 * x))"]
)
def test_invalid_terms_are_rejected(terms):
    with pytest.raises(lw.LeastwiseError, match=r"trend|season"):
        lw.ols(f"y ~ {terms}", simulate_panel())


@pytest.mark.parametrize("expected", [(), ("weekly",), ("yearly", "weekly")])
def test_only_real_seasons_are_found_in_dates_with_gaps(expected):
    rng = np.random.default_rng(1)
    days = np.sort(rng.choice(1100, 700, replace=False))
    y = rng.normal(0, 0.1, 700).cumsum() + rng.standard_normal(700)
    y += ("weekly" in expected) * (days % 7 < 2) + ("yearly" in expected) * 2 * np.sin(2 * np.pi * days / 365.25)
    analysis = lw.analyze(pl.DataFrame({"date": np.datetime64("2020-01-01") + days, "y": y}), "y")
    assert get_seasons(analysis) == expected


def test_year_and_month_columns_form_one_time_with_a_multiplicative_season():
    months = np.arange(132)
    mean = 100 * np.exp(0.012 * months + 0.3 * np.sin(2 * np.pi * months / 12))
    y = mean * np.random.default_rng(0).lognormal(0, 0.02, 132)
    data = pl.DataFrame({"year": 2010 + months // 12, "month": 1 + months % 12, "y": y})
    analysis = lw.analyze(data.head(120), "y")
    assert get_seasons(analysis) == ("yearly",)
    assert analysis.fit.predict(data.tail(12)) == pytest.approx(mean[120:], rel=0.06)
    namespace = {"lw": lw, "data": data.head(120)}
    exec(analysis.code, namespace)
    assert namespace["fit"].predict(data) == pytest.approx(analysis.fit.predict(data), rel=1e-9)


def test_a_year_that_many_unrelated_rows_share_is_an_ordinary_feature():
    rng = np.random.default_rng(0)
    year, size = rng.integers(1990, 2020, 200), rng.standard_normal(200)
    analysis = lw.analyze({"year": year, "size": size, "y": size + 0.1 * year + rng.standard_normal(200)}, "y")
    assert analysis.result.order is None
    assert "trend" not in analysis.code


def build_seasonal_series(seed=0):
    rng, steps = np.random.default_rng(seed), np.arange(120)
    trend, season = steps / 10, 3.0 * (steps % 12 == 11) + np.sin(2 * np.pi * steps / 12)
    y = 20 + trend + season + rng.normal(0, 0.5, 120)
    return pd.DataFrame({"date": pd.date_range("2010-01-01", periods=120, freq="MS"), "y": y}), trend + season


def test_the_importance_of_time_covers_its_trend_and_season_in_the_table_and_the_overview():
    data, signal = build_seasonal_series()
    analysis = lw.analyze(data, "y")
    components = [driver.importance for driver in analysis.overview.drivers.main]
    assert analysis.get_feature_effects().importance[0] == pytest.approx(signal.std(), rel=0.1)
    assert np.linalg.norm(components) == pytest.approx(signal.std(), rel=0.1)


def test_a_forecast_is_compared_with_repeating_the_latest_value():
    task = create_task(open_table(data := build_seasonal_series()[0]), "y", (), "date")
    score = score_naive_forecast([(task.take_rows(np.arange(100)[::-1]), task.take_rows(np.arange(100, 120)))])
    assert (score.absolute_error, score.horizon) == (pytest.approx(np.abs(data.y[100:] - data.y[99]).mean()), 20)


@pytest.mark.parametrize("labels", [["no", "yes"], ["no", "yes", "maybe"]])
def test_a_class_target_gets_its_weekly_season(labels):
    rng, dates = np.random.default_rng(0), pd.date_range("2020-01-01", periods=420)
    codes = np.where(rng.random(420) < np.where(dates.day_of_week > 4, 0.8, 0.1), 0, rng.integers(1, len(labels), 420))
    fit = lw.analyze(pd.DataFrame({"date": dates, "y": np.array(labels)[codes]}), "y").fit
    friday, saturday = fit.classify(pd.DataFrame({"date": pd.to_datetime(["2021-03-05", "2021-03-06"])}))
    assert (friday == "no", saturday == "no") == (False, True)
    assert ("trend(" in str(fit.spec.formula)) == (len(labels) == 2)
