"""Each check's statistics against reference values, its invariances, and degenerate fits."""

import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from helpers import approx, load_dataset, run_cli
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import leastwise as lw
from leastwise.diagnostics.normality import compute_qq_r_squared, compute_shapiro_francia_p_value
from leastwise.models.sample import sample_rows
from leastwise.notices import Notice


def run_check(name, fit, **roles):
    checks = lw.check(fit, only=name, **roles)
    assert list(checks) == [name]
    return checks[name]


def list_codes(check):
    return [finding.code for finding in check.diagnosis.findings]


def simulate_data(seed, rows):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.standard_normal((3, rows))
    group, kind = np.arange(rows) // 8, rng.choice(list("pqr"), rows)
    curve, spread, shared = rng.random(3) < 0.5
    y = a + b + curve * 0.5 * a**2 + noise * np.exp(0.4 * spread * b) + shared * rng.standard_normal(rows)[group]
    return {"y": y, "a": a, "b": np.exp(b / 2), "kind": kind, "g": group, "t": np.arange(rows)}


def test_variance_inflation_factor_matches_car_gvif():
    cars = load_dataset("datasets", "mtcars")
    result = run_check("collinearity", lw.ols("mpg ~ wt + disp + hp + C(cyl)", cars))
    # car::vif(lm(mpg ~ wt + disp + hp + factor(cyl), mtcars))[, 3]^2
    assert result.inflation == approx({"wt": 5.368271159, "disp": 12.900886579, "hp": 3.531254013, "cyl": 2.998835625})
    assert result.verdict == "violated"
    assert result.features == ("disp",)
    assert set(result.partners["disp"]) == {"cyl", "wt"}
    # car::vif(lm(mpg ~ poly(wt, 2) + hp, mtcars))[, 3]^2
    for formula in ("mpg ~ wt + I(wt^2) + hp", "mpg ~ poly(wt, 2) + hp"):
        inflation = run_check("collinearity", lw.ols(formula, cars.assign(wt=cars.wt + 1e4))).inflation
        assert inflation == approx({"wt": 1.350745207, "hp": 1.824512613}, 1e-6)
    # car::vif(glm(am ~ wt + hp, binomial, mtcars))
    assert run_check("collinearity", lw.logistic("am ~ wt + hp", cars)).effect == approx(2.444297195, 1e-6)


def test_variance_inflation_factor_is_invariant_to_origin_and_factor_coding():
    data = simulate_data(0, 300)
    original = run_check("collinearity", lw.ols("y ~ a * b + kind * a", data))
    transformed = run_check(
        "collinearity", lw.ols("y ~ a * b + kind * a", {**data, "a": data["a"] + 500, "b": data["b"] - 90})
    )
    assert original.verdict == "ok"
    assert transformed.inflation == approx(original.inflation, 1e-6)
    with_one, without = (run_check("collinearity", lw.ols(f"y ~ {intercept} + kind + b", data)) for intercept in "10")
    assert without.inflation == approx(with_one.inflation)


def test_aliased_feature_is_named_and_removed():
    data = simulate_data(0, 100)
    data["total"] = data["a"] + 2 * data["b"]
    result = run_check("collinearity", lw.ols("y ~ a + b + total + kind", data))
    assert result.effect == np.inf
    assert result.partners == {"total": ("a", "b")}
    assert result.remedy == 'lw.ols("y ~ a + b + kind", data)'


def test_the_swapped_height_and_weight_in_davis():
    checks = lw.check(lw.ols("weight ~ height", load_dataset("carData", "Davis")))
    result = checks["influence"]
    assert checks.violated[-1] == "influence"
    assert "linearity" not in checks.violated
    assert result.rows[0] == 11
    assert result.cooks_distance[0] == approx(54.51622205)  # cooks.distance(lm(weight ~ height, Davis))[12]
    remaining = load_dataset("carData", "Davis").drop(index=list(result.rows))
    assert result.changes[0].without == approx(np.polyfit(remaining.height, remaining.weight, 1)[0])


def test_one_outlier_has_the_bonferroni_p_value():
    import statsmodels.formula.api as smf

    data = load_dataset("datasets", "anscombe")
    result = run_check("influence", lw.ols("y3 ~ x3", data))
    assert result.rows == (2,)
    assert result.p_value == approx(smf.ols("y3 ~ x3", data).fit().outlier_test().iloc[2, 2], 1e-6)


