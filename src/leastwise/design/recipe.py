"""The frozen recipe that turns a block of columns into numeric arrays, for both fitting and prediction."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, cast

import numpy as np

from leastwise.data.block import Block
from leastwise.data.calendar_columns import parse_calendar_names
from leastwise.data.columns import ColumnKind, split_crossed_level
from leastwise.data.formats import ColumnFormat
from leastwise.design.matrix import Matrix
from leastwise.design.row_filter import RowFilter
from leastwise.design.terms import Design
from leastwise.design.variables import Factor, NumericVariable, Variable, build_compared_factors

# A precision divides the row's error variance; a sampling weight is the number of population units that the row stands
# for; a frequency is the number of identical rows.
type WeightType = Literal["precision", "sampling", "frequency"]


@dataclass(frozen=True)
class RandomEffect:
    """A `(x | g)` term of a formula."""

    design: Design
    group: Factor
    correlated: bool


@dataclass(frozen=True, eq=False)
class Rows:
    """The usable rows of one block, as numeric arrays. They may view the user's data: never write to them."""

    x: Matrix
    y: np.ndarray  # level codes for a class response; empty when predicting
    weights: np.ndarray | None
    block: Block  # the underlying columns, for row numbers, group codes and other designs
    start: int = 0  # the index of the first row among all usable rows, in passes that request indices
    offset: np.ndarray | None = None  # the sum of the `offset()` terms

    def __len__(self) -> int:
        return len(self.x)

    @property
    def indices(self) -> np.ndarray:
        return np.arange(self.start, self.start + len(self))

    @property
    def y_minus_offset(self) -> np.ndarray:
        """The response that least squares fits."""
        return self.y if self.offset is None else self.y - self.offset

    def take(self, indices: slice | np.ndarray) -> Rows:
        """Return the rows at `indices`. The only valid slice is that of all rows."""
        if isinstance(indices, slice):
            return self
        weights = None if self.weights is None else self.weights[indices]
        offset = None if self.offset is None else self.offset[indices]
        return Rows(self.x[indices], self.y[indices], weights, self.block.filter_rows(indices), offset=offset)

    def add_offset(self, eta: np.ndarray) -> np.ndarray:
        return eta if self.offset is None else eta + self.offset

    def apply_weights(self, values: np.ndarray) -> np.ndarray:
        return values if self.weights is None else values * self.weights


