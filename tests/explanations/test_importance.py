import mpmath
import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import approx, get_values, load_dataset
from scipy import stats

import leastwise as lw
from leastwise.effects.importance import compute_equivalent_t
from leastwise.notices import Notice


def get_importance(fit):
    table = lw.explain(fit).importance()
    assert list(table["importance"]) == sorted(table["importance"], reverse=True)
    return dict(zip(table["term"], table["importance"], strict=True))


def test_a_factor_gets_the_t_with_the_p_value_of_its_joint_test():
    cars = load_dataset("datasets", "mtcars")
    reference = smf.ols("mpg ~ wt + C(cyl)", cars).fit()
    joint = stats.t.isf(sm.stats.anova_lm(reference, typ=2).loc["C(cyl)", "PR(>F)"] / 2, 28)
    for formula in ("mpg ~ wt + C(cyl)", "mpg ~ 0 + wt + C(cyl)"):
        assert get_importance(lw.ols(formula, cars)) == approx({"wt": abs(reference.tvalues["wt"]), "cyl": joint})


@pytest.mark.parametrize(("count", "f", "df"), [(3, 5.0, 20), (4, 150.0, 1000), (9, 2000.0, 5000), (2, 1e9, 100)])
def test_the_equivalent_t_is_accurate_where_p_values_underflow(count, f, df):
    def compute_log_p_value(chi_squared, count):
        return float(mpmath.log(mpmath.betainc(df / 2, count / 2, 0, df / (df + chi_squared), regularized=True)))

    t = compute_equivalent_t(count, f, stats.f.sf(f, count, df), df)
    assert compute_log_p_value(t**2, 1) == approx(compute_log_p_value(f * count, count), 1e-6)


def test_importance_does_not_depend_on_the_origin_of_a_feature():
    cars = load_dataset("datasets", "mtcars")
    shifted = cars.assign(wt=cars.wt * 1e3 + 1e5)
    assert get_importance(lw.ols("mpg ~ wt * hp", shifted)) == approx(
        get_importance(lw.ols("mpg ~ wt * hp", cars)), 1e-7
    )


def test_penalised_fits_use_standardised_coefficients_and_selection():
    boston = load_dataset("MASS", "Boston").assign(site=lambda table: table.index % 15)
    fit = lw.lasso("medv ~ rm + lstat + age + C(rad) + C(site)", boston, alpha=0.2)
    contributions = lw.contributions(fit, boston)
    assert get_importance(fit) == approx(
        {name: contributions[name].std(ddof=0) for name in ("rm", "lstat", "age", "rad", "site")}
    )
    assert get_importance(fit)["rm"] == approx(abs(fit.coef["rm"]) * boston.rm.std(ddof=0))
    assert lw.explain(fit).importance()["selected"][0] == 1


def test_wide_sparse_fits_are_explained_briefly():
    x = scipy.sparse.random_array((200, 1500), density=0.05, rng=0, format="csr")
    fit = lw.lasso(x, 10 * x[:, [7]].toarray()[:, 0] + np.random.default_rng(0).normal(0, 0.1, 200), alpha=0.02)
    explanation = lw.explain(fit)
    assert explanation.effects.ranking[0].importance == approx(abs(get_values(fit.coef)[8]) * x[:, [7]].toarray().std())
    assert explanation.effects.feature_names[0] == "x8"
    assert len(str(explanation).splitlines()) < 100


def simulate_data(seed, n=400):
    return dict(zip(("a", "b", "c", "noise"), np.random.default_rng(seed).standard_normal((4, n)), strict=True))


def test_fidelity_follows_the_checks():
    data = simulate_data(0)
    data["y"] = data["a"] + data["a"] ** 2 + data["noise"]
    misspecified, correct = (lw.explain(lw.ols(formula, data)).fidelity for formula in ("y ~ a", "y ~ a + I(a^2)"))
    assert (misspecified.verdict, misspecified.at_fault[0], correct.verdict) == ("doubtful", "linearity", "ok")


def test_stability_names_insignificant_and_collinear_terms():
    data = simulate_data(1)
    data |= {"y": 3 * data["a"] + data["noise"], "duplicate": data["a"] + 0.1 * data["c"]}
    assert lw.explain(lw.ols("y ~ a", data)).stability.verdict == "ok"
    assert lw.explain(lw.ols("y ~ a + b", data)).stability.reasons == (
        Notice("insignificant_terms", {"names": ("b",)}),
    )
    assert set(lw.explain(lw.ols("y ~ a + duplicate", data)).stability.at_fault) == {"a", "duplicate"}
    assert lw.explain(lw.ols("y ~ a + I(2 * a)", data)).stability.at_fault == ("I(2 * a)",)
    for fit in (lw.ridge("y ~ a + b", data, alpha=1), lw.pls("y ~ a + b", data, components=2)):
        assert lw.explain(fit).stability.at_fault == ("b",)