def test_outliers_do_not_mask_each_other():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(100)
    y = x + rng.standard_normal(100)
    x[:4], y[:4] = 8, -4
    checks = lw.check(lw.ols(x, y))
    assert checks.violated == ("influence",)
    assert sorted(checks["influence"].rows) == [0, 1, 2, 3]


def test_anscombes_quartet_gets_distinct_diagnoses():
    data = load_dataset("datasets", "anscombe")
    checks = [lw.check(lw.ols(f"y{k} ~ x{k}", data)) for k in "1234"]
    assert [result.violated for result in checks] == [(), ("linearity",), ("influence",), ()]
    assert checks[3]["influence"].verdict == "unclear"
    assert checks[3]["influence"].rows == (7,)


def test_remedies_are_ranked_by_the_variance_fraction_that_a_refit_explains():
    rng = np.random.default_rng(0)
    a, b, c, noise = rng.standard_normal((4, 5000))
    data = {"a": a, "b": b, "c": c, "y": a + b + c + a**2 + 0.6 * b * c + noise}
    fits = [lw.ols(f"y ~ a + b + c{more}", data) for more in ("", "+ I(a^2)", "+ I(a^2) + b:c")]
    result, errors = run_check("linearity", fits[0]), np.array([fit.stats["mse"] for fit in fits])
    assert [(r.kind, r.features, r.add) for r in result.repairs] == [
        ("curve", ("a",), "s(a)"),
        ("interaction", ("b", "c"), "b:c"),
    ]
    assert [repair.share for repair in result.repairs] == approx(-np.diff(errors) / errors[0], 0.01)


@pytest.mark.parametrize(
    ("formula", "truth", "remedy"),
    [
        ("y ~ x + z", lambda x, z, e: 3 * np.log(x) + z + e, '"y ~ z + s(x, k=20)"'),
        ("y ~ x + z", lambda x, z, e: np.exp(0.2 * x + 0.5 * z + 0.05 * e), '"log(y) ~ x + z"'),
        ("y ~ 0 + x + z", lambda x, z, e: 9 + x + z + e, '"y ~ x + z"'),
        ("y ~ x + k", lambda x, z, e: x + 2 * (np.round(z).clip(-2, 2) == 1) + e, '"y ~ x + C(k)"'),
    ],
)
def test_simplest_remedy_is_offered(formula, truth, remedy):
    rng = np.random.default_rng(0)
    x, (z, noise) = rng.uniform(0.2, 9, 800), rng.standard_normal((2, 800))
    data = {"x": x, "z": z, "k": np.round(z).clip(-2, 2), "y": truth(x, z, noise)}
    assert run_check("linearity", lw.ols(formula, data)).remedy == f"lw.ols({remedy}, data)"


def test_icc_is_the_anova_estimate_and_the_consequence_is_the_real_ratio():
    data = load_dataset("lme4", "sleepstudy")
    fit = lw.ols("Reaction ~ Days", data)
    result = run_check("independence", fit, groups="Subject")
    f = stats.f_oneway(*np.reshape(fit.rows().residual.to_numpy(), (18, 10))).statistic
    assert result.icc == approx((f - 1) / (f + 9))
    assert result.effect == approx(1 + 9 * result.icc)
    assert result.se_ratio == approx(lw.ols("Reaction ~ Days", data, cluster="Subject").se["Days"] / fit.se["Days"])
    assert run_check("independence", fit).verdict == "untestable"
    with_factor = run_check("independence", lw.ols("Reaction ~ Days + C(Subject)", data), groups="Subject")
    assert with_factor.diagnosis.handled_by.parameters["method"] == "factor"


