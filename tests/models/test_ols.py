import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import approx, get_values, load_dataset

import leastwise as lw

CARS = load_dataset("datasets", "mtcars")


@pytest.mark.parametrize("weighted", [False, True])
def test_agrees_with_statsmodels(weighted):
    fit = lw.ols("mpg ~ C(cyl) + hp*wt", CARS, weights="qsec" if weighted else None, se="classical")
    peer = smf.wls("mpg ~ C(cyl) + hp*wt", CARS, weights=CARS.qsec if weighted else 1.0).fit()
    table = fit.terms(0.9)
    assert table.estimate.to_numpy() == approx(peer.params.to_numpy())
    assert table.p_value.to_numpy() == approx(peer.pvalues.to_numpy(), 1e-7)
    assert table[["conf_low", "conf_high"]].to_numpy() == approx(peer.conf_int(0.1).to_numpy())
    expected = {"r2": peer.rsquared, "adjusted_r2": peer.rsquared_adj, "f_statistic": peer.fvalue}
    expected |= {"log_likelihood": peer.llf, "aic": peer.aic + 2, "f_p_value": peer.f_pvalue}  # R counts sigma
    assert {name: fit.stats[name] for name in expected} == approx(expected, 1e-7)


def test_rows_and_anova_agree_with_statsmodels():
    fit, peer = lw.ols("mpg ~ C(cyl)*wt + hp", CARS), smf.ols("mpg ~ C(cyl)*wt + hp", CARS).fit()
    influence, rows = peer.get_influence(), fit.rows()
    assert rows.leverage.to_numpy() == approx(influence.hat_matrix_diag)
    assert rows.studentized.to_numpy() == approx(influence.resid_studentized_external, 1e-8)
    assert rows.cooks_distance.to_numpy() == approx(np.asarray(influence.cooks_distance[0]), 1e-8)
    assert fit.stats["mae"] == approx(peer.resid.abs().mean())
    assert sorted(fit.anova().statistic) == approx(sorted(sm.stats.anova_lm(peer, typ=2).F.dropna()), 1e-8)


@pytest.fixture(scope="module")
def large_problem():
    """Several blocks, a sparse factor, row weights and missing values."""
    rng, n = np.random.default_rng(0), 140_000
    data = pd.DataFrame({"x": rng.normal(500, 1, n), "k": rng.integers(0, 14, n), "w": rng.uniform(1, 2, n)})
    data = data.assign(a=rng.integers(0, 40, n), b=rng.integers(0, 3000, n), t=rng.permutation(n))
    data["y"] = (data.x + data.k + rng.normal(size=n) * data.w + np.sin(data.t / 9)).mask(rng.random(n) < 0.01)
    complete = data.dropna().sort_values("t")
    design = np.column_stack([np.ones(len(complete)), complete.x, complete.k.to_numpy()[:, None] == np.arange(1, 14)])
    return data, complete, sm.WLS(complete.y.to_numpy(), design, complete.w.to_numpy())


@pytest.mark.parametrize("se", ["HC0", "HC1", "HC2", "HC3"])
def test_robust_errors(large_problem, se):
    data, _, peer = large_problem
    whitened = sm.OLS(peer.wendog, peer.wexog).fit(cov_type=se)
    assert get_values(lw.ols("y ~ x + C(k)", data, weights="w", se=se).se) == approx(whitened.bse, 1e-7)


@pytest.mark.parametrize("cluster", ["a", ["a", "b"]])
def test_clustered_errors(large_problem, cluster):
    data, complete, peer = large_problem
    expected = peer.fit(cov_type="cluster", cov_kwds={"groups": complete[cluster].to_numpy()}).bse
    fit = lw.ols("y ~ x + C(k)", data, weights="w", cluster=cluster, se="CR1")
    assert get_values(fit.se) == approx(expected, 1e-7)
    assert set(fit.terms().df) == {39}


@pytest.mark.parametrize("lags", [0, 11])
def test_newey_west_errors_sort_by_order(large_problem, lags):
    data, _, peer = large_problem
    expected = peer.fit(cov_type="HAC", cov_kwds={"maxlags": lags, "use_correction": True}).bse
    assert get_values(lw.ols("y ~ x + C(k)", data, weights="w", se="HAC", lags=lags, order="t").se) == approx(
        expected, 1e-7
    )


def test_coefficient_determined_by_one_row_or_cluster_has_no_robust_error():
    fit = lw.ols("mpg ~ wt + C(carb)", CARS, se="HC3")  # one car each has 6 and 8 carburettors
    assert [name for name, se in fit.se.items() if np.isnan(se)] == ["carb[6]", "carb[8]"]
    assert fit.se["wt"] == approx(lw.ols("mpg ~ wt + C(carb)", CARS[CARS.carb < 6], se="HC3").se["wt"])
    assert np.isnan(get_values(lw.ols("mpg ~ C(cyl)", CARS, cluster="cyl").se)).all()


