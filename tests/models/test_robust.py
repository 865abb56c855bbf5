"""Quantile and MM regression against R, a linear program, invariants and simulations with a known truth."""

import json
from functools import partial
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from helpers import approx, capture_cli_output, get_values, load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

import leastwise as lw
from leastwise.presentation.labels import format_quantile

EXPECTED = json.loads((Path(__file__).parent / "reference" / "robust.json").read_text())
BOSTON = "medv ~ crim + rm + lstat + ptratio"
both_models = pytest.mark.parametrize(
    "model", [partial(lw.fit_quantile, quantile=0.75), lw.fit_robust], ids=["quantile", "robust"]
)


def simulate_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x, z, codes = rng.uniform(0, 2, row_count), rng.standard_normal(row_count), np.arange(row_count) % 12
    y = 1 + 2 * x + codes % 3 + (0.5 + x) * rng.standard_t(3, row_count)
    return pl.DataFrame({"x": x, "z": z, "y": y, "g": [f"g{code:02}" for code in codes], "w": 1 + codes % 5})


def get_codes(fit):
    return {notice.code for notice in fit.notices}


def assert_optimal(x, y, quantile, weights):
    """Compare the loss with the optimum of the dual linear program."""
    residuals = y - lw.fit_quantile(x, y, quantile, weights=weights).predict(x)
    design = sparse.csr_array(np.column_stack([np.ones(len(y)), x]).T)
    bounds = np.column_stack([(quantile - 1) * weights, quantile * weights])
    optimum = -linprog(-y, A_eq=design, b_eq=np.zeros(design.shape[0]), bounds=bounds).fun
    assert weights @ (residuals * (quantile - (residuals < 0))) == approx(optimum, rel=1e-10, abs=1e-9)


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.9])
def test_quantile_coefficients_equal_those_of_quantreg(quantile):
    fit = lw.fit_quantile(BOSTON, load_dataset("MASS", "Boston"), quantile)
    assert get_values(fit.coef) == approx(EXPECTED[f"boston-{quantile}"])


def test_weighted_and_integer_quantile_fits_equal_those_of_quantreg():
    weighted = lw.fit_quantile(BOSTON, load_dataset("MASS", "Boston"), 0.75, weights="dis")
    assert get_values(weighted.coef) == approx(EXPECTED["boston-weighted"])
    fit = lw.fit_quantile("stack.loss ~ .", load_dataset("datasets", "stackloss"))
    assert get_values(fit.coef) == approx(EXPECTED["stackloss-0.5"])


@pytest.mark.parametrize(
    ("name", "formula", "dataset"),
    [
        ("stackloss", "stack.loss ~ .", ("datasets", "stackloss")),
        ("salinity", "Y ~ .", ("robustbase", "salinity")),
        ("wood", "y ~ .", ("robustbase", "wood")),
        ("iris", "Sepal.Length ~ Petal.Length + Species", ("datasets", "iris")),
        ("boston", BOSTON, ("MASS", "Boston")),
    ],
)
def test_mm_coefficients_and_scale_equal_those_of_robustbase(name, formula, dataset):
    fit = lw.fit_robust(formula, load_dataset(*dataset))
    assert [*fit.coef.values(), fit.stats["sigma"]] == approx(EXPECTED[f"mm-{name}"], rel=1e-5)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10_000),
    row_count=st.integers(6, 60),
    value_count=st.sampled_from([2, 4, 1000]),
    quantile=st.sampled_from([0.001, 0.25, 0.5, 0.9]),
)
def test_small_tied_problems_reach_the_optimum(seed, row_count, value_count, quantile):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, value_count, (row_count, 4)).astype(float)
    assert_optimal(values[:, :3], values[:, 3], quantile, rng.integers(1, 3, row_count).astype(float))


@pytest.mark.parametrize("quantile", [0.5, 0.999])
@pytest.mark.parametrize("kind", ["continuous", "counts", "rare", "mostly_zero"])
def test_preprocessing_reaches_the_optimum(kind, quantile):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((5000, 3))
    y = x[:, 0] + np.exp(x[:, 1]) * rng.standard_cauchy(len(x))
    y = {"counts": rng.poisson(2, len(x)) * 1.0, "mostly_zero": y * (rng.random(len(x)) < 0.3)}.get(kind, y)
    if kind == "rare":
        x[:, 2] = np.arange(len(x)) < 2
    assert_optimal(x, y, quantile, rng.uniform(0.5, 2, len(x)))