@pytest.mark.parametrize(("length", "correlation"), [(20_000, 0.5), (20_000, -0.3), (4, 0.0)])
def test_autocorrelation_is_recovered(length, correlation):
    rng = np.random.default_rng(0)
    noise = np.convolve(rng.standard_normal(20_000), correlation ** np.arange(40))[:20_000]
    t, x = np.arange(20_000), rng.standard_normal(20_000)
    shuffled = rng.permutation(20_000)
    fit = lw.ols(x[shuffled], (x + noise)[shuffled])
    result = run_check("independence", fit, order=t[shuffled], groups=(t // length)[shuffled])
    assert result.lag_correlation == approx(correlation, abs=0.025)
    assert result.verdict == ("violated" if correlation else "ok")


def test_clusters_handle_nested_groups_but_not_enclosing_groups():
    rng = np.random.default_rng(0)
    row, x = np.arange(6000), rng.standard_normal(6000)
    data = {"x": x, "room": row // 10, "school": row // 100, "desk": row // 2}
    data["y"] = x + rng.standard_normal(6000) + rng.standard_normal(600)[data["room"]]
    shared = {**data, "y": data["y"] + rng.standard_normal(60)[data["school"]]}
    for fit_model in (lambda d: lw.ols("y ~ x", d, cluster="room"), lambda d: lw.mixed("y ~ x + (1 | room)", d)):
        assert run_check("independence", fit_model(data), groups=data["room"] + 7).handled_by
        assert run_check("independence", fit_model(data), groups="desk").verdict == "ok"
        assert run_check("independence", fit_model(data), groups="school").verdict != "violated"
        assert run_check("independence", fit_model(shared), groups="school").verdict == "violated"


def test_nonlinear_trend_is_not_reported_as_autocorrelation():
    t = np.arange(300.0)
    data = {"t": t, "y": (t / 100) ** 2 + 0.3 * np.random.default_rng(0).standard_normal(300)}
    assert lw.check(lw.ols("y ~ t", data), order="t").violated == ("linearity",)


def test_missing_groups_affect_only_the_independence_check():
    data = simulate_data(1, 400)
    fit = lw.ols("y ~ a + b", data)
    checks = lw.check(fit, groups=np.where(data["t"] < 16, np.nan, data["g"]))
    assert checks.diagnoses.notices == (Notice("missing_groups_or_times", {"row_count": 16}),)
    assert checks["linearity"].effect == lw.check(fit)["linearity"].effect


def test_scale_ratio_is_recovered_and_row_weights_remove_it():
    rng = np.random.default_rng(0)
    x, wide = rng.standard_normal(10_000), rng.random(10_000) < 0.2
    data = {"x": x, "wide": wide, "y": x + np.where(wide, 3, 1) * rng.standard_normal(10_000)}
    fit = lw.ols("y ~ x + wide", data)
    result = run_check("equal_variance", fit)
    assert result.features == ("wide",)
    assert result.effect == approx(3, 0.05)
    assert result.se_ratio == approx(lw.ols("y ~ x + wide", data, se="HC3").se["wide"] / fit.se["wide"])
    assert lw.check(fit).violated == ("equal_variance",)
    assert run_check("equal_variance", lw.ols("y ~ x + wide", data, weights=np.where(wide, 1 / 9, 1))).verdict == "ok"


@pytest.mark.parametrize("rows", [12, 100, 1500])
def test_shapiro_francia_holds_its_level(rows):
    draws = np.random.default_rng(0).standard_normal((2000, rows))
    p_values = np.array([compute_shapiro_francia_p_value(compute_qq_r_squared(draw), rows) for draw in draws])
    assert 0.03 < (p_values < 0.05).mean() < 0.07
    assert compute_qq_r_squared(draws[0]) == approx(stats.probplot(draws[0])[1][2] ** 2, 2e-3)


def test_skewed_positive_errors_suggest_the_logarithm():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(600)
    assert run_check("normality", lw.ols(x, np.exp(0.1 * x + 0.6 * rng.standard_normal(600)))).transform == "log"


def assert_same_results(checks, transformed_checks):
    for name, result in checks.items():
        assert (result.verdict, result.features) == (
            transformed_checks[name].verdict,
            transformed_checks[name].features,
        ), name
        assert [result.effect, result.p_value] == approx(
            [transformed_checks[name].effect, transformed_checks[name].p_value], 1e-4, 1e-7
        ), name


def permute_and_rescale(data, seed):
    rng = np.random.default_rng(seed)
    order, scales = rng.permutation(len(data["y"])), 10 ** rng.uniform(-8, 8, 3) * rng.choice([-1, 1], 3)
    other = {name: values[order] for name, values in data.items()}
    return other | {n: (other[n] + rng.uniform(-1e4, 1e4)) * s for n, s in zip("yab", scales, strict=True)}


@given(st.integers(0, 10_000), st.sampled_from([25, 120, 700]))
def test_checks_are_invariant_to_units_shifts_and_row_order(seed, rows):
    data = simulate_data(seed, rows)
    assert_same_results(
        *(
            lw.check(lw.ols("y ~ a + b + kind", d), groups="g", order="t")
            for d in (data, permute_and_rescale(data, seed))
        )
    )


def test_a_sample_is_stated_and_does_not_depend_on_units_or_order():
    data = simulate_data(3, 90_000)
    checks, transformed_checks = (
        lw.check(lw.ols("y ~ a + b + kind", d), groups="g") for d in (data, permute_and_rescale(data, 0))
    )
    assert checks.diagnoses.notices[0].parameters["row_count"] == 90_000
    assert_same_results(checks, transformed_checks)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_sample_is_unbiased_and_matches_the_fits_rows(is_discrete):
    rng = np.random.default_rng(0)
    x, y = rng.exponential(size=(2, 60_000))
    x, y = (np.round(x), np.round(y)) if is_discrete else (x, y)
    y[::50] = np.nan
    fit = lw.ols("y ~ x", {"x": x, "y": y})
    sample, rows = sample_rows(fit, 4000), fit.rows()
    indices = np.searchsorted(rows["row"].to_numpy(), sample.row_numbers)
    assert 3700 < len(sample) < 4300
    assert sample.get_design_columns([1])[0] == approx(x[sample.row_numbers])
    for name in ("fitted", "residual", "leverage"):
        assert getattr(sample, name) == approx(rows[name].to_numpy()[indices], abs=1e-12)
        assert stats.ks_2samp(getattr(sample, name).round(9), rows[name].to_numpy().round(9)).pvalue > 0.01


def test_a_perfect_fit_has_nothing_to_check():
    x = np.arange(20.0)
    checks = lw.check(lw.ols(x, 2 * x + 1), groups=x // 4)
    assert [name for name, check in checks.items() if check.verdict != "untestable"] == ["collinearity"]


@given(st.integers(0, 10**6), st.integers(3, 40), st.data())
def test_small_and_degenerate_fits_give_valid_json(seed, rows, choices):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(rows)
    data = {"x": x, "k": rng.integers(3, size=rows), "rare": np.arange(rows) == 0, "same": np.ones(rows)}
    data |= {"gap": np.where(x > 0.8, np.nan, rng.random(rows)), "far": rng.standard_cauchy(rows) ** 2}
    data["y"] = choices.draw(st.sampled_from([x**2, np.sign(x), data["k"] + 0.0, x + rng.standard_cauchy(rows)]))
    terms = ["x", "C(k)", "rare", "same", "fill(gap)", "log(far)", "x:far", "x:C(k)", "I(x^2)", "0", "1"]
    formula = "y ~ " + " + ".join(choices.draw(st.lists(st.sampled_from(terms), min_size=1, max_size=4, unique=True)))
    roles = choices.draw(st.sampled_from([{}, {"groups": "k"}, {"order": "k"}, {"groups": "same", "order": "x"}]))
    try:
        fit = lw.ols(formula, data)
    except lw.LeastwiseError:
        return
    checks = lw.check(fit, **roles)
    assert "nan" not in str(checks)
    assert json.loads(json.dumps(checks.to_dict(), allow_nan=False)).keys() == set(checks)


def test_wide_factors_and_sparse_features():
    rng = np.random.default_rng(0)
    level, x = rng.integers(400, size=8000), rng.standard_normal(8000)
    noise = rng.standard_normal(8000)
    for errors, expected in ((noise, ()), (noise * rng.lognormal(0, 0.5, 400)[level], ("equal_variance",))):
        data = {"x": x, "level": level, "y": x + rng.standard_normal(400)[level] + errors}
        assert lw.check(lw.ols("y ~ x + C(level)", data)).violated == expected
    sparse = scipy.sparse.random_array((8000, 250), density=0.05, rng=0, format="csr")
    y = sparse @ rng.standard_normal(250) + noise
    checks = lw.check(lw.ols(sparse, y))
    assert not checks.violated
    assert checks.diagnoses.notices[0].parameters["skipped_count"] == 50
    assert_same_results(checks, lw.check(lw.ols(sparse.toarray(), y)))


def test_check_defers_slow_imports():
    program = """
import sys, numpy as np, leastwise as lw
x = np.random.default_rng(0).standard_normal((500, 3))
lw.check(lw.ols(x[:, :2], np.exp(x.sum(axis=1))), groups=np.arange(500) // 5, order=np.arange(500))
assert not {"scipy.stats", "numba", "pandas"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_check_command(tmp_path):
    load_dataset("lme4", "sleepstudy").to_csv(path := tmp_path / "sleep.csv", index=False)
    command = ("check", path, "Reaction ~ Days", "--groups", "Subject", "--order", "Days")
    default, strict = run_cli(*command), run_cli(*command, "--strict", "--json")
    assert (default.returncode, strict.returncode) == (0, 1)
    assert 'cluster="Subject"' in default.stdout
    assert json.loads(strict.stdout)["independence"]["verdict"] == "violated"
    assert run_cli(*command, "--strict", "--model", "gee").returncode == 0
    assert run_cli(*command, "--groups", "nothing").returncode == 2


@pytest.mark.parametrize("violation", ["none", "skew", "spread"])
def test_skewed_features_have_a_low_false_positive_rate(violation):
    violations = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x, noise = rng.lognormal(size=(300, 6)), rng.standard_normal(300)
        errors = {"none": noise, "skew": np.expm1(0.7 * noise), "spread": noise * x[:, 0] ** 0.5}[violation]
        violations += lw.check(lw.ols(x, x.sum(axis=1) + errors), groups=np.arange(300) // 6).violated
    violated_check = {"skew": "normality", "spread": "equal_variance"}.get(violation)
    assert violated_check is None or violations.count(violated_check) >= 95
    assert all(violations.count(name) <= 6 for name in set(violations) - {violated_check, "influence"})
    assert violation != "none" or len(violations) <= 4


def test_group_effects_are_not_reported_as_nonlinearity():
    violations, group = [], np.arange(480) // 40
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, shared = rng.standard_normal((2, 12))[:, group]
        violations += lw.check(lw.ols(x, x + shared + rng.standard_normal(480)), groups=group).violated
    assert violations.count("independence") >= 57
    assert violations.count("linearity") <= 2


def test_misclassified_high_leverage_row_is_influential():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(200)
    y = rng.logistic(size=200) < 2 * x
    x[5], y[5] = 15, False
    result = run_check("influence", lw.logistic(x, y))
    assert (result.verdict, result.rows) == ("violated", (5,))
    assert result.changes[0].without == approx(lw.logistic(np.delete(x, 5), np.delete(y, 5)).coef["x1"], 1e-6)


def test_power_law_is_not_reported_as_outliers():
    checks = lw.check(lw.ols("brain ~ body", load_dataset("MASS", "mammals")))
    assert checks["influence"].verdict == "unclear"
    assert checks["influence"].remedy == checks["normality"].remedy == 'lw.ols("log(brain) ~ log(body)", data)'
    # Knock Hill's time is a known recording error, which no scale hides.
    assert run_check("influence", lw.ols("time ~ dist + climb", load_dataset("MASS", "hills"))).verdict == "violated"


def test_a_binary_response_is_referred_to_logistic_regression():
    births = load_dataset("MASS", "birthwt")
    assert run_check("normality", lw.ols("low ~ age", births)).remedy == 'lw.logistic("low ~ age", data)'


def test_a_missing_random_slope_is_named():
    sleep = load_dataset("lme4", "sleepstudy")
    fit = lw.mixed("Reaction ~ Days + (1 | Subject)", sleep)
    result = run_check("independence", fit)
    assert result.diagnosis.findings[-1] == Notice("missing_random_slope", {"slope": "Days", "group": "Subject"})
    assert list_codes(run_check("independence", lw.mixed("Reaction ~ Days + (Days | Subject)", sleep))) == ["handled"]
    assert list_codes(run_check("independence", lw.mixed("y ~ a + b + (1 | g)", simulate_data(1, 400)))) == ["handled"]


def test_variance_inflation_of_a_wide_factor_equals_the_ratio_of_determinants():
    rng = np.random.default_rng(0)
    codes, z = rng.permutation(np.arange(1500) % 150), rng.standard_normal(1500)
    x = np.sin(codes) + z / 8 + rng.standard_normal(1500) / 8
    fit = lw.ols("y ~ x + C(g) + z", {"y": rng.standard_normal(1500), "x": x, "z": z, "g": codes})
    correlations = np.corrcoef(np.vstack([x, np.arange(1, 150)[:, None] == codes, z]))

    def compute_gvif(columns):
        others = np.setdiff1d(np.arange(151), columns)
        parts = [np.linalg.slogdet(correlations[np.ix_(part, part)])[1] for part in (columns, others)]
        return np.exp(sum(parts) - np.linalg.slogdet(correlations)[1])

    expected = [compute_gvif(columns) for columns in ([0], np.arange(1, 150), [150])]
    np.testing.assert_allclose(fit.get_variance_inflation()["vif"], expected, rtol=1e-8)
    assert lw.check(fit, only="collinearity").diagnoses.by_name["collinearity"].partners["x"][0] == "g"
