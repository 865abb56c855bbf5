"""Expected values are from lme4 and lmerTest: `lmer(formula, control = lmerControl(optimizer = "bobyqa"))`."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from helpers import approx, get_values, load_dataset, run_cli
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw

SLOPES = "Reaction ~ Days + (Days | Subject)"


@pytest.fixture(scope="module")
def sleep():
    return load_dataset("lme4", "sleepstudy")


@pytest.fixture(scope="module")
def fit(sleep):
    return lw.mixed(SLOPES, sleep)


# fmt: off
CASES = [  # data, formula, reml, estimates, errors, df, standard deviations, log-likelihood
    ("sleepstudy", SLOPES, True, [251.40510485, 10.46728596], [6.824555776, 1.545788932], [17, 17],
     [24.7404476, 5.9221333, 25.5918159], -871.8141360),
    ("sleepstudy", "Reaction ~ Days + (Days || Subject)", False, [251.40510485, 10.46728596],
     [6.707673972, 1.519314488], [19.348914, 19.348916], [24.1712665, 5.7994085, 25.5561346], -876.0016276),
    ("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)", True, [22.97222222], [0.8085733606], [5.487093],
     [0.84670430, 1.93155833, 0.54992314], -165.4302945),
    ("Pastes", "strength ~ 1 + (1 | batch/cask)", True, [60.05333333], [0.6768700965], [9],
     [1.28736517, 2.90407758, 0.82340754], -123.4953729),
    ("InstEval", "y ~ service + (1 | s) + (1 | d)", True, [3.28113781112, -0.03650091027], [0.0289609424, 0.0295023117],
     [1061.496, 7934.486], [0.33836987, 0.50436131, 1.18319683], -19792.26142),
]
# fmt: on


@pytest.mark.parametrize(("name", "formula", "reml", "estimate", "error", "df", "sd", "log_likelihood"), CASES)
def test_agrees_with_lme4(name, formula, reml, estimate, error, df, sd, log_likelihood):
    fit = lw.mixed(formula, load_dataset("lme4", name).head(12_000), reml=reml, correction=None)
    terms = fit.terms()
    assert list(terms.estimate) == approx(estimate, 1e-5)
    assert list(terms.std_error) == approx(error, 1e-5)
    assert list(terms.df) == approx(df, 1e-4)
    assert list(fit.variance_components().sd) == approx(sd, 1e-5)
    assert fit.stats["log_likelihood"] == approx(log_likelihood)


def test_tables_agree_with_lme4(fit):
    components, effects, rows = fit.variance_components(), fit.random_effects().iloc[[0, 1, 18]], fit.rows().head(3)
    assert list(components.group) == ["Subject", "Subject", "Residual"]
    assert [components.correlation[1], *fit.correlations().correlation] == approx([0.065551] * 2, 1e-4)
    assert list(effects.level + effects.term) == ["308Intercept", "309Intercept", "308Days"]
    assert list(effects.estimate) == approx([2.258565501, -40.398576925, 9.198971904], 1e-5)
    assert list(effects.std_error) == approx([12.070836507, 12.070836507, 2.304836978], 1e-5)
    assert list(rows.leverage) == approx([0.2293029948, 0.1697292490, 0.1268232171], 1e-5)
    assert list(rows.cooks_distance) == approx([0.004963123882, 0.040205948695, 0.226097755929], 1e-5)
    assert (fit.stats["aic"], fit.stats["bic"]) == approx((1755.628272, 1774.786013))
    assert fit.stats["mse"] == approx(np.mean(fit.rows().residual ** 2), 1e-8)


def test_r_squared_and_icc_follow_their_definitions(fit, sleep):
    (intercept, slope, residual), rho = fit.variance_components().sd, fit.correlations().correlation[0]
    between = np.mean(intercept**2 + 2 * rho * intercept * slope * sleep.Days + (slope * sleep.Days) ** 2)
    fixed = np.var(fit.coef["Days"] * sleep.Days, ddof=1)
    total = fixed + between + residual**2
    expected = between / (total - fixed), fixed / total, (fixed + between) / total
    assert (fit.stats["icc"], fit.stats["marginal_r2"], fit.stats["conditional_r2"]) == approx(expected)


def test_anova_agrees_with_lmertest():
    # anova(m, type = 2)
    table = lw.mixed("angle ~ recipe * C(temperature) + (1 | recipe:replicate)", load_dataset("lme4", "cake")).anova()
    assert list(table.statistic) == approx([0.24879, 20.51986, 1.00620], 1e-4)
    assert list(table.df_resid) == approx([42, 210, 210], 1e-5)
    table = lw.mixed("Weight ~ Time * Cu + (Time | Pig)", load_dataset("geepack", "dietox")).anova()
    # Without balance the statistics are car::Anova's; lmerTest takes its type II contrasts from least squares.
    assert list(table.statistic * table.df) == approx([7385.890203973, 2.462268282, 0.398505063], 1e-5)
    assert list(table.df_resid) == approx([69.049085, 69.049476, 69.057269], 1e-4)
    assert table.p_value[2] == approx(0.81981, 1e-4)


def test_likelihood_ratios_are_by_maximum_likelihood(fit, sleep):
    # anova(smaller, larger)
    small = lw.mixed("Reaction ~ 1 + (1 | Subject)", sleep)
    result = lw.test(small, fit)
    assert (result.statistic, result.df) == approx((158.60171, 3), 1e-7)
    result = lw.test(lw.ols("Reaction ~ 1", sleep), small)
    assert (result.statistic, result.df) == approx((50.50789, 1), 1e-6)
    assert lw.test(lw.mixed("Reaction ~ Days + (Days || Subject)", sleep), fit).df == 1
    with pytest.raises(lw.LeastwiseError, match=r"lacks \(1 \| Days\)"):
        lw.test(lw.mixed("Reaction ~ 1 + (1 | Days)", sleep), fit)


@settings(max_examples=15)
@given(st.sampled_from([0, -50, 2020, 1e9]), st.sampled_from([1e-9, 1, 2**20]), st.integers(0, 99))
def test_fit_is_invariant_to_units_origin_and_row_order(shift, scale, seed):
    sleep = load_dataset("lme4", "sleepstudy")
    transformed = sleep.assign(Days=(sleep.Days + shift) * scale, Reaction=sleep.Reaction + 1e7).sample(
        frac=1, random_state=seed
    )
    fit, variant_fit = lw.mixed(SLOPES, sleep), lw.mixed(SLOPES, transformed)
    assert variant_fit.se["Days"] * scale == approx(fit.se["Days"], 1e-5)
    assert variant_fit.terms().df[1] == approx(17, 1e-4)
    assert variant_fit.variance_components().sd[1] * scale == approx(fit.variance_components().sd[1], 1e-5)
    assert list(variant_fit.intervals(transformed.sort_index()).high - 1e7) == approx(
        list(fit.intervals(sleep).high), 1e-5
    )


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_intervals_follow_the_units_of_the_response(fit, sleep, scale):
    variant_fit = lw.mixed(SLOPES, sleep.assign(Reaction=sleep.Reaction * scale))
    for kind in ("prediction", "confidence"):
        assert list(variant_fit.intervals(sleep, kind).low / scale) == approx(
            list(fit.intervals(sleep, kind).low), 1e-8
        )


@pytest.mark.parametrize(("slope", "group_sd"), [(1, 1), (10, 1), (1e6, 1), (1e4, 1e3)])
def test_a_balanced_design_has_the_within_group_variance_at_any_r_squared(slope, group_sd):
    """x varies only within groups, so REML's residual variance is that of the regression with indicators."""
    rng = np.random.default_rng(0)
    g, x, errors = np.arange(300) // 10, np.tile(rng.standard_normal(10), 30), rng.standard_normal(300)
    fit = lw.mixed("y ~ x + (1 | g)", {"g": g, "x": x, "y": slope * x + group_sd * np.sin(g) + errors})
    rss = np.linalg.lstsq(np.column_stack([x, np.eye(30)[g]]), errors)[1][0]
    assert fit.stats["sigma"] == pytest.approx((rss / 269) ** 0.5, rel=1e-6)


