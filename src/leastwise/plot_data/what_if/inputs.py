"""The inputs of the what-if panel: each column's range or levels, and a starting value that describes no one row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, floor, log10
from typing import Any, Literal

import numpy as np
lazy import polars as pl

from leastwise.data.calendar_columns import parse_calendar_names
from leastwise.data.columns import ColumnKind, parse_level, split_crossed_level
from leastwise.data.formats import NO_FORMAT, ZONED_TIME
from leastwise.design.recipe import Rows
from leastwise.design.statistics import ColumnStatistics, compute_column_statistics
from leastwise.effects.contributions import Decomposer
from leastwise.effects.equations import build_equations
from leastwise.models.absorbed.result import AbsorbedPredictor
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.new_data import map_rows
from leastwise.serialization.scoring.expression import Expression, Value, look_up_value, sum_products
from leastwise.serialization.scoring.functions import clip_value

_MAX_OPTIONS = 30
_MIN_LEVEL_ROWS = 5  # a rarer level is neither named nor offered
_MIN_STEP_COUNT = 100
_RANKING_ROWS = 60


@dataclass(frozen=True)
class Slider:
    """A number. Its position is the value times `divisor`, which is 24 for a time that moves by hours."""

    name: str
    low: float
    high: float
    step: float
    start: float
    sd: float
    is_date: bool = False
    divisor: int = 1

    @property
    def is_adjustable(self) -> bool:
        return self.low < self.high

    @property
    def decimals(self) -> int:
        return max(0, -floor(log10(self.step)))

    def build_grid(self, count: int) -> np.ndarray:
        """Return about `count` positions that include the start, and more at the low end of a skewed range."""
        is_skewed = self.high - self.start > 3 * (self.start - self.low) > 0
        lower: Any = self.low + (self.high - self.low) * np.geomspace(0.002, 1, count)[:-1] if is_skewed else []
        return np.unique([*np.linspace(self.low, self.high, count), *lower, self.start])


@dataclass(frozen=True)
class Dropdown:
    """A factor or a boolean. Its position is an index into `labels`."""

    name: str
    labels: tuple[str, ...]
    start: int
    start_kind: Literal["level", "rare_level", "new_group"] = "level"
    numbers: tuple[float, ...] | None = None  # of each label, if the model also reads the column as a number

    @property
    def is_adjustable(self) -> bool:
        return len(self.labels) > 1

    def build_grid(self, count: int) -> np.ndarray:
        return np.arange(len(self.labels), dtype=float)


type Control = Slider | Dropdown


@dataclass(frozen=True)
class DependentColumn:
    """A numeric column that is a linear function of sliders' values, clipped to its training range."""

    intercept: float
    slopes: Mapping[str, float]
    minimum: float
    maximum: float


@dataclass(frozen=True, eq=False)
class PanelInputs:
    """The `RowInputs` of the panel. A column that is neither adjustable nor dependent is a constant, at its start."""

    fit: FittedModel
    controls: Mapping[str, Control]
    adjustable: Sequence[Control] = ()
    dependent: Mapping[str, DependentColumn] = frozendict()

    @cached_property
    def _positions(self) -> dict[str, Value]:
        """The position of each control. Input k of the script is that of `adjustable[k]`."""
        inputs = {control.name: Expression("number", data=index) for index, control in enumerate(self.adjustable)}
        return {name: inputs.get(name, float(control.start)) for name, control in self.controls.items()}

    def build_rows(self, positions: Mapping[str, np.ndarray], row_count: int) -> dict[str, Any]:
        """Return the columns of new data. A control that is absent from `positions` is at its start."""
        columns: dict[str, Any] = {}
        for name, control in self.controls.items():
            values = positions.get(name, np.full(row_count, float(control.start)))
            if isinstance(control, Slider):
                columns[name] = values / control.divisor
            else:
                columns[name] = np.array(control.numbers or control.labels)[values.astype(np.intp)]
        for name, column in self.dependent.items():
            values = column.intercept + np.dot(list(column.slopes.values()), [columns[each] for each in column.slopes])
            columns[name] = np.clip(values, column.minimum, column.maximum)
        recipe = self.fit.recipe
        for name, values in columns.items():
            if recipe.kinds.get(name) is ColumnKind.DATE and values.dtype.kind == "f":
                times = np.round(values * 86_400e6).astype("datetime64[us]")
                has_zone = (recipe.formats or {}).get(name, NO_FORMAT).unit == ZONED_TIME
                columns[name] = pl.Series(times).dt.replace_time_zone("UTC") if has_zone else times
        return columns

    def read_number(self, name: str) -> Value:
        if column := self.dependent.get(name):
            value = sum_products(map(self.read_number, column.slopes), column.slopes.values()) + column.intercept
            return clip_value(value, column.minimum, column.maximum)
        control = self.controls[name]
        if isinstance(control, Slider):
            return self._positions[name] / control.divisor
        assert control.numbers is not None
        return look_up_value(self._positions[name], control.numbers)

    def is_missing(self, name: str) -> Value:
        return 0.0

    def match_label(self, name: str, table: Mapping[str, float], default: float) -> Value:
        control = self.controls[name]
        assert isinstance(control, Dropdown)
        return look_up_value(self._positions[name], [table.get(label, default) for label in control.labels])


