"""The IRLS loop for families other than the logistic ones, against statsmodels and closed forms."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import approx
from scipy import stats

from leastwise.design.preparation import prepare_dataset
from leastwise.errors import LeastwiseError
from leastwise.families.categorical import Binomial
from leastwise.families.counts import Poisson
from leastwise.families.gamma import Gamma
from leastwise.families.gaussian import Gaussian
from leastwise.families.links import IDENTITY, LOG, Link
from leastwise.solvers.gee.equations import solve_gee
from leastwise.solvers.glm.maximum_likelihood import Divergence, LikelihoodProblem
from leastwise.solvers.glm.null_model import sum_over_responses
from leastwise.solvers.glm.restricted import minimise_restricted
from leastwise.solvers.glm.separation import Separation
from leastwise.solvers.linear.conditioning import build_normal_equations
from leastwise.solvers.log_variance import fit_log_variance

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")

PROBIT = Link("probit", stats.norm.ppf, stats.norm.cdf, stats.norm.pdf)
REFERENCE_FAMILIES = {
    Poisson(): sm.families.Poisson(),
    Poisson(IDENTITY): sm.families.Poisson(sm.families.links.Identity()),
    Gamma(): sm.families.Gamma(sm.families.links.Log()),
    Gaussian(): sm.families.Gaussian(),
    Gaussian(LOG): sm.families.Gaussian(sm.families.links.Log()),
    Binomial(PROBIT): sm.families.Binomial(sm.families.links.Probit()),
}
for_each_family = pytest.mark.parametrize("family", REFERENCE_FAMILIES, ids=lambda f: f"{f.name}-{f.link.name}")


def simulate_data(family, width=3, row_count=400):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (row_count, width))
    eta = x @ np.linspace(1, -0.5, width) + (0 if family.is_categorical else 2)
    mean = family.compute_mean(eta)
    if family.has_dispersion:
        return x, mean * rng.gamma(4, 1 / 4, row_count)
    return x, (rng.random(row_count) < mean if family.is_categorical else rng.poisson(mean)).astype(float)


def build_problem(x, y, family, **options):
    data = prepare_dataset(x, y, **options)
    return LikelihoodProblem(data, build_normal_equations(data), family)


def fit_coefficients(problem):
    return problem.system.basis.to_design_coef(problem.maximise().coef)


@for_each_family
@pytest.mark.parametrize(("width", "is_weighted"), [(3, False), (3, True), (14, False)])
def test_maximum_matches_statsmodels(family, width, is_weighted):
    x, y = simulate_data(family, width)
    weights = np.resize([0.5, 1, 3], len(y)) if is_weighted else None
    model = sm.GLM(y, sm.add_constant(x), REFERENCE_FAMILIES[family], var_weights=weights)
    expected = model.fit(tol=1e-12, tol_criterion="params", scale=1.0)
    problem = build_problem(x, y, family, weights=weights)
    optimum, basis = problem.update_bread(problem.maximise()), problem.system.basis
    assert basis.to_design_coef(optimum.coef) == approx(expected.params, 1e-7)
    assert np.sqrt(basis.compute_variances(optimum.bread)) == approx(expected.bse, 1e-7)
    assert 2 * optimum.loss == approx(expected.deviance)
    assert 2 * problem.null_model.loss == approx(expected.null_deviance)


@for_each_family
def test_restricted_minimum_matches_the_smaller_model(family):
    x, y = simulate_data(family)
    problem = build_problem(x, y, family)
    (loss,) = minimise_restricted(problem, problem.maximise(), [problem.system.basis.build_contrasts(np.array([1]))])
    assert 2 * loss == approx(sm.GLM(y, sm.add_constant(x[:, 1:]), REFERENCE_FAMILIES[family]).fit(tol=1e-12).deviance)


@for_each_family
def test_fit_without_intercept_matches_statsmodels(family):
    x, y = simulate_data(family)
    expected = sm.GLM(y, x, REFERENCE_FAMILIES[family]).fit(tol=1e-12, tol_criterion="params", maxiter=500).params
    assert fit_coefficients(build_problem(x, y, family, intercept=False)) == approx(expected, 1e-6)


@pytest.mark.parametrize("family", [Poisson(), Gamma()])
@pytest.mark.parametrize("intercept", [True, False])
def test_steps_that_overflow_are_damped(family, intercept):
    """The first Newton step for the one large row is about 5,000 on the log scale."""
    groups = np.repeat([0, 1, 2], [4000, 1000, 1])
    y = np.resize([1.0, 3.0], len(groups)) * np.array([1, 50, 1e9])[groups]
    x = np.eye(3)[groups][:, int(intercept) :]
    expected = np.log([2, 100, 1e9]) - intercept * np.log([1, 2, 2])
    assert fit_coefficients(build_problem(x, y, family, intercept=intercept)) == approx(expected, 1e-8)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_response_units_do_not_affect_convergence(scale):
    x, y = simulate_data(Gamma())
    original, scaled = (fit_coefficients(build_problem(x, y * factor, Gamma())) for factor in (1, scale))
    assert scaled == approx(original + np.log([scale, 1, 1, 1]), 1e-8)
    original, scaled = (fit_coefficients(build_problem(x, y * factor, Gamma(IDENTITY))) for factor in (1, scale))
    assert scaled == approx(original * scale, 1e-7)


@pytest.mark.parametrize("family", [Poisson(), Binomial(PROBIT)])
@pytest.mark.parametrize("zero_level", [0, 2])
def test_a_level_with_only_zeros_is_proved_separated(family, zero_level):
    x, y = simulate_data(family)
    levels = np.arange(len(y)) % 4
    x = np.column_stack([x, np.eye(4)[levels][:, 1:]])
    problem = build_problem(x, y * (levels != zero_level), family)
    result = problem.maximise()
    assert isinstance(result, Separation)
    assert result.row_count == 100
    change = sm.add_constant(x) @ problem.system.basis.to_design_coef(result.direction)
    assert change / -change.min() == approx(-1.0 * (levels == zero_level), abs=1e-9)


def test_a_level_with_one_positive_count_is_not_separated():
    x, y = np.repeat([0.0, 1.0], 1000)[:, None], np.repeat([1e5, 0, 1], [1000, 999, 1])
    assert fit_coefficients(build_problem(x, y, Poisson())) == approx(np.log([1e5, 1e-8]))


def test_an_optimum_on_the_boundary_of_the_domain_is_a_divergence():
    x, y = np.arange(8.0)[:, None], np.array([0, 0, 0, 0, 1, 4, 9, 20.0])
    assert isinstance(build_problem(x, y, Poisson(IDENTITY)).maximise(), Divergence)


@pytest.mark.parametrize(
    ("family", "counts", "message"),
    [(Poisson(), [1, -2, 3], "visits.* -2"), (Gamma(), [1, 0, 3], "visits.* 0"), (Poisson(), [0, 0, 0], "visits is 0")],
)
def test_an_invalid_response_is_named(family, counts, message):
    with pytest.raises(LeastwiseError, match=message):
        build_problem("visits ~ x", {"visits": counts, "x": [1, 2, 4]}, family).maximise()


def test_firth_is_rejected_for_other_families():
    data = prepare_dataset(*simulate_data(Poisson()))
    with pytest.raises(LeastwiseError, match="firth"):
        LikelihoodProblem(data, build_normal_equations(data), Poisson(), True)


@pytest.mark.parametrize("family", [Poisson(), Gamma()])
def test_gee_matches_statsmodels(family):
    x, y = simulate_data(family)
    groups = np.arange(len(y)) // 5
    y *= 1 + groups % 2
    problem = build_problem(x, y, family, groups=groups)
    solution = solve_gee(
        problem.dataset, problem.system, family, "ar1", problem.maximise().coef, lambda *_: None, corrected=False
    )
    structure, basis = sm.cov_struct.Autoregressive(grid=True), problem.system.basis
    model = sm.GEE(y, sm.add_constant(x), groups, family=REFERENCE_FAMILIES[family], cov_struct=structure)
    expected = model.fit(ctol=1e-10)
    assert solution.root.rho == approx(structure.dep_params, 1e-6)
    assert basis.to_design_coef(solution.coef) == approx(expected.params, 1e-6)
    assert np.sqrt(basis.compute_variances(solution.covariance)) == approx(expected.bse, 1e-6)


def test_log_variance_satisfies_the_penalised_score_equations():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 2))
    squares = np.exp(3 * x[:, 0]) * rng.chisquare(1, 500)
    squares /= squares.mean()
    coef, _ = fit_log_variance(prepare_dataset(x, squares), lambda rows: (rows.x, rows.y), 3)
    design = sm.add_constant(x)
    score = design.T @ (squares / np.exp(design @ coef) - 1)
    assert score == approx(2 * np.cov(design.T, bias=True) @ coef, abs=1e-4)


@pytest.mark.parametrize("y", [[0, 3, 3, 1, 0], [0, 3, 3, 1e9, 0], [0.5, 3, 3, 1, 0], [-1, 3, 3, 1, 0]], ids=str)
def test_sum_over_responses_equals_the_sum_over_rows(y):
    y, weights = np.array(y, float), np.array([1, 0.5, 2, 1e8, 3])
    dataset = prepare_dataset(np.arange(5.0)[:, None], y, weights=weights)
    sums = dataset.reduce(lambda rows: sum_over_responses(lambda values: np.array([values**2, np.cos(values)]), rows))
    assert sums == approx([weights @ y**2, weights @ np.cos(y)], 1e-13)
