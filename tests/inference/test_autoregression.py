"""GLS with AR(1) errors against nlme and the dense formulas."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import load_dataset
from numpy.testing import assert_allclose
from scipy import optimize, stats

import leastwise as lw
from leastwise.inference.degrees_of_freedom import DegreesOfFreedom, VarianceSensitivity
from leastwise.solvers.autoregression import fit_autoregression


def simulate_series(rho, row_count=80, seed=0):
    rng = np.random.default_rng(seed)
    times = np.arange(row_count)
    x, errors = rng.standard_normal((2, row_count)) @ np.triu(rho ** np.abs(times[:, None] - times))
    return pd.DataFrame({"t": times, "x": x, "y": x + errors, "w": rng.uniform(1, 3, row_count), "f": times % 15})


def fit_series(fit_model, formula, data, **roles):
    problem, coefficients = fit_model(formula, data, **roles)
    return problem.basis, fit_autoregression(problem.data, problem.basis, coefficients)


def test_estimates_match_nlme(fit_model, reference):
    basis, solution = fit_series(fit_model, "value ~ time", load_dataset("datasets", "LakeHuron"), order="time")
    expected = reference["gls"]
    assert_allclose(solution.rho, expected["rho"], rtol=1e-6)
    assert_allclose(basis.to_design_coef(solution.coefficients), expected["coefficients"], rtol=1e-5)
    assert_allclose(
        basis.compute_variances(solution.bread * solution.innovation_variance) ** 0.5, expected["std_error"], 1e-5
    )
    assert_allclose(solution.innovation_variance / (1 - solution.rho**2), expected["sigma"] ** 2, rtol=1e-5)


@pytest.mark.parametrize("rho", [-0.7, 0.6])
def test_weighted_estimates_match_the_dense_formulas(fit_model, rho):
    data = simulate_series(rho)
    basis, solution = fit_series(fit_model, "y ~ x", data, weights="w")
    x, y, times, weights = np.column_stack([np.ones(80), data.x]), *data[["y", "t", "w"]].to_numpy().T

    def solve_dense(rho):
        correlation = rho ** np.abs(times[:, None] - times) / np.sqrt(np.outer(weights, weights))
        precision = np.linalg.inv(correlation)
        bread = np.linalg.inv(x.T @ precision @ x)
        coefficients = bread @ x.T @ precision @ y
        rss = (y - x @ coefficients) @ precision @ (y - x @ coefficients)
        deviance = 78 * np.log(rss) + np.linalg.slogdet(correlation)[1] - np.linalg.slogdet(bread)[1]
        return deviance, coefficients, np.diag(bread) * rss / 78, correlation * rss / 80

    optimum = optimize.minimize_scalar(lambda rho: solve_dense(rho)[0], bounds=(-0.99, 0.99), options={"xatol": 1e-9})
    assert_allclose(solution.rho, optimum.x, atol=1e-6)
    _, coefficients, variances, error_covariance = solve_dense(solution.rho)
    above, below = solve_dense(solution.rho + 1e-5), solve_dense(solution.rho - 1e-5)
    coefficient_change, variance_change = ((above[k] - below[k]) / 2e-5 * solution.rho_standard_error for k in (1, 2))
    assert_allclose(basis.to_design_coef(solution.coefficients), coefficients)
    assert_allclose(basis.compute_variances(solution.covariance), variances + coefficient_change**2, rtol=1e-6)
    assert_allclose(solution.log_likelihood, stats.multivariate_normal.logpdf(y, x @ coefficients, error_covariance))
    sensitivity = VarianceSensitivity(solution.covariance, solution.covariance_derivative, solution.residual_df)
    relative_change = variance_change / (variances + coefficient_change**2)
    df = DegreesOfFreedom.from_sensitivity(basis, sensitivity)
    assert_allclose(df.coefficient_df, 2 / (2 / 78 + relative_change**2), rtol=1e-5)
    assert_allclose(df.compute_joint_test(basis.build_contrasts(np.array([1])), 4.0).df_resid, df.coefficient_df[1])


def test_a_unit_root_gives_the_regression_in_differences(fit_model):
    data = simulate_series(1.0).assign(y=lambda frame: frame.y.cumsum())
    _, solution = fit_series(fit_model, "y ~ x", data)
    x, y = np.diff(data.x), np.diff(data.y)
    assert 0.999 < solution.rho < 1
    assert_allclose(solution.coefficients[1], x @ y / (x @ x), rtol=1e-2)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + C(f)"])
@pytest.mark.parametrize("block_rows", [1, 7])
def test_block_size_and_row_order_do_not_matter(fit_model, set_block_rows, formula, block_rows):
    data = simulate_series(0.8)
    basis, expected = fit_series(fit_model, formula, data, order="t")
    set_block_rows(block_rows)
    for source in (data.sample(frac=1, random_state=0), pl.from_pandas(data).lazy()):
        other_basis, solution = fit_series(fit_model, formula, source, order="t")
        assert_allclose(
            other_basis.compute_variances(solution.covariance), basis.compute_variances(expected.covariance), rtol=1e-5
        )


def test_tied_times_and_too_few_rows_are_refused(fit_model):
    with pytest.raises(lw.LeastwiseError, match="same f"):
        fit_series(fit_model, "y ~ x", simulate_series(0.5), order="f")
    with pytest.raises(lw.LeastwiseError, match="corr="):
        fit_series(fit_model, "y ~ x", simulate_series(0.5, 3))
