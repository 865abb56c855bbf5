"""The pairs of values whose predictions are compared to describe a feature.

The functional form is detected by evaluating the feature's terms on a grid, not by inspecting the formula, so the
contrasts are valid for any transform.
"""

from dataclasses import dataclass, replace
from enum import StrEnum, auto
from itertools import pairwise
from math import floor, isnan, log, log10, nan

import numpy as np

from leastwise.data.calendar_columns import DAYS_PER_YEAR
from leastwise.data.columns import ColumnKind
from leastwise.effects.features import Feature, FeatureSet, Setting, Value

YEAR, DAY, HOUR = DAYS_PER_YEAR, 1.0, 1 / 24  # the steps of a date, in days

_GRID_SIZE = 201
_MAX_TURNING_POINTS = 3
_MAX_CONTEXTS = 6


class ContrastKind(StrEnum):
    LEVEL = auto()  # a level against the reference level
    MISSING = auto()  # a missing value against the typical value
    LINEAR = auto()  # x + step
    LOG = auto()  # x * step
    LOG1P = auto()  # (1 + x) * step
    SEGMENT = auto()  # a segment of a curve
    SEGMENT_TO_MAXIMUM = auto()
    SEGMENT_TO_MINIMUM = auto()
    UNDEFINED = auto()  # the terms are undefined over most of the range
    CONSTANT_FEATURE = auto()  # no contrast exists
    ZERO_COEFFICIENT = auto()  # every contrast is zero
    # Predictions, which are contrasts against eta = 0:
    AT_MEANS = auto()
    INTERCEPT = auto()
    UNATTAINABLE_INTERCEPT = auto()  # no feature values make every term zero
    NO_INTERCEPT = auto()


@dataclass(frozen=True)
class Effect:
    """A change in a feature that moves eta by `fraction` of its change from `start` to `end`, and its estimate."""

    kind: ContrastKind
    start: Value = nan
    end: Value = nan
    fraction: float = 1.0
    step: float = nan  # the increment or factor, for the kinds that have one
    feature: str = ""  # empty for a reference prediction
    estimate: float = nan  # on the scale of the linear predictor, like its limits; NaN where undefined
    low: float = nan
    high: float = nan
    context: tuple[tuple[str, Value], ...] = ()  # the values of the moderators; for the intercept, of all features
    event: str = ""  # the class that the linear predictor models
    aliased_columns: tuple[str, ...] = ()  # the dropped design columns whose effect the estimate includes
    extrapolated_features: tuple[str, ...] = ()  # those whose value in `context` is outside the training range

    @property
    def clear(self) -> bool | None:
        """Whether the interval excludes zero; None without an interval."""
        return None if isnan(self.low) else self.low > 0 or self.high < 0

    def with_interval(self, interval: np.ndarray) -> Effect:
        estimate, low, high = interval.ravel().tolist()
        return replace(self, estimate=estimate, low=low, high=high)


def list_contexts(features: FeatureSet, feature: Feature) -> list[Setting]:
    """Return the settings of the moderators at which to estimate: one of them varies, and the others are typical."""
    moderators = features.list_moderators(feature)
    typical_setting = {moderator.name: moderator.typical_value for moderator in moderators}
    varied = next((moderator for moderator in moderators if moderator.discrete_values), None)
    if varied is not None:
        values = varied.list_frequent_values(_MAX_CONTEXTS)
    elif moderators and len(feature.discrete_values) <= 2:
        varied = moderators[0]
        statistics = varied.require_statistics()
        values = list(dict.fromkeys(varied.round_value(statistics.mean + z * statistics.sd) for z in (-1, 0, 1)))
    else:
        return [typical_setting]
    return [typical_setting | {varied.name: value} for value in values]


