"""The default standard errors and corrections, through the public functions."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import approx, get_values, load_dataset
from scipy import stats
from scipy.special import expit

import leastwise as lw
from leastwise.inference import heteroscedastic, robust_comparison
from leastwise.io import scanning
from leastwise.models.core.robust_view import prefer_robust_errors


def list_codes(fit):
    return [notice.code for notice in fit.notices]


def simulate_line(row_count=400, *, is_heteroscedastic=False, seed=0):
    rng = np.random.default_rng(seed)
    x, noise = rng.standard_normal((2, row_count))
    y = x + noise * (np.abs(x) if is_heteroscedastic else 1)
    return pl.DataFrame({"x": x, "y": y, "w": rng.lognormal(0, 1, row_count), "count": rng.integers(1, 5, row_count)})


def compute_coverage(intervals, y):
    return np.mean((intervals["low"].to_numpy() < y) & (y < intervals["high"].to_numpy()))


def test_weights_get_hc2_errors_unless_they_are_precisions():
    data = simulate_line()
    sqrt_weights = data["w"].sqrt().to_numpy()
    peer = sm.OLS(data["y"].to_numpy() * sqrt_weights, sm.add_constant(data["x"].to_numpy()) * sqrt_weights[:, None])
    assert get_values(lw.ols("y ~ x", data, weights="w").se) == approx(peer.fit(cov_type="HC2").bse)
    assert get_values(lw.ols("y ~ x", data, weights="w", weight_type="precision").se) == approx(peer.fit().bse)


@pytest.mark.parametrize("formula", ["y ~ x", "log(y + 10) ~ x"])
@pytest.mark.parametrize("options", [{}, {"se": "HC0"}, {"se": "HC3"}, {"cluster": "g"}], ids=str)
def test_frequency_weights_equal_repeated_rows(formula, options):
    data = simulate_line(90).with_columns(g=pl.int_range(90) % 9)
    repeated_rows = data[np.repeat(np.arange(90), data["count"])]
    options = {"spread": "1", **options} if options else {}
    weighted = lw.ols(formula, data, weights="count", weight_type="frequency", **options)
    repeated = lw.ols(formula, repeated_rows, **options)
    assert weighted.terms().drop("term").to_numpy() == approx(repeated.terms().drop("term").to_numpy(), 1e-7)
    for name in ("n", "sigma", "adjusted_r2", "bic", "f_statistic"):
        assert weighted.stats[name] == approx(repeated.stats[name], 1e-7), name
    new = {"x": [-1.0, 2.0]}
    for name in ("estimate", "low", "high"):
        assert list(weighted.intervals(new)[name]) == approx(list(repeated.intervals(new)[name]), 1e-7)
    first_copies = np.cumsum(data["count"]) - data["count"].to_numpy()
    assert weighted.rows().drop("row").to_numpy() == approx(repeated.rows().drop("row")[first_copies].to_numpy(), 1e-7)


def test_a_fractional_frequency_is_refused_by_row():
    with pytest.raises(lw.LeastwiseError, match="row 0"):
        lw.ols("y ~ x", simulate_line(), weights="w", weight_type="frequency")


@pytest.mark.parametrize("model", [lw.ols, lambda *data, weights: lw.ridge(*data, weights=weights, alpha=1)])
def test_prediction_intervals_cover_rows_of_any_sampling_weight(model):
    fit, new = model("y ~ x", simulate_line(2000), weights="w"), simulate_line(20_000, seed=1)
    for rows in (new.filter(pl.col("w") > 3), new.filter(pl.col("w") < 0.3)):
        assert 0.92 < compute_coverage(fit.intervals(rows), rows["y"].to_numpy()) < 0.98


def test_prediction_intervals_follow_weights_that_are_precisions():
    data, new = (
        table.with_columns(y=pl.col("x") + (pl.col("y") - pl.col("x")) / pl.col("w").sqrt())
        for table in (simulate_line(2000), simulate_line(20_000, seed=1))
    )
    fit = lw.ols("y ~ x", data, weights="w")
    for rows in (new.filter(pl.col("w") > 3), new.filter(pl.col("w") < 0.3)):
        assert 0.92 < compute_coverage(fit.intervals(rows), rows["y"].to_numpy()) < 0.98
    with pytest.raises(lw.LeastwiseError, match="weights"):
        fit.intervals(new.drop("w"))


def test_fit_is_invariant_to_the_scale_of_sampling_weights():
    data = simulate_line()
    first, second = (lw.ols("y ~ x", data, weights=data["w"] * scale, weight_type="sampling") for scale in (1, 1e4))
    assert (first.stats["sigma"], *get_values(first.se)) == approx((second.stats["sigma"], *get_values(second.se)))
    assert lw.check(first)["normality"].verdict == "ok"


def test_logistic_reads_integer_weights_as_frequencies_and_others_as_sampling_weights():
    data = simulate_line().with_columns(b=pl.col("y") > 0)
    repeated = lw.logistic("b ~ x", data[np.repeat(np.arange(len(data)), data["count"])])
    weighted_fit = lw.logistic("b ~ x", data, weights="count")
    assert (weighted_fit.stats["bic"], *get_values(weighted_fit.se)) == approx(
        (repeated.stats["bic"], *get_values(repeated.se)), 1e-7
    )
    assert "weights_read_as_frequencies" in list_codes(weighted_fit)
    first, second = (lw.logistic("b ~ x", data, weights=data["w"] * scale) for scale in (1, 1e4))
    assert get_values(first.se) == approx(get_values(second.se), 1e-7)


def test_summaries_show_robust_errors_first_where_they_differ(tmp_path):
    data = simulate_line(is_heteroscedastic=True)
    fit, peer = lw.ols("y ~ x", data), sm.OLS(data["y"].to_numpy(), sm.add_constant(data["x"].to_numpy()))
    robust_error = peer.fit(cov_type="HC2").bse[1]
    assert get_values(fit.se) == approx(peer.fit().bse)
    fit.save(tmp_path / "model.json")
    for model in (fit, lw.load(tmp_path / "model.json")):
        assert prefer_robust_errors(model).se["x"] == approx(robust_error)
        (sentence,) = lw.explain(model).sentences
        assert (sentence.high - sentence.low) / 2 == approx(1.98 * robust_error, 0.01)
    lw.report(fit, tmp_path / "report.html")
    assert f"{robust_error:.4g}" in str(fit)
    assert f"{robust_error:.4g}" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert lw.ols("y ~ x", data, se="classical").robust_estimate is None
    assert lw.ols("y ~ x", simulate_line()).robust_estimate is None


@pytest.mark.parametrize("is_heteroscedastic", [False, True])
def test_a_long_stream_takes_a_second_pass_only_if_its_errors_may_differ(tmp_path, monkeypatch, is_heteroscedastic):
    monkeypatch.setattr(robust_comparison, "_SCREEN_ROWS", 5000)
    monkeypatch.setattr(scanning, "STREAM_ABOVE_BYTES", 0)
    simulate_line(20_000, is_heteroscedastic=is_heteroscedastic).write_parquet(tmp_path / "data.parquet")
    fit = lw.ols("y ~ x", source := lw.scan(tmp_path / "data.parquet"))
    assert (fit.robust_estimate is not None) == is_heteroscedastic
    assert (source._pass_count > 1) == is_heteroscedastic


def test_the_sample_of_a_stream_includes_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(robust_comparison, "_SCREEN_ROWS", 5000)
    monkeypatch.setattr(scanning, "STREAM_ABOVE_BYTES", 0)
    for index in range(4):
        simulate_line(10_000, is_heteroscedastic=index > 0, seed=index).write_parquet(tmp_path / f"{index}.parquet")
    assert lw.ols("y ~ x", lw.scan(tmp_path / "*.parquet")).robust_estimate is not None


@pytest.mark.parametrize(("row_count", "width", "is_applied"), [(80, 10, True), (80, 9, False), (400, 10, False)])
def test_firth_is_the_default_with_few_events_for_many_coefficients(row_count, width, is_applied):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((row_count, width))
    y = rng.random(row_count) < expit(x[:, 0])
    fit = lw.logistic(x, y)
    assert ("firth_applied" in list_codes(fit)) == is_applied
    assert get_values(fit.coef) == approx(get_values(lw.logistic(x, y, firth=is_applied).coef))
    assert get_values(lw.logistic(x, y, firth=False).coef) == approx(
        sm.Logit(y, sm.add_constant(x)).fit(disp=0).params, 1e-7
    )
    assert 0 < lw.test(lw.logistic(x[:, :2], y), fit).p_value < 1


@pytest.mark.parametrize("formula", ["mpg ~ big + C(cyl)", "mpg ~ C(cyl) + big"])
def test_anova_tests_only_what_is_identified(formula):
    cars = load_dataset("datasets", "mtcars").assign(big=lambda table: table.cyl == 8)
    table = lw.ols(formula, cars).anova().set_index("term")
    assert list(table.df[["big", "C(cyl)"]]) == [0, 1]
    assert np.isnan(table.p_value["big"])
    assert table.p_value["C(cyl)"] == approx(1.1947e-4, 1e-4)  # car::Anova


def test_explain_adjusts_the_comparisons_of_levels():
    rng = np.random.default_rng(0)
    fit = lw.ols("y ~ C(g)", {"g": np.arange(400) % 8, "y": rng.standard_normal(400)}, se="classical")
    for adjust, level in (("sidak", 0.95 ** (1 / 7)), (None, 0.95)):
        margins = [sentence.high - sentence.estimate for sentence in lw.explain(fit, adjust=adjust).sentences]
        assert margins == approx(stats.t.ppf((1 + level) / 2, 392) * get_values(fit.se)[1:])


@pytest.mark.parametrize(("rho", "verdict"), [(0.5, "ok"), (0.97, "violated")])
def test_hac_errors_pass_the_independence_check_only_where_they_cover(rho, verdict):
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 200)) @ np.triu(rho ** np.abs(np.subtract.outer(*[np.arange(200)] * 2)))
    data = {"t": np.arange(200), "x": x, "y": x + noise}
    result = lw.check(lw.ols("y ~ x", data, se="HAC"))["independence"]
    assert result.verdict == verdict
    refit = eval(lw.check(lw.ols("y ~ x", data), order="t")["independence"].remedy, {"lw": lw, "data": data})
    assert refit.covariance_spec.kind == ("HAC" if verdict == "ok" else "ar1")
    assert lw.check(refit)["independence"].verdict == "ok"
    assert lw.analyze(data, "y", order="t").fit.covariance_spec.is_serial


def test_a_coefficient_without_a_standard_error_is_not_drawn_as_significant():
    data = simulate_line().with_columns(g=pl.int_range(400) // 20, treated=pl.int_range(400) < 20)
    fit = lw.ols("y ~ x + treated", data, cluster="g")
    assert np.isnan(fit.se["treated"])
    markers = [line for line in lw.plot.weights(fit).axes[0].lines if line.get_marker() == "o"]
    unfilled_positions = [x for line in markers if line.get_markerfacecolor() == "white" for x in line.get_xdata()]
    assert unfilled_positions == approx([fit.coef["treated"]])


def test_analyze_ends_with_robust_errors():
    assert lw.analyze(simulate_line().select("x", "y"), "y").fit.covariance_spec.kind == "HC3"


@pytest.mark.parametrize("model", [lw.ols, lw.logistic])
def test_large_sample_degrees_of_freedom_are_close_to_the_exact_ones(model, monkeypatch):
    data = simulate_line(6000).with_columns(y=(pl.col("y") > 0).cast(int), g=pl.int_range(6000).clip(0, 39) // 20)
    approximate = model("y ~ x + C(g)", data, weights="w").terms()
    monkeypatch.setattr(heteroscedastic, "_MAX_ROWS_FOR_EXACT_DF", 6000)
    exact = model("y ~ x + C(g)", data, weights="w").terms()
    assert approximate["df"][1] == approx(exact["df"][1], 0.1)
    assert (approximate["df"] <= 1.01 * exact["df"]).all()
    assert (approximate["df"] >= 0.5 * exact["df"]).all()


@pytest.mark.parametrize(("formula", "kind"), [("y ~ x", "CR1"), ("y ~ x + treated", "CR2")])
def test_two_way_errors_are_the_textbook_ones_unless_few_clusters_determine_a_term(formula, kind):
    data = simulate_line(800).with_columns(a=pl.int_range(800) // 20, b=pl.int_range(800) % 20)
    data = data.with_columns(y=pl.col("y") + pl.col("a").sin() + pl.col("b").cos(), treated=pl.col("a") < 3)
    fit = lw.ols(formula, data, cluster=["a", "b"])
    assert fit.covariance_spec.kind == kind
    assert fit.terms().equals(lw.ols(formula, data, cluster=["a", "b"], se=kind).terms())


@pytest.mark.parametrize("formula", ["y ~ x | g", "y ~ 1 | x ~ z"])
def test_hac_sorts_the_rows_of_a_fit_with_absorbed_effects_or_instruments(formula):
    time = pl.int_range(200)
    data = simulate_line(200).with_columns(t=time, g=time % 5, z=pl.col("x") + time.sin())
    expected, shuffled = (lw.ols(formula, rows, se="HAC", order="t") for rows in (data, data.sort("y")))
    assert shuffled.se == approx(expected.se, rel=1e-10)


def test_two_way_errors_cover_with_few_clusters():
    rng, (a, b), hits = np.random.default_rng(0), np.divmod(np.arange(64), 8), []
    for _ in range(300):
        x, y = rng.standard_normal((2, 8))[:, a] + rng.standard_normal((2, 8))[:, b] + rng.standard_normal((2, 64))
        hits.append(lw.ols("y ~ x", {"x": x, "y": y, "a": a, "b": b}, cluster=["a", "b"]).terms()["p_value"][1] > 0.05)
    assert np.mean(hits) > 0.92


def test_weights_that_are_precisions_keep_the_textbook_prediction_interval(tmp_path):
    data = simulate_line(30).with_columns(y=pl.col("x") + (pl.col("y") - pl.col("x")) / pl.col("w").sqrt())
    x, weights = sm.add_constant(data["x"].to_numpy()), data["w"].to_numpy()
    expected = sm.WLS(data["y"].to_numpy(), x, weights).fit().get_prediction(x, weights=weights).conf_int(obs=True)
    (fit := lw.ols("y ~ x", data, weights="w")).save(tmp_path / "model.json")
    for model in (fit, lw.load(tmp_path / "model.json")):
        assert model.intervals(data).select("low", "high").to_numpy() == approx(expected)


def test_importance_keeps_the_errors_of_the_fit():
    fit = lw.ols("y ~ x", simulate_line(is_heteroscedastic=True))
    assert lw.explain(fit).importance()["importance"][0] == approx(fit.terms()["statistic"][1])
