"""Forecasts averaged over structural models, each weighted by its likelihood. Several series share the weights.

A short series cannot separate a random walk from a slow cycle or a trend. The average covers all three, and its
variance includes their disagreement.
"""

from dataclasses import dataclass

import numpy as np

lazy from leastwise.solvers.forecast.kalman import filter_series

_PRIOR_DRAWS, _MUTATED_DRAWS, _MUTATION_ROUNDS, _PARENT_COUNT = 160, 64, 3, 12
_MUTATION_PROBABILITY = 0.3
_MAX_SCORED_ROWS = 3000
_MAX_AVERAGED_MODELS, _MIN_AVERAGED_MODELS, _MAX_FILTERED_ROWS = 64, 4, 2_000_000
_LIKELIHOOD_POWER = 0.5  # under 1, since no candidate is the true model
_MISSPECIFICATION_VARIANCE = 0.6  # relative; one series' past understates how much its future can differ
_LOCAL_SLOPE_SHRINKAGE = 0.2  # of a panel's units, whose recent departures from the common series often reverse
_SCALE_PRIOR_DF = 6.0  # the innovations that the pooled scale counts as in each series' own


@dataclass(frozen=True, eq=False)
class SeriesSet:
    edges: np.ndarray  # series i is the rows edges[i]:edges[i + 1]
    observations: np.ndarray  # the time in steps (0 is the latest), value and precision of each row, shape (n, 3)

    @property
    def innovation_counts(self) -> np.ndarray:
        return np.diff(self.edges) - 1

    def take_sample(self) -> SeriesSet:
        """Return evenly spaced series, or the end of a long one, with about `_MAX_SCORED_ROWS` rows."""
        stride = -(-len(self.observations) // _MAX_SCORED_ROWS)
        spans = zip(self.edges[:-1:stride], self.edges[1::stride], strict=True)
        parts = [self.observations[start:stop][-_MAX_SCORED_ROWS:] for start, stop in spans]
        return SeriesSet(np.cumsum([0, *map(len, parts)]), np.concatenate(parts))


@dataclass(frozen=True, eq=False)
class SeriesForecasts:
    means: np.ndarray  # shape (series, horizons)
    variances: np.ndarray  # without the noise, shape (series, horizons)
    noise_variances: np.ndarray  # at a precision of 1, shape (series,)


def _scale_draws(draws: np.ndarray, span: float) -> tuple[np.ndarray, np.ndarray]:
    """Map uniform `draws`, shape (d, 7), to variances and time constants, log-uniform over what `span` resolves."""
    low = np.log([0.03 / span, 0.03 / span**2, 0.03 / span**2, 0.03, 0.5, span, 0.7])
    high = np.log([30, 100, 1000, 100, max(span / 4, 3), 300 * span, max(span / 8, 2)])
    values = np.exp(low + draws * (high - low))
    return values[:, :4].copy(), values[:, 4:].copy()


def _shrink_scales(squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each series' noise variance under each model from its sums of `squares`, both of shape (d, series)."""
    means = (squares / np.maximum(counts, 1) + 1e-300)[:, counts > 0]
    typical = np.median(means, axis=1, keepdims=True) if means.size else 0.0
    return (squares + _SCALE_PRIOR_DF * typical) / (counts + _SCALE_PRIOR_DF) + 1e-300


def _search_models(series: SeriesSet, span: float) -> tuple[np.ndarray, np.ndarray]:
    """Return draws from the prior and mutations of the best of them, and their log-likelihoods, the highest first."""
    rng, counts = np.random.default_rng(0), series.innovation_counts
    candidates, draws, scores = rng.random((_PRIOR_DRAWS, 7)), np.empty((0, 7)), np.empty(0)
    for _ in range(_MUTATION_ROUNDS + 1):
        sums, _ = filter_series(*_scale_draws(candidates, span), series.edges, series.observations, np.empty(0))
        scales = _shrink_scales(sums[..., 0], counts)
        deviances = (counts * np.log(scales) + sums[..., 0] / scales + sums[..., 2]).sum(axis=1)
        draws, scores = np.vstack([draws, candidates]), np.append(scores, -deviances / 2)
        order = np.argsort(-scores, kind="stable")
        draws, scores = draws[order], scores[order]
        parents = draws[np.arange(_MUTATED_DRAWS) % _PARENT_COUNT]
        perturbed = (parents + rng.normal(0, 0.04, parents.shape)).clip(0, 1)
        candidates = np.where(rng.random(parents.shape) < _MUTATION_PROBABILITY, rng.random(parents.shape), perturbed)
    return draws, scores


def forecast_series(series: SeriesSet, horizons: np.ndarray) -> SeriesForecasts:
    """Forecast each series `horizons` steps after time 0."""
    span, counts = max(-series.observations[:, 0].min(), 2.0), series.innovation_counts
    draws, scores = _search_models(series.take_sample(), span)
    row_count = len(series.observations) + len(counts) * len(horizons)
    model_count = int(np.clip(_MAX_FILTERED_ROWS // row_count, _MIN_AVERAGED_MODELS, _MAX_AVERAGED_MODELS))
    weights = np.exp(_LIKELIHOOD_POWER * (scores[:model_count] - scores[0]))
    weights /= weights.sum()
    parameters = _scale_draws(draws[:model_count], span)
    sums, forecasts = filter_series(*parameters, series.edges, series.observations, horizons)
    # An estimated scale makes the errors Student's t, whose 95% limits are about this much wider in variance.
    scales = _shrink_scales(sums[..., 1], counts) * (1 + 4 / max(counts.sum(), 1))
    forecasts[..., 1] *= 1 + _MISSPECIFICATION_VARIANCE / len(counts)
    # However steady the long-run slope has been, it is damped over one span; the difference counts as error below.
    local_constants, constants = parameters[1][:, :1], parameters[1][:, 1:2]
    excess_gains = span * np.expm1(-horizons / span) - constants * np.expm1(-horizons / constants)
    shrinkage = _LOCAL_SLOPE_SHRINKAGE if len(counts) > 1 else 0.0
    local_gains = -shrinkage * local_constants * np.expm1(-horizons / local_constants)
    corrections = sums[..., 3:4] * local_gains[:, None] + sums[..., 4:] * excess_gains[:, None]
    means = np.tensordot(weights, forecasts[..., 0] - corrections, 1)
    variances = scales[..., None] * forecasts[..., 1] + (forecasts[..., 0] - means) ** 2
    return SeriesForecasts(means, np.tensordot(weights, variances, 1), weights @ scales)