def build_controls(fit: FittedModel) -> dict[str, Control] | None:
    """Return a control for each column that a prediction reads; None if a loaded fit lacks the range of one."""
    recipe = replace(fit.recipe.prediction_recipe, variance_design=fit.recipe.variance_design)
    calendar = {name: parts for name, parts in parse_calendar_names(recipe.columns).items() if parts[1] in recipe.kinds}
    names = list(dict.fromkeys(calendar[name][1] if name in calendar else name for name in recipe.columns))
    numeric_names = {*recipe.numeric_columns, *(name for _, name in calendar.values())}
    statistics = dict(fit.training_summary.features)
    if unknown := [name for name in names if name in numeric_names and name not in statistics]:
        if fit.dataset is None:
            return None
        statistics |= _summarise_columns(fit, unknown)
    level_counts = _count_levels(fit)
    pilot = fit.dataset.get_pilot_rows().block if fit.dataset else None
    controls: dict[str, Control] = {}
    for name in names:
        kind = recipe.kinds.get(name, ColumnKind.NUMBER)
        if name in recipe.levels_by_column:
            counts = level_counts.get(name) or dict.fromkeys(recipe.levels_by_column[name][:1], 0)
            is_group = name not in level_counts and any(name in part.group.columns for part in recipe.random_effects)
            if is_group and name not in numeric_names:
                controls[name] = Dropdown(name, (f"not {max(recipe.levels_by_column[name], key=len)}",), 0, "new_group")
            else:
                controls[name] = _build_choice(name, counts, kind if name in numeric_names else None)
        elif kind is ColumnKind.BOOLEAN:
            start = round(statistics[name].mean)
            controls[name] = Dropdown(name, ("False", "True"), start, numbers=(0.0, 1.0))
        elif kind is ColumnKind.DATE:
            is_hourly = ("hour", name) in calendar.values() or statistics[name].maximum - statistics[name].minimum < 7
            controls[name] = replace(_build_slider(name, statistics[name], 1.0, 24 if is_hourly else 1), is_date=True)
        else:
            column = statistics[name]
            values = np.append(pilot.get_numbers(name) if pilot else [], [column.minimum, column.maximum])
            step = 10.0 ** floor(log10((column.maximum - column.minimum) / _MIN_STEP_COUNT or 1))
            controls[name] = _build_slider(name, column, step if (values % 1 > 0).any() else max(step, 1.0))
    return controls


def _summarise_columns(fit: FittedModel, names: list[str]) -> dict[str, ColumnStatistics]:
    dataset = fit.require_dataset("The range of a column")
    recipe = replace(dataset.recipe, passthrough_columns=(*dataset.recipe.passthrough_columns, *names))

    def summarise_block(rows: Rows) -> dict[str, ColumnStatistics]:
        columns = {name: rows.block.get_numbers(name) for name in names}
        return {name: compute_column_statistics(values[~np.isnan(values)]) for name, values in columns.items()}

    merged = replace(dataset, recipe=recipe).reduce(summarise_block)
    return {name: statistics.split_columns()[0] for name, statistics in merged.items()}


