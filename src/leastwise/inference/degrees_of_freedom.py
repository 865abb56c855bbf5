"""Degrees of freedom for any contrast or joint test, from aggregates that hold no row and no cluster label.

Contrasts are rows on the basis, shape (k, p), like those of `Basis.build_contrasts`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.solvers.arrays import compute_quadratic_forms
from leastwise.solvers.linear.basis import Basis


def compute_satterthwaite_df(mean: np.ndarray | float, variance: np.ndarray) -> np.ndarray:
    """Return the degrees of freedom, at least 1, of scaled chi-squared variables with these moments."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.maximum(2 * mean**2 / variance, 1)


def build_coefficient_contrasts(basis: Basis) -> tuple[np.ndarray, np.ndarray]:
    """Return the contrasts of the basis coefficients and then of the design's that differ, and a mask of the latter."""
    contrasts, identity = basis.build_contrasts(basis.retained), np.eye(basis.rank)
    is_mixed = (contrasts != identity).any(axis=1)
    return np.vstack([identity, contrasts[is_mixed]]), is_mixed


@cache
def get_triangle_indices(size: int) -> tuple[np.ndarray, ...]:
    """Return the row and column indices of the upper triangle of a square matrix."""
    return np.triu_indices(size)


def _standardise_contrasts(contrasts: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return contrasts with the same row space whose covariance is the identity; NaN if it is singular."""
    scales = np.sqrt(np.abs(covariance.diagonal()))
    scales[scales == 0] = 1
    orthonormal = np.linalg.qr((contrasts * scales).T)[0].T / scales
    eigenvalues, vectors = np.linalg.eigh(orthonormal @ covariance @ orthonormal.T)
    return vectors.T @ orthonormal / np.sqrt(np.where(eigenvalues > 1e-14, eigenvalues, np.nan))[:, None]


class JointTest(NamedTuple):
    df: int
    statistic: float  # F; or chi-squared where `df_resid` is infinite
    p_value: float
    df_resid: float

    @staticmethod
    def from_chi_squared(chi_squared: float, df: int, df_resid: float = np.inf) -> JointTest:
        if not df:
            return JointTest(df, np.nan, np.nan, df_resid)
        if np.isinf(df_resid):
            return JointTest(df, chi_squared, float(special.chdtrc(df, chi_squared)), df_resid)
        return JointTest(df, chi_squared / df, float(special.fdtrc(df, df_resid, chi_squared / df)), df_resid)


class DfApproximation(ABC):
    """Degrees of freedom that depend on the contrast."""

    @abstractmethod
    def compute_contrast_df(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom of each contrast's t statistic, shape (k,)."""

    @abstractmethod
    def compute_joint_test(self, contrasts: np.ndarray, chi_squared: float) -> JointTest:
        """Return the F test for the Wald statistic of `contrasts`, which have full row rank."""

    def compute_coefficient_df(self, basis: Basis) -> np.ndarray:
        """Return the degrees of freedom of each design column's coefficient; NaN where aliased."""
        return expand_to_design(basis, self.compute_contrast_df(basis.build_contrasts(basis.retained)))


@dataclass(frozen=True, eq=False)
class VarianceMoments:
    """The mean and covariance of the entries of a covariance estimator, on the m directions where it is defined."""

    projection: np.ndarray  # from a contrast to its coordinates, shape (p, m)
    mean: np.ndarray  # shape (m, m)
    covariance: np.ndarray  # of the upper triangle's entries, shape (m (m + 1) / 2,) * 2

    def compute_contrast_df(self, contrasts: np.ndarray) -> np.ndarray:
        coordinates = np.dot(contrasts, self.projection)
        sizes = np.abs(coordinates).max(axis=1, keepdims=True, initial=0)
        coordinates /= np.where(sizes > 0, sizes, 1)  # the fourth powers of a large contrast would overflow
        variance = self._compute_entry_variances(coordinates, coordinates)
        return compute_satterthwaite_df(compute_quadratic_forms(coordinates, self.mean), variance)

    def compute_joint_df(self, contrasts: np.ndarray) -> float:
        """Return the degrees of freedom of the Wishart distribution with the same total variance."""
        if (count := len(contrasts)) > len(self.mean):
            return np.nan
        coordinates = _standardise_contrasts(np.dot(contrasts, self.projection), self.mean)
        variances = self._compute_entry_variances(np.repeat(coordinates, count, 0), np.tile(coordinates, (count, 1)))
        return float(count * (count + 1) / variances.sum())

    def restrict_to_leading(self, count: int) -> VarianceMoments:
        """Return the moments for contrasts of the first `count` coefficients, on only the directions they need."""
        directions = np.linalg.qr(self.projection[:count].T)[0].T
        first, second = get_triangle_indices(len(directions))
        loadings = self._build_entry_loadings(directions[first], directions[second])
        return VarianceMoments(
            self.projection[:count] @ directions.T,
            directions @ self.mean @ directions.T,
            loadings @ self.covariance @ loadings.T,
        )

    def _compute_entry_variances(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return compute_quadratic_forms(self._build_entry_loadings(left, right), self.covariance)

    def _build_entry_loadings(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        first, second = get_triangle_indices(len(self.mean))
        return left[:, first] * right[:, second] + (first != second) * left[:, second] * right[:, first]


@dataclass(frozen=True, eq=False)
class VarianceBounds:
    """The conservative substitute for `VarianceMoments` where those would be too large or would identify rows.

    A hypothesis gets the smallest degrees of freedom of the coefficients in it, or a bound from leverage if larger.
    """

    basis_df: np.ndarray  # of each coefficient on the basis, shape (p,); infinite where undefined
    mean: np.ndarray  # of the covariance estimator, shape (p, p)
    leverage_weighted_mean: np.ndarray  # the same sum over clusters, each times a bound on its relative variance

    def compute_contrast_df(self, contrasts: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = compute_quadratic_forms(contrasts, self.mean)
            bound = compute_satterthwaite_df(1, compute_quadratic_forms(contrasts, self.leverage_weighted_mean) / mean)
        return np.maximum(bound, self._find_smallest_df(contrasts))

    def compute_joint_df(self, contrasts: np.ndarray) -> float:
        count, standardised = len(contrasts), _standardise_contrasts(contrasts, self.mean)
        bound = count * (count + 1) / compute_quadratic_forms(standardised, self.leverage_weighted_mean).sum()
        return float(np.maximum(bound, self._find_smallest_df(contrasts).min()))

    def _find_smallest_df(self, contrasts: np.ndarray) -> np.ndarray:
        sizes = np.abs(contrasts) * np.sqrt(np.abs(self.mean.diagonal()))
        smallest = np.where(sizes > 1e-8 * sizes.max(axis=1, keepdims=True), self.basis_df, np.inf).min(axis=1)
        return np.where(np.isinf(smallest), 1, smallest)


@dataclass(frozen=True, eq=False)
class VarianceSensitivity:
    """Satterthwaite's approximation for a model-based covariance that depends on one estimated correlation."""

    covariance: np.ndarray  # shape (p, p)
    derivative: np.ndarray  # of `covariance`, per standard error of the correlation parameter
    residual_df: float

    def compute_contrast_df(self, contrasts: np.ndarray) -> np.ndarray:
        mean = compute_quadratic_forms(contrasts, self.covariance)
        change = compute_quadratic_forms(contrasts, self.derivative)
        with np.errstate(divide="ignore", invalid="ignore"):
            return compute_satterthwaite_df(1, 2 / self.residual_df + (change / mean) ** 2)

    def compute_joint_df(self, contrasts: np.ndarray) -> float:
        standardised = _standardise_contrasts(contrasts, self.covariance)
        change = np.sum((standardised @ self.derivative @ standardised.T) ** 2) / len(contrasts)
        return float(compute_satterthwaite_df(1, 2 / self.residual_df + change))


@dataclass(frozen=True, eq=False)
class DegreesOfFreedom(DfApproximation):
    """The reference distributions of a covariance estimator: the smallest of `max_df` and those of `components`."""

    coefficient_df: np.ndarray  # for each design column; NaN where aliased
    max_df: float = np.inf
    components: tuple[VarianceMoments | VarianceBounds | VarianceSensitivity, ...] = ()
    is_wishart: bool = False  # whether joint tests are Hotelling's T², or else the ordinary F

    @staticmethod
    def from_constant(basis: Basis, df: float, is_wishart: bool = False) -> DegreesOfFreedom:
        return DegreesOfFreedom(expand_to_design(basis, df), df, (), is_wishart)

    @staticmethod
    def from_bounds(
        basis: Basis, df: np.ndarray, bounds: VarianceBounds, max_df: float, is_wishart: bool = True
    ) -> DegreesOfFreedom:
        """`df` has one value for each contrast of `build_coefficient_contrasts`."""
        coefficient_df = df[: basis.rank].copy()
        coefficient_df[build_coefficient_contrasts(basis)[1]] = df[basis.rank :]
        design_df = expand_to_design(basis, np.minimum(coefficient_df, max_df))
        return DegreesOfFreedom(design_df, float(max_df), (bounds,), is_wishart)

    @staticmethod
    def from_sensitivity(basis: Basis, sensitivity: VarianceSensitivity) -> DegreesOfFreedom:
        df = sensitivity.compute_contrast_df(basis.build_contrasts(basis.retained))
        return DegreesOfFreedom(expand_to_design(basis, df), sensitivity.residual_df, (sensitivity,))

    def compute_contrast_df(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom of each contrast's t statistic, shape (k,)."""
        df = np.full(len(contrasts), float(self.max_df))
        for component in self.components:
            df = np.fmin(df, component.compute_contrast_df(contrasts))
        return df

    def compute_joint_test(self, contrasts: np.ndarray, chi_squared: float) -> JointTest:
        """The test is NaN if there are too few degrees of freedom for this many contrasts."""
        count = len(contrasts)
        df = float(np.min([self.max_df, *(component.compute_joint_df(contrasts) for component in self.components)]))
        if self.is_wishart and not np.isinf(df):
            chi_squared, df = chi_squared * (df - count + 1) / df, df - count + 1
        return JointTest.from_chi_squared(chi_squared if df > 0 else np.nan, count, df if df > 0 else np.nan)

    def compute_coefficient_df(self, basis: Basis) -> np.ndarray:
        return self.coefficient_df


def expand_to_design(basis: Basis, values: np.ndarray | float) -> np.ndarray:
    """Return `values`, given for the columns in `basis.retained`, for every design column; NaN where aliased."""
    expanded = np.full(len(basis.shift), np.nan)
    expanded[basis.retained] = values
    return expanded
