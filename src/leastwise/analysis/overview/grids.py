"""The values of a feature at which its profile is computed. They are round, and lie inside the data."""

from dataclasses import dataclass
from math import copysign

import numpy as np

from leastwise.analysis.overview.sample import MIN_OBSERVED_ROWS, ResponseSample
from leastwise.data.columns import ColumnKind
from leastwise.effects.features import Feature, Value
from leastwise.effects.fit_effects import FitEffects
from leastwise.formatting import count_decimals

MIN_LEVEL_ROWS = 3  # the fitted mean of a smaller level discloses its rows
MAX_LEVELS = 8
_POINT_COUNT = 13
_TAIL_FRACTION = 0.02  # of the rows, beyond each end of a numeric grid
_CENTRAL_QUANTILES = (0.1, 0.9)
# Contrasts between fixed quantiles are preferred, since the extremes of a curve are partly chosen by noise.
_INNER_PREFERENCE, _TAIL_PREFERENCE, _RARE_LEVEL_PREFERENCE = 0.8, 0.55, 0.3


@dataclass(frozen=True, eq=False)
class ProfileGrid:
    values: tuple[Value, ...]
    shares: np.ndarray  # the fraction of the rows that are nearest to each value
    preferences: np.ndarray  # from 0 to 1: how well each value suits as an end of the stated contrast


def build_grid(effects: FitEffects, name: str, sample: ResponseSample | None) -> ProfileGrid:
    feature = effects.features[name]
    if feature.discrete_values:
        return _build_level_grid(effects, feature)
    if sample is None:
        return _build_moment_grid(feature)
    x = sample.read_column(name)
    return _build_quantile_grid(feature, x[~np.isnan(x)])


def select_extremes(values: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the lowest and the highest `values`, at most `MAX_LEVELS` in all."""
    order = np.argsort(values, kind="stable")
    return np.unique([*order[: MAX_LEVELS // 2], *order[-MAX_LEVELS // 2 :]]).astype(np.intp)


def _build_level_grid(effects: FitEffects, feature: Feature) -> ProfileGrid:
    values, counts = feature.discrete_values, np.array(feature.level_counts, float)
    if not feature.levels:
        statistics = feature.require_statistics()
        share = (statistics.mean - statistics.minimum) / (statistics.maximum - statistics.minimum or 1)
        counts = np.rint(statistics.count * np.array([1 - share, share])[: len(values)])
    is_common = counts >= max(MIN_OBSERVED_ROWS, 0.1 * counts.mean())
    if is_common.sum() < max(2, len(counts) / 3):
        is_common = counts >= MIN_LEVEL_ROWS
    indices = np.flatnonzero(is_common if len(values) > MAX_LEVELS else counts >= MIN_LEVEL_ROWS)
    if len(indices) > MAX_LEVELS:
        curve = effects.compute_curve(feature.name, {}, 0)
        eta_by_level = dict(zip(curve.labels, curve.estimate.tolist(), strict=True))
        eta = np.array([eta_by_level.get(str(values[index]), np.nan) for index in indices])
        indices = indices[~np.isnan(eta)][select_extremes(eta[~np.isnan(eta)])]
    preferences = np.where(is_common[indices], 1, _RARE_LEVEL_PREFERENCE)
    return ProfileGrid(tuple(values[index] for index in indices), counts[indices] / counts.sum(), preferences)


def _build_quantile_grid(feature: Feature, x: np.ndarray) -> ProfileGrid:
    tail = _TAIL_FRACTION if len(x) >= 100 else 0.0
    low, start, end, high = np.quantile(x, [tail, *_CENTRAL_QUANTILES, 1 - tail], method="nearest").tolist()
    if low == high:  # nearly constant
        low, high = float(x.min()), float(x.max())
    values = np.unique(x[(low <= x) & (x <= high)])
    if len(values) > _POINT_COUNT:
        points = [start, end, *np.linspace(low, high, _POINT_COUNT - 3).tolist(), float(np.median(x))]
        start, end, *_ = points = [_round_value(feature, v, end - start or high - low, low, high) for v in points]
        values = np.unique(points)
    nearest = np.searchsorted((values[1:] + values[:-1]) / 2, x)
    return _create_grid(values, np.bincount(nearest, minlength=len(values)), start, end)


def _build_moment_grid(feature: Feature) -> ProfileGrid:
    """Approximate the distribution by a normal one, truncated to the training range."""
    statistics = feature.require_statistics()
    points = statistics.mean + statistics.sd * np.array([-1, 1, *np.linspace(-2, 2, _POINT_COUNT)])
    points = points.clip(*(limits := (statistics.minimum, statistics.maximum)))
    start, end, *_ = rounded = [_round_value(feature, point, 2 * statistics.sd, *limits) for point in points.tolist()]
    values = np.unique(rounded)
    return _create_grid(values, np.exp(-(((values - statistics.mean) / statistics.sd) ** 2) / 2), start, end)


def _create_grid(values: np.ndarray, densities: np.ndarray, start: float, end: float) -> ProfileGrid:
    preferences = np.where((start < values) & (values < end), _INNER_PREFERENCE, _TAIL_PREFERENCE)
    preferences[np.isin(values, [start, end])] = 1
    return ProfileGrid(tuple(values.tolist()), densities / densities.sum(), preferences)


def _round_value(feature: Feature, value: float, span: float, low: float, high: float) -> float:
    """Round to the largest power of ten that divides `span` into six or more steps, if `low` and `high` allow."""
    if feature.kind is ColumnKind.DATE:
        return feature.round_value(value)
    statistics, digits = feature.require_statistics(), count_decimals(span / 6)
    is_integer = statistics.minimum % 1 == statistics.maximum % 1 == 0 and span >= 2
    candidates = (round(value, count) for count in range(min(digits, 0) if is_integer else digits, digits + 4))
    inward = round(value + copysign(10.0 ** -(digits + 1), (low + high) / 2 - value), digits + 1)
    return next((rounded for rounded in (*candidates, inward) if low <= rounded <= high), value)
