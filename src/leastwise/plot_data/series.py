"""The prediction as a function of one feature, as arrays on the scale of the response."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.data.columns import ColumnKind
from leastwise.data.source import MemorySource
from leastwise.design.syntax import Call, Name
from leastwise.design.variables import NumericVariable
from leastwise.effects.features import Feature, Setting, Value
from leastwise.effects.fit_effects import FitEffects
from leastwise.models.core.fit import FittedModel
from leastwise.models.prediction import predict_intervals, predict_mean
from leastwise.plot_data.sample import TrainingSample

MIN_LOG_AXIS_RATIO = 50  # a logged quantity whose maximum exceeds its minimum by this factor gets a log axis
_GRID_SIZE = 161
_MAX_LEVELS = 30


@dataclass(frozen=True, eq=False)
class AxisGrid:
    """The values of a feature at which to predict, and their positions `x` on the axis."""

    feature: Feature
    values: list[Value]
    x: np.ndarray
    is_log: bool = False
    origin: float = 0.0  # the position of the value 0

    @classmethod
    def from_feature(cls, fit: FittedModel, feature: Feature, date_origin: float = 0.0) -> Self:
        """`date_origin` is the position of 1 January 1970."""
        if feature.discrete_values:
            values = feature.list_frequent_values(_MAX_LEVELS)
            return cls(feature, values, np.arange(len(values), dtype=float))
        statistics, functions = feature.require_statistics(), _find_applied_functions(fit, feature.name)
        low, high = statistics.minimum, statistics.maximum
        is_date, is_logged = feature.kind is ColumnKind.DATE, bool(functions & {"log", "log2", "log10"})
        is_log = is_logged and not is_date and low > 0 and high > MIN_LOG_AXIS_RATIO * low
        x = np.geomspace(low, high, _GRID_SIZE) if is_log else feature.build_grid(_GRID_SIZE)
        if functions and not is_log:  # a logarithm or a root has its greatest curvature at the minimum
            x = np.union1d(x, low + (high - low) * np.geomspace(1e-7, 0.05, 40))
        return cls(feature, [*x.tolist()], x + date_origin * is_date, is_log, date_origin * is_date)

    def locate_rows(self, sample: TrainingSample) -> np.ndarray:
        """Return the position of each row on the axis; NaN for a level that is not drawn."""
        row_values = sample.read_column(self.feature.name).values
        if not self.feature.discrete_values:
            return row_values + self.origin
        positions, levels = np.full(len(row_values), np.nan), self.feature.levels
        for position, value in enumerate(self.values):
            positions[row_values == (levels.index(str(value)) if levels else value)] = position
        return positions


@dataclass(frozen=True, eq=False)
class Series:
    """One line. A band has shape (2, n), and is None if the model has none."""

    estimate: np.ndarray
    confidence_band: np.ndarray | None
    prediction_band: np.ndarray | None = None
    eta: np.ndarray | None = None  # with one linear predictor
    class_index: int | None = None  # of the class whose probability this is


def compute_series(effects: FitEffects, grid: AxisGrid, setting: Setting, for_new_rows: bool) -> list[Series]:
    """Return one series, or with three or more classes one for each. `for_new_rows` adds a prediction band."""
    fit, features, equation = effects.fit, effects.features, effects.equations[0]
    source = features.build_source([{**setting, grid.feature.name: value} for value in grid.values])
    if fit.family.predictor_count > 1:
        means, band = predict_mean(fit, source), _compute_band(effects, source, "confidence")
        count = len(fit.classes)
        return [
            Series(means[:, index], None if band is None else band[:, index::count], class_index=index)
            for index in range(count)
        ]
    eta = equation.estimate_curve(features, grid.feature, grid.values, setting)
    if not for_new_rows or fit.classes or _needs_other_columns(fit):
        values = equation.scale.invert(eta)
        band = values[1:] if np.isfinite(values[1:]).any() else None
        return [Series(values[0], band, eta=eta[0], class_index=1 if fit.classes else None)]
    means = predict_mean(fit, source, population=True)
    prediction_band = None if fit.recipe.weights or fit.recipe.trials else _compute_band(effects, source, "prediction")
    return [Series(means, _compute_band(effects, source, "confidence"), prediction_band, eta[0])]


def _needs_other_columns(fit: FittedModel) -> bool:
    """Return whether an offset, the variance model or a group effect reads a column that is not a feature."""
    designs = [*filter(None, [fit.recipe.variance_design]), *(effect.design for effect in fit.recipe.random_effects)]
    reads_others = any(set(design.columns) - set(fit.recipe.design.columns) for design in designs)
    return bool(fit.recipe.offsets or fit.recipe.absorbed) or reads_others


def _compute_band(effects: FitEffects, source: MemorySource, kind: str) -> np.ndarray | None:
    fit = effects.fit
    if fit.estimate.covariance is None and not (kind == "prediction" and fit.family.has_additive_errors):
        return None
    table = predict_intervals(fit, source, kind, effects.level, population=True)
    return np.array([table["low"], table["high"]])


def _find_applied_functions(fit: FittedModel, name: str) -> set[str]:
    """Return the functions that the formula applies directly to the column `name`."""
    roots = (variable.expression for variable in fit.recipe.design.variables if isinstance(variable, NumericVariable))
    calls = (node for root in roots for node in root.walk() if isinstance(node, Call))
    return {call.function for call in calls if isinstance(operand := call.children[0], Name) and operand.name == name}
