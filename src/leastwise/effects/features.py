"""The range or levels of each feature in the training data, and design rows for chosen feature values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress
from math import isclose, isnan, nan
from typing import Any, Self

import numpy as np

from leastwise.data.array_conversion import parse_iso_date
from leastwise.data.block import ColumnStore
from leastwise.data.columns import Column, ColumnKind, Labels, format_date, format_level, parse_level
from leastwise.data.conversion import to_column
from leastwise.data.source import MemorySource
from leastwise.design.matrix import Matrix
from leastwise.design.smooths.trend import TrendTerm
from leastwise.design.statistics import ColumnStatistics
from leastwise.design.syntax import Call
from leastwise.design.terms import Design
from leastwise.design.variables import NumericVariable
from leastwise.errors import LeastwiseError, require_choice, suggest_name
from leastwise.formatting import count_decimals
from leastwise.models.core.fit import FittedModel

type Value = float | str  # a number (a date in days since 1970, NaN if missing), or a factor's level
type Setting = Mapping[str, Value]  # values by feature name; a feature that is absent takes its typical value

MAX_LEVELS = 200


def format_feature_value(value: Value, kind: ColumnKind) -> str:
    if isinstance(value, str):
        return value
    if isnan(value):
        return "missing"
    if kind is ColumnKind.BOOLEAN:
        return str(bool(value))
    if kind is ColumnKind.DATE:
        return format_date(value)
    return f"{value + 0.0:,.12g}" if abs(value) >= 1e4 else f"{value + 0.0:.8g}"


@dataclass(frozen=True, eq=False)
class Feature:
    """One column of the data: a factor if it has `levels`, and otherwise numeric with `statistics`."""

    name: str
    kind: ColumnKind
    term_indices: tuple[int, ...]  # of the terms that read it
    statistics: ColumnStatistics | None = None
    levels: tuple[str, ...] = ()
    level_counts: tuple[int, ...] = ()
    has_missing_values: bool = False  # of a number that `fill()` imputes

    def require_statistics(self) -> ColumnStatistics:
        assert self.statistics is not None
        return self.statistics

    @cached_property
    def discrete_values(self) -> tuple[Value, ...]:
        """All values of a factor or of a column with at most two, the reference first; otherwise empty."""
        if self.levels or (statistics := self.statistics) is None:
            return self.levels
        low, mean, high = statistics.minimum, statistics.mean, statistics.maximum
        if low == high:
            return (low,)
        # The sum of squares attains this upper bound only if every value is the minimum or the maximum.
        is_binary = isclose(statistics.sum_of_squares, statistics.count * (mean - low) * (high - mean), rel_tol=1e-9)
        return (low, high) if is_binary else ()

    @property
    def typical_value(self) -> Value:
        """The mode of a factor or a binary column; otherwise the rounded mean."""
        if self.levels or (statistics := self.statistics) is None:
            return self.levels[int(np.argmax(self.level_counts))]
        low, mean, high = statistics.minimum, statistics.mean, statistics.maximum
        if self.discrete_values:
            return high if mean > (low + high) / 2 else low
        return self.round_value(mean)

    def list_frequent_values(self, max_count: int = MAX_LEVELS) -> list[Value]:
        """Return the `max_count` most frequent `discrete_values`, in their original order."""
        if len(self.discrete_values) <= max_count:
            return list(self.discrete_values)
        indices = np.argsort(-np.array(self.level_counts), kind="stable")[:max_count]
        return [self.discrete_values[index] for index in np.sort(indices)]

    def build_grid(self, point_count: int) -> np.ndarray:
        statistics = self.require_statistics()
        return np.linspace(statistics.minimum, statistics.maximum, point_count)

    def round_value(self, value: float) -> float:
        """Return a number with few digits within the range, so that an effect is computed at the value printed."""
        statistics = self.require_statistics()
        low, high, sd = statistics.minimum, statistics.maximum, statistics.sd
        is_integer = low % 1 == high % 1 == 0 and high - low >= 2  # probably counts or years
        for resolution in (max(sd / 10, is_integer), sd / 1000, abs(value) / 10):
            digits = count_decimals(resolution) if resolution > 0 else 0
            rounded = round(value, max(digits, 0) if self.kind is ColumnKind.DATE else digits)
            if low <= rounded <= high:
                return rounded
        return min(max(value, low), high)

    def format_value(self, value: Value) -> str:
        return format_feature_value(value, self.kind)

    def parse_value(self, value: Any) -> Value:
        """Validate and convert a value that the user gave for this feature."""
        if self.levels:
            require_choice(self.name, level := format_level(value), self.levels)
            return level
        column = to_column(self.name, [self._parse_text(value) if isinstance(value, str) else value])
        if not column.kind.is_numeric:
            raise LeastwiseError(f"Feature {self.name!r} holds {self.kind}s, so it cannot be set to {value!r}.")
        return float(column.get_numbers(slice(1))[0])

    def _parse_text(self, text: str) -> Any:
        """Return the date, boolean or number that `text` states, or else `text`."""
        if self.kind is ColumnKind.DATE:
            return parse_iso_date(text) or text
        try:
            return float({"true": 1, "false": 0}.get(text.lower(), text))
        except ValueError:
            return text

    def build_column(self, values: Sequence[Value]) -> Column:
        if not self.levels:
            return Column(self.kind, np.array(values, float))
        labels = Labels(np.array([self._level_codes[str(value)] for value in values], np.intp), self.levels)
        # A column may be a factor in one term and numeric in another.
        numbers = (
            None if self.statistics is None else np.array([parse_level(str(value), self.kind) for value in values])
        )
        return Column(self.kind, numbers, lambda: labels)

    @cached_property
    def _level_codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """All features of a design."""

    design: Design
    by_name: Mapping[str, Feature]

    @classmethod
    def from_fit(cls, fit: FittedModel) -> Self:
        design, summary = fit.recipe.design, fit.training_summary
        term_indices: dict[str, list[int]] = {name: [] for name in design.columns}
        for index, term in enumerate(design.terms):
            for name in term.columns:
                term_indices[name].append(index)
        levels, row_count = {factor.label: tuple(factor.levels) for factor in design.factors}, fit.statistics["n"]
        imputed = set(_generate_imputed_columns(design))  # `n` alone cannot tell, since it sums frequency weights

        def build_feature(name: str) -> Feature:
            feature = Feature(name, fit.recipe.kinds[name], tuple(term_indices[name]), summary.features.get(name))
            if name in levels:
                return replace(feature, levels=levels[name], level_counts=tuple(summary.level_counts[name].tolist()))
            is_incomplete = name in imputed and feature.statistics and feature.statistics.count < row_count
            return replace(feature, has_missing_values=bool(is_incomplete))

        return cls(design, {name: build_feature(name) for name in term_indices})

    def __getitem__(self, name: str) -> Feature:
        if name not in self.by_name:
            raise LeastwiseError(f"The fit has no feature {name!r}. {suggest_name(str(name), self.by_name)}")
        return self.by_name[name]

    def list_moderators(self, feature: Feature) -> list[Feature]:
        """Return the other features that share a term with `feature`, on which its effect depends."""
        terms = (self.design.terms[index] for index in feature.term_indices)
        # Within the training times, a trend is the same for every unit.
        groups = (term.curve.columns if isinstance(term, TrendTerm) else term.columns for term in terms)
        names = dict.fromkeys(name for columns in groups if feature.name in columns for name in columns)
        return [self[name] for name in names if name != feature.name]

    def list_columns(self, term_indices: Sequence[int]) -> np.ndarray:
        return np.fromiter(chain.from_iterable(self.design.spans[index] for index in term_indices), np.intp)

    def evaluate_terms(self, term_indices: Sequence[int], settings: Sequence[Setting]) -> tuple[np.ndarray, np.ndarray]:
        """Return q design columns of the terms, and their values, shape (settings, q).

        Sparse columns that are zero in every row are omitted. A row is NaN if a function such as log is undefined.
        """
        design = Design(False, tuple(self.design.terms[index] for index in term_indices))
        columns = self.list_columns(term_indices)

        def build_matrix(selected: Sequence[Setting]) -> Matrix | None:
            try:
                return design.build_matrix(self.build_source(selected, design.columns).get_block())
            except LeastwiseError:
                return None

        is_defined = np.ones(len(settings), bool)
        if (x := build_matrix(settings)) is None:
            is_defined = np.array([build_matrix([setting]) is not None for setting in settings])
            if not is_defined.any() or (x := build_matrix(list(compress(settings, is_defined)))) is None:
                return columns[:1], np.full((len(settings), 1), nan)
        indices, defined = x.layout.dense, x.dense
        if x.sparse is not None:
            used = np.union1d(x.sparse.nonzero()[1], 0)  # one column at least, to hold the NaN of an undefined row
            indices, defined = (
                np.append(indices, x.layout.sparse[used]),
                np.hstack([defined, x.sparse[:, used].toarray()]),
            )
        values = np.full((len(settings), len(indices)), nan)
        values[is_defined] = defined
        return columns[indices], values

    def build_design_row(self, setting: Setting) -> np.ndarray:
        """Return every design column, including the intercept, shape (p,)."""
        columns, values = self.evaluate_terms(range(len(self.design.terms)), [setting])
        row = np.zeros(self.design.width)
        row[columns], row[: self.design.intercept] = values[0], 1
        return np.where(np.isnan(values).any(), nan, row)

    @cached_property
    def typical_row(self) -> np.ndarray:
        return self.build_design_row({})

    def build_source(self, settings: Sequence[Setting], names: Sequence[str] | None = None) -> MemorySource:
        """Return a table with one row per setting, of the features `names` or by default of all."""
        columns = {}
        for name in self.by_name if names is None else names:
            typical_value = (feature := self[name]).typical_value
            columns[name] = feature.build_column([setting.get(name, typical_value) for setting in settings])
        return MemorySource(build_column_store(columns, len(settings)))


def _generate_imputed_columns(design: Design) -> Iterator[str]:
    """Yield the columns inside each numeric `fill()` that had missing values in the training rows."""
    for variable in (variable for term in design.derived_terms for variable in term.variables):
        if isinstance(variable, NumericVariable):
            for call in variable.expression.walk():
                if isinstance(call, Call) and call.function == "fill" and variable.state[str(call)][1]:
                    yield from NumericVariable(call).columns


def build_column_store(columns: Mapping[str, Column], row_count: int) -> ColumnStore:
    return ColumnStore(dict.fromkeys(columns), columns.__getitem__, row_count, converted=dict(columns))
