"""The sandwich estimators against R, dense textbook formulas, repeated rows and other layouts of the same data."""

from dataclasses import replace
from fractions import Fraction

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from helpers import load_dataset
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw
from leastwise.inference import bell_mccaffrey, cluster_batches, cluster_reader, wide_clusters
from leastwise.inference.autocorrelated import choose_cosine_count
from leastwise.inference.covariance import compute_robust_covariance
from leastwise.inference.degrees_of_freedom import VarianceBounds, VarianceMoments

ESTIMATORS = {
    "HC0": ("HC0", {}, {}),
    "HC1": ("HC1", {}, {}),
    "HC2": ("HC2", {}, {"adjust_hc2_df": True}),
    "HC3": ("HC3", {}, {}),
    "CR1": ("CR1", {"groups": "g"}, {}),
    "CR2": ("CR2", {"groups": "g"}, {}),
    "CR2 small clusters": ("CR2", {"groups": "pair"}, {}),
    "CR1 two-way": ("CR1", {"groups": ["g", "h"]}, {}),
    "CR2 two-way": ("CR2", {"groups": ["g", "h"]}, {}),
    "cosine": ("HAC", {}, {}),
    "Newey-West": ("HAC", {}, {"lags": 4}),
}


@pytest.fixture(autouse=True)
def keep_factors_sparse(monkeypatch):
    """The factors here are narrow enough to be made dense, which would leave the sparse batches untested."""
    monkeypatch.setattr(cluster_reader, "_MAX_DENSE_WIDTH", 0)


def load_chicks():
    data = load_dataset("datasets", "ChickWeight")
    return data.assign(w=1.0 + (np.arange(len(data)) % 5) ** 2, heavy=data.weight > 40 + 8 * data.Time)


