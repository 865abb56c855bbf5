"""Learning levels, means and knots from the data, in as few passes as the nesting of calls allows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from leastwise.data.block import Block
from leastwise.data.columns import ColumnKind
from leastwise.data.source import Source
from leastwise.design.functions import FUNCTIONS, parse_arguments
from leastwise.design.learners import BlockScan, run_block_scans, scan_column
from leastwise.design.levels import FactorOptions, LevelCounter, LevelCounts, learn_factor
from leastwise.design.recipe import Recipe
from leastwise.design.smooths.knots import learn_smooths
from leastwise.design.statistics import State
from leastwise.design.syntax import Call, Node
from leastwise.design.variables import Factor, NumericVariable, Variable
from leastwise.errors import LeastwiseError


@dataclass(frozen=True)
class UnlearnedFactor(Factor):
    """A factor with the formula's options, before its levels are known."""

    options: FactorOptions = FactorOptions()  # noqa: RUF009  the default is frozen

    @property
    def required_columns(self) -> tuple[str, ...]:
        return () if self.options.fill else self.columns

    def count_levels(self, block: Block) -> LevelCounter:
        return LevelCounter(self.label, self.options, LevelCounts.from_labels(self.get_labels(block)))

    def __reduce__(self) -> tuple[Any, ...]:
        return UnlearnedFactor, (self.columns, (), None, None, self.options)


def learn_recipe(draft: Recipe, source: Source) -> Recipe:
    """Return the recipe with its factor levels and function state learned from `source`. Existing state is kept."""
    recipe = _learn_variables(draft, source)
    return learn_smooths(recipe, source) if recipe.design.has_smooths else recipe


def _learn_variables(draft: Recipe, source: Source) -> Recipe:
    variables = dict.fromkeys(draft.derived_variables)
    factors = [variable for variable in variables if isinstance(variable, UnlearnedFactor)]
    expressions = [v.expression for v in variables if isinstance(v, NumericVariable) and not v.state]
    calls = dict.fromkeys(call for expression in expressions for call in _find_stateful_calls(expression))
    if not (factors or calls):
        return draft
    state: dict[str, State] = {}
    scans = [*(_learn_levels(factor, draft) for factor in factors), *(_learn_call(call, state) for call in calls)]
    learned: dict[Variable, Variable] = dict(zip(factors, run_block_scans(draft, source, scans), strict=False))

    def finalise_variable(variable: Variable) -> Variable:
        if isinstance(variable, NumericVariable) and not variable.state:
            keys = map(str, _find_stateful_calls(variable.expression))
            return NumericVariable(variable.expression, {key: state[key] for key in keys})
        return learned.get(variable, variable)

    return draft.map_variables(finalise_variable)


def _learn_levels(factor: UnlearnedFactor, draft: Recipe) -> BlockScan[Factor]:
    counter = yield factor.count_levels
    kind = draft.kinds[factor.columns[0]] if len(factor.columns) == 1 else ColumnKind.TEXT
    return learn_factor(factor.columns, factor.options, counter.counts, kind)


def _learn_call(call: Call, state: dict[str, State]) -> BlockScan[None]:
    """Add the state of `call` to `state`, once that holds the calls nested in it."""
    (operand, options), create_learner = parse_arguments(call), FUNCTIONS[call.function].learn
    assert create_learner is not None
    while not all(str(inner) in state for inner in _find_stateful_calls(operand)):
        yield len
    evaluate_operand = partial(NumericVariable(call, state).evaluate, operand)
    try:
        state[str(call)] = yield from scan_column(create_learner(**options), evaluate_operand)
    except LeastwiseError as error:
        raise LeastwiseError(t"Cannot compute {call}: {error}.") from None


def _find_stateful_calls(expression: Node) -> list[Call]:
    return [node for node in expression.walk() if isinstance(node, Call) and FUNCTIONS[node.function].learn]
