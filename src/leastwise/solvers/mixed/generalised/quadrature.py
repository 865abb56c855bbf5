"""Adaptive Gauss-Hermite quadrature over one scalar random effect. One point is the Laplace approximation.

The effect of a level is sd·u with u ~ N(0, 1). The nodes are centred on the conditional mode of u and scaled by its
curvature. The gradient includes the movement of the nodes, so it is exact for any number of points.
"""

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from leastwise.data.threads import map_reduce
from leastwise.solvers.mixed.generalised.problem import (
    MAX_MODE_ITERATIONS,
    GeneralisedProblem,
    MarginalLoss,
    ResponseModel,
    compute_damping,
    split_rows,
)

_MODE_TOLERANCE = 3e-5  # on the change in eta; the last step is applied by linearisation
_INFORMATION_TOLERANCE = 1e-5  # on the quadrature error of a Hessian, relative to the information between levels


@dataclass(frozen=True, eq=False)
class _Chunk:
    """The rows of consecutive levels."""

    response: ResponseModel
    x: np.ndarray
    fixed_part: np.ndarray
    z: np.ndarray | None  # None for an intercept
    starts: np.ndarray  # the index of each level's first row
    sizes: np.ndarray

    def scale_rows(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        """Return `values` times z to the `power`."""
        return values if self.z is None else prod([self.z] * power, start=values)

    def sum_levels(self, values: np.ndarray, power: int = 0) -> np.ndarray:
        """Return each level's sum of `values`, shape (n,) or (k, n), times z to the `power`."""
        return np.add.reduceat(self.scale_rows(values, power), self.starts, axis=-1)

    def expand_levels(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        """Return each row's level's value, times z to the `power`."""
        return self.scale_rows(values.repeat(self.sizes), power)


class _Modes(NamedTuple):
    """Each level's conditional mode of u, and the rows' loss with its derivatives there."""

    modes: np.ndarray
    eta: np.ndarray
    loss: float
    scores: np.ndarray
    curvatures: np.ndarray
    slopes: np.ndarray  # of the curvatures


def evaluate_quadrature(
    problem: GeneralisedProblem, parameters: np.ndarray, start: MarginalLoss, point_count: int, *, with_hessian: bool
) -> MarginalLoss:
    """Return the loss and its gradient. The modes start from `start`. The rows must be sorted by level."""
    coef, sd, edges = parameters[:-1], parameters[-1], problem.level_bounds
    cuts = np.unique(np.searchsorted(edges, [0, *(rows.stop for rows in split_rows(len(problem.x)))]))

    def evaluate_chunk(index: int) -> tuple[float, np.ndarray, list[tuple[np.ndarray, np.ndarray]], np.ndarray | None]:
        bounds = edges[cuts[index] : cuts[index + 1] + 1]
        rows, previous = slice(bounds[0], bounds[-1]), start.working_sums[index] if start.working_sums else None
        x, z = problem.x[rows], problem.groupings[0].columns[rows, 0]
        fixed_part, levels = x @ coef + problem.offset[rows], (bounds[:-1] - bounds[0], np.diff(bounds))
        chunk = _Chunk(problem.response.select_rows(rows), x, fixed_part, None if (z == 1).all() else z, *levels)
        with np.errstate(all="ignore"):  # overflow gives a loss that is not finite, which rejects the step
            mode = _find_modes(chunk, sd, previous)
            loss, gradient, hessian = _integrate_levels(chunk, sd, mode, point_count, with_hessian)
            random_part[rows] = mode.eta - fixed_part
            working_sums = mode.curvatures, chunk.sum_levels(mode.scores + mode.curvatures * mode.eta, 1)
        return loss, gradient, [working_sums], hessian

    random_part = np.empty(len(problem.x))
    loss, gradient, working_sums, hessian = map_reduce(evaluate_chunk, range(len(cuts) - 1))
    return MarginalLoss(loss, gradient, random_part, working_sums, hessian)


@cache
def _build_rule(point_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes, and the log weights for an integrand that includes the factor exp(-u²/2)."""
    nodes, weights = roots_hermitenorm(point_count)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


def _find_modes(chunk: _Chunk, sd: float, working_sums: tuple[np.ndarray, np.ndarray] | None) -> _Modes:
    """Run Newton's method on all levels at once. The `working_sums` of another evaluation give the first step."""
    sum_levels, modes = chunk.sum_levels, np.zeros(len(chunk.starts))
    if working_sums is not None:
        weights, totals = working_sums
        modes = sd * (totals - sum_levels(weights * chunk.fixed_part, 1)) / (1 + sd**2 * sum_levels(weights, 2))
    max_loading = abs(sd) * (1 if chunk.z is None else np.maximum.reduceat(np.abs(chunk.z), chunk.starts))
    for _ in range(MAX_MODE_ITERATIONS):
        eta = chunk.fixed_part + chunk.expand_levels(sd * modes)
        losses, scores, curvatures = chunk.response.compute_derivatives(eta)
        step = (sd * sum_levels(scores, 1) - modes) / (1 + sd**2 * sum_levels(curvatures, 2))
        max_changes = np.abs(step) * max_loading
        modes = modes + step * compute_damping(max_changes)
        if not max_changes.max() > _MODE_TOLERANCE:
            change = chunk.expand_levels(sd * step)
            derivatives = chunk.response.extrapolate_derivatives(eta, scores, curvatures, change)
            return _Modes(modes, eta + change, losses.sum() - np.dot(scores + derivatives[0], change) / 2, *derivatives)
    raise np.linalg.LinAlgError


def _integrate_levels(
    chunk: _Chunk, sd: float, mode: _Modes, point_count: int, with_hessian: bool
) -> tuple[float, np.ndarray, np.ndarray | None]:
    """Return the loss, its gradient in β and `sd`, and optionally its Hessian."""
    sum_levels, expand = chunk.sum_levels, chunk.expand_levels
    modes, _, mode_loss, mode_scores, curvatures, slopes = mode
    information, skewness, level_scores = sum_levels(curvatures, 2), sum_levels(slopes, 3), sum_levels(mode_scores, 1)
    variances = 1 / (1 + sd**2 * information)
    if point_count == 1:
        loss, mean_scores, sd_score = mode_loss + np.dot(modes, modes) / 2, mode_scores, np.dot(modes, level_scores)
        location_score, scale_score = np.zeros((2, len(modes)))
        level_sums = level_scores, information, skewness
        hessian = _compute_laplace_hessian(chunk, sd, mode, level_sums) if with_hessian else None
    else:
        loss, mean_scores, sd_score, location_score, scale_score, hessian = _sum_nodes(
            chunk, sd, mode, np.sqrt(variances), point_count, with_hessian
        )
    # The loss's derivatives in each level's precision and mode, which move the nodes.
    by_precision = (1 + scale_score) * variances / 2
    by_mode = (by_precision * sd**3 * skewness - location_score) * variances
    eta_gradient = expand(by_precision * sd**2, 2) * slopes - expand(by_mode * sd) * curvatures - mean_scores
    sd_gradient = (
        np.dot(by_precision, 2 * sd * information + sd**2 * modes * skewness)
        + np.dot(by_mode, level_scores - sd * modes * information)
        - sd_score
    )
    return float(loss - np.log(variances).sum() / 2), np.append(eta_gradient @ chunk.x, sd_gradient), hessian


def _compute_laplace_hessian(chunk: _Chunk, sd: float, mode: _Modes, level_sums: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return the Hessian in β and `sd`: that of the Lagrangian of the mode equations, along the path of the modes.

    A name that starts with `d_` is a derivative of each level's quantity in the parameters, shape (p + 1, levels).
    """
    (scores, information, skewness), sum_levels, expand = level_sums, chunk.sum_levels, chunk.expand_levels
    modes, curvatures, slopes = mode.modes, mode.curvatures, mode.slopes
    variances, x, d_sd = 1 / (1 + sd**2 * information), chunk.x.T, np.eye(chunk.x.shape[1] + 1)[:, -1:]
    multipliers = sd**3 * skewness * variances**2 / 2

    def sum_columns(values: np.ndarray, power: int) -> np.ndarray:
        return np.pad(sum_levels(x * chunk.scale_rows(values, power)), ((0, 1), (0, 0)))

    weighted_sums = sum_columns(curvatures, 1)
    d_mode = -variances * (sd * weighted_sums + d_sd * (sd * modes * information - scores))
    d_effect = sd * d_mode + d_sd * modes
    d_information = sum_columns(slopes, 2) + skewness * d_effect
    d_precision = sd**2 * d_information + d_sd * (2 * sd * information)
    weights = curvatures - expand(multipliers * sd) * slopes  # the Lagrangian's second derivative in each row's eta
    weights += expand(sd**2 * variances / 2, 2) * chunk.response.differentiate_slopes(curvatures, slopes)
    by_effect = sd**2 * variances * skewness / 2 - multipliers * sd * information - scores
    half = np.dot(sum_columns(weights, 1) + sum_levels(weights, 2) / 2 * d_effect, d_effect.T)
    half += (np.dot(d_mode, d_mode.T) - np.dot(d_precision * variances**2 / 2, d_precision.T)) / 2
    half[:-1, :-1] += np.dot(x * weights, x.T) / 2
    half[-1] += (
        d_mode @ by_effect + d_information @ (sd * variances) - (weighted_sums + information * d_effect) @ multipliers
    )
    half[-1, -1] += np.dot(variances, information) / 2
    return half + half.T


def _sum_nodes(
    chunk: _Chunk, sd: float, mode: _Modes, scales: np.ndarray, point_count: int, with_hessian: bool
) -> tuple[float, np.ndarray, float, np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the loss, the posterior mean scores of eta, `sd` and each level's mode and log scale, and any Hessian."""
    (nodes, log_weights), eta_scales = _build_rule(point_count), chunk.expand_levels(sd * scales)
    offsets = nodes[:, None] * scales
    effects, log_terms, level_scores = mode.modes + offsets, np.empty_like(offsets), np.empty_like(offsets)
    scores, curvatures = np.empty((2, point_count, len(mode.eta)))
    differentiate = chunk.response.compute_derivatives if with_hessian else chunk.response.compute_scores
    for index, node in enumerate(nodes):
        losses, scores[index], curvatures[index] = differentiate(mode.eta + node * eta_scales)
        log_terms[index], level_scores[index] = -chunk.sum_levels(losses), chunk.sum_levels(scores[index], 1)
    if (is_overflow := ~np.isfinite(log_terms + level_scores)).any():  # an outer node, whose likelihood is zero
        log_terms[is_overflow], level_scores[is_overflow], scores[~np.isfinite(scores)] = -np.inf, 0, 0
    log_terms += log_weights[:, None] - effects**2 / 2
    peaks = log_terms.max(axis=0)
    posterior = np.exp(log_terms - peaks)
    posterior /= (totals := posterior.sum(axis=0))
    effect_scores = posterior * (sd * level_scores - effects)
    return (
        -np.sum(peaks + np.log(totals)),
        np.einsum("ki,ki->i", posterior.repeat(chunk.sizes, axis=1), scores),
        np.sum(posterior * effects * level_scores),
        effect_scores.sum(axis=0),
        (effect_scores * offsets).sum(axis=0),
        _compute_information(chunk, sd, posterior, effects, scores, curvatures) if with_hessian else None,
    )


def _compute_information(
    chunk: _Chunk, sd: float, posterior: np.ndarray, effects: np.ndarray, scores: np.ndarray, curvatures: np.ndarray
) -> np.ndarray:
    """Return the Hessian of the exact integral by Louis's identity: the mean information minus the score's variance.

    The arrays have a row for each node. A shift of u leaves the integral unchanged, so the identity should give it no
    information. Where it does, the rule has too few points for this difference, and the result is NaN.
    """
    level_scores, precisions = chunk.sum_levels(scores, 1), 1 + sd**2 * chunk.sum_levels(curvatures, 2)
    errors = np.sum(posterior * (precisions - (sd * level_scores - effects) ** 2), axis=0)
    if not np.abs(errors).sum() <= _INFORMATION_TOLERANCE * np.sum(posterior * (1 - 1 / precisions)) + 1e-10:
        return np.full((chunk.x.shape[1] + 1,) * 2, np.nan)
    x, means = chunk.x.T, []
    for power in range(3):
        mean = np.einsum("ki,ki->i", (posterior * effects**power).repeat(chunk.sizes, axis=1), curvatures)
        means.append(chunk.scale_rows(mean, power))
    complete = np.pad(np.dot(x * means[0], x.T), (0, 1))
    complete[-1] = complete[:, -1] = np.append(np.dot(x, means[1]), means[2].sum())
    sums = np.array([*(chunk.sum_levels(scores * column) for column in x), effects * level_scores])
    deviations = ((sums - np.sum(sums * posterior, axis=1, keepdims=True)) * np.sqrt(posterior)).reshape(len(sums), -1)
    return complete - np.dot(deviations, deviations.T)
