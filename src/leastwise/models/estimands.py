"""The inference that one fit supports for an `Estimand`, with a notice for each quantity that lacks a number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.inference.degrees_of_freedom import JointTest
from leastwise.inference.estimand import Adjustment, Estimand, compute_estimand_table
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice
lazy from leastwise.models.absorbed.result import WithinPart

_NEGLIGIBLE_SHARE = 1e-6  # of a quantity's change per standard error of all coefficients
_MAX_MODEL_BASED_SHARE = 0.1  # of a quantity's variance, above which a fit with robust errors gets a notice


@dataclass(frozen=True, eq=False)
class EstimandTable:
    labels: Mapping[str, Sequence[Any]]
    columns: dict[str, np.ndarray]  # from `estimate` to `conf_high`
    notices: list[list[Notice]]  # for each row


def evaluate_estimand(
    fit: FittedModel, estimand: Estimand, level: float, adjustment: Adjustment | None = None
) -> EstimandTable:
    """Return the test and interval of each quantity. Those that rest on weak instruments are Anderson-Rubin or NaN."""
    covariance = fit.estimate.covariance
    columns = compute_estimand_table(replace(estimand, labels={}), fit.estimate, level, adjustment)
    is_estimable, has_error = ~np.isnan(columns["estimate"]), ~np.isnan(columns["std_error"])
    masks = {
        "quantity_not_estimable": ~is_estimable,
        "quantity_without_covariance" if covariance is None else "quantity_without_error": is_estimable & ~has_error,
    }
    if fit.recipe.absorbed and covariance is not None and not fit.covariance_spec.is_classical:
        variance = estimand.extra_variance + estimand.jacobian[:, 0] ** 2 * covariance[0, 0]
        masks["effects_variance_is_model_based"] = variance > _MAX_MODEL_BASED_SHARE * columns["std_error"] ** 2
    if fit.part.get_weak_columns():
        is_unadjusted = adjustment is None or adjustment.family_size == 1
        masks |= _replace_weak_tests(fit, estimand, columns, level, estimand.is_linear and is_unadjusted)
    notices = [[Notice(code) for code, mask in masks.items() if mask[row]] for row in range(len(is_estimable))]
    return EstimandTable(estimand.labels, columns, notices)


def adjust_joint_test(fit: FittedModel, contrasts: np.ndarray, test: JointTest) -> JointTest:
    """Return the Wald test that the `contrasts` are zero, with the p-value that weak instruments allow."""
    if not fit.part.get_weak_columns() or not _find_weak_dependence(fit, contrasts)[0].any():
        return test
    if len(contrasts) > 1:
        return test if fit.require_part(WithinPart).allows_wald else test._replace(p_value=np.nan)
    estimand = Estimand(contrasts @ fit.estimate.coef, contrasts, is_linear=True)
    return test._replace(p_value=float(evaluate_estimand(fit, estimand, 0.95).columns["p_value"][0]))


def _find_weak_dependence(fit: FittedModel, jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each quantity depends on a weak coefficient, and its derivative in it if it depends on no other.

    The mean prediction, which weak instruments do not affect, replaces the intercept.
    """
    basis, start = fit.basis, int(fit.recipe.design.intercept)
    slopes, jacobian = basis.retained[start:], np.nan_to_num(jacobian)
    mean_row = basis.transform_sums(fit.column_means - basis.shift)
    centred = jacobian - np.outer(jacobian[:, 0], mean_row) * start
    gradients = np.linalg.solve(basis.build_contrasts(slopes)[:, start:].T, centred[:, start:].T).T
    changes = np.abs(np.column_stack([gradients, jacobian[:, :start]]))
    assert fit.estimate.covariance is not None
    errors = np.append(fit.estimate.standard_errors[slopes], np.sqrt(fit.estimate.covariance.diagonal()[:start]))
    changes *= np.nan_to_num(errors)
    is_used = changes > _NEGLIGIBLE_SHARE * changes.max(axis=1, keepdims=True)
    is_weak = np.isin(slopes, fit.part.get_weak_columns())
    is_dependent = is_used[:, : len(slopes)][:, is_weak].any(axis=1)
    return is_dependent, np.where(is_dependent & (is_used.sum(axis=1) == 1), gradients[:, is_weak].sum(axis=1), 0)


def _replace_weak_tests(
    fit: FittedModel, estimand: Estimand, columns: dict[str, np.ndarray], level: float, can_invert: bool
) -> dict[str, np.ndarray]:
    """Overwrite the Wald tests in `columns` that weak instruments invalidate. Return a mask for each notice code."""
    is_dependent, multipliers = _find_weak_dependence(fit, estimand.jacobian)
    is_dependent &= ~np.isnan(columns["std_error"])
    test = (part := fit.require_part(WithinPart)).anderson_rubin
    is_inverted = is_dependent & (multipliers != 0) & (can_invert and test is not None)
    is_dependent &= not part.allows_wald
    for name in ("p_value", "conf_low", "conf_high"):
        columns[name][is_dependent] = np.nan
    if test is not None and is_inverted.any():
        values, multipliers = estimand.values[is_inverted], multipliers[is_inverted]
        limits = values[:, None] + np.outer(multipliers, np.subtract(test.compute_interval(level), test.estimate))
        columns["conf_low"][is_inverted], columns["conf_high"][is_inverted] = np.sort(limits).T
        columns["p_value"][is_inverted] = list(map(test.compute_p_value, test.estimate - values / multipliers))
    return {"quantity_weakly_identified": is_dependent & ~is_inverted, "quantity_anderson_rubin": is_inverted}
