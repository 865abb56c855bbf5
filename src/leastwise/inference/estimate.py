"""Coefficients with their covariance, and the Wald tests and intervals that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from leastwise.design.matrix import Matrix
from leastwise.errors import LeastwiseError, Option
from leastwise.inference.degrees_of_freedom import DfApproximation, JointTest
from leastwise.inference.estimability import find_estimable_combinations
from leastwise.inference.undefined_directions import UndefinedDirections
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import factor_independent_columns, limit_blas_threads, solve_transposed

_INTERPOLATION_DEGREE = 30
_MAX_DENSE_CELLS = 1 << 18


@dataclass(frozen=True, eq=False)
class Estimate:
    """A contrast is a row c of shape (rank,), which stands for the quantity `c @ coef`."""

    basis: Basis
    coef: np.ndarray  # on the basis, shape (rank,)
    design_coef: np.ndarray  # on the design columns, with zero where aliased
    covariance: np.ndarray | None = None  # of `coef`; None where naive inference would mislead, as after a penalty
    df: float = np.inf  # for t and F; infinite for z and chi-squared
    undefined_columns: tuple[int, ...] = ()  # design columns whose standard error does not exist
    df_approximation: DfApproximation | None = None  # replaces `df` for each contrast
    undefined_directions: UndefinedDirections | None = None  # finds any other contrast without a standard error

    @cached_property
    def reported_coef(self) -> np.ndarray:
        """`design_coef` with NaN where aliased."""
        values = self.design_coef + 0.0  # no negative zeros
        values[self.basis.aliased] = np.nan
        return values

    @cached_property
    def standard_errors(self) -> np.ndarray:
        if self.covariance is None:
            return np.full(len(self.design_coef), np.nan)
        variances = self.basis.compute_variances(self.covariance)
        variances[list(self.undefined_columns)] = np.nan
        return np.sqrt(np.where(variances < 0, np.nan, variances))  # a sandwich of too few rows can round below zero

    @cached_property
    def min_df(self) -> float:
        """The least degrees of freedom of a coefficient: a conservative value for a nonlinear function of them."""
        if self.df_approximation is None:
            return self.df
        return float(np.nanmin(self.compute_coefficient_table()["df"], initial=self.df))

    def compute_contrast_df(self, contrasts: np.ndarray) -> Any:
        """Return each contrast's degrees of freedom, as a number or shape (k,); NaN if it has no standard error."""
        df = self.df if self.df_approximation is None else self.df_approximation.compute_contrast_df(contrasts)
        if self.undefined_directions is None:
            return df
        return np.where(self.undefined_directions.find_undefined(contrasts), np.nan, df)

    def compute_row_df(self, z: Matrix) -> Any:
        """Return `compute_contrast_df` for the rows of a possibly sparse block, without making it dense at once."""
        if self.df_approximation is None and self.undefined_directions is None:
            return self.df
        step = max(_MAX_DENSE_CELLS // len(self.coef), 1)
        return np.concatenate(
            [self.compute_contrast_df(z[start : start + step].toarray()) for start in range(0, len(z), step)]
        )

    def compute_coefficient_table(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """Return each coefficient's estimate, standard error, test and confidence interval, as columns."""
        values, errors = self.reported_coef, self.standard_errors
        df = self.df if self.df_approximation is None else self.df_approximation.compute_coefficient_df(self.basis)
        statistic = values / np.where(errors > 0, errors, np.nan)
        low, high = compute_wald_limits(values, errors, df, level)
        return {
            "estimate": values.copy(),
            "std_error": errors.copy(),
            "statistic": statistic,
            "df": np.where(np.isnan(errors), np.nan, df),
            "p_value": compute_t_p_value(statistic, df),
            "conf_low": low,
            "conf_high": high,
        }

    def build_hypothesis(self, tested: Sequence[int], given: Sequence[int] = ()) -> tuple[np.ndarray, int]:
        """Return the contrasts that set some coefficients to zero in the model without those `given`.

        The contrasts of `given` come first, and their number is returned too. Only estimable contrasts count, so a
        term that other terms duplicate has none, whichever of the columns was declared aliased.
        """
        if not len(self.basis.aliased):
            return self.basis.build_contrasts(np.array([*given, *tested], np.intp)), len(given)
        assert self.covariance is not None
        scales = np.sqrt(np.abs(self.basis.compute_variances(self.covariance)))
        combinations, given_count = find_estimable_combinations(self.basis.null_space, scales, tested, given)
        return combinations @ self.basis.build_contrasts(np.array([*given, *tested], np.intp)), given_count

    def test_coefficients(self, tested: Sequence[int], given: Sequence[int] = ()) -> JointTest:
        """Return the Wald test that some coefficients are zero, in the model without the coefficients `given`."""
        return self.test_contrasts(*self.build_hypothesis(tested, given), columns=[*tested, *given])

    def test_contrasts(self, contrasts: np.ndarray, given_count: int = 0, columns: Sequence[int] = ()) -> JointTest:
        """Return the Wald test that the contrasts after the first `given_count` are zero, given that those are.

        It is NaN if any of the design `columns` has no standard error.
        """
        count, is_defined = len(contrasts) - given_count, set(self.undefined_columns).isdisjoint(columns)
        if not (count and is_defined) or (whitened := self._whiten_contrasts(contrasts)) is None:
            return JointTest.from_chi_squared(np.nan, count, np.nan)
        tested = whitened[given_count:]
        chi_squared = float(np.sum((tested @ self.coef) ** 2))
        if self.df_approximation is None:
            return JointTest.from_chi_squared(chi_squared, count, self.df)
        return self.df_approximation.compute_joint_test(tested, chi_squared)

    def _whiten_contrasts(self, contrasts: np.ndarray) -> np.ndarray | None:
        """Return uncorrelated contrasts of variance 1 with the same nested spans; None if no such contrasts exist."""
        if self.covariance is None or not (scales := np.sqrt(np.abs(self.covariance.diagonal()))).any():
            return None
        if self.undefined_directions is not None and self.undefined_directions.find_undefined(contrasts).any():
            return None
        scales[scales == 0] = 1
        # Orthonormal contrasts state the same hypotheses, in the same order, however collinear the columns are.
        if (np.count_nonzero(contrasts, axis=1) == 1).all():  # as for a factor, which may have thousands of levels
            orthonormal, indices = (contrasts != 0) / scales, np.abs(contrasts).argmax(axis=1)
            covariance = self.covariance[indices[:, None], indices] / np.outer(scales[indices], scales[indices])
        else:
            orthonormal = np.linalg.qr((contrasts * scales).T)[0].T / scales
            covariance = orthonormal @ self.covariance @ orthonormal.T
        independent, factor = factor_independent_columns(covariance, 1e-11)
        if len(independent) < len(contrasts):  # as with fewer clusters than columns
            return None
        with limit_blas_threads(len(factor)):
            return solve_transposed(factor, orthonormal)


def compute_critical_value(level: float, df: Any) -> Any:
    """Return the two-sided t quantile for the confidence `level`, shaped like `df`."""
    if not 0 < level < 1:
        raise LeastwiseError(t"{Option('level', level)} must lie between 0 and 1, such as 0.95.")
    if np.size(df) > 2 * _INTERPOLATION_DEGREE and (min_df := np.nanmin(df, initial=1e15)) >= 1:
        # A t quantile is slow to compute but smooth in 1 / df, so a polynomial through a few of them is as exact.
        polynomial = np.polynomial.Chebyshev.interpolate(
            lambda inverse_df: np.log(compute_critical_value(level, 1 / inverse_df)),
            _INTERPOLATION_DEGREE,
            (0, 1 / min_df),
        )
        return np.exp(polynomial(1 / df))
    return -special.stdtrit(np.minimum(df, 1e15), (1 - level) / 2)


def compute_wald_limits(values: Any, errors: Any, df: Any, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper limits of the t interval at the confidence `level`."""
    margin = compute_critical_value(level, df) * errors
    return values - margin, values + margin


def compute_t_p_value(statistic: Any, df: Any) -> Any:
    return 2 * special.stdtr(np.minimum(df, 1e15), -np.abs(statistic))


def compute_wald_f_statistics(estimate: Estimate, has_intercept: bool) -> dict[str, float]:
    """Return the statistics of the Wald test that every coefficient but the intercept is zero."""
    count = estimate.basis.rank - has_intercept
    test = estimate.test_coefficients(range(has_intercept, len(estimate.design_coef)) if count <= estimate.df else ())
    statistics = {"df_model": count, "f_statistic": test.statistic, "f_p_value": test.p_value}
    return statistics if estimate.df_approximation is None else statistics | {"f_df_resid": test.df_resid}
