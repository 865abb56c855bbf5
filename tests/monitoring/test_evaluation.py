import json
import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from catalogue import MODELS, build_new_rows, get_fit, simulate_table
from helpers import run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import leastwise as lw


def simulate(row_count, seed):
    rng = np.random.default_rng(seed)
    x, skewed, g = rng.standard_normal(row_count), rng.lognormal(0, 2, row_count), rng.choice(list("abc"), row_count)
    y = x + (g == "a") + rng.standard_normal(row_count)
    count, gaps = rng.poisson(0.3, row_count), np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count))
    return pl.DataFrame({"x": x, "skewed": skewed, "g": g, "count": count, "gaps": gaps, "y": y, "event": y > 0.5})


FORMULA = "y ~ x + log(skewed) + g + count + fill(gaps)"


def get_drifted(evaluation):
    return {drift.feature: set(drift.causes) for drift in evaluation.feature_drifts if drift.causes}


def get_codes(evaluation):
    return {notice.code for notice in evaluation.notices}


def test_numeric_metrics_equal_their_definitions():
    fit, new = lw.ols("log(skewed) ~ x + g", simulate(300, 0)), simulate(500, 1)
    y, predicted, intervals = new["skewed"].to_numpy(), fit.predict(new), fit.intervals(new)
    expected = {
        "n": 500,
        "rmse": metrics.root_mean_squared_error(y, predicted),
        "mae": metrics.mean_absolute_error(y, predicted),
        "r2": metrics.r2_score(y, predicted),
        "interval_coverage": np.mean((intervals["low"].to_numpy() <= y) & (y <= intervals["high"].to_numpy())),
        "mean_error": np.mean(y - predicted),
        "calibration_slope": np.polyfit(predicted, y, 1)[0],
    }
    actual = lw.evaluate_model(fit, new).metrics
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("response", ["event", "g"])
def test_class_metrics_on_the_training_rows_equal_the_fits(response):
    data = simulate(400, 0).with_columns(w=pl.col("count") + 1)
    fit = lw.logistic(f"{response} ~ x + count", data, weights="w", weight_type="frequency")
    evaluation = lw.evaluate_model(fit, data)
    names = evaluation.metrics.keys() & {"auc", "log_loss", "brier", "accuracy"}
    assert len(names) == (4 if response == "event" else 3)
    assert {name: evaluation.metrics[name] for name in names} == pytest.approx(
        {name: fit.stats[name] for name in names}
    )
    assert evaluation.calibration["rows"].sum() == 400


def test_the_psi_of_a_factor_equals_its_formula():
    fit = lw.ols("y ~ g", {"g": ["a"] * 50 + ["b"] * 50, "y": np.arange(100.0) % 7})
    psi = lw.evaluate_model(fit, {"g": ["a"] * 80 + ["b"] * 20}).drift["psi"][0]
    assert psi == pytest.approx(0.3 * np.log(0.8 / 0.5) - 0.3 * np.log(0.2 / 0.5))


@pytest.mark.parametrize(("training_count", "new_count"), [(40, 2000), (300, 3), (300, 25), (2000, 400)])
def test_false_alarms_are_rare_at_any_sample_size(training_count, new_count):
    evaluations = (
        lw.evaluate_model(lw.ols(FORMULA, simulate(training_count, seed)), simulate(new_count, 1000 + seed))
        for seed in range(60)
    )
    assert sum(not evaluation.passed for evaluation in evaluations) <= 3


def test_a_negligible_shift_in_many_rows_is_not_drift():
    new = simulate(100_000, 1).with_columns(pl.col("x", "y") + 0.05)
    assert lw.evaluate_model(lw.ols(FORMULA, simulate(100_000, 0)), new).passed


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (pl.col("x") + 0.6, {"x": {"distribution"}}),
        (pl.col("skewed") * 5, {"skewed": {"distribution"}}),
        (pl.when(pl.col("x") > 1.3).then(50).otherwise("x").alias("x"), {"x": {"out_of_range"}}),
        (pl.col("g").replace("c", "d"), {"g": {"distribution", "unseen"}}),
        (pl.lit(None, pl.Float64).alias("gaps"), {"gaps": {"missing"}}),
        (pl.lit(None, pl.String).alias("g"), {"g": {"missing"}}),
    ],
)
def test_only_the_changed_feature_drifts(change, expected):
    evaluation = lw.evaluate_model(lw.ols(FORMULA, simulate(1000, 0)), simulate(600, 1).with_columns(change).drop("y"))
    assert get_drifted(evaluation) == expected
    assert (evaluation.metrics, get_codes(evaluation), evaluation.passed) == ({}, {"response_absent"}, False)


@pytest.mark.parametrize(
    ("change", "expected"),
    [(pl.col("y") + 0.4, {"calibration"}), (pl.col("y") * 2 - pl.col("x") - 1 / 3, {"error", "coverage"})],
)
def test_a_changed_response_raises_alarms(change, expected):
    evaluation = lw.evaluate_model(lw.ols(FORMULA, simulate(1000, 0)), simulate(600, 1).with_columns(change))
    assert (set(evaluation.alarms), get_drifted(evaluation)) == (expected, {})