def test_of_several_optima_the_lowest_is_returned():
    data = pl.DataFrame({"g": [*"aaaabbbb"], "y": [1.0, 2, 3, 4, 10, 20, 30, 40]})
    for seed in range(4):
        fit = lw.fit_quantile("y ~ g", data.sample(fraction=1, shuffle=True, seed=seed))
        assert fit.predict({"g": ["a", "b"]}) == approx([2, 20])
        assert "quantile_not_unique" in get_codes(fit)
    assert "quantile_not_unique" not in get_codes(lw.fit_quantile("y ~ g", data, 0.6))


@both_models
@pytest.mark.parametrize("row_count", [96, 4800])
def test_row_order_units_and_storage_do_not_matter(model, row_count, tmp_path):
    data = simulate_table(row_count)
    fit = model("y ~ x + z + g", data)
    other = data.with_columns(x=pl.col("x") * 1e4 + 1e6, z=pl.col("z") * 1e-5, y=pl.col("y") * 1e3 - 5e4)
    other.sample(fraction=1, shuffle=True, seed=1).write_parquet(tmp_path / "rows.parquet", row_group_size=700)
    refit = model("y ~ x + z + g", lw.scan(tmp_path / "rows.parquet"))
    assert (refit.predict(other) + 5e4) / 1e3 == approx(fit.predict(data), abs=1e-7)
    assert refit.se["x"] * 10 == approx(fit.se["x"], rel=1e-6)


def test_errors_for_a_discrete_response_do_not_depend_on_order_or_units():
    data = simulate_table(120).with_columns(pl.col("x", "y").round())
    refit = lw.fit_quantile("y ~ x", data.reverse().with_columns(x=pl.col("x") * 37 + 1000, y=pl.col("y") / 10 + 3))
    assert refit.se["x"] * 370 == approx(lw.fit_quantile("y ~ x", data).se["x"], rel=1e-5)
    assert "quantile_ties" in get_codes(refit)


