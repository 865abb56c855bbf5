"""Counterfactual rows: features set to given values, or moved by a step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from leastwise.data.block import Block
from leastwise.data.columns import Column, Labels
from leastwise.data.source import MemorySource
from leastwise.design.syntax import Name, Node, is_comparison
from leastwise.design.terms import Design
from leastwise.design.variables import NumericVariable
from leastwise.effects.features import Feature, FeatureSet, build_column_store
from leastwise.effects.marginal.mean_function import MeanFunction, stack_linear_sums
from leastwise.errors import LeastwiseError

_RELATIVE_STEP = 1e-5  # about the cube root of the machine epsilon, which minimises a central difference's error

type Overrides = Mapping[str, Column]  # columns of one row, each of which replaces every row of a feature


def replace_columns(block: Block, names: Sequence[str], replacements: Mapping[str, Column]) -> Block:
    """Return a block of the columns `names`, in which some are replaced."""
    if not replacements:
        return block
    columns = {name: replacements[name] if name in replacements else _select_rows(block, name) for name in names}
    return Block(build_column_store(columns, len(block)), slice(0, len(block)), block.offset, int(block.row_numbers[0]))


def _select_rows(block: Block, name: str) -> Column:
    column = block.store.get_column(name)
    values = None if column.values is None else block.get_numbers(name)
    return Column(column.kind, values, lambda: block.get_labels(name), is_ordered=column.is_ordered)


def _repeat_column(column: Column, count: int) -> Column:
    values = None if column.values is None else column.values.repeat(count)
    return Column(column.kind, values, lambda: Labels(column.labels.codes.repeat(count), column.labels.levels))


@dataclass(frozen=True, eq=False)
class Derivative:
    """A central difference of the design in one feature, which suits every function that a formula may call."""

    name: str
    sd: float
    min_magnitude: float  # the step is proportional to |x| down to this, so that it stays in the domain of a log
    comparisons: tuple[tuple[NumericVariable, Node], ...]  # such as x > 3, at which the prediction may jump
    flat_beyond: tuple[float, ...]  # the limits of the range of a smooth, at which only the inner slope counts

    @classmethod
    def from_feature(cls, features: FeatureSet, feature: Feature) -> Self:
        statistics, terms = feature.require_statistics(), [features.design.terms[k] for k in feature.term_indices]
        sd = statistics.sd or abs(statistics.mean) or 1.0
        min_magnitude = statistics.minimum if statistics.minimum > 0 else min(sd, 1)
        variables = dict.fromkeys(v for term in terms for v in term.variables if isinstance(v, NumericVariable))
        nodes = [(variable, node) for variable in variables for node in variable.expression.walk()]
        comparisons = [(v, node) for v, node in nodes if is_comparison(node) and Name(feature.name) in node.walk()]
        is_smooth = any(term.is_smooth for term in terms)
        flat_beyond = (statistics.minimum, statistics.maximum) if is_smooth else ()
        return cls(feature.name, sd, sd if feature.discrete_values else min_magnitude, tuple(comparisons), flat_beyond)

    def sum_slopes(self, function: MeanFunction, block: Block, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """Return `function.sum_means` for the derivative, and the weight of the rows that have the feature."""
        x, kind = block.get_numbers(self.name), block.store.get_column(self.name).kind

        def move_feature(values: np.ndarray) -> Block:
            return replace_columns(block, function.recipe.columns, {self.name: Column(kind, values)})

        step = _RELATIVE_STEP * np.minimum(np.maximum(np.abs(x), self.min_magnitude), self.sd)
        for limit, sign in zip(self.flat_beyond, (1, -1), strict=False):
            x = np.where(np.abs(x - limit) < step, limit + sign * step, x)
        for variable, node in self.comparisons:  # at a jump, take the slope just above it
            below, at, above = (variable.evaluate(node, move_feature(x + sign * step)) for sign in (-1, 0, 1))
            x = x + 2 * step * ((below != at) | (at != above))
        low, high, is_present = x - step, x + step, ~np.isnan(x)
        multipliers = np.where(is_present, weights / (high - low), 0)
        try:
            sums = [function.sum_means(move_feature(values), multipliers) for values in (high, low)]
        except LeastwiseError as error:
            raise LeastwiseError(
                f"The slope of {self.name!r} does not exist at some of its values, as for sqrt(x) at 0. "
                "Estimate it at stated values, or estimate contrasts."
            ) from error
        return sums[0] - sums[1], float(np.dot(weights, is_present))


@dataclass(frozen=True)
class FiniteChange:
    """The change in the mean when one feature goes from x to `factor` * x + `shift`."""

    name: str
    factor: float
    shift: float

    def sum_slopes(self, function: MeanFunction, block: Block, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """Return `function.sum_means` for the change, and the weight of the rows that have the feature."""
        x, kind = block.get_numbers(self.name), block.store.get_column(self.name).kind
        changed = {self.name: Column(kind, self.factor * x + self.shift)}
        after, weights = replace_columns(block, function.recipe.columns, changed), weights * ~np.isnan(x)
        return function.sum_means(after, weights) - function.sum_means(block, weights), float(weights.sum())


type Slope = Derivative | FiniteChange | int  # an integer is a design column that is the feature's only use


@dataclass(frozen=True, eq=False)
class Scenarios:
    """The quantities that one pass sums: at each of `settings`, the mean or else each of `slopes`."""

    function: MeanFunction
    settings: tuple[Overrides, ...]
    slopes: tuple[Slope, ...] = ()

    def sum_block(self, block: Block, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums, shape (settings, quantities, outputs, width), and their weights, (settings, quantities)."""
        changes, results = self._additive_changes, []
        for setting in self.settings if changes is None else self.settings[:1]:
            columns = {name: _repeat_column(column, len(block)) for name, column in setting.items()}
            results.append(self._sum_setting(replace_columns(block, self.function.recipe.columns, columns), weights))
        sums, totals = map(np.array, zip(*results, strict=True))
        return (sums, totals) if changes is None else (sums + totals * changes[:, None], totals.repeat(len(changes), 0))

    @cached_property
    def _additive_changes(self) -> np.ndarray | None:
        """Each setting's mean less the first's, shape (settings, outputs, width); None if that differs by row."""
        function, names = self.function, self.settings[0].keys()
        recipe, basis = function.recipe, function.predictor.basis
        if self.slopes or len(self.settings) == 1 or not function.is_linear or recipe.absorbed:
            return None
        terms = zip(recipe.design.terms, recipe.design.spans, strict=True)
        spans = {term: span for term, span in terms if names & {*term.columns}}
        has_offset = any(names & {*offset.columns} for offset in recipe.offsets)
        is_uniform = all(setting.keys() == names for setting in self.settings)
        if has_offset or not (spans and is_uniform and all(names >= {*term.columns} for term in spans)):
            return None
        design, x = Design(False, tuple(spans)), np.zeros((len(self.settings), recipe.design.width))
        blocks = (MemorySource(build_column_store(setting, 1)).get_block() for setting in self.settings)
        x[:, [*span for span in spans.values()]] = [design.build_matrix(block).toarray()[0] for block in blocks]
        x -= x[0]
        offsets = np.zeros(function.predictor.family.predictor_count)
        pairs = zip(basis.transform_sums(x.T).T, np.dot(x, basis.null_space), strict=True)
        return np.array([stack_linear_sums(offsets, z_sums, violations) for z_sums, violations in pairs])

    def _sum_setting(self, block: Block, weights: np.ndarray) -> tuple[list[np.ndarray], list[float]]:
        function, total = self.function, float(weights.sum())
        if not self.slopes:
            return [function.sum_means(block, weights)], [total]
        columns = np.array([slope for slope in self.slopes if isinstance(slope, int)], np.intp)
        linear_sums = iter(function.sum_linear_slopes(block, weights, columns) if len(columns) else ())
        pairs = [
            (next(linear_sums), total) if isinstance(slope, int) else slope.sum_slopes(function, block, weights)
            for slope in self.slopes
        ]
        return [sums for sums, _ in pairs], [weight for _, weight in pairs]