def list_contrasts(features: FeatureSet, feature: Feature, context: Setting, coef: np.ndarray) -> list[Effect]:
    """Return effects without estimates. `coef` holds the coefficients of all design columns."""
    missing = [Effect(ContrastKind.MISSING, feature.typical_value, nan)] if feature.has_missing_values else []
    if not feature.discrete_values:
        return _list_continuous_contrasts(features, feature, context, coef) + missing
    reference, values = feature.discrete_values[0], feature.list_frequent_values()
    return [Effect(ContrastKind.LEVEL, reference, value) for value in values if value != reference] + missing


def _list_continuous_contrasts(
    features: FeatureSet, feature: Feature, context: Setting, coef: np.ndarray
) -> list[Effect]:
    x = feature.build_grid(_GRID_SIZE)
    indices, columns = features.evaluate_terms(feature.term_indices, [{**context, feature.name: v} for v in x.tolist()])
    if (is_defined := ~np.isnan(columns).any(axis=1)).sum() < 3:
        return [Effect(ContrastKind.UNDEFINED, x[0], x[-1])]
    x, columns, coef = x[is_defined], columns[is_defined], coef[indices]
    low, high, active_columns = float(x[0]), float(x[-1]), columns[:, coef != 0]
    if _is_linear(active_columns, x):
        step = choose_increment(feature)
        return [Effect(ContrastKind.LINEAR, low, high, step / (high - low), step)]
    for offset, kind in ((0, ContrastKind.LOG), (1, ContrastKind.LOG1P)):
        if low + offset > 0 and _is_linear(active_columns, np.log(x + offset)):
            ratio = (high + offset) / (low + offset)
            factor = 2.0 if ratio >= 10 else 1.1 if ratio >= 1.5 else 1.01
            return [Effect(kind, low, high, log(factor) / log(ratio), factor)]
    return _split_curve(feature, x, (columns - columns[0]) @ coef)


def _is_linear(columns: np.ndarray, x: np.ndarray) -> bool:
    """Return whether every column is affine in `x`, to within rounding error."""
    line = columns[0] + np.outer((x - x[0]) / (x[-1] - x[0]), columns[-1] - columns[0])
    tolerance = (1e-9 + 1e-14 * np.abs(x).max() / (x[-1] - x[0])) * np.ptp(columns, axis=0)
    return bool((np.abs(columns - line) <= tolerance + 1e-14 * np.abs(columns).max(axis=0)).all())


def choose_increment(feature: Feature) -> float:
    """Return one unit, or a power of ten if one unit exceeds the range or is negligible against the SD."""
    statistics = feature.require_statistics()
    width = statistics.maximum - statistics.minimum
    if feature.kind is ColumnKind.DATE:
        return YEAR if width > 731 else DAY if width >= 2 else HOUR
    return 1.0 if width >= 1 and statistics.sd < 1000 else 10.0 ** floor(log10(statistics.sd))


def _split_curve(feature: Feature, x: np.ndarray, eta: np.ndarray) -> list[Effect]:
    """Return the segments between the turning points of `eta`, or on each side of the typical value if monotonic."""
    signs = np.sign(np.diff(eta))
    turning_points = np.flatnonzero(signs[1:] * signs[:-1] < 0) + 1
    kinds: dict[float, ContrastKind] = {}
    if 0 < len(turning_points) <= _MAX_TURNING_POINTS:
        for index in turning_points:
            kind = ContrastKind.SEGMENT_TO_MAXIMUM if signs[index] < 0 else ContrastKind.SEGMENT_TO_MINIMUM
            value = feature.round_value(x[index])
            kinds[value] = ContrastKind.SEGMENT if value in kinds else kind  # a jump has a turning point on each side
        interior = list(kinds)
    else:
        interior = np.linspace(x[0], x[-1], 5)[1:-1].tolist() if len(turning_points) else [float(feature.typical_value)]
    breakpoints = {feature.round_value(float(value)) for value in (x[0], *interior, x[-1]) if x[0] <= value <= x[-1]}
    return [Effect(kinds.get(end, ContrastKind.SEGMENT), start, end) for start, end in pairwise(sorted(breakpoints))]