@dataclass(frozen=True)
class Recipe:
    """Every column that a model reads, with its role. A row is usable only if no required column is missing."""

    design: Design
    response: Variable | None = None
    weights: str | None = None
    weight_type: WeightType = "precision"
    groups: tuple[Factor, ...] = ()
    order: str | None = None
    random_effects: tuple[RandomEffect, ...] = ()
    variance_design: Design | None = None  # the predictors of the residual variance (heteroscedasticity)
    extra_columns: tuple[str, ...] = ()  # other numeric columns that the model needs
    passthrough_columns: tuple[str, ...] = ()  # columns that a pass reads unfiltered, with their missing values
    complete_case_columns: tuple[str, ...] = ()  # unused columns whose missing values still drop a row
    kinds: Mapping[str, ColumnKind] = field(default_factory=dict, hash=False)
    # Only for the columns that have a format. None for a version 1 model file, which did not record them.
    formats: Mapping[str, ColumnFormat] | None = field(default_factory=dict, hash=False)
    offsets: tuple[NumericVariable, ...] = ()  # added to the linear predictor
    trials: str | None = None  # it divides the response and multiplies the row weights

    absorbed: tuple[Factor, ...] = ()  # the factors whose fixed effects have no design columns
    endogenous: tuple[str, ...] = ()  # the labels of the design's instrumented terms
    instruments: Design | None = None  # the excluded instruments, without an intercept

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys([*self.design.variables, *self.derived_variables]))

    @cached_property
    def derived_variables(self) -> tuple[Variable, ...]:
        """All variables except the design's untransformed columns, which may be very numerous."""
        designs = [*(effect.design for effect in self.random_effects), *filter(None, [self.variance_design])]
        designs += filter(None, [self.instruments])
        terms = [*self.design.derived_terms, *(term for design in designs for term in design.terms)]
        others = [*filter(None, [self.response]), *self.groups, *(effect.group for effect in self.random_effects)]
        others += self.absorbed
        return (*dict.fromkeys(variable for term in terms for variable in term.variables), *self.offsets, *others)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        derived = [name for variable in self.derived_variables for name in variable.columns]
        others = *self.role_columns, *self.passthrough_columns, *self.complete_case_columns
        return tuple(dict.fromkeys([*self.design.columns, *derived, *others]))

    @cached_property
    def numeric_columns(self) -> tuple[str, ...]:
        derived = [name for v in self.derived_variables if isinstance(v, NumericVariable) for name in v.numeric_columns]
        return tuple(dict.fromkeys([*self.design.raw_columns, *derived, *self.role_columns]))

    @property
    def role_columns(self) -> list[str]:
        """The numeric columns that options name."""
        return [name for name in (self.weights, self.trials, self.order, *self.extra_columns) if name is not None]

    @cached_property
    def row_filter(self) -> RowFilter:
        numeric = [variable for variable in self.derived_variables if isinstance(variable, NumericVariable)]
        numbers = [name for variable in numeric for name in variable.required_columns]
        labels = [name for v in self.derived_variables if isinstance(v, Factor) for name in v.required_columns]
        labels += [name for variable in numeric for name, _ in variable.compared_levels]
        for name in self.complete_case_columns:
            (numbers if self.kinds[name].is_numeric else labels).append(name)
        stacked, stacked_set = self.design.raw_columns, set(self.design.raw_columns)
        required = tuple(name for name in dict.fromkeys(numbers + self.role_columns) if name not in stacked_set)
        imputed = tuple(name for name in self.numeric_columns[len(stacked_set) :] if name not in required)
        return RowFilter(stacked, required, tuple(dict.fromkeys(labels)), imputed, self.weights or self.trials)

    @cached_property
    def block_rows(self) -> int:
        """Rows per block: enough to amortise Python's overhead, and few enough to fit in the CPU cache.

        Sums by group or level cost each block time proportional to the level count, so many levels enlarge the block.
        """
        stored_width = self.design.stored_width
        if self.absorbed or self.instruments:  # their transformed columns are dense
            stored_width = self.design.width + (self.instruments.width if self.instruments else 0)
        groups = *self.groups, *(effect.group for effect in self.random_effects), *self.absorbed
        group_count = max([len(group.levels) for group in groups], default=0)
        cache_rows = min(1 << 16, (1 << 19) // (stored_width + 1) // 256 * 256)  # see `fold_rows`
        min_rows = min(max((1 << 22) // (stored_width + 1), 2048), 8192)  # amortises each fold's Gram matrix
        row_count = max(
            min_rows, cache_rows, min(2 * cache_rows, 128 * (self.design.width - stored_width)), group_count
        )
        return max(1, min(row_count, (1 << 24) // (stored_width + 1)))

    @cached_property
    def prediction_recipe(self) -> Recipe:
        """The recipe restricted to the columns that new data must supply."""
        return Recipe(
            self.design,
            random_effects=self.random_effects,
            absorbed=self.absorbed,
            offsets=self.offsets,
            kinds=self.kinds,
            formats=self.formats,
        )

    @cached_property
    def levels_by_column(self) -> dict[str, tuple[str, ...]]:
        """The training levels of each column that a prediction reads as a factor, or as part of a crossed one."""
        levels: dict[str, dict[str, None]] = {}
        variables = replace(self.prediction_recipe, variance_design=self.variance_design).derived_variables
        for factor in (*(v for v in variables if isinstance(v, Factor)), *build_compared_factors(variables)):
            names, parts = factor.columns, [factor.levels]
            if len(names) > 1:
                parts = list(zip(*(split_crossed_level(level, len(names)) for level in factor.levels), strict=False))
            for name, part in zip(names, parts, strict=False):
                levels.setdefault(name, {}).update(dict.fromkeys(part))
        return {name: tuple(distinct) for name, distinct in levels.items()}

    @cached_property
    def predictor_columns(self) -> tuple[str, ...]:
        """Every column that a prediction or its interval may read."""
        return replace(
            self.prediction_recipe, variance_design=self.variance_design, weights=self.weights, trials=self.trials
        ).columns

    @cached_property
    def input_kinds(self) -> dict[str, ColumnKind]:
        """The training kind of each of `predictor_columns`, and of the dates from which any is derived."""
        date_columns = (name for _, name in parse_calendar_names(self.predictor_columns).values())
        return {name: self.kinds[name] for name in (*self.predictor_columns, *date_columns) if name in self.kinds}

    def build_rows(self, block: Block, start: int = 0) -> Rows:
        """Build the numeric arrays for a block that has passed `row_filter`."""
        match self.response:
            case NumericVariable() as response:
                y = response.evaluate(response.expression, block)
            case Factor() as response:
                y = response.get_codes(block, is_response=True).astype(np.float64)
            case _:
                y = np.empty(0)
        weights = None if self.weights is None else block.get_numbers(self.weights)
        if self.trials is not None:
            trials = block.get_numbers(self.trials)
            y, weights = y / np.maximum(trials, 1), trials if weights is None else weights * trials
        offsets = [variable.evaluate(variable.expression, block) for variable in self.offsets]
        offset = sum(offsets[1:], offsets[0]) if offsets else None
        return Rows(self.design.build_matrix(block), y, weights, block, start, offset)

    def map_variables(self, transform: Callable[[Variable], Variable]) -> Recipe:
        """Return the recipe with `transform` applied to each derived variable. It must preserve the type."""

        def map_variable[Kind: Variable](old: Kind) -> Kind:
            new = transform(old)
            assert isinstance(new, Factor) == isinstance(old, Factor)
            return cast(Kind, new)

        def map_design(old: Design) -> Design:
            if not old.derived_terms:
                return old
            terms = (
                term if term.raw_column is not None else replace(term, variables=tuple(map(transform, term.variables)))
                for term in old.terms
            )
            return Design(old.intercept, tuple(terms))

        return replace(
            self,
            design=map_design(self.design),
            response=self.response and transform(self.response),
            offsets=tuple(map(map_variable, self.offsets)),
            groups=tuple(map(map_variable, self.groups)),
            absorbed=tuple(map(map_variable, self.absorbed)),
            instruments=self.instruments and map_design(self.instruments),
            random_effects=tuple(
                RandomEffect(map_design(effect.design), map_variable(effect.group), effect.correlated)
                for effect in self.random_effects
            ),
            variance_design=self.variance_design and map_design(self.variance_design),
        )