def _count_levels(fit: FittedModel) -> dict[str, dict[str, int]]:
    """Return the row count of each level, by column. Of crossed absorbed columns, only the largest cell counts."""
    counts: dict[str, dict[str, int]] = {}
    if isinstance(predictor := fit.linear_predictor, AbsorbedPredictor):
        for factor, row_counts in zip(predictor.factors, predictor.absorbed.level_row_counts, strict=True):
            if len(factor.columns) == 1:
                counts[factor.label] = dict(zip(factor.levels, row_counts.tolist(), strict=True))
                continue
            labels = split_crossed_level(factor.levels[row_counts.argmax()], len(factor.columns))
            counts |= {name: {label: row_counts.max()} for name, label in zip(factor.columns, labels, strict=True)}
    for factor in fit.recipe.design.factors:
        row_counts = fit.training_summary.level_counts[factor.label]
        counts.setdefault(factor.label, dict(zip(factor.levels, row_counts.tolist(), strict=True)))
    return counts


def _build_choice(name: str, counts: dict[str, int], numeric_kind: ColumnKind | None) -> Dropdown:
    numbers = {level: parse_level(level, numeric_kind) for level in counts} if numeric_kind else {}
    ranked = sorted((level for level in counts if np.isfinite(numbers.get(level, 0))), key=lambda level: -counts[level])
    offered = {ranked[0], *(level for level in ranked[:_MAX_OPTIONS] if counts[level] >= _MIN_LEVEL_ROWS)}
    labels = tuple(level for level in counts if level in offered)
    is_named = counts[ranked[0]] >= _MIN_LEVEL_ROWS
    values = tuple(map(numbers.__getitem__, labels)) if numbers else None
    return Dropdown(name, labels, labels.index(ranked[0]), "level" if is_named else "rare_level", values)


def _build_slider(name: str, column: ColumnStatistics, step: float, divisor: int = 1) -> Slider:
    """The limits are rounded inwards, and the start is the rounded mean."""
    low, high = ceil(column.minimum * divisor / step), floor(column.maximum * divisor / step)
    if low >= high:
        mean = column.mean * divisor
        return Slider(name, mean, mean, step, mean, 0.0, divisor=divisor)
    start = min(max(round(column.mean * divisor / step), low), high)
    limit_low, limit_high, position = (round(count * step, -floor(log10(step))) for count in (low, high, start))
    return Slider(name, limit_low, limit_high, step, position, column.sd * divisor, divisor=divisor)


def rank_controls(fit: FittedModel, controls: Mapping[str, Control], feature_order: Sequence[str]) -> list[Control]:
    """Return the adjustable controls: those of `feature_order`, then by how much their contributions vary."""
    rng, positions = np.random.default_rng(0), {}
    for name, control in controls.items():
        if isinstance(control, Slider):
            values = np.clip(
                control.start + control.sd * np.linspace(-1.7, 1.7, _RANKING_ROWS), control.low, control.high
            )
        else:
            values = np.resize(np.arange(float(len(control.labels))), _RANKING_ROWS)
        positions[name] = rng.permutation(values)
    source = fit.open_new_data(PanelInputs(fit, controls).build_rows(positions, _RANKING_ROWS))
    equations, variances = build_equations(fit), dict.fromkeys(controls, 0.0)
    for equation in equations:
        decomposer = Decomposer.from_fit(fit, "mean", equation.scale.event if len(equations) > 1 else None)
        contributions = map_rows(fit.recipe.prediction_recipe, source, decomposer.decompose, len(decomposer.names))
        sources = {name: date_name for name, (_, date_name) in parse_calendar_names(decomposer.names).items()}
        sources |= {f"offset({offset.label})": name for offset in fit.recipe.offsets for name in offset.columns[:1]}
        for name, variance in zip(decomposer.names, contributions.var(axis=0).tolist(), strict=True):
            if (column := name if name in variances else sources.get(name)) in variances:
                variances[column] += variance
    ranks = {name: rank for rank, name in enumerate(feature_order)}
    candidates = [control for name, control in controls.items() if control.is_adjustable and variances[name] > 0]
    return sorted(candidates, key=lambda control: (ranks.get(control.name, len(ranks)), -variances[control.name]))