def simulate_data(row_count=240):
    rng = np.random.default_rng(0)
    g, x = rng.integers(0, 12, row_count), rng.standard_normal(row_count)
    y = x + rng.standard_normal(12)[g] + rng.standard_normal(row_count)
    columns = {"x": 100 + x, "v": rng.lognormal(size=row_count), "y": y, "b": y > 0, "k": np.digitize(y, [-1, 0, 1])}
    columns |= {"g": g, "h": rng.integers(0, 7, row_count), "f": rng.integers(0, 20, row_count)}
    columns |= {"pair": rng.integers(0, row_count // 2, row_count), "w": rng.integers(1, 5, row_count)}
    return pd.DataFrame(columns | {"t": np.arange(row_count)})


DATA = simulate_data()


def get_errors(problem, result):
    return np.sqrt(np.abs(problem.basis.compute_variances(result.covariance)))


def run_joint_test(problem, coefficients, result, columns):
    contrasts = problem.basis.build_contrasts(np.array(columns))
    values = contrasts @ coefficients
    chi_squared = values @ np.linalg.solve(contrasts @ result.covariance @ contrasts.T, values)
    test = result.df.compute_joint_test(contrasts, chi_squared)
    return test.statistic, test.df_resid, test.p_value


def summarize_estimator(fit_model, name, formula, data, **options):
    covariance_type, roles, settings = ESTIMATORS[name]
    problem, _ = fit_model(formula, data, logistic=formula[0] != "y", **roles, **options)
    result = compute_robust_covariance(replace(problem, model_df=problem.residual_df), covariance_type, **settings)
    return np.concatenate([get_errors(problem, result), result.df.coefficient_df])


def compute_dense_cr2(problem, codes):
    """Return the CR2 covariance and a function for a contrast's df, from the n x n residual maker."""
    parts = problem.data.reduce(lambda rows: [problem.scores(rows)])
    ((z, factors, weights),) = parts
    sqrt_weights = np.ones(len(z)) if weights is None else np.sqrt(weights)
    x, residuals = z.toarray() * sqrt_weights[:, None], factors / sqrt_weights
    codes = np.repeat(np.asarray(codes), len(x) // len(codes))
    bread = np.linalg.inv(x.T @ x)
    residual_maker, influences = np.eye(len(x)) - x @ bread @ x.T, []
    for code in np.unique(codes):
        is_member = codes == code
        eigenvalues, vectors = np.linalg.eigh(residual_maker[np.ix_(is_member, is_member)])
        adjustment = vectors * np.where(eigenvalues > 1e-9, eigenvalues, np.inf) ** -0.5 @ vectors.T
        influences.append(residual_maker[:, is_member] @ adjustment @ x[is_member] @ bread)
    sums = residuals @ np.array(influences)

    def compute_df(contrast):
        vectors = np.array(influences) @ contrast
        return np.sum(vectors**2) ** 2 / np.sum((vectors @ vectors.T) ** 2)

    return sums.T @ sums, compute_df


@pytest.mark.parametrize(
    ("case", "formula", "options"),
    [
        ("ols", "weight ~ Time + C(Diet)", {}),
        ("sampling", "weight ~ Time + C(Diet)", {"weights": "w", "weight_type": "sampling"}),
        ("precision", "weight ~ Time + C(Diet)", {"weights": "w"}),
        ("logistic", "heavy ~ Time + C(Diet)", {"logistic": True}),
        ("dummies", "weight ~ Time + I(Time**2) + C(Chick)", {}),
        ("sampling_dummies", "weight ~ Time + I(Time**2) + C(Chick)", {"weights": "w", "weight_type": "sampling"}),
    ],
)
def test_cr2_matches_club_sandwich(fit_model, reference, case, formula, options):
    problem, coefficients = fit_model(formula, load_chicks(), groups="Chick", **options)
    result, expected = compute_robust_covariance(problem, "CR2"), reference[case]
    reported, tested = ([1, 2], [1, 2]) if "dummies" in case else (slice(None), [2, 3, 4])
    assert_allclose(get_errors(problem, result)[reported], expected["std_error"], rtol=1e-7)
    assert_allclose(result.df.coefficient_df[reported], expected["df"], rtol=1e-7)
    assert_allclose(run_joint_test(problem, coefficients, result, tested), expected["joint"], rtol=1e-6)


def test_logistic_cr2_is_close_to_the_adjustment_on_the_response_scale(fit_model, reference):
    problem, _ = fit_model("heavy ~ Time + C(Diet)", load_chicks(), logistic=True, groups="Chick")
    result, expected = compute_robust_covariance(problem, "CR2"), reference["logistic_response_scale"]
    assert_allclose(get_errors(problem, result), expected["std_error"], rtol=5e-3)
    assert_allclose(result.df.coefficient_df, expected["df"], rtol=5e-3)


def test_hc2_df_match_club_sandwich_with_one_row_per_cluster(fit_model, reference):
    problem, coefficients = fit_model("weight ~ Time + C(Diet)", load_chicks())
    result = compute_robust_covariance(problem, "HC2", adjust_hc2_df=True)
    assert_allclose(result.df.coefficient_df, reference["rows"]["df"], rtol=1e-8)
    assert_allclose(run_joint_test(problem, coefficients, result, [2, 3, 4]), reference["rows"]["joint"], rtol=1e-7)


@pytest.mark.parametrize("covariance_type", ["HC0", "HC1", "HC2", "HC3"])
def test_hc_errors_match_sandwich(fit_model, reference, covariance_type):
    problem, _ = fit_model("weight ~ Time + C(Diet)", load_chicks(), weights="w", weight_type="sampling")
    errors = get_errors(problem, compute_robust_covariance(problem, covariance_type))
    assert_allclose(errors, reference["heteroscedastic"][covariance_type], rtol=1e-9)


@pytest.mark.parametrize("cluster", ["g", "pair", "t"])
@pytest.mark.parametrize("formula", ["y ~ x + v", "y ~ x + C(f) + v", "y ~ x * C(h) + v * C(g)", "b ~ x", "k ~ x"])
def test_cr2_matches_the_dense_formula(fit_model, formula, cluster):
    problem, _ = fit_model(formula, DATA, logistic=formula[0] != "y", groups=cluster)
    result, (covariance, compute_df) = (
        compute_robust_covariance(problem, "CR2"),
        compute_dense_cr2(problem, DATA[cluster]),
    )
    assert_allclose(result.covariance, covariance, rtol=1e-6, atol=1e-10)
    columns = np.setdiff1d(problem.basis.retained, result.undefined_columns)
    expected = [compute_df(contrast) for contrast in problem.basis.build_contrasts(columns)]
    assert_allclose(result.df.coefficient_df[columns], expected, rtol=1e-4)


def test_a_sparse_cluster_may_have_only_zero_residuals(fit_model):
    problem, _ = fit_model("y ~ x + C(f)", DATA, groups="g")

    def compute_scores(rows, scores=problem.scores):
        z, factors, weights = scores(rows)
        return z, factors * (DATA.g.to_numpy()[rows.block.row_numbers] > 2), weights

    problem = replace(problem, scores=compute_scores)
    z, residuals, _ = problem.data.reduce(lambda rows: [compute_scores(rows)])[0]
    x, meat = z.toarray(), 0
    for is_member in (DATA.g == code for code in range(12)):
        eigenvalues, vectors = np.linalg.eigh(x[is_member] @ problem.bread @ x[is_member].T)
        score = x[is_member].T @ (vectors / np.sqrt(1 - eigenvalues)) @ vectors.T @ residuals[is_member]
        meat += np.outer(score, score)
    assert_allclose(compute_robust_covariance(problem, "CR2").covariance, problem.bread @ meat @ problem.bread)


def test_multinomial_scores_have_the_textbook_gradient_and_information(fit_model):
    problem, coefficients = fit_model("k ~ v", DATA, logistic=True)
    x = np.column_stack([np.ones(len(DATA)), DATA.v])
    odds = np.exp(x @ problem.basis.to_design_coef(coefficients).reshape(3, 2).T)
    probabilities = odds / (1 + odds.sum(axis=1, keepdims=True))
    scores = ((np.eye(4)[DATA.k, 1:] - probabilities)[:, :, None] * x[:, None, :]).reshape(len(x), -1)
    bread = np.linalg.inv(
        sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(row, row)) for p, row in zip(probabilities, x, strict=True))
    )
    errors = get_errors(problem, compute_robust_covariance(problem, "HC0"))
    assert_allclose(errors**2, np.diag(bread @ scores.T @ scores @ bread), rtol=1e-8)
    assert_allclose(compute_robust_covariance(problem, "HC2").covariance, compute_dense_cr2(problem, DATA.t)[0])


def test_contrast_df_match_the_dense_formula(fit_model):
    problem, _ = fit_model("y ~ x + v", DATA, groups="g")
    df, contrasts = compute_robust_covariance(problem, "CR2").df, np.random.default_rng(0).standard_normal((6, 3))
    compute_df = compute_dense_cr2(problem, DATA.g)[1]
    assert isinstance(df.components[0], VarianceMoments)
    assert_allclose(df.compute_contrast_df(contrasts), [compute_df(contrast) for contrast in contrasts])


@pytest.mark.parametrize("cluster", ["g", "pair"])
def test_df_past_the_size_limits_are_conservative(fit_model, monkeypatch, cluster):
    problem, coefficients = fit_model("y ~ x + v + b", DATA, groups=cluster)
    exact = compute_robust_covariance(problem, "CR2")
    monkeypatch.setattr(bell_mccaffrey, "_MAX_EXACT_CELLS", 0)
    bounded = compute_robust_covariance(problem, "CR2")
    assert isinstance(bounded.df.components[0], VarianceBounds)
    ratios = bounded.df.coefficient_df / exact.df.coefficient_df
    assert ((ratios > 0.7) & (ratios <= 1)).all()
    bounded_df, exact_df = (run_joint_test(problem, coefficients, result, [1, 2, 3])[1] for result in (bounded, exact))
    assert 0 < bounded_df <= exact_df


def test_fourth_moments_of_few_rows_are_not_stored(fit_model):
    problem, _ = fit_model("y ~ x + v + w + t", DATA[:30], groups="g")
    assert isinstance(compute_robust_covariance(problem, "CR2").df.components[0], VarianceBounds)


def test_a_factor_with_many_levels_has_a_joint_test(fit_model):
    problem, coefficients = fit_model("y ~ C(level)", DATA.assign(level=DATA.t % 40))
    result = compute_robust_covariance(problem, "HC2", adjust_hc2_df=True)
    # Six rows for each level: the exact Wishart df of the 40 means are 41 * 5 / 2.
    assert 0.9 * 102.5 < run_joint_test(problem, coefficients, result, range(1, 40))[1] + 38 <= 102.5 * 1.03


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "w", "weight_type": "sampling"}])
@pytest.mark.parametrize(("formula", "defined"), [("y ~ x + treated", [0, 1]), ("y ~ x + C(g)", [1])])
def test_coefficients_that_one_cluster_determines_are_undefined(fit_model, formula, defined, options):
    problem, _ = fit_model(formula, DATA.assign(treated=DATA.g == 3, x=DATA.x - 100), groups="g", **options)
    result = compute_robust_covariance(problem, "CR2")
    undefined = np.setdiff1d(np.arange(problem.rank), defined)
    assert result.undefined_columns == tuple(undefined)
    assert np.isnan(result.df.coefficient_df[undefined]).all()
    assert (result.df.coefficient_df[defined] > 5).all()


