"""A fit's mean as a function of its rows, summed with its derivatives. It holds no data, so it can go to Dask."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from leastwise.data.block import Block
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Recipe, Rows
from leastwise.design.variables import Factor
from leastwise.effects.marginal.absorbed_effects import (
    compute_effect_variance,
    count_tracked_levels,
    find_determined_rows,
    sum_by_level,
)
from leastwise.families.family import compute_linear_predictor
from leastwise.families.links import IDENTITY
from leastwise.models.absorbed.result import AbsorbedPredictor
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.residual_variance import ResidualVarianceModel
from leastwise.models.core.response_transform import ResponseTransform
from leastwise.models.mixed.prediction import MixedLinearPredictor
lazy from leastwise.models.mixed.generalised.prediction import GeneralisedLinearPredictor, integrate_link

# The last axis of a sum holds the value, then the Jacobian with respect to the coefficients. The rest is, for a linear
# mean, the violation of each dependency among the design columns; and otherwise the change in the value per standard
# error of each independent variance parameter. Last come the derivatives in any absorbed effects.
VALUE, JACOBIAN_START = 0, 1

_ETA_STEP = 1e-5


def stack_linear_sums(offsets: np.ndarray, z_sums: np.ndarray, violations: np.ndarray) -> np.ndarray:
    """Return the sums of a linear mean, shape (outputs, width), given each output's offset and the sums of Z."""
    return np.hstack([offsets[:, None], *(np.kron(np.eye(len(offsets)), row) for row in (z_sums, violations))])