def test_a_singular_fit_is_least_squares_with_one_notice():
    data = load_dataset("lme4", "Dyestuff2")
    fit, ols_fit = lw.mixed("Yield ~ 1 + (1 | Batch)", data), lw.ols("Yield ~ 1", data)
    assert fit.terms().iloc[0, 1:].tolist() == approx(ols_fit.terms().iloc[0, 1:].tolist(), 1e-5)
    assert (fit.variance_components().sd[0], fit.stats["icc"], fit.random_effects().estimate.abs().max()) == (0, 0, 0)
    assert [notice.code for notice in fit.notices] == ["singular_fit"]


def test_predictions_add_the_effects_of_the_levels_that_are_known():
    fit = lw.mixed("strength ~ 1 + (1 | batch/cask)", load_dataset("lme4", "Pastes"))
    effect, mean = fit.random_effects().set_index("level").estimate, fit.coef["Intercept"]
    new = {"batch": ["B", "B", "new", None], "cask": ["c", "new", "a", "a"]}
    assert fit.predict(new) == approx([mean + effect["B"] + effect["B:c"], mean + effect["B"], mean, np.nan])
    assert fit.predict(new, population=True) == approx([mean] * 4)
    table = fit.intervals(new)
    assert (np.diff((table.high - table.low)[:3]) > 0).all()
    assert fit.intervals(new, "confidence").high[2] == approx(fit.terms().conf_high[0], 1e-4)