def test_dask_gives_the_in_memory_fit():
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    workers = LocalCluster(n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", **options)
    data = simulate_table(5000).to_pandas()
    with workers, Client(workers, set_as_default=False) as client, dask.config.set(scheduler=client):
        for model in (lw.fit_quantile, lw.fit_robust):
            fit, expected = model("y ~ x + g", dd.from_pandas(data, npartitions=3)), model("y ~ x + g", data)
            assert get_values(fit.coef) == approx(get_values(expected.coef), rel=1e-7)
            assert get_values(fit.se) == approx(get_values(expected.se), rel=1e-6)


@both_models
def test_frequency_weights_are_repeated_rows(model):
    data = simulate_table(150)
    weighted = model("y ~ x + z", data, weights="w", weight_type="frequency")
    repeated = model("y ~ x + z", data[np.repeat(np.arange(150), data["w"])])
    assert get_values(weighted.coef) == approx(get_values(repeated.coef), rel=1e-7)
    assert get_values(weighted.se) == approx(get_values(repeated.se), rel=1e-6)


@both_models
def test_the_scale_of_sampling_weights_does_not_matter(model):
    data = simulate_table(150)
    first, second = (model("y ~ x + z", data, weights=data["w"] * scale) for scale in (1e-3, 1e4))
    assert get_values(first.coef) == approx(get_values(second.coef), rel=1e-7)
    assert get_values(first.se) == approx(get_values(second.se), rel=1e-6)


@pytest.mark.parametrize("weight", [1e6, 1e8, 1e11])
@pytest.mark.parametrize("row_count", [300, 5000])
def test_a_row_of_dominant_weight_passes_its_error_to_a_quantile_fit(row_count, weight):
    """The fit passes through that row, so its prediction there varies at least as much as one response."""
    x, errors = np.random.default_rng(6).standard_normal((2, row_count))
    data = pl.DataFrame({"x": x, "y": x + errors, "w": np.where(np.arange(row_count) == 7, weight, 1)})
    fit, reversed_fit = (lw.fit_quantile("y ~ x", rows, weights="w") for rows in (data, data.reverse()))
    assert 1 < np.dot([1, x[7]], fit.get_covariance() @ [1, x[7]]) ** 0.5 < 2.5
    assert get_values(reversed_fit.se) == approx(get_values(fit.se), rel=1e-6)
    with pytest.raises(lw.LeastwiseError, match="half of the total row weight"):
        lw.fit_robust("y ~ x", data, weights="w")


@pytest.mark.parametrize("distance", [1e3, 1e5, 1e7])
def test_a_row_of_dominant_leverage_passes_its_error_to_a_quantile_slope(distance):
    x, errors = np.random.default_rng(6).standard_normal((2, 300))
    x[0] = distance
    fit, rescaled = (lw.fit_quantile(x[:, None], (x + errors) * scale) for scale in (1, 7))
    assert 1 < fit.se["x1"] * distance < 2.5
    assert rescaled.se["x1"] == approx(7 * fit.se["x1"], rel=1e-5)


def test_an_exact_fit_that_leaves_a_level_free_is_reported():
    data = {"g": [*"aaaaaaaaaabbb"], "x": np.arange(13), "y": [0.0] * 10 + [1, 2, 4]}
    assert "robust_not_unique" in get_codes(lw.fit_robust("y ~ x + g", data))


@both_models
def test_aliased_columns_and_singleton_levels_have_no_standard_error(model):
    data = simulate_table(200).with_columns(twice=2 * pl.col("x"), single=pl.int_range(200) == 7)
    fit = model("y ~ x + twice + single", data)
    assert np.isnan(get_values(fit.se)).tolist() == [False, False, True, True]
    assert fit.predict(data)[7] == approx(data["y"][7])


@pytest.mark.parametrize("distance", [10, 1e12])
@pytest.mark.parametrize("row_count", [200, 6000])
def test_mm_resists_a_large_cluster_of_leverage_points(row_count, distance):
    rng = np.random.default_rng(2)
    x = rng.standard_normal((row_count, 3))
    y, is_outlier = x.sum(axis=1) + 0.2 * rng.standard_normal(row_count), np.arange(row_count) % 5 < 2
    x[is_outlier, 0] += distance
    y[is_outlier] = -10 * distance * rng.uniform(1, 2, is_outlier.sum())
    fit = lw.fit_robust(x, y)
    assert get_values(fit.coef) == approx([0, 1, 1, 1], abs=0.08)
    assert np.array_equal(fit.rows()["robustness_weight"].to_numpy() == 0, is_outlier)


@pytest.mark.parametrize("seed", range(3))
def test_mm_finds_the_slope_that_shifted_features_would_hide(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((200, 2))
    y = x.sum(axis=1) + 0.3 * rng.standard_normal(200)
    x[:80, 0] += 1000
    assert get_values(lw.fit_robust(x, y).coef) == approx([0, 1, 1], abs=0.1)


def test_mm_resists_leverage_points_when_every_subset_has_one():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 30))
    y = 4 * x.sum(axis=1) + rng.standard_normal(400)
    x[:80, 0] += 10
    assert lw.fit_robust(x, y).coef["x1"] == approx(4, abs=0.3)


def test_mm_resists_outliers_in_each_of_many_levels():
    rng = np.random.default_rng(3)
    codes, x = np.arange(1200) % 40, rng.standard_normal(1200)
    mean = x + 10 * np.sin(codes)
    data = {"x": x, "g": codes, "y": mean + rng.standard_normal(1200) + 50 * (np.arange(1200) < 360)}
    assert lw.fit_robust("y ~ x + C(g)", data).predict(data) == approx(mean, abs=1)


def test_mm_keeps_every_level_of_a_large_table():
    rng = np.random.default_rng(2)
    codes, x = rng.integers(0, 50, 20_000), rng.standard_normal(20_000)
    data = {"x": x, "g": codes, "y": x + np.sin(codes) + rng.standard_normal(20_000) + rng.standard_t(3, 20_000)}
    assert lw.fit_robust("y ~ x + C(g)", data).predict(data) == approx(x + np.sin(codes), abs=0.4)


