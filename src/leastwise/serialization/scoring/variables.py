"""The values of a recipe's variables in one row, after imputation."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from math import nan
from typing import Protocol

from leastwise.data.array_conversion import parse_iso_date
from leastwise.data.calendar_columns import CALENDAR_LEVELS, parse_calendar_names
from leastwise.data.columns import split_crossed_level
from leastwise.data.conversion import to_column
from leastwise.data.formats import NO_FORMAT, ZONED_TIME
from leastwise.data.imputation import Imputation
from leastwise.design.comparisons import get_compared_level
from leastwise.design.functions import parse_arguments
from leastwise.design.recipe import Recipe
from leastwise.design.syntax import Call, Chain, Constant, Name, Node, Unary, is_comparison
from leastwise.design.variables import Factor, NumericVariable
from leastwise.errors import LeastwiseError
from leastwise.serialization.scoring.expression import (
    Value,
    apply_operation,
    choose_value,
    is_present,
    match_key,
    require_conditions,
)
from leastwise.serialization.scoring.functions import (
    ELEMENTWISE_FUNCTIONS,
    compute_calendar_code,
    compute_power,
    divide_values,
    require_finite,
)

_OPERATORS: Mapping[str, Callable[[Value, Value], Value]] = frozendict(
    {"+": lambda a, b: a + b, "-": lambda a, b: a - b, "*": lambda a, b: a * b, "/": divide_values, "^": compute_power}
)
_COMPARISONS = frozendict({"<": "less", "<=": "less_equal", "==": "equal"})
_COMPLEMENTS = frozendict({">=": "<", ">": "<=", "!=": "=="})
_BOOLEAN_NAMES = frozendict({"True": 1.0, "TRUE": 1.0, "False": 0.0, "FALSE": 0.0})


class ExportError(LeastwiseError):
    """A part of the model has no scoring expression."""

    @classmethod
    def from_term(cls, label: str, reason: str) -> ExportError:
        return cls(f"Cannot export {label}: {reason}.")


class RowInputs(Protocol):
    """How a consumer reads the columns of a row."""

    def read_number(self, name: str) -> Value:
        """Return a finite number (days since 1970 for a date), or NaN."""

    def is_missing(self, name: str) -> Value: ...

    def match_label(self, name: str, table: Mapping[str, float], default: float) -> Value:
        """Return the entry of `table` for the column's label, or `default`."""


def parse_days(text: str) -> float:
    return float(to_column("date", [parse_iso_date(text)]).get_numbers(slice(1))[0])


