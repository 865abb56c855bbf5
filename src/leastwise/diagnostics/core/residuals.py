"""A sample's residuals in the working linear model of its fit, for any family."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.design.matrix import Matrix, get_ones
from leastwise.diagnostics.core.dependence import Dependence
from leastwise.diagnostics.core.features import DiagnosticFeatures
from leastwise.diagnostics.core.projection import DesignProjection
from leastwise.families.categorical import compute_class_probabilities, compute_complements
from leastwise.families.family import Family
from leastwise.families.links import LOG
from leastwise.inference.estimate import Estimate
from leastwise.models.sample import RowSample
from leastwise.solvers.linear.basis import Basis

MAX_COLUMNS = 3_000  # beyond this a design's Gram matrix is not factorised again

type SampleFunction = Callable[[RowSample], np.ndarray]


@dataclass(frozen=True, eq=False)
class ScalarResponse:
    """The response with one linear predictor: itself or, of three or more classes, one class against the rest."""

    family: Family
    class_index: int | None = None
    fixed_effects: Estimate | None = None  # of a mixed model

    def select_sample(self, sample: RowSample) -> RowSample:
        """Return the sample with one fitted value for each row, which is uncorrelated with its residual."""
        if self.fixed_effects:  # random effects are estimated from the residuals, so they are omitted
            z = self.fixed_effects.basis.transform_rows(sample.x)
            return replace(sample, fitted=z.dot(self.fixed_effects.coef))
        if self.class_index is None:
            return sample
        probabilities = compute_class_probabilities(sample.fitted)
        own, rest = (
            np.maximum(table[:, self.class_index], 1e-300)
            for table in (probabilities, compute_complements(probabilities))
        )
        y = (sample.y == self.class_index).astype(np.float64)
        return replace(sample, y=y, fitted=np.log(own) - np.log(rest), residual=np.where(y, rest, -own))

    @property
    def _max_mean(self) -> float:
        return np.inf if self.family.link == LOG else 1 - 1e-12

    def compute_pearson(self, sample: RowSample) -> tuple[np.ndarray, np.ndarray]:
        """Return the square roots of the IRLS weights and the Pearson residuals, each of shape (n,)."""
        sqrt_weights = get_ones(len(sample)) if sample.weights is None else np.sqrt(sample.weights)
        if self.family.has_additive_errors:
            return sqrt_weights, sample.residual * sqrt_weights
        eta = sample.fitted
        if self.fixed_effects:  # `select_sample` removed the random effects from eta, but not from the residual
            eta = self.family.link.apply((sample.y - sample.residual).clip(1e-12, self._max_mean))
        _, scores, (curvature,) = self.family.compute_derivatives(eta, sample.y)
        # The floor keeps one improbable row from dominating all the others.
        deviation = np.sqrt(np.maximum(curvature, 1e-3 * np.abs(scores) + 1e-12))
        return sqrt_weights * deviation, sqrt_weights * scores / deviation


@dataclass(frozen=True, eq=False)
class AuxiliaryDesign:
    """The columns that are projected out of the residuals: the model's, a constant, and any added terms.

    The residuals of a penalised fit are not orthogonal to the model's own columns.
    """

    basis: Basis
    fitted_centre: float | None = None  # if set, the fitted value less this is a column too
    added_columns: SampleFunction | None = None  # returns shape (columns, n)

    def build_matrix(self, sample: RowSample) -> Matrix:
        z = self.basis.transform_rows(sample.x)
        if self.fitted_centre is not None:
            z = z.append_columns(sample.fitted[:, None] - self.fitted_centre)
        if self.added_columns:
            z = z.append_columns(self.added_columns(sample).T)
        return z if z.layout.intercept else z.append_columns(np.ones((len(sample), 1)))


@dataclass(frozen=True, eq=False)
class Residuals:
    response: ScalarResponse
    sample: RowSample
    design: AuxiliaryDesign
    sqrt_weights: np.ndarray  # of the IRLS weights
    pearson: np.ndarray
    absolute_coef: np.ndarray  # of each design column, summed over the linear predictors
    dependence: Dependence
    frequencies: np.ndarray | None = None  # the observations in each row, if the weights are counts
    group_codes: np.ndarray | None = None  # if set, only features that are constant within these groups are searched
    date_columns: tuple[str, ...] = ()  # the features, and any order, that are dates

    @cached_property
    def projection(self) -> DesignProjection:
        return DesignProjection.from_design(self.design.build_matrix(self.sample), self.sqrt_weights)

    @cached_property
    def values(self) -> np.ndarray:
        """The Pearson residuals with the auxiliary design projected out."""
        return self.projection.compute_residuals(self.pearson)

    @cached_property
    def rss(self) -> float:
        return float(np.dot(self.values, self.values))

    @cached_property
    def leverage(self) -> np.ndarray:
        """The auxiliary design's, or the fit's own where random effects add to it."""
        return np.fmax(self.projection.leverage, self.sample.leverage)

    @cached_property
    def informative(self) -> np.ndarray:
        """A mask of the rows that have a positive weight and a leverage below 1."""
        return (self.leverage < 1 - 1e-7) & (self.sqrt_weights > 0)

    @cached_property
    def standardised(self) -> np.ndarray:
        """The informative rows' residuals, corrected for leverage, in units of their standard deviation."""
        values = self.values[self.informative] / np.sqrt(1 - self.leverage[self.informative])
        return values / (np.sqrt(np.mean(values**2)) or 1)

    @property
    def is_degenerate(self) -> bool:
        """Whether too few degrees of freedom, or too little variance, remain for any test."""
        return self.projection.df < 3 or self.rss <= 1e-10 * np.dot(self.pearson, self.pearson)

    @cached_property
    def features(self) -> DiagnosticFeatures:
        return DiagnosticFeatures.from_sample(self.sample, self.absolute_coef, self.group_codes)

    @cached_property
    def feature_values(self) -> np.ndarray:
        """Each standardised numeric feature and then the fitted value, shape (features + 1, n)."""
        return self.features.standardise_values(self.sample)

    @property
    def observation_count(self) -> float:
        return len(self.sample) if self.frequencies is None else float(self.frequencies.sum())

    def fit_trend(self) -> SampleFunction:
        """Return the part of any rows' residuals that the auxiliary design explains, on the scale of eta."""
        design, coef = self.design, self.projection.compute_coef(self.pearson)
        return lambda sample: design.build_matrix(sample).dot(coef)
