"""Any smooth function of the coefficients, with its standard error, test and interval by the delta method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leastwise.families.links import IDENTITY, Link
from leastwise.inference.estimate import Estimate, compute_critical_value, compute_t_p_value
lazy from leastwise.inference.studentized_range import compute_tukey_critical_value, compute_tukey_p_value


@dataclass(frozen=True, eq=False)
class Estimand:
    """k quantities. The test is of `link(value) = 0`, and the interval is symmetric on the scale of `link`."""

    values: np.ndarray  # shape (k,); NaN where not estimable
    jacobian: np.ndarray  # with respect to `Estimate.coef`, shape (k, rank); unused without a covariance
    labels: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # the leading columns of the table
    link: Link = IDENTITY  # log for a ratio and logit for a probability, so that the limits stay in range
    extra_variance: Any = 0.0  # from parameters other than the coefficients; NaN where there is no standard error
    is_linear: bool = False  # whether the Jacobian is constant, so that a coefficient's test can be inverted


@dataclass(frozen=True)
class Adjustment:
    """A multiplicity adjustment within each run of `family_size` consecutive quantities."""

    method: str  # "holm" (with Bonferroni intervals) or "tukey"
    family_size: int
    mean_count: int = 0  # for "tukey": the number of means that a family compares

    def compute_p_values(self, statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
        if self.method == "tukey" and self.mean_count > 2:
            return compute_tukey_p_value(statistic, df, self.mean_count)
        return adjust_by_holm(compute_t_p_value(statistic, df).reshape(-1, self.family_size)).ravel()

    def compute_critical_values(self, level: float, df: np.ndarray) -> np.ndarray:
        if self.method == "tukey" and self.mean_count > 2:
            return compute_tukey_critical_value(level, df, self.mean_count)
        return compute_critical_value(1 - (1 - level) / self.family_size, df)


def adjust_by_holm(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's adjusted p-values within each row of `p_values`, shape (families, family size)."""
    order, adjusted = np.argsort(p_values, axis=1), np.empty_like(p_values)  # NaN sorts last
    scaled = np.take_along_axis(p_values, order, axis=1) * np.arange(p_values.shape[1], 0, -1)
    np.put_along_axis(adjusted, order, np.minimum(np.maximum.accumulate(scaled, axis=1), 1), axis=1)
    return adjusted


def compute_standard_errors(estimand: Estimand, estimate: Estimate) -> tuple[np.ndarray, np.ndarray]:
    """Return each quantity's standard error and degrees of freedom, both of shape (k,); NaN where it has none."""
    errors, df = np.full((2, len(estimand.values)), np.nan)
    if estimate.covariance is None:
        return errors, df
    jacobian = np.where(np.isfinite(estimand.values)[:, None], estimand.jacobian, 0)
    used = np.flatnonzero(jacobian.any(axis=0))  # few, for one feature of a wide design
    variance = np.einsum("ij,ij->i", jacobian[:, used] @ estimate.covariance[np.ix_(used, used)], jacobian[:, used])
    df[variance == 0] = estimate.df
    if (is_positive := variance > 0).any():  # two-way CR1 can be negative
        df[is_positive] = estimate.compute_contrast_df(jacobian[is_positive])
    if estimate.undefined_directions is None:
        df[jacobian[:, np.isin(estimate.basis.retained, estimate.undefined_columns)].any(axis=1)] = np.nan
    variance = variance + estimand.extra_variance
    df[~np.isfinite(estimand.values + variance) | (variance < 0)] = np.nan
    return np.sqrt(np.where(np.isnan(df), np.nan, variance)), df


def compute_estimand_table(
    estimand: Estimand, estimate: Estimate, level: float = 0.95, adjustment: Adjustment | None = None
) -> dict[str, Any]:
    """Return the labels, then `estimate, std_error, df, p_value, conf_low, conf_high`, as columns."""
    compute_critical_value(level, 1)  # validates `level`
    values, link, adjustment = estimand.values, estimand.link, adjustment or Adjustment("holm", family_size=1)
    errors, df = compute_standard_errors(estimand, estimate)
    with np.errstate(all="ignore"):  # a value on the boundary of its range has no test or interval
        centre = link.apply(values)
        link_errors = np.where(np.isfinite(centre), errors / np.abs(link.differentiate(centre)), np.nan)
        statistic = centre / np.where(link_errors > 0, link_errors, np.nan)
        p_values = adjustment.compute_p_values(statistic, df)
        margin = adjustment.compute_critical_values(level, df) * link_errors
        low, high = link.invert(centre - margin), link.invert(centre + margin)
    columns = {"estimate": values, "std_error": errors, "df": df, "p_value": p_values}
    return {**estimand.labels, **columns, "conf_low": low, "conf_high": high}
