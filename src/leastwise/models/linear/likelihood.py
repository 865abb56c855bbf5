"""Maximum likelihood for any family, plain or with Firth's correction, and its likelihood-ratio tests."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import nan
from typing import Any

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.loaded import load_rows
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError, Option
from leastwise.families.family import Family
from leastwise.inference.covariance import CovarianceSpec, apply_sandwich
from leastwise.inference.degrees_of_freedom import JointTest
from leastwise.inference.estimate import Estimate
from leastwise.inference.scores import build_scores
from leastwise.models.core.classes import get_classes, get_response_factor, list_coefficient_indices
from leastwise.models.core.estimators import MaximumLikelihood
from leastwise.models.core.fit import FittedModel, create_fit
from leastwise.models.core.rank import build_full_rank_system, list_alias_notices
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.likelihood_statistics import compute_likelihood_statistics, get_weight_scale
from leastwise.models.linear.row_weights import resolve_covariance, resolve_weight_type
from leastwise.models.linear.separation import build_separation_error, get_separation_remedy
from leastwise.notices import Notice
from leastwise.solvers.glm.maximum_likelihood import Divergence, LikelihoodOptimum, LikelihoodProblem
from leastwise.solvers.glm.restricted import minimise_restricted
from leastwise.solvers.glm.separation import Separation
from leastwise.solvers.glm.theta import EtaFunction, alternate_theta
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.conditioning import build_normal_equations
from leastwise.solvers.linear.cross_products import MAX_WIDTH

# With fewer rows of the rarer class per coefficient, maximum likelihood is biased away from zero.
_MIN_EVENTS_PER_COEFFICIENT = 5
_MIN_COEFFICIENTS_FOR_FIRTH = 10


def fit_likelihood(spec: ModelSpec, dataset: Dataset) -> FittedModel:
    family = spec.family.for_level_count(len(get_classes(dataset.recipe)))
    _require_supported(spec, dataset, family.predictor_count)
    dataset = resolve_weight_type(spec, dataset)
    system = build_full_rank_system(loaded := load_rows(dataset))
    spec, problem, bias_notices = _resolve_firth(spec, LikelihoodProblem(loaded, system, family, spec.uses_firth))
    problem, optimum = maximise_glm_likelihood(problem)
    family, statistics = problem.family, compute_likelihood_statistics(spec, problem, optimum)
    basis, is_single = system.basis.stack_copies(family.predictor_count), family.predictor_count == 1
    estimate = Estimate(basis, optimum.coef, basis.to_design_coef(optimum.coef), optimum.bread)
    if family.has_dispersion:
        dispersion = statistics["dispersion"] * get_weight_scale(spec, problem)
        estimate = replace(estimate, covariance=optimum.bread * dispersion, df=statistics["df_resid"])
    covariance_spec, covariance_notices = resolve_covariance(spec, dataset.recipe), list[Notice]()
    if family.has_dispersion and statistics["dispersion"] == 0:
        covariance_notices.append(Notice("perfect_fit"))
    elif not covariance_spec.is_classical:
        scores = build_scores(family, system.basis, optimum.coef)
        estimate, covariance_spec, covariance_notices = apply_sandwich(
            estimate, loaded, scores, optimum.bread, covariance_spec, is_bread_exact=False
        )
    return create_fit(
        spec,
        dataset,
        estimate,
        [
            *_list_weight_notices(spec, dataset),
            *list_alias_notices(dataset, system),
            *covariance_notices,
            *bias_notices,
            *list_theta_notices(family),
        ],
        column_means=system.means,
        statistics=statistics | _test_all_terms(problem, optimum, estimate, covariance_spec, statistics),
        covariance_spec=covariance_spec,
        bread=optimum.bread if is_single else None,
        predictor_basis=None if is_single else system.basis,
    )


def maximise_glm_likelihood(problem: LikelihoodProblem) -> tuple[LikelihoodProblem, LikelihoodOptimum]:
    """Return the optimum and its problem, whose family holds any estimate of theta."""
    start = None

    def solve_for_family(family: Family) -> tuple[tuple[LikelihoodProblem, LikelihoodOptimum], EtaFunction]:
        nonlocal start
        current = problem if family == problem.family else replace(problem, family=family)
        optimum = _require_optimum(current, current.maximise(start))
        start = optimum.coef
        return (current, optimum), partial(compute_eta, problem.system.basis, start)

    final, optimum = alternate_theta(problem.dataset, problem.family, solve_for_family)[1]
    return final, _require_optimum(final, final.update_bread(optimum))


def _require_optimum(
    problem: LikelihoodProblem, result: LikelihoodOptimum | Separation | Divergence
) -> LikelihoodOptimum:
    if not isinstance(result, LikelihoodOptimum):
        raise build_separation_error(problem, result)
    return result


def compute_eta(basis: Basis, coef: np.ndarray, rows: Rows) -> np.ndarray:
    return rows.add_offset(basis.transform_rows(rows.x).dot(coef))


def list_theta_notices(family: Family) -> list[Notice]:
    return [Notice("theta_infinite")] if family.get_estimates().get("theta") == np.inf else []


def scale_by_dispersion(test: JointTest, family: Family, statistics: Mapping[str, float], scale: float) -> JointTest:
    """Turn a chi-squared test of the deviance times `scale` into an F test, if the dispersion was estimated."""
    if not family.has_dispersion:
        return test
    chi_squared = test.statistic / (scale * statistics["dispersion"] or nan)
    return JointTest.from_chi_squared(chi_squared, test.df, statistics["df_resid"])


def restore_problem(fit: FittedModel) -> tuple[LikelihoodProblem, LikelihoodOptimum]:
    """Return the problem and its optimum, from which to refit under a constraint."""
    dataset = load_rows(fit.require_dataset("A likelihood-ratio test"))
    problem = LikelihoodProblem(dataset, build_normal_equations(dataset), fit.family, fit.spec.uses_firth)
    loss = fit.statistics["deviance"] / 2 * get_weight_scale(fit.spec, problem)
    objective = -fit.statistics.get("penalised_log_likelihood", -loss)
    assert fit.estimate.covariance is not None
    return problem, LikelihoodOptimum(fit.estimate.coef, loss, objective, fit.estimate.covariance)


def compute_likelihood_ratio_tests(
    problem: LikelihoodProblem, optimum: LikelihoodOptimum, hypotheses: Iterable[tuple[np.ndarray, int]]
) -> list[JointTest]:
    """Test that the contrasts after the first `given_count` are zero, given that those are, for each such pair."""
    pairs = [(contrasts, contrasts[:given_count]) for contrasts, given_count in hypotheses]
    constraints = {
        c.tobytes(): c for tested, given in pairs if len(tested) > len(given) for c in (tested, given) if len(c)
    }
    minima = dict(zip(constraints, minimise_restricted(problem, optimum, list(constraints.values())), strict=True))

    def compare_minima(tested: np.ndarray, given: np.ndarray) -> JointTest:
        if len(tested) == len(given):
            return JointTest.from_chi_squared(nan, 0)
        gain = minima[tested.tobytes()] - (minima[given.tobytes()] if len(given) else optimum.objective)
        return JointTest.from_chi_squared(max(2 * gain, 0.0), len(tested) - len(given))

    return [compare_minima(*pair) for pair in pairs]


def _require_supported(spec: ModelSpec, dataset: Dataset, predictor_count: int) -> None:
    if predictor_count == 1:
        return
    name, size = get_response_factor(dataset.recipe).label, predictor_count * dataset.recipe.design.width
    problem, penalty = f"needs two classes, but {name} has {predictor_count + 1}", Option("alpha", "cv")
    if spec.uses_firth:
        raise LeastwiseError(t"{Option('firth', True)} {problem}. Use {penalty} instead.")
    if size > MAX_WIDTH:
        raise LeastwiseError(
            t"The {predictor_count + 1} classes of {name} need {size:,} coefficients, and this model takes at most "
            t"{MAX_WIDTH:,}. Use fewer terms or classes, or {penalty}."
        )


def _resolve_firth(spec: ModelSpec, problem: LikelihoodProblem) -> tuple[ModelSpec, LikelihoodProblem, list[Notice]]:
    """Apply Firth's correction where it is the default, and otherwise note a rare class."""
    recipe, classes = problem.dataset.recipe, get_classes(problem.dataset.recipe)
    if problem.firth or not classes or (recipe.weights and recipe.weight_type != "frequency"):
        return spec, problem, []
    count, rarest_total = problem.system.basis.rank - recipe.design.intercept, float(problem.class_totals.min())
    if rarest_total >= _MIN_EVENTS_PER_COEFFICIENT * count:
        return spec, problem, []
    parameters: dict[str, Any] = {
        "level": classes[np.argmin(problem.class_totals)],
        "rows": rarest_total,
        "coefficients": count,
    }
    if (
        spec.estimator == MaximumLikelihood()
        and problem.family.is_binary_logistic
        and count >= _MIN_COEFFICIENTS_FOR_FIRTH
    ):
        corrected = replace(spec, estimator=MaximumLikelihood(firth=True))
        return corrected, replace(problem, firth=True), [Notice("firth_applied", parameters)]
    return spec, problem, [Notice("rare_class", parameters | {"remedy": str(get_separation_remedy(problem.family))})]


