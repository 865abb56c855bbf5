"""The averages that a question needs, for each group and setting, and their conversion to an `Estimand`."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np

from leastwise.data.calendar_columns import build_calendar_column, parse_calendar_names
from leastwise.data.columns import ColumnKind, format_level
from leastwise.data.conversion import to_column
from leastwise.design.dataset import Dataset
from leastwise.design.statistics import ColumnStatistics
from leastwise.effects.features import Feature, FeatureSet, Setting, Value
from leastwise.effects.marginal import populations
from leastwise.effects.marginal.mean_function import JACOBIAN_START, VALUE, MeanFunction
from leastwise.effects.marginal.scenarios import Overrides, Scenarios, Slope
from leastwise.errors import LeastwiseError, Option, format_list, require_choice
from leastwise.inference.estimand import Estimand, compute_standard_errors
from leastwise.models.core.fit import FittedModel

type LabelColumns = Mapping[str, Sequence[Any]]

MAX_QUANTITIES = 20_000
_MAX_JACOBIAN_CELLS = 50_000_000


@dataclass(frozen=True, eq=False)
class Question:
    """The options that means, contrasts and slopes share."""

    fit: FittedModel
    by: tuple[str, ...] = ()
    at: Mapping[str, Sequence[Any]] = frozendict()
    scale: str = "response"
    average: str = "rows"
    data: Any = None
    keeps_effects: bool = False  # see `include_absorbed_effects`

    def __post_init__(self) -> None:
        require_choice("scale", self.scale, ("response", "link"))
        require_choice("average", self.average, ("rows", "grid"))

    @cached_property
    def features(self) -> FeatureSet:
        """It costs a pass, which the slopes of untransformed columns do without."""
        features, count = FeatureSet.from_fit(self.fit), int(self.fit.statistics["n"])
        # No statistics are stored for these columns. This range only serves `sum_calibrated_rows`.
        statistics = ColumnStatistics(count, 1.5, count / 12, 1.0, 2.0)
        others = {name: Feature(name, ColumnKind.NUMBER, (), statistics) for name in self._other_columns}
        return FeatureSet(features.design, {**features.by_name, **others})

    @cached_property
    def _other_columns(self) -> list[str]:
        """The numeric columns that the mean reads besides the features, such as the exposure in an offset."""
        features = set(self.fit.recipe.design.columns)
        return [name for name in self.function.recipe.numeric_columns if name not in features]

    @cached_property
    def function(self) -> MeanFunction:
        return MeanFunction.from_fit(self.fit, self.scale, self.average, self.keeps_effects)

    @cached_property
    def dataset(self) -> Dataset:
        return populations.open_rows(self.fit, self.function.recipe, self.data, self._group_columns)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class of each output if there are several: on the link scale, all but the reference."""
        return self.fit.classes[self.function.is_linear :] if self.fit.family.predictor_count > 1 else ()

    def include_absorbed_effects(self, varied: Sequence[str]) -> Question:
        """Return the question for means and their ratios, from which absorbed effects do not cancel.

        They are omitted where they average to zero: over all training rows of least squares, and on a grid.
        """
        if any(map(self.is_absorbed, {*varied, *self.by, *self.at} - {*self._group_columns})):
            return self.require_absorbed_effects()
        is_subset = bool(self._group_columns) or self.data is not None or not self.fit.family.has_additive_errors
        keeps_effects = bool(self.fit.recipe.absorbed) and is_subset and self.average == "rows"
        return replace(self, keeps_effects=True) if keeps_effects else self

    def require_absorbed_effects(self) -> Question:
        """Return the question for quantities that set a column whose effects are absorbed."""
        if self.average == "grid":
            raise LeastwiseError(t"A grid cannot set a column with absorbed effects. Use {Option('average', 'rows')}.")
        return replace(self, keeps_effects=True)

    def is_absorbed(self, *names: str) -> bool:
        """Return whether one absorbed factor contains all the columns `names`."""
        return any({*names} <= {*factor.columns} for factor in self.fit.recipe.absorbed)

    def list_values(self, name: str) -> list[Value]:
        """Return the values of a feature in `at`, or else its levels."""
        feature = self.features[name]
        if name in self.at:
            values = list(dict.fromkeys(map(feature.parse_value, self.at[name])))
            if not values or not all(isinstance(value, str) or np.isfinite(value) for value in values):
                raise LeastwiseError(t"{Option('at')} needs at least one value of {name!r}, and only finite ones.")
            return values
        if not feature.discrete_values:
            raise LeastwiseError(t"Feature {name!r} is continuous, so it has no levels. Give values in {Option('at')}.")
        return list(feature.discrete_values)

    def label_values(self, name: str, values: Sequence[Value]) -> list[Any]:
        """Return numbers as they are, and levels, booleans and dates as text."""
        feature = self.features[name]
        if feature.kind is not ColumnKind.NUMBER:
            return [feature.format_value(value) for value in values]
        return (
            [format_level(value) for value in values] if feature.discrete_values and name not in self.at else [*values]
        )

    def require_size(self, count: int) -> None:
        count *= max(len(self.classes), 1)
        width = max(len(self.fit.estimate.coef) + self.function.level_count, 1)
        if count > (limit := min(MAX_QUANTITIES, _MAX_JACOBIAN_CELLS // width)):
            raise LeastwiseError(
                t"The table would have {count:,} rows, and the limit is {limit:,}. Choose fewer values with "
                t"{Option('at')}, or fewer groups with {Option('by')}."
            )

    def estimate_quantities(
        self,
        labels: LabelColumns,
        varied: Sequence[str] = (),
        slopes: Sequence[Slope] = (),
        combine: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> Estimand:
        """Return the average `slopes`, or the mean at each combination of the features `varied`, in each context.

        A context is a combination of the `by` and `at` values. `combine` maps the averages, shape (contexts, outputs,
        averages, width), to completed quantities; see `MeanFunction` for the last axis. `labels` names the quantities.
        """

        def estimate_with_seed(seed: int) -> Estimand:
            contexts, averages = self._compute_averages(varied, slopes, seed)
            values = (combine or self.complete_values)(averages)
            return replace(self.build_estimand(values), labels=self._cross_labels(contexts, labels, values.shape[:3]))

        estimand = estimate_with_seed(0)
        if self.fit.dataset is None and self.data is None and self.average == "rows":
            other, errors = estimate_with_seed(1), compute_standard_errors(estimand, self.fit.estimate)[0]
            tolerance = np.fmax(1e-5 * errors, 1e-9 * np.nanmax(np.abs(estimand.values), initial=0))
            if other.labels != estimand.labels or (np.abs(other.values - estimand.values) > tolerance).any():
                raise LeastwiseError(populations.NEEDS_DATA)
        return estimand

    def complete_values(self, vectors: np.ndarray, scales: Any = 1.0) -> np.ndarray:
        """Return averages with their full value, or NaN if not estimable. `scales` converts them to units of eta."""
        coef, basis, vectors = self.fit.estimate.coef, self.fit.basis, vectors.copy()
        if self.function.is_linear:
            tolerance = 2 * np.tile(basis.null_tolerance, self.fit.family.predictor_count)
            limits = np.cumsum([JACOBIAN_START, len(coef), len(tolerance)])
            _, jacobian, violations, _ = np.split(vectors, limits, axis=-1)
            is_estimable = (np.abs(violations * scales) <= tolerance).all(axis=-1)
            vectors[..., VALUE] = np.where(is_estimable, vectors[..., VALUE] + jacobian @ coef, np.nan)
        return vectors

    def build_estimand(self, completed: np.ndarray) -> Estimand:
        """Flatten completed averages, shape (..., width)."""
        vectors = completed.reshape(-1, completed.shape[-1])
        jacobian, sensitivities = np.split(vectors[:, JACOBIAN_START:], [len(self.fit.estimate.coef)], axis=1)
        extra_variance = self.function.compute_extra_variance(jacobian, sensitivities)
        if self.keeps_effects and not self.function.level_count:
            extra_variance = np.nan
        return Estimand(vectors[:, VALUE], jacobian, extra_variance=extra_variance, is_linear=self.function.is_linear)

    def _cross_labels(self, contexts: LabelColumns, quantities: LabelColumns, shape: tuple[int, ...]) -> LabelColumns:
        """Return the label columns of a table with a row for each context, output and quantity."""
        classes: LabelColumns = {"class": self.classes} if self.classes else {}
        reserved = {*classes, *quantities, "note", "estimate", "std_error", "df", "p_value", "conf_low", "conf_high"}
        contexts = {name + "_value" * (name in reserved): values for name, values in contexts.items()}
        axes = zip((contexts, classes, quantities), np.indices(shape).reshape(3, -1), strict=True)
        return {name: [values[k] for k in indices] for columns, indices in axes for name, values in columns.items()}

    @property
    def _group_columns(self) -> tuple[str, ...]:
        """The `by` columns that split the rows. On a grid, or if they are in `at`, they are set instead."""
        return () if self.average == "grid" else tuple(name for name in self.by if name not in self.at)

    def _compute_averages(
        self, varied: Sequence[str], slopes: Sequence[Slope], seed: int
    ) -> tuple[LabelColumns, np.ndarray]:
        by = self._group_columns
        names = [name for name in dict.fromkeys([*self.by, *self.at]) if name not in (*varied, *by)]
        values = {name: self.list_values(name) for name in [*names, *varied]}
        self.require_size(count := prod(map(len, values.values())) * max(len(slopes), 1))
        overrides = [[self._build_overrides(name, value, values) for value in values[name]] for name in values]
        settings = tuple({**part for part in parts} for parts in product(*overrides))
        scenarios = Scenarios(self.function, settings, tuple(slopes))
        sums = self._sum_population(scenarios, list(values), count, seed)
        groups = sorted(sums, key=self._rank_group)
        self.require_size(count * len(groups))
        with np.errstate(invalid="ignore"):  # a group may lack every value of a feature
            means = np.array([sums[group][0] / sums[group][1][..., None, None] for group in groups])
        labels = list(product(groups, *(self.label_values(name, values[name]) for name in names)))
        contexts = [(*group, *setting) for group, *setting in labels]
        by_context = means.reshape(len(contexts), -1, *means.shape[-2:]).swapaxes(1, 2)
        return {name: [row[k] for row in contexts] for k, name in enumerate([*by, *names])}, by_context

    def _build_overrides(self, name: str, value: Value, fixed: Container[str]) -> Overrides:
        """Return the columns that setting a feature replaces: its own, and any `month(date)` that is not `fixed`."""
        feature = self.features[name]
        overrides = {name: feature.build_column([value])}
        for derived, (calendar_field, source) in parse_calendar_names(self.function.recipe.columns).items():
            if source == name and derived not in fixed:
                zoned = (given for given in self.at.get(name, ()) if getattr(given, "tzinfo", None))
                local = [given.replace(tzinfo=None) for given in zoned if feature.parse_value(given) == value]
                dates = to_column(name, local[:1]) if local else overrides[name]
                overrides[derived] = build_calendar_column(calendar_field, name, dates)
        return overrides

    def _sum_population(self, scenarios: Scenarios, fixed: list[str], count: int, seed: int) -> dict[Any, Any]:
        by, function = self._group_columns, scenarios.sum_block
        if self.average == "grid":
            grid = populations.build_grid(self.features, self.function.recipe.columns, self._compute_means(), fixed)
            return {(): function(*grid)}
        if self.fit.dataset is None and self.data is None:
            if self.keeps_effects or not self.function.is_linear:
                raise LeastwiseError(populations.NEEDS_DATA)
            return populations.sum_calibrated_rows(self.fit, self.features, by, function, seed)
        if by:  # a cheap pass, so that too many groups are refused before the costly one
            group_count = len(populations.sum_dataset(self.dataset, by, lambda _, weights: len(weights)))
            populations.require_group_count(group_count)
            self.require_size(count * group_count)
        return populations.sum_dataset(self.dataset, by, function)

    def _compute_means(self) -> Setting:
        """Return the mean of each continuous feature. Precision weights and trials do not count, as in emmeans."""
        fit, features = self.fit, self.features.by_name
        names = [name for name, feature in features.items() if not (feature.discrete_values or name in self.at)]
        is_weighted = fit.recipe.weights is not None and not (fit.has_precision_weights and fit.family.has_dispersion)
        unsummarised = names if is_weighted else [name for name in names if name in self._other_columns]
        if unsummarised and self.data is None and fit.dataset is None:
            raise LeastwiseError(
                t"The grid needs the mean of {format_list(unsummarised)}, which a saved or pickled fit does not hold. "
                t"Give values in {Option('at')}, or pass {Option('data')}."
            )
        if unsummarised or (names and self.data is not None):
            return populations.compute_feature_means(self.dataset, names, is_weighted)
        return {name: features[name].require_statistics().mean for name in names}

    def _rank_group(self, group: populations.Group) -> list[tuple[float, str]]:
        """Order a factor's levels as the fit does, and other values as numbers or else as text."""
        factors = {factor.label: factor.levels for factor in self.fit.recipe.design.factors}
        pairs = zip(self._group_columns, group, strict=True)
        return [
            (factors[name].index(level) if name in factors else _parse_number(level), level) for name, level in pairs
        ]


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.inf