@dataclass(frozen=True, eq=False)
class MeanFunction:
    recipe: Recipe  # of the columns that it reads
    predictor: LinearPredictor
    is_linear: bool  # whether the mean is eta itself
    transform: ResponseTransform
    variance_model: ResidualVarianceModel | None  # only after a transform such as log(y)
    averages_eta: bool  # whether eta is averaged before the inverse link, as on a reference grid
    absorbed: AbsorbedPredictor | None  # `predictor`, if it includes absorbed effects
    integrated: GeneralisedLinearPredictor | None  # `predictor`, if the inverse link is integrated over random effects

    @classmethod
    def from_fit(cls, fit: FittedModel, scale: str, average: str, keeps_effects: bool) -> Self:
        """Random effects are integrated out. Absorbed effects are omitted where they cancel, unless `keeps_effects`."""
        transform = fit.response_transform if scale == "response" else ResponseTransform()
        is_linear = scale == "link" or (fit.family.link == IDENTITY and transform.is_identity)
        recipe, predictor = fit.recipe.prediction_recipe, fit.linear_predictor
        fixed_part, integrated = LinearPredictor(fit.estimate, fit.family, fit.basis), None
        if isinstance(predictor, MixedLinearPredictor):
            effects = () if is_linear else tuple(replace(part, group=Factor(())) for part in recipe.random_effects)
            recipe = replace(recipe, random_effects=effects)
            predictor = fixed_part if is_linear else replace(predictor, population=True)
            if not (is_linear or fit.family.has_additive_errors):
                integrated = cast("GeneralisedLinearPredictor", predictor)
        if recipe.absorbed and not keeps_effects and (is_linear or average == "grid"):  # the effects have mean zero
            recipe, predictor = replace(recipe, absorbed=()), fixed_part
        variance_model = None if transform.is_identity else fit.residual_variance
        if variance_model is not None and variance_model.log_variance is not None:
            recipe = replace(recipe, variance_design=fit.recipe.variance_design)
        absorbed = predictor if isinstance(predictor, AbsorbedPredictor) else None
        return cls(recipe, predictor, is_linear, transform, variance_model, average == "grid", absorbed, integrated)

    @property
    def level_count(self) -> int:
        return count_tracked_levels(self.absorbed) if self.absorbed else 0

    def sum_means(self, block: Block, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sum of each output, shape (outputs, width). There is one output, or one per class.

        Where the mean is linear, the value omits the coefficients' part, which the Jacobian gives without cancellation.
        """
        rows, basis = self.recipe.build_rows(block), self.predictor.basis
        x, eta = rows.x, self.predictor.compute_fitted(rows)
        if self.absorbed:
            is_determined = find_determined_rows(self.absorbed, rows, self.is_linear) | (weights == 0)
            x, eta = self.absorbed.transform_within(rows).x, np.where(is_determined, eta, np.nan)
        z = basis.transform_rows(x)
        violations = basis.shift_rows(x).dot(basis.null_space) if len(basis.aliased) else np.empty((len(z), 0))
        if self.is_linear:
            offsets = np.dot(weights, eta - compute_linear_predictor(z, self.predictor.estimate.coef))
            sums = stack_linear_sums(np.atleast_1d(offsets), z.tdot(weights), np.dot(weights, violations))
            return self._append_level_sums(sums, block, weights)
        if self.integrated:
            eta, variance = self.integrated.compute_conditional(rows)
            variance_errors = self.integrated.compute_variance_changes(rows)
        else:
            variance, variance_errors = self._compute_residual_variance(rows, eta)
        if self.averages_eta:
            shares, weights = weights / weights.sum(), weights.sum(keepdims=True)
            eta, violations, variance_errors = (
                np.dot(shares, part)[None] for part in (eta, violations, variance_errors)
            )
            if self.integrated:
                variance = np.dot(shares, variance)[None].clip(0)
            elif np.ndim(variance):  # a model of the residual variance is linear in its log
                variance = np.exp(np.dot(shares, np.log(variance)))
            z = Matrix.from_dense(z.tdot(shares)[None])
        means, derivatives, variance_derivatives = self._invert_eta(eta, variance)
        means[(np.abs(violations) > basis.null_tolerance).any(axis=1) & (weights != 0)] = np.nan
        jacobian = z.tdot(weights[:, None] * derivatives.reshape(len(z), -1)).T.reshape(means.shape[1], -1)
        sensitivities = np.dot(variance_derivatives.T * weights, variance_errors)
        sums = np.column_stack([np.dot(weights, means), jacobian, sensitivities])
        return self._append_level_sums(sums, block, weights * derivatives[:, 0, 0])

    def _append_level_sums(self, sums: np.ndarray, block: Block, derivatives: np.ndarray) -> np.ndarray:
        if not (self.absorbed and self.level_count):
            return sums
        return np.append(sums, sum_by_level(self.absorbed, block, derivatives))[None]

    def compute_extra_variance(self, jacobian: np.ndarray, sensitivities: np.ndarray) -> Any:
        """Return what variance parameters and absorbed effects add to the variance of k quantities, shape (k,)."""
        effect_variance: Any = 0.0
        if self.absorbed and self.level_count:
            sensitivities, level_sums = np.split(sensitivities, [-self.level_count], axis=1)
            effect_variance = compute_effect_variance(self.absorbed, level_sums)
        if self.is_linear:
            return effect_variance
        if self.integrated:  # their estimates are correlated with the coefficients
            gradients = np.reshape(self.integrated.coef_gradients, (sensitivities.shape[1], jacobian.shape[1]))
            return np.sum(sensitivities * (sensitivities + 2 * jacobian @ gradients.T), axis=1)
        return np.sum(sensitivities**2, axis=1) + effect_variance

    @property
    def has_closed_form_slopes(self) -> bool:
        """Whether `sum_linear_slopes` applies."""
        is_simple = self.predictor.family.predictor_count == 1 and not len(self.predictor.basis.aliased)
        is_inverse_link = not (self.variance_model or self.averages_eta or self.integrated or self.absorbed)
        return is_simple and (self.is_linear or is_inverse_link)

    def sum_linear_slopes(self, block: Block, weights: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return `sum_means` for the derivatives in the design `columns`, shape (len(columns), 1, width)."""
        basis, link = self.predictor.basis, self.predictor.family.link
        contrasts = basis.build_contrasts(columns)
        if self.is_linear:
            return np.column_stack([np.zeros(len(columns)), weights.sum() * contrasts])[:, None]
        rows, coef = self.recipe.build_rows(block), self.predictor.estimate.design_coef[columns]
        eta = self.predictor.compute_fitted(rows)
        above, below = link.differentiate(eta + _ETA_STEP), link.differentiate(eta - _ETA_STEP)
        first = np.dot(weights, above + below) / 2
        second = basis.transform_rows(rows.x).tdot(weights * (above - below) / (2 * _ETA_STEP))
        return np.column_stack([first * coef, first * contrasts + np.outer(coef, second)])[:, None]

    def _invert_eta(self, eta: np.ndarray, variance: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the means (n, outputs), and their derivatives in eta (n, outputs, predictors) and in `variance`."""
        family, transform, rate = self.predictor.family, self.transform, self.transform.rate
        if eta.ndim == 2:
            means = family.compute_mean(eta)
            return means, means[:, :, None] * (np.eye(means.shape[1])[:, 1:] - means[:, None, 1:]), np.zeros_like(means)
        if self.variance_model is None:
            eta, *factors = integrate_link(family.link, eta, variance) if self.integrated else (eta, 1, 0)
            means, slopes = family.compute_mean(eta), family.link.differentiate(eta)
            by_eta, by_variance = (slopes * factor for factor in factors)
        else:
            means = transform.compute_mean(eta, variance, self.variance_model.smearing)
            by_eta = rate * (means + transform.offset) if rate else 2 * np.maximum(eta, 0)
            by_variance = rate / 2 * by_eta if rate else np.ones_like(means)
        return means[:, None], by_eta[:, None, None], by_variance[:, None]

    def _compute_residual_variance(self, rows: Rows, eta: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the variance that raises the mean, and its change per standard error of k parameters, shape (n, k)."""
        model, ones = self.variance_model, np.ones(len(rows))
        if model is None or not (model.max_variance and model.variance):
            return 0.0, np.empty((len(rows), 0))
        if isinstance(self.predictor, MixedLinearPredictor):
            variance, group_df = self.predictor.compute_outcome_variance(rows), self.predictor.estimate.df
            parts = np.column_stack([model.variance * ones, variance - model.variance])
            return variance, parts * np.sqrt([2 / model.df, 2 / group_df])
        variance = np.minimum(model.evaluate(rows, eta)[0] / model.harmonic_mean_weight, model.max_variance)
        if model.log_variance is None:
            return variance, (variance * np.sqrt(2 / model.df) * ones)[:, None]
        eigenvalues, vectors = np.linalg.eigh(2 * model.log_variance.bread)  # the covariance of its coefficients
        features = model.log_variance.features.build_matrix(rows, eta)
        return variance, variance[:, None] * features.dot(vectors * np.sqrt(np.abs(eigenvalues)))
