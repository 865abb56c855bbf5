"""The two kinds of variable that terms multiply: numeric expressions and factors."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any
from unicodedata import normalize

import numpy as np

from leastwise.data.block import Block
from leastwise.data.columns import Labels
from leastwise.data.integer_levels import IntegerLevels, Levels
from leastwise.design.comparisons import evaluate_comparison, get_compared_level, list_numeric_operands
from leastwise.design.functions import FUNCTIONS, parse_arguments
from leastwise.design.statistics import State
from leastwise.design.syntax import Call, Chain, Constant, Name, Node, Unary, is_comparison
from leastwise.errors import LeastwiseError, format_list

_OPERATORS: Mapping[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}


@dataclass(frozen=True)
class NumericVariable:
    """A numeric expression, with the learned state of each function call in it, keyed by the call's text."""

    expression: Node
    state: Mapping[str, State] = field(default_factory=dict, hash=False)

    @property
    def label(self) -> str:
        return self.expression.name if isinstance(self.expression, Name) else str(self.expression)

    @property
    def columns(self) -> tuple[str, ...]:
        if isinstance(self.expression, Name):
            return (self.expression.name,)
        return tuple(dict.fromkeys([*self.numeric_columns, *(name for name, _ in self.compared_levels)]))

    @property
    def numeric_columns(self) -> tuple[str, ...]:
        if isinstance(self.expression, Name):
            return (self.expression.name,)
        return tuple(dict.fromkeys(name for name, _ in _walk_columns(self.expression)))

    @property
    def compared_levels(self) -> list[tuple[str, str]]:
        """The column and the level of each comparison such as `g == "a"`. These columns are read as labels."""
        return list(filter(None, map(get_compared_level, self.expression.walk())))

    @property
    def required_columns(self) -> tuple[str, ...]:
        """The numeric columns that must not be missing: all but those inside `fill`."""
        return tuple(name for name, is_filled in _walk_columns(self.expression) if not is_filled)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each column that `compute_columns` returns."""
        call = self.expression
        if isinstance(call, Call) and (width := FUNCTIONS[call.function].width):
            return tuple(f"{call}[{k + 1}]" for k in range(width(**parse_arguments(call)[1])))
        return (self.label, f"{self.label}[missing]") if self._has_missing_indicator else (self.label,)

    @property
    def _has_missing_indicator(self) -> bool:
        """Whether `fill` adds a missing-value indicator, so that the imputed value does not bias the slope."""
        call = self.expression
        return isinstance(call, Call) and call.function == "fill" and self.state.get(str(call), (0, 0))[1] > 0

    def compute_columns(self, block: Block) -> np.ndarray:
        """Return the variable's columns, shape (n, len(names))."""
        values = self.evaluate(self.expression, block)
        if self._has_missing_indicator:
            return np.stack([values, np.isnan(self.evaluate(self.expression.children[0], block))]).T
        return values[:, None] if values.ndim == 1 else values

    def evaluate(self, node: Node, block: Block) -> np.ndarray:
        """Evaluate a subexpression. The result is finite, or NaN where an input column is missing."""
        if isinstance(node, Name):
            return block.get_numbers(node.name)
        with np.errstate(all="ignore"):
            values = self._evaluate_unchecked(node, block)
            if np.ndim(values) == 0:
                values = np.full(len(block), values)
            if not np.isfinite(values.sum()):
                _require_finite(node, values, block)
        return values

    def _evaluate_unchecked(self, node: Node, block: Block) -> Any:
        match node:
            case Name(name):
                return block.get_numbers(name)
            case Constant(value):
                return np.float64(value)
            case Unary(operator, operand):
                values = self._evaluate_unchecked(operand, block)
                return -values if operator == "-" else values
            case Chain() if is_comparison(node):
                return evaluate_comparison(node, block, self.evaluate)
            case Chain((first, *_)):
                total = self._evaluate_unchecked(first, block)
                for operator, operand in node.steps:
                    total = _OPERATORS[operator](total, self._evaluate_unchecked(operand, block))
                return total
        assert isinstance(node, Call)
        operand, options = parse_arguments(node)
        function = FUNCTIONS[node.function]
        state = self.state[str(node)] if function.learn else ()
        return function.apply(self.evaluate(operand, block), state, **options)


def require_arithmetic(node: Node, is_outermost: bool = True) -> None:
    """Raise unless `NumericVariable` can evaluate the expression."""
    match node:
        case Name() | Constant(float()):
            parts: tuple[Node, ...] = ()
        case Unary():
            parts = node.children
        case Chain() if is_comparison(node):
            parts = list_numeric_operands(node)
        case Call("fill") if any(map(get_compared_level, node.walk())):
            raise LeastwiseError(f"{node} cannot impute a comparison of levels. Use fill(g) as a factor.")
        case Chain(operands, operators) if set(operators) <= _OPERATORS.keys():
            parts = operands
        case Call(name):
            parts = (parse_arguments(node)[0],)
            if name not in FUNCTIONS or (FUNCTIONS[name].width and not is_outermost):
                raise LeastwiseError(f"{node} makes several columns, so it must be a term by itself.")
        case _:
            raise LeastwiseError(
                f"{node} is not arithmetic. Use columns, numbers, + - * / ^ and comparisons inside a function."
            )
    for part in parts:
        require_arithmetic(part, is_outermost=False)


