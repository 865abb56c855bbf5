"""Tests of a fit's coefficients and formula terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.design.formula import Formula
from leastwise.design.marginal_contrasts import build_marginal_contrasts
from leastwise.design.syntax import Call
from leastwise.design.terms import Term
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.inference.degrees_of_freedom import JointTest
from leastwise.inference.estimability import restrict_to_estimable
from leastwise.inference.estimate import Estimate
from leastwise.models.core.classes import list_coefficient_indices
from leastwise.models.core.fit import FittedModel
from leastwise.models.estimands import adjust_joint_test
lazy from leastwise.models.additive.term_tests import compute_additive_test, insert_edf_column
lazy from leastwise.models.linear.likelihood import compute_deviance_tests

type _Hypothesis = tuple[np.ndarray, int, Sequence[int]]  # the arguments of `Estimate.test_contrasts`


def compute_term_table(fit: FittedModel, level: float = 0.95) -> dict[str, Any]:
    return {name: values[fit.reported_slice] for name, values in compute_design_table(fit, level).items()}


def compute_design_table(fit: FittedModel, level: float = 0.95) -> dict[str, Any]:
    """Return the coefficient table with a row for each of `coefficient_names`, reported or not."""
    columns = fit.part.adjust_term_table(fit.estimate.compute_coefficient_table(level), level)
    return {"term": list(fit.coefficient_names), **columns}


def compute_column_test(fit: FittedModel, columns: Sequence[int], given: Sequence[int] = ()) -> JointTest:
    """Return the Wald test for dropping design columns from the model without the columns `given`."""
    if fit.recipe.design.has_smooths:
        return compute_additive_test(fit, columns, given)
    return _test_hypothesis(fit, _build_column_hypothesis(fit, columns, given))


def format_term(formula: Formula, term: Term) -> str:
    """Return the term's label, with `C(x)` as the formula writes it, which tells it from the number x."""
    if term.is_smooth:
        return term.label
    nodes = [formula.get_variable_node(variable) for variable in term.variables]
    return ":".join(
        str(node) if isinstance(node, Call) and node.function == "C" else variable.label
        for variable, node in zip(term.variables, nodes, strict=True)
    )


def compute_covariance(fit: FittedModel) -> np.ndarray:
    """Return the covariance of the reported coefficients, shape (p, p); NaN for one without a standard error."""
    estimate = fit.estimate
    contrasts = estimate.basis.build_contrasts(np.arange(len(estimate.design_coef)))
    covariance = contrasts @ require_covariance(fit) @ contrasts.T
    is_undefined = np.isnan(estimate.standard_errors)
    covariance = np.where(is_undefined | is_undefined[:, None], np.nan, (covariance + covariance.T) / 2)
    return covariance[fit.reported_slice, fit.reported_slice]


def require_covariance(fit: FittedModel) -> np.ndarray:
    if fit.estimate.covariance is None:
        raise LeastwiseError("A penalised, reduced or selected fit has no valid tests. See lw.explain for importance.")
    return fit.estimate.covariance


def _build_column_hypothesis(fit: FittedModel, columns: Sequence[int], given: Sequence[int] = ()) -> _Hypothesis:
    width, predictor_count = fit.recipe.design.width, fit.family.predictor_count
    tested, given = (list_coefficient_indices(part, width, predictor_count) for part in (columns, given))
    return *fit.estimate.build_hypothesis(tested, given), [*tested, *given]


def _build_term_hypothesis(fit: FittedModel, term_index: int, anova_type: int) -> _Hypothesis:
    design, basis = fit.recipe.design, fit.estimate.basis
    if anova_type == 2 or design.terms[term_index].is_smooth:
        return _build_column_hypothesis(fit, design.spans[term_index], design.get_higher_order_columns(term_index))
    if (combinations := build_marginal_contrasts(design, term_index)) is None:
        return _build_column_hypothesis(fit, design.spans[term_index])
    combinations = np.kron(np.eye(fit.family.predictor_count), combinations)
    columns = np.flatnonzero(combinations.any(axis=0))
    if len(basis.aliased):
        scales = np.sqrt(np.abs(basis.compute_variances(require_covariance(fit))))
        combinations = restrict_to_estimable(combinations, basis.unshift_coef(basis.null_space), scales)
    return combinations[:, columns] @ basis.build_contrasts(columns), 0, columns.tolist()


def _test_hypothesis(fit: FittedModel, hypothesis: _Hypothesis) -> JointTest:
    test = fit.estimate.test_contrasts(*hypothesis)
    # A test that is conditional on other contrasts depends on the coefficients in those too.
    return adjust_joint_test(fit, hypothesis[0], test) if test.df else test


def _compute_effect_sizes(fit: FittedModel, hypotheses: Sequence[_Hypothesis]) -> dict[str, np.ndarray]:
    """Return each term's sum of squares and partial eta squared, for least squares only."""
    is_least_squares = fit.spec.is_unpenalised_regression and fit.family.has_additive_errors
    bread = fit.linear_predictor.bread if fit.recipe.absorbed else fit.bread  # None with instruments
    if not is_least_squares or bread is None:
        return {}
    # With the covariance of unit error variance, the Wald chi-squared is the increase in the residual sum of squares.
    unscaled = Estimate(fit.estimate.basis, fit.estimate.coef, fit.estimate.design_coef, bread)
    sums = np.array([unscaled.test_contrasts(*hypothesis).statistic for hypothesis in hypotheses])
    residual_sum = fit.statistics["sigma"] ** 2 * fit.statistics["df_resid"]
    with np.errstate(invalid="ignore"):
        return {"sum_sq": sums, "partial_eta_squared": sums / (sums + residual_sum)}


def compute_anova(fit: FittedModel, test: str = "wald", anova_type: int = 2) -> dict[str, Any]:
    """Return the type II or III test of each term, as columns. `test` is "wald", or "lr" to refit without each term."""
    require_choice("test", test, ("lr", "wald"))
    if anova_type not in (2, 3):
        raise LeastwiseError(t"{Option('type', anova_type)} must be 2 or 3. For sequential tests, use lw.test.")
    require_covariance(fit)
    design = fit.recipe.design
    hypotheses = [_build_term_hypothesis(fit, index, anova_type) for index in range(len(design.terms))]
    if test == "wald":
        tests = [
            compute_column_test(fit, span) if term.is_smooth else _test_hypothesis(fit, hypothesis)
            for term, span, hypothesis in zip(design.terms, design.spans, hypotheses, strict=True)
        ]
    elif design.has_smooths:
        raise LeastwiseError(t"Penalised smooths have no likelihood-ratio test. Use {Option('test', 'wald')}.")
    elif fit.recipe.absorbed:
        raise LeastwiseError(t"A fit with absorbed effects has only Wald tests. Use {Option('test', 'wald')}.")
    elif not fit.covariance_spec.is_classical:
        raise LeastwiseError(t"A likelihood-ratio test would ignore the robust errors. Use {Option('test', 'wald')}.")
    else:
        fit.require_dataset("A likelihood-ratio test, unlike anova(test='wald'),")
        tests = compute_deviance_tests(fit, (hypothesis[:2] for hypothesis in hypotheses))
    df, statistic, p_value, df_resid = np.array(tests).reshape(-1, 4).T
    columns = {
        "term": [format_term(fit.spec.formula, term) for term in design.terms],
        "df": df.astype(int),
        "statistic": statistic,
        "p_value": p_value,
    }
    columns |= {} if fit.estimate.df_approximation is None else {"df_resid": df_resid}
    return insert_edf_column(fit, columns) if design.has_smooths else columns | _compute_effect_sizes(fit, hypotheses)
