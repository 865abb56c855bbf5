"""A generalised mixed model's predictions: at a known group's effect, and averaged over the effects of unseen ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.design.recipe import Rows
from leastwise.families.family import Family
from leastwise.families.links import LOG, Link
from leastwise.inference.estimate import compute_critical_value, compute_wald_limits
from leastwise.models.core.intervals import get_new_weights
from leastwise.models.mixed.prediction import MixedLinearPredictor
from leastwise.solvers.mixed.cross_products import Grouping
from leastwise.solvers.mixed.inference import predict_factor_effects
from leastwise.solvers.mixed.likelihood import CovarianceRoots, MixedEvaluation
from leastwise.solvers.mixed.prediction import compute_error_variance, compute_unseen_variance, predict_random_part

PERTURBATION_STEP = 1e-4  # in standard errors of the variance parameters
_MAX_NODE_COUNT = 4001
_QUANTILE_CHUNK_ROWS = 4096
_MAX_COUNT = 2.0**52


def _build_normal_rule(limit: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the trapezoid rule for a standard normal variable, which converges geometrically for smooth integrands."""
    nodes = np.linspace(-limit, limit, count)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def integrate_link(link: Link, eta: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return g(E[g⁻¹(eta + b)]) for b ~ N(0, variance), and its derivatives in eta and in variance, each shape (n,)."""
    if link == LOG:
        return eta + variance / 2, np.ones(len(eta)), np.full(len(eta), 0.5)
    sd, (mean, slope, sd_slope) = np.sqrt(variance), np.zeros((3, len(eta)))
    node_count = min(int(50 * np.nanmax(sd, initial=1)) | 1, _MAX_NODE_COUNT)
    for node, weight in zip(*_build_normal_rule(8.5, node_count), strict=True):
        density = weight * link.differentiate(shifted := eta + node * sd)
        mean, slope, sd_slope = mean + weight * link.invert(shifted), slope + density, sd_slope + node * density
    has_variance, marginal = variance > 0, link.apply(mean.clip(1e-300, 1 - 1e-15))
    scale = link.differentiate(marginal)
    by_variance = sd_slope / (2 * np.where(has_variance, sd, np.inf) * scale)
    return np.where(has_variance, marginal, eta), np.where(has_variance, slope / scale, 1), by_variance


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralisedLinearPredictor(MixedLinearPredictor):
    """Its eta is the link of the mean, which for an unseen group is not the fixed part."""

    perturbed_roots: tuple[CovarianceRoots, ...]
    coef_gradients: np.ndarray

    def compute_fitted(self, rows: Rows) -> np.ndarray:
        eta, variance = self.compute_conditional(rows)
        return integrate_link(self.family.link, eta, variance)[0] if variance.any() else eta

    def compute_conditional(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return eta with the effects of unseen groups at zero, and the variance of those effects, each shape (n,)."""
        eta, groupings = super().compute_fitted(rows), self._build_groupings(rows)
        if all((grouping.codes >= 0).all() for grouping in groupings):
            return eta, np.zeros(len(rows))
        return eta, compute_unseen_variance(self.equations.point, groupings)

    def compute_group_effects(self, rows: Rows) -> np.ndarray:
        """The unseen factors of a row share the change in eta from averaging over them."""
        is_unseen = np.column_stack([grouping.codes < 0 for grouping in self._build_groupings(rows)])
        change = (self.compute_fitted(rows) - self.compute_conditional(rows)[0]) / np.maximum(is_unseen.sum(1), 1)
        return super().compute_group_effects(rows) + is_unseen * change[:, None]

    def compute_leverage(self, rows: Rows) -> np.ndarray:
        (curvatures,) = self.family.compute_newton_derivatives(self.compute_fitted(rows), rows.y).curvatures
        return np.clip(rows.apply_weights(curvatures) * self._compute_working_variance(rows), 0, 1)

    def compute_variance(self, rows: Rows, new_outcome: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the sampling variance of `compute_fitted` and its df; with `new_outcome`, that of a group's eta."""
        assert self.estimate.covariance is not None
        z, groupings = self.basis.transform_rows(rows.x), self._build_groupings(rows)
        (eta, unseen_variance), point = self.compute_conditional(rows), self.equations.point
        working_covariance = self.equations.whitening @ point.covariance @ self.equations.whitening.T
        correction = z.compute_quadratic_forms(self.estimate.covariance - working_covariance)
        is_population = np.all([grouping.codes < 0 for grouping in groupings], axis=0)
        variance = self._compute_working_variance(rows) + np.where(is_population, correction, correction.clip(0))
        baseline, (cross_term, unseen_error) = self._predict_working(point, rows, groupings), np.zeros((2, len(rows)))
        for other, gradient in zip(self._perturbed_points, self.coef_gradients, strict=True):
            # Estimating Σ adds error to a known effect, and biases its plug-in variance by as much (Prasad and Rao).
            effect_change = (self._predict_working(other, rows, groupings) - baseline) / PERTURBATION_STEP
            variance = variance + 2 * effect_change**2 * ~is_population
            change = (compute_unseen_variance(other, groupings) - unseen_variance) / PERTURBATION_STEP
            cross_term, unseen_error = cross_term + change * z.dot(gradient), unseen_error + change**2
        df = np.broadcast_to(self.estimate.compute_row_df(z), len(rows))
        if new_outcome:
            return variance + unseen_variance, df
        _, slope, by_variance = integrate_link(self.family.link, eta, unseen_variance)
        cross_term = cross_term.clip(-(bound := np.sqrt(variance * unseen_error)), bound)
        return slope**2 * variance + 2 * slope * by_variance * cross_term + by_variance**2 * unseen_error, df

    def compute_variance_changes(self, rows: Rows) -> np.ndarray:
        """Return the change in the unseen effects' variance per standard error of each of k parameters, (n, k)."""
        groupings = self._build_groupings(rows)
        points = [self.equations.point, *self._perturbed_points]
        variances = np.column_stack([compute_unseen_variance(point, groupings) for point in points])
        return (variances[:, 1:] - variances[:, :1]) / PERTURBATION_STEP

    @cached_property
    def _perturbed_points(self) -> list[MixedEvaluation]:
        return [replace(self.equations, covariance_roots=roots).point for roots in self.perturbed_roots]

    def _compute_working_variance(self, rows: Rows) -> np.ndarray:
        return self._map_dense_chunks(rows, lambda x, groups: compute_error_variance(self.equations.point, x, groups))

    def _predict_working(self, point: MixedEvaluation, rows: Rows, groupings: list[Grouping]) -> np.ndarray:
        fixed_part = self.basis.transform_rows(rows.x).dot(self.equations.whitening @ point.solution[0])
        return fixed_part + predict_random_part(predict_factor_effects(point), groupings)


@dataclass(frozen=True, eq=False)
class GeneralisedPredictor:
    """Means and intervals on the scale of the response."""

    predictor: GeneralisedLinearPredictor
    trials_column: str | None

    def predict_mean(self, rows: Rows) -> np.ndarray:
        return self.predictor.family.compute_mean(self.predictor.predict(rows))

    def predict_intervals(self, rows: Rows, kind: str, level: float) -> np.ndarray:
        """Return the estimate, low and high, shape (n, 3)."""
        family, eta = self.predictor.family, self.predictor.predict(rows)
        variance, df = self.predictor.compute_variance(rows, new_outcome=kind == "prediction")
        low, high = compute_wald_limits(eta, np.sqrt(variance), df, level)
        if kind == "confidence":
            return family.compute_mean(np.column_stack([eta, low, high]))
        centre, sd = self.predictor.compute_conditional(rows)[0], (high - eta) / compute_critical_value(level, np.inf)
        trials = None if self.trials_column is None else get_new_weights(rows, self.trials_column)
        bounds = np.full((len(rows), 2), np.nan)
        valid = np.flatnonzero(np.isfinite(eta + sd + (0 if trials is None else trials)))
        for start in range(0, len(valid), _QUANTILE_CHUNK_ROWS):
            chunk = valid[start : start + _QUANTILE_CHUNK_ROWS]
            chunk_trials = None if trials is None else trials[chunk]
            for side, probability in enumerate(((1 - level) / 2, (1 + level) / 2)):
                bounds[chunk, side] = _find_mixture_quantiles(
                    family, centre[chunk], sd[chunk], chunk_trials, probability
                )
        return np.column_stack([family.compute_mean(eta), bounds])


def _find_mixture_quantiles(
    family: Family, eta: np.ndarray, sd: np.ndarray, trials: np.ndarray | None, probability: float
) -> np.ndarray:
    """Return a quantile of each row's response where its linear predictor is N(eta, sd²), by bisection on the count."""
    nodes, weights = _build_normal_rule(4.5, 61)
    means = family.compute_mean(np.minimum(eta[:, None] + sd[:, None] * nodes, np.log(_MAX_COUNT)))
    if trials is None:
        distribution, divisor = family.build_distribution(means.ravel()), np.ones(len(eta))
        # By Cantelli's inequality, this exceeds the quantile at the largest mean.
        high = np.ceil(means[:, -1] + np.sqrt(family.compute_variance(means[:, -1]) / (1 - probability)))
    else:
        repeated, divisor, high = trials.repeat(len(nodes)), trials, np.ceil(trials)
        distribution = family.build_distribution(means.ravel(), 1 / repeated, repeated)
    low, high = np.full(len(eta), -1.0), np.minimum(high, _MAX_COUNT)
    while (is_open := high - low > 1).any():
        middle = np.floor((low + high) / 2)
        cumulative = distribution.cdf((middle / divisor).repeat(len(nodes))).reshape(means.shape) @ weights
        is_above = cumulative >= probability
        low, high = np.where(is_open & ~is_above, middle, low), np.where(is_open & is_above, middle, high)
    return np.where(high < _MAX_COUNT, high, np.inf) / divisor