def test_rows_with_an_unseen_level_are_excluded_from_the_metrics():
    new = simulate(90, 1).with_columns(pl.col("g").replace("c", "d"))
    evaluation = lw.evaluate_model(lw.ols(FORMULA, simulate(200, 0)), new)
    assert evaluation.metrics["n"] == (new["g"] != "d").sum()
    assert get_codes(evaluation) == {"rows_not_scored"}


@pytest.mark.parametrize(("formula", "is_predicted"), [("y ~ x | g", False), ("y ~ x + shrink(g)", True)])
def test_an_unseen_level_is_scored_only_if_the_fit_predicts_it(formula, is_predicted):
    fit, new = lw.ols(formula, simulate(200, 0)), simulate(300, 1).with_columns(pl.col("g").replace("c", "d"))
    evaluation, scored = lw.evaluate_model(fit, new), new if is_predicted else new.filter(pl.col("g") != "d")
    assert evaluation.metrics["n"] == len(scored)
    assert evaluation.metrics["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(scored["y"], fit.predict(scored))
    )
    assert "unseen" in get_drifted(evaluation)["g"]


@pytest.mark.parametrize("is_lazy", [False, True])
def test_imputation_does_not_hide_missing_values_or_unseen_levels(is_lazy):
    fit = lw.ols("y ~ x + g", simulate(500, 0), impute=True)
    new = simulate(400, 1).with_columns(pl.when(pl.col("count") == 0).then("x"), pl.col("g").replace("c", "d"))
    evaluation = lw.evaluate_model(fit, new.lazy() if is_lazy else new)
    assert get_drifted(evaluation) == {"x": {"missing"}, "g": {"distribution", "unseen"}}
    assert evaluation.drift["missing_share"].to_list() == [new["x"].null_count() / 400, 0]
    assert evaluation.drift["unseen_share"].to_list() == [0, (new["g"] == "d").mean()]
    assert evaluation.metrics["rmse"] == pytest.approx(metrics.root_mean_squared_error(new["y"], fit.predict(new)))


def simulate_precisions(min_precision, seed):
    rng = np.random.default_rng(seed)
    x, precision = rng.standard_normal(1500), rng.integers(min_precision, 4 * min_precision, 1500)
    y, successes = x + rng.standard_normal(1500) / precision**0.5, rng.binomial(precision, 1 / (1 + np.exp(-x)))
    return pl.DataFrame({"x": x, "precision": precision, "y": y, "successes": successes})


def fit_weighted():
    return lw.ols("y ~ x", simulate_precisions(30, 0), weights="precision")


def fit_with_trials():
    return lw.fit_glm("successes ~ x", simulate_precisions(30, 0), family="binomial", trials="precision")


@pytest.mark.parametrize(("build_fit", "min_precision"), [(fit_weighted, 3), (fit_weighted, 300), (fit_with_trials, 3)])
def test_the_expected_error_follows_the_precision_of_the_new_rows(build_fit, min_precision, tmp_path):
    build_fit().save(tmp_path / "model.json")
    evaluation = lw.evaluate_model(lw.load(tmp_path / "model.json"), simulate_precisions(min_precision, 1))
    assert evaluation.passed
    assert evaluation.metrics["expected_rmse"] == pytest.approx(evaluation.metrics["rmse"], rel=0.08)


def test_without_its_precision_weights_the_error_is_not_tested():
    evaluation = lw.evaluate_model(fit_weighted(), simulate_precisions(3, 1).drop("precision"))
    assert np.isnan(evaluation.metrics["expected_rmse"])
    assert (evaluation.passed, get_codes(evaluation)) == (True, {"precision_weights_absent"})


def test_more_successes_than_trials_is_an_error():
    new = simulate_precisions(3, 1).with_columns(successes=pl.col("precision") + 1)
    with pytest.raises(lw.LeastwiseError, match=r"successes is \d+ in row 0"):
        lw.evaluate_model(fit_with_trials(), new)


def test_later_dates_are_not_drift():
    days = np.datetime64("2020-01-01") + np.arange(800)
    data = simulate(800, 0).with_columns(day=days)
    evaluation = lw.evaluate_model(lw.ols("y ~ x + day + month(day)", data[:740]), data[740:])
    assert evaluation.passed
    assert evaluation.drift.filter(feature="day")["out_of_range_share"][0] == 1


def test_files_streams_and_copies_of_the_fit_agree(tmp_path):
    fit, new = lw.logistic("event ~ x + g + fill(gaps)", simulate(300, 0)), simulate(5000, 1)
    new.write_csv(tmp_path / "new.csv")
    fit.save(tmp_path / "model.json")
    expected = lw.evaluate_model(fit, new)
    for copy, data in [
        (lw.load(tmp_path / "model.json"), lw.scan(tmp_path / "new.csv")),
        (pickle.loads(pickle.dumps(fit)), new.lazy()),
    ]:
        actual = lw.evaluate_model(copy, data)
        assert actual.metrics == pytest.approx(expected.metrics)
        assert actual.drift.equals(expected.drift)