def _walk_columns(node: Node, is_filled: bool = False) -> Iterator[tuple[str, bool]]:
    if isinstance(node, Name):
        yield node.name, is_filled
    elif isinstance(node, Call):
        yield from _walk_columns(node.children[0], is_filled or node.function == "fill")
    else:
        for child in list_numeric_operands(node) if is_comparison(node) else node.children:
            yield from _walk_columns(child, is_filled)


def _require_finite(node: Node, values: np.ndarray, block: Block) -> None:
    is_undefined = ~np.isfinite(values.reshape(len(block), -1)).all(axis=1)
    inputs = {name: block.get_numbers(name) for name, _ in _walk_columns(node)}
    for name, is_filled in _walk_columns(node):
        if not is_filled:
            is_undefined &= ~np.isnan(inputs[name])  # a missing value that an enclosing fill() imputes
    if is_undefined.any():
        index = int(np.argmax(is_undefined))
        input_values = " and ".join(f"{name} is {column[index]:g}" for name, column in inputs.items())
        raise LeastwiseError(
            f"{node} has no finite value in row {block.row_numbers[index]} (counting from 0)"
            f"{input_values and ', where '}{input_values}. Exclude such rows, or use another transform."
        )


@dataclass(frozen=True)
class Factor:
    """The levels of a column, or of the combinations of several columns. The first is the reference level.

    `missing_level` is substituted for a missing value (`fill`), and `unseen_level` for an unknown one (`pool`).
    """

    columns: tuple[str, ...]
    levels: Levels = field(default=(), hash=False)
    missing_level: str | None = None
    unseen_level: str | None = None

    @property
    def label(self) -> str:
        return ":".join(self.columns)

    @property
    def required_columns(self) -> tuple[str, ...]:
        return self.columns if self.missing_level is None else ()

    def get_labels(self, block: Block) -> Labels:
        return reduce(Labels.cross_with, map(block.get_labels, self.columns))

    def lookup_codes(self, block: Block) -> np.ndarray:
        """Return each row's index into `levels`, or -1 for an unknown level, shape (n,)."""
        labels = self.get_labels(block)
        code_map = self._get_code_map(labels.levels)
        return labels.codes.astype(np.intp, copy=False) if code_map is None else code_map[labels.codes]

    def get_codes(self, block: Block, is_response: bool = False) -> np.ndarray:
        """Return each row's index into `levels`, shape (n,). An unknown level raises."""
        codes = self.lookup_codes(block)
        if len(codes) and codes.min() < 0:
            index, labels = int(np.argmin(codes)), self.get_labels(block)
            remedy = f"To accept new levels, fit with pool({self.label})."
            raise LeastwiseError(
                f"{self.label} is {labels.levels[labels.codes[index]]!r} in row {block.row_numbers[index]} (counting "
                f"from 0), a level that the fit has not seen. The known levels are {format_list(self.levels, 8)}. "
                + ("Recode the response to those." if is_response else remedy)
            )
        return codes

    def _get_code_map(self, data_levels: Levels) -> np.ndarray | None:
        """Return the map from the data's codes to this factor's, or None for the identity. Caches the last map."""
        cached = self.__dict__.get("_cached_code_map")
        if cached is None or cached[0] is not data_levels:
            code_map = None
            if data_levels != self.levels or self.missing_level is not None:
                code_map = self._build_code_map(data_levels)
            cached = self.__dict__["_cached_code_map"] = (data_levels, code_map)
        return cached[1]

    def _build_code_map(self, data_levels: Levels) -> np.ndarray:
        """Return the code of each of `data_levels`, and then that of a missing value."""
        substitutes = self.unseen_level, self.missing_level
        unseen, missing = (-1 if level is None else self._code_by_level.get(level, -1) for level in substitutes)
        if isinstance(self.levels, IntegerLevels) and isinstance(data_levels, IntegerLevels):
            return np.append(self.levels.find_indices(data_levels, unseen), missing)
        return np.array([*(self._find_code(level, unseen) for level in data_levels), missing], np.intp)

    def _find_code(self, level: str, default: int) -> int:
        """Return the code of `level`, or else of a level that differs only in its Unicode normalization form."""
        codes = self._code_by_level
        if level in codes or level.isascii():
            return codes.get(level, default)
        return codes.get(normalize("NFC", level), codes.get(normalize("NFD", level), default))

    @cached_property
    def _code_by_level(self) -> dict[str | None, int]:
        return {level: k for k, level in enumerate(self.levels)}

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached code map holds the data's labels, which must not be pickled with a model.
        return Factor, (self.columns, self.levels, self.missing_level, self.unseen_level)


def build_compared_factors(variables: Iterable[Variable]) -> list[Factor]:
    """Return a factor for each column that only comparisons read as labels: their levels, after one for all others."""
    levels: dict[str, dict[str, None]] = {}
    factor_labels = set()
    for variable in variables:
        if isinstance(variable, Factor):
            factor_labels.add(variable.label)
        for name, level in variable.compared_levels if isinstance(variable, NumericVariable) else ():
            levels.setdefault(name, {})[level] = None
    others = {name: f"not {' or '.join(levels[name])}" for name in levels if name not in factor_labels}
    return [Factor((name,), (other, *levels[name]), unseen_level=other) for name, other in others.items()]


Variable = NumericVariable | Factor