def test_the_population_needs_no_grouping_column(fit):
    assert fit.predict({"Days": [0]}, population=True) == approx([fit.coef["Intercept"]])
    with pytest.raises(lw.LeastwiseError, match="population=True"):
        fit.predict({"Days": [0]})


def compute_coverage(table, truth):
    return (table["low"].to_numpy() < truth) & (truth < table["high"].to_numpy())


def test_intervals_cover_with_few_unequal_groups():
    coverage, g = [], np.repeat(np.arange(8), [2, 3, 4, 5, 6, 8, 10, 14])
    new = {"g": np.arange(16), "x": np.zeros(16), "t": np.arange(16) % 2}  # half of them unseen
    for seed in range(250):
        rng = np.random.default_rng(seed)
        effect, x = rng.standard_normal(16), rng.standard_normal(len(g))
        data = {"g": g, "x": x, "t": g % 2, "y": x + g % 2 + effect[g] + rng.standard_normal(len(g))}
        fit, mean = lw.mixed("y ~ x + t + (1 | g)", data), new["t"] + effect
        terms, outcomes, means = fit.terms(), fit.intervals(new), fit.intervals(new, "confidence")
        outcome = mean + rng.standard_normal(16)
        outcome_coverage = compute_coverage(outcomes, outcome)
        mean_inside = compute_coverage(means, mean)
        coefficient_inside = terms["conf_low"][2] < 1 < terms["conf_high"][2]
        coverage.append(
            [coefficient_inside, outcome_coverage[:8].mean(), outcome_coverage[8:].mean(), mean_inside[:8].mean()]
        )
    assert np.mean(coverage, 0) == approx([0.95] * 4, abs=0.03)


def test_kackar_harville_restores_coverage_with_random_slopes():
    coverage, g = [], np.arange(64) // 8
    for seed in range(300):
        rng = np.random.default_rng(seed)
        (x, noise), (level, slope) = rng.standard_normal((2, 64)), rng.standard_normal((2, 8))
        data = {"g": g, "x": x, "t": g % 2, "y": x + g % 2 + level[g] + 0.7 * slope[g] * x + noise}
        terms = lw.mixed("y ~ x + t + (x | g)", data).terms()
        coverage.append(terms["conf_low"][2] < 1 < terms["conf_high"][2])
    assert 0.92 < np.mean(coverage) < 0.98
    assert lw.mixed("y ~ x + t + (x | g)", data, correction=None).notices[-1].code == "few_levels_for_slopes"


def test_the_correction_changes_nothing_in_a_balanced_design_and_reaches_the_populations_mean(fit, sleep):
    assert get_values(lw.mixed(SLOPES, sleep, correction=None).se) == approx(get_values(fit.se), 1e-8)
    uncorrected, corrected = (
        lw.mixed(SLOPES, sleep.sample(70, random_state=0), correction=c) for c in (None, "kackar-harville")
    )
    assert (get_values(corrected.se) > 1.001 * get_values(uncorrected.se)).all()
    mean = corrected.intervals({"Days": [0]}, "confidence", population=True)
    assert mean.high[0] - mean.low[0] == approx(corrected.terms().conf_high[0] - corrected.terms().conf_low[0], 1e-4)


