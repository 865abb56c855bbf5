"""Tests and covariances for a few columns, after the adjustment model is partialled out of them and of the target."""

from dataclasses import dataclass, replace
from math import nan

import numpy as np
from scipy import special

from leastwise.analysis.findings.groups import Grouping
from leastwise.analysis.findings.projection import compute_whitening, remove_span

_MIN_VARIANCE = 1e-10  # of the standardised target; below it, residuals are rounding error
_MAX_LEVERAGE = 0.99
_MAX_TESTED_CLASSES = 3
_MIN_DF = 2


@dataclass(frozen=True, eq=False)
class PartialFit:
    """The regression of one response on orthonormal columns."""

    whitening: np.ndarray  # from the tested columns to the orthonormal ones, shape (m, k)
    coef: np.ndarray  # shape (k,)
    covariance: np.ndarray  # HC2, or its analogue for clusters; shape (k, k)
    df: float  # Satterthwaite's, of the trace of `covariance`
    effective_rank: float  # of the true covariance
    variance: float  # of the errors, if it is constant
    residual_df: float

    def compute_p_value(self) -> float:
        """Return the larger p-value of the classical F test and of the robust ANOVA-type test.

        The robust test alone is too liberal where a few rows with small residuals decide it, as with rare events.
        """
        explained, rank = self.coef @ self.coef, len(self.coef)
        classical = special.fdtrc(rank, self.residual_df, explained / rank / self.variance)
        robust = special.fdtrc(self.effective_rank, self.df, explained / (self.covariance.trace() + _MIN_VARIANCE))
        return float(max(classical, robust))

    def compute_effects(self, rows: np.ndarray) -> np.ndarray:
        """Return the fitted values for `rows` of the leading tested columns, shape (len(rows),)."""
        return rows @ (self.whitening[: rows.shape[1]] @ self.coef)

    def compute_standard_errors(self, rows: np.ndarray) -> np.ndarray:
        """Return the larger of the classical and the robust error of each of `compute_effects(rows)`."""
        contrasts = rows @ self.whitening[: rows.shape[1]]
        robust = np.vecdot(contrasts @ self.covariance, contrasts)
        return np.sqrt(np.maximum(robust, self.variance * np.vecdot(contrasts, contrasts)))


@dataclass(frozen=True, eq=False)
class PartialModel:
    """The target's residuals from the adjustment for one feature."""

    residuals: np.ndarray  # shape (n, r)
    leverages: np.ndarray
    residual_df: float
    clusters: Grouping | None
    inflation: float  # of the robust covariance, for fixed effects that `leverages` omits

    def adjust_for(self, orthonormal: np.ndarray) -> PartialModel:
        return replace(
            self,
            residuals=remove_span(self.residuals, orthonormal),
            leverages=self.leverages + np.vecdot(orthonormal, orthonormal),
            residual_df=self.residual_df - orthonormal.shape[1],
        )

    def compute_p_value(self, columns: np.ndarray) -> float:
        """Test residualised `columns`, with Bonferroni's correction over the classes; NaN if that is impossible."""
        orthonormal = columns @ (whitening := compute_whitening(columns))
        if not 0 < orthonormal.shape[1] <= self.residual_df - _MIN_DF:
            return nan
        shares = np.sum((orthonormal.T @ self.residuals) ** 2, axis=0) / (np.sum(self.residuals**2, axis=0) + 1e-300)
        strongest = np.argsort(-shares)[:_MAX_TESTED_CLASSES]
        return min(1.0, len(shares) * min(self._fit(orthonormal, whitening, k).compute_p_value() for k in strongest))

    def fit_columns(self, columns: np.ndarray, response_index: int) -> PartialFit:
        """Return the fit on residualised `columns`."""
        return self._fit(columns @ (whitening := compute_whitening(columns)), whitening, response_index)

    def _fit(self, orthonormal: np.ndarray, whitening: np.ndarray, response_index: int) -> PartialFit:
        rank, y = orthonormal.shape[1], self.residuals[:, response_index]
        coef, shares, residual_df = y @ orthonormal, np.vecdot(orthonormal, orthonormal), self.residual_df - rank
        residuals = y - orthonormal @ coef
        variance = max(residuals @ residuals / max(residual_df, 1), _MIN_VARIANCE)
        if self.clusters is None:
            leverages = self.leverages + shares
            scaled = residuals / np.sqrt(1 - leverages.clip(max=_MAX_LEVERAGE))
            scores = orthonormal * np.where(leverages < _MAX_LEVERAGE, scaled, variance**0.5)[:, None]
        else:
            scaled = residuals / np.sqrt(1 - (self.leverages + shares * (1 - 1 / rank)).clip(max=_MAX_LEVERAGE))
            shares = self.clusters.compute_sums(shares)
            scores = self.clusters.compute_sums(orthonormal * scaled[:, None])
            scores /= np.sqrt(1 - (shares / rank).clip(max=_MAX_LEVERAGE))[:, None]
        covariance, norms = scores.T @ scores, np.vecdot(scores, scores)
        # Products of distinct scores estimate tr(V)² and tr(V²) without bias.
        squared_trace, trace_of_square = np.array([norms.sum() ** 2, np.sum(covariance**2)]) - norms @ norms
        effective_rank = np.clip(squared_trace / trace_of_square, 1, rank) if trace_of_square > 0 else 1
        df = max(min(rank**2 / (shares @ shares) - 1, residual_df), 1)
        return PartialFit(whitening, coef, covariance * self.inflation, df, effective_rank, variance, residual_df)
