from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.analysis.overview.drivers import Drivers
from leastwise.analysis.overview.overview import compute_fit_overview
from leastwise.analysis.overview.performance import ClassPerformance
from leastwise.effects.fit_effects import FitEffects
from leastwise.presentation.overview.axes import Axis
from leastwise.presentation.overview.sentences import format_no_drivers
from leastwise.presentation.overview.units import TargetUnits, choose_decimals, format_rounded, format_share


def compute_overview(fit):
    return compute_fit_overview(FitEffects(fit), None)


def simulate_table(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.standard_normal((row_count, 4)), columns=list("abce")), rng


def test_drivers_are_ranked_by_effect_size_and_not_by_significance():
    data, _ = simulate_table()
    data = data.assign(b=data.a + 0.1 * data.b)  # collinear, so a and b have small t statistics
    fit = lw.ols("y ~ a + b + c", data.assign(y=6 * data.a + 4 * data.b + 2 * data.c + data.e))
    assert fit.coef["c"] / fit.se["c"] > fit.coef["a"] / fit.se["a"]
    drivers = compute_overview(fit).drivers
    assert drivers.names == ["a", "b", "c"]
    assert [driver.importance for driver in drivers.main] == pytest.approx([6, 4, 2], rel=0.2)


@pytest.mark.parametrize("row_count", [500, 150_000])
def test_a_contrast_is_the_average_change_in_prediction_over_a_step_inside_the_data(row_count):
    data, rng = simulate_table(row_count)
    data = data.assign(a=np.exp(data.a), y=rng.random(row_count) < 1 / (1 + np.exp(data.b - data.a)))
    fit = lw.logistic("y ~ log(a) + b", data)
    profile = next(driver.profile for driver in compute_overview(fit).drivers.main if driver.features == ("a",))
    start, end = profile.values[profile.contrast.start], profile.values[profile.contrast.end]
    assert data.a.min() <= start < end <= data.a.max()
    expected = fit.predict(data.assign(a=end)).mean() - fit.predict(data.assign(a=start)).mean()
    assert profile.contrast.estimate == pytest.approx(expected, abs=1e-9 if row_count == 500 else 2e-3)
    assert profile.contrast.observed_end.value == pytest.approx(
        data.y[data.a >= end].mean(), abs=1e-9 if row_count == 500 else 0.01
    )


def test_small_levels_are_not_disclosed():
    data, _ = simulate_table(66)
    levels = np.repeat(["large", "other", "small", "single"], [30, 30, 5, 1])
    fit = lw.ols("y ~ g", data.assign(g=levels, y=data.e + 3 * (levels == "large") + 50 * (levels == "single")))
    (driver,) = compute_overview(fit).drivers.main
    assert set(driver.profile.values) == {"large", "other", "small"}
    assert {level: mean.row_count for level, mean in driver.profile.observed} == {"large": 30, "other": 30}


def test_near_duplicates_are_varied_jointly():
    data, _ = simulate_table()
    data = data.assign(b=10 * data.a + 0.01 * data.b, y=2 * data.a + data.e).drop(columns="e")
    (driver,) = lw.analyze(data, "y").overview.drivers.main
    profile, contrast = driver.profile, driver.profile.contrast
    step = (profile.values[contrast.end] - profile.values[contrast.start]) / {"a": 1, "b": 10}[driver.features[0]]
    assert contrast.estimate / step == pytest.approx(2, rel=0.15)


def test_only_target_leakage_or_no_predictive_skill_raises_an_alert():
    data, _ = simulate_table(200)
    tables = {
        "alert_no_skill": data.rename(columns={"e": "y"}),
        "alert_leak": data.assign(y=data.a + 1e-3 * data.e).drop(columns="e"),
        None: data.assign(y=np.exp(data.a + 0.5 * data.e)).drop(columns="e"),
    }
    for code, table in tables.items():
        overview = lw.analyze(table, "y").overview
        assert [alert.code for alert in overview.alerts] == ([code] if code else [])
        assert overview.drivers.names == ([] if code else ["a"])