@given(st.lists(st.integers(-20, 20), min_size=8, max_size=120), st.sampled_from([1e-9, 1.0, 1e7]))
@settings(max_examples=40, derandomize=True, deadline=None)
def test_every_stored_bin_has_the_minimum_row_count(values, scale):
    x = np.array([*values, -21, 21]) * scale
    fit = lw.ols("y ~ x", {"x": x, "y": np.sin(np.arange(len(x)))})
    reference = pickle.loads(pickle.dumps(fit)).reference.features["x"]
    assert reference.counts.min() >= 5
    assert not np.isin(reference.edges, x).any()
    assert list(reference.counts) == list(np.bincount(np.searchsorted(reference.edges, x)))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_evaluates_new_rows(name):
    fit, data = get_fit(name), simulate_table(80, seed=5)
    y = data["y"] if fit.spec.formula.is_positional else None
    if fit.classes and y is not None:
        y = np.resize(fit.classify(build_new_rows(fit, data)), 80)
    evaluation = lw.evaluate_model(fit, build_new_rows(fit, data), y)
    assert evaluation.metrics["n"] > 40
    assert json.loads(json.dumps(evaluation.to_dict(), allow_nan=False))["rows"] == 80
    assert all(drift.feature in str(evaluation) for drift in evaluation.feature_drifts)


def test_text_in_a_numeric_column_names_the_column():
    with pytest.raises(lw.LeastwiseError, match="'count'"):
        lw.evaluate_model(lw.ols(FORMULA, simulate(50, 0)), simulate(9, 1).with_columns(count=pl.lit("many")))


def test_the_commands_evaluate_and_apply_a_threshold(tmp_path):
    model, path = tmp_path / "model.json", tmp_path / "new.csv"
    fit, new = lw.logistic("event ~ x + g", simulate(300, 0)), simulate(300, 1).with_columns(pl.col("x") * 3)
    fit.save(model)
    new.write_csv(path)
    process = run_cli("evaluate", model, path, "--strict", "--json")
    assert process.returncode == 1
    assert [row["feature"] for row in json.loads(process.stdout)["drift"] if row["drifted"]] == ["x"]
    run_cli("predict", model, path, "--threshold", "0.2", "--output", tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["predicted_class"].to_list() == list(fit.predict(new) > 0.2)


def test_two_large_absorbed_factors_are_scored_without_intervals():
    rng = np.random.default_rng(0)
    first, second = rng.integers(0, 2200, (2, 20_000))
    x = rng.standard_normal(20_000)
    data = {"y": x + np.sin(first) + np.cos(second) + rng.standard_normal(20_000), "x": x, "a": first, "b": second}
    fit = lw.ols("y ~ x | a + b", data)
    metrics = lw.evaluate_model(fit, data).metrics
    assert metrics["mse"] == pytest.approx(np.mean((data["y"] - fit.predict(data)) ** 2))
    assert np.isnan(metrics["interval_coverage"])


def test_an_optional_column_may_be_absent():
    rng = np.random.default_rng(0)
    x, groups = rng.standard_normal(300), np.array(list("abcdef"))[np.arange(300) % 6]
    data = {"y": x + (groups == "a") + rng.standard_normal(300), "x": x}
    fit = lw.ols("y ~ x + s(g)", data | {"g": groups}, impute=True)
    fit = fit.copy_with(spec=replace(fit.spec, optional_columns=("g",)))
    evaluation = lw.evaluate_model(fit, data)
    assert evaluation.metrics["mse"] == pytest.approx(np.mean((data["y"] - fit.predict(data)) ** 2))
    assert list(evaluation.drift["feature"]) == ["x"]


def test_an_unknown_class_is_not_told_to_pool_and_a_missing_response_is_not_called_unchanged():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(200)
    churn = np.where(x + rng.logistic(size=200) > 0, "Yes", "No")
    fit = lw.logistic("churn ~ x", {"x": x, "churn": churn})
    with pytest.raises(lw.LeastwiseError, match="Recode the response"):
        lw.evaluate_model(fit, {"x": x, "churn": np.char.lower(churn)})
    assert "could not be measured" in str(lw.evaluate_model(fit, {"x": x, "churn": [None] * 200}))


@pytest.mark.parametrize("response", ["log(y)", "log(y + 1)", "sqrt(y)"])
def test_a_response_outside_the_domain_of_its_transform_is_scored(response):
    training, new = (simulate(200, seed).with_columns(pl.col("y").exp()) for seed in (0, 1))
    y = np.concatenate([[0, -2], new["y"][2:]])
    fit, new = lw.ols(f"{response} ~ x", training), new.with_columns(y=y)
    result = lw.evaluate_model(fit, new).metrics
    assert result["n"] == 200
    assert result["mse"] == pytest.approx(metrics.mean_squared_error(y, fit.predict(new)))