@both_models
def test_the_size_of_an_outlier_does_not_matter(model):
    data = simulate_table(3000)
    first, second = (
        model("y ~ x + z", data.with_columns(y=pl.when(pl.int_range(3000) < 5).then(size).otherwise("y")))
        for size in (1e3, 1e12)
    )
    assert get_values(first.coef) == approx(get_values(second.coef), rel=1e-7)


@pytest.mark.parametrize("row_count", [30, 5000])
def test_an_exact_fit_to_most_rows_has_zero_scale(row_count, tmp_path):
    x = np.random.default_rng(4).standard_normal(row_count)
    is_exact = np.arange(row_count) % 3 > 0
    fit = lw.fit_robust("y ~ x", {"x": x, "y": np.where(is_exact, 0.1 + 0.3 * x, 5 + x**2)})
    assert get_values(fit.coef) == approx([0.1, 0.3])
    assert fit.stats["sigma"] == 0
    assert np.isnan(get_values(fit.se)).all()
    assert get_codes(fit) == {"robust_exact_fit"}
    assert np.array_equal(fit.rows()["robustness_weight"].to_numpy(), is_exact)
    fit.save(tmp_path / "model.json")
    assert lw.load(tmp_path / "model.json").predict({"x": [1.0]}) == approx([0.4])


@both_models
@pytest.mark.parametrize("slope", [0, 2])
def test_a_perfect_fit_is_reported(model, slope):
    x = np.arange(20.0)
    fit = model("y ~ x", {"x": x, "y": 3 + slope * x})
    assert get_values(fit.coef) == approx([3, slope], abs=1e-12)
    assert get_codes(fit) & {"perfect_fit", "robust_exact_fit"}
    assert lw.check(fit)["linearity"].verdict == "untestable"


@pytest.mark.parametrize(("model", "variance"), [(lw.fit_quantile, np.pi / 2), (lw.fit_robust, 1 / 0.95)])
def test_standard_errors_approach_the_asymptotic_ones_for_normal_errors(model, variance):
    x, errors = np.random.default_rng(5).standard_normal((2, 60_000))
    assert model(x[:, None], x + errors).se["x1"] == approx((variance / len(x)) ** 0.5, rel=0.06)


@both_models
def test_copies_of_a_row_in_one_cluster_add_no_information(model):
    data = simulate_table(600).with_columns(unit=pl.int_range(600))
    clustered = model("y ~ x", pl.concat([data] * 4), cluster="unit")
    assert clustered.se["x"] == approx(model("y ~ x", data).se["x"], rel=0.15)


@both_models
def test_prediction_intervals_cover_at_both_ends_of_a_feature(model):
    new = simulate_table(20_000, seed=1)
    limits = model("y ~ x + g", simulate_table(2000)).intervals(new, level=0.9)
    is_covered = (limits["low"] < new["y"]) & (new["y"] < limits["high"])
    assert [is_covered.filter(side).mean() for side in (new["x"] < 0.7, new["x"] > 1.3)] == approx([0.9] * 2, abs=0.03)


@both_models
def test_a_log_response_is_transformed_back_without_smearing(model):
    data = simulate_table(200).with_columns(cost=(pl.col("y") / 3).exp(), third=pl.col("y") / 3)
    fit, linear = model("log(cost) ~ x", data), model("third ~ x", data)
    assert fit.predict(data) == approx(np.exp(linear.predict(data)), rel=1e-7)
    for kind in ("confidence", "prediction"):
        assert fit.intervals(data, kind)["high"].to_numpy() == approx(
            np.exp(linear.intervals(data, kind)["high"].to_numpy()), rel=1e-6
        )


@both_models
def test_checks_allow_heavy_tails_and_their_remedies_keep_the_estimator(model):
    data = simulate_table(600)
    assert lw.check(model("y ~ x + g", data)).violated == ()
    data = data.with_columns(y=pl.col("y") + 2 * pl.col("z") ** 2 + 3 * (pl.col("w") % 2))
    fit = model("y ~ x + z", data)
    checks = lw.check(fit, groups="g")
    assert set(checks.violated) == {"linearity", "independence"}
    for name in checks.violated:
        remedy = eval(checks[name].remedy, {"lw": lw, "data": data})
        assert remedy.spec.estimator == fit.spec.estimator
        assert name not in lw.check(remedy, groups="g").violated