def test_a_column_of_numbers_and_words_that_is_left_out_has_a_caution():
    data, _ = simulate_table(200)
    data = data.assign(y=data.a + data.b + data.e, b=data.b.round(2).astype(object).mask(data.b > 1.5, ">1.5"))
    caution, *_ = lw.analyze(data.drop(columns="e"), "y").overview.cautions
    assert (caution.code, caution.parameters["columns"]) == ("caution_unparsed_numbers", ("b",))


def test_a_level_beside_a_far_larger_effect_is_not_rounded_to_zero():
    units = TargetUnits("sales", "sales", is_share=False)
    assert [units.format_value(value, -4) for value in (134_000, 4_260, 0.2)] == ["130,000", "4,300", "0"]


def test_a_difference_in_differences_is_not_averaged_with_its_absorbed_main_effects():
    rng, (firms, years) = np.random.default_rng(0), np.divmod(np.arange(240), 8)
    data = pd.DataFrame({"firm": firms, "year": years, "treated": 1 * (firms < 15), "post": 1 * (years > 3)})
    data["x"] = rng.normal(size=240)
    data["y"] = 2 * data.treated * data.post + data.x + rng.normal(size=240)
    fit = lw.ols("y ~ treated:post + x:C(year) | firm + year", data)
    drivers = compute_overview(fit).drivers
    assert "x" in drivers.names
    assert "treated" in drivers.without_contrast
    assert [sentence.feature for sentence in lw.explain(fit).averages] == ["x"]


def test_gains_and_thresholds_match_a_count():
    probabilities = np.repeat([0.8, 0.4, 0.04], [20, 30, 50])
    y = np.concatenate([np.arange(20) < 16, np.arange(30) < 12, np.arange(50) < 2]).astype(int)
    gains = ClassPerformance.from_probabilities(y, np.column_stack([1 - probabilities, probabilities]), None).gains
    assert [gains.get_recall(0.2), gains.get_lift(0.5)] == pytest.approx([16 / 30, 28 / 30 / 0.5])
    scores = [(score.flagged_share, score.precision, score.recall) for score in gains.thresholds]
    assert scores == [pytest.approx((0.5, 28 / 50, 28 / 30)), pytest.approx((0.2, 16 / 20, 16 / 30))]


def test_the_gains_of_an_analysis_are_those_of_held_out_rows():
    data, rng = simulate_table()
    analysis = lw.analyze(data.assign(y=rng.random(len(data)) < 1 / (1 + np.exp(data.a))), "y")
    assert analysis.overview.performance.row_count == analysis.held_out.rows < len(data)
    assert analysis.overview.performance.accuracy == pytest.approx(analysis.held_out.recommended.share.value)


def test_absorbed_effects_of_a_balanced_panel_are_the_group_means():
    sleep = load_dataset("lme4", "sleepstudy")
    profile = compute_overview(lw.ols("Reaction ~ Days | Subject", sleep)).groups.profile
    means = sleep.groupby("Subject").Reaction.mean().sort_values()
    assert sorted(profile.means[0]) == pytest.approx([*means[:4], *means[-4:]])


@pytest.mark.parametrize(
    ("value", "margin", "expected"),
    [(72_345, 6_800, "72,000"), (72_345, 3, "72,300"), (1.44, 1.2, "1.4"), (0.012345, 0.0004, "0.0123")],
)
def test_rounding_follows_the_interval(value, margin, expected):
    assert format_rounded(value, choose_decimals(value, margin)) == expected


