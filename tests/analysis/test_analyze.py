import json
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import approx, get_values, load_dataset, run_cli

import leastwise as lw
from leastwise.analysis.losses import compute_losses
from leastwise.analysis.task import Task
from leastwise.families.categorical import Binomial
from leastwise.io.sources import open_table


def make_features(seed=0, row_count=1500):
    """Return three standard normal features, standard normal noise, and the generator."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.standard_normal((row_count, 3)), columns=list("abc")), rng.standard_normal(row_count), rng


def list_accepted_remedies(analysis):
    return [step.remedy.code for step in analysis.result.steps if step.is_accepted]


def get_decision_codes(analysis):
    return {(decision.column, decision.reason.code) for decision in analysis.result.decisions}


def get_limitations(analysis):
    return {notice.code: notice.parameters for notice in analysis.result.generate_limitations()}


# Preparation


@pytest.mark.parametrize(
    ("column", "cell", "options"), [("income", -999, {"missing": [-999]}), ("plan", "PRO", {"case": "lower"})]
)
def test_an_ambiguous_column_raises_instead_of_being_left_out(tmp_path, column, cell, options):
    rng, path = np.random.default_rng(0), tmp_path / "spend.csv"
    data = pd.DataFrame({"income": rng.uniform(20, 90, 80).round(), "plan": rng.choice(["basic", "pro"], 80)})
    data["spend"] = data["income"] + 30 * (data["plan"] == "pro") + rng.normal(size=80)
    data.loc[[3, 40], column] = cell
    data.to_csv(path, index=False)
    with pytest.raises(lw.LeastwiseError, match=f"'{column}'.*{next(iter(options))}=.*ignore="):
        lw.analyze(path, "spend")
    assert column in lw.analyze(lw.read(path, **options), "spend").get_feature_effects()["feature"].to_list()
    assert column not in lw.analyze(path, "spend", ignore=column).get_feature_effects()["feature"].to_list()


def test_columns_are_classified_and_the_model_predicts_from_raw_rows():
    data, noise, rng = make_features()
    days = rng.integers(0, 900, len(data))
    data = data.assign(
        customer_id=rng.permutation(len(data)) + 5000,
        comment=[f"a few words on case {index}" for index in range(len(data))],
        same=1,
        mixed=np.where(rng.random(len(data)) < 0.05, "n/a?", data.c.astype(str)),
        sold=(np.datetime64("2020-01-01") + days).astype(str),
        town=["x", "y", *rng.choice(["north", "south"], len(data) - 2)],
        y=data.a + days / 300 + noise,
    )
    analysis = lw.analyze(data, "y")
    assert get_decision_codes(analysis) == {
        ("customer_id", "column_identifier"),
        ("comment", "column_free_text"),
        ("same", "column_constant"),
        ("mixed", "column_mixed_types"),
        ("sold", "column_trend"),
        ("town", "column_pooled"),
    }
    assert [decision.action for decision in analysis.decisions] == [*["left out"] * 4, "trend", "pooled"]
    assert analysis.baseline.coef["sold"] == approx(1 / 300, 0.1)
    assert np.isfinite(analysis.fit.predict(data.head(3).assign(town="new"))).all()


def test_lists_are_excluded_and_integer_categories_are_factors():
    data, noise, rng = make_features(row_count=200)
    data = data.assign(tags=[[index] for index in range(200)], diet=rng.integers(1, 5, 200))
    analysis = lw.analyze(data.assign(y=(data.diet == 2) + noise), "y")
    assert get_decision_codes(analysis) == {("tags", "column_type_unsupported"), ("diet", "column_factor")}


def test_imputation_keeps_the_rows_and_its_bias_is_not_reported_as_a_finding():
    data, noise, rng = make_features(row_count=4000)
    data = data.assign(b=data.a + 0.5 * data.b, y=3 * data.a + data.c + noise, empty=data.c.mask(data.index > 99))
    data = data.assign(
        a=data.a.mask(rng.random(4000) < 0.15), g=np.where(rng.random(4000) < 0.2, None, np.resize(["p", "q"], 4000))
    )
    analysis = lw.analyze(data, "y", ignore="c")
    assert analysis.fit.stats["n"] == 4000
    expected = {("a", "column_imputed"), ("g", "column_missing_level"), ("empty", "column_imputed")}
    assert get_decision_codes(analysis) == expected
    assert analysis.baseline.coef["b"] > 5 * analysis.baseline.se["b"]  # b is a proxy for a where a is missing
    assert "b" not in analysis.findings.features
    assert "b" in analysis.result.findings.not_significant


def test_a_panel_is_detected_and_its_unit_is_a_feature_of_the_recommended_model():
    analysis = lw.analyze(load_dataset("plm", "Grunfeld"), "inv")
    assert (analysis.result.groups, analysis.result.order) == (("firm",), "year")
    assert "firm" not in analysis.baseline.recipe.design.columns
    assert "firm" in analysis.fit.recipe.design.columns


def test_repeated_values_alone_are_not_groups():
    data, noise, rng = make_features(row_count=200)
    data = data.assign(rooms=np.sort(rng.integers(1, 11, 200)), year=rng.integers(2000, 2020, 200))
    assert not lw.analyze(data.assign(y=data.a + noise), "y").decisions


def test_an_evenly_spaced_time_column_is_the_order():
    analysis = lw.analyze(load_dataset("datasets", "AirPassengers"), "value")
    assert analysis.result.order == "time"
    assert analysis.fit.spec.covariance.kind == "HAC"


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": 1}, {}, "one value.*'y'"),
        ({"y": lambda data: "k" + data.index.astype(str)}, {}, "'y' has 60"),
        ({}, {"ignore": ["aa"]}, "'aa'.*'a'"),
        ({"c": 1}, {"ignore": list("ab")}, "No column.* c: "),
        ({}, {"formula": "a ~ b"}, r"response.* y\b.* a\b"),
        ({}, {"formula": "y ~ a + (1 | b)"}, "groups="),
        ({}, {"order": "y"}, "'y'.*target.*order"),
    ],
)
def test_invalid_input_raises(columns, options, message):
    data, noise, _ = make_features(row_count=60)
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.analyze(data.assign(y=noise).assign(**columns), "y", **options)


# Leaks


def test_a_transform_of_the_target_is_flagged():
    data, noise, _ = make_features()
    y = np.exp(data.a + noise)
    assert ("logged", "column_leak") in get_decision_codes(lw.analyze(data.assign(y=y, logged=np.log(y)), "y"))


def test_a_recoding_of_the_classes_is_flagged():
    data, noise, _ = make_features(row_count=100)
    data = data.assign(y=noise > 0, outcome=np.where(noise > 0, "won", "lost"))
    assert get_decision_codes(lw.analyze(data, "y")) == {("outcome", "column_leak")}


def test_the_parts_of_a_total_are_flagged_and_suppress_the_findings():
    data, noise, _ = make_features(row_count=300)
    analysis = lw.analyze(data.assign(y=(data.a + data.b).round(2), d=noise), "y")
    (leak,) = analysis.result.decisions
    assert (leak.column, leak.action, leak.reason.parameters["other_columns"]) == ("a", "flagged", ("b",))
    assert not analysis.findings.features


@pytest.mark.parametrize(("noise_sd", "expected"), [(0, [("price", ("revenue",))]), (0.05, [])])
def test_a_ratio_that_equals_the_target_is_a_leak(noise_sd, expected):
    features, noise, rng = make_features(row_count=200)
    units, price = rng.poisson(3, 200), rng.uniform(1, 5, 200).round(2)
    data = features.assign(units=units, price=price, revenue=(units * price * np.exp(noise_sd * noise)).round(2))
    leaks = [decision for decision in lw.analyze(data, "units").result.decisions if decision.action == "flagged"]
    assert [(leak.column, leak.reason.parameters["other_columns"]) for leak in leaks] == expected


@pytest.mark.parametrize("values", [np.arange(300.0), np.tile(["price", "service", "moved"], 100)])
def test_a_column_that_only_one_class_has_is_a_leak(values):
    data, noise, _ = make_features(row_count=300)
    has_left = data.a + noise > 1
    analysis = lw.analyze(data.assign(has_left=has_left, detail=pd.Series(values).where(has_left)), "has_left")
    assert [decision.column for decision in analysis.decisions if decision.action == "flagged"] == ["detail"]


@pytest.mark.parametrize(("has_leak", "expected"), [(False, []), (True, ["logged"])])
def test_steady_trends_are_no_leak(has_leak, expected):
    rng = np.random.default_rng(0)
    users, prices = 1000 + np.cumsum(rng.normal(100, 60, 96)), np.cumsum(rng.normal(1, 0.5, 96))
    data = pd.DataFrame({"month": pd.date_range("2015-01-01", periods=96, freq="MS"), "prices": prices, "users": users})
    analysis = lw.analyze(data.assign(logged=np.log(users)) if has_leak else data, "users")
    assert [decision.column for decision in analysis.decisions if decision.action == "flagged"] == expected


def test_formatted_amounts_and_dates_in_a_frame_are_not_called_identifiers():
    data, noise, _ = make_features(row_count=100)
    months = pd.date_range("2015-01-01", periods=100, freq="MS").strftime("%b %Y")
    data = data.assign(y=data.a + noise, b=(5000 + 1000 * data.b).map("${:,.0f}".format), c=months)
    analysis = lw.analyze(data, "y")
    assert get_decision_codes(analysis) == {("b", "column_formatted_text"), ("c", "column_formatted_text")}
    assert not any(value in json.dumps(analysis.to_dict()) for value in (*data.b, *months))


def test_a_rare_class_is_validated_on_enough_of_its_rows():
    data, noise, _ = make_features(row_count=2500)
    assert lw.analyze(data.assign(y=(data.a + noise).rank() > 2475), "y").held_out.rows == 2500


def test_a_binned_target_is_a_leak_and_groups_that_lie_apart_are_not():
    data, noise, _ = make_features(row_count=200)
    y = data.a + noise
    tables = {
        ("is_high",): data.assign(y=y, is_high=y > 1),
        ("band",): data.assign(y=y.round(), band=pd.cut(y.round(), [-9, -1, 1, 9], labels=["low", "mid", "high"])),
        (): data.assign(y=y + 12 * (data.b > 0), is_treated=data.b > 0),
    }
    for expected, table in tables.items():
        assert tuple(item.column for item in lw.analyze(table, "y").decisions if item.action == "flagged") == expected


def test_a_large_treatment_effect_on_a_rounded_target_is_no_leak():
    data, _, _ = make_features(row_count=80)
    errors = np.repeat([-2, -1, 0, 1, 2], [2, 10, 16, 10, 2])  # the two groups are adjacent, and do not overlap
    data = data.assign(is_treated=np.repeat([False, True], 40), y=np.concatenate([10 + errors, 15 + errors]))
    assert not [item for item in lw.analyze(data, "y").decisions if item.action == "flagged"]


def test_a_total_row_raises_and_another_extreme_row_is_no_leak():
    data, noise, _ = make_features(row_count=60)
    data = data.assign(y=data.a + noise) + 5
    with pytest.raises(lw.LeastwiseError, match=r"Row 60 .*'y' and 'a'"):
        lw.analyze(pd.concat([data, data.sum().to_frame().T]), "y")
    assert not lw.analyze(pd.concat([data, 0.9 * data.sum().to_frame().T]), "y").warnings


def test_a_missing_value_code_in_a_frame_has_a_caution():
    data, noise, _ = make_features(row_count=200)
    data = data.assign(y=(data.a + noise).mask(data.index < 5, 9999), b=data.b.mask(data.index > 195, -99))
    cautions = lw.analyze(data, "y").overview.cautions
    assert [tuple(caution.parameters.values()) for caution in cautions[:2]] == [("y", "9999"), ("b", "-99")]


# Duplicate rows


@pytest.mark.parametrize("storage", ["pandas", "dict", "file"])
def test_copies_of_rows_change_nothing_and_the_code_drops_them(storage, tmp_path):
    data, noise, _ = make_features(row_count=120)
    data = data.assign(y=data.a + noise).round(3)
    copies = pd.concat([data, data, data[:50]], ignore_index=True).assign(record_id=lambda table: table.index)
    copies.to_csv(tmp_path / "copies.csv", index=False)
    given = {"pandas": copies, "dict": copies.to_dict("list"), "file": tmp_path / "copies.csv"}[storage]
    expected, analysis, namespace = lw.analyze(data, "y"), lw.analyze(given, "y"), {"data": given}
    assert analysis.held_out.recommended.error.value == approx(expected.held_out.recommended.error.value)
    assert (analysis.overview.cautions[0].code, analysis.fit.notices[0].parameters["row_count"]) == (
        "duplicate_rows_dropped",
        170,
    )
    exec(analysis.code, namespace)
    analysis.fit.save(tmp_path / "fit.json")
    for fit in (analysis.fit, namespace["fit"], lw.load(tmp_path / "fit.json")):
        assert dict(fit.se) == approx(dict(expected.fit.se))


def test_remedies_also_drop_the_duplicate_rows():
    data, noise, _ = make_features(row_count=60)
    data = data.assign(y=data.a + noise)
    data.loc[40, ["a", "y"]] = 5, -14
    copies = data.loc[data.index.repeat(2)].reset_index(drop=True)
    analysis, namespace = lw.analyze(copies, "y"), {"lw": lw, "np": np, "data": copies}
    assert eval(analysis.baseline_checks["influence"].remedy, namespace).stats["n"] == 60
    refit = eval(analysis.checks["influence"].remedy, namespace)
    assert refit.stats["n"] == 59
    assert refit.predict(data.drop(40)).mean() == approx(data.y.drop(40).mean())


@pytest.mark.parametrize("event_share", [0.01, 0.5])
def test_rows_that_are_equal_by_chance_are_kept(event_share):
    rng = np.random.default_rng(0)
    stores = pd.DataFrame(rng.normal(size=(100, 3)), columns=list("abc"))
    data = stores.loc[rng.integers(0, 100, 6000)].assign(y=rng.random(6000) < event_share)
    assert lw.analyze(data, "y").fit.stats["n"] == 6000


def test_rows_with_a_target_that_one_number_decides_are_kept():
    data, _, rng = make_features(row_count=600)
    data["age"] = rng.integers(20, 90, 600)
    assert lw.analyze(data.assign(y=data.age.between(40, 65)), "y").fit.stats["n"] == 600


@pytest.mark.parametrize("is_binary", [False, True])
def test_a_unit_with_one_target_and_many_rows_counts_once(is_binary):
    units, noise, rng = make_features(row_count=150)
    units["y"] = units.a + noise > 0 if is_binary else units.a + noise
    rows = units.loc[np.arange(600) // 4].assign(basket=rng.normal(size=600))
    analysis, expected = lw.analyze(rows, "y"), lw.analyze(rows[::4], "y")
    assert analysis.held_out.recommended.error.value == approx(expected.held_out.recommended.error.value)


# The recommended model


def list_terms(analysis):
    return [term.label for term in analysis.fit.recipe.design.terms]


def test_a_curve_and_an_interaction_are_selected_and_a_linear_effect_is_a_line():
    data, noise, rng = make_features()
    data = data.assign(d=rng.standard_normal(len(data)))
    analysis = lw.analyze(data.assign(y=data.a**2 + data.b * data.c + data.d + noise / 2), "y")
    assert {"shrink(a)", "shrink(d, k=2)", "shrink(b, c)"} <= set(list_terms(analysis))
    assert analysis.held_out.recommended.error.value == approx(0.5, 0.15)


def test_multiplicative_effects_are_fitted_on_the_log_scale():
    data, noise, _ = make_features()
    fit = lw.analyze(data.assign(y=np.exp(data.a / 2 + data.b / 2 + noise / 10)), "y").fit
    assert str(fit.spec.formula) == "log(y) ~ a + b + c"


def test_counts_get_a_poisson_model():
    data, _, rng = make_features()
    fit = lw.analyze(data.assign(y=rng.poisson(np.exp(data.a))), "y").fit
    assert (fit.family.name, fit.coef["a"]) == ("poisson", approx(1, 0.05))


def test_the_intervals_of_a_percentage_stay_within_its_range():
    data, noise, _ = make_features(row_count=400)
    data = data.assign(y=(70 + 20 * data.a + 10 * noise).clip(0, 100))
    table = lw.analyze(data, "y").fit.intervals(data.assign(a=3 * data.a))
    assert (table["low"].min(), table["high"].max()) == (0, 100)


def test_heteroscedasticity_around_a_line_gets_intervals_that_follow_it_and_no_log():
    data, noise, _ = make_features(row_count=3000)
    analysis = lw.analyze(data.assign(y=60 + 8 * data.a + noise * np.exp(0.5 * data.a)), "y")
    assert list_accepted_remedies(analysis) == ["remedy_robust_errors"]
    assert analysis.fit.spec.formula == analysis.baseline.spec.formula
    table = analysis.fit.intervals({"a": [-1, 1], "b": [0, 0], "c": [0, 0]})
    assert np.asarray(table["high"] - table["low"]) == approx(2 * 1.96 * np.exp([-0.5, 0.5]), 0.1)


def test_the_intervals_of_a_curved_model_follow_the_feature_that_sets_the_variance():
    data, noise, _ = make_features(row_count=2000)
    fit = lw.analyze(data.assign(y=3 * np.sin(2 * data.a) + noise * np.exp(0.5 * data.b)), "y").fit
    table = fit.intervals({"a": [0, 0], "b": [0, 1], "c": [0, 0]})
    assert np.asarray(table["high"] - table["low"]) == approx(2 * 1.96 * np.exp([0, 0.5]), 0.12)


def test_a_pickled_analysis_keeps_the_checks_of_the_plain_model():
    data, noise, _ = make_features(row_count=100)
    analysis = lw.analyze(data.assign(y=data.a**2 + noise / 4), "y")
    assert pickle.loads(pickle.dumps(analysis.result)).baseline_diagnoses.by_name["linearity"].verdict == "violated"


@pytest.mark.parametrize("is_curved", [False, True])
def test_a_row_with_a_missing_value_or_an_unseen_level_is_predicted_and_flagged(is_curved):
    data, noise, _ = make_features(row_count=300)
    data = data.assign(g=np.resize(list("pqr"), 300), y=data.a ** (1 + is_curved) + noise)
    fit = lw.analyze(data, "y").fit
    assert fit.spec.formula.has_smooths == is_curved
    table = fit.intervals({"a": [0, np.nan, 0, 0], "b": [0] * 4, "c": [0] * 4, "g": ["p", "p", "new", None]})
    assert np.isfinite(np.asarray([table["low"], table["high"]])).all()
    assert list(table["extrapolated"]) == [False, True, True, True]


def test_repeated_numbers_that_act_as_labels_get_a_nugget():
    data, noise, rng = make_features(row_count=600)
    code = rng.integers(0, 60, 600)
    analysis = lw.analyze(data.assign(lot=code, y=rng.standard_normal(60)[code] + noise / 2), "y")
    assert "shrink(lot, k=60, nugget=True)" in list_terms(analysis)


def test_near_duplicate_features_share_their_effect():
    data, noise, _ = make_features(row_count=500)
    data = data.assign(b=data.a + data.b / 1000, y=data.a + noise)
    fit = lw.analyze(data, "y").fit
    assert np.abs(fit.predict(data.assign(b=data.b + 0.1)) - fit.predict(data)).max() < 0.1


def test_groups_get_shrunken_levels_that_widen_the_error_of_a_group_level_feature():
    data, noise, rng = make_features()
    school = np.arange(len(data)) // 25
    feature, effect = rng.standard_normal((2, 60))[:, school]
    analysis = lw.analyze(data.assign(a=feature, school=school, y=feature + effect + noise), "y", groups="school")
    assert list_terms(analysis) == ["a", "b", "c", "shrink(C(school))"]
    assert analysis.fit.se["a"] == approx(60**-0.5, 0.25)


def test_more_columns_than_rows_get_a_penalty():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((40, 60))).add_prefix("v")
    analysis = lw.analyze(data.assign(y=3 * data.v0 + rng.standard_normal(40)), "y")
    assert analysis.baseline.spec.penalty.kind == "elastic_net"
    assert analysis.result.steps[0].reason.parameters == {"coefficient_count": 61, "row_count": 40}
    assert analysis.held_out.beats_constant


def test_the_code_of_a_recommended_elastic_net_runs_and_imputes():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((30, 40))).add_prefix("v")
    data["y"] = 3 * data.v0 + rng.standard_normal(30)
    exec(lw.analyze(data, "y").code, namespace := {"data": data})
    fit = namespace["fit"]
    assert fit.predict(data.assign(v0=np.nan)) == approx(fit.predict(data.assign(v0=data.v0.mean())))


def test_separated_classes_get_finite_models():
    data, _, _ = make_features(row_count=100)
    analysis = lw.analyze(data.assign(y=data.a + data.b > 0), "y")
    assert analysis.baseline.spec.uses_firth
    assert analysis.held_out.recommended.share.value > 0.9


def test_outliers_are_reported_and_never_deleted():
    data, noise, _ = make_features(row_count=80)
    data = data.assign(y=data.a + noise / 5)
    data.loc[7, ["a", "y"]] = 6, -9
    analysis = lw.analyze(data, "y", formula="y ~ a + b")
    assert analysis.baseline.stats["n"] == analysis.fit.stats["n"] == 80
    assert analysis.baseline_checks["influence"].rows[0] == 7


def test_the_compound_terms_and_the_response_of_a_given_formula_are_kept():
    data, noise, _ = make_features(row_count=400)
    data = data.assign(y=np.exp(np.sin(2 * data.a) + data.b * data.c + noise / 4))
    fit = lw.analyze(data, "y", formula="log(y) ~ a + b:c").fit
    assert str(fit.spec.formula) == "log(y) ~ b:c + shrink(a)"


def test_a_large_table_is_screened_on_a_sample_and_fitted_on_all_rows():
    data, noise, _ = make_features(row_count=40_000)
    analysis = lw.analyze(data.assign(y=data.a**2 + noise), "y")
    assert analysis.result.validation.sample_row_count == approx(15_000, 0.02)
    assert analysis.fit.stats["n"] == 40_000
    assert analysis.fit.stats["sigma"] == approx(1, 0.02)


# Validation


def test_a_correct_baseline_is_kept_and_its_held_out_error_is_the_noise():
    analyses = []
    for seed in range(8):
        data, noise, _ = make_features(seed, 400)
        analyses.append(lw.analyze(data.assign(y=20 + data.a - data.b + noise), "y"))
    assert all(list(analysis.fit.coef) == ["Intercept", "a", "b", "c"] for analysis in analyses)
    scores = [analysis.held_out.recommended for analysis in analyses]
    assert np.mean([score.error.value for score in scores]) == approx(1, 0.05)
    assert np.mean([score.share.value for score in scores]) == approx(0.95, 0.015)


def test_pure_noise_does_not_outperform_the_constant_model():
    data, noise, _ = make_features()
    assert not lw.analyze(data.assign(y=noise), "y").held_out.beats_constant


def test_held_out_error_and_coverage_include_the_variance_of_new_groups():
    scores = []
    for seed in range(6):
        data, noise, rng = make_features(seed, 400)
        group = np.arange(400) // 8
        data = data.assign(g=group, y=data.a + 2 * rng.standard_normal(50)[group] + noise)
        scores.append(lw.analyze(data, "y", groups="g").held_out.recommended)
    assert np.mean([score.error.value for score in scores]) == approx(5**0.5, 0.08)
    assert np.mean([score.share.value for score in scores]) == approx(0.95, 0.025)


def test_class_losses_are_the_deviance_and_are_finite_for_an_unseen_class():
    task = Task(open_table({"y": ["p", "q", "r"]}), "y", Binomial())
    losses = compute_losses(np.tile([0.75, 0.25], (3, 1)), ("p", "q"), task)
    assert losses[:, 0] == approx(-2 * np.log([0.75, 0.25, 1e-6]))
    assert losses[:, 1].tolist() == [0, 1, 1]


def test_the_result_is_the_same_without_scikit_learn(monkeypatch):
    data = load_dataset("datasets", "faithful")
    expected = lw.analyze(data, "waiting").held_out
    monkeypatch.setitem(sys.modules, "sklearn", None)
    actual = lw.analyze(data, "waiting").held_out
    assert actual.forest.error == expected.forest.error
    assert actual.recommended == expected.recommended


# Findings


def test_separated_classes_give_findings_as_probabilities():
    analysis = lw.analyze(load_dataset("datasets", "iris"), "Species")
    significant = analysis.result.findings.significant
    assert analysis.held_out.recommended.share.value > 0.93
    assert "Petal.Width" in {*finding.features for finding in significant}
    assert max(abs(step.estimate) for finding in significant for step in finding.steps) <= 1


def test_null_features_give_no_finding_and_no_advantage_to_the_forest():
    tables = [pd.DataFrame(np.random.default_rng(seed).standard_normal((150, 41))) for seed in range(5)]
    analyses = [lw.analyze(table.add_prefix("v"), "v0") for table in tables]
    assert sum(bool(analysis.findings.features) for analysis in analyses) <= 1
    assert not any(analysis.held_out.forest_is_much_better for analysis in analyses)


def test_a_rare_class_is_a_limitation():
    data, _, _ = make_features(row_count=200)
    limitations = get_limitations(lw.analyze(data.assign(y=np.where(data.index < 3, "yes", "no")), "y"))
    assert limitations["limitation_rare_class"] == {"label": "yes", "row_count": 3}


# Output


def test_the_page_fits_one_screen_and_every_feature_is_classified():
    analysis = lw.analyze(load_dataset("MASS", "Boston"), "medv")
    assert len(str(analysis).splitlines()) <= 45
    findings = analysis.result.findings
    names = [*finding.features for finding in findings.significant] + [*findings.not_significant, *findings.collinear]
    assert sorted(names) == sorted(analysis.fit.recipe.design.columns)


def test_the_command_is_deterministic_and_its_code_and_model_reproduce_the_fit(tmp_path):
    data_path, model_path, report_path = (tmp_path / name for name in ("air.csv", "air.json", "air.html"))
    data = load_dataset("datasets", "airquality").rename(columns={"Wind": "<i>wind</i>"})
    data.to_csv(data_path, index=False, sep=";")
    process = run_cli(
        "analyze", data_path, "--target", "Ozone", "--json", "--save", model_path, "--report", report_path
    )
    result = json.loads(process.stdout)
    assert result == lw.analyze(data_path, "Ozone").to_dict()
    assert list(result["steps"][0]) == ["stage", "remedy", "kept", "why", "code"]
    exec(result["code"], namespace := {})
    estimates = [term["estimate"] for term in result["recommended"]["terms"]]
    assert get_values(namespace["fit"].coef) == approx(estimates)
    assert get_values(lw.load(model_path).coef) == approx(estimates)
    html = report_path.read_text(encoding="utf-8")
    assert "&lt;i&gt;wind" in html
    assert "<i>wind" not in html