def test_nested_f_test():
    small, large = "mpg ~ wt", "mpg ~ poly(wt, 2) + C(cyl)"
    peer = smf.ols("mpg ~ wt + I(wt**2) + C(cyl)", CARS)
    result = lw.test(lw.ols(small, CARS), lw.ols(large, CARS.iloc[::-1]))
    assert (result.statistic, result.p_value, result.df) == approx(
        peer.fit().compare_f_test(smf.ols(small, CARS).fit())
    )
    robust = peer.fit(cov_type="HC3").f_test(np.eye(5)[[1, 2, 4]]).fvalue
    assert lw.test(lw.ols(small, CARS), lw.ols(large, CARS, se="HC3")).statistic == approx(robust)


@pytest.mark.parametrize(
    ("small", "large", "message"),
    [
        ("mpg ~ wt + hp", "mpg ~ wt", "lacks 'hp'"),
        ("mpg ~ hp", "mpg ~ wt + qsec", "lacks 'hp'"),
        ("log(mpg) ~ wt", "mpg ~ wt + hp", "different responses"),
        ("mpg ~ wt", "mpg ~ scale(wt)", "same model"),
    ],
)
def test_models_that_are_not_nested_are_refused(small, large, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.test(lw.ols(small, CARS), lw.ols(large, CARS))


def test_one_feature_reports_its_correlation_and_means():
    fit = lw.ols("mpg ~ wt", CARS)
    assert fit.stats["correlation"] == approx(CARS.mpg.corr(CARS.wt))
    assert "wt = 3.217, mpg = 20.09" in " ".join(str(fit).split())


def test_perfect_fit_and_constant_response_have_no_tests():
    perfect = lw.ols("y ~ wt + hp", CARS.assign(y=0.1 * CARS.wt + 0.3))
    assert perfect.terms().p_value.isna().all()
    assert perfect.stats["r2"] == 1
    constant = lw.ols("y ~ wt", CARS.assign(y=0.1))
    assert np.isnan(constant.stats["r2"])
    assert [notice.code for notice in constant.notices] == ["constant_response"]


def test_modified_data_is_detected():
    x, y = CARS[["wt", "hp"]].to_numpy().copy(), CARS.mpg.to_numpy().copy()
    fit = lw.ols(x, y)
    y[[0, 5]] = y[[5, 0]]
    with pytest.raises(lw.LeastwiseError, match="changed"):
        fit.rows()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": [], "y": []}, {}, "no rows"),
        ({"x": [1, 2], "y": [1, 3]}, {}, "rows: 2 coefficients.* 3,"),
        ({"x": [None] * 4, "y": [1, 3, 4, 4]}, {}, "4 in x"),
        ({"x": [1, 2, np.inf, 4], "y": [1, 3, 4, 4]}, {}, "'x'.*infinite.*row 2"),
        ({"x": [1, 2, 3, 4], "y": list("abab")}, {}, "logistic"),
        ({"x": list("abcdef"), "y": range(6)}, {}, "identifier"),
        ({"x": ["1.5", "2", "n/a", "4"], "y": range(4)}, {}, "'n/a'"),
        ({"x": [1, 2, 3], "y": [1, 2]}, {}, "length.*'x'.* 3.*'y'.* 2"),
        ({"x": [1e200, 2e200, 5e200], "y": [1, 2, 4]}, {}, "units"),
        ({"x": [1e-200, 2e-200, 5e-200], "y": [1, 2, 4]}, {}, "units"),
        ({"x": [1, 2, 3, 4], "y": [1, 3, 4, 4]}, {"cluster": [7] * 4}, "one cluster"),
        ({"x": [1, 2, 3, 4], "y": [1, 3, 4, 4]}, {"weights": [1, -1, 1, 1]}, "row 1"),
        ({"x": [1, 2, 3, 4], "y": [1, 3, 4, 4]}, {"weights": [1, 1]}, "2 values"),
        ({"x": [1, 2, 3, 4], "y": [1, 3, 4, 4]}, {"se": "hc3"}, r"se='hc3'.*'HC3'\?"),
        ({"x": [1, 2, 2, 4], "y": [1, 3, 4, 4]}, {"se": "HAC", "order": "x"}, "same x"),
    ],
)
def test_invalid_input_error_names_the_cause(data, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols("y ~ x", data, **options)


def test_parentheses_in_a_column_name_are_preserved():
    cars = load_dataset("datasets", "mtcars").rename(columns={"carb": "carb (n)", "wt": "(t) weight"})
    text = str(lw.ols("mpg ~ hp", cars, cluster="carb (n)", weights="(t) weight", intercept=np.False_))
    assert "carb (n) (6)" in text
    assert "weighted by (t) weight" in text


@pytest.mark.parametrize("rows", [(0, 1), (1, 256), (5, 261), (3, 8191)])
def test_swapped_rows_of_a_large_array_are_detected(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8192, 3))
    fit = lw.ols(x, rng.normal(size=len(x)))
    x[list(rows)] = x[list(reversed(rows))]
    with pytest.raises(lw.LeastwiseError, match="changed"):
        fit.rows()
