"""The methods that only large problems select, against dense formulas or the methods of small problems."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.inference import bell_mccaffrey, cluster_reader, leverage_sums, working_model
from leastwise.inference.cluster_batches import factor_grams
from leastwise.solvers.glm import maximum_likelihood


def simulate_table(row_count, cluster_count=100, seed=0):
    rng = np.random.default_rng(seed)
    g, (x, v) = rng.integers(0, cluster_count, row_count), rng.standard_normal((2, row_count))
    g[: row_count // 10] = 0  # one cluster of high leverage
    y = x + rng.standard_normal(cluster_count)[g] + rng.standard_normal(row_count) * np.exp(v / 3)
    columns = {"x": x, "v": v, "u": np.sin(g), "y": y, "g": g, "h": rng.integers(0, 30, row_count)}
    return columns | {"w": rng.integers(1, 4, row_count) * 1.0, "count": rng.poisson(np.exp(x / 2 - v / 3))}


def summarize_fit(fit):
    return np.array([fit.terms()[name] for name in ("estimate", "std_error", "df")])


@pytest.mark.parametrize("max_exact_cells", [0, 1 << 23])
@pytest.mark.parametrize(
    ("formula", "cluster_count", "weights"),
    [
        ("y ~ x + v + u", 250, None),
        ("y ~ x + u", 1500, None),
        ("y ~ x + C(h)", 1500, None),
        ("y ~ x + v + u", 600, "w"),
    ],
)
def test_the_series_for_small_leverage_gives_equal_errors_and_no_more_df(
    monkeypatch, formula, cluster_count, weights, max_exact_cells
):
    data = simulate_table(4000, cluster_count)
    monkeypatch.setattr(bell_mccaffrey, "_MAX_EXACT_CELLS", max_exact_cells)
    actual = summarize_fit(lw.ols(formula, data, cluster="g", weights=weights))
    monkeypatch.setattr(working_model, "_MAX_SERIES_LEVERAGE", -1)
    ratios = actual / summarize_fit(lw.ols(formula, data, cluster="g", weights=weights))
    assert_allclose(ratios[: 3 if max_exact_cells else 2], 1, rtol=1e-10 if weights else 1e-11)
    # The series bounds each eigenvalue of a cluster by their norm, which is at most 0.02.
    assert ((ratios[2] > (0.96 if weights else 0.98)) & (ratios[2] < 1 + 1e-10)).all()


def test_negligible_leverages_make_the_bound_on_df_nearly_exact(monkeypatch):
    rng = np.random.default_rng(0)
    x, y, codes = rng.uniform(-1, 1, (30_000, 2)), rng.standard_normal(30_000), np.arange(30_000) // 3
    exact = lw.ols(x, y, cluster=codes)
    monkeypatch.setattr(bell_mccaffrey, "_MAX_EXACT_INFLUENCES", 100_000)
    ratios = summarize_fit(lw.ols(x, y, cluster=codes))[2] / summarize_fit(exact)[2]
    assert ((ratios > 0.999) & (ratios < 1)).all()
    x[0] = 10  # one influential cluster
    actual = summarize_fit(lw.ols(x, y, cluster=codes))
    monkeypatch.undo()
    assert_allclose(actual, summarize_fit(lw.ols(x, y, cluster=codes)), rtol=1e-12)


@pytest.mark.parametrize("max_dense_width", [0, 128])
@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (lw.ols, "y ~ x + C(h)", {"cluster": "g", "weights": "w"}),
        (lw.ols, "y ~ x + v", {"cluster": ["g", "h"], "se": "CR2"}),
        (lw.ols, "y ~ x | h", {"cluster": "g"}),
        (lw.ols, "y ~ u | x ~ instrument", {"cluster": "g"}),
        (lw.logistic, "level ~ x", {"cluster": "g"}),
        (lw.fit_glm, "count ~ x + offset(v / 9)", {"cluster": "g", "family": "poisson"}),
    ],
)
def test_clusters_gathered_by_index_equal_those_of_a_stream(monkeypatch, model, formula, options, max_dense_width):
    data = simulate_table(1500, 400)
    data |= {"level": np.digitize(data["y"], [-1, 1]).astype(str), "instrument": data["x"] + data["v"] / 2}
    data["x"][::17] = np.nan
    expected = summarize_fit(model(formula, pl.LazyFrame(data), **options))
    monkeypatch.setattr(cluster_reader, "_PARTITION_CELLS", 500)
    monkeypatch.setattr(cluster_reader, "_MAX_DENSE_WIDTH", max_dense_width)
    assert_allclose(summarize_fit(model(formula, data, **options)), expected, rtol=1e-7)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.integers(1, 8), st.integers(0, 1000))
def test_a_factored_gram_keeps_the_cross_products_at_any_rank(row_count, width, seed):
    rng = np.random.default_rng(seed)
    scales = 10.0 ** rng.integers(-40, 40, width) * (rng.random(width) < 0.8)
    values = rng.standard_normal((3, row_count, width))[..., rng.integers(0, width, width)] * scales
    augmented = np.dstack([values, rng.standard_normal((3, row_count))])
    units, batch = np.append(np.where(scales > 0, scales, 1), 1), factor_grams(augmented.mT @ augmented)
    actual, expected = batch.values.mT @ np.dstack([batch.values, batch.residuals]), values.mT @ augmented
    assert_allclose(actual / units / units[:-1, None], expected / units / units[:-1, None], atol=1e-11)


@pytest.mark.parametrize("unit", [1, 1e-8, 1e30])
@pytest.mark.parametrize("extreme", [0, 1e7])
@pytest.mark.parametrize(
    "options",
    [{"se": "HC3"}, {"weights": "w"}, {"family": "poisson"}, {"family": "poisson", "weights": "w"}],
    ids=str,
)
def test_single_precision_leverages_leave_the_errors_unchanged(monkeypatch, set_block_rows, options, extreme, unit):
    data = simulate_table(6000)
    data["u"][0] += extreme
    data["v"] *= unit
    set_block_rows(2000)
    fit = lw.fit_glm if "family" in options else lw.ols
    expected = summarize_fit(fit("count ~ x + v + u", data, **options))
    monkeypatch.setattr(leverage_sums, "_LARGE_PROBLEM_CELLS", 0)
    actual = summarize_fit(fit("count ~ x + v + u", data, **options))
    assert_allclose(actual[:2], expected[:2], rtol=1e-8)
    assert_allclose(actual[2], expected[2], rtol=1e-5)


@pytest.mark.parametrize("order", ["C", "F"])
def test_single_precision_leverages_of_a_wide_design_match_the_dense_formula(monkeypatch, order):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((5000, 70)) + rng.standard_normal((5000, 1)), rng.standard_normal(5000)
    design = np.column_stack([np.ones(len(y)), x])
    influences = np.linalg.pinv(design)
    squares = (y - design @ (influences @ y)) ** 2 / (1 - np.vecdot(design, influences.T))
    monkeypatch.setattr(leverage_sums, "_LARGE_PROBLEM_CELLS", 0)
    fit = lw.ols(np.asarray(x, order=order), y, se="HC2")
    assert_allclose(list(fit.se.values()), np.sqrt(influences**2 @ squares), rtol=1e-8)


def test_the_leverage_floor_lowers_the_bound_on_df_by_a_limited_factor(monkeypatch):
    data = simulate_table(6000) | {"rare": 1.0 * (np.arange(6000) < 5)}

    def compute_df():
        fit = lw.fit_glm("count ~ x + v + rare", data, family="poisson")
        return np.array(lw.test_hypothesis(fit, ["x + 1e-5 * rare", "x + rare", "x + v"])["df"])

    expected = compute_df()
    monkeypatch.setattr(leverage_sums, "_LARGE_PROBLEM_CELLS", 0)
    ratios = compute_df() / expected
    assert 0.5 < ratios[0] < 1
    assert_allclose(ratios[1:], 1, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"se": "HC0"}, "understated_robust_errors"),
        ({"se": "HC1"}, "understated_robust_errors"),
        ({"se": "HAC", "lags": 3}, "understated_robust_errors"),
        ({"se": "HAC"}, "undefined_robust_errors"),
        ({"se": "CR1", "cluster": "g"}, "understated_clustered_errors"),
        ({"se": "CR1", "cluster": ["g", "h"]}, "understated_clustered_errors"),
    ],
    ids=str,
)
def test_an_error_that_omits_a_row_or_cluster_of_leverage_one_has_a_notice(options, code):
    data = simulate_table(600, 40)
    data["treated"] = 1.0 * (data["g"] == 7 if "cluster" in options else np.arange(600) == 7)
    notices = {notice.code: notice.parameters for notice in lw.ols("y ~ x + treated", data, **options).notices}
    assert notices[code]["columns"] == ("treated",)
    assert not lw.ols("y ~ x + v", data, **options).notices


def test_fewer_clusters_than_coefficients_are_not_reported_as_leverage():
    fit = lw.ols("y ~ x + v + C(h)", simulate_table(2000, 25), cluster="g", se="CR1")
    assert not fit.notices


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_the_default_for_two_clusterings_does_not_depend_on_units(unit):
    data = simulate_table(3000) | {"g": np.arange(3000) % 100}
    data["x"] *= unit
    default, textbook = (lw.ols("y ~ x + v", data, cluster=["g", "h"], se=se) for se in (None, "CR1"))
    assert_allclose(summarize_fit(default), summarize_fit(textbook))


def simulate_glm_table(is_gaussian, row_count=12_000):
    rng = np.random.default_rng(3)
    x = rng.standard_normal((4, row_count))
    if not is_gaussian:
        x[1], x[2] = x[1] > 2.5, np.minimum(np.exp(x[2]), 8) / 2
    eta, exposure = np.dot([0.5, 1.5, -0.8, 0], x) / (1 + is_gaussian), rng.uniform(1, 3, row_count)
    columns = {"event": 2 * eta + rng.logistic(size=row_count) > 1, "count": rng.poisson(exposure * np.exp(eta))}
    columns |= {"level": np.digitize(eta + rng.logistic(size=row_count), [-1, 1]).astype(str), "exposure": exposure}
    return (
        dict(zip("abcd", x, strict=True))
        | columns
        | {"cost": rng.gamma(2, np.exp(eta)), "w": rng.integers(1, 4, row_count)}
    )


@pytest.mark.parametrize("is_gaussian", [True, False])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("event ~ a * b + c + d", {}),
        ("event ~ a + b + c + d - 1", {"weights": "w"}),
        ("event ~ d", {}),
        ("level ~ a + b", {}),
        ("event ~ a + b + c", {"family": "binomial", "link": "probit"}),
        ("count ~ a + b + c + d + offset(log(exposure))", {"family": "poisson", "se": "classical"}),
        ("cost ~ a + b + c", {"family": "gamma"}),
    ],
    ids=str,
)
def test_approximate_iterates_lead_to_the_same_fit_and_likelihood_ratios(monkeypatch, formula, options, is_gaussian):
    data, fit_model = simulate_glm_table(is_gaussian), lw.fit_glm if "family" in options else lw.logistic
    expected = fit_model(formula, data, **options)
    expected_statistics = expected.anova(test="lr")["statistic"]
    monkeypatch.setattr(maximum_likelihood, "_LARGE_PROBLEM_CELLS", 0)
    actual = fit_model(formula, data, **options)
    assert_allclose(list(actual.coef.values()), list(expected.coef.values()), rtol=1e-7, atol=1e-9)
    assert_allclose(list(actual.se.values()), list(expected.se.values()), rtol=2e-6)
    assert_allclose(actual.stats["deviance"], expected.stats["deviance"], rtol=1e-12)
    assert_allclose(actual.anova(test="lr")["statistic"], expected_statistics, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_sample_of_a_stream_need_not_be_typical(monkeypatch, is_sorted):
    frame = pl.DataFrame(simulate_glm_table(is_gaussian=False))
    frame = frame.sort("count") if is_sorted else frame
    expected = summarize_fit(lw.fit_glm("count ~ a + b + c", frame, family="poisson"))
    monkeypatch.setattr(maximum_likelihood, "_LARGE_PROBLEM_CELLS", 0)
    assert_allclose(summarize_fit(lw.fit_glm("count ~ a + b + c", frame.lazy(), family="poisson")), expected, rtol=1e-6)


@pytest.mark.parametrize("separated_count", [5, 6000])
def test_approximate_iterates_do_not_hide_separation(monkeypatch, separated_count):
    data = simulate_glm_table(is_gaussian=True)
    data["b"] = 1.0 * (data["event"] & (np.cumsum(data["event"]) <= separated_count))
    monkeypatch.setattr(maximum_likelihood, "_LARGE_PROBLEM_CELLS", 0)
    with pytest.raises(lw.LeastwiseError, match="Separation"):
        lw.logistic("event ~ a + b + c", data)