@dataclass(frozen=True, eq=False)
class VariableBuilder:
    """Builds each variable once, so that the terms share it."""

    recipe: Recipe
    inputs: RowInputs
    imputation: Imputation
    cache: dict[Hashable, Value] = field(default_factory=dict)

    def _memoise(self, key: Hashable, build: Callable[[], Value]) -> Value:
        if key not in self.cache:
            self.cache[key] = build()
        return self.cache[key]

    def build_number(self, variable: NumericVariable, node: Node | None = None) -> Value:
        """Return the value of `variable`, or of its subexpression `node`: finite, or NaN."""
        node = node or variable.expression

        def build() -> Value:
            value = self._build_node(variable, node)
            return value if isinstance(node, Name) else require_finite(value)

        return self._memoise(node, build)

    def is_missing(self, node: Node) -> Value:
        """Return whether a missing input makes `node` NaN, as opposed to an input outside a function's domain."""
        names = [name for name in NumericVariable(node).required_columns if self._get_imputed_mean(name) is None]
        conditions = map(self.inputs.is_missing, names)
        return reduce(lambda left, right: apply_operation("either", left, right), conditions) if names else 0.0

    def _get_imputed_mean(self, name: str) -> float | None:
        return self.imputation.numbers.get(name, (None, None))[1]

    def _build_node(self, variable: NumericVariable, node: Node) -> Value:
        match node:
            case Name(name):
                number, mean = self.inputs.read_number(name), self._get_imputed_mean(name)
                return number if mean is None else choose_value(self.inputs.is_missing(name), mean, number)
            case Constant(value):
                return parse_days(value) if isinstance(value, str) else value
            case Unary(operator, operand):
                return self._build_operand(variable, operand) * (-1.0 if operator == "-" else 1.0)
            case Chain() if is_comparison(node):
                return self._build_comparison(variable, node)
            case Chain((first, *_)):
                total = self._build_operand(variable, first)
                for operator, operand in node.steps:
                    total = _OPERATORS[operator](total, self._build_operand(variable, operand))
                return total
        assert isinstance(node, Call)
        operand, state = parse_arguments(node)[0], variable.state.get(str(node), ())
        x = self._build_operand(variable, operand)
        if node.function == "fill":
            return choose_value(self.is_missing(operand), state[0], x)
        if node.function in ("center", "scale"):
            return (x - state[0]) / (state[1] if node.function == "scale" else 1.0)
        if node.function not in ELEMENTWISE_FUNCTIONS:
            raise ExportError.from_term(variable.label, f"{node.function}() has no scoring expression")
        return ELEMENTWISE_FUNCTIONS[node.function](x)

    def _build_operand(self, variable: NumericVariable, node: Node) -> Value:
        return self.build_number(variable, node) if isinstance(node, Name) else self._build_node(variable, node)

    def _build_comparison(self, variable: NumericVariable, node: Chain) -> Value:
        operator = node.operators[0]
        if_true, if_false = (0.0, 1.0) if operator in _COMPLEMENTS else (1.0, 0.0)
        if compared := get_compared_level(node):
            return self._match_label(compared[0], {compared[1]: if_true}, if_false, nan)
        operands = [
            _BOOLEAN_NAMES[operand.name]
            if isinstance(operand, Name) and operand.name in _BOOLEAN_NAMES
            else self.build_number(variable, operand)
            for operand in node.operands
        ]
        condition = apply_operation(_COMPARISONS[_COMPLEMENTS.get(operator, operator)], *operands)
        return require_conditions(map(is_present, operands), choose_value(condition, if_true, if_false))

    def build_code(self, factor: Factor, accepts_unseen: bool = False) -> Value:
        """Return the index of the row's level, or NaN. With `accepts_unseen`, an unseen level follows the last."""
        return self._memoise((factor, accepts_unseen), lambda: self._build_code(factor, accepts_unseen))

    def _build_code(self, factor: Factor, accepts_unseen: bool) -> Value:
        codes = {level: float(code) for code, level in enumerate(factor.levels)}
        unseen = float(len(codes)) if accepts_unseen else nan
        if len(factor.columns) == 1:
            unseen = unseen if factor.unseen_level is None else codes[factor.unseen_level]
            missing = nan if factor.missing_level is None else codes[factor.missing_level]
            return self._match_label(factor.label, codes, unseen, missing)
        parts = [split_crossed_level(level, len(factor.columns)) for level in factor.levels]
        key: Value = 0.0
        level_keys = [0.0] * len(parts)
        for name, labels in zip(factor.columns, zip(*parts, strict=True), strict=True):
            digits = {label: float(digit) for digit, label in enumerate(dict.fromkeys(labels))}
            radix = len(digits) + 1
            key = key * radix + self._match_label(name, digits, radix - 1.0, nan)
            level_keys = [old * radix + digits[label] for old, label in zip(level_keys, labels, strict=True)]
        return choose_value(is_present(key), match_key(key, dict(zip(level_keys, codes.values(), strict=True)), unseen))

    def _match_label(self, name: str, table: Mapping[str, float], unseen: float, missing: float) -> Value:
        if rule := self.imputation.labels.get(name):
            table, missing, unseen = (
                {level: table.get(level, unseen) for level in sorted(rule.levels)},
                table.get(rule.missing_level, unseen),
                table.get(rule.unseen_level, unseen),
            )
        if name in self.imputation.absent_columns:
            return unseen
        calendar_field, date_name = parse_calendar_names([name]).get(name, ("", name))
        if not calendar_field or date_name not in self.recipe.kinds:
            return choose_value(self.inputs.is_missing(name), missing, self.inputs.match_label(name, table, unseen))
        if (self.recipe.formats or {}).get(date_name, NO_FORMAT).unit == ZONED_TIME:
            raise ExportError.from_term(name, "the model does not store the time zone. Fit on local times without one")
        code = compute_calendar_code(calendar_field, self.inputs.read_number(date_name))
        by_code = {float(k): table[level] for k, level in enumerate(CALENDAR_LEVELS[calendar_field]) if level in table}
        return choose_value(self.inputs.is_missing(date_name), missing, match_key(code, by_code, unseen))