def test_predictions_in_the_one_treated_cluster_are_undefined(fit_model):
    problem, _ = fit_model("y ~ x + treated", DATA.assign(treated=DATA.g == 3), groups="g")
    z = problem.data.collect(lambda rows: problem.scores(rows)[0].toarray())
    is_undefined = compute_robust_covariance(problem, "CR2").undefined.find_undefined(z)
    assert (is_undefined == (DATA.g == 3)).all()


def test_two_way_cr2_is_the_dense_combination(fit_model):
    problem, _ = fit_model("y ~ x + v", DATA, groups=["g", "h"])
    result = compute_robust_covariance(problem, "CR2")
    (by_g, df_g), (by_h, df_h), (by_both, _) = (
        compute_dense_cr2(problem, codes) for codes in (DATA.g, DATA.h, DATA.g * 7 + DATA.h)
    )
    eigenvalues, vectors = np.linalg.eig((by_g - by_both) @ np.linalg.inv(problem.bread))
    assert_allclose(result.covariance, by_h + vectors * eigenvalues.clip(0) @ np.linalg.inv(vectors) @ problem.bread)
    assert_allclose(result.df.compute_contrast_df(np.eye(3)), [min(df_g(row), df_h(row)) for row in np.eye(3)])


def test_nested_two_way_clusters_equal_the_outer_clusters(fit_model):
    data = DATA.assign(outer=DATA.g // 2)
    results = [
        compute_robust_covariance(fit_model("y ~ x", data, groups=groups)[0], "CR2")
        for groups in ("outer", ["g", "outer"])
    ]
    assert_allclose(results[0].covariance, results[1].covariance)


@pytest.mark.parametrize("groups", ["g", ["g", "h"]])
def test_cr1_matches_the_dense_formula(fit_model, groups):
    problem, _ = fit_model("y ~ x + v", DATA, groups=groups)
    scores = pd.DataFrame(problem.data.collect(lambda rows: (s := problem.scores(rows))[0].toarray() * s[1][:, None]))
    totals = [scores.groupby(keys).sum().to_numpy() for keys in (DATA.g, DATA.h, [DATA.g, DATA.h])]
    meats = [total.T @ total * len(total) / (len(total) - 1) * 239 / 237 for total in totals]
    meat = meats[0] if groups == "g" else meats[0] + meats[1] - meats[2]
    result = compute_robust_covariance(replace(problem, model_df=237), "CR1")
    assert_allclose(result.covariance, problem.bread @ meat @ problem.bread)
    assert result.df.max_df == (11 if groups == "g" else 6)


@pytest.mark.parametrize("lags", [None, 0, 5])
def test_hac_matches_the_dense_formula(fit_model, lags):
    problem, coefficients = fit_model("y ~ x + v", DATA)
    scores = problem.data.collect(lambda rows: (s := problem.scores(rows))[0].toarray() * s[1][:, None])
    result, times = compute_robust_covariance(problem, "HAC", lags=lags), np.arange(240)
    if lags is None:
        cosines = np.sqrt(2) * np.cos(np.pi * np.arange(1, 16)[:, None] * (times + 0.5) / 240)
        kernel = cosines.T @ cosines / 15
        statistic, df, p_value = run_joint_test(problem, coefficients, result, [1, 2])
        chi_squared = coefficients[1:] @ np.linalg.solve(result.covariance[1:, 1:], coefficients[1:])
        assert_allclose([statistic, df, p_value], [chi_squared * 14 / 30, 14, stats.f.sf(statistic, 2, 14)])
    else:
        kernel = (1 - np.abs(times[:, None] - times) / (lags + 1)).clip(0)
    assert_allclose(result.covariance, problem.bread @ scores.T @ kernel @ scores @ problem.bread * 240 / 237)


@pytest.mark.parametrize(("row_count", "expected"), [(3, 1), (5, 2), (50, 5), (200, 13), (1000, 40), (10**6, 4000)])
def test_cosine_count(row_count, expected):
    assert choose_cosine_count(row_count, row_count - 2) == expected


@pytest.mark.parametrize("extreme", [1e3, 1e6, 1e9])
@pytest.mark.parametrize("power", [1, 2])
def test_leverage_near_one_matches_exact_arithmetic(fit_model, extreme, power):
    x, y = np.append(DATA.x[:30] - 100, extreme), DATA.y[:31].to_numpy()
    problem, _ = fit_model("y ~ x", {"x": x, "y": y})
    result = compute_robust_covariance(problem, f"HC{power + 1}")
    x, y = (np.array([Fraction(value) for value in values]) for values in (x, y))
    x, y = x - x.sum() / 31, y - y.sum() / 31
    residuals, complements = y - x * (x @ y) / (x @ x), 1 - Fraction(1, 31) - x**2 / (x @ x)
    expected = (x**2 * residuals**2 / complements**power).sum() / (x @ x) ** 2
    assert_allclose(get_errors(problem, result)[1] ** 2, float(expected), rtol=1e-5)
    assert not len(result.undefined.directions)


@pytest.mark.parametrize("covariance_type", ["HC2", "HC3"])
def test_a_row_with_its_own_coefficient_is_undefined(fit_model, covariance_type):
    problem, _ = fit_model("y ~ x + first + second", DATA.assign(first=DATA.t == 0, second=DATA.t == 1))
    result = compute_robust_covariance(problem, covariance_type, adjust_hc2_df=True)
    remaining, _ = fit_model("y ~ x", DATA[2:])
    expected = compute_robust_covariance(remaining, covariance_type, adjust_hc2_df=True)
    assert result.undefined_columns == (2, 3)
    assert_allclose(get_errors(problem, result)[:2], get_errors(remaining, expected))
    assert_allclose(result.df.coefficient_df[:2], expected.df.coefficient_df)


@pytest.mark.parametrize("formula", ["y ~ x + v", "y ~ x + C(f)", "b ~ x", "k ~ x"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_frequency_weights_equal_repeated_rows(fit_model, name, formula):
    weighted = summarize_estimator(fit_model, name, formula, DATA, weights="w", weight_type="frequency")
    repeated = summarize_estimator(fit_model, name, formula, DATA.loc[DATA.index.repeat(DATA.w)])
    assert_allclose(weighted, repeated, rtol=1e-7)


def test_fractional_frequency_weights_are_refused(fit_model):
    problem, _ = fit_model("y ~ x", DATA.assign(w=1 + (DATA.t == 7) / 2), weights="w", weight_type="frequency")
    with pytest.raises(lw.LeastwiseError, match="row 7"):
        compute_robust_covariance(problem, "HC1")


@pytest.mark.parametrize("name", ["HC2", "CR2"])
def test_the_scale_of_sampling_weights_does_not_matter(fit_model, name):
    summaries = [
        summarize_estimator(
            fit_model, name, "b ~ x", DATA.assign(w=DATA.v * scale), weights="w", weight_type="sampling"
        )
        for scale in (1e-6, 1e6)
    ]
    assert_allclose(*summaries, rtol=1e-7)


@pytest.mark.parametrize("formula", ["y ~ x + v", "y ~ x + C(f)", "y ~ x * C(h) + v * C(h)"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_block_size_row_order_and_memory_limits_do_not_matter(fit_model, set_block_rows, monkeypatch, name, formula):
    options = {"weights": "v", "weight_type": "sampling", "order": "t"}
    expected = summarize_estimator(fit_model, name, formula, DATA, **options)
    set_block_rows(17)
    monkeypatch.setattr(cluster_reader, "_MAX_PASS_CELLS", 700)
    monkeypatch.setattr(cluster_reader, "_PARTITION_CELLS", 300)
    monkeypatch.setattr(cluster_batches, "_MAX_BATCH_CELLS", 2000)
    shuffled = DATA.sample(frac=1, random_state=0)
    if "CR2" in name:  # a stream takes several passes, and rows in memory are gathered by index
        stream = pl.from_pandas(shuffled).lazy()
        assert_allclose(summarize_estimator(fit_model, name, formula, stream, **options), expected, rtol=1e-6)
    assert_allclose(summarize_estimator(fit_model, name, formula, shuffled, **options), expected, rtol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x + C(g2)", "y ~ x * C(h) + v * C(h)"])
def test_large_clusters_are_reduced_while_merging(fit_model, set_block_rows, monkeypatch, formula):
    data = simulate_data(1500).assign(g2=lambda frame: frame.g * 2 + frame.t % 2)
    expected = summarize_estimator(fit_model, "CR2", formula, data)
    set_block_rows(100)
    monkeypatch.setattr(cluster_reader, "_MIN_COMPACTED_CELLS", 2000)
    data = pl.from_pandas(data).lazy()
    assert_allclose(summarize_estimator(fit_model, "CR2", formula, data), expected, rtol=1e-7)


def test_streams_and_dask_match_the_in_memory_covariance(fit_model):
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    workers = LocalCluster(n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", **options)
    with workers, Client(workers, set_as_default=False) as client, dask.config.set(scheduler=client):
        for name in ("HC2", "CR2 two-way", "cosine"):
            expected = summarize_estimator(fit_model, name, "y ~ x + C(f)", DATA)
            for data in (pl.from_pandas(DATA).lazy(), dd.from_pandas(DATA, npartitions=3)):
                assert_allclose(summarize_estimator(fit_model, name, "y ~ x + C(f)", data), expected, rtol=1e-7)


@pytest.mark.parametrize("formula", ["y ~ x + C(f)", "y ~ x + C(f) + treated", "y ~ x * C(h) + v * C(h)"])
def test_the_series_for_wide_clusters_matches_the_dense_formula(fit_model, monkeypatch, formula):
    data = simulate_data(900).assign(treated=lambda frame: frame.g == 3)
    problem, _ = fit_model(formula, data, groups="g")
    for module in (cluster_reader, wide_clusters):
        monkeypatch.setattr(module, "MIN_WIDE_SIZE", 15)
    result, (covariance, compute_df) = compute_robust_covariance(problem, "CR2"), compute_dense_cr2(problem, data.g)
    assert_allclose(result.covariance, covariance, rtol=1e-8, atol=1e-12)
    assert result.undefined_columns == ((21,) if "treated" in formula else ())
    ratios = result.df.coefficient_df[:21] / [compute_df(row) for row in problem.basis.build_contrasts(np.arange(21))]
    assert ((ratios > 0.7) & (ratios < 1)).all()


@pytest.mark.parametrize("extreme", [1e3, 1e6, 1e9])
def test_slope_determined_by_one_extreme_row_has_one_df(fit_model, extreme):
    problem, _ = fit_model("y ~ x", {"x": np.append(DATA.x[:30] - 100, extreme), "y": DATA.y[:31].to_numpy()})
    assert_allclose(compute_robust_covariance(problem, "HC2", adjust_hc2_df=True).df.coefficient_df[1], 1, rtol=0.1)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_units_and_aliased_columns_do_not_matter(fit_model, name):
    expected = summarize_estimator(fit_model, name, "y ~ x + v", DATA).reshape(2, 3)
    data = DATA.assign(x=DATA.x * 1e-30, v=DATA.v * 1e30, copy=DATA.v * 2e30)
    summary = summarize_estimator(fit_model, name, "y ~ x + v + copy", data).reshape(2, 4)
    assert_allclose(summary[:, :3], expected * [[1, 1e30, 1e-30], [1, 1, 1]], rtol=1e-7)
    assert np.isnan(summary[:, 3]).all()