def test_check_finds_leverage_points_that_move_a_quantile_fit():
    data = simulate_table(100).with_columns(x=pl.when(pl.int_range(100) < 3).then(50).otherwise("x"))
    assert lw.check(lw.fit_quantile("y ~ x", data))["influence"].verdict == "unclear"
    assert lw.check(lw.fit_robust("y ~ x", data))["influence"].verdict == "ok"


@both_models
def test_the_nested_test_is_the_wald_test_of_the_added_term(model):
    data = simulate_table(300)
    larger = model("y ~ x + z", data)
    assert lw.test(model("y ~ x", data), larger).statistic == approx(larger.terms()["statistic"][2] ** 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"quantile": value}, "quantile") for value in (0, 1, 90, np.nan, "0.5", [0.1, 0.9], True)),
        ({"se": "classical"}, "se"),
        ({"order": "x"}, "HAC"),
        ({"weights": "w", "weight_type": "precision"}, "precision"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.fit_quantile("y ~ x", simulate_table(30), **options)


def test_the_command_line_fits_a_quantile(tmp_path):
    (data := simulate_table(100)).write_csv(path := tmp_path / "rows.csv")
    output = capture_cli_output("fit", path, "y ~ x", "--model", "fit_quantile", "--quantile", 0.9, "--json")
    expected = get_values(lw.fit_quantile("y ~ x", data, 0.9).coef)
    assert [term["estimate"] for term in json.loads(output)["terms"]] == approx(expected)


def test_quantiles_have_ordinal_names():
    names = [format_quantile(value).split()[0] for value in (0.01, 0.02, 0.11, 0.5, 0.93, 0.975)]
    assert names == ["1st", "2nd", "11th", "median", "93rd", "97.5th"]


@both_models
def test_an_offset_is_subtracted_from_the_response_and_added_to_predictions(model):
    data = simulate_table(200).with_columns(difference=pl.col("y") - pl.col("z"))
    fit, expected = model("y ~ x + offset(z)", data), model("difference ~ x", data)
    assert get_values(fit.se) == approx(get_values(expected.se))
    assert fit.intervals(data)["high"].to_numpy() == approx((expected.intervals(data)["high"] + data["z"]).to_numpy())
    assert fit.rows()["residual"].to_numpy() == approx(expected.rows()["residual"].to_numpy(), abs=1e-12)


@both_models
@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ x | g", "y ~ x + (1 | g)"])
def test_smooths_and_group_effects_are_refused(model, formula):
    with pytest.raises(lw.LeastwiseError):
        model(formula, simulate_table(100))


def test_sentences_name_the_quantile():
    fit = lw.fit_quantile("log(cost) ~ x", simulate_table(200).with_columns(cost=(pl.col("y") / 3).exp()), 0.9)
    explanation = lw.explain(fit)
    assert all("90th percentile of cost" in row.text for row in (*explanation.sentences, *explanation.anchors))
    assert "geometric mean" not in str(explanation)


def test_compare_scores_both_models_on_request():
    data = simulate_table(200).with_columns(y=pl.when(pl.int_range(200) % 10 == 0).then(500).otherwise("y"))
    errors = dict(lw.compare("y ~ x", data, ["ols", "median", "robust"]).table().select("model", "mae").rows())
    assert max(errors["median"], errors["robust"]) < 0.7 * errors["ols"]


@pytest.mark.parametrize("options", [{"se": "CR1", "cluster": "g"}, {"se": "HAC"}, {"se": "HAC", "lags": 3}], ids=str)
def test_quantile_errors_include_a_row_of_dominant_weight(options):
    """The fit interpolates that row, so the intercept's SD is the error's, 1. The asymptotic formula gives 1.25."""
    rng = np.random.default_rng(0)
    data = {"x": np.append(0, rng.standard_normal(999)), "y": rng.standard_normal(1000), "g": np.arange(1000) // 5}
    fit = lw.fit_quantile("y ~ x", data, weights=np.append(1e4, np.ones(999)), **options)
    assert 1 < fit.se["Intercept"] < 2
