"""Wald tests of linear and nonlinear equations in a fit's coefficients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy import linalg

from leastwise.design.syntax import Chain, Constant, parse_equation
from leastwise.errors import LeastwiseError
from leastwise.inference.degrees_of_freedom import JointTest
from leastwise.inference.estimability import restrict_to_estimable
from leastwise.inference.estimand import Estimand, compute_standard_errors
from leastwise.inference.estimate import Estimate
from leastwise.inference.expressions import ExpressionEvaluator
from leastwise.models.core.fit import FittedModel
from leastwise.models.estimands import EstimandTable, evaluate_estimand
from leastwise.models.term_tests import require_covariance
from leastwise.notices import Notice

_REDUNDANCY_TOLERANCE = 1e-10  # of the sine of the angle between a gradient and the span of others
_CONSISTENCY_TOLERANCE = 1e-9  # relative to the size of the coefficients, in standard errors


def evaluate_hypotheses(
    fit: FittedModel, hypothesis: str | Sequence[str], is_joint: bool, level: float
) -> EstimandTable:
    """Return the test of each equation, or if `is_joint` one row of `statistic, df, p_value, df_resid`."""
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not (isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts)):
        raise LeastwiseError("hypothesis must be an equation such as 'a = b', or a list of one or more.")
    values, gradients = map(np.array, zip(*(_evaluate_hypothesis(fit, text) for text in texts), strict=True))
    columns = np.flatnonzero(gradients.any(axis=0))
    jacobian = gradients[:, columns] @ fit.estimate.basis.build_contrasts(columns)
    is_linear = bool(fit.part.get_weak_columns()) and all(_is_linear(fit, text) for text in texts)
    estimand = Estimand(values, jacobian, {"hypothesis": list(texts)}, is_linear=is_linear)
    if not is_joint:
        return evaluate_estimand(fit, estimand, level)
    require_covariance(fit)
    rows = evaluate_estimand(fit, replace(estimand, is_linear=False), level)
    test = _test_jointly(fit.estimate, estimand, gradients)
    notices = {notice.code: notice for row in rows.notices for notice in row}
    if "quantity_weakly_identified" in notices:
        test = test._replace(p_value=np.nan)
    elif np.isnan(test.p_value) and not notices:
        notices = {"": Notice("joint_test_undefined")}
    row = {name: np.array([getattr(test, name)]) for name in ("statistic", "df", "p_value", "df_resid")}
    return EstimandTable({}, row, [list(notices.values())])


def _is_linear(fit: FittedModel, text: str) -> bool:
    """Return whether the gradient is the same at coefficients of other sizes and signs."""
    coef = fit.estimate.design_coef
    gradient, *others = (_evaluate_equation(fit, text, coef * factor)[0].gradient for factor in (1, -1.7, 1e3))
    return all(np.allclose(other, gradient, rtol=1e-12, atol=0) for other in others)


def _evaluate_equation(fit: FittedModel, text: str, coef: np.ndarray) -> tuple[Any, list[np.ndarray]]:
    """Return the value and gradient of the left side minus the right, and the gradients of its nonlinear operands."""
    left, right = parse_equation(text)
    indices = {name: index for index, name in enumerate(fit.coefficient_names) if name in fit.coef}
    operand_gradients: list[np.ndarray] = []
    evaluator = ExpressionEvaluator(indices, coef, operand_gradients.append)
    with np.errstate(all="ignore"):
        return evaluator.evaluate(Chain((left, right or Constant(0.0)), ("-",))), operand_gradients


def _get_scales(estimate: Estimate) -> np.ndarray:
    """Return a unit for each coefficient: its standard error, or 1 if it has none; NaN where aliased."""
    errors = estimate.standard_errors
    return np.where(np.isnan(estimate.reported_coef), np.nan, np.where(errors > 0, errors, 1))


def _evaluate_hypothesis(fit: FittedModel, text: str) -> tuple[float, np.ndarray]:
    """Return the left side minus the right, NaN if it is not estimable, and its gradient, shape (p,)."""
    estimate, basis = fit.estimate, fit.estimate.basis
    result, operand_gradients = _evaluate_equation(fit, text, estimate.design_coef)
    if len(basis.aliased):
        null_space, scales = basis.unshift_coef(basis.null_space), _get_scales(estimate)
        for gradient in (*operand_gradients, result.gradient):
            is_testable = gradient.any() and np.isfinite(gradient).all()
            if is_testable and not len(restrict_to_estimable(gradient[None], null_space, scales)):
                return np.nan, np.zeros(len(gradient))
    if not (np.isfinite(result.value) and np.isfinite(result.gradient).all()):
        raise LeastwiseError(f"The hypothesis {text!r} has no finite value or derivative at the fitted coefficients.")
    if not result.gradient.any() and estimate.covariance is not None:
        raise LeastwiseError(f"The hypothesis {text!r} does not depend on the coefficients, so it cannot be tested.")
    return float(result.value), result.gradient


def _test_jointly(estimate: Estimate, estimand: Estimand, gradients: np.ndarray) -> JointTest:
    if np.isnan(compute_standard_errors(estimand, estimate)[0]).any():
        return JointTest.from_chi_squared(np.nan, len(gradients), np.nan)
    independent = _find_independent_equations(estimate, estimand, gradients)
    jacobian = estimand.jacobian[independent]
    # Coefficients at which the contrasts take the equations' values turn the test into one of contrasts being zero.
    q, r = np.linalg.qr(jacobian.T)
    shifted_coef = q @ np.linalg.solve(r.T, estimand.values[independent])
    return replace(estimate, coef=shifted_coef).test_contrasts(jacobian)


def _find_independent_equations(estimate: Estimate, estimand: Estimand, gradients: np.ndarray) -> np.ndarray:
    """Return the indices of independent equations that imply all the others. Raise if any contradict each other."""
    retained = estimate.basis.retained
    scales = _get_scales(estimate)[retained]
    norms = np.linalg.norm(rows := gradients[:, retained] * scales, axis=1)
    rows, values = rows / norms[:, None], estimand.values / norms
    factor, order = linalg.qr(rows.T, mode="r", pivoting=True)
    independent = order[: np.count_nonzero(np.abs(factor.diagonal()) > _REDUNDANCY_TOLERANCE)]
    if len(independent) < len(rows):
        residuals = np.abs(values - rows @ np.linalg.lstsq(rows[independent], values[independent])[0])
        sizes = 1 + np.abs(values) + np.abs(rows) @ np.abs(estimate.design_coef[retained] / scales)
        if (residuals > _CONSISTENCY_TOLERANCE * sizes.max()).any():
            text = estimand.labels["hypothesis"][int(np.argmax(residuals))]
            raise LeastwiseError(f"The hypothesis {text!r} contradicts the others. Remove it, or test it alone.")
    return independent