def _list_weight_notices(spec: ModelSpec, dataset: Dataset) -> Iterator[Notice]:
    if spec.weight_type is None and dataset.observation_count != dataset.row_counts.used_count:
        yield Notice(
            "weights_read_as_frequencies", {"rows": dataset.row_counts.used_count, "total": dataset.observation_count}
        )


def _test_all_terms(
    problem: LikelihoodProblem,
    optimum: LikelihoodOptimum,
    estimate: Estimate,
    covariance_spec: CovarianceSpec,
    fit_statistics: Mapping[str, float],
) -> dict[str, float]:
    """Test against the null model: by likelihood ratio, unless the covariance is robust."""
    design, predictor_count = problem.dataset.recipe.design, problem.family.predictor_count
    slopes = list_coefficient_indices(range(design.intercept, design.width), design.width, predictor_count)
    count = len(optimum.coef) - design.intercept * predictor_count
    if not covariance_spec.is_classical:
        test = estimate.test_coefficients(slopes)
    elif problem.firth:
        (test,) = compute_likelihood_ratio_tests(problem, optimum, [estimate.build_hypothesis(slopes)])
    else:
        test = JointTest.from_chi_squared(max(2 * (problem.null_model.loss - optimum.loss), 0.0), count)
        scale = 2 * problem.null_model.loss / (fit_statistics["null_deviance"] or nan)
        test = scale_by_dispersion(test, problem.family, fit_statistics, scale)
    statistics = {"df_model": count, "chi_squared": test.statistic, "chi_squared_p_value": test.p_value}
    if estimate.df_approximation is None and np.isinf(estimate.df):
        return statistics
    f_test = {"f_statistic": test.statistic, "f_p_value": test.p_value, "f_df_resid": test.df_resid}
    return statistics | {"chi_squared": test.statistic * count} | f_test


def compute_deviance_tests(fit: FittedModel, hypotheses: Iterable[tuple[np.ndarray, int]]) -> list[JointTest]:
    """Refit under each `(contrasts, given_count)`: likelihood-ratio tests, or F tests with an estimated dispersion."""
    problem, optimum = restore_problem(fit)
    tests, scale = compute_likelihood_ratio_tests(problem, optimum, hypotheses), get_weight_scale(fit.spec, problem)
    return [scale_by_dispersion(test, fit.family, fit.statistics, scale) for test in tests]
