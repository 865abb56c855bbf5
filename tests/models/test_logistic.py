"""Logistic regression without a penalty, against R, statsmodels and scikit-learn."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
import sklearn.metrics
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import approx, get_values, load_dataset, run_cli
from hypothesis import assume, given
from hypothesis import strategies as st

import leastwise as lw
from leastwise.design.dataset import Dataset
from leastwise.solvers.roc import ScoreHistogram

FORMULA = "low ~ age + lwt + C(race) * smoke"


@pytest.fixture(scope="module")
def births():
    return load_dataset("MASS", "birthwt")


def simulate_data(rows=400, columns=3, classes=2, seed=0, strength=1.0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns))
    scores = strength * x @ rng.standard_normal((columns, classes)) + rng.gumbel(size=(rows, classes))
    return x, scores.argmax(axis=1)


def test_statistics_tests_and_influence_agree_with_r(births):
    # f <- glm(low ~ age + lwt + factor(race) * smoke, binomial, birthwt); car::Anova(f); rstudent(f); ...
    fit = lw.logistic(FORMULA, births)
    statistics = [fit.stats[name] for name in ("deviance", "null_deviance", "aic", "bic")]
    assert statistics == approx([212.2943635, 234.6719962, 228.2943635, 254.2283396])
    assert fit.stats["chi_squared"] == approx(234.6719962 - 212.2943635, 1e-8)
    assert list(fit.anova().statistic) == approx(
        [0.3170549632, 3.736880858, 8.302118441, 8.083402921, 2.282871027], 1e-8
    )
    wald = fit.anova(test="wald")
    assert list(wald.statistic) == approx([0.3147823357, 3.369009598, 6.884442125, 6.761653432, 2.22328325], 1e-8)
    rows = fit.rows().iloc[[0, 1, 188]]
    assert list(rows.leverage) == approx([0.06698410176, 0.04577841649, 0.02112218283], 1e-8)
    assert list(rows.studentized) == approx([-0.7367360193, -0.733277936, 1.445651781], 1e-8)
    assert list(rows.cooks_distance) == approx([0.002864716431, 0.001879716172, 0.00492926791], 1e-8)


@pytest.mark.parametrize(
    ("options", "expected"),
    [  # sandwich::vcovHC(f, type), sandwich::vcovCL(f, ~ftv, type = "HC1")
        ({"se": "HC3"}, [1.412627235, 0.03681536078, 0.006514953748, 0.873482998]),
        ({"se": "HC1"}, [1.364404948, 0.03538407215, 0.006263653745, 0.8396759871]),
        ({"cluster": "ftv", "se": "CR1"}, [1.86567225, 0.057374897, 0.005559683887, 0.3924433791]),
    ],
)
def test_robust_errors_agree_with_r(births, options, expected):
    assert get_values(lw.logistic(FORMULA, births, **options).se)[:4] == approx(expected, 1e-8)


def test_weights_are_frequencies_and_intervals_agree_with_statsmodels(births):
    data = births.assign(w=births.ftv + 1)
    fit = lw.logistic("low ~ age + lwt", data, weights="w")
    peer = smf.glm("low ~ age + lwt", data, family=sm.families.Binomial(), freq_weights=data.w).fit(tol=1e-14)
    assert (get_values(fit.coef), get_values(fit.se)) == (approx(peer.params.values), approx(peer.bse.values, 1e-7))
    intervals = peer.get_prediction(data.head()).summary_frame(alpha=0.1)[["mean", "mean_ci_lower", "mean_ci_upper"]]
    assert fit.intervals(data.head(), level=0.9).iloc[:, :3].values == approx(intervals.values, 1e-7)
    assert fit.odds_ratios()[["conf_low", "conf_high"]].values == approx(np.exp(peer.conf_int().values), 1e-7)
    repeated = lw.logistic("low ~ age + lwt", data.loc[data.index.repeat(data.w)])
    for name in ("deviance", "auc", "brier", "log_loss", "accuracy", "chi_squared"):
        assert fit.stats[name] == approx(repeated.stats[name])


def test_large_data_approximations_preserve_accuracy():
    x, y = simulate_data(130_000, 40, strength=0.3)
    x[:, 0] = np.arange(len(y)) < 12
    fit, peer = lw.logistic(x, y), sm.Logit(y, sm.add_constant(x)).fit(disp=False)
    assert (get_values(fit.coef), get_values(fit.se)) == (approx(peer.params, 1e-8), approx(peer.bse, 1e-6))


def test_scores_agree_with_scikit_learn_despite_ties(births):
    fit = lw.logistic("low ~ C(race) + smoke", births)
    probabilities, metrics = fit.predict(births).round(12), sklearn.metrics
    assert fit.stats["auc"] == approx(metrics.roc_auc_score(births.low, probabilities))
    assert fit.stats["brier"] == approx(metrics.brier_score_loss(births.low, probabilities))
    assert fit.stats["log_loss"] == approx(metrics.log_loss(births.low, probabilities))
    for threshold in (None, 0.3):
        expected = metrics.confusion_matrix(births.low, probabilities > (threshold or 0.5))
        assert fit.confusion(threshold).iloc[:, 1:].values.tolist() == expected.tolist()
        assert fit.classify(births, threshold).tolist() == (probabilities > (threshold or 0.5)).tolist()


def test_score_histogram_is_bounded_and_approximates_the_auc():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal(200_000) - 5
    is_event = scores + rng.logistic(size=len(scores)) > -5
    histogram = ScoreHistogram.from_scores(scores[:1000], is_event[:1000], None, 2048)
    for start in range(1000, len(scores), 1000):
        histogram = histogram.merge(
            ScoreHistogram.from_scores(scores[start : start + 1000], is_event[start : start + 1000], None, 2048)
        )
        assert all(sum(len(keys) for keys, _ in chunks) <= 2 * 2048 for chunks in histogram.chunks)
    assert histogram.compute_auc() == approx(sklearn.metrics.roc_auc_score(is_event, scores), 1e-5)


@pytest.mark.parametrize(("labels", "missing"), [([0, 1], np.nan), ([False, True], None), (["no", "yes"], None)])
def test_event_selects_the_positive_class_and_labels_keep_their_type(labels, missing):
    x, y = simulate_data(columns=1)
    data = {"x": x[:, 0], "y": np.array(labels)[y]}
    fit, flipped = lw.logistic("y ~ x", data), lw.logistic("y ~ x", data, event=labels[0])
    assert get_values(flipped.coef) == approx(-get_values(fit.coef))
    assert f"y = {labels[0]} against {labels[1]}" in str(flipped)
    new = {"x": np.array([-9, 9, np.nan]) * np.sign(fit.coef["x"])}
    for model in (fit, flipped):
        np.testing.assert_equal(model.classify(new).tolist(), [*labels, missing])


def test_nested_models_are_compared_by_likelihood_ratio(births):
    formulas = "low ~ age + lwt + C(race) + smoke", FORMULA
    assert lw.test(*(lw.logistic(formula, births) for formula in formulas)).statistic == approx(2.282871027, 1e-8)
    small, large = (lw.logistic(formula, births, se="HC1") for formula in formulas)
    peer = smf.logit(FORMULA, births).fit(disp=False, cov_type="HC0")
    extra = [name for name in peer.params.index if ":" in name]
    expected = peer.params[extra] @ np.linalg.solve(peer.cov_params().loc[extra, extra], peer.params[extra]) * 181 / 189
    assert [lw.test(small, large).statistic, large.anova().statistic.iloc[-1]] == approx([expected] * 2, 1e-7)
    with pytest.raises(lw.LeastwiseError, match="ignore"):
        large.anova(test="lr")


def test_firth_maximises_the_penalised_likelihood_and_tests_with_it():
    x, _ = simulate_data(30, 2)
    y, design = x[:, 0] > 0, sm.add_constant(x)

    def compute_penalised_loss(coefficients):
        eta = design[:, : len(coefficients)] @ coefficients
        variance = scipy.special.expit(eta) * scipy.special.expit(-eta)
        return np.logaddexp(0, eta).sum() - y @ eta - np.linalg.slogdet(design.T * variance @ design)[1] / 2

    full, reduced = (
        scipy.optimize.minimize(compute_penalised_loss, np.zeros(k), jac="3-point", tol=1e-9) for k in (3, 2)
    )
    fit = lw.logistic(x, y, firth=True)
    assert get_values(fit.coef) == approx(full.x, 1e-5)
    ratios = [fit.anova()["statistic"][1], lw.test(lw.logistic(x[:, :1], y, firth=True), fit).statistic]
    assert ratios == approx([2 * (reduced.fun - full.fun)] * 2, 1e-6)


def test_firth_adds_a_half_to_each_cell_of_a_weighted_table():
    fit = lw.logistic("y ~ x", {"x": [0, 0, 1], "y": [0, 1, 1], "n": [40, 2, 7]}, weights="n", firth=True)
    assert get_values(fit.coef) == approx([np.log(2.5 / 40.5), np.log(7.5 / 0.5 * 40.5 / 2.5)])


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_separation_names_its_cause_in_any_units(unit):
    x, y = simulate_data(300)
    data = pd.DataFrame({"a": (x[:, 0] + 1e4) * unit, "b": x[:, 1], "c": x[:, 2], "g": np.resize(list("pqr"), 300)})
    cases = {
        "'a' predicts y perfectly in every row": x[:, 0] > 0.3,
        "combination of '[ab]'(,| and) '[ab]'": x[:, 0] > x[:, 1],
        r"'g\[q\]' predicts": np.where(data.g == "q", 1, y),
        "'g' predicts y perfectly in at least 100 rows": np.where(data.g == "p", 0, y),
    }
    for message, outcome in cases.items():
        with pytest.raises(lw.LeastwiseError, match=f"{message}.*firth=True"):
            lw.logistic("y ~ .", data.assign(y=outcome))
        assert np.isfinite(get_values(lw.logistic("y ~ .", data.assign(y=outcome), firth=True).se)).all()


def test_strong_effects_outliers_and_rare_events_are_not_separation():
    x = np.arange(2000.0)
    y = x >= 1000
    y[[999, 1000]] = True, False
    fit = lw.logistic(x, y)
    assert np.abs(sm.add_constant(x).T @ (y - fit.predict(x))).max() < 1e-6

    x, y = simulate_data(columns=1)
    original = lw.logistic(x, y)
    for outlier in (1e6, 1e12):  # an extreme, correctly classified row adds no information
        fit = lw.logistic(np.append(x, outlier * np.sign(original.coef["x1"])), np.append(y, 1))
        assert (get_values(fit.coef), get_values(fit.se)) == (
            approx(get_values(original.coef), 1e-7),
            approx(get_values(original.se), 1e-7),
        )

    table = {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [1e9, 3, 1, 9]}
    fit = lw.logistic("y ~ x", table, weights="n")
    assert (fit.coef["x"], fit.se["x"]) == approx((np.log(3e9), np.sqrt(1e-9 + 1 / 3 + 1 + 1 / 9)), 1e-7)


@given(st.integers(0, 10**6), st.integers(8, 40), st.integers(2, 3), st.sampled_from([0.5, 3.0]))
def test_separation_is_reported_exactly_when_a_linear_programme_finds_it(seed, rows, classes, strength):
    x, y = simulate_data(rows, 2, classes, seed, strength)
    x[:, 1] = x[:, 1] > 0.5
    assume(len(set(y)) == classes and x[:, 1].std())
    one_hot, design = np.eye(classes), sm.add_constant(x)
    margins = [
        np.kron((one_hot[c] - one_hot[k])[1:], row) for row, c in zip(design, y, strict=True) for k in range(classes)
    ]
    constraints = np.transpose(margins)
    if scipy.optimize.linprog(
        np.zeros(len(margins)), A_eq=constraints, b_eq=constraints[:, 0] * 0, bounds=(1, None)
    ).success:
        assert np.abs(design.T @ (one_hot[y] - lw.logistic(x, y).probabilities(x))).max() < 1e-8
    else:
        with pytest.raises(lw.LeastwiseError, match=r"[Ss]eparation"):
            lw.logistic(x, y)


@pytest.mark.parametrize("classes", [2, 3])
def test_fit_is_invariant_to_units_storage_and_aliasing(classes):
    x, y = simulate_data(classes=classes)
    original, units = lw.logistic(x, y), np.array([1e-8, 1, 1e8])
    rescaled = (x + np.array([0, 1e6, 0])) * units
    collinear = np.column_stack([x[:, 0], x[:, 0] + 1e-6 * x[:, 1], x[:, 2], x[:, 0] - x[:, 2]])
    for features in (rescaled, scipy.sparse.csr_array(x), collinear):
        fit = lw.logistic(features, y)
        assert fit.predict(features) == approx(original.predict(x), 1e-7)
        assert fit.intervals(features)["low"].to_numpy() == approx(original.intervals(x)["low"].to_numpy(), 1e-7)
        assert fit.terms().filter(pl.col("term").str.ends_with("x3"))["statistic"].to_numpy() == approx(
            original.terms()["statistic"].to_numpy()[3::4], 1e-7
        )
    assert np.isnan(get_values(fit.coef)[4::5]).all()
    assert np.isnan(fit.predict(np.ones((1, 4)))).all()


@pytest.mark.parametrize("intercept", [True, False])
def test_multinomial_agrees_with_statsmodels(intercept):
    x, y = simulate_data(classes=4)
    x += 20 * intercept
    groups, model = np.arange(len(y)) % 30, sm.MNLogit(y, sm.add_constant(x) if intercept else x)
    fit, peer = lw.logistic(x, y, intercept=intercept), model.fit(disp=False)
    assert (get_values(fit.coef), get_values(fit.se)) == (
        approx(peer.params.T.ravel(), 1e-7),
        approx(peer.bse.T.ravel(), 1e-7),
    )
    assert fit.predict(x) == approx(peer.predict(), 1e-7)
    assert (fit.stats["aic"], fit.stats["brier"]) == approx(
        (peer.aic, sklearn.metrics.brier_score_loss(y, peer.predict()))
    )
    clustered = model.fit(disp=False, cov_type="cluster", cov_kwds={"groups": groups})
    assert get_values(lw.logistic(x, y, cluster=groups, se="CR1", intercept=intercept).se) == approx(
        clustered.bse.T.ravel(), 1e-7
    )


def test_multinomial_tests_agree_with_r_and_ignore_the_reference():
    # car::Anova(nnet::multinom(Sat ~ Infl + Type + Cont, housing, Freq))
    housing = load_dataset("MASS", "housing")
    fits = [lw.logistic(f"{y} ~ Infl + Type + Cont", housing, weights="Freq") for y in ("Sat", "C(Sat, ref='Low')")]
    for fit in fits:
        assert fit.stats["deviance"] == approx(3470.083866)
        assert list(fit.anova().statistic) == approx([109.1174555, 62.22692215, 16.05973224], 1e-7)
        assert list(fit.anova().df) == [4, 6, 2]
    assert (fits[1].classes, fits[1].coefficient_names[0]) == (("Low", "High", "Medium"), "High:Intercept")
    first, second = (fit.intervals(housing.head(2)).sort_values(["row", "class"]) for fit in fits)
    assert first[["low", "high"]].values == approx(second[["low", "high"]].values)


def test_intercept_only_multinomial_intervals_equal_the_binomial_intervals():
    counts = np.array([10, 20, 50])
    intervals = lw.logistic("y ~ 1", {"y": np.repeat(list("abc"), counts)}).intervals({"y": ["a"]})
    margin = 1.959963984540054 * np.sqrt(1 / counts + 1 / (80 - counts))
    assert intervals["high"].to_numpy() == approx(scipy.special.expit(np.log(counts / (80 - counts)) + margin))


@pytest.mark.parametrize("options", [{}, {"firth": True}, {"se": "HC3"}, {"alpha": "cv"}])
def test_a_stream_gives_the_same_fit_in_few_passes(options, monkeypatch):
    x, y = simulate_data(3000)
    frame = pl.DataFrame({"a": x[:, 0] + 1e6, "b": x[:, 1], "g": np.where(x[:, 2] > 0, "u", "v"), "y": y})
    expected, passes, run = lw.logistic("y ~ .", frame, **options), [], Dataset._run_pass
    monkeypatch.setattr(Dataset, "is_in_memory", False)
    monkeypatch.setattr(Dataset, "_run_pass", lambda *arguments: passes.append(1) or run(*arguments))
    fit = lw.logistic("y ~ .", frame.lazy(), **options)
    assert len(passes) <= (30 if "alpha" in options or "firth" in options else 8)
    assert (get_values(fit.coef), get_values(fit.se)) == (
        approx(get_values(expected.coef), 1e-7),
        approx(get_values(expected.se), 1e-7),
    )
    assert fit.stats["auc"] == approx(expected.stats["auc"])


@pytest.mark.parametrize("formula", [FORMULA, "race ~ age + smoke"])
@pytest.mark.parametrize("options", [{}, {"alpha": [0.1, 0.01]}])
def test_saved_and_pickled_fits_still_predict_and_print(births, tmp_path, formula, options):
    fit = lw.logistic(formula, births, **options)
    fit.save(tmp_path / "model.json")
    for copy in (lw.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        assert copy.predict(births).tolist() == fit.predict(births).tolist()
        assert copy.classify(births).tolist() == fit.classify(births).tolist()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("one ~ age", {}, "^one .*'1'.*two classes"),
        ("share ~ age", {}, "^share .*6.*classes"),
        ("low ~ age", {"event": 2}, "event='2'.*low"),
        ("race ~ age", {"event": 2}, "event=.*two classes.*race"),
        ("race ~ age", {"firth": True}, "firth=True.*two classes.*race"),
        ("low ~ age", {"se": "HAC"}, "not known"),
        ("low ~ age", {"groups": "ftv"}, "cluster="),
        ("low ~ age", {"alpha": 1, "firth": True}, "firth="),
        ("low ~ age", {"alpha": 1, "cluster": "ftv"}, "groups="),
        ("low ~ age", {"alpha": -1}, "negative"),
        ("low ~ age", {"alpha": "auto"}, "'cv'"),
        ("low ~ age", {"alpha": 1, "l1_ratio": 2}, "l1_ratio"),
        ("low ~ age", {"alpha": "cv", "cv": 500}, "more folds"),
    ],
)
def test_invalid_options_raise(births, formula, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.logistic(formula, births.assign(one=1, share=births.ftv / 7), **options)


def test_command_line_fits_a_logistic_model(births, tmp_path):
    births.to_csv(tmp_path / "births.csv", index=False)
    process = run_cli(
        "fit", tmp_path / "births.csv", FORMULA, "--model", "logistic", "--firth", "--event", "0", "--json"
    )
    estimates = [row["estimate"] for row in json.loads(process.stdout)["terms"]]
    assert estimates == approx(-get_values(lw.logistic(FORMULA, births, firth=True).coef), 1e-7)