def test_after_a_log_predictions_are_means_for_seen_and_unseen_groups():
    rng, g = np.random.default_rng(0), np.arange(60_000) // 3
    effect = rng.normal(0, 0.8, 20_000)
    fit = lw.mixed("log(y) ~ 1 + (1 | g)", {"g": g, "y": np.exp(effect[g] + rng.normal(0, 0.7, len(g)))})
    assert fit.predict({"g": [-1]})[0] == approx(np.exp((0.8**2 + 0.7**2) / 2), 0.02)
    assert fit.predict({"g": np.arange(20_000)}).mean() == approx(np.exp(effect + 0.7**2 / 2).mean(), 0.02)


def test_aliased_columns_and_incomplete_rows_are_dropped(fit, sleep):
    data = sleep.assign(twice=2 * sleep.Days).reindex(range(183))
    variant_fit = lw.mixed("Reaction ~ Days + twice + (Days | Subject)", data)
    assert list(variant_fit.terms().df) == approx([17, 17, np.nan], 1e-4)
    assert (variant_fit.stats["n_dropped"], variant_fit.stats["log_likelihood"]) == approx(
        (3, fit.stats["log_likelihood"])
    )
    assert list(variant_fit.anova().df) == [0, 0]  # neither term is identified given the other


def test_partitioned_stream_matches_the_in_memory_fit(tmp_path):
    data, formula = (
        pl.from_pandas(load_dataset("lme4", "InstEval").head(3000)),
        "y ~ service + (service | s) + (1 | dept)",
    )
    for k, part in enumerate(data.iter_slices(700)):
        part.write_parquet(tmp_path / f"{k}.parquet")
    streamed = lw.mixed(formula, pl.scan_parquet(tmp_path / "*.parquet"))
    assert get_values(streamed.se) == approx(get_values(lw.mixed(formula, data).se), 1e-5)


def test_a_saved_fit_round_trips(tmp_path):
    data = load_dataset("lme4", "Penicillin")
    fit = lw.mixed("log(diameter) ~ 1 + (1 | plate) + (1 | sample)", data)
    fit.save(tmp_path / "model.json")
    for copy in (lw.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        assert list(copy.intervals(data).high) == approx(list(fit.intervals(data).high))
        assert list(copy.random_effects().std_error) == approx(list(fit.random_effects().std_error))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Reaction ~ Days", "random term.*ols"),
        ("Reaction ~ Days + (1 | one)", "same one"),
        ("Reaction ~ Days + (1 | Subject:Days)", "180 effects for 180 rows"),
        ("Reaction ~ Days + (one | Subject)", "^one .*constant.*Subject"),
        ("Reaction ~ Days + (Days + I(2 * Days) | Subject)", r"'I\(2 \* Days\)'.*combination"),
        ("Reaction ~ Days + (1 | Subject/one)", "same groups"),
        ("Reaction ~ C(Subject) + (1 | Subject)", r"\(1 \| Subject\).*estimated"),
        ("Reaction ~ Days + (1 | Subject) + (Days | Subject)", r"\(1 \+ Days \| Subject\).*estimated"),
        ("Reaction ~ odd + (odd | Subject)", r"\(1 \+ odd \| Subject\).*estimated"),
        ("Reaction ~ Days + (C(Subject) | Days)", "limit is 16"),
        ("odd ~ Days + (1 | Subject)", "response.*residual variance"),
        ("one ~ Days + (1 | Subject)", "exactly"),
    ],
)
def test_unidentified_models_raise(sleep, formula, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.mixed(formula, sleep.assign(one=1.0, odd=sleep.Subject % 2))


def test_command_line_fits_a_mixed_model(sleep, tmp_path):
    sleep.to_csv(tmp_path / "sleep.csv", index=False)
    process = run_cli("fit", tmp_path / "sleep.csv", SLOPES, "--model", "mixed", "--no-reml", "--json")
    assert json.loads(process.stdout)["stats"]["log_likelihood"] == approx(-875.96967, 1e-8)