def test_a_proportion_is_never_rounded_to_0_or_100_percent():
    assert [format_share(x) for x in (0, 1e-5, 0.004, 0.996, 1)] == ["0%", "under 0.1%", "0.4%", "99.6%", "100%"]


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e3, 1e3), st.floats(1e-3, 1e3), st.integers(-20, 20))
def test_an_axis_has_distinct_labels_at_any_scale(low, span, exponent):
    ticks = Axis.from_values(np.array([low, low + span]) * 10.0**exponent, "number").ticks
    assert 2 <= len({tick.label for tick in ticks}) == len(ticks) <= 6


def test_a_series_is_split_into_its_trend_and_seasons_and_has_a_forecast():
    dates = pd.date_range("2020-01-01", "2023-12-31")

    def compute_mean(days):
        cycle = 10 * np.cos(2 * np.pi * (days.day_of_year - 15) / 365.25)
        return np.asarray(100 + cycle - 30 * (days.day_of_week == 6) + 0.01 * (days - dates[0]).days)

    noise = np.random.default_rng(0).standard_normal(len(dates))
    overview = lw.analyze(pd.DataFrame({"date": dates, "y": compute_mean(dates) + noise}), "y").overview
    sizes = {driver.component: abs(driver.profile.contrast.estimate) for driver in overview.drivers.main}
    assert sizes == pytest.approx({"weekly": 30, "yearly": 20, "trend": 11}, rel=0.15)
    future = pd.to_datetime(overview.forecast.times, unit="D")
    assert future[0] == pd.Timestamp("2024-01-01")
    assert overview.forecast.intervals[0] == pytest.approx(compute_mean(future), abs=3)


def test_a_weakly_instrumented_feature_is_untested():
    data, _ = simulate_table()
    drivers = compute_overview(lw.ols("y ~ c | a ~ b", data.assign(y=data.a + data.c + 0.01 * data.e))).drivers
    assert (drivers.names, drivers.untested) == (["c"], ("a",))


def test_insignificant_group_effects_are_omitted():
    data, _ = simulate_table()
    data = data.assign(g=np.arange(len(data)) % 20, y=data.a + data.e)
    assert compute_overview(lw.mixed("y ~ a + (1 | g)", data)).groups is None
    assert compute_overview(lw.mixed("y ~ a + (1 | g)", data.assign(y=data.y + data.g))).groups.level_count == 20


@pytest.mark.parametrize("options", [{}, {"se": "HC3"}, {"weights": "w"}])
@pytest.mark.parametrize("response", ["log(y)", "log1p(y)", "sqrt(y)"])
def test_errors_and_group_means_after_a_transform_are_those_of_predict(response, options):
    data, rng = simulate_table()
    data = data.assign(g=rng.choice(list("pqrs"), len(data)), w=rng.uniform(1, 2, len(data)))
    data = data.assign(y=np.exp(3 + 0.3 * data.a + (data.g == "p") + data.e))
    fit, weights = lw.ols(f"{response} ~ a | g", data, **options), data.w if "weights" in options else None
    overview = compute_overview(fit)
    expected_error = np.average(np.abs(data.y - fit.predict(data)), weights=weights)
    assert overview.performance.absolute_error == pytest.approx(expected_error)
    if not options:
        profile = overview.groups.profile
        assert profile.means[0] == pytest.approx([fit.predict(data.assign(g=g)).mean() for g in profile.values])


def test_the_ends_of_a_profile_are_rounded_inwards():
    for seed in range(10):
        data, _ = simulate_table(seed=seed)
        [driver] = compute_overview(lw.ols("y ~ a", data.assign(y=data.a + data.e))).drivers.main
        assert all(value == round(value, 4) for value in driver.profile.values)


def test_untested_features_are_not_reported_as_without_effect():
    *features, noise = np.random.default_rng(0).standard_normal((41, 30))
    overview = lw.analyze({f"v{k}": v for k, v in enumerate(features)} | {"y": 3 * features[0] + noise}, "y").overview
    assert len(overview.drivers.untested) == 40
    tested = replace(overview, drivers=Drivers(not_significant=overview.drivers.untested))
    assert format_no_drivers(overview) != format_no_drivers(tested)
